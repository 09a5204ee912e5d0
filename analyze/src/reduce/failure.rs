//! What it means for two traces to fail in the same way.

use cltrace_proto::Api;
use cltrace_proto::file::Trace;

use crate::diff::{Comparison, Difference, What};
use crate::source::BuildError;
use crate::trace::crash::{self, Culprit, Frame};
use crate::trace::walk;
use crate::{Finding, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// The function, its wrong status and, for a build, the compiler's first error.
    Refusal(Option<Api>, i32, Option<String>),
    /// Anywhere but in the compiler.
    Crash,
    /// With its innermost frame outside the C library, so that one crash does not turn into another.
    CompilerCrash(Option<Frame>),
    Hang,
    WrongResult,
}

#[derive(Clone)]
pub struct Failure {
    pub symptom: Symptom,
    pub finding: Finding,
    /// For a wrong result: how far into the data the first wrong byte is, from 0 to 1.
    pub position: Option<f64>,
}

impl Failure {
    /// The first failure of a replay. Unless `results_count`, wrong results are passed over.
    pub fn first(comparison: &Comparison, replay: &Trace, results_count: bool) -> Option<Self> {
        let failure = |(finding, difference): (&Finding, &Difference)| {
            let position = difference.data().and_then(|data| {
                let offset = data.offset as f64;
                let size = data.payloads[0].size as f64;
                Some((offset + data.tally.first_offset? as f64) / (offset + size))
            });
            Self { symptom: Symptom::of(difference, replay), finding: finding.clone(), position }
        };
        let mut failures = comparison.findings.findings.iter().zip(&comparison.differences).map(failure);
        failures.find(|failure| results_count || failure.symptom != Symptom::WrongResult)
    }
}

impl Symptom {
    /// Whether it is worth repeating: a refusal does not come and go, and a hang takes too long.
    pub fn may_vary(&self) -> bool {
        matches!(self, Self::Crash | Self::CompilerCrash(_) | Self::WrongResult)
    }

    pub fn is_in_compiler(&self) -> bool {
        matches!(self, Self::Refusal(.., Some(_)) | Self::CompilerCrash(_))
    }

    fn of(difference: &Difference, replay: &Trace) -> Self {
        match difference.what {
            What::Crash(_) if crash::culprit(replay) == Some(Culprit::Compiler) => {
                let frames = replay.ending().map(|ending| crash::printed_and_backtrace(ending).1).unwrap_or_default();
                Self::CompilerCrash(frames.into_iter().find(|frame| !frame.is_in_c_library()))
            }
            What::Crash(_) => Self::Crash,
            What::Hang => Self::Hang,
            What::Status([_, status]) => Self::Refusal(difference.function, status, None),
            What::Build([_, status]) => {
                let build = replay.calls().find(|twin| twin.origin == difference.call && !twin.succeeded());
                let error = build.and_then(|build| BuildError::first_in(&build.facts().build_log));
                // Where the log has no diagnostic, its line may name a temporary file.
                let message = error.filter(|error| error.place.is_some()).map(|error| error.message);
                Self::Refusal(difference.function, status, Some(message.unwrap_or_default()))
            }
            What::Data(_) | What::Printf | What::Calls => Self::WrongResult,
        }
    }
}

/// The failure that every step must keep.
#[derive(Clone)]
pub struct Target {
    pub symptom: Symptom,
    /// The kernel at fault, where that is known.
    pub kernel: Option<String>,
    /// The kernel that was the last to write the wrong result of the whole trace.
    pub seen_after: Option<String>,
}

impl Target {
    pub fn of(failure: &Failure) -> Self {
        let symptom = failure.symptom.clone();
        let kernel = failure.finding.kernel.clone();
        Self { symptom, seen_after: kernel.clone(), kernel }
    }

    /// Whether the trace still launches the kernel at fault. This saves runs, and tells crashes apart.
    pub fn is_possible_in(&self, trace: &Trace) -> Result<bool> {
        let Some(name) = &self.kernel else { return Ok(true) };
        if matches!(self.symptom, Symptom::Refusal(..)) {
            return Ok(true);
        }
        let mut found = false;
        walk(trace, u64::MAX, |state, call| {
            let launches = call.api().is_launch() || call.api() == Api::clCommandNDRangeKernelKHR;
            found |= launches && state.kernel_of(call).is_some_and(|kernel| kernel.name == *name);
            Ok(())
        })?;
        Ok(found)
    }

    pub fn is(&self, failure: &Failure) -> bool {
        let kernel = &failure.finding.kernel;
        // Only a run that waits after each launch could name the kernel of a crash.
        let is_unplaced = match self.symptom {
            // Under a short timeout a slow build looks like a hang, but not like that of a kernel.
            Symptom::Hang => self.kernel.is_none(),
            _ => matches!(self.symptom, Symptom::Crash | Symptom::CompilerCrash(_)),
        };
        failure.symptom == self.symptom && (is_unplaced || *kernel == self.kernel || *kernel == self.seen_after)
    }
}
