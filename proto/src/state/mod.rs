//! The objects of a trace as they are between two calls.
//!
//! Look at a call first, then [`State::apply`] it. Dead objects are kept for a while, so that a use
//! after release can be named, but memory stays in proportion to the live ones.

mod access;
mod command_buffers;
mod create;
mod objects;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use opencl_sys::*;
use rustc_hash::FxHashMap;

pub use access::Access;
pub use objects::*;

use crate::api::Action;
use crate::{Api, Call, Id, Kind, Param};

/// How many dead events are remembered, and how many dead objects of other kinds.
const REMEMBERED_DEAD: usize = 4096;

/// Far above any device's limit on the size of all arguments.
pub const MAX_KERNEL_ARGUMENTS: u64 = 4096;

#[derive(Clone, Default)]
pub struct State {
    objects: FxHashMap<Id, Object>,
    /// Oldest first. Events die in such numbers that they would soon push all others out of one list.
    dead_events: VecDeque<Id>,
    dead_others: VecDeque<Id>,
}

macro_rules! getters {
    ($($name:ident $name_mut:ident: $variant:ident;)*) => {$(
        pub fn $name(&self, id: Id) -> Option<&$variant> {
            if let Detail::$variant(detail) = &self.objects.get(&id)?.detail { Some(detail) } else { None }
        }

        #[allow(dead_code)]
        fn $name_mut(&mut self, id: Id) -> Option<&mut $variant> {
            if let Detail::$variant(detail) = &mut self.objects.get_mut(&id)?.detail { Some(detail) } else { None }
        }
    )*};
}

impl State {
    getters! {
        queue queue_mut: Queue;
        mem mem_mut: Mem;
        program program_mut: Program;
        kernel kernel_mut: Kernel;
        event event_mut: Event;
        mapping mapping_mut: Mapping;
        commands commands_mut: Commands;
    }

    /// The state just before call `number`.
    #[cfg(feature = "file")]
    pub fn before(trace: &crate::file::Trace, number: u64) -> Self {
        let mut state = Self::default();
        for call in trace.calls().take_while(|call| call.number < number) {
            state.apply(&call);
        }
        state
    }

    pub fn object(&self, id: Id) -> Option<&Object> {
        self.objects.get(&id)
    }

    /// All objects, in no order; recently dead ones too.
    pub fn objects(&self) -> impl Iterator<Item = (Id, &Object)> {
        self.objects.iter().map(|(id, object)| (*id, object))
    }

    pub fn is_alive(&self, id: Id) -> bool {
        self.object(id).is_some_and(Object::is_alive)
    }

    /// The kernel that a call names or creates.
    pub fn kernel_of(&self, call: &Call) -> Option<&Kernel> {
        self.kernel(call.id(Param::kernel)).or_else(|| self.kernel(Id(call.result)))
    }

    /// `buffer 2`, `image 5`, `queue 1`.
    pub fn describe(&self, id: Id) -> String {
        let noun = self.mem(id).map(Mem::noun).or(id.kind().map(Kind::name));
        noun.map_or_else(|| "NULL".into(), |noun| format!("{noun} {}", id.index()))
    }

    pub fn apply(&mut self, call: &Call) {
        let api = call.api();
        // A link that fails may still return a program, and a failed build is worth knowing.
        if call.succeeded() || call.result != 0 {
            create::objects(self, call);
        }
        if api.is_build() {
            self.record_build(call);
        }
        if !call.succeeded() {
            return;
        }
        match api.action() {
            Action::SetArgument => {
                let size = call.int(Param::size);
                let value = call.get(Param::value).clone();
                let argument = Argument { set_by: call.number, set_with: api, size, value };
                self.set_argument(call.id(Param::kernel), call.int(Param::index), argument);
            }
            Action::Retain | Action::Release => {
                for id in call.uses() {
                    self.change_references(id, api.reference_change(), call.number);
                }
            }
            Action::Free if !call.leaves_freeing_to_callback() => {
                for id in call.uses().filter(|id| id.is(Kind::Allocation)) {
                    self.change_references(id, -1, call.number);
                }
            }
            Action::Unmap => self.unmap(call),
            Action::Record => self.record_command(call),
            _ if api.updates_command() => self.update_command(call),
            _ => match api {
                Api::clSetKernelExecInfo => self.set_exec_info(call),
                Api::clSetUserEventStatus => self.set_user_event(call),
                Api::clSetCommandQueueProperty => self.set_queue_flags(call),
                _ => {}
            },
        }
    }

    /// What applying a successful `clSetKernelArg` does.
    pub fn set_argument(&mut self, kernel: Id, index: u64, argument: Argument) {
        if index >= MAX_KERNEL_ARGUMENTS {
            return;
        }
        let Some(kernel) = self.kernel_mut(kernel) else { return };
        if kernel.arguments.len() <= index as usize {
            kernel.arguments.resize(index as usize + 1, None);
        }
        kernel.arguments[index as usize] = Some(argument);
    }

    fn set_user_event(&mut self, call: &Call) {
        if let Some(event) = self.event_mut(call.id(Param::event)) {
            event.user_status = Some(call.int(Param::execution_status) as i32);
        }
    }

    fn set_queue_flags(&mut self, call: &Call) {
        let Some(queue) = self.queue_mut(call.id(Param::queue)) else { return };
        if call.int(Param::enable) != 0 {
            queue.flags |= call.int(Param::flags);
        } else {
            queue.flags &= !call.int(Param::flags);
        }
    }

    fn set_exec_info(&mut self, call: &Call) {
        let Some(kernel) = self.kernel_mut(call.id(Param::kernel)) else { return };
        let value = call.get(Param::value);
        match call.int(Param::name) as u32 {
            CL_KERNEL_EXEC_INFO_SVM_PTRS
            | CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL
            | crate::extension::CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT => {
                kernel.indirect = value.objects().collect();
            }
            // The other settings are booleans that allow access to a whole class of allocations.
            _ => kernel.reaches_all |= value.bytes().iter().any(|&byte| byte != 0),
        }
    }

    fn record_build(&mut self, call: &Call) {
        let names = call.get(Param::header_names).strings();
        let mut headers = Vec::new();
        for (name, id) in names.iter().zip(call.get(Param::headers).objects()) {
            let source = self.program(id).map(|header| Arc::clone(&header.source));
            headers.push((name.clone(), source.unwrap_or_default()));
        }
        let build = Build {
            call: call.number,
            succeeded: call.succeeded(),
            options: call.get(Param::options).bytes().into(),
            includes: call.facts().includes.clone().unwrap_or_default(),
            headers,
        };
        // A link returns its program; a build or a compile is given it.
        let id = Id(call.result).non_null().unwrap_or(call.id(Param::program));
        if let Some(program) = self.program_mut(id) {
            program.build = Some(Arc::new(build));
        }
    }

    fn unmap(&mut self, call: &Call) {
        let id = call.get(Param::mapping).pointer().unwrap_or_default().object;
        let Some(mem) = self.mapping(id).map(|mapping| mapping.mem) else { return };
        if let Some(mem) = self.mem_mut(mem) {
            mem.mappings.retain(|&mapping| mapping != id);
        }
        self.change_references(id, -1, call.number);
    }

    fn record_command(&mut self, call: &Call) {
        let id = call.id(Param::commands);
        let kernel = self.kernel_of(call).cloned();
        let arguments = kernel.iter().flat_map(Kernel::set_arguments).filter_map(|(_, argument)| argument.memory());
        let used: Vec<_> =
            call.uses().chain(arguments).filter(|used| *used != id && !used.is(Kind::Allocation)).collect();
        let Some(commands) = self.commands_mut(id) else { return };
        commands.recorded.push((call.clone(), kernel));
        self.add_holds(id, used);
    }

    fn add_holds(&mut self, id: Id, used: Vec<Id>) {
        let held = self.hold(used);
        if let Some(object) = self.objects.get_mut(&id) {
            object.holds.extend(held);
        }
    }

    /// Keeps those of the objects alive that still are, and returns them.
    fn hold(&mut self, mut ids: Vec<Id>) -> Vec<Id> {
        ids.retain(|id| match self.objects.get_mut(id) {
            Some(object) if object.is_alive() => {
                object.holders += 1;
                true
            }
            _ => false,
        });
        ids
    }

    fn insert(&mut self, id: Id, created_by: u64, holds: Vec<Id>, detail: Detail) {
        let holds = self.hold(holds);
        self.objects.insert(id, Object { created_by, references: 1, released_by: None, holders: 0, holds, detail });
    }

    fn change_references(&mut self, id: Id, change: i32, call: u64) {
        let Some(object) = self.objects.get_mut(&id) else { return };
        if !object.is_alive() {
            return;
        }
        object.references = object.references.saturating_add_signed(change);
        object.released_by = if object.references == 0 { Some(call) } else { None };
        if !object.is_alive() {
            self.destroy(id);
        }
    }

    /// Lets go of what a dead object held, which may die in turn. A chain of them can be too long for recursion.
    fn destroy(&mut self, id: Id) {
        let mut dying = vec![id];
        while let Some(id) = dying.pop() {
            let Some(object) = self.objects.get_mut(&id) else { continue };
            for held_id in std::mem::take(&mut object.holds) {
                if let Some(held) = self.objects.get_mut(&held_id)
                    && held.holders > 0
                {
                    held.holders -= 1;
                    if !held.is_alive() {
                        dying.push(held_id);
                    }
                }
            }
            self.remember_dead(id);
        }
    }

    fn remember_dead(&mut self, id: Id) {
        let dead = if id.is(Kind::Event) { &mut self.dead_events } else { &mut self.dead_others };
        dead.push_back(id);
        if dead.len() > REMEMBERED_DEAD
            && let Some(oldest) = dead.pop_front()
        {
            self.objects.remove(&oldest);
        }
    }
}
