//! `--snapshots`: waits for a launch, and records what it left in the memory that it may write.

use cltrace_driver::{Object, Target};
use cltrace_proto::api::status_name;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Call, Data, Kind, Param};

use super::lock;
use super::record::InterceptedCall;

impl InterceptedCall<'_> {
    pub fn take_snapshots(&self, call: &Call, event: Object<'_>, rest: &mut Call) {
        let objects = lock(&self.layer.objects);
        // The launch may be waiting for an event that this very thread is to set.
        if !objects.unset_user_events.is_empty() {
            self.layer.remark("launches made while a user event was unset have no snapshots".into(), false);
            return;
        }
        let mut targets = Vec::new();
        for access in objects.state.accesses(call) {
            if access.writes
                && let Some(argument) = access.argument
                && let Some(mem) = objects.state.mem(access.object)
                && let Some(&handle) = objects.handles.get(&access.object)
                && mem.made_with != Api::clCreatePipe
            {
                targets.push((access.object, argument, Target { mem: mem.clone(), handle }));
            }
        }
        drop(objects);
        if event.wait().is_err() {
            return;
        }
        for (object, argument, target) in targets {
            // SAFETY: the program holds the object, and the launch on this queue has just used it.
            match unsafe { self.layer.read_payload(self.argument_object(Kind::Queue, Param::queue), &target, true) } {
                Ok(payload) => {
                    let data = Data::new(DataKind::Snapshot, object, 0, payload);
                    rest.data.push(Data { argument: argument as u32, ..data });
                }
                Err(status) => self.layer.remark(format!("a snapshot failed with {}", status_name(status)), false),
            }
        }
    }
}
