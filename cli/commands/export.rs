//! `cltrace export`

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cltrace_analyze::export::{c, npy, oclgrind, perfetto, piglit, sources};
use cltrace_analyze::{Error, profile, reduce};
use cltrace_proto::Message;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::text::{self, count};

use crate::machine::{self, Machine};
use crate::output::{self, Folder, Force, Kind, Output};
use crate::print::remark;
use crate::{good, input, progress, search};

/// Write a trace in a form that needs no cltrace
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace export app.cltrace --format c --good pocl -o repro && make -C repro && repro/repro oclgrind
  cltrace export app.cltrace --format oclgrind --kernel blur -o blur.sim
  cltrace export small.cltrace --format piglit --good intel -o bug.cl && cl-program-tester bug.cl
  cltrace export app.cltrace --format sources -o kernels")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// What to write
    #[arg(short, long, value_enum, ignore_case = true)]
    format: Format,
    /// A folder; for perfetto and piglit a file or `-`; for oclgrind a folder or a .sim file
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    force: Force,
    /// For c and piglit, the device that fails; otherwise the one to replay on [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Option<String>,
    #[command(flatten)]
    good: good::Arguments,
    /// Only the first launch of this kernel, with its inputs
    #[arg(long, value_name = "NAME", conflicts_with = "call")]
    kernel: Option<String>,
    /// Only this launch, with its inputs; for npy, any call
    #[arg(long, value_name = "N")]
    call: Option<u64>,
    #[command(flatten)]
    running: machine::Arguments,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A C99 test case with its Makefile
    C,
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// One launch, for oclgrind-kernel
    Oclgrind,
    /// One launch or build, for piglit's cl-program-tester
    Piglit,
    /// Buffers as NumPy arrays, and images also as PNG
    Npy,
    /// The programs, to edit and hand to `replay --sources`
    Sources,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let output = &arguments.output;
    let format = arguments.format;
    ensure!(
        output != Path::new("-") || matches!(format, Format::Perfetto | Format::Piglit),
        "this format is several files: name a folder"
    );
    ensure!(
        arguments.good.good.is_none() || matches!(format, Format::C | Format::Piglit),
        "--good is for --format c and piglit; use --device"
    );
    let trace = input::open(arguments.trace.as_deref())?;
    let launch = match &arguments.kernel {
        Some(name) => Some(reduce::find_launch(&trace, name)?),
        None => arguments.call,
    };
    ensure!(
        launch.is_none() || !matches!(format, Format::Perfetto | Format::Sources),
        "this format is always of the whole trace"
    );
    let what = match format {
        Format::C => arguments.test_case(&trace, launch),
        Format::Perfetto => arguments.timeline(&trace),
        Format::Oclgrind => arguments.simulation(&trace, launch),
        Format::Piglit => arguments.piglit_test(&trace, launch),
        Format::Npy => arguments.arrays(&trace, launch),
        Format::Sources => arguments.sources(&trace),
    }?;
    if let Some(shortfall) = trace.shortfall() {
        remark(&format!("warning: {shortfall}"));
    }
    remark(&format!("wrote {} ({what})", output.display()));
    Ok(0)
}

impl Arguments {
    /// Names the output in an error of the file system.
    fn written<T>(&self, result: cltrace_analyze::Result<T>) -> Result<T> {
        match result {
            Err(Error::Io(error)) => Err(error).with_context(|| format!("cannot write {}", self.output.display())),
            other => Ok(other?),
        }
    }

    /// The folder that `-o` names. `is_part` says that only some of the trace's files will be written.
    fn folder(&self, format: output::Format, trace: &Trace, is_part: bool) -> Result<Folder> {
        let mut folder = Folder::new(&self.output, format, self.force)?;
        // The header has the time of the run, and the ending its length in nanoseconds.
        let mut origin = trace.header().encode_to_vec();
        origin.extend(trace.ending().map(Message::encode_to_vec).unwrap_or_default());
        origin.extend(self.device.as_deref().unwrap_or_default().bytes());
        folder.set_origin(&origin, is_part);
        Ok(folder)
    }

    /// The device to replay on.
    fn machine(&self, trace: &Trace) -> Result<(Machine, usize)> {
        let machine = Machine::new(&self.running, self.device.iter().chain(&self.good.good))?;
        let device = search::one_device(&machine, &self.device, trace)?;
        Ok((machine, device))
    }

    fn test_case(&self, trace: &Trace, launch: Option<u64>) -> Result<String> {
        let folder = self.folder(output::Format::C, trace, false)?;
        folder.check_early(&["main.c", "repro.h", "Makefile"])?;
        let machine = Machine::new(&self.running, self.device.iter().chain(&self.good.good))?;
        machine::Request::refuse_build_options(&self.device)?;
        let failing = self.device.as_deref().map(|name| machine.select(name)).transpose()?;
        let good = self.good.parse(&machine)?;
        let (test, remarks) =
            progress::shown(&machine, |runner| c::prepare(runner, trace, failing, good.as_ref(), launch))?;
        let written = self.written(c::write(&test, &folder.staging()))?;
        folder.finish()?;
        for note in remarks.iter().chain(&written.notes) {
            remark(note);
        }
        Ok(format!("{}, {}", count(written.calls, "call"), count(written.comparisons, "comparison")))
    }

    fn piglit_test(&self, trace: &Trace, launch: Option<u64>) -> Result<String> {
        let output = Output::new(&self.output, Kind::Kernel, self.force)?;
        let has_ending = self.output.extension() == Some("cl".as_ref());
        ensure!(has_ending || !output.is_file(), "cl-program-tester takes only a file whose name ends in .cl");
        let machine = Machine::new(&self.running, self.device.iter().chain(&self.good.good))?;
        machine::Request::refuse_build_options(&self.device)?;
        let failing = self.device.as_deref().map(|name| machine.select(name)).transpose()?;
        let good = self.good.parse(&machine)?;
        let (test, remarks) =
            progress::shown(&machine, |runner| piglit::prepare(runner, trace, failing, good.as_ref(), launch))?;
        output.write(|file| file.write_all(test.as_bytes()))?;
        for note in &remarks {
            remark(note);
        }
        Ok("a test for piglit's cl-program-tester".into())
    }

    fn timeline(&self, trace: &Trace) -> Result<String> {
        let output = Output::new(&self.output, Kind::Timeline, self.force)?;
        let (machine, device) = self.machine(trace)?;
        let profiled = progress::shown(&machine, |runner| profile::timed_run(runner, trace, device))?;
        let mut timed = 0;
        output.write(|file| match perfetto::write(trace, &profiled, BufWriter::new(file)) {
            Ok(count) => {
                timed = count;
                Ok(())
            }
            Err(Error::Io(error)) => Err(error),
            Err(error) => Err(io::Error::other(error)),
        })?;
        if let Some(ending) = profiled.ending()
            && !reduce::ran_to_end(&profiled)
        {
            let ending = cltrace_analyze::show::ending(ending);
            remark(&format!("warning: later commands have no times: the replay {ending}"));
        }
        Ok(format!("{}, {} timed", count(trace.call_count(), "call"), count(timed, "command")))
    }

    fn simulation(&self, trace: &Trace, launch: Option<u64>) -> Result<String> {
        let launch = match launch {
            Some(launch) => launch,
            None => oclgrind::only_launch(trace)?,
        };
        // `-o` names either the .sim file or its folder. In a folder, the file is named after the kernel.
        let is_file = self.output.extension() == Some("sim".as_ref());
        let place = if is_file { self.output.parent().unwrap_or(Path::new("")) } else { &self.output };
        let name = match self.output.file_name() {
            Some(name) if is_file => name.to_str().context("the .sim file's name is not UTF-8")?.to_owned(),
            _ => oclgrind::file_name(trace, launch),
        };
        let folder = Folder::new(place, output::Format::Oclgrind, self.force)?;
        let source_name = format!("{}.cl", text::file_name(name.trim_end_matches(".sim").as_bytes()));
        folder.check_early(&[&name, &source_name])?;

        let (machine, device) = self.machine(trace)?;
        let alone = progress::shown(&machine, |runner| reduce::extract(runner, trace, device, launch))?;
        let simulation = self.written(oclgrind::write(&alone, &folder.staging().join(name)))?;
        folder.finish()?;
        let in_folder = if place == "" { String::new() } else { format!(" in {}", place.display()) };
        Ok(format!("call {launch}; run `{}`{in_folder}", simulation.command))
    }

    fn arrays(&self, trace: &Trace, call: Option<u64>) -> Result<String> {
        let folder = self.folder(output::Format::Npy, trace, call.is_some())?;
        let launch = call.filter(|&number| trace.calls_from(number).next().is_some_and(|call| call.api().is_launch()));
        let files = if launch.is_none() && self.device.is_none() {
            self.written(npy::write(trace, &folder.staging(), call))?
        } else {
            folder.check_early(&[])?;
            let (machine, device) = self.machine(trace)?;
            let replayed = progress::shown(&machine, |runner| match launch {
                Some(launch) => reduce::extract(runner, trace, device, launch),
                None => reduce::with_results(trace, &runner.run(trace, device, &Settings::default())?),
            })?;
            let only = if launch.is_some() { None } else { call };
            self.written(npy::write(&replayed, &folder.staging(), only))?
        };
        folder.finish()?;
        Ok(count(files, "file"))
    }

    fn sources(&self, trace: &Trace) -> Result<String> {
        let folder = self.folder(output::Format::Sources, trace, false)?;
        let files = self.written(sources::write(trace, &folder.staging()))?;
        folder.finish()?;
        Ok(count(files, "source file"))
    }
}
