//! Drivers and memory on Windows.

use std::ffi::OsString;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use windows_registry::LOCAL_MACHINE;
use windows_sys::Win32::System::LibraryLoader::*;
use windows_sys::Win32::System::Memory::*;

use crate::registry::{Entry, Source};

const VENDORS_KEY: &str = r"SOFTWARE\Khronos\OpenCL\Vendors";
pub const VENDORS_FOLDER: &str = r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors";
/// The loader always goes by the registry.
pub const LOADER_READS_VENDORS: bool = false;

/// Display adapters and software components: a GPU's driver registers under its device.
const DEVICE_CLASSES: [&str; 2] = ["{4d36e968-e325-11ce-bfc1-08002be10318}", "{5c4c3332-344d-483c-8739-259e934c9cc8}"];

pub fn api_libraries() -> Vec<PathBuf> {
    let root = std::env::var_os("SystemRoot").unwrap_or(r"C:\Windows".into());
    vec![Path::new(&root).join(r"System32\OpenCL.dll")]
}

/// The libraries of the vendors key, each with whether it is enabled.
fn vendors() -> Vec<(String, bool)> {
    let Ok(key) = LOCAL_MACHINE.open(VENDORS_KEY) else { return Vec::new() };
    let values = key.values().into_iter().flatten();
    values.map(|(library, value)| (library, u32::try_from(value).is_ok_and(|value| value == 0))).collect()
}

fn of_devices(class: &str) -> Vec<Entry> {
    let path = format!(r"SYSTEM\CurrentControlSet\Control\Class\{class}");
    let Ok(devices) = LOCAL_MACHINE.open(&path) else { return Vec::new() };
    let name = if usize::BITS == 64 { "OpenCLDriverName" } else { "OpenCLDriverNameWow" };
    let entry = |number: String| {
        let key = devices.open(&number).ok()?;
        let library = key.get_string(name).ok().or_else(|| key.get_multi_string(name).ok()?.into_iter().next())?;
        Some(Entry::of_library(library.into(), Source::Registry(format!(r"HKLM\{path}\{number}"))))
    };
    devices.keys().into_iter().flatten().filter_map(entry).collect()
}

/// The drivers that the registry names. Where it names none, `OpenCL.dll` may still have some in
/// another way, as Wine's and Microsoft's compatibility pack do.
pub fn registered() -> Vec<Entry> {
    let mut entries: Vec<_> = DEVICE_CLASSES.into_iter().flat_map(of_devices).collect();
    for (library, is_enabled) in vendors() {
        if is_enabled {
            entries.push(Entry::of_library(library.into(), Source::Registry(VENDORS_FOLDER.into())));
        }
    }
    if entries.is_empty() {
        for path in api_libraries().into_iter().filter(|path| path.exists()) {
            entries.push(Entry::of_library(path.into(), Source::System));
        }
    }
    entries
}

/// Drivers that are disabled in the registry, and Intel's in a Python environment.
pub fn installed() -> Vec<PathBuf> {
    let disabled = vendors().into_iter().filter(|(_, is_enabled)| !is_enabled).map(|(library, _)| library.into());
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let packaged = prefixes.map(|prefix| Path::new(&prefix).join(r"Library\bin\intelocl64.dll"));
    disabled.chain(packaged).filter(|path: &PathBuf| path.exists()).collect()
}

/// The folders in which Windows looks for a library that is named without one, in order.
pub(crate) fn library_search_path() -> Vec<PathBuf> {
    let root = PathBuf::from(std::env::var_os("SystemRoot").unwrap_or(r"C:\Windows".into()));
    let mut folders = vec![root.join("System32"), root];
    if let Some(list) = std::env::var_os("PATH") {
        folders.extend(std::env::split_paths(&list));
    }
    folders
}

pub fn loader_vendors_folder() -> Option<PathBuf> {
    None
}

/// Whether the range can be read without a fault. It is asked of the kernel, never tried.
pub fn is_readable(mut address: usize, length: usize) -> bool {
    let Some(end) = address.checked_add(length) else { return false };
    while address < end {
        let mut region = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: this takes any address, and fills the record.
        let is_known = unsafe { VirtualQuery(address as *const _, &mut region, size_of_val(&region)) } != 0;
        if !is_known || region.State != MEM_COMMIT || region.Protect & (PAGE_NOACCESS | PAGE_GUARD | PAGE_EXECUTE) != 0
        {
            return false;
        }
        address = region.BaseAddress as usize + region.RegionSize;
    }
    true
}

/// Stores each value at its address, in memory that may be read-only, and leaves it protected as it was.
///
/// # Safety
/// The addresses are aligned words that may be given those values.
pub unsafe fn overwrite(words: &[(*mut usize, usize)]) -> io::Result<()> {
    for &(place, value) in words {
        let mut before = 0;
        // SAFETY: the page is mapped, and gets its protection back. The store is one aligned word.
        unsafe {
            if VirtualProtect(place.cast(), size_of::<usize>(), PAGE_READWRITE, &mut before) == 0 {
                return Err(io::Error::last_os_error());
            }
            place.write_volatile(value);
            VirtualProtect(place.cast(), size_of::<usize>(), before, &mut before);
        }
    }
    Ok(())
}

/// The library that holds an address. Windows does not tell the symbol.
pub fn locate(address: usize) -> Option<(PathBuf, Option<String>)> {
    module_of(address).map(|(path, _)| (path, None))
}

/// The executable or library that holds an address, and where that is loaded.
pub fn module_of(address: usize) -> Option<(PathBuf, usize)> {
    let mut module = std::ptr::null_mut();
    let mut path = vec![0; 32768];
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    // SAFETY: with this flag the name is only taken as an address.
    if address == 0 || unsafe { GetModuleHandleExW(flags, address as *const _, &mut module) } == 0 {
        return None;
    }
    // SAFETY: the path has the room that is named.
    let length = unsafe { GetModuleFileNameW(module, path.as_mut_ptr(), path.len() as u32) };
    Some((OsString::from_wide(&path[..length as usize]).into(), module as usize))
}

/// Keeps the library that holds an address loaded until the process ends.
pub fn pin(address: usize) {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: as in `locate`.
    unsafe { GetModuleHandleExW(flags, address as *const _, &mut std::ptr::null_mut()) };
}

/// The temporary folder is the user's own already.
pub fn close_to_others(_folder: &std::path::Path) -> std::io::Result<()> {
    Ok(())
}

/// A trace names a crash by its signal, so an exception that ended a process gets the nearest one.
pub fn signal_of(status: ExitStatus) -> Option<i32> {
    const SIGINT: i32 = 2;
    const SIGILL: i32 = 4;
    const SIGABRT: i32 = 6;
    const SIGFPE: i32 = 8;
    const SIGSEGV: i32 = 11;
    match status.code()? as u32 {
        0xC000_013A => Some(SIGINT),
        0xC000_001D | 0xC000_0096 => Some(SIGILL),
        0xC000_008D..=0xC000_0095 => Some(SIGFPE),
        0xC000_0005 | 0xC000_0006 | 0xC000_00FD => Some(SIGSEGV),
        0xC000_0374 | 0xC000_0409 | 0xE06D_7363 | 0x8000_0003 => Some(SIGABRT),
        _ => None,
    }
}

/// Windows has no signals that could hide an error.
pub fn prepare_own_signals() {}

/// As the Khronos loader does, it lets a driver find its own DLLs beside itself.
///
/// # Safety
/// This runs the library's code.
pub(crate) unsafe fn load_library(name: &std::ffi::OsStr) -> Result<libloading::Library, libloading::Error> {
    let flags = if Path::new(name).is_absolute() { LOAD_WITH_ALTERED_SEARCH_PATH } else { 0 };
    // SAFETY: the caller's promise.
    unsafe { libloading::os::windows::Library::load_with_flags(name, flags) }.map(Into::into)
}

/// How many libraries the process has unloaded. This system does not tell.
pub fn unloaded_modules() -> u64 {
    0
}
