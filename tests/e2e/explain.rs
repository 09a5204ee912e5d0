//! `explain` on programs with known faults, and on programs with none.

use crate::check::assert_has;
use crate::harness::*;

/// A busy machine must not turn into a spent budget, or a hang.
const LONG_BUDGET: &str = "--budget 300";

/// With this in it, a kernel builds only without the checks of `sanitize`, so that Oclgrind is asked.
pub const UNCHECKABLE: &str = "int clt_me = 0;\n";

pub fn explain(desk: &Desk, options: &str) -> Ran {
    desk.cltrace(&format!("explain app.cltrace --json {LONG_BUDGET} {options}"))
}

/// The same as `explain`, with Oclgrind's library hidden.
fn without_oclgrind(desk: &Desk, drivers: &str, options: &str) -> Ran {
    let line = format!("explain app.cltrace --json {LONG_BUDGET} {options}");
    Ran::of(desk.without_oclgrind(drivers).args(line.split_whitespace()))
}

/// A desk with a capture of `k(global const int *in, global int *out)`, whose body is given.
pub fn kernel(body: &str, driver: &str, [global, local]: [u32; 2], options: &str) -> Desk {
    let source =
        format!("kernel void k(global const int *in, global int *out) {{\nint i = get_global_id(0);\n{body}\n}}");
    let desk = Desk::new();
    let sizes = [global, local].map(|size| size.to_string());
    desk.capture(driver, "", sample("one_kernel"), &[&source, &sizes[0], &sizes[1], options]).says("wrote");
    desk
}

/// A desk with a capture of samples/check/experiments.c.
pub fn experiment(driver: &str, arguments: &[&str]) -> Desk {
    let desk = Desk::new();
    desk.capture(driver, "", sample("check/experiments"), arguments).exits(0);
    desk
}

/// A kernel that writes this value to each pixel `at` of one image, and may read another, `in`.
fn painting(value: &str) -> String {
    format!(
        "kernel void k(read_only image2d_t in, write_only image2d_t out) {{\n\
         int2 at = (int2)(get_global_id(0), get_global_id(1));\nwrite_imagef(out, at, {value});\n}}"
    )
}

#[track_caller]
pub fn cause(desk: &Desk, options: &str, kind: &str) -> Json {
    let ran = explain(desk, options).exits(1);
    assert_eq!(ran.first_finding()["kind"], kind, "{}", ran.stdout);
    ran.first_finding()
}

/// What is wrong with the explanation of one row of `samples/cases/cases.tsv`, if anything is.
fn mistake(row: &str) -> Option<String> {
    let [name, capture_on, explain_on, kind, function, kernel, note, ..] = row.split('\t').collect::<Vec<_>>()[..]
    else {
        panic!("{row}");
    };
    let desk = Desk::new();
    for driver in capture_on.split(',') {
        if driver == "stored" {
            std::fs::copy(repository(&format!("samples/cases/{name}.cltrace")), desk.path("app.cltrace")).unwrap();
        } else {
            desk.capture(driver, "", sample(&format!("cases/{name}")), &[]).says("wrote app.cltrace");
        }
    }
    let options = format!("--device {explain_on}");
    let ran =
        if explain_on == "oclgrind" { explain(&desk, &options) } else { without_oclgrind(&desk, "all", &options) };
    let json = ran.json();
    let first = ["kind", "function", "kernel"].map(|key| json["findings"][0][key].as_str().unwrap_or("-"));
    let has_note = note == "-" || json["notes"].as_array().unwrap().iter().any(|found| found["kind"] == note);
    let is_right = first == [kind, function, kernel] && has_note && ran.status == i32::from(kind != "-");
    if is_right { None } else { Some(format!("{name}: exit {}\n{json}", ran.status)) }
}

#[test]
fn every_case_of_the_table_gets_its_cause_first() {
    let table = std::fs::read_to_string(repository("samples/cases/cases.tsv")).unwrap();
    let rows: Vec<_> = table.lines().skip(2).collect();
    let mistakes: Vec<_> = std::thread::scope(|scope| {
        let lanes =
            rows.chunks(8).map(|rows| scope.spawn(|| rows.iter().filter_map(|row| mistake(row)).collect::<Vec<_>>()));
        lanes.collect::<Vec<_>>().into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn a_fault_at_the_end_of_a_large_launch_is_found_with_its_line() {
    let body = "int next = in[get_group_id(0) * get_local_size(0) + get_local_id(0) + 1];\nout[i] = i + 1 < get_global_size(0) ? next : 0;";
    let finding = cause(&kernel(body, "pocl", [1 << 21, 64], ""), "", "out-of-bounds-read");
    assert_eq!((&finding["source"]["line"], &finding["argument"]), (&3.into(), &0.into()));
}

#[test]
fn cutting_a_launch_down_invents_no_fault() {
    let body = "out[get_global_size(0) - 1 - i] = in[(get_num_groups(0) - 1 - get_group_id(0)) * 64];";
    let desk = kernel(&format!("{UNCHECKABLE}{body}"), "pocl", [1 << 20, 64], "");
    explain(&desk, "").exits(0).prints("no fault at the two ends");
}

#[test]
fn guard_bands_catch_what_lies_in_the_middle_of_a_large_launch() {
    let desk = kernel("out[i == 500000 ? -2 : i] = 7;", "rusticl", [1 << 20, 64], "");
    assert_eq!(cause(&desk, "", "out-of-bounds-write")["argument"], 1);
    cause(&kernel("out[i] = in[i == 500000 ? -2 : i];", "rusticl", [1 << 20, 64], ""), "", "out-of-bounds-read");
}

#[test]
fn a_variable_without_a_value_is_found_where_drivers_agree() {
    let desk = kernel("int sum;\nfor (int j = 0; j < i; j++) sum += in[j];\nout[i] = sum;", "pocl", [64, 16], "");
    assert_eq!(cause(&desk, "", "uninitialised-variable")["confidence"], "certain");
}

#[test]
fn a_fast_math_option_is_named() {
    let desk = kernel(
        "float x = sqrt(in[i] - 32.0f);\nout[i] = x != x ? -1 : 1;",
        "rusticl",
        [64, 16],
        "-cl-fast-relaxed-math",
    );
    cause(&desk, "--device pocl", "fast-math");
}

#[test]
fn arithmetic_that_is_left_to_the_implementation_is_named() {
    cause(
        &kernel("out[i] = (uint)(in[i] * -1e9f);", "pocl", [64, 16], ""),
        "--device oclgrind",
        "conversion-out-of-range",
    );
    cause(&kernel("out[i] = 100 / (in[i] & 3);", "oclgrind", [64, 16], ""), "--device rusticl", "division-by-zero");
    cause(&kernel("out[i] = mul24(in[i] << 22, 3);", "pocl", [64, 16], ""), "--device oclgrind", "mul24-out-of-range");
}

#[test]
fn a_kernel_that_assumes_its_group_size_is_named() {
    cause(&kernel("out[i] = get_local_id(0);", "pocl", [64, 0], ""), "--device oclgrind", "work-group-size-assumed");
}

#[test]
fn a_sum_of_floats_in_free_order_is_a_note() {
    let ran = explain(&Desk::with("cases/float-atomics-order", "oclgrind"), "--device rusticl").exits(0);
    assert_has(&ran, "notes", "atomic-order");
}

#[test]
fn a_recording_on_the_faulty_driver_is_judged_by_the_witnesses() {
    let desk = Desk::with("cases/driver-miscompiles-reduction", "pocl");
    assert!(cause(&desk, "", "driver-fault")["device"].as_str().unwrap().contains("pocl"));
    assert!(cause(&desk, "--good rusticl", "driver-fault")["device"].as_str().unwrap().contains("pocl"));
}

#[test]
fn a_difference_with_no_cause_is_said_to_have_none() {
    let desk = kernel(&format!("{UNCHECKABLE}out[i] = (size_t)in >> 12;"), "rusticl", [64, 16], "");
    assert_eq!(cause(&desk, "--device oclgrind", "cause-unknown")["kernel"], "k");
}

#[test]
fn a_spent_budget_is_never_passed_as_success() {
    let desk = Desk::with("cases/ok-tree-reduction", "pocl");
    desk.cltrace("explain app.cltrace --budget 0.001").exits(2).prints("--budget");
    desk.cltrace("explain app.cltrace --budget 0").exits(2).says("above 0");
}

#[test]
fn a_budget_that_ends_among_the_experiments_gives_no_all_clear() {
    // The loop is endless in the experiment that fills new memory with a pattern. The `if` hides the read from
    // `check`, and the masks hide it from `sanitize`.
    let source = "kernel void first(global int *v, volatile global int *fresh, global int *unread) {\n\
                  if (v) for (int n = fresh[0] & -1; n != 0; n |= fresh[1] & -1) unread[0] = 1; }\n\
                  kernel void second(global int *v, global int *fresh, global int *unread) {}";
    let desk = experiment("oclgrind", &["two-kernels", source]);
    let mut runs = (1..8).map(|power| desk.cltrace(&format!("explain --timeout 600 --budget {}", 1 << power)));
    let ran = runs.find(|ran| ran.status != 2).unwrap().exits(0).prints("note[budget-spent]").prints("inconclusive:");
    assert!(!ran.stdout.contains("no fault found"), "{}", ran.stdout);
}

#[test]
fn experiments_that_cannot_be_made_are_owned_up_to() {
    let ran = explain(&experiment("pocl", &["reserve"]), "").exits(0);
    assert_has(&ran, "notes", "too-large-to-experiment");
    assert_eq!(ran.json()["finished"], false);

    let desk = kernel(&format!("{UNCHECKABLE}out[i] = in[i];"), "rusticl", [64, 16], "");
    let ran = without_oclgrind(&desk, "rusticl", "").exits(0);
    assert_has(&ran, "notes", "oclgrind-absent");
    assert_eq!(ran.json()["finished"], false);
}

#[test]
fn a_second_release_that_kills_the_loader_is_inferred_from_the_crash() {
    let desk = Desk::new();
    desk.capture("oclgrind", "", sample("check/misuse"), &["destroyed-twice"]).exits(128 + libc::SIGSEGV);
    let ran = explain(&desk, "").exits(1);
    let finding = ran.first_finding();
    assert_eq!([&finding["kind"], &finding["function"]], ["use-after-release", "clReleaseMemObject"]);
    assert_has(&ran, "notes", "recording-crashed");
}

#[test]
fn a_stray_access_is_put_down_to_the_right_one_of_two_equal_buffers() {
    for body in ["out[i] = in[i + 1] + out[i];", "#define NEXT in[i + 1]\nout[i] = NEXT;"] {
        assert_eq!(cause(&kernel(body, "oclgrind", [64, 16], ""), "", "out-of-bounds-read")["argument"], 0, "{body}");
    }
}

#[test]
fn a_write_past_a_sub_buffer_is_found_though_it_stays_in_the_parent() {
    let desk = experiment("oclgrind", &["sub-buffer", "kernel void k(global int *v) { v[get_global_id(0) + 1] = 1; }"]);
    assert_eq!(cause(&desk, "", "out-of-bounds-write")["argument"], 0);
}

#[test]
fn a_read_outside_an_image_needs_a_sampler_that_allows_it() {
    let desk = experiment("oclgrind", &["images", &painting("read_imagef(in, at + 1)")]);
    assert_eq!(cause(&desk, "", "out-of-bounds-read")["source"]["line"], 3);
}

#[test]
fn a_flood_of_reports_is_not_blamed_on_the_next_kernel() {
    let racy = "kernel void k(global int *v) { for (int j = 0; j < 8; j++) v[j] += get_global_id(0); }";
    let ran = explain(&experiment("oclgrind", &["then-add", racy]), "").exits(1);
    for finding in ran.json()["findings"].as_array().unwrap() {
        assert_eq!((&finding["kind"], &finding["source"]["line"]), (&"data-race".into(), &1.into()), "{finding:#}");
    }
}

#[test]
fn local_memory_that_a_macro_declares_is_filled_too() {
    let body = "if (i >= 64) return;\nSHARED int sums[16];\nsums[i % 16] += in[i];\nbarrier(CLK_LOCAL_MEM_FENCE);\nout[i] = sums[0];";
    cause(&kernel(body, "oclgrind", [64, 16], "-DSHARED=__local"), "", "uninitialised-local-memory");
}

#[test]
fn a_copy_that_is_never_waited_for_is_named() {
    let body = "local int tile[16];\nasync_work_group_copy(tile, in, 16, 0);";
    cause(&kernel(body, "oclgrind", [16, 16], ""), "", "invalid-operation");
}

#[test]
fn a_result_that_changes_with_each_run_is_said_to() {
    cause(&kernel("out[i] = (size_t)in >> 12;", "rusticl", [64, 16], ""), "", "result-varies");
}

#[test]
fn rounding_that_the_specification_allows_blames_no_driver() {
    let desk = experiment("pocl", &["images", &painting("(read_imagef(in, at) + read_imagef(in, at ^ 1)) / 2")]);
    cause(&desk, "--device oclgrind", "rounding-tie");
    cause(
        &kernel("out[i] = as_int(sin((float)in[i]));", "rusticl", [64, 16], ""),
        "--device oclgrind",
        "rounding-differs",
    );
}

#[test]
fn what_the_compiler_is_free_to_choose_blames_no_driver() {
    let overflow = kernel("int n = in[i];\nout[i] = n + INT_MAX > n;", "rusticl", [64, 16], "");
    cause(&overflow, "", "signed-overflow");
    let unchecked = kernel(&format!("{UNCHECKABLE}int n = in[i];\nout[i] = n + INT_MAX > n;"), "rusticl", [64, 16], "");
    cause(&unchecked, "", "optimisation-changes-result");
    let version = kernel("out[i] = __OPENCL_VERSION__;", "pocl", [64, 16], "");
    cause(&version, "--device oclgrind", "device-dependent-code");
}

#[test]
fn a_good_run_that_makes_other_calls_is_not_the_one_said_to_differ() {
    let desk = experiment("oclgrind", &["blur"]);
    desk.capture("rusticl", "-o good.cltrace", sample("check/experiments"), &["blur"]).exits(0);
    // Scripts may still name the kind that this difference had in 0.1.0.
    let finding = cause(&desk, &format!("--good good.cltrace --ignore {}", "other-code-path"), "calls-differ");
    assert!(finding.to_string().contains("kernel `quick` gives other results on Oclgrind"), "{finding:#}");
}

#[test]
fn a_loop_that_only_the_drivers_choice_of_group_size_makes_endless_blames_no_driver() {
    cause(
        &crate::reduce::fault("intel", &["hang", "0.001"]),
        "--device oclgrind --timeout 3",
        "work-group-size-assumed",
    );
}

#[test]
fn a_hang_at_a_call_that_lacks_a_flush_is_put_down_to_that() {
    let desk = Desk::new();
    desk.capture("pocl", "", sample("check/host"), &["other-queue"]).exits(0);
    cause(&desk, "--device rusticl --timeout 2", "queue-not-flushed");
}
