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
use super::drivers::Adopted;
use super::thread::{self, Thread};
use super::{Layer, callbacks, extensions, lock, memory, outputs};

/// One call on its way.
pub struct Passage<'a> {
    pub layer: &'static Layer,
    pub driver: &'static Adopted,
    pub api: Api,
    /// As the program passed them, and as the driver gets them.
    pub given: &'a Words,
    pub words: Words,
    pub number: u64,
    pub status: i32,
    pub returned: u64,
    /// Where the driver writes what the program did not ask for.
    pub private: outputs::Private,
    /// Set where a callback may have met the result before the call returned it.
    pub early_result: Option<&'static callbacks::Registration>,
}

/// What only the calls that are decoded have.
pub struct Detail {
    pub call: Call,
    /// The part of the call that is recorded at its return.
    pub rest: Call,
    pub memory: memory::Plan,
}

/// # Safety
/// `given` are the arguments of a call that the program made.
#[inline(always)]
pub unsafe fn intercept(driver: &'static Adopted, api: Api, given: &Words) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        // Word 2 is the argument's size, and word 8 the place for the launch's event.
        match api {
            Api::clSetKernelArg if given[2] <= 4096 => bare::<{ Api::clSetKernelArg as u32 }>(driver, given),
            Api::clEnqueueNDRangeKernel if given[8] == 0 => {
                bare::<{ Api::clEnqueueNDRangeKernel as u32 }>(driver, given)
            }
            _ => in_full(driver, api, given),
        }
    }
}

/// The most frequent calls, where they are small and give nothing but a status. It is compiled for each
/// function, which leaves nothing to look up in the table.
///
/// # Safety
/// As for [`intercept`].
#[inline(never)]
unsafe fn bare<const FUNCTION: u32>(driver: &'static Adopted, given: &Words) -> u64 {
    let api = Api::from_id(FUNCTION);
    let thread = thread::current();
    let is_fit = |layer: &&Layer| !thread.is_inside() && !layer.settings.sync && layer.is_plain(api, given);
    // SAFETY: the caller's promise.
    let Some(layer) = Layer::active().filter(is_fit) else { return unsafe { in_full(driver, api, given) } };
    let _inside = thread.set_inside(true);
    let enter = |encoder: &mut CallEncoder| {
        let api = Api::from_id(FUNCTION);
        encoder.begin_entry(api, thread.number(), thread.running.get());
        Arguments { api, given }.encode(encoder, &mut lock(&layer.objects));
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
unsafe fn in_full(driver: &'static Adopted, api: Api, given: &Words) -> u64 {
    let thread = thread::current();
    let Some(layer) = Layer::active().filter(|_| !thread.is_inside()) else {
        if matches!(api.function().origin, Origin::Core(since) if since > Version(1, 2))
            && api != Api::clSetKernelArgSVMPointer
        {
            driver.restore_slot_if_circular(api);
        }
        // SAFETY: the caller's promise.
        return unsafe { driver.functions.call(api, given) };
    };
    let _inside = thread.set_inside(true);
    let words = *given;
    let private = outputs::Private::default();
    let mut passage =
        Passage { layer, driver, api, given, words, number: 0, status: 0, returned: 0, private, early_result: None };
    let Some(mut detail) = layer.guarded(|| passage.enter(thread)) else {
        // SAFETY: the caller's promise.
        return unsafe { driver.functions.call(api, given) };
    };
    thread.running.set(passage.number);
    if !detail.as_ref().is_some_and(|detail| passage.refuses_binary(&detail.call)) {
        // SAFETY: the program's arguments, with some outputs and callbacks replaced by the layer's own.
        passage.returned = unsafe { driver.functions.call(api, &passage.words) };
    }
    layer.guarded(|| passage.leave(thread, detail.as_deref_mut()));
    passage.returned
}

impl Layer {
    /// Whether the call is of no concern to anything but the trace.
    #[inline(always)]
    fn is_plain(&self, api: Api, given: &Words) -> bool {
        use Api::*;
        let hints = &self.hints;
        match api {
            clSetKernelArg | clRetainEvent | clReleaseEvent | clGetEventProfilingInfo | clFlush => true,
            clEnqueueNDRangeKernel | clEnqueueTask => !hints.has_regions() && !self.settings.snapshots,
            clFinish | clWaitForEvents | clGetEventInfo => !hints.has_pending(),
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
    for name in ["pattern", "color", "byte"] {
        if !call.get(name).is_null() {
            call.set(name, Value::OPAQUE);
        }
    }
}

impl Passage<'_> {
    /// The argument of that name, as the program passed it; 0 where there is none.
    pub fn word(&self, param: Param) -> u64 {
        Arguments { api: self.api, given: self.given }.word(param)
    }

    pub fn functions(&self) -> &'static Functions {
        &self.driver.functions
    }

    /// An object that this successful call was given or has made.
    pub fn object(&self, kind: Kind, handle: u64) -> Object<'static> {
        // SAFETY: the driver has just accepted or returned it, and the program cannot release it yet.
        unsafe { self.functions().object(kind, handle) }
    }

    #[inline]
    fn enter(&mut self, thread: &Thread) -> Option<Box<Detail>> {
        let detail = thread.with_encoder(|encoder| {
            encoder.begin_entry(self.api, thread.number(), thread.running.get());
            Arguments { api: self.api, given: self.given }.encode(encoder, &mut lock(&self.layer.objects));
            if self.layer.is_plain(self.api, self.given) && encoder.as_bytes().len() < MAX_RECORD_BYTES / 2 {
                self.number = self.layer.spool.enter(self.api, thread.number(), encoder.as_bytes());
                return None;
            }
            Some(self.enter_in_detail(encoder))
        });
        if self.layer.settings.sync
            && (self.api.is_launch() || self.api.is_build() || self.api == Api::clEnqueueCommandBufferKHR)
        {
            self.layer.spool.sync();
        }
        self.supply_outputs();
        detail
    }

    fn enter_in_detail(&mut self, encoder: &CallEncoder) -> Box<Detail> {
        let _guard = ThreadGuard::begin();
        let mut call = Call::decode(encoder.as_bytes()).unwrap_or_default();
        if self.layer.settings.contents == Contents::None {
            leave_out_fill_value(&mut call);
        }
        self.add_entry_facts(&mut call);
        let memory = self.plan_memory(&mut call);
        if call.encoded_len() > MAX_RECORD_BYTES / 4 * 3 {
            let large = call.arguments.iter_mut().filter(|value| value.encoded_len() > 1 << 20);
            large.for_each(|value| *value = Value::OPAQUE);
            call.facts = None;
            call.facts_mut().unreplayable = "its source or binary is over the limit of 36 MiB".into();
        }
        self.number = self.layer.spool.enter(self.api, call.thread, &call.encode_to_vec());
        call.number = self.number;
        self.wrap_callback();
        if let Some(index) =
            self.api.position(Param::event).filter(|&index| memory.needs_event && self.given[index] == 0)
        {
            self.words[index] = out(&mut self.private.event);
        }
        Box::new(Detail { call, rest: Call::default(), memory })
    }

    #[inline]
    fn leave(&mut self, thread: &Thread, detail: Option<&mut Detail>) {
        self.find_status();
        thread.with_encoder(|encoder| {
            self.encode_outputs(encoder);
            if let Some(detail) = detail {
                self.leave_in_detail(encoder, detail);
            }
            self.layer.spool.leave(self.number, self.status != CL_SUCCESS, encoder.as_bytes());
        });
    }

    fn leave_in_detail(&mut self, encoder: &mut CallEncoder, detail: &mut Detail) {
        let _guard = ThreadGuard::begin();
        detail.call.merge(encoder.as_bytes()).ok();
        detail.call.settle_outputs();
        self.add_return_facts(detail);
        if let Some(facts) = &detail.rest.facts {
            detail.call.facts_mut().merge(&facts.encode_to_vec()[..]).ok();
        }
        // Events are released on the plain path, which the state never sees.
        detail.call.set(Param::event, Value::NULL);
        if !cltrace_proto::Id(detail.call.result).is(Kind::Event) {
            lock(&self.layer.objects).state.apply(&detail.call);
        }
        self.follow_memory(detail);
        encoder.merge(&detail.rest);
        if self.api.function().returns == Role::Address {
            self.returned = extensions::wrap(self, detail.call.get(Param::name).bytes());
        }
        let reasons = [
            self.api.function().unreplayable,
            Some(&detail.call.facts().unreplayable),
            Some(&detail.rest.facts().unreplayable),
        ];
        if let Some(reason) =
            reasons.into_iter().flatten().find(|reason| !reason.is_empty()).filter(|_| self.status == CL_SUCCESS)
        {
            self.layer.remark(format!("{} cannot be replayed: {reason}", self.api.name()), true);
        }
    }
}
