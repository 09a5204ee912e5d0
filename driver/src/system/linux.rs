//! Drivers and memory on Linux and Android.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use super::page_size;
use crate::registry::{self, Entry, Source};

pub const VENDORS_FOLDER: &str = "/etc/OpenCL/vendors";

/// Whether a loader takes its drivers from the folder that `OCL_ICD_VENDORS` names, and from nowhere else.
pub const LOADER_READS_VENDORS: bool = true;

/// Where the library that programs link to may be. On Android it is the vendor's driver itself.
pub fn api_libraries() -> Vec<PathBuf> {
    let lib = if usize::BITS == 64 { "lib64" } else { "lib" };
    if cfg!(target_os = "android") {
        let names = ["libOpenCL.so", "egl/libGLES_mali.so", "libPVROCL.so", "libOpenCL-pixel.so"];
        let mut paths = Vec::new();
        for root in ["/vendor", "/system/vendor", "/system"] {
            paths.extend(names.map(|name| Path::new(root).join(lib).join(name)));
        }
        return paths;
    }
    let folders = [format!("lib/{}-linux-gnu", std::env::consts::ARCH), lib.into(), "lib".into()];
    folders.iter().map(|folder| format!("/usr/{folder}/libOpenCL.so.1").into()).collect()
}

/// The drivers that are registered for the whole system.
pub fn registered() -> Vec<Entry> {
    if cfg!(target_os = "android")
        && let Some(path) = api_libraries().into_iter().find(|path| path.exists())
    {
        return vec![Entry::of_library(path.into(), Source::System)];
    }
    registry::in_folder(Path::new(VENDORS_FOLDER))
}

/// Drivers in the places where their packages put them, registered or not.
pub fn installed() -> Vec<PathBuf> {
    const LIBRARIES: [&str; 7] = [
        "libintelocl.so",
        "libnvidia-opencl.so.1",
        "libamdocl64.so",
        "intel-opencl/libigdrcl.so",
        "oclgrind/liboclgrind-rt-icd.so",
        "liboclgrind-rt-icd.so",
        "libpocl.so.2",
    ];
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let system = [
        &multiarch,
        "/usr/lib",
        "/usr/lib64",
        "/usr/local/lib",
        "/usr/local/nvidia/lib64",
        "/opt/rocm/lib",
        "/opt/intel/oneapi/compiler/latest/lib",
    ];
    let mut folders = system.map(PathBuf::from).to_vec();
    for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        if let Some(prefix) = std::env::var_os(variable) {
            folders.push(Path::new(&prefix).join("lib"));
        }
    }
    let mut paths = Vec::new();
    for folder in folders {
        paths.extend(LIBRARIES.map(|name| folder.join(name)));
    }
    paths.retain(|path| path.exists());
    paths
}

/// The folders in which the dynamic linker looks for a library that is named without one, in order.
pub(crate) fn library_search_path() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    if let Some(list) = std::env::var_os("LD_LIBRARY_PATH") {
        folders.extend(std::env::split_paths(&list));
    }
    let mut configurations = Vec::new();
    if let Ok(files) = std::fs::read_dir("/etc/ld.so.conf.d") {
        configurations.extend(files.flatten().map(|file| file.path()));
    }
    configurations.sort();
    configurations.push("/etc/ld.so.conf".into());
    for configuration in configurations {
        let text = std::fs::read_to_string(configuration).unwrap_or_default();
        folders.extend(text.lines().map(str::trim).filter(|line| line.starts_with('/')).map(PathBuf::from));
    }
    folders.push(format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH).into());
    folders.extend(["/usr/local/lib", "/usr/lib64", "/usr/lib"].map(PathBuf::from));
    folders
}

/// How many libraries the process has unloaded so far. Another may since have come to their addresses.
pub fn unloaded_modules() -> u64 {
    /// # Safety
    /// `dl_iterate_phdr` calls this, with the address of a `u64`.
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, size: usize, count: *mut libc::c_void) -> i32 {
        if size >= std::mem::offset_of!(libc::dl_phdr_info, dlpi_subs) + size_of::<u64>() {
            // SAFETY: the record is long enough to have the field, and the count is the caller's.
            unsafe { count.cast::<u64>().write((*info).dlpi_subs) };
        }
        // Every module's record has the same count, so the first is enough.
        1
    }
    let mut count = 0u64;
    // SAFETY: the callback gets the address that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut count).cast()) };
    count
}

/// Whether the range can be read without a fault. It is asked of the kernel, never tried.
pub fn is_readable(address: usize, length: usize) -> bool {
    // Android's headers lack the name.
    const MADV_POPULATE_READ: i32 = 22;
    let start = address / page_size() * page_size();
    let Some(end) = address.checked_add(length) else { return false };
    // Going through the pages of a long range takes half as long as reading them. Only they tell where a file ends.
    if end - start >= 16 << 20 && all_mappings(start, end, |mapping| mapping.is_readable() && !mapping.is_file) {
        return true;
    }
    // SAFETY: this only looks at the range.
    if unsafe { libc::madvise(start as *mut _, end - start, MADV_POPULATE_READ) } == 0 {
        return true;
    }
    // Older kernels, and device memory, answer EINVAL. So does a page that may not be read, and only
    // the map of the process tells these apart.
    io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL) && all_mappings(start, end, Mapping::is_readable)
}

/// Whether no file and no other process can change the range. `None` where its mappings cannot be read.
pub fn is_private_and_anonymous(start: usize, end: usize) -> Option<bool> {
    Some(mappings(start, end)?.iter().all(|mapping| !mapping.is_file && !mapping.is_shared))
}

struct Mapping {
    protection: i32,
    is_file: bool,
    is_shared: bool,
}

impl Mapping {
    fn is_readable(&self) -> bool {
        self.protection & libc::PROT_READ != 0
    }
}

fn all_mappings(start: usize, end: usize, test: impl Fn(&Mapping) -> bool) -> bool {
    mappings(start, end).is_some_and(|found| found.iter().all(test))
}

/// The mappings in the range; `None` where it has a hole.
fn mappings(mut start: usize, end: usize) -> Option<Vec<Mapping>> {
    let _guard = cltrace_proto::system::ThreadGuard::begin();
    let maps = io::BufReader::new(std::fs::File::open("/proc/self/maps").ok()?);
    let mut found = Vec::new();
    for line in maps.split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let (range, rest) = line.split_once(' ')?;
        let (low, high) = range.split_once('-')?;
        let low = usize::from_str_radix(low, 16).ok()?;
        let high = usize::from_str_radix(high, 16).ok()?;
        if (low..high).contains(&start) && start < end {
            let mut protection = libc::PROT_NONE;
            for (letter, flag) in rest.bytes().zip([libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC]) {
                if letter != b'-' {
                    protection |= flag;
                }
            }
            let inode = rest.split_whitespace().nth(3)?;
            let is_shared = rest.as_bytes().get(3) != Some(&b'p');
            found.push(Mapping { protection, is_file: inode != "0", is_shared });
            start = high;
        }
        if high >= end {
            break;
        }
    }
    if start >= end { Some(found) } else { None }
}

/// Stores each value at its address, in memory that may be read-only, and leaves it protected as it was.
///
/// # Safety
/// The addresses are aligned words, in rising order, that may be given those values.
pub unsafe fn overwrite(words: &[(*mut usize, usize)]) -> io::Result<()> {
    let page_of = |word: &(*mut usize, usize)| word.0 as usize / page_size() * page_size();
    for on_page in words.chunk_by(|a, b| page_of(a) == page_of(b)) {
        let page = page_of(&on_page[0]);
        let before = mappings(page, page + 1).map_or(libc::PROT_READ | libc::PROT_WRITE, |found| found[0].protection);
        // SAFETY: the page is mapped, and keeps every right that it had. Each store is one aligned word.
        unsafe {
            if libc::mprotect(page as *mut _, page_size(), before | libc::PROT_WRITE) != 0 {
                return Err(io::Error::last_os_error());
            }
            for &(place, value) in on_page {
                place.write_volatile(value);
            }
            libc::mprotect(page as *mut _, page_size(), before);
        }
    }
    Ok(())
}

/// The vendors folder that was built into this process's loader, where that is not the usual one:
/// conda's looks in its own environment.
pub fn loader_vendors_folder() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let mut paths = maps.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
    let loader_path = paths.find(|path| path.contains("/libOpenCL") && !path.starts_with("/usr/lib"))?;
    let loader = std::fs::read(loader_path).ok()?;
    let mut strings = loader.split(|&byte| byte == 0).filter_map(|string| std::str::from_utf8(string).ok());
    let is_folder = |text: &&str| text.starts_with('/') && text.trim_end_matches('/').ends_with("/OpenCL/vendors");
    strings.find(is_folder).map(PathBuf::from)
}
