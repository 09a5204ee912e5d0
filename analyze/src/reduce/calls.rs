//! The steps that take calls away: the big ones first, then a search among those that are left.

use cltrace_proto::file::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param};

use super::failure::Symptom;
use super::judge::Goal;
use super::locate;
use super::search::{Effect, Search};
use crate::lab::cut;
use crate::trace::edit::{self, Editor};
use crate::trace::graph::Graph;
use crate::trace::slice;
use crate::{Error, Result};

/// Goes from the whole trace to the failing launch alone, or else as near to that as the failure allows.
pub fn isolate(search: &mut Search) -> Result<()> {
    let call = match &search.best.failure {
        Some(failure) => failure.finding.call,
        None => Some(shortest_beginning(search)?),
    };
    let Some(number) = call else { return Ok(()) };
    if launch_alone(search, number)? || search.attempt("slicing", Effect::None, |trace| slice::around(trace, number))? {
        return Ok(());
    }
    // The order of its commands matters, or something that no dependency shows.
    if number < search.best.trace.call_count() && search.best.failure.is_some() {
        search.attempt("dropping later calls", Effect::None, |trace| keep(trace, |call| call.number <= number))?;
    }
    Ok(())
}

/// For a test command: the last call that it needs.
fn shortest_beginning(search: &mut Search) -> Result<u64> {
    let mut too_few = 0;
    let mut enough = search.best.trace.call_count();
    while enough - too_few > 1 {
        let middle = too_few + (enough - too_few) / 2;
        let beginning =
            |trace: &Trace| edit::rewrite(trace, |call| if call.number <= middle { Some(call.clone()) } else { None });
        if search.attempt("dropping later calls", Effect::None, beginning)? {
            // Records of callbacks go on the way, and a wait may take the place of a later one.
            enough = middle.min(search.best.trace.call_count());
            too_few = too_few.saturating_sub(middle - enough);
        } else {
            too_few = middle;
        }
    }
    Ok(enough)
}

fn launch_alone(search: &mut Search, number: u64) -> Result<bool> {
    let judge = search.judge.clone();
    let whole = search.trace();
    let found = match (judge.symptom(), judge.witness) {
        (Some(Symptom::WrongResult), None) => None,
        (Some(Symptom::WrongResult), Some(witness)) => {
            match locate::first_wrong_launch(&judge, witness, &whole, number) {
                Err(Error::Cannot(_)) => None,
                found => found?,
            }
        }
        (symptom, _) => {
            // A device may tell of a launch's fault only at the next wait.
            let is_late = |call: &Call| call.blocks() || symptom.is_none();
            let from = if whole.calls_from(number).next().is_some_and(|call| is_late(&call)) { 1 } else { number };
            let calls = whole.calls_from(from).take_while(|call| call.number <= number);
            calls.filter(|call| call.api().is_launch()).last().map(|launch| (whole.clone(), launch.number))
        }
    };
    let Some((trace, launch)) = found else { return Ok(false) };
    if let (Goal::Failure(target), Some(Symptom::WrongResult)) = (&mut search.judge.goal, judge.symptom()) {
        let state = State::before(&trace, launch);
        let call = trace.calls_from(launch).next().unwrap_or_default();
        target.kernel = state.kernel_of(&call).map(|kernel| kernel.name.clone());
    }
    let alone = |_: &Trace| cut::launch_alone(judge.runner, &trace, judge.data_source(), launch);
    let is_taken = search.attempt("trying one launch alone", Effect::Results, alone)?;
    if !is_taken {
        search.judge.goal = judge.goal;
    }
    Ok(is_taken)
}

/// Replaces as many of the first commands as the failure allows by the data that they leave.
pub fn replace_earlier_work(search: &mut Search) -> Result<()> {
    let judge = search.judge.clone();
    let whole = search.trace();
    let is_work =
        |call: &Call| call.api().is_launch() || (!call.get(Param::destination).is_null() && call.data.is_empty());
    let mut starts: Vec<_> = whole.calls().filter(is_work).skip(1).map(|call| call.number).collect();
    starts.reverse();
    let last = search.best.failure.as_ref().and_then(|failure| failure.finding.call).unwrap_or(whole.call_count());
    starts.retain(|&start| start <= last);
    search.least(&starts, |search, at| {
        search.attempt("replacing earlier kernels by their data", Effect::Results, |_| {
            let commands = whole.calls_from(at).filter(|call| call.api().is_command() || call.number == last);
            let seeds: Vec<_> = commands.map(|call| call.number).collect();
            let graph = Graph::of(&whole, at, u64::MAX)?;
            cut::cut(judge.runner, &whole, judge.data_source(), &graph, at, &seeds)?.finish()
        })
    })?;
    Ok(())
}

/// Drops commands and calls that nothing needs, and with them the objects that only they used.
pub fn drop_calls(search: &mut Search) -> Result<()> {
    let whole = search.trace();
    let graph = Graph::of_objects(&whole)?;
    let needed = graph.needed();
    let pinned = search.best.failure.as_ref().and_then(|failure| failure.finding.call);
    let is_idle =
        |call: &Call| call.api().is_query() || call.api().reference_change() != 0 || call.api() == Api::callback;
    let mut idle = Vec::new();
    let mut units = Vec::new();
    for call in whole.calls().filter(|call| Some(call.number) != pinned && !needed.has(call.number)) {
        if is_idle(&call) { idle.push(call.number) } else { units.push(call.number) }
    }
    let attempt = |search: &mut Search, effect, seeds: &[u64]| {
        let selection = graph.closure(seeds.iter().copied().chain(pinned));
        let before = search.best.trace.call_count();
        search.attempt("dropping calls", effect, |_| {
            let candidate = keep(&whole, |call| selection.has(call.number))?;
            let is_smaller = (1..before).contains(&candidate.call_count());
            if is_smaller { Ok(candidate) } else { Err(Error::Cannot("no smaller".into())) }
        })
    };
    if !idle.is_empty() && !attempt(search, Effect::Validity, &units)? {
        units.extend(idle);
        units.sort_unstable();
    }
    search.minimise(units, |search, seeds| attempt(search, Effect::Behaviour, seeds))
}

/// The calls that are wanted, and then a wait for each queue that is left with work.
fn keep(trace: &Trace, is_wanted: impl Fn(&Call) -> bool) -> Result<Trace> {
    let mut editor = Editor::new(trace)?;
    let mut busy = Vec::<Id>::new();
    for call in trace.calls() {
        if !is_wanted(&call) {
            editor.skip(&call)?;
            continue;
        }
        let queue = call.uses().find(|id| id.is(Kind::Queue)).unwrap_or_default();
        let starts = call.api().is_command();
        let ends = call.blocks();
        if editor.keep(call)?.is_some() && (starts || ends) {
            busy.retain(|&other| other != queue);
            if !ends {
                busy.push(queue);
            }
        }
    }
    for queue in busy {
        if editor.state().object(queue).is_some_and(|queue| queue.references > 0) {
            editor.add(edit::finish(queue))?;
        }
    }
    editor.finish()
}
