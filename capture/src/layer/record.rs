//! The path of every call: record its entry, pass it to the driver, record its return.
//!
//! Most calls are encoded straight into the spool. Those that create objects or move memory are
//! also decoded into a `Call`, which the other modules read and add to.

use cltrace_driver::{Functions, Object, Words, out};
use cltrace_proto::api::{Origin, Role};
use cltrace_proto::cl::*;
use cltrace_proto::schema::Contents;
use cltrace_proto::spool::CallEncoder;
use cltrace_proto::system::ThreadGuard;
use cltrace_proto::{Api, Call, Kind, MAX_RECORD_BYTES, Message, Param, Value, Version};

use super::arguments::Arguments;
use super::drivers::HookedDriver;
use super::thread::{self, Thread};
use super::{Layer, callbacks, extensions, lock, memory, outputs};

/// A call of the program, from its entry to its return. Its words are arguments that the driver may be given.
pub struct InterceptedCall<'a> {
    pub layer: &'static Layer,
    pub driver: &'static HookedDriver,
    pub api: Api,
    /// The arguments as the program passed them.
    pub given: &'a Words,
    /// The arguments that the driver gets, with some outputs and callbacks replaced by the layer's own.
    pub driver_words: Words,
    pub number: u64,
    pub status: i32,
    pub returned: u64,
    /// Where the driver writes what the program did not ask for.
    pub private: outputs::PrivateOutputs,
    /// Set where a callback may have met the result before the call returned it.
    pub early_result: Option<&'static callbacks::Registration>,
}

/// What only the calls that are decoded have.
pub struct DecodedCall {
    pub call: Call,
    /// The part of the call that is recorded at its return.
    pub rest: Call,
    pub memory: memory::Plan,
}

/// # Safety
/// `given` are the arguments of a call that the program made.
#[inline(always)]
pub unsafe fn intercept(driver: &'static HookedDriver, api: Api, given: &Words) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        // Word 2 is the argument's size, and word 8 the place for the launch's event.
        match api {
            Api::clSetKernelArg if given[2] <= 4096 => fast_path::<{ Api::clSetKernelArg as u32 }>(driver, given),
            Api::clEnqueueNDRangeKernel if given[8] == 0 => {
                fast_path::<{ Api::clEnqueueNDRangeKernel as u32 }>(driver, given)
            }
            _ => general_path(driver, api, given),
        }
    }
}

/// The most frequent calls, where they are small and give nothing but a status. It is compiled for each
/// function, which leaves nothing to look up in the table.
///
/// # Safety
/// As for [`intercept`].
#[inline(never)]
unsafe fn fast_path<const FUNCTION: u32>(driver: &'static HookedDriver, given: &Words) -> u64 {
    let api = Api::from_id(FUNCTION);
    let thread = thread::current();
    let layer = match Layer::active() {
        Some(layer) if !thread.is_inside() && !layer.has_no_fast_path && layer.needs_no_decoding(api, given) => layer,
        // SAFETY: the caller's promise.
        _ => return unsafe { general_path(driver, api, given) },
    };
    let _inside = thread.set_inside(true);
    let enter = |encoder: &mut CallEncoder| {
        let api = Api::from_id(FUNCTION);
        encoder.begin_entry(api, thread.number(), thread.running.get());
        // SAFETY: the caller's promise.
        unsafe { Arguments::new(api, given) }.encode(encoder, &mut lock(&layer.objects));
        layer.spool.enter(api, thread.number(), encoder.as_bytes())
    };
    let number = layer.guarded(|| thread.with_encoder(enter)).unwrap_or(0);
    thread.running.set(number);
    // SAFETY: the caller's promise.
    let status = unsafe { driver.functions.call(api, given) };
    layer.guarded(|| layer.spool.leave_with_status(number, status as i32));
    status
}

/// # Safety
/// As for [`intercept`].
#[inline(never)]
unsafe fn general_path(driver: &'static HookedDriver, api: Api, given: &Words) -> u64 {
    let thread = thread::current();
    let layer = match Layer::active() {
        Some(layer) if !thread.is_inside() => layer,
        // SAFETY: the caller's promise.
        _ => return unsafe { pass_unrecorded(driver, api, given) },
    };
    let _inside = thread.set_inside(true);
    let _running = layer.checkpoints.as_ref().map(|checkpoints| checkpoints.before_call(layer, thread, api));
    let mut intercepted = InterceptedCall {
        layer,
        driver,
        api,
        given,
        driver_words: *given,
        number: 0,
        status: 0,
        returned: 0,
        private: outputs::PrivateOutputs::default(),
        early_result: None,
    };
    let Some(mut decoded) = layer.guarded(|| intercepted.enter(thread)) else {
        // SAFETY: the caller's promise.
        return unsafe { driver.functions.call(api, given) };
    };
    thread.running.set(intercepted.number);
    let is_refused = decoded.as_ref().is_some_and(|decoded| intercepted.refuse_unknown_binary(&decoded.call));
    if !is_refused {
        // SAFETY: the program's arguments, with some outputs and callbacks replaced by the layer's own.
        intercepted.returned = unsafe { driver.functions.call(api, &intercepted.driver_words) };
    }
    layer.guarded(|| intercepted.leave(thread, decoded.as_deref_mut()));
    intercepted.returned
}

/// For a call that a driver makes itself, or that comes when nothing is recorded.
///
/// # Safety
/// As for [`intercept`].
#[inline(always)]
unsafe fn pass_unrecorded(driver: &HookedDriver, api: Api, given: &Words) -> u64 {
    let is_after_1_2 = matches!(api.function().origin, Origin::Core(since) if since > Version(1, 2));
    if is_after_1_2 && api != Api::clSetKernelArgSVMPointer {
        driver.restore_slot_if_circular(api);
    }
    // SAFETY: the caller's promise.
    unsafe { driver.functions.call(api, given) }
}

impl Layer {
    /// Whether the call only has to be written down, as it makes no object and moves no memory.
    #[inline(always)]
    fn needs_no_decoding(&self, api: Api, given: &Words) -> bool {
        use Api::*;
        let flags = &self.memory_flags;
        match api {
            clSetKernelArg | clRetainEvent | clReleaseEvent | clGetEventProfilingInfo | clFlush => true,
            clEnqueueNDRangeKernel | clEnqueueTask => !flags.has_regions() && !self.settings.snapshots,
            clFinish | clWaitForEvents | clGetEventInfo => !flags.has_pending(),
            clGetProgramInfo => given[1] as u32 != CL_PROGRAM_BINARIES,
            clGetDeviceIDs | clGetExtensionFunctionAddress | clGetExtensionFunctionAddressForPlatform => false,
            other => other.is_query(),
        }
    }

    /// Records the entry of a call that the layer has made up.
    pub(super) fn enter_marker(&self, thread: &Thread, call: Call) -> u64 {
        let call = Call { thread: thread.number(), parent: thread.running.get(), status: None, ..call };
        self.spool.enter(call.api(), call.thread, &call.encode_to_vec())
    }
}

/// What a fill writes is contents, though the call has it as an argument.
fn leave_out_fill_value(call: &mut Call) {
    for param in [Param::pattern, Param::color, Param::byte] {
        if !call.get(param).is_null() {
            call.set(param, Value::OPAQUE);
        }
    }
}

/// Keeps a call within the size of a record. Such a call cannot be replayed.
fn leave_out_large_arguments(call: &mut Call) {
    for value in &mut call.arguments {
        if value.encoded_len() > 1 << 20 {
            *value = Value::OPAQUE;
        }
    }
    call.facts = None;
    call.facts_mut().unreplayable = "its source or binary is over the limit of 36 MiB".into();
}

impl InterceptedCall<'_> {
    #[inline(always)]
    fn arguments(&self) -> Arguments<'_> {
        // SAFETY: these are the arguments of a call that the program made, and that has not returned.
        unsafe { Arguments::new(self.api, self.given) }
    }

    /// The argument of that name, as the program passed it; 0 where there is none.
    pub fn word(&self, param: Param) -> u64 {
        self.arguments().word(param)
    }

    pub fn functions(&self) -> &'static Functions {
        &self.driver.functions
    }

    /// An object that the call was given. Ask it nothing unless the driver has accepted it.
    pub fn argument_object(&self, kind: Kind, param: Param) -> Object<'static> {
        // SAFETY: the driver has just accepted it, and the program cannot release it before the call returns.
        unsafe { self.functions().object(kind, self.word(param)) }
    }

    /// The object that the call has made.
    pub fn returned_object(&self, kind: Kind) -> Object<'static> {
        // SAFETY: the driver has just returned it, and the program does not have it yet.
        unsafe { self.functions().object(kind, self.returned) }
    }

    #[inline]
    fn enter(&mut self, thread: &Thread) -> Option<Box<DecodedCall>> {
        let decoded = thread.with_encoder(|encoder| {
            encoder.begin_entry(self.api, thread.number(), thread.running.get());
            if !self.api.is_query() {
                self.add_stack(encoder);
            }
            self.arguments().encode(encoder, &mut lock(&self.layer.objects));
            if self.layer.needs_no_decoding(self.api, self.given) && encoder.as_bytes().len() < MAX_RECORD_BYTES / 2 {
                self.number = self.layer.spool.enter(self.api, thread.number(), encoder.as_bytes());
                return None;
            }
            Some(self.enter_decoded(encoder))
        });
        if self.layer.settings.sync
            && (self.api.is_launch() || self.api.is_build() || self.api == Api::clEnqueueCommandBufferKHR)
        {
            self.layer.spool.sync();
        }
        self.supply_outputs();
        decoded
    }

    #[inline]
    fn add_stack(&self, encoder: &mut CallEncoder) {
        if let Some(stacks) = &self.layer.stacks {
            encoder.merge(&Call { stack: stacks.current(self.layer), ..Call::default() });
        }
    }

    fn enter_decoded(&mut self, encoder: &CallEncoder) -> Box<DecodedCall> {
        let _guard = ThreadGuard::begin();
        let mut call = Call::decode(encoder.as_bytes()).unwrap_or_default();
        if self.layer.settings.contents == Contents::None {
            leave_out_fill_value(&mut call);
        }
        self.add_entry_facts(&mut call);
        let memory = self.plan_memory(&mut call);
        if call.encoded_len() > MAX_RECORD_BYTES / 4 * 3 {
            leave_out_large_arguments(&mut call);
        }
        self.number = self.layer.spool.enter(self.api, call.thread, &call.encode_to_vec());
        call.number = self.number;
        self.wrap_callback();
        if memory.needs_event
            && let Some(index) = self.api.position(Param::event)
            && self.given[index] == 0
        {
            self.driver_words[index] = out(&mut self.private.event);
        }
        Box::new(DecodedCall { call, rest: Call::default(), memory })
    }

    #[inline]
    fn leave(&mut self, thread: &Thread, decoded: Option<&mut DecodedCall>) {
        self.find_status();
        thread.with_encoder(|encoder| {
            self.encode_outputs(encoder);
            if self.api.is_query() && self.status != CL_SUCCESS {
                self.add_stack(encoder);
            }
            if let Some(decoded) = decoded {
                self.leave_decoded(encoder, decoded);
            }
            self.layer.spool.leave(self.number, self.status != CL_SUCCESS, encoder.as_bytes());
        });
        if self.api == Api::clUpdateMutableCommandsKHR && self.status == CL_SUCCESS {
            let _guard = ThreadGuard::begin();
            self.record_updates(thread);
        }
    }

    fn leave_decoded(&mut self, encoder: &mut CallEncoder, decoded: &mut DecodedCall) {
        let _guard = ThreadGuard::begin();
        decoded.call.merge(encoder.as_bytes()).ok();
        decoded.call.settle_outputs();
        self.add_return_facts(decoded);
        if let Some(facts) = &decoded.rest.facts {
            decoded.call.facts_mut().merge(&facts.encode_to_vec()[..]).ok();
        }
        // The state must not hold events: their releases are not decoded, so it would never drop them.
        decoded.call.set(Param::event, Value::NULL);
        if !cltrace_proto::Id(decoded.call.result).is(Kind::Event) {
            lock(&self.layer.objects).state.apply(&decoded.call);
        }
        self.follow_memory(decoded);
        if let Some(checkpoints) = &self.layer.checkpoints {
            checkpoints.after_call(self, &decoded.call);
        }
        encoder.merge(&decoded.rest);
        if self.api.function().returns == Role::Address {
            self.returned = extensions::wrap(self, decoded.call.get(Param::name).bytes());
        }
        let reasons = [
            self.api.function().unreplayable.unwrap_or_default(),
            &decoded.call.facts().unreplayable,
            &decoded.rest.facts().unreplayable,
        ];
        if self.status == CL_SUCCESS
            && let Some(reason) = reasons.iter().find(|reason| !reason.is_empty())
        {
            self.layer.remark(format!("{} cannot be replayed: {reason}", self.api.name()), true);
        }
    }
}
