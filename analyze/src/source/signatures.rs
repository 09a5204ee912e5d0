//! Keeps what has been parsed, and fills in what a driver would not tell of a kernel.

use std::sync::Arc;

use cltrace_proto::schema::{KernelInfo, KernelParameter};
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Call, Id, Param};
use rustc_hash::FxHashMap;

use super::Usage;
use super::parse::{Parsed, Signature, parse};
use super::storage::builtin;
use super::unit::Unit;
use super::uses::Uses;

/// How many programs are remembered.
const MAX_PROGRAMS: usize = 512;

#[derive(Default)]
pub struct Signatures {
    by_text: FxHashMap<u64, Arc<Parsed>>,
    /// By program and build call, so that a launch need not look at the text.
    by_build: FxHashMap<(Id, u64), Vec<Arc<Parsed>>>,
    /// By the digests of a program's units, and a kernel's name.
    uses: FxHashMap<Vec<u64>, FxHashMap<String, Arc<Uses>>>,
}

impl Signatures {
    pub fn parsed(&mut self, unit: &Unit) -> Arc<Parsed> {
        if self.by_text.len() >= MAX_PROGRAMS {
            self.by_text.clear();
        }
        Arc::clone(self.by_text.entry(unit.digest()).or_insert_with(|| Arc::new(parse(unit))))
    }

    /// A kernel's signature, and the index in [`Unit::all`] of the unit that has it. `None` where
    /// there is no source, or the parser counts other parameters than the driver did.
    pub fn find(&mut self, state: &State, program: Id, info: &KernelInfo) -> Option<(usize, Arc<Signature>)> {
        let key = (program, state.program(program)?.build.as_ref().map_or(0, |build| build.call));
        if !self.by_build.contains_key(&key) {
            if self.by_build.len() >= MAX_PROGRAMS {
                self.by_build.clear();
            }
            let parsed = Unit::all(state, program).iter().map(|unit| self.parsed(unit)).collect();
            self.by_build.insert(key, parsed);
        }
        let name = str::from_utf8(&info.name).ok()?;
        let units = self.by_build[&key].iter();
        let (unit, found) = units.enumerate().find_map(|(unit, parsed)| Some((unit, parsed.kernels.get(name)?)))?;
        if info.kernel != 0 && found.parameters.len() != info.parameter_count as usize {
            return None;
        }
        Some((unit, Arc::clone(found)))
    }

    /// The driver's parameters with their typedefs resolved, or else the source's. Empty if unknown.
    pub fn parameters(&mut self, state: &State, program: Id, info: &KernelInfo) -> Vec<KernelParameter> {
        let is_plain = |parameter: &KernelParameter| {
            let name = parameter.type_name.trim_end_matches(['*', ' ']);
            builtin(name).is_some() || name == "sampler_t" || (name.starts_with("image") && name.ends_with("_t"))
        };
        let mut told = info.parameters.clone();
        if !told.is_empty() && told.iter().all(is_plain) {
            return told;
        }
        let Some((_, signature)) = self.find(state, program, info) else { return told };
        if told.is_empty() {
            return signature.parameters.iter().map(|parameter| parameter.declared.clone()).collect();
        }
        for (told, parsed) in told.iter_mut().zip(&signature.parameters) {
            if !is_plain(told) && is_plain(&parsed.declared) {
                told.type_name.clone_from(&parsed.declared.type_name);
            }
        }
        told
    }

    /// The parameters through which a kernel's text reads and never writes, whether or not they are `const`.
    pub(crate) fn inputs(&mut self, state: &State, kernel: &Kernel) -> Vec<usize> {
        self.parameters_where(state, kernel, Usage::is_input)
    }

    /// Those through which it writes and never reads.
    pub(crate) fn outputs(&mut self, state: &State, kernel: &Kernel) -> Vec<usize> {
        self.parameters_where(state, kernel, |usage| usage.may_write && !usage.may_read)
    }

    fn parameters_where(&mut self, state: &State, kernel: &Kernel, test: fn(&Usage) -> bool) -> Vec<usize> {
        let found = self.find(state, kernel.program, &kernel.info).filter(|(_, signature)| signature.is_certain);
        let Some((_, signature)) = found else { return Vec::new() };
        (0..signature.parameters.len()).filter(|&index| test(&signature.parameters[index].usage)).collect()
    }

    /// Nothing where the source is unknown.
    pub(crate) fn uses(&mut self, state: &State, kernel: &Kernel) -> Arc<Uses> {
        if self.uses.len() >= MAX_PROGRAMS {
            self.uses.clear();
        }
        let units = Unit::all(state, kernel.program);
        let read = || Uses::of_kernels(&units).into_iter().map(|(name, uses)| (name, Arc::new(uses))).collect();
        let kernels = self.uses.entry(units.iter().map(Unit::digest).collect()).or_insert_with(read);
        kernels.get(&kernel.name).cloned().unwrap_or_default()
    }

    /// Completes the parameters of the kernels that a call creates. Do so before the call is applied.
    pub fn complete(&mut self, state: &State, call: &mut Call) {
        if call.facts().kernels.is_empty() {
            return;
        }
        let program = call.id(Param::program);
        for info in &mut call.facts_mut().kernels {
            info.parameters = self.parameters(state, program, info);
        }
    }
}
