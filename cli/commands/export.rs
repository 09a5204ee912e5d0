//! `cltrace export`

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cltrace_analyze::export::{c, npy, oclgrind, perfetto, sources};
use cltrace_analyze::{Error, reduce};
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use cltrace_proto::text::count;

use crate::machine::{self, Machine};
use crate::output::Output;
use crate::print::remark;
use crate::{good, input, progress, search};

/// Write a trace in a form that needs no cltrace
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace export app.cltrace --format c --good pocl -o repro && make -C repro && repro/repro oclgrind
  cltrace export app.cltrace --format oclgrind --kernel blur -o blur.sim
  cltrace export app.cltrace --format sources -o kernels")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// What to write
    #[arg(short, long, value_enum, ignore_case = true)]
    format: Format,
    /// A folder; for perfetto a file or `-`; for oclgrind a folder or a .sim file
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// For c, the device that fails; otherwise the one to replay on [default: the recorded one]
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
    /// Buffers as NumPy arrays, and images also as PNG
    Npy,
    /// The programs, to edit and hand to `replay --sources`
    Sources,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let (output, format) = (&arguments.output, arguments.format);
    let is_file =
        format == Format::Perfetto || (format == Format::Oclgrind && output.extension() == Some("sim".as_ref()));
    ensure!(output != Path::new("-") || format == Format::Perfetto, "this format is several files: name a folder");
    ensure!(is_file || !output.is_file(), "{} is a file, and this format needs a folder", output.display());
    ensure!(arguments.good.good.is_none() || format == Format::C, "--good is for --format c; use --device");
    let trace = input::open(arguments.trace.as_deref())?;
    let launch =
        arguments.kernel.as_deref().map(|name| reduce::find_launch(&trace, name)).transpose()?.or(arguments.call);
    ensure!(
        launch.is_none() || !matches!(format, Format::Perfetto | Format::Sources),
        "this format is always of the whole trace"
    );
    let what = match format {
        Format::C => arguments.test_case(&trace, launch),
        Format::Perfetto => arguments.timeline(&trace),
        Format::Oclgrind => arguments.simulation(&trace, launch),
        Format::Npy => arguments.arrays(&trace, launch),
        Format::Sources => Ok(count(arguments.written(sources::write(&trace, output))?, "source file")),
    }?;
    trace.shortfall().into_iter().for_each(|shortfall| remark(&format!("warning: {shortfall}")));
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

    /// The device to replay on.
    fn machine(&self, trace: &Trace) -> Result<(Machine, usize)> {
        let machine = Machine::new(&self.running)?;
        let device = search::one_device(&machine, &self.device, trace)?;
        Ok((machine, device))
    }

    fn test_case(&self, trace: &Trace, launch: Option<u64>) -> Result<String> {
        let machine = Machine::new(&self.running)?;
        let failing = self.device.as_deref().map(|name| machine.select(name)).transpose()?;
        let good = self.good.parse(&machine)?;
        let (test, remarks) =
            progress::shown(&machine, |runner| c::prepare(runner, trace, failing, good.as_ref(), launch))?;
        let written = self.written(c::write(&test, &self.output))?;
        remarks.iter().chain(&written.notes).for_each(|note| remark(note));
        Ok(format!("{}, {}", count(written.calls, "call"), count(written.comparisons, "comparison")))
    }

    fn timeline(&self, trace: &Trace) -> Result<String> {
        let output = Output::for_other_format(&self.output)?;
        let (machine, device) = self.machine(trace)?;
        let settings = Settings { profiling: true, contents: Contents::Differences.into(), ..Settings::default() };
        let profiled = progress::shown(&machine, |runner| {
            runner.progress("timing the commands");
            runner.run(trace, device, &settings)
        })?;
        let mut timed = 0;
        output.write(|file| match perfetto::write(trace, &profiled, BufWriter::new(file)) {
            Ok(count) => {
                timed = count;
                Ok(())
            }
            Err(Error::Io(error)) => Err(error),
            Err(error) => Err(io::Error::other(error)),
        })?;
        if let Some(ending) = profiled.ending().filter(|_| !reduce::ran_to_end(&profiled)) {
            remark(&format!(
                "warning: later commands have no times: the replay {}",
                cltrace_analyze::show::ending(ending)
            ));
        }
        Ok(format!("{}, {} timed", count(trace.call_count(), "call"), count(timed, "command")))
    }

    fn simulation(&self, trace: &Trace, launch: Option<u64>) -> Result<String> {
        let launch = launch.map_or_else(|| oclgrind::only_launch(trace), Ok)?;
        let (machine, device) = self.machine(trace)?;
        let alone = progress::shown(&machine, |runner| reduce::extract(runner, trace, device, launch))?;
        let oclgrind::Simulation { path, command } = self.written(oclgrind::write(&alone, &self.output))?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        Ok(format!(
            "call {launch}; run `{command}`{}",
            folder.map_or(String::new(), |f| format!(" in {}", f.display()))
        ))
    }

    fn arrays(&self, trace: &Trace, call: Option<u64>) -> Result<String> {
        let launch = call.filter(|&number| trace.calls_from(number).next().is_some_and(|call| call.api().is_launch()));
        if launch.is_none() && self.device.is_none() {
            return Ok(count(self.written(npy::write(trace, &self.output, call))?, "file"));
        }
        let (machine, device) = self.machine(trace)?;
        let replayed = progress::shown(&machine, |runner| match launch {
            Some(launch) => reduce::extract(runner, trace, device, launch),
            None => reduce::with_results(trace, &runner.run(trace, device, &Settings::default())?),
        })?;
        let only = call.filter(|_| launch.is_none());
        Ok(count(self.written(npy::write(&replayed, &self.output, only))?, "file"))
    }
}
