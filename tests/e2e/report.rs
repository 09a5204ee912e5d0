//! `cltrace report`: from a failure buried in a long run to a zip that needs no cltrace.

use std::fs;
use std::path::{Path, PathBuf};

use cltrace_proto::file::Trace;

use crate::harness::*;

fn unzip(desk: &Desk) {
    Ran::of(desk.command("all", "unzip").args(["-q", "bug.zip", "-d", "bug"])).exits(0);
    Ran::of(desk.command("all", "make").args(["-C", "bug/repro"])).exits(0);
}

fn repro(desk: &Desk, driver: &str) -> Ran {
    Ran::of(&mut desk.command(driver, desk.path("bug/repro/repro")))
}

/// Reports the fault, and checks all that holds for any report.
fn reported(fault: &str, good: &str, bad: &str, kernel: &str) -> Desk {
    let desk = Desk::new();
    desk.capture(good, "", sample("long_run"), &[fault]).exits(0);
    let report =
        desk.cltrace(&format!("report app.cltrace --device {bad} --budget 3600 -o bug.zip --json")).exits(0).json();
    assert_eq!(report["findings"][0]["kernel"], kernel);
    assert!(report["after"]["calls"].as_u64().unwrap() <= 20 && report["bytes"].as_u64().unwrap() < 100_000);
    unzip(&desk);
    repro(&desk, good).exits(0);
    let text = fs::read_to_string(desk.path("bug/report.md")).unwrap();
    assert!([kernel, "| fails |", "| passes |", "make -C repro"].iter().all(|part| text.contains(part)), "{text}");
    assert!(!text.contains("mix_in") && fs::read_to_string(desk.path("bug/report.html")).unwrap().contains(kernel));
    assert!(fs::read_to_string(desk.path("bug/disclosure.txt")).unwrap().contains(&format!("kernels: {kernel}")));
    desk
}

#[test]
fn a_buried_constant_buffer_becomes_a_test_that_only_oclgrind_fails() {
    let desk = reported("constant", "pocl", "oclgrind", "look_up");
    let failed = repro(&desk, "oclgrind").exits(1);
    assert!((failed.stdout + &failed.stderr).contains("CL_OUT_OF_RESOURCES"));
    desk.cltrace("replay bug.zip --device oclgrind").exits(1).prints("constant-buffer-too-large");
    desk.cltrace("dump bug.zip").exits(0).prints("look_up");
}

#[test]
fn a_buried_wrong_result_becomes_a_test_that_only_pocl_fails() {
    repro(&reported("wrong", "intel", "pocl", "group_sums"), "pocl").exits(1);
}

#[test]
fn a_buried_crash_becomes_a_test_that_only_pocl_fails() {
    assert_ne!(repro(&reported("crash", "intel", "pocl", "pack_rows"), "pocl").status, 0);
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Every byte that the zip holds, with the trace unpacked.
fn disclosed(desk: &Desk) -> String {
    fs::remove_file(desk.path("bug/repro/repro")).unwrap();
    let mut bytes: Vec<_> = files(&desk.path("bug")).iter().flat_map(|path| fs::read(path).unwrap()).collect();
    bytes.extend(desk.command("all", "zstd").args(["-dc", "bug/trace.cltrace"]).output().unwrap().stdout);
    let trace = Trace::open(&desk.path("bug/trace.cltrace")).unwrap();
    bytes.extend(
        trace.calls().flat_map(|call| call.data).flat_map(|data| trace.contents().read(data.payload()).unwrap()),
    );
    String::from_utf8_lossy(&bytes).into()
}

/// `samples/private_data.c` with its header in a home folder, reported by the user `kowalski`.
fn redacted(mode: &str) -> (Desk, Ran) {
    let desk = Desk::new();
    let folder = desk.path("home/nakamura/project-x");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("payroll.h"), "// Written by kowalski in /srv/skunkworks/src\n#define SCALE 3\n").unwrap();
    desk.capture("pocl", "", sample("private_data"), &[mode, folder.to_str().unwrap()]).exits(0);
    let mut report = desk.command("all", CLTRACE);
    report
        .args("report app.cltrace --device oclgrind --redact --budget 3600 -o bug.zip".split(' '))
        .env("USER", "kowalski");
    let ran = Ran::of(&mut report).exits(0).prints("buffer contents: none of the program's");
    unzip(&desk);
    (desk, ran)
}

fn assert_private(desk: &Desk) {
    let (text, own_folder) = (disclosed(desk), desk.path("").display().to_string());
    for secret in ["SECRET", "kowalski", "nakamura", "project-x", "skunkworks", "payroll", "private_data", &own_folder]
    {
        assert!(!text.contains(secret), "the zip holds {secret}");
    }
}

#[test]
fn a_redacted_report_still_fails_and_holds_nothing_private() {
    let (desk, ran) = redacted("any");
    assert!(!ran.stderr.contains("does not remain"), "{}", ran.stderr);
    repro(&desk, "pocl").exits(0);
    repro(&desk, "oclgrind").exits(1);
    assert_private(&desk);
}

#[test]
fn redacting_says_so_where_the_failure_needs_the_data() {
    let (desk, ran) = redacted("exact");
    ran.says("the failure does not remain");
    assert!(fs::read_to_string(desk.path("bug/report.md")).unwrap().contains("the failure does not remain"));
    assert_private(&desk);
}
