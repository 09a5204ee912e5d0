//! `cltrace view`

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cltrace_analyze::Runner;

use crate::input;
use crate::machine::{self, Machine};
use crate::print::remark;
use crate::view::{self, Opened, Session};

/// Look at a trace in a browser, or at two side by side
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace view app.cltrace
  cltrace view good.cltrace bad.cltrace
  ssh -L 8080:127.0.0.1:8080 gpu-box cltrace view app.cltrace --no-open --port 8080")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// A second trace of the same program, or a replay of the first
    other: Option<PathBuf>,
    /// The device that recomputes values at first; name two for two traces [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Vec<String>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    running: machine::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let mut traces = vec![(input::open(arguments.trace.as_deref())?, arguments.trace)];
    if let Some(path) = arguments.other {
        traces.push((input::open(Some(&path))?, Some(path)));
    }
    // Reading a long trace takes about as long as listing the devices.
    let (machine, opened) = std::thread::scope(|scope| {
        let readers: Vec<_> =
            traces.iter().map(|(trace, path)| scope.spawn(|| Opened::new(trace, path.as_deref()))).collect();
        let machine = Machine::new(&arguments.running, &arguments.device);
        let opened =
            readers.into_iter().map(|reader| reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (machine, opened.collect::<Result<Vec<_>>>())
    });
    let machine = machine?;
    let mut opened = opened?;
    for (position, one) in opened.iter_mut().enumerate() {
        one.device = match arguments.device.get(position).or(arguments.device.first()) {
            Some(name) => Some(machine.select(name)?),
            // On one stand-in device, two runs that differ would look the same.
            None if traces.len() > 1 => one.trace.device().and_then(|recorded| machine.find(recorded)),
            None => machine.recorded_or_first(&one.trace),
        };
    }
    let session = Arc::new(Session::new(machine, opened));
    let address = view::serve(Arc::downgrade(&session), arguments.port)?;
    writeln!(std::io::stdout(), "{address}")?;
    if !arguments.no_open
        && let Err(error) = open::that_detached(&address)
    {
        remark(&format!("no browser could be opened ({error}); give yours that address"));
    }
    remark("Ctrl-C ends the viewer");
    // Requests that are under way end with it, and must let go before the temporary files can.
    while !session.machine.is_interrupted() || Arc::strong_count(&session) > 1 {
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(0)
}
