//! `cltrace report`: from a failure buried in a long run to a zip that needs no cltrace.

use std::fs;
use std::path::{Path, PathBuf};

use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::{self, Header, IncludeFile, IncludeLink, Includes, KernelParameter};
use cltrace_proto::{Api, Param, Value};

use crate::harness::*;
use crate::reduce::fault;

pub fn unzip(desk: &Desk) {
    Ran::of(desk.command("all", "unzip").args(["-q", "bug.zip", "-d", "bug"])).exits(0);
    Ran::of(desk.command("all", "make").args(["-C", "bug/repro"])).exits(0);
}

fn repro(desk: &Desk, driver: &str) -> Ran {
    Ran::of(&mut desk.command(driver, desk.path("bug/repro/repro")))
}

/// Reports the fault, and checks all that holds for any report.
fn reported(fault: &str, good: &str, bad: &str, kernel: &str) -> Desk {
    let desk = Desk::new();
    desk.capture(good, "", sample("long_run"), &[fault]).exits(0);
    let report = desk
        .cltrace(&format!("report app.cltrace --device {bad} --keep-source --budget 3600 -o bug.zip --json"))
        .exits(0)
        .json();
    assert_eq!(report["findings"][0]["kernel"], kernel);
    assert!(report["after"]["calls"].as_u64().unwrap() <= 20 && report["bytes"].as_u64().unwrap() < 100_000);
    unzip(&desk);
    repro(&desk, good).exits(0);
    let text = fs::read_to_string(desk.path("bug/report.md")).unwrap();
    assert!([kernel, "| fails |", "| passes |", "make -C repro"].iter().all(|part| text.contains(part)), "{text}");
    assert!(!text.contains("mix_in") && fs::read_to_string(desk.path("bug/report.html")).unwrap().contains(kernel));
    assert!(fs::read_to_string(desk.path("bug/disclosure.txt")).unwrap().contains(&format!("kernels: {kernel}")));
    desk
}

#[test]
fn a_buried_constant_buffer_becomes_a_test_that_only_oclgrind_fails() {
    let desk = reported("constant", "pocl", "oclgrind", "look_up");
    let failed = repro(&desk, "oclgrind").exits(1);
    assert!((failed.stdout + &failed.stderr).contains("CL_OUT_OF_RESOURCES"));
    desk.cltrace("replay bug.zip --device oclgrind").exits(1).prints("constant-buffer-too-large");
    desk.cltrace("dump bug.zip").exits(0).prints("look_up");
}

#[test]
fn a_buried_wrong_result_becomes_a_test_that_only_pocl_fails() {
    repro(&reported("wrong", "intel", "pocl", "group_sums"), "pocl").exits(1);
}

#[test]
fn a_buried_crash_becomes_a_test_that_only_pocl_fails() {
    assert_ne!(repro(&reported("crash", "intel", "pocl", "pack_rows"), "pocl").status, 0);
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Every byte that the zip holds, with the trace unpacked.
pub fn disclosed(desk: &Desk) -> String {
    fs::remove_file(desk.path("bug/repro/repro")).unwrap();
    let mut bytes: Vec<_> = files(&desk.path("bug")).iter().flat_map(|path| fs::read(path).unwrap()).collect();
    bytes.extend(desk.command("all", "zstd").args(["-dc", "bug/trace.cltrace"]).output().unwrap().stdout);
    let trace = Trace::open(&desk.path("bug/trace.cltrace")).unwrap();
    bytes.extend(
        trace.calls().flat_map(|call| call.data).flat_map(|data| trace.contents().read(data.payload()).unwrap()),
    );
    String::from_utf8_lossy(&bytes).into()
}

/// `samples/private_data.c` with its header in a home folder, reported by the user `kowalski`.
fn redacted(mode: &str) -> (Desk, Ran) {
    let desk = Desk::new();
    let folder = desk.path("home/nakamura/project-x");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("payroll.h"), "// Written by kowalski in /srv/skunkworks/src\n#define SCALE 3\n").unwrap();
    desk.capture("pocl", "", sample("private_data"), &[mode, folder.to_str().unwrap()]).exits(0);
    let mut report = desk.command("all", CLTRACE);
    report
        .args("report app.cltrace --device oclgrind --redact --keep-source --budget 3600 -o bug.zip".split(' '))
        .env("USER", "kowalski");
    let ran = Ran::of(&mut report).exits(0).prints("buffer contents: none of the program's");
    unzip(&desk);
    (desk, ran)
}

fn assert_private(desk: &Desk) {
    let text = disclosed(desk);
    let own_folder = desk.path("").display().to_string();
    for secret in ["SECRET", "kowalski", "nakamura", "project-x", "skunkworks", "payroll", "private_data", &own_folder]
    {
        assert!(!text.contains(secret), "the zip holds {secret}");
    }
}

#[test]
fn a_redacted_report_still_fails_and_holds_nothing_private() {
    let (desk, ran) = redacted("any");
    assert!(!ran.stderr.contains("does not remain"), "{}", ran.stderr);
    repro(&desk, "pocl").exits(0);
    repro(&desk, "oclgrind").exits(1);
    assert_private(&desk);
}

#[test]
fn redacting_says_so_where_the_failure_needs_the_data() {
    let (desk, ran) = redacted("exact");
    ran.says("the failure does not remain");
    assert!(fs::read_to_string(desk.path("bug/report.md")).unwrap().contains("the failure does not remain"));
    assert_private(&desk);
}

#[test]
fn a_trace_that_is_too_large_for_the_zip_is_written_beside_it() {
    let desk = fault("pocl", &["heavy", "24"]);
    let ran = desk.cltrace("report app.cltrace --device oclgrind --budget 0 -o bug.zip --json").exits(0);
    let report = ran.says("the time was up").says("wrote bug.zip.cltrace").json();
    assert_eq!(report["files"], serde_json::json!(["report.md", "disclosure.txt", "report.html"]));
    Ran::of(desk.command("all", "unzip").args(["-p", "bug.zip", "report.md"])).prints("replay REPORT.zip.cltrace");
    desk.cltrace("info bug.zip").exits(2).says("has its trace beside it");
    desk.cltrace("info bug.zip.cltrace").exits(0).prints("25.2 MB");
}

/// It would end a C comment or string, a Markdown fence or table cell, an HTML element and a shell word.
const HOSTILE: &str = "../../planted */ \"); puts(\"injected\"); /* ??/\n#error injected\n````\n| <img src=x> $(shell touch planted) \u{1b}[2J\\";

/// Writes `forged.cltrace`: `app.cltrace` with that text wherever a driver does not mind.
fn forge_text(desk: &Desk) {
    let trace = Trace::open(&desk.path("app.cltrace")).unwrap();
    let command = HOSTILE.into();
    let system = HOSTILE.into();
    let environment = vec![HOSTILE.into()];
    let header = Header { command, system, environment, ..trace.header().clone() };
    let mut writer = Writer::new(fs::File::create(desk.path("forged.cltrace")).unwrap(), header, Effort::Quick);
    let mut devices = trace.devices().to_vec();
    for property in devices.iter_mut().flat_map(|device| &mut device.properties) {
        if ["CL_DEVICE_NAME", "CL_DRIVER_VERSION"].contains(&&property.name[..]) {
            property.value = Some(Value::of_bytes(HOSTILE));
        }
    }
    let remarks = vec![schema::Remark { text: HOSTILE.into(), incomplete: false }];
    writer.meta(schema::Trace { devices, remarks, ..Default::default() }).unwrap();
    for mut call in trace.calls() {
        for data in &mut call.data {
            data.payload = Some(writer.payload(&trace.contents().read(data.payload()).unwrap()).unwrap());
        }
        for kernel in &mut call.facts_mut().kernels {
            let parameter = KernelParameter { name: HOSTILE.into(), type_name: HOSTILE.into(), ..Default::default() };
            kernel.parameters = vec![parameter; kernel.parameter_count as usize];
        }
        if call.api() == Api::clCreateProgramWithSource {
            let start = format!("#include \"x\"\n/* {} */\n", HOSTILE.replace("*/", "").replace("/*", ""));
            let source = [start.into_bytes(), call.get(Param::sources).strings().concat()].concat();
            call.set(Param::sources, Value::of_strings(vec![source]));
        } else if call.api() == Api::clBuildProgram {
            let files = vec![IncludeFile { name: HOSTILE.into(), text: b"\n".into() }];
            let links = vec![IncludeLink { from: 0, operand: b"\"x\"".into(), to: 1 }];
            (call.facts_mut().includes, call.facts_mut().build_log) = (Some(Includes { files, links }), HOSTILE.into());
        }
        writer.call(&call).unwrap();
    }
    writer.finish(trace.ending().unwrap().clone()).unwrap();
}

/// The Markdown that is left when its blocks and spans of code are taken out.
fn outside_code(mut text: &str) -> String {
    let mut outside = String::new();
    while let Some(start) = text.find('`') {
        let fence = &text[start..start + text[start..].bytes().take_while(|&byte| byte == b'`').count()];
        outside += &text[..start];
        text = text[start + fence.len()..].split_once(fence).expect("code that never ends").1;
    }
    outside + text
}

#[test]
fn text_from_a_trace_stays_text_in_every_file_of_a_report() {
    let desk = Desk::with("constant_buffer", "pocl");
    forge_text(&desk);
    let ran = desk.cltrace("report forged.cltrace --device oclgrind --budget 0 -o bug.zip").exits(0);
    let names = Ran::of(desk.command("all", "unzip").args(["-Z1", "bug.zip"])).prints("-include/1-").stdout;
    let is_plain = |part: &str| {
        !part.starts_with('.') && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    assert!(names.lines().flat_map(|name| name.split('/')).all(is_plain), "{names}");
    unzip(&desk);
    let read = |name: &str| fs::read_to_string(desk.path("bug").join(name)).unwrap();
    let markdown = read("report.md");
    let page = read("report.html");
    assert!(markdown.contains("<img") && !outside_code(&markdown).contains("injected"), "{markdown}");
    assert!(
        markdown
            .lines()
            .filter(|line| line.starts_with("| fails") || line.starts_with("| recorded"))
            .all(|row| row.matches('|').count() == 6)
    );
    assert!(page.contains("&lt;img") && !page.contains("<img"));
    assert_eq!(read("repro/Makefile"), fs::read_to_string(repository("analyze/src/export/c/Makefile")).unwrap());
    let passed = repro(&desk, "pocl").exits(0).prints("PASS").stdout;

    // A report's trace has the good device's parameter names, and an export those of the trace itself.
    desk.cltrace("export forged.cltrace --format c -o test").exits(0);
    assert_eq!(Ran::of(desk.command("all", "make").args(["-s", "-C", "test"])).exits(0).stderr, "");
    let main = fs::read_to_string(desk.path("test/main.c")).unwrap();
    assert!(main.contains("cl_mem planted_") && !passed.contains("injected"), "{main}");
    fs::write(desk.path("test/program.cl"), format!("#error {}", HOSTILE.replace('\n', ""))).unwrap();
    let log = Ran::of(&mut desk.command("pocl", desk.path("test/repro"))).exits(1).prints("planted").stdout;
    for text in [ran.stdout, ran.stderr, markdown, page, main, log, read("disclosure.txt")] {
        assert!(!text.contains('\u{1b}'), "{text}");
    }
    assert!(!files(&desk.path("")).iter().any(|path| path.ends_with("planted")));
}
