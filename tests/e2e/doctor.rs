//! `doctor`, on the real drivers and beside small broken ones.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::check::assert_has;
use crate::harness::*;

fn broken(way: &str) -> PathBuf {
    build("samples/drivers/broken.c", &["-shared", "-fPIC", &format!("-D{way}")])
}

/// A desk whose `vendors` folder registers Oclgrind, and `bad.icd` with this text.
fn registering(text: &str) -> Desk {
    let desk = Desk::new();
    fs::create_dir(desk.path("vendors")).unwrap();
    fs::copy(installed("icd/oclgrind/oclgrind.icd"), desk.path("vendors/oclgrind.icd")).unwrap();
    fs::write(desk.path("vendors/bad.icd"), text).unwrap();
    desk
}

fn cltrace(desk: &Desk) -> Command {
    let mut command = desk.command("oclgrind", CLTRACE);
    command.env("OCL_ICD_VENDORS", desk.path("vendors"));
    command
}

/// The one finding that the doctor makes of `bad.icd`. The healthy driver beside it must still work.
#[track_caller]
fn diagnosis(text: &str, options: &[&str]) -> Json {
    let ran = Ran::of(cltrace(&registering(text)).args(["doctor", "--json"]).args(options)).exits(1);
    let ran = ran.prints("captured and replayed a kernel on Oclgrind");
    assert_eq!(ran.json()["findings"].as_array().unwrap().len(), 1, "{}", ran.stdout);
    assert!(ran.first_finding()["hint"].is_string());
    ran.first_finding()
}

fn naming(library: PathBuf) -> String {
    format!("{}\n", library.display())
}

#[test]
fn a_healthy_machine_passes_with_a_real_capture_and_replay() {
    let mut ran = Desk::new().cltrace("doctor").exits(0).prints("ok: loader").prints("ok: captured and replayed");
    for driver in DRIVERS {
        ran = ran.prints(&format!("ok: driver {driver}"));
    }
}

#[test]
fn an_unregistered_driver_is_only_a_note() {
    let ran = Ran::of(Desk::new().command("pocl", CLTRACE).args(["doctor", "--json"])).exits(0);
    let notes = ran.json()["notes"].as_array().unwrap().clone();
    assert!(notes.iter().any(|note| note["kind"] == "driver-unregistered" && note.to_string().contains("oclgrind")));
}

#[test]
fn a_missing_library_is_named() {
    let finding = diagnosis("/nowhere/libgone.so\n", &[]);
    assert_eq!(finding["kind"], "driver-library-missing");
    assert!(finding["message"].as_str().unwrap().contains("bad.icd names /nowhere/libgone.so"));
}

#[test]
fn a_missing_dependency_is_named() {
    let helper = build("samples/drivers/broken.c", &["-shared", "-fPIC", "-Wl,-soname,libhelper.so.7"]);
    let driver = build("samples/drivers/broken.c", &["-shared", "-fPIC", "-DNEEDS", helper.to_str().unwrap()]);
    let finding = diagnosis(&naming(driver), &[]);
    assert_eq!(finding["kind"], "driver-dependency-missing");
    assert!(finding["hint"].as_str().unwrap().contains("install libhelper.so.7"));
}

#[test]
fn a_library_for_another_processor_is_not_called_missing() {
    let desk = Desk::new();
    let mut bytes = fs::read(broken("NO_DEVICES")).unwrap();
    const PROCESSOR_FIELD: usize = 18;
    const RISC_V: u8 = 243;
    bytes[PROCESSOR_FIELD] = RISC_V;
    fs::write(desk.path("libother.so"), bytes).unwrap();
    let finding = diagnosis(&naming(desk.path("libother.so")), &[]);
    assert_eq!(finding["kind"], "driver-wrong-architecture");
    assert!(finding["message"].as_str().unwrap().contains("RISC-V"));
}

#[test]
fn a_driver_that_crashes_or_hangs_as_it_loads_is_a_finding() {
    assert_eq!(diagnosis(&naming(broken("CRASHES")), &[])["kind"], "driver-crashes");
    assert_eq!(diagnosis(&naming(broken("HANGS")), &["--timeout", "5"])["kind"], "driver-hangs");
}

#[test]
fn a_library_that_gives_no_device_is_a_finding() {
    assert_eq!(diagnosis(&naming(broken("NO_DEVICES")), &[])["kind"], "driver-without-devices");
    assert_eq!(diagnosis(&naming(broken("NO_DRIVER")), &[])["kind"], "driver-unusable");
}

#[test]
fn windows_line_endings_in_an_icd_file_are_named() {
    let finding = diagnosis("libpocl.so.2\r\n", &[]);
    assert_eq!(finding["kind"], "icd-file-malformed");
    assert!(finding["message"].as_str().unwrap().contains("CRLF"));
}

#[test]
fn variables_that_lead_nowhere_are_named() {
    for variable in ["OCL_ICD_VENDORS", "OPENCL_LAYERS"] {
        let desk = Desk::new();
        let mut command = desk.command("oclgrind", CLTRACE);
        let finding =
            Ran::of(command.env(variable, desk.path("gone")).args(["doctor", "--json"])).exits(1).first_finding();
        assert_eq!(finding["kind"], "stale-variable");
        assert!(finding["message"].as_str().unwrap().starts_with(variable));
    }
}

#[test]
fn a_loader_that_cannot_be_used_is_named() {
    let desk = Desk::new();
    fs::copy(broken("NO_DRIVER"), desk.path("libOpenCL.so.1")).unwrap();
    let mut command = desk.command("oclgrind", CLTRACE);
    let ran = Ran::of(command.env("LD_LIBRARY_PATH", desk.path("")).args(["doctor", "--json"])).exits(1);
    assert_eq!(ran.first_finding()["kind"], "loader-broken");
}

#[test]
fn a_capture_that_a_driver_kills_in_the_first_call_points_to_the_doctor() {
    let desk = registering(&naming(broken("CRASHES")));
    let ran =
        Ran::of(cltrace(&desk).args(["capture", "-o", "app.cltrace", "--"]).arg(sample("cases/ok-tree-reduction")));
    ran.exits(128 + libc::SIGSEGV).says("during call 1, clGetPlatformIDs").says("cltrace doctor");
    assert_eq!(desk.cltrace("info --json app.cltrace").json()["in_flight"][0]["function"], "clGetPlatformIDs");
}

fn examined(command: &mut Command) -> Ran {
    Ran::of(command.args(["doctor", "--json"]))
}

#[test]
fn drivers_that_a_program_sees_twice_or_not_at_all_are_named() {
    let desk = registering(&fs::read_to_string(installed("icd/oclgrind/oclgrind.icd")).unwrap());
    let ran = examined(&mut cltrace(&desk)).exits(0);
    assert_has(&ran, "notes", "driver-registered-twice");
    assert_has(&ran, "notes", "driver-shadowed");
    let ran = examined(desk.command("rusticl", CLTRACE).env_remove("RUSTICL_ENABLE")).exits(1);
    assert_has(&ran.prints("set RUSTICL_ENABLE=llvmpipe"), "findings", "device-hidden");
    assert_has(&examined(cltrace(&desk).env("OCL_ICD_VENDORS", desk.path(""))).exits(1), "findings", "no-driver");
}

#[test]
fn a_loader_that_knows_little_or_is_passed_by_is_noted() {
    let desk = Desk::new();
    fs::copy(broken("BARE_LOADER"), desk.path("libOpenCL.so.1")).unwrap();
    let ran = examined(desk.command("oclgrind", CLTRACE).env("LD_LIBRARY_PATH", desk.path(""))).exits(1);
    assert_has(&ran, "notes", "loader-without-layers");
    assert_has(&ran, "notes", "variable-ignored");
    assert_has(&examined(desk.command("oclgrind", "oclgrind").arg(CLTRACE)), "notes", "loader-bypassed");
}

#[test]
fn the_step_at_which_the_round_trip_fails_is_named() {
    let desk = Desk::new();
    let kind_with = |variable: &str, value: String| {
        examined(desk.command("oclgrind", CLTRACE).env(variable, value)).exits(1).first_finding()["kind"].clone()
    };
    let header = desk.path("site.h").display().to_string();
    assert_eq!(kind_with("TMPDIR", header.clone()), "driver-not-examined");
    assert_eq!(kind_with("OCLGRIND_BUILD_OPTIONS", format!("-include {header}")), "kernel-does-not-run");
    // Now the driver finds its file, but not from within the sandbox.
    fs::write(&header, "").unwrap();
    assert_eq!(kind_with("OCLGRIND_BUILD_OPTIONS", format!("-include {header}")), "replay-fails");
    assert_eq!(kind_with("CLTRACE_LAYER", broken("NO_DRIVER").display().to_string()), "capture-fails");
}
