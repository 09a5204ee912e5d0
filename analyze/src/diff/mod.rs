//! Compares two traces: pairs their calls, and reports where the runs part, root causes first.
//!
//! `by_origin`, or `window` and `align`, pair the calls and feed them to `walk`, which asks `status` and `results`
//! what differs, and `flow` and `causes` what each difference follows from. Two results go from `compare` to
//! `payloads`, which takes out what `unwritten` and `nudges` excuse, and on to `values` and `tolerance`.

mod align;
mod by_origin;
mod causes;
mod chunks;
mod compare;
mod describe;
mod ending;
mod excused;
pub(crate) mod fills;
mod flow;
pub(crate) mod further_runs;
mod kernels;
pub(crate) mod nudges;
mod payloads;
mod results;
mod results_only;
mod spans;
mod status;
#[cfg(test)]
mod tests;
mod token;
pub(crate) mod tolerance;
mod unwritten;
mod values;
mod walk;
mod window;

use std::collections::BTreeMap;

use cltrace_proto::file::Trace;
use cltrace_proto::image::Image;
use cltrace_proto::schema::{Excuse, Payload};
use cltrace_proto::{Api, Id};

use crate::show::Element;
use crate::{Findings, Result};
pub(crate) use by_origin::Key;
pub(crate) use chunks::Chunk;
pub use excused::Excused;
use further_runs::FurtherRuns;
use values::{Judge, Window};
pub use values::{Sample, Tally, beyond_tolerance};
use walk::Walk;

/// How far floats may differ. docs/diff.md gives the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Not at all.
    pub exact: bool,
    /// By this many units in the last place.
    pub ulp: Option<u64>,
}

impl Options {
    pub(crate) fn is_default(&self) -> bool {
        !self.exact && self.ulp.is_none()
    }
}

/// Options for the data that some kernels have written, and for all other.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tolerances {
    pub all: Options,
    pub by_kernel: BTreeMap<String, Options>,
}

impl From<&Options> for Tolerances {
    fn from(options: &Options) -> Self {
        Self { all: *options, by_kernel: BTreeMap::new() }
    }
}

impl From<&Self> for Tolerances {
    fn from(tolerances: &Self) -> Self {
        tolerances.clone()
    }
}

impl Tolerances {
    pub(crate) fn has_default(&self) -> bool {
        self.all.is_default() || self.by_kernel.values().any(Options::is_default)
    }
}

#[derive(Clone, Default)]
pub struct Comparison {
    pub findings: Findings,
    /// One for each finding, in the same order.
    pub differences: Vec<Difference>,
    /// How many calls were paired, and how many of their results were compared.
    pub calls: u64,
    pub results: u64,
    pub excused: Excused,
}

#[derive(Clone)]
pub struct Difference {
    /// Its number in the first trace; 0 where no call is to blame.
    pub call: u64,
    pub function: Option<Api>,
    /// The kernel that the call names, or that last wrote the data.
    pub kernel: Option<String>,
    pub what: What,
}

/// Pairs hold the first trace's side, then the second's.
#[derive(Clone)]
pub enum What {
    Status([i32; 2]),
    Build([i32; 2]),
    /// The signal; `None` where the process exited.
    Crash(Option<i64>),
    Hang,
    Data(Box<DataDifference>),
    Printf,
    Calls,
}

#[derive(Clone)]
pub struct DataDifference {
    pub object: Id,
    /// Where the payloads start in the object.
    pub offset: u64,
    /// The launch that last wrote it, and through which argument.
    pub launch: Option<u64>,
    pub argument: Option<usize>,
    /// How many rows of work-items that launch had, if it had two dimensions or more; else 0.
    pub launch_rows: u64,
    pub is_snapshot: bool,
    /// Earlier launches, whose outputs were not compared, had a part in it.
    pub is_fed: bool,
    /// In structs, the type of the first field that differs.
    pub element: Element,
    /// For an image: the image, and the pixels that the payloads cover.
    pub image: Option<(Image, [u64; 3])>,
    pub tally: Tally,
    pub options: Options,
    pub payloads: [Payload; 2],
    /// The traces that hold the payloads. A chunk of the second that has only a hash equals the first's.
    pub traces: [Trace; 2],
    /// The spans of the payloads that nothing wrote, as start and length.
    pub unwritten: Vec<u64>,
    /// Where it came out otherwise with each fill pattern: its place among the second trace's results.
    pub(crate) follows_fill: Option<u64>,
    /// Where each of the tally's samples lies, such as `[12].mass`.
    pub(crate) sample_places: Vec<String>,
    judge: Judge,
}

impl DataDifference {
    /// The offsets of the elements that differ, among the bytes of the payloads from `start` on.
    pub(crate) fn differing_offsets(&self, start: u64, bytes: [&[u8]; 2]) -> Vec<u64> {
        self.judge.differing(&Window { start, bytes })
    }
}

impl Comparison {
    pub(crate) fn has_data_difference(&self) -> bool {
        self.differences.iter().any(|difference| difference.data().is_some())
    }
}

impl Difference {
    pub fn data(&self) -> Option<&DataDifference> {
        if let What::Data(data) = &self.what { Some(data) } else { None }
    }
}

/// Compares any two traces: a capture and its replay, two replays, or two captures of one program.
pub fn diff(a: &Trace, b: &Trace, options: &Options) -> Result<Comparison> {
    use Key::*;
    // A replay does not say which trace it replays, so each way is tried until the calls contradict it.
    let ways: &[[Key; 2]] = match (a.is_replay(), b.is_replay()) {
        (false, false) => &[],
        (false, true) => &[[Number, Origin]],
        (true, false) => &[[Origin, Number]],
        (true, true) => &[[Origin, Origin], [Number, Origin], [Origin, Number]],
    };
    for &keys in ways {
        let mut walk = Walk::new([a, b], options, keys[0], &FurtherRuns::default());
        if by_origin::pair(&mut walk, keys, true) {
            return Ok(walk.finish());
        }
    }
    let mut walk = Walk::new([a, b], options, Number, &FurtherRuns::default());
    align::pair(&mut walk);
    Ok(walk.finish())
}

/// Compares only what two runs read back, in order. They may get there by other calls and kernels.
pub fn diff_results(a: &Trace, b: &Trace, options: &Options) -> Comparison {
    let mut walk = Walk::new([a, b], options, Key::Number, &FurtherRuns::default());
    results_only::pair(&mut walk);
    let mut comparison = walk.finish();
    if comparison.results == 0 && comparison.findings.exit_status() == 0 {
        comparison.findings.incomplete.push("there is no result to compare".into());
    }
    comparison
}

/// Compares a run with a good one that makes other calls. Findings have the first run's numbers, and name its device.
pub(crate) fn diff_with_good(run: &Trace, good: &Trace, options: &Options) -> Comparison {
    let mut walk = Walk::new([run, good], options, Key::Number, &FurtherRuns::default());
    walk.suspect = 0;
    align::pair(&mut walk);
    walk.finish()
}

/// Compares a replay with the trace that it replays, or with another replay of that trace, as `key`
/// says. Calls have the numbers of the replayed trace.
pub(crate) fn diff_replay(reference: &Trace, key: Key, replay: &Trace, options: impl Into<Tolerances>) -> Comparison {
    let options = &options.into();
    let none = FurtherRuns::default();
    let mut walk = Walk::new([reference, replay], options, key, &none);
    walk.numbering = key;
    walk.is_skimming = true;
    let is_whole = |side| !walk.is_cut_off(side) && walk.traces[side].summary().in_flight.is_empty();
    if (0..2).all(is_whole) && by_origin::pair(&mut walk, [key, Key::Origin], false) {
        let comparison = walk.finish();
        if comparison.findings.exit_status() == 0 {
            return comparison;
        }
    }
    diff_with_further_runs(reference, key, replay, options, &none).0
}

/// The same with the evidence of further runs. Also returns what they excuse, for the replay to keep.
pub(crate) fn diff_with_further_runs(
    reference: &Trace,
    key: Key,
    replay: &Trace,
    options: impl Into<Tolerances>,
    further: &FurtherRuns,
) -> (Comparison, Vec<Excuse>) {
    let mut walk = Walk::new([reference, replay], options, key, further);
    walk.numbering = key;
    by_origin::pair(&mut walk, [key, Key::Origin], false);
    let excuses = std::mem::take(&mut walk.payloads.excuses);
    (walk.finish(), excuses)
}
