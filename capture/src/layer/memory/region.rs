//! One piece of memory that the host reads and writes with no call, and what has changed in it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use cltrace_driver::host::HostRows;
use cltrace_proto::cl::*;
use cltrace_proto::payload::{CHUNK_BYTES, ranges};
use cltrace_proto::schema::Payload;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Data, Id, Kind, text};

use super::shadow::{MAX_COPY_BYTES, Shadow};
use super::transfers::Side;
use super::watch::Watch;
use crate::layer::{Layer, warn};

/// Once this much has been read of regions that the system cannot watch, the user is told why capture is slow.
const NOTABLE_UNWATCHED_BYTES: u64 = 1 << 30;
/// Up to this many parts are asked about one by one, to learn whether they can be read.
const MAX_SEPARATE_PARTS: usize = 16;

pub struct Region {
    /// A mapping, an allocation or a memory object.
    pub id: Id,
    pub root: Id,
    pub side: Side,
    /// A mapping's flags; the other regions are read and written.
    pub flags: u64,
    pub shadow: Shadow,
    /// How many unfinished commands may write it.
    pub busy: u32,
    /// A mapping that is not yet known to be there.
    pub opening: bool,
    /// Device USM. Only the host's stores into it are followed: its results are those that commands read.
    pub is_device_memory: bool,
    /// A command has used it.
    pub was_used: bool,
    /// Large storage has this: a watch, or the reason why it has none.
    watch: Option<Result<Watch, String>>,
    /// Of a watched region: the hash and number of each chunk that is as in its last output.
    recorded_chunks: Vec<Option<(u64, u64)>>,
    /// The layer's count of checkpoints when those were recorded.
    epoch: u64,
}

/// The spans, each a start and a length, less the bytes of `hole`.
fn without(spans: &[u64], hole: &Range<u64>) -> Vec<u64> {
    let mut kept = Vec::new();
    for span in ranges(spans) {
        let before = span.start..span.end.min(hole.start);
        let after = span.start.max(hole.end)..span.end;
        for part in [before, after] {
            if !part.is_empty() {
                kept.extend([part.start, part.end - part.start]);
            }
        }
    }
    kept
}

impl Region {
    pub fn new(id: Id, root: Id, side: Side, flags: u64, shadow: Shadow) -> Self {
        Self {
            id,
            root,
            side,
            flags,
            shadow,
            busy: 0,
            opening: id.is(Kind::Mapping),
            is_device_memory: false,
            was_used: false,
            watch: None,
            recorded_chunks: Vec::new(),
            epoch: 0,
        }
    }

    pub fn size(&self) -> u64 {
        self.side.rows.rect.packed_size()
    }

    fn is_large(&self) -> bool {
        self.size() > MAX_COPY_BYTES as u64
    }

    /// For the storage of an object. A device that is no CPU stores past the page tables.
    pub fn watch_if_large(&mut self, has_only_cpus: bool) {
        if !self.is_large() {
            return;
        }
        self.watch = Some(if !has_only_cpus {
            Err("the device is not a CPU".into())
        } else if !self.side.rows.rect.is_contiguous() {
            Err("its rows have gaps".into())
        } else {
            Watch::start(self.side.rows.extent())
        });
    }

    pub fn takes_stores(&self) -> bool {
        self.flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0
    }

    /// Where no contents are kept, it is not worth reading large storage only to tell that it has changed.
    fn is_followed(&self, layer: &Layer) -> bool {
        let is_worth_it = layer.takes_contents() || self.watch.is_none();
        self.takes_stores() && !layer.is_waiting() && is_worth_it
    }

    /// The parts that may have changed since the last look. `None` stands for all.
    fn look(&mut self) -> Option<Vec<Range<usize>>> {
        let mut written = match self.watch.as_mut()? {
            Ok(watch) => watch.look(),
            Err(reason) => Err(reason.clone()),
        };
        if written.is_err() && matches!(&self.watch, Some(Ok(watch)) if watch.has_worked()) {
            // The program has mapped a part of the memory anew, or has closed the descriptor. The old watch must go first.
            self.watch = None;
            self.watch = Some(Watch::start(self.side.rows.extent()));
            written = Ok(None);
        }
        let Ok(Some(parts)) = written else {
            self.recorded_chunks.clear();
            if let Err(reason) = written {
                self.note_unwatched_look(&reason);
            }
            return None;
        };
        for part in &parts {
            let chunks = part.start / CHUNK_BYTES..part.end.div_ceil(CHUNK_BYTES);
            self.recorded_chunks.get_mut(chunks).unwrap_or_default().fill(None);
        }
        Some(parts)
    }

    fn note_unwatched_look(&self, reason: &str) {
        static UNWATCHED_BYTES: AtomicU64 = AtomicU64::new(0);
        let before = UNWATCHED_BYTES.fetch_add(self.size(), Ordering::Relaxed);
        if before > NOTABLE_UNWATCHED_BYTES || before + self.size() <= NOTABLE_UNWATCHED_BYTES {
            return;
        }
        let (memory, remedy) = if self.id.is(Kind::Mem) || self.is_device_memory {
            let memory = if self.is_device_memory { "device USM" } else { "CL_MEM_USE_HOST_PTR memory" };
            (memory, "--trust-host-memory stops that, for a program that changes it only through maps and commands")
        } else {
            ("shared memory", "--start-at-launch puts that off, and --contents none stops it")
        };
        warn(&format!(
            "capture is slow, since it reads {} of {memory} around each command to find the host's stores. \
             The system cannot track them: {reason}. {remedy}",
            text::size(self.size())
        ));
    }

    /// Its bytes, if the system says that these parts of them, or with `None` all, can be read. Memory that is
    /// looked at after its call has returned may be gone, because the program freed it too early.
    fn bytes<'a>(&self, parts: Option<&[Range<usize>]>) -> Option<Cow<'a, [u8]>> {
        let rows = self.side.rows;
        let is_readable = match parts {
            Some(parts) if parts.len() <= MAX_SEPARATE_PARTS => parts.iter().all(|part| {
                // The shadow and the output read whole pages and chunks.
                let start = (part.start / CHUNK_BYTES * CHUNK_BYTES) as u64;
                let end = self.size().min(part.end.next_multiple_of(CHUNK_BYTES) as u64);
                HostRows::linear(rows.extent().start + start, end - start).is_readable()
            }),
            _ => rows.is_readable(),
        };
        // SAFETY: the parts that the caller will read are mapped and readable.
        if is_readable { Some(unsafe { rows.packed() }) } else { None }
    }

    /// As [`Self::look`], for the shadow. One that has seen nothing yet needs all.
    fn look_for_shadow(&mut self) -> Option<Vec<Range<usize>>> {
        self.look().filter(|_| self.shadow.has_hashes())
    }

    pub fn update_shadow(&mut self, layer: &Layer) {
        if !self.is_followed(layer) {
            return;
        }
        let parts = self.look_for_shadow();
        if let Some(now) = self.bytes(parts.as_deref()) {
            self.shadow.update(&now, parts.as_deref());
        }
    }

    /// At the checkpoint that starts a recording. That may not see into a mapping, and cannot fill an allocation
    /// whose context has had no queue, so those are recorded whole at their next use.
    pub fn start_anew(&mut self, layer: &Layer) {
        self.shadow = Shadow::Unknown;
        if self.id.is(Kind::Mem) || (self.id.is(Kind::Allocation) && self.was_used) {
            self.update_shadow(layer);
        }
    }

    /// What the host has stored since the shadow was updated. `filled` is given only at an unmap, after which
    /// the shadow is not needed: it has the bytes that unfinished reads are to fill, which are not the host's stores.
    pub fn stores(&mut self, layer: &Layer, zeros_are_stores: bool, filled: Option<&[Range<u64>]>) -> Option<Data> {
        if !self.is_followed(layer) {
            return None;
        }
        let parts = self.look_for_shadow();
        let now = self.bytes(parts.as_deref())?;
        let mut spans = self.shadow.changes(&now, parts.as_deref(), zeros_are_stores, filled.is_none());
        for hole in filled.unwrap_or_default() {
            spans = without(&spans, hole);
        }
        if spans.is_empty() {
            return None;
        }
        let pieces = ranges(&spans).map(|range| &now[range.start as usize..range.end as usize]);
        let mut data = Data::new(DataKind::Store, self.id, 0, layer.payload(pieces, false));
        let is_whole_region = data.payload().size == now.len() as u64;
        if !is_whole_region {
            data.spans = spans;
        }
        Some(data)
    }

    /// What the program can read in it now. The shadow must have just been updated.
    pub fn output(&mut self, layer: &Layer) -> Option<Data> {
        let is_watched = matches!(self.watch, Some(Ok(_))) && self.is_followed(layer);
        let payload =
            if is_watched { self.changed_output(layer)? } else { layer.payload([&self.bytes(None)?[..]], true) };
        Some(self.side.data(DataKind::Output, payload))
    }

    /// Reads only the chunks that were written since the last output.
    fn changed_output(&mut self, layer: &Layer) -> Option<Payload> {
        let epoch = layer.checkpoints.as_ref().map_or(0, |checkpoints| checkpoints.epoch());
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.recorded_chunks.clear();
        }
        let size = self.size() as usize;
        self.recorded_chunks.resize(size.div_ceil(CHUNK_BYTES), None);
        let offsets = |index: usize| index * CHUNK_BYTES..size.min((index + 1) * CHUNK_BYTES);
        let stale = (0..self.recorded_chunks.len()).filter(|&index| self.recorded_chunks[index].is_none());
        let now = self.bytes(Some(&stale.map(offsets).collect::<Vec<_>>()))?;
        let mut payload = Payload::default();
        for (index, recorded) in self.recorded_chunks.iter_mut().enumerate() {
            let (hash, number) = *recorded.get_or_insert_with(|| {
                let chunk = layer.payload([&now[offsets(index)]], true);
                (chunk.hashes[0], chunk.runs[0])
            });
            payload.push(offsets(index).len(), hash.into(), number);
        }
        Some(payload)
    }
}
