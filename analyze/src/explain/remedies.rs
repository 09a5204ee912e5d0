//! Freedoms that a driver has, and how to take each away. Where two devices agree without one, it is
//! the reason why they differed.

use cltrace_proto::options;
use cltrace_proto::schema::Settings;

use super::case::Case;
use crate::source::{Uses, words};
use crate::trace::outline::Launch;
use crate::{Finding, Result};
use rustc_hash::FxHashSet;

#[derive(Clone, Default)]
pub struct Remedy {
    pub kind: &'static str,
    /// The experiment, to follow "with".
    pub change: String,
    /// Goes on from the kernel's name.
    cause: String,
    hint: &'static str,
    /// The built-in functions that it is about.
    words: Vec<String>,
    prefix: String,
    removed_options: Vec<String>,
}

const FAST_OPTIONS: [&str; 6] = [
    "-cl-fast-relaxed-math",
    "-cl-unsafe-math-optimizations",
    "-cl-finite-math-only",
    "-cl-no-signed-zeros",
    "-cl-mad-enable",
    "-cl-denorms-are-zero",
];

/// Those that bear on these launches, the most specific first.
pub fn applicable(case: &Case, launches: &[&Launch], devices: &[usize]) -> Result<Vec<Remedy>> {
    let mut kernels = FxHashSet::default();
    let mut uses = Uses::default();
    let mut options = Vec::new();
    for launch in launches.iter().filter(|launch| kernels.insert((launch.kernel.program, &launch.kernel.name))) {
        uses.merge(&case.uses(launch, devices)?);
        let source = case.outline.sources.get(&launch.kernel.program);
        options.extend(source.iter().flat_map(|source| options::parse(&source.options)));
    }
    if launches.iter().all(|launch| case.freedoms(launch).is_some_and(|freedoms| !freedoms.uses_floats)) {
        return Ok(Vec::new());
    }
    let remedies = [precise_functions(&uses), exact_options(&options), no_ties(&uses), no_contraction(&uses)];
    Ok(remedies.into_iter().flatten().collect())
}

/// Redefines built-in functions. Some drivers have made macros of them already.
fn redefining(uses: &Uses, replacement: impl Fn(&str) -> Option<String>) -> Option<Remedy> {
    let words = uses.names(|name| replacement(name).is_some());
    let define = |word: &String| Some(format!("#undef {word}\n#define {word}{}\n", replacement(word)?));
    let prefix = words.iter().filter_map(define).collect();
    if words.is_empty() { None } else { Some(Remedy { words, prefix, ..Remedy::default() }) }
}

fn precise_functions(uses: &Uses) -> Option<Remedy> {
    let precise = |word: &str| match word
        .strip_prefix("native_")
        .or(word.strip_prefix("half_"))
        .or(word.strip_prefix("fast_"))?
    {
        "divide" => Some("(a, b) ((a) / (b))".into()),
        "recip" => Some("(a) (1.0f / (a))".into()),
        name @ ("cos" | "exp" | "exp2" | "exp10" | "log" | "log2" | "log10" | "powr" | "rsqrt" | "sin" | "sqrt"
        | "tan" | "length" | "distance" | "normalize") => Some(format!(" {name}")),
        _ => None,
    };
    Some(Remedy {
        kind: "native-precision",
        change: "precise functions for the native_, half_ and fast_ ones".into(),
        cause: "relies on functions whose precision and range are left to the implementation".into(),
        hint: "use the functions without the prefix where the result matters",
        ..redefining(uses, precise)?
    })
}

fn exact_options(options: &[Vec<u8>]) -> Option<Remedy> {
    let used: Vec<String> = FAST_OPTIONS
        .into_iter()
        .filter(|fast| options.iter().any(|option| option == fast.as_bytes()))
        .map(Into::into)
        .collect();
    let named = words::list(used.clone());
    if used.is_empty() {
        return None;
    }
    Some(Remedy {
        kind: "fast-math",
        change: format!("{named} removed"),
        cause: format!("relies on exact floating-point rules, which {named} lets the compiler break"),
        hint: "build this kernel without the option",
        removed_options: used,
        ..Remedy::default()
    })
}

/// An average of pixels often lies just half way between two, where its last digit picks the result.
fn no_ties(uses: &Uses) -> Option<Remedy> {
    const NUDGED: &str = "static void cltrace_write(__write_only image2d_t image, int2 at, float4 value) { write_imagef(image, at, value + 0x1p-20f); }\n";
    let renamed = redefining(uses, |word| if word == "write_imagef" { Some(" cltrace_write".into()) } else { None })?;
    Some(Remedy {
        kind: "rounding-tie",
        change: "a millionth added to each pixel that is written".into(),
        cause: "writes values half way between two steps of its image, which drivers may round either way".into(),
        hint: "neither driver is wrong: allow a difference of one step, or round in the kernel with a small bias",
        prefix: format!("{NUDGED}{}", renamed.prefix),
        ..renamed
    })
}

fn no_contraction(uses: &Uses) -> Option<Remedy> {
    let mad = redefining(uses, |word| if word == "mad" { Some("(a, b, c) ((a) * (b) + (c))".into()) } else { None })
        .unwrap_or_default();
    if !uses.floats {
        return None;
    }
    Some(Remedy {
        kind: "fp-contraction",
        change: "contraction off".into(),
        cause: "depends on whether a*b + c is contracted into one fused multiply-add (FMA), which rounds once".into(),
        hint: "add `#pragma OPENCL FP_CONTRACT OFF`, call fma() where you want it, or compare with a tolerance",
        prefix: format!("#pragma OPENCL FP_CONTRACT OFF\n{}", mad.prefix),
        ..mad
    })
}

impl Remedy {
    /// All at once, where there are several.
    pub fn combined(parts: &[Self]) -> Option<Self> {
        if parts.len() < 2 {
            return None;
        }
        Some(Self {
            change: words::list(parts.iter().map(|part| part.change.clone()).collect()),
            prefix: parts.iter().map(|part| part.prefix.as_str()).collect(),
            removed_options: parts.iter().flat_map(|part| part.removed_options.clone()).collect(),
            ..parts[0].clone()
        })
    }

    pub fn apply(&self, settings: Settings) -> Settings {
        Settings { source_prefix: self.prefix.clone(), remove_options: self.removed_options.clone(), ..settings }
    }

    pub fn finding(&self, launch: &Launch, confidence: &'static str) -> Finding {
        let is_named = |name: &str| self.words.iter().any(|known| known == name);
        let used = launch.uses.names(is_named);
        let source = launch.uses.line(is_named);
        let cause = if used.is_empty() { self.cause.clone() } else { format!("{}: {}", self.cause, words::list(used)) };
        Finding { source, ..launch.finding(self.kind, confidence, cause).hint(self.hint) }
    }
}
