//! `devices`, and `replay` from any driver to any other.

use crate::harness::*;

#[test]
fn devices_are_numbered_by_driver_and_unregistered_ones_are_found() {
    let desk = Desk::new();
    let listed = desk.cltrace("devices --json").exits(0).json();
    let drivers: Vec<_> =
        listed["devices"].as_array().unwrap().iter().take(4).map(|device| &device["driver"]).collect();
    assert_eq!(drivers, DRIVERS);
    Ran::of(desk.command("intel", CLTRACE).arg("devices"))
        .exits(0)
        .prints("Oclgrind Simulator")
        .prints("(not registered)");
}

#[test]
fn a_correct_program_replays_clean_from_any_driver_on_any_other() {
    for driver in DRIVERS {
        let desk = Desk::with("cases/ok-tree-reduction", driver);
        let table = desk.cltrace(&format!("replay --device {}", DRIVERS.join(" --device "))).exits(0);
        assert_eq!(table.stdout.matches(" same").count(), 4, "{}", table.stdout);
    }
}

fn expect_constant_buffer_finding(desk: &Desk) {
    let finding = desk.cltrace("replay app.cltrace --device oclgrind --json").exits(1).first_finding();
    assert_eq!((&finding["function"], &finding["kernel"]), (&"clEnqueueNDRangeKernel".into(), &"scale".into()));
    assert_eq!(finding["statuses"], serde_json::json!(["CL_SUCCESS", "CL_OUT_OF_RESOURCES"]));
}

#[test]
fn a_large_constant_buffer_fails_on_oclgrind_until_it_is_global() {
    let desk = Desk::with("constant_buffer", "pocl");
    expect_constant_buffer_finding(&desk);
    desk.capture("pocl", "", sample("constant_buffer"), &["fixed"]).exits(0);
    desk.cltrace("replay app.cltrace --device oclgrind").exits(0);
}

#[test]
fn the_same_holds_for_java_through_jna() {
    let desk = Desk::new();
    let source = repository("samples/java/ConstantBuffer.java");
    let words = ["-cp", "/usr/share/java/jna.jar", source.to_str().unwrap(), "fixed"];
    desk.capture("pocl", "", "java", &words[..3]).exits(0).prints("sum 999000");
    expect_constant_buffer_finding(&desk);
    desk.capture("pocl", "", "java", &words).exits(0);
    desk.cltrace("replay app.cltrace --device oclgrind").exits(0);
}

#[test]
fn a_hang_is_a_finding_that_names_the_kernel() {
    let desk = Desk::new();
    desk.capture("intel", "", sample("hazards/life"), &["kernel_never_ends"]).exits(0);
    let finding = desk.cltrace("replay --device oclgrind --timeout 3 --json").exits(1).first_finding();
    assert_eq!((&finding["kind"], &finding["kernel"]), (&"hang".into(), &"spin".into()));
}

#[test]
fn a_kernel_that_was_flushed_and_never_waited_for_runs_before_the_replay_ends() {
    let desk = Desk::new();
    desk.capture("pocl", "", sample("hazards/marathon"), &["crashes"]).exits(128 + libc::SIGSEGV);
    desk.cltrace("replay --device rusticl").exits(1).prints("kernel `add` crashes");
}

#[test]
fn a_replay_can_itself_be_replayed() {
    let desk = Desk::new();
    desk.capture("intel", "", sample("hazards/maps"), &["stores"]).exits(0);
    desk.cltrace("replay app.cltrace --device oclgrind -o again.cltrace").exits(0);
    desk.cltrace("replay again.cltrace --device intel").exits(0);
}

#[test]
fn an_unknown_or_ambiguous_device_gets_one_line() {
    let desk = Desk::with("cases/ok-tree-reduction", "oclgrind");
    for (name, said) in [("abacus", "no device matches"), ("99", "no device matches"), ("l", "several devices match")] {
        let ran =
            desk.cltrace(&format!("replay app.cltrace --device {name}")).exits(2).says(said).says("Oclgrind Simulator");
        assert_eq!(ran.stderr.lines().count(), 1);
    }
}

#[test]
fn released_traces_still_open_whole_and_replay() {
    let desk = Desk::new();
    for entry in repository("tests/traces").read_dir().unwrap() {
        let path = entry.unwrap().path();
        assert_eq!(desk.cltrace(&format!("info {} --json", path.display())).exits(0).json()["complete"], true);
        // Oclgrind has no shared memory, and ignores the row pitch of an image that is made from host memory.
        let name = path.file_name().unwrap().to_string_lossy();
        let oclgrind = if name.contains("usm") || name.contains("images") { "" } else { "--device oclgrind" };
        desk.cltrace(&format!("replay {} --device intel --device pocl {oclgrind}", path.display())).exits(0);
    }
}

#[test]
fn a_released_replay_keeps_its_record_of_unwritten_bytes() {
    let [recording, replay] =
        ["", "-replay"].map(|end| repository(&format!("tests/traces/v1-pocl-partly-written{end}.cltrace")));
    let line = format!("diff {} {} --json", recording.display(), replay.display());
    assert_eq!(Desk::new().cltrace(&line).exits(0).json()["excused"]["left_out_bytes"], 4096);
}

#[test]
fn a_fix_can_be_tried_with_edited_sources_or_build_options() {
    let desk = Desk::with("constant_buffer", "intel");
    desk.cltrace("export app.cltrace --format sources -o sources").exits(0);
    for file in desk.path("sources").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let fixed = std::fs::read_to_string(&file).unwrap().replace("__constant", "SPACE const");
        std::fs::write(file, fixed).unwrap();
    }
    desk.cltrace("replay app.cltrace --device oclgrind --sources sources").exits(1).prints("SPACE");
    desk.cltrace("replay app.cltrace --device oclgrind --sources sources --build-options=-DSPACE=__global").exits(0);
}
