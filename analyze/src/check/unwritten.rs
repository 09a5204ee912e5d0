//! Follows which bytes of each buffer anything may have written, to find reads of the others.

use std::ops::Range;

use cltrace_proto::cl::*;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param, text};
use rustc_hash::FxHashMap;

use super::access::{describe, place};
use super::report::Report;
use super::subject::Subject;
use super::touch::{Cover, Touch};
use crate::Finding;

/// Only memory that was created without contents and is not yet wholly written has an entry: the
/// smallest range that holds all writes. Gaps count as written, so they give no finding.
#[derive(Default)]
pub struct Unwritten {
    written: FxHashMap<Id, Range<u64>>,
    /// Reads by kernels that no result can depend on yet, because the host has fetched nothing since.
    pub unseen: Report,
}

impl Unwritten {
    /// Takes a call that has been applied.
    pub fn follow_objects(&mut self, call: &Call, state: &State) {
        let id = Id(call.result);
        let has_contents = call.int(Param::flags) & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) != 0;
        if call.api().function().unreplayable.is_some() {
            self.written.clear();
        } else if state.mem(id).is_some_and(|mem| mem.root == id && !mem.is_shared()) && !has_contents {
            self.written.extend((call.api() != Api::clCreatePipe).then_some((id, 0..0)));
        }
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.written.retain(|&id, _| state.is_alive(id));
    }

    pub fn command(&mut self, s: &Subject, touches: &[Touch], report: &mut Report) {
        for touch in touches.iter().filter(|touch| touch.surely_reads && s.call.succeeded()) {
            match self.read(s, touch, touches) {
                Some((found, true)) if s.kernel.is_some() => self.unseen.add(found, true),
                Some((found, is_fault)) => report.add(found, is_fault),
                None => {}
            }
        }
        let is_in_sight = |touch: &Touch| match s.state.mem(touch.access.root) {
            Some(mem) if mem.is_shared() || mem.flags & CL_MEM_USE_HOST_PTR != 0 => true,
            _ => s.kernel.is_none() && touch.access.reads,
        };
        if touches.iter().any(is_in_sight) {
            self.finish(true, report);
        }
        // A failed command counts too: it is the failure that needs a finding, not what follows.
        for access in touches.iter().map(|touch| &touch.access).filter(|access| access.writes) {
            let Some(written) = self.written.get_mut(&access.root) else { continue };
            let start = if written.is_empty() { access.range.start } else { written.start.min(access.range.start) };
            *written = start..written.end.max(access.range.end);
            if s.state.mem(access.root).is_none_or(|root| *written == (0..root.size)) {
                self.written.remove(&access.root);
            }
        }
    }

    /// A benchmark may read garbage on purpose, so what no result depends on is only a note.
    pub fn finish(&mut self, is_fault: bool, report: &mut Report) {
        report.absorb(&mut self.unseen, is_fault);
    }

    /// The finding, and whether it is a fault.
    fn read(&self, s: &Subject, touch: &Touch, all: &[Touch]) -> Option<(Finding, bool)> {
        let access = &touch.access;
        let range = &touch.access.range;
        let written = self.written.get(&access.root)?;
        let created = s.state.object(access.root)?;
        let is_twin = |other: &Touch| other.access.root == access.root && other.access.argument != access.argument;
        // Memory that is mapped has a finding of its own, and mapping fresh memory is how it gets filled.
        if touch.parameter.is_some_and(|parameter| !parameter.usage.reads_first)
            || all.iter().any(|other| other.access.writes && is_twin(other))
            || [access.object, access.root]
                .iter()
                .any(|&id| s.state.mem(id).is_some_and(|mem| !mem.mappings.is_empty()))
            || s.call.result != 0
        {
            return None;
        }
        let known = written.end.min(range.end).saturating_sub(written.start.max(range.start));
        let fresh = Some(range.end - range.start - known).filter(|&fresh| fresh > 0)?;
        let what = describe(s, touch, false);
        let created = created.created_by;
        let message = match known {
            0 => format!(
                "{what}, but nothing has written there since call {created} created it: the memory is uninitialised"
            ),
            _ if touch.cover == Cover::All && s.kernel.is_some() => {
                format!(
                    "{what}, and {} of what it reads are uninitialised: nothing has written them",
                    text::size(fresh)
                )
            }
            _ => return None,
        };
        let hint = "new memory is not zero on every driver; clear it with clEnqueueFillBuffer, or write it first";
        let found = place(Finding::new("uninitialised-read", message).hint(hint), s, touch, false);
        // Padding may be worked on, and a copy moved about, without any result depending on it.
        let is_used = s.kernel.is_some() || (written.is_empty() && !s.call.get(Param::host).is_null());
        Some((found, known == 0 && is_used))
    }
}
