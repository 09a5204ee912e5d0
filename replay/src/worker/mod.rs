//! The worker process: it confines itself, loads one driver, and lists its devices or plays a trace.
//!
//! Nothing in a trace is trusted. `admit` decides whether a call can be made at all, `adapt` fits it
//! to the device, `marshal` and `memory` give the driver only memory of the sizes that it is told,
//! and `player` ties them together.

mod adapt;
mod admit;
mod allocations;
mod block;
mod command_buffers;
mod devices;
mod experiments;
mod large;
mod marshal;
mod memory;
mod player;
mod probes;
mod programs;
mod read_ahead;
mod relocate;
mod results;
mod routine;

use std::error::Error;
use std::fs::File;
use std::time::Duration;

use cltrace_driver::variables::configures_opencl;
use cltrace_driver::{Driver, Functions, LoadError, Object, Table, address};
use cltrace_proto::cl::*;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{self, Header, Settings};
use cltrace_proto::spool::Spool;
use cltrace_proto::{Api, Device, Id, Kind, Message};

use crate::job::{self, Job, Probed, Task};
use crate::system;

/// The hidden command through which cltrace's binary runs [`work`].
pub const WORKER_COMMAND: &str = "__worker";

/// The highest `usage` of a device in the schema.
const HAS_QUEUE: u32 = 2;

/// The device that a trace is played on.
pub struct LoadedDevice {
    functions: &'static Functions,
    platform: u64,
    object: Object<'static>,
    profile: Device,
}

pub fn work() -> ! {
    system::prepare_worker();
    std::panic::set_hook(Box::new(|panic| {
        give_up(&format!("a bug in cltrace: {}", panic.to_string().replace('\n', " ")));
    }));
    match do_job() {
        Ok(()) => system::exit_at_once(0),
        Err(error) => give_up(&error.to_string()),
    }
}

fn give_up(reason: &str) -> ! {
    eprintln!("\n{reason}");
    system::exit_at_once(job::GAVE_UP)
}

fn do_job() -> Result<(), Box<dyn Error>> {
    // Only a wrapper starts the worker outside its folder, so that the wrapper's own files stay with the user.
    if let Some(folder) = std::env::args_os().nth(2) {
        std::env::set_current_dir(folder)?;
    }
    let job: Job = serde_json::from_slice(&std::fs::read(job::FILE_NAME)?)?;
    let mut input = system::standard_input()?;
    if let Some([output, error]) = &job.print_to {
        let open = |path| File::options().read(true).append(true).open(path);
        system::print_to([open(output)?, open(error)?]);
        input = File::open(job::TRACE_NAME)?;
    }
    system::write_backtrace_at_crash(File::create(job::BACKTRACE_NAME)?);
    if let Some(confinement) = &job.confinement {
        system::confine(confinement)
            .map_err(|error| format!("the worker cannot be confined ({error}); --no-sandbox runs it unconfined"))?;
    }
    let (loaded, awaited) = match job.task {
        Task::Replay { .. } => (None, None),
        Task::Probe => return probe(&job, LoadedDevice::full_profile).map(drop),
        Task::Trial { device } => return trial(&job, device),
        Task::StandBy => (Some(probe(&job, |device| device.profile.clone())?), Some(await_task())),
    };
    let Task::Replay { device: index, settings, probes } = awaited.as_ref().unwrap_or(&job.task) else { return Ok(()) };
    let trace = Trace::from_file(input)?;
    let settings = Settings::decode(&settings[..])?;
    let spool = Spool::in_folder(&std::env::current_dir()?)?;
    let header = Header {
        snapshots: settings.snapshots || trace.header().snapshots,
        contents: settings.contents,
        replay: Some(settings.clone()),
        environment: driver_variables(),
        ..Header::new(&trace.header().command)
    };
    spool.meta(&schema::Trace { header: vec![header], ..Default::default() });
    let read_ahead = read_ahead::ReadAhead::start(&trace);
    let mut devices = match loaded {
        Some(devices) => devices,
        None => load_devices(&job)?,
    };
    let platform = devices.get(*index).ok_or("the device is gone")?.platform;
    let mut device = devices.remove(*index);
    let others: Vec<_> =
        devices.iter().filter(|other| other.platform == platform).map(|other| other.object.handle()).collect();
    let id = trace.device().map_or(Id::new(Kind::Device, 1).0, |recorded| recorded.id);
    device.profile = Device { id, usage: HAS_QUEUE, ..device.profile };
    spool.meta(&schema::Trace { devices: vec![device.profile.clone()], ..Default::default() });
    // SAFETY: the platform is this driver's.
    unsafe { device.functions.find_extensions(device.platform) };
    let mut player = player::Player::new(device, trace, settings, spool);
    player.devices = devices::Devices::of(&player.trace, &others);
    player.probes = probes::Probes::new(schema::Probes::decode(&probes[..])?);
    player.play(read_ahead);
    Ok(())
}

/// Tells the workshop of the driver's devices, and returns them.
fn probe(job: &Job, profile: impl Fn(&LoadedDevice) -> Device) -> Result<Vec<LoadedDevice>, Box<dyn Error>> {
    let devices = load_devices(job);
    let probed = match &devices {
        Ok(devices) if devices.is_empty() => Probed::NoDevices("its platform lists none".into()),
        Ok(devices) => Probed::Devices(devices.iter().map(|device| profile(device).encode_to_vec()).collect()),
        Err(error @ LoadError::NoPlatform(_)) => Probed::NoDevices(error.to_string()),
        Err(error) => Probed::Unloadable(error.to_string()),
    };
    job::post(job::ANSWER_NAME.as_ref(), &probed)?;
    Ok(devices.unwrap_or_default())
}

fn trial(job: &Job, device: Option<usize>) -> Result<(), Box<dyn Error>> {
    let devices = load_devices(job)?;
    let tried = devices.get(device.unwrap_or(0)).ok_or("the driver lacks the device")?;
    if device.is_some() {
        // SAFETY: the driver has just listed the device.
        unsafe { cltrace_driver::trial::run_kernel(tried.functions, tried.object.handle()) }?;
    }
    Ok(job::post(job::ANSWER_NAME.as_ref(), &Probed::Works { loaded: system::loaded_files() })?)
}

/// Each as `NAME=value`. A worker has no loader, and its cache is a temporary one.
fn driver_variables() -> Vec<Vec<u8>> {
    let mut variables = Vec::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let is_loaders = name.starts_with("OCL_ICD_") || name.starts_with("OPENCL_");
        if configures_opencl(&name) && !is_loaders && !name.ends_with("_CACHE_DIR") {
            variables.push([name.as_bytes(), b"=", value.as_encoded_bytes()].concat());
        }
    }
    variables
}

/// The workshop ends a worker that it has no task for.
fn await_task() -> Task {
    loop {
        match job::receive(job::TASK_NAME.as_ref()) {
            Some(task) => return task,
            None => std::thread::sleep(Duration::from_micros(300)),
        }
    }
}

fn load_devices(job: &Job) -> Result<Vec<LoadedDevice>, LoadError> {
    // SAFETY: running the driver is what this process is for.
    let driver = unsafe { Driver::load(&job.library) }?;
    let mut devices = Vec::new();
    let exports: &'static Functions = Box::leak(Box::default());
    driver.fill_from_exports(exports);
    let platforms = if job.exports_api {
        // SAFETY: the addresses are the library's own exports.
        unsafe { exports.list_platforms() }.map_err(LoadError::NoPlatform)
    } else {
        driver.platforms()
    };
    for platform in platforms? {
        let functions = if job.exports_api { exports } else { Box::leak(Box::default()) };
        // SAFETY: the driver has just returned the platform, and it lives as long as the process.
        let object = unsafe {
            if !job.exports_api {
                Table::fill(Some(driver), platform, functions);
            }
            functions.object(Kind::Platform, platform)
        };
        for device in object.devices().unwrap_or_default() {
            let profile = device.profile(&job.driver, None);
            devices.push(LoadedDevice { functions, platform, object: device, profile });
        }
    }
    Ok(devices)
}

impl LoadedDevice {
    /// With the image formats, which only a context tells.
    fn full_profile(&self) -> Device {
        let properties = [CL_CONTEXT_PLATFORM as usize, self.platform as usize, 0];
        let devices = [self.object.handle() as usize];
        let words = [address(&properties), 1, address(&devices)];
        // SAFETY: a context of one device, with no callback; it is never released.
        let context = unsafe {
            let made = self.functions.call(Api::clCreateContext, &words);
            if made == 0 { None } else { Some(self.functions.object(Kind::Context, made)) }
        };
        self.object.profile(&self.profile.driver, context)
    }
}
