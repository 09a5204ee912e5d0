//! What drivers and sources tell of kernels, so that data is typed and put down to the right one.

use cltrace_proto::state::{Access, State};
use cltrace_proto::{Call, Id, Param};
use rustc_hash::FxHashMap;

use super::flow::Writer;
use crate::SourceLine;
use crate::source::{self, Signatures, Unit};

const MAX_KERNELS: usize = 1 << 16;

#[derive(Default)]
pub struct Kernels {
    signatures: Signatures,
    /// By kernel: whether its text may read and may write through each parameter. Empty if unknown.
    uses: FxHashMap<Id, Vec<[bool; 2]>>,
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
        let is_unclear = accesses.iter().filter(|access| access.writes).count() > 1;
        if let Some(kernel) = is_unclear.then(|| state.kernel_of(call)).flatten() {
            if self.uses.len() == MAX_KERNELS {
                self.uses.clear();
            }
            let uses = self.uses.entry(call.id(Param::kernel)).or_insert_with(|| {
                let found =
                    self.signatures.find(state, kernel.program, &kernel.info).filter(|found| found.1.is_certain);
                found
                    .iter()
                    .flat_map(|found| &found.1.parameters)
                    .map(|p| [p.usage.may_read, p.usage.may_write])
                    .collect()
            });
            for access in &mut accesses {
                // A parameter that seems unused may be used under a macro that only the compiler knows.
                access.writes &= access.argument.and_then(|index| uses.get(index)) != Some(&[true, false]);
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

    /// The line that stores through the writer's argument, where the source shows one.
    pub fn store_line(&mut self, state: &State, writer: &Writer) -> Option<SourceLine> {
        let (unit, signature) = self.signatures.find(state, writer.program, &writer.kernel)?;
        let store = signature.parameters.get(writer.argument?)?.usage.write?;
        Unit::all(state, writer.program).get(unit)?.line(store.place)
    }
}
