//! Large memory: capture finds every store into it, and a replay moves it in pieces.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::data::Kind as DataKind;

use crate::harness::*;

fn capture(scene: &str, driver: &str, options: &str) -> (Desk, Ran) {
    crate::hazards::capture("large", scene, driver, options)
}

#[test]
fn stores_of_the_program_and_of_the_system_are_found_and_little_else() {
    for (scene, driver, options) in
        [("svm", "pocl", ""), ("host_memory", "intel", ""), ("svm", "intel", "--start-at-launch 9")]
    {
        let (desk, _) = capture(scene, driver, options);
        desk.cltrace("replay").exits(0);
        let trace = Trace::open(&desk.path("app.cltrace")).unwrap();
        let last_store = trace.calls().flat_map(|call| call.data).filter(|data| data.kind() == DataKind::Store).last();
        assert_eq!(last_store.unwrap().payload().size, 4 * 4096, "{scene}");
    }
}

#[test]
fn stores_are_found_in_memory_that_is_written_all_over() {
    capture("svm_written_all_over", "intel", "").0.cltrace("replay").exits(0);
}

#[test]
fn where_stores_cannot_be_tracked_the_cause_and_the_option_are_named_once() {
    let (desk, ran) = capture("memory_of_several_processes", "intel", "");
    let ran = ran.says("is shared with other processes. --trust-host-memory");
    assert_eq!(ran.stderr.matches("capture is slow").count(), 1);
    desk.cltrace("replay").exits(0);
    let (_, trusting) = capture("memory_of_several_processes", "intel", "--trust-host-memory");
    assert!(!trusting.stderr.contains("capture is slow"), "{}", trusting.stderr);
}

#[test]
fn large_transfers_go_in_pieces_unless_the_replay_is_strict() {
    let (desk, _) = capture("transfers", "pocl", "");
    desk.cltrace("replay -o again.cltrace").exits(0).prints("made in pieces").prints("and 3 more").prints("2 results");
    desk.cltrace("replay again.cltrace").exits(0);
    assert!(!desk.cltrace("replay app.cltrace --strict").exits(0).stdout.contains("in pieces"));
    desk.cltrace("replay app.cltrace --device intel").exits(1).prints("[33555455] recorded 0, replayed 7");
}
