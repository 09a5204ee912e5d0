//! Runs one launch with notes in its kernel, on two devices.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Look, Probes, Settings, StandIn};
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};
use rustc_hash::FxHashMap;

use super::instrument::{Request, instrument};
use super::sites::Sites;
use super::stand_in::{self, ANY_IMAGE, Mode, Noting};
use super::story::{Place, Story, pixel_address};
use crate::lab::compiler::{self, Compiler};
use crate::lab::runs::both;
use crate::source::{BuildError, OwnedUnit, Unit};
use crate::trace::edit::Editor;
use crate::trace::ending::ran_to_end;
use crate::trace::sources::units_and_link_options;
use crate::trace::{slice, walk};
use crate::{Error, Result, Runner};

/// How many entries of 16 bytes a log has: for the stories of a work-group, for one story, and for stores.
const GROUP_ENTRIES: u64 = 1 << 19;
pub const STORY_ENTRIES: u64 = 1 << 21;
const STORE_ENTRIES: u64 = 1 << 16;

/// A launch of more work-items takes long with notes in all of them.
const MANY_ITEMS: u64 = 1 << 16;

pub struct Launch {
    pub trace: Trace,
    pub call: Call,
    pub kernel: Kernel,
    /// The objects before it.
    pub state: State,
    pub units: Vec<OwnedUnit>,
    link_options: Option<Vec<u8>>,
    /// Its trace is small enough to be copied, which saves building the recorded program.
    is_alone: bool,
}

/// One device, and the kernel's program for it.
pub struct Side {
    pub device: usize,
    pub settings: Settings,
    pub has_doubles: bool,
    pub sources: Vec<String>,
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
    /// The only launch of a small trace.
    pub fn of(trace: &Trace) -> Result<Self> {
        let call = trace.calls().filter(|call| call.api().is_launch()).last().unwrap_or_default();
        let state = walk(trace, call.number.saturating_sub(1), |_, _| Ok(()))?;
        Ok(Self { is_alone: true, ..Self::at(trace, call, state)? })
    }

    /// `state` is that before the call.
    pub fn at(trace: &Trace, call: Call, state: State) -> Result<Self> {
        let kernel = state.kernel_of(&call).cloned().ok_or(Error::Cannot("its kernel was never created".into()))?;
        let (units, link_options) = units_and_link_options(&state, kernel.program);
        if units.is_empty() {
            return Err(Error::Cannot("the trace has no source for it".into()));
        }
        Ok(Self { trace: trace.clone(), call, kernel, state, units, link_options, is_alone: false })
    }

    pub fn global_size(&self) -> [u64; 3] {
        self.call.get(Param::global_size).triple().map(|side| side.max(1))
    }

    /// Of the work-item with this number, counted along the rows from 0.
    pub fn global_id(&self, item: u64) -> Vec<u64> {
        let [width, height, _] = self.call.get(Param::global_size).triple().map(|side| side.max(1));
        let ids = [item % width, item / width % height, item / width / height];
        let offsets = self.call.get(Param::global_offset).triple();
        let dimensions = self.call.get(Param::global_size).numbers().len().clamp(1, 3);
        (0..dimensions).map(|axis| ids[axis].wrapping_add(offsets[axis])).collect()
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
        let compiler = compiler::ask(runner, &self.trace, device, &units)?;
        self.prepare_with(runner, &compiler, (device, settings), side, sites)
    }

    /// The same, where the compiler has been asked.
    pub fn prepare_with(
        &self,
        runner: &dyn Runner,
        compiler: &Compiler,
        (device, settings): (usize, Settings),
        side: usize,
        sites: &mut Sites,
    ) -> Result<Side> {
        let units: Vec<Unit> = self.units.iter().map(OwnedUnit::unit).collect();
        let has_doubles = runner.devices()[device].has_extension("cl_khr_fp64");
        let is_large = self.global_size().into_iter().fold(1, u64::saturating_mul) > MANY_ITEMS;
        let request = Request { kernel: &self.kernel.name, side, has_doubles, is_large };
        let sources = compiler.read(&units, |trees| instrument(trees, &request, sites)).map_err(Error::Cannot)?;
        Ok(Side { device, settings, has_doubles, sources })
    }

    /// The story of a work-item, and with `whole_group` those of the others in its group, each with less room.
    pub fn tell(&self, runner: &dyn Runner, side: &Side, sites: &Sites, item: u64, whole_group: bool) -> Result<Told> {
        let entries = if whole_group { GROUP_ENTRIES } else { STORY_ENTRIES };
        let (log, replay) = self.run(runner, side, Mode::Tell, [item, whole_group.into(), entries, 0, 0])?;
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
        let (log, _) = self.run(runner, side, Mode::Watch, request)?;
        let count = log.first().map_or(0, |[count, _]| *count as u32 as usize);
        let store = |&[item, rest]: &[u64; 2]| Store { item, barriers: (rest >> 32) as u32, value: rest as u32 };
        Ok(log.iter().skip(1).take(count).map(store).collect())
    }

    /// Returns the log's entries, and the replay.
    fn run(&self, runner: &dyn Runner, side: &Side, mode: Mode, request: [u64; 5]) -> Result<(Vec<[u64; 2]>, Trace)> {
        let queue = self.call.id(Param::queue);
        let context = self.state.queue(queue).map(|queue| queue.context).unwrap_or_default();
        let program = (&self.units[..], self.link_options.as_deref());
        let mut script = stand_in::script(&self.trace)?;
        let noting = Noting { kernel: &self.kernel, queue, program, sources: &side.sources, mode, request };
        let (stand_in, log) = noting.stand_in(&mut script, context, self.call.number..=self.call.number)?;
        let replay = if self.is_alone {
            runner.run(&self.with_stand_in(&stand_in, log)?, side.device, &side.settings)?
        } else {
            let looks = vec![Look { call: self.call.number, is_after: true, objects: vec![log.0] }];
            let settings = Settings { last_call: self.call.number, ..side.settings.clone() };
            runner.probe(
                &self.trace,
                side.device,
                &settings,
                &Probes { looks, stand_ins: vec![stand_in], ends_at_first_mark: false },
            )?
        };
        let bytes = result_for(&replay, log, 0..u64::MAX)?;
        let has_failed = |call: Call| call.failed() && (self.is_alone || call.origin == self.call.number);
        if bytes.is_empty() || !ran_to_end(&replay) || replay.calls().any(has_failed) {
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
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        Ok((words.as_chunks().0.to_vec(), replay))
    }

    /// The trace with the stand-in in place of its programs, and a read of the log.
    fn with_stand_in(&self, stand_in: &StandIn, log: Id) -> Result<Trace> {
        let kernel = Id(stand_in.kernel);
        let mut editor = Editor::new(&self.trace)?;
        for mut call in self.trace.calls() {
            if call.number == self.call.number {
                let arguments = self.kernel.set_arguments().map(|(index, argument)| argument.to_call(kernel, index));
                for added in
                    stand_in.set_up.iter().cloned().chain(arguments).chain([stand_in.last_argument(call.number)])
                {
                    editor.add(added)?;
                }
                for mut setting in self.trace.calls().filter(|call| call.api() == Api::clSetKernelExecInfo) {
                    setting.set(Param::kernel, Value::of_object(kernel));
                    editor.add(setting)?;
                }
                call.set(Param::kernel, Value::of_object(kernel));
            }
            // With a program go its builds and kernels.
            if call.api().creates(Kind::Program) {
                editor.skip(&call)?;
            } else {
                editor.keep(call)?;
            }
        }
        let queue = self.call.id(Param::queue);
        editor.add(slice::transfer(editor.state(), log, Some(queue), None).unwrap_or_default())?;
        editor.finish()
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
