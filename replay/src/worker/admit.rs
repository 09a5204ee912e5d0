//! Decides whether a recorded call goes to the driver at all, and does the waiting that a callback
//! or a poll stood for.

use cltrace_driver::{address, out};
use cltrace_proto::api::Role;
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Call, Id, Kind, Param, text};

use super::player::{Player, Step};

/// Why a call is not made.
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

/// Whether a poll saw its event over.
fn saw_completion(call: &Call) -> bool {
    call.succeeded()
        && call.get(Param::value).bytes().first_chunk().is_some_and(|status| i32::from_le_bytes(*status) <= CL_COMPLETE)
}

fn asks_for_binaries(call: &Call) -> bool {
    matches!(call.int(Param::name) as u32, CL_PROGRAM_BINARY_SIZES | CL_PROGRAM_BINARIES)
}

impl Player {
    pub fn admit(&mut self, step: &mut Step) -> Result<(), Skip> {
        use Api::*;
        let call = &step.call;
        let api = step.call.api();
        if let Some(reason) = api.function().unreplayable {
            let name = text::line(call.get(Param::name).bytes());
            return refuse(&if api == unknownFunction && !name.is_empty() {
                format!("{reason}, {name}")
            } else {
                reason.into()
            });
        }
        if !call.facts().unreplayable.is_empty() {
            return refuse(&text::line(call.facts().unreplayable.as_bytes()));
        }
        match api {
            clGetPlatformIDs
            | clGetDeviceIDs
            | clRetainDevice
            | clReleaseDevice
            | clGetExtensionFunctionAddress
            | clGetExtensionFunctionAddressForPlatform
            | clUnloadCompiler => return Err(Skip::Done),
            clCreateContextFromType | clGetEventProfilingInfo if step.was_refused() => return Err(Skip::Done),
            // PoCL compiles every kernel to answer, and answers are not compared. Only a crash is worth repeating.
            clGetProgramInfo if asks_for_binaries(call) && !call.in_flight() => return Err(Skip::Done),
            clCreateSubDevices => {
                step.note("sub-devices are replayed as the whole device");
                return Err(Skip::Done);
            }
            callback => {
                if let Some(event) = self.awaited.remove(&call.int(Param::registered_by)) {
                    step.waits.push(event);
                }
                return Err(Skip::Done);
            }
            _ => {}
        }
        match self.check_objects(call) {
            // A callback may ask about an event that only its command keeps alive.
            Err(Skip::Unreplayable(_)) if api.is_query() => return Err(Skip::Done),
            checked => checked?,
        }
        if call.succeeded() && api.is_command() && !api.is_launch() {
            self.check_ranges(call)?;
        }
        let is_poll = api == clGetEventInfo && call.int(Param::name) as u32 == CL_EVENT_COMMAND_EXECUTION_STATUS;
        if is_poll && !saw_completion(call) {
            return Err(Skip::Done);
        }
        if let Some(&event) =
            (is_poll || api == clGetEventProfilingInfo).then(|| self.handles.get(&call.id(Param::event))).flatten()
        {
            // A user event needs no wait, and one that is unset would never end it.
            if self.state.event(call.id(Param::event)).is_some_and(|event| !event.queue.is_null()) {
                self.object(Kind::Event, event).wait().ok();
            }
        }
        if !self.unset_user_events.is_empty() {
            return self.admit_behind_user_event(step);
        }
        Ok(())
    }

    /// Every object must be of the parameter's kind, made by this replay, and alive.
    fn check_objects(&self, call: &Call) -> Result<(), Skip> {
        let api = call.api();
        let inputs = call.parameters().enumerate().filter(|(_, (parameter, _))| !parameter.role.is_output());
        for (index, (parameter, value)) in inputs {
            let fits = |id: Id| match parameter.role {
                Role::Handle(kind) | Role::Handles(kind) => {
                    id.is(kind) || (id.is_null() && index > 0 && api != Api::clWaitForEvents)
                }
                Role::KernelArgument => id.is(Kind::Mem) || id.is(Kind::Sampler) || id.is(Kind::Queue),
                _ => true,
            };
            let is_first_missing = index == 0 && matches!(parameter.role, Role::Handle(_)) && value.object().is_null();
            if is_first_missing || !value.objects().all(fits) {
                return refuse("it was given something that is not an object of the right kind");
            }
        }
        call.uses().try_for_each(|id| self.check_presence(api, id))
    }

    fn check_presence(&self, api: Api, id: Id) -> Result<(), Skip> {
        match self.state.object(id) {
            _ if id.is(Kind::Transfer) => Ok(()),
            _ if id.index() == 0 => refuse("it was given a handle that no call had returned"),
            _ if id.is(Kind::Platform) || id.is(Kind::Device) => Ok(()),
            Some(object) if object.references == 0 && api.reference_change() < 0 => {
                refuse(&format!("it releases {} once too often", self.state.describe(id)))
            }
            Some(object) if object.is_alive() => Ok(()),
            Some(_) => refuse(&format!("it uses {} after its release", self.state.describe(id))),
            None => Err(Skip::Missing(id)),
        }
    }

    /// A call that the recorded driver refused may be out of range, since its refusal is to be repeated.
    fn check_ranges(&self, call: &Call) -> Result<(), Skip> {
        for (name, side) in [("mem", ""), ("source", "source_"), ("destination", "destination_")] {
            let Some(mem) = self.state.mem(call.id(name)) else { continue };
            let is_inside = match mem.image {
                // Drivers disagree on these limits, which is a finding; but cltrace itself touches a mapping.
                Some(_) if call.api() != Api::clEnqueueMapImage => true,
                Some(image) => image.desc.contains(call.get(Param::origin).numbers(), call.get(Param::region).triple()),
                None => self.state.extent(call, call.id(name), side).is_some_and(|rect| rect.end() <= mem.size),
            };
            if !is_inside {
                return refuse(&format!("it reaches past the end of {}", self.state.describe(call.id(name))));
            }
        }
        Ok(())
    }

    fn admit_behind_user_event(&mut self, step: &mut Step) -> Result<(), Skip> {
        let call = &step.call;
        if call.blocks() && call.in_flight() {
            return refuse("the program ended while it waited, perhaps for a user event that was never set");
        }
        step.is_split = call.blocks() && call.overlap > 0;
        // Oclgrind runs a queue when it is flushed or released, and spins there until the event is set.
        let runs_queue = matches!(call.api(), Api::clFlush | Api::clReleaseCommandQueue);
        if runs_queue && self.stage.profile.is_oclgrind() {
            self.deferred.extend(self.handles.get(&call.id(Param::queue)).map(|&queue| (call.api(), queue)));
            return Err(Skip::Done);
        }
        Ok(())
    }

    /// Notes the events that `clWaitForEvents` or `clFinish` is to wait for at its return.
    pub fn put_off_wait(&mut self, step: &mut Step) -> u64 {
        if step.call.api() == Api::clWaitForEvents {
            let events =
                step.call.uses().filter_map(|id| self.handles.get(&id)).map(|&event| self.object(Kind::Event, event));
            step.waits.extend(events.filter(|event| event.retain().is_ok()));
            return 0;
        }
        let mut marker = 0usize;
        let words = [step.words[0], 0, address(std::ptr::null::<usize>()), out(&mut marker)];
        // SAFETY: a live queue, an empty wait list, and a place for the event.
        let marked = unsafe { self.stage.functions.try_call(Api::clEnqueueMarkerWithWaitList, &words) };
        step.waits.extend(marked.ok().map(|()| self.object(Kind::Event, marker as u64)));
        marked.err().unwrap_or(CL_SUCCESS) as u64
    }

    pub fn user_event_set(&mut self, event: Id) {
        self.unset_user_events.remove(&event);
        if self.unset_user_events.is_empty() {
            for (api, queue) in std::mem::take(&mut self.deferred) {
                // SAFETY: the queue's releases were held back with its flushes, in order.
                unsafe { self.stage.functions.call(api, &[queue]) };
            }
        }
    }
}
