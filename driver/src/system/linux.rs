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
        let in_folder = |root: &str| names.map(|name| Path::new(root).join(lib).join(name));
        return ["/vendor", "/system/vendor", "/system"].into_iter().flat_map(in_folder).collect();
    }
    let folders = [format!("lib/{}-linux-gnu", std::env::consts::ARCH), lib.into(), "lib".into()];
    folders.iter().map(|folder| format!("/usr/{folder}/libOpenCL.so.1").into()).collect()
}

/// The drivers that are registered for the whole system.
pub fn registered() -> Vec<Entry> {
    let own = api_libraries().into_iter().filter(|_| cfg!(target_os = "android")).find(|path| path.exists());
    own.map_or_else(
        || registry::in_folder(Path::new(VENDORS_FOLDER)),
        |path| vec![Entry::of_library(path.into(), Source::System)],
    )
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
    let system = [&multiarch, "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/nvidia/lib64", "/opt/rocm/lib"];
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let folders = system.into_iter().chain(["/opt/intel/oneapi/compiler/latest/lib"]).map(PathBuf::from);
    let folders = folders.chain(prefixes.map(|prefix| Path::new(&prefix).join("lib")));
    folders.flat_map(|folder| LIBRARIES.map(|name| folder.join(name))).filter(|path| path.exists()).collect()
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

/// Whether the range can be read without a fault. It is asked of the kernel, never tried.
pub fn is_readable(address: usize, length: usize) -> bool {
    // Android's headers lack the name.
    const MADV_POPULATE_READ: i32 = 22;
    let start = address / page_size() * page_size();
    let Some(length) = address.checked_add(length).map(|end| end - start) else { return false };
    let is_listed = || Some(protections(start, start + length)?.iter().all(|p| p & libc::PROT_READ != 0));
    // Going through the pages of a long range takes half as long as reading them.
    if length >= 16 << 20 && is_listed() == Some(true) {
        return true;
    }
    // SAFETY: both calls only look at the range. Older kernels, and device memory, answer the first
    // with EINVAL; so does a page that may not be read, which only the map of the process tells apart.
    unsafe {
        libc::madvise(start as *mut _, length, MADV_POPULATE_READ) == 0
            || (io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL) && is_listed() == Some(true))
    }
}

/// The protection of each mapping in the range; `None` where it has a hole.
fn protections(mut start: usize, end: usize) -> Option<Vec<i32>> {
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
            let flags = rest.bytes().zip([libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC]);
            found.push(flags.filter(|(letter, _)| *letter != b'-').map(|(_, flag)| flag).sum());
            start = high;
        }
        if high >= end {
            break;
        }
    }
    (start >= end).then_some(found)
}

/// Stores each value at its address, in memory that may be read-only, and leaves it protected as it was.
///
/// # Safety
/// The addresses are aligned words, in rising order, that may be given those values.
pub unsafe fn overwrite(words: &[(*mut usize, usize)]) -> io::Result<()> {
    let page_of = |word: &(*mut usize, usize)| word.0 as usize / page_size() * page_size();
    for on_page in words.chunk_by(|a, b| page_of(a) == page_of(b)) {
        let page = page_of(&on_page[0]);
        let before = protections(page, page + 1).map_or(libc::PROT_READ | libc::PROT_WRITE, |found| found[0]);
        // SAFETY: the page is mapped, and keeps every right that it had. Each store is one aligned word.
        unsafe {
            if libc::mprotect(page as *mut _, page_size(), before | libc::PROT_WRITE) != 0 {
                return Err(io::Error::last_os_error());
            }
            on_page.iter().for_each(|&(place, value)| place.write_volatile(value));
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
    let loader =
        std::fs::read(paths.find(|path| path.contains("/libOpenCL") && !path.starts_with("/usr/lib"))?).ok()?;
    let mut strings = loader.split(|&byte| byte == 0).filter_map(|string| std::str::from_utf8(string).ok());
    let is_folder = |text: &&str| text.starts_with('/') && text.trim_end_matches('/').ends_with("/OpenCL/vendors");
    strings.find(is_folder).map(PathBuf::from)
}
