//! `cltrace replay`

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cltrace_analyze::diff::Comparison;
use cltrace_analyze::show::with_stacks;
use cltrace_analyze::verdict::{self, Replayed};
use cltrace_analyze::{Findings, Runner};
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use cltrace_proto::{Device, options, text};
use serde_json::{Value as Json, json};

use super::diff::Tolerance;
use crate::coverage::Coverage;
use crate::machine::{self, Machine};
use crate::output::{Force, Kind, Output};
use crate::print::{self, ERROR, GOOD, WARNING};
use crate::{debugging, input, progress};

/// Run a trace on a device, and compare what happens with what was recorded
#[derive(clap::Args)]
#[command(after_help = "Example:
  cltrace replay app.cltrace --device oclgrind
  cltrace replay --device all
  cltrace replay --device pocl --device 'POCL_WORK_GROUP_METHOD=loops build/libpocl.so -cl-opt-disable'
  cltrace replay --device pocl --no-sandbox --wrapper 'gdb --args'
  cltrace replay bug.zip --device pocl --good intel --sources edited
  ssh gpu-box cltrace replay - -o - <app.cltrace >gpu.cltrace")]
pub struct Arguments {
    /// The trace, or - for standard input [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// A number from `cltrace devices`, a driver, the path of its library or .icd file, part of a device's name, or `all`;
    /// variables may come before it, and build options after it [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Vec<String>,
    /// Keep the replay as a trace; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
    /// Compare what each kernel leaves in memory, to name the first whose output differs
    #[arg(long)]
    snapshots: bool,
    /// Adapt no call or build option to the device
    #[arg(long)]
    strict: bool,
    /// Add these options to every build
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    build_options: Vec<String>,
    /// Build the sources in this folder, which `cltrace export --format sources` wrote
    #[arg(long, value_name = "DIR")]
    sources: Option<PathBuf>,
    /// Compare with a run on this device, of the same sources and options, and not with the recording
    #[arg(long, value_name = "D")]
    good: Option<String>,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    debugging: debugging::Arguments,
    #[command(flatten)]
    running: machine::Arguments,
    #[command(flatten)]
    printing: print::Arguments,
}

impl Arguments {
    fn settings(&self, trace: &Trace) -> Result<Settings> {
        let added = self.build_options.iter().flat_map(|line| options::parse(line.as_bytes()));
        let sources = self.sources.as_deref().map(|folder| cltrace_analyze::export::sources::edited(trace, folder));
        Ok(Settings {
            strict: self.strict,
            snapshots: self.snapshots,
            add_options: added.map(|option| String::from_utf8_lossy(&option).into()).collect(),
            sources: sources.transpose()?.unwrap_or_default(),
            contents: if self.output.is_some() { Contents::All } else { Contents::Differences }.into(),
            ..Settings::default()
        })
    }
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    let output = arguments.output.as_deref().map(|path| Output::new(path, Kind::Trace, arguments.force)).transpose()?;
    let is_piped = output.as_ref().is_some_and(Output::is_standard_output);
    ensure!(
        !is_piped || !std::io::stdout().is_terminal(),
        "a trace is binary: redirect standard output, or name a file"
    );
    let mut trace = input::open(arguments.trace.as_deref())?;
    let mut settings = arguments.settings(&trace)?;
    let debugging = arguments.debugging.prepare(&mut arguments.running)?;
    // Loading a driver takes longer than many a replay, so only the needed ones are loaded. With several
    // devices all are, since the table shows each device's number.
    let names: Vec<_> = arguments.device.iter().chain(&arguments.good).cloned().collect();
    let machine = if arguments.device.len() <= 1 {
        Machine::for_trace(&arguments.running, &names, &trace)?
    } else {
        Machine::new(&arguments.running, &names)?
    };
    let devices = machine.select_many(&arguments.device, &trace)?;
    ensure!(devices.len() == 1 || arguments.output.is_none(), "-o keeps one replay: name one device");
    if let Some(name) = &arguments.good {
        let good = machine.select(name).context("--good")?;
        trace = progress::shown(&machine, |runner| verdict::as_run_on(runner, &trace, good, &settings))?;
        settings.sources.clear();
    }
    if let Some(debugging) = debugging {
        ensure!(devices.len() == 1, "--wrapper and --dumps are for one replay: name one device");
        machine.workshop.debug_next_run(debugging);
    }
    let replay = |device: usize| {
        let options = arguments.tolerance.options();
        progress::shown(&machine, |runner| {
            runner.progress(&format!("replaying on {}", runner.devices()[device].label()));
            let mut replayed = verdict::replay(runner, &trace, device, &settings, &options)?;
            if arguments.strict {
                replayed.comparison.findings.incomplete.extend(verdict::lack_of_devices(&trace, &replayed.trace));
            }
            if devices.len() == 1 {
                verdict::name_first_kernel(runner, &trace, device, &settings, &options, &mut replayed)?;
            }
            replayed.comparison.findings = with_stacks(&trace, replayed.comparison.findings);
            Ok(replayed)
        })
    };
    let [device] = devices[..] else {
        let mut rows = Vec::new();
        for &device in &devices {
            rows.push(Row::new(&machine.devices()[device], device, replay(device), &arguments.printing)?);
        }
        return print_table(rows, &arguments.printing);
    };
    let Replayed { trace: replayed, mut comparison } = replay(device)?;
    let mut out: Box<dyn Write> = match output {
        Some(output) => output.write(|mut file| replayed.copy_to(&mut file))?,
        None => Box::new(anstream::stdout()),
    };
    if let Some(path) = &arguments.output
        && !is_piped
    {
        print::remark(&format!("wrote {} ({})", path.display(), text::size(replayed.size())));
    }
    let label = machine.devices()[device].label();
    let printed = printed(&replayed);
    if !arguments.printing.json && !printed.is_empty() {
        writeln!(out, "{}", printed.trim_end())?;
    }
    let coverage = Coverage::after_ignoring(&mut comparison, &arguments.printing);
    let extra = json!({ "device": label, "printed": printed });
    coverage.print(&mut out, &arguments.printing, comparison.findings, &format!("no difference on {label}"), extra)
}

/// What the kernels printed.
fn printed(replay: &Trace) -> String {
    replay.ending().map(|ending| text::block(&ending.stdout)).unwrap_or_default()
}

/// The outcome on one of several devices.
struct Row {
    number: usize,
    label: String,
    findings: Findings,
    coverage: Coverage,
}

impl Row {
    /// A device that cannot run the trace at all does not keep the others from it.
    fn new(
        device: &Device,
        number: usize,
        replayed: cltrace_analyze::Result<Replayed>,
        printing: &print::Arguments,
    ) -> Result<Self> {
        let mut comparison = match replayed {
            Ok(replayed) => replayed.comparison,
            Err(error @ cltrace_analyze::Error::Interrupted) => return Err(error.into()),
            Err(error) => {
                let incomplete = vec![text::line(error.to_string().as_bytes())];
                Comparison { findings: Findings { incomplete, ..Findings::default() }, ..Comparison::default() }
            }
        };
        let coverage = Coverage::after_ignoring(&mut comparison, printing);
        let mut findings = comparison.findings;
        let label = device.label();
        for finding in findings.findings.iter_mut().chain(&mut findings.notes) {
            finding.device = Some(label.clone());
        }
        Ok(Self { number, label, findings, coverage })
    }

    fn verdict(&self) -> &'static str {
        match self.findings.exit_status() {
            0 => "same",
            1 => "differs",
            _ => "incomplete",
        }
    }

    fn cells(&self) -> Vec<String> {
        let style = match self.findings.exit_status() {
            0 => GOOD,
            1 => ERROR,
            _ => WARNING,
        };
        let verdict = format!("{style}{}{style:#}", self.verdict());
        vec![self.label.clone(), verdict, self.first_difference(), self.coverage.exceptions()]
    }

    /// The first finding, or without one the kinds of the notes.
    fn first_difference(&self) -> String {
        if let Some(finding) = self.findings.findings.first() {
            let mut text = finding.kind.to_owned();
            if let Some(call) = finding.call {
                text += &format!(" at call {call}");
            }
            if let Some(kernel) = &finding.kernel {
                text += &format!(", `{kernel}`");
            }
            return text;
        }
        let mut kinds: Vec<_> = self.findings.notes.iter().map(|note| note.kind).collect();
        kinds.dedup();
        if kinds.is_empty() { String::new() } else { format!("note: {}", kinds.join(", ")) }
    }

    fn json(&self) -> Result<Json> {
        let Findings { findings, notes, incomplete } = &self.findings;
        let mut json = json!({
            "device": self.label, "number": self.number, "verdict": self.verdict(),
            "findings": findings, "notes": notes, "incomplete": incomplete,
        });
        self.coverage.add_to(&mut json)?;
        Ok(json)
    }
}

fn print_table(rows: Vec<Row>, printing: &print::Arguments) -> Result<u8> {
    let mut all = Findings::default();
    for row in &rows {
        all.findings.extend(row.findings.findings.iter().cloned());
        if printing.json {
            all.notes.extend(row.findings.notes.iter().cloned());
        }
        all.incomplete.extend(row.findings.incomplete.iter().map(|why| format!("{}: {why}", row.label)));
    }
    if !printing.json {
        let mut table = vec![print::heading(&["device", "result", "first difference"])];
        table.extend(rows.iter().map(Row::cells));
        let gap = if all.exit_status() == 0 { "" } else { "\n" };
        write!(anstream::stdout(), "{}{gap}", print::table(&table))?;
    }
    let devices = rows.iter().map(Row::json).collect::<Result<Vec<_>>>()?;
    print::findings(printing, all, "", json!({ "devices": devices }))
}
