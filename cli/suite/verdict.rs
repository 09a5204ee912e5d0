//! What the runs of one trace on one device mean, given what is expected of them.

use serde::Serialize;

use super::expectations::Expect;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Passed,
    Failed {
        /// Its findings are all among those that are accepted.
        is_as_known: bool,
    },
    /// The device lacks a feature that the trace needs.
    Unsupported,
    Incomplete,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Pass,
    Fail,
    KnownFailure,
    UnexpectedPass,
    Flaky,
    KnownFlaky,
    Skipped,
    Incomplete,
}

impl Verdict {
    pub const ALL: [Self; 8] = {
        use Verdict::*;
        [Pass, Fail, UnexpectedPass, Flaky, Incomplete, KnownFailure, KnownFlaky, Skipped]
    };

    /// `outcomes` has one for each run, and is empty for a test that is not to be run.
    pub fn of(expect: Expect, outcomes: &[Outcome]) -> Self {
        let has = |outcome: Outcome| outcomes.contains(&outcome);
        let fails_anew =
            has(Outcome::Failed { is_as_known: false }) || (expect == Expect::Pass && has(Outcome::Unsupported));
        let fails = fails_anew || has(Outcome::Failed { is_as_known: true });
        let is_accepted = matches!(expect, Expect::Fail | Expect::Flaky) && !fails_anew;
        match (fails, has(Outcome::Passed)) {
            (true, true) if !(is_accepted && expect == Expect::Flaky) => Self::Flaky,
            (true, false) if !is_accepted => Self::Fail,
            _ if has(Outcome::Incomplete) => Self::Incomplete,
            (true, _) if expect == Expect::Flaky => Self::KnownFlaky,
            (true, _) => Self::KnownFailure,
            (false, true) if expect == Expect::Fail => Self::UnexpectedPass,
            (false, true) => Self::Pass,
            (false, false) => Self::Skipped,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::KnownFailure => "known failure",
            Self::UnexpectedPass => "unexpected pass",
            Self::Flaky => "flaky",
            Self::KnownFlaky => "known flaky",
            Self::Skipped => "skipped",
            Self::Incomplete => "incomplete",
        }
    }

    /// It contradicts what is expected.
    pub fn is_surprise(self) -> bool {
        matches!(self, Self::Fail | Self::UnexpectedPass | Self::Flaky)
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    const KNOWN: Outcome = Failed { is_as_known: true };
    const NEW: Outcome = Failed { is_as_known: false };

    #[test]
    fn runs_are_held_against_what_is_expected() {
        for (expect, outcomes, verdict) in [
            (Expect::Nothing, &[Passed][..], Verdict::Pass),
            (Expect::Nothing, &[KNOWN, KNOWN], Verdict::Fail),
            (Expect::Nothing, &[KNOWN, Passed], Verdict::Flaky),
            (Expect::Nothing, &[KNOWN, Incomplete], Verdict::Fail),
            (Expect::Nothing, &[Unsupported], Verdict::Skipped),
            (Expect::Pass, &[Unsupported], Verdict::Fail),
            (Expect::Fail, &[KNOWN], Verdict::KnownFailure),
            (Expect::Fail, &[NEW, NEW], Verdict::Fail),
            (Expect::Fail, &[Passed, Passed], Verdict::UnexpectedPass),
            (Expect::Fail, &[Passed, KNOWN], Verdict::Flaky),
            (Expect::Flaky, &[Passed], Verdict::Pass),
            (Expect::Flaky, &[KNOWN], Verdict::KnownFlaky),
            (Expect::Flaky, &[NEW, Passed], Verdict::Flaky),
            (Expect::Skip, &[], Verdict::Skipped),
        ] {
            assert_eq!(Verdict::of(expect, outcomes), verdict, "{expect:?} {outcomes:?}");
        }
    }

    #[test]
    fn an_incomplete_run_is_never_a_pass() {
        for expect in [Expect::Nothing, Expect::Pass, Expect::Fail, Expect::Flaky] {
            assert_eq!(Verdict::of(expect, &[Incomplete]), Verdict::Incomplete);
            assert_eq!(Verdict::of(expect, &[Passed, Incomplete]), Verdict::Incomplete);
        }
    }
}
