//! Makes the reads of images that no sampler keeps in range give the nearest pixel, and then the border's
//! colour. Results that change were read from outside an image, which neither Oclgrind nor a guard band sees.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::effect::{self, Effect, Variation};
use super::experiment::Verdict;
use crate::source::words;
use crate::trace::outline::Launch;
use crate::{Finding, Result};

const READS: [&str; 3] = ["read_imagef", "read_imagei", "read_imageui"];

pub fn vary(case: &Case) -> Result<Verdict> {
    let nothing = || case.lack_of_source().map_or(Verdict::RuledOut, Verdict::NotRun);
    if case.one_of_each_kernel(|launch| read_in(launch).is_some()).is_empty() || !may_stray(case) {
        return Ok(nothing());
    }
    let (device, base) = case.quick_stand_in().unwrap_or_else(|| (case.device, case.baseline()));
    let modes = ["CLK_ADDRESS_CLAMP", "CLK_ADDRESS_CLAMP_TO_EDGE"];
    let settings = modes.map(|mode| Settings { source_prefix: addressing(mode), ..base.clone() });
    let name = "two values for the pixels outside images";
    let kind = "out-of-bounds-read";
    match effect::of(case, &Variation { name, kind, device, settings, kept: &[] })? {
        Effect::Nothing => Ok(nothing()),
        Effect::Unknown(reason) => Ok(Verdict::not_run(reason)),
        Effect::Changes { launch, evidence } => {
            let finding = launch
                .finding(kind, "certain", "reads outside an image, with CLK_ADDRESS_NONE or no sampler")
                .detail(format!("what lies outside the image changes {evidence}"))
                .hint("clamp the coordinates, or read with a sampler that has CLK_ADDRESS_CLAMP_TO_EDGE");
            Ok(Verdict::found(Finding { source: read_in(launch).and_then(|read| launch.line_with(read)), ..finding }))
        }
    }
}

fn read_in(launch: &Launch) -> Option<&'static str> {
    READS.into_iter().find(|read| words::mentions(&launch.text, |word| word == *read))
}

fn may_stray(case: &Case) -> bool {
    case.outline.sources.values().any(|source| words::mentions(&source.text(), |word| word == "CLK_ADDRESS_NONE"))
        || !case.one_of_each_kernel(|launch| reads_without_sampler(&launch.text)).is_empty()
}

fn reads_without_sampler(text: &str) -> bool {
    let tokens = words::tokens(text);
    let commas = |start: usize| {
        let mut depth = 0;
        let mut commas = 0;
        for &(_, token) in &tokens[start..] {
            depth += i64::from(token == "(") - i64::from(token == ")");
            if depth <= 0 {
                break;
            }
            commas += usize::from(depth == 1 && token == ",");
        }
        commas
    };
    (0..tokens.len()).filter(|&at| READS.contains(&tokens[at].1)).take(1000).any(|at| commas(at + 1) == 1)
}

/// A driver that has made macros of the functions keeps them.
fn addressing(mode: &str) -> String {
    let with_sampler = |read| {
        format!(
            "#ifndef {read}\n#define cltrace_{read}(image, at) ({read})(image, cltrace_sampler, at)\n\
             #define {read}(...) cltrace_pick(__VA_ARGS__, ({read}), cltrace_{read}, )(__VA_ARGS__)\n#endif\n"
        )
    };
    format!(
        "#undef CLK_ADDRESS_NONE\n#define CLK_ADDRESS_NONE {mode}\n#define cltrace_pick(a, b, c, d, ...) d\n\
         __constant sampler_t cltrace_sampler = {mode} | CLK_FILTER_NEAREST | CLK_NORMALIZED_COORDS_FALSE;\n{}",
        READS.map(with_sampler).concat()
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_read_without_a_sampler_has_two_arguments() {
        assert!(super::reads_without_sampler("read_imagef(a, (int2)(x, y))"));
        assert!(!super::reads_without_sampler("f(read_imagef(a, s, (int2)(x, y)), 1)"));
    }
}
