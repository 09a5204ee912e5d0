//! What each call becomes: itself with its status checked, another call, or nothing.

use cltrace_proto::api::{Role, status_name};
use cltrace_proto::cl::*;
use cltrace_proto::schema::value;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value, Version, text};

use super::{Exporter, cannot, literal};
use crate::Result;

pub fn has_failed(call: &Call) -> bool {
    !call.succeeded() && !call.in_flight()
}

impl Exporter<'_> {
    pub(super) fn call(&mut self, call: &Call) -> Result<()> {
        use Api::*;
        let api = call.api();
        let facts = call.facts();
        if facts.missing != 0 || (has_failed(call) && !self.is_safe_to_refuse(call)) {
            self.code.comment(&format!(
                "Call {} ({}) failed on a bad handle or pointer, and is left out.",
                call.number,
                api.name()
            ));
            return Ok(());
        } else if api.is_query() {
            return self.query(call);
        } else if let Some(reason) = api.function().unreplayable {
            return cannot(reason);
        } else if !facts.unreplayable.is_empty() {
            return cannot(text::line(facts.unreplayable.as_bytes()));
        } else if facts.unavailable {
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
                let mut older = call.through(clCreateCommandQueue);
                older.set(
                    Param::flags,
                    Value::of_number(call.get(Param::properties).property(CL_QUEUE_PROPERTIES.into()).unwrap_or(0)),
                );
                self.emit(&older, Vec::new())
            }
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
        let is_followed = |role| !matches!(role, Role::Callback(_) | Role::Opaque | Role::OutInfo);
        let is_unreadable =
            call.parameters().any(|(parameter, value)| value.is_opaque() && is_followed(parameter.role));
        let is_good =
            |id: Id| id.index() != 0 && (id.is(Kind::Platform) || id.is(Kind::Device) || self.state.is_alive(id));
        let is_foreign = |(parameter, value): (&cltrace_proto::api::Parameter, &Value)| {
            parameter.name != "host" && value.pointers().any(|pointer| pointer.object.is_null())
        };
        let depends_on_callback = !call.get(Param::user_data).is_null() && call.get(Param::callback).is_null();
        call.facts().unavailable
            || (!is_unreadable
                && !depends_on_callback
                && call.uses().all(is_good)
                && !call.parameters().any(is_foreign))
    }

    /// Answers change nothing that the test does. A query is made only where it may be the point of the trace.
    fn query(&mut self, call: &Call) -> Result<()> {
        let answer = call.get(Param::value);
        if call.int(Param::name) as u32 == CL_EVENT_COMMAND_EXECUTION_STATUS
            && answer.bytes() == CL_COMPLETE.to_le_bytes()
        {
            let wait = [("wait_count", Value::of_number(1)), ("wait_list", Value::of_objects([call.id(Param::event)]))];
            return self.emit(&Call::new(Api::clWaitForEvents, wait), Vec::new());
        }
        let is_the_point = !self.survey.has_commands || call.in_flight();
        let is_portable = call.api().position(Param::value).is_some() && !answer.is_opaque();
        if !is_the_point || !is_portable || call.int(Param::name) as u32 == CL_PROGRAM_BINARIES {
            return Ok(());
        }
        // Another device's answer may be longer.
        let capacity = if call.succeeded() && !answer.is_null() { 1 << 20 } else { call.int(Param::capacity) };
        let mut call = call.clone();
        call.set(Param::capacity, Value::of_number(capacity.min(1 << 20)));
        self.emit(&call, Vec::new())
    }

    fn create_context(&mut self, call: &Call) -> Result<()> {
        let mut call = call.clone();
        if call.api() == Api::clCreateContextFromType {
            if has_failed(&call) {
                return Ok(());
            }
            call = call.through(Api::clCreateContext);
            call.set(Param::devices, Value::of_objects([Id::new(Kind::Device, 1)]));
        }
        self.emit(&call, vec![("properties", "NULL".into())])
    }

    fn create_sub_devices(&mut self, call: &Call) -> Result<()> {
        if call.get(Param::devices).is_null() {
            return self.emit(call, Vec::new());
        }
        let list = format!("sub_devices{}", call.number);
        self.code.define(format!("static cl_device_id {list}[1024];"));
        self.emit(call, vec![("capacity", "1024".into()), ("devices", list.clone())])?;
        for (index, id) in call.creates().take(1024).enumerate() {
            let name = self.declare(id)?;
            self.code.statement(format!("{name} = {list}[{index}];"));
        }
        Ok(())
    }

    /// Drivers list a program's kernels in different orders.
    fn create_kernels(&mut self, call: &Call) -> Result<()> {
        call.facts().kernels.iter().try_for_each(|kernel| {
            let arguments =
                [("program", call.get(Param::program).clone()), ("name", Value::of_bytes(&kernel.name[..]))];
            self.emit(&Call { result: kernel.kernel, ..Call::new(Api::clCreateKernel, arguments) }, Vec::new())
        })
    }

    fn set_argument(&mut self, call: &Call) -> Result<()> {
        let declared =
            self.state.kernel_of(call).and_then(|kernel| kernel.parameter(call.int(Param::index) as usize)).cloned();
        let (value, id) = (call.get(Param::value), call.id(Param::value));
        let is_private = declared.as_ref().map(|p| {
            p.address_qualifier == CL_KERNEL_ARG_ADDRESS_PRIVATE && p.access_qualifier == CL_KERNEL_ARG_ACCESS_NONE
        });
        let is_number =
            matches!(value.kind, Some(value::Kind::Guess(_))) && is_private == Some(true) && id.is(Kind::Mem);
        let is_null_buffer =
            is_private == Some(false) && value.bytes() == vec![0; self.trace.header().word_size.min(8) as usize];
        let (size, pointer) = match id.kind().filter(|_| !is_number) {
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
        self.emit(call, vec![("size", size), ("value", pointer)])
    }

    /// Writes the call and the check of its status. `given` replaces arguments.
    pub(super) fn emit(&mut self, call: &Call, given: Vec<(&str, String)>) -> Result<()> {
        let api = call.api();
        let name = call.api().name();
        let arguments = self.arguments(call, &given)?;
        let invocation = self.invocation(api, arguments);
        let refusal = call.status.filter(|&status| status != 0);
        let made = Id(call.result).non_null().filter(|_| matches!(api.function().returns, Role::Handle(_)));
        let made = made.map(|id| self.declare(id)).transpose()?;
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
                let check = match (status, made.filter(|_| api == Api::clLinkProgram)) {
                    (Some(status), _) => format!("EXPECT_STATUS({status}, {name});"),
                    (None, Some(program)) => format!("CHECK_LINK({program});"),
                    (None, None) => format!("CHECK_STATUS({name});"),
                };
                (assigned, Some(check))
            }
            _ => (invocation, None),
        };
        self.code.statement(format!("{statement};{remark}"));
        check.into_iter().for_each(|check| self.code.statement(check));
        if api.is_launch() || api.is_build() {
            self.code.blank_line();
        }
        self.written.calls += 1;
        self.refused
            .extend(refusal.map(|status| format!("{} from call {} ({name})", status_name(status), call.number)));
        Ok(())
    }

    fn remark(&self, call: &Call) -> Option<String> {
        if call.api().sets_argument() {
            return Some(self.state.kernel_of(call)?.parameter(call.int(Param::index) as usize)?.declaration());
        }
        (call.api().is_launch() || has_failed(call)).then(|| format!("call {}", call.number))
    }
}
