//! The one form of everything that cltrace concludes.

pub mod kinds;

use cltrace_proto::Call;
use cltrace_proto::state::State;
use serde::Serialize;

/// Every text in it is safe to print: what came from a trace went through `cltrace_proto::text`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Finding {
    /// Such as `constant-buffer-too-large`. docs/findings.md lists them.
    pub kind: &'static str,
    /// Its number in the recording, or in the first of two traces.
    pub call: Option<u64>,
    pub function: Option<String>,
    pub kernel: Option<String>,
    /// The cause with its numbers, in one line.
    pub message: String,
    /// What to change.
    pub hint: Option<String>,
    /// Further lines of evidence.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// The kernel argument's index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argument: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceLine>,
    /// The names of the call's status in the two runs, where they differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statuses: Option<[String; 2]>,
    /// What the two runs are called, where not `recorded` and `replayed`.
    #[serde(skip)]
    pub runs: Option<[&'static str; 2]>,
    /// The label of the device that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// `certain`, `likely` or `possible`, where it was found by experiment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<&'static str>,
    /// How many later differences follow from this one.
    pub folded: u64,
}

/// A line of a program's source.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SourceLine {
    /// The program's id.
    pub program: u64,
    /// The include file, where the line is in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub line: usize,
    pub text: String,
}

impl Finding {
    /// Every value that `kind` can have.
    pub const KINDS: &[&str] = &kinds::NAMES;

    pub fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), ..Self::default() }
    }

    pub fn class(&self) -> Option<kinds::Class> {
        kinds::TABLE.iter().find(|kind| kind.name == self.kind).map(|kind| kind.class)
    }

    /// Whether it is of undefined behaviour, as opposed to a limit or a refused call.
    pub(crate) fn spoils_results(&self) -> bool {
        kinds::TABLE.iter().any(|kind| kind.name == self.kind && kind.spoils_results)
    }

    /// Whether one of the patterns, each `KIND` or `KIND:KERNEL`, names it.
    pub fn is_named_by(&self, patterns: &[String]) -> bool {
        patterns.iter().any(|pattern| match pattern.split_once(':') {
            Some((kind, kernel)) => self.kind == kind && self.kernel.as_deref() == Some(kernel),
            None => self.kind == pattern,
        })
    }

    /// Places it at a call, and at that call's kernel if it has one.
    pub fn at(self, call: &Call, state: &State) -> Self {
        let kernel = self.kernel.or_else(|| state.kernel_of(call).map(|kernel| kernel.name.clone()));
        Self { call: Some(call.number), function: Some(call.api().name().into()), kernel, ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn detail(mut self, line: impl Into<String>) -> Self {
        self.details.push(line.into());
        self
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings {
    /// The root cause first.
    pub findings: Vec<Finding>,
    /// Remarks that do not change the exit status.
    pub notes: Vec<Finding>,
    /// Why finding nothing would not prove that nothing is wrong: a damaged trace, calls that could
    /// not be replayed.
    pub incomplete: Vec<String>,
}

impl Findings {
    /// Drops the findings and notes that a `KIND` or `KIND:KERNEL` names.
    pub fn ignore(&mut self, patterns: &[String]) {
        self.findings.retain(|finding| !finding.is_named_by(patterns));
        self.notes.retain(|note| !note.is_named_by(patterns));
    }

    /// 0 for nothing found, 1 for a finding, 2 where nothing was found but the job was not all done.
    pub fn exit_status(&self) -> u8 {
        match (self.findings.is_empty(), self.incomplete.is_empty()) {
            (false, _) => 1,
            (true, false) => 2,
            (true, true) => 0,
        }
    }
}
