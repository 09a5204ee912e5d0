//! A live driver object, and the questions that can be asked of it safely.

use cltrace_proto::cl::*;
use cltrace_proto::schema::{KernelInfo, KernelParameter};
use cltrace_proto::{Api, Id, Kind};

use crate::{Functions, address, library, out};

/// No answer that cltrace asks for is longer.
const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub(crate) functions: &'a Functions,
    kind: Kind,
    handle: u64,
}

impl Functions {
    /// # Safety
    /// `handle` is an object of that kind and of this driver, and stays alive while the result is used.
    pub unsafe fn object(&self, kind: Kind, handle: u64) -> Object<'_> {
        Object { functions: self, kind, handle }
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> + '_ {
    bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word) as u64)
}

fn number(bytes: &[u8]) -> Option<u64> {
    if let Ok(eight) = bytes.try_into() {
        return Some(u64::from_ne_bytes(eight));
    }
    let four = bytes.try_into().ok()?;
    Some(u32::from_ne_bytes(four).into())
}

/// The items of an array of `cl_name_version`: four bytes of version, and then a name in 64 bytes.
pub(crate) fn names_with_versions(bytes: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let mut items = Vec::new();
    for item in bytes.as_chunks::<68>().0 {
        let version = u32::from_ne_bytes([item[0], item[1], item[2], item[3]]);
        items.push((version, text(item[4..].to_vec())));
    }
    items
}

fn text(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    bytes
}

impl<'a> Object<'a> {
    pub fn handle(self) -> u64 {
        self.handle
    }

    /// Another object of the same driver.
    ///
    /// # Safety
    /// As for [`Functions::object`].
    pub unsafe fn sibling(self, kind: Kind, handle: u64) -> Self {
        Self { kind, handle, ..self }
    }

    /// A `clGet…Info` call: `between` are the arguments between the object and the three last.
    fn ask(self, api: Api, between: &[u64]) -> Result<Vec<u8>, i32> {
        let call = |tail: [u64; 3]| {
            // SAFETY: the object is alive, and the answer's buffer has the size that is passed with it.
            unsafe { self.functions.try_call(api, &[&[self.handle], between, &tail].concat()) }
        };
        let mut size = 0usize;
        call([0, 0, out(&mut size)])?;
        let mut answer = vec![0; size.min(MAX_ANSWER_BYTES)];
        if size != 0 {
            call([answer.len() as u64, out(&mut answer[..]), 0])?;
        }
        Ok(answer)
    }

    pub fn info(self, name: u32) -> Result<Vec<u8>, i32> {
        let api = match self.kind {
            Kind::Platform => Api::clGetPlatformInfo,
            Kind::Device => Api::clGetDeviceInfo,
            Kind::Context => Api::clGetContextInfo,
            Kind::Queue => Api::clGetCommandQueueInfo,
            Kind::Mem if (CL_IMAGE_FORMAT..=CL_IMAGE_NUM_SAMPLES).contains(&name) => Api::clGetImageInfo,
            Kind::Mem => Api::clGetMemObjectInfo,
            Kind::Sampler => Api::clGetSamplerInfo,
            Kind::Program => Api::clGetProgramInfo,
            Kind::Kernel => Api::clGetKernelInfo,
            Kind::Event if name >= CL_PROFILING_COMMAND_QUEUED => Api::clGetEventProfilingInfo,
            Kind::Event => Api::clGetEventInfo,
            Kind::CommandBuffer => Api::clGetCommandBufferInfoKHR,
            Kind::Allocation | Kind::Mapping | Kind::Transfer => return Err(CL_INVALID_VALUE),
        };
        self.ask(api, &[name.into()])
    }

    /// An answer of four or eight bytes.
    pub fn number(self, name: u32) -> Option<u64> {
        number(&self.info(name).ok()?)
    }

    /// The fixed address of a buffer, on the first device of its context.
    pub fn device_address(self) -> Option<u64> {
        let addresses = self.info(cltrace_proto::extension::CL_MEM_DEVICE_ADDRESS_EXT).ok()?;
        Some(u64::from_ne_bytes(*addresses.first_chunk()?))
    }

    /// An answer that is an array of `size_t`.
    pub fn sizes(self, name: u32) -> Vec<u64> {
        words(&self.info(name).unwrap_or_default()).collect()
    }

    /// An answer that is a string; empty where there is none.
    pub fn text(self, name: u32) -> Vec<u8> {
        text(self.info(name).unwrap_or_default())
    }

    /// An answer that is objects, which this one keeps alive.
    pub fn related(self, name: u32) -> Vec<Self> {
        let Some(kind) = Kind::answering(name) else { return Vec::new() };
        let handles = self.sizes(name).into_iter().filter(|&handle| handle != 0);
        // SAFETY: the driver has just answered with these handles, and this object keeps them alive.
        handles.map(|handle| unsafe { self.sibling(kind, handle) }).collect()
    }

    /// A platform's devices.
    pub fn devices(self) -> Result<Vec<Self>, i32> {
        let handles = library::list(|capacity, list, count| {
            // SAFETY: the list has room for `capacity` handles.
            unsafe {
                self.functions.try_call(Api::clGetDeviceIDs, &[self.handle, CL_DEVICE_TYPE_ALL, capacity, list, count])
            }
        })?;
        // SAFETY: the driver has just listed these devices, which last as long as their platform.
        Ok(handles.into_iter().map(|handle| unsafe { self.sibling(Kind::Device, handle) }).collect())
    }

    /// An event's execution status; the error, where the driver will not tell.
    pub fn execution_status(self) -> i32 {
        let mut status = 0i32;
        let words = [self.handle, CL_EVENT_COMMAND_EXECUTION_STATUS.into(), 4, out(&mut status), 0];
        // SAFETY: the answer is one `cl_int`.
        match unsafe { self.functions.try_call(Api::clGetEventInfo, &words) } {
            Ok(()) => status,
            Err(error) => error,
        }
    }

    /// Enqueues a marker on a queue, and flushes it. The caller owns the event.
    pub fn mark(self) -> Result<Self, i32> {
        let mut event = 0usize;
        // SAFETY: the queue is alive, and the driver has just made the event.
        unsafe {
            self.functions.try_call(Api::clEnqueueMarker, &[self.handle, out(&mut event)])?;
            self.functions.try_call(Api::clFlush, &[self.handle]).ok();
            Ok(self.sibling(Kind::Event, event as u64))
        }
    }

    /// A queue on a context's first device. The caller owns it.
    pub fn new_queue(self) -> Option<Self> {
        let device = self.related(CL_CONTEXT_DEVICES).first()?.handle;
        // SAFETY: the context is alive, and the device is its own.
        let queue = unsafe { self.functions.call(Api::clCreateCommandQueue, &[self.handle, device]) };
        // SAFETY: the driver has just made it.
        if queue == 0 { None } else { Some(unsafe { self.sibling(Kind::Queue, queue) }) }
    }

    /// Waits for an event.
    pub fn wait(self) -> Result<(), i32> {
        // SAFETY: the list is one live event.
        unsafe { self.functions.try_call(Api::clWaitForEvents, &[1, address(&(self.handle as usize))]) }
    }

    /// The function that changes the reference count of this kind of object by `change`.
    fn reference_function(self, change: i32) -> Option<Api> {
        // Events are by far the most frequent, so they are spared the search.
        if self.kind == Kind::Event {
            return Some(if change == 1 { Api::clRetainEvent } else { Api::clReleaseEvent });
        }
        Api::changing_references(self.kind, change)
    }

    pub fn retain(self) -> Result<(), i32> {
        let api = self.reference_function(1).ok_or(CL_INVALID_VALUE)?;
        // SAFETY: the object is alive.
        unsafe { self.functions.try_call(api, &[self.handle]) }
    }

    /// # Safety
    /// The caller owns a reference, and does not use the object after giving up the last.
    pub unsafe fn release(self) {
        if let Some(api) = self.reference_function(-1) {
            // SAFETY: the caller's promise.
            unsafe { self.functions.try_call(api, &[self.handle]) }.ok();
        }
    }

    /// Whether a program's build is still running on one of its devices.
    pub fn is_building(self) -> bool {
        self.build_answers(CL_PROGRAM_BUILD_STATUS).any(|status| status == CL_BUILD_IN_PROGRESS.to_ne_bytes())
    }

    /// The first build log of a program's devices that says something.
    pub fn build_log(self) -> Vec<u8> {
        self.build_answers(CL_PROGRAM_BUILD_LOG).map(text).find(|log| !log.trim_ascii().is_empty()).unwrap_or_default()
    }

    /// Whether a built program has variables at program scope. Some drivers count constants too.
    pub fn has_variables(self) -> bool {
        self.build_answers(CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE).any(|size| number(&size) > Some(0))
    }

    fn build_answers(self, name: u32) -> impl Iterator<Item = Vec<u8>> + 'a {
        let devices = self.related(CL_PROGRAM_DEVICES).into_iter();
        devices.filter_map(move |device| self.ask(Api::clGetProgramBuildInfo, &[device.handle, name.into()]).ok())
    }

    /// A kernel's name, parameters and limits, as far as the driver tells.
    pub fn kernel_info(self, id: Id) -> KernelInfo {
        let program = self.related(CL_KERNEL_PROGRAM).first().copied();
        let device = program.and_then(|program| program.related(CL_PROGRAM_DEVICES).first().copied());
        let limit = |name: u32| {
            let Some(device) = device else { return Vec::new() };
            self.ask(Api::clGetKernelWorkGroupInfo, &[device.handle, name.into()]).unwrap_or_default()
        };
        let count = self.number(CL_KERNEL_NUM_ARGS).unwrap_or(0);
        // A signature with a parameter missing is of no use.
        let parameters: Option<Vec<_>> = (0..count).map(|index| self.kernel_parameter(index)).collect();
        KernelInfo {
            kernel: id.0,
            name: self.text(CL_KERNEL_FUNCTION_NAME),
            parameter_count: count as u32,
            parameters: parameters.unwrap_or_default(),
            work_group_size: number(&limit(CL_KERNEL_WORK_GROUP_SIZE)).unwrap_or(0),
            required_work_group_size: words(&limit(CL_KERNEL_COMPILE_WORK_GROUP_SIZE)).filter(|&n| n != 0).collect(),
            local_memory: number(&limit(CL_KERNEL_LOCAL_MEM_SIZE)).unwrap_or(0),
        }
    }

    fn kernel_parameter(self, index: u64) -> Option<KernelParameter> {
        let ask = |name: u32| self.ask(Api::clGetKernelArgInfo, &[index, name.into()]).ok();
        let string = |name| Some(String::from_utf8_lossy(&text(ask(name)?)).into_owned());
        Some(KernelParameter {
            address_qualifier: number(&ask(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?)? as u32,
            access_qualifier: number(&ask(CL_KERNEL_ARG_ACCESS_QUALIFIER)?)? as u32,
            type_qualifier: number(&ask(CL_KERNEL_ARG_TYPE_QUALIFIER)?)?,
            type_name: string(CL_KERNEL_ARG_TYPE_NAME)?,
            name: string(CL_KERNEL_ARG_NAME).unwrap_or_default(),
        })
    }
}
