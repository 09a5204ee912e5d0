//! Rules on host memory that a driver is still using.

use cltrace_proto::cl::*;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param, text};
use rustc_hash::FxHashMap;

use super::report::Report;
use super::subject::Subject;
use super::touch::Touch;
use crate::Finding;

/// Far above the number of transfers that a program has pending.
const MAX_PENDING: usize = 1 << 16;

#[derive(Default)]
pub struct HostMemory {
    /// The function of each transfer from the host that is not yet over.
    pending: FxHashMap<u64, Api>,
    /// `CL_MEM_USE_HOST_PTR` objects whose last use was a kernel's write: that launch and its kernel.
    unsynchronised: FxHashMap<Id, (u64, Api, String)>,
}

impl HostMemory {
    pub fn call(&mut self, s: &Subject, touches: &[Touch], report: &mut Report) {
        let call = s.call;
        if call.watched && call.input().is_some() && self.pending.len() < MAX_PENDING {
            self.pending.insert(call.number, call.api());
        }
        fed_by_unfinished_read(s).into_iter().for_each(|found| report.add(found, false));
        for data in &call.data {
            let found = match data.kind() {
                DataKind::Changed | DataKind::ChangedLate => Some(self.changed(s, data.source(call), Id(data.object))),
                DataKind::Store => stored_without_map(s, Id(data.object), data.payload().size, touches),
                DataKind::Input | DataKind::Output | DataKind::Snapshot => None,
            };
            found.into_iter().for_each(|found| report.add(found, true));
        }
        call.completed.iter().for_each(|number| _ = self.pending.remove(number));
        for touch in touches.iter().filter(|_| call.succeeded()) {
            let root = touch.access.root;
            match s.kernel.filter(|_| touch.surely_writes) {
                _ if s.state.mem(root).is_none_or(|mem| mem.flags & CL_MEM_USE_HOST_PTR == 0) => {}
                Some(kernel) => _ = self.unsynchronised.insert(root, (call.number, call.api(), kernel.name.clone())),
                None => _ = self.unsynchronised.remove(&root),
            }
        }
    }

    fn changed(&self, s: &Subject, write: u64, object: Id) -> Finding {
        let message = format!(
            "the host changes the memory that this non-blocking write to {} takes its data from, before call {} \
             and while the write may still be pending",
            s.state.describe(object),
            s.call.number
        );
        let hint = "make the write blocking, wait for its event before reusing the memory, or give each write its own";
        let function = self.pending.get(&write).map(|api| api.name().into());
        Finding { call: Some(write), function, ..Finding::new("host-memory-changed", message).hint(hint) }
    }

    /// Takes a call that has been applied.
    pub fn follow_objects(&mut self, call: &Call, state: &State, report: &mut Report) {
        let id = call.id(Param::mem);
        if call.result != 0 || !state.is_alive(id) {
            let left =
                self.unsynchronised.remove(&state.mem(id).map_or(id, |mem| mem.root)).filter(|_| call.result == 0);
            left.into_iter().for_each(|launch| report.add(never_mapped(state, id, launch), false));
        }
    }

    pub fn finish(self, state: &State, report: &mut Report) {
        let mut left: Vec<_> = self.unsynchronised.into_iter().collect();
        left.sort();
        left.into_iter().for_each(|(id, launch)| report.add(never_mapped(state, id, launch), false));
    }
}

fn never_mapped(state: &State, id: Id, (call, api, kernel): (u64, Api, String)) -> Finding {
    let object = state.describe(id);
    let message = format!(
        "{object} uses host memory (CL_MEM_USE_HOST_PTR); kernel `{kernel}` writes it, and it is never mapped or read after"
    );
    let hint = "if the host looks at that memory, call clEnqueueMapBuffer first: a device may work on a copy";
    let found = Finding::new("host-pointer-not-mapped", message).hint(hint);
    Finding { call: Some(call), function: Some(api.name().into()), kernel: Some(kernel), ..found }
}

fn fed_by_unfinished_read(s: &Subject) -> Option<Finding> {
    let read = s.call.uses().find(|id| id.is(Kind::Transfer))?.index();
    let message = format!("this write takes its data from host memory that call {read} may not have filled yet");
    let hint = "wait for that call first: NVIDIA's driver takes a write's data when the write is enqueued";
    Some(Finding::new("host-memory-changed", message).hint(hint).at(s.call, s.state))
}

/// A write from the buffer's own host memory is a legal way to tell the driver; it reads nothing.
fn stored_without_map(s: &Subject, id: Id, bytes: u64, touches: &[Touch]) -> Option<Finding> {
    let root = s.state.mem(id).filter(|_| id.is(Kind::Mem) && s.call.result == 0)?.root;
    let touch = touches.iter().find(|touch| touch.access.root == root && touch.access.reads)?;
    let object = s.state.describe(id);
    let bytes = text::size(bytes);
    let message = format!(
        "the host changed {bytes} behind {object} (CL_MEM_USE_HOST_PTR) without mapping it, before {} reads it",
        s.actor()
    );
    let hint = "map the buffer round the change, or pass it on with clEnqueueWriteBuffer: a device may work on a copy";
    Some(
        Finding::new("host-pointer-changed", message).hint(hint).at(s.call, s.state).of_argument(touch.access.argument),
    )
}
