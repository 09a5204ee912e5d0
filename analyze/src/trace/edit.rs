//! Writes a new trace from the calls of another, and keeps it valid whichever calls are left out.
//!
//! Object ids stay as they are. Call numbers change, and every reference to one follows.

use std::collections::VecDeque;
use std::fs::File;

use cltrace_proto::api::Role;
use cltrace_proto::file::{Contents, Effort, Trace, Writer};
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{self, Ending, Header, Payload};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Data, Device, Id, Kind, Param, Pointer, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;

/// How many calls are held back to count those that a call of another thread overlaps.
const MAX_HELD: usize = 1 << 14;

/// A kept command that works on host memory after its call has returned.
struct Watched {
    number: u64,
    queue: Id,
    is_map: bool,
}

/// Give it every call of the source in order, to [`Self::keep`] or to [`Self::skip`].
pub struct Editor {
    file: File,
    writer: Writer,
    source: Trace,
    contents: Contents,
    /// The source's stacks and places that have been copied. The others stay out, since they tell of the program.
    stacks: FxHashSet<u32>,
    places: FxHashSet<u32>,
    state: State,
    /// By their numbers in the source.
    watched: FxHashMap<u64, Watched>,
    /// Commands that a skipped call saw finish. The next wait names them.
    finished: Vec<u64>,
    /// Calls not yet written, each with its place in the source and the place where it returned.
    held: VecDeque<(Call, u64, u64)>,
    place: u64,
    count: u64,
}

impl Editor {
    /// An editor for a temporary trace with the source's header and devices.
    pub fn new(source: &Trace) -> Result<Self> {
        Self::with(source, source.header().clone(), source.devices().to_vec(), Effort::Quick)
    }

    pub fn with(source: &Trace, header: Header, devices: Vec<Device>, effort: Effort) -> Result<Self> {
        let file = tempfile::tempfile()?;
        let contents = match header.contents() {
            schema::Contents::Differences => schema::Contents::All,
            other => other,
        };
        let header = Header { replay: None, contents: contents.into(), ..header };
        let mut writer = Writer::new(file.try_clone()?, header, effort);
        writer.meta(schema::Trace { devices, ..Default::default() })?;
        Ok(Self {
            file,
            writer,
            source: source.clone(),
            contents: source.contents(),
            stacks: FxHashSet::default(),
            places: FxHashSet::default(),
            state: State::default(),
            watched: FxHashMap::default(),
            finished: Vec::new(),
            held: VecDeque::new(),
            place: 0,
            count: 0,
        })
    }

    /// The objects of the new trace so far.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// How many calls it has so far.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether a kept transfer has yet to be seen finishing.
    pub fn is_waiting(&self) -> bool {
        !self.watched.is_empty()
    }

    fn has(&self, id: Id) -> bool {
        match id.kind() {
            None | Some(Kind::Platform | Kind::Device) => true,
            _ if id.index() == 0 => true,
            Some(Kind::Transfer) => self.watched.contains_key(&id.index()),
            Some(_) => self.state.object(id).is_some(),
        }
    }

    /// Copies a call with its data, unless it needs an object that was left out. Returns its new number.
    pub fn keep(&mut self, call: Call) -> Result<Option<u64>> {
        self.keep_with(call, Vec::new())
    }

    /// The same, with further data whose payloads this editor has made.
    pub fn keep_with(&mut self, mut call: Call, own: Vec<Data>) -> Result<Option<u64>> {
        if call.get(Param::wait_list).objects().any(|event| !self.has(event)) {
            let events: Vec<_> = call.get(Param::wait_list).objects().filter(|&event| self.has(event)).collect();
            if events.is_empty() && !call.api().is_command() {
                return self.skip(&call).map(|()| None);
            }
            call.set(Param::wait_count, Value::of_number(events.len() as u64));
            call.set(Param::wait_list, if events.is_empty() { Value::NULL } else { Value::of_objects(events) });
        }
        // A callback's record says only when the program learnt that a command was over.
        if call.api() == Api::callback || !call.uses().all(|id| self.has(id)) {
            return self.skip(&call).map(|()| None);
        }
        let made = call.result;
        call.data.retain(|data| self.has(Id(data.object)) || data.object == made);
        self.keep_as_is(Call { parent: 0, ..call }, own).map(Some)
    }

    /// Copies a call whatever it needs. For an edit that keeps every call, and so their numbers.
    pub fn keep_as_is(&mut self, mut call: Call, own: Vec<Data>) -> Result<u64> {
        call.data = self.import(std::mem::take(&mut call.data))?;
        call.data.extend(own);
        self.place = self.place.max(call.number);
        self.put(call)
    }

    /// Leaves a call out. Where it saw a kept transfer finish, a `clFinish` takes its place.
    pub fn skip(&mut self, call: &Call) -> Result<()> {
        let is_ours = |number: u64| self.watched.contains_key(&number);
        let late: Vec<_> = call.data.iter().filter(|data| is_ours(data.call)).cloned().collect();
        let completed: Vec<_> = call.completed.iter().copied().filter(|&number| is_ours(number)).collect();
        let maps = completed.iter().copied().filter(|number| self.watched[number].is_map);
        let mut queues: Vec<_> =
            late.iter().map(|data| data.call).chain(maps).map(|n| self.watched[&n].queue).collect();
        queues.sort_unstable();
        queues.dedup();
        self.finished.extend(completed);
        for queue in queues {
            let on_queue = |data: &&Data| self.watched.get(&data.call).is_some_and(|watched| watched.queue == queue);
            let data = self.import(late.iter().filter(on_queue).cloned().collect())?;
            self.put(Call { data, start: call.start, ..finish(queue) })?;
        }
        Ok(())
    }

    /// Adds a call whose payloads this editor has made. Returns its number.
    pub fn add(&mut self, call: Call) -> Result<u64> {
        let start = self.held.back().map_or(0, |(last, ..)| last.start);
        self.put(Call { number: 0, start, ..call })
    }

    fn import(&mut self, mut all: Vec<Data>) -> Result<Vec<Data>> {
        all.retain(|data| data.call == 0 || self.watched.contains_key(&data.call));
        for data in &mut all {
            data.payload = Some(copy(&mut self.writer, &mut self.contents, data.payload())?);
        }
        Ok(all)
    }

    /// Copies a payload of another trace. Where its bytes were not kept, its size and hashes stay.
    pub fn copy(&mut self, contents: &mut Contents, payload: &Payload) -> Result<Payload> {
        copy(&mut self.writer, contents, payload)
    }

    /// Makes a payload a chunk at a time. `fill` gets the chunk's offset, and zeros.
    pub fn make(&mut self, size: u64, fill: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<Payload> {
        make(&mut self.writer, size, fill)
    }

    fn copy_stack(&mut self, id: u32) -> Result<()> {
        if id == 0 || !self.stacks.insert(id) {
            return Ok(());
        }
        let all = self.source.stack(id);
        let stacks = vec![schema::Stack { id, places: all.iter().map(|place| place.id).collect() }];
        let places = all.into_iter().filter(|place| self.places.insert(place.id)).cloned().collect();
        Ok(self.writer.meta(schema::Trace { stacks, places, ..Default::default() })?)
    }

    fn put(&mut self, mut call: Call) -> Result<u64> {
        self.copy_stack(call.stack)?;
        self.count += 1;
        let old = call.number;
        let returned = call.returns_after();
        let renumbered = |number: u64| self.watched.get(&number).map(|watched| watched.number);
        call.data.retain_mut(|data| data.call == 0 || renumbered(data.call).map(|new| data.call = new).is_some());
        let follow = |pointer: Pointer| match renumbered(pointer.object.index()) {
            Some(number) if pointer.object.is(Kind::Transfer) => {
                Pointer { object: Id::new(Kind::Transfer, number), ..pointer }
            }
            _ => pointer,
        };
        for (parameter, value) in call.api().parameters().iter().zip(&mut call.arguments) {
            if parameter.role == Role::Pointer && value.pointer().is_some() {
                *value = Value::of_pointers(value.pointers().map(follow));
            }
        }
        if call.blocks() {
            let queue = call.id(Param::queue);
            let on_queue = |number: &mut u64| self.watched.get(number).is_none_or(|watched| watched.queue == queue);
            call.completed.extend(self.finished.extract_if(.., on_queue).collect::<Vec<_>>());
        }
        call.completed = call.completed.iter().filter_map(|number| Some(self.watched.remove(number)?.number)).collect();
        if call.watched && old != 0 {
            let queue = call.uses().find(|id| id.is(Kind::Queue)).unwrap_or_default();
            self.watched.insert(old, Watched { number: self.count, queue, is_map: Id(call.result).is(Kind::Mapping) });
        }
        (call.number, call.origin) = (self.count, 0);
        self.state.apply(&call);
        self.held.push_back((call, self.place, returned));
        while self.held.len() > MAX_HELD || (self.held.len() > 1 && self.held[0].2 < self.place) {
            self.write_first()?;
        }
        Ok(self.count)
    }

    fn write_first(&mut self) -> Result<()> {
        let Some((mut call, _, returned)) = self.held.pop_front() else { return Ok(()) };
        if call.overlap > 0 {
            call.overlap = self.held.partition_point(|&(_, place, _)| place <= returned) as u64;
        }
        self.writer.call(&call)?;
        Ok(())
    }

    /// The new trace, of a program that ended by itself.
    pub fn finish(mut self) -> Result<Trace> {
        while !self.held.is_empty() {
            self.write_first()?;
        }
        self.writer.finish(Ending { how: How::Exited.into(), ..Ending::default() })?;
        Ok(Trace::from_file(self.file)?)
    }
}

pub fn finish(queue: Id) -> Call {
    Call::with(Api::clFinish, [(Param::queue, Value::of_object(queue))])
}

pub(crate) fn copy(writer: &mut Writer, contents: &mut Contents, payload: &Payload) -> Result<Payload> {
    if !payload.is_kept() {
        let runs = if payload.hashes.is_empty() { Vec::new() } else { vec![0, payload.hashes.len() as u64] };
        return Ok(Payload { runs, ..payload.clone() });
    }
    let mut numbers = payload.chunks();
    make(writer, payload.size, |_, chunk| Ok(contents.read_chunk(numbers.next().unwrap_or(0), chunk)?))
}

fn make(writer: &mut Writer, size: u64, mut fill: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<Payload> {
    let mut payload = Payload::default();
    let mut chunk = Vec::new();
    for offset in (0..size).step_by(CHUNK_BYTES) {
        chunk.clear();
        chunk.resize((size - offset).min(CHUNK_BYTES as u64) as usize, 0);
        fill(offset, &mut chunk)?;
        let written = writer.payload(&chunk)?;
        payload.push(chunk.len(), written.hashes[0].into(), written.runs[0]);
    }
    Ok(payload)
}

/// A trace with the calls that `change` returns.
pub fn rewrite(source: &Trace, mut change: impl FnMut(&Call) -> Option<Call>) -> Result<Trace> {
    let mut editor = Editor::new(source)?;
    for call in source.calls() {
        match change(&call) {
            Some(changed) => drop(editor.keep(changed)?),
            None => editor.skip(&call)?,
        }
    }
    editor.finish()
}

/// Marks `made` as incomplete if `original` is. The mark's text is fixed, so that it is safe in a redacted report.
pub(crate) fn inherit_incomplete_mark(made: Trace, original: &Trace) -> Result<Trace> {
    if original.gaps().next().is_none() || made.gaps().next().is_some() {
        return Ok(made);
    }
    let mut editor = Editor::new(&made)?;
    let text = "this trace was made from one that lacks a part of the run, which may be why it fails".into();
    let remarks = vec![schema::Remark { text, incomplete: true }];
    editor.writer.meta(schema::Trace { remarks, ..Default::default() })?;
    for call in made.calls() {
        editor.keep_as_is(call, Vec::new())?;
    }
    editor.finish()
}

/// A trace whose inputs `change` has edited, where `pick` chooses them by call number and index.
/// `change` gets each chunk with its offset.
pub fn refill(
    source: &Trace,
    mut pick: impl FnMut(u64, usize, &Data) -> bool,
    mut change: impl FnMut(u64, &mut [u8]),
) -> Result<Trace> {
    let pick = |number, index, data: &Data| !data.is_result() && pick(number, index, data);
    change_data(source, pick, |_, offset, chunk| change(offset, chunk))
}

/// The same for inputs and results alike.
pub(crate) fn change_data(
    source: &Trace,
    pick: impl FnMut(u64, usize, &Data) -> bool,
    mut change: impl FnMut(&Data, u64, &mut [u8]),
) -> Result<Trace> {
    change_chunks(source, pick, |place, chunk| change(place.data, place.offset, chunk))
}

/// Where a chunk lies: in the data with this index in this call, at this offset.
pub(crate) struct ChunkPlace<'a> {
    pub call: u64,
    pub index: usize,
    pub data: &'a Data,
    pub offset: u64,
}

/// The trace with each chunk of the picked data changed. `pick` gets the call's number and the data's index.
pub(crate) fn change_chunks(
    source: &Trace,
    mut pick: impl FnMut(u64, usize, &Data) -> bool,
    mut change: impl FnMut(ChunkPlace, &mut [u8]),
) -> Result<Trace> {
    let mut editor = Editor::new(source)?;
    let mut contents = source.contents();
    for mut call in source.calls() {
        let mut own = Vec::new();
        for (index, data) in std::mem::take(&mut call.data).into_iter().enumerate() {
            if !data.payload().is_kept() || !pick(call.number, index, &data) {
                call.data.push(data);
                continue;
            }
            let mut numbers = data.payload().chunks();
            let payload = editor.make(data.payload().size, |offset, chunk| {
                contents.read_chunk(numbers.next().unwrap_or(0), chunk)?;
                change(ChunkPlace { call: call.number, index, data: &data, offset }, chunk);
                Ok(())
            })?;
            own.push(Data { payload: Some(payload), ..data.clone() });
        }
        editor.keep_with(call, own)?;
    }
    editor.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::scripted::{self, CREATE_BUFFER, LAUNCH, READ};

    fn without(trace: &Trace, number: u64) -> Trace {
        rewrite(trace, |call| if call.number == number { None } else { Some(call.clone()) }).unwrap()
    }

    fn functions(trace: &Trace) -> Vec<Api> {
        trace.calls().map(|call| call.api()).collect()
    }

    #[test]
    fn calls_go_with_the_object_that_they_need() {
        let edited = functions(&without(&scripted::program(), CREATE_BUFFER));
        assert!(!edited.contains(&Api::clSetKernelArg) && !edited.contains(&Api::clEnqueueReadBuffer));
        assert!(edited.contains(&Api::clFinish));
    }

    #[test]
    fn later_calls_move_up_and_keep_their_data() {
        let edited = without(&scripted::program(), LAUNCH);
        let read = edited.calls().find(|call| call.api() == Api::clEnqueueReadBuffer).unwrap();
        assert_eq!(read.number, READ - 1);
        assert_eq!(edited.contents().read(read.data[0].payload()).unwrap(), [1, 0, 0, 0, 1, 0, 0, 0]);
    }

    #[test]
    fn a_wait_that_is_dropped_leaves_a_finish_to_hold_the_result() {
        // The read does not block, and a call after it brings its data.
        let recorded = scripted::program();
        let mut editor = Editor::new(&recorded).unwrap();
        let mut data = Vec::new();
        for mut call in recorded.calls() {
            if call.number == READ {
                call.set(Param::blocking, Value::of_number(0));
                call.watched = true;
                data = std::mem::take(&mut call.data);
                data[0].call = READ;
            } else if call.number > READ {
                call = Call { data: data.clone(), completed: vec![READ], ..call.through(Api::clFlush) };
            }
            editor.keep_as_is(call, Vec::new()).unwrap();
        }
        let edited = without(&without(&editor.finish().unwrap(), READ + 1), LAUNCH);
        let last = edited.calls().last().unwrap();
        assert_eq!(last.api(), Api::clFinish);
        assert_eq!(last.data[0].call, READ - 1);
    }

    #[test]
    fn refilling_leaves_results_alone() {
        let refilled = refill(&scripted::program(), |_, _, _| true, |_, chunk| chunk.fill(9)).unwrap();
        let read = refilled.calls_from(READ).next().unwrap();
        assert_eq!(refilled.contents().read(read.data[0].payload()).unwrap()[0], 1);
    }
}
