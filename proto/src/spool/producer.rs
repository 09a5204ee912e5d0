//! The recording side of a spool, shared by all threads of a process.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use prost::Message;

use super::clock::Clock;
use super::encode;
use super::entry::{self, Head, MAX_BODY_BYTES};
use super::ring::RingWriter;
use crate::payload::{self, ChunkNumbers};
use crate::schema::{Payload, Remark, Trace};
use crate::system::{self, ThreadGuard};
use crate::{Api, Call, Data};

enum Sink {
    Ring(RingWriter),
    File(SpoolFile),
}

struct Inner {
    sink: Sink,
    calls: u64,
    chunks: ChunkNumbers,
    clock: Clock,
}

pub struct Spool {
    inner: Mutex<Inner>,
    open: AtomicBool,
}

struct SpoolFile {
    file: File,
    size: u64,
}

impl SpoolFile {
    /// Fails before the limit on file sizes would end the process.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let _guard = ThreadGuard::begin();
        self.size += bytes.len() as u64;
        if self.size > system::file_size_limit() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all(bytes)
    }

    #[cold]
    fn push(&mut self, head: Head, body: &[u8]) -> bool {
        let mut bytes = [&head.to_bytes(), body].concat();
        bytes.resize(head.entry_bytes(), 0);
        self.append(&bytes).is_ok()
    }
}

impl Spool {
    /// A ring for the collector that serves `folder`.
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        Self::as_guest(folder, folder)
    }

    /// The same for a process that may not write to `folder`. Its ring goes into `ring_folder`.
    pub fn as_guest(folder: &Path, ring_folder: &Path) -> io::Result<Self> {
        Ok(Self::new(Sink::Ring(RingWriter::create(folder, ring_folder)?)))
    }

    /// A plain file, for a collector to read later.
    pub fn in_file(file: File) -> io::Result<Self> {
        // Where a standard stream is closed, the file has taken its descriptor. A copy never does.
        let mut file = SpoolFile { file: file.try_clone()?, size: 0 };
        file.append(super::FILE_MAGIC)?;
        Ok(Self::new(Sink::File(file)))
    }

    fn new(sink: Sink) -> Self {
        let inner = Mutex::new(Inner { sink, calls: 0, chunks: ChunkNumbers::default(), clock: Clock::new() });
        Self { inner, open: AtomicBool::new(true) }
    }

    /// False once nobody takes entries any more. Writing then does nothing.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.load(Ordering::Relaxed)
    }

    /// Stops recording without touching the ring or its lock, as a forked child must.
    pub fn close(&self) {
        self.open.store(false, Ordering::Relaxed);
    }

    #[inline]
    fn lock(&self) -> Option<MutexGuard<'_, Inner>> {
        if !self.is_open() {
            return None;
        }
        Some(self.inner.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[inline(always)]
    fn push(&self, inner: &mut Inner, head: Head, mut body: &[u8]) {
        if body.len() > MAX_BODY_BYTES {
            body = self.push_parts(inner, body);
        }
        self.push_whole(inner, head, body);
    }

    /// Returns what is left for the entry itself.
    #[cold]
    fn push_parts<'a>(&self, inner: &mut Inner, mut body: &'a [u8]) -> &'a [u8] {
        while body.len() > MAX_BODY_BYTES {
            let part;
            (part, body) = body.split_at(MAX_BODY_BYTES);
            self.push_whole(inner, Head::of(entry::PART), part);
        }
        body
    }

    #[inline(always)]
    fn push_whole(&self, inner: &mut Inner, head: Head, body: &[u8]) {
        if !self.is_open() {
            return;
        }
        let head = Head { length: body.len() as u32, ..head };
        let taken = match &mut inner.sink {
            Sink::Ring(ring) => ring.push(head, body),
            Sink::File(file) => file.push(head, body),
        };
        if !taken {
            self.close();
        }
    }

    /// Records that a call begins, with the first half of its message. Returns its number.
    #[inline(always)]
    pub fn enter(&self, api: Api, thread: u32, half: &[u8]) -> u64 {
        let Some(mut inner) = self.lock() else { return 0 };
        let head =
            Head { function: api as u16, subject: thread.into(), time: inner.clock.now(), ..Head::of(entry::ENTER) };
        self.push(&mut inner, head, half);
        inner.calls += 1;
        inner.calls
    }

    /// Records that it returned, with the second half.
    #[inline(always)]
    pub fn leave(&self, call: u64, failed: bool, half: &[u8]) {
        if let Some(mut inner) = self.lock() {
            let head = Head { failed, subject: call, time: inner.clock.now(), ..Head::of(entry::LEAVE) };
            self.push(&mut inner, head, half);
        }
    }

    /// Records that it returned, with nothing but that status.
    #[inline(always)]
    pub fn leave_with_status(&self, call: u64, status: i32) {
        if status == 0 {
            return self.leave(call, false, &encode::SUCCESS);
        }
        self.leave(call, true, &Call { status: Some(status), ..Call::default() }.encode_to_vec());
    }

    fn send(&self, head: Head, body: &[u8]) {
        if let Some(mut inner) = self.lock() {
            self.push(&mut inner, head, body);
        }
    }

    /// Records a header, devices or remarks.
    pub fn meta(&self, meta: &Trace) {
        self.send(Head::of(entry::META), &meta.encode_to_vec());
    }

    /// Records that the process is ending by itself.
    pub fn exiting(&self) {
        let _guard = ThreadGuard::begin();
        self.send(Head::of(entry::EXIT), &[]);
        // A forked child may have inherited the lock, and must not wait for it.
        if let Ok(Inner { sink: Sink::Ring(ring), .. }) = self.inner.try_lock().as_deref() {
            ring.tidy_up();
        }
    }

    /// Hashes the joined `pieces`. A chunk's bytes are recorded when `keep`, given its index and
    /// hash, says so and the trace lacks them.
    pub fn payload<'a>(
        &self,
        pieces: impl IntoIterator<Item = &'a [u8]>,
        keep: impl Fn(usize, u64) -> bool,
    ) -> Payload {
        let mut payload = Payload::default();
        payload::for_each_chunk(pieces, |chunk| {
            let hash = payload::hash_ahead(chunk);
            let is_kept = keep(payload.hashes.len(), hash as u64);
            let number = if is_kept { self.store_chunk(chunk, hash) } else { 0 };
            payload.push(chunk.len(), hash, number);
        });
        payload
    }

    /// Records the chunk unless the trace has it. Returns its number, or 0 once recording has stopped.
    fn store_chunk(&self, chunk: &[u8], hash: u128) -> u64 {
        let Some(mut inner) = self.lock() else { return 0 };
        let (number, is_new) = inner.chunks.number(hash);
        if is_new {
            self.push(&mut inner, Head::of(entry::CHUNK), chunk);
        }
        number
    }

    /// Whether a collector that keeps a [window](crate::window) wants a checkpoint. Ask no other collector.
    pub fn is_checkpoint_due(&self) -> bool {
        // The thread that had the lock may have found the collector gone.
        let Some(inner) = self.lock().filter(|_| self.is_open()) else { return false };
        let Sink::Ring(ring) = &inner.sink else { return false };
        let answer = ring.is_checkpoint_due();
        if answer.is_none() {
            self.close();
        }
        answer == Some(true)
    }

    /// No call may be under way until the checkpoint ends.
    pub fn begin_checkpoint(&self) {
        if let Some(mut inner) = self.lock() {
            inner.chunks.forget();
            self.push(&mut inner, Head::of(entry::CHECKPOINT), &[]);
        }
    }

    /// Records what one object holds at the checkpoint.
    pub fn checkpoint_contents(&self, data: &Data) {
        self.send(Head::of(entry::CONTENTS), &data.encode_to_vec());
    }

    /// The remarks say what the checkpoint lacks.
    pub fn end_checkpoint(&self, remarks: Vec<Remark>) {
        let Some(mut inner) = self.lock() else { return };
        inner.chunks.forget();
        self.push(&mut inner, Head::of(entry::CHECKPOINT_END), &Trace { remarks, ..Trace::default() }.encode_to_vec());
        if let Sink::Ring(ring) = &mut inner.sink
            && !ring.ask_for_next_checkpoint()
        {
            self.close();
        }
    }

    /// Returns when all that was recorded is on disk.
    pub fn sync(&self) {
        let _guard = ThreadGuard::begin();
        let Some(mut inner) = self.lock() else { return };
        self.push(&mut inner, Head::of(entry::SYNC), &[]);
        let synced = match &mut inner.sink {
            Sink::Ring(ring) => ring.flush(),
            Sink::File(file) => file.file.sync_data().is_ok(),
        };
        if !synced {
            self.close();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spool::Presence;

    #[test]
    fn a_collector_that_is_gone_is_asked_about_checkpoints_only_once() {
        let folder = tempfile::tempdir().unwrap();
        let presence = Presence::announce(folder.path()).unwrap();
        let spool = Spool::in_folder(folder.path()).unwrap();
        drop(presence);
        assert!(!spool.is_checkpoint_due());
        assert!(!spool.is_open());
    }
}
