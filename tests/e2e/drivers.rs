//! Any build of a driver, the sandbox round it, and debugging it.

use std::fs;
use std::path::PathBuf;

use crate::explain::kernel;
use crate::harness::*;

/// The `.icd` file of PoCL 3.0 from PyPI, whose libraries and data lie in two other folders.
/// Its compiler does not know the newest processors, so it is given no kernel.
fn older_pocl() -> String {
    installed("pocl-3.0/pyopencl/.libs/pocl.icd").to_str().unwrap().into()
}

fn labels(ran: &Ran) -> Vec<String> {
    let driver =
        |row: &Json| row["device"].as_str().unwrap().rsplit_once(" (").unwrap().1.trim_end_matches(')').to_owned();
    ran.json()["devices"].as_array().unwrap().iter().map(driver).collect()
}

#[test]
fn two_versions_and_two_settings_stand_in_one_table() {
    let desk = Desk::new();
    desk.capture("pocl", "", sample("hazards/life"), &["only_transfers"]).exits(0);
    let line = format!("replay -d pocl -d {} -d 'POCL_WORK_GROUP_METHOD=loops pocl -DMORE' --json", older_pocl());
    let ran = desk.cltrace(&line).exits(0);
    assert_eq!(labels(&ran), ["pocl", "pocl-3.0", "pocl [POCL_WORK_GROUP_METHOD=loops -DMORE]"]);
    let rows = &ran.json()["devices"];
    assert_eq!([0, 1, 2].map(|row| rows[row]["verdict"].clone()), ["same", "same", "same"]);
    let note = &rows[1]["notes"][0];
    assert_eq!(note["kind"], "other-driver");
    assert!(note["message"].as_str().unwrap().contains("and was replayed on 3.0"));
}

#[test]
fn a_device_may_have_build_options_of_its_own() {
    let desk = kernel("#ifdef MORE\nout[i]++;\n#endif", "pocl", [8, 0], "");
    let rows = &desk.cltrace("replay -d pocl -d 'pocl -DMORE' --json").exits(1).json()["devices"];
    assert_eq!([0, 1].map(|row| rows[row]["verdict"].clone()), ["same", "differs"]);
    desk.cltrace("replay -d 'pocl -DMORE'").exits(1).prints("(pocl [-DMORE])");
    desk.cltrace("report -d 'pocl -DMORE' -o bug.zip").exits(2).says("would be missing from the test");
    let mut unconfined = desk.command("all", CLTRACE);
    Ran::of(unconfined.env("POCL_CACHE_DIR", desk.path("cache")).args(["replay", "--no-sandbox", "-d", "pocl -DMORE"]))
        .exits(1);
    Ran::of(desk.command("all", "sh").args(["-c", "! find cache -name k.so | grep ."])).exits(0);
    desk.cltrace("replay -d build/libpocl.so.2").exits(2).says("there is no such file");
    desk.capture("all", "-d 'pocl -DMORE'", "true", &[]).exits(2).says("does not change a program's builds");
}

#[test]
fn a_replay_records_its_drivers_variables_and_says_which_it_lacks() {
    let desk = kernel("out[i] = i;", "intel", [8, 0], "");
    desk.cltrace("replay -d 'CL_CONFIG_USE_VECTORIZER=False intel' -o scalar.cltrace").exits(0);
    desk.cltrace("replay scalar.cltrace -d intel").exits(0).prints("ran with CL_CONFIG_USE_VECTORIZER=False");
}

#[test]
fn a_report_names_the_variables_that_its_failure_needs() {
    let desk = kernel("#ifdef MORE\nout[i]++;\n#endif", "intel", [8, 0], "");
    desk.cltrace("report -d 'OCLGRIND_BUILD_OPTIONS=-DMORE oclgrind' --keep-source -o bug.zip").exits(0);
    let text = Ran::of(desk.command("all", "unzip").args(["-p", "bug.zip", "report.md"]));
    text.prints("export OCLGRIND_BUILD_OPTIONS=-DMORE\n").prints("--device oclgrind\n");
}

#[test]
fn a_conda_environments_driver_is_seen_and_the_recorded_one_is_found_under_another_name() {
    let desk = kernel("out[i] = i;", "pocl", [8, 0], "");
    let library = PathBuf::from(older_pocl()).with_file_name(fs::read_to_string(older_pocl()).unwrap());
    fs::create_dir_all(desk.path("etc/OpenCL/vendors")).unwrap();
    fs::write(desk.path("etc/OpenCL/vendors/pocl.icd"), library.to_str().unwrap()).unwrap();
    let in_conda = |line: &[&str]| Ran::of(desk.command("pocl", CLTRACE).env("CONDA_PREFIX", desk.path("")).args(line));
    in_conda(&["replay", "-d", "pocl"]).exits(2).says("choose from pocl-3.1 (").says("pocl-3.0 (");

    Ran::of(
        desk.command("all", CLTRACE)
            .args(["capture", "-o", "old.cltrace", "-d", &older_pocl(), "--"])
            .args([sample("hazards/life"), "only_transfers".into()]),
    )
    .exits(0);
    fs::rename(desk.path("etc/OpenCL/vendors/pocl.icd"), desk.path("etc/OpenCL/vendors/mine.icd")).unwrap();
    in_conda(&["replay", "old.cltrace"]).exits(0).prints("(mine) in");
}

#[test]
fn rusticl_is_given_its_variable_only_where_it_shows_no_device_without() {
    let desk = kernel("out[i] = i;", "intel", [8, 0], "");
    let cltrace = |line: &[&str]| Ran::of(desk.command("all", CLTRACE).env_remove("RUSTICL_ENABLE").args(line));
    cltrace(&["replay", "-d", "rusticl"]).exits(0);
    cltrace(&["capture", "-d", "rusticl", "--", "printenv", "RUSTICL_ENABLE"]).prints("llvmpipe");
    cltrace(&["capture", "-d", "pocl", "--", "printenv", "RUSTICL_ENABLE"]).exits(1);
}

#[test]
fn a_context_of_two_devices_replays_on_two_where_there_are_two() {
    let desk = Desk::new();
    let two = "'POCL_DEVICES=\"basic pthread\" pocl'";
    desk.capture("all", &format!("-d {two}"), build("tests/programs/extensions.c", &[]), &["two_devices"]).exits(0);
    desk.cltrace(&format!("replay -d {two}")).exits(2).says("choose from pocl:0 [");
    let strict = desk.cltrace("replay -d 'POCL_DEVICES=\"basic pthread\" pocl:0' --strict --json").exits(0).json();
    assert_eq!(strict["notes"], serde_json::json!([]));
    desk.cltrace("replay -d intel").exits(0).prints("a context of several devices is replayed on one");
    desk.cltrace("replay -d intel --strict").exits(2).prints("has 2 devices, and the replay's only 1");
}

#[test]
fn what_a_driver_lacks_in_the_sandbox_is_found_and_can_be_allowed() {
    let desk = Desk::new();
    for folder in ["data", "tree/driver"] {
        fs::create_dir_all(desk.path(folder)).unwrap();
    }
    fs::write(desk.path("data/table"), "").unwrap();
    fs::copy(build("tests/fakes/prying_driver.c", &["-shared", "-fPIC", "-DNEEDY"]), desk.path("tree/driver/needy.so"))
        .unwrap();
    let devices = |folder: &str, options: &[&str]| {
        let mut command = desk.command("intel", CLTRACE);
        Ran::of(
            command
                .env("TABLE_FOLDER", desk.path(folder))
                .args(["devices", "-d", "tree/driver/needy.so"])
                .args(options),
        )
    };
    let advice = format!("--allow-read {} --allow-variable TABLE_FOLDER", desk.path("data").display());
    devices("data", &[]).exits(2).says("it works outside the sandbox, but not inside").says(&advice);
    devices("data", &["--allow-read", "data", "--allow-variable", "TABLE_FOLDER"]).exits(0).prints("needy");

    fs::rename(desk.path("data"), desk.path("tree/data")).unwrap();
    fs::write(desk.path("tree/CMakeCache.txt"), "").unwrap();
    devices("tree/data", &["--allow-variable", "TABLE_FOLDER"]).exits(0).prints("needy");
}

#[test]
fn a_compiler_that_fails_only_in_the_sandbox_is_no_finding() {
    let desk = kernel("out[i] = i;", "intel", [8, 0], "");
    fs::create_dir(desk.path("headers")).unwrap();
    fs::write(desk.path("headers/extra.h"), "").unwrap();
    let device = format!("'OCLGRIND_BUILD_OPTIONS=\"-include {}\" oclgrind'", desk.path("headers/extra.h").display());
    desk.cltrace(&format!("replay -d {device}")).exits(2).says("it works outside the sandbox, but not inside");
    desk.cltrace(&format!("replay -d {device} --allow-read headers")).exits(0);
}

#[test]
fn pocl_fills_its_cache_under_the_first_landlock() {
    let desk = kernel("out[i] = i;", "intel", [8, 0], "");
    Ran::of(desk.command("all", CLTRACE).env("CLTRACE_LANDLOCK_VERSION", "1").args(["replay", "-d", "pocl"])).exits(0);
}

#[test]
fn the_drivers_output_and_dumps_are_shown_and_a_debugger_can_run_it() {
    let desk = kernel("out[i] = i;", "intel", [8, 0], "");
    desk.cltrace("replay -d 'POCL_DEBUG=llvm pocl' --verbose --dumps dumps")
        .exits(0)
        .says("| ** Final POCL_DEBUG flags");
    Ran::of(desk.command("all", "find").args(["dumps", "-name", "k.so"])).prints("k.so");
    desk.cltrace("replay --dumps dumps").exits(2).says("is not empty");

    let under = |wrapper: &str| desk.cltrace(&format!("replay --no-sandbox --wrapper '{wrapper}'"));
    let stop = "gdb -batch -ex \"set breakpoint pending on\" -ex \"break clBuildProgram\" -ex run";
    under(&format!("{stop} -ex delete -ex continue --args")).exits(0).prints("Breakpoint 1").prints("no difference");
    under(&format!("{stop} -ex kill --args")).exits(2).prints("the wrapper ended before the replay did");
    under("true").exits(2).says("the wrapper has not run the replay");
    desk.cltrace("replay --wrapper true").exits(2).says("--no-sandbox");
}
