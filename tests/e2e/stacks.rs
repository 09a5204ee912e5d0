//! `capture --stacks` says where in the program each call was made.

use crate::harness::*;
use crate::report::{disclosed, unzip};

/// `tests/programs/layers.cpp`, built with these flags and captured.
pub fn layers(flags: &[&str]) -> Desk {
    let desk = Desk::new();
    desk.capture("intel", "--stacks", build("tests/programs/layers.cpp", flags), &[]).exits(0);
    desk
}

#[test]
fn findings_and_dump_show_function_file_and_line() {
    for flags in [&["-g"][..], &["-g", "-no-pie"]] {
        let desk = layers(flags);
        let finding = &desk.cltrace("check --json").json()["notes"][0];
        let details: Vec<_> = finding["details"].as_array().unwrap().iter().filter_map(Json::as_str).collect();
        let [.., inlined, caller, main] = details[..] else { panic!("{finding:#}") };
        assert!(inlined.starts_with("called in") && inlined.contains("run_twice") && inlined.ends_with("layers.cpp:7"));
        assert!(caller.contains("process_secretly") && caller.ends_with("layers.cpp:14"), "{caller}");
        assert!(main.contains("from main at") && main.ends_with("layers.cpp:28"), "{main}");
        desk.cltrace("dump --function clEnqueueNDRangeKernel").prints("layers.cpp:17\n");
        desk.cltrace("dump --function clEnqueueNDRangeKernel --stacks").prints("layers.cpp:28\n");
        let failed_query = &desk.cltrace("dump --failed --json").json_lines()[0];
        assert_eq!(
            (&failed_query["stack"][0]["function"], &failed_query["stack"][0]["line"]),
            (&"main".into(), &24.into())
        );
    }
}

#[test]
fn without_debug_information_the_function_is_named_and_without_symbols_the_offset() {
    layers(&[]).cltrace("dump --function clEnqueueNDRangeKernel").prints("process_secretly(").prints(" at layers+0x");
    layers(&["-s"]).cltrace("dump --function clEnqueueNDRangeKernel").prints("// layers+0x");
}

#[test]
fn a_report_discloses_its_stacks_and_redacting_removes_them() {
    let desk = layers(&["-g"]);
    let report = "report app.cltrace --device pocl --budget 0 -o bug.zip";
    desk.cltrace(report).exits(0).prints("call stacks through:");
    desk.cltrace(&format!("{report} --redact")).exits(0);
    unzip(&desk);
    assert!(!disclosed(&desk).contains("process_secretly"));
    assert!(!cltrace_proto::file::Trace::open(&desk.path("bug/trace.cltrace")).unwrap().has_stacks());
}

#[test]
fn a_library_is_told_from_the_one_that_had_its_address() {
    let plugins =
        ["-DPLUGIN=first", "-DPLUGIN=other"].map(|name| build("tests/programs/plugins.c", &["-shared", "-fPIC", name]));
    let desk = Desk::new();
    let arguments = plugins.each_ref().map(|path| path.to_str().unwrap());
    desk.capture("intel", "--stacks", build("tests/programs/plugins.c", &[]), &arguments).exits(0);
    let calls = desk.cltrace("dump --function clFinish --json").json_lines();
    assert_eq!([&calls[0]["stack"][0]["function"], &calls[1]["stack"][0]["function"]], ["first", "other"]);
}
