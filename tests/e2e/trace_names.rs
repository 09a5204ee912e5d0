//! `capture -o` loses no file, and leaves none that could pass for its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use crate::harness::*;

/// Captures a script of the shell, in which `$0` is the sample `life`.
fn capture(desk: &Desk, options: &str, script: &str) -> Ran {
    desk.capture("oclgrind", options, "sh", &["-c", script, sample("hazards/life").to_str().unwrap()])
}

/// The same, until the script has printed a line. It goes on when it is given one.
fn start_capture(desk: &Desk, script: &str) -> Child {
    let mut command = desk.command("oclgrind", CLTRACE);
    command.args(["capture", "-o", "app.cltrace", "--", "sh", "-c", script]).arg(sample("hazards/life"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

fn names(desk: &Desk) -> Vec<String> {
    let entries = desk.path("").read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn two_captures_with_one_name_each_keep_their_trace() {
    // The first capture has begun its trace when the second does, or begins it after the second has ended.
    for script in ["$0 pauses", "echo started; read line; $0 compute"] {
        let desk = Desk::new();
        let mut first = start_capture(&desk, script);
        let second = capture(&desk, "", "$0 compute").exits(0);
        first.stdin.take().unwrap().write_all(b"\n").unwrap();
        let first = Ran::from(first.wait_with_output().unwrap()).exits(0);

        assert!((first.stderr + &second.stderr).contains("app.cltrace was taken by another capture"));
        assert_eq!(names(&desk), ["app-2.cltrace", "app.cltrace"]);
        for name in names(&desk) {
            assert_eq!(desk.cltrace(&format!("info {name} --json")).exits(0).json()["complete"], true);
        }
    }
}

#[test]
fn traces_that_a_new_capture_does_not_replace_are_set_aside() {
    let desk = Desk::new();
    capture(&desk, "", "$0 compute; $0 compute; $0 compute").exits(0);
    capture(&desk, "", "$0 compute; $0 compute").exits(0).says("app.3.cltrace is from an earlier capture");
    assert_eq!(names(&desk), ["app.2.cltrace", "app.3.cltrace.old", "app.cltrace"]);

    desk.cltrace("capture -o app.cltrace -- ./misspelt").exits(127);
    assert!(desk.path("app.cltrace").exists());

    capture(&desk, "", "true").exits(0).says("it is now app.cltrace.old");
    assert_eq!(names(&desk), ["app.2.cltrace.old", "app.3.cltrace.old", "app.cltrace.old"]);
    desk.cltrace("info app.cltrace.old").exits(0);
}

#[test]
fn a_program_that_runs_unrecorded_leaves_no_earlier_trace_in_place() {
    let desk = Desk::new();
    capture(&desk, "", "$0 compute").exits(0);
    let mut command = desk.command("oclgrind", CLTRACE);
    Ran::of(command.env("CLTRACE_LAYER", "absent.so").args(["capture", "-o", "app.cltrace", "--", "true"])).exits(0);
    assert_eq!(names(&desk), ["app.cltrace.old"]);
}

#[test]
fn a_file_that_is_no_trace_is_replaced_only_by_force() {
    let desk = Desk::new();
    for name in ["notes.txt", "notes.2.txt"] {
        std::fs::write(desk.path(name), "mine").unwrap();
    }
    capture(&desk, "-o notes.txt", "$0 compute").exits(2).says("--force");
    desk.cltrace("capture --write-layer notes.txt").exits(2).says("--force");
    assert_eq!(std::fs::read(desk.path("notes.txt")).unwrap(), b"mine");

    capture(&desk, "-o notes.txt --force", "$0 compute; $0 compute").exits(0).says("wrote notes.2-2.txt");
    desk.cltrace("info notes.txt").exits(0);
    assert_eq!(std::fs::read(desk.path("notes.2.txt")).unwrap(), b"mine");
    desk.cltrace("capture --write-layer notes.2.txt --force").exits(0);
}

#[test]
fn an_empty_file_a_device_and_a_pipe_take_a_trace() {
    let desk = Desk::new();
    std::fs::write(desk.path("empty"), "").unwrap();
    capture(&desk, "-o empty", "$0 compute").exits(0).says("wrote empty");

    std::os::unix::fs::symlink("/dev/null", desk.path("null")).unwrap();
    capture(&desk, "-o null --require-trace", "$0 compute; $0 compute").exits(0);
    assert_eq!(names(&desk), ["empty", "null"]);

    let script = "mkfifo pipe; cat pipe >copy & $0 capture -o pipe -- $1 compute && wait";
    Ran::of(desk.command("oclgrind", "sh").args(["-c", script, CLTRACE]).arg(sample("hazards/life"))).exits(0);
    assert_eq!(desk.cltrace("info copy --json").json()["complete"], true);
}
