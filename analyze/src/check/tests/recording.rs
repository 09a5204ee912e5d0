//! Builds the trace of a program, call by call, as if one of the shipped profiles had run it.

use cltrace_proto::cl::*;
use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{self, Ending, Header, KernelInfo};
use cltrace_proto::{Api, Call, Device, Id, Kind, Param, Value};

use crate::check::{check, profiles};
use crate::{Finding, Findings};

pub const DEVICE: Id = Id::new(Kind::Device, 1);
pub const CONTEXT: Id = Id::new(Kind::Context, 1);
pub const QUEUE: Id = Id::new(Kind::Queue, 2);

pub const INCREMENT: &str = "kernel void k(global int *v) { v[get_global_id(0)] += 1; }";

pub struct Recording {
    device: Device,
    calls: Vec<Call>,
    pub exit_status: i64,
}

pub fn number(number: impl Into<u64>) -> Value {
    Value::of_number(number.into())
}

pub fn object(id: Id) -> Value {
    Value::of_object(id)
}

impl Recording {
    /// A program that has made no call yet.
    pub fn empty(profile: &str) -> Self {
        let device = Device { id: DEVICE.0, usage: 2, ..profiles::find(profile).unwrap() };
        Self { device, calls: Vec::new(), exit_status: 0 }
    }

    /// A program that has created [`CONTEXT`] and [`QUEUE`].
    pub fn on(profile: &str) -> Self {
        let mut recording = Self::empty(profile);
        recording.create(Kind::Context, Api::clCreateContext, [(Param::devices, Value::of_objects([DEVICE]))]);
        recording.queue(0);
        recording
    }

    pub fn call<const N: usize>(&mut self, api: Api, arguments: [(Param, Value); N]) -> &mut Call {
        let number = self.calls.len() as u64 + 1;
        self.calls.push(Call { number, ..Call::with(api, arguments) });
        self.last()
    }

    pub fn last(&mut self) -> &mut Call {
        self.calls.last_mut().unwrap()
    }

    /// Makes the last call fail.
    pub fn fails_with(&mut self, status: i32) {
        self.last().status = Some(status);
        self.last().result = 0;
    }

    /// The new object's index is the number of the call.
    pub fn create<const N: usize>(&mut self, kind: Kind, api: Api, arguments: [(Param, Value); N]) -> Id {
        let call = self.call(api, arguments);
        let id = Id::new(kind, call.number);
        call.result = id.0;
        id
    }

    /// Gives the last command an event.
    pub fn event(&mut self) -> Id {
        let event = Id::new(Kind::Event, self.last().number);
        self.last().set(Param::event, object(event));
        event
    }

    pub fn queue(&mut self, flags: u64) -> Id {
        let arguments =
            [(Param::context, object(CONTEXT)), (Param::device, object(DEVICE)), (Param::flags, number(flags))];
        self.create(Kind::Queue, Api::clCreateCommandQueue, arguments)
    }

    /// It has contents if the flags name host memory.
    pub fn buffer_with(&mut self, flags: u64, size: u64) -> Id {
        let has_contents = flags & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) != 0;
        let arguments = [
            (Param::context, object(CONTEXT)),
            (Param::flags, number(flags)),
            (Param::size, number(size)),
            (Param::host, if has_contents { Value::OPAQUE } else { Value::NULL }),
        ];
        self.create(Kind::Mem, Api::clCreateBuffer, arguments)
    }

    pub fn buffer(&mut self, size: u64) -> Id {
        self.buffer_with(CL_MEM_COPY_HOST_PTR, size)
    }

    pub fn build(&mut self, source: &str, options: &str) -> Id {
        let arguments = [(Param::context, object(CONTEXT)), (Param::sources, Value::of_strings(vec![source.into()]))];
        let program = self.create(Kind::Program, Api::clCreateProgramWithSource, arguments);
        self.call(Api::clBuildProgram, [(Param::program, object(program)), (Param::options, Value::of_bytes(options))]);
        program
    }

    /// Builds a source whose kernel is called `k` and has one parameter.
    pub fn kernel(&mut self, source: &str) -> Id {
        let program = self.build(source, "");
        let arguments = [(Param::program, object(program)), (Param::name, Value::of_bytes("k"))];
        let kernel = self.create(Kind::Kernel, Api::clCreateKernel, arguments);
        let info = KernelInfo { kernel: kernel.0, name: b"k".into(), parameter_count: 1, ..KernelInfo::default() };
        self.last().facts_mut().kernels.push(info);
        kernel
    }

    pub fn set_argument(&mut self, kernel: Id, size: u64, value: Value) {
        self.call(
            Api::clSetKernelArg,
            [(Param::kernel, object(kernel)), (Param::size, number(size)), (Param::value, value)],
        );
    }

    /// A kernel whose argument is this buffer.
    pub fn kernel_on(&mut self, source: &str, buffer: Id) -> Id {
        let kernel = self.kernel(source);
        self.set_argument(kernel, 8, object(buffer));
        kernel
    }

    pub fn launch(&mut self, kernel: Id, items: u64) -> &mut Call {
        let arguments = [
            (Param::queue, object(QUEUE)),
            (Param::kernel, object(kernel)),
            (Param::dimensions, number(1u64)),
            (Param::global_size, Value::of_numbers([items])),
        ];
        self.call(Api::clEnqueueNDRangeKernel, arguments)
    }

    /// A blocking read, write or map of the buffer's first bytes.
    pub fn transfer(&mut self, api: Api, buffer: Id, size: u64) -> &mut Call {
        let arguments = [
            (Param::queue, object(QUEUE)),
            (Param::mem, object(buffer)),
            (Param::blocking, number(CL_TRUE)),
            (Param::size, number(size)),
            (Param::host, Value::OPAQUE),
        ];
        self.call(api, arguments)
    }

    pub fn map(&mut self, buffer: Id, size: u64, flags: u64) {
        let call = self.transfer(Api::clEnqueueMapBuffer, buffer, size);
        call.set(Param::flags, number(flags));
        call.result = Id::new(Kind::Mapping, call.number).0;
    }

    /// Checks on the recorded device.
    pub fn check(&self) -> Findings {
        check(&self.trace(), None).unwrap()
    }

    pub fn check_on(&self, profile: &str) -> Findings {
        check(&self.trace(), Some(&profiles::find(profile).unwrap())).unwrap()
    }

    fn trace(&self) -> Trace {
        let file = tempfile::tempfile().unwrap();
        let mut writer = Writer::new(file.try_clone().unwrap(), Header::new(b"test"), Effort::Scratch);
        writer.meta(schema::Trace { devices: vec![self.device.clone()], ..schema::Trace::default() }).unwrap();
        for call in &self.calls {
            writer.call(call).unwrap();
        }
        writer.finish(Ending { how: How::Exited.into(), code: self.exit_status, ..Ending::default() }).unwrap();
        Trace::from_file(file).unwrap()
    }
}

#[track_caller]
pub fn assert_no_fault(findings: Findings) {
    assert_eq!(findings.findings, []);
}

/// The only finding, which must be of this kind and have this in its message.
#[track_caller]
pub fn assert_fault(mut findings: Findings, kind: &str, words: &str) -> Finding {
    assert_eq!(findings.findings.len(), 1, "{findings:#?}");
    let finding = findings.findings.remove(0);
    assert!(finding.kind == kind && finding.message.contains(words), "{finding:#?}");
    finding
}

pub fn has_note(findings: Findings, kind: &str) -> bool {
    findings.notes.iter().any(|note| note.kind == kind)
}
