//! Stories that no pair of real drivers gives on demand.

use super::compare::{Kind, Traced, compare};
use super::limits::{Rules, Verdict};
use super::runs::Store;
use super::sites::{Operation, Sites};
use super::story::Story;
use super::{instrument, latest_store};
use crate::source::{CompilerMacros, Unit, parse_unit};

const SOURCE: &str = "kernel void k(float x) { float y = sin(x); float z = cos(x); if (y > z) x = exp(y); }";

fn sites() -> Sites {
    let (unit, macros) = (Unit::of_text(SOURCE.as_bytes(), b""), CompilerMacros::new());
    let trees = [parse_unit(&unit, &macros, 8).unwrap()];
    let mut sites = Sites::default();
    for side in 0..2 {
        let request = instrument::Request { kernel: "k", side, has_doubles: true, is_large: false };
        instrument::instrument(&trees, &request, &mut sites);
    }
    sites
}

/// The story in which `x` is 1, with these results of the three functions, and of the comparison.
fn story(sites: &Sites, [sin, cos, exp]: [f32; 3], holds: bool) -> Story {
    let [x, sin, cos, exp] = [1.0, sin, cos, exp].map(|value| u64::from(value.to_bits()));
    let mut words = vec![x, sin, sin, x, cos, cos, sin, cos, holds.into(), holds.into()];
    if holds {
        words.extend([sin, exp, exp]);
    }
    Story::read(&(0..).zip(words).map(|(site, word)| [site, word]).collect::<Vec<_>>(), sites, true)
}

/// The code of the origin, and what was traced.
fn parting(results: [f32; 3], holds: bool) -> (String, Traced) {
    let sites = sites();
    let stories = [story(&sites, exact(), true), story(&sites, results, holds)];
    let ends = stories.each_ref().map(|story| story.events.len());
    let traced = compare(stories.each_ref(), ends, &sites, &Rules::default()).traced.unwrap();
    (sites[stories[0].events[traced.origin.moment.events[0]].site].location.text.clone(), traced)
}

fn exact() -> [f32; 3] {
    [1f32.sin(), 1f32.cos(), 1f32.sin().exp()]
}

#[test]
fn both_devices_share_the_sites_of_the_same_code() {
    let sites = sites();
    assert!((0..13).all(|site| sites.is_on_both(site)) && sites.get(13).is_none());
    assert_eq!(sites[9].operation, Operation::Branch);
}

#[test]
fn the_origin_is_the_difference_that_reaches_the_result() {
    let [sin, cos, exp] = exact();
    let (code, traced) = parting([sin, cos.next_up(), exp.next_up()], true);
    assert_eq!(code, "exp(y)");
    assert!(matches!(traced.origin.kind, Kind::Operation(Verdict::Rounding(_))));
}

#[test]
fn an_error_is_found_behind_rounding() {
    let [sin, cos, exp] = exact();
    let (code, traced) = parting([sin.next_up(), cos, exp + 0.001], true);
    assert_eq!(code, "exp(y)");
    assert!(matches!(traced.origin.kind, Kind::Operation(Verdict::Forbidden(_))));
    assert!(traced.earlier_rounding.is_some());
}

#[test]
fn a_small_difference_that_turns_a_branch_has_both_places() {
    let [sin, cos, exp] = exact();
    let (code, traced) = parting([sin.next_up(), cos, exp], false);
    assert_eq!(code, "sin(x)");
    assert_eq!(traced.turn.unwrap().events, [8, 8]);
    assert_eq!(traced.branch.unwrap().events, [9, 9]);
}

#[test]
fn a_damaged_log_gives_a_story_that_is_not_whole() {
    let story = Story::read(&[[0, 0], [999, 0], [1, 0]], &sites(), true);
    assert!(story.events.len() == 1 && !story.is_whole);
}

#[test]
fn a_load_sees_the_last_store_before_its_barrier() {
    let store = |item, barriers, value| Store { item, barriers, value };
    let stores =
        [vec![store(1, 0, 5), store(2, 1, 6), store(3, 1, 7), store(4, 2, 8)], vec![store(2, 1, 6), store(3, 1, 9)]];
    let writer = |before| latest_store(&stores, before).map(|store| store.item);
    assert_eq!([writer(None), writer(Some(2)), writer(Some(1)), writer(Some(0))], [4, 3, 1, 1].map(Some));
}
