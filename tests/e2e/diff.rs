//! What `replay` and `diff` report, and what they must not.

use crate::harness::*;

/// Captures a scene of tests/programs/diverge.c on Oclgrind, which starts soonest. Its kernels go wrong
/// when they are built with -DBIAS=1.
pub fn capture_scene(desk: &Desk, options: &str, scene: &str) {
    let scene: Vec<_> = scene.split(' ').collect();
    desk.capture("oclgrind", options, build("tests/programs/diverge.c", &[]), &scene).exits(0);
}

pub fn desk_with_scene(scene: &str) -> Desk {
    let desk = Desk::new();
    capture_scene(&desk, "", scene);
    desk
}

fn diff_of_scenes(first: &str, second: &str) -> Ran {
    let desk = desk_with_scene(first);
    capture_scene(&desk, "-o other.cltrace", second);
    desk.cltrace("diff app.cltrace other.cltrace --json")
}

fn five_kernels(options: &str, mode: &str) -> Desk {
    let desk = Desk::new();
    desk.capture("pocl", options, sample("five-kernels"), &[mode]).exits(0);
    desk
}

#[track_caller]
fn only_finding(ran: &Ran) -> Json {
    assert_eq!(ran.json()["findings"].as_array().unwrap().len(), 1, "{}", ran.stdout);
    ran.first_finding()
}

#[test]
fn the_third_of_five_kernels_is_named_and_what_follows_is_folded() {
    let desk = five_kernels("", "");
    for line in ["replay -d intel -o intel.cltrace --json", "diff app.cltrace intel.cltrace --json"] {
        let finding = only_finding(&desk.cltrace(line).exits(1).prints("4707 of 32768 uchar values differ"));
        assert_eq!((&finding["kind"], &finding["kernel"]), (&"data-differs".into(), &"to_pixels".into()));
        assert!(finding["argument"] == 1 && finding["folded"] != 0, "{finding}");
    }
    desk.cltrace("diff intel.cltrace app.cltrace").exits(1).prints("replayed 1, recorded 255");
    desk.cltrace("diff app.cltrace intel.cltrace --ignore data-differs:to_pixels").exits(0);
    desk.cltrace("diff app.cltrace intel.cltrace --ignore data-differs:invert").exits(1);
}

#[test]
fn snapshots_name_a_kernel_whose_output_is_never_read() {
    let desk = five_kernels("", "unread");
    desk.cltrace("replay -d intel").exits(0);
    let ran = desk.cltrace("replay -d intel --snapshots --json").exits(1).prints("snapshot-reference");
    let finding = only_finding(&ran);
    assert_eq!((&finding["kernel"], &finding["function"]), (&"to_pixels".into(), &"clEnqueueNDRangeKernel".into()));
    let launch = &desk.cltrace("dump --json --kernel to_pixels --function clEnqueueNDRangeKernel").json();
    assert_eq!(finding["call"], launch["call"]);
}

#[test]
fn a_small_replay_looks_behind_the_last_kernel_by_itself() {
    let desk = five_kernels("", "last");
    desk.cltrace("replay -d intel -o intel.cltrace").exits(1).prints("kernel `to_pixels` gives other results");
    desk.cltrace("diff app.cltrace intel.cltrace").exits(1).prints("`row_sums`").prints("--snapshots");
}

#[test]
fn recorded_snapshots_name_the_first_kernel_and_not_the_last() {
    let finding = only_finding(&five_kernels("--snapshots", "last").cltrace("replay -d intel --json").exits(1));
    assert_eq!((&finding["kernel"], &finding["argument"]), (&"to_pixels".into(), &1.into()));
}

#[test]
fn unwritten_bytes_are_no_difference_and_later_diffs_know_them() {
    let desk = Desk::with("cases/ok-partly-written-buffer", "pocl");
    for driver in DRIVERS {
        desk.cltrace(&format!("replay app.cltrace -d {driver} -o {driver}.cltrace")).exits(0);
        desk.cltrace(&format!("diff app.cltrace {driver}.cltrace")).exits(0);
    }
    desk.cltrace("diff intel.cltrace oclgrind.cltrace").exits(0);
}

#[test]
fn the_padding_of_a_million_structs_is_no_difference() {
    let desk = Desk::new();
    let mut capture = desk.command("pocl", CLTRACE);
    // This makes glibc, and so PoCL, hand out memory that is not zero.
    capture.env("MALLOC_PERTURB_", "7").args(["capture", "-o", "app.cltrace"]);
    Ran::of(capture.arg("--").arg(build("tests/programs/diverge.c", &[])).arg("tag")).exits(0);
    desk.cltrace("replay -d pocl -o again.cltrace").exits(0);
    desk.cltrace("diff app.cltrace again.cltrace --exact").exits(0);
}

#[test]
fn results_computed_from_uninitialised_memory_are_a_finding_that_says_so() {
    let desk = Desk::with("cases/uninitialised-buffer-read", "oclgrind");
    let ran = Ran::of(desk.command("all", CLTRACE).env("MALLOC_PERTURB_", "7").args(["replay", "-d", "pocl"]));
    ran.exits(1).prints("`histogram`").prints("computed from uninitialised memory");
}

#[test]
fn rounding_is_a_note_until_the_tolerance_is_tightened() {
    let desk = desk_with_scene("scale");
    let ran = desk.cltrace("replay --build-options=-DBIAS=1 -o biased.cltrace --json").exits(0);
    assert_eq!(ran.json()["notes"][0]["kind"], "within-tolerance");
    desk.cltrace("diff app.cltrace biased.cltrace --exact").exits(1).prints("1023 of 1024 float values differ");
    desk.cltrace("diff app.cltrace biased.cltrace --ulp 2").exits(1).prints("16 ULP");
    desk.cltrace("diff app.cltrace biased.cltrace --ulp 16").exits(0);
}

#[test]
fn the_order_that_atomics_leave_free_is_a_note() {
    let desk = desk_with_scene("append");
    desk.cltrace("replay --build-options=-DBIAS=1").exits(0).prints("note[reordered]");
    desk.cltrace("replay --build-options=-DBIAS=1 --exact").exits(1).prints("the same values in another order");
}

#[test]
fn independent_faults_are_separate_findings_and_repeats_are_folded() {
    let ran = desk_with_scene("two-faults").cltrace("replay --build-options=-DBIAS=1 --json").exits(1);
    let findings = ran.prints("1 new NaN").json()["findings"].as_array().unwrap().clone();
    let brief: Vec<_> =
        findings.iter().map(|f| (f["kernel"].as_str().unwrap(), f["folded"].as_u64().unwrap())).collect();
    assert_eq!(brief, [("add", 2), ("root", 0)]);
}

#[test]
fn an_image_differs_at_a_pixel_also_when_it_is_read_without_blocking() {
    let ran = desk_with_scene("paint").cltrace("replay --build-options=-DBIAS=1").exits(1);
    ran.prints("clEnqueueReadImage").prints("(3, 5) recorded (24, 40, 0, 255), replayed (24, 40, 200, 255)");
}

#[test]
fn a_failed_build_is_one_finding_whatever_needed_the_program() {
    let finding =
        only_finding(&desk_with_scene("two-faults").cltrace("replay --build-options=-DBIAS=@ --json").exits(1));
    assert_eq!(finding["function"], "clBuildProgram");
    assert!(finding["folded"].as_u64().unwrap() > 5);
}

#[test]
fn several_devices_give_a_row_each() {
    let desk = Desk::with("cases/constant-buffer-over-limit", "pocl");
    let ran = desk.cltrace("replay -d pocl -d oclgrind").exits(1);
    let rows: Vec<_> = ran.stdout.lines().skip(1).take(2).collect();
    assert!(rows.iter().any(|row| row.contains("(pocl)") && row.contains("same")), "{rows:?}");
    assert!(rows.iter().any(|row| row.contains("(oclgrind)") && row.contains("`look_up`")), "{rows:?}");
    assert!(!ran.prints("recorded CL_SUCCESS, replayed CL_OUT_OF_RESOURCES").stdout.contains('\x1b'));
}

#[test]
fn a_crash_and_a_hang_are_put_down_to_their_kernels() {
    let crash =
        Desk::with("cases/misaligned-vector-load", "intel").cltrace("replay -d pocl --json").exits(1).first_finding();
    assert_eq!((&crash["kind"], &crash["kernel"]), (&"crash".into(), &"pack_rows".into()));
    let hang =
        desk_with_scene("spin").cltrace("replay --build-options=-DBIAS=1 --timeout 4 --json").exits(1).first_finding();
    assert_eq!((&hang["kind"], &hang["kernel"]), (&"hang".into(), &"spin".into()));
}

#[test]
fn what_kernels_print_is_shown_and_compared_between_replays() {
    let desk = desk_with_scene("say");
    desk.cltrace("replay -o plain.cltrace").exits(0).prints("item 1");
    desk.cltrace("replay --build-options=-DBIAS=1 -o biased.cltrace").exits(0).says("using app.cltrace");
    desk.cltrace("diff plain.cltrace biased.cltrace").exits(1).prints("printf-differs").prints("only second: item 2");
}

#[test]
fn a_replay_can_go_through_pipes() {
    let desk = desk_with_scene("add");
    let script = format!("cat app.cltrace | {CLTRACE} replay - -o - | {CLTRACE} diff app.cltrace -");
    Ran::of(desk.command("all", "sh").args(["-c", &script])).exits(0).prints("no difference").says("no difference on");
}

#[test]
fn two_captures_may_differ_in_queries_and_in_the_order_of_threads() {
    diff_of_scenes("queries 1", "queries 30000").exits(0);
    assert_eq!(diff_of_scenes("long-threads 0", "long-threads 1").exits(0).json()["results"], 3);
}

#[test]
fn extra_calls_in_one_capture_are_one_finding_though_they_shift_all_ids() {
    for (first, second, run) in [("buffers 0", "buffers 3", "second"), ("buffers 20000", "buffers 0", "first")] {
        let ran = diff_of_scenes(first, second).exits(1).prints(&format!("only the {run} run calls clCreateBuffer"));
        assert_eq!((&only_finding(&ran)["kind"], &ran.json()["results"]), (&"calls-differ".into(), &1.into()));
        assert!(!ran.stdout.contains("values differ"));
    }
}

#[test]
fn another_argument_is_the_cause_of_the_data_that_follows_from_it() {
    let ran = diff_of_scenes("add 1", "add 2").exits(1).prints("1024 of 1024 int values differ");
    assert_eq!(
        (&only_finding(&ran)["function"], &only_finding(&ran)["kernel"]),
        (&"clSetKernelArg".into(), &"add".into())
    );
}

#[test]
fn two_captures_on_two_drivers_name_the_kernel_too() {
    let desk = five_kernels("", "");
    desk.capture("intel", "-o intel.cltrace", sample("five-kernels"), &[]).exits(0);
    assert_eq!(only_finding(&desk.cltrace("diff app.cltrace intel.cltrace --json").exits(1))["kernel"], "to_pixels");
}

#[test]
fn hashes_alone_show_a_difference_and_no_contents_show_nothing() {
    let desk = Desk::new();
    capture_scene(&desk, "--contents inputs", "add");
    desk.cltrace("replay").exits(0);
    desk.cltrace("replay --build-options=-DBIAS=1").exits(1).prints("only hashes");
    capture_scene(&desk, "--contents none -o bare.cltrace", "add");
    desk.cltrace("diff bare.cltrace bare.cltrace").exits(2).prints("lacks the contents");
}

#[test]
fn a_cut_trace_is_never_the_same() {
    let desk = desk_with_scene("add");
    let bytes = std::fs::read(desk.path("app.cltrace")).unwrap();
    std::fs::write(desk.path("cut"), &bytes[..bytes.len() - 10]).unwrap();
    for line in ["diff app.cltrace cut", "diff cut cut", "replay cut"] {
        desk.cltrace(line).exits(2).prints("cut short");
    }
}

#[test]
fn long_captures_agree_up_to_the_call_at_which_one_goes_on() {
    let desk = Desk::new();
    let program = build("tests/clbench.c", &[]);
    for (name, scale) in [("a", "0.001"), ("b", "0.001"), ("c", "0.0015")] {
        desk.capture("oclgrind", &format!("-o {name}.cltrace"), &program, &["calls", scale]).exits(0);
    }
    assert!(desk.cltrace("diff a.cltrace b.cltrace --json").exits(0).json()["calls"].as_u64() > Some(2000));
    let finding = only_finding(&desk.cltrace("diff a.cltrace c.cltrace --json").exits(1));
    assert!(finding["kind"] == "calls-differ" && finding["call"].as_u64() > Some(2000), "{finding}");
}
