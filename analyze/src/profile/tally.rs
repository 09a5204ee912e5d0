//! Sums up the times of one replay.

use std::collections::BTreeMap;

use cltrace_proto::api::Action;
use cltrace_proto::file::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param};
use rustc_hash::FxHashMap;

use crate::source::symbol::demangled;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Kernel,
    Transfer,
    Build,
    Wait,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: Section,
    pub name: String,
}

#[derive(Default)]
pub struct Sum {
    pub first_call: u64,
    pub count: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

pub struct Tally {
    pub sums: BTreeMap<Key, Sum>,
    pub nanoseconds: u64,
}

impl Tally {
    pub fn of(replay: &Trace) -> Self {
        let mut sums = BTreeMap::<Key, Sum>::new();
        visit(replay, |key, bytes, nanoseconds, first_call| {
            let sum = sums.entry(key).or_insert(Sum { first_call, ..Sum::default() });
            sum.count += 1;
            sum.bytes = sum.bytes.saturating_add(bytes);
            sum.nanoseconds = sum.nanoseconds.saturating_add(nanoseconds);
        });
        Self { sums, nanoseconds: replay.summary().duration }
    }
}

/// Some drivers answer with zeros, or with numbers that only count up.
pub fn has_device_times(replay: &Trace) -> bool {
    const LEAST_REAL_NANOSECONDS: u64 = 10;
    replay.calls().any(|call| {
        call.facts().times.iter().any(|times| times.ended.saturating_sub(times.started) >= LEAST_REAL_NANOSECONDS)
    })
}

/// Calls `each` with what took time, its bytes, its nanoseconds and its recorded call.
pub fn visit(replay: &Trace, mut each: impl FnMut(Key, u64, u64, u64)) {
    let is_by_host = replay.header().replay.as_ref().is_some_and(|settings| settings.synchronous);
    // The commands whose times a later call brings. A command buffer that is played command by command has several.
    let mut pending = FxHashMap::<u64, Vec<Option<(Key, u64)>>>::default();
    let mut last_kernel = None;
    let mut state = State::default();
    for call in replay.calls() {
        let facts = call.facts();
        let was_made = call.succeeded() && facts.missing == 0 && facts.unreplayable.is_empty();
        if call.api().is_command() && was_made {
            let command = command(&state, &call);
            if let Some((key, _)) = command.as_ref().filter(|(key, _)| key.section == Section::Kernel) {
                last_kernel = Some(key.name.clone());
            }
            match command {
                Some((key, bytes)) if is_by_host => each(key, bytes, call.duration, call.origin),
                _ if is_by_host => {}
                command => pending.entry(call.origin).or_default().push(command),
            }
        }
        if call.api().is_build() && was_made {
            let program = call.id(Param::program).non_null().unwrap_or(Id(call.result));
            let name = format!("{} of {program}", call.api().name());
            each(Key { section: Section::Build, name }, 0, call.duration, call.origin);
        } else if call.blocks() && was_made && !call.facts().added && !is_by_host {
            let after = last_kernel.as_ref().map(|kernel| format!(" after {kernel}")).unwrap_or_default();
            each(
                Key { section: Section::Wait, name: format!("{}{after}", call.api().name()) },
                0,
                call.duration,
                call.origin,
            );
        }
        for times in &call.facts().times {
            let Some(commands) = pending.get_mut(&times.origin) else { continue };
            if let Some((key, bytes)) = commands.remove(0) {
                each(key, bytes, times.ended.saturating_sub(times.started), times.origin);
            }
            if commands.is_empty() {
                pending.remove(&times.origin);
            }
        }
        state.apply(&call);
    }
}

/// A launch or a transfer, with its bytes.
fn command(state: &State, call: &Call) -> Option<(Key, u64)> {
    let api = call.api();
    if api.is_launch() || api == Api::clEnqueueCommandBufferKHR {
        let name = state.kernel_of(call).map_or("command buffers".into(), |kernel| demangled(&kernel.name));
        return Some((Key { section: Section::Kernel, name }, 0));
    }
    let bytes = match api.action() {
        Action::Transfer | Action::Fill | Action::Map if call.get(Param::region).is_null() => call.int(Param::size),
        Action::Transfer | Action::Fill | Action::Map => {
            let pixel_size = call.uses().find_map(|id| state.mem(id)?.image).map_or(1, |image| image.pixel_size);
            call.get(Param::region).triple().into_iter().fold(pixel_size, u64::saturating_mul)
        }
        Action::Unmap => 0,
        _ => return None,
    };
    Some((Key { section: Section::Transfer, name: api.name().into() }, bytes))
}
