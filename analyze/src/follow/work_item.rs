//! What one work-item of any launch does, line by line.

use std::collections::VecDeque;

use cltrace_proto::Param;
use cltrace_proto::file::Trace;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::runs::Launch;
use super::sites::{Effect, Operation, Site, Sites};
use super::story::{self, Story};
use crate::lab::probes::quiet;
use crate::source::tree::builtins::is_atomic;
use crate::trace::state_before;
use crate::{Error, Result, Runner, SourceLine, show};

/// Of a long story, so many lines are told from its start and as many up to its end. The rest are only counted.
const LINES_AT_EACH_END: usize = 10_000;

/// All text is safe to print.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct WorkItem {
    pub call: u64,
    pub kernel: String,
    /// Its global id.
    pub item: Vec<u64>,
    pub device: String,
    pub lines: Vec<Line>,
    /// It went on after the last of the lines.
    pub is_cut_short: bool,
}

/// One pass through a line.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Line {
    pub source: SourceLine,
    pub evaluations: Vec<Evaluation>,
    /// How many lines are left out before it.
    pub skipped: u64,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// `assignment`, `store`, `load`, `condition`, `barrier`, or `value` for any other expression.
    pub kind: &'static str,
    /// What is assigned to, or else the expression.
    pub code: String,
    pub value: String,
    /// For a load or a store: the argument or local variable, and the index in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// For a store into an argument: where.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Target {
    Bytes { argument: usize, start: u64, end: u64 },
    Pixel { pixel: [u64; 3] },
}

/// Where in an argument's memory.
#[derive(Clone, Copy)]
pub enum Spot {
    Byte(u64),
    Pixel([u64; 3]),
}

fn launch_at(trace: &Trace, number: u64) -> Result<Launch> {
    let (state, call) = state_before(trace, number)?;
    if !call.api().is_launch() {
        return Err(Error::Cannot(format!("call {number} is {}, and no launch of one kernel", call.api().name())));
    }
    Launch::at(trace, call, state).map_err(|why| Error::Cannot(format!("call {number} cannot be followed: {why}")))
}

/// `item` is a global id.
pub fn work_item(runner: &dyn Runner, trace: &Trace, device: usize, call: u64, item: [u64; 3]) -> Result<WorkItem> {
    let launch = launch_at(trace, call)?;
    let size = launch.global_size();
    let first = launch.call.get(Param::global_offset).triple();
    let ids = [0, 1, 2].map(|axis| item[axis].wrapping_sub(first[axis]));
    if (0..3).any(|axis| ids[axis] >= size[axis]) {
        let last = [0, 1, 2].map(|axis| first[axis].saturating_add(size[axis] - 1));
        return Err(Error::Cannot(format!(
            "call {call} has no work-item {item:?}: they go from {first:?} to {last:?}"
        )));
    }
    let number = ids[2].saturating_mul(size[1]).saturating_add(ids[1]).saturating_mul(size[0]).saturating_add(ids[0]);
    runner.progress("running the kernel with a log of its values");
    let mut sites = Sites::default();
    let side = launch.prepare(runner, (device, quiet()), 0, &mut sites)?;
    let told = launch.tell(runner, &side, &sites, number, false)?;
    let story = told.stories.get(&number).ok_or(Error::Cannot("the work-item wrote no log".into()))?;
    Ok(WorkItem {
        call,
        kernel: show::demangled(&launch.kernel.name),
        item: launch.global_id(number),
        device: runner.devices()[device].label(),
        lines: lines(&launch, &sites, story),
        is_cut_short: !story.is_whole,
    })
}

/// The global id of the work-item that is the last to store to a place, if any statement of the launch does.
pub fn writer_of(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    call: u64,
    (argument, place): (usize, Spot),
) -> Result<Option<Vec<u64>>> {
    let launch = launch_at(trace, call)?;
    runner.progress("looking for the work-item that stores it");
    let mut sites = Sites::default();
    let side = launch.prepare(runner, (device, quiet()), 0, &mut sites)?;
    let place = match (place, sites.of_argument(argument, 0)) {
        (Spot::Pixel(pixel), _) => story::Place::Pixel(pixel),
        (Spot::Byte(offset), Some(object)) => story::Place::Byte { object, offset },
        (Spot::Byte(_), None) => return Ok(None),
    };
    let stores = launch.watch(runner, &side, place, None)?;
    Ok(stores.iter().max_by_key(|store| store.barriers).map(|store| launch.global_id(store.item)))
}

fn lines(launch: &Launch, sites: &Sites, story: &Story) -> Vec<Line> {
    let mut start = Vec::new();
    let mut lines = VecDeque::<Line>::new();
    let mut skipped = 0;
    let mut sources = FxHashMap::default();
    let mut on_this_line = FxHashSet::default();
    for (index, event) in story.events.iter().enumerate() {
        let site = &sites[event.site];
        let Some(kind) = kind_of(site) else { continue };
        let (source, code) = sources
            .entry(event.site)
            .or_insert_with(|| (site.location.line(&launch.units).unwrap_or_default(), code_of(site, launch)));
        // A loop that stands on one line gets a line for each round.
        let is_again = !on_this_line.insert(event.site);
        if is_again || lines.back().is_none_or(|line| line.source != *source) {
            match lines.len() {
                LINES_AT_EACH_END if start.len() < LINES_AT_EACH_END => start.extend(lines.pop_front()),
                LINES_AT_EACH_END => {
                    lines.pop_front();
                    skipped += 1;
                }
                _ => {}
            }
            on_this_line = [event.site].into_iter().collect();
            lines.push_back(Line { source: source.clone(), evaluations: Vec::new(), skipped: 0 });
        }
        let value = story.value(index, sites);
        let is_truth = kind == "condition" && !source.text.contains("switch");
        let value = match value.words {
            [] => String::new(),
            [word] if is_truth => (*word != 0).to_string(),
            _ => value.format(),
        };
        let value = if kind == "store" { as_stored(code, value) } else { value };
        let place = place_of(launch, sites, story, index);
        let evaluation =
            Evaluation { kind, code: code.clone(), value, place, target: target_of(launch, sites, story, index) };
        if let Some(line) = lines.back_mut() {
            line.evaluations.push(evaluation);
        }
    }
    if let Some(first) = lines.front_mut() {
        first.skipped = skipped;
    }
    start.into_iter().chain(lines).collect()
}

/// Some functions store another value than the one that they are given.
fn as_stored(code: &str, value: String) -> String {
    let function = code.split('(').next().unwrap_or_default().trim();
    if is_atomic(function) {
        format!("{function}({})", if value.is_empty() { "…".into() } else { format!("…, {value}") })
    } else if function.starts_with("vstore") && function.contains("half") {
        format!("(half){value}")
    } else {
        value
    }
}

fn target_of(launch: &Launch, sites: &Sites, story: &Story, index: usize) -> Option<Target> {
    let event = &story.events[index];
    let site = &sites[event.site];
    match site.effect {
        Effect::PixelStore => Some(Target::Pixel { pixel: pixel_at(event.memory.start) }),
        Effect::Store => {
            let place = story.place_of(event.memory.start, site.space, sites, &launch.argument_sizes())?;
            let story::Place::Byte { object, offset } = place else { return None };
            let Operation::Object(Some(argument)) = sites[object].operation else { return None };
            Some(Target::Bytes { argument, start: offset, end: offset + (event.memory.end - event.memory.start) })
        }
        _ => None,
    }
}

/// The reverse of `CLT_PIXEL` in runtime.cl.
fn pixel_at(address: u64) -> [u64; 3] {
    [0, 21, 42].map(|shift| address >> shift & 0x1f_ffff)
}

fn kind_of(site: &Site) -> Option<&'static str> {
    match (site.effect, &site.operation) {
        (Effect::Assignment, _) => Some("assignment"),
        (Effect::Store | Effect::PixelStore, _) => Some("store"),
        (_, Operation::Load) => Some("load"),
        (_, Operation::Branch) => Some("condition"),
        (_, Operation::Barrier) => Some("barrier"),
        (_, Operation::Object(_) | Operation::Constant) => None,
        _ => Some("value"),
    }
}

/// For an assignment, only its left side.
fn code_of(site: &Site, launch: &Launch) -> String {
    let code = site.location.code(&launch.units);
    if site.effect == Effect::None {
        return code;
    }
    if let (Operation::Builtin(name), Effect::Assignment) = (&site.operation, site.effect) {
        return format!("the second result of {name}");
    }
    let mut depth = 0;
    for (offset, token) in crate::source::words::tokens(&code) {
        depth += i32::from(matches!(token, "(" | "[")) - i32::from(matches!(token, ")" | "]"));
        if depth == 0 && token.ends_with('=') {
            return code[..offset].trim().into();
        }
    }
    code.trim_matches(['+', '-', ' ']).into()
}

/// `tile[12]`, counted in values of the size that is accessed.
pub(super) fn place_of(launch: &Launch, sites: &Sites, story: &Story, index: usize) -> Option<String> {
    let event = &story.events[index];
    let site = &sites[event.site];
    if site.effect == Effect::PixelStore {
        let [x, y, z] = pixel_at(event.memory.start);
        return Some(if z == 0 { format!("pixel ({x}, {y})") } else { format!("pixel ({x}, {y}, {z})") });
    }
    let size = (event.memory.end - event.memory.start).max(1);
    let place = story.place_of(event.memory.start, site.space, sites, &launch.argument_sizes());
    let Some(story::Place::Byte { object, offset }) = place.filter(|_| site.has_address()) else { return None };
    let declarator = &sites[object].location.text;
    let mut words = declarator.split('[').next()?.rsplit(|c: char| !c.is_alphanumeric() && c != '_');
    let name = words.find(|word| !word.is_empty())?;
    Some(if offset.is_multiple_of(size) {
        format!("{name}[{}]", offset / size)
    } else {
        format!("{name} at byte {offset}")
    })
}
