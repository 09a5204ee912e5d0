//! Pairs what two runs read back, in order, whatever calls led there.

use cltrace_proto::api::Action;
use cltrace_proto::cl::CL_MAP_READ;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::text;
use cltrace_proto::{Call, Param};

use super::What;
use super::causes::Root;
use super::walk::Walk;
use crate::Finding;

/// Whether the call has a result of its own, now or once its command is over.
fn reads_back(call: &Call) -> bool {
    let is_own_result = |data: &cltrace_proto::Data| data.kind() == DataKind::Output && data.call == 0;
    let api = call.api();
    let maps_for_reading = api.action() == Action::Map && call.int(Param::flags) & CL_MAP_READ != 0;
    let is_copy_to_host = api.action() == Action::Transfer && call.data.iter().all(|data| data.is_result());
    call.data.iter().any(is_own_result)
        || (call.watched && (api.is_read() || maps_for_reading || (is_copy_to_host && !api.is_write())))
}

/// The calls without their snapshots, each with the number of reads up to it.
fn numbered(trace: &Trace) -> impl Iterator<Item = (Call, u64)> {
    let mut reads = 0;
    trace.calls().map(move |mut call| {
        call.data.retain(|data| data.kind() != DataKind::Snapshot);
        reads += u64::from(reads_back(&call));
        (call, reads)
    })
}

pub fn pair(walk: &mut Walk) {
    walk.is_separate = true;
    let mut second = numbered(walk.traces[1]).peekable();
    let mut reads = [0; 2];
    for (mut call, key) in numbered(walk.traces[0]) {
        while let Some((twin, twin_key)) = second.next_if(|(_, twin_key)| *twin_key < key) {
            walk.second(&twin, twin_key);
            reads[1] = twin_key;
        }
        walk.first(&mut call, key, None, None);
        reads[0] = key;
    }
    for (twin, key) in second {
        walk.second(&twin, key);
        reads[1] = key;
    }
    if reads[0] != reads[1] && !walk.is_cut_off(0) && !walk.is_cut_off(1) {
        let message =
            format!("the first run reads back {}, and the second {}", text::count(reads[0], "time"), reads[1]);
        walk.causes.add(Root::new(Finding::new("calls-differ", message), None, What::Calls, String::new()));
    }
}
