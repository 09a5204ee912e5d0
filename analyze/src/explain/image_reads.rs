//! Makes the reads of images that no sampler keeps in range give the nearest pixel, and then the border's
//! colour. Results that change were read from outside an image, which neither Oclgrind nor a guard band sees.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::effect::Effect;
use super::outline::Launch;
use super::{oclgrind, words};
use crate::{Finding, Result};

const READS: [&str; 3] = ["read_imagef", "read_imagei", "read_imageui"];

pub fn vary(case: &mut Case) -> Result<()> {
    if case.one_of_each_kernel(|launch| read_in(launch).is_some()).next().is_none() || !may_stray(case) {
        return Ok(());
    }
    let (device, base) = oclgrind::quick_stand_in(case).unwrap_or_else(|| (case.device, case.baseline()));
    case.lab.begin("two values for the pixels outside images", &[device]);
    let settings = ["CLK_ADDRESS_CLAMP", "CLK_ADDRESS_CLAMP_TO_EDGE"]
        .map(|mode| Settings { source_prefix: addressing(mode), ..base.clone() });
    let effect = case.effect(device, settings.each_ref(), &[])?;
    case.lab.end(effect.outcome());
    let Effect::Changes { launch, evidence } = effect else { return Ok(()) };
    let finding = launch
        .finding("out-of-bounds-read", "certain", "reads outside an image, with CLK_ADDRESS_NONE or no sampler")
        .detail(format!("what lies outside the image changes {evidence}"))
        .hint("clamp the coordinates, or read with a sampler that has CLK_ADDRESS_CLAMP_TO_EDGE");
    case.solve(Finding { source: read_in(launch).and_then(|read| launch.line_with(read)), ..finding });
    Ok(())
}

fn read_in(launch: &Launch) -> Option<&'static str> {
    READS.into_iter().find(|read| words::mentions(&launch.text, |word| word == *read))
}

fn may_stray(case: &Case) -> bool {
    case.outline.sources.values().any(|source| words::mentions(&source.text(), |word| word == "CLK_ADDRESS_NONE"))
        || case.one_of_each_kernel(|launch| reads_without_sampler(&launch.text)).next().is_some()
}

fn reads_without_sampler(text: &str) -> bool {
    let tokens = words::tokens(text);
    let commas = |start: usize| {
        let depths = tokens[start..].iter().scan(0, |depth, &(_, token)| {
            *depth += i64::from(token == "(") - i64::from(token == ")");
            (*depth > 0).then_some((*depth, token))
        });
        depths.filter(|&found| found == (1, ",")).count()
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
