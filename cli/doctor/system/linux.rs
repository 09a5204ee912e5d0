//! What the doctor knows about Linux: the names of things, ELF, and the dynamic linker's messages.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{VENDORS_FOLDER, is_path};

pub const LOADER: &str = "libOpenCL.so.1";
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub const PRELOAD: &str = "LD_PRELOAD";

pub const INSTALL_LOADER: &str =
    "install an ICD loader: the package is `ocl-icd-libopencl1` on Debian and Ubuntu, and `ocl-icd` elsewhere";
pub const INSTALL_DRIVER: &str =
    "install your GPU vendor's OpenCL driver, or PoCL for the processor (`pocl-opencl-icd` on Debian and Ubuntu)";

/// The file that a library's name stands for, where the name or the search path tells.
pub fn find_library(name: &OsStr) -> Option<PathBuf> {
    if is_path(name) {
        return Some(PathBuf::from(name)).filter(|path| path.exists());
    }
    let search = std::env::var_os(LIBRARY_PATH).unwrap_or_default();
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let usual = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"].map(PathBuf::from);
    std::env::split_paths(&search).chain(usual).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// What a library is built for, such as "64-bit x86". The linker says "no such file" of one that is
/// built for another processor, so its message does not tell.
pub fn architecture(library: &Path) -> Option<String> {
    let mut header = [0; 20];
    std::fs::File::open(library).ok()?.read_exact(&mut header).ok()?;
    let [0x7f, b'E', b'L', b'F', class, order, .., first, second] = header else { return None };
    let processor = match u16::from_le_bytes(if order == 2 { [second, first] } else { [first, second] }) {
        3 | 62 => "x86".into(),
        40 | 183 => "Arm".into(),
        20 | 21 => "PowerPC".into(),
        243 => "RISC-V".into(),
        other => format!("ELF machine {other}"),
    };
    Some(format!("{}-bit {processor}", if class == 1 { 32 } else { 64 }))
}

/// The library that the linker could not find, according to its message.
pub fn not_found<'a>(message: &'a str, _library: &'a str) -> Option<&'a str> {
    let (before, _) = message.split_once(": cannot open shared object file: No such file")?;
    before.rsplit(": ").next()
}

/// Whether the linker found a library, but not the symbol or the version that was wanted of it.
pub fn is_mismatch(message: &str) -> bool {
    message.contains("undefined symbol") || message.contains("version `")
}

/// The libraries that [`PRELOAD`] names.
pub fn preloaded() -> Vec<PathBuf> {
    let list = std::env::var(PRELOAD).unwrap_or_default();
    // The linker expands `$LIB` and the like in ways that only it knows.
    list.split([':', ' ']).filter(|name| !name.is_empty() && !name.contains('$')).map(PathBuf::from).collect()
}

pub fn how_to_list_dependencies(library: &str) -> String {
    format!("`ldd {library}` lists what it needs")
}

pub fn how_to_register(name: &str, library: &str) -> String {
    format!("echo {library} | sudo tee {VENDORS_FOLDER}/{name}.icd")
}
