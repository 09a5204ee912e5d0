//! Names the cause of a failure: by the rules of `check` first, then by experiments, one a file.
//!
//! An experiment changes one thing that a correct program cannot notice, and sees whether the results
//! change; or it removes one freedom of the driver, and sees whether two devices then agree.

mod arithmetic;
mod atomics;
mod blame;
mod case;
mod disagreement;
mod edges;
mod effect;
mod freedoms;
mod fresh_memory;
mod group_size;
mod guards;
mod image_reads;
mod lab;
mod local_memory;
pub mod oclgrind;
mod other_path;
mod private_memory;
mod remedies;
mod repeat;
mod symptom;
mod witnesses;

use std::time::Duration;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Contents;

use crate::lab::changes as results;
use crate::lab::good::Good;
use crate::source::words;
use crate::trace::outline::{self, Outline};
use crate::{Error, Finding, Findings, Result, Runner};
use case::Case;
use lab::Lab;
pub use lab::Tried;

pub struct Options {
    /// Where the right results come from; by default the recording, or else the other devices.
    pub good: Option<Good>,
    /// For all devices together.
    pub budget: Duration,
    /// How long one call may take before it counts as a hang; by default that follows from the budget.
    pub patience: Option<Duration>,
}

/// A program may reserve most of a device's memory and touch little of it.
const MAX_FILLED_BYTES: u64 = 4 << 30;

/// For one device.
pub const DEFAULT_BUDGET: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Explanation {
    pub findings: Findings,
    pub tried: Vec<Tried>,
}

impl Explanation {
    /// Whether every experiment that was due has run.
    pub fn is_finished(&self) -> bool {
        let is_excuse = |note: &Finding| matches!(note.kind, "budget-spent" | "too-large-to-experiment");
        self.findings.incomplete.is_empty() && !self.findings.notes.iter().any(is_excuse)
    }
}

/// Why the trace goes wrong on each of `devices`.
pub fn explain(runner: &dyn Runner, trace: &Trace, devices: &[usize], options: &Options) -> Result<Explanation> {
    let started = std::time::Instant::now();
    let outline = Outline::of(trace);
    let mut explanation = Explanation::default();
    for (done, &device) in devices.iter().enumerate() {
        let share = options.budget.saturating_sub(started.elapsed()) / (devices.len() - done) as u32;
        let lab = Lab::new(runner, trace, share, options.patience);
        let mut case = Case::new(&lab, trace, &outline, device, options.good.as_ref());
        match investigate(&mut case) {
            Err(Error::Interrupted) if !runner.is_interrupted() => case.ran_out_of_time(),
            other => other?,
        }
        merge(&mut explanation.findings, case.close());
        explanation.tried.extend(lab.into_tried());
    }
    Ok(explanation)
}

type Step = fn(&mut Case) -> Result<()>;

/// Each with what it looks for.
const STEPS: [(&str, Step); 13] = [
    ("the first kernel that differs", disagreement::locate_symptom),
    ("stray accesses", oclgrind::check_bounds),
    ("races", oclgrind::check_suspect),
    ("stray accesses", oclgrind::check_sub_buffers),
    ("stray accesses", guards::look),
    ("stray accesses", image_reads::vary),
    ("uninitialised memory", fresh_memory::vary),
    ("uninitialised memory", local_memory::vary),
    ("uninitialised memory", private_memory::vary),
    ("results that vary", repeat::compare),
    ("differences between drivers", freedoms::resolve),
    ("races", oclgrind::check_rest),
    ("a fault of the driver", blame::crash),
];

/// Each step runs only while no cause is known that would make its results meaningless.
fn investigate(case: &mut Case) -> Result<()> {
    symptom::observe(case)?;
    // Without its inputs a kernel does what it never did, and experiments would invent faults.
    if case.is_refused || case.trace.header().contents() == Contents::None {
        return Ok(());
    }
    if case.outline.peak_bytes > MAX_FILLED_BYTES {
        let size = cltrace_proto::text::size(case.outline.peak_bytes);
        let note = Finding::new(
            "too-large-to-experiment",
            format!("the trace holds {size} at once, which experiments would have to fill"),
        );
        case.findings.notes.push(note.hint("capture a smaller run, or cut it with `cltrace reduce`"));
        return Ok(());
    }
    oclgrind::check_start(case)?;
    // Each run of a hang takes long, and shows nothing.
    if !case.is_solved && case.symptom.as_ref().is_some_and(|symptom| symptom.finding.kind == "hang") {
        return blame::crash(case);
    }
    for (done, (_, step)) in STEPS.iter().enumerate() {
        if !case.is_solved {
            case.left_undone = STEPS[done..].iter().map(|step| step.0).collect();
            step(case)?;
        }
    }
    Ok(())
}

/// A fault of the program is found once for each device, and told once.
fn merge(all: &mut Findings, more: Findings) {
    let add = |known: &mut Vec<Finding>, more: Vec<Finding>| {
        for finding in more {
            let is_same = |other: &Finding| {
                (other.kind, other.call, &other.message) == (finding.kind, finding.call, &finding.message)
            };
            if !known.iter().any(is_same) {
                known.push(finding);
            }
        }
    };
    add(&mut all.findings, more.findings);
    add(&mut all.notes, more.notes);
    for reason in more.incomplete {
        if !all.incomplete.contains(&reason) {
            all.incomplete.push(reason);
        }
    }
}
