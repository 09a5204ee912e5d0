use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::source_with_checks;
use crate::source::Unit;

const KERNELS: &str = include_str!("../../../tests/kernels/correct.cl");

fn with_checks(source: &str) -> Result<String, String> {
    source_with_checks(&Unit::of_text(source.as_bytes(), b""))
}

#[test]
fn a_source_that_cannot_be_read_says_where() {
    let reason = with_checks("kernel void k(global int *p) {\n p[0] = ; }").unwrap_err();
    assert!(reason.contains("line 2"), "{reason}");
}

#[test]
fn nesting_makes_the_checks_grow_only_in_proportion() {
    for (before, after) in [("p[", "]"), ("(n ? p[0] : ", ")"), ("min(1, ", ")"), ("(p[1] += ", ")"), ("(n && ", ")")] {
        let size = |depth: usize| {
            let nested = format!("{}p[0]{}", before.repeat(depth), after.repeat(depth));
            with_checks(&format!("kernel void k(global int *p, int n) {{ p[0] = {nested}; }}")).unwrap().len()
        };
        assert!(size(60) < 3 * size(30), "{before}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_kernels_get_checks_or_a_reason(swaps in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 1..3)) {
        let mut words: Vec<&str> = KERNELS.split(' ').collect();
        for [a, b] in swaps {
            let [a, b] = [a, b].map(|index| index.index(words.len()));
            words[a] = words[b];
        }
        match with_checks(&words.join(" ")) {
            Ok(source) => prop_assert!(source.contains("clt_begin(clt_c")),
            Err(reason) => prop_assert!(reason.contains("line"), "{}", reason),
        }
    }
}
