//! Reads what a call returned and wrote. After a failure its outputs are junk, and are left alone.

use cltrace_driver::{Object, out};
use cltrace_proto::api::Role;
use cltrace_proto::cl::*;
use cltrace_proto::spool::CallEncoder;
use cltrace_proto::{Api, Id, Kind, Param, Value};

use super::arguments::{bytes, numbers, words};
use super::lock;
use super::objects::Objects;
use super::record::InterceptedCall;

/// Longer answers are sources and logs, which the trace has anyway.
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// Outputs that the layer needs although the program passed NULL for them.
#[derive(Default)]
pub struct PrivateOutputs {
    pub status: i32,
    size: usize,
    count: u32,
    pub event: usize,
}

impl InterceptedCall<'_> {
    #[inline]
    pub fn supply_outputs(&mut self) {
        let parameters = self.api.parameters();
        let Some(last) = parameters.len().checked_sub(1) else { return };
        if self.given[last] != 0 {
            return;
        }
        // With no place for the answer either, NULL is an error that the driver should report.
        let has_answer = last > 0 && parameters[last - 1].length.is_some() && self.given[last - 1] != 0;
        self.driver_words[last] = match parameters[last].role {
            Role::OutStatus => out(&mut self.private.status),
            Role::OutSize if has_answer => out(&mut self.private.size),
            Role::OutUint if has_answer => out(&mut self.private.count),
            // A command's last parameter is its event, which the layer may already have asked for.
            _ => return,
        };
    }

    /// What the driver wrote through the last parameter.
    fn last_output(&self, width: usize) -> Option<u64> {
        let last = self.api.parameters().len().checked_sub(1)?;
        // SAFETY: the driver got this address as the place for a number of that width.
        unsafe { numbers(self.driver_words[last], 1, width) }?.pop()
    }

    #[inline]
    pub fn find_status(&mut self) {
        self.status = match self.api.function().returns {
            Role::Status => self.returned as i32,
            // Some drivers write the status only where they fail.
            Role::Handle(kind) if self.returned != 0 && kind != Kind::Program => CL_SUCCESS,
            Role::Handle(_) if self.api == Api::clSVMAlloc => CL_MEM_OBJECT_ALLOCATION_FAILURE,
            Role::Handle(_) if self.returned != 0 && self.api != Api::clLinkProgram => CL_SUCCESS,
            Role::Handle(_) => self.last_output(4).unwrap_or(0) as i32,
            _ => CL_SUCCESS,
        };
    }

    /// The event of a successful command, whether the program or the layer asked for it.
    pub fn event(&self) -> Option<Object<'static>> {
        let place = self.driver_words[self.api.position(Param::event)?];
        // SAFETY: the driver got this address as the place for the command's event.
        let handle = unsafe { words(place, 1) }?.pop()?;
        if handle == 0 {
            return None;
        }
        // SAFETY: the driver has just made it, and the program cannot release it before the call returns.
        Some(unsafe { self.functions().object(Kind::Event, handle) })
    }

    #[inline]
    pub fn encode_outputs(&self, encoder: &mut CallEncoder) {
        let parameters = self.api.parameters();
        let is_given_output = |index: usize| parameters[index].role.is_output() && self.given[index] != 0;
        let result_kind = match self.api.function().returns {
            Role::Handle(kind) => Some(kind),
            _ if self.api == Api::clEnqueueSVMMap && self.status == CL_SUCCESS => Some(Kind::Mapping),
            _ => None,
        };
        if result_kind.is_none() && !(0..parameters.len()).any(is_given_output) {
            encoder.begin_return(self.status, Id::NULL);
            return;
        }
        let mut objects = lock(&self.layer.objects);
        let result = match (result_kind, self.early_result) {
            (_, Some(registration)) => registration.linked_program(&mut objects, self.returned),
            (Some(kind), _) if self.api == Api::clEnqueueSVMMap => objects.next(kind),
            (Some(kind), _) => objects.create(kind, self.returned),
            (None, _) => Id::NULL,
        };
        encoder.begin_return(self.status, result);
        if self.status != CL_SUCCESS {
            return;
        }
        for index in 0..parameters.len() {
            if is_given_output(index)
                && let Some(value) = self.read_output(index, &mut objects)
            {
                encoder.output(index, value);
            }
        }
    }

    /// What a successful call wrote through the parameter at `index`.
    fn read_output(&self, index: usize, objects: &mut Objects) -> Option<Value> {
        let parameter = &self.api.parameters()[index];
        let address = self.given[index];
        let capacity = parameter.length.map_or(1, |index| self.given[index]);
        let filled_items = || Some(capacity.min(self.last_output(4)?));
        // SAFETY: each arm reads what the API says that the driver has written for a parameter of its role.
        unsafe {
            Some(match parameter.role {
                Role::NewEvent => Value::of_object(objects.create(Kind::Event, words(address, 1)?[0])),
                Role::NewHandles(kind) => {
                    let handles = words(address, filled_items()?)?;
                    Value::of_objects(handles.into_iter().map(|handle| objects.create(kind, handle)))
                }
                Role::OutHandles(kind) => {
                    let handles = words(address, filled_items()?)?;
                    Value::of_objects(handles.into_iter().map(|handle| objects.find_or_create(kind, handle)))
                }
                Role::OutUint => Value::of_number(numbers(address, 1, 4)?[0]),
                Role::OutUlong => Value::of_number(numbers(address, 1, 8)?[0]),
                Role::OutSize => Value::of_number(words(address, 1)?[0]),
                Role::OutSizes => Value::of_numbers(words(address, capacity.min(3))?),
                Role::OutStatuses => Value::of_numbers(numbers(address, capacity, 4)?),
                Role::OutFormats => Value::of_numbers(numbers(address, 2 * filled_items()?, 4)?),
                Role::OutInfo => self.read_answer(address, capacity, objects)?,
                _ => return None,
            })
        }
    }

    /// The answer of a `clGet…Info` call.
    ///
    /// # Safety
    /// The driver has just written its answer at `address`, where there is room for `capacity` bytes.
    unsafe fn read_answer(&self, address: u64, capacity: u64, objects: &mut Objects) -> Option<Value> {
        let size = capacity.min(self.last_output(size_of::<usize>())?);
        let name = self.word(Param::name) as u32;
        if matches!(name, CL_PROGRAM_BINARIES | CL_MEM_HOST_PTR | CL_PROGRAM_SOURCE) || size >= MAX_ANSWER_BYTES {
            return Some(Value::OPAQUE);
        }
        let Some(kind) = Kind::answering(name) else {
            // SAFETY: the caller's promise.
            return Some(Value::of_bytes(unsafe { bytes(address, size) }?));
        };
        // SAFETY: the caller's promise.
        let handles = unsafe { words(address, size / size_of::<usize>() as u64) }?;
        Some(Value::of_objects(handles.into_iter().map(|handle| objects.find_or_create(kind, handle))))
    }
}
