//! What drivers and sources tell of kernels, so that data is typed and put down to the right one.

use cltrace_proto::state::{Access, State};
use cltrace_proto::{Call, Id, Param};
use rustc_hash::FxHashMap;

use super::flow::Writer;
use crate::SourceLine;
use crate::source::{self, Place, Signatures, Unit};

const MAX_KERNELS: usize = 1 << 16;
/// A longer list of candidates would tell the reader nothing.
const MAX_STORE_LINES: usize = 12;

#[derive(Default)]
pub struct Kernels {
    signatures: Signatures,
    /// By kernel: the parameters through which its text reads and never writes.
    inputs: FxHashMap<Id, Vec<usize>>,
    /// By kernel and argument: whether the kernel appends to it.
    appends: FxHashMap<(Id, usize), bool>,
}

impl Kernels {
    /// Gives new kernels the parameters that either driver told, or else those of the source.
    pub fn describe(&mut self, state: &State, call: &mut Call, twin: Option<&Call>) {
        for info in &mut call.facts_mut().kernels {
            let told = twin.and_then(|twin| twin.facts().kernels.iter().find(|other| other.name == info.name));
            if let Some(told) = told {
                let own = std::mem::replace(info, told.clone());
                info.kernel = own.kernel;
                if info.parameters.is_empty() {
                    info.parameters = own.parameters;
                }
            }
        }
        self.signatures.complete(state, call);
    }

    /// As [`State::accesses`], but an input that is not declared `const` does not count as written.
    pub fn accesses(&mut self, state: &State, call: &Call) -> Vec<Access> {
        let mut accesses = state.accesses(call);
        // A kernel with only one writable argument must write that one.
        if accesses.iter().filter(|access| access.writes).count() < 2 {
            return accesses;
        }
        let Some(kernel) = state.kernel_of(call) else { return accesses };
        if self.inputs.len() == MAX_KERNELS {
            self.inputs.clear();
        }
        let find = || self.signatures.inputs(state, kernel);
        let inputs = self.inputs.entry(call.id(Param::kernel)).or_insert_with(find);
        for access in &mut accesses {
            if access.argument.is_some_and(|index| inputs.contains(&index)) {
                access.writes = false;
            }
        }
        accesses
    }

    /// Whether the writer's kernel stores through its argument at places that an atomic counter hands out.
    pub fn appends(&mut self, state: &State, writer: &Writer) -> bool {
        let Some(argument) = writer.argument else { return false };
        if self.appends.len() == MAX_KERNELS {
            self.appends.clear();
        }
        let find = || source::is_appended_to(state, writer.program, &writer.kernel, argument);
        *self.appends.entry((Id(writer.kernel.kernel), argument)).or_insert_with(find)
    }

    /// The lines that may have stored what the writer left. Empty unless the source shows all of them.
    pub fn store_lines(&mut self, state: &State, writer: &Writer) -> Vec<SourceLine> {
        let Some((unit, signature)) = self.signatures.find(state, writer.program, &writer.kernel) else {
            return Vec::new();
        };
        let mut places = Vec::new();
        for &index in writer.argument.iter().chain(&writer.aliases) {
            match signature.parameters.get(index) {
                Some(parameter) if !parameter.usage.hides_stores => places.extend(&parameter.usage.stores),
                _ => return Vec::new(),
            }
        }
        places.sort_by_key(|place: &Place| (place.file, place.line));
        places.dedup();
        if places.len() > MAX_STORE_LINES {
            return Vec::new();
        }
        let units = Unit::all(state, writer.program);
        let lines: Option<Vec<_>> = places.into_iter().map(|place| units.get(unit)?.line(place)).collect();
        lines.unwrap_or_default()
    }
}
