//! Fits a call to the device: its properties, and a function that the driver has in
//! place of one that it lacks. What could hide a bug is noted, and left undone in a strict replay.

use cltrace_proto::api::{Names, Origin, Role};
use cltrace_proto::cl::*;
use cltrace_proto::extension::CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};

use super::admit::Skip;
use super::player::{Player, Step};

/// Queue and memory properties whose values are plain numbers. Others may be pointers or descriptors.
const PLAIN_PROPERTIES: [u32; 8] = [
    CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT,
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

impl Player {
    pub fn adapt(&mut self, step: &mut Step) -> Result<(), Skip> {
        let api = step.call.api();
        // The two most frequent calls never need adapting.
        if api == Api::clSetKernelArg || api == Api::clEnqueueNDRangeKernel {
            return Ok(());
        }
        self.adapt_devices(step);
        if step.call.asks_for_device_address() && !self.has(Api::clSetKernelArgDevicePointerEXT) {
            return Err(Skip::Unavailable);
        }
        adapt_properties(step)?;
        self.adapt_program(step)?;
        if self.settings.profiling && Id(step.call.result).is(Kind::Queue) {
            add_profiling(&mut step.call);
        }
        if api == Api::clSetKernelExecInfo && !self.has(Api::clSetKernelArgMemPointerINTEL) && !self.settings.strict {
            adapt_usm_exec_info(&mut step.call)?;
        }
        if self.must_expand(&step.call) {
            return if self.settings.strict { Err(Skip::Unavailable) } else { self.expand_command_buffer(step) };
        }
        if self.has(step.call.api()) || api.updates_command() {
            return Ok(());
        }
        if self.settings.strict {
            return Err(Skip::Unavailable);
        }
        self.replace_function(step)
    }

    /// A driver may hand out the functions of an extension that this device lacks.
    pub fn has(&self, api: Api) -> bool {
        if !self.device.functions.has(api) {
            return false;
        }
        match api.function().origin {
            // PoCL has this one without listing its extension.
            _ if api == Api::clCreateBufferWithPropertiesINTEL => true,
            Origin::Extension(name) => self.device.profile.has_extension(name),
            Origin::Core(_) | Origin::Marker => true,
        }
    }

    fn replace_function(&mut self, step: &mut Step) -> Result<(), Skip> {
        let api = step.call.api();

        let mut fallbacks = std::iter::successors(step.call.fallback(), Call::fallback);
        if api == Api::clCloneKernel
            && let Some(original) = self.state.kernel(step.call.id(Param::kernel))
        {
            step.call = step.call.through(Api::clCreateKernel);
            step.call.set(Param::program, Value::of_object(original.program));
            step.call.set(Param::name, Value::of_bytes(&original.info.name[..]));
            self.programs.cloned = Some(original.clone());
        } else if let Some(fallback) = fallbacks.find(|fallback| self.has(fallback.api())) {
            // `clSVMFree` does not wait for the commands that use the memory.
            if api == Api::clMemBlockingFreeINTEL {
                self.finish_queues();
            }
            step.call = fallback;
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

    /// Comes before a `clFinish` of the replay's own. Rusticl's returns at once if the queue has been flushed since its
    /// last command, so there the queue gets one more.
    pub fn prepare_to_finish(&self, queue: Id) {
        if self.device.profile.driver == "rusticl"
            && let Some(queue) = self.live_object(queue)
        {
            // SAFETY: a live queue, and no events.
            unsafe { self.device.functions.try_call(Api::clEnqueueMarkerWithWaitList, &[queue.handle()]) }.ok();
        }
    }

    fn finish_queues(&self) {
        // Behind a user event, waiting could be for ever.
        if !self.unset_user_events.is_empty() {
            return;
        }
        for (&id, &queue) in &self.handles {
            if id.is(Kind::Queue) && self.state.is_alive(id) {
                // SAFETY: the queue is alive.
                unsafe { self.device.functions.call(Api::clFinish, &[queue]) };
            }
        }
    }
}

/// Leaves out the properties that a driver could follow as pointers into the recorded process.
fn adapt_properties(step: &mut Step) -> Result<(), Skip> {
    const PLATFORM_KEY: u64 = CL_CONTEXT_PLATFORM as u64;
    let properties = step.call.get(Param::properties);
    // The refusal of a platform that is none cannot be repeated with the one here.
    let platform = properties.property(PLATFORM_KEY).map(Id);
    if step.was_refused() && platform.is_some_and(|id| !id.is(Kind::Platform) || id.index() == 0) {
        return Err(Skip::Done);
    }
    let Role::Handle(kind) = step.call.api().function().returns else { return Ok(()) };
    // These have only numbers as properties.
    if matches!(kind, Kind::Sampler | Kind::CommandBuffer) {
        return Ok(());
    }
    let mut kept = Vec::new();
    let mut dropped = Vec::new();
    for pair in properties.numbers().chunks_exact(2) {
        if PLAIN_PROPERTIES.iter().any(|&key| u64::from(key) == pair[0]) {
            kept.extend_from_slice(pair);
        // Capture has added those to the call's own flags.
        } else if pair[0] != u64::from(CL_MEM_FLAGS) {
            dropped.push(Names::Constant.spell(pair[0]));
        }
    }
    let makes_context = Id(step.call.result).is(Kind::Context);
    if kept.len() == properties.numbers().len() / 2 * 2 && !makes_context {
        return Ok(());
    }
    if step.was_refused() {
        return Err(Skip::Done);
    }
    // Without a platform, a loader would choose one.
    if makes_context && platform.is_none() {
        kept.extend([PLATFORM_KEY, Id::new(Kind::Platform, 1).0]);
    }
    step.call.set(Param::properties, Value::of_numbers(kept));
    if !dropped.is_empty() {
        let names = dropped.join(", ");
        step.note(format!("properties that belong to the recorded process or vendor are left out: {names}"));
    }
    Ok(())
}

/// For a driver without USM, on which the allocations are SVM.
fn adapt_usm_exec_info(call: &mut Call) -> Result<(), Skip> {
    match call.int(Param::name) as u32 {
        CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL => call.set(Param::name, number(CL_KERNEL_EXEC_INFO_SVM_PTRS)),
        CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL..=CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL => {
            return Err(Skip::Done);
        }
        _ => {}
    }
    Ok(())
}

/// A function takes its queue's flags either as a property or as an argument, so both are set.
fn add_profiling(call: &mut Call) {
    let key = u64::from(CL_QUEUE_PROPERTIES);
    let properties = call.get(Param::properties);
    let flags = properties.property(key).unwrap_or(call.int(Param::flags)) | CL_QUEUE_PROFILING_ENABLE;
    let others = properties.numbers().chunks_exact(2).filter(|pair| pair[0] != key).flatten().copied();
    call.set(Param::properties, Value::of_numbers(others.chain([key, flags]).collect::<Vec<_>>()));
    call.set(Param::flags, number(flags));
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLATFORM: [u64; 2] = [CL_CONTEXT_PLATFORM as u64, Id::new(Kind::Platform, 1).0];
    const OPENGL_CONTEXT: [u64; 2] = [0x2008, 0x7f00_0000_1000];

    fn create_context(properties: &[u64], status: i32) -> Step {
        let mut step = Step::default();
        step.call = Call::with(Api::clCreateContext, [(Param::properties, Value::of_numbers(properties))]);
        step.call.status = Some(status);
        step.recorded_status = Some(status);
        if status == CL_SUCCESS {
            step.call.result = Id::new(Kind::Context, 1).0;
        }
        step
    }

    #[test]
    fn a_context_loses_foreign_properties_and_gains_a_platform() {
        let mut step = create_context(&OPENGL_CONTEXT, CL_SUCCESS);
        assert_eq!(adapt_properties(&mut step), Ok(()));
        assert_eq!(step.call.get(Param::properties).numbers(), PLATFORM);
        assert_eq!(step.entry.facts().adaptations.len(), 1);
    }

    #[test]
    fn a_refusal_is_repeated_only_with_the_properties_that_were_refused() {
        assert_eq!(adapt_properties(&mut create_context(&PLATFORM, CL_INVALID_DEVICE)), Ok(()));
        assert_eq!(adapt_properties(&mut create_context(&OPENGL_CONTEXT, CL_INVALID_PROPERTY)), Err(Skip::Done));
        let no_platform = [CL_CONTEXT_PLATFORM as u64, 0];
        assert_eq!(adapt_properties(&mut create_context(&no_platform, CL_INVALID_PLATFORM)), Err(Skip::Done));
    }

    #[test]
    fn profiling_is_added_to_the_flags_that_a_queue_has() {
        let given = Value::of_numbers([CL_QUEUE_PROPERTIES.into(), CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE]);
        let mut call = Call::with(Api::clCreateCommandQueueWithProperties, [(Param::properties, given)]);
        add_profiling(&mut call);
        let flags = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;
        assert_eq!(call.get(Param::properties).numbers(), [CL_QUEUE_PROPERTIES.into(), flags]);
    }
}
