//! Reads the file of accepted results. docs/test.md describes it.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use cltrace_analyze::diff::{Options, Tolerances};
use serde::Deserialize;
use serde_spanned::Spanned;
use wildmatch::WildMatch;

use super::Test;
use crate::print::remark;

#[derive(Default)]
pub struct Expectations {
    pub path: PathBuf,
    pub text: String,
    pub cases: Vec<Case>,
    /// Traces are named from here.
    folder: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    case: Vec<Spanned<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub trace: Option<String>,
    pub device: Option<String>,
    pub kernel: Option<String>,
    pub expect: Option<Expect>,
    #[serde(default)]
    findings: Vec<Pattern>,
    #[serde(default)]
    ignore: Vec<Pattern>,
    ulp: Option<u64>,
    exact: Option<bool>,
    reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Expect {
    /// Without an entry: a pass, or a skip for a feature that the device lacks.
    #[default]
    #[serde(skip)]
    Nothing,
    Pass,
    Fail,
    Flaky,
    Skip,
}

/// `KIND` or `KIND:KERNEL`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(String);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        crate::ignore::parse(&text).map(Self).map_err(|error| format!("`{text}`: {error}"))
    }
}

/// What holds for one trace on one device.
#[derive(Clone, Default)]
pub struct Expected {
    pub expect: Expect,
    /// The findings that a known failure may have. With none, any.
    pub findings: Vec<String>,
    pub reason: Option<String>,
    pub ignore: Vec<String>,
    pub tolerances: Tolerances,
}

impl Case {
    pub fn applies_to(&self, trace: &str, device: &str) -> bool {
        let matches = |pattern: &Option<String>, name| {
            pattern.as_ref().is_none_or(|pattern| WildMatch::new(pattern).matches(name))
        };
        matches(&self.trace, trace) && matches(&self.device, device)
    }

    /// Whether it is for this very trace and device, and all their kernels.
    pub fn is_only_for(&self, trace: &str, device: &str) -> bool {
        self.trace.as_deref() == Some(trace) && self.device.as_deref() == Some(device) && self.kernel.is_none()
    }

    fn tolerance(&self) -> Option<Options> {
        if self.ulp.is_none() && self.exact.is_none() {
            return None;
        }
        Some(Options { exact: self.exact == Some(true), ulp: self.ulp })
    }

    fn mistake(&self) -> Option<&'static str> {
        if self.ulp.is_some() && self.exact == Some(true) {
            Some("it has both `ulp` and `exact`")
        } else if self.kernel.is_some() && self.expect.is_some() {
            Some("`expect` is for a whole trace; name the kernel in `findings`, as in \"data-differs:blur\"")
        } else if !self.findings.is_empty() && self.expect.is_none() {
            Some("`findings` needs expect = \"fail\" or \"flaky\"; `ignore` leaves findings out")
        } else if self.expect.is_none() && self.ignore.is_empty() && self.tolerance().is_none() {
            Some("it has none of `expect`, `ignore`, `ulp` and `exact`")
        } else {
            None
        }
    }
}

impl Expectations {
    pub fn read(path: &Path, may_be_absent: bool) -> Result<Self> {
        let text = if may_be_absent && !path.exists() { Ok(String::new()) } else { std::fs::read_to_string(path) };
        Self::parse(path, text.with_context(|| path.display().to_string())?)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let place = |offset: usize| {
            format!("{}:{}", path.display(), 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count())
        };
        let file: File = toml_edit::de::from_str(&text)
            .map_err(|error| anyhow!("{}: {}", place(error.span().map_or(0, |span| span.start)), error.message()))?;
        let folder = normalised(path)?.parent().unwrap_or(path).to_owned();
        let mut cases = Vec::new();
        for case in file.case {
            let place = place(case.span().start);
            let mut case = case.into_inner();
            if let Some(mistake) = case.mistake() {
                bail!("{place}: in this case, {mistake}");
            }
            case.trace = case.trace.map(|trace| trace.trim_start_matches("./").into());
            if let Some(trace) =
                case.trace.as_ref().filter(|trace| !trace.contains(['*', '?']) && !folder.join(trace).exists())
            {
                remark(&format!("warning: {place}: there is no {trace}; traces are named from that file's folder"));
            }
            cases.push(case);
        }
        Ok(Self { path: path.into(), text, cases, folder })
    }

    /// Says which cases have been of no use in these tests, since a mistyped name would go unseen.
    pub fn remark_on_unused(&self, tests: &[Test]) {
        let mut absent = BTreeSet::new();
        for case in &self.cases {
            let applying: Vec<_> = tests.iter().filter(|test| case.applies_to(&test.name, &test.device)).collect();
            if let Some(kernel) = &case.kernel
                && applying.iter().any(|test| test.runs > 0)
                && applying.iter().all(|test| !test.kernels.contains(kernel))
            {
                remark(&format!(
                    "warning: {} names the kernel `{kernel}`, which its traces do not have",
                    self.path.display()
                ));
            }
            absent.extend(
                case.device
                    .as_deref()
                    .filter(|device| tests.iter().all(|test| !WildMatch::new(device).matches(&test.device))),
            );
        }
        if !absent.is_empty() {
            remark(&format!(
                "no device of this run matches these cases' devices: {}",
                Vec::from_iter(absent).join(", ")
            ));
        }
    }

    /// The trace's path from the file's folder.
    pub fn name_of(&self, trace: &Path) -> String {
        let path = normalised(trace).unwrap_or(trace.into());
        let shared = path.iter().zip(&self.folder).take_while(|(own, other)| own == other).count();
        let up = self.folder.iter().skip(shared).map(|_| "..".into());
        up.chain(path.iter().skip(shared).map(|part| part.to_string_lossy())).collect::<Vec<_>>().join("/")
    }

    /// A later case overrides an earlier one, and one for this very trace and device overrides all.
    pub fn of(&self, trace: &str, device: &str, tolerance: Options) -> Expected {
        let mut cases: Vec<_> = self.cases.iter().filter(|case| case.applies_to(trace, device)).collect();
        cases.sort_by_key(|case| case.is_only_for(trace, device));
        let mut expected = Expected { tolerances: (&tolerance).into(), ..Expected::default() };
        for case in cases {
            if let Some(expect) = case.expect {
                expected.expect = expect;
                expected.findings = case.findings.iter().map(|pattern| pattern.0.clone()).collect();
                expected.reason.clone_from(&case.reason);
            }
            for Pattern(pattern) in &case.ignore {
                let kernel = case.kernel.as_ref().filter(|_| !pattern.contains(':'));
                expected.ignore.push(kernel.map_or(pattern.clone(), |kernel| format!("{pattern}:{kernel}")));
            }
            match (case.tolerance(), &case.kernel) {
                (Some(options), Some(kernel)) => _ = expected.tolerances.by_kernel.insert(kernel.clone(), options),
                (Some(options), None) => expected.tolerances.all = options,
                (None, _) => {}
            }
        }
        expected
    }
}

/// Absolute and without `..`. Links are not followed: a suite may be made of them.
fn normalised(path: &Path) -> std::io::Result<PathBuf> {
    let mut result = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            result.pop();
        } else {
            result.push(part);
        }
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Expectations> {
        Expectations::parse(Path::new("suite/expect.toml"), text.into())
    }

    #[test]
    fn the_case_for_the_very_trace_and_device_prevails_and_otherwise_the_later_one() {
        let expectations = parse(
            "[[case]]\ntrace = 'a*'\ndevice = 'pocl-7.1'\nexpect = 'pass'\n\
             [[case]]\ndevice = 'pocl-*'\nexpect = 'fail'\nulp = 4\n\
             [[case]]\nkernel = 'blur'\nexact = true\nignore = ['data-race']\n",
        )
        .unwrap();
        let of = |trace, device| expectations.of(trace, device, Options::default());
        assert_eq!(of("a*", "pocl-7.1").expect, Expect::Pass);
        assert_eq!(of("ab", "pocl-7.1").expect, Expect::Fail);
        assert_eq!((of("b", "pocl").expect, of("b", "pocl").tolerances.all.ulp), (Expect::Nothing, None));
        let expected = of("b", "pocl-6.0");
        assert_eq!((expected.tolerances.all.ulp, expected.tolerances.by_kernel["blur"].exact), (Some(4), true));
        assert_eq!(expected.ignore, ["data-race:blur"]);
        assert_eq!(expectations.name_of(Path::new("suite/./x/a.cltrace")), "x/a.cltrace");
        assert_eq!(expectations.name_of(Path::new("suite/../b.cltrace")), "../b.cltrace");
    }

    #[test]
    fn a_mistake_gets_its_line() {
        let error = |case: &str| parse(&format!("# Known\n\n[[case]]\n{case}\n")).err().unwrap().to_string();
        assert!(error("expect = 'fails'").starts_with("suite/expect.toml:4: unknown variant `fails`"));
        assert!(error("ulp = 1\ntraces = 'a'").starts_with("suite/expect.toml:5: unknown field `traces`"));
        assert!(error("ignore = ['data_race']").contains(":4: `data_race`: no finding is of this kind; did you mean"));
        assert!(error("ulp = -1").starts_with("suite/expect.toml:4: "));
        assert!(error("expect = fail").starts_with("suite/expect.toml:4: "));
        assert!(error("ulp = 1\nexact = true").starts_with("suite/expect.toml:3: in this case, it has both"));
    }
}
