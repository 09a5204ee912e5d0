//! `cltrace export`

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cltrace_analyze::export::{c, npy, oclgrind, perfetto, sources};
use cltrace_analyze::{Runner, reduce};
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use cltrace_proto::text::count;

use crate::machine::{self, Machine};
use crate::print::remark;
use crate::{good, input};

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
    #[arg(short, long, value_enum)]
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
        Format::Sources => Ok(count(sources::write(&trace, output)?, "source file")),
    }?;
    trace.shortfall().into_iter().for_each(|shortfall| remark(&format!("warning: {shortfall}")));
    remark(&format!("wrote {} ({what})", output.display()));
    Ok(0)
}

impl Arguments {
    /// The device to replay on.
    fn machine(&self, trace: &Trace) -> Result<(Machine, usize)> {
        let machine = Machine::new(&self.running)?;
        let device = *machine.select_many(self.device.as_slice(), trace)?.first().context("there is no device here")?;
        Ok((machine, device))
    }

    fn test_case(&self, trace: &Trace, launch: Option<u64>) -> Result<String> {
        let machine = Machine::new(&self.running)?;
        let failing = self.device.as_deref().map(|name| machine.select(name)).transpose()?;
        let (test, remarks) = c::prepare(&machine, trace, failing, self.good.parse(&machine)?.as_ref(), launch)?;
        machine.clear_progress();
        let written = c::write(&test, &self.output)?;
        remarks.iter().chain(&written.notes).for_each(|note| remark(note));
        Ok(format!("{}, {}", count(written.calls, "call"), count(written.comparisons, "comparison")))
    }

    fn timeline(&self, trace: &Trace) -> Result<String> {
        let (machine, device) = self.machine(trace)?;
        let settings = Settings { profiling: true, contents: Contents::Differences.into(), ..Settings::default() };
        let profiled = machine.run(trace, device, &settings)?;
        machine.clear_progress();
        let out: Box<dyn Write> = match &self.output {
            path if path == Path::new("-") => Box::new(std::io::stdout().lock()),
            path => Box::new(File::create(path).with_context(|| format!("cannot write {}", path.display()))?),
        };
        let timed = perfetto::write(trace, &profiled, BufWriter::new(out))?;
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
        let alone = reduce::extract(&machine, trace, device, launch)?;
        machine.clear_progress();
        let oclgrind::Simulation { path, command } = oclgrind::write(&alone, &self.output)?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        Ok(format!(
            "call {launch}; run `{command}`{}",
            folder.map_or(String::new(), |f| format!(" in {}", f.display()))
        ))
    }

    fn arrays(&self, trace: &Trace, call: Option<u64>) -> Result<String> {
        let launch = call.filter(|&number| trace.calls_from(number).next().is_some_and(|call| call.api().is_launch()));
        if launch.is_none() && self.device.is_none() {
            return Ok(count(npy::write(trace, &self.output, call)?, "file"));
        }
        let (machine, device) = self.machine(trace)?;
        let (replayed, only) = match launch {
            Some(launch) => (reduce::extract(&machine, trace, device, launch)?, None),
            None => (reduce::with_results(trace, &machine.run(trace, device, &Settings::default())?)?, call),
        };
        machine.clear_progress();
        Ok(count(npy::write(&replayed, &self.output, only)?, "file"))
    }
}
