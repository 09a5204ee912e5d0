//! What is known about each kind of object.

use std::sync::Arc;

use opencl_sys::*;

use crate::image::Image;
use crate::schema::{Includes, KernelInfo, KernelParameter, Recipe};
use crate::{Api, Call, Id, Kind, Param, Value};

#[derive(Clone, Debug)]
pub struct Object {
    pub created_by: u64,
    /// The program's own references, not the driver's.
    pub references: u32,
    /// The call that gave up the last of them.
    pub released_by: Option<u64>,
    /// How many other objects keep this one alive, and which ones it keeps alive.
    pub(super) holders: u32,
    pub holds: Vec<Id>,
    pub detail: Detail,
}

impl Object {
    /// Whether the driver must still have it.
    pub fn is_alive(&self) -> bool {
        self.references > 0 || self.holders > 0
    }
}

#[derive(Clone, Debug)]
pub enum Detail {
    Plain,
    Context(Vec<Id>),
    Queue(Queue),
    Mem(Box<Mem>),
    Program(Box<Program>),
    Kernel(Box<Kernel>),
    Event(Event),
    Mapping(Mapping),
    Commands(Box<Commands>),
}

#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub context: Id,
    pub device: Id,
    pub flags: u64,
}

impl Queue {
    pub fn is_in_order(&self) -> bool {
        self.flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }

    /// Whether the host enqueues on it. On the others, only kernels do.
    pub fn is_on_host(&self) -> bool {
        self.flags & CL_QUEUE_ON_DEVICE == 0
    }
}

/// A buffer, an image, a pipe, or an SVM or USM allocation.
#[derive(Clone, Debug)]
pub struct Mem {
    pub context: Id,
    /// The function that made it.
    pub made_with: Api,
    /// A sub-buffer's include those that it inherits.
    pub flags: u64,
    /// An image's is that of its packed pixels.
    pub size: u64,
    pub image: Option<Image>,
    /// The object whose memory this is, which may be itself, and where in that memory it starts.
    pub root: Id,
    pub root_offset: u64,
    /// Its open mappings.
    pub mappings: Vec<Id>,
}

impl Mem {
    /// Whether the host may use it with no map: fine-grained SVM, and host or shared USM.
    pub fn is_shared(&self) -> bool {
        match self.made_with {
            Api::clSVMAlloc => self.flags & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0,
            other => matches!(other, Api::clHostMemAllocINTEL | Api::clSharedMemAllocINTEL),
        }
    }

    /// `buffer`, `image`, `pipe` or `allocation`.
    pub fn noun(&self) -> &'static str {
        match self.made_with {
            _ if self.image.is_some() => "image",
            Api::clCreatePipe => "pipe",
            api if api.creates(Kind::Allocation) => "allocation",
            _ => "buffer",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub context: Id,
    /// The function that made it.
    pub made_with: Api,
    /// Its pieces joined; empty unless it was made from source.
    pub source: Arc<[u8]>,
    /// For a binary: what it was built from, if that is known.
    pub recipe: Option<Arc<Recipe>>,
    /// For a linked program: its inputs.
    pub linked: Vec<Id>,
    /// Its latest build, compile or link.
    pub build: Option<Arc<Build>>,
}

#[derive(Clone, Debug)]
pub struct Build {
    pub call: u64,
    pub succeeded: bool,
    pub options: Vec<u8>,
    pub includes: Includes,
    /// The header programs of a compile, with their names.
    pub headers: Vec<(Vec<u8>, Arc<[u8]>)>,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub program: Id,
    /// Safe to print.
    pub name: String,
    pub info: Arc<KernelInfo>,
    /// By index; `None` where the program has set none.
    pub arguments: Vec<Option<Argument>>,
    /// Allocations that it may reach through pointers stored in memory.
    pub indirect: Vec<Id>,
    /// USM: it may reach any allocation.
    pub reaches_all: bool,
}

impl Kernel {
    /// The declaration of a parameter, where it is known.
    pub fn parameter(&self, index: usize) -> Option<&KernelParameter> {
        self.info.parameters.get(index)
    }

    /// The arguments that are set, with their indexes.
    pub fn set_arguments(&self) -> impl Iterator<Item = (usize, &Argument)> {
        self.arguments.iter().enumerate().filter_map(|(index, argument)| Some((index, argument.as_ref()?)))
    }
}

#[derive(Clone, Debug)]
pub struct Argument {
    pub set_by: u64,
    /// `clSetKernelArg`, or one of the functions that take a pointer.
    pub set_with: Api,
    /// The size that was passed: of local memory, where the value is NULL.
    pub size: u64,
    pub value: Value,
}

impl Argument {
    /// The memory object or allocation that it names.
    pub fn memory(&self) -> Option<Id> {
        self.value.objects().find(|id| id.is(Kind::Mem) || id.is(Kind::Allocation))
    }

    /// A call that sets it again.
    pub fn to_call(&self, kernel: Id, index: usize) -> Call {
        let arguments = [
            (Param::kernel, Value::of_object(kernel)),
            (Param::index, Value::of_number(index as u64)),
            (Param::size, Value::of_number(self.size)),
            (Param::value, self.value.clone()),
        ];
        Call::with(self.set_with, arguments)
    }
}

impl KernelParameter {
    /// Whether its declaration lets the kernel store through it.
    pub fn is_writable(&self) -> bool {
        self.address_qualifier != CL_KERNEL_ARG_ADDRESS_CONSTANT
            && self.access_qualifier != CL_KERNEL_ARG_ACCESS_READ_ONLY
            && self.type_qualifier & u64::from(CL_KERNEL_ARG_TYPE_CONST) == 0
    }

    /// As OpenCL C would declare it, safe to print: `__constant float *input`.
    pub fn declaration(&self) -> String {
        let is_pointer = self.type_name.ends_with('*');
        let space = match (self.address_qualifier, self.access_qualifier) {
            (_, CL_KERNEL_ARG_ACCESS_READ_ONLY) => "__read_only ",
            (_, CL_KERNEL_ARG_ACCESS_WRITE_ONLY) => "__write_only ",
            (CL_KERNEL_ARG_ADDRESS_CONSTANT, _) => "__constant ",
            (CL_KERNEL_ARG_ADDRESS_LOCAL, _) => "__local ",
            (CL_KERNEL_ARG_ADDRESS_GLOBAL, _) if is_pointer && !self.is_writable() => "__global const ",
            (CL_KERNEL_ARG_ADDRESS_GLOBAL, _) if is_pointer => "__global ",
            _ => "",
        };
        let base = self.type_name.trim_end_matches(['*', ' ']);
        let star = if is_pointer { "*" } else { "" };
        crate::text::line(format!("{space}{base} {star}{}", self.name).as_bytes())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// NULL for a user event.
    pub queue: Id,
    /// What the program has set a user event to.
    pub user_status: Option<i32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    pub mem: Id,
    pub flags: u64,
    /// In bytes; an image's offset is 0, and its size that of the packed region.
    pub offset: u64,
    pub size: u64,
}

impl Mapping {
    pub fn is_writable(&self) -> bool {
        self.flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0
    }
}

/// A command buffer.
#[derive(Clone, Debug)]
pub struct Commands {
    pub queue: Id,
    /// Each `clCommand…` call; a launch with its kernel as it was then.
    pub recorded: Vec<(Call, Option<Kernel>)>,
}
