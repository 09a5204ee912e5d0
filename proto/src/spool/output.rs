//! Where a collector puts its records: into one whole trace, or into a window on the run.

use std::io;

use crate::file::Writer;
use crate::schema::{Ending, InFlight, Summary, Trace};
use crate::window::Recorder;

pub enum Output {
    Whole(Box<Writer>),
    Window(Box<Recorder>),
}

/// What a whole trace notes of a call without decoding it.
#[derive(Clone, Copy)]
pub struct Noted {
    pub function: u16,
    pub failed: bool,
    /// When it returned.
    pub time: u64,
}

impl Output {
    #[inline]
    pub fn note_thread(&mut self, thread: u32) {
        if let Self::Whole(writer) = self {
            writer.note_thread(thread);
        }
    }

    #[inline(always)]
    pub fn call(&mut self, noted: Noted, parts: [&[u8]; 3]) -> io::Result<()> {
        match self {
            Self::Whole(writer) => {
                writer.note_time(noted.time);
                writer.encoded_call(noted.function.into(), noted.failed, parts)
            }
            Self::Window(recorder) => recorder.call(&parts.concat()),
        }
    }

    pub fn late_return(&mut self, number: u64, noted: Noted, rest: &[u8]) -> io::Result<()> {
        match self {
            Self::Whole(writer) => {
                writer.note_time(noted.time);
                writer.late_return(number, noted.function.into(), noted.failed, rest)
            }
            Self::Window(recorder) => recorder.late_return(number, rest),
        }
    }

    pub fn chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        match self {
            Self::Whole(writer) => writer.chunk(chunk),
            Self::Window(recorder) => recorder.chunk(chunk),
        }
    }

    pub fn whole_chunks(&mut self, chunks: &[&[u8]]) -> io::Result<()> {
        match self {
            Self::Whole(writer) => writer.whole_chunks(chunks),
            Self::Window(recorder) => chunks.iter().try_for_each(|chunk| recorder.chunk(chunk)),
        }
    }

    pub fn meta(&mut self, meta: Trace) -> io::Result<()> {
        match self {
            Self::Whole(writer) => writer.meta(meta),
            Self::Window(recorder) => recorder.meta(meta),
        }
    }

    /// The writer of the file that the user sees.
    pub fn writer(&mut self) -> &mut Writer {
        match self {
            Self::Whole(writer) => writer,
            Self::Window(recorder) => recorder.writer(),
        }
    }

    pub fn finish(self, in_flight: Vec<InFlight>, ending: Ending) -> io::Result<Summary> {
        match self {
            Self::Whole(mut writer) => {
                for call in in_flight {
                    writer.note_in_flight(call);
                }
                writer.finish(ending)
            }
            Self::Window(recorder) => recorder.finish(ending),
        }
    }
}
