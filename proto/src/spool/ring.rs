//! The ring in shared memory: one process fills it, another drains it.
//!
//! Each side learns that the other is gone from a file lock, which the kernel drops however a
//! process ends. Neither keeps a descriptor in the recorded program, which may close them all.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use memmap2::MmapRaw;

use super::Presence;
use super::entry::{self, HEAD_BYTES, Head};
use crate::system::{self, ThreadGuard};

/// The ending of a ring's file name, once it is ready to be drained.
pub const EXTENSION: &str = "ring";

/// The first is small enough to stay in the last-level cache and to fit Docker's `/dev/shm` many times.
/// The others are for processes with a limit on file sizes. The last still holds two of the longest entries.
const RING_SIZES: [usize; 4] = [4 << 20, 2 << 20, 1 << 20, 512 << 10];
/// Only this much has pages at first, since they would cost a short program more than all else. The
/// collector adds the rest once a quarter is used, which leaves room for the longest entry.
const FIRST_BYTES: usize = 256 << 10;
/// The collector gives room back after taking about this much.
const BATCH_BYTES: usize = 256 << 10;
const CONTROL_BYTES: usize = 4096;
/// A process that is out of descriptors, or has changed its root, cannot tell whether the collector lives.
/// It waits for room until this many tests have failed, which takes about ten seconds.
const MAX_FAILED_TESTS: u32 = 500;

const CHECKPOINT_NOW: u64 = u64::MAX;

/// Counters of the control page, a cache line or more apart.
#[derive(Clone, Copy)]
enum Counter {
    Written = 0,
    Drained = 128,
    /// The position below which the ring may be filled; 0 until all of it has pages.
    Free = 136,
    /// The position up to which no checkpoint is needed, or [`CHECKPOINT_NOW`]. The collector raises it.
    NextCheckpoint = 192,
    /// Set by the collector: do not wait for room.
    Refused = 256,
    /// Set by the process: it records no more.
    GaveUp = 264,
}

struct Shared {
    map: MmapRaw,
    /// The size of the ring, without its control page. It is a power of two.
    ring_bytes: usize,
}

impl Shared {
    /// Makes the largest ring that the limit on file sizes allows, and locks it.
    fn create(path: &Path) -> io::Result<Self> {
        let limit = system::file_size_limit();
        let Some(ring_bytes) = RING_SIZES.into_iter().find(|size| (CONTROL_BYTES + size) as u64 <= limit) else {
            let reason = format!("the limit on file sizes (ulimit -f) is only {}", crate::text::size(limit));
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, reason));
        };
        let file = system::create_with_mode(path, 0o600)?;
        file.set_len((CONTROL_BYTES + ring_bytes) as u64)?;
        system::reserve(&file, (CONTROL_BYTES + FIRST_BYTES) as u64)?;
        file.lock()?;
        let map = MmapRaw::map_raw(&file)?;
        system::hold_lock_with(file, &map)?;
        Ok(Self { map, ring_bytes })
    }

    fn of_file(file: &File) -> io::Result<Self> {
        let map = MmapRaw::map_raw(file)?;
        match RING_SIZES.into_iter().find(|size| CONTROL_BYTES + size == map.len()) {
            Some(ring_bytes) => Ok(Self { map, ring_bytes }),
            None => Err(io::Error::other("a spool has the wrong size")),
        }
    }

    #[inline(always)]
    fn counter(&self, counter: Counter) -> &AtomicU64 {
        // SAFETY: the mapping is page-aligned, longer than the control page, and lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(counter as usize).cast()) }
    }

    #[inline(always)]
    fn offset_of(&self, position: u64) -> usize {
        position as usize & (self.ring_bytes - 1)
    }

    #[inline(always)]
    fn at(&self, position: u64) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(CONTROL_BYTES + self.offset_of(position))
    }

    #[inline(always)]
    fn room_before_wrap(&self, position: u64) -> usize {
        self.ring_bytes - self.offset_of(position)
    }
}

/// The filling side.
pub struct RingWriter {
    shared: Shared,
    /// Where the collector shows its presence.
    folder: PathBuf,
    written: u64,
    /// Everything below this position is known to be free, and lies before the ring's end.
    free_until: u64,
}

impl RingWriter {
    /// Makes a ring in `ring_folder`, for the collector that serves `folder`.
    pub fn create(folder: &Path, ring_folder: &Path) -> io::Result<Self> {
        if !Presence::test(folder)? {
            return Err(io::Error::other("the collector is gone"));
        }
        // Names sort by time. A process id alone would not do: it survives exec.
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let path = ring_folder.join(format!("{now:020}-{}.new", std::process::id()));
        let shared = Shared::create(&path).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        std::fs::rename(&path, path.with_extension(EXTENSION))?;
        Ok(Self { shared, folder: folder.into(), written: 0, free_until: FIRST_BYTES as u64 })
    }

    /// Appends an entry, waiting for room. False when the collector is gone or wants no more.
    #[inline(always)]
    pub fn push(&mut self, head: Head, body: &[u8]) -> bool {
        let size = head.entry_bytes();
        if self.written + size as u64 > self.free_until && !self.make_room(size) {
            return false;
        }
        self.put(head, body);
        self.shared.counter(Counter::Written).store(self.written, Ordering::Release);
        crate::prefetch::for_writing(self.shared.at(self.written + 512));
        true
    }

    /// An entry never wraps: what is too little for it at the ring's end is skipped.
    #[cold]
    fn make_room(&mut self, size: usize) -> bool {
        let room = self.shared.room_before_wrap(self.written);
        let skipped = if room < size { room } else { 0 };
        let Some(free_until) = self.wait_for(Counter::Free, self.written + (skipped + size) as u64) else {
            return false;
        };
        match skipped.checked_sub(HEAD_BYTES) {
            Some(length) => self.put(Head { length: length as u32, ..Head::of(entry::SKIP) }, &[]),
            None => self.written += skipped as u64,
        }
        self.free_until = free_until.min(self.written + self.shared.room_before_wrap(self.written) as u64);
        true
    }

    #[inline(always)]
    fn put(&mut self, head: Head, body: &[u8]) {
        assert!(HEAD_BYTES + body.len() <= self.shared.room_before_wrap(self.written));
        let place = self.shared.at(self.written);
        // SAFETY: the entry fits before the ring's end, and the collector has drained that part.
        unsafe {
            place.cast::<[u8; HEAD_BYTES]>().write(head.to_bytes());
            place.add(HEAD_BYTES).copy_from_nonoverlapping(body.as_ptr(), body.len());
        }
        self.written += head.entry_bytes() as u64;
    }

    /// Waits until the collector has dealt with every entry so far.
    pub fn flush(&mut self) -> bool {
        self.wait_for(Counter::Drained, self.written).is_some()
    }

    /// Waits for the collector to decide, where it has not yet seen how large the entries so far come out.
    /// `None` where the recording has to end.
    pub fn is_checkpoint_due(&self) -> Option<bool> {
        let next = self.shared.counter(Counter::NextCheckpoint).load(Ordering::Acquire);
        if next > self.written {
            return Some(next == CHECKPOINT_NOW);
        }
        Some(self.wait_for(Counter::NextCheckpoint, self.written + 1)? == CHECKPOINT_NOW)
    }

    /// Has the collector decide anew, once it has taken the checkpoint that was just sent. False when it is gone.
    pub fn ask_for_next_checkpoint(&mut self) -> bool {
        let is_taken = self.flush();
        self.shared.counter(Counter::NextCheckpoint).store(0, Ordering::Release);
        is_taken
    }

    /// The counter's value, once it has reached `position`. `None` where the recording has to end.
    fn wait_for(&self, counter: Counter, position: u64) -> Option<u64> {
        let _guard = ThreadGuard::begin();
        let mut failed_tests = 0;
        for round in 1u64.. {
            if self.shared.counter(Counter::Refused).load(Ordering::Relaxed) != 0 {
                break;
            }
            let reached = self.shared.counter(counter).load(Ordering::Acquire);
            if reached >= position {
                return Some(reached);
            }
            if round % 200 == 0 {
                match Presence::test(&self.folder) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(_) if failed_tests == MAX_FAILED_TESTS => break,
                    Err(_) => failed_tests += 1,
                }
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        self.shared.counter(Counter::GaveUp).store(1, Ordering::Release);
        None
    }

    /// Removes the folder of a collector that was killed, if no ring is left in it.
    pub fn tidy_up(&self) {
        Presence::remove_if_abandoned(&self.folder).ok();
    }
}

/// The draining side.
pub struct Drain {
    shared: Shared,
    file: File,
    drained: u64,
    has_all_pages: bool,
    /// Of the process that fills it, as that process sees it.
    pub process_id: u32,
}

impl Drain {
    /// Opens the rings that have appeared in `folder`, oldest first.
    pub fn accept(folder: &Path) -> io::Result<Vec<Self>> {
        Self::list(folder)?.iter().map(|path| Self::open(path)).collect()
    }

    /// The rings in `folder` that have not been opened yet, oldest first.
    pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
        let entries = std::fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        let mut paths: Vec<_> = entries.filter(|path| path.extension().is_some_and(|e| e == EXTENSION)).collect();
        paths.sort();
        Ok(paths)
    }

    /// The ring's name is removed, so its memory goes back when both sides have ended.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = system::open_unless_link(path)?;
        let shared = Shared::of_file(&file)?;
        system::unname(path)?;
        // It may have been postponed.
        shared.counter(Counter::Refused).store(0, Ordering::Relaxed);
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let process_id = stem.rsplit('-').next().and_then(|id| id.parse().ok()).unwrap_or(0);
        Ok(Self { shared, file, drained: 0, has_all_pages: false, process_id })
    }

    /// Leaves a ring to be opened later. Until then its process records as far as the ring has room,
    /// and gives up rather than wait for more.
    pub fn postpone(path: &Path) -> io::Result<()> {
        let shared = Shared::of_file(&system::open_unless_link(path)?)?;
        shared.counter(Counter::Refused).store(1, Ordering::Relaxed);
        Ok(())
    }

    /// Whether the process has stopped recording because it could not wait for room.
    pub fn has_given_up(&self) -> bool {
        self.shared.counter(Counter::GaveUp).load(Ordering::Acquire) != 0
    }

    /// Whether the process has ended or has replaced itself. What it wrote can still be drained.
    pub fn is_abandoned(&self) -> bool {
        // On Windows a lock that is held cannot be taken again, not even by its holder.
        self.file.try_lock().map(|()| self.file.unlock()).is_ok()
    }

    /// Tells the process to stop recording and run on.
    pub fn refuse(&self) {
        self.shared.counter(Counter::Refused).store(1, Ordering::Relaxed);
    }

    /// Whether the process has used up the room that it was given before its next checkpoint.
    #[cfg(feature = "file")]
    pub(super) fn needs_room(&self) -> bool {
        self.shared.counter(Counter::NextCheckpoint).load(Ordering::Acquire) <= self.drained
    }

    /// Lets the process write that many more bytes before a checkpoint. With none, it takes one.
    #[cfg(feature = "file")]
    pub(super) fn give_room(&self, bytes: u64) {
        let next = if bytes == 0 { CHECKPOINT_NOW } else { self.drained.saturating_add(bytes).min(CHECKPOINT_NOW - 1) };
        self.shared.counter(Counter::NextCheckpoint).store(next, Ordering::Release);
    }

    /// Lets `each` take the entries that are there now, one or more at a time, off the front of the bytes
    /// that it is given. Returns how many bytes they took.
    #[cfg_attr(not(feature = "file"), allow(dead_code))]
    pub(super) fn drain(&mut self, mut each: impl FnMut(&mut &[u8]) -> io::Result<()>) -> io::Result<u64> {
        let overwritten = || io::Error::other("the process wrote over cltrace's shared memory");
        let ring_bytes = self.shared.ring_bytes as u64;
        let written = self.shared.counter(Counter::Written).load(Ordering::Acquire);
        let waiting = written.checked_sub(self.drained).filter(|&n| n <= ring_bytes).ok_or_else(overwritten)?;
        if !self.has_all_pages && written > FIRST_BYTES as u64 / 4 {
            let reserved = system::reserve(&self.file, CONTROL_BYTES as u64 + ring_bytes);
            reserved.map_err(|error| io::Error::new(error.kind(), format!("no more shared memory: {error}")))?;
            self.has_all_pages = true;
        }
        while self.drained < written {
            let room = self.shared.room_before_wrap(self.drained);
            let length = room.min((written - self.drained) as usize);
            // SAFETY: the range is inside the mapping, and its producer leaves it alone until it is drained.
            let mut entries = unsafe { std::slice::from_raw_parts(self.shared.at(self.drained), length) };
            while !entries.is_empty() && length - entries.len() < BATCH_BYTES {
                let room_left = room - (length - entries.len());
                if room_left < HEAD_BYTES {
                    // The producer skips an end of the ring that is too short even for a `SKIP` entry.
                    entries = &[];
                } else {
                    each(&mut entries)?;
                }
            }
            self.drained += (length - entries.len()) as u64;
            self.shared.counter(Counter::Drained).store(self.drained, Ordering::Release);
            if self.has_all_pages {
                self.shared.counter(Counter::Free).store(self.drained + ring_bytes, Ordering::Release);
            }
        }
        Ok(waiting)
    }
}
