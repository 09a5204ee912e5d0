//! `capture` keeps the end of a run, or starts late, and the result is a trace like any other.

use std::io::{BufRead, BufReader, Write};

use cltrace_proto::file::Trace;
use cltrace_proto::window::OPENING_REMARK;

use crate::explain::explain;
use crate::faults::{Running, eventually, kill, start};
use crate::harness::*;

const KEEP_LAST: &str = "--keep-last 256KiB";

fn marathon(scene: &str, driver: &str, options: &str) -> (Desk, Ran) {
    let desk = Desk::new();
    let ran = desk.capture(driver, options, sample("hazards/marathon"), &[scene]);
    (desk, ran)
}

fn open(desk: &Desk, name: &str) -> Trace {
    Trace::open(&desk.path(name)).unwrap()
}

fn launches(trace: &Trace) -> usize {
    trace.calls().filter(|call| call.api().is_launch()).count()
}

/// Has the scene `on_request` make another hundred launches.
fn go_on(running: &mut Running) {
    running.cltrace.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    BufReader::new(running.cltrace.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
}

#[test]
fn the_end_of_a_run_fits_its_size_and_replays_on_another_driver() {
    let scenes =
        [("objects", "pocl", "oclgrind"), ("shared_memory", "intel", "pocl"), ("user_events", "intel", "oclgrind")];
    for (scene, recorded, other) in scenes {
        let (desk, ran) = marathon(scene, recorded, KEEP_LAST);
        let ran = ran.exits(0).prints("ok").says(OPENING_REMARK);
        assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
        let size = open(&desk, "app.cltrace").size();
        assert!((100 << 10..=256 << 10).contains(&size), "{scene}: {size}");
        assert_eq!(std::fs::read_dir(desk.path("")).unwrap().count(), 1);
        desk.cltrace(&format!("replay --device {other}")).exits(0);
        desk.cltrace("check").exits(0);
    }
}

#[test]
fn a_run_that_fits_is_kept_whole() {
    let (desk, _) = marathon("user_events", "oclgrind", "--keep-last 4MB");
    assert_eq!(launches(&open(&desk, "app.cltrace")), 400);
    desk.cltrace("replay").exits(0);
}

#[test]
fn a_late_crash_is_explained_and_reduced_though_live_memory_is_over_the_size() {
    let (desk, ran) = marathon("crashes", "pocl", KEEP_LAST);
    ran.exits(128 + libc::SIGSEGV)
        .says("larger than the 256 KiB that was asked for: the program's live memory takes 1.1 MB");
    let explained = explain(&desk, "").exits(1);
    let cause = explained.first_finding();
    assert_eq!((&cause["kind"], &cause["source"]["line"]), (&"out-of-bounds-read".into(), &2.into()));
    assert!(!explained.stdout.contains("use-after-release"), "{}", explained.stdout);
    desk.cltrace("reduce app.cltrace --device pocl --keep-source -o small.cltrace").exits(0);
    assert_eq!(launches(&open(&desk, "small.cltrace")), 1);
}

#[test]
fn recording_starts_at_the_very_launch() {
    let (desk, _) = marathon("objects", "oclgrind", "--start-at-launch 1998");
    assert_eq!(launches(&open(&desk, "app.cltrace")), 3);
    desk.cltrace("replay").exits(0);
    desk.capture("oclgrind", "--start-at-launch 9", sample("hazards/life"), &["compute"])
        .exits(0)
        .says("never started");
    desk.cltrace("replay").exits(2).prints("never started");
}

#[test]
fn usm_and_command_buffers_are_made_again_and_a_pipe_is_owned_up_to() {
    let desk = Desk::new();
    for scene in ["indirect_usm", "command_buffer"] {
        desk.capture("intel", "--start-at-launch 2", sample("hazards/shared"), &[scene]).exits(0).says(OPENING_REMARK);
        desk.cltrace("replay").exits(0);
    }
    desk.capture("intel", "--start-at-launch 2", sample("hazards/programs"), &["pipes"])
        .says("lacks the packets in pipe 1");
    desk.cltrace("check").exits(2);
}

#[test]
fn memory_that_cannot_be_read_is_left_alone_and_owned_up_to() {
    let (desk, ran) = marathon("unreadable", "pocl", "--start-at-launch 1");
    ran.exits(0).prints("ok");
    desk.cltrace("check").exits(2).prints("lacks the contents of buffer 1").prints("lacks the contents of buffer 2");
}

#[test]
fn what_a_native_kernel_wrote_is_in_the_checkpoint() {
    let (desk, _) = marathon("native", "pocl", "--start-at-launch 1");
    assert_eq!(desk.cltrace("check --json").json()["findings"], serde_json::json!([]));
}

#[test]
fn whatever_is_made_of_a_window_says_that_it_lacks_variables() {
    const LACK: &str = "lacks the values of the program-scope variables";
    const DOUBT: &str = "made from one that lacks a part of the run";
    let (desk, ran) = marathon("variable", "intel", "--start-at-launch 2");
    ran.exits(0).says(LACK);
    desk.cltrace("sanitize").prints(LACK);
    let report = "report app.cltrace --device intel --keep-source --redact --budget 300 -o bug.zip";
    desk.cltrace(report).exits(0).says(LACK).prints(DOUBT);
    desk.cltrace("replay bug.zip").prints(DOUBT);
}

#[test]
fn a_checkpoint_that_would_wait_for_ever_is_put_off() {
    let (desk, ran) = marathon("locked_callback", "pocl", "--start-at-launch 2");
    ran.exits(0).prints("ok").says("a checkpoint had to be put off");
    assert_eq!(open(&desk, "app.cltrace").shortfall(), None);
}

#[test]
fn signals_start_the_recording_and_save_it_while_the_program_goes_on() {
    let desk = Desk::new();
    let mut running = start(&desk, "oclgrind", &["--start-on-signal"], "hazards/marathon", "on_request");
    let cltrace = running.cltrace.id() as i32;
    kill(cltrace, libc::SIGUSR2);
    eventually(|| {
        go_on(&mut running);
        Trace::open(&desk.path("app.cltrace")).is_ok_and(|trace| launches(&trace) > 0)
    });
    kill(cltrace, libc::SIGUSR1);
    eventually(|| desk.path("app.saved-1.cltrace").exists());
    desk.cltrace("replay app.saved-1.cltrace").exits(0);
    go_on(&mut running);
    running.ended().exits(0).prints("ok").says("saved app.saved-1.cltrace").says(OPENING_REMARK);
    assert_eq!(launches(&open(&desk, "app.cltrace")), launches(&open(&desk, "app.saved-1.cltrace")) + 100);
}

#[test]
fn a_copy_that_is_asked_for_after_recording_has_stopped_is_refused_aloud() {
    let desk = Desk::new();
    let options = ["--start-at-launch", "1", "--max-size", "256KiB"];
    let mut running = start(&desk, "oclgrind", &options, "hazards/marathon", "on_request");
    eventually(|| {
        go_on(&mut running);
        Trace::open(&desk.path("app.cltrace")).is_ok_and(|trace| trace.ending().is_some())
    });
    kill(running.cltrace.id() as i32, libc::SIGUSR1);
    go_on(&mut running);
    running.ended().says("no copy was saved");
}

#[test]
fn the_file_is_a_trace_when_the_collector_is_killed() {
    let desk = Desk::new();
    let mut running = start(&desk, "oclgrind", &["--keep-last", "256KiB"], "hazards/marathon", "on_request");
    kill(running.collector(), libc::SIGKILL);
    go_on(&mut running);
    running.ended().exits(0).prints("ok").says("the collector was killed");
    assert!(launches(&open(&desk, "app.cltrace")) > 10);
    assert_eq!(desk.cltrace("replay --json").exits(2).json()["findings"], serde_json::json!([]));
}

#[test]
fn a_window_needs_a_file_and_a_size_that_can_hold_something() {
    let desk = Desk::new();
    desk.capture("pocl", "--keep-last 1kB", "true", &[]).exits(2).says("--keep-last must be at least 256 KiB");
    desk.capture("pocl", "--keep-last 1MB -o /dev/null", "true", &[]).exits(2).says("must be a file");
}
