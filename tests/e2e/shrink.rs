//! `reduce` and `report` inside a kernel, and the ways to judge and share what they leave.

use std::fs;
use std::time::{Duration, Instant};

use cltrace_proto::Param;
use cltrace_proto::file::Trace;

use crate::explain::kernel;
use crate::harness::*;
use crate::piglit;

/// Oclgrind loses its way in a `switch` that falls through.
const BURIED_SWITCH: &str = "
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
typedef struct { int low, high; } Halves;
/* A trade secret. */
Halves split(int value) { Halves halves; halves.low = value & 15; halves.high = value >> 4; return halves; }
int unused(int x) { return x * x; }
kernel void k(global const int *in, global int *out) {
    int i = get_global_id(0);
    Halves halves = split(in[i]);
    int total = halves.low;
    for (int round = 0; round < 4; round++)
        switch ((get_group_id(0) + round) & 3) {
        case 0: total += halves.high; SYNC;
        case 1: total ^= 5; break;
        case 2: SYNC; total -= 3; break;
        default: total++;
        }
    out[i] = total;
}";

fn captured(source: &str, driver: &str) -> Desk {
    let desk = Desk::new();
    desk.capture(driver, "", sample("one_kernel"), &[source, "256", "64", ""]).says("wrote");
    desk
}

fn source_of(desk: &Desk, trace: &str) -> String {
    let trace = Trace::open(&desk.path(trace)).unwrap();
    String::from_utf8(trace.calls().flat_map(|call| call.get(Param::sources).strings().concat()).collect()).unwrap()
}

#[test]
fn a_wrong_result_becomes_a_short_valid_kernel_and_a_piglit_test() {
    let desk = captured(BURIED_SWITCH, "intel");
    let report = desk.cltrace("report -d oclgrind --budget 3600 --redact -o bug.zip --json").exits(0).json();
    assert_eq!((&report["stop"], &report["still_fails"]), (&"done".into(), &true.into()));
    Ran::of(desk.command("all", "unzip").args(["-q", "bug.zip"])).exits(0);
    let source = source_of(&desk, "trace.cltrace");
    assert!(source.lines().count() <= 14 && source.contains("    switch ("), "{source}");
    assert!(["secret", "total", "alves", "#"].iter().all(|word| !source.contains(word)), "{source}");
    desk.cltrace("sanitize bug.zip -d pocl").exits(0);
    desk.cltrace("replay bug.zip -d pocl").exits(0);
    piglit::passes(&desk, "piglit.cl", "intel");
    piglit::fails(&desk, "piglit.cl", "oclgrind");
}

#[test]
fn a_crash_of_the_compiler_is_told_from_one_of_a_kernel_and_shrunk() {
    let body = "out[i] = in[i] * 3;\n#if __OPENCL_VERSION__ == 120\n#pragma clang __debug crash\n#endif\nout[i]++;";
    let desk = kernel(body, "intel", [64, 0], "");
    desk.cltrace("replay -d oclgrind").exits(1).prints("it is the compiler that crashed").prints("clang::");
    desk.cltrace("reduce -d oclgrind --budget 3600 -o small.cltrace").exits(0);
    let source = source_of(&desk, "small.cltrace");
    assert!(source.contains("__debug crash") && !source.contains("out["), "{source}");

    let desk = kernel("if (in[1]) *(global int *)(size_t)(in[8]) = i;", "pocl", [64, 0], "");
    for driver in ["pocl", "intel"] {
        desk.cltrace(&format!("replay -d {driver}")).exits(1).prints("it is a kernel that crashed").prints("#0 ");
    }
}

#[test]
fn a_failed_build_keeps_its_error_and_the_authors_names() {
    let body = "int twice = in[i] * 2;\ndouble root = sqrt((double)twice);\nfor (int n = 0; n < 3; n++) out[i] += root + twice;";
    let desk = kernel(body, "intel", [64, 0], "");
    desk.cltrace("reduce -d rusticl --budget 3600 -o small.cltrace").exits(0).prints("double");
    let source = source_of(&desk, "small.cltrace");
    assert!(
        source.lines().count() <= 4 && source.starts_with("kernel void k(") && source.contains("double"),
        "{source}"
    );
}

#[test]
fn a_kernel_with_a_fault_of_its_own_is_left_as_it_was_written() {
    // The race reaches no result, so the difference is the same on every processor.
    let desk = kernel("local int last;\nlast = i;\nout[i] = __OPENCL_VERSION__;", "intel", [64, 8], "");
    desk.cltrace("reduce -d oclgrind --budget 3600 -o small.cltrace").exits(0).says("a fault of its own (data-race)");
    assert!(source_of(&desk, "small.cltrace").contains("last = i;"));
}

#[test]
fn the_budget_ends_even_a_test_command_that_never_does() {
    let desk = Desk::with("constant_buffer", "oclgrind");
    let start = Instant::now();
    let test = "[ -e seen ] && sleep 600; touch seen; : {}";
    desk.cltrace(&format!("reduce --test '{test}' --budget 5 -o small.cltrace")).exits(0).says("the time was up");
    assert!(start.elapsed() < Duration::from_secs(300));
    desk.cltrace("replay small.cltrace").exits(0);
}

#[test]
fn an_edited_kernel_is_judged_by_a_good_device() {
    let desk = captured(BURIED_SWITCH, "intel");
    desk.cltrace("export --format sources -o kernels").exits(0);
    let judged = |from: &str, to: &str| {
        fs::write(desk.path("kernels/program1.cl"), BURIED_SWITCH.replace(from, to)).unwrap();
        desk.cltrace("replay --sources kernels --device oclgrind --good intel")
    };
    judged("total ^= 5", "total ^= 6").exits(1).prints("data-differs");
    judged("round < 4", "round < 0").exits(0).prints("no difference");
    judged("total ^= 5", "total ^=").exits(2).says("is no good device for this run");
}
