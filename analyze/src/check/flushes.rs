//! Finds waits for commands whose queue nothing has flushed. A driver need never start those.
//!
//! A blocking call flushes only its own queue, and `clWaitForEvents` only the queues of its events.

use std::collections::BTreeMap;

use cltrace_proto::cl::*;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param};
use rustc_hash::FxHashMap;

use super::clocks::{queue_of, shows_command_over};
use super::report::{Rank, Report};
use crate::Finding;

/// How many queues and user events one command is known to depend on.
const MAX_NEEDS: usize = 8;
/// How many waits are held back, in case another thread flushes their queue.
const MAX_WAITS: usize = 64;
/// A program that asks for an event's status this often in a row is waiting for it.
const MIN_POLLS: u64 = 3;

#[derive(Default)]
pub struct Flushes {
    /// For each queue, the number of the last call whose command is known to be flushed.
    flushed: FxHashMap<Id, u64>,
    /// What the next command of each queue depends on. On an out-of-order queue, what `clFinish` does.
    queues: FxHashMap<Id, Vec<Need>>,
    /// What each command's event depends on, its own command first.
    events: FxHashMap<Id, Vec<Need>>,
    /// The commands whose callbacks have not run, by the call that registered them.
    callbacks: BTreeMap<u64, Command>,
    /// For each thread, its latest callback, and that callback's command.
    running: FxHashMap<u32, (u64, Command)>,
    /// The user events that were set in a command's callback.
    set_in_callback: FxHashMap<Id, Command>,
    waits: Vec<Wait>,
    /// The latest run of queries for one event's status.
    poll: Option<Poll>,
}

#[derive(Clone, Copy)]
struct Command {
    queue: Id,
    call: u64,
    api: Api,
}

#[derive(Clone, Copy)]
enum Need {
    Command(Command),
    UserEvent(Id),
}

struct Wait {
    call: u64,
    api: Api,
    thread: u32,
    never_returned: bool,
    way: Way,
    /// `None` while the user event is not set.
    command: Option<Command>,
}

/// How a wait comes to depend on a command.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    OtherQueue,
    UserEvent(Id),
    Polling,
}

struct Poll {
    event: Id,
    first_call: u64,
    last_call: u64,
    thread: u32,
    count: u64,
}

impl Flushes {
    pub fn call(&mut self, call: &Call, state: &State) {
        if call.failed() {
            return;
        }
        let api = call.api();
        if api.is_command() {
            self.command(call, state);
            return;
        }
        match api {
            Api::clFlush | Api::clReleaseCommandQueue => self.flush(call.id(Param::queue), call),
            Api::clFinish => {
                self.flush(call.id(Param::queue), call);
                let needs = self.queues.remove(&call.id(Param::queue)).unwrap_or_default();
                self.wait(call, &needs, state);
            }
            Api::clWaitForEvents => {
                for event in call.uses().filter_map(|id| state.event(id)) {
                    self.flush(event.queue, call);
                }
                let needs = self.needs_of_wait_list(call, state);
                self.wait(call, &needs, state);
            }
            Api::clSetEventCallback => {
                if let Some(command) = self.command_of(call.id(Param::event)) {
                    self.callbacks.insert(call.number, command);
                }
            }
            Api::callback => {
                if let Some(command) = self.callbacks.remove(&call.int(Param::registered_by)) {
                    self.running.insert(call.thread, (call.number, command));
                }
            }
            Api::clSetUserEventStatus => self.set_user_event(call),
            Api::clGetEventInfo if call.int(Param::name) as u32 == CL_EVENT_COMMAND_EXECUTION_STATUS => self.poll(call),
            _ => {}
        }
    }

    fn is_flushed(&self, command: Command) -> bool {
        self.flushed.get(&command.queue).is_some_and(|&call| call >= command.call)
    }

    /// The event's command, unless it is flushed.
    fn command_of(&self, event: Id) -> Option<Command> {
        match self.events.get(&event)?.first()? {
            Need::Command(command) if !self.is_flushed(*command) => Some(*command),
            Need::Command(_) | Need::UserEvent(_) => None,
        }
    }

    fn flush(&mut self, queue: Id, call: &Call) {
        let flushed = self.flushed.entry(queue).or_default();
        *flushed = call.returns_after().max(*flushed);
        // The flush of another thread would have ended the wait.
        self.waits.retain(|wait| wait.thread == call.thread || wait.command.is_none_or(|it| it.queue != queue));
    }

    fn command(&mut self, call: &Call, state: &State) {
        let queue = queue_of(call, state);
        let mut needs = vec![Need::Command(Command { queue, call: call.number, api: call.api() })];
        for need in self.needs_of_wait_list(call, state) {
            self.add_need(&mut needs, need, state);
        }
        let mut of_queue = needs.clone();
        for need in self.queues.remove(&queue).unwrap_or_default() {
            self.add_need(&mut of_queue, need, state);
        }
        if state.queue(queue).is_some_and(|queue| queue.is_in_order()) {
            needs.clone_from(&of_queue);
        }
        self.queues.insert(queue, of_queue);
        if call.blocks() {
            self.flush(queue, call);
            self.wait(call, &needs, state);
        }
        if let Some(event) = call.id(Param::event).non_null() {
            self.events.insert(event, needs);
        }
    }

    fn needs_of_wait_list(&self, call: &Call, state: &State) -> Vec<Need> {
        let mut needs = Vec::new();
        for id in call.get(Param::wait_list).objects() {
            if state.event(id).is_some_and(|event| event.queue.is_null()) {
                self.add_need(&mut needs, Need::UserEvent(id), state);
            }
            for &need in self.events.get(&id).into_iter().flatten() {
                self.add_need(&mut needs, need, state);
            }
        }
        needs
    }

    /// Keeps one need for each queue and user event, and none that is met.
    fn add_need(&self, needs: &mut Vec<Need>, need: Need, state: &State) {
        let is_known = needs.iter().any(|known| known.object() == need.object());
        if !is_known && needs.len() < MAX_NEEDS && !self.is_met(need, state) {
            needs.push(need);
        }
    }

    fn is_met(&self, need: Need, state: &State) -> bool {
        match need {
            Need::Command(command) => self.is_flushed(command),
            Need::UserEvent(id) => match self.set_in_callback.get(&id) {
                Some(&command) => self.is_flushed(command),
                None => state.event(id).is_none_or(|event| event.user_status.is_some()),
            },
        }
    }

    fn wait(&mut self, call: &Call, needs: &[Need], state: &State) {
        for &need in needs {
            if self.is_met(need, state) {
                continue;
            }
            let (way, command) = match need {
                Need::Command(command) => (Way::OtherQueue, Some(command)),
                Need::UserEvent(id) => (Way::UserEvent(id), self.set_in_callback.get(&id).copied()),
            };
            let never_returned = call.in_flight();
            self.add_wait(Wait {
                call: call.number,
                api: call.api(),
                thread: call.thread,
                never_returned,
                way,
                command,
            });
        }
    }

    fn add_wait(&mut self, wait: Wait) {
        if self.waits.len() < MAX_WAITS || wait.never_returned {
            self.waits.push(wait);
        }
    }

    fn set_user_event(&mut self, call: &Call) {
        let event = call.id(Param::event);
        if let Some(&(callback, command)) = self.running.get(&call.thread)
            && callback == call.parent
            && !self.is_flushed(command)
        {
            self.set_in_callback.insert(event, command);
            for wait in self.waits.iter_mut().filter(|wait| wait.way == Way::UserEvent(event)) {
                wait.command = Some(command);
            }
        } else {
            self.waits.retain(|wait| wait.way != Way::UserEvent(event));
        }
    }

    fn poll(&mut self, call: &Call) {
        let event = call.id(Param::event);
        let first = Poll { event, first_call: call.number, last_call: 0, thread: call.thread, count: 0 };
        let mut poll = self.poll.take().filter(|poll| poll.event == event).unwrap_or(first);
        poll.count += 1;
        poll.last_call = call.number;
        if shows_command_over(call) {
            self.end_poll(&poll, false);
        } else {
            self.poll = Some(poll);
        }
    }

    fn end_poll(&mut self, poll: &Poll, never_returned: bool) {
        let command = self.command_of(poll.event);
        if poll.count >= MIN_POLLS && command.is_some() {
            let api = Api::clGetEventInfo;
            let way = Way::Polling;
            self.add_wait(Wait { call: poll.first_call, api, thread: poll.thread, never_returned, way, command });
        }
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.events.retain(|&id, _| state.is_alive(id));
        self.queues.retain(|&id, _| state.is_alive(id));
        self.set_in_callback.retain(|&id, _| state.is_alive(id));
    }

    /// `killed_after` is the number of the last call of a program that a signal ended.
    pub fn finish(mut self, state: &State, killed_after: Option<u64>, report: &mut Report) {
        if let Some(poll) = self.poll.take()
            && killed_after == Some(poll.last_call)
        {
            self.end_poll(&poll, true);
        }
        let silent_callback = self.callbacks.values().find(|&&command| !self.is_flushed(command));
        for wait in &self.waits {
            if let Some(command) = wait.command {
                // Most drivers flush a queue that another waits for, and a program may give up polling.
                let is_fault = wait.never_returned || matches!(wait.way, Way::UserEvent(_));
                report.add(if is_fault { Rank::Fault } else { Rank::Note }, not_flushed(state, wait, command));
            } else if wait.never_returned
                && let Some(&command) = silent_callback
            {
                report.add(Rank::Fault, not_flushed(state, wait, command));
            }
        }
    }
}

impl Need {
    fn object(&self) -> Id {
        match self {
            Self::Command(command) => command.queue,
            Self::UserEvent(id) => *id,
        }
    }
}

fn not_flushed(state: &State, wait: &Wait, command: Command) -> Finding {
    let name = format!("{} at call {}", command.api.name(), command.call);
    let what = match wait.way {
        Way::OtherQueue => format!("this call waits for a command that needs the event of {name}"),
        Way::UserEvent(event) if wait.command.is_some() => {
            format!("this call waits for user {}, which the callback of {name} sets", state.describe(event))
        }
        Way::UserEvent(event) => {
            format!("this call waits for user {}, and the callback of {name} never runs", state.describe(event))
        }
        Way::Polling => format!("the program polls for the end of {name}"),
    };
    let queue = state.describe(command.queue);
    let message = format!("{what}; nothing has flushed {queue}, so a driver need never start that command");
    let hint = format!("call clFlush on {queue} after call {}", command.call);
    Finding::new("queue-not-flushed", message).hint(hint).at_number(wait.call, wait.api)
}
