//! `cltrace reduce`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cltrace_analyze::reduce::{self, Rate, Reduced, Stop};
use cltrace_analyze::{Error, Findings, Runner};
use cltrace_proto::file::Trace;
use cltrace_proto::text::{count, size};
use serde_json::json;

use crate::machine::{self, Machine};
use crate::print::{self, remark};
use crate::{good, input};

/// Find the smallest trace that fails in the same way
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace reduce app.cltrace --device oclgrind -o small.cltrace
  cltrace reduce app.cltrace --kernel blur -o blur.cltrace
  cltrace reduce app.cltrace --test 'cltrace check {} | grep -q race' -o small.cltrace")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// The device on which it fails [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Option<String>,
    /// Where the smaller trace goes, or `-`
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Keep a step where this shell command exits 0. It gets the candidate's path in place of `{}`, or
    /// else as its last argument, and in CLTRACE_CANDIDATE
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["kernel", "call"])]
    test: Option<String>,
    /// Only cut out the first launch of this kernel with its inputs, failing or not
    #[arg(long, value_name = "NAME", conflicts_with = "call")]
    kernel: Option<String>,
    /// Only cut out this launch with its inputs, failing or not
    #[arg(long, value_name = "N")]
    call: Option<u64>,
    #[command(flatten)]
    search: Search,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: machine::Arguments,
}

/// The options that `report` shares.
#[derive(clap::Args)]
pub struct Search {
    #[command(flatten)]
    good: good::Arguments,
    /// Begin no further step after this long
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    budget: Duration,
    /// Adapt calls to the device as `replay` does, to reach a failure behind one that the device refuses
    #[arg(long)]
    adapt: bool,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Search {
    pub fn options(&self, machine: &Machine) -> Result<reduce::Options> {
        Ok(reduce::Options { good: self.good.parse(machine)?, budget: self.budget, adapt: self.adapt })
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let (trace, output) = (input::open(arguments.trace.as_deref())?, Output::new(&arguments.output)?);
    let machine = Machine::new(&arguments.running)?;
    let device = one_device(&machine, arguments.device.as_ref(), &trace)?;
    let launch = arguments.kernel.as_deref().map(|name| reduce::find_launch(&trace, name)).transpose()?;
    let options = arguments.search.options(&machine)?;
    let (result, findings, mut json) = match launch.or(arguments.call) {
        Some(launch) => {
            let (alone, source) = reduce::cut_out(&machine, &trace, device, options.good.as_ref(), launch)?;
            machine.clear_progress();
            remark(&source);
            (alone, Findings::default(), json!({ "launch": launch }))
        }
        None => {
            let test = arguments.test.as_ref().map(|command| |candidate: &Trace| holds(command, candidate, &machine));
            let reduced = reduce::reduce(&machine, &trace, device, &options, test.as_ref().map(|test| test as _))?;
            machine.clear_progress();
            let json = summarise(&machine, &reduced);
            (reduced.trace, Findings { findings: reduced.finding.into_iter().collect(), ..Findings::default() }, json)
        }
    };
    let mut out = output.write(|mut file| result.copy_to(&mut file))?;
    (json["before"], json["after"]) = (measure(&trace), measure(&result));
    print::findings_to(&mut out, &print::Arguments { json: arguments.json, ignore: Vec::new() }, findings, "", json)?;
    remark(&format!("wrote {} ({})", arguments.output.display(), shrinkage(&trace, &result)));
    Ok(0)
}

pub fn one_device(machine: &Machine, name: Option<&String>, trace: &Trace) -> Result<usize> {
    let devices = machine.select_many(name.cloned().as_slice(), trace)?;
    ensure!(devices.len() == 1, "name one device: the one on which the trace fails");
    Ok(devices[0])
}

pub fn measure(trace: &Trace) -> serde_json::Value {
    json!({ "calls": trace.call_count(), "bytes": trace.size() })
}

pub fn shrinkage(before: &Trace, after: &Trace) -> String {
    let calls = |trace: &Trace| count(trace.call_count(), "call");
    format!("{} and {}, from {} and {}", calls(after), size(after.size()), calls(before), size(before.size()))
}

/// Says how the search went, and returns the same as JSON.
pub fn summarise(machine: &Machine, reduced: &Reduced) -> serde_json::Value {
    let good = reduced.passes_on.map(|witness| machine.devices()[witness].label());
    reduced.remarks.iter().for_each(|text| remark(text));
    match reduced.stop {
        Stop::Done => {}
        Stop::Budget => remark("the time was up before the search was over; --budget gives it more"),
        Stop::Interrupted => remark("interrupted: this is the smallest trace so far"),
    }
    if reduced.needs_strict {
        remark("`replay` adapts the failing call unless it is given --strict; --adapt looks for a failure behind it");
    }
    if let (Some(Rate { failed, runs }), Some(_)) = (reduced.rate, &reduced.finding) {
        let fails = match runs {
            1 => "fails in the same way".into(),
            _ if failed == runs => format!("failed in all of {runs} runs"),
            _ => format!("failed in {failed} of {runs} runs: the failure comes and goes"),
        };
        let passes = good.as_ref().map(|good| format!("; it passes on {good}")).unwrap_or_default();
        remark(&format!("the result {fails}{passes}"));
    }
    json!({ "good": good, "rate": reduced.rate, "runs": reduced.runs, "stop": reduced.stop, "needs_strict": reduced.needs_strict, "steps": reduced.steps })
}

/// Runs the user's test on a candidate.
fn holds(command: &str, candidate: &Trace, machine: &Machine) -> cltrace_analyze::Result<bool> {
    const VARIABLE: &str = "CLTRACE_CANDIDATE";
    let mut file = tempfile::Builder::new().suffix(".cltrace").tempfile()?;
    candidate.copy_to(&mut file)?;
    let path = shlex::try_quote(&file.path().to_string_lossy()).map_err(io::Error::other)?.into_owned();
    let line = match command.contains("{}") || command.contains(VARIABLE) {
        true => command.replace("{}", &path),
        false => format!("{command} {path}"),
    };
    let mut shell = Command::new("sh");
    shell.args(["-c", &line]).env(VARIABLE, file.path());
    let status = shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    match status.code() {
        _ if machine.is_interrupted() => Err(Error::Interrupted),
        Some(126 | 127) => Err(io::Error::other(format!("the shell cannot run the test command `{command}`")).into()),
        _ => Ok(status.success()),
    }
}

/// A file that appears whole or not at all. It is opened first, so that a wrong path costs no search.
pub struct Output(Option<(tempfile::NamedTempFile, PathBuf)>);

impl Output {
    pub fn new(path: &Path) -> Result<Self> {
        if path == "-" {
            return Ok(Self(None));
        }
        ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // A plain file, so that it gets the usual permissions.
        let file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path));
        let file = file.map_err(|error| io::Error::from(error.kind()));
        Ok(Self(Some((file.with_context(|| format!("cannot write {}", path.display()))?, path.into()))))
    }

    /// Returns the stream that is left for results.
    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Box<dyn Write>> {
        let Some((mut file, path)) = self.0 else {
            write(&mut io::stdout().lock())?;
            return Ok(Box::new(anstream::stderr()));
        };
        // A device such as /dev/null is written to, never replaced.
        let written = match path.metadata() {
            Ok(existing) if !existing.is_file() => std::fs::File::create(&path).and_then(|mut file| write(&mut file)),
            _ => write(&mut file).and_then(|()| file.persist(&path).map(drop).map_err(io::Error::from)),
        };
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Box::new(anstream::stdout()))
    }
}
