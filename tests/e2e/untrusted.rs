//! A stranger's trace: what it claims is checked, and what it runs is confined.

use std::fs::File;

use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::{self, IncludeFile, IncludeLink, Includes};
use cltrace_proto::{Api, Call, Id, Kind, Param, Pointer, Value};

use crate::harness::*;

/// Writes `forged.cltrace`: `app.cltrace` with each call changed by `forge`.
fn forge(desk: &Desk, mut forge: impl FnMut(&mut Call)) {
    let trace = Trace::open(&desk.path("app.cltrace")).unwrap();
    let mut writer =
        Writer::new(File::create(desk.path("forged.cltrace")).unwrap(), trace.header().clone(), Effort::Quick);
    writer.meta(schema::Trace { devices: trace.devices().into(), ..Default::default() }).unwrap();
    for mut call in trace.calls() {
        for data in &mut call.data {
            data.payload = Some(writer.payload(&trace.contents().read(data.payload()).unwrap()).unwrap());
        }
        forge(&mut call);
        writer.call(&call).unwrap();
    }
    writer.finish(trace.ending().unwrap().clone()).unwrap();
}

fn scene(program: &str, scene: &str) -> Desk {
    let desk = Desk::new();
    desk.capture("intel", "", sample(&format!("hazards/{program}")), &[scene]).exits(0);
    desk
}

#[test]
fn sizes_counts_and_handles_that_the_trace_cannot_back_never_reach_the_driver() {
    let desk = scene("shared", "coarse_svm");
    let far = Value::of_pointers([Pointer { object: Id::new(Kind::Allocation, 1), offset: 1 << 40 }]);
    for (api, name, value, reason) in [
        (Api::clEnqueueSVMMemFill, "size", Value::of_number(1 << 30), "past the end of an allocation"),
        (Api::clEnqueueSVMMemFill, "pointer", far, "past the end of an allocation"),
        (Api::clEnqueueSVMMemcpy, "size", Value::of_number(8000), "past the end"),
        (Api::clCreateProgramWithSource, "count", Value::of_number(900), "shorter than its count"),
        (
            Api::clEnqueueNDRangeKernel,
            "kernel",
            Value::of_object(Id::new(Kind::Queue, 1)),
            "not an object of the right kind",
        ),
        (Api::clEnqueueNDRangeKernel, "dimensions", Value::of_number(1 << 31), "over the limit"),
    ] {
        forge(&desk, |call| {
            if call.api() == api {
                call.set(name, value.clone());
            }
        });
        let ran = desk.cltrace("replay forged.cltrace --device intel --json").prints(reason);
        assert!(ran.status != 0 && !ran.stdout.contains("\"crash\""), "{}", ran.stdout);
    }
}

#[test]
fn offsets_past_the_end_of_a_buffer_or_a_mapped_image_never_reach_the_driver() {
    let far = Value::of_numbers([0, 1 << 20, 0]);
    for (desk, api, name, value) in [
        (scene("life", "compute"), Api::clEnqueueReadBuffer, "offset", Value::of_number(8)),
        (scene("transfers", "rectangles"), Api::clEnqueueCopyBufferRect, "destination_origin", far.clone()),
        (scene("maps", "images"), Api::clEnqueueMapImage, "origin", far),
    ] {
        forge(&desk, |call| {
            if call.api() == api {
                call.set(name, value.clone());
            }
        });
        let ran = desk.cltrace("replay forged.cltrace --device intel");
        assert_ne!(ran.prints(&format!("{}: it reaches past the end of", api.name())).status, 0);
    }
}

#[test]
fn a_kernel_without_landlock_gets_a_warning_and_a_replay() {
    let desk = scene("life", "compute");
    let mut command = desk.command("oclgrind", build("tests/fakes/without_landlock.c", &[]));
    Ran::of(command.args([CLTRACE, "replay", "app.cltrace", "--device", "oclgrind"]))
        .exits(0)
        .says("this kernel has no Landlock");
}

#[test]
fn a_build_cannot_read_the_users_files_unless_the_sandbox_is_off() {
    let desk = scene("life", "compute");
    std::fs::write(desk.path("private.h"), "#error a secret of the maintainer\n").unwrap();
    let source = format!("#include \"{}\"\n", desk.path("private.h").display());
    forge(&desk, |call| call.set(Param::sources, Value::of_strings(vec![source.clone().into()])));
    for driver in DRIVERS {
        let ran = desk.cltrace(&format!("replay forged.cltrace --device {driver}")).exits(1);
        assert!(!ran.stdout.contains("secret of"), "{driver}: {}", ran.stdout);
    }
    desk.cltrace("replay forged.cltrace --device pocl --no-sandbox").exits(1).prints("a secret of the maintainer");
}

#[test]
fn native_code_in_a_worker_is_confined_before_the_driver_loads() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("vendors")).unwrap();
    std::fs::write(desk.path("private"), "text").unwrap();
    std::fs::create_dir(desk.path("lib")).unwrap();
    std::fs::write(desk.path("lib/readable"), "text").unwrap();
    let driver = build("tests/fakes/prying_driver.c", &["-shared", "-fPIC"]);
    std::fs::write(desk.path("vendors/prying.icd"), driver.to_str().unwrap()).unwrap();
    let allowed = |landlock: &str, options: &[&str]| {
        let mut command = desk.command("all", CLTRACE);
        command
            .env("OCL_ICD_VENDORS", desk.path("vendors"))
            .env("OPENCL_TEST_FOLDER", desk.path(""))
            .env("CLTRACE_LANDLOCK_VERSION", landlock)
            .env("A_TOKEN", "1");
        Ran::of(command.args(["devices", "--json"]).args(options)).json()["devices"][0]["name"].clone()
    };
    for landlock in ["1", "2", "3", "4", "5", "6"] {
        assert_eq!(allowed(landlock, &["--allow-read", "lib"]), "may: scratch", "Landlock {landlock}");
    }
    assert_eq!(
        allowed("6", &["--allow-read", "private", "--allow-variable", "A_TOKEN"]),
        "may: scratch read environment"
    );
    assert_eq!(
        allowed("6", &["--no-sandbox"]),
        "may: scratch read write chmod socket datagrams truncate signal environment"
    );
}

#[test]
fn a_replay_leaves_the_users_driver_cache_alone() {
    let desk = scene("life", "compute");
    let mut command = desk.command("pocl", CLTRACE);
    command.env("XDG_CACHE_HOME", desk.path("cache")).env("POCL_CACHE_DIR", desk.path("cache"));
    Ran::of(command.args(["replay", "app.cltrace", "--device", "pocl"])).exits(0);
    assert!(!desk.path("cache").exists());
}

#[test]
fn an_include_file_cannot_leave_its_folder() {
    let desk = scene("life", "compute");
    let files = vec![IncludeFile { name: desk.path("planted.h").to_str().unwrap().into(), text: b"\n".into() }];
    let includes = Includes { files, links: vec![IncludeLink { from: 0, operand: b"\"x\"".into(), to: 1 }] };
    forge(&desk, |call| {
        call.facts_mut().includes = if call.api() == Api::clBuildProgram { Some(includes.clone()) } else { None }
    });
    desk.cltrace("replay forged.cltrace --device intel --no-sandbox").exits(0);
    desk.cltrace("export forged.cltrace --format sources -o sources").exits(0);
    assert!(!desk.path("planted.h").exists());
}

#[test]
fn no_escape_code_reaches_the_terminal() {
    let desk = scene("life", "compute");
    let escape = "\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}";
    forge(&desk, |call| {
        call.set(Param::options, Value::of_bytes(format!("-D{escape} -{escape}")));
        call.set(Param::sources, Value::of_strings(vec![format!("#error {escape}").into()]));
        call.facts_mut().build_log = escape.into();
        for kernel in &mut call.facts_mut().kernels {
            kernel.name = escape.into();
        }
        call.facts_mut().unreplayable = if call.api() == Api::clCreateBuffer { escape.into() } else { String::new() };
    });
    for line in
        ["info", "dump", "check", "replay --device intel", "diff app.cltrace", "explain --device oclgrind --budget 5"]
    {
        let ran = desk.cltrace(&format!("{line} forged.cltrace"));
        assert!(!(ran.stdout + &ran.stderr).contains(['\u{1b}', '\u{7}', '\u{9b}']), "{line}");
    }
}

#[test]
fn a_newer_format_and_an_oversized_call_are_refused_in_little_memory() {
    let desk = scene("life", "compute");
    let mut newer = std::fs::read(desk.path("app.cltrace")).unwrap();
    newer[12] = 9;
    std::fs::write(desk.path("newer.cltrace"), newer).unwrap();
    // Two bytes in the file each, and 64 or more in memory.
    forge(&desk, |call| {
        call.arguments.resize(if call.number == 3 { 3_000_000 } else { call.arguments.len() }, Value::NULL);
    });
    for (trace, said) in [("newer", "format version 9"), ("forged", "larger than the format's limit")] {
        let script = format!("ulimit -d 262144; $0 dump {trace}.cltrace");
        Ran::of(desk.command("all", "sh").args(["-c", &script, CLTRACE])).exits(2).says(said);
    }
}

#[test]
fn damage_in_contents_is_located_and_never_called_the_same() {
    let desk = Desk::new();
    desk.capture("intel", "", build("tests/clbench.c", &[]), &["noise", "0.03"]).exits(0);
    let mut bytes = std::fs::read(desk.path("app.cltrace")).unwrap();
    let late = bytes.len() / 8 * 7;
    bytes[late] ^= 1;
    std::fs::write(desk.path("damaged.cltrace"), bytes).unwrap();
    assert_eq!(desk.cltrace("info damaged.cltrace --json").json()["complete"], false);
    for line in ["diff app.cltrace damaged.cltrace", "replay damaged.cltrace --device intel"] {
        desk.cltrace(line).exits(2).prints("damaged at byte");
    }
}
