//! A function that cltrace does not know may make objects, set arguments, write memory or wait. What the rules
//! miss after its call is therefore not known to be missing.

use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Call};
use rustc_hash::FxHashSet;

use crate::kinds::Class;
use crate::{Finding, Findings};

/// These are placed at an early call, and rest on what does not follow it.
const OF_THE_WHOLE_RUN: [&str; 4] = ["growing-leak", "queue-not-flushed", "read-never-awaited", "user-event-never-set"];

#[derive(Default)]
pub struct UnknownCalls {
    first: Option<u64>,
    /// The later calls that the driver has refused.
    refused: FxHashSet<u64>,
}

impl UnknownCalls {
    pub fn of(trace: &Trace) -> Self {
        let mut unknown = Self::default();
        // Capture remarks on each such function.
        if trace.gaps().next().is_some() {
            for call in trace.calls() {
                unknown.follow(&call);
            }
        }
        unknown
    }

    pub fn follow(&mut self, call: &Call) {
        if call.api() == Api::unknownFunction {
            self.first.get_or_insert(call.number);
        } else if self.first.is_some() && call.failed() {
            self.refused.insert(call.number);
        }
    }

    /// Makes notes of the findings that such a call could explain.
    pub fn cast_doubt(&self, findings: &mut Findings) {
        let Some(first) = self.first else { return };
        let is_in_doubt = |finding: &mut Finding| {
            let is_later = finding.call.is_none_or(|call| call > first && !self.refused.contains(&call));
            finding.class() != Some(Class::Limit) && (is_later || OF_THE_WHOLE_RUN.contains(&finding.kind))
        };
        let why = format!(
            "this may be no fault: from call {first} on, the program uses a function that cltrace does not know"
        );
        findings.notes.extend(findings.findings.extract_if(.., is_in_doubt).map(|finding| finding.detail(&why)));
        if findings.incomplete.is_empty() {
            findings.incomplete.push(format!("call {first} is of a function that cltrace does not know"));
        }
    }
}
