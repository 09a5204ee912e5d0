//! Counts the launches that have been checked, and says why not the others.

use cltrace_proto::text;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::Finding;
use crate::source::words;

/// A note names so many kernels.
const MAX_NAMED: usize = 5;

/// How much of a launch has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// With what was left out. It goes on from the kernel's name, as in "was not checked for races".
    Part(&'static str),
    /// With the reason.
    Nothing(String),
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    pub launches: u64,
    /// Every work-item of these has been through all checks.
    pub checked: u64,
    /// Of these only some work-items were checked, or not for all kinds of fault.
    pub partly_checked: u64,
    /// The kernels of which no launch was checked in full.
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gap {
    pub kernel: String,
    /// Of its first launch. Several programs may have a kernel of one name.
    pub call: u64,
    pub launches: u64,
    /// Whether any launch of it was checked in part.
    pub partly_checked: bool,
    /// Goes on from the kernel's name, as in "was not checked for races".
    pub reason: String,
    /// What would help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<&'static str>,
}

impl Extent {
    /// The more was checked, the higher.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Whole => 2,
            Self::Part(_) => 1,
            Self::Nothing(_) => 0,
        }
    }

    /// Goes on from the name of a kernel.
    pub fn describe(&self) -> String {
        match self {
            Self::Whole => "was checked".into(),
            Self::Part(gap) => (*gap).into(),
            Self::Nothing(reason) => format!("was not checked: {reason}"),
        }
    }
}

/// Counts launches in their order.
#[derive(Default)]
pub struct Tally {
    coverage: Coverage,
    /// For each kernel: its gap, and the most that was checked of one launch.
    kernels: Vec<(Gap, Extent)>,
    places: FxHashMap<(u64, String), usize>,
}

impl Tally {
    /// A kernel goes by its program and its name.
    pub fn add(&mut self, (program, name): (u64, &str), call: u64, extent: &Extent) {
        self.coverage.launches += 1;
        match extent {
            Extent::Whole => self.coverage.checked += 1,
            Extent::Part(_) => self.coverage.partly_checked += 1,
            Extent::Nothing(_) => {}
        }
        let place = *self.places.entry((program, name.into())).or_insert(self.kernels.len());
        if place == self.kernels.len() {
            let gap = Gap {
                kernel: name.into(),
                call,
                launches: 0,
                partly_checked: false,
                reason: String::new(),
                hint: None,
            };
            self.kernels.push((gap, extent.clone()));
        }
        let (gap, best) = &mut self.kernels[place];
        gap.launches += 1;
        if extent.rank() > best.rank() {
            *best = extent.clone();
        }
    }

    pub fn finish(mut self) -> Coverage {
        for (gap, best) in self.kernels.into_iter().filter(|(_, best)| *best != Extent::Whole) {
            let hint = match &best {
                Extent::Nothing(reason) if reason == NO_SOURCE => {
                    Some("capture again with --from-source, or with the program's cache of binaries cleared")
                }
                _ => None,
            };
            self.coverage.gaps.push(Gap { partly_checked: best.rank() > 0, reason: best.describe(), hint, ..gap });
        }
        self.coverage
    }
}

pub const NO_SOURCE: &str = "the trace has no source for it";

impl Coverage {
    pub(crate) fn is_less_than(&self, other: &Self) -> bool {
        (self.checked, self.partly_checked) < (other.checked, other.partly_checked)
    }

    /// One note for each reason why kernels were not checked at all.
    pub(crate) fn notes(&self) -> Vec<Finding> {
        let mut notes = Vec::new();
        let mut unchecked: Vec<_> = self.gaps.iter().filter(|gap| !gap.partly_checked).collect();
        unchecked.sort_by_key(|gap| &gap.reason);
        for alike in unchecked.chunk_by(|a, b| a.reason == b.reason) {
            let first = alike[0];
            let mut note = Finding::new("not-checked", format!("kernel `{}` {}", first.kernel, first.reason));
            note.call = Some(first.call);
            note.hint = first.hint.map(String::from);
            let others = &alike[1..];
            if others.is_empty() {
                note.kernel = Some(first.kernel.clone());
            } else {
                let mut names: Vec<_> = others.iter().take(MAX_NAMED).map(|gap| format!("`{}`", gap.kernel)).collect();
                if others.len() > MAX_NAMED {
                    names.push(text::count((others.len() - MAX_NAMED) as u64, "other kernel"));
                }
                note.details.push(format!("the same goes for {}", words::list(names)));
            }
            notes.push(note);
        }
        notes
    }
}
