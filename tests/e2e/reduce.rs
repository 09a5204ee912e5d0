//! `cltrace reduce`. The tests of `report` take the three kinds of failure through it as well.
//!
//! Each search gets a budget of an hour, so that a busy machine changes no outcome. Those of `shrink` go on
//! inside the kernels.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Param};

use crate::harness::*;

fn long_run(fault: &str, driver: &str) -> Desk {
    let desk = Desk::new();
    desk.capture(driver, "", sample("long_run"), &[fault]).says("wrote app.cltrace");
    desk
}

fn open(desk: &Desk, name: &str) -> Trace {
    Trace::open(&desk.path(name)).unwrap()
}

fn launches(desk: &Desk, name: &str) -> usize {
    open(desk, name).calls().filter(|call| call.api().is_launch()).count()
}

/// A `--test` that holds while the trace launches this kernel.
fn launching(kernel: &str) -> String {
    format!("{CLTRACE} dump {{}} | grep -q \"NDRange.*{kernel}\"")
}

#[test]
fn a_refused_launch_is_left_alone_with_buffers_that_it_stays_inside() {
    let desk = long_run("constant", "pocl");
    let reduced = desk
        .cltrace("reduce app.cltrace --device oclgrind -o small.cltrace --json --keep-source --budget 3600")
        .exits(0)
        .json();
    assert_eq!(reduced["findings"][0]["kernel"], "look_up");
    assert!(reduced["after"]["calls"].as_u64().unwrap() <= 20 && reduced["after"]["bytes"].as_u64().unwrap() < 10_000);
    // Half of the table would still be over the limit, but the kernel would read past its end.
    assert!(reduced["steps"].as_array().unwrap().iter().any(|step| step["outcome"] == "new-fault"), "{reduced}");
    desk.cltrace("replay small.cltrace --device oclgrind").exits(1).prints("constant-buffer-too-large");
    desk.cltrace("replay small.cltrace --device pocl").exits(0);
    assert!(!open(&desk, "small.cltrace").is_replay());
}

#[test]
fn a_trace_from_the_failing_device_takes_its_results_from_another() {
    let desk = long_run("wrong", "pocl");
    let ran =
        desk.cltrace("reduce app.cltrace --device pocl -o small.cltrace --json --keep-source --budget 3600").exits(0);
    assert_eq!(ran.says("the right results come from").first_finding()["kernel"], "group_sums");
    assert_eq!(launches(&desk, "small.cltrace"), 1);
    desk.cltrace("replay small.cltrace --device pocl").exits(1).prints("group_sums");
    desk.cltrace("replay small.cltrace --device rusticl").exits(0);
}

#[test]
fn a_crash_is_reduced_where_the_failing_device_is_the_only_one() {
    let desk = long_run("crash", "pocl");
    let only_pocl = |line: &str| Ran::of(desk.command("pocl", CLTRACE).args(line.split(' ')));
    only_pocl("reduce app.cltrace --device pocl -o small.cltrace --keep-source --budget 3600")
        .exits(0)
        .prints("pack_rows");
    assert_eq!(launches(&desk, "small.cltrace"), 1);
    only_pocl("replay small.cltrace --device pocl").exits(1).prints("error[crash]");
}

#[test]
fn a_build_that_every_driver_refuses_keeps_its_option() {
    let desk = Desk::with("cases/build-vendor-option", "oclgrind");
    let reduced = desk
        .cltrace("reduce app.cltrace --device oclgrind -o small.cltrace --json --keep-source --budget 3600")
        .exits(0)
        .json();
    assert_eq!((&reduced["good"], &reduced["findings"][0]["function"]), (&Json::Null, &"clBuildProgram".into()));
    desk.cltrace("replay small.cltrace --device oclgrind --strict").exits(1).prints("-cl-nv-verbose");
}

#[test]
fn where_nothing_fails_nothing_is_written() {
    let desk = Desk::with("cases/ok-tree-reduction", "oclgrind");
    desk.cltrace("reduce app.cltrace --device pocl -o small.cltrace").exits(2).says("nothing fails on");
    desk.cltrace("reduce app.cltrace --test false -o small.cltrace").exits(2).says("fails on the whole trace");
    desk.cltrace("reduce app.cltrace --test ./absent -o small.cltrace").exits(2).says("cannot run the test command");
    desk.cltrace("reduce app.cltrace --kernel absent -o small.cltrace").exits(2).says("launches no kernel `absent`");
    desk.cltrace("reduce app.cltrace --call 1 -o small.cltrace").exits(2).says("which launches no kernel");
    desk.cltrace("reduce app.cltrace --device pocl -o absent/small.cltrace").exits(2).says("cannot write");
    assert_eq!(std::fs::read_dir(desk.path("")).unwrap().count(), 1);
}

#[test]
fn ctrl_c_keeps_the_smallest_trace_so_far() {
    let desk = long_run("wrong", "pocl");
    // The first smaller trace that holds leaves a mark, and the next trial presses the keys.
    let is_smaller = format!("[ $({CLTRACE} dump {{}} | wc -l) -lt 600 ]");
    let test =
        format!("[ -e mark ] && kill -INT $PPID; {} && if {is_smaller}; then touch mark; fi", launching("group_sums"));
    desk.cltrace(&format!("reduce app.cltrace -o small.cltrace --keep-source --budget 3600 --test '{test}'"))
        .exits(0)
        .says("interrupted");
    assert!((100..600).contains(&open(&desk, "small.cltrace").call_count()));
    desk.cltrace("replay small.cltrace").exits(0);
}

#[test]
fn random_programs_replay_and_reduce_to_valid_traces() {
    for seed in ["1", "2", "3"] {
        let desk = Desk::new();
        let on_pocl = |line: &str| Ran::of(desk.command("pocl", CLTRACE).args(shlex::split(line).unwrap()));
        desk.capture("pocl", "", sample("random_program"), &[seed]).exits(0);
        on_pocl("replay app.cltrace").exits(0);

        on_pocl(&format!(
            "reduce app.cltrace -o small.cltrace --keep-source --budget 3600 --test '{}'",
            launching("finale")
        ))
        .exits(0);
        assert!(open(&desk, "small.cltrace").call_count() <= 15, "seed {seed}");
        on_pocl("replay small.cltrace").exits(0);
        on_pocl("check small.cltrace").exits(0);

        // Cut out with its inputs, the launch gives what it gave in the whole run.
        on_pocl("reduce app.cltrace --kernel finale -o alone.cltrace").exits(0);
        desk.capture("pocl", "--snapshots -o watched.cltrace", sample("random_program"), &[seed]).exits(0);
        let watched = open(&desk, "watched.cltrace");
        let finale = watched
            .calls()
            .find(|call| call.api() == Api::clCreateKernel && call.get(Param::name).bytes() == b"finale");
        let kernel = finale.unwrap().result;
        let launch = watched.calls().find(|call| call.api().is_launch() && call.id(Param::kernel).0 == kernel).unwrap();
        let snapshot = launch.data.iter().find(|data| data.kind() == DataKind::Snapshot).unwrap();
        let read = open(&desk, "alone.cltrace").calls().last().unwrap();
        assert_eq!(read.data[0].payload().hashes, snapshot.payload().hashes, "seed {seed}");
    }
}

/// A desk with a capture of one kind of `tests/programs/faults.c`.
pub fn fault(driver: &str, arguments: &[&str]) -> Desk {
    let desk = Desk::new();
    desk.capture(driver, "", build("tests/programs/faults.c", &[]), arguments).exits(0);
    desk
}

#[test]
fn mapped_allocations_and_images_keep_only_what_one_work_group_uses() {
    for (kind, kept) in [("svm", "size=1024, alignment"), ("image", "[256, 1, 1]")] {
        let desk = fault("pocl", &[kind, "0.004"]);
        let on_pocl = |line: &str| Ran::of(desk.command("pocl", CLTRACE).args(shlex::split(line).unwrap()));
        on_pocl(&format!(
            "reduce app.cltrace -o small.cltrace --keep-source --budget 3600 --test '{}'",
            launching("sums")
        ))
        .exits(0);
        on_pocl("dump small.cltrace").exits(0).prints("global_size=[64]").prints(kept);
        on_pocl("replay small.cltrace").exits(0);
    }
}

#[test]
fn a_hang_is_reduced_to_the_launch_that_hangs() {
    let desk = fault("pocl", &["hang", "0.001"]);
    let line = "reduce app.cltrace --device oclgrind --timeout 1 --keep-source --budget 3600 -o small.cltrace --json";
    let finding = desk.cltrace(line).exits(0).says("it passes on").first_finding();
    assert_eq!((&finding["kind"], &finding["kernel"]), (&"hang".into(), &"by_halves".into()));
    assert_eq!(launches(&desk, "small.cltrace"), 1);
}
