//! Plays the calls one after another, in the order in which they were entered.
//!
//! That order keeps every dependency but one: a call that blocks may wait for a user event that
//! another thread set later. While a user event is unset, such a call is therefore made without
//! blocking, and waited for at the point where it returned.

use std::collections::BTreeMap;
use std::sync::Arc;

use cltrace_driver::host::HostRows;
use cltrace_driver::{Object, Words};
use cltrace_proto::api::Role;
use cltrace_proto::cl::*;
use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::schema::{self, Facts, Remark, Settings};
use cltrace_proto::spool::{CallEncoder, Spool};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Stage;
use super::admit::Skip;
use super::block::Block;
use super::experiments::Experiments;
use super::feed::Feed;
use super::marshal::Arena;
use super::programs::Programs;
use super::relocate::Addresses;

pub struct Player {
    pub stage: Stage,
    pub trace: Trace,
    pub contents: Contents,
    pub settings: Settings,
    pub spool: Spool,
    encoder: CallEncoder,
    /// The objects as this replay has made them, which the recording's word is never taken for.
    pub state: State,
    pub handles: FxHashMap<Id, u64>,
    /// Memory that the host may touch: mappings, shared allocations, the storage of buffers.
    pub regions: FxHashMap<Id, Memory>,
    /// Commands that may still use host memory, by the number of the recorded call.
    pub pending: BTreeMap<u64, Pending>,
    /// The events that recorded callbacks wait for, by the call that registered them.
    pub awaited: FxHashMap<u64, Object<'static>>,
    pub unset_user_events: FxHashSet<Id>,
    pub sync_points: FxHashMap<(Id, u64), u64>,
    pub programs: Programs,
    pub addresses: Addresses,
    pub experiments: Experiments,
    pub arena: Arena,
    /// Calls that were entered, and return only after a later one.
    open: Vec<Step>,
    /// Calls that are held back until no user event is unset.
    pub deferred: Vec<(Api, u64)>,
    remarks: Vec<String>,
}

/// Host memory, with the block that owns it unless a driver does.
#[derive(Clone)]
pub struct Memory {
    pub rows: HostRows,
    pub block: Option<Arc<Block>>,
    /// The region that it lies in, and must not outlive.
    pub region: Option<Id>,
}

pub struct Pending {
    /// In the replay.
    pub number: u64,
    pub event: Object<'static>,
    pub source: Option<Memory>,
    pub destination: Option<Memory>,
}

/// One call on its way.
#[derive(Default)]
pub struct Step {
    /// The recorded call, adapted, and in the end with this replay's status and outputs.
    pub call: Call,
    pub recorded_status: Option<i32>,
    /// What the recording saw at the call's return.
    pub expected: Vec<schema::Data>,
    pub completed: Vec<u64>,
    /// The two halves that go into the replay besides the arguments.
    pub entry: Call,
    pub rest: Call,
    /// In the replay.
    pub number: u64,
    pub input: Option<Block>,
    pub words: Words,
    pub source: Option<Memory>,
    pub destination: Option<Memory>,
    /// The source of a split write, until it has been waited for.
    pub kept: Option<Memory>,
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
    pub fn new(stage: Stage, trace: Trace, settings: Settings, spool: Spool) -> Self {
        let (encoder, state, handles, regions, pending, awaited, unset_user_events, sync_points) = Default::default();
        let (programs, addresses, experiments, arena, open, deferred, remarks) = Default::default();
        let contents = trace.contents();
        Self {
            stage,
            trace,
            contents,
            settings,
            spool,
            encoder,
            state,
            handles,
            regions,
            pending,
            awaited,
            unset_user_events,
            sync_points,
            programs,
            addresses,
            experiments,
            arena,
            open,
            deferred,
            remarks,
        }
    }

    pub fn play(mut self, feed: Feed) {
        let mut calls = self.trace.calls();
        let mut step = Step::default();
        let last = if self.settings.last_call == 0 { u64::MAX } else { self.settings.last_call };
        while calls.read_into(&mut step.call) && step.call.number <= last {
            step.input = feed.input_of(&step.call);
            let number = step.call.number;
            self.begin(&mut step);
            if step.call.overlap == 0 || (step.completed.is_empty() && step.waits.is_empty()) {
                self.end(&mut step);
            } else {
                self.open.push(std::mem::take(&mut step));
            }
            self.end_open(number);
        }
        self.end_open(u64::MAX);
        self.wind_up(last.min(self.trace.call_count()));
        if let Some(damage) = self.trace.known_damage() {
            self.remark(damage.to_string());
        }
        self.spool.exiting();
        // Drivers may still be using blocks that the player holds.
        std::mem::forget(self);
    }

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
    fn wind_up(&mut self, last: u64) {
        if !self.unset_user_events.is_empty() {
            return;
        }
        let queues = self.state.objects().filter(|(id, object)| id.is(Kind::Queue) && object.references > 0);
        let on_host = |id: &Id| self.state.queue(*id).is_some_and(|queue| queue.flags & CL_QUEUE_ON_DEVICE == 0);
        let mut queues: Vec<_> = queues.map(|(id, _)| id).filter(on_host).collect();
        queues.sort();

        for queue in queues {
            self.add(Call::new(Api::clFinish, [("queue", Value::of_object(queue))]), last);
        }
    }

    fn begin(&mut self, step: &mut Step) {
        let call = &mut step.call;
        (step.recorded_status, step.is_split) = (call.status, false);
        step.completed = std::mem::take(&mut call.completed);
        step.expected.clear();
        if !call.data.is_empty() {
            step.expected.extend(call.data.extract_if(.., |data| data.is_result()));
        }
        for half in [&mut step.entry, &mut step.rest] {
            (half.facts, half.watched) = (None, false);
            half.data.clear();
            half.completed.clear();
        }
        if step.is_added {
            step.entry.facts_mut().added = true;
        }
        self.apply_stores(step);
        let prepared = self.admit(step).and_then(|()| self.adapt(step)).and_then(|()| self.marshal(step));
        self.write_entry(step);
        match prepared {
            Ok(()) => self.issue(step),
            Err(skip) => self.skip(step, skip),
        }
        (step.input, step.source) = (None, None);
    }

    /// From here on, a crash belongs to this call.
    fn write_entry(&mut self, step: &mut Step) {
        let call = &step.call;
        let encoder = &mut self.encoder;
        encoder.begin_entry(call.api(), call.thread, 0);
        let parameters = call.api().parameters();
        for (index, value) in call.arguments.iter().enumerate() {
            let is_output = parameters.get(index).is_some_and(|parameter| parameter.role.is_output());
            if is_output && !value.is_null() { encoder.number(1) } else { encoder.value(value) }
        }
        if let Some(Facts { includes, recipe, address, .. }) = call.facts.as_deref() {
            let facts = step.entry.facts_mut();
            (facts.includes, facts.recipe, facts.address) = (includes.clone(), recipe.clone(), *address);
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
            Skip::Unreplayable(reason) => step.rest.facts_mut().unreplayable = reason,
            Skip::Missing(id) => step.rest.facts_mut().missing = id.0,
            Skip::Unavailable => step.rest.facts_mut().unavailable = true,
        }
        step.call.status = Some(if step.rest.facts().unavailable { CL_INVALID_OPERATION } else { status });
        step.call.result = 0;
        for (parameter, value) in step.call.api().parameters().iter().zip(&mut step.call.arguments) {
            if parameter.role.is_output() && !value.is_null() {
                *value = Value::WANTED;
            }
        }
    }

    fn issue(&mut self, step: &mut Step) {
        let api = step.call.api();
        let returned = match api {
            Api::clWaitForEvents | Api::clFinish if step.is_split => self.put_off_wait(step),
            _ if api.is_build() => self.build(step),
            _ => match self.create_for_experiment(step) {
                Some(made) => made,
                // SAFETY: `marshal` has made every argument: live handles, and memory of the stated sizes.
                None => unsafe { self.stage.functions.call(api, &step.words) },
            },
        };
        let status = match api.function().returns {
            Role::Status => returned as i32,
            Role::Handle(_) if returned != 0 && api != Api::clLinkProgram => CL_SUCCESS,
            Role::Handle(_) if api == Api::clSVMAlloc => CL_MEM_OBJECT_ALLOCATION_FAILURE,
            Role::Handle(_) => self.arena.status(),
            _ => CL_SUCCESS,
        };
        step.call.status = Some(status);
        if step.call.succeeded() && step.call.leaves_freeing_to_callback() {
            self.await_at_callback(step.call.number, self.arena.cells[1]);
        }
        self.take_results(step, returned);
    }

    /// Makes the recorded callback of this call wait for the event, before it makes its own calls.
    fn await_at_callback(&mut self, call: u64, event: u64) {
        if event == 0 {
            return;
        }
        let event = self.object(Kind::Event, event);
        if event.retain().is_ok() {
            self.awaited.insert(call, event);
        }
    }

    /// Does what belongs to the point where the call returned, and records its return.
    fn end(&mut self, step: &mut Step) {
        for event in std::mem::take(&mut step.waits) {
            if let (Err(status), true) = (event.wait(), step.is_split && step.call.api() != Api::clFinish) {
                step.call.status = Some(status);
            }
            // SAFETY: the player's own reference.
            unsafe { event.release() };
        }
        self.record_outputs(step);
        self.observe(step);
        let call = &step.call;
        let encoder = &mut self.encoder;
        let status = call.status.unwrap_or(CL_SUCCESS);
        encoder.begin_return(status, Id(call.result));
        for (index, (parameter, value)) in call.parameters().enumerate() {
            if parameter.role.is_output() && !value.is_null() && *value != Value::WANTED {
                encoder.output(index, value.clone());
            }
        }
        if step.rest.facts.is_some()
            || step.rest.watched
            || !step.rest.data.is_empty()
            || !step.rest.completed.is_empty()
        {
            encoder.merge(&step.rest);
        }
        self.spool.leave(step.number, status != CL_SUCCESS, encoder.as_bytes());
    }

    /// An object that the player holds a reference to, or that the state says is alive.
    pub fn object(&self, kind: Kind, handle: u64) -> Object<'static> {
        // SAFETY: handles come only from the driver, and `admit` lets no dead one through.
        unsafe { self.stage.functions.object(kind, handle) }
    }

    /// Says, once, that the replay lacks something.
    pub fn remark(&mut self, text: String) {
        if self.remarks.len() < 16 && !self.remarks.contains(&text) {
            self.remarks.push(text.clone());
            self.spool.meta(&schema::Trace { remarks: vec![Remark { text, incomplete: true }], ..Default::default() });
        }
    }
}
