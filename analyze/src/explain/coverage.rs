//! Counts the launches that Oclgrind has checked, and says why not the others.

use cltrace_proto::text;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::case::Case;
use crate::Finding;
use crate::lab::simulator::{Extent, Obstacle};
use crate::source::words;
use crate::trace::outline::Launch;

/// A note names so many kernels.
const MAX_NAMED: usize = 5;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    pub launches: u64,
    /// Every work-item of these has been through all checks.
    pub checked: u64,
    /// Of these only some work-items were checked, or races were not looked for.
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

impl Coverage {
    pub(super) fn of(case: &Case) -> Self {
        let mut coverage = Self { launches: case.outline.later_launches, ..Self::default() };
        // For each kernel: its first launch, how many it has, and the most that was checked of one.
        let mut kernels: Vec<(&Launch, u64, Extent)> = Vec::new();
        let mut places = FxHashMap::default();
        for launch in case.outline.launches.iter().filter(|launch| case.is_in_scope(launch)) {
            let extent = case.simulator.extent(launch);
            coverage.launches += 1;
            match extent {
                Extent::Whole => coverage.checked += 1,
                Extent::Ends | Extent::WithoutRaces | Extent::UpToFault => coverage.partly_checked += 1,
                Extent::Nothing(_) => {}
            }
            let place = *places.entry((launch.kernel.program, &launch.kernel.name)).or_insert(kernels.len());
            if place == kernels.len() {
                kernels.push((launch, 0, extent.clone()));
            }
            let (_, launches, best) = &mut kernels[place];
            *launches += 1;
            if extent.rank() > best.rank() || *best == Extent::Nothing(Obstacle::NotTried) {
                *best = extent;
            }
        }
        for (first, launches, best) in kernels {
            let hint = match &best {
                Extent::Whole => continue,
                Extent::Nothing(obstacle) => Some(obstacle.remedy()),
                Extent::Ends | Extent::WithoutRaces | Extent::UpToFault => None,
            };
            let partly_checked = !best.is_nothing();
            coverage.gaps.push(Gap {
                kernel: first.kernel.name.clone(),
                call: first.call,
                launches,
                partly_checked,
                reason: best.describe(),
                hint,
            });
        }
        coverage
    }

    pub(super) fn is_less_than(&self, other: &Self) -> bool {
        (self.checked, self.partly_checked) < (other.checked, other.partly_checked)
    }

    /// One note for each reason why kernels were not checked at all.
    pub(super) fn notes(&self, case: &Case) -> Vec<Finding> {
        let mut notes = Vec::new();
        if case.simulator.device.is_none() && self.launches > 0 {
            let message =
                "Oclgrind is not installed, so no kernel was checked: races and divergent barriers may go unseen";
            return vec![Finding::new("oclgrind-absent", message).hint(Obstacle::NoOclgrind.remedy())];
        }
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
        if case.outline.later_launches > 0 {
            let message = format!("no experiment covers the launches after call {}", case.outline.last_call);
            notes.push(Finding::new("not-checked", message).hint("capture a shorter run"));
        }
        notes
    }
}
