//! `capture` reaches every kind of program, and leaves it as it is.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;

fn functions(desk: &Desk, trace: &str) -> Vec<String> {
    let lines = desk.cltrace(&format!("dump {trace} --json")).exits(0).json_lines();
    lines.iter().map(|line| line["function"].as_str().unwrap().into()).collect()
}

fn count(desk: &Desk, trace: &str, function: &str) -> usize {
    functions(desk, trace).iter().filter(|name| *name == function).count()
}

/// The Khronos loader, and CUDA's, which knows no layers.
pub fn other_loaders() -> [PathBuf; 2] {
    let mut find = Command::new("find");
    find.arg(installed("python/lib")).args(["-path", "*nvidia*", "-name", "libOpenCL.so.1"]);
    let found = Ran::of(&mut find).stdout;
    let cuda = found.lines().next().expect("CUDA's loader is missing");
    [installed("intel/lib/libOpenCL.so.1"), cuda.into()]
}

#[test]
fn a_linked_program_is_recorded_alike_under_three_loaders() {
    let desk = Desk::with("cases/ok-tree-reduction", "oclgrind");
    let program = sample("cases/ok-tree-reduction");
    let made =
        |trace| functions(&desk, trace).into_iter().filter(|name| !name.starts_with("clGet")).collect::<Vec<_>>();
    assert_eq!(count(&desk, "app.cltrace", "clEnqueueNDRangeKernel"), 3);
    for loader in other_loaders() {
        let mut command = desk.command("oclgrind", CLTRACE);
        command.env("LD_LIBRARY_PATH", loader.parent().unwrap()).args(["capture", "-o", "other.cltrace", "--"]);
        Ran::of(command.arg(&program)).exits(0).prints("sum 499500");
        assert_eq!(made("other.cltrace"), made("app.cltrace"), "{}", loader.display());
    }
}

#[test]
fn a_loader_may_be_opened_closed_and_opened_again() {
    for loader in other_loaders().into_iter().chain(["libOpenCL.so.1".into()]) {
        let desk = Desk::new();
        let mut command = desk.command("oclgrind", CLTRACE);
        command.env("LD_LIBRARY_PATH", loader.parent().unwrap()).args(["capture", "-o", "app.cltrace", "--"]);
        Ran::of(command.arg(sample("hazards/reopens_loader")).arg(&loader)).exits(0);
        assert_eq!(count(&desk, "app.cltrace", "clCreateContext"), 2, "{}", loader.display());
    }
}

#[test]
fn all_four_drivers_are_seen_at_once_and_in_the_same_order() {
    let desk = Desk::new();
    let alone = Ran::of(desk.command("all", "clinfo").arg("-l")).exits(0);
    assert_eq!(desk.capture("all", "", "clinfo", &["-l"]).exits(0).stdout, alone.stdout);
    let trace = cltrace_proto::file::Trace::open(&desk.path("app.cltrace")).unwrap();
    let mut drivers: Vec<_> = trace.devices().iter().map(|device| &device.driver[..]).collect();
    drivers.sort_unstable();
    assert_eq!(drivers, DRIVERS);
}

#[test]
fn with_a_device_the_program_sees_only_its_driver() {
    let listed = Desk::new().capture("all", "--device oclgrind", "clinfo", &["-l"]).exits(0).prints("Oclgrind");
    assert_eq!(listed.stdout.matches("Platform #").count(), 1);
}

#[test]
fn a_driver_whose_table_the_loader_builds_is_recorded() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("vendors")).unwrap();
    let driver = build("tests/fakes/managed_driver.c", &["-shared", "-fPIC"]);
    std::fs::write(desk.path("vendors/managed.icd"), driver.to_str().unwrap()).unwrap();
    let mut command = desk.command("all", CLTRACE);
    command.env("OCL_ICD_VENDORS", desk.path("vendors")).env("LD_LIBRARY_PATH", installed("intel/lib"));
    Ran::of(command.args(["capture", "-o", "app.cltrace", "--", "clinfo", "-l"])).prints("Managed device");
    assert!(count(&desk, "app.cltrace", "clGetDeviceInfo") > 0);
}

#[test]
fn a_wrapper_script_may_choose_the_driver_and_start_several_programs() {
    let desk = Desk::new();
    let program = sample("hazards/life");
    let script = format!("export OCL_ICD_VENDORS={}; $0 compute; $0 execs", installed("icd/oclgrind").display());
    desk.capture("intel", "", "sh", &["-c", &script, program.to_str().unwrap()]).exits(0);
    for trace in ["app.cltrace", "app.2.cltrace", "app.3.cltrace"] {
        assert_eq!(count(&desk, trace, "clEnqueueNDRangeKernel"), 1);
        desk.cltrace(&format!("info {trace}")).prints("Oclgrind");
    }
}

#[test]
fn a_forked_child_runs_on_unrecorded_and_says_so() {
    let desk = Desk::new();
    desk.capture("intel", "", sample("hazards/life"), &["forks"]).exits(0).says("inherited through fork");
    assert_eq!(count(&desk, "app.cltrace", "clEnqueueNDRangeKernel"), 2);
    desk.cltrace("replay app.cltrace --device intel").exits(0);
}

#[test]
fn the_oclgrind_wrapper_may_be_inside_or_outside() {
    let desk = Desk::new();
    let program = sample("cases/out-of-bounds-write");
    let program = program.to_str().unwrap();
    desk.capture("intel", "-o in.cltrace", "oclgrind", &["--max-errors", "1", program]).exits(0).says("Invalid write");
    Ran::of(desk.command("intel", "oclgrind").args([CLTRACE, "capture", "-o", "out.cltrace", "--", program])).exits(0);
    for trace in ["in.cltrace", "out.cltrace"] {
        assert_eq!(count(&desk, trace, "clEnqueueNDRangeKernel"), 3);
        desk.cltrace(&format!("replay {trace} --device oclgrind")).exits(0);
    }
}

#[test]
fn the_users_own_layer_keeps_working() {
    let desk = Desk::new();
    let mut command = desk.command("oclgrind", CLTRACE);
    command.env("OPENCL_LAYERS", build("tests/fakes/counting_layer.c", &["-shared", "-fPIC"]));
    let ran = Ran::of(command.args(["capture", "-o", "app.cltrace", "--"]).arg(sample("hazards/life")).arg("compute"));
    assert_eq!(ran.exits(0).stdout, "the other layer saw clCreateContext\nok\n");
    assert_eq!(count(&desk, "app.cltrace", "clCreateContext"), 1);
}

#[test]
fn a_program_that_cltrace_cannot_start_is_recorded_through_printed_variables() {
    let desk = Desk::new();
    let script = "set -m; $0 capture --print-env -o app.cltrace >variables & until grep -q RECIPES variables; do sleep 0.05; done
        (. ./variables; $1 compute); kill -INT $!; wait $!";
    Ran::of(desk.command("oclgrind", "bash").args(["-c", script, CLTRACE]).arg(sample("hazards/life")))
        .exits(0)
        .prints("ok");
    assert_eq!(desk.cltrace("info app.cltrace --json").json()["complete"], true);
}

#[test]
fn streams_and_exit_status_are_the_programs_own() {
    let desk = Desk::new();
    let script = "echo in | $0 capture -- sh -c 'cat; echo err >&2; exit 42'";
    let ran = Ran::of(desk.command("pocl", "sh").args(["-c", script, CLTRACE]));
    assert_eq!(ran.exits(42).says("err\n").says("made no OpenCL call").stdout, "in\n");
    desk.cltrace("capture --require-trace -- true").exits(2);
    assert_eq!(desk.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn a_program_that_cannot_start_gives_a_shells_status() {
    let desk = Desk::new();
    std::fs::write(desk.path("text"), "no program").unwrap();
    desk.cltrace("capture -- ./absent").exits(127).says("./absent");
    desk.cltrace("capture -- ./text").exits(126).says("Permission denied");
    desk.cltrace("capture -o absent/app.cltrace -- true").exits(2).says("cannot write absent/app.cltrace");
    desk.cltrace("capture --device abacus -- true").exits(2).says("no device matches `abacus`");
}

#[test]
fn the_default_name_never_overwrites() {
    let desk = Desk::new();
    for name in ["life.cltrace", "life-2.cltrace"] {
        Ran::of(desk.command("oclgrind", CLTRACE).args(["capture", "--"]).arg(sample("hazards/life")).arg("compute"))
            .says(name);
    }
}

#[test]
fn repeated_uploads_are_stored_once() {
    let desk = Desk::new();
    desk.capture("intel", "", build("tests/clbench.c", &[]), &["repeat", "0.125"]).exits(0).prints("bytes=536870912");
    let size = desk.path("app.cltrace").metadata().unwrap().len();
    assert!((64 << 20..65 << 20).contains(&size), "{size}");
    desk.cltrace("replay app.cltrace --device intel").exits(0);
}

#[test]
fn contents_can_be_left_out_and_a_size_limit_stops_cleanly() {
    let desk = Desk::new();
    let bench = build("tests/clbench.c", &[]);
    let size = |options: &str| {
        desk.capture("intel", options, &bench, &["noise", "0.03"]).exits(0).prints("checksum");
        desk.path("app.cltrace").metadata().unwrap().len()
    };
    assert!((16 << 20..17 << 20).contains(&size("--contents inputs")));
    desk.cltrace("replay app.cltrace --device intel").exits(0);
    assert!(size("--contents none") < 10_000);
    desk.cltrace("replay app.cltrace --device intel").exits(2);
    assert!((4 << 20..=5 << 20).contains(&size("--max-size 5MiB")));
    desk.cltrace("info app.cltrace").prints("size limit of 5 MiB");
    desk.cltrace("replay app.cltrace --device intel").exits(2);
}

#[test]
fn after_the_size_limit_no_call_is_in_flight_and_a_crash_is_still_told() {
    let desk = Desk::new();
    desk.capture("oclgrind", "--max-size 1MiB", sample("hazards/process"), &["crashes_after_much_data"])
        .exits(128 + libc::SIGABRT);
    let info = desk.cltrace("info app.cltrace --json").json();
    assert_eq!(info["in_flight"], serde_json::json!([]));
    desk.cltrace("info app.cltrace").prints("size limit of 1 MiB").prints("later it was ended by SIGABRT");
}

#[test]
fn zstd_and_protoc_read_a_trace_with_the_published_schema() {
    let desk = Desk::with("constant_buffer", "intel");
    let script =
        "set -o pipefail; zstd -dc app.cltrace | protoc -I $0 --decode=cltrace.Trace cltrace.proto | cut -c 1-100";
    Ran::of(desk.command("all", "bash").args(["-c", script]).arg(repository("proto")))
        .exits(0)
        .prints("name: \"clEnqueueNDRangeKernel\"")
        .prints("__kernel void scale")
        .prints("chunks {");
}

#[test]
fn the_list_of_functions_is_that_of_the_table() {
    use cltrace_proto::Api;
    use cltrace_proto::api::Origin;
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    for function in Api::ALL.iter().map(|api| api.function()) {
        let origin = match function.origin {
            Origin::Core(version) => format!("OpenCL {version}"),
            Origin::Extension(name) => format!("`{name}`"),
            Origin::Marker => continue,
        };
        groups.entry((origin, function.unreplayable)).or_default().push(format!("`{}`", function.name));
    }
    let mut page = String::from(
        "# Functions\n\nAll of these are recorded. The page is made from `proto/src/api/table.rs` by\n\
         `UPDATE_DOCS=1 cargo test --test e2e list_of_functions`.\n\n| from | replayed | functions |\n|---|---|---|\n",
    );
    for ((origin, unreplayable), names) in groups {
        let replayed = unreplayable.map_or("yes".into(), |why| format!("no: {why}"));
        page += &format!("| {origin} | {replayed} | {} |\n", names.join(", "));
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repository("docs/functions.md"), &page).unwrap();
    }
    assert_eq!(std::fs::read_to_string(repository("docs/functions.md")).unwrap(), page);
}
