//! Follows a run, and remembers the calls that made and set up the objects which are still needed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::events::Events;
use crate::api::{Action, Role};
use crate::schema::KernelInfo;
use crate::state::State;
use crate::{Api, Call, Id, Kind, Param, Value};

/// Calls of one function that agree in these arguments set the same thing, so only the latest counts.
const NAMES_OF_SETTINGS: [Param; 6] =
    [Param::devices, Param::name, Param::constant_id, Param::mutable_handle, Param::index, Param::flags];

/// A call, and its place among all that are remembered.
#[derive(Clone)]
pub struct Remembered {
    pub order: u64,
    pub call: Call,
}

#[derive(Default)]
pub struct Live {
    /// It has no events.
    pub state: State,
    pub events: Events,
    /// For each object: the call that made it, and then those that set it up. A kernel's arguments are in the state.
    pub histories: FxHashMap<Id, Vec<Remembered>>,
    /// For each context: a queue, through which its allocations can be filled.
    pub queues: FxHashMap<Id, Id>,
    order: u64,
    /// With this many histories, those that are no longer needed are dropped.
    sweep_at: usize,
}

impl Live {
    /// Takes a call that has returned.
    pub fn apply(&mut self, mut call: Call) {
        let api = call.api();
        let has_effect = call.succeeded() || api.is_build();
        if api.is_query() || !has_effect {
            return;
        }
        call.settle_outputs();
        self.events.apply(&call, &self.state);
        if Id(call.result).is(Kind::Event) {
            return;
        }
        call.set(Param::event, Value::NULL);
        self.state.apply(&call);
        if api.records_command() {
            // A recorded launch has the arguments that its kernel has now.
            for set_argument in self.state.argument_calls(call.id(Param::kernel), self.state.kernel_of(&call)) {
                self.remember(call.id(Param::commands), set_argument);
            }
            self.remember(call.id(Param::commands), call);
        } else if call.creates().next().is_some() {
            self.remember_creation(on_its_own(call));
        } else if matches!(api.action(), Action::Build | Action::Configure) {
            self.remember_setting(on_its_own(call));
        }
    }

    fn remember(&mut self, id: Id, call: Call) {
        self.order += 1;
        self.histories.entry(id).or_default().push(Remembered { order: self.order, call: on_its_own(call) });
    }

    fn remember_creation(&mut self, call: Call) {
        self.order += 1;
        let order = self.order;
        for id in call.creates() {
            if id.is(Kind::Kernel) {
                self.remember_kernel(id, &call);
                continue;
            }
            self.histories.insert(id, vec![Remembered { order, call: call.clone() }]);
            if let Some(queue) = self.state.queue(id).filter(|queue| queue.is_on_host()) {
                self.queues.insert(queue.context, id);
            }
        }
        if self.histories.len() > self.sweep_at {
            self.sweep();
        }
    }

    /// However a kernel was made, `clCreateKernel` makes it again, so it needs no other kernel.
    fn remember_kernel(&mut self, id: Id, made_by: &Call) {
        let Some(kernel) = self.state.kernel(id) else { return };
        let arguments =
            [(Param::program, Value::of_object(kernel.program)), (Param::name, Value::of_bytes(&kernel.info.name[..]))];
        let mut creation = Call { result: id.0, stack: made_by.stack, ..Call::with(Api::clCreateKernel, arguments) };
        creation.facts_mut().kernels = vec![KernelInfo { kernel: id.0, ..KernelInfo::clone(&kernel.info) }];
        self.remember(id, creation);
        let of_original = self.histories.get(&made_by.id(Param::kernel)).cloned().unwrap_or_default();
        for Remembered { mut call, .. } in of_original.into_iter().skip(1) {
            call.set(Param::kernel, Value::of_object(id));
            self.remember(id, call);
        }
    }

    fn remember_setting(&mut self, call: Call) {
        let Some(id) = call.uses().next() else { return };
        let Some(history) = self.histories.get_mut(&id) else { return };
        history.retain(|earlier| !replaces(&call, &earlier.call));
        self.remember(id, call);
    }

    /// How many references the program holds.
    pub fn references(&self, id: Id) -> u32 {
        self.state.object(id).map_or(0, |object| object.references)
    }

    /// Drops the histories of all objects but those that the program holds, and those that their calls need.
    pub fn sweep(&mut self) {
        let is_held = |id: &Id| {
            let mapped = self.state.mapping(*id).map(|mapping| mapping.mem);
            self.references(*id) > 0 && mapped.is_none_or(|mem| self.references(mem) > 0)
        };
        let mut found: Vec<Id> = self.histories.keys().copied().filter(is_held).collect();
        found.extend(self.events.owners());
        let mut needed = FxHashSet::default();
        while let Some(id) = found.pop() {
            if needed.insert(id) {
                found.extend(self.queues.get(&id));
                found.extend(self.histories.get(&id).into_iter().flatten().flat_map(|entry| entry.call.uses()));
            }
        }
        self.histories.retain(|id, _| needed.contains(id));
        self.queues.retain(|context, _| needed.contains(context));
        self.sweep_at = 2 * self.histories.len() + 64;
    }
}

/// Whether `later` undoes all that `earlier` has set.
fn replaces(later: &Call, earlier: &Call) -> bool {
    let sets_the_same = NAMES_OF_SETTINGS.iter().all(|&param| later.get(param) == earlier.get(param));
    // An update leaves as it is what it does not give.
    let gives_as_much = later.api() != Api::updateRange
        || later.arguments.iter().zip(&earlier.arguments).all(|(new, old)| !new.is_null() || old.is_null());
    later.function == earlier.function && sets_the_same && gives_as_much
}

/// The call without its contents, and without what ties it to other calls. A map then waits for itself.
fn on_its_own(mut call: Call) -> Call {
    for (parameter, value) in call.api().parameters().iter().zip(&mut call.arguments) {
        if matches!(parameter.role, Role::Callback(_) | Role::Handles(Kind::Event)) {
            *value = Value::NULL;
        }
    }
    call.set(Param::user_data, Value::NULL);
    call.set(Param::wait_count, Value::of_number(0));
    call.set(Param::blocking, Value::of_number(1));
    let Call { function, arguments, status, result, facts, stack, .. } = call;
    Call { function, arguments, status, result, facts, stack, ..Call::default() }
}
