//! Commands that use host memory after their call has returned.
//!
//! The layer waits for none that the program has not waited for. It looks at their events wherever the program
//! might learn that one is over, which is the last moment at which the memory is sure to be there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cltrace_driver::Object;
use cltrace_driver::host::HostRows;
use cltrace_proto::cl::CL_COMPLETE;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Call, Data, Id};

use super::transfers::Side;
use super::{MemoryTracker, readable_rows};
use crate::layer::{Layer, lock, thread};

/// At a wait, only writes up to this size are hashed again.
const MAX_RECHECKED_BYTES: u64 = 4 << 20;
/// How long a driver may take to say that a command is over, once a later one has returned.
const STATUS_DELAY: Duration = Duration::from_millis(100);

/// The layer's own reference to an event. It must be dropped with no lock held.
pub struct Event(Object<'static>);

impl Event {
    pub fn own(event: Object<'static>) -> Self {
        Self(event)
    }

    pub fn object(&self) -> Object<'_> {
        self.0
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the layer's reference.
        unsafe { self.0.release() };
    }
}

/// What is left to record when a command is over.
pub enum Work {
    /// `hashes` are those that were recorded; `None` once the source is no longer watched.
    Write {
        side: Side,
        hashes: Option<Vec<u64>>,
    },
    /// `overwritten`: a later command fills the same memory, so this one's bytes cannot be told.
    Read {
        side: Side,
        overwritten: bool,
    },
    Map(Id),
    /// The command may change these regions.
    Regions(Vec<Id>),
}

pub struct Pending {
    pub call: u64,
    pub thread: u32,
    pub in_order_queue: Option<Id>,
    pub event: Arc<Event>,
    pub work: Vec<Work>,
}

/// What is known of pending commands without asking the driver.
#[derive(Clone, Copy)]
pub enum Told {
    Nothing,
    /// An event and its status, as a callback was given them. A driver may not be asked about that one.
    Status(u64, i32),
    /// A call of this thread has waited for this queue. If that is in order, the thread's earlier commands on it are
    /// over, though rusticl may not yet say so.
    Waited(u32, Id),
}

impl MemoryTracker {
    /// The host memory that unfinished reads and maps are to fill, with their calls, oldest first.
    pub(super) fn pending_fills(&self) -> impl DoubleEndedIterator<Item = (u64, HostRows)> + '_ {
        self.pending.iter().flat_map(move |pending| {
            pending.work.iter().filter_map(move |work| match work {
                Work::Read { side, .. } => Some((pending.call, side.rows)),
                Work::Map(id) => Some((pending.call, self.regions.get(*id)?.side.rows)),
                Work::Write { .. } | Work::Regions(_) => None,
            })
        })
    }

    /// A new command is to fill `rows`, so they will no longer show what earlier transfers wrote or read.
    pub(super) fn note_overwrite(&mut self, rows: &HostRows) {
        for work in self.pending.iter_mut().flat_map(|pending| &mut pending.work) {
            match work {
                Work::Write { side, hashes } if side.rows.overlaps(rows) => *hashes = None,
                Work::Read { side, overwritten } if side.rows.overlaps(rows) => *overwritten = true,
                _ => {}
            }
        }
    }
}

/// The status of a command that should be over. A wait could last for ever: a driver may have skipped the blocking
/// command after it, as one of no bytes.
fn settled_status(event: Object<'_>) -> i32 {
    let mut started = None;
    loop {
        let status = event.execution_status();
        if status <= CL_COMPLETE || started.get_or_insert_with(Instant::now).elapsed() > STATUS_DELAY {
            return status;
        }
        std::thread::yield_now();
    }
}

impl Layer {
    /// Records the results of all commands that are over.
    pub(in crate::layer) fn collect_finished(&self, rest: &mut Call, told: Told) {
        if !self.memory_flags.has_pending() {
            return;
        }
        // The events are copied out, since no lock may be held while the driver is asked.
        let mut listed = Vec::new();
        for pending in &lock(&self.memory).pending {
            listed.push((pending.call, pending.thread, pending.in_order_queue, Arc::clone(&pending.event)));
        }
        let in_callback = thread::current().in_callback.get();
        let mut over = Vec::new();
        // In-order queues with an unfinished command. Their later commands need not be asked about.
        let mut stalled = Vec::new();
        for (call, thread, queue, event) in &listed {
            let status = match told {
                Told::Status(handle, status) if handle == event.0.handle() => status,
                _ if queue.is_some_and(|queue| stalled.contains(&queue)) => continue,
                Told::Waited(waiter, waited_for) if (waiter, Some(waited_for)) == (*thread, *queue) && !in_callback => {
                    settled_status(event.0)
                }
                _ => event.0.execution_status(),
            };
            if status == CL_COMPLETE && !in_callback {
                // Only a wait makes the bytes visible, and only there does Intel's driver report a failure.
                over.push((*call, event.0.wait().err().unwrap_or(CL_COMPLETE)));
            } else if status <= CL_COMPLETE {
                over.push((*call, status));
            } else {
                stalled.extend(*queue);
            }
        }
        over.sort_unstable();
        let status_of = |call: u64| over.binary_search_by_key(&call, |entry| entry.0).map(|index| over[index].1);
        // Holding the lock while copying makes a second thread that sees the same completion wait for the copy.
        let mut memory = lock(&self.memory);
        let mut finished: Vec<_> = memory.pending.extract_if(.., |pending| status_of(pending.call).is_ok()).collect();
        for pending in &mut finished {
            rest.completed.push(pending.call);
            let succeeded = status_of(pending.call) == Ok(CL_COMPLETE);
            for work in pending.work.drain(..) {
                self.complete(&mut memory, work, pending.call, succeeded, rest);
            }
        }
        self.memory_flags.update(&memory);
        // Dropping `finished` releases events, which must not happen under the lock.
        drop(memory);
    }

    /// For the work of a call that was over, or refused, when it returned.
    pub(super) fn complete_now(&self, work: Vec<Work>, succeeded: bool, rest: &mut Call) {
        for work in work {
            self.complete(&mut lock(&self.memory), work, 0, succeeded, rest);
        }
    }

    fn complete(&self, memory: &mut MemoryTracker, work: Work, call: u64, succeeded: bool, rest: &mut Call) {
        let outputs = match work {
            Work::Read { side, overwritten: false } if succeeded => {
                // SAFETY: the command has filled these rows, and the program does not yet know that it is over.
                let rows = unsafe { readable_rows(side.rows) };
                Vec::from_iter(rows.map(|rows| side.data(DataKind::Output, self.payload(rows, true))))
            }
            Work::Map(id) if succeeded => Vec::from_iter(memory.open_mapping(self, id)),
            // The regions stop being busy even if the command failed.
            Work::Regions(ids) => ids.into_iter().filter_map(|id| memory.leave_region(self, id, succeeded)).collect(),
            Work::Read { .. } | Work::Write { .. } | Work::Map(_) => Vec::new(),
        };
        rest.data.extend(outputs.into_iter().map(|output| Data { call, ..output }));
    }

    /// Records the sources of unfinished writes that the host has changed since: those that overlap
    /// `near`, or without it all that are worth the time.
    pub(super) fn check_pending_writes(&self, call: &mut Call, near: Option<&HostRows>) {
        if !self.memory_flags.has_pending() || !self.takes_contents() {
            return;
        }
        // Setting a user event lets waiting writes start, so all of them are checked, whatever their size.
        let sets_user_event = call.api() == Api::clSetUserEventStatus;
        let is_due = |side: &Side| match near {
            Some(rows) => rows.overlaps(&side.rows),
            None => sets_user_event || side.rows.rect.packed_size() <= MAX_RECHECKED_BYTES,
        };
        let mut changed = Vec::new();
        for pending in &mut lock(&self.memory).pending {
            for work in &mut pending.work {
                let Work::Write { side, hashes: Some(hashes) } = work else { continue };
                if !is_due(side) {
                    continue;
                }
                // SAFETY: these rows are the source of a write that the program has not seen finish.
                let Some(rows) = (unsafe { readable_rows(side.rows) }) else { continue };
                let now = self.spool.payload(rows, |_, _| false);
                if now.hashes != *hashes {
                    *hashes = now.hashes;
                    changed.push((pending.call, *side, Arc::clone(&pending.event)));
                }
            }
        }
        for (write, side, event) in changed {
            let is_unfinished = event.0.execution_status() > CL_COMPLETE;
            // SAFETY: these rows are the source of a write that has not finished.
            let rows = if is_unfinished { unsafe { readable_rows(side.rows) } } else { None };
            let data = match rows {
                Some(rows) => side.data(DataKind::Changed, self.payload(rows, false)),
                None => side.data(DataKind::ChangedLate, Default::default()),
            };
            call.data.push(Data { call: write, ..data });
        }
    }
}
