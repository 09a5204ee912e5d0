//! `sanitize` on kernels with one fault each, and on kernels with none.

use std::collections::BTreeSet;

use crate::harness::*;

/// Oclgrind survives any fault, so it records those.
fn capture(file: &str, driver: &str) -> Desk {
    let desk = Desk::new();
    let path = repository(&format!("tests/kernels/{file}"));
    desk.capture(driver, "", build("tests/programs/all_kernels.c", &[]), &[path.to_str().unwrap()]).exits(0);
    desk
}

/// Each finding as its line and kind.
fn found(ran: &Ran) -> BTreeSet<(u64, String)> {
    let place =
        |finding: &Json| (finding["source"]["line"].as_u64().unwrap(), finding["kind"].as_str().unwrap().into());
    ran.json()["findings"].as_array().unwrap().iter().map(place).collect()
}

fn finds_every_fault_at_its_line(driver: &str) -> Ran {
    let source = std::fs::read_to_string(repository("tests/kernels/faults.cl")).unwrap();
    let marked = (1..).zip(source.lines()).filter_map(|(line, text)| Some((line, text.split_once("// ")?.1.into())));
    let expected: BTreeSet<(u64, String)> = marked.collect();
    let ran = capture("faults.cl", "oclgrind").cltrace(&format!("sanitize --json --device {driver}")).exits(1);
    let wrong: Vec<_> = found(&ran).symmetric_difference(&expected).cloned().collect();
    assert!(wrong.is_empty(), "{wrong:?} {}", ran.json()["notes"]);
    assert_eq!(ran.json()["finished"], true);
    ran
}

fn finds_nothing_in_correct_kernels(driver: &str) {
    let ran = capture("correct.cl", driver).cltrace("sanitize --json --require-finished").exits(0);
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
        "it is declared at line 82",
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

#[test]
fn every_fault_is_found_on_rusticl() {
    finds_every_fault_at_its_line("rusticl");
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
fn correct_kernels_keep_their_results_on_rusticl() {
    finds_nothing_in_correct_kernels("rusticl");
}
