//! `profile`. No test depends on how long anything takes.

use crate::values::simulation;

#[test]
fn devices_stand_side_by_side_with_counts_and_times() {
    let desk = simulation("pocl");
    let profile = desk.cltrace("profile -d pocl -d rusticl --repeat 2 --json").exits(0).json();
    for device in profile["devices"].as_array().unwrap() {
        let kernels = device["kernels"].as_array().unwrap();
        let smooth = kernels.iter().find(|row| row["kernel"] == "smooth").unwrap();
        assert_eq!((kernels.len(), &smooth["launches"]), (3, &30.into()), "{device}");
        assert!(smooth["seconds"].as_f64().unwrap() > 0.0, "{device}");
        assert_eq!(device["transfers"][0]["bytes"], 3 * 8 + 256 * 4, "{device}");
    }
    desk.cltrace("profile -d pocl -d intel --repeat 1").exits(0).prints("×").prints("the host waits in");
}

#[test]
fn one_launch_is_looped_for_an_outside_profiler() {
    let desk = simulation("intel");
    let looped = desk.cltrace("profile --kernel settle --repeat 7 --json").exits(0).json()["devices"][0].clone();
    assert_eq!((&looped["repeats"], &looped["kernels"][0]["kernel"]), (&7.into(), &"settle".into()));
}
