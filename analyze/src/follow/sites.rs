//! The places in a kernel at which a work-item writes to its story. Code that two devices share has the same sites.

use rustc_hash::FxHashMap;

use crate::source::Location;
use crate::source::element::Scalar;
use crate::source::tree::Space;

/// Where the value of a site comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Constant,
    /// A variable, private or constant memory, or what one of the program's functions returns.
    Read,
    /// Memory that other work-items may write.
    Load,
    /// A condition, or the value of a `switch`.
    Branch,
    /// One operand as the site's type, which may be the type that it has.
    Conversion,
    /// With one operand or two.
    Operator(&'static str),
    /// Two floats added. A product among them has no site, since that would keep the compiler from fusing it.
    Sum([Term; 2]),
    Builtin(String),
    /// A pointer as a number.
    Address,
    Other,
    /// No value: a kernel's argument with this position, or a local variable, gets its address.
    Object(Option<usize>),
    Barrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub is_negative: bool,
    /// How many operands it takes: one, or two for a product.
    pub factors: usize,
}

/// What is done with the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    None,
    /// It goes to a variable, or to private memory.
    Assignment,
    /// It goes to memory that others may read.
    Store,
    PixelStore,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub location: Location,
    pub operation: Operation,
    pub effect: Effect,
    /// The types of the words that it writes to the story: lanes, or the members of a struct.
    pub scalars: Vec<Scalar>,
    pub is_struct: bool,
    /// The sites of its operands. An operation that has a rule has them all.
    pub operands: Vec<usize>,
    /// The sites that say where it reads or stores.
    pub indexes: Vec<usize>,
    /// Of the memory that it loads, stores to or declares, if the pointer's type says.
    pub space: Option<Space>,
    /// The variable that it reads or assigns to, in whole or in part.
    pub variable: Option<String>,
}

impl Site {
    /// Whether an address and a size come before its words.
    pub fn has_address(&self) -> bool {
        matches!(self.operation, Operation::Load | Operation::Object(_))
            || matches!(self.effect, Effect::Store | Effect::PixelStore)
    }
}

#[derive(Default)]
pub struct Sites {
    all: Vec<Site>,
    /// For each site: whether the code of the first device has it, and that of the second.
    sides: Vec<[bool; 2]>,
    /// A macro may make the same code several times in one place.
    numbers: FxHashMap<Site, Vec<usize>>,
}

impl Sites {
    pub fn add(&mut self, site: Site, side: usize) -> usize {
        let numbers = self.numbers.entry(site.clone()).or_default();
        let taken = numbers.partition_point(|&number| self.sides[number][side]);
        if taken == numbers.len() {
            numbers.push(self.all.len());
            self.all.push(site);
            self.sides.push([false; 2]);
        }
        self.sides[numbers[taken]][side] = true;
        numbers[taken]
    }

    pub fn get(&self, number: usize) -> Option<&Site> {
        self.all.get(number)
    }

    pub fn is_on_both(&self, number: usize) -> bool {
        self.sides[number] == [true; 2]
    }

    pub fn of_argument(&self, position: usize, side: usize) -> Option<usize> {
        let is_it = |&number: &usize| self.all[number].operation == Operation::Object(Some(position));
        (0..self.all.len()).filter(is_it).find(|&number| self.sides[number][side])
    }
}

impl std::ops::Index<usize> for Sites {
    type Output = Site;

    fn index(&self, number: usize) -> &Site {
        &self.all[number]
    }
}
