//! What drivers and sources tell of kernels, so that data is typed and put down to the right one.

use cltrace_proto::state::{Access, State};
use cltrace_proto::{Call, Id};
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
    atomics: FxHashMap<Id, bool>,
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
            let uses = self.uses.entry(call.id("kernel")).or_insert_with(|| {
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

    pub fn has_atomics(&mut self, state: &State, writer: &Writer) -> bool {
        if self.atomics.len() == MAX_KERNELS {
            self.atomics.clear();
        }
        *self.atomics.entry(Id(writer.kernel.kernel)).or_insert_with(|| {
            let text = state.kernel(Id(writer.kernel.kernel)).map(|kernel| source::kernel_text(state, kernel));
            text.is_some_and(|text| text.contains("atomic_") || text.contains("atom_"))
        })
    }

    /// The line that stores through the writer's argument, where the source shows one.
    pub fn store_line(&mut self, state: &State, writer: &Writer) -> Option<SourceLine> {
        let (unit, signature) = self.signatures.find(state, writer.program, &writer.kernel)?;
        let store = signature.parameters.get(writer.argument?)?.usage.write?;
        Unit::all(state, writer.program).get(unit)?.line(store.place)
    }
}
