//! Follows which bytes of each buffer anything may have written, to find reads of the others.

use std::ops::Range;

use cltrace_proto::cl::*;
use cltrace_proto::state::{Access, State};
use cltrace_proto::{Api, Call, Id, Param, text};
use rustc_hash::FxHashMap;

use super::access::{describe, place};
use super::report::{Rank, Report};
use super::subject::Subject;
use super::svm;
use super::touch::{Cover, Direction, Touch};
use crate::Finding;
use crate::trace::fresh;

#[derive(Default)]
pub struct Unwritten {
    /// For fresh memory that is not yet wholly written: the smallest range that holds all writes.
    /// Gaps in it count as written, so they give no finding.
    written: FxHashMap<Id, Range<u64>>,
    /// Reads by kernels that no result can depend on yet, because the host has fetched nothing since.
    pub unseen: Report,
}

impl Unwritten {
    pub fn follow_objects(&mut self, call: &Call) {
        if call.api().function().unreplayable.is_some() {
            // Such a call may write any memory.
            self.written.clear();
        } else if let Some(id) = fresh::created_by(call)
            && call.api() != Api::clCreatePipe
        {
            self.written.insert(id, 0..0);
        }
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.written.retain(|&id, _| state.is_alive(id));
    }

    pub fn command(&mut self, subject: &Subject, touches: &[Touch], report: &mut Report) {
        for touch in touches {
            if touch.surely_reads
                && subject.call.succeeded()
                && let Some((rank, finding)) = self.judge_read(subject, touch, touches)
            {
                if rank == Rank::Fault && subject.kernel.is_some() {
                    self.unseen.add(rank, finding);
                } else {
                    report.add(rank, finding);
                }
            }
        }
        if touches.iter().any(|touch| reaches_host(subject, touch)) {
            report.absorb(&mut self.unseen, Rank::Fault);
        }
        // A failed command counts too: it is the failure that needs a finding, not what follows.
        for touch in touches.iter().filter(|touch| touch.access.writes) {
            self.record_write(subject.state, &touch.access);
        }
    }

    /// A benchmark may read garbage on purpose, so what no result depends on is only a note.
    pub fn finish(&mut self, ended_well: bool, report: &mut Report) {
        let rank = if ended_well { Rank::Note } else { Rank::Fault };
        report.absorb(&mut self.unseen, rank);
    }

    fn record_write(&mut self, state: &State, access: &Access) {
        let Some(written) = self.written.get_mut(&access.root) else { return };
        let start = if written.is_empty() { access.range.start } else { written.start.min(access.range.start) };
        *written = start..written.end.max(access.range.end);
        if state.mem(access.root).is_none_or(|root| *written == (0..root.size)) {
            self.written.remove(&access.root);
        }
    }

    fn judge_read(&self, subject: &Subject, touch: &Touch, touches: &[Touch]) -> Option<(Rank, Finding)> {
        let range = &touch.access.range;
        let written = self.written.get(&touch.access.root)?;
        if may_be_written_otherwise(subject, touch, touches) {
            return None;
        }
        let written_bytes = written.end.min(range.end).saturating_sub(written.start.max(range.start));
        let fresh_bytes = range.end - range.start - written_bytes;
        if fresh_bytes == 0 {
            return None;
        }
        let what = describe(subject, touch, Direction::Read);
        let message = if written_bytes == 0 {
            let created = subject.state.object(touch.access.root)?.created_by;
            format!(
                "{what}, but nothing has written there since call {created} created it: the memory is uninitialised"
            )
        } else if touch.cover == Cover::All && subject.kernel.is_some() {
            let amount = text::size(fresh_bytes);
            format!("{what}, and {amount} of what it reads are uninitialised: nothing has written them")
        } else {
            return None;
        };
        let hint = if svm::is_coarse(subject.state, touch.access.root) {
            "the host's stores count only between clEnqueueSVMMap and clEnqueueSVMUnmap; or use clEnqueueSVMMemFill"
        } else {
            "new memory is not zero on every driver; clear it with clEnqueueFillBuffer, or write it first"
        };
        let finding = place(Finding::new("uninitialised-read", message).hint(hint), subject, touch, Direction::Read);
        // Padding may be worked on, and a copy moved about, without any result depending on it.
        let is_used = subject.kernel.is_some() || (written.is_empty() && !subject.call.get(Param::host).is_null());
        let rank = if written_bytes == 0 && is_used { Rank::Fault } else { Rank::Note };
        Some((rank, finding))
    }
}

/// Whether the host can see the memory once this command is over.
fn reaches_host(subject: &Subject, touch: &Touch) -> bool {
    let root = subject.state.mem(touch.access.root);
    let is_host_memory = root.is_some_and(|mem| mem.is_shared() || mem.flags & CL_MEM_USE_HOST_PTR != 0);
    is_host_memory || (subject.kernel.is_none() && touch.access.reads)
}

/// Whether the memory may have got its contents from something else than an earlier command.
fn may_be_written_otherwise(subject: &Subject, touch: &Touch, touches: &[Touch]) -> bool {
    let state = subject.state;
    let access = &touch.access;
    let kernel_writes_first = touch.parameter.is_some_and(|parameter| !parameter.usage.reads_first);
    let other_argument_writes = touches.iter().any(|other| {
        other.access.writes && other.access.root == access.root && other.access.argument != access.argument
    });
    let is_shared = state.mem(access.root).is_some_and(|root| root.is_shared());
    // Mapping fresh memory is one way to fill it, and using it while mapped has a finding of its own.
    let is_mapped = |id| state.mem(id).is_some_and(|mem| !mem.mappings.is_empty());
    let is_being_mapped = subject.call.result != 0;
    kernel_writes_first
        || other_argument_writes
        || is_shared
        || is_being_mapped
        || is_mapped(access.object)
        || is_mapped(access.root)
}
