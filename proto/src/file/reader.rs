//! An open trace: its labels and small records are in memory, and the rest is read on demand.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use prost::Message;

use super::frame::{self, BadLabel, FrameKind, LABEL_BYTES, Label, MAGIC};
use super::{Calls, Contents, Damage, Error};
use crate::schema::ending::How;
use crate::schema::{self, Ending, Header, InFlight, Remark, Summary, Tally};
use crate::{Api, Device, Id, system, text};

/// Limits on what opening a trace keeps in memory.
const MAX_FRAMES: usize = 1 << 21;
const MAX_IN_FLIGHT: usize = 1 << 16;
const MAX_META_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub label: Label,
    /// Of the label.
    pub offset: u64,
    /// How many calls come before it in the file.
    pub after_call: u64,
}

impl Frame {
    pub fn damage(&self, what: impl Into<String>) -> Damage {
        Damage { offset: self.offset, after_call: self.after_call, what: what.into() }
    }
}

#[derive(Default)]
pub(super) struct Index {
    pub calls: Vec<Frame>,
    pub chunks: Vec<Frame>,
    pub returns: BTreeMap<u64, Frame>,
}

struct Inner {
    file: File,
    size: u64,
    index: Index,
    meta: schema::Trace,
    /// What was found on opening, or since by a reader of calls or contents.
    damage: OnceLock<Damage>,
    verified: OnceLock<()>,
}

/// Cheap to clone, and safe to read from several threads.
#[derive(Clone)]
pub struct Trace(Arc<Inner>);

fn next_number(frames: &[Frame]) -> u64 {
    frames.last().map_or(1, |frame| frame.label.first + u64::from(frame.label.count))
}

fn push_in_sequence(frames: &mut Vec<Frame>, frame: Frame) -> Result<(), Damage> {
    if frame.label.first != next_number(frames) {
        return Err(frame.damage("a frame is missing or out of order"));
    }
    frames.push(frame);
    Ok(())
}

impl Trace {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::from_file(File::open(path)?)
    }

    /// Opens as much of the file as is whole. See [`Self::damage`] for the rest.
    pub fn from_file(file: File) -> Result<Self, Error> {
        let size = file.metadata()?.len();
        let index = Index::default();
        let meta = schema::Trace::default();
        let mut inner = Inner { file, size, index, meta, damage: OnceLock::new(), verified: OnceLock::new() };
        match inner.scan() {
            Err(Error::Damaged(damage)) if !inner.meta.header.is_empty() => inner.damage = damage.into(),
            result => result?,
        }
        if inner.meta.header.is_empty() {
            return Err(Error::NotATrace);
        }
        // A later profile replaces an earlier one. The most used device comes first.
        let latest: BTreeMap<_, _> = inner.meta.devices.drain(..).map(|device| (device.id, device)).collect();
        inner.meta.devices = latest.into_values().collect();
        inner.meta.devices.sort_by_key(|device| std::cmp::Reverse(device.usage));
        inner.meta.unwritten.sort_by_key(|entry| (entry.call, entry.data));
        inner.meta.excuses.sort_by_key(|entry| (entry.call, entry.data));
        inner.meta.stacks.sort_by_key(|stack| stack.id);
        inner.meta.places.sort_by_key(|place| place.id);
        Ok(Self(Arc::new(inner)))
    }

    /// The open file. Reading it does not depend on its position, nor move it.
    pub fn file(&self) -> &File {
        &self.0.file
    }

    /// Whether one is a clone of the other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Copies the file as it is.
    pub fn copy_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        let mut block = vec![0; frame::TARGET_BYTES];
        for offset in (0..self.size()).step_by(block.len()) {
            let length = (self.size() - offset).min(block.len() as u64) as usize;
            system::read_at(self.file(), &mut block[..length], offset)?;
            out.write_all(&block[..length])?;
        }
        Ok(())
    }

    pub fn header(&self) -> &Header {
        &self.0.meta.header[0]
    }

    pub fn is_replay(&self) -> bool {
        self.header().replay.is_some()
    }

    /// The devices that the program saw, those that it used first.
    pub fn devices(&self) -> &[Device] {
        &self.0.meta.devices
    }

    /// The recorded device: the first that had a queue, or else a context.
    pub fn device(&self) -> Option<&Device> {
        self.devices().first()
    }

    pub fn device_by_id(&self, id: Id) -> Option<&Device> {
        self.devices().iter().find(|device| device.id == id.0)
    }

    pub fn remarks(&self) -> &[Remark] {
        &self.0.meta.remarks
    }

    /// What the recording says that it lacks, each as a line that is safe to print.
    pub fn gaps(&self) -> impl Iterator<Item = String> {
        self.remarks().iter().filter(|remark| remark.incomplete).map(|remark| text::line(remark.text.as_bytes()))
    }

    /// Missing where the collector did not live to write it.
    pub fn ending(&self) -> Option<&Ending> {
        self.0.meta.ending.first()
    }

    /// How the process ended, where that was seen only after the recording had stopped.
    pub fn later_ending(&self) -> Option<&Ending> {
        self.0.meta.ending.get(1)
    }

    /// The spans of data number `data` of call `call` that nothing wrote, as far as they are known.
    pub fn unwritten(&self, call: u64, data: usize) -> impl Iterator<Item = &[u64]> {
        let all = &self.0.meta.unwritten;
        let key = (call, data as u32);
        let from = all.partition_point(|entry| (entry.call, entry.data) < key);
        all[from..].iter().take_while(move |entry| (entry.call, entry.data) == key).map(|entry| &entry.spans[..])
    }

    /// What further runs have shown about data number `data` of call `call`.
    pub fn excuses(&self, call: u64, data: usize) -> &[schema::Excuse] {
        let all = &self.0.meta.excuses;
        let key = (call, data as u32);
        let start = all.partition_point(|entry| (entry.call, entry.data) < key);
        let end = all.partition_point(|entry| (entry.call, entry.data) <= key);
        &all[start..end]
    }

    /// The places of the host's call stack that a call names, innermost first.
    pub fn stack(&self, id: u32) -> Vec<&schema::Place> {
        let schema::Trace { stacks, places, .. } = &self.0.meta;
        let Ok(index) = stacks.binary_search_by_key(&id, |stack| stack.id) else { return Vec::new() };
        let find = |id| places.binary_search_by_key(id, |place| place.id).ok().map(|index| &places[index]);
        stacks[index].places.iter().filter_map(find).collect()
    }

    pub fn has_stacks(&self) -> bool {
        !self.0.meta.stacks.is_empty()
    }

    /// How the trace itself describes a function.
    pub fn function(&self, id: u32) -> Option<&schema::Function> {
        self.0.meta.functions.iter().find(|function| function.id == id)
    }

    /// A function's name, also of one that only a newer cltrace knows.
    pub fn function_name(&self, id: u32) -> String {
        match (Api::from_id(id), self.function(id)) {
            (Api::unknownFunction, Some(described)) => text::line(described.name.as_bytes()),
            (api, _) => api.name().into(),
        }
    }

    /// How many calls its whole frames hold.
    pub fn call_count(&self) -> u64 {
        next_number(&self.0.index.calls) - 1
    }

    /// The calls in the order of their entry. They end early at damage.
    pub fn calls(&self) -> Calls {
        self.calls_from(1)
    }

    pub fn calls_from(&self, first: u64) -> Calls {
        Calls::new(self.clone(), first)
    }

    /// A reader of payloads, with a cache of its own.
    pub fn contents(&self) -> Contents {
        Contents::new(self.clone())
    }

    /// The counts of all calls: from the ending of a whole file, otherwise by reading them.
    pub fn summary(&self) -> Summary {
        if self.known_damage().is_none()
            && let Some(summary) = self.ending().and_then(|ending| ending.summary.as_ref())
        {
            return summary.clone();
        }
        let mut summary = Summary::default();
        let mut tallies = BTreeMap::<u32, Tally>::new();
        for call in self.calls() {
            let function = call.function;
            let tally = tallies.entry(call.api() as u32).or_insert(Tally { function, calls: 0, failed: 0 });
            tally.calls += 1;
            tally.failed += u64::from(call.failed());
            if call.in_flight() && summary.in_flight.len() < MAX_IN_FLIGHT {
                summary.in_flight.push(InFlight { call: call.number, function });
            }
            summary.calls = call.number;
            summary.threads = summary.threads.max(call.thread.saturating_add(1));
            summary.duration = summary.duration.max(call.start.saturating_add(call.duration));
        }
        Summary { functions: tallies.into_values().collect(), ..summary }
    }

    /// The damage that has been met so far, without looking for more.
    pub fn known_damage(&self) -> Option<&Damage> {
        self.0.damage.get()
    }

    /// The damage, if there is any. The first call checks every frame's checksum; it decompresses nothing.
    pub fn damage(&self) -> Option<&Damage> {
        self.0.verified.get_or_init(|| {
            let index = &self.0.index;
            let mut frames: Vec<_> = index.calls.iter().chain(&index.chunks).chain(index.returns.values()).collect();
            frames.sort_by_key(|frame| frame.offset);
            let mut stored = Vec::new();
            if let Some(damage) = frames.iter().find_map(|frame| self.0.read_stored(frame, &mut stored).err()) {
                self.report(damage);
            }
        });
        self.known_damage()
    }

    /// Why the file does not hold all that the process did, if it does not. Looks for damage.
    pub fn shortfall(&self) -> Option<String> {
        match (self.damage(), self.ending()) {
            (Some(damage), _) => Some(damage.to_string()),
            (None, None) => Some(format!("the trace is cut short after call {}: it has no ending", self.call_count())),
            (None, Some(ending)) if ending.how() == How::Stopped && ending.reason != crate::SAVED_REASON => {
                let reason = text::line(ending.reason.as_bytes());
                Some(format!("recording stopped after call {}: {reason}", self.call_count()))
            }
            (None, Some(_)) => None,
        }
    }

    pub(super) fn index(&self) -> &Index {
        &self.0.index
    }

    pub(super) fn report(&self, damage: Damage) -> Damage {
        self.0.damage.set(damage.clone()).ok();
        damage
    }

    pub(super) fn read_frame(&self, frame: &Frame, buffers: &mut Buffers, plain: &mut Vec<u8>) -> Result<(), Damage> {
        self.0.read_frame(frame, buffers, plain).map_err(|damage| self.report(damage))
    }
}

/// What reading frames reuses.
#[derive(Default)]
pub(super) struct Buffers {
    stored: Vec<u8>,
    decompressor: zstd::bulk::Decompressor<'static>,
}

impl Inner {
    /// Goes from label to label, and reads the meta frames.
    fn scan(&mut self) -> Result<(), Error> {
        let mut offset = 0;
        let mut meta_bytes = 0;
        let mut buffers = Buffers::default();
        let mut plain = Vec::new();
        for count in 0.. {
            if offset == self.size {
                break;
            }
            let frame = self.frame_at(offset)?;
            let label = frame.label;
            if count == MAX_FRAMES {
                return Err(frame.damage("it has more frames than the format's limit").into());
            }
            match label.kind {
                FrameKind::Calls => push_in_sequence(&mut self.index.calls, frame)?,
                FrameKind::Chunks => push_in_sequence(&mut self.index.chunks, frame)?,
                FrameKind::Return => {
                    self.index.returns.insert(label.first, frame);
                }
                FrameKind::Meta => {
                    self.read_frame(&frame, &mut buffers, &mut plain)?;
                    self.merge_meta(&frame, &plain, &mut meta_bytes)?;
                }
            }
            offset += LABEL_BYTES as u64 + u64::from(label.stored_bytes);
        }
        Ok(())
    }

    /// `total_weight` is the memory that the meta frames so far take.
    fn merge_meta(&mut self, frame: &Frame, plain: &[u8], total_weight: &mut u64) -> Result<(), Damage> {
        *total_weight += super::weigh::meta(plain).ok_or_else(|| frame.damage("a frame is not protobuf"))?;
        if *total_weight > MAX_META_BYTES {
            return Err(frame.damage("its descriptions are larger than the format's limit"));
        }
        self.meta.merge(plain).map_err(|error| frame.damage(error.to_string()))?;
        let summary = self.meta.ending.first().and_then(|ending| ending.summary.as_ref());
        if summary.is_some_and(|summary| summary.calls != frame.after_call) {
            return Err(frame.damage("the ending counts other calls than the file holds"));
        }
        Ok(())
    }

    fn frame_at(&self, offset: u64) -> Result<Frame, Error> {
        let after_call = next_number(&self.index.calls) - 1;
        let damaged = |what: &str| Error::Damaged(Damage { offset, after_call, what: what.into() });
        let mut bytes = [0; LABEL_BYTES];
        let present = (self.size - offset).min(LABEL_BYTES as u64) as usize;
        system::read_at(&self.file, &mut bytes[..present], offset)?;
        if offset == 0 && !bytes.starts_with(MAGIC) {
            return Err(Error::NotATrace);
        }
        let label = match Label::from_bytes(&bytes) {
            Err(BadLabel::Newer(version)) if offset == 0 => Err(Error::Newer(version)),
            _ if present < LABEL_BYTES => Err(damaged("the file is cut short")),
            Err(BadLabel::Foreign | BadLabel::Newer(_)) => Err(damaged("no frame starts there")),
            Err(BadLabel::Damaged(what)) => Err(damaged(what)),
            Ok(label) => Ok(label),
        }?;
        if self.size - offset - (LABEL_BYTES as u64) < label.stored_bytes.into() {
            return Err(damaged("the file is cut short"));
        }
        Ok(Frame { label, offset, after_call })
    }

    fn read_stored(&self, frame: &Frame, stored: &mut Vec<u8>) -> Result<(), Damage> {
        stored.resize(frame.label.stored_bytes as usize, 0);
        system::read_at(&self.file, stored, frame.offset + LABEL_BYTES as u64)
            .map_err(|e| frame.damage(e.to_string()))?;
        if frame::checksum(stored) != frame.label.checksum {
            return Err(frame.damage("a frame fails its checksum"));
        }
        Ok(())
    }

    fn read_frame(&self, frame: &Frame, buffers: &mut Buffers, plain: &mut Vec<u8>) -> Result<(), Damage> {
        self.read_stored(frame, &mut buffers.stored)?;
        plain.resize(frame.label.plain_bytes as usize, 0);
        match buffers.decompressor.decompress_to_buffer(&buffers.stored, &mut plain[..]) {
            Ok(length) if length == plain.len() => Ok(()),
            Ok(_) => Err(frame.damage("a frame is shorter than its label says")),
            Err(error) => Err(frame.damage(format!("a frame does not decompress: {error}"))),
        }
    }
}
