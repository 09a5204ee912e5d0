//! `cltrace capture`

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cltrace_capture::UNKNOWN_SOURCE_REMARK;
use cltrace_capture::launcher::{self, Installed, Options, Outcome, Output, Session, TraceFiles, Written};
use cltrace_capture::settings::{Scope, Settings};
use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Contents, Summary};
use cltrace_proto::window::OPENING_REMARK;
use cltrace_proto::{Api, text};

use crate::machine::{LAYER, Machine};
use crate::output::{self, Force, Kind};
use crate::print::remark;

/// Run a program and record its OpenCL calls
#[derive(clap::Args)]
#[command(after_help = "Example:
  cltrace capture -o app.cltrace -- ./app input.png
  cltrace capture --keep-last 500MB --stacks -- ./simulation")]
pub struct Arguments {
    /// Where the trace goes [default: PROGRAM.cltrace, never overwriting]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
    /// Show the program only this device's driver
    #[arg(short, long, value_name = "D")]
    device: Option<String>,
    /// Also record what each kernel left in its buffers; this waits after each launch
    #[arg(long)]
    snapshots: bool,
    /// Exit with status 2 when nothing was recorded
    #[arg(long)]
    require_trace: bool,
    /// Make the program build its kernels from source, not from its binary cache
    #[arg(long)]
    from_source: bool,
    /// Put each launch on disk before the driver gets it, for drivers that freeze the machine
    #[arg(long)]
    sync: bool,
    /// Which buffer contents to keep
    #[arg(long, value_enum, default_value_t = Keep::All)]
    contents: Keep,
    /// Stop recording before the trace passes this size, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE")]
    max_size: Option<bytesize::ByteSize>,
    /// Keep only the end of the run, in about this size; SIGUSR1 saves a copy while the program goes on
    #[arg(long, value_name = "SIZE", conflicts_with = "max_size")]
    keep_last: Option<bytesize::ByteSize>,
    /// Start recording at this kernel launch; launches count from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    start_at_launch: Option<u64>,
    /// Start recording when cltrace gets SIGUSR2
    #[arg(long)]
    start_on_signal: bool,
    /// Record where in the program each call is made; lines need a build with -g
    #[arg(long)]
    stacks: bool,
    /// Compress harder and more slowly
    #[arg(long)]
    small: bool,
    /// Do not look for stores that the program made with no call into CL_MEM_USE_HOST_PTR memory or device USM
    #[arg(long)]
    trust_host_memory: bool,
    /// Start nothing: print the variables for a service or an IDE, and record until Ctrl-C
    #[arg(long, conflicts_with = "program")]
    print_env: bool,
    /// Start nothing: write the layer's library, to stand in for libOpenCL.so or OpenCL.dll
    #[arg(long, value_name = "FILE", conflicts_with_all = RECORDING_OPTIONS)]
    write_layer: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required_unless_present_any = ["print_env", "write_layer"], trailing_var_arg = true)]
    program: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Keep {
    /// Everything
    All,
    /// What the program sends, and only hashes of what it reads back
    Inputs,
    /// No contents: the trace can be read and checked, but not replayed faithfully
    None,
}

const RECORDING_OPTIONS: [&str; 16] = [
    "output",
    "device",
    "snapshots",
    "require_trace",
    "from_source",
    "sync",
    "contents",
    "max_size",
    "keep_last",
    "start_at_launch",
    "start_on_signal",
    "stacks",
    "small",
    "trust_host_memory",
    "print_env",
    "program",
];

const MIN_SIZE_LIMIT: u64 = 256 << 10;

pub fn run(arguments: Arguments) -> Result<u8> {
    if let Some(reason) = launcher::UNAVAILABLE {
        bail!(reason);
    }
    if let Some(path) = &arguments.write_layer {
        ensure!(!LAYER.is_empty(), "this cltrace was built without the layer");
        output::Output::new(path, Kind::Layer, arguments.force)?.write(|file| file.write_all(LAYER))?;
        return Ok(0);
    }
    let (driver, variables) = arguments.device.as_deref().map(Machine::driver_for_program).transpose()?.unzip();
    let options = options(&arguments, driver)?;
    let scope = scope(&arguments, &options.output)?;
    let mut session = match Installed::new(LAYER).and_then(|layer| Session::start_with(&options, scope, &layer)) {
        Ok(session) => session,
        Err(error) if arguments.require_trace || arguments.print_env => return Err(error.into()),
        Err(error) => {
            remark(&format!("{error}; the program runs unrecorded"));
            return run_unrecorded(&arguments.program, &options.output);
        }
    };
    for (name, value) in variables.iter().flatten().filter_map(|entry| entry.split_once('=')) {
        session.variables.push((name.into(), value.into()));
    }
    describe_signals(scope);
    let status = if arguments.print_env {
        print_variables(&session)?;
        session.wait_for_interrupt();
        None
    } else {
        Some(session.run(&arguments.program))
    };
    let outcome = session.finish();
    let status = match status.transpose() {
        Ok(status) => status,
        Err(error) => return failed_to_start(error),
    };
    let recorded = summarise(&outcome);
    if arguments.require_trace && !recorded {
        return Ok(2);
    }
    match status {
        Some(status) => launcher::exit_like(status),
        None => Ok(0),
    }
}

fn run_unrecorded(program: &[OsString], output: &Output) -> Result<u8> {
    let mut files = TraceFiles::new(output);
    let status = match launcher::run_alone(program) {
        Ok(status) => status,
        Err(error) => return failed_to_start(error),
    };
    for text in files.set_aside_earlier_traces() {
        remark(&text);
    }
    launcher::exit_like(status)
}

fn options(arguments: &Arguments, driver: Option<OsString>) -> Result<Options> {
    let program = arguments.program.first().map_or(Path::new("capture"), Path::new);
    let path = arguments.output.clone().unwrap_or_else(|| launcher::default_output(program));
    if path == Path::new("-") || path == Path::new("/dev/stdout") {
        bail!("capture cannot write the trace to standard output, which is the program's own; name a file");
    }
    if arguments.output.is_some() {
        output::check(&path, Kind::Trace, arguments.force)?;
    }
    if !path.exists() || arguments.output.is_none() {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(folder).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let max_size = arguments.max_size.map(|size| size.0);
    for (option, size) in [("--max-size", arguments.max_size), ("--keep-last", arguments.keep_last)] {
        ensure!(
            size.is_none_or(|size| size.0 >= MIN_SIZE_LIMIT),
            "{option} must be at least {}",
            text::size(MIN_SIZE_LIMIT)
        );
    }

    let contents = match arguments.contents {
        Keep::All => Contents::All,
        Keep::Inputs => Contents::Inputs,
        Keep::None => Contents::None,
    };
    let Arguments { snapshots, sync, from_source, trust_host_memory, small, .. } = *arguments;
    Ok(Options {
        output: Output { path: path.into(), overwrite: arguments.output.is_some(), small, max_size },
        settings: Settings { snapshots, sync, from_source, trust_host_memory, contents },
        driver,
    })
}

fn scope(arguments: &Arguments, output: &Output) -> Result<Scope> {
    let mut scope = Scope::default();
    scope.keep_last = arguments.keep_last.map(|size| size.0);
    scope.start_at_launch = arguments.start_at_launch;
    scope.start_on_signal = arguments.start_on_signal;
    scope.stacks = arguments.stacks;
    ensure!(launcher::HAS_SIGNALS || !scope.start_on_signal, "this system has no signals; use --start-at-launch");
    let path = Path::new(&output.path);
    if scope.keep_last.is_some() && output.overwrite && path.exists() {
        ensure!(path.is_file(), "--keep-last replaces its trace as it goes, so {} must be a file", path.display());
        tempfile::tempfile_in(path.canonicalize()?.with_file_name(""))
            .with_context(|| format!("--keep-last cannot make a file beside {}", path.display()))?;
    }
    Ok(scope)
}

fn describe_signals(scope: Scope) {
    let id = std::process::id();
    if scope.start_on_signal {
        remark(&format!("`kill -USR2 {id}` starts recording"));
    }
    if scope.keep_last.is_some() && launcher::HAS_SIGNALS {
        remark(&format!("`kill -USR1 {id}` saves a copy of the trace while the program goes on"));
    }
}

/// The statuses that a shell gives.
pub fn failed_to_start(error: launcher::Error) -> Result<u8> {
    let launcher::Error::Start { source, .. } = &error else { return Err(error.into()) };
    remark(&error.to_string());
    Ok(if source.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

fn print_variables(session: &Session) -> Result<()> {
    let mut lines = String::new();
    for (name, value) in &session.variables {
        lines += &format!("export {}={}\n", name.display(), shlex::try_quote(&value.to_string_lossy())?);
    }
    std::io::stdout().write_all(lines.as_bytes())?;
    remark("start the program as this user with these variables; press Ctrl-C here when it has ended");
    Ok(())
}

/// Says what was recorded, and returns whether anything was.
fn summarise(outcome: &Outcome) -> bool {
    if outcome.collector_died {
        remark("the collector was killed; the program ran on, and its trace ends at that point");
    }
    for text in &outcome.remarks {
        remark(text);
    }
    let mut recorded = false;
    let mut lacks_source = false;
    for written in &outcome.traces {
        let described = describe(written);
        recorded |= described.has_calls;
        lacks_source |= described.lacks_source;
    }
    if lacks_source {
        suggest_from_source();
    }
    match outcome.unrecorded {
        0 => {}
        1 => remark("warning: 1 process used OpenCL, but could not be recorded"),
        count => remark(&format!("warning: {count} processes used OpenCL, but could not be recorded")),
    }
    if outcome.lingering {
        remark("the program left processes running; they are recorded until they end");
    } else if outcome.traces.is_empty() && !outcome.collector_died && outcome.unrecorded == 0 {
        remark(
            "the program made no OpenCL call that cltrace could see, so there is no trace. It may not have used OpenCL, \
             found no loader, been linked straight to a driver, cleared its environment, or run setuid or in a container",
        );
    }
    recorded
}

fn suggest_from_source() {
    remark(
        "warning: the program loaded kernels as binaries, whose source cltrace has not seen. \
         They cannot be checked, or replayed on another driver",
    );
    let words: Vec<String> = std::env::args_os().skip(2).map(|word| word.to_string_lossy().into()).collect();
    let rest = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    remark(&format!("if they come from its cache, capture again with: cltrace capture --from-source {rest}"));
}

/// What the summary of all traces needs to know about one of them.
struct Described {
    has_calls: bool,
    /// The program loaded a binary whose source is unknown.
    lacks_source: bool,
}

fn describe(written: &Written) -> Described {
    let path = Path::new(&written.path);
    if let Some(problem) = &written.problem {
        remark(&format!("cannot write {}: {problem}; the program ran on, and the trace is cut short", path.display()));
    }
    if written.running {
        remark(&format!("still writing {}", path.display()));
    }
    if !path.is_file() {
        // A pipe or a device cannot be read back.
        return Described { has_calls: written.problem.is_none(), lacks_source: false };
    }
    if written.running {
        return Described { has_calls: true, lacks_source: false };
    }
    let Ok(trace) = Trace::open(path) else {
        return Described { has_calls: false, lacks_source: false };
    };

    let summary = trace.summary();
    remark(&format!("wrote {} ({}, {})", path.display(), text::count(summary.calls, "call"), text::size(trace.size())));
    // The order of platforms changes from run to run, and with it the device that a program takes.
    if let Some(device) = trace.device()
        && device.usage > 0
    {
        remark(&format!("it ran on {}", device.label()));
    }
    let mut lacks_source = false;
    for made in trace.remarks() {
        if made.text == UNKNOWN_SOURCE_REMARK {
            lacks_source = true;
        } else if made.text.starts_with(OPENING_REMARK) {
            remark(&made.text);
        } else {
            remark(&format!("warning: {}", made.text));
        }
    }
    if let Some(ending) = trace.ending()
        && ending.how() == How::Stopped
    {
        remark(&format!("warning: recording stopped early: {}", ending.reason));
        return Described { has_calls: true, lacks_source };
    }
    describe_unfinished_calls(&trace, &summary);
    describe_missing_platforms(&summary);
    Described { has_calls: summary.calls > 0, lacks_source }
}

fn describe_unfinished_calls(trace: &Trace, summary: &Summary) {
    let Some(ending) = trace.ending() else { return };
    for call in summary.in_flight.iter().take(4) {
        let number = call.call;
        let name = trace.function_name(call.function);
        // An exception may have left the call, and the program gone on.
        if number < summary.calls && ending.how() == How::Exited {
            remark(&format!("call {number}, {name}, never returned"));
        } else {
            remark(&format!("the program ended during call {number}, {name}"));
        }
    }
}

fn describe_missing_platforms(summary: &Summary) {
    let get_platforms = Api::clGetPlatformIDs as u32;
    if summary.in_flight.iter().any(|call| call.function == get_platforms) {
        remark("a driver failed while it was being loaded; `cltrace doctor` names it");
    } else if summary.functions.iter().any(|tally| tally.function == get_platforms && tally.failed == summary.calls) {
        remark("the program found no OpenCL platform; `cltrace doctor` says why");
    }
}
