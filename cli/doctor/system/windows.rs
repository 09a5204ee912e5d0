//! What the doctor knows about Windows: the names of things, PE files, and the loader's error codes.

use std::ffi::OsStr;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::{VENDORS_FOLDER, is_path};

pub const LOADER: &str = "OpenCL.dll";
pub const LIBRARY_PATH: &str = "PATH";
/// Windows preloads nothing.
pub const PRELOAD: &str = "";

pub const INSTALL_LOADER: &str = "reinstall your GPU's driver, which puts OpenCL.dll into System32";
pub const INSTALL_DRIVER: &str = "install your GPU vendor's driver, or Intel's OpenCL runtime for the processor";

/// The file that a library's name stands for: beside the program, in System32, here, or on the path.
pub fn find_library(name: &OsStr) -> Option<PathBuf> {
    if is_path(name) {
        return Some(PathBuf::from(name)).filter(|path| path.exists());
    }
    let search = std::env::var_os(LIBRARY_PATH).unwrap_or_default();
    let neighbours = std::env::current_exe().into_iter().chain(cltrace_driver::system::api_libraries());
    let first = neighbours.map(|path| path.with_file_name(name)).chain([PathBuf::from(name)]);
    first.chain(std::env::split_paths(&search).map(|folder| folder.join(name))).find(|path| path.is_file())
}

/// What a library is built for, such as "64-bit x86".
pub fn architecture(library: &Path) -> Option<String> {
    let mut file = std::fs::File::open(library).ok()?;
    let mut stub = [0; 64];
    let mut header = [0; 6];
    file.read_exact(&mut stub).ok()?;
    file.seek(SeekFrom::Start(u32::from_le_bytes(*stub.last_chunk()?).into())).ok()?;
    file.read_exact(&mut header).ok()?;
    let [b'P', b'E', 0, 0, low, high] = header else { return None };
    Some(match u16::from_le_bytes([low, high]) {
        0x014c => "32-bit x86".into(),
        0x8664 => "64-bit x86".into(),
        0x01c4 => "32-bit Arm".into(),
        0xaa64 => "64-bit Arm".into(),
        other => format!("PE machine {other:#x}"),
    })
}

/// What could not be found. Windows gives the same code for the library and for one that it imports.
pub fn not_found<'a>(message: &'a str, library: &'a str) -> Option<&'a str> {
    if !message.contains("(os error 126)") {
        return None;
    }
    let is_there = find_library(library.as_ref()).is_some();
    Some(if is_there { "a DLL that it imports" } else { library })
}

/// Whether a library was found, but not the function that was wanted of it.
pub fn is_mismatch(message: &str) -> bool {
    message.contains("(os error 127)")
}

pub fn preloaded() -> Vec<PathBuf> {
    Vec::new()
}

pub fn how_to_list_dependencies(library: &str) -> String {
    format!("`dumpbin /dependents {library}` lists what it needs")
}

pub fn how_to_register(_name: &str, library: &str) -> String {
    format!("reg add {VENDORS_FOLDER} /v \"{library}\" /t REG_DWORD /d 0")
}
