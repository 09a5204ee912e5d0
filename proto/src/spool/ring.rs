//! The ring in shared memory: one process fills it, another drains it.
//!
//! Each side learns that the other is gone from a file lock, which the kernel drops however a
//! process ends. Neither keeps a descriptor in the recorded program, which may close them all.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use memmap2::MmapRaw;

use super::entry::{self, HEAD_BYTES, Head};

/// The ending of a ring's file name, once it is ready to be drained.
pub const EXTENSION: &str = "ring";

/// Small enough to stay in the last-level cache and to fit Docker's `/dev/shm` many times.
const RING_BYTES: usize = 4 << 20;
/// Only this much has pages at first, since they would cost a short program more than all else. The
/// collector adds the rest once a quarter is used, which leaves room for the longest entry.
const FIRST_BYTES: usize = 256 << 10;
/// The collector gives room back after taking about this much.
const BATCH_BYTES: usize = RING_BYTES / 16;
const CONTROL_BYTES: usize = 4096;
const LOCK_NAME: &str = "collector.lock";

/// Counters of the control page, a cache line or more apart.
#[derive(Clone, Copy)]
enum Counter {
    Written = 0,
    Drained = 128,
    /// The position below which the ring may be filled; 0 until all of it has pages.
    Free = 136,
    Refused = 256,
}

struct Shared(MmapRaw);

impl Shared {
    fn counter(&self, counter: Counter) -> &AtomicU64 {
        // SAFETY: the mapping is page-aligned, longer than the control page, and lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(counter as usize).cast()) }
    }

    fn at(&self, position: u64) -> *mut u8 {
        self.0.as_mut_ptr().wrapping_add(CONTROL_BYTES + position as usize % RING_BYTES)
    }
}

fn room_before_wrap(position: u64) -> usize {
    RING_BYTES - position as usize % RING_BYTES
}

/// Shows that a collector serves a folder, for as long as it is held.
pub struct Presence(#[allow(dead_code)] File);

impl Presence {
    pub fn announce(folder: &Path) -> io::Result<Self> {
        let file = File::create(folder.join(LOCK_NAME))?;
        file.lock()?;
        Ok(Self(file))
    }

    /// Whether a collector serves `folder`. A process that is out of descriptors assumes so.
    pub fn is_in(folder: &Path) -> bool {
        match File::open(folder.join(LOCK_NAME)) {
            Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
            Err(error) => !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied),
        }
    }
}

/// The filling side.
pub struct Fill {
    shared: Shared,
    folder: PathBuf,
    written: u64,
    /// Everything below this position is known to be free.
    free_until: u64,
}

impl Fill {
    pub fn create(folder: &Path) -> io::Result<Self> {
        if !Presence::is_in(folder) {
            return Err(io::Error::other("the collector is gone"));
        }
        // Names sort by time. A process id alone would not do: it survives exec.
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let path = folder.join(format!("{now:020}-{}.new", std::process::id()));
        let shared = Self::map(&path).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        std::fs::rename(&path, path.with_extension(EXTENSION))?;
        Ok(Self { shared, folder: folder.into(), written: 0, free_until: FIRST_BYTES as u64 })
    }

    fn map(path: &Path) -> io::Result<Shared> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        file.set_len((CONTROL_BYTES + RING_BYTES) as u64)?;
        crate::system::reserve(&file, (CONTROL_BYTES + FIRST_BYTES) as u64)?;
        file.lock()?;
        let map = MmapRaw::map_raw(&file)?;
        crate::system::hold_lock_with(file, &map)?;
        Ok(Shared(map))
    }

    /// Appends an entry, waiting for room. False when the collector is gone or wants no more.
    #[inline(always)]
    pub fn push(&mut self, head: Head, body: &[u8]) -> bool {
        let size = head.entry_bytes();
        if (self.written + size as u64 > self.free_until || room_before_wrap(self.written) < size)
            && !self.make_room(size)
        {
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
        let room = room_before_wrap(self.written);
        let skipped = if room < size { room } else { 0 };
        let Some(free_until) = self.wait_for(Counter::Free, self.written + (skipped + size) as u64) else {
            return false;
        };
        self.free_until = free_until;
        match skipped.checked_sub(HEAD_BYTES) {
            Some(length) => self.put(Head { length: length as u32, ..Head::of(entry::SKIP) }, &[]),
            None => self.written += skipped as u64,
        }
        true
    }

    #[inline(always)]
    fn put(&mut self, head: Head, body: &[u8]) {
        assert!(HEAD_BYTES + body.len() <= room_before_wrap(self.written));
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

    /// The counter's value, once it has reached `position`.
    fn wait_for(&self, counter: Counter, position: u64) -> Option<u64> {
        for round in 1u64.. {
            if self.shared.counter(Counter::Refused).load(Ordering::Relaxed) != 0 {
                break;
            }
            let reached = self.shared.counter(counter).load(Ordering::Acquire);
            if reached >= position {
                return Some(reached);
            }
            if round % 200 == 0 && !Presence::is_in(&self.folder) {
                break;
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        None
    }

    /// Removes the folder of a collector that was killed, if no ring is left in it.
    pub fn tidy_up(&self) {
        if !Presence::is_in(&self.folder) {
            std::fs::remove_file(self.folder.join(LOCK_NAME)).and_then(|()| std::fs::remove_dir(&self.folder)).ok();
        }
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
    /// Opens the rings that have appeared in `folder`, oldest first. Their names are removed, so
    /// their memory goes back when both sides have ended.
    pub fn accept(folder: &Path) -> io::Result<Vec<Self>> {
        let entries = std::fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        let mut paths: Vec<_> = entries.filter(|path| path.extension().is_some_and(|e| e == EXTENSION)).collect();
        paths.sort();
        paths.iter().map(|path| Self::open(path)).collect()
    }

    fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        crate::system::unname(path)?;
        let map = MmapRaw::map_raw(&file)?;
        if map.len() != CONTROL_BYTES + RING_BYTES {
            return Err(io::Error::other("a spool has the wrong size"));
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let process_id = stem.rsplit('-').next().and_then(|id| id.parse().ok()).unwrap_or(0);
        Ok(Self { shared: Shared(map), file, drained: 0, has_all_pages: false, process_id })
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

    /// Lets `each` take the entries that are there now, one or more at a time, off the front of the bytes
    /// that it is given. Returns how many bytes they took.
    #[cfg_attr(not(feature = "file"), allow(dead_code))]
    pub(super) fn drain(&mut self, mut each: impl FnMut(&mut &[u8]) -> io::Result<()>) -> io::Result<u64> {
        let overwritten = || io::Error::other("the process wrote over cltrace's shared memory");
        let written = self.shared.counter(Counter::Written).load(Ordering::Acquire);
        let waiting = written.checked_sub(self.drained).filter(|&n| n <= RING_BYTES as u64).ok_or_else(overwritten)?;
        if !self.has_all_pages && written > FIRST_BYTES as u64 / 4 {
            let reserved = crate::system::reserve(&self.file, (CONTROL_BYTES + RING_BYTES) as u64);
            reserved.map_err(|error| io::Error::other(format!("no more shared memory: {error}")))?;
            self.has_all_pages = true;
        }
        while self.drained < written {
            let room = room_before_wrap(self.drained);
            let length = room.min((written - self.drained) as usize);
            // SAFETY: the range is inside the mapping, and its producer leaves it alone until it is drained.
            let mut entries = unsafe { std::slice::from_raw_parts(self.shared.at(self.drained), length) };
            while !entries.is_empty() && length - entries.len() < BATCH_BYTES {
                match room - (length - entries.len()) {
                    ..HEAD_BYTES => entries = &[],
                    _ => each(&mut entries)?,
                }
            }
            self.drained += (length - entries.len()) as u64;
            self.shared.counter(Counter::Drained).store(self.drained, Ordering::Release);
            if self.has_all_pages {
                self.shared.counter(Counter::Free).store(self.drained + RING_BYTES as u64, Ordering::Release);
            }
        }
        Ok(waiting)
    }
}
