//! Extensions beyond those of hazards.rs. tests/newer_pocl has those that only newer PoCLs offer.

use crate::harness::*;

fn scene(name: &str, driver: &str) -> (Desk, Ran) {
    let desk = Desk::new();
    let captured = desk.capture(driver, "", build("tests/programs/extensions.c", &[]), &[name]).exits(0);
    (desk, captured)
}

#[test]
fn a_mutable_command_is_updated_by_the_driver_or_else_played_with_its_new_values() {
    let (desk, _) = scene("mutable_commands", "intel");
    assert_eq!(desk.cltrace("replay --strict --json").exits(0).json()["notes"], serde_json::json!([]));
    desk.cltrace("replay -d pocl").exits(0).prints("the driver lacks cl_khr_command_buffer_mutable_dispatch");
    desk.cltrace("replay -d pocl --strict").exits(1);
    desk.cltrace("check").exits(0);
    desk.cltrace("export --format c -o test").exits(0);
    Ran::of(desk.command("pocl", "sh").args(["-c", "make -sC test && test/repro"])).exits(0);
}

#[test]
fn what_an_unknown_function_may_have_done_is_not_held_against_the_program() {
    let (desk, captured) = scene("unknown_function", "pocl");
    captured.says("warning: clSetContentSizeBufferPoCL cannot be replayed");
    desk.cltrace("sanitize -d intel").exits(2).prints("note[uninitialised-read]").prints("this may be no fault");
    desk.cltrace("check").exits(2);
}
