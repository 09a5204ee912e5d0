//! Compresses frames on all cores, and writes them in the order in which they were handed over.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use zstd::bulk::Compressor;

use super::blocks;
use super::frame::{self, FrameKind, LABEL_BYTES, Label};

/// More threads than this only wait for the disk.
const MAX_THREADS: usize = 12;
/// A smaller frame is not worth another thread.
const SMALL_BYTES: usize = 32 << 10;

/// How hard the writer tries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    /// For traces that are read once and deleted.
    Scratch,
    #[default]
    Quick,
    /// Trades time for size.
    Small,
}

/// A frame before compression.
pub struct Plain {
    pub kind: FrameKind,
    pub first: u64,
    pub count: u32,
    pub bytes: Vec<u8>,
    /// A zstd level.
    pub level: i32,
    /// Where zstd should start a new block, because the bytes change their nature there.
    pub block_ends: Vec<usize>,
    /// Where `bytes` are room for a label and a frame of [`blocks`] already: how many bytes those stand for.
    pub in_blocks: Option<usize>,
}

impl Plain {
    pub fn new(kind: FrameKind, first: u64, effort: Effort) -> Self {
        let level = match effort {
            Effort::Scratch => -5,
            Effort::Quick => 1,
            Effort::Small => 9,
        };
        Self { kind, first, count: 0, bytes: Vec::new(), level, block_ends: Vec::new(), in_blocks: None }
    }

    pub fn plain_bytes(&self) -> usize {
        self.in_blocks.unwrap_or(self.bytes.len())
    }

    /// Fills in the label at the start of its stored form.
    fn label(&self, mut stored: Vec<u8>) -> Vec<u8> {
        let (label, body) = stored.split_at_mut(LABEL_BYTES);
        let stored_bytes = body.len() as u32;
        let plain_bytes = self.plain_bytes() as u32;
        let kind = self.kind;
        let first = self.first;
        let count = self.count;
        let checksum = frame::checksum(body);
        label.copy_from_slice(&Label { kind, stored_bytes, plain_bytes, first, count, checksum }.to_bytes());
        stored
    }
}

type Stored = io::Result<Vec<u8>>;

enum OutputTask {
    Write(Receiver<Stored>),
    /// Answered when all before it is written, or even on disk.
    Settle {
        on_disk: bool,
        done: Sender<()>,
    },
}

pub struct Pipeline {
    file: Arc<File>,
    jobs: Option<Sender<(Plain, Sender<Stored>)>>,
    job_queue: Receiver<(Plain, Sender<Stored>)>,
    compressor: Compressor<'static>,
    compressors: usize,
    max_compressors: usize,
    output_tasks: Option<Sender<OutputTask>>,
    output: Option<JoinHandle<io::Result<()>>>,
    /// Buffers go round, since fresh pages cost more than compressing them.
    spare: (Sender<Vec<u8>>, Receiver<Vec<u8>>),
    written: Arc<AtomicU64>,
    /// All frames that have been submitted are in the file.
    is_settled: bool,
}

impl Pipeline {
    pub fn new(file: File) -> Self {
        let max_compressors = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let (jobs, job_queue) = unbounded();
        let (output_tasks, queue) = bounded(2 * max_compressors);
        let spare = bounded(4 * max_compressors + 4);
        let written = Arc::new(AtomicU64::new(0));
        let returned = spare.0.clone();
        let counter = Arc::clone(&written);
        let file = Arc::new(file);
        let shared = Arc::clone(&file);
        let output = Some(std::thread::spawn(move || write_frames(&shared, &queue, &returned, &counter)));
        Self {
            file,
            jobs: Some(jobs),
            job_queue,
            compressor: Compressor::default(),
            compressors: 0,
            max_compressors,
            output_tasks: Some(output_tasks),
            output,
            spare,
            written,
            is_settled: true,
        }
    }

    /// The bytes that are in the file so far.
    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    pub fn submit(&mut self, mut plain: Plain) -> io::Result<()> {
        self.is_settled = false;
        let (done, result) = bounded(1);
        if plain.in_blocks.is_some() {
            // Its checksum is quickest here, where its bytes are in the cache.
            let mut stored = std::mem::take(&mut plain.bytes);
            stored.extend(blocks::FRAME_END);
            done.send(Ok(plain.label(stored))).ok();
        } else if plain.bytes.len() < SMALL_BYTES {
            done.send(compress(&mut self.compressor, &plain, Vec::new())).ok();
            recycle(plain.bytes, &self.spare.0);
        } else if let Some(jobs) = &self.jobs {
            if self.compressors < self.max_compressors {
                self.compressors += 1;
                let jobs = self.job_queue.clone();
                let spare = self.spare.clone();
                std::thread::spawn(move || compress_frames(&jobs, &spare));
            }
            jobs.send((plain, done)).ok();
        }
        self.send_to_output(OutputTask::Write(result))
    }

    /// Submits the frame unless it is empty, and leaves the one that follows it in its place.
    pub fn submit_and_go_on(&mut self, plain: &mut Plain) -> io::Result<()> {
        if plain.count == 0 {
            return Ok(());
        }
        let next = self.empty_like(plain, plain.first + u64::from(plain.count));
        self.submit(std::mem::replace(plain, next))
    }

    /// An empty frame of the same kind, with a buffer that has been used before.
    pub fn empty_like(&self, plain: &Plain, first: u64) -> Plain {
        let bytes = self.spare.1.try_recv().unwrap_or_default();
        Plain { first, count: 0, bytes, block_ends: Vec::new(), in_blocks: None, ..*plain }
    }

    /// How many threads can work on frames beside the recorded program.
    pub fn spare_cores(&self) -> usize {
        self.max_compressors.saturating_sub(1).max(1)
    }

    /// Writes a frame from where its parts lie, after all that have been submitted.
    pub fn write_in_place(&mut self, mut parts: &mut [IoSlice]) -> io::Result<()> {
        if !self.is_settled {
            self.settle(false)?;
        }
        while !parts.is_empty() {
            match (&*self.file).write_vectored(parts) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(written @ 1..) => {
                    self.written.fetch_add(written as u64, Ordering::Relaxed);
                    IoSlice::advance_slices(&mut parts, written);
                }
                failed => {
                    // Nothing may follow a frame that is torn.
                    self.close().ok();
                    return Err(failed.err().unwrap_or(io::ErrorKind::WriteZero.into()));
                }
            }
        }
        Ok(())
    }

    /// Returns when all frames so far are in the file, or even on disk.
    pub fn settle(&mut self, on_disk: bool) -> io::Result<()> {
        let (done, synced) = bounded(1);
        self.send_to_output(OutputTask::Settle { on_disk, done })?;
        synced.recv().or_else(|_| self.close())?;
        self.is_settled = true;
        Ok(())
    }

    fn send_to_output(&mut self, task: OutputTask) -> io::Result<()> {
        match &self.output_tasks {
            Some(output_tasks) if output_tasks.send(task).is_ok() => Ok(()),
            _ => self.close(),
        }
    }

    /// Waits for all frames, and gives the error that stopped the writing, if one did.
    pub fn close(&mut self) -> io::Result<()> {
        self.is_settled = false;
        self.jobs = None;
        self.output_tasks = None;
        let ended = self.output.take().and_then(|thread| thread.join().ok());
        ended.unwrap_or_else(|| Err(io::Error::other("writing has already failed")))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.close().ok();
    }
}

fn recycle(mut buffer: Vec<u8>, spare: &Sender<Vec<u8>>) {
    if buffer.capacity() <= 4 * frame::TARGET_BYTES {
        buffer.clear();
        spare.try_send(buffer).ok();
    }
}

fn compress_frames(jobs: &Receiver<(Plain, Sender<Stored>)>, spare: &(Sender<Vec<u8>>, Receiver<Vec<u8>>)) {
    let mut compressor = Compressor::default();
    for (plain, done) in jobs {
        done.send(compress(&mut compressor, &plain, spare.1.try_recv().unwrap_or_default())).ok();
        recycle(plain.bytes, &spare.0);
    }
}

/// The label and the zstd frame.
fn compress(compressor: &mut Compressor, plain: &Plain, mut stored: Vec<u8>) -> Stored {
    use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective::{ZSTD_e_end, ZSTD_e_flush};
    use zstd::zstd_safe::{CParameter, InBuffer, OutBuffer, compress_bound, get_error_name};

    stored.resize(LABEL_BYTES, 0);
    stored.reserve(compress_bound(plain.bytes.len()) + 8 * plain.block_ends.len());
    let failure = |code| io::Error::other(get_error_name(code));
    let context = compressor.context_mut();
    context.set_parameter(CParameter::CompressionLevel(plain.level)).map_err(failure)?;
    context.set_pledged_src_size(Some(plain.bytes.len() as u64)).map_err(failure)?;
    let mut output = OutBuffer::around_pos(&mut stored, LABEL_BYTES);
    let mut start = 0;
    let blocks = plain.block_ends.iter().map(|&end| (end, ZSTD_e_flush));
    for (end, directive) in blocks.chain([(plain.bytes.len(), ZSTD_e_end)]) {
        let mut input = InBuffer::around(&plain.bytes[start..end]);
        start = end;
        while context.compress_stream2(&mut output, &mut input, directive).map_err(failure)? != 0 {}
    }
    Ok(plain.label(stored))
}

fn write_frames(
    mut file: &File,
    queue: &Receiver<OutputTask>,
    spare: &Sender<Vec<u8>>,
    written: &AtomicU64,
) -> io::Result<()> {
    for task in queue {
        match task {
            OutputTask::Write(result) => {
                let stored = result.recv().map_err(io::Error::other)??;
                file.write_all(&stored)?;
                written.fetch_add(stored.len() as u64, Ordering::Relaxed);
                recycle(stored, spare);
            }
            OutputTask::Settle { on_disk, done } => {
                if on_disk {
                    file.sync_data()?;
                }
                done.send(()).ok();
            }
        }
    }
    Ok(())
}
