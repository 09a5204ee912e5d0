//! Has Oclgrind check the launches of the trace under study, and remembers how much of each it has seen.
//!
//! Oclgrind interprets kernels, so only the start of a trace runs whole. A later or larger launch is taken out
//! with its real inputs, and of a large one only the two ends of the range run. Skipping work-groups within
//! the trace would feed later kernels with garbage, and invent faults.

use std::cell::{Cell, RefCell};

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::oclgrind::{self, Printed, RACE_BYTES, cut};
use super::outcome::Outcome;
use super::{Lab, coverage, deadline};
use crate::trace::outline::{Launch, Outline};
use crate::{Finding, Result, Runner};

/// How many work-items run whole with race detection: about two seconds of simple ones.
const WITH_RACES_ITEMS: u64 = 70_000;
/// Without race detection Oclgrind uses every core.
const WITHOUT_RACES_ITEMS: u64 = 10 * WITH_RACES_ITEMS;
/// So few run in no time, and may be run again and again.
pub const FEW_ITEMS: u64 = 20_000;
/// From so many on, a run is not made on the chance that it shows something.
pub const SLOW_ITEMS: u64 = 1 << 18;
/// With more, Oclgrind is not asked for the right results: no user would wait.
pub const MOST_ITEMS: u64 = 1 << 22;
/// What starting a launch costs, in work-items.
const LAUNCH_COST: u64 = 100;

/// How much of a launch has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// The work-groups at the two ends of its range, with all checks.
    Ends,
    /// All of it or its ends, but not for races.
    WithoutRaces,
    /// Its faults ended the run, or the reports.
    UpToFault,
    Nothing(Obstacle),
}

/// Why a launch was not checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoOclgrind,
    NoSource,
    /// The message of the finding that says which.
    MissingFeature(String),
    CannotBeTakenOut,
    DoesNotRun,
    TooSlow,
    NotTried,
}

impl Extent {
    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Nothing(_))
    }

    /// The more was checked, the higher.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Whole => 3,
            Self::Ends => 2,
            Self::WithoutRaces | Self::UpToFault => 1,
            Self::Nothing(_) => 0,
        }
    }

    /// As coverage counts it.
    pub fn plain(&self) -> coverage::Extent {
        match self {
            Self::Whole => coverage::Extent::Whole,
            Self::Ends => coverage::Extent::Part("was checked only at the two ends of its range"),
            Self::WithoutRaces => coverage::Extent::Part("was not checked for races"),
            Self::UpToFault => coverage::Extent::Part("was checked only up to its fault"),
            Self::Nothing(obstacle) => coverage::Extent::Nothing(obstacle.reason().into()),
        }
    }
}

impl Obstacle {
    pub fn reason(&self) -> &str {
        match self {
            Self::NoOclgrind => "Oclgrind is not installed",
            Self::NoSource => coverage::NO_SOURCE,
            Self::MissingFeature(message) => message,
            Self::CannotBeTakenOut => "it cannot be taken out of the trace",
            Self::DoesNotRun => "Oclgrind cannot build or run it",
            Self::TooSlow => "it does not finish on Oclgrind in its share of the budget",
            Self::NotTried => "the search ended before it",
        }
    }
}

/// A run of one launch, or of its ends, on Oclgrind.
struct SampleRun {
    is_cut: bool,
    printed: Printed,
    /// Why it did not run to its end.
    obstacle: Option<Obstacle>,
}

pub struct Simulator<'a> {
    lab: &'a Lab<'a>,
    /// Oclgrind's device, where it is installed.
    pub device: Option<usize>,
    /// The device that makes the inputs of a launch that is taken out.
    input_device: usize,
    has_run_from_start: Cell<bool>,
    /// The following go by a launch's index.
    extents: RefCell<FxHashMap<usize, Extent>>,
    tried_alone: RefCell<FxHashSet<usize>>,
    /// A run has been out of time, so the work-items do more than their number suggests.
    is_heavy: Cell<bool>,
}

/// What launches cost Oclgrind, in work-items.
fn cost(launches: &[Launch]) -> u64 {
    launches.iter().fold(0, |sum, launch| sum.saturating_add(launch.work_items()).saturating_add(LAUNCH_COST))
}

/// As many of the first launches as Oclgrind checks quickly.
pub fn quick_start(launches: &[Launch]) -> &[Launch] {
    let mut spent = 0u64;
    for (count, launch) in launches.iter().enumerate() {
        spent = spent.saturating_add(cost(std::slice::from_ref(launch)));
        if spent > WITH_RACES_ITEMS {
            return &launches[..count];
        }
    }
    launches
}

/// For a long trace: a call at which results show, well before its end.
pub fn early_result(outline: &Outline) -> Option<u64> {
    let launches = &outline.launches;
    let after = quick_start(launches).last().or(launches.first())?;
    let call = outline.next_result(after.call)?;
    let early_cost = cost(outline.launches_until(call));
    if cost(launches) > WITH_RACES_ITEMS.max(early_cost.saturating_mul(2)) { Some(call) } else { None }
}

impl<'a> Simulator<'a> {
    pub fn new(lab: &'a Lab<'a>, input_device: usize) -> Self {
        Self {
            lab,
            device: oclgrind::device(lab),
            input_device,
            extents: RefCell::default(),
            has_run_from_start: Cell::new(false),
            tried_alone: RefCell::default(),
            is_heavy: Cell::new(false),
        }
    }

    pub fn extent(&self, launch: &Launch) -> Extent {
        if let Some(extent) = self.extents.borrow().get(&launch.index) {
            return extent.clone();
        }
        Extent::Nothing(self.known_obstacle(launch).unwrap_or(Obstacle::NotTried))
    }

    pub fn has_checked_whole(&self, launch: &Launch) -> bool {
        self.extents.borrow().get(&launch.index) == Some(&Extent::Whole)
    }

    /// Whether [`Self::check_alone`] would tell nothing new.
    fn is_done_with(&self, launch: &Launch) -> bool {
        self.has_checked_whole(launch) || self.tried_alone.borrow().contains(&launch.index)
    }

    /// Whether these launches are few enough for Oclgrind to run them all, without race detection.
    pub fn can_afford(&self, launches: &[Launch]) -> bool {
        cost(launches) <= WITHOUT_RACES_ITEMS && !self.is_heavy.get()
    }

    /// Runs the trace from its start to the last of `launches`, or as near to it as Oclgrind has the features
    /// for. Returns the faults that this shows; asked again, it returns none.
    pub fn check_from_start(&self, launches: &[Launch]) -> Result<Vec<Finding>> {
        let Some(device) = self.device else { return Ok(Vec::new()) };
        let reachable = launches.iter().take_while(|launch| self.known_obstacle(launch).is_none());
        let Some(last) = reachable.last() else { return Ok(Vec::new()) };
        if self.has_run_from_start.replace(true) {
            return Ok(Vec::new());
        }
        self.lab.begin("checks of bounds, alignment, barriers and races", &[device]);
        let settings = Settings { last_call: last.call, ..oclgrind::checking(true) };
        let replay = self.run_briefly(self.lab.trace, device, settings)?;
        let mut faults = Vec::new();
        let mut checked = 0;
        for (launch, printed) in oclgrind::printed_by_launch(self.lab.trace, self.lab.outline, &replay) {
            // Later launches of a faulty kernel would only say the same again.
            if faults.iter().all(|known: &Finding| known.kernel.as_ref() != Some(&launch.kernel.name)) {
                faults.extend(oclgrind::faults_in(self.lab.trace, launch, &printed));
            }
            if printed.is_whole {
                self.record(launch, Extent::Whole);
                checked += 1;
            } else if !printed.text.is_empty() && faults.iter().any(|fault| fault.call == Some(launch.call)) {
                self.record(launch, Extent::UpToFault);
            }
        }
        let all = self.lab.outline.launches.len();
        self.lab.end(match (faults.len(), checked) {
            (0, 0) => "no launch ran to its end".into(),
            (0, _) => format!("no fault in {checked} of {all} launches"),
            (count, _) => text::count(count as u64, "fault"),
        });
        Ok(faults)
    }

    /// Checks one launch with its real inputs, once. Returns the faults that this shows.
    pub fn check_alone(&self, launch: &Launch) -> Result<Vec<Finding>> {
        let Some(device) = self.device else { return Ok(Vec::new()) };
        if self.is_done_with(launch) || self.known_obstacle(launch).is_some() {
            return Ok(Vec::new());
        }
        self.tried_alone.borrow_mut().insert(launch.index);
        self.lab.begin(format!("checks of `{}` (call {}) alone", launch.kernel.name, launch.call), &[device]);
        let with_races = launch.bytes <= RACE_BYTES;
        let mut faults = Vec::new();
        let mut extent = Extent::Nothing(Obstacle::CannotBeTakenOut);
        if let Some(alone) = self.lab.launch_alone(launch, self.input_device)? {
            let run = self.run_sample(&alone, launch, device, oclgrind::checking(with_races))?;
            faults = oclgrind::faults_in(self.lab.trace, launch, &run.printed);
            extent = match run.obstacle {
                Some(obstacle) => Extent::Nothing(obstacle),
                None if !with_races => Extent::WithoutRaces,
                None if run.is_cut => Extent::Ends,
                None => Extent::Whole,
            };
        }
        self.lab.end(match &extent {
            _ if !faults.is_empty() => "a fault",
            Extent::UpToFault => "a fault",
            Extent::Whole => "no fault",
            Extent::Ends => "no fault at the two ends of its range",
            Extent::WithoutRaces => "no fault, but its buffers are too large to look for races",
            Extent::Nothing(obstacle) => obstacle.reason(),
        });
        // Oclgrind stops looking after a thousand reports, but what it has found is found.
        if extent.is_nothing() && !faults.is_empty() {
            extent = Extent::UpToFault;
        }
        self.record(launch, extent);
        Ok(faults)
    }

    /// Runs the trace of one launch, and if that takes too long, less of it.
    fn run_sample(&self, alone: &Trace, launch: &Launch, device: usize, settings: Settings) -> Result<SampleRun> {
        let run_with = |most: u64| -> Result<SampleRun> {
            let is_cut = launch.work_items() > most;
            let (sample, source_prefix) =
                if is_cut { cut::ends(alone, launch, most)? } else { (alone.clone(), String::new()) };
            let replay = self.run_briefly(&sample, device, Settings { source_prefix, ..settings.clone() })?;
            let pieces = oclgrind::printed(&sample, &replay);
            let is_whole = !pieces.is_empty() && pieces.iter().all(|(_, piece)| piece.is_whole);
            let obstacle = match Outcome::of(&sample, &replay) {
                Outcome::Passed if is_whole => None,
                Outcome::Hung | Outcome::Stopped => Some(Obstacle::TooSlow),
                _ => Some(Obstacle::DoesNotRun),
            };
            let text = pieces.iter().map(|(_, piece)| piece.text.as_str()).collect();
            Ok(SampleRun { is_cut, printed: Printed { text, is_whole }, obstacle })
        };
        let run = run_with(if self.is_heavy.get() { FEW_ITEMS / 20 } else { FEW_ITEMS })?;
        let shows_nothing = run.obstacle == Some(Obstacle::TooSlow) && run.printed.text.is_empty();
        if shows_nothing && launch.work_items() > LAUNCH_COST {
            return run_with(LAUNCH_COST);
        }
        Ok(run)
    }

    /// What keeps Oclgrind from a launch, as far as that is known without a run.
    fn known_obstacle(&self, launch: &Launch) -> Option<Obstacle> {
        let Some(device) = self.device else { return Some(Obstacle::NoOclgrind) };
        let is_own_binary = self.lab.trace.device().is_some_and(|recorded| recorded.is_oclgrind());
        if !self.lab.outline.has_source(launch) && !is_own_binary {
            return Some(Obstacle::NoSource);
        }
        let missing = self.lab.missing_feature(device)?;
        if missing.source.as_ref()?.program != launch.kernel.program.0 {
            return None;
        }
        Some(Obstacle::MissingFeature(missing.message.clone()))
    }

    fn record(&self, launch: &Launch, extent: Extent) {
        let mut extents = self.extents.borrow_mut();
        if extents.get(&launch.index).is_none_or(|known| known.rank() <= extent.rank()) {
            extents.insert(launch.index, extent);
        }
    }

    /// A run that may take a third of the time that is left, since heavy kernels could take hours.
    fn run_briefly(&self, trace: &Trace, device: usize, settings: Settings) -> Result<Trace> {
        let settings = Settings { limit_ms: deadline::milliseconds(self.lab.time_left() / 3), ..settings };
        let replay = self.lab.run(trace, device, &settings)?;
        if matches!(Outcome::of(trace, &replay), Outcome::Hung | Outcome::Stopped) {
            self.is_heavy.set(true);
        }
        // Unoptimised code too may hold an instruction that Oclgrind cannot interpret.
        if oclgrind::gave_up(&replay) {
            return self.lab.run(trace, device, &Settings { add_options: Vec::new(), ..settings });
        }
        Ok(replay)
    }
}
