//! Plays the calls one after another, in the order in which they were entered.
//!
//! That order keeps every dependency but one: a call that blocks may wait for a user event that
//! another thread set later. While a user event is unset, such a call is therefore made without
//! blocking, and waited for at the point where it returned.

use std::collections::BTreeMap;

use cltrace_driver::{Object, Words};
use cltrace_proto::api::Role;
use cltrace_proto::cl::*;
use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::schema::{self, Facts, Remark, Settings};
use cltrace_proto::spool::{CallEncoder, Spool};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::LoadedDevice;
use super::admit::Skip;
use super::block::Block;
use super::command_buffers::CommandBuffers;
use super::devices::Devices;
use super::experiments::Experiments;
use super::large::Pieces;
use super::marshal::Arena;
use super::memory::HostMemory;
use super::probes::Probes;
use super::programs::Programs;
use super::read_ahead::ReadAhead;
use super::relocate::Addresses;

const MAX_REMARKS: usize = 16;

pub struct Player {
    pub device: LoadedDevice,
    pub devices: Devices,
    pub trace: Trace,
    pub contents: Contents,
    pub settings: Settings,
    pub spool: Spool,
    pub encoder: CallEncoder,
    /// The objects as this replay has made them, whatever the recording claims.
    pub state: State,
    pub handles: FxHashMap<Id, u64>,
    /// HostMemory that the host may touch: mappings, shared allocations, the storage of buffers.
    pub regions: FxHashMap<Id, HostMemory>,
    /// Commands that may still use host memory, by the number of the recorded call.
    pub pending: BTreeMap<u64, Pending>,
    /// The events that recorded callbacks wait for, by the call that registered them.
    pub awaited: FxHashMap<u64, Object<'static>>,
    pub unset_user_events: FxHashSet<Id>,
    /// One entry for each reference that the recorded driver gave and this one refused.
    pub refused_retains: Vec<Id>,
    /// Kernels that would follow a pointer to an object which this replay lacks, with that object.
    pub lacking: FxHashMap<Id, Id>,
    /// This driver's number for each recorded sync point of a command buffer.
    pub sync_points: FxHashMap<(Id, u64), u64>,
    pub command_buffers: CommandBuffers,
    pub programs: Programs,
    pub addresses: Addresses,
    pub experiments: Experiments,
    pub probes: Probes,
    pub arena: Arena,
    /// Calls that were entered, and return only after a later one.
    open: Vec<Step>,
    /// Calls that are held back until no user event is unset.
    pub deferred: Vec<(Api, u64)>,
    remarks: Vec<String>,
}

/// A command that may still use host memory.
pub struct Pending {
    /// Its number in the replay.
    pub number: u64,
    pub event: Object<'static>,
    pub source: Option<HostMemory>,
    pub destination: Option<HostMemory>,
}

/// One call on its way.
#[derive(Default)]
pub struct Step {
    /// The recorded call, adapted, and in the end with this replay's status and outputs.
    pub call: Call,
    pub recorded_status: Option<i32>,
    /// What the recording saw at the call's return.
    pub expected: Vec<schema::Data>,
    /// The earlier commands that the recording knew to be over by then.
    pub completed: Vec<u64>,
    /// The data and facts to record with its entry, and those to record with its return.
    pub entry: Call,
    pub exit: Call,
    /// Its number in the replay.
    pub number: u64,
    /// Its input, where that has been read ahead.
    pub input: Option<Block>,
    /// Set where its contents are too large to be held at once.
    pub pieces: Option<Pieces>,
    pub words: Words,
    /// The host memory that it reads, and that which it fills.
    pub source: Option<HostMemory>,
    pub destination: Option<HostMemory>,
    /// The source of a split write, until it has been waited for.
    pub kept: Option<HostMemory>,
    /// The events to wait for at its return. The player holds a reference to each.
    pub waits: Vec<Object<'static>>,
    /// It blocks, and its waiting is put off to its return.
    pub is_split: bool,
    is_added: bool,
}

impl Step {
    pub fn note(&mut self, adaptation: impl Into<String>) {
        self.entry.facts_mut().adaptations.push(adaptation.into());
    }

    /// Whether the recorded driver refused it.
    pub fn was_refused(&self) -> bool {
        self.recorded_status.is_some_and(|status| status != CL_SUCCESS)
    }
}

impl Player {
    pub fn new(device: LoadedDevice, trace: Trace, settings: Settings, spool: Spool) -> Self {
        Self {
            contents: trace.contents(),
            device,
            devices: Devices::default(),
            trace,
            settings,
            spool,
            encoder: CallEncoder::new(),
            state: State::default(),
            handles: FxHashMap::default(),
            regions: FxHashMap::default(),
            pending: BTreeMap::new(),
            awaited: FxHashMap::default(),
            unset_user_events: FxHashSet::default(),
            refused_retains: Vec::new(),
            lacking: FxHashMap::default(),
            sync_points: FxHashMap::default(),
            command_buffers: CommandBuffers::default(),
            programs: Programs::default(),
            addresses: Addresses::default(),
            experiments: Experiments::default(),
            probes: Probes::default(),
            arena: Arena::default(),
            open: Vec::new(),
            deferred: Vec::new(),
            remarks: Vec::new(),
        }
    }

    pub fn play(mut self, read_ahead: ReadAhead) {
        let mut calls = self.trace.calls();
        let mut step = Step::default();
        let last = if self.settings.last_call == 0 { u64::MAX } else { self.settings.last_call };
        while calls.read_into(&mut step.call) && step.call.number <= last && !self.probes.has_ended {
            step.input = read_ahead.input_of(&step.call);
            let number = step.call.number;
            if self.probes.are_any_left() {
                self.stand_in(&mut step.call);
            }
            self.begin(&mut step);
            if step.call.overlap == 0 || (step.completed.is_empty() && step.waits.is_empty()) {
                self.end(&mut step);
            } else {
                self.open.push(std::mem::take(&mut step));
            }
            self.end_open(number);
            if self.may_take_fast_path() {
                while let Some(number) = self.play_routine_call(&mut calls, last) {
                    self.end_open(number);
                }
            }
        }
        self.end_open(u64::MAX);
        self.finish_remaining_work(last.min(self.trace.call_count()));
        if let Some(damage) = self.trace.known_damage() {
            self.remark(damage.to_string());
        }
        self.spool.exiting();
        // Drivers may still be using blocks that the player holds.
        std::mem::forget(self);
    }

    /// Ends the open calls that had returned before the call after `entered` began.
    fn end_open(&mut self, entered: u64) {
        while let Some(index) = self.open.iter().position(|step| step.call.returns_after() <= entered) {
            let mut step = self.open.remove(index);
            self.end(&mut step);
        }
    }

    /// Makes a call that the recording does not have, and returns its status.
    pub fn add(&mut self, call: Call, origin: u64) -> i32 {
        let mut step =
            Step { call: Call { number: origin, overlap: 0, facts: None, ..call }, is_added: true, ..Step::default() };
        self.begin(&mut step);
        self.end(&mut step);
        step.call.status.unwrap_or(CL_SUCCESS)
    }

    /// Waits for all work that the program left running: a crash may yet be in it.
    fn finish_remaining_work(&mut self, last: u64) {
        if !self.unset_user_events.is_empty() {
            return;
        }
        let queues = self.state.objects().filter(|(id, object)| id.is(Kind::Queue) && object.references > 0);
        let on_host = |id: &Id| self.state.queue(*id).is_some_and(|queue| queue.is_on_host());
        let mut queues: Vec<_> = queues.map(|(id, _)| id).filter(on_host).collect();
        queues.sort();

        for queue in queues {
            self.prepare_to_finish(queue);
            self.add(Call::with(Api::clFinish, [(Param::queue, Value::of_object(queue))]), last);
        }
    }

    fn begin(&mut self, step: &mut Step) {
        let call = &mut step.call;
        step.recorded_status = call.status;
        step.is_split = false;
        step.completed = std::mem::take(&mut call.completed);
        step.expected.clear();
        if !call.data.is_empty() {
            step.expected.extend(call.data.extract_if(.., |data| data.is_result()));
        }
        for half in [&mut step.entry, &mut step.exit] {
            half.facts = None;
            half.watched = false;
            half.data.clear();
            half.completed.clear();
        }
        if step.is_added {
            step.entry.facts_mut().added = true;
        }
        self.apply_stores(step);
        if self.probes.are_any_left() && !step.is_added {
            self.look_before(step.call.number);
        }
        let prepared = self.admit(step).and_then(|()| self.adapt(step)).and_then(|()| self.marshal(step));
        self.write_entry(step);
        match prepared {
            // SAFETY: `marshal` has just succeeded.
            Ok(()) => unsafe { self.issue(step) },
            Err(skip) => self.skip(step, skip),
        }
        step.input = None;
        step.source = None;
    }

    /// From here on, a crash belongs to this call.
    fn write_entry(&mut self, step: &mut Step) {
        let call = &step.call;
        let encoder = &mut self.encoder;
        encoder.begin_entry(call.api(), call.thread, 0);
        let parameters = call.api().parameters();
        for (index, value) in call.arguments.iter().enumerate() {
            let is_output = parameters.get(index).is_some_and(|parameter| parameter.role.is_output());
            if is_output && !value.is_null() {
                encoder.value(&Value::WANTED);
            } else {
                encoder.value(value);
            }
        }
        if let Some(Facts { includes, recipe, address, .. }) = call.facts.as_deref() {
            let facts = step.entry.facts_mut();
            facts.includes.clone_from(includes);
            facts.recipe.clone_from(recipe);
            facts.address = *address;
        }
        if step.entry.facts.is_some() || !step.entry.data.is_empty() {
            encoder.merge(&step.entry);
        }
        encoder.origin(call.number);
        step.number = self.spool.enter(call.api(), call.thread, encoder.as_bytes());
    }

    fn skip(&mut self, step: &mut Step, skip: Skip) {
        let status = step.recorded_status.unwrap_or(CL_SUCCESS);
        step.destination = None;
        match skip {
            Skip::Done => {
                // An object that exists only in the trace, such as a sub-device.
                step.call.status = Some(status);
                self.state.apply(&step.call);
                return;
            }
            Skip::Unreplayable(_) if step.was_refused() => {}
            Skip::Unreplayable(reason) => step.exit.facts_mut().unreplayable = reason,
            Skip::Missing(id) => {
                step.exit.facts_mut().missing = id.0;
                if step.call.api() == Api::clSetKernelExecInfo {
                    self.lacking.insert(step.call.id(Param::kernel), id);
                }
            }
            Skip::Unavailable => step.exit.facts_mut().unavailable = true,
        }
        step.call.status = Some(if step.exit.facts().unavailable { CL_INVALID_OPERATION } else { status });
        step.call.result = 0;
        for (parameter, value) in step.call.api().parameters().iter().zip(&mut step.call.arguments) {
            if parameter.role.is_output() && !value.is_null() {
                *value = Value::WANTED;
            }
        }
    }

    /// Gives the call to the driver.
    ///
    /// # Safety
    /// `marshal` has made the step's words, and the arena has not been used since.
    unsafe fn issue(&mut self, step: &mut Step) {
        let api = step.call.api();
        let returned = match api {
            Api::clWaitForEvents | Api::clFinish if step.is_split => self.put_off_wait(step) as u64,
            // SAFETY: the caller vouches for the words.
            _ if api.is_build() => unsafe { self.build(step) },
            // SAFETY: as above.
            _ if api.updates_command() => unsafe { self.update_command(step) },
            // SAFETY: as above.
            _ if step.pieces.is_some() => unsafe { self.issue_in_pieces(step) },
            _ => match self.create_for_experiment(step) {
                Some(made) => made,
                // SAFETY: `marshal` has made every argument: live handles, and memory of the stated sizes.
                None => unsafe { self.device.functions.call(api, &step.words) },
            },
        };
        let status = match api.function().returns {
            Role::Status => returned as i32,
            Role::Handle(_) if returned != 0 && api != Api::clLinkProgram => CL_SUCCESS,
            Role::Handle(_) if api == Api::clSVMAlloc => CL_MEM_OBJECT_ALLOCATION_FAILURE,
            Role::Handle(_) => self.arena.outputs.status,
            _ => CL_SUCCESS,
        };
        // Until its status is replaced, the call still has the recorded one.
        if status != CL_SUCCESS && step.call.succeeded() && api.reference_change() > 0 {
            self.refused_retains.extend(step.call.uses());
        }
        if status != CL_SUCCESS && api.creates_image() {
            self.record_image_formats(step.call.id(Param::context));
        }
        step.call.status = Some(status);
        let mut event = None;
        if status == CL_SUCCESS && self.arena.outputs.event != 0 {
            // SAFETY: the driver has just returned the event.
            event = Some(unsafe { self.object(Kind::Event, self.arena.outputs.event) });
        }
        if let Some(event) = event
            && step.call.leaves_freeing_to_callback()
        {
            self.await_at_callback(step.call.number, event);
        }
        // SAFETY: that is what the driver returned.
        unsafe { self.take_results(step, returned, event) };
    }

    /// Adds them to the device's profile, once, since they may be why an image was refused.
    fn record_image_formats(&mut self, context: Id) {
        if self.device.profile.image_formats.is_empty() {
            let known = &self.device.profile;
            let image_formats = self.device.object.profile(&known.driver, self.live_object(context)).image_formats;
            self.device.profile.image_formats = image_formats;
            self.spool.meta(&schema::Trace { devices: vec![self.device.profile.clone()], ..Default::default() });
        }
    }

    /// Makes the recorded callback of this call wait for the event, before it makes its own calls.
    pub fn await_at_callback(&mut self, call: u64, event: Object<'static>) {
        if event.retain().is_ok() {
            self.awaited.insert(call, event);
        }
    }

    /// Does what belongs to the point where the call returned, and records its return.
    fn end(&mut self, step: &mut Step) {
        for event in std::mem::take(&mut step.waits) {
            // `clFinish` does not report that a command failed, but the other blocking calls do.
            if let Err(status) = event.wait()
                && step.is_split
                && step.call.api() != Api::clFinish
            {
                step.call.status = Some(status);
            }
            // SAFETY: the player's own reference.
            unsafe { event.release() };
        }
        self.record_outputs(step);
        self.observe(step);
        if self.probes.are_any_left() && !step.is_added {
            self.look_after(step);
        }
        let call = &step.call;
        let encoder = &mut self.encoder;
        let status = call.status.unwrap_or(CL_SUCCESS);
        encoder.begin_return(status, Id(call.result));
        for (index, (parameter, value)) in call.parameters().enumerate() {
            if parameter.role.is_output() && !value.is_null() && *value != Value::WANTED {
                encoder.output(index, value.clone());
            }
        }
        if step.exit.facts.is_some()
            || step.exit.watched
            || !step.exit.data.is_empty()
            || !step.exit.completed.is_empty()
        {
            encoder.merge(&step.exit);
        }
        self.spool.leave(step.number, status != CL_SUCCESS, encoder.as_bytes());
    }

    /// The driver's object for an id, if this replay has made it and it is alive.
    pub fn live_object(&self, id: Id) -> Option<Object<'static>> {
        if !self.state.is_alive(id) {
            return None;
        }
        let handle = *self.handles.get(&id)?;
        // SAFETY: `handles` has only what the driver returned for an id of that kind, and the object is alive.
        Some(unsafe { self.object(id.kind()?, handle) })
    }

    /// # Safety
    /// `handle` is an object of that kind from this driver, and is alive whenever the result is used.
    pub unsafe fn object(&self, kind: Kind, handle: u64) -> Object<'static> {
        // SAFETY: the caller vouches for it.
        unsafe { self.device.functions.object(kind, handle) }
    }

    /// Says, once, that the replay lacks something.
    pub fn remark(&mut self, text: String) {
        if self.remarks.len() < MAX_REMARKS && !self.remarks.contains(&text) {
            self.remarks.push(text.clone());
            self.spool.meta(&schema::Trace { remarks: vec![Remark { text, incomplete: true }], ..Default::default() });
        }
    }
}
