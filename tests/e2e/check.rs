//! `cltrace check`: each kind of fault is found in a capture of a real run, and nothing in a correct one.

use std::collections::BTreeSet;
use std::path::Path;

use cltrace_analyze::kinds;

use crate::harness::{CLTRACE, Desk, Json, Ran, installed, repository, sample};

/// `NAME` or `NAME MODE`, captured on that driver.
fn captured(program: &str, driver: &str) -> Desk {
    let desk = Desk::new();
    let words = program.split(' ').collect::<Vec<_>>();
    desk.capture(driver, "", sample(words[0]), &words[1..]).says("wrote app.cltrace");
    desk
}

/// Checks against the shipped profile's file, which starts no driver.
fn check_on(desk: &Desk, profile: &str) -> Ran {
    let path = repository(&format!("analyze/profiles/{profile}.cltrace"));
    desk.cltrace(&format!("check app.cltrace --json --device '{}'", path.display()))
}

#[track_caller]
fn assert_is(found: &Json, kind: &str, function: &str, text: &str) {
    assert_eq!([&found["kind"], &found["function"]], [kind, function], "{found:#}");
    assert!(found.to_string().contains(text) && found["hint"].is_string(), "no {text:?} in {found:#}");
}

/// The JSON's `findings` or `notes` have one of this kind.
#[track_caller]
pub fn assert_has(ran: &Ran, list: &str, kind: &str) {
    let is_there = ran.json()[list].as_array().unwrap().iter().any(|found| found["kind"] == kind);
    assert!(is_there, "no {kind} among the {list} of:\n{}", ran.stdout);
}

/// `name: "program" on "driver" [for "profile"] => "kind" at "function" with "text";`
macro_rules! first_findings {
    ($($name:ident: $program:literal on $driver:literal $(for $profile:literal)?
        => $kind:literal at $function:literal with $text:literal;)*) => {$(
        #[test]
        fn $name() {
            let desk = captured($program, $driver);
            let ran = match [$($profile)?][..] {
                [profile] => check_on(&desk, profile),
                _ => desk.cltrace("check app.cltrace --json"),
            };
            assert_is(&ran.exits(1).first_finding(), $kind, $function, $text);
        }
    )*};
}

first_findings! {
    a_constant_buffer_is_too_large_for_another_device: "cases/constant-buffer-over-limit" on "pocl" for "oclgrind"
        => "constant-buffer-too-large" at "clEnqueueNDRangeKernel" with "`__global const int *table`";
    a_limit_that_the_device_did_not_enforce_is_called_so: "cases/constant-buffer-over-limit" on "intel"
        => "constant-buffer-too-large" at "clEnqueueNDRangeKernel" with "took the call all the same";
    constant_arguments_are_counted: "check/limits constant-count" on "oclgrind" for "pocl"
        => "too-many-constant-arguments" at "clEnqueueNDRangeKernel" with "has 9";
    local_variables_and_arguments_add_up: "check/limits local-memory" on "intel" for "oclgrind"
        => "local-memory-too-large" at "clEnqueueNDRangeKernel" with "needs 40 KiB";
    a_large_struct_exceeds_the_room_for_arguments: "check/limits argument-bytes" on "intel" for "pocl"
        => "arguments-too-large" at "clEnqueueNDRangeKernel" with "1608 bytes";
    a_refused_allocation_names_the_limit: "cases/allocation-over-limit" on "intel"
        => "allocation-too-large" at "clCreateBuffer" with "CL_DEVICE_MAX_MEM_ALLOC_SIZE";
    a_sub_buffer_is_misaligned_for_another_device: "check/limits alignment" on "oclgrind" for "rusticl"
        => "sub-buffer-misaligned" at "clCreateSubBuffer" with "multiple of 512";
    a_work_group_is_too_large_for_another_device: "cases/work-group-size-over-limit" on "intel" for "oclgrind"
        => "work-group-too-large" at "clEnqueueNDRangeKernel" with "allows 1024";
    uneven_work_groups_need_support: "cases/global-size-not-divisible" on "intel" for "pocl"
        => "global-size-not-divisible" at "clEnqueueNDRangeKernel" with "add_one";
    an_image_is_too_wide: "check/limits image-size" on "intel" for "oclgrind"
        => "image-too-large" at "clCreateImage" with "9000";
    an_image_format_is_optional: "cases/image-format-unsupported" on "intel" for "pocl"
        => "image-format-unsupported" at "clCreateImage" with "CL_LUMINANCE, CL_FLOAT";
    a_function_is_newer_than_the_driver: "cases/api-newer-than-driver" on "intel" for "oclgrind"
        => "api-too-new" at "clCreateCommandQueueWithProperties" with "has OpenCL 1.2";
    a_language_version_is_newer_than_the_driver: "check/limits language" on "intel" for "oclgrind"
        => "language-too-new" at "clBuildProgram" with "OpenCL C 3.0";
    doubles_are_optional: "check/limits doubles" on "oclgrind" for "rusticl"
        => "doubles-unsupported" at "clBuildProgram" with "global double *v";
    halves_need_their_extension: "check/limits halves" on "intel" for "pocl"
        => "extension-missing" at "clBuildProgram" with "cl_khr_fp16";
    out_of_order_queues_are_optional: "check/limits out-of-order" on "oclgrind" for "rusticl"
        => "feature-unsupported" at "clCreateCommandQueue" with "out-of-order";
    shared_virtual_memory_is_optional: "check/limits svm" on "pocl" for "rusticl"
        => "feature-unsupported" at "clSVMAlloc" with "shared virtual memory";
    the_generic_address_space_is_seen_in_the_source: "cases/build-address-space" on "intel" for "pocl"
        => "generic-address-space" at "clBuildProgram" with "line 8";
    the_generic_address_space_is_seen_in_a_log: "cases/build-address-space" on "oclgrind"
        => "generic-address-space" at "clBuildProgram" with "line 8";
    a_vendors_option_is_named_where_the_log_is_silent: "cases/build-vendor-option" on "rusticl"
        => "build-option-unsupported" at "clBuildProgram" with "-cl-nv-verbose";
    a_failed_build_quotes_its_line: "check/misuse syntax" on "pocl"
        => "build-failed" at "clBuildProgram" with "v[0] = missing;";
    a_missing_kernel_lists_those_there_are: "check/misuse no-such-kernel" on "oclgrind"
        => "kernel-not-found" at "clCreateKernel" with "the source has: k";
    an_unset_argument_is_named: "check/misuse unset" on "oclgrind"
        => "argument-unset" at "clEnqueueNDRangeKernel" with "`int by`";
    an_argument_is_past_the_last: "check/misuse no-such-argument" on "oclgrind"
        => "argument-invalid" at "clSetKernelArg" with "1 parameter";
    a_wrong_size_is_seen_through_a_typedef: "cases/kernel-arg-wrong-size" on "pocl"
        => "argument-wrong-size" at "clSetKernelArg" with "takes 4 bytes";
    a_struct_is_larger_on_the_device: "check/misuse struct" on "oclgrind"
        => "argument-wrong-size" at "clSetKernelArg" with "takes 32 bytes";
    a_launch_has_no_dimensions: "check/misuse no-dimensions" on "oclgrind"
        => "global-size-invalid" at "clEnqueueNDRangeKernel" with "0 dimensions";
    a_local_size_contradicts_the_attribute: "check/misuse required-group" on "oclgrind"
        => "work-group-not-as-required" at "clEnqueueNDRangeKernel" with "64 × 1 × 1";
    an_ignored_error_is_reported_by_its_cause: "check/misuse ignored-launch" on "oclgrind"
        => "global-size-not-divisible" at "clEnqueueNDRangeKernel" with "as if it had worked";
    what_follows_from_an_ignored_error_is_folded: "check/misuse ignored-buffer" on "pocl"
        => "ignored-error" at "clCreateBuffer" with "\"folded\":1";
    the_error_that_ends_the_program_is_reported: "check/misuse fatal" on "pocl"
        => "call-failed" at "clCreateBuffer" with "CL_INVALID_HOST_PTR";
    a_read_past_the_end_has_its_numbers: "check/misuse past-the-end" on "oclgrind"
        => "out-of-range" at "clEnqueueReadBuffer" with "bytes 0 to 1024";
    a_copy_overlaps_itself: "check/misuse overlap" on "pocl"
        => "copy-overlap" at "clEnqueueCopyBuffer" with "16..80";
    a_buffer_is_of_another_context: "check/misuse other-context" on "pocl"
        => "context-mismatch" at "clEnqueueReadBuffer" with "context 2";
    times_need_a_profiling_queue: "check/misuse unprofiled" on "pocl"
        => "profiling-unavailable" at "clGetEventProfilingInfo" with "CL_QUEUE_PROFILING_ENABLE";
    a_released_argument_is_blamed_on_the_release: "cases/released-buffer-used" on "rusticl"
        => "use-after-release" at "clReleaseMemObject" with "weigh";
    a_released_buffer_is_read: "check/misuse released" on "oclgrind"
        => "use-after-release" at "clEnqueueReadBuffer" with "which call 6 released";
    a_second_release_takes_the_reference_of_a_sub_buffer: "check/misuse released-twice" on "oclgrind"
        => "use-after-release" at "clReleaseMemObject" with "is released again";
    a_context_that_only_its_queue_keeps_is_refused: "check/kept" on "intel"
        => "use-after-release" at "clRetainContext" with "which call 5 released";
    a_kernel_writes_a_read_only_buffer: "check/misuse read-only" on "oclgrind"
        => "access-against-flags" at "clEnqueueNDRangeKernel" with "CL_MEM_READ_ONLY";
    the_host_reads_what_it_may_not: "check/misuse no-host-access" on "oclgrind"
        => "access-against-flags" at "clEnqueueReadBuffer" with "CL_MEM_HOST_NO_ACCESS";
    a_kernel_writes_a_mapped_buffer: "cases/kernel-writes-mapped-buffer" on "oclgrind"
        => "used-while-mapped" at "clEnqueueNDRangeKernel" with "twice";
    a_kernel_reads_a_buffer_that_is_mapped_for_writing: "check/misuse still-mapped" on "oclgrind"
        => "used-while-mapped" at "clEnqueueNDRangeKernel" with "mapped for writing";
    a_kernel_counts_into_fresh_memory: "cases/uninitialised-buffer-read" on "oclgrind"
        => "uninitialised-read" at "clEnqueueNDRangeKernel" with "bins";
    the_host_reads_fresh_memory: "check/misuse never-written" on "oclgrind"
        => "uninitialised-read" at "clEnqueueReadBuffer" with "nothing has written";
    more_work_items_than_elements_write_past_the_end: "cases/out-of-bounds-write" on "oclgrind"
        => "out-of-bounds-write" at "clEnqueueNDRangeKernel" with "224 work-items";
    elements_that_are_larger_on_the_device_are_read_past_the_end: "cases/float3-layout-mismatch" on "oclgrind"
        => "out-of-bounds-read" at "clEnqueueNDRangeKernel" with "cl_float3";
    a_changed_source_is_blamed_on_the_pending_write: "cases/nonblocking-write-host-changed" on "oclgrind"
        => "host-memory-changed" at "clEnqueueWriteBuffer" with "\"call\":11";
    the_host_stores_into_a_buffers_memory_without_a_map: "check/misuse host-pointer" on "oclgrind"
        => "host-pointer-changed" at "clEnqueueNDRangeKernel" with "without mapping";
    two_queues_need_an_event: "cases/two-queues-missing-event" on "oclgrind"
        => "unordered-commands" at "clEnqueueNDRangeKernel" with "kernel `copy` reads";
    an_out_of_order_queue_needs_events: "check/misuse out-of-order" on "oclgrind"
        => "unordered-commands" at "clEnqueueReadBuffer" with "out-of-order queue 2";
    a_user_event_does_not_order_those_that_wait_for_it: "check/misuse gated" on "pocl"
        => "unordered-commands" at "clEnqueueNDRangeKernel" with "queue 2 and queue 1";
    a_hang_is_put_down_to_its_user_event: "check/misuse never-set" on "pocl"
        => "user-event-never-set" at "clEnqueueNDRangeKernel" with "never set";
}

fn note_kinds(desk: &Desk) -> Vec<String> {
    let json = desk.cltrace("check app.cltrace --json").exits(0).json();
    json["notes"].as_array().unwrap().iter().map(|note| note["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn a_binary_from_another_driver_is_recognised() {
    let desk = Desk::new();
    let program = sample("cases/binary-from-other-driver");
    Ran::of(&mut desk.command("oclgrind", &program)).exits(0);
    desk.capture("oclgrind", "", &program, &[]).exits(0);
    assert_is(&check_on(&desk, "pocl").exits(1).first_finding(), "foreign-binary", "clCreateProgramWithBinary", "LLVM");
    desk.capture("rusticl", "-o refused.cltrace", &program, &[]);
    let found = desk.cltrace("check refused.cltrace --json").exits(1).first_finding();
    assert_is(&found, "foreign-binary", "clCreateProgramWithBinary", "rusticl");
}

#[test]
fn what_may_be_harmless_is_only_a_note() {
    assert_eq!(
        note_kinds(&captured("cases/host-ptr-read-without-map", "oclgrind")),
        ["host-pointer-not-mapped", "leak"]
    );
    assert_eq!(note_kinds(&captured("check/misuse never-awaited", "oclgrind")), ["read-never-awaited", "leak"]);
    assert_eq!(note_kinds(&captured("check/limits doubles", "oclgrind")), ["leak", "doubles-unsupported"]);
}

#[test]
fn what_is_undefined_on_the_host_is_found_and_its_repair_is_clean() {
    let modes = [
        ("threads", "pocl", "findings", "kernel-shared-by-threads"),
        ("callback", "pocl", "findings", "blocking-in-callback"),
        ("other-queue", "pocl", "notes", "queue-not-flushed"),
        ("polling", "oclgrind", "findings", "queue-not-flushed"),
        ("restrict", "oclgrind", "findings", "aliased-arguments"),
        ("sub-buffer", "oclgrind", "findings", "aliased-arguments"),
        ("host-memory", "oclgrind", "findings", "aliased-arguments"),
        ("two-maps", "oclgrind", "findings", "mappings-overlap"),
        ("unmap", "pocl", "findings", "pointer-invalid"),
        ("free", "pocl", "findings", "freed-while-in-use"),
        ("svm", "intel", "findings", "svm-not-mapped"),
        ("release", "pocl", "notes", "released-before-user-event"),
    ];
    for (mode, driver, list, kind) in modes {
        assert_has(&captured(&format!("check/host {mode}"), driver).cltrace("check --json"), list, kind);
        let notes = note_kinds(&captured(&format!("check/host {mode} right"), driver));
        assert!(!notes.iter().any(|note| note == kind), "{mode}: {notes:?}");
    }
}

#[test]
fn a_hang_for_lack_of_a_flush_is_not_put_down_to_the_user_event() {
    let found = captured("cases/callback-without-flush", "oclgrind").cltrace("check --json").exits(1).first_finding();
    assert_is(&found, "queue-not-flushed", "clWaitForEvents", "never runs");
}

#[test]
fn correct_programs_give_no_finding() {
    for name in ["ok-tree-reduction", "ok-partly-written-buffer", "zero-size-read", "nonblocking-read-used-early"] {
        assert_eq!(note_kinds(&captured(&format!("cases/{name}"), "oclgrind")), ["leak"], "{name}");
    }
    assert_eq!(note_kinds(&captured("profile", "oclgrind")), [""; 0]);
}

#[test]
fn handled_errors_and_every_way_of_ordering_give_no_finding() {
    for driver in ["pocl", "intel"] {
        let desk = Desk::new();
        desk.capture(driver, "", sample("check/correct"), &[]).exits(0).prints("first 7 ");
        assert_eq!(
            note_kinds(&desk),
            ["build-option-unsupported", "allocation-too-large", "work-group-too-large", "leak", "feature-unsupported"]
        );
    }
}

#[test]
fn a_device_is_one_here_or_else_a_shipped_profile() {
    let desk = captured("check/limits doubles", "oclgrind");
    let here = desk.cltrace("check --device rusticl").exits(1).prints("error[doubles-unsupported]");
    assert!(!here.stderr.contains("profile"), "{}", here.stderr);
    let mut alone = desk.command("oclgrind", CLTRACE);
    alone.env("OCL_ICD_VENDORS", installed("icd/oclgrind")).args(["check", "--device", "intel"]);
    Ran::of(&mut alone).exits(0).says("shipped profile");
    desk.cltrace("check --device rusticl --ignore doubles-unsupported").exits(0);
    desk.cltrace("check --device abacus").exits(2).says("there are profiles of");
}

#[test]
fn a_cut_trace_is_not_called_faultless() {
    let desk = captured("profile", "oclgrind");
    let bytes = std::fs::read(desk.path("app.cltrace")).unwrap();
    std::fs::write(desk.path("cut.cltrace"), &bytes[..bytes.len() - 1]).unwrap();
    desk.cltrace("check cut.cltrace").exits(2);
}

#[test]
fn a_flood_of_findings_is_cut_short_and_says_so() {
    let desk = captured("check/misuse many-faults read-only", "oclgrind");
    assert_has(&desk.cltrace("check --json").exits(1), "notes", "left-out");
    let desk = captured("check/misuse many-faults", "oclgrind");
    assert_has(&desk.cltrace("replay --json --build-options=-DVALUE=2").exits(1), "notes", "more-differences");
}

#[test]
fn a_refusal_that_no_rule_explains_is_still_reported() {
    let ran = captured("check/experiments lenient", "oclgrind").cltrace("replay --json --device intel").exits(1);
    assert_eq!(ran.first_finding()["kind"], "status-differs");
    assert_has(&ran, "notes", "query-differs");
}

#[test]
fn another_way_to_the_same_end_is_only_a_note() {
    let desk = captured("cases/api-newer-than-driver", "pocl");
    assert_has(&desk.cltrace("replay --json --device oclgrind").exits(0), "notes", "adapted");
    for output in ["-o built.cltrace", "-o cached.cltrace"] {
        desk.capture("oclgrind", output, sample("cases/binary-from-other-driver"), &[]).exits(0);
    }
    assert_has(&desk.cltrace("diff built.cltrace cached.cltrace --json"), "notes", "cached-binary");
}

#[test]
fn a_refused_retain_is_one_difference_that_names_the_release() {
    let desk = captured("check/kept", "pocl");
    desk.cltrace("check").exits(0);
    let json = desk.cltrace("replay --json --device intel").exits(1).json();
    assert_is(&json["findings"][0], "use-after-release", "clRetainContext", "which call 5 released");
    assert_eq!(json["findings"].as_array().unwrap().len(), 1, "{json:#}");
    assert!(!json.to_string().contains("once too often"), "{json:#}");
}

#[test]
fn a_program_that_asked_for_its_limit_is_not_told_to() {
    let desk = captured("check/adapts", "pocl");
    assert_eq!(note_kinds(&desk), ["leak"]);
    let found = desk.cltrace("replay --json --device oclgrind").exits(1).first_finding();
    assert_is(&found, "work-group-too-large", "clEnqueueNDRangeKernel", "asked for CL_KERNEL_WORK_GROUP_SIZE");
}

#[test]
fn a_difference_quotes_a_store_only_if_no_other_can_have_made_it() {
    let difference = |program| {
        let desk = captured(program, "oclgrind");
        desk.cltrace("replay --json --build-options=-DVALUE=2").exits(1).first_finding()
    };
    assert_eq!(difference("check/adapts")["source"]["line"], 3);
    for (program, lines) in [("check/adapts two-lines", "lines 6, 7"), ("check/adapts two-arguments", "lines 2, 3")] {
        let found = difference(program);
        assert_is(&found, "data-differs", "clEnqueueReadBuffer", lines);
        assert!(found["source"].is_null(), "{found:#}");
    }
}

/// The text of a file, or of each file below a folder.
fn texts(path: &Path) -> Vec<String> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| texts(&entry.unwrap().path())).collect(),
        Err(_) => vec![std::fs::read_to_string(path).unwrap()],
    }
}

fn kinds() -> BTreeSet<String> {
    kinds::NAMES.map(String::from).into()
}

#[test]
fn the_docs_list_every_kind_of_finding_under_its_class() {
    let page = std::fs::read_to_string(repository("docs/findings.md")).unwrap();
    for kind in kinds::TABLE {
        let section = page.split("\n## ").find(|section| section.starts_with(kind.class.heading())).unwrap();
        assert!(section.contains(&format!("\n| `{}` |", kind.name)), "docs/findings.md lacks {kind:?}");
    }
}

#[test]
fn some_test_names_every_kind_of_finding() {
    let places = ["tests/e2e", "tests/kernels", "samples/cases/cases.tsv"];
    let mut tests = places.map(|place| texts(&repository(place)).concat()).concat();
    tests.extend(texts(&repository("cli/doctor")).iter().filter_map(|text| text.split("#[cfg(test)]").nth(1)));
    let mut kinds = kinds();
    kinds.retain(|kind| {
        let spellings = [
            format!("\"{kind}\""),
            format!("[{kind}]"),
            format!("\t{kind}\t"),
            format!("; // {kind}\n"),
            format!("}} // {kind}\n"),
        ];
        !spellings.iter().any(|name| tests.contains(name))
    });
    assert!(kinds.is_empty(), "no test names {kinds:?}");
}
