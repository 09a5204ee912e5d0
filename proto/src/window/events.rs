//! The events that the program holds. At a checkpoint all their commands are over, so a marker can replace each.

use std::collections::BTreeMap;

use crate::state::State;
use crate::{Api, Call, Id, Kind, Param, Value};

/// Many programs never release an event. Those before the latest so many share one stand-in.
pub const MAX_EVENTS: usize = 4096;

#[derive(Clone, Copy)]
struct Event {
    /// Its queue, or a user event's context.
    owner: Id,
    references: u32,
    /// What a user event has been set to.
    status: Option<u64>,
}

#[derive(Default)]
pub struct Events {
    held: BTreeMap<Id, Event>,
    /// The latest event that is no longer followed, with its owner.
    forgotten: Option<(Id, Id)>,
}

impl Events {
    /// Takes a call that has succeeded.
    pub fn apply(&mut self, call: &Call, state: &State) {
        let id = call.id(Param::event);
        let api = call.api();
        if let Some(event) = self.held.get_mut(&id) {
            event.references = event.references.saturating_add_signed(api.reference_change());
            if api == Api::clSetUserEventStatus {
                event.status = Some(call.int(Param::execution_status));
            }
            if event.references == 0 {
                self.held.remove(&id);
            }
        }
        let Some(made) = call.creates().find(|id| id.is(Kind::Event)) else { return };
        let queue_of_commands = state.commands(call.id(Param::commands)).map(|commands| commands.queue);
        let queue = call.uses().find(|id| id.is(Kind::Queue)).or(queue_of_commands);
        let owner = queue.unwrap_or(call.id(Param::context));
        self.held.insert(made, Event { owner, references: 1, status: None });
        if self.held.len() > MAX_EVENTS {
            self.forgotten = self.held.pop_first().map(|(id, event)| (id, event.owner));
        }
    }

    /// The event that stands in for itself and for all older ones.
    pub fn stand_in(&self) -> Option<Id> {
        self.forgotten.map(|(id, _)| id)
    }

    fn all(&self) -> impl Iterator<Item = (Id, Event)> + '_ {
        let stand_in = self.forgotten.map(|(id, owner)| (id, Event { owner, references: 1, status: Some(0) }));
        stand_in.into_iter().chain(self.held.iter().map(|(&id, &event)| (id, event)))
    }

    /// The queues and contexts that the events need.
    pub fn owners(&self) -> impl Iterator<Item = Id> + '_ {
        self.all().map(|(_, event)| event.owner)
    }

    /// The calls that make them all again.
    pub fn calls(&self) -> Vec<Call> {
        let mut calls = Vec::new();
        let mut queues = Vec::new();
        for (id, Event { owner, references, status }) in self.all() {
            let event = (Param::event, Value::of_object(id));
            if owner.is(Kind::Queue) {
                let arguments = [(Param::queue, Value::of_object(owner)), event.clone()];
                calls.push(Call::with(Api::clEnqueueMarkerWithWaitList, arguments));
                queues.push(owner);
            } else {
                let context = (Param::context, Value::of_object(owner));
                calls.push(Call { result: id.0, ..Call::with(Api::clCreateUserEvent, [context]) });
                if let Some(status) = status {
                    let arguments = [event.clone(), (Param::execution_status, Value::of_number(status))];
                    calls.push(Call::with(Api::clSetUserEventStatus, arguments));
                }
            }
            for _ in 1..references {
                calls.push(Call::with(Api::clRetainEvent, [event.clone()]));
            }
        }
        queues.sort_unstable();
        queues.dedup();
        for queue in queues {
            calls.push(Call::with(Api::clFinish, [(Param::queue, Value::of_object(queue))]));
        }
        calls
    }
}
