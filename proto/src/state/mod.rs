//! The objects of a trace as they are between two calls.
//!
//! Look at a call first, then [`State::apply`] it. Dead objects are kept for a while, so that a use
//! after release can be named, but memory stays in proportion to the live ones.

mod access;
mod create;
mod objects;

use std::collections::VecDeque;
use std::sync::Arc;

use opencl_sys::*;
use rustc_hash::FxHashMap;

pub use access::Access;
pub use objects::*;

use crate::{Api, Call, Id, Kind, Param};

/// How many dead events are remembered, and how many dead objects of other kinds.
const REMEMBERED_DEAD: usize = 4096;

/// Far above any device's limit on the size of all arguments.
pub const MAX_KERNEL_ARGUMENTS: u64 = 4096;

#[derive(Clone, Default)]
pub struct State {
    objects: FxHashMap<Id, Object>,
    dead: [VecDeque<Id>; 2],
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
        trace.calls().take_while(|call| call.number < number).for_each(|call| state.apply(&call));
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
            self.built(call);
        }
        if !call.succeeded() {
            return;
        }
        match api {
            Api::clSetKernelArg | Api::clSetKernelArgSVMPointer | Api::clSetKernelArgMemPointerINTEL => {
                let size = call.int(Param::size);
                let value = call.get(Param::value).clone();
                let argument = Argument { set_by: call.number, set_with: api, size, value };
                self.set_argument(call.id(Param::kernel), call.int(Param::index), argument);
            }
            Api::clSetKernelExecInfo => self.set_exec_info(call),
            Api::clSetUserEventStatus => {
                if let Some(event) = self.event_mut(call.id(Param::event)) {
                    event.user_status = Some(call.int(Param::execution_status) as i32);
                }
            }
            Api::clSetCommandQueueProperty => {
                if let Some(queue) = self.queue_mut(call.id(Param::queue)) {
                    let flags = call.int(Param::flags);
                    queue.flags = if call.int(Param::enable) != 0 { queue.flags | flags } else { queue.flags & !flags };
                }
            }
            Api::clEnqueueUnmapMemObject | Api::clEnqueueSVMUnmap => self.unmap(call),
            _ if api.frees_allocations() && !call.leaves_freeing_to_callback() => {
                call.uses().filter(|id| id.is(Kind::Allocation)).for_each(|id| self.count(id, -1, call.number));
            }
            _ if api.reference_change() != 0 => {
                call.uses().for_each(|id| self.count(id, api.reference_change(), call.number));
            }
            _ if api.name().starts_with("clCommand") => self.record_command(call),
            _ => {}
        }
    }

    /// What applying a successful `clSetKernelArg` does.
    pub fn set_argument(&mut self, kernel: Id, index: u64, argument: Argument) {
        let Some(kernel) = self.kernel_mut(kernel).filter(|_| index < MAX_KERNEL_ARGUMENTS) else { return };
        if kernel.arguments.len() <= index as usize {
            kernel.arguments.resize(index as usize + 1, None);
        }
        kernel.arguments[index as usize] = Some(argument);
    }

    fn set_exec_info(&mut self, call: &Call) {
        let Some(kernel) = self.kernel_mut(call.id(Param::kernel)) else { return };
        let value = call.get(Param::value);
        match call.int(Param::name) as u32 {
            CL_KERNEL_EXEC_INFO_SVM_PTRS | CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL => {
                kernel.indirect = value.objects().collect()
            }
            _ => kernel.reaches_all |= value.bytes().iter().any(|&byte| byte != 0),
        }
    }

    fn built(&mut self, call: &Call) {
        let sources =
            call.get(Param::headers).objects().map(|id| self.program(id).map(|header| Arc::clone(&header.source)));
        let names = call.get(Param::header_names).strings().iter().cloned();
        let build = Build {
            call: call.number,
            succeeded: call.succeeded(),
            options: call.get(Param::options).bytes().into(),
            includes: call.facts().includes.clone().unwrap_or_default(),
            headers: names.zip(sources.map(Option::unwrap_or_default)).collect(),
        };
        if let Some(program) = self.program_mut(Id(call.result).non_null().unwrap_or(call.id(Param::program))) {
            program.build = Some(Arc::new(build));
        }
    }

    fn unmap(&mut self, call: &Call) {
        let id = call.get(Param::mapping).pointer().unwrap_or_default().object;
        let Some(mem) = self.mapping(id).map(|mapping| mapping.mem) else { return };
        if let Some(mem) = self.mem_mut(mem) {
            mem.mappings.retain(|&mapping| mapping != id);
        }
        self.count(id, -1, call.number);
    }

    fn record_command(&mut self, call: &Call) {
        let id = call.id(Param::commands);
        let kernel = self.kernel_of(call).cloned();
        let arguments = kernel.iter().flat_map(Kernel::set_arguments).filter_map(|(_, argument)| argument.memory());
        let used: Vec<_> =
            call.uses().chain(arguments).filter(|used| *used != id && !used.is(Kind::Allocation)).collect();
        let Some(commands) = self.commands_mut(id) else { return };
        commands.recorded.push((call.clone(), kernel));
        let held = self.hold(used);
        if let Some(object) = self.objects.get_mut(&id) {
            object.holds.extend(held);
        }
    }

    /// Keeps those of the objects alive that still are, and returns them.
    fn hold(&mut self, mut ids: Vec<Id>) -> Vec<Id> {
        ids.retain(|id| {
            self.objects.get_mut(id).filter(|held| held.is_alive()).map(|held| held.holders += 1).is_some()
        });
        ids
    }

    fn insert(&mut self, id: Id, created_by: u64, holds: Vec<Id>, detail: Detail) {
        let holds = self.hold(holds);
        self.objects.insert(id, Object { created_by, references: 1, released_by: None, holders: 0, holds, detail });
    }

    fn count(&mut self, id: Id, change: i32, call: u64) {
        let Some(object) = self.objects.get_mut(&id).filter(|object| object.is_alive()) else { return };
        object.references = object.references.saturating_add_signed(change);
        object.released_by = (object.references == 0).then_some(call);
        let mut dying = if object.is_alive() { Vec::new() } else { vec![id] };
        while let Some(id) = dying.pop() {
            for held in self.objects.get_mut(&id).map(|object| std::mem::take(&mut object.holds)).unwrap_or_default() {
                let Some(object) = self.objects.get_mut(&held).filter(|object| object.holders > 0) else { continue };
                object.holders -= 1;
                dying.extend((!object.is_alive()).then_some(held));
            }
            let dead = &mut self.dead[usize::from(id.is(Kind::Event))];
            dead.push_back(id);
            if let Some(forgotten) = (dead.len() > REMEMBERED_DEAD).then(|| dead.pop_front()).flatten() {
                self.objects.remove(&forgotten);
            }
        }
    }
}
