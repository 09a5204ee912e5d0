//! Which drivers are installed: those that a loader would load, and those that it would miss.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::system;

/// A folder of `.icd` files, or for ocl-icd also one such file or a library.
pub const VENDORS: &str = "OCL_ICD_VENDORS";
/// Libraries that the Khronos loader and its descendants load first.
pub const FILENAMES: &str = "OCL_ICD_FILENAMES";

/// What the stand-in driver is called, in a variable or an `.icd` file.
pub const STAND_IN: &str = "cltrace_layer";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The stem of its `.icd` file, or the name that such a file usually has.
    pub name: String,
    pub library: OsString,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    IcdFile(PathBuf),
    /// The variable that names it.
    Variable(&'static str),
    /// The key of Windows' registry that names it.
    Registry(String),
    /// The library that programs link to, where there is no loader behind it. It exports the API itself.
    System,
    /// Installed, but no loader will find it.
    Unregistered,
}

impl Entry {
    pub fn of_library(library: OsString, source: Source) -> Self {
        const KNOWN: [(&str, &str); 7] = [
            ("oclgrind", "oclgrind"),
            ("pocl", "pocl"),
            ("intelocl", "intel"),
            ("nvidia", "nvidia"),
            ("rusticl", "rusticl"),
            ("amdocl", "amdocl64"),
            ("igdrcl", "intel"),
        ];
        let file = Path::new(&library).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let plain = file.trim_start_matches("lib").split('.').next().unwrap_or_default();
        let name = KNOWN.iter().find(|(part, _)| file.contains(part)).map_or(plain, |known| known.1).into();
        Self { name, library, source }
    }

    /// An unreadable or empty file names no library, which then fails to load.
    fn of_icd_file(path: PathBuf) -> Self {
        let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap_or_default()).into_owned();
        // Loaders drop one line feed and nothing else, so a file with CRLF is broken for them too.
        let library = text.split('\n').next().unwrap_or_default().into();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        Self { name, library, source: Source::IcdFile(path) }
    }
}

/// The name under which capture keeps a variable's own value while it points at the stand-in.
pub fn saved_name(variable: &str) -> String {
    format!("CLTRACE_{variable}")
}

/// Whether the variable leads a loader to the stand-in.
pub fn names_stand_in(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| value.to_string_lossy().contains(STAND_IN))
}

/// The variable as it would be without capture.
pub fn own_value(variable: &str) -> Option<OsString> {
    let name = if names_stand_in(variable) { saved_name(variable) } else { variable.into() };
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The `.icd` files of a folder, in the order in which a loader meets them.
pub fn in_folder(folder: &Path) -> Vec<Entry> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "icd")).map(Entry::of_icd_file).collect()
}

pub fn from_filenames() -> Vec<Entry> {
    let list = own_value(FILENAMES).unwrap_or_default();
    let libraries = std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
    libraries.map(|path| Entry::of_library(path.into(), Source::Variable(FILENAMES))).collect()
}

/// The drivers that [`VENDORS`] or the default folder registers. With `ocl_icd`, as that loader
/// reads the variable; `default_folder` is the one built into the loader, if that is known.
pub fn from_vendors(ocl_icd: bool, default_folder: Option<PathBuf>) -> Vec<Entry> {
    let default_folder = own_value("OPENCL_VENDOR_PATH").filter(|_| ocl_icd).map(PathBuf::from).or(default_folder);
    match own_value(VENDORS).filter(|_| system::LOADER_READS_VENDORS).map(PathBuf::from) {
        None => default_folder.map_or_else(system::registered, |folder| in_folder(&folder)),
        Some(path) if path.is_dir() || !ocl_icd => in_folder(&path),
        Some(path) if path.extension().is_some_and(|ending| ending == "icd") => {
            let beside = default_folder.unwrap_or_else(|| system::VENDORS_FOLDER.into()).join(&path);
            vec![Entry::of_icd_file(if path.components().count() == 1 && beside.exists() { beside } else { path })]
        }
        Some(path) => vec![Entry::of_library(path.into(), Source::Variable(VENDORS))],
    }
}

/// Every driver here, in an order that does not change: those that a loader would load, by name,
/// and then the others.
pub fn all() -> Vec<Entry> {
    let mut entries = [from_vendors(true, None), from_filenames()].concat();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let mut others = system::registered();
    others.sort_by(|a, b| a.name.cmp(&b.name));
    others.extend(system::installed().into_iter().map(|path| Entry::of_library(path.into(), Source::Unregistered)));
    // The same driver under two names differs in its folder or in its version suffix.
    let key = |entry: &Entry| {
        let path = Path::new(&entry.library);
        let stem = path.file_name().unwrap_or_default().to_string_lossy().split('.').next().map(String::from);
        (stem, path.is_absolute().then(|| path.canonicalize().unwrap_or_else(|_| path.into())))
    };
    let mut distinct: Vec<Entry> = Vec::new();
    for entry in entries.into_iter().chain(others).filter(|entry| !entry.library.to_string_lossy().contains(STAND_IN)) {
        let (stem, path) = key(&entry);
        let is_same = |other: &Entry| {
            let (other_stem, other_path) = key(other);
            other_stem == stem && (other_path == path || other_path.is_none() || path.is_none())
        };
        if !distinct.iter().any(is_same) {
            distinct.push(entry);
        }
    }
    distinct
}

/// Variables without which a driver hides its processor device, where the user has not set them.
pub fn enabling_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    [("RUSTICL_ENABLE", "llvmpipe")].into_iter().filter(|(name, _)| std::env::var_os(name).is_none())
}

/// Whether a variable configures OpenCL, and so belongs in a trace.
pub fn configures_opencl(name: &str) -> bool {
    const PREFIXES: [&str; 13] = [
        "OCL_",
        "OPENCL_",
        "POCL_",
        "RUSTICL_",
        "OCLGRIND_",
        "CL_CONFIG_",
        "CLVK_",
        "AMD_OCL_",
        "GPU_MAX_",
        "GPU_SINGLE_",
        "PYOPENCL_",
        "OPENCV_OPENCL_",
        "CUDA_VISIBLE_DEVICES",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
