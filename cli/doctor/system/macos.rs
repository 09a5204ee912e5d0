//! What the doctor knows about macOS, where the framework is loader and driver in one.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use cltrace_driver::system::FRAMEWORK as LOADER;

pub const LIBRARY_PATH: &str = "DYLD_FRAMEWORK_PATH";
pub const PRELOAD: &str = "DYLD_INSERT_LIBRARIES";

pub const INSTALL_LOADER: &str = "the framework is a part of macOS; only an update of the system repairs it";
pub const INSTALL_DRIVER: &str = INSTALL_LOADER;

/// The framework is in the linker's cache, and has no file.
pub fn find_library(name: &OsStr) -> Option<PathBuf> {
    Some(PathBuf::from(name)).filter(|path| name == LOADER || path.exists())
}

/// The linker's own message names a wrong architecture.
pub fn architecture(_library: &Path) -> Option<String> {
    None
}

/// The library that the linker could not find, according to its message.
pub fn not_found<'a>(message: &'a str, library: &'a str) -> Option<&'a str> {
    match message.split_once("Library not loaded: ") {
        Some((_, rest)) => rest.split([' ', '\\']).next(),
        None if find_library(library.as_ref()).is_none() => Some(library),
        None => None,
    }
}

pub fn is_mismatch(message: &str) -> bool {
    message.contains("Symbol not found")
}

pub fn preloaded() -> Vec<PathBuf> {
    std::env::var_os(PRELOAD).iter().flat_map(std::env::split_paths).collect()
}

pub fn how_to_list_dependencies(library: &str) -> String {
    format!("`otool -L {library}` lists what it needs")
}

pub fn how_to_register(_name: &str, _library: &str) -> String {
    "the framework takes no other drivers, so link them to an ICD loader".into()
}
