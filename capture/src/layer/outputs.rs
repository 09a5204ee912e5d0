//! Reads what a call returned and wrote. After a failure its outputs are junk, and are left alone.

use cltrace_driver::out;
use cltrace_proto::api::{Parameter, Role};
use cltrace_proto::cl::*;
use cltrace_proto::spool::CallEncoder;
use cltrace_proto::{Api, Id, Kind, Param, Value};

use super::arguments::{bytes, numbers, words};
use super::lock;
use super::objects::Objects;
use super::record::Passage;

/// Longer answers are sources and logs, which the trace has anyway.
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// Outputs that the layer needs although the program passed NULL for them.
#[derive(Default)]
pub struct Private {
    pub status: i32,
    size: usize,
    count: u32,
    pub event: usize,
}

impl Passage<'_> {
    #[inline]
    pub fn supply_outputs(&mut self) {
        let parameters = self.api.parameters();
        let Some(last) = parameters.len().checked_sub(1).filter(|&last| self.given[last] == 0) else { return };
        // With no place for the answer either, NULL is an error that the driver should report.
        let has_answer = last > 0 && parameters[last - 1].length.is_some() && self.given[last - 1] != 0;
        self.words[last] = match parameters[last].role {
            Role::OutStatus => out(&mut self.private.status),
            Role::OutSize if has_answer => out(&mut self.private.size),
            Role::OutUint if has_answer => out(&mut self.private.count),
            // A command's last parameter is its event, which the layer may already have asked for.
            _ => return,
        };
    }

    /// What the driver wrote through the last parameter.
    fn last_output(&self, width: usize) -> Option<u64> {
        numbers(self.words[self.api.parameters().len().checked_sub(1)?], 1, width)?.pop()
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
    pub fn event(&self) -> Option<u64> {
        words(self.words[self.api.position(Param::event)?], 1)?.pop().filter(|&event| event != 0)
    }

    #[inline]
    pub fn encode_outputs(&self, encoder: &mut CallEncoder) {
        let parameters = self.api.parameters().iter().enumerate();
        let mut outputs =
            parameters.filter(|(index, parameter)| parameter.role.is_output() && self.given[*index] != 0).peekable();
        let made = match self.api.function().returns {
            Role::Handle(kind) => Some(kind),
            _ => (self.api == Api::clEnqueueSVMMap && self.status == CL_SUCCESS).then_some(Kind::Mapping),
        };
        if made.is_none() && outputs.peek().is_none() {
            return encoder.begin_return(self.status, Id::NULL);
        }
        let mut objects = lock(&self.layer.objects);
        let result = match (made, self.early_result) {
            (_, Some(registration)) => registration.linked_program(&mut objects, self.returned),
            (Some(kind), _) if self.api == Api::clEnqueueSVMMap => objects.next(kind),
            (Some(kind), _) => objects.create(kind, self.returned),
            (None, _) => Id::NULL,
        };
        encoder.begin_return(self.status, result);
        for (index, parameter) in outputs.filter(|_| self.status == CL_SUCCESS) {
            if let Some(value) = self.read_output(parameter, self.given[index], &mut objects) {
                encoder.output(index, value);
            }
        }
    }

    fn read_output(&self, parameter: &Parameter, address: u64, objects: &mut Objects) -> Option<Value> {
        let capacity = parameter.length.map_or(1, |index| self.given[index]);
        let listed = || Some(capacity.min(self.last_output(4)?));
        Some(match parameter.role {
            Role::NewEvent => Value::of_object(objects.create(Kind::Event, words(address, 1)?[0])),
            Role::NewHandles(kind) => {
                Value::of_objects(words(address, listed()?)?.into_iter().map(|h| objects.create(kind, h)))
            }
            Role::OutHandles(kind) => {
                Value::of_objects(words(address, listed()?)?.into_iter().map(|h| objects.meet(kind, h)))
            }
            Role::OutUint => Value::of_number(numbers(address, 1, 4)?[0]),
            Role::OutUlong => Value::of_number(numbers(address, 1, 8)?[0]),
            Role::OutSize => Value::of_number(words(address, 1)?[0]),
            Role::OutSizes => Value::of_numbers(words(address, capacity.min(3))?),
            Role::OutStatuses => Value::of_numbers(numbers(address, capacity, 4)?),
            Role::OutFormats => Value::of_numbers(numbers(address, 2 * listed()?, 4)?),
            Role::OutInfo => {
                let size = capacity.min(self.last_output(size_of::<usize>())?);
                match (self.word(Param::name) as u32, size) {
                    (CL_PROGRAM_BINARIES | CL_MEM_HOST_PTR | CL_PROGRAM_SOURCE, _) | (_, MAX_ANSWER_BYTES..) => {
                        Value::OPAQUE
                    }
                    (name, _) => match Kind::answering(name) {
                        Some(kind) => {
                            let handles = words(address, size / size_of::<usize>() as u64)?;
                            Value::of_objects(handles.into_iter().map(|handle| objects.meet(kind, handle)))
                        }
                        None => Value::of_bytes(bytes(address, size)?),
                    },
                }
            }
            _ => return None,
        })
    }
}
