use super::events::MAX_EVENTS;
use super::*;
use crate::file::Trace as TraceFile;
use crate::schema::Header;
use crate::{Api, Id, Kind, Param, Value};

const CONTEXT: Id = Id::new(Kind::Context, 1);
const QUEUE: Id = Id::new(Kind::Queue, 1);

fn object(param: Param, id: Id) -> (Param, Value) {
    (param, Value::of_object(id))
}

fn making(id: Id, api: Api, arguments: impl IntoIterator<Item = (Param, Value)>) -> Call {
    Call { result: id.0, ..Call::with(api, arguments) }
}

fn marker(event: u64) -> Call {
    let arguments = [object(Param::queue, QUEUE), object(Param::event, Id::new(Kind::Event, event))];
    Call::with(Api::clEnqueueMarkerWithWaitList, arguments)
}

/// The trace of a run that makes a context, a queue and `before`, and is recorded from `after` on.
fn started_late(before: Vec<Call>, after: Vec<Call>) -> Vec<Call> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let plan = Plan::new(file.path().into(), Effort::Quick, |_| true).start_late(true);
    let mut recorder = Recorder::new(file.reopen().unwrap(), plan);
    recorder.meta(Trace { header: vec![Header::new(b"app")], ..Trace::default() }).unwrap();
    let set_up = [
        making(CONTEXT, Api::clCreateContext, []),
        making(QUEUE, Api::clCreateCommandQueue, [object(Param::context, CONTEXT)]),
    ];
    for call in set_up.iter().chain(&before) {
        recorder.call(&call.encode_to_vec()).unwrap();
    }
    recorder.begin_checkpoint().unwrap();
    recorder.end_checkpoint(Vec::new()).unwrap();
    for call in after {
        recorder.call(&call.encode_to_vec()).unwrap();
    }
    recorder.finish(Ending::default()).unwrap();
    TraceFile::open(file.path()).unwrap().calls().collect()
}

#[test]
fn a_released_parent_is_made_and_released_again_and_a_dead_object_is_not() {
    let [dead, parent, part] = [1, 2, 3].map(|index| Id::new(Kind::Mem, index));
    let before = vec![
        making(dead, Api::clCreateBuffer, [object(Param::context, CONTEXT)]),
        making(parent, Api::clCreateBuffer, [object(Param::context, CONTEXT)]),
        making(part, Api::clCreateSubBuffer, [object(Param::mem, parent)]),
        Call::with(Api::clRetainMemObject, [object(Param::mem, part)]),
        Call::with(Api::clReleaseMemObject, [object(Param::mem, parent)]),
        Call::with(Api::clReleaseMemObject, [object(Param::mem, dead)]),
    ];
    let calls = started_late(before, Vec::new());
    let subjects: Vec<_> =
        calls[2..].iter().map(|call| (call.api(), Id(call.result).non_null().unwrap_or(call.id(Param::mem)))).collect();
    let expected = [
        (Api::clCreateBuffer, parent),
        (Api::clCreateSubBuffer, part),
        (Api::clRetainMemObject, part),
        (Api::clReleaseMemObject, parent),
    ];
    assert_eq!(subjects, expected);
}

#[test]
fn old_events_share_a_stand_in_and_later_calls_keep_their_references_to_each_other() {
    let count = MAX_EVENTS as u64 + 10;
    let oldest = Id::new(Kind::Event, 1);
    let watched_number = 2 + count + 2;
    let after = vec![
        Call::with(Api::clReleaseEvent, [object(Param::event, oldest)]),
        Call { watched: true, ..marker(count + 1) },
        Call {
            completed: vec![watched_number],
            ..Call::with(Api::clWaitForEvents, [(Param::wait_list, Value::of_objects([oldest]))])
        },
    ];
    let calls = started_late((1..=count).map(marker).collect(), after);
    let [.., watched, wait] = &calls[..] else { panic!("too few calls") };
    assert_eq!(wait.completed, [watched.number]);
    assert_eq!(*wait.get(Param::wait_list), Value::of_objects([Id::new(Kind::Event, 10)]));
    assert_eq!(calls[2].id(Param::event), Id::new(Kind::Event, 10));
    assert!(calls.iter().all(|call| call.api() != Api::clReleaseEvent));
}

#[test]
fn objects_that_come_and_go_take_no_more_memory_as_the_run_goes_on() {
    let mut live = Live::default();
    for index in 1..10_000 {
        let buffer = Id::new(Kind::Mem, index);
        live.apply(making(buffer, Api::clCreateBuffer, []));
        live.apply(Call::with(Api::clReleaseMemObject, [object(Param::mem, buffer)]));
    }
    assert!(live.histories.len() < 100);
}

#[test]
fn a_checkpoint_and_two_stretches_fit_unless_the_checkpoint_takes_most_of_the_size() {
    let file_bytes = |checkpoint_bytes| checkpoint_bytes + 2 * stretch_bytes(1000, checkpoint_bytes);
    assert_eq!([0, 600, 666, 2000].map(file_bytes), [900, 900, 998, 3000]);
}
