//! Which commands are known to be over before which others start.
//!
//! Commands are laid on lanes, each a chain in which one follows the other. A clock holds, for each
//! lane, the last call that is over. The host has one clock for all its threads, since they may tell
//! each other in ways that no trace shows.

use cltrace_proto::cl::*;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param};
use rustc_hash::FxHashMap;

/// Past this many, a command is taken to follow the oldest lane: order is invented, never a race.
const MAX_LANES: usize = 32;

#[derive(Clone, Default)]
pub struct Clock(Vec<u64>);

/// A command's lane and call number.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub lane: usize,
    pub call: u64,
}

impl Clock {
    pub fn has(&self, stamp: Stamp) -> bool {
        self.0.get(stamp.lane).is_some_and(|&call| call >= stamp.call)
    }

    /// Adds what is over by the other clock.
    fn join(&mut self, other: &Self) {
        for (lane, &call) in other.0.iter().enumerate() {
            self.add(Stamp { lane, call });
        }
    }

    fn add(&mut self, stamp: Stamp) {
        if self.0.len() <= stamp.lane {
            self.0.resize(stamp.lane + 1, 0);
        }
        self.0[stamp.lane] = self.0[stamp.lane].max(stamp.call);
    }
}

#[derive(Default)]
struct QueueClocks {
    /// What every later command waits for.
    barrier: Clock,
    /// All commands so far.
    all: Clock,
}

#[derive(Default)]
struct Lane {
    last_call: u64,
    /// What is over once that call's command is.
    clock: Clock,
}

#[derive(Default)]
pub struct Clocks {
    pub host: Clock,
    lanes: Vec<Lane>,
    queues: FxHashMap<Id, QueueClocks>,
    events: FxHashMap<Id, Clock>,
    /// The clocks of events that have a callback, by the call that registered it: the event itself
    /// may be released before its callback runs.
    callbacks: FxHashMap<u64, Clock>,
}

pub fn queue_of(call: &Call, state: &State) -> Id {
    let listed = call.id(Param::queue).non_null().or(call.get(Param::queues).objects().next());
    listed.or_else(|| Some(state.commands(call.id(Param::commands))?.queue)).unwrap_or_default()
}

impl Clocks {
    /// Takes a successful call. For a command, returns its stamp and what is over before it starts.
    pub fn advance(&mut self, call: &Call, state: &State) -> Option<(Stamp, Clock)> {
        if call.api().is_command() {
            return Some(self.command(call, state));
        }
        match call.api() {
            Api::clEnqueueBarrier | Api::clEnqueueWaitForEvents => {
                self.command(call, state);
            }
            Api::clFinish => {
                if let Some(queue) = self.queues.get(&call.id(Param::queue)) {
                    self.host.join(&queue.all);
                }
            }
            Api::clWaitForEvents => {
                for event in call.uses() {
                    self.host_sees_end_of(event);
                }
            }
            Api::clGetEventInfo if shows_command_over(call) => self.host_sees_end_of(call.id(Param::event)),
            // Only a command that is over has times.
            Api::clGetEventProfilingInfo => self.host_sees_end_of(call.id(Param::event)),
            Api::clSetEventCallback if call.int(Param::execution_status) == CL_COMPLETE as u64 => {
                if let Some(clock) = self.events.get(&call.id(Param::event)) {
                    self.callbacks.insert(call.number, clock.clone());
                }
            }
            Api::callback => {
                if let Some(clock) = self.callbacks.remove(&call.int(Param::registered_by)) {
                    self.host.join(&clock);
                }
            }
            Api::clMemBlockingFreeINTEL => {
                for lane in &self.lanes {
                    self.host.join(&lane.clock);
                }
            }
            _ => {}
        }
        None
    }

    fn host_sees_end_of(&mut self, event: Id) {
        if let Some(clock) = self.events.get(&event) {
            self.host.join(clock);
        }
    }

    fn command(&mut self, call: &Call, state: &State) -> (Stamp, Clock) {
        let api = call.api();
        let is_barrier =
            matches!(api, Api::clEnqueueBarrier | Api::clEnqueueBarrierWithWaitList | Api::clEnqueueWaitForEvents);
        let is_marker = matches!(api, Api::clEnqueueMarker | Api::clEnqueueMarkerWithWaitList);
        let waits_for_whole_queue = (is_barrier || is_marker) && call.int(Param::wait_count) == 0;
        let queue_id = queue_of(call, state);
        let queue = self.queues.entry(queue_id).or_default();

        let mut before = self.host.clone();
        before.join(if waits_for_whole_queue { &queue.all } else { &queue.barrier });
        for event in call.get(Param::wait_list).objects() {
            if let Some(clock) = self.events.get(&event) {
                before.join(clock);
            }
        }
        let stamp = Stamp { lane: choose_lane(&mut self.lanes, &before), call: call.number };
        before.join(&self.lanes[stamp.lane].clock);

        let mut after = before.clone();
        after.add(stamp);
        queue.all.join(&after);
        if is_barrier || state.queue(queue_id).is_none_or(|queue| queue.is_in_order()) {
            queue.barrier.join(&after);
        }
        if call.blocks() {
            self.host.join(&after);
        }
        if let Some(event) = call.id(Param::event).non_null() {
            self.events.insert(event, after.clone());
        }
        self.lanes[stamp.lane] = Lane { last_call: call.number, clock: after };
        (stamp, before)
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.events.retain(|&id, _| state.is_alive(id));
        self.queues.retain(|&id, _| state.is_alive(id));
    }
}

/// A lane whose last command is over before the new one starts, or else a new lane, or else the oldest.
fn choose_lane(lanes: &mut Vec<Lane>, before: &Clock) -> usize {
    let mut oldest = 0;
    for (index, lane) in lanes.iter().enumerate() {
        if before.has(Stamp { lane: index, call: lane.last_call }) {
            return index;
        }
        if lane.last_call < lanes[oldest].last_call {
            oldest = index;
        }
    }
    if lanes.len() == MAX_LANES {
        return oldest;
    }
    lanes.push(Lane::default());
    lanes.len() - 1
}

/// Whether a `clGetEventInfo` tells the host that the event's command is complete or has failed.
pub fn shows_command_over(call: &Call) -> bool {
    let status = call.get(Param::value).bytes().first_chunk().map(|bytes| i32::from_le_bytes(*bytes));
    let is_pending = matches!(status, Some(CL_QUEUED | CL_SUBMITTED | CL_RUNNING));
    call.int(Param::name) as u32 == CL_EVENT_COMMAND_EXECUTION_STATUS && !is_pending
}
