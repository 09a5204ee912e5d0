//! Writes the trace that runs with checks. Its launches go to kernels of cltrace's own making, which get the
//! recorded arguments and some more. Each is followed by a read of its kernel's log.
//!
//! It is replayed with a wait after each command, so the added commands need no events.

use cltrace_proto::cl::*;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::KernelParameter;
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Api, Call, Device, Id, Kind, Param, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::arguments::Host;
use super::instrument::{KernelPlan, ParameterPlan};
use super::layout::{LOG_BYTES, TAG_MASK};
use super::programs::{Programs, launched};
use super::table::{self, CELL_BYTES, MAX_PARTS, Row};
use super::unwritten::Shadows;
use crate::Result;
use crate::lab::compiler::options_with_added_code;
use crate::trace::edit::Editor;
use crate::trace::script::Script;
use crate::trace::{slice, walk};

/// A kernel, by its program's index and its name.
pub type KernelKey = (usize, String);

/// One launch of the recording.
pub struct Planned {
    pub kernel: KernelKey,
    /// The calls of the checked trace that were made for it.
    pub calls: std::ops::RangeInclusive<u64>,
    pub global_size: [u64; 3],
    pub global_offset: [u64; 3],
    /// For each argument: the object that owns its memory.
    pub roots: Vec<Option<Id>>,
    /// Its work-groups are not too large for the device, so that a refusal may be due to the checks.
    pub fits_device: bool,
    /// Why it runs without checks.
    pub obstacle: Option<String>,
    /// What its checks leave out. It goes on from the kernel's name.
    pub gap: Option<&'static str>,
}

pub struct CheckedTrace {
    pub trace: Trace,
    pub launches: Vec<Planned>,
    /// The programs that the calls of these numbers build.
    pub builds: FxHashMap<u64, usize>,
    pub logs: FxHashMap<Id, KernelKey>,
    /// For each call that was kept: its number here, and in the recording.
    pub origins: Vec<(u64, u64)>,
    /// How many runs it takes to check all its memory for races.
    pub parts: u64,
}

/// A kernel with checks, as the replay has it.
struct OwnKernel {
    id: Id,
    log: Id,
    table: Option<(Id, Vec<u64>)>,
    /// The value that each argument has, with its size.
    arguments: FxHashMap<usize, (u64, Value)>,
}

/// The cells of one context.
struct Cells {
    buffer: Id,
    count: u64,
    /// How many have been used, and in which round of the tags.
    used: u64,
    round: u64,
}

struct Rewriter<'a> {
    script: Script,
    programs: &'a Programs,
    device: &'a Device,
    part: u64,
    needed: FxHashSet<Id>,
    host: Host,
    shadows: Shadows,
    own_programs: FxHashMap<usize, Id>,
    own_kernels: FxHashMap<KernelKey, OwnKernel>,
    cells: FxHashMap<Id, Cells>,
    /// While there is one, no call may wait.
    unset_user_events: FxHashSet<Id>,
    /// The logs that could not be read yet.
    unread: Vec<Id>,
    launches: Vec<Planned>,
    builds: FxHashMap<u64, usize>,
    origins: Vec<(u64, u64)>,
    parts: u64,
}

/// The trace has no command buffers. `part` says which part of large memory is checked for races.
pub fn write(trace: &Trace, programs: &Programs, device: &Device, part: u64, last_call: u64) -> Result<CheckedTrace> {
    let header = cltrace_proto::schema::Header { snapshots: false, ..trace.header().clone() };
    let editor = Editor::with(trace, header, trace.devices().to_vec(), cltrace_proto::file::Effort::Quick)?;
    let mut rewriter = Rewriter {
        script: Script::new(editor),
        programs,
        device,
        part,
        needed: programs.needed_as_recorded().into_iter().collect(),
        host: Host::default(),
        shadows: Shadows::default(),
        own_programs: FxHashMap::default(),
        own_kernels: FxHashMap::default(),
        cells: FxHashMap::default(),
        unset_user_events: FxHashSet::default(),
        unread: Vec::new(),
        launches: Vec::new(),
        builds: FxHashMap::default(),
        origins: Vec::new(),
        parts: 1,
    };
    walk(trace, last_call, |state, call| rewriter.take(state, call))?;
    let Rewriter { script, own_kernels, launches, builds, origins, parts, .. } = rewriter;
    let logs = own_kernels.into_iter().map(|(key, kernel)| (kernel.log, key)).collect();
    Ok(CheckedTrace { trace: script.editor.finish()?, launches, builds, logs, origins, parts })
}

impl Rewriter<'_> {
    fn take(&mut self, state: &State, call: &Call) -> Result<()> {
        self.host.follow(call);
        let queue = if self.unset_user_events.is_empty() { call.uses().find(|id| id.is(Kind::Queue)) } else { None };
        if let Some(kernel) = launched(state, call) {
            // The host's stores that the call brings are no part of the kernel's work.
            let stores = state.accesses(&Call { data: call.data.clone(), ..Call::new(Api::clFlush, []) });
            self.shadows.follow_writes(&mut self.script, state, &stores, queue)?;
            self.launch(state, call, kernel)?;
        } else if self.is_needless(call) {
            self.script.editor.skip(call)?;
        } else {
            let accesses = if call.failed() { Vec::new() } else { state.accesses(call) };
            self.shadows.follow_writes(&mut self.script, state, &accesses, queue)?;
            self.keep(call.clone())?;
            self.shadows.follow_creation(&mut self.script, call)?;
        }
        match call.api() {
            Api::clCreateUserEvent => self.unset_user_events.extend(Id(call.result).non_null()),
            Api::clSetUserEventStatus => drop(self.unset_user_events.remove(&call.id(Param::event))),
            _ => {}
        }
        if self.unset_user_events.is_empty() {
            for log in std::mem::take(&mut self.unread) {
                self.read_log(log, queue)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, mut call: Call) -> Result<()> {
        call.data.retain(|data| data.kind() != cltrace_proto::schema::data::Kind::Snapshot);
        // Where the recording ended in a call, this run is to get past it.
        if call.in_flight() && call.api().is_launch() {
            crate::trace::results::succeed(&mut call);
        }
        let origin = call.number;
        self.origins.extend(self.script.editor.keep(call)?.map(|number| (number, origin)));
        Ok(())
    }

    /// Building is what takes most time, so a program whose kernels all have checks is not built as recorded.
    fn is_needless(&self, call: &Call) -> bool {
        let api = call.api();
        let created = Id(call.result);
        if api.is_query() {
            return api != Api::clGetEventInfo;
        }
        if api.creates(Kind::Program) {
            return api != Api::clCreateProgramWithSource && !self.needed.contains(&created);
        }
        let is_on_program = api.is_build() || matches!(api, Api::clCreateKernel | Api::clCreateKernelsInProgram);
        (is_on_program && !self.needed.contains(&call.id(Param::program))) || (api.is_launch() && call.failed())
    }

    fn launch(&mut self, state: &State, call: &Call, kernel: &Kernel) -> Result<()> {
        let first_call = self.script.editor.count() + 1;
        let index = self.programs.index_of(state, kernel).unwrap_or_default();
        let program = &self.programs.all[index];
        let key = (index, kernel.name.clone());
        let mut obstacle = program.obstacle(&kernel.name).map(String::from);
        let mut gap = None;
        match program.plans.get(&kernel.name) {
            Some(plan) if obstacle.is_none() && has_all_arguments(state, kernel, plan) => {
                gap = self.launch_with_checks(state, call, kernel, &key, plan)?;
            }
            plan => {
                if plan.is_some() {
                    obstacle.get_or_insert("an argument is not set, or has been released".into());
                }
                // Declarations are not kept to: whatever a kernel is given, it may write.
                for access in state.kernel_accesses(kernel) {
                    self.shadows.forget(&mut self.script, access.root)?;
                }
                self.keep(call.clone())?;
            }
        }
        let group_size = call.get(Param::local_size).numbers().iter().copied().fold(1, u64::saturating_mul);
        self.launches.push(Planned {
            fits_device: self.device.limit("CL_DEVICE_MAX_WORK_GROUP_SIZE").is_none_or(|most| group_size <= most),
            kernel: key,
            roots: kernel
                .arguments
                .iter()
                .map(|argument| Some(state.mem(argument.as_ref()?.memory()?)?.root))
                .collect(),
            calls: first_call..=self.script.editor.count(),
            global_size: call.get(Param::global_size).triple().map(|side| side.max(1)),
            global_offset: call.get(Param::global_offset).triple(),
            obstacle,
            gap,
        });
        Ok(())
    }

    /// Returns what the checks leave out.
    fn launch_with_checks(
        &mut self,
        state: &State,
        call: &Call,
        kernel: &Kernel,
        key: &KernelKey,
        plan: &KernelPlan,
    ) -> Result<Option<&'static str>> {
        let queue = call.id(Param::queue);
        let context = self.programs.all[key.0].context;
        let runs_alone = self.unset_user_events.is_empty();
        let shadows = if runs_alone { Some(&self.shadows) } else { None };
        let (rows, mut demand) = self.host.describe(state, call, kernel, plan, self.device, shadows);
        if !runs_alone {
            demand.groups = Some(0);
        }
        let table = table::table(&rows, &demand, self.part);
        self.parts = self.parts.max(table.parts.min(MAX_PARTS));

        let mut own = match self.own_kernels.remove(key) {
            Some(own) => own,
            None => {
                let parameters = self.host.parameters_with_checks(state, kernel, plan);
                self.create_kernel(key, parameters)?
            }
        };
        for (index, argument) in kernel.set_arguments().filter(|(index, _)| *index < plan.parameters.len()) {
            if own.is_new(index, argument.size, &argument.value) {
                self.script.editor.add(argument.to_call(own.id, index))?;
            }
        }
        for mut setting in self.host.settings_of(call.id(Param::kernel)) {
            setting.set(Param::kernel, Value::of_object(own.id));
            self.script.editor.add(setting)?;
        }
        let mut buffers = vec![own.log, self.table_buffer(&mut own, context, table.words)?];
        buffers.push(if table.cells == 0 { own.log } else { self.cells(context, queue, table.cells)? });
        let mut values: Vec<Value> = buffers.into_iter().map(Value::of_object).collect();
        values.push(Value::of_bytes((self.launches.len() as u32).to_le_bytes()));
        let mut followed = Vec::new();
        for (row, parameter) in rows.iter().zip(&plan.parameters) {
            let mut shadow = None;
            if let Row::Memory { root, has_unwritten: true, .. } = row {
                shadow = self.shadows.shadow(&mut self.script, state, *root, queue)?;
                followed.push(*root);
            }
            if let ParameterPlan::Buffer { .. } = parameter {
                values.push(Value::of_object(shadow.unwrap_or(own.log)));
            }
        }
        for (index, value) in (plan.parameters.len()..).zip(values) {
            let size = if value.object().is_null() { size_of::<u32>() } else { size_of::<usize>() };
            if own.is_new(index, size as u64, &value) {
                self.script.set(own.id, index, size, value)?;
            }
        }
        for access in state.kernel_accesses(kernel).iter().filter(|access| !followed.contains(&access.root)) {
            self.shadows.forget(&mut self.script, access.root)?;
        }

        let mut launch = call.clone();
        launch.set(Param::kernel, Value::of_object(own.id));
        self.keep(launch)?;
        if runs_alone {
            self.read_log(own.log, Some(queue))?;
        } else if !self.unread.contains(&own.log) {
            self.unread.push(own.log);
        }
        self.own_kernels.insert(key.clone(), own);
        if !runs_alone {
            return Ok(Some("was not checked for races, since it waits for a user event"));
        }
        Ok(if table.parts > MAX_PARTS { Some("was checked for races in only a part of its memory") } else { plan.gap })
    }

    fn create_kernel(&mut self, (index, name): &KernelKey, parameters: Vec<KernelParameter>) -> Result<OwnKernel> {
        let program = &self.programs.all[*index];
        if !self.own_programs.contains_key(index) {
            let first_call = self.script.editor.count() + 1;
            let options = program.units.iter().map(|unit| options_with_added_code(&unit.unit()));
            let sources = program.checked.iter().flat_map(|checked| &checked.sources);
            let built = self.script.built(program.context, sources.zip(options), program.link_options.as_deref())?;
            self.builds.extend((first_call..=self.script.editor.count()).map(|call| (call, *index)));
            self.own_programs.insert(*index, built);
        }
        let id = self.script.kernel(self.own_programs[index], name, parameters)?;
        let log = self.script.buffer_with(program.context, &[0; LOG_BYTES as usize])?;
        Ok(OwnKernel { id, log, table: None, arguments: FxHashMap::default() })
    }

    fn table_buffer(&mut self, own: &mut OwnKernel, context: Id, words: Vec<u64>) -> Result<Id> {
        if let Some((buffer, known)) = &own.table {
            if *known == words {
                return Ok(*buffer);
            }
            self.script.release(*buffer)?;
        }
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let buffer = self.script.buffer_with(context, &bytes)?;
        own.table = Some((buffer, words));
        Ok(buffer)
    }

    /// A buffer with so many cells, of which none has the tag of the next launch.
    fn cells(&mut self, context: Id, queue: Id, count: u64) -> Result<Id> {
        let round = self.launches.len() as u64 / TAG_MASK;
        let mut cells = match self.cells.remove(&context) {
            Some(cells) if cells.count >= count => cells,
            too_few => {
                if let Some(cells) = too_few {
                    self.script.release(cells.buffer)?;
                }
                let buffer = self.script.buffer(context, CL_MEM_READ_WRITE, count * CELL_BYTES)?;
                self.script.fill(queue, buffer, 0..count * CELL_BYTES, 0)?;
                Cells { buffer, count, used: 0, round }
            }
        };
        if cells.round != round {
            self.script.fill(queue, cells.buffer, 0..cells.used * CELL_BYTES, 0)?;
            cells = Cells { used: 0, round, ..cells };
        }
        cells.used = cells.used.max(count);
        let buffer = cells.buffer;
        self.cells.insert(context, cells);
        Ok(buffer)
    }

    fn read_log(&mut self, log: Id, queue: Option<Id>) -> Result<()> {
        if let Some(read) = slice::transfer(self.script.editor.state(), log, queue, None) {
            self.script.editor.add(Call { data: Vec::new(), ..read })?;
        }
        Ok(())
    }
}

impl OwnKernel {
    /// Whether the argument has to be set. From now on it counts as set.
    fn is_new(&mut self, index: usize, size: u64, value: &Value) -> bool {
        self.arguments.insert(index, (size, value.clone())).is_none_or(|old| old.0 != size || old.1 != *value)
    }
}

fn has_all_arguments(state: &State, kernel: &Kernel, plan: &KernelPlan) -> bool {
    (0..plan.parameters.len()).all(|index| match kernel.arguments.get(index) {
        Some(Some(argument)) => argument.value.objects().all(|id| id.is_null() || state.is_alive(id)),
        _ => false,
    })
}
