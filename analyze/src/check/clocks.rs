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

    fn join(&mut self, other: Option<&Self>) {
        let Some(other) = other else { return };
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }
}

#[derive(Default)]
struct Queue {
    /// What every later command waits for, and all commands so far.
    barrier: Clock,
    all: Clock,
}

#[derive(Default)]
pub struct Clocks {
    pub host: Clock,
    /// The clock of each lane's last command.
    lanes: Vec<(u64, Clock)>,
    queues: FxHashMap<Id, Queue>,
    events: FxHashMap<Id, Clock>,
}

pub fn queue_of(call: &Call, state: &State) -> Id {
    let listed = call.id(Param::queue).non_null().or(call.get(Param::queues).objects().next());
    listed.or_else(|| Some(state.commands(call.id(Param::commands))?.queue)).unwrap_or_default()
}

impl Clocks {
    /// Takes a successful call. For a command, returns its stamp and what is over before it starts.
    pub fn advance(&mut self, call: &Call, state: &State) -> Option<(Stamp, Clock)> {
        let api = call.api();
        let name = call.int(Param::name) as u32;
        match api {
            _ if api.is_command() => return Some(self.command(call, state)),
            Api::clEnqueueBarrier | Api::clEnqueueWaitForEvents => _ = self.command(call, state),
            Api::clFinish => self.host.join(self.queues.get(&call.id(Param::queue)).map(|queue| &queue.all)),
            Api::clWaitForEvents => call.uses().for_each(|id| self.host.join(self.events.get(&id))),
            Api::clGetEventInfo if name != CL_EVENT_COMMAND_EXECUTION_STATUS => {}
            Api::clGetEventInfo if matches!(call.get(Param::value).bytes(), [1..=3, 0, 0, 0]) => {}
            Api::clGetEventInfo | Api::clGetEventProfilingInfo => {
                self.host.join(self.events.get(&call.id(Param::event)))
            }
            Api::clSetEventCallback => {
                // The event may be released before its callback runs, so the registration stands for it.
                let clock =
                    self.events.get(&call.id(Param::event)).filter(|_| call.int(Param::execution_status) == 0).cloned();
                self.events.extend(clock.map(|clock| (registration(call.number), clock)));
            }
            Api::callback => self.host.join(self.events.remove(&registration(call.int(Param::registered_by))).as_ref()),
            Api::clMemBlockingFreeINTEL => self.lanes.iter().for_each(|lane| self.host.join(Some(&lane.1))),
            _ => {}
        }
        None
    }

    fn command(&mut self, call: &Call, state: &State) -> (Stamp, Clock) {
        let id = queue_of(call, state);
        let api = call.api();
        let queue = self.queues.entry(id).or_default();
        let mut before = self.host.clone();
        let is_barrier =
            matches!(api, Api::clEnqueueBarrier | Api::clEnqueueBarrierWithWaitList | Api::clEnqueueWaitForEvents);
        let is_marker = matches!(api, Api::clEnqueueMarker | Api::clEnqueueMarkerWithWaitList);
        before.join(Some(if (is_barrier || is_marker) && call.int(Param::wait_count) == 0 {
            &queue.all
        } else {
            &queue.barrier
        }));
        call.get(Param::wait_list).objects().for_each(|event| before.join(self.events.get(&event)));
        let followed = (0..self.lanes.len()).find(|&lane| before.has(Stamp { lane, call: self.lanes[lane].0 }));
        let oldest =
            || (0..self.lanes.len()).min_by_key(|&lane| self.lanes[lane].0).filter(|_| self.lanes.len() == MAX_LANES);
        let lane = followed.or_else(oldest).unwrap_or(self.lanes.len());
        self.lanes.resize_with(self.lanes.len().max(lane + 1), Default::default);
        before.join(Some(&self.lanes[lane].1));
        let mut after = before.clone();
        after.0.resize(after.0.len().max(lane + 1), 0);
        after.0[lane] = call.number;
        queue.all.join(Some(&after));
        if is_barrier || state.queue(id).is_none_or(|queue| queue.is_in_order()) {
            queue.barrier.join(Some(&after));
        }
        self.host.join(call.blocks().then_some(&after));
        self.events.extend(call.id(Param::event).non_null().map(|event| (event, after.clone())));
        self.lanes[lane] = (call.number, after);
        (Stamp { lane, call: call.number }, before)
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.events.retain(|&id, _| id.kind().is_none() || state.is_alive(id));
        self.queues.retain(|&id, _| state.is_alive(id));
    }
}

/// A key that no event has.
fn registration(call: u64) -> Id {
    Id(call << 4)
}
