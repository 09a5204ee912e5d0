//! The commands that touch one buffer or image, and its range after each.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Look, Probes, Settings};
use cltrace_proto::state::State;
use cltrace_proto::{Call, Id, Kind, text};
use serde::Serialize;

use super::command::{Memory, memory_near};
use super::layout::Layout;
use super::statistics::Statistics;
use crate::lab::probes::{quiet, seen_by, what_went_wrong};
use crate::source::Signatures;
use crate::source::symbol::demangled;
use crate::trace::walk;
use crate::{Error, Result, Runner};

/// Of more commands, so many are picked at even distances. So many bytes are read back for all of them together.
const MAX_MOMENTS: u64 = 200;
const MAX_BYTES: u64 = 512 << 20;

#[derive(Serialize)]
#[non_exhaustive]
pub struct History {
    #[serde(flatten)]
    pub memory: Memory,
    /// How many calls touch it.
    pub commands: u64,
    pub moments: Vec<Moment>,
    /// The device that has recomputed the values.
    pub device: Option<String>,
    pub doubt: Option<String>,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct Moment {
    pub call: u64,
    /// The kernel, or else the function.
    pub name: String,
    /// The parameter that it is passed as.
    pub argument: Option<String>,
    pub reads: bool,
    pub writes: bool,
    /// After the call; empty where it was not looked at.
    pub statistics: Vec<Statistics>,
}

/// `mem3`, `svm1`, or a number alone.
fn object_named(name: &str) -> Result<Id> {
    let digits = name.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
    let kind = match name[..name.len() - digits.len()].trim() {
        "" | "mem" | "buffer" | "image" => Some(Kind::Mem),
        "svm" | "allocation" => Some(Kind::Allocation),
        _ => None,
    };
    let id = kind.zip(digits.parse::<u32>().ok()).map(|(kind, index)| Id::new(kind, index.into()));
    id.ok_or_else(|| Error::Cannot(format!("`{name}` names no memory, as mem3 or svm1 would")))
}

/// Without a device, it has no values. With a `layout`, they are read as that.
pub fn history(trace: &Trace, name: &str, on: Option<(&dyn Runner, usize)>, layout: Option<Layout>) -> Result<History> {
    let object = object_named(name)?;
    let mut memory =
        memory_near(trace, object, 0)?.ok_or_else(|| Error::Cannot(format!("the trace has no {object}")))?;
    memory.layout = layout.unwrap_or(memory.layout);
    let mut commands = 0;
    visit_touches(trace, object, |_| commands += 1)?;
    let mut moments = Vec::new();
    let mut index = 0;
    visit_touches(trace, object, |moment| {
        if is_picked(index, commands, MAX_MOMENTS) {
            moments.push(moment);
        }
        index += 1;
    })?;
    let mut history = History { memory, commands, moments, device: None, doubt: None };
    match on {
        Some((runner, device)) => history.add_values(runner, trace, device)?,
        None => history.doubt = Some("its values need a device".into()),
    }
    Ok(history)
}

/// Whether an index is among `most` of `count` that lie evenly from the first to the last.
fn is_picked(index: u64, count: u64, most: u64) -> bool {
    let slot = |index: u64| index * (most - 1) / (count - 1);
    count <= most || index == 0 || slot(index) != slot(index - 1)
}

fn visit_touches(trace: &Trace, object: Id, mut each: impl FnMut(Moment)) -> Result<()> {
    let mut signatures = Signatures::default();
    walk(trace, u64::MAX, |state, call| {
        if let Some(moment) = touch(state, call, object, &mut signatures) {
            each(moment);
        }
        Ok(())
    })
    .map(drop)
}

fn touch(state: &State, call: &Call, object: Id, signatures: &mut Signatures) -> Option<Moment> {
    let mut moment = Moment {
        call: call.number,
        name: String::new(),
        argument: None,
        reads: false,
        writes: false,
        statistics: Vec::new(),
    };
    if call.result == object.0 {
        return Some(Moment { name: call.api().name().into(), writes: !call.data.is_empty(), ..moment });
    }
    let mem = state.mem(object).filter(|_| !call.failed())?;
    let own = mem.root_offset..mem.root_offset.saturating_add(mem.size);
    let kernel = state.kernel_of(call).filter(|_| call.api().is_launch());
    for access in state.accesses(call) {
        if access.root == mem.root && access.range.start < own.end && own.start < access.range.end {
            let parameter = kernel.zip(access.argument);
            let is_input = parameter.is_some_and(|(kernel, index)| signatures.inputs(state, kernel).contains(&index));
            let is_output = parameter.is_some_and(|(kernel, index)| signatures.outputs(state, kernel).contains(&index));
            moment.reads |= access.reads && !is_output;
            moment.writes |= access.writes && !is_input;
            moment.argument =
                parameter.and_then(|(kernel, index)| Some(text::line(kernel.parameter(index)?.name.as_bytes())));
            moment.name = kernel.map_or(call.api().name().into(), |kernel| demangled(&kernel.name));
        }
    }
    if moment.name.is_empty() { None } else { Some(moment) }
}

impl History {
    fn add_values(&mut self, runner: &dyn Runner, trace: &Trace, device: usize) -> Result<()> {
        // Between two commands that are picked, others may have written.
        let are_all = self.commands == self.moments.len() as u64;
        let changing: Vec<u64> = self
            .moments
            .iter()
            .filter(|moment| moment.writes || (moment.reads && !are_all))
            .map(|moment| moment.call)
            .collect();
        let most = (MAX_BYTES / self.memory.bytes.max(1)).max(2);
        let picked = (0..).zip(&changing).filter(|(index, _)| is_picked(*index, changing.len() as u64, most));
        let looks = picked.map(|(_, &call)| Look { call, is_after: true, objects: vec![self.memory.id.0] }).collect();
        let Some(&last_call) = changing.last() else { return Ok(()) };
        let label = runner.devices()[device].label();
        runner.progress(&format!("replaying on {label}"));
        let replay =
            runner.probe(trace, device, &Settings { last_call, ..quiet() }, &Probes { looks, ..Probes::default() })?;
        for seen in seen_by(&replay) {
            if runner.is_interrupted() {
                return Err(Error::Interrupted);
            }
            if let Some(moment) = self.moments.iter_mut().find(|moment| moment.call == seen.call) {
                moment.statistics = self.memory.values(&replay, seen.payload, None).statistics()?;
            }
        }
        self.doubt = what_went_wrong(trace, &replay, last_call);
        self.device = Some(label);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_commands_the_first_and_the_last_are_among_those_picked() {
        for count in [1, 5, 6, 1000] {
            let picked: Vec<u64> = (0..count).filter(|&index| is_picked(index, count, 5)).collect();
            assert_eq!((picked.len() as u64, picked[0], picked[picked.len() - 1]), (count.min(5), 0, count - 1));
        }
    }
}
