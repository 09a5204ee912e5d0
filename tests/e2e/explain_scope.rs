//! `explain` says what it has checked, goes on where it is told to, and blames a driver only on proof.

use crate::check::assert_has;
use crate::explain::{UNCHECKABLE, cause, experiment, explain, kernel};
use crate::harness::*;

const PARAMETERS: &str = "global int *v, global int *fresh, global int *unread";
const RACE: &str = "v[0] = get_global_id(0);";
const OVERRUN: &str = "v[get_global_id(0)] = unread[get_global_id(0) + 1] * 0 + 1;";
const RIGHT: &str = "v[get_global_id(0)] = 1;";

fn two_kernels(first: &str, second: &str) -> Desk {
    let source =
        format!("kernel void first({PARAMETERS}) {{ {first} }}\nkernel void second({PARAMETERS}) {{ {second} }}");
    experiment("oclgrind", &["two-kernels", &source])
}

/// Each finding as `kind:kernel`.
fn found(ran: &Ran) -> Vec<String> {
    let name =
        |finding: &Json| format!("{}:{}", finding["kind"].as_str().unwrap(), finding["kernel"].as_str().unwrap());
    ran.json()["findings"].as_array().unwrap().iter().map(name).collect()
}

fn launches_and_checked(ran: &Ran) -> [u64; 2] {
    ["launches", "checked"].map(|key| ran.json()["coverage"][key].as_u64().unwrap())
}

#[test]
fn no_fault_is_found_only_where_the_kernels_were_checked() {
    let desk = two_kernels(RIGHT, RIGHT);
    desk.cltrace("explain --budget 300 --require-finished").exits(0).prints("no fault found").prints("2 of 2 launches");

    let desk = kernel(&format!("{UNCHECKABLE}out[i] = in[i];"), "rusticl", [1 << 20, 64], "");
    let ran = desk.cltrace("explain --budget 300 --require-finished").exits(0).prints("only at the two ends");
    assert!(!ran.stdout.contains("no fault found"), "{}", ran.stdout);
}

#[test]
fn a_kernel_without_source_is_said_to_be_unchecked() {
    let desk = Desk::new();
    // No other test builds this text, so no capture can have seen its source.
    let source = format!("kernel void k(global int *v) {{ v[get_global_id(0)] = {}; }}", std::process::id());
    let arguments = ["cached", &source, "k.bin"];
    Ran::of(desk.command("pocl", sample("check/experiments")).args(arguments)).exits(0);
    desk.capture("pocl", "", sample("check/experiments"), &arguments).exits(0);

    let ran = explain(&desk, "--require-finished").exits(2).prints("--from-source");
    assert_has(&ran, "notes", "not-checked");
    assert_eq!(launches_and_checked(&ran), [1, 0]);
    assert_eq!(ran.json()["finished"], false);
    let ran = desk.cltrace("explain --budget 300").exits(0).prints("inconclusive");
    assert!(!ran.stdout.contains("no fault"), "{}", ran.stdout);
}

#[test]
fn an_ignored_fault_does_not_end_the_search() {
    let uninitialised = "local int sums[64]; v[get_global_id(0)] = sums[get_local_id(0)];";
    let desk = two_kernels(RACE, uninitialised);
    let both = ["data-race:first", "uninitialised-local-memory:second"];
    assert_eq!(found(&explain(&desk, "--keep-going").exits(1)), both);
    assert_eq!(found(&explain(&desk, "--ignore data-race").exits(1)), both[1..]);

    // Without the checks, the search stops at the first fault.
    let desk = two_kernels(&format!("{UNCHECKABLE}{RACE}"), uninitialised);
    assert_eq!(found(&explain(&desk, "").exits(1)), both[..1]);
}

#[test]
fn one_kernel_can_be_asked_about() {
    let desk = two_kernels(RACE, RIGHT);
    let ran = explain(&desk, "--kernel second").exits(0);
    assert_has(&ran, "notes", "data-race");
    assert_eq!(launches_and_checked(&ran), [1, 1]);
    explain(&desk, "--kernel third").exits(2).says("it launches first, second");
}

#[test]
fn edited_sources_are_checked_in_place_of_the_recorded_ones() {
    let desk = two_kernels(RACE, RIGHT);
    desk.cltrace("export --format sources -o src").exits(0);
    let path = desk.path("src/program1.cl");
    let recorded = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, recorded.replace(RACE, RIGHT)).unwrap();
    explain(&desk, "--sources src").exits(0);
    std::fs::write(&path, recorded.replace(RACE, OVERRUN)).unwrap();
    let ran = explain(&desk, "--sources src").exits(1);
    assert!(found(&ran).contains(&"out-of-bounds-read:first".into()), "{}", ran.stdout);
    ran.prints("unread[get_global_id(0) + 1]");
}

#[test]
fn a_read_of_new_memory_that_reaches_no_result_is_a_note() {
    let desk = two_kernels("unread[get_global_id(0)] = fresh[get_global_id(0)] + 1;", RACE);
    let ran = explain(&desk, "").exits(1);
    assert_eq!(found(&ran), ["data-race:second"]);
    assert_has(&ran, "notes", "uninitialised-read");
}

#[test]
fn kernels_in_command_buffers_are_checked() {
    let desk = experiment("pocl", &["command-buffer", &format!("kernel void k(global int *v) {{ {RACE} }}")]);
    assert_eq!(cause(&desk, "", "data-race")["function"], "clEnqueueCommandBufferKHR");
}

#[test]
fn a_large_launch_is_taken_out_of_its_command_buffer() {
    let desk =
        experiment("pocl", &["command-buffer", &format!("kernel void k(global int *v) {{ {RACE} }}"), "1000000"]);
    assert_eq!(cause(&desk, "", "data-race")["kernel"], "k");
}

/// Defines `OTHER` as a number that is not the same on Intel as on PoCL.
const BY_DRIVER: &str = "#ifdef cl_intel_subgroups\n#define OTHER 100\n#else\n#define OTHER 0\n#endif\n";

#[test]
fn the_kernel_that_differs_is_found_in_a_command_buffer() {
    let source = format!("{BY_DRIVER}kernel void k(global int *v) {{ v[get_global_id(0)] = OTHER; }}");
    let desk = experiment("pocl", &["command-buffer", &source]);
    let finding = explain(&desk, "--device intel").exits(1).first_finding();
    assert!(finding["kernel"] == "k" && finding.to_string().contains("values differ"), "{finding:#}");
}

#[test]
fn the_kernel_that_differs_is_found_in_a_chain_too_long_for_snapshots() {
    let source = format!(
        "{BY_DRIVER}kernel void step1(global int *v) {{ v[get_global_id(0)]++; }}\n\
         kernel void odd(global int *v) {{ v[get_global_id(0)] += get_global_id(0) < 64 ? OTHER : 0; }}"
    );
    let desk = experiment("pocl", &["chain", &source, "217"]);
    assert_eq!(explain(&desk, "--device intel").exits(1).first_finding()["kernel"], "odd");
}

#[test]
fn the_local_memory_of_a_linked_program_is_filled() {
    let source = "kernel void k(global int *v) { local int sums[64]; v[get_global_id(0)] = sums[get_local_id(0)]; }";
    cause(&experiment("oclgrind", &["linked", source]), "", "uninitialised-local-memory");
}

#[test]
fn drivers_that_share_an_optimiser_do_not_outvote_the_one_that_is_right() {
    let body = "uint w[4], h = 0;\nfor (int k = 0; k < 4; k++) w[k] = in[i] + k;\n((ushort *)w)[in[i] % 8] = 128;\n\
        for (int k = 0; k < 4; k++) h = rotate(h, 5u) ^ w[k];\nout[i] = h;";
    let desk = kernel(body, "rusticl", [256, 64], "");
    let ran = explain(&desk, "--device intel --good rusticl");
    assert!(!ran.stdout.contains("driver-fault"), "{}", ran.stdout);
    assert_eq!(launches_and_checked(&ran), [1, 1]);
}

#[test]
fn a_spin_lock_blames_no_driver() {
    let body = "while (atomic_cmpxchg(out, 0, 1)) ;\natomic_xchg(out + 1, atomic_add(out + 1, 0) + in[i]);\natomic_xchg(out, 0);";
    let finding = cause(&kernel(body, "oclgrind", [64, 64], ""), "--device rusticl", "spin-wait");
    assert_eq!(finding["source"]["line"], 3);

    // This loop does more than wait, so it is not taken for a wait.
    let body = body.replace("1)) ;", "1)) i += 0;");
    let finding = cause(&kernel(&body, "oclgrind", [64, 64], ""), "--device rusticl", "device-dependent-code");
    assert!(finding.to_string().contains("may depend on the order of its work-items"), "{finding:#}");
}

#[test]
fn a_built_in_function_whose_result_is_open_blames_no_driver() {
    let desk = kernel("out[i] = clamp(in[i], 40, 20);", "pocl", [64, 16], "");
    let ran = explain(&desk, "--device intel");
    assert!(ran.status < 2 && !ran.stdout.contains("\"driver-fault\""), "{}", ran.stdout);
}

#[test]
fn an_input_that_two_kernels_share_carries_no_fault_between_them() {
    let source = "kernel void first(global int *in, global int *out) { out[get_global_id(0)] = in[get_global_id(0) + 1]; }\n\
        kernel void second(global int *in, global int *out) { int unset; out[get_global_id(0)] = in[0] + unset; }";
    let desk = experiment("oclgrind", &["one-input", source]);
    assert_eq!(found(&explain(&desk, "--keep-going")), ["out-of-bounds-read:first", "uninitialised-variable:second"]);
}

#[test]
fn a_fault_hides_nothing_in_a_kernel_that_it_does_not_reach() {
    let desk =
        two_kernels("v[get_global_id(0)] = get_global_id(0) ? 0 : v[256];", "int unset; v[get_global_id(0)] = unset;");
    for options in ["--ignore out-of-bounds-read", "--keep-going"] {
        let ran = explain(&desk, options).exits(1);
        assert!(found(&ran).contains(&"uninitialised-variable:second".into()), "{}", ran.stdout);
    }
}

#[test]
fn a_harmless_sub_group_call_excuses_nothing() {
    // Intel's compiler gets other code than the rest, so no driver can be blamed either.
    let body = "out[i] = (i == 7 ? OTHER : 0) + sub_group_all(i >= 0) * 0;";
    let body = format!(
        "#ifdef cl_intel_subgroups\n#define OTHER 100\n#else\n#define OTHER 0\n#define sub_group_all(x) 1\n#endif\n{body}"
    );
    let finding = cause(&kernel(&body, "intel", [64, 16], ""), "--device pocl", "device-dependent-code");
    assert!(
        finding.to_string().contains("allows both: the compilers' macros give the devices other code"),
        "{finding:#}"
    );
}

#[test]
fn explain_and_report_name_the_same_cause() {
    let desk = Desk::with("cases/driver-miscompiles-reduction", "intel");
    let explained = cause(&desk, "--device pocl", "driver-fault");
    let reported =
        desk.cltrace("report --device pocl -o bug.zip --json --keep-source --budget 300").exits(0).first_finding();
    assert_eq!(reported["message"], explained["message"]);
}

#[test]
fn a_call_that_only_some_compilers_see_gets_its_line() {
    let body = "#ifdef cl_intel_subgroups\nout[i] = get_sub_group_size();\n#else\nout[i] = 1000;\n#endif";
    let finding = cause(&kernel(body, "pocl", [64, 64], ""), "--device intel", "device-dependent-code");
    assert_eq!(finding["source"]["line"], 4);
}
