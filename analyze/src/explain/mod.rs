//! Names the cause of a failure: by the rules of `check` first, then by experiments.
//!
//! An experiment changes one thing that a correct program cannot notice, and sees whether the results
//! change; or it removes one freedom of the driver, and sees whether two devices then agree. It is a function
//! from a `Case`, the facts so far, to a `Verdict`. `inquiry` lists the experiments, runs them, and alone adds
//! to the facts.

mod atomics;
mod blame;
mod case;
mod checks;
mod coverage;
mod device_dependence;
mod disagreement;
mod edges;
mod effect;
mod experiment;
mod freedoms;
mod fresh_memory;
mod group_size;
mod guards;
mod inquiry;
mod lines;
mod remedies;
mod repeat;
mod sanitizer;
mod stack;
mod symptom;
mod witnesses;

/// Oclgrind's device, its settings, and its checks of a whole trace.
pub mod oclgrind {
    pub use crate::lab::oclgrind::{as_witness, compiling_with, device, faults};
}

use std::time::{Duration, Instant};

use cltrace_proto::file::Trace;
use cltrace_proto::schema::EditedSource;

pub use crate::follow::{Operand, Parting, Step};
pub use crate::lab::Tried;
pub use crate::lab::coverage::{Coverage, Gap};
use crate::lab::good::Good;
use crate::lab::simulator::Simulator;
use crate::lab::{Lab, cut};
use crate::trace::outline::Outline;
use crate::trace::sources;
use crate::{Finding, Findings, Result, Runner};
use case::Case;
pub use experiment::{Ending, Experiment};

pub struct Options {
    /// Where the right results come from; by default the recording, or else the other devices.
    pub good: Option<Good>,
    /// For all devices together.
    pub budget: Duration,
    /// How long one call may take before it counts as a hang; by default that follows from the budget.
    pub patience: Option<Duration>,
}

/// What to look for. The default is the first fault of the trace as it was recorded.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Scope {
    /// Findings that do not end the search, each as `KIND` or `KIND:KERNEL`. They are still returned.
    pub ignore: Vec<String>,
    /// No finding ends the search.
    pub keep_going: bool,
    /// Check every launch of this kernel, and return what is found in others as notes.
    pub kernel: Option<String>,
    /// Files to build in place of the recorded ones.
    pub sources: Option<Vec<EditedSource>>,
}

/// For one device, and a trace that takes no time.
pub const DEFAULT_BUDGET: Duration = Duration::from_secs(25);

/// About how many replays the experiments make.
const REPLAYS: u32 = 30;
const MAX_DEFAULT_BUDGET: Duration = Duration::from_secs(600);

/// The time for one device that this trace is likely to need.
pub fn default_budget(trace: &Trace) -> Duration {
    let recorded = Duration::from_nanos(trace.summary().duration);
    (DEFAULT_BUDGET + recorded * REPLAYS).min(MAX_DEFAULT_BUDGET)
}

#[derive(Default)]
pub struct Explanation {
    pub findings: Findings,
    pub tried: Vec<Tried>,
}

impl Explanation {
    /// Whether the search came to a cause or to its end, and on the way left no kernel wholly unchecked.
    pub fn is_finished(&self) -> bool {
        let is_gap = |note: &Finding| {
            matches!(note.kind, "budget-spent" | "too-large-to-experiment" | "not-checked" | "oclgrind-absent")
        };
        self.findings.incomplete.is_empty() && !self.findings.notes.iter().any(is_gap)
    }
}

/// An explanation, and what was checked on the way to it.
#[derive(Default)]
#[non_exhaustive]
pub struct Investigation {
    pub explanation: Explanation,
    /// With several devices, the least.
    pub coverage: Coverage,
    pub experiments: Vec<Experiment>,
    /// Where devices that give other results part inside a kernel.
    pub partings: Vec<Parting>,
}

/// Why the trace goes wrong on each of `devices`.
pub fn explain(runner: &dyn Runner, trace: &Trace, devices: &[usize], options: &Options) -> Result<Explanation> {
    Ok(investigate(runner, trace, devices, options, &Scope::default())?.explanation)
}

/// The same within a scope, and with an account of what was checked.
pub fn investigate(
    runner: &dyn Runner,
    trace: &Trace,
    devices: &[usize],
    options: &Options,
    scope: &Scope,
) -> Result<Investigation> {
    let started = Instant::now();
    let trace = &match &scope.sources {
        Some(edits) if !edits.is_empty() => sources::with_edited(trace, edits)?,
        _ => trace.clone(),
    };
    let outline = Outline::of(trace);
    let names = outline.launches.iter().map(|launch| &launch.kernel.name);
    if let Some(kernel) = &scope.kernel
        && !names.clone().any(|name| name == kernel)
    {
        return Err(cut::no_such_kernel(kernel, names.cloned().collect()));
    }
    let mut all = Investigation::default();
    for (done, &device) in devices.iter().enumerate() {
        let share = options.budget.saturating_sub(started.elapsed()) / (devices.len() - done) as u32;
        let lab = Lab::new(runner, trace, &outline, share, options.patience);
        let simulator = Simulator::new(&lab, device);
        let one = inquiry::run(Case::new(&lab, &simulator, device, options.good.as_ref(), scope))?;
        merge(&mut all.explanation.findings, one.explanation.findings);
        all.explanation.tried.extend(one.explanation.tried);
        all.experiments.extend(one.experiments);
        all.partings.extend(one.partings);
        if done == 0 || one.coverage.is_less_than(&all.coverage) {
            all.coverage = one.coverage;
        }
    }
    Ok(all)
}

/// A fault of the program is found once for each device, and told once.
fn merge(all: &mut Findings, more: Findings) {
    for finding in more.findings {
        add_once(&mut all.findings, finding);
    }
    for note in more.notes {
        add_once(&mut all.notes, note);
    }
    for reason in more.incomplete {
        if !all.incomplete.contains(&reason) {
            all.incomplete.push(reason);
        }
    }
}

fn add_once(known: &mut Vec<Finding>, finding: Finding) {
    let is_same =
        |other: &Finding| other.kind == finding.kind && other.call == finding.call && other.message == finding.message;
    if !known.iter().any(is_same) {
        known.push(finding);
    }
}
