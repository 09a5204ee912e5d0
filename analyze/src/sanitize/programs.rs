//! The programs that a trace launches, and their sources with checks.

use std::collections::BTreeMap;

use cltrace_proto::file::Trace;
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Call, Id, Param};
use rustc_hash::FxHashMap;

use super::instrument::{Instrumented, KernelPlan, Request, instrument};
use crate::lab::compiler::Compiler;
use crate::lab::coverage::NO_SOURCE;
use crate::source::tree::{Tree, reached_from};
use crate::source::{OwnedUnit, Unit};
use crate::trace::sources::{units_and_link_options, with_inputs};
use crate::trace::walk;
use crate::{Result, SourceLine};

/// Any GPU runs a work-group of this size, however many registers its kernel takes.
const SAFE_GROUP_SIZE: u64 = 128;

/// Programs of one context that have the same source and options count as one.
pub struct Program {
    pub context: Id,
    pub units: Vec<OwnedUnit>,
    /// Its units are compiled one by one, and linked with these options.
    pub link_options: Option<Vec<u8>>,
    /// The kernels to check, each with its work-group size if that is large and always the same.
    pub kernels: BTreeMap<String, Option<[u64; 3]>>,
    /// Its source with checks, or why there is none. The reason goes on from "was not checked: ".
    pub checked: std::result::Result<Instrumented, String>,
    /// Of each kernel that was given checks, even if they did not build.
    pub plans: BTreeMap<String, KernelPlan>,
    /// The kernels that have turned out not to run with their checks, each with the reason.
    pub failed_kernels: BTreeMap<String, String>,
    /// By kernel: the first loop that the driver has ended early.
    pub cut_loops: BTreeMap<String, SourceLine>,
}

#[derive(Default)]
pub struct Programs {
    pub all: Vec<Program>,
    /// By a program's id and the call that built it.
    by_build: FxHashMap<(Id, u64), usize>,
    /// For each kernel that is launched, and each program of the trace that goes into it.
    sources_of: FxHashMap<(usize, String), Vec<Id>>,
}

fn build_of(state: &State, kernel: &Kernel) -> (Id, u64) {
    let build = state.program(kernel.program).and_then(|program| program.build.as_ref());
    (kernel.program, build.map_or(0, |build| build.call))
}

/// The kernel that a call launches, unless the driver refused that.
pub fn launched<'s>(state: &'s State, call: &Call) -> Option<&'s Kernel> {
    if call.api().is_launch() && !call.failed() { state.kernel_of(call) } else { None }
}

impl Programs {
    /// With `only`, no kernel of another name is to be checked.
    pub fn of(trace: &Trace, last_call: u64, only: Option<&str>) -> Result<Self> {
        let mut programs = Self::default();
        let mut by_text = FxHashMap::default();
        walk(trace, last_call, |state, call| {
            let Some(kernel) = launched(state, call) else { return Ok(()) };
            let index = *programs.by_build.entry(build_of(state, kernel)).or_insert_with(|| {
                let program = Program::of(state, kernel.program);
                let digests: Vec<u64> = program.units.iter().map(|unit| unit.unit().digest()).collect();
                let index = *by_text.entry((program.context, digests)).or_insert(programs.all.len());
                if index == programs.all.len() {
                    programs.all.push(program);
                }
                index
            });
            let sources = programs.sources_of.entry((index, kernel.name.clone())).or_default();
            if !sources.contains(&kernel.program) {
                sources.extend(with_inputs(state, kernel.program));
            }
            if only.is_none_or(|name| name == kernel.name) {
                let size = call.get(Param::local_size).triple().map(|side| side.max(1));
                let is_large = size.iter().fold(1, |all: u64, &side| all.saturating_mul(side)) > SAFE_GROUP_SIZE;
                let size = if is_large { Some(size) } else { None };
                let known = programs.all[index].kernels.entry(kernel.name.clone()).or_insert(size);
                if *known != size {
                    *known = None;
                }
            }
            Ok(())
        })?;
        Ok(programs)
    }

    pub fn index_of(&self, state: &State, kernel: &Kernel) -> Option<usize> {
        self.by_build.get(&build_of(state, kernel)).copied()
    }

    /// The programs of the trace that must be built as they are, since a kernel of theirs runs without checks.
    pub fn needed_as_recorded(&self) -> Vec<Id> {
        let unchecked =
            self.sources_of.iter().filter(|((index, kernel), _)| self.all[*index].obstacle(kernel).is_some());
        unchecked.flat_map(|(_, sources)| sources.iter().copied()).collect()
    }
}

impl Program {
    fn of(state: &State, id: Id) -> Self {
        let (units, link_options) = units_and_link_options(state, id);
        Self {
            context: state.program(id).map(|program| program.context).unwrap_or_default(),
            link_options,
            units,
            kernels: BTreeMap::new(),
            checked: Err(NO_SOURCE.into()),
            plans: BTreeMap::new(),
            failed_kernels: BTreeMap::new(),
            cut_loops: BTreeMap::new(),
        }
    }

    /// Why a kernel of it runs without checks, if it does.
    pub fn obstacle(&self, kernel: &str) -> Option<&str> {
        match &self.checked {
            _ if !self.kernels.contains_key(kernel) => Some("another kernel was asked for"),
            Err(reason) => Some(reason),
            Ok(_) if self.failed_kernels.contains_key(kernel) => Some(&self.failed_kernels[kernel]),
            Ok(_) if !self.plans.contains_key(kernel) => Some("its source does not seem to define it"),
            Ok(_) => None,
        }
    }

    pub fn add_checks(&mut self, compiler: &Compiler, on_processor: bool, is_strict: bool) {
        let units: Vec<Unit> = self.units.iter().map(OwnedUnit::unit).collect();
        let mut with_assembly = BTreeMap::new();
        let checked = compiler.read(&units, |trees| {
            let kernels;
            (with_assembly, kernels) =
                self.kernels.clone().into_iter().partition(|kernel| has_assembly(trees, &kernel.0));
            instrument(trees, &Request { kernels: &kernels, on_processor, is_strict })
        });
        self.checked = checked.flatten();
        for (kernel, _) in with_assembly {
            self.failed_kernels.insert(kernel, "it has inline assembly, whose accesses cannot be followed".into());
        }
        if let Ok(checked) = &mut self.checked {
            self.plans = std::mem::take(&mut checked.kernels);
        }
    }
}

fn has_assembly(trees: &[Tree], kernel: &str) -> bool {
    reached_from(trees, kernel).iter().any(|(_, function)| function.has_assembly)
}
