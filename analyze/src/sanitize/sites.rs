//! The places in a program that its checks report, by number.

use rustc_hash::FxHashMap;

use super::layout::{PLACE_MASK, SITE_BITS, SITE_MASK};
use crate::source::Location;
use crate::source::element::Scalar;
use crate::source::tree::{Space, Span, Tree};

/// What is done at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Load,
    Store,
    Atomic,
    /// A variable or a kernel's argument is declared.
    Object {
        space: Space,
        argument: Option<usize>,
        /// Its elements are or hold vectors of three, which hosts often lay out wrongly.
        has_vector_of_three: bool,
    },
    /// A value is used. The text goes on from "uses it".
    Use(&'static str),
    Barrier,
    KernelEnd,
    Loop,
    /// An asynchronous copy is started.
    Copy,
    Operation(Operation),
}

/// Something that the specification defines only for some operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    SignedOverflow,
    /// The same with one operand.
    OverflowAtLimit,
    Division,
    Conversion(Scalar),
    Product24,
    /// With the rule that the arguments break.
    Domain(&'static str),
    /// The same, where drivers are not known to differ.
    LenientDomain(&'static str),
    Subscript,
    /// A function that the whole sub-group must reach.
    SubGroupFunction,
    MissingReturn,
    ImageRead,
    ImageWrite,
    PixelType,
    Sampler,
}

pub struct Site {
    pub role: Role,
    /// That of an object is its name.
    pub location: Location,
    /// The type of the values that are reported, or of an object's elements.
    pub scalar: Option<Scalar>,
    /// Its number in a cell; 0 where it has none.
    short_number: u64,
}

/// Sites count from 1.
#[derive(Default)]
pub struct Sites {
    all: Vec<Site>,
    by_span: FxHashMap<(usize, Span, Role), usize>,
    /// The sites that cells can name, from short number 1 on.
    short: Vec<usize>,
}

impl Sites {
    /// The site as the checks take it. `is_shared` says that cells must be able to name it.
    pub fn add(
        &mut self,
        tree: &Tree,
        unit: usize,
        span: Span,
        role: Role,
        scalar: Option<Scalar>,
        is_shared: bool,
    ) -> u64 {
        let next = self.all.len();
        let index = *self.by_span.entry((unit, span.clone(), role)).or_insert(next);
        if index == next {
            let mut short_number = 0;
            if is_shared && (self.short.len() as u64) < PLACE_MASK {
                self.short.push(index);
                short_number = self.short.len() as u64;
            }
            self.all.push(Site { role, location: Location::of(tree, unit, span), scalar, short_number });
        }
        self.all[index].short_number << SITE_BITS | (index as u64 + 1)
    }

    pub fn access_count(&self) -> usize {
        self.all.iter().filter(|site| matches!(site.role, Role::Load | Role::Store | Role::Atomic)).count()
    }

    pub fn are_too_many(&self) -> bool {
        self.all.len() as u64 > SITE_MASK
    }

    pub fn get(&self, number: u64) -> Option<&Site> {
        self.all.get(usize::try_from(number).ok()?.checked_sub(1)?)
    }

    pub fn by_short_number(&self, number: u64) -> Option<&Site> {
        Some(&self.all[*self.short.get((number as usize).checked_sub(1)?)?])
    }
}
