//! What the specification allows is no fault, from the version on that allows it.

use crate::harness::*;

fn check_on(desk: &Desk, profile: &str) -> Ran {
    let path = repository(&format!("analyze/profiles/{profile}.cltrace"));
    desk.cltrace(&format!("check app.cltrace --json --device '{}'", path.display()))
}

#[test]
fn a_local_argument_may_be_empty_since_opencl_3_1() {
    let desk = Desk::new();
    desk.capture("intel", "", sample("check/limits"), &["empty-local"]).exits(0);
    desk.cltrace("check app.cltrace").exits(0);
    assert_eq!(check_on(&desk, "pocl").exits(1).first_finding()["kind"], "argument-wrong-size");
}

#[test]
fn the_option_on_forward_progress_is_standard_since_opencl_2_1() {
    let desk = Desk::new();
    desk.capture("intel", "", sample("check/limits"), &["sub-group-option"]).exits(0);
    let checked = check_on(&desk, "nvidia").exits(0);
    assert!(!checked.stdout.contains("-cl-no-subgroup-ifp"), "{}", checked.stdout);
    desk.cltrace("replay app.cltrace --device oclgrind").exits(0).prints("a later OpenCL version");
}
