//! `--snapshots`: waits for a launch, and records what it left in the memory that it may write.

use cltrace_driver::{Object, Target};
use cltrace_proto::api::status_name;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Call, Data, Kind, Param};

use super::lock;
use super::record::Passage;

impl Passage<'_> {
    pub fn take_snapshots(&self, call: &Call, event: Object<'_>, rest: &mut Call) {
        let objects = lock(&self.layer.objects);
        // The launch may be waiting for an event that this very thread is to set.
        if !objects.unset_user_events.is_empty() {
            return self.layer.remark("launches made while a user event was unset have no snapshots".into(), false);
        }
        let written = objects.state.accesses(call).into_iter().filter(|access| access.writes).filter_map(|access| {
            let (mem, &handle) = objects.state.mem(access.object).zip(objects.handles.get(&access.object))?;
            Some((access.object, access.argument?, Target { mem: mem.clone(), handle }))
        });
        let targets: Vec<_> = written.filter(|(.., target)| target.mem.noun() != "pipe").collect();
        drop(objects);
        if event.wait().is_err() {
            return;
        }
        for (object, argument, target) in targets {
            // SAFETY: the program holds the object, and the launch on this queue has just used it.
            match unsafe { self.object(Kind::Queue, self.word(Param::queue)).snapshot(&target) } {
                Ok(bytes) => {
                    let data = Data::new(DataKind::Snapshot, object, 0, self.layer.payload([&bytes[..]], true));
                    rest.data.push(Data { argument: argument as u32, ..data });
                }
                Err(status) => self.layer.remark(format!("a snapshot failed with {}", status_name(status)), false),
            }
        }
    }
}
