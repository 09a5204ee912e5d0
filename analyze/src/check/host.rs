//! Rules on host memory that a driver is still using.

use cltrace_proto::cl::*;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param, text};
use rustc_hash::FxHashMap;

use super::report::{Rank, Report};
use super::subject::Subject;
use super::svm;
use super::touch::Touch;
use crate::Finding;

/// Far above the number of transfers that a program has pending.
const MAX_PENDING: usize = 1 << 16;

#[derive(Default)]
pub struct HostMemory {
    /// The function of each transfer from the host that is not yet over.
    pending: FxHashMap<u64, Api>,
    /// `CL_MEM_USE_HOST_PTR` objects whose last use was a kernel's write.
    unsynchronised: FxHashMap<Id, Launch>,
    /// The memory object that the previous call released, and so may have destroyed.
    just_released: Option<Id>,
}

struct Launch {
    call: u64,
    api: Api,
    kernel: String,
}

impl HostMemory {
    pub fn call(&mut self, subject: &Subject, touches: &[Touch], report: &mut Report) {
        let call = subject.call;
        if call.watched && call.input().is_some() && self.pending.len() < MAX_PENDING {
            self.pending.insert(call.number, call.api());
        }
        if let Some(note) = fed_by_unfinished_read(subject) {
            report.add(Rank::Note, note);
        }
        for data in &call.data {
            let object = Id(data.object);
            let finding = match data.kind() {
                DataKind::Changed | DataKind::ChangedLate => Some(self.changed(subject, data.source(call), object)),
                DataKind::Store if svm::is_coarse(subject.state, object) => {
                    Some(svm::stored_without_map(subject, object, touches))
                }
                DataKind::Store => stored_without_map(subject, object, data.payload().size, touches),
                DataKind::Input | DataKind::Output | DataKind::Snapshot => None,
            };
            if let Some(finding) = finding {
                report.add(Rank::Fault, finding);
            }
        }
        for number in &call.completed {
            self.pending.remove(number);
        }
        if call.succeeded() {
            for touch in touches {
                self.follow_touch(subject, touch);
            }
        }
    }

    fn follow_touch(&mut self, subject: &Subject, touch: &Touch) {
        let root = touch.access.root;
        if subject.state.mem(root).is_none_or(|mem| mem.flags & CL_MEM_USE_HOST_PTR == 0) {
            return;
        }
        if touch.surely_writes
            && let Some(kernel) = subject.kernel
        {
            let launch = Launch { call: subject.call.number, api: subject.call.api(), kernel: kernel.name.clone() };
            self.unsynchronised.insert(root, launch);
        } else {
            self.unsynchronised.remove(&root);
        }
    }

    fn changed(&self, subject: &Subject, write: u64, object: Id) -> Finding {
        let message = format!(
            "the host changes the memory that this non-blocking write to {} takes its data from, before call {} \
             and while the write may still be pending",
            subject.state.describe(object),
            subject.call.number
        );
        let hint = "make the write blocking, wait for its event before reusing the memory, or give each write its own";
        let function = self.pending.get(&write).map(|api| api.name().into());
        Finding { call: Some(write), function, ..Finding::new("host-memory-changed", message).hint(hint) }
    }

    /// Takes every call, with the state before it.
    pub fn follow_objects(&mut self, state: &State, call: &Call, report: &mut Report) {
        self.report_if_destroyed(state, report);
        if call.api() == Api::clReleaseMemObject {
            self.just_released = Some(call.id(Param::mem));
        } else if call.result != 0
            && let Some(mem) = state.mem(call.id(Param::mem))
        {
            // The call makes a mapping or a sub-buffer of it.
            self.unsynchronised.remove(&mem.root);
        }
    }

    fn report_if_destroyed(&mut self, state: &State, report: &mut Report) {
        if let Some(id) = self.just_released.take()
            && !state.is_alive(id)
            && let Some(mem) = state.mem(id)
            && let Some(launch) = self.unsynchronised.remove(&mem.root)
        {
            report.add(Rank::Note, never_mapped(state, id, launch));
        }
    }

    pub fn finish(mut self, state: &State, ended_well: bool, report: &mut Report) {
        self.report_if_destroyed(state, report);
        if !ended_well {
            return;
        }
        let mut left: Vec<_> = self.unsynchronised.into_iter().collect();
        left.sort_by_key(|(id, _)| *id);
        for (id, launch) in left {
            report.add(Rank::Note, never_mapped(state, id, launch));
        }
    }
}

fn never_mapped(state: &State, id: Id, Launch { call, api, kernel }: Launch) -> Finding {
    let object = state.describe(id);
    let message = format!(
        "{object} uses host memory (CL_MEM_USE_HOST_PTR); kernel `{kernel}` writes it, and it is never mapped or read after"
    );
    let hint = "if the host looks at that memory, call clEnqueueMapBuffer first: a device may work on a copy";
    let finding = Finding::new("host-pointer-not-mapped", message).hint(hint).at_number(call, api);
    Finding { kernel: Some(kernel), ..finding }
}

fn fed_by_unfinished_read(subject: &Subject) -> Option<Finding> {
    let read = subject.call.uses().find(|id| id.is(Kind::Transfer))?.index();
    let message = format!("this write takes its data from host memory that call {read} may not have filled yet");
    let hint = "wait for that call first: NVIDIA's driver takes a write's data when the write is enqueued";
    Some(Finding::new("host-memory-changed", message).hint(hint).at(subject.call, subject.state))
}

/// A write from the buffer's own host memory is a legal way to tell the driver; it reads nothing.
fn stored_without_map(subject: &Subject, id: Id, bytes: u64, touches: &[Touch]) -> Option<Finding> {
    let is_map = subject.call.result != 0;
    if is_map || !id.is(Kind::Mem) {
        return None;
    }
    let root = subject.state.mem(id)?.root;
    let touch = touches.iter().find(|touch| touch.access.root == root && touch.access.reads)?;
    let object = subject.state.describe(id);
    let bytes = text::size(bytes);
    let message = format!(
        "the host changed {bytes} behind {object} (CL_MEM_USE_HOST_PTR) without mapping it, before {} reads it",
        subject.actor()
    );
    let hint = "map the buffer round the change, or pass it on with clEnqueueWriteBuffer: a device may work on a copy";
    let finding = Finding::new("host-pointer-changed", message).hint(hint);
    Some(finding.at(subject.call, subject.state).of_argument(touch.access.argument))
}
