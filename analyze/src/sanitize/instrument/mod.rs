//! Writes a program again with checks in it.
//!
//! Each value has a companion. That of a number is its poison, which says which lanes are undefined. That of a
//! pointer is the object that it was made from. That of a sampler is its flags. Variables have companion variables,
//! and functions take them as further parameters. runtime/ has the checks that the new code calls.

mod accesses;
mod arithmetic;
mod barriers;
mod calls;
mod expressions;
mod functions;
mod images;
mod kernels;
mod places;
mod pointers;
mod statements;
mod stores;
mod value;
mod variables;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::layout;
use super::sites::{Role, Sites};
use crate::source::added_code;
use crate::source::element::Scalar;
use crate::source::tree::{Function, Item, Span, Tree};
use functions::Functions;
pub use kernels::{KernelPlan, ParameterPlan};
use pointers::Pointers;

/// Each round learns more of where poison and pointers go. Two or three are usual.
const MAX_ROUNDS: usize = 24;

/// With inlined checks, NVIDIA's compiler takes about 0.1 s for each access, and far longer where there are many.
const MAX_INLINED_ACCESSES: usize = 20;

pub struct Instrumented {
    /// One for each unit.
    pub sources: Vec<String>,
    pub sites: Sites,
    pub kernels: BTreeMap<String, KernelPlan>,
}

pub struct Request<'a> {
    /// The kernels to keep. Each has the size of its work-groups, if the compiler is to be held to one.
    pub kernels: &'a BTreeMap<String, Option<[u64; 3]>>,
    /// The device is a processor, and no GPU.
    pub on_processor: bool,
    /// See [`crate::sanitize::Options`].
    pub is_strict: bool,
}

/// What all functions of a program share.
struct Program<'t> {
    trees: &'t [Tree<'t>],
    request: &'t Request<'t>,
    functions: Functions<'t>,
    sites: Sites,
    pointers: Pointers,
    /// The variables, each with its unit, that may be given an undefined value.
    poisoned: FxHashSet<(usize, usize)>,
    /// Some pointer's object is not known, and is looked up by its address.
    looks_up: bool,
    /// The program's own variables that have cells, each with its number.
    shared_variables: FxHashMap<(usize, usize), usize>,
    /// Some function starts an asynchronous copy.
    has_copies: bool,
    /// By a function's name, and how deep in calls it was asked for.
    first_barriers: FxHashMap<(String, usize), barriers::Goal>,
    kernels: BTreeMap<String, KernelPlan>,
}

/// Writes one function.
struct Writer<'t> {
    program: Program<'t>,
    unit: usize,
    tree: &'t Tree<'t>,
    function: Option<&'t Function>,
    is_kernel: bool,
    /// The declarations of its companions and temporaries, which go before its first statement.
    declarations: BTreeSet<String>,
    temporaries: usize,
    /// In a kernel: the arguments and local variables that are in its list of objects.
    listed: Vec<usize>,
}

/// The error says why the program cannot be given checks.
pub fn instrument<'t>(trees: &'t [Tree<'t>], request: &'t Request<'t>) -> Result<Instrumented, String> {
    let functions = Functions::reached_from(trees, &request.kernels.keys().cloned().collect());
    let program = Program {
        trees,
        request,
        functions,
        sites: Sites::default(),
        pointers: Pointers::default(),
        poisoned: FxHashSet::default(),
        looks_up: false,
        shared_variables: FxHashMap::default(),
        has_copies: false,
        first_barriers: FxHashMap::default(),
        kernels: BTreeMap::new(),
    };
    let tree = trees.first().ok_or("it has no source")?;
    let mut writer = Writer {
        program,
        unit: 0,
        tree,
        function: None,
        is_kernel: false,
        declarations: BTreeSet::new(),
        temporaries: 0,
        listed: Vec::new(),
    };
    for _ in 0..MAX_ROUNDS {
        let known = writer.program.knowledge();
        let units: Vec<String> = (0..trees.len()).map(|unit| writer.unit(unit)).collect();
        if writer.program.sites.are_too_many() {
            break;
        }
        if writer.program.knowledge() == known {
            let runtime = layout::runtime([
                ("ON_PROCESSOR", request.on_processor),
                ("INLINES", !request.on_processor && writer.program.sites.access_count() <= MAX_INLINED_ACCESSES),
                ("IS_STRICT", request.is_strict),
                ("LOOKS_UP", writer.program.looks_up),
                ("HAS_COPIES", writer.program.has_copies),
            ]);
            let sources = units.iter().map(|unit| format!("{runtime}\n{unit}")).collect();
            return Ok(Instrumented { sources, sites: writer.program.sites, kernels: writer.program.kernels });
        }
    }
    Err("it is too large or too tangled".into())
}

impl Program<'_> {
    /// It grows with each thing that is learnt.
    fn knowledge(&self) -> usize {
        self.pointers.count
            + self.poisoned.len()
            + self.shared_variables.len()
            + usize::from(self.looks_up)
            + usize::from(self.has_copies)
    }
}

impl Writer<'_> {
    fn unit(&mut self, unit: usize) -> String {
        let tree = &self.program.trees[unit];
        self.unit = unit;
        self.tree = tree;
        let mut text = String::new();
        for item in &tree.items {
            let span = match item {
                Item::Declaration(span) => span,
                Item::Function(index) => &tree.functions[*index].span,
            };
            text += &added_code::directives(tree, span.start);
            match item {
                Item::Declaration(_) => text += &tree.print(span.clone()),
                Item::Function(index) => text += &self.function(&tree.functions[*index]),
            }
            text.push('\n');
        }
        text
    }

    /// A new variable of the function that holds a `uint`.
    fn temporary(&mut self) -> String {
        let name = self.new_name();
        self.declarations.insert(format!("uint {name};"));
        name
    }

    fn new_name(&mut self) -> String {
        self.temporaries += 1;
        format!("clt_{}", self.temporaries)
    }

    /// The number of a site that no cell names.
    fn site(&mut self, span: &Span, role: Role, scalar: Option<Scalar>) -> u64 {
        self.program.sites.add(self.tree, self.unit, span.clone(), role, scalar, false)
    }

    fn shared_site(&mut self, span: &Span, role: Role, scalar: Option<Scalar>) -> u64 {
        self.program.sites.add(self.tree, self.unit, span.clone(), role, scalar, true)
    }
}
