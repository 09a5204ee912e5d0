//! A trace as a C99 test case that needs only the OpenCL headers.
//!
//! `arguments` spells any call from the roles in the API table. `calls` decides what a call becomes;
//! `memory`, `results` and `programs` handle those that move data or source. `repro.h` is what the
//! test runs on.

mod arguments;
mod calls;
mod code;
mod comparing;
mod expected;
mod literal;
mod memory;
mod programs;
mod results;
mod signature;
mod survey;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use cltrace_proto::api::status_name;
use cltrace_proto::cl::CL_MAX_SIZE_RESTRICTION_EXCEEDED;
use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::state::State;
use cltrace_proto::{Call, Id, text};
use rustc_hash::FxHashMap;

pub use crate::lab::unwritten::mark_unwritten;
use crate::source::Signatures;
use crate::types::{TypeMap, Types};
use crate::{Error, Result};
use code::Code;
pub use expected::prepare;
use survey::Survey;

/// What a written test holds.
#[derive(Debug, Default)]
pub struct Written {
    /// How many of the trace's calls it makes, and how many results it compares.
    pub calls: u64,
    pub comparisons: u64,
    /// What its user should know: failures that it expects, and where it departs from the trace.
    pub notes: Vec<String>,
}

struct Exporter<'a> {
    trace: &'a Trace,
    folder: &'a Path,
    contents: Contents,
    survey: Survey,
    state: State,
    types: Types,
    /// The types of what each rectangular read gives, by its number, until that is compared.
    rectangles: FxHashMap<u64, TypeMap>,
    code: Code,
    written: Written,
    /// The calls that failed in the trace.
    refused: Vec<String>,
    /// The expression for each piece of data so far, by its hash.
    data: FxHashMap<u128, String>,
    /// Where the host has each mapping and storage, and the commands that are not yet seen to be over.
    regions: FxHashMap<Id, memory::Place>,
    pending: BTreeMap<u64, results::Pending>,
    due: Vec<results::Due>,
    /// The recorded addresses of allocations.
    addresses: BTreeMap<u64, Id>,
    /// While a user event is unset, a wait might never end.
    unset_events: BTreeSet<Id>,
    busy_queues: BTreeSet<Id>,
    /// Once the program has failed a user event, commands end in errors by its own wish.
    has_failed_event: bool,
}

fn cannot<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Cannot(reason.into()))
}

/// Writes main.c, its Makefile and its files into the folder. The test expects the trace's own
/// statuses and data, so these must be the right ones; of a call in flight it expects success.
pub fn write(trace: &Trace, folder: &Path) -> Result<Written> {
    if trace.calls().any(|call| call.api().updates_command()) {
        let mut written = write(&crate::trace::unroll::unrolled(trace)?, folder)?;
        written.notes.push("its command buffers are mutable, so the test makes their commands one by one".into());
        return Ok(written);
    }
    fs::create_dir_all(folder)?;
    let mut exporter = Exporter {
        trace,
        folder,
        contents: trace.contents(),
        survey: Survey::of(trace)?,
        state: State::default(),
        types: Types::new(&[trace]),
        rectangles: FxHashMap::default(),
        code: Code::new()?,
        written: Written::default(),
        refused: Vec::new(),
        data: FxHashMap::default(),
        regions: FxHashMap::default(),
        pending: BTreeMap::new(),
        due: Vec::new(),
        addresses: BTreeMap::new(),
        unset_events: BTreeSet::new(),
        busy_queues: BTreeSet::new(),
        has_failed_event: false,
    };
    let mut signatures = Signatures::default();
    for mut call in trace.calls() {
        signatures.complete(&exporter.state, &mut call);
        exporter.step(&call).map_err(|error| {
            let name = trace.function_name(call.function);
            match error {
                Error::Io(_) | Error::Interrupted => error,
                _ => Error::Cannot(format!("call {} ({name}) cannot be written in C: {error}", call.number)),
            }
        })?;
    }
    exporter.finish()
}

impl Exporter<'_> {
    fn step(&mut self, call: &Call) -> Result<()> {
        self.code.may_split()?;
        self.store(call)?;
        self.call(call)?;
        self.types.learn(&self.state, call, &self.state.accesses(call));
        self.state.apply(call);
        self.settle(call)
    }

    fn note(&mut self, note: String) {
        if !self.written.notes.contains(&note) {
            self.written.notes.push(note);
        }
    }

    fn finish(mut self) -> Result<Written> {
        self.end_commands()?;
        if self.written.calls == 0 {
            return cannot("the trace has no call that a test could make");
        }
        if let [first, others @ ..] = &self.refused[..] {
            let others = if others.is_empty() { String::new() } else { format!(", and {} more", others.len()) };
            self.note(format!("the test expects the failures that the good run had: {first}{others}"));
        }
        for gap in self.trace.shortfall().into_iter().chain(self.trace.gaps()) {
            self.note(gap);
        }
        let good = self.trace.device().map_or("the recorded device".into(), |device| {
            format!("{} (driver {})", device.name(), device.text("CL_DRIVER_VERSION"))
        });
        let mut opening = vec![
            format!(
                "A test case that cltrace exported from a trace of `{}`.",
                text::line(&self.trace.header().command)
            ),
            format!(
                "`make && ./repro [DEVICE]` exits 0 where the device does what {good} did. \
                 Otherwise it prints the first difference and exits 1."
            ),
        ];
        opening.extend(self.written.notes.iter().map(|note| format!("Note: {note}.")));
        self.code.finish(&opening, &mut BufWriter::new(File::create(self.folder.join("main.c"))?))?;
        fs::write(self.folder.join("repro.h"), header())?;
        fs::write(self.folder.join("Makefile"), include_str!("Makefile"))?;
        Ok(self.written)
    }
}

fn header() -> String {
    let named = (CL_MAX_SIZE_RESTRICTION_EXCEEDED..=0).rev().map(|code| (code, status_name(code)));
    let cases = named.filter(|(_, name)| name.starts_with("CL_"));
    let cases: String = cases.map(|(code, name)| format!("    case {code}: return \"{name}\";\n")).collect();
    include_str!("repro.h").replace("/* STATUS NAMES */\n", &cases) + &comparing::header()
}
