//! Finds the first launch that stores a NaN or an infinity, and the operation that made it.
//!
//! Each kernel tests the floats that it stores, so the cost follows the work and not the size of the buffers, and no
//! buffer's type has to be known. A second run tells the story of the first work-item that stores one.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Look, Probes, Settings, StandIn};
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Id, Param, text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::instrument::{Request, instrument};
use super::parting::line_name;
use super::runs::{Launch, Told};
use super::sites::{Effect, Operation, Site, Sites};
use super::stand_in::{self, Mode, Noting};
use super::story::Story;
use super::work_item::place_of;
use crate::lab::compiler::{self, Compiler};
use crate::lab::probes::{quiet, seen_by, what_went_wrong};
use crate::source::tree::Space;
use crate::source::{OwnedUnit, Unit};
use crate::trace::outline::launches_of;
use crate::trace::sources::units_and_link_options;
use crate::trace::{state_before, walk};
use crate::{Error, Finding, Findings, Result, Runner, show};

/// How often the logs are looked at, so that the run can end soon after the first mark.
const LOOKS: u64 = 64;
/// Each takes a build of its own.
const MAX_KERNELS: usize = 1024;
/// A value is followed back through so many steps at most.
const MAX_STEPS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sought {
    Nan,
    Infinity,
}

impl Sought {
    fn name(self) -> &'static str {
        if self == Self::Nan { "a NaN" } else { "an infinity" }
    }

    fn is(self, value: f64) -> bool {
        if self == Self::Nan { value.is_nan() } else { value.is_infinite() }
    }
}

/// A kernel of one build of a program.
struct Searched {
    kernel: Kernel,
    queue: Id,
    context: Id,
    calls: [u64; 2],
    units: Vec<OwnedUnit>,
    link_options: Option<Vec<u8>>,
}

#[derive(Default)]
struct Survey {
    kernels: Vec<Searched>,
    /// The launches after which the logs are looked at.
    checkpoints: Vec<u64>,
    /// What cannot be searched.
    gaps: Vec<String>,
}

/// What a kernel has written into its log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    call: u64,
    item: u64,
    stores: u64,
}

/// Searches the launches from call `from` on.
pub fn find_first(runner: &dyn Runner, trace: &Trace, device: usize, sought: Sought, from: u64) -> Result<Findings> {
    if from > trace.call_count().max(1) {
        return Err(Error::Cannot(format!("the trace has no call {from}; its last is {}", trace.call_count())));
    }
    let Survey { kernels, checkpoints, mut gaps } = survey(trace, from)?;
    let units: Vec<Unit> = kernels.iter().flat_map(|one| &one.units).map(OwnedUnit::unit).collect();
    let compiler = compiler::ask(runner, trace, device, &units)?;
    let has_doubles = runner.devices()[device].has_extension("cl_khr_fp64");
    let mut script = stand_in::script(trace)?;
    let mut stand_ins: Vec<(StandIn, Id)> = Vec::new();
    for one in &kernels {
        let units: Vec<Unit> = one.units.iter().map(OwnedUnit::unit).collect();
        let request = Request { kernel: &one.kernel.name, side: 0, has_doubles, is_large: false };
        match compiler.read(&units, |trees| instrument(trees, &request, &mut Sites::default())) {
            // A kernel that stores no float runs as it is, which saves its build.
            Ok(sources) if !sources.iter().any(|source| source.contains("clt_seek")) => {}
            Ok(sources) => {
                let mode = if sought == Sought::Nan { Mode::SeekNan } else { Mode::SeekInfinity };
                let program = (&one.units[..], one.link_options.as_deref());
                let noting = Noting {
                    kernel: &one.kernel,
                    queue: one.queue,
                    program,
                    sources: &sources,
                    mode,
                    request: [0, 0, 1, 0, 0],
                };
                stand_ins.push(noting.stand_in(&mut script, one.context, one.calls[0]..=one.calls[1])?);
            }
            Err(why) => gaps.push(format!("`{}` was not searched: {why}", one.kernel.name)),
        }
    }

    runner.progress(&format!("looking for the first launch that stores {}", sought.name()));
    let logs: Vec<u64> = stand_ins.iter().map(|(_, log)| log.0).collect();
    let looks = checkpoints.iter().map(|&call| Look { call, is_after: true, objects: logs.clone() }).collect();
    let stand_ins = stand_ins.into_iter().map(|(stand_in, _)| stand_in).collect();
    let last_call = checkpoints.last().copied().unwrap_or(1);
    let settings = Settings { last_call, ..quiet() };
    let replay = runner.probe(trace, device, &settings, &Probes { looks, stand_ins, ends_at_first_mark: true })?;

    let mut findings = Findings::default();
    let (mark, last_look) = first_mark(&replay)?;
    gaps.extend(what_went_wrong(trace, &replay, mark.map_or(u64::MAX, |mark| mark.call)));
    match mark {
        Some(mark) => findings.findings.push(describe(runner, trace, device, &compiler, sought, mark)?),
        None if last_look < last_call && !logs.is_empty() && gaps.is_empty() => {
            gaps.push(format!("the launches after call {last_look} could not be looked at"));
        }
        None => gaps.extend(trace.shortfall()),
    }
    findings.incomplete = gaps;
    Ok(findings)
}

fn survey(trace: &Trace, from: u64) -> Result<Survey> {
    let mut survey = Survey::default();
    let mut indexes = FxHashMap::<(Id, u64, String), Option<usize>>::default();
    let mut in_command_buffers = FxHashSet::default();
    let mut last = 0;
    let spacing = (trace.call_count() / LOOKS).max(1);
    walk(trace, u64::MAX, |state, call| {
        for (_, kernel) in launches_of(state, call).into_iter().filter(|_| call.number >= from && !call.failed()) {
            if !call.api().is_launch() {
                in_command_buffers.insert(kernel.name.clone());
                continue;
            }
            let build = state.program(kernel.program).and_then(|program| program.build.as_ref());
            let key = (kernel.program, build.map_or(0, |build| build.call), kernel.name.clone());
            let index =
                *indexes.entry(key).or_insert_with(|| survey.add(state, kernel, call.number, call.id(Param::queue)));
            if let Some(index) = index {
                survey.kernels[index].calls[1] = call.number;
            }
            if call.number >= survey.checkpoints.last().map_or(0, |last| last + spacing) {
                survey.checkpoints.push(call.number);
            }
            last = call.number;
        }
        Ok(())
    })?;
    if survey.checkpoints.last().is_some_and(|&checkpoint| checkpoint < last) {
        survey.checkpoints.push(last);
    }
    survey.gaps.extend(in_command_buffers.iter().map(|name| format!("`{name}` was not searched in command buffers")));
    Ok(survey)
}

impl Survey {
    fn add(&mut self, state: &State, kernel: &Kernel, call: u64, queue: Id) -> Option<usize> {
        let (units, link_options) = units_and_link_options(state, kernel.program);
        if units.is_empty() || self.kernels.len() == MAX_KERNELS {
            let why = if units.is_empty() { "the trace has no source for it" } else { "there are too many kernels" };
            if self.gaps.len() < MAX_KERNELS {
                self.gaps.push(format!("`{}` was not searched: {why}", show::demangled(&kernel.name)));
            }
            return None;
        }
        let context = state.program(kernel.program)?.context;
        self.kernels.push(Searched { kernel: kernel.clone(), queue, context, calls: [call; 2], units, link_options });
        Some(self.kernels.len() - 1)
    }
}

/// Also returns the last call at which the logs were seen.
fn first_mark(replay: &Trace) -> Result<(Option<Mark>, u64)> {
    let mut marks = Vec::new();
    let mut last_look = 0;
    let mut contents = replay.contents();
    for seen in seen_by(replay) {
        last_look = seen.call;
        let bytes = contents.read(&seen.payload)?;
        if let [call, item, stores, ..] =
            *bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect::<Vec<_>>()
            && call != 0
        {
            marks.push(Mark { call: (!call).into(), item: (!item).into(), stores: stores.into() });
        }
    }
    Ok((marks.into_iter().min(), last_look))
}

fn describe(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    compiler: &Compiler,
    sought: Sought,
    mark: Mark,
) -> Result<Finding> {
    let (state, call) = state_before(trace, mark.call)?;
    let kind = if sought == Sought::Nan { "first-nan" } else { "first-infinity" };
    let mut finding = Finding::new(kind, "").at(&call, &state);
    let launch = Launch::at(trace, call, state)?;
    let label = runner.devices()[device].label();
    let stores = text::count(mark.stores, "store");
    finding.message =
        format!("kernel `{}` is the first to store {}, in {stores}, on {label}", launch.kernel.name, sought.name());
    finding.device = Some(label);
    finding.hint = Some(hint(&launch, mark.item));

    runner.progress("looking for the line that makes it");
    let mut sites = Sites::default();
    let side = launch.prepare_with(runner, compiler, (device, quiet()), 0, &mut sites)?;
    let shares = side.sources.iter().any(|source| source.contains("clt_barrier"));
    for whole_group in [true, false].into_iter().filter(|whole_group| shares || !whole_group) {
        let told = match launch.tell(runner, &side, &sites, mark.item, whole_group) {
            Err(Error::Cannot(why)) => return Ok(finding.detail(format!("its line is not known: {why}"))),
            told => told?,
        };
        if (Tracer { launch: &launch, sites: &sites, told: &told, sought }).add_origin(mark.item, &mut finding) {
            return Ok(finding);
        }
    }
    Ok(finding
        .detail("its line is not known: with a log, the work-item stores none, or the log is full before it does"))
}

fn id_text(launch: &Launch, item: u64) -> String {
    launch.global_id(item).iter().map(u64::to_string).collect::<Vec<_>>().join(",")
}

fn hint(launch: &Launch, item: u64) -> String {
    let id = id_text(launch, item);
    format!("`cltrace inspect --call {} --item {id}` shows work-item ({id}) line by line", launch.call.number)
}

struct Tracer<'a> {
    launch: &'a Launch,
    sites: &'a Sites,
    told: &'a Told,
    sought: Sought,
}

/// A work-item, and one of its events.
type Moment = (u64, usize);

impl Tracer<'_> {
    fn story(&self, item: u64) -> &Story {
        &self.told.stories[&item]
    }

    fn has_sought(&self, (item, event): Moment) -> bool {
        let value = self.story(item).value(event, self.sites);
        value
            .scalars
            .iter()
            .zip(value.words)
            .any(|(scalar, &bits)| scalar.is_float() && self.sought.is(scalar.value(bits)))
    }

    fn site(&self, (item, event): Moment) -> &Site {
        &self.sites[self.story(item).events[event].site]
    }

    fn operands(&self, (item, event): Moment) -> Vec<Moment> {
        let events = &self.story(item).events;
        // An operand that a condition has skipped was last evaluated before the operation itself last was.
        let since =
            events[..event].iter().rposition(|earlier| earlier.site == events[event].site).map_or(0, |at| at + 1);
        let latest = |&site: &usize| {
            Some((item, since + events[since..event].iter().rposition(|earlier| earlier.site == site)?))
        };
        self.site((item, event)).operands.iter().filter_map(latest).collect()
    }

    /// The earlier moment that hands the value on to this one.
    fn source(&self, moment: Moment) -> Option<Moment> {
        let site = self.site(moment);
        if let Some(operand) = self.operands(moment).into_iter().find(|&operand| self.has_sought(operand)) {
            return Some(operand);
        }
        let (item, event) = moment;
        let mut earlier = (0..event).rev().map(|earlier| (item, earlier)).filter(|&earlier| self.has_sought(earlier));
        match site.operation {
            Operation::Load => self.store_before(moment),
            // A parameter, or the result of a call, has no assignment: its value was the latest such one.
            Operation::Read => {
                let assigns = |&other: &Moment| {
                    let other = self.site(other);
                    other.effect == Effect::Assignment && other.variable.is_some() && other.variable == site.variable
                };
                let is_constant = site.space == Some(Space::Constant);
                earlier.clone().find(assigns).or_else(|| earlier.next().filter(|_| !is_constant))
            }
            // A float that was stored as an integer has passed through expressions that are no floats.
            Operation::Other if site.effect == Effect::Store => earlier.next(),
            _ => None,
        }
    }

    fn store_before(&self, (item, event): Moment) -> Option<Moment> {
        let load = &self.story(item).events[event];
        let mut stores = Vec::new();
        for (&other, story) in &self.told.stories {
            for (index, store) in story.events.iter().enumerate() {
                let is_before = if other == item { index < event } else { store.barriers < load.barriers };
                let overlaps = store.memory.start < load.memory.end && load.memory.start < store.memory.end;
                if is_before
                    && overlaps
                    && self.sites[store.site].effect == Effect::Store
                    && self.has_sought((other, index))
                {
                    stores.push((store.barriers, other == item, index, other));
                }
            }
        }
        stores.into_iter().max().map(|(_, _, index, other)| (other, index))
    }

    /// Returns false where the work-item's story has no such store.
    fn add_origin(&self, item: u64, finding: &mut Finding) -> bool {
        let Some(story) = self.told.stories.get(&item) else { return false };
        let is_it = |&moment: &Moment| {
            let site = self.site(moment);
            matches!(site.effect, Effect::Store | Effect::PixelStore)
                && site.space != Some(Space::Local)
                && self.has_sought(moment)
        };
        let Some(store) = (0..story.events.len()).map(|event| (item, event)).find(is_it) else { return false };
        let origin =
            std::iter::successors(Some(store), |&moment| self.source(moment)).take(MAX_STEPS).last().unwrap_or(store);
        let units = &self.launch.units;
        let code = |moment: Moment| self.site(moment).location.code(units);
        let value = |(item, event): Moment| self.story(item).value(event, self.sites).format();
        let place = |(item, event): Moment| place_of(self.launch, self.sites, self.story(item), event);
        let who = |(item, _): Moment| format!("work-item ({})", id_text(self.launch, item));
        finding.hint = Some(hint(self.launch, origin.0));
        let site = self.site(origin);
        finding.source = site.location.line(units);
        let is_given =
            matches!(site.operation, Operation::Load | Operation::Read) || code(origin).starts_with("read_image");
        finding.details.push(match place(origin) {
            Some(place) if site.operation == Operation::Load => {
                format!("{} loads {} from {place}", who(origin), value(origin))
            }
            _ if is_given => format!("in {}, `{}` is {} from the start", who(origin), code(origin), value(origin)),
            _ => format!("in {}, `{}` gives {}", who(origin), code(origin), value(origin)),
        });
        for operand in self.operands(origin).into_iter().filter(|&operand| code(operand) != value(operand)) {
            finding.details.push(format!("  `{}` is {}", code(operand), value(operand)));
        }
        if is_given {
            finding
                .details
                .push("no kernel that was searched has stored one before, so look at what the host gives it".into());
        }
        let line = line_name(&self.site(store).location.line(units));
        let target = place(store).map(|place| format!(" in {place}")).unwrap_or_default();
        finding.details.push(format!("{} stores it{target} at {line}", who(store)));
        true
    }
}
