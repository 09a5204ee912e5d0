//! `cltrace inspect`

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cltrace_analyze::inspect::{self, Command, Layout, Overview, Sought};
use cltrace_analyze::show::with_stacks;
use cltrace_analyze::{Runner, reduce};
use cltrace_proto::file::Trace;
use serde_json::json;

use crate::machine::{self, Machine};
use crate::print::{self, remark};
use crate::{input, inspection, progress};

/// Look inside a trace: its kernels and loops, a launch's values, one work-item, or the first NaN
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace inspect app.cltrace
  cltrace inspect --call 41 --argument out --slice 100..120
  cltrace inspect --call 41 --item 17,3
  cltrace inspect --object mem3
  cltrace inspect --find nan")]
#[command(group = clap::ArgGroup::new("launch").args(["call", "kernel"]).conflicts_with_all(["object", "find"]))]
pub struct Arguments {
    /// The trace, or - for standard input [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// This call, with its arguments and their values before and after
    #[arg(long, value_name = "N")]
    call: Option<u64>,
    /// The same for the first launch of this kernel
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Only this argument, by name or index, with some of its values
    #[arg(long, value_name = "A", requires = "launch")]
    argument: Option<String>,
    /// Which values: N, or FIRST..END without the end [default: 16, from the first NaN or else the first that changes]
    #[arg(long, value_name = "A..B", requires = "argument", value_parser = slice)]
    slice: Option<Range<u64>>,
    /// Read the memory as this type, such as float or uchar4
    #[arg(long = "as", value_name = "TYPE")]
    as_type: Option<String>,
    /// What the work-item with this global id does, line by line
    #[arg(long, value_name = "X,Y,Z", requires = "launch", conflicts_with = "argument", value_parser = item)]
    item: Option<[u64; 3]>,
    /// The history of this buffer or image, such as mem3
    #[arg(long, value_name = "ID", conflicts_with = "find")]
    object: Option<String>,
    /// The first launch that stores such a value, and the line that makes it
    #[arg(long, value_name = "VALUE", value_enum, ignore_case = true)]
    find: Option<Odd>,
    /// Search only from this call on
    #[arg(long, value_name = "N", requires = "find")]
    from: Option<u64>,
    /// The device that recomputes values [default: the recorded one, or else the first]
    #[arg(short, long, value_name = "D")]
    device: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: machine::Arguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Odd {
    Nan,
    #[value(alias = "infinity")]
    Inf,
}

fn slice(text: &str) -> Result<Range<u64>> {
    const MAX_VALUES: u64 = 1 << 20;
    let range = match text.split_once("..") {
        Some((first, "")) => first.parse()?..first.parse::<u64>()?.saturating_add(inspection::DEFAULT_SLICE),
        Some(("", end)) => 0..end.parse()?,
        Some((first, end)) => first.parse()?..end.parse()?,
        None => text.parse()?..text.parse::<u64>()?.saturating_add(1),
    };
    ensure!(!range.is_empty(), "it is empty");
    ensure!(
        range.end - range.start <= MAX_VALUES,
        "it has more than {MAX_VALUES} values; `cltrace export --format npy` writes them all"
    );
    Ok(range)
}

pub fn item(text: &str) -> Result<[u64; 3]> {
    let mut ids = text.split(',').map(|id| id.trim().parse()).collect::<Result<Vec<u64>, _>>()?;
    ids.resize(ids.len().max(3), 0);
    ids.try_into().ok().context("a global id has at most three numbers")
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let trace = input::open(arguments.trace.as_deref())?;
    let layout = arguments.as_type.as_deref().map(Layout::named).transpose()?;
    let launch = arguments.kernel.as_deref().map(|name| reduce::find_launch(&trace, name)).transpose()?;
    match (launch.or(arguments.call), arguments.item, &arguments.object, arguments.find) {
        (Some(call), Some(item), ..) => arguments.work_item(&trace, call, item),
        (Some(call), ..) => arguments.command(&trace, call, layout),
        (.., Some(object), _) => arguments.history(&trace, object, layout),
        (.., Some(odd)) => arguments.find(&trace, odd),
        _ => {
            let overview = Overview::of(&trace)?;
            arguments.print(json!(overview), || inspection::overview(&trace, &overview), trace.shortfall())
        }
    }
}

impl Arguments {
    /// The machine, and its device if it has one.
    fn machine(&self, trace: &Trace) -> Result<(Machine, Option<usize>)> {
        let machine = Machine::for_trace(&self.running, self.device.as_slice(), trace)?;
        let device = match &self.device {
            Some(name) => Some(machine.select(name)?),
            None => machine.recorded_or_first(trace),
        };
        Ok((machine, device))
    }

    fn machine_with_device(&self, trace: &Trace) -> Result<(Machine, usize)> {
        let (machine, device) = self.machine(trace)?;
        Ok((machine, device.context("this takes an OpenCL device, and there is none; `cltrace doctor` says why")?))
    }

    /// With a doubt, the exit status is 2.
    fn print(&self, mut json: serde_json::Value, text: impl FnOnce() -> String, doubt: Option<String>) -> Result<u8> {
        json["incomplete"] = json!(Vec::from_iter(&doubt));
        let text = if self.json { serde_json::to_string_pretty(&json)? + "\n" } else { text() };
        anstream::stdout().write_all(text.as_bytes())?;
        let Some(doubt) = doubt else { return Ok(0) };
        remark(&format!("incomplete: {doubt}"));
        Ok(2)
    }

    fn command(&self, trace: &Trace, call: u64, layout: Option<Layout>) -> Result<u8> {
        let mut command = Command::at(trace, call)?;
        let only = self.argument.as_deref().map(|name| command.argument(name).map(|found| found.index)).transpose()?;
        command.arguments.retain(|argument| only.is_none_or(|index| index == argument.index));
        for memory in command.arguments.iter_mut().filter_map(|argument| argument.memory.as_mut()) {
            if let Some(layout) = &layout {
                let fits = layout.item_bytes <= memory.bytes.saturating_sub(memory.offset);
                ensure!(fits, "{} is smaller than one {}", memory.object, layout.name);
                memory.layout = layout.clone();
            }
        }
        let has_memory = command.arguments.iter().any(|argument| argument.memory.is_some());
        ensure!(has_memory || layout.is_none(), "--as is for memory, and there is none here");
        let around = match if has_memory { Some(self.machine(trace)?) } else { None } {
            Some((machine, Some(device))) => {
                progress::shown(&machine, |runner| command.recompute(runner, trace, device))?
            }
            _ => command.recorded(trace)?,
        };
        let slice = if only.is_some() { Some(self.slice.clone()) } else { None };
        let inspected = inspection::Inspected::new(&command, &around, slice)?;
        let caution = if around.doubt.is_some() && inspected.is_recomputed() {
            "the replay went wrong, so these values may not be the program's\n\n"
        } else {
            ""
        };
        self.print(inspected.json(), || caution.to_owned() + &inspected.text(), around.doubt.clone())
    }

    fn work_item(&self, trace: &Trace, call: u64, item: [u64; 3]) -> Result<u8> {
        let (machine, device) = self.machine_with_device(trace)?;
        let story = progress::shown(&machine, |runner| inspect::work_item(runner, trace, device, call, item))?;
        self.print(json!(story), || inspection::work_item(&story), None)
    }

    fn history(&self, trace: &Trace, object: &str, layout: Option<Layout>) -> Result<u8> {
        let (machine, device) = self.machine(trace)?;
        let history = progress::shown(&machine, |runner| {
            inspect::history(trace, object, device.map(|device| (runner, device)), layout)
        })?;
        self.print(json!(history), || inspection::history(&history), history.doubt.clone())
    }

    fn find(&self, trace: &Trace, odd: Odd) -> Result<u8> {
        let (machine, device) = self.machine_with_device(trace)?;
        let (sought, name) = match odd {
            Odd::Nan => (Sought::Nan, "a NaN"),
            Odd::Inf => (Sought::Infinity, "an infinity"),
        };
        let from = self.from.unwrap_or(1);
        let findings = progress::shown(&machine, |runner| inspect::find_first(runner, trace, device, sought, from))?;
        let label = machine.devices()[device].label();
        let printing = print::Arguments { json: self.json, ignore: Vec::new() };
        let part = self.from.map(|from| format!(", from call {from} on")).unwrap_or_default();
        print::findings(
            &printing,
            with_stacks(trace, findings),
            &format!("no kernel stores {name} on {label}{part}"),
            json!({ "device": label }),
        )
    }
}
