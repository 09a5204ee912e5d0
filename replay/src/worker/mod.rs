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
mod experiments;
mod feed;
mod marshal;
mod memory;
mod player;
mod programs;
mod relocate;
mod results;

use std::error::Error;
use std::path::Path;
use std::time::Duration;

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

/// The device that a trace is played on.
pub struct Stage {
    functions: &'static Functions,
    platform: u64,
    device: Object<'static>,
    profile: Device,
}

pub fn work() -> ! {
    system::prepare_worker();
    std::panic::set_hook(Box::new(|panic| {
        give_up(&format!("a bug in cltrace: {}", panic.to_string().replace('\n', " ")))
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
    let job: Job = serde_json::from_slice(&std::fs::read(job::FILE_NAME)?)?;
    let input = system::standard_input()?;
    if let Some(scratch) = &job.confine_to {
        let confined = system::confine(Path::new(scratch), Path::new(&job.library));
        confined
            .map_err(|error| format!("the worker cannot be confined ({error}); --no-sandbox runs it unconfined"))?;
    }
    let (loaded, awaited) = match job.task {
        Task::Replay { .. } => (None, None),
        Task::Probe => return probe(&job, Stage::full_profile).map(drop),
        Task::StandBy => (Some(probe(&job, |stage| stage.profile.clone())?), Some(await_task())),
    };
    let Task::Replay { device, settings } = awaited.as_ref().unwrap_or(&job.task) else { return Ok(()) };
    let trace = Trace::from_file(input)?;
    let settings = Settings::decode(&settings[..])?;
    let spool = Spool::in_folder(&std::env::current_dir()?)?;
    let header = Header {
        snapshots: settings.snapshots || trace.header().snapshots,
        contents: settings.contents,
        replay: Some(settings.clone()),
        ..Header::new(&trace.header().command)
    };
    spool.meta(&schema::Trace { header: vec![header], ..Default::default() });
    let feed = feed::Feed::start(&trace);
    let stage = loaded.map_or_else(|| stages(&job), Ok)?.into_iter().nth(*device).ok_or("the device is gone")?;
    let id = trace.device().map_or(Id::new(Kind::Device, 1).0, |recorded| recorded.id);
    spool
        .meta(&schema::Trace { devices: vec![Device { id, usage: 2, ..stage.profile.clone() }], ..Default::default() });
    // SAFETY: the platform is this driver's.
    unsafe { stage.functions.find_extensions(stage.platform) };
    player::Player::new(stage, trace, settings, spool).play(feed);
    Ok(())
}

/// Tells the workshop of the driver's devices, and returns them.
fn probe(job: &Job, profile: impl Fn(&Stage) -> Device) -> Result<Vec<Stage>, Box<dyn Error>> {
    let stages = stages(job);
    let probed = match &stages {
        Ok(stages) if stages.is_empty() => Probed::NoDevices("its platform lists none".into()),
        Ok(stages) => Probed::Devices(stages.iter().map(|stage| profile(stage).encode_to_vec()).collect()),
        Err(error @ LoadError::NoPlatform(_)) => Probed::NoDevices(error.to_string()),
        Err(error) => Probed::Unloadable(error.to_string()),
    };
    job::post(job::ANSWER_NAME.as_ref(), &probed)?;
    Ok(stages.unwrap_or_default())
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

fn stages(job: &Job) -> Result<Vec<Stage>, LoadError> {
    // SAFETY: running the driver is what this process is for.
    let driver = unsafe { Driver::load(&job.library) }?;
    let mut stages = Vec::new();
    let exports: &'static Functions = Box::leak(Box::default());
    driver.fill_from_exports(exports);
    let platforms =
        if job.exports_api { exports.platforms().map_err(LoadError::NoPlatform) } else { driver.platforms() };
    for platform in platforms? {
        let functions = if job.exports_api { exports } else { Box::leak(Box::default()) };
        // SAFETY: the driver has just returned the platform, and it lives as long as the process.
        let object = unsafe {
            if !job.exports_api {
                Table::fill(Some(driver), platform, functions);
            }
            functions.object(Kind::Platform, platform)
        };
        let devices = object.devices().unwrap_or_default().into_iter();
        stages.extend(devices.map(|device| Stage {
            functions,
            platform,
            device,
            profile: device.profile(&job.driver, None),
        }));
    }
    Ok(stages)
}

impl Stage {
    /// With the image formats, which only a context tells.
    fn full_profile(&self) -> Device {
        let properties = [CL_CONTEXT_PLATFORM as usize, self.platform as usize, 0];
        let devices = [self.device.handle() as usize];
        let words = [address(&properties), 1, address(&devices)];
        // SAFETY: a context of one device, with no callback; it is never released.
        let context = unsafe {
            let made = self.functions.call(Api::clCreateContext, &words);
            (made != 0).then(|| self.functions.object(Kind::Context, made))
        };
        self.device.profile(&self.profile.driver, context)
    }
}
