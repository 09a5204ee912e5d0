//! Decides whether a recorded call goes to the driver at all, and does the waiting that a callback
//! or a poll stood for.

use cltrace_driver::out;
use cltrace_proto::api::Role;
use cltrace_proto::cl::*;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param};

use super::player::{Player, Step};

/// Why a call is not made.
#[derive(Debug, PartialEq)]
pub enum Skip {
    /// There is nothing to do: the recorded result stands.
    Done,
    Unreplayable(String),
    /// An earlier call failed to create this object.
    Missing(Id),
    /// The driver lacks the function.
    Unavailable,
}

pub fn refuse<T>(reason: &str) -> Result<T, Skip> {
    Err(Skip::Unreplayable(reason.into()))
}

impl Player {
    pub fn admit(&mut self, step: &mut Step) -> Result<(), Skip> {
        let call = &step.call;
        match call.api() {
            Api::clCreateSubDevices | Api::clCreateSubDevicesEXT if call.facts().unreplayable.is_empty() => {
                step.note("sub-devices are replayed as the whole device");
                return Err(Skip::Done);
            }
            Api::clUpdateMutableCommandsKHR if call.failed() => {
                step.note("an update of mutable commands that was refused is not tried again");
                return Err(Skip::Done);
            }
            Api::callback => step.waits.extend(self.awaited.remove(&call.int(Param::registered_by))),
            _ => {}
        }
        // A release that pairs with a refused retain has no reference to give up.
        if call.api().reference_change() < 0
            && let Some(index) = self.refused_retains.iter().position(|&id| call.uses().any(|used| used == id))
        {
            return Err(Skip::Missing(self.refused_retains.swap_remove(index)));
        }
        check(call, &self.state)?;
        if call.api().is_launch()
            && let Some(&lacked) = self.lacking.get(&call.id(Param::kernel))
        {
            return Err(Skip::Missing(lacked));
        }
        // The program saw this event complete, so the answer and the later calls may count on that.
        if is_poll(call) || call.api() == Api::clGetEventProfilingInfo {
            self.wait_for_command(call.id(Param::event));
        }
        if !self.unset_user_events.is_empty() {
            return self.admit_behind_user_event(step);
        }
        Ok(())
    }

    fn wait_for_command(&self, id: Id) {
        // A user event needs no wait, and one that is unset would never end it.
        let is_command = self.state.event(id).is_some_and(|event| !event.queue.is_null());
        if is_command && let Some(event) = self.live_object(id) {
            event.wait().ok();
        }
    }

    fn admit_behind_user_event(&mut self, step: &mut Step) -> Result<(), Skip> {
        let call = &step.call;
        if call.blocks() && call.in_flight() {
            return refuse("the program ended while it waited, perhaps for a user event that was never set");
        }
        step.is_split = call.blocks() && call.overlap > 0;
        // Oclgrind runs a queue when it is flushed or released, and spins there until the event is set.
        let runs_queue = matches!(call.api(), Api::clFlush | Api::clReleaseCommandQueue);
        if runs_queue && self.device.profile.is_oclgrind() {
            if let Some(&queue) = self.handles.get(&call.id(Param::queue)) {
                self.deferred.push((call.api(), queue));
            }
            return Err(Skip::Done);
        }
        Ok(())
    }

    /// Notes the events that `clWaitForEvents` or `clFinish` is to wait for at its return. Returns a status.
    pub fn put_off_wait(&mut self, step: &mut Step) -> i32 {
        if step.call.api() == Api::clWaitForEvents {
            for id in step.call.uses() {
                if let Some(event) = self.live_object(id)
                    && event.retain().is_ok()
                {
                    step.waits.push(event);
                }
            }
            return CL_SUCCESS;
        }
        let mut marker = 0usize;
        let words = [step.words[0], 0, 0, out(&mut marker)];
        // SAFETY: a live queue, an empty wait list, and a place for the event.
        if let Err(status) = unsafe { self.device.functions.try_call(Api::clEnqueueMarkerWithWaitList, &words) } {
            return status;
        }
        // SAFETY: the driver has just returned the event.
        step.waits.push(unsafe { self.object(Kind::Event, marker as u64) });
        CL_SUCCESS
    }

    pub fn user_event_set(&mut self, event: Id) {
        self.unset_user_events.remove(&event);
        if self.unset_user_events.is_empty() {
            for (api, queue) in std::mem::take(&mut self.deferred) {
                // SAFETY: the queue's releases were held back with its flushes, in order.
                unsafe { self.device.functions.call(api, &[queue]) };
            }
        }
    }
}

/// Whether the call is worth making, and safe to make with the objects that this replay has.
fn check(call: &Call, state: &State) -> Result<(), Skip> {
    let api = call.api();
    if let Some(reason) = call.unreplayable_reason() {
        return Err(Skip::Unreplayable(reason));
    }
    if is_left_out(call) {
        return Err(Skip::Done);
    }
    match check_objects(call, state) {
        // A callback may ask about an event that only its command keeps alive.
        Err(Skip::Unreplayable(_)) if api.is_query() => return Err(Skip::Done),
        checked => checked?,
    }
    // A call that the recorded driver refused may be out of range, since its refusal is to be repeated.
    if call.succeeded() && api.is_command() && !api.is_launch() {
        check_ranges(call, state)?;
    }
    if is_poll(call) && !saw_completion(call) {
        return Err(Skip::Done);
    }
    Ok(())
}

/// Whether making the call again would show nothing.
fn is_left_out(call: &Call) -> bool {
    use Api::*;
    match call.api() {
        // The worker has chosen its one device, and has looked up the functions, before the replay begins.
        clGetPlatformIDs
        | clGetDeviceIDs
        | clRetainDevice
        | clReleaseDevice
        | clRetainDeviceEXT
        | clReleaseDeviceEXT
        | clGetExtensionFunctionAddress
        | clGetExtensionFunctionAddressForPlatform => true,
        clUnloadCompiler | callback => true,
        // The records that follow it make its changes.
        clUpdateMutableCommandsKHR => true,
        clCreateContextFromType | clGetEventProfilingInfo => call.failed(),
        // PoCL compiles every kernel to answer, and answers are not compared. Only a crash is worth repeating.
        clGetProgramInfo => {
            let asks_for_binaries =
                matches!(call.int(Param::name) as u32, CL_PROGRAM_BINARY_SIZES | CL_PROGRAM_BINARIES);
            asks_for_binaries && !call.in_flight()
        }
        _ => false,
    }
}

fn is_poll(call: &Call) -> bool {
    call.api() == Api::clGetEventInfo && call.int(Param::name) as u32 == CL_EVENT_COMMAND_EXECUTION_STATUS
}

/// Whether a poll saw its event over.
fn saw_completion(call: &Call) -> bool {
    let Some(status) = call.get(Param::value).bytes().first_chunk() else { return false };
    call.succeeded() && i32::from_le_bytes(*status) <= CL_COMPLETE
}

/// Every object must be of the parameter's kind, made by this replay, and alive.
fn check_objects(call: &Call, state: &State) -> Result<(), Skip> {
    let api = call.api();
    for (index, (parameter, value)) in call.parameters().enumerate() {
        // Drivers check later handles for NULL, but the first one is followed to find the driver.
        let may_be_null = index > 0 && api != Api::clWaitForEvents;
        let fits = |id: Id| match parameter.role {
            Role::Handle(kind) | Role::Handles(kind) => id.is(kind) || (id.is_null() && may_be_null),
            Role::KernelArgument => id.is(Kind::Mem) || id.is(Kind::Sampler) || id.is(Kind::Queue),
            _ => true,
        };
        let is_first_missing = index == 0 && matches!(parameter.role, Role::Handle(_)) && value.object().is_null();
        if is_first_missing || !value.objects().all(fits) {
            return refuse("it was given something that is not an object of the right kind");
        }
    }
    call.uses().try_for_each(|id| check_alive(api, id, state))
}

fn check_alive(api: Api, id: Id, state: &State) -> Result<(), Skip> {
    if id.is(Kind::Transfer) {
        return Ok(());
    }
    if id.index() == 0 {
        return refuse("it was given a handle that no call had returned");
    }
    if id.is(Kind::Platform) || id.is(Kind::Device) {
        return Ok(());
    }
    let Some(object) = state.object(id) else { return Err(Skip::Missing(id)) };
    if object.references == 0 && api.reference_change() < 0 {
        return refuse(&format!("it releases {} once too often", state.describe(id)));
    }
    if !object.is_alive() {
        return refuse(&format!("it uses {} after its release", state.describe(id)));
    }
    Ok(())
}

fn check_ranges(call: &Call, state: &State) -> Result<(), Skip> {
    for param in [Param::mem, Param::source, Param::destination] {
        let id = call.id(param);
        let Some(mem) = state.mem(id) else { continue };
        let is_inside = match mem.image {
            // Drivers disagree on these limits, which is a finding; but cltrace itself touches a mapping.
            Some(_) if call.api() != Api::clEnqueueMapImage => true,
            Some(image) => image.desc.contains(call.get(Param::origin).numbers(), call.get(Param::region).triple()),
            None => state.extent_of(call, param).is_some_and(|rect| rect.end() <= mem.size),
        };
        if !is_inside {
            return refuse(&format!("it reaches past the end of {}", state.describe(id)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cltrace_proto::Value;

    use super::*;

    const QUEUE: Id = Id::new(Kind::Queue, 1);
    const BUFFER: Id = Id::new(Kind::Mem, 1);
    const EVENT: Id = Id::new(Kind::Event, 1);

    /// A queue, an event, and a buffer of 64 bytes.
    fn state() -> State {
        let mut state = State::default();
        state.apply(&Call { result: QUEUE.0, ..Call::new(Api::clCreateCommandQueue, []) });
        state.apply(&Call { result: EVENT.0, ..Call::new(Api::clCreateUserEvent, []) });
        state.apply(&Call {
            result: BUFFER.0,
            ..Call::with(Api::clCreateBuffer, [(Param::size, Value::of_number(64))])
        });
        state
    }

    fn read(mem: Id, size: u64) -> Call {
        let arguments = [
            (Param::queue, Value::of_object(QUEUE)),
            (Param::mem, Value::of_object(mem)),
            (Param::size, Value::of_number(size)),
        ];
        Call::with(Api::clEnqueueReadBuffer, arguments)
    }

    #[test]
    fn a_read_past_the_end_is_made_only_to_repeat_its_refusal() {
        assert_eq!(check(&read(BUFFER, 64), &state()), Ok(()));
        assert_eq!(check(&read(BUFFER, 65), &state()), refuse("it reaches past the end of buffer 1"));
        let refused = Call { status: Some(CL_INVALID_VALUE), ..read(BUFFER, 65) };
        assert_eq!(check(&refused, &state()), Ok(()));
    }

    #[test]
    fn an_object_must_be_of_the_right_kind_and_made_by_this_replay() {
        let wrong_kind = refuse("it was given something that is not an object of the right kind");
        assert_eq!(check(&read(EVENT, 4), &state()), wrong_kind);
        assert_eq!(check(&Call::new(Api::clFinish, []), &state()), wrong_kind);
        let never_made = Id::new(Kind::Mem, 2);
        assert_eq!(check(&read(never_made, 4), &state()), Err(Skip::Missing(never_made)));
        let invalid = Id::new(Kind::Mem, 0);
        assert_eq!(check(&read(invalid, 4), &state()), refuse("it was given a handle that no call had returned"));
    }

    #[test]
    fn a_released_object_never_reaches_the_driver() {
        let mut state = state();
        let release = Call::with(Api::clReleaseMemObject, [(Param::mem, Value::of_object(BUFFER))]);
        state.apply(&release);
        assert_eq!(check(&release, &state), refuse("it releases buffer 1 once too often"));
        assert_eq!(check(&read(BUFFER, 4), &state), refuse("it uses buffer 1 after its release"));
        assert_eq!(check(&release.through(Api::clGetMemObjectInfo), &state), Err(Skip::Done));
    }

    #[test]
    fn only_the_poll_that_saw_the_end_is_made() {
        let poll = |answer: i32| {
            let arguments = [
                (Param::event, Value::of_object(EVENT)),
                (Param::name, Value::of_number(CL_EVENT_COMMAND_EXECUTION_STATUS.into())),
                (Param::value, Value::of_bytes(answer.to_le_bytes())),
            ];
            check(&Call::with(Api::clGetEventInfo, arguments), &state())
        };
        assert_eq!(poll(CL_RUNNING), Err(Skip::Done));
        assert_eq!(poll(CL_COMPLETE), Ok(()));
        assert_eq!(poll(CL_OUT_OF_RESOURCES), Ok(()));
    }
}
