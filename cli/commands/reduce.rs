//! `cltrace reduce`

use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;
use cltrace_analyze::{Error, Findings, Runner, reduce};
use cltrace_proto::file::Trace;
use cltrace_replay::Scratch;
use serde_json::json;

use crate::machine::Machine;
use crate::output::{Force, Kind, Output};
use crate::print::{self, remark};
use crate::progress;
use crate::search::{self, measure, shrinkage, summarise};

/// Find the smallest trace that fails in the same way
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace reduce app.cltrace --device oclgrind -o small.cltrace
  cltrace reduce app.cltrace --kernel blur -o blur.cltrace
  cltrace reduce app.cltrace --test 'cltrace check {} | grep -q race' -o small.cltrace")]
pub struct Arguments {
    /// Where the smaller trace goes, or `-`
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    force: Force,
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
    search: search::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let output = Output::new(&arguments.output, Kind::Trace, arguments.force)?;
    let trace = arguments.search.trace()?;
    let _scratch = Scratch::for_temporary_files()?;
    let launch = arguments.kernel.as_deref().map(|name| reduce::find_launch(&trace, name)).transpose()?;
    let (machine, device, options) = arguments.search.prepare(&trace)?;
    let (result, findings, mut json) = match launch.or(arguments.call) {
        Some(launch) => {
            let good = options.good.as_ref();
            let (alone, source) =
                progress::shown(&machine, |runner| reduce::cut_out(runner, &trace, device, good, launch))?;
            remark(&source);
            (alone, Findings::default(), json!({ "launch": launch }))
        }
        None => {
            let end = Instant::now().checked_add(options.budget).filter(|_| !options.budget.is_zero());
            let test = arguments
                .test
                .as_ref()
                .map(|command| |candidate: &Trace| passes_test(command, candidate, &machine, end));
            let test = test.as_ref().map(|test| test as _);
            let reduced = progress::shown(&machine, |runner| {
                reduce::reduce_within(runner, &trace, device, &options, test, arguments.search.scope())
            })?;
            let json = summarise(&machine, &reduced);
            (reduced.trace, Findings { findings: reduced.finding.into_iter().collect(), ..Findings::default() }, json)
        }
    };
    let mut out = output.write(|mut file| result.copy_to(&mut file))?;
    json["before"] = measure(&trace);
    json["after"] = measure(&result);
    print::findings_to(&mut out, &arguments.search.printing(), findings, "", json)?;
    remark(&format!("wrote {} ({})", arguments.output.display(), shrinkage(&trace, &result)));
    Ok(0)
}

/// Runs the user's test on a candidate, until `end` at the latest.
fn passes_test(
    command: &str,
    candidate: &Trace,
    machine: &Machine,
    end: Option<Instant>,
) -> cltrace_analyze::Result<bool> {
    const VARIABLE: &str = "CLTRACE_CANDIDATE";
    let mut file = tempfile::Builder::new().suffix(".cltrace").tempfile()?;
    candidate.copy_to(&mut file)?;
    let path = shlex::try_quote(&file.path().to_string_lossy()).map_err(io::Error::other)?.into_owned();
    let names_candidate = command.contains("{}") || command.contains(VARIABLE);
    let line = if names_candidate { command.replace("{}", &path) } else { format!("{command} {path}") };
    let mut shell = Command::new("sh");
    shell.args(["-c", &line]).env(VARIABLE, file.path());
    shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let must_stop = || machine.is_interrupted() || end.is_some_and(|end| Instant::now() >= end);
    let status = match cltrace_replay::run_until(&mut shell, must_stop)? {
        Some(status) if !machine.is_interrupted() => status,
        _ => return Err(Error::Interrupted),
    };
    match status.code() {
        Some(126 | 127) => Err(io::Error::other(format!("the shell cannot run the test command `{command}`")).into()),
        _ => Ok(status.success()),
    }
}
