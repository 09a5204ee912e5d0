//! Finds the stores that the host makes into new coarse-grained SVM with no map, which is a fault.
//!
//! To follow all such memory would slow correct programs down. So a few samples of each allocation are
//! hashed when it is made, and once more when a command first uses it. That is done only on CPU devices:
//! elsewhere, even a load from unmapped SVM may fault or move the memory.

use cltrace_driver::host::HostRows;
use cltrace_proto::cl::*;
use cltrace_proto::payload::hash;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Call, Data, Id, Kind, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use super::readable_rows;
use crate::layer::lock;
use crate::layer::record::InterceptedCall;

const SAMPLES: u64 = 4;
const SAMPLE_BYTES: u64 = 256;

/// The coarse-grained allocations that no command has used yet.
#[derive(Default)]
pub struct UnusedSvm {
    allocations: FxHashMap<Id, Sampled>,
    /// Those that a kernel has been given. While there is one, launches must leave the fast path.
    arguments: FxHashSet<Id>,
    /// A kernel may reach allocations that it was not given, so a change need not be the host's.
    is_given_up: bool,
}

struct Sampled {
    rows: HostRows,
    hash: u64,
}

impl UnusedSvm {
    pub fn is_empty(&self) -> bool {
        self.allocations.is_empty()
    }

    pub fn awaits_launch(&self) -> bool {
        !self.arguments.is_empty()
    }

    fn take(&mut self, id: Id) -> Option<Sampled> {
        self.arguments.remove(&id);
        self.allocations.remove(&id)
    }
}

impl InterceptedCall<'_> {
    /// At a call's return.
    pub(super) fn sample_new_svm(&self, call: &Call) {
        let id = Id(call.result);
        let is_coarse = self.api == Api::clSVMAlloc && call.int(Param::flags) & CL_MEM_SVM_FINE_GRAIN_BUFFER == 0;
        if !is_coarse || id.is_null() || self.layer.settings.trust_host_memory {
            return;
        }
        let mut memory = lock(&self.layer.memory);
        let rows = HostRows::linear(self.returned, call.int(Param::size));
        if !memory.unused_svm.is_given_up
            && lock(&self.layer.objects).has_only_cpus(call.id(Param::context))
            && let Some(hash) = hash_samples(rows)
        {
            memory.unused_svm.allocations.insert(id, Sampled { rows, hash });
            self.layer.memory_flags.update(&memory);
        }
    }

    /// At a call's entry.
    pub(super) fn look_at_unused_svm(&self, call: &mut Call) {
        if self.api != Api::clSetKernelExecInfo && !self.layer.memory_flags.has_unused_svm() {
            return;
        }
        let mut memory = lock(&self.layer.memory);
        let unused = &mut memory.unused_svm;
        let mut used: Vec<_> = call.uses().filter(|id| id.is(Kind::Allocation)).collect();
        if self.api == Api::clSetKernelExecInfo && used.is_empty() {
            *unused = UnusedSvm { is_given_up: true, ..UnusedSvm::default() };
        } else if self.api.configures_kernel() {
            used.retain(|id| unused.allocations.contains_key(id));
            unused.arguments.extend(used);
        } else if self.api.is_command() && !self.api.frees_allocations() {
            let accesses = lock(&self.layer.objects).state.accesses(call);
            used.extend(accesses.iter().map(|access| access.root));
            for id in used {
                if let Some(sampled) = unused.take(id) {
                    call.data.extend(self.unmapped_store(id, &sampled));
                }
            }
        } else {
            // It is freed, or becomes part of a buffer or a command buffer, whose uses are not followed.
            for id in used {
                unused.take(id);
            }
        }
        self.layer.memory_flags.update(&memory);
    }

    /// The whole allocation, if the host has changed a sample of it.
    fn unmapped_store(&self, id: Id, sampled: &Sampled) -> Option<Data> {
        if hash_samples(sampled.rows)? == sampled.hash {
            return None;
        }
        // SAFETY: the program is passing this allocation to a command.
        let rows = unsafe { readable_rows(sampled.rows) }?;
        Some(Data::new(DataKind::Store, id, 0, self.layer.payload(rows, false)))
    }
}

/// The samples are evenly spread, from the first bytes to the last.
fn hash_samples(rows: HostRows) -> Option<u64> {
    let size = rows.rect.packed_size();
    let length = size.min(SAMPLE_BYTES);
    let step = (size - length) / (SAMPLES - 1);
    let mut all = 0u64;
    for index in 0..SAMPLES {
        // SAFETY: the sample lies in an allocation that the program has not freed.
        let sample = unsafe { readable_rows(HostRows::linear(rows.base + index * step, length)) }?.next()?;
        all = all.rotate_left(9).wrapping_add(hash(sample) as u64);
    }
    Some(all)
}
