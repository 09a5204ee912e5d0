//! For unit tests: a small trace, and a runner whose replays a closure makes up.

use std::sync::Mutex;

use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{self, Ending, Header, KernelInfo, Property, Settings};
use cltrace_proto::{Api, Call, Data, Device, Id, Kind, Param, Value};

use crate::trace::{edit, slice};
use crate::{Result, Runner};

/// The numbers of some calls of [`program`].
pub const CREATE_BUFFER: u64 = 6;
pub const LAUNCH: u64 = 8;
pub const READ: u64 = 9;

type Script = Box<dyn Fn(&Trace, usize, &Settings) -> Trace + Sync>;

pub struct Scripted {
    devices: Vec<Device>,
    script: Script,
    runs: Mutex<Vec<Settings>>,
}

impl Scripted {
    /// It has one device of each of these platforms.
    pub fn new(platforms: &[&str], script: impl Fn(&Trace, usize, &Settings) -> Trace + Sync + 'static) -> Self {
        let devices = platforms.iter().map(|platform| device(platform)).collect();
        Self { devices, script: Box::new(script), runs: Mutex::default() }
    }

    /// The settings of each run so far.
    pub fn runs(&self) -> Vec<Settings> {
        self.runs.lock().unwrap().clone()
    }
}

impl Runner for Scripted {
    fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        self.runs.lock().unwrap().push(settings.clone());
        Ok((self.script)(trace, device, settings))
    }
}

pub fn device(platform: &str) -> Device {
    let property = |name: &str| Property { name: name.into(), value: Some(Value::of_bytes(platform.as_bytes())) };
    let properties = vec![property("CL_PLATFORM_NAME"), property("CL_DEVICE_NAME")];
    Device { id: Id::new(Kind::Device, 1).0, driver: platform.into(), properties, ..Device::default() }
}

/// A recording in which kernel `k` fills a buffer, which is then read.
pub fn program() -> Trace {
    let [context, queue, program, kernel, buffer] =
        [Kind::Context, Kind::Queue, Kind::Program, Kind::Kernel, Kind::Mem].map(|kind| Id::new(kind, 1));
    let creating = |id: Id, call: Call| Call { result: id.0, ..call };
    let in_context = (Param::context, Value::of_object(context));
    let on_queue = (Param::queue, Value::of_object(queue));
    let of_program = (Param::program, Value::of_object(program));
    let of_kernel = (Param::kernel, Value::of_object(kernel));
    let size = (Param::size, Value::of_number(8));
    let source = b"kernel void k(global int *out) { out[get_global_id(0)] = 1; }".to_vec();

    let mut create_kernel =
        Call::with(Api::clCreateKernel, [of_program.clone(), (Param::name, Value::of_bytes(*b"k"))]);
    create_kernel.facts_mut().kernels =
        vec![KernelInfo { kernel: kernel.0, name: "k".into(), ..KernelInfo::default() }];
    let calls = [
        creating(context, Call::new(Api::clCreateContext, [])),
        creating(queue, Call::with(Api::clCreateCommandQueue, [in_context.clone()])),
        creating(
            program,
            Call::with(
                Api::clCreateProgramWithSource,
                [in_context.clone(), (Param::sources, Value::of_strings(vec![source]))],
            ),
        ),
        Call::with(Api::clBuildProgram, [of_program]),
        creating(kernel, create_kernel),
        creating(buffer, Call::with(Api::clCreateBuffer, [in_context, size.clone()])),
        Call::with(Api::clSetKernelArg, [of_kernel.clone(), size.clone(), (Param::value, Value::of_object(buffer))]),
        Call::with(
            Api::clEnqueueNDRangeKernel,
            [on_queue.clone(), of_kernel, (Param::global_size, Value::of_numbers([2]))],
        ),
        Call::with(
            Api::clEnqueueReadBuffer,
            [
                on_queue.clone(),
                (Param::mem, Value::of_object(buffer)),
                (Param::blocking, Value::of_number(1)),
                (Param::host, slice::host_memory()),
                size,
            ],
        ),
        Call::with(Api::clFinish, [on_queue]),
    ];
    write(Header::new(b"program"), How::Exited, |writer| {
        for (number, mut call) in (1..).zip(calls) {
            call.number = number;
            if number == READ {
                let result = writer.payload(&[1, 0, 0, 0, 1, 0, 0, 0]).unwrap();
                call.data.push(Data::new(DataKind::Output, buffer, 0, result));
            }
            writer.call(&call).unwrap();
        }
    })
}

/// A replay that does what the trace did, but for what `change` makes of each call.
pub fn replay(trace: &Trace, change: impl Fn(&mut Call)) -> Trace {
    replay_ending(trace, How::Exited, change)
}

/// A replay that hangs in the first call of this function.
pub fn hang(trace: &Trace, function: Api) -> Trace {
    replay_ending(trace, How::Hung, |call| {
        if call.api() == function {
            call.status = None;
        }
    })
}

fn replay_ending(trace: &Trace, how: How, change: impl Fn(&mut Call)) -> Trace {
    let header = Header { replay: Some(Default::default()), ..trace.header().clone() };
    write(header, how, |writer| {
        for mut call in trace.calls() {
            call.origin = call.number;
            for data in &mut call.data {
                data.payload = Some(edit::copy(writer, &mut trace.contents(), data.payload()).unwrap());
            }
            change(&mut call);
            writer.call(&call).unwrap();
            if call.in_flight() {
                break;
            }
        }
    })
}

fn write(header: Header, how: How, calls: impl FnOnce(&mut Writer)) -> Trace {
    let file = tempfile::tempfile().unwrap();
    let mut writer = Writer::new(file.try_clone().unwrap(), header, Effort::Quick);
    writer.meta(schema::Trace { devices: vec![device("recorded")], ..Default::default() }).unwrap();
    calls(&mut writer);
    writer.finish(Ending { how: how.into(), ..Ending::default() }).unwrap();
    Trace::from_file(file).unwrap()
}
