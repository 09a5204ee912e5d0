//! `cltrace report`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use cltrace_analyze::Findings;
use cltrace_analyze::report::{self, Identity};
use cltrace_proto::text::size;
use serde_json::json;

use super::reduce::{Output, Search, measure, one_device, shrinkage, summarise};
use crate::input;
use crate::machine::{self, Machine};
use crate::print::{self, remark};

/// Write a reduced trace, a C program, a page and a text for a bug report into one zip
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace report app.cltrace --device oclgrind -o bug.zip
  cltrace report app.cltrace --device pocl --good intel --redact -o bug.zip")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// The device on which it fails [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Option<String>,
    /// Where the zip goes, or `-`
    #[arg(short, long, value_name = "FILE.zip")]
    output: PathBuf,
    /// Replace buffer contents, and remove paths and the names of the user and the host
    #[arg(long)]
    redact: bool,
    #[command(flatten)]
    search: Search,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: machine::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let (trace, output) = (input::open(arguments.trace.as_deref())?, Output::new(&arguments.output)?);
    let machine = Machine::new(&arguments.running)?;
    let device = one_device(&machine, arguments.device.as_ref(), &trace)?;
    let render = |findings: &Findings| anstream::adapter::strip_str(&print::render(findings, "")).to_string();
    let (reduce, redact) = (arguments.search.options(&machine)?, arguments.redact.then(identity));
    let patience = arguments.running.timeout.and(Some(arguments.running.limits()?.timeout));
    let report = report::report(&machine, &trace, device, &report::Options { reduce, redact, patience, render: &render })?;
    machine.clear_progress();

    let bytes = report.zip.metadata()?.len();
    let mut out = output.write(|mut file| std::io::copy(&mut &report.zip, &mut file).map(drop))?;
    let mut json = summarise(&machine, &report.reduced);
    (json["before"], json["after"]) = (measure(&trace), measure(&report.trace));
    (json["bytes"], json["files"], json["discloses"]) = (json!(bytes), json!(report.files), json!(report.discloses));
    (json["still_fails"], json["warnings"]) = (json!(report.still_fails), json!(report.warnings));
    let printing = print::Arguments { json: arguments.json, ignore: Vec::new() };
    print::findings_to(&mut out, &printing, report.findings.clone(), "", json)?;
    if !arguments.json {
        writeln!(out, "\nThe zip discloses:\n  {}", report.discloses.join("\n  "))?;
    }
    report.warnings.iter().for_each(|warning| remark(&format!("warning: {warning}")));
    if !report.holds_trace() {
        let mut beside = arguments.output.clone().into_os_string();
        beside.push(".cltrace");
        Output::new(beside.as_ref())?.write(|mut file| report.trace.copy_to(&mut file))?;
        remark(&format!("wrote {}", beside.display()));
    }
    let (path, shrinkage) = (arguments.output.display(), shrinkage(&trace, &report.trace));
    remark(&format!("wrote {path} ({}; its trace has {shrinkage})", size(bytes)));
    Ok(0)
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
