//! Fits a call to the device: one device in place of several, and a function that the driver has in
//! place of one that it lacks. What could hide a bug is noted, and left undone in a strict replay.

use cltrace_proto::api::{Names, Origin};
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};

use super::admit::Skip;
use super::player::{Player, Step};

/// Queue and memory properties whose values are plain numbers. Others may be pointers or descriptors.
const PLAIN_PROPERTIES: [u32; 7] = [
    CL_QUEUE_PROPERTIES,
    CL_QUEUE_SIZE,
    CL_QUEUE_PRIORITY_KHR as u32,
    CL_QUEUE_THROTTLE_KHR as u32,
    CL_CONTEXT_PLATFORM as u32,
    CL_CONTEXT_INTEROP_USER_SYNC as u32,
    CL_MEM_ALLOC_FLAGS_INTEL as u32,
];

fn number(value: impl Into<u64>) -> Value {
    Value::of_number(value.into())
}

/// The same call through an older or more widely known function, nearest first.
fn twin(call: &Call) -> Option<Call> {
    use Api::*;
    let with = |api, arguments: &[(&str, Value)]| {
        let mut twin = call.through(api);
        arguments.iter().for_each(|(name, value)| twin.set(name, value.clone()));
        twin
    };
    let property =
        |key: u32, default: u32| number(call.get(Param::properties).property(key.into()).unwrap_or(default.into()));
    Some(match call.api() {
        clCreateCommandQueueWithPropertiesKHR => with(clCreateCommandQueueWithProperties, &[]),
        clCreateCommandQueueWithProperties => {
            with(clCreateCommandQueue, &[("flags", property(CL_QUEUE_PROPERTIES, 0))])
        }
        clCreateBufferWithProperties => with(clCreateBuffer, &[]),
        clCreateImageWithProperties => with(clCreateImage, &[]),
        clCreateImage2D | clCreateImage3D => {
            with(clCreateImage, &[("desc", Value::of_numbers(Image::of_call(call)?.desc.to_numbers()))])
        }
        clCreateSamplerWithProperties => with(
            clCreateSampler,
            &[
                ("normalized", property(CL_SAMPLER_NORMALIZED_COORDS, CL_TRUE)),
                ("addressing", property(CL_SAMPLER_ADDRESSING_MODE, CL_ADDRESS_CLAMP)),
                ("filter", property(CL_SAMPLER_FILTER_MODE, CL_FILTER_NEAREST)),
            ],
        ),
        clCreateProgramWithILKHR => with(clCreateProgramWithIL, &[]),
        clGetKernelSubGroupInfoKHR => with(clGetKernelSubGroupInfo, &[]),
        clGetKernelSuggestedLocalWorkSize => with(clGetKernelSuggestedLocalWorkSizeKHR, &[]),
        clEnqueueTask => {
            let one = Value::of_numbers([1]);
            with(
                clEnqueueNDRangeKernel,
                &[("dimensions", number(1u32)), ("global_size", one.clone()), ("local_size", one)],
            )
        }
        clEnqueueMarker
        | clEnqueueSVMMigrateMem
        | clEnqueueMigrateMemObjects
        | clEnqueueMemAdviseINTEL
        | clEnqueueMigrateMemINTEL => with(clEnqueueMarkerWithWaitList, &[]),
        clEnqueueBarrier | clEnqueueWaitForEvents => with(clEnqueueBarrierWithWaitList, &[]),
        clHostMemAllocINTEL | clSharedMemAllocINTEL => {
            with(clSVMAlloc, &[("flags", number(CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER))])
        }
        clDeviceMemAllocINTEL => with(clSVMAlloc, &[("flags", number(CL_MEM_READ_WRITE))]),
        clMemFreeINTEL | clMemBlockingFreeINTEL => with(clSVMFree, &[]),
        clSetKernelArgMemPointerINTEL => with(clSetKernelArgSVMPointer, &[]),
        clEnqueueMemcpyINTEL => with(clEnqueueSVMMemcpy, &[]),
        clEnqueueMemFillINTEL => with(clEnqueueSVMMemFill, &[]),
        clEnqueueMemsetINTEL => with(
            clEnqueueSVMMemFill,
            &[("pattern", Value::of_bytes([call.int(Param::byte) as u8])), ("pattern_size", number(1u32))],
        ),
        _ => return None,
    })
}

impl Player {
    pub fn adapt(&mut self, step: &mut Step) -> Result<(), Skip> {
        let api = step.call.api();
        if api == Api::clSetKernelArg || api == Api::clEnqueueNDRangeKernel {
            return Ok(());
        }
        self.adapt_devices(step);
        self.adapt_properties(step)?;
        self.adapt_program(step)?;
        if self.settings.profiling && Id(step.call.result).is(Kind::Queue) {
            add_profiling(&mut step.call);
        }
        if api == Api::clSetKernelExecInfo && !self.has(Api::clSetKernelArgMemPointerINTEL) && !self.settings.strict {
            match step.call.int(Param::name) as u32 {
                CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL => step.call.set(Param::name, number(CL_KERNEL_EXEC_INFO_SVM_PTRS)),
                CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL..=CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL => {
                    return Err(Skip::Done);
                }
                _ => {}
            }
        }
        match self.has(step.call.api()) {
            true => Ok(()),
            false if self.settings.strict => Err(Skip::Unavailable),
            false => self.replace_function(step),
        }
    }

    /// A driver may hand out the functions of an extension that this device lacks.
    pub fn has(&self, api: Api) -> bool {
        self.stage.functions.has(api)
            && match api.function().origin {
                Origin::Extension(name) => self.stage.profile.has_extension(name),
                Origin::Core(_) | Origin::Marker => true,
            }
    }

    fn replace_function(&mut self, step: &mut Step) -> Result<(), Skip> {
        let api = step.call.api();
        if api.function().origin == Origin::Extension("cl_khr_command_buffer") {
            return self.expand_command_buffer(step);
        }
        let clone_as_new = || {
            let kernel = self.state.kernel(step.call.id(Param::kernel)).filter(|_| api == Api::clCloneKernel)?;
            let mut twin = step.call.through(Api::clCreateKernel);
            twin.set(Param::program, Value::of_object(kernel.program));
            twin.set(Param::name, Value::of_bytes(&kernel.info.name[..]));
            Some((twin, kernel.clone()))
        };
        if let Some((twin, original)) = clone_as_new() {
            self.programs.cloned = Some(original);
            step.call = twin;
        } else if let Some(twin) = std::iter::successors(twin(&step.call), twin).find(|twin| self.has(twin.api())) {
            if api == Api::clMemBlockingFreeINTEL {
                self.finish_queues();
            }
            step.call = twin;
        } else if matches!(api, Api::clSetContextDestructorCallback | Api::clSetProgramReleaseCallback)
            || api.is_query()
        {
            step.note(format!("{} is left out: the driver lacks it", api.name()));
            return Err(Skip::Done);
        } else {
            return Err(Skip::Unavailable);
        }
        step.note(format!("{} is replayed as {}: the driver lacks it", api.name(), step.call.api().name()));
        Ok(())
    }

    fn finish_queues(&self) {
        let queues = self.handles.iter().filter(|(id, _)| id.is(Kind::Queue) && self.state.is_alive(**id));
        for (_, &queue) in queues.filter(|_| self.unset_user_events.is_empty()) {
            // SAFETY: the queue is alive.
            unsafe { self.stage.functions.call(Api::clFinish, &[queue]) };
        }
    }

    /// All recorded devices are the one device here.
    fn adapt_devices(&mut self, step: &mut Step) {
        let call = &mut step.call;
        if call.api() == Api::clCreateContextFromType {
            let device = call.facts().devices.first().map_or(Id::new(Kind::Device, 1), |&id| Id(id));
            *call = call.through(Api::clCreateContext);
            call.set(Param::devices, Value::of_objects([device]));
            call.set(Param::device_count, number(1u32));
        }
        let Some(first) = call.get(Param::devices).objects().next().filter(|_| call.int(Param::device_count) > 1)
        else {
            return;
        };
        call.set(Param::devices, Value::of_objects([first]));
        call.set(Param::device_count, number(1u32));
        if let Some(binary) = call.get(Param::binaries).strings().first() {
            call.set(Param::binaries, Value::of_strings(vec![binary.clone()]));
        }
        if call.api() == Api::clCreateContext {
            step.note("a context of several devices is replayed on one");
        }
    }

    fn adapt_properties(&mut self, step: &mut Step) -> Result<(), Skip> {
        let made = Id(step.call.result);
        // The refusal of a platform that is none cannot be repeated with the one here.
        let platform = step.call.get(Param::properties).property(CL_CONTEXT_PLATFORM as u64).map(Id);
        if step.was_refused() && platform.is_some_and(|id| !id.is(Kind::Platform) || id.index() == 0) {
            return Err(Skip::Done);
        }
        let properties = step.call.get(Param::properties).numbers();
        let is_checked = matches!(step.call.api().function().returns, cltrace_proto::api::Role::Handle(kind) if kind != Kind::Sampler && kind != Kind::CommandBuffer);
        let is_plain = |pair: &&[u64]| PLAIN_PROPERTIES.iter().any(|&key| u64::from(key) == pair[0]);
        let (mut kept, dropped): (Vec<&[u64]>, Vec<&[u64]>) = properties.chunks_exact(2).partition(is_plain);
        if !is_checked || (dropped.is_empty() && !made.is(Kind::Context)) {
            return Ok(());
        }
        if step.was_refused() {
            return Err(Skip::Done);
        }
        // Without a platform, a loader would choose one.
        let platform = [CL_CONTEXT_PLATFORM as u64, Id::new(Kind::Platform, 1).0];
        if made.is(Kind::Context) && !kept.iter().any(|pair| pair[0] == platform[0]) {
            kept.push(&platform);
        }
        let names: Vec<_> = dropped.iter().map(|pair| Names::Constant.spell(pair[0])).collect();
        step.call.set(Param::properties, Value::of_numbers(kept.concat()));
        if !names.is_empty() {
            step.note(format!(
                "properties that belong to the recorded process or vendor are left out: {}",
                names.join(", ")
            ));
        }
        Ok(())
    }
}

fn add_profiling(call: &mut Call) {
    let key = u64::from(CL_QUEUE_PROPERTIES);
    let properties = call.get(Param::properties);
    let flags = properties.property(key).unwrap_or(call.int(Param::flags)) | CL_QUEUE_PROFILING_ENABLE;
    let others = properties.numbers().chunks_exact(2).filter(|pair| pair[0] != key).flatten().copied();
    call.set(Param::properties, Value::of_numbers(others.chain([key, flags]).collect::<Vec<_>>()));
    call.set(Param::flags, number(flags));
}
