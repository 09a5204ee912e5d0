//! What an experiment can conclude.

use serde::Serialize;

use crate::Finding;

pub enum Verdict {
    /// Faults; of those in one kernel, the most basic comes first.
    Found(Vec<Finding>),
    /// A difference that is no fault, such as the order of atomic operations. It becomes a note.
    Harmless(Box<Finding>),
    RuledOut,
    /// With the reason. It rules nothing out.
    NotRun(String),
}

impl Verdict {
    pub fn found(finding: Finding) -> Self {
        Self::Found(vec![finding])
    }

    pub fn harmless(note: Finding) -> Self {
        Self::Harmless(Box::new(note))
    }

    pub fn not_run(reason: impl Into<String>) -> Self {
        Self::NotRun(reason.into())
    }
}

/// The record of one experiment.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Experiment {
    /// The kind of fault that it looks for.
    pub looks_for: &'static str,
    /// The driver in question.
    pub device: String,
    pub outcome: Ending,
    /// Why it was not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Found,
    RuledOut,
    NotRun,
}
