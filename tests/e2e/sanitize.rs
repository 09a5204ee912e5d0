//! `sanitize` on kernels with one fault each, and on kernels with none.

use std::collections::BTreeSet;

use crate::explain::{UNCHECKABLE, kernel};
use crate::harness::*;

/// Oclgrind survives any fault, so it records those.
fn capture(file: &str, driver: &str, options: &str) -> Desk {
    let desk = Desk::new();
    let path = repository(&format!("tests/kernels/{file}"));
    desk.capture(driver, "", build("tests/programs/all_kernels.c", &[]), &[path.to_str().unwrap(), options]).exits(0);
    desk
}

/// Each finding as its line and kind.
fn found(ran: &Ran) -> BTreeSet<(u64, String)> {
    let place =
        |finding: &Json| (finding["source"]["line"].as_u64().unwrap(), finding["kind"].as_str().unwrap().into());
    ran.json()["findings"].as_array().unwrap().iter().map(place).collect()
}

fn finds_every_fault_at_its_line(driver: &str) -> Ran {
    finds_what_is_marked("faults.cl", &capture("faults.cl", "oclgrind", ""), driver)
}

fn finds_what_is_marked(file: &str, desk: &Desk, driver: &str) -> Ran {
    let source = std::fs::read_to_string(repository(&format!("tests/kernels/{file}"))).unwrap();
    let marked = (1..).zip(source.lines()).filter_map(|(line, text)| Some((line, text.split_once("// ")?.1.into())));
    let expected: BTreeSet<(u64, String)> = marked.collect();
    let ran = desk.cltrace(&format!("sanitize --json --device {driver}")).exits(1);
    let wrong: Vec<_> = found(&ran).symmetric_difference(&expected).cloned().collect();
    assert!(wrong.is_empty(), "{wrong:?} {}", ran.json()["notes"]);
    assert_eq!(ran.json()["finished"], true);
    ran
}

fn finds_nothing_in_correct_kernels(driver: &str) {
    let ran = capture("correct.cl", driver, "").cltrace("sanitize --json --require-finished").exits(0);
    assert_eq!(ran.json()["same_results"], true, "{}", ran.stdout);
}

#[test]
fn every_fault_is_found_on_intel_with_its_values() {
    let ran = finds_every_fault_at_its_line("intel");
    for text in [
        "past the end of argument 0 (`in`)",
        "it is in the expansion of macro `NEXT`",
        "work-item (255) reads",
        "at offset 1024, and it holds 1024 bytes",
        "past the end of local `first`",
        "uses `x` before it has a value",
        "it is declared at line 102",
        "reads `scratch[63 - L]`",
        "leaves the kernel",
        "with 40 and 20",
        "of 16 by 16",
    ] {
        assert!(ran.stdout.contains(text), "no {text:?} in {}", ran.stdout);
    }
}

#[test]
fn every_fault_is_found_on_pocl() {
    finds_every_fault_at_its_line("pocl");
}

/// Its compiler is slow, so it gets small kernels.
#[test]
fn work_items_in_lock_step_are_checked_on_rusticl() {
    let sanitize = |body| kernel(body, "rusticl", [256, 64], "").cltrace("sanitize");
    sanitize("out[i] = in[i + 1];").exits(1).prints("error[out-of-bounds-read]");
    sanitize("out[i / 2] = i;").exits(1).prints("error[data-race]");
    sanitize("out[i / 2] = i / 2;").exits(0).prints("no fault found");
}

#[test]
fn correct_kernels_keep_their_results_on_intel() {
    finds_nothing_in_correct_kernels("intel");
}

#[test]
fn correct_kernels_keep_their_results_on_pocl() {
    finds_nothing_in_correct_kernels("pocl");
}

#[test]
fn faults_in_opencl_c_2_are_found() {
    finds_what_is_marked("modern.cl", &capture("modern.cl", "intel", "-cl-std=CL2.0"), "intel");
}

#[test]
fn memory_behind_a_stored_pointer_is_checked() {
    for driver in ["intel", "pocl"] {
        let sanitize = |statement: &str| {
            let desk = Desk::new();
            desk.capture(driver, "", build("tests/programs/stored_pointer.c", &[]), &[statement]).exits(0);
            desk.cltrace("sanitize --require-finished")
        };
        sanitize("node->values[i] += 1;").exits(0).prints("no fault found");
        sanitize("node->values[i] += node->values[i ^ 1];").exits(1).prints("error[data-race]");
        sanitize("if (node->values[i + 1] == -7) node->values[i] = 0;").exits(1).prints("error[out-of-bounds-read]");
    }
}

#[test]
fn a_kernel_that_is_not_checked_gets_no_all_clear() {
    let desk = kernel(&format!("{UNCHECKABLE}out[i] = in[i];"), "pocl", [64, 16], "");
    desk.cltrace("sanitize").exits(0).prints("does not build with its checks").prints("inconclusive").prints("0 of 1");
    desk.cltrace("sanitize --require-finished").exits(2);
    desk.cltrace("sanitize --kernel other").exits(2).says("it launches k");
}

#[test]
fn a_loop_that_the_driver_cuts_is_no_fault_of_the_kernel() {
    let body = "int last;\nfor (int k = 0; k < 100000 + in[0]; k++) if (k > 90000) last = k * in[i];\nout[i] = last;";
    let desk = kernel(body, "pocl", [8, 8], "");
    desk.cltrace("sanitize --device rusticl").exits(0).prints("the driver ends its loops early");
}

#[test]
fn other_results_with_the_checks_are_no_all_clear() {
    // Addresses differ from run to run.
    let desk = kernel("out[i] = (size_t)in ^ (size_t)&i;", "pocl", [64, 16], "");
    desk.cltrace("sanitize").exits(0).prints("note[checks-change-results]").prints("inconclusive");
}

#[test]
fn assembly_leaves_only_its_own_kernel_unchecked() {
    let desk = Desk::new();
    let parameters = "(global const int *in, global int *out)";
    let source = format!(
        "int id(void) {{ __asm__ volatile(\"\"); return get_global_id(0); }}\n\
         kernel void with_assembly{parameters} {{ out[id()] = 1; }}\n\
         kernel void without{parameters} {{ out[get_global_id(0)] = in[get_global_id(0) + 1]; }}\n"
    );
    std::fs::write(desk.path("two.cl"), source).unwrap();
    desk.capture("pocl", "", build("tests/programs/all_kernels.c", &[]), &["two.cl", ""]).exits(0);
    desk.cltrace("sanitize").exits(1).prints("error[out-of-bounds-read]").prints("inline assembly").prints("1 of 2");
}

#[test]
fn a_loop_that_a_refused_read_sends_round_for_ever_is_ended() {
    // `part` is the second half of `out`, so without the checks the search ends in the first half.
    let source = "kernel void search(global int *out, global int *part) {\n\
                  if (get_global_id(0) > 0) return;\nout[100] = 1;\nlong k = 0;\nwhile (!part[k]) k--;\nout[0] = k; }";
    let desk = Desk::new();
    std::fs::write(desk.path("search.cl"), source).unwrap();
    desk.capture("pocl", "", build("tests/programs/all_kernels.c", &[]), &["search.cl"]).exits(0);
    desk.cltrace("sanitize").exits(1).prints("error[out-of-bounds-read]").prints("a loop did not end");
}

#[test]
fn the_verdict_points_to_faults_of_the_host() {
    let desk = Desk::with("cases/kernel-writes-mapped-buffer", "pocl");
    desk.cltrace("sanitize").exits(0).prints("`cltrace check` finds 1 fault in the host's calls");
}
