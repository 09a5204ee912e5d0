//! A program of a trace whose source can be replaced, and the trace with another source in it.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::KernelInfo;
use cltrace_proto::{Api, Id, Param, Value, options};
use rustc_hash::{FxHashMap, FxHashSet};

use super::candidate::Candidate;
use crate::Result;
use crate::reduce::sources::used_kernels;
use crate::source::{OwnedUnit, Unit, tokenize};
use crate::trace::sources::set_source;
use crate::trace::{edit, walk};

pub struct Program {
    pub id: Id,
    pub unit: OwnedUnit,
    /// The kernels that the trace uses, and the words of the other units that it may be linked with.
    pub needed: FxHashSet<String>,
}

/// For each kernel: the positions of the parameters that are left.
pub type KeptParameters = FxHashMap<Vec<u8>, Vec<usize>>;

/// Those that are made from source and always built alike, the largest first.
pub fn all(trace: &Trace) -> Result<Vec<Program>> {
    let mut builds = FxHashMap::<Id, Vec<OwnedUnit>>::default();
    let mut has_links = false;
    walk(trace, u64::MAX, |state, call| {
        let id = call.id(Param::program);
        has_links |= call.api() == Api::clLinkProgram;
        let has_source = state.program(id).is_some_and(|program| program.made_with == Api::clCreateProgramWithSource);
        if matches!(call.api(), Api::clBuildProgram | Api::clCompileProgram) && has_source {
            builds.entry(id).or_default().extend(Unit::of_build(state, call).iter().map(OwnedUnit::of));
        }
        Ok(())
    })?;
    let kernels: FxHashSet<String> =
        used_kernels(trace)?.values().map(|name| String::from_utf8_lossy(name).into()).collect();

    let mut programs = Vec::new();
    for (&id, units) in &builds {
        let Some(first) = units.first().map(OwnedUnit::unit) else { continue };
        let mut needed = kernels.clone();
        for other in builds.iter().filter(|(other, _)| has_links && **other != id).flat_map(|(_, units)| units) {
            let other = other.unit();
            let tokens = (0..u16::MAX).map_while(|file| other.text(file)).flat_map(|text| tokenize(text, 0));
            needed.extend(tokens.map(|token| token.text.into_owned()));
        }
        if units.iter().all(|unit| unit.unit().digest() == first.digest()) {
            programs.push(Program { id, unit: OwnedUnit::of(&first), needed });
        }
    }
    programs.sort_by_key(|program| (std::cmp::Reverse(program.unit.unit().size()), program.id));
    Ok(programs)
}

/// Which of the parameters that `before` has are left in `after`.
pub fn kept_parameters(before: &Candidate, after: &Candidate) -> KeptParameters {
    let mut kept = KeptParameters::default();
    for (name, old) in &before.kernels {
        if let Some((_, new)) = after.kernels.iter().find(|(other, _)| other == name)
            && new.len() < old.len()
        {
            kept.insert(name.clone().into(), (0..old.len()).filter(|&position| new.contains(&old[position])).collect());
        }
    }
    kept
}

impl Program {
    /// The trace with this text for the program, built without macros and other files.
    pub fn with_flat_source(&self, trace: &Trace, text: &str, kept: &KeptParameters) -> Result<Trace> {
        let mut positions = FxHashMap::<Id, &[usize]>::default();
        let mut own_programs = vec![self.id];
        edit::rewrite(trace, |call| {
            let mut call = call.clone();
            if call.get(Param::programs).objects().any(|input| own_programs.contains(&input)) {
                own_programs.push(Id(call.result));
            }
            if call.result == self.id.0 {
                set_source(&mut call, text.into());
            } else if call.api().is_build() && call.id(Param::program) == self.id {
                let mut all = options::parse(call.get(Param::options).bytes());
                all.retain(|option| !["-D", "-U", "-I"].iter().any(|start| option.starts_with(start.as_bytes())));
                call.set(Param::options, Value::of_bytes(all.join(&b' ')));
                call.set(Param::header_count, Value::of_number(0));
                call.set(Param::headers, Value::NULL);
                call.set(Param::header_names, Value::NULL);
                call.facts_mut().includes = None;
            } else if call.api().sets_argument() {
                if let Some(kept) = positions.get(&call.id(Param::kernel)) {
                    let position = kept.iter().position(|&old| old as u64 == call.int(Param::index))?;
                    call.set(Param::index, Value::of_number(position as u64));
                }
            } else if own_programs.contains(&call.id(Param::program)) || positions.contains_key(&call.id(Param::kernel))
            {
                for info in call.facts.iter_mut().flat_map(|facts| &mut facts.kernels) {
                    if let Some(kept) = kept.get(&info.name) {
                        positions.insert(Id(info.kernel), kept);
                        keep_parameters(info, kept);
                    }
                }
            }
            Some(call)
        })
    }

    /// The same, with its macros, options and files as they are.
    pub fn with_source(&self, trace: &Trace, text: &[u8]) -> Result<Trace> {
        edit::rewrite(trace, |call| {
            let mut call = call.clone();
            if call.result == self.id.0 {
                set_source(&mut call, text.into());
            }
            Some(call)
        })
    }
}

fn keep_parameters(info: &mut KernelInfo, kept: &[usize]) {
    info.parameter_count = kept.len() as u32;
    info.parameters = kept.iter().filter_map(|&position| info.parameters.get(position).cloned()).collect();
}
