//! `inspect`: the values that a replay recomputes.

use serde_json::json;

use crate::harness::*;

/// In `simulation`, the launch of `smooth` in step 2.
pub const BAD_LAUNCH: u64 = 27;

/// A heat bar of 256 elements over 30 steps. One work-item divides zero by zero in step 2.
pub fn simulation(driver: &str) -> Desk {
    let desk = Desk::new();
    desk.capture(driver, "", build("tests/programs/simulation.c", &[]), &["30", "256", "2"]).exits(0);
    desk
}

#[test]
fn the_overview_has_kernels_typed_memory_and_folded_loops_without_a_driver() {
    let desk = simulation("pocl");
    let ran = Ran::of(desk.without_drivers().arg("inspect")).exits(0).prints("3 times:").prints("10 times:");
    ran.prints("Probe");
    let overview = desk.cltrace("inspect --json").json();
    let launches: Vec<_> =
        overview["kernels"].as_array().unwrap().iter().map(|row| json!([row["kernel"], row["launches"]])).collect();
    assert_eq!(json!(launches), json!([["smooth", 30], ["settle", 30], ["measure", 3]]));
    desk.cltrace("dump").exits(0).prints("[out: 8 bytes of mem3] {1, 11.5}");
}

#[test]
fn a_launch_shows_its_arguments_before_and_after_and_names_the_device() {
    let desk = simulation("pocl");
    let launch = desk.cltrace("inspect --kernel smooth --argument out --slice 4..6 -d intel --json").exits(0).json();
    let out = &launch["arguments"][0];
    assert_eq!((&out["writes"], &out["values"]["slice"]["after"]), (&true.into(), &json!(["5.5", "5.5"])));
    assert_eq!(out["values"]["after"][0]["mean"], 127.5);
    assert_eq!(out["values"]["was_unwritten"], true);
    assert!(launch["device"].as_str().unwrap().contains("intel"));
    desk.cltrace(&format!("inspect --call {BAD_LAUNCH}")).exits(0).prints("2 NaN from [69] on").prints("int step = 2");
    desk.cltrace("inspect --kernel measure --argument probe").exits(0).prints("{.steps = 1, .peak = 11.5}");
    desk.cltrace("inspect --kernel smooth --argument absent").exits(2).says("it has in, out, step, bad_step");
    desk.cltrace("inspect --object mem2").exits(0).prints("2 NaN").prints("recomputed on");
}

#[test]
fn the_first_nan_is_traced_to_its_line_through_local_memory_on_every_driver() {
    let desk = simulation("pocl");
    for driver in DRIVERS {
        let finding = desk.cltrace(&format!("inspect --find nan -d {driver} --json")).exits(1).first_finding();
        assert_eq!((&finding["kind"], &finding["call"]), (&"first-nan".into(), &BAD_LAUNCH.into()), "{finding}");
        assert_eq!(finding["source"]["line"], 3, "{finding}");
        assert!(finding["details"][0].as_str().unwrap().contains("work-item (70)"), "{finding}");
    }
    desk.cltrace(&format!("inspect --find nan --from {}", BAD_LAUNCH + 1)).exits(0).prints("no kernel stores a NaN");
}

#[test]
fn an_infinity_is_found_where_it_overflows() {
    let body = "float big = in[i] * 1e30f;\nfloat square = i == 3 ? big * big : 0;\n((global float *)out)[i] = square;";
    let finding =
        crate::explain::kernel(body, "pocl", [8, 0], "").cltrace("inspect --find inf --json").exits(1).first_finding();
    assert_eq!((&finding["kind"], &finding["source"]["line"]), (&"first-infinity".into(), &4.into()));
}

#[test]
fn a_work_item_is_told_line_by_line() {
    let desk = simulation("pocl");
    let item = |id: u32| desk.cltrace(&format!("inspect --call {BAD_LAUNCH} --item {id}"));
    item(70).exits(0).prints("l = 6").prints("weight = 0.0").prints("out[70] = NaN");
    item(256).exits(2).says("256");

    let desk = crate::explain::kernel(
        "int sum = 0;\nfor (int n = 0; n < 15000; n++)\nsum += n;\nout[i] = sum;",
        "pocl",
        [2, 0],
        "",
    );
    desk.cltrace("inspect --kernel k --item 1").exits(0).prints("lines are left out").prints("out[1] = 112492500");
}

#[test]
fn a_nan_is_found_in_a_union_in_an_integer_and_in_a_second_result() {
    let start = "global float *sums = (global float *)out;\nfloat root = sqrt(in[i] - 1.0f);\n";
    for store in [
        "typedef union { struct { float x, y; }; float v[2]; } Pair; Pair pair; pair.x = pair.y = root; ((global Pair *)out)[i / 2] = pair;",
        "union { uint bits; float number; } sum; sum.number = root + 1; atomic_cmpxchg((global uint *)sums + i, 0, sum.bits);",
        "out[i] = as_int(root);",
        "modf(root, sums + i);",
    ] {
        let desk = crate::explain::kernel(&format!("{start}{store}"), "intel", [8, 0], "");
        let finding = desk.cltrace("inspect --find nan --json").exits(1).first_finding();
        assert!(finding["source"]["text"].as_str().unwrap().contains("sqrt"), "{store}: {finding}");
    }
}

#[test]
fn large_integers_and_small_doubles_keep_their_values() {
    let desk = crate::explain::kernel("atomic_inc(out + 7);", "intel", [8, 0], "");
    desk.cltrace("inspect --kernel k --item 0").exits(0).prints("out[7] = atomic_inc(…)");
    let desk =
        crate::explain::kernel("if (i < 4) ((global long *)out)[i] = 1767000000000000000 + i;", "intel", [8, 0], "");
    let out_as = |name: &str| desk.cltrace(&format!("inspect --kernel k --argument out --as {name}"));
    out_as("long").exits(0).prints("1767000000000000000 to 1767000000000000003");
    out_as("double").exits(0).prints("mean 1.518140e-190");
    out_as("double16").exits(2).says("smaller than one double16");
    desk.cltrace("inspect --find nan --from 9999").exits(2).says("no call 9999");
}
