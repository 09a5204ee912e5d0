//! One window: a trace that has the run's calls and chunks from some point on, under numbers of its own.

use std::io;

use prost::Message;

use super::OPENING_REMARK;
use super::opening::Opening;
use crate::api::Role;
use crate::file::Writer;
use crate::schema::{Remark, Trace};
use crate::{Api, Call, Id, Kind, Param, Value, text};

pub struct Window {
    pub writer: Writer,
    /// How many of the run's calls came before it. `None` until it is open.
    calls_before: Option<u64>,
    /// How many calls of its own it opens with, and the size of its file after those.
    opening_calls: u64,
    pub checkpoint_bytes: u64,
    /// The event that stands in for itself and for all older ones.
    stand_in: Option<Id>,
    /// The run's numbers of the calls that it has left out. They ascend.
    left_out: Vec<u64>,
    chunks: u64,
    /// When the latest call began.
    time: u64,
}

impl Window {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            calls_before: None,
            opening_calls: 0,
            checkpoint_bytes: 0,
            stand_in: None,
            left_out: Vec::new(),
            chunks: 0,
            time: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        self.calls_before.is_some()
    }

    pub fn open_at_start(&mut self) {
        self.calls_before = Some(0);
    }

    /// Opens it after the run's first `calls` calls. The last of the run's `chunks` are in it already.
    pub fn open(&mut self, opening: Opening, mut remarks: Vec<Remark>, calls: u64, chunks: u64) -> io::Result<()> {
        self.opening_calls = opening.calls.len() as u64;
        let first = text::count(self.opening_calls, "call");
        let text = format!("{OPENING_REMARK} {calls} of the run; its first {first} make what was alive then");
        remarks.insert(0, Remark { text, incomplete: false });
        self.writer.meta(Trace { remarks, ..Trace::default() })?;
        for mut call in opening.calls {
            self.renumber_data(&mut call, chunks);
            self.writer.call(&call)?;
        }
        self.calls_before = Some(calls);
        self.stand_in = opening.stand_in;
        self.checkpoint_bytes = self.size()?;
        Ok(())
    }

    /// The size of its file, once all that it has been given is in there.
    pub fn size(&mut self) -> io::Result<u64> {
        self.writer.flush()?;
        self.writer.settle(false)
    }

    pub fn chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.chunks += 1;
        self.writer.chunk(chunk)
    }

    /// Its number for a call of the run, if it has that call.
    pub fn own_number(&self, number: u64) -> Option<u64> {
        let since_opening = number.checked_sub(self.calls_before?).filter(|&count| count > 0)?;
        let left_out_before = self.left_out.binary_search(&number).err()?;
        Some(self.opening_calls + since_opening - left_out_before as u64)
    }

    /// Adds call `number`, when the run has sent `chunks` chunks.
    pub fn call(&mut self, number: u64, call: &Call, encoded: &[u8], chunks: u64) -> io::Result<()> {
        let uses_old_event = self.stand_in.is_some() && call.uses().any(|id| self.is_stood_in_for(id));
        if uses_old_event && call.api().reference_change() != 0 {
            self.left_out.push(number);
            return Ok(());
        }
        self.time = self.time.saturating_add_signed(call.gap);
        self.writer.note_time(self.time.saturating_add(call.duration));
        self.writer.note_thread(call.thread);
        if !uses_old_event && !names_calls_or_chunks(call) {
            return self.writer.encoded_call(call.function, call.failed(), [encoded]);
        }
        let mut call = call.clone();
        self.renumber_arguments(&mut call);
        self.renumber_data(&mut call, chunks);
        self.writer.encoded_call(call.function, call.failed(), [&call.encode_to_vec()])
    }

    pub fn late_return(&mut self, number: u64, function: u32, mut rest: Call, chunks: u64) -> io::Result<()> {
        let Some(own) = self.own_number(number) else { return Ok(()) };
        self.renumber_data(&mut rest, chunks);
        self.writer.late_return(own, function, rest.failed(), &rest.encode_to_vec())
    }

    fn is_stood_in_for(&self, id: Id) -> bool {
        id.is(Kind::Event) && id.index() != 0 && self.stand_in.is_some_and(|stand_in| id <= stand_in)
    }

    fn renumber_arguments(&self, call: &mut Call) {
        call.parent = self.own_number(call.parent).unwrap_or(0);
        let registered_by = self.own_number(call.int(Param::registered_by)).unwrap_or(0);
        call.set(Param::registered_by, Value::of_number(registered_by));
        let event = |id: Id| self.stand_in.filter(|_| self.is_stood_in_for(id)).unwrap_or(id);
        for (parameter, value) in call.api().parameters().iter().zip(&mut call.arguments) {
            match (parameter.role, value.pointer()) {
                _ if value.is_null() || value.is_opaque() => {}
                (Role::Handle(Kind::Event), _) => *value = Value::of_object(event(value.object())),
                (Role::Handles(Kind::Event), _) => *value = Value::of_objects(value.objects().map(event)),
                (Role::Pointer, Some(mut pointer)) if pointer.object.is(Kind::Transfer) => {
                    pointer.object = Id::new(Kind::Transfer, self.own_number(pointer.object.index()).unwrap_or(0));
                    *value = Value::of_pointers([pointer]);
                }
                _ => {}
            }
        }
    }

    /// A payload has only chunks that came after the last checkpoint, and the window has all of those.
    fn renumber_data(&self, call: &mut Call, chunks: u64) {
        call.completed = call.completed.iter().filter_map(|&number| self.own_number(number)).collect();
        for data in &mut call.data {
            data.call = self.own_number(data.call).unwrap_or(0);
            let runs = data.payload.iter_mut().flat_map(|payload| &mut payload.runs);
            for first in runs.step_by(2) {
                *first = first.saturating_sub(chunks - self.chunks);
            }
        }
    }
}

fn names_calls_or_chunks(call: &Call) -> bool {
    let has_transfer = call.uses().any(|id| id.is(Kind::Transfer));
    has_transfer
        || call.parent != 0
        || call.api() == Api::callback
        || !call.data.is_empty()
        || !call.completed.is_empty()
}
