//! Has Linux note which pages of some memory are written, by any thread of the process or by the kernel for it.
//!
//! `userfaultfd` protects the pages in its asynchronous mode, in which the kernel itself lifts the protection at the
//! first store: there is no signal and no thread. `PAGEMAP_SCAN` lists those pages, and protects them again.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, PoisonError};

use cltrace_driver::system::{is_private_and_anonymous, page_size};

// From <linux/userfaultfd.h> and <linux/fs.h>.
const UFFD_API: u64 = 0xAA;
const UFFD_USER_MODE_ONLY: i32 = 1;
const UFFD_FEATURE_WP_UNPOPULATED: u64 = 1 << 13;
const UFFD_FEATURE_WP_ASYNC: u64 = 1 << 15;
const UFFDIO_REGISTER_MODE_WP: u64 = 2;
const UFFDIO_API: u32 = 0xC018_AA3F;
const UFFDIO_REGISTER: u32 = 0xC020_AA00;
const UFFDIO_UNREGISTER: u32 = 0x8010_AA01;
const UFFDIO_WRITEPROTECT: u32 = 0xC018_AA06;
const PAGEMAP_SCAN: u32 = 0xC060_6610;
const PM_SCAN_WP_MATCHING: u64 = 1;
const PM_SCAN_CHECK_WPASYNC: u64 = 2;
const PAGE_IS_WRITTEN: u64 = 2;

/// The descriptor is moved up here, so that the program's own get the numbers that they would have got.
const LOWEST_DESCRIPTOR: i32 = 700;

/// A look at a page resets it, so no page may be watched twice.
static WATCHED: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());

#[repr(C)]
#[derive(Default)]
struct Scan {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    found: u64,
    capacity: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

pub struct WrittenPages {
    memory: Range<u64>,
    /// The whole pages in it. The bytes before and after share theirs with other memory.
    pages: Range<u64>,
    descriptor: RawFd,
}

/// # Safety
/// `argument` has the layout that the request takes, and the addresses in it are valid for that request.
unsafe fn control<T>(descriptor: RawFd, request: u32, argument: &mut T) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::ioctl(descriptor, request as _, std::ptr::from_mut(argument)) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// The process's one descriptor, or a new one where the program has closed that.
fn userfaultfd() -> Result<RawFd, String> {
    static DESCRIPTOR: Mutex<Option<Result<RawFd, String>>> = Mutex::new(None);
    let is_gone = |descriptor: &RawFd| {
        !std::fs::read_link(format!("/proc/self/fd/{descriptor}"))
            .is_ok_and(|name| name.ends_with("anon_inode:[userfaultfd]"))
    };
    let mut known = DESCRIPTOR.lock().unwrap_or_else(PoisonError::into_inner);
    known.take_if(|opened| opened.as_ref().is_ok_and(is_gone));
    known.get_or_insert_with(open_userfaultfd).clone()
}

fn open_userfaultfd() -> Result<RawFd, String> {
    // A filter may end the process for a call that it does not allow, and there is no way to ask which those are.
    let status = std::fs::read_to_string("/proc/self/status").map_err(|error| format!("/proc: {error}"))?;
    if status.lines().any(|line| line.starts_with("Seccomp:") && !line.ends_with('0')) {
        return Err("the process runs under a seccomp filter, as in most containers".into());
    }
    // SAFETY: these calls make a descriptor, move it, and close its first number.
    let descriptor = unsafe {
        let first = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | UFFD_USER_MODE_ONLY) as RawFd;
        if first < 0 {
            return Err(format!("userfaultfd is refused: {}", io::Error::last_os_error()));
        }
        let moved = libc::fcntl(first, libc::F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR);
        libc::close(first);
        moved
    };
    if descriptor < 0 {
        return Err("the limit on open files (ulimit -n) is too low".into());
    }
    // SAFETY: the request takes a version, the features, and room for an answer.
    let agreed = unsafe {
        control(descriptor, UFFDIO_API, &mut [UFFD_API, UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_UNPOPULATED, 0])
    };
    agreed.map(|_| descriptor).map_err(|_| "that needs Linux 6.7".into())
}

impl WrittenPages {
    /// The memory must span more than two pages. The error says why it cannot be watched.
    pub fn watch(memory: Range<u64>) -> io::Result<Self> {
        let page = page_size() as u64;
        let pages = memory.start.next_multiple_of(page)..memory.end / page * page;
        // Other memory can change through a file or another process, with no store that this one's page tables see.
        let is_private = is_private_and_anonymous(pages.start as usize, pages.end as usize);
        if !is_private.ok_or_else(|| io::Error::other("/proc/self/maps does not show all of the memory"))? {
            return Err(io::Error::other("the memory is a file's, or is shared with other processes"));
        }
        let descriptor = userfaultfd().map_err(io::Error::other)?;
        let mut watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
        if watched.iter().any(|other| other.start < pages.end && pages.start < other.end) {
            return Err(io::Error::other("another object has the same memory"));
        }
        let mut registration = [pages.start, pages.end - pages.start, UFFDIO_REGISTER_MODE_WP, 0];
        // SAFETY: the request takes a range, a mode and room for an answer. It changes no byte of the range.
        unsafe { control(descriptor, UFFDIO_REGISTER, &mut registration) }?;
        watched.push(pages.clone());
        Ok(Self { memory, pages, descriptor })
    }

    /// The addresses that may have been written since the last call, in order. At the first call, that is all.
    pub fn take(&self) -> io::Result<Vec<Range<u64>>> {
        let pagemap = File::open("/proc/self/pagemap")?;
        let mut written = Vec::new();
        written.push(self.memory.start..self.pages.start);
        // Each is a start, an end and its categories.
        let mut found = vec![[0u64; 3]; 256];
        let mut start = self.pages.start;
        while start < self.pages.end {
            let mut scan = Scan {
                size: size_of::<Scan>() as u64,
                flags: PM_SCAN_WP_MATCHING | PM_SCAN_CHECK_WPASYNC,
                start,
                end: self.pages.end,
                found: cltrace_driver::out(&mut found[..]),
                capacity: found.len() as u64,
                category_mask: PAGE_IS_WRITTEN,
                return_mask: PAGE_IS_WRITTEN,
                ..Scan::default()
            };
            // SAFETY: the record is the request's, and `found` has the room that it states.
            let count = unsafe { control(pagemap.as_raw_fd(), PAGEMAP_SCAN, &mut scan) }?;
            written.extend(found[..count].iter().map(|&[start, end, _]| start..end));
            start = scan.walk_end;
        }
        written.push(self.pages.end..self.memory.end);
        written.retain(|range| !range.is_empty());
        Ok(written)
    }

    /// Lets stores run at full speed until the next [`Self::take`], which will then give all of the memory.
    pub fn pause(&self) {
        let mut unprotect = [self.pages.start, self.pages.end - self.pages.start, 0];
        // SAFETY: the request takes a range and a mode.
        unsafe { control(self.descriptor, UFFDIO_WRITEPROTECT, &mut unprotect) }.ok();
    }
}

impl Drop for WrittenPages {
    fn drop(&mut self) {
        let mut range = [self.pages.start, self.pages.end - self.pages.start];
        // SAFETY: the request takes a range.
        unsafe { control(self.descriptor, UFFDIO_UNREGISTER, &mut range) }.ok();
        WATCHED.lock().unwrap_or_else(PoisonError::into_inner).retain(|pages| *pages != self.pages);
    }
}
