//! `export --format piglit`, judged by piglit's own tester.

use crate::harness::*;

const TESTER: &str = "/usr/lib/x86_64-linux-gnu/piglit/bin/cl-program-tester";

#[track_caller]
pub fn passes(desk: &Desk, test: &str, driver: &str) {
    Ran::of(desk.command(driver, TESTER).arg(test)).prints(r#"{"result": "pass" }"#);
}

#[track_caller]
pub fn fails(desk: &Desk, test: &str, driver: &str) {
    Ran::of(desk.command(driver, TESTER).arg(test)).prints("Error at").prints(r#"{"result": "fail" }"#);
}

#[test]
fn a_launch_passes_on_the_good_driver_and_fails_on_the_bad_one() {
    let desk = Desk::with("cases/driver-miscompiles-reduction", "pocl");
    desk.cltrace("export -f piglit -o bug.cl --good intel").exits(2).says("choose it with --kernel");
    desk.cltrace("export -f piglit -o bug.txt --kernel group_sums").exits(2).says("ends in .cl");
    desk.cltrace("export -f piglit -o bug.cl --kernel group_sums --good intel").exits(0);
    passes(&desk, "bug.cl", "intel");
    fails(&desk, "bug.cl", "pocl");
}

#[test]
fn every_kind_of_argument_reaches_the_kernel() {
    let desk = Desk::new();
    desk.capture("intel", "", build("tests/programs/every_argument.c", &[]), &[]).exits(0);
    desk.cltrace("export -f piglit -o test.cl").exits(0);
    passes(&desk, "test.cl", "intel");
    // This driver would report an access beyond the local memory that it was given.
    passes(&desk, "test.cl", "oclgrind");
    // The test must notice a wrong result in each output.
    let text = std::fs::read_to_string(desk.path("test.cl")).unwrap();
    for (right, wrong) in [("sum + scale.z", "sum + scale.y"), ("(uint4)(pair.count", "(uint4)(pair.count + 1")] {
        std::fs::write(desk.path("wrong.cl"), text.replace(right, wrong)).unwrap();
        fails(&desk, "wrong.cl", "intel");
    }
}
