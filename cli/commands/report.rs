//! `cltrace report`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cltrace_analyze::Findings;
use cltrace_analyze::report::{self, Identity};
use cltrace_proto::text::size;
use cltrace_replay::Scratch;
use serde_json::json;

use crate::output::{self, Force, Kind, Output};
use crate::print::{self, remark};
use crate::progress;
use crate::search::{self, measure, shrinkage, summarise};

/// Write a reduced trace, a C program, a page and a text for a bug report into one zip
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace report app.cltrace --device oclgrind -o bug.zip
  cltrace report app.cltrace --device pocl --good intel --redact -o bug.zip")]
pub struct Arguments {
    /// Where the zip goes, or `-`
    #[arg(short, long, value_name = "FILE.zip")]
    output: PathBuf,
    #[command(flatten)]
    force: Force,
    /// Replace buffer contents and the names in kernels; remove comments, paths and the names of the user and the host
    #[arg(long)]
    redact: bool,
    #[command(flatten)]
    search: search::Arguments,
}

pub fn run(Arguments { output: path, force, redact, search }: Arguments) -> Result<u8> {
    let output = Output::new(&path, Kind::Report, force)?;
    let side_path = side_trace_path(&path, &output);
    output::check(&side_path, Kind::Trace, force)?;
    let trace = search.trace()?;
    let _scratch = Scratch::for_temporary_files()?;
    let (machine, device, reduce) = search.prepare(&trace)?;
    let render = |findings: &Findings| anstream::adapter::strip_str(&print::render(findings, "")).to_string();
    let patience = search.running.timeout.and(Some(search.running.limits()?.timeout));
    let options =
        report::Options { reduce, redact: if redact { Some(identity()) } else { None }, patience, render: &render };
    let report =
        progress::shown(&machine, |runner| report::report_within(runner, &trace, device, &options, search.scope()))?;

    // The side trace goes first, so that there is never a zip whose trace is missing.
    if !report.holds_trace() {
        Output::new(&side_path, Kind::Trace, force)?.write(|mut file| report.trace.copy_to(&mut file))?;
    }
    let bytes = report.zip.metadata()?.len();
    let mut out = output.write(|mut file| std::io::copy(&mut &report.zip, &mut file).map(drop))?;
    let mut json = summarise(&machine, &report.reduced);
    json["before"] = measure(&trace);
    json["after"] = measure(&report.trace);
    json["bytes"] = json!(bytes);
    json["files"] = json!(report.files);
    json["discloses"] = json!(report.discloses);
    json["still_fails"] = json!(report.still_fails);
    json["warnings"] = json!(report.warnings);
    print::findings_to(&mut out, &search.printing(), report.findings.clone(), "", json)?;
    if !search.json {
        writeln!(out, "\nThe zip discloses:\n  {}", report.discloses.join("\n  "))?;
    }
    for warning in &report.warnings {
        remark(&format!("warning: {warning}"));
    }
    if !report.holds_trace() {
        remark(&format!("wrote {}", side_path.display()));
    } else if side_path.exists() {
        remark(&format!("warning: {} is not part of this report, whose trace is in the zip", side_path.display()));
    }
    let path = path.display();
    let shrinkage = shrinkage(&trace, &report.trace);
    remark(&format!("wrote {path} ({}; its trace has {shrinkage})", size(bytes)));
    Ok(0)
}

/// Where the trace goes if it is too large for the zip.
fn side_trace_path(path: &Path, output: &Output) -> PathBuf {
    let mut name = if output.is_file() { path.as_os_str().to_owned() } else { "report.zip".into() };
    name.push(".cltrace");
    name.into()
}

fn identity() -> Identity {
    let variables = |names: &[&str]| names.iter().filter_map(|name| std::env::var(name).ok()).collect::<Vec<_>>();
    let home = std::env::home_dir().and_then(|home| Some(home.file_name()?.to_string_lossy().into_owned()));
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().to_owned());
    Identity {
        users: variables(&["USER", "LOGNAME", "USERNAME", "SUDO_USER"]).into_iter().chain(home).collect(),
        hosts: variables(&["HOSTNAME", "COMPUTERNAME"]).into_iter().chain(host).collect(),
    }
}
