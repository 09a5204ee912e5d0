//! What each call becomes: itself with its status checked, another call, or nothing.

use cltrace_proto::api::{Role, status_name};
use cltrace_proto::cl::*;
use cltrace_proto::schema::value;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value, Version};

use super::arguments::Given;
use super::{Exporter, cannot, literal};
use crate::Result;

/// The room for the answer to a query. Another device's may be longer than the recorded one.
const ANSWER_BYTES: u64 = 1 << 20;
const MAX_SUB_DEVICES: usize = 1024;

impl Exporter<'_> {
    pub(super) fn call(&mut self, call: &Call) -> Result<()> {
        use Api::*;
        let api = call.api();
        let facts = call.facts();
        if facts.missing != 0 || (call.failed() && !self.is_safe_to_refuse(call)) {
            self.code.comment(&format!(
                "Call {} ({}) failed on a bad handle or pointer, and is left out.",
                call.number,
                api.name()
            ));
            return Ok(());
        }
        if api.is_query() {
            return self.query(call);
        }
        if let Some(reason) = call.unreplayable_reason() {
            return cannot(reason);
        }
        if call.asks_for_device_address() || api == clCreateSubDevicesEXT {
            return cannot("the C export does not have its extension");
        }
        if facts.unavailable {
            return cannot("the driver of the good run lacks the function");
        }
        match api {
            clRetainDevice | clReleaseDevice if self.state.object(call.id(Param::device)).is_none() => Ok(()),
            clSetContextDestructorCallback | clSetMemObjectDestructorCallback | clSetProgramReleaseCallback => Ok(()),
            clSetEventCallback | callback => self.callback(call),
            // On Oclgrind a flush runs the commands, and waits for their user events.
            clFlush if !self.unset_events.is_empty() => Ok(()),
            clFinish | clWaitForEvents if self.must_not_block(call) => self.postpone_wait(call),
            clCreateContext | clCreateContextFromType => self.create_context(call),
            // The good run was a replay that made the older call in its place.
            clCreateCommandQueueWithProperties
                if self.trace.device().is_some_and(|good| good.version() < Version(2, 0)) =>
            {
                self.emit(call.fallback().as_ref().unwrap_or(call), Vec::new())
            }
            clCreateBufferWithPropertiesINTEL => self.command(&call.through(clCreateBuffer)),
            clCreateSubDevices if call.succeeded() => self.create_sub_devices(call),
            clCreateKernelsInProgram if call.succeeded() => self.create_kernels(call),
            clSetKernelArg => self.set_argument(call),
            clCreateProgramWithSource | clCreateProgramWithBinary => self.create_program(call),
            clBuildProgram | clCompileProgram | clLinkProgram => self.build(call),
            clReleaseCommandQueue => {
                self.finish_queue(call.id(Param::queue))?;
                self.emit(call, Vec::new())
            }
            // The calls of the program's callback follow, and free the memory once the queue has come this far.
            _ if call.leaves_freeing_to_callback() && call.succeeded() => self.await_freeing_callback(call),
            _ => self.command(call),
        }
    }

    /// A call that was refused for a bad handle or pointer could as well crash.
    fn is_safe_to_refuse(&self, call: &Call) -> bool {
        if call.facts().unavailable {
            return true;
        }
        for ((parameter, value), &param) in call.parameters().zip(call.api().params()) {
            let is_followed = !matches!(parameter.role, Role::Callback(_) | Role::Opaque | Role::OutInfo);
            let is_unreadable = is_followed && value.is_opaque();
            let is_foreign = param != Param::host && value.pointers().any(|pointer| pointer.object.is_null());
            if is_unreadable || is_foreign {
                return false;
            }
        }
        // The test passes NULL for both, which would be accepted.
        if !call.get(Param::user_data).is_null() && call.get(Param::callback).is_null() {
            return false;
        }
        let is_good =
            |id: Id| id.index() != 0 && (id.is(Kind::Platform) || id.is(Kind::Device) || self.state.is_alive(id));
        call.uses().all(is_good)
    }

    /// Answers change nothing that the test does. A query is made only where it may be the point of the trace.
    fn query(&mut self, call: &Call) -> Result<()> {
        let answer = call.get(Param::value);
        if call.int(Param::name) as u32 == CL_EVENT_COMMAND_EXECUTION_STATUS
            && answer.bytes() == CL_COMPLETE.to_le_bytes()
        {
            let wait = [
                (Param::wait_count, Value::of_number(1)),
                (Param::wait_list, Value::of_objects([call.id(Param::event)])),
            ];
            return self.emit(&Call::with(Api::clWaitForEvents, wait), Vec::new());
        }
        let is_the_point = !self.survey.has_commands || call.in_flight();
        let is_portable = call.api().position(Param::value).is_some() && !answer.is_opaque();
        if !is_the_point || !is_portable || call.int(Param::name) as u32 == CL_PROGRAM_BINARIES {
            return Ok(());
        }

        let capacity = if call.succeeded() && !answer.is_null() { ANSWER_BYTES } else { call.int(Param::capacity) };
        let mut call = call.clone();
        call.set(Param::capacity, Value::of_number(capacity.min(ANSWER_BYTES)));
        self.emit(&call, Vec::new())
    }

    fn create_context(&mut self, call: &Call) -> Result<()> {
        let given = vec![(Param::properties, "NULL".into())];
        if call.api() == Api::clCreateContext {
            return self.emit(call, given);
        }
        // Which types of device a machine lacks is no matter for the test.
        if call.failed() {
            return Ok(());
        }
        self.emit(&call.with_explicit_device(), given)
    }

    fn create_sub_devices(&mut self, call: &Call) -> Result<()> {
        if call.get(Param::devices).is_null() {
            return self.emit(call, Vec::new());
        }
        let list = format!("sub_devices{}", call.number);
        self.code.define(format!("static cl_device_id {list}[{MAX_SUB_DEVICES}];"));
        self.emit(call, vec![(Param::capacity, MAX_SUB_DEVICES.to_string()), (Param::devices, list.clone())])?;
        for (index, id) in call.creates().take(MAX_SUB_DEVICES).enumerate() {
            let name = self.declare(id)?;
            self.code.statement(format!("{name} = {list}[{index}];"));
        }
        Ok(())
    }

    /// Drivers list a program's kernels in different orders.
    fn create_kernels(&mut self, call: &Call) -> Result<()> {
        for kernel in &call.facts().kernels {
            let arguments =
                [(Param::program, call.get(Param::program).clone()), (Param::name, Value::of_bytes(&kernel.name[..]))];
            self.emit(&Call { result: kernel.kernel, ..Call::with(Api::clCreateKernel, arguments) }, Vec::new())?;
        }
        Ok(())
    }

    fn set_argument(&mut self, call: &Call) -> Result<()> {
        let declared =
            self.state.kernel_of(call).and_then(|kernel| kernel.parameter(call.int(Param::index) as usize)).cloned();
        let value = call.get(Param::value);
        let id = value.object();
        let is_private = declared.as_ref().map(|p| {
            p.address_qualifier == CL_KERNEL_ARG_ADDRESS_PRIVATE && p.access_qualifier == CL_KERNEL_ARG_ACCESS_NONE
        });
        // Capture took the bytes for a handle, but the declaration says that they are a number.
        let is_number =
            matches!(value.kind, Some(value::Kind::Guess(_))) && is_private == Some(true) && id.is(Kind::Mem);
        let is_null_buffer =
            is_private == Some(false) && value.bytes() == vec![0; self.trace.header().word_size.min(8) as usize];
        let kind = if is_number { None } else { id.kind() };
        let (size, pointer) = match kind {
            Some(kind) => {
                let name = self.object(id, kind)?;
                (format!("sizeof {name}"), format!("&{name}"))
            }
            None if value.is_null() => (literal::number(call.int(Param::size)), "NULL".into()),
            None if is_null_buffer => ("sizeof(cl_mem)".into(), "&(cl_mem){NULL}".into()),
            None if value.bytes().len() as u64 != call.int(Param::size) => {
                return cannot("its value could not be recorded");
            }
            None => self.by_value(value.bytes(), declared.as_ref())?,
        };
        self.emit(call, vec![(Param::size, size), (Param::value, pointer)])
    }

    /// Writes the call and the check of its status. `given` replaces arguments.
    pub(super) fn emit(&mut self, call: &Call, given: Given) -> Result<()> {
        let api = call.api();
        let name = call.api().name();
        let arguments = self.arguments(call, &given)?;
        let invocation = self.invocation(api, arguments);
        let refusal = call.status.filter(|&status| status != 0);
        let mut made = None;
        if call.result != 0 && matches!(api.function().returns, Role::Handle(_)) {
            made = Some(self.declare(Id(call.result))?);
        }
        let remark = self.remark(call).map(|text| format!(" /* {} */", literal::comment(&text))).unwrap_or_default();
        let (statement, check) = match (api.function().returns, refusal.map(literal::status)) {
            (Role::Status, Some(status)) => (format!("EXPECT({status}, {invocation})"), None),
            (Role::Status, None) if api.is_build() => {
                (format!("CHECK_BUILD({}, {invocation})", self.object(call.id(Param::program), Kind::Program)?), None)
            }
            (Role::Status, None) => (format!("CHECK({invocation})"), None),
            (Role::Handle(_), status) => {
                let mut assigned = made.as_ref().map_or(invocation.clone(), |made| format!("{made} = {invocation}"));
                if api == Api::clSVMAlloc {
                    assigned = format!("status = ({assigned}) ? CL_SUCCESS : CL_MEM_OBJECT_ALLOCATION_FAILURE");
                }
                let check = match (status, made) {
                    (Some(status), _) => format!("EXPECT_STATUS({status}, {name});"),
                    (None, Some(program)) if api == Api::clLinkProgram => format!("CHECK_LINK({program});"),
                    (None, _) => format!("CHECK_STATUS({name});"),
                };
                (assigned, Some(check))
            }
            _ => (invocation, None),
        };
        self.code.statement(format!("{statement};{remark}"));
        if let Some(check) = check {
            self.code.statement(check);
        }
        if api.is_launch() || api.is_build() {
            self.code.blank_line();
        }
        self.written.calls += 1;
        if let Some(status) = refusal {
            self.refused.push(format!("{} from call {} ({name})", status_name(status), call.number));
        }
        Ok(())
    }

    /// The comment at the end of the call's line.
    fn remark(&self, call: &Call) -> Option<String> {
        if call.api().sets_argument() {
            return Some(self.state.kernel_of(call)?.parameter(call.int(Param::index) as usize)?.declaration());
        }
        if call.api().is_launch() || call.failed() { Some(format!("call {}", call.number)) } else { None }
    }
}
