//! Stands between a driver and the program's callbacks. A callback may tell the program that a
//! transfer is over, so its data is taken first; and the calls that it makes are the program's own.

use std::sync::OnceLock;

use cltrace_proto::api::{Callback, Role};
use cltrace_proto::system::ThreadGuard;
use cltrace_proto::{Api, Call, Id, Kind, Message, Param, Value};

use super::memory::Told;
use super::objects::Objects;
use super::record::InterceptedCall;
use super::{Layer, lock, thread};

/// The driver gets this in place of the program's user data.
pub struct Registration {
    function: usize,
    user_data: usize,
    api: Api,
    call: u64,
    /// The program of `clLinkProgram`, which its callback may see before the call returns it.
    linked: OnceLock<Id>,
}

impl Registration {
    pub fn linked_program(&self, objects: &mut Objects, handle: u64) -> Id {
        if handle == 0 { Id::NULL } else { *self.linked.get_or_init(|| objects.create(Kind::Program, handle)) }
    }

    /// Records the callback, and lets `run` make calls as the program.
    fn fire(&self, object: usize, status: i32, run: impl FnOnce()) {
        let thread = thread::current();
        let _layer = thread.set_inside(true);
        thread.in_callback.set(true);
        if let Some(layer) = Layer::active() {
            layer.guarded(|| thread.running.set(self.record(layer, object as u64, status)));
        }
        let _program = thread.set_inside(false);
        run();
    }

    /// The record is over before the program's function starts, so that a replay has waited by then.
    fn record(&self, layer: &'static Layer, object: u64, status: i32) -> u64 {
        let _guard = ThreadGuard::begin();
        let is_event = self.api == Api::clSetEventCallback;
        if self.api == Api::clLinkProgram {
            // The callback may use the program, which must have its id by then.
            self.linked_program(&mut lock(&layer.objects), object);
        }
        let event = if is_event { lock(&layer.objects).id(Kind::Event, object) } else { Id::NULL };
        let arguments = [
            (Param::registered_by, Value::of_number(self.call)),
            (Param::event, Value::of_object(event)),
            (Param::execution_status, Value::of_number(status as u64)),
        ];
        let number = layer.enter_marker(thread::current(), Call::with(Api::callback, arguments));
        let mut rest = Call { status: Some(0), ..Call::default() };
        // An error callback comes from deep inside a driver, which may not be asked anything there.
        if !matches!(self.api, Api::clCreateContext | Api::clCreateContextFromType) {
            layer.collect_finished(&mut rest, if is_event { Told::Status(object, status) } else { Told::Nothing });
        }
        layer.spool.leave(number, false, &rest.encode_to_vec());
        number
    }
}

/// # Safety
/// A driver calls this once, with the registration that `wrap_callback` gave it for an event.
unsafe extern "system-unwind" fn on_event(event: usize, status: i32, registration: *mut Registration) {
    type Function = unsafe extern "system-unwind" fn(usize, i32, usize);
    // SAFETY: the driver passes the registration back, once.
    let registration = unsafe { Box::from_raw(registration) };
    // SAFETY: the program registered a function of this signature.
    let function = unsafe { std::mem::transmute::<usize, Function>(registration.function) };
    // SAFETY: this is the call that the driver would have made.
    registration.fire(event, status, || unsafe { function(event, status, registration.user_data) });
    if let Some(checkpoints) = Layer::active().and_then(|layer| layer.checkpoints.as_ref()) {
        checkpoints.gate.change_awaited_callbacks(-1);
    }
}

/// # Safety
/// The registration holds a function that takes an object and user data.
unsafe extern "system-unwind" fn on_object(object: usize, registration: &Registration) {
    type Function = unsafe extern "system-unwind" fn(usize, usize);
    // SAFETY: this is the call that the driver would have made.
    let run =
        || unsafe { std::mem::transmute::<usize, Function>(registration.function)(object, registration.user_data) };
    registration.fire(object, 0, run);
}

/// # Safety
/// As for [`on_object`], and the driver calls this only once.
unsafe extern "system-unwind" fn on_destruction(object: usize, registration: *mut Registration) {
    // SAFETY: the driver passes the registration back, once.
    unsafe { on_object(object, &Box::from_raw(registration)) }
}

/// An error callback and that of `clEnqueueSVMFree` both have three arguments before the user data.
///
/// # Safety
/// The registration holds such a function.
unsafe extern "system-unwind" fn on_other(first: usize, second: usize, third: usize, registration: &Registration) {
    type Function = unsafe extern "system-unwind" fn(usize, usize, usize, usize);
    // SAFETY: this is the call that the driver would have made.
    let run = || unsafe {
        std::mem::transmute::<usize, Function>(registration.function)(first, second, third, registration.user_data);
    };
    registration.fire(0, 0, run);
}

impl InterceptedCall<'_> {
    /// Replaces the call's callback and the user data after it, if it has one.
    pub fn wrap_callback(&mut self) {
        let Some(index) = self.api.position(Param::callback) else { return };
        if self.given[index] == 0 {
            return;
        }
        let Role::Callback(kind) = self.api.parameters()[index].role else { return };
        let function = self.given[index] as usize;
        let user_data = self.given[index + 1] as usize;
        let registration =
            Registration { function, user_data, api: self.api, call: self.number, linked: OnceLock::new() };
        let registration = Box::into_raw(Box::new(registration));
        self.driver_words[index + 1] = cltrace_driver::address(registration);
        self.driver_words[index] = cltrace_driver::address(match kind {
            Callback::Event => on_event as *const (),
            Callback::Object(Kind::Mem) => on_destruction as *const (),
            Callback::Object(_) => on_object as *const (),
            Callback::ContextError | Callback::SvmFree => on_other as *const (),
        });
        if self.api == Api::clLinkProgram {
            // SAFETY: the registration of a build is never freed, since a driver may use it for each device.
            self.early_result = Some(unsafe { &*registration });
        }
    }
}
