//! `info` and `dump`, and the ways to name a trace.

use std::fs;

use crate::diff::{capture_scene, desk_with_scene};
use crate::harness::*;

#[test]
fn info_counts_the_calls_that_dump_prints() {
    let desk = desk_with_scene("add 7");
    let info = desk.cltrace("info --json").exits(0).json();
    let lines = desk.cltrace("dump --json").exits(0).json_lines();
    assert_eq!((&info["calls"], &info["complete"]), (&lines.len().into(), &true.into()));
    assert_eq!(info["in_flight"], Json::Array(vec![]));
    assert!(lines.iter().zip(1..).all(|(line, number)| line["call"] == number && line["status"] == "CL_SUCCESS"));
    desk.cltrace("info --quick").exits(0).prints("Oclgrind Simulator").prints("exited with status 0");
}

#[test]
fn dump_names_constants_and_kernels_and_types_arguments() {
    let ran = desk_with_scene("add -7").cltrace("dump").exits(0);
    let ran = ran.prints("flags=CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR").prints("[out: 4 KiB of mem1]");
    ran.prints("clSetKernelArg(kernel1 `add`, index=1, size=4, value=-7) = CL_SUCCESS");
}

#[test]
fn filters_narrow_the_dump() {
    let desk = desk_with_scene("threads");
    let count = |filter: &str| desk.cltrace(&format!("dump {filter}")).exits(0).stdout.lines().count();
    assert_eq!([count("--function readbuffer"), count("--kernel add"), count("--kernel ad")], [3, 12, 0]);
    assert_eq!([count("--thread 2"), count("--calls 3..5"), count("--calls 4"), count("--failed")], [6, 3, 1, 0]);
    assert_eq!([count("--object mem2"), count("--function clCreateKernel --thread 1")], [4, 1]);
    desk.cltrace("dump --calls 9..2").exits(2).says("a range such as");
}

#[test]
fn dump_shows_sources_and_build_logs() {
    let ran = Desk::with("cases/build-address-space", "oclgrind").cltrace("dump --sources --function Program").exits(0);
    ran.prints("| kernel void").prints("= CL_BUILD_PROGRAM_FAILURE").prints("changes address space");
}

#[test]
fn a_killed_program_is_incomplete_and_its_call_is_in_flight() {
    let desk = Desk::new();
    let program = build("tests/programs/diverge.c", &[]);
    let script = format!("ulimit -t 2; OPTIONS=-DBIAS=1 exec {} spin", program.display());
    desk.capture("oclgrind", "", "sh", &["-c", &script]);
    let info = desk.cltrace("info --json").exits(0).json();
    assert_eq!((&info["complete"], &info["in_flight"][0]["function"]), (&false.into(), &"clFinish".into()));
    desk.cltrace("dump --failed").exits(0).prints("clFinish(queue1) IN FLIGHT");
}

#[test]
fn a_damaged_trace_gives_what_is_there_and_says_where_it_ends() {
    let desk = desk_with_scene("queries 30000");
    let mut bytes = fs::read(desk.path("app.cltrace")).unwrap();
    bytes.truncate(bytes.len() - 600);
    fs::write(desk.path("app.cltrace"), bytes).unwrap();
    let info = desk.cltrace("info --json").exits(2).says("damaged at byte").json();
    let calls = desk.cltrace("dump").exits(2).says("damaged at byte").stdout.lines().count();
    assert_eq!((&info["calls"], &info["complete"]), (&calls.into(), &false.into()));
    assert!(calls > 0);
}

#[test]
fn without_a_name_the_newest_capture_is_taken() {
    let desk = Desk::new();
    desk.cltrace("info").exits(2).says("no capture in this folder");
    capture_scene(&desk, "-o z.cltrace", "add");
    capture_scene(&desk, "-o a.cltrace", "scale");
    desk.cltrace("replay -o replay.cltrace").exits(0);
    desk.cltrace("dump").exits(0).says("using a.cltrace").prints("`scale`");
}

#[test]
fn a_trace_that_is_cut_between_frames_is_not_whole() {
    let desk = desk_with_scene("add");
    let bytes = fs::read(desk.path("app.cltrace")).unwrap();
    let last_frame = memchr::memmem::rfind(&bytes, cltrace_proto::file::MAGIC).unwrap();
    fs::write(desk.path("app.cltrace"), &bytes[..last_frame]).unwrap();
    for line in ["info", "info --quick", "info --json"] {
        desk.cltrace(line).exits(2).says("it has no ending");
    }
}

#[test]
fn a_misspelt_kind_is_not_ignored_in_silence() {
    let desk = desk_with_scene("add");
    desk.cltrace("diff app.cltrace app.cltrace --ignore data-differ").exits(2).says("did you mean data-differs");
    desk.cltrace("diff app.cltrace app.cltrace --ignore data-differs:add --ignore unwritten").exits(0);
}

#[test]
fn all_devices_can_be_asked_for_in_capitals() {
    let desk = desk_with_scene("add");
    let replayed = desk.cltrace("replay --device ALL --json").exits(0).json();
    assert!(replayed["devices"].as_array().unwrap().len() >= DRIVERS.len());
}

#[test]
fn a_profiles_name_wins_over_a_part_of_a_devices_name() {
    let desk = desk_with_scene("add");
    // This gives a device with "intel" in its label, as PoCL has on a Xeon.
    fs::create_dir(desk.path("vendors")).unwrap();
    fs::copy(installed("icd/oclgrind/oclgrind.icd"), desk.path("vendors/not-intel.icd")).unwrap();
    let check = |device: &str| {
        let mut command = desk.command("all", CLTRACE);
        Ran::of(command.env("OCL_ICD_VENDORS", desk.path("vendors")).args(["check", "--device", device])).exits(0)
    };
    check("inte").prints("(not-intel)");
    check("intel").says("shipped profile").prints("(intel)");
}

#[test]
fn what_is_no_trace_gets_one_line() {
    let desk = Desk::new();
    for (name, bytes) in
        [("empty", ""), ("text", "hello, this is a letter"), ("zip", "PK\x03\x04"), ("spool", "CLSPOOL1x")]
    {
        fs::write(desk.path(name), bytes).unwrap();
    }
    for name in ["empty", "text", "zip", "spool", "absent", ".", "/dev/zero"] {
        let ran = desk.cltrace(&format!("info {name}")).exits(2).says(&format!("cltrace: {name}: "));
        assert_eq!((ran.stderr.lines().count(), &ran.stdout[..]), (1, ""));
    }
}
