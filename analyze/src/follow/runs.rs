//! Runs one launch with notes in its kernel, on two devices.

use cltrace_proto::cl::CL_MEM_READ_WRITE;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{KernelParameter, Settings};
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};
use rustc_hash::FxHashMap;

use super::instrument::{Request, instrument};
use super::sites::Sites;
use super::story::{Place, Story, pixel_address};
use crate::lab::compiler::{self, options_with_added_code};
use crate::lab::outcome::Outcome;
use crate::lab::runs::both;
use crate::source::{BuildError, OwnedUnit, Unit, added_code};
use crate::trace::edit::Editor;
use crate::trace::script::Script;
use crate::trace::sources::units_and_link_options;
use crate::trace::{slice, walk};
use crate::{Error, Result, Runner};

/// How many entries of 16 bytes a log has: for the stories of a work-group, for one story, and for stores.
const GROUP_ENTRIES: u64 = 1 << 19;
pub const STORY_ENTRIES: u64 = 1 << 21;
const STORE_ENTRIES: u64 = 1 << 16;

/// A launch of more work-items takes long with notes in all of them.
const MANY_ITEMS: u64 = 1 << 16;

/// The words of a request, as runtime.cl names them.
const REQUEST_WORDS: [&str; 5] = ["ITEM", "WHOLE_GROUP", "ENTRIES", "OBJECT", "OFFSET"];
const ANY_IMAGE: u64 = u32::MAX as u64;

/// The only launch of a trace.
pub struct Launch {
    pub trace: Trace,
    pub call: Call,
    pub kernel: Kernel,
    /// The objects before it.
    pub state: State,
    pub units: Vec<OwnedUnit>,
    link_options: Option<Vec<u8>>,
}

/// One device, and the kernel's program for it.
pub struct Side {
    pub device: usize,
    pub settings: Settings,
    pub has_doubles: bool,
    sources: Vec<String>,
}

/// What a run with stories gave on one device.
pub struct Told {
    /// By work-item.
    pub stories: FxHashMap<u64, Story>,
    pub replay: Trace,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Store {
    pub item: u64,
    pub barriers: u32,
    /// The low half of its first word.
    pub value: u32,
}

impl Launch {
    pub fn of(trace: &Trace) -> Result<Self> {
        let call = trace.calls().filter(|call| call.api().is_launch()).last().unwrap_or_default();
        let state = walk(trace, call.number.saturating_sub(1), |_, _| Ok(()))?;
        let kernel = state.kernel_of(&call).cloned().ok_or(Error::Cannot("its kernel was never created".into()))?;
        let (units, link_options) = units_and_link_options(&state, kernel.program);
        if units.is_empty() {
            return Err(Error::Cannot("the trace has no source for it".into()));
        }
        Ok(Self { trace: trace.clone(), call, kernel, state, units, link_options })
    }

    pub fn global_size(&self) -> [u64; 3] {
        self.call.get(Param::global_size).triple().map(|side| side.max(1))
    }

    /// For each argument: how many bytes it points to.
    pub fn argument_sizes(&self) -> Vec<u64> {
        let mut sizes = vec![0; self.kernel.arguments.len()];
        for (index, argument) in self.kernel.set_arguments() {
            sizes[index] = argument.memory().and_then(|id| self.state.mem(id)).map_or(argument.size, |mem| mem.size);
        }
        sizes
    }

    /// Adds the sites of the kernel as this device's compiler sees it. `side` is 0 or 1.
    pub fn prepare(
        &self,
        runner: &dyn Runner,
        (device, settings): (usize, Settings),
        side: usize,
        sites: &mut Sites,
    ) -> Result<Side> {
        let units: Vec<Unit> = self.units.iter().map(OwnedUnit::unit).collect();
        let has_doubles = runner.devices()[device].has_extension("cl_khr_fp64");
        let is_large = self.global_size().into_iter().fold(1, u64::saturating_mul) > MANY_ITEMS;
        let request = Request { kernel: &self.kernel.name, side, has_doubles, is_large };
        let compiler = compiler::ask(runner, &self.trace, device, &units)?;
        let sources = compiler.read(&units, |trees| instrument(trees, &request, sites)).map_err(Error::Cannot)?;
        Ok(Side { device, settings, has_doubles, sources })
    }

    /// The story of a work-item, and with `whole_group` those of the others in its group, each with less room.
    pub fn tell(&self, runner: &dyn Runner, side: &Side, sites: &Sites, item: u64, whole_group: bool) -> Result<Told> {
        let entries = if whole_group { GROUP_ENTRIES } else { STORY_ENTRIES };
        let (log, replay) = self.run(runner, side, false, [item, whole_group.into(), entries, 0, 0])?;
        let room = log.first().map_or(0, |[room, _]| *room as usize);
        let mut stories = FxHashMap::default();
        for own in log.get(1..).unwrap_or_default().chunks_exact(room.max(1)) {
            let [item, count] = own[0];
            let Some(item) = item.checked_sub(1) else { continue };
            let mut story = Story::read(&own[1..][..(count as usize).min(own.len() - 1)], sites, side.has_doubles);
            story.is_whole &= count < room as u64;
            stories.insert(item, story);
        }
        Ok(Told { stories, replay })
    }

    /// The stores to a place: by any work-item, or by the group of one.
    pub fn watch(&self, runner: &dyn Runner, side: &Side, place: Place, group_of: Option<u64>) -> Result<Vec<Store>> {
        let (object, offset) = match place {
            Place::Byte { object, offset } => (object as u64, offset),
            Place::Pixel(pixel) => (ANY_IMAGE, pixel_address(pixel)),
        };
        let request = [group_of.unwrap_or(0), group_of.is_some().into(), STORE_ENTRIES, object, offset];
        let (log, _) = self.run(runner, side, true, request)?;
        let count = log.first().map_or(0, |[count, _]| *count as u32 as usize);
        let store = |&[item, rest]: &[u64; 2]| Store { item, barriers: (rest >> 32) as u32, value: rest as u32 };
        Ok(log.iter().skip(1).take(count).map(store).collect())
    }

    /// Returns the log's entries, and the replay.
    fn run(
        &self,
        runner: &dyn Runner,
        side: &Side,
        watches: bool,
        request: [u64; 5],
    ) -> Result<(Vec<[u64; 2]>, Trace)> {
        let (trace, log) = self.with_notes(side, watches, request)?;
        let replay = runner.run(&trace, side.device, &side.settings)?;
        if Outcome::of(&trace, &replay) != Outcome::Passed {
            let label = runner.devices()[side.device].label();
            let error = replay
                .calls()
                .filter(|call| call.failed())
                .find_map(|call| BuildError::first_in(&call.facts().build_log));
            return Err(Error::Cannot(match error {
                Some(error) => format!("with logging, it does not build on {label}: {}", error.message),
                None => format!("with logging, it does not run on {label}"),
            }));
        }
        let bytes = result_for(&replay, log, 0..u64::MAX)?;
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        Ok((words.as_chunks().0.to_vec(), replay))
    }

    /// The trace with another kernel in its launch, and the buffer of the log.
    fn with_notes(&self, side: &Side, watches: bool, request: [u64; 5]) -> Result<(Trace, Id)> {
        let mut runtime = format!("#define CLT_WATCHES {}\n#define CLT_ANY_IMAGE {ANY_IMAGE}u\n", u8::from(watches));
        for (index, name) in REQUEST_WORDS.iter().enumerate() {
            runtime += &format!("#define CLT_{name} {index}\n");
        }
        runtime += added_code::ADDRESSES;
        runtime += include_str!("runtime.cl");
        let sources: Vec<String> = side.sources.iter().map(|source| format!("{runtime}\n{source}")).collect();
        let queue = self.call.id(Param::queue);
        let context = self.state.queue(queue).map(|queue| queue.context).unwrap_or_default();
        let mut script = Script::new(Editor::new(&self.trace)?);
        let mut log = Id::NULL;
        for mut call in self.trace.calls() {
            if call.number != self.call.number {
                // With a program go its builds and kernels.
                if call.api().creates(Kind::Program) {
                    script.editor.skip(&call)?;
                } else {
                    script.editor.keep(call)?;
                }
                continue;
            }
            let options = self.units.iter().map(|unit| options_with_added_code(&unit.unit()));
            let program = script.built(context, sources.iter().zip(options), self.link_options.as_deref())?;
            let count = self.kernel.arguments.len();
            let kernel = script.kernel(program, &self.kernel.name, vec![KernelParameter::default(); count + 2])?;
            for (index, argument) in self.kernel.set_arguments() {
                script.editor.add(argument.to_call(kernel, index))?;
            }
            for mut setting in self.trace.calls().filter(|call| call.api() == Api::clSetKernelExecInfo) {
                setting.set(Param::kernel, Value::of_object(kernel));
                script.editor.add(setting)?;
            }
            let asked = script.buffer_with(context, request.map(u64::to_le_bytes).as_flattened())?;
            let [_, _, entries, ..] = request;
            log = script.buffer(context, CL_MEM_READ_WRITE, 16 * entries)?;
            script.fill(queue, log, 0..16 * entries, 0)?;
            script.editor.add(crate::trace::edit::finish(queue))?;
            script.set_object(kernel, count, asked)?;
            script.set_object(kernel, count + 1, log)?;
            call.set(Param::kernel, Value::of_object(kernel));
            script.editor.keep(call)?;
        }
        script.editor.add(slice::transfer(script.editor.state(), log, Some(queue), None).unwrap_or_default())?;
        Ok((script.editor.finish()?, log))
    }
}

/// Some bytes of the last result that a replay has for an object.
pub fn result_for(replay: &Trace, object: Id, range: std::ops::Range<u64>) -> Result<Vec<u8>> {
    let results = replay.calls().flat_map(|call| call.data).filter(|data| data.is_result() && data.object == object.0);
    let Some(data) = results.last() else { return Ok(Vec::new()) };
    Ok(replay.contents().read_range(data.payload(), range.start..range.end.min(data.payload().size))?)
}

/// Does the same for both sides at once.
pub fn on_both<T: Send>(work: impl Fn(usize) -> Result<T> + Sync) -> Result<[T; 2]> {
    Ok(both(|| work(0), || work(1))?.into())
}
