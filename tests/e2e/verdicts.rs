//! "No difference" is said only of results that are the same but for what can be excused.

use crate::harness::*;

/// Captures kernels of tests/programs/compare.c.
fn captured(driver: &str, kernels: &str) -> Desk {
    let desk = Desk::new();
    capture(&desk, driver, "app.cltrace", kernels);
    desk
}

fn capture(desk: &Desk, driver: &str, trace: &str, kernels: &str) {
    let mut command = desk.command(driver, CLTRACE);
    // glibc then hands out memory that is not zero, and not what a replay gets.
    command.env("MALLOC_PERTURB_", "7").args(["capture", "-o", trace, "--"]);
    Ran::of(command.arg(build("tests/programs/compare.c", &[])).args(kernels.split(' '))).exits(0);
}

/// Runs cltrace on a machine that has PoCL and not Intel's driver.
fn without_intel(desk: &Desk, line: &str) -> Ran {
    Ran::of(desk.command("pocl", CLTRACE).args(line.split(' ')))
}

/// Exports the trace as C, and runs that on one driver.
fn run_as_c(desk: &Desk, trace: &str, driver: &str) -> Ran {
    desk.cltrace(&format!("export {trace} --format c -o test")).exits(0);
    let make = Ran::of(desk.command(driver, "make").args(["-C", "test"])).exits(0);
    assert!(!make.stderr.contains("warning"), "{}", make.stderr);
    Ran::of(&mut desk.command(driver, desk.path("test/repro")))
}

#[test]
fn a_struct_of_integers_is_compared_exactly() {
    let desk = captured("intel", "pixels");
    let ran = desk.cltrace("replay -d pocl").exits(1);
    ran.prints("4096 of 16384 fields of `Pixel` differ").prints("[0].r recorded 200, replayed 0");
    run_as_c(&desk, "app.cltrace", "pocl").exits(1).prints("got 0, expected 200");
}

#[test]
fn each_field_of_a_struct_has_its_own_type_and_padding_has_none() {
    let desk = captured("pocl", "bodies");
    let excused = desk.cltrace("replay -d intel --json").exits(0).json()["excused"].clone();
    assert_eq!(excused["rounded_values"], 2000 * 6);
    assert_eq!(excused["padding_bytes"], 2000 * (80 - 42));
    let ran = desk.cltrace("replay -d intel --build-options=-DPLANT=1").exits(1);
    ran.prints(": 1 of ").prints("[1999].id recorded 1065353216, replayed 1065353217");
    desk.cltrace("replay -d intel --exact").exits(1).prints("[0].packed[1].mass recorded");
    run_as_c(&desk, "app.cltrace", "intel").exits(0);
}

#[test]
fn large_neighbours_excuse_nothing() {
    let desk = captured("intel", "sentinels");
    desk.cltrace("replay -d pocl").exits(1).prints("1024 of 4096 float values differ");
    run_as_c(&desk, "app.cltrace", "pocl").exits(1).prints("1024 of 4096 values");

    let desk = captured("intel", "beside_large");
    desk.cltrace("replay -d pocl").exits(1).prints("1 of 4096 float values differs").prints("[77] recorded 2.0");
}

#[test]
fn an_imprecise_function_is_no_rounding() {
    let desk = captured("pocl", "imprecise");
    desk.cltrace("replay -d intel").exits(1).prints("data-differs");
}

#[test]
fn sums_that_cancel_are_excused_and_a_wrong_one_among_them_is_not() {
    let desk = captured("pocl", "sums");
    capture(&desk, "intel", "intel.cltrace", "sums");
    for line in ["replay app.cltrace -d intel --json", "diff app.cltrace intel.cltrace --json"] {
        let excused = desk.cltrace(line).exits(0).json()["excused"].clone();
        assert!(excused["cancelled_values"].as_u64() > Some(0), "{excused}");
    }
    run_as_c(&desk, "app.cltrace", "intel").exits(0);
    let ran = desk.cltrace("replay app.cltrace -d intel --build-options=-DPLANT=1").exits(1);
    ran.prints("1 of 4096 float values differs").prints("[77]");
}

#[test]
fn cancellation_is_seen_where_most_floats_are_equal() {
    let desk = captured("pocl", "gelu");
    let mut replay = desk.command("pocl", CLTRACE);
    Ran::of(replay.args(["replay", "--build-options=-DOTHER=1"])).exits(0).prints("carried the rounding");
}

#[test]
fn the_rounding_of_one_lane_excuses_nothing_in_another() {
    captured("pocl", "small_lane").cltrace("replay -d intel").exits(1).prints("1 of 16384 float4 values differs");
}

#[test]
fn a_later_kernel_does_not_turn_integers_into_padding_or_floats() {
    for later in ["headers", "first_floats", "reads_headers"] {
        let desk = captured("pocl", &format!("counts {later}"));
        desk.cltrace("replay -d oclgrind").exits(1).prints("data-differs");
        if later != "first_floats" {
            run_as_c(&desk, "app.cltrace", "oclgrind").exits(1);
        }
    }
}

#[test]
fn integers_behind_a_float_pointer_are_not_taken_for_denormals() {
    for kernel in ["cast_counts", "relabelled_counts"] {
        captured("oclgrind", kernel).cltrace("replay -d rusticl").exits(1).prints("4095 of 4096");
    }
}

#[test]
fn a_run_that_reads_no_result_is_said_to() {
    let desk = Desk::new();
    desk.capture("oclgrind", "", sample("cases/host-ptr-read-without-map"), &[]).exits(0);
    desk.cltrace("replay").exits(0).prints("no data was compared");
}

#[test]
fn a_sum_that_cancels_wholly_is_excused_by_an_experiment() {
    let desk = captured("pocl", "zeros");
    desk.cltrace("replay -d intel -o kept.cltrace").exits(0).prints("carried the rounding of larger terms");
    desk.cltrace("diff app.cltrace kept.cltrace").exits(0).prints("excused: ");
    desk.cltrace("diff app.cltrace kept.cltrace --ulp 1000").exits(1);
    let ran = desk.cltrace("replay -d intel --build-options=-DPLANT=1").exits(1);
    ran.prints("1 of 4096 float values differs").prints("[80]");

    capture(&desk, "intel", "intel.cltrace", "zeros");
    desk.cltrace("diff app.cltrace intel.cltrace").exits(1).prints("`cltrace replay` tests whether");
}

#[test]
fn bytes_that_only_one_run_writes_are_a_difference() {
    let desk = captured("pocl", "half_written");
    for other in ["-d intel", "-d pocl --build-options=-DOTHER=1"] {
        let ran = desk.cltrace(&format!("replay {other} -o kept.cltrace")).exits(1);
        ran.prints("the replayed run leaves 8192 bytes unwritten that the recorded run writes");
        desk.cltrace("diff app.cltrace kept.cltrace").exits(1);
    }
    let desk = captured("intel", "half_written");
    desk.cltrace("replay -d pocl").exits(1).prints("2048 of 4096 int values differ");
}

#[test]
fn a_report_shows_bytes_that_the_failing_device_leaves_unwritten() {
    let desk = captured("pocl", "half_written");
    desk.cltrace("report -d intel --keep-source -o bug.zip").exits(0);
    desk.cltrace("replay bug.zip -d pocl").exits(0);
    desk.cltrace("replay bug.zip -d intel").exits(1).prints("half_written");
}

#[test]
fn bytes_that_neither_run_writes_are_counted() {
    let desk = captured("pocl", "every_other");
    for line in ["replay -d intel -o kept.cltrace", "diff app.cltrace kept.cltrace"] {
        desk.cltrace(line).exits(0).prints("note[unwritten]").prints("excused: 16384 bytes that neither run wrote");
    }
    let table = desk.cltrace("replay -d pocl -d oclgrind --json").exits(0).json();
    assert_eq!(table["devices"][1]["excused"]["unwritten_bytes"], 16384);
}

#[test]
fn without_the_recorded_device_unwritten_bytes_are_left_out_and_said_to_be() {
    let desk = captured("pocl", "every_other");
    for line in ["replay -d intel -o kept.cltrace --json", "diff app.cltrace kept.cltrace --json"] {
        // With another limit, PoCL may pick other work-groups, and so cannot stand for the recorded run.
        let mut cltrace = desk.command("all", CLTRACE);
        let json = Ran::of(cltrace.env("POCL_MAX_WORK_GROUP_SIZE", "128").args(line.split(' '))).exits(0).json();
        assert_eq!(json["notes"][0]["kind"], "not-compared");
        assert_eq!(
            (&json["excused"]["left_out_bytes"], &json["excused"]["unwritten_bytes"]),
            (&16384.into(), &0.into())
        );
    }
}

#[test]
fn a_result_of_which_nothing_was_compared_is_never_the_same() {
    let desk = captured("intel", "never_written");
    for line in ["replay -d pocl -o kept.cltrace", "diff app.cltrace kept.cltrace"] {
        without_intel(&desk, line).exits(2).prints("1 result could not be compared");
    }
    desk.cltrace("replay -d pocl").exits(1);

    let desk = captured("pocl", "never_written");
    desk.cltrace("replay").exits(2).prints("neither run wrote a byte");
}

#[test]
fn counts_in_the_wrong_bins_are_no_free_order() {
    let desk = captured("pocl", "bins");
    desk.cltrace("replay --build-options=-DOTHER=1").exits(1).prints("16 of 4096 int values differ");
    desk.cltrace("explain -d intel --budget 600").exits(1);
}

#[test]
fn what_follows_from_an_append_in_another_order_is_not_called_the_same() {
    let desk = captured("pocl", "append");
    desk.cltrace("replay -d intel").exits(0).prints("values in another order");
    let desk = captured("pocl", "append weigh");
    desk.cltrace("replay --build-options=-DOTHER=1").exits(2).prints("1 result could not be judged");
}

#[test]
fn an_ignored_finding_is_counted() {
    let desk = captured("intel", "pixels");
    desk.cltrace("replay -d pocl --ignore data-differs").exits(0).prints("1 finding ignored");
}

#[test]
fn stores_into_device_usm_reach_every_replay() {
    let desk = Desk::new();
    desk.capture("intel", "", sample("hazards/shared"), &["stores_into_device_usm"]).exits(0).prints("ok");
    for driver in ["intel", "pocl"] {
        let json = desk.cltrace(&format!("replay -d {driver} --json")).exits(0).json();
        assert_eq!((&json["results"], &json["excused"]["unwritten_bytes"]), (&3.into(), &0.into()), "{json}");
    }
    desk.cltrace("check").exits(0);
    run_as_c(&desk, "app.cltrace", "intel").exits(0);
}
