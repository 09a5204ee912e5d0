//! `explain` names the statement at which two devices part.

use crate::explain::{explain, kernel};
use crate::harness::*;

fn parting(desk: &Desk, device: &str) -> Json {
    let ran = explain(desk, &format!("--device {device}"));
    let parting = ran.json()["partings"][0].clone();
    assert!(parting["start"].is_object(), "{}", ran.stdout);
    parting
}

#[test]
fn a_conversion_is_named_through_its_macro_with_its_operand_and_both_results() {
    let body = "#define BYTE(x) ((uint)(x))\nfloat level = in[i] * 2.0f;\nout[i] = i == 5 ? BYTE(level * 1e10f) : 0;";
    let parting = parting(&kernel(body, "intel", [64, 0], ""), "oclgrind");
    let start = &parting["start"];
    assert_eq!((&start["source"]["line"], &start["work_item"]), (&5.into(), &"work-item (5)".into()), "{parting}");
    assert_eq!((&start["macro_name"], &start["macro_source"]["line"]), (&"BYTE".into(), &3.into()), "{parting}");
    assert_eq!(start["operands"][0]["values"][0], start["operands"][0]["values"][1]);
    assert_ne!(start["results"][0], start["results"][1]);
    assert_eq!(parting["allowed"], true);
}

#[test]
fn a_value_is_followed_into_the_work_item_that_stored_it() {
    let body = "local int tile[64];\ntile[i] = i == 9 ? native_sin(in[i] * 1e5f) * 1e6f : 0;\n\
                barrier(CLK_LOCAL_MEM_FENCE);\nout[i] = tile[63 - i];";
    let parting = parting(&kernel(body, "intel", [64, 64], ""), "oclgrind");
    assert_eq!(parting["loads"][0]["work_item"], "work-item (54)", "{parting}");
    assert_eq!(
        (&parting["start"]["work_item"], &parting["start"]["source"]["line"]),
        (&"work-item (9)".into(), &4.into())
    );
    assert!(parting["start"]["code"].as_str().unwrap().starts_with("native_sin"));
}

#[test]
fn a_loop_that_a_driver_ends_early_is_a_branch_that_the_specification_forbids() {
    let parting = parting(&Desk::with("cases/driver-cuts-long-loop", "intel"), "rusticl");
    assert_eq!((&parting["start"]["source"]["line"], &parting["allowed"]), (&6.into(), &false.into()), "{parting}");
}

#[test]
fn a_forbidden_branch_blames_the_driver_even_where_floats_may_differ() {
    let body =
        "float x = in[i] / 3.0f;\nint n = 0;\nwhile (n < 100000 + in[i])\nn += 1 + in[0];\nout[i] = n + (x < 0);";
    crate::explain::cause(&kernel(body, "intel", [4, 0], ""), "--device rusticl", "driver-fault");
}
