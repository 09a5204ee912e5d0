//! Which drivers are installed: those that a loader would load, and those that it would miss.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::system;
pub use crate::variables::{configures_opencl, enabling_variables};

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
        let name = match KNOWN.iter().find(|(part, _)| file.contains(part)) {
            Some((_, name)) => name,
            None => file.trim_start_matches("lib").split('.').next().unwrap_or_default(),
        };
        Self { name: name.into(), library, source }
    }

    /// The driver that a path names: an `.icd` file or a library.
    pub fn of_path(path: &Path) -> Self {
        if is_icd_file(path) {
            return Self::of_icd_file(path.into()).with_library_beside();
        }
        // A name that is no file here is left to the dynamic linker.
        let library = if path.exists() { std::path::absolute(path).unwrap_or(path.into()) } else { path.into() };
        Self::of_library(library.into(), Source::Unregistered)
    }

    /// Python's packages and conda's environments keep a library beside its `.icd` file, or in `lib` above it,
    /// where only their own loaders look.
    fn with_library_beside(mut self) -> Self {
        let Source::IcdFile(file) = &self.source else { return self };
        let places = ["", "../../../lib"].map(|folder| file.with_file_name(folder).join(&self.library));
        if let Some(found) =
            places.iter().find(|place| place.is_file()).and_then(|place| std::path::absolute(place).ok())
        {
            self.library = found.into();
        }
        self
    }

    /// The file that loading it would open, with links resolved.
    pub fn file(&self) -> PathBuf {
        library_file(Path::new(&self.library), &system::library_search_path())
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
    let Ok(files) = std::fs::read_dir(folder) else { return Vec::new() };
    let paths = files.flatten().map(|file| file.path());
    paths.filter(|path| is_icd_file(path)).map(Entry::of_icd_file).collect()
}

fn is_icd_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "icd")
}

pub fn from_filenames() -> Vec<Entry> {
    let list = own_value(FILENAMES).unwrap_or_default();
    let libraries = std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
    libraries.map(|path| Entry::of_library(path.into(), Source::Variable(FILENAMES))).collect()
}

/// The drivers that [`VENDORS`] or the default folder registers. With `ocl_icd`, as that loader
/// reads the variable; `default_folder` is the one built into the loader, if that is known.
pub fn from_vendors(ocl_icd: bool, mut default_folder: Option<PathBuf>) -> Vec<Entry> {
    if ocl_icd && let Some(folder) = own_value("OPENCL_VENDOR_PATH") {
        default_folder = Some(folder.into());
    }
    let vendors = if system::LOADER_READS_VENDORS { own_value(VENDORS) } else { None };
    let Some(path) = vendors.map(PathBuf::from) else {
        return match default_folder {
            Some(folder) => in_folder(&folder),
            None => system::registered(),
        };
    };
    if path.is_dir() || !ocl_icd {
        return in_folder(&path);
    }
    if !is_icd_file(&path) {
        return vec![Entry::of_library(path.into(), Source::Variable(VENDORS))];
    }
    let in_default_folder = default_folder.unwrap_or_else(|| system::VENDORS_FOLDER.into()).join(&path);
    let is_bare_name = path.components().count() == 1;
    if is_bare_name && in_default_folder.exists() {
        return vec![Entry::of_icd_file(in_default_folder)];
    }
    vec![Entry::of_icd_file(path)]
}

/// The drivers of the active conda environment, which only its own loader sees.
pub fn from_conda() -> Vec<Entry> {
    let Some(prefix) = std::env::var_os("CONDA_PREFIX") else { return Vec::new() };
    let mut entries = in_folder(&Path::new(&prefix).join("etc/OpenCL/vendors"));
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    entries.into_iter().map(Entry::with_library_beside).collect()
}

/// Every driver here, in an order that does not change: those that a loader would load, by name,
/// and then the others.
pub fn all() -> Vec<Entry> {
    let mut entries = [from_vendors(true, None), from_filenames()].concat();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let mut others = system::registered();
    others.sort_by(|a, b| a.name.cmp(&b.name));
    others.extend(from_conda());
    others.extend(system::installed().into_iter().map(|path| Entry::of_library(path.into(), Source::Unregistered)));
    entries.extend(others);
    entries.retain(|entry| !entry.library.to_string_lossy().contains(STAND_IN));
    without_duplicates(entries, &system::library_search_path())
}

/// Keeps the first entry for each library file. Two versions of a driver are two files, so both are kept.
fn without_duplicates(mut entries: Vec<Entry>, search_path: &[PathBuf]) -> Vec<Entry> {
    let mut seen = HashSet::new();
    entries.retain(|entry| seen.insert(library_file(Path::new(&entry.library), search_path)));
    entries
}

/// The file that loading `library` would open, with links resolved, or `library` itself if there is none.
/// The library is not loaded to find out, because that would run the driver's code.
fn library_file(library: &Path, search_path: &[PathBuf]) -> PathBuf {
    let is_bare_name = library.components().count() == 1;
    if !is_bare_name {
        return library.canonicalize().unwrap_or_else(|_| library.into());
    }
    for folder in search_path {
        if let Ok(file) = folder.join(library).canonicalize()
            && !is_for_other_word_size(&file)
        {
            return file;
        }
    }
    library.into()
}

/// The dynamic linker passes over a 32-bit library that has the name of the 64-bit one, and the reverse.
fn is_for_other_word_size(file: &Path) -> bool {
    let other_class = if usize::BITS == 64 { b"\x7fELF\x01" } else { b"\x7fELF\x02" };
    let mut start = [0; 5];
    let read = File::open(file).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *other_class
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// Of these libraries, those that are listed when the dynamic linker searches the folders `lib32` and `lib`.
    fn listed(libraries: &[&str]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let other_word_size: &[u8] = if usize::BITS == 64 { b"\x7fELF\x01" } else { b"\x7fELF\x02" };
        for (folder, contents) in [("lib32", other_word_size), ("lib", b""), ("conda", b"")] {
            let folder = root.join(folder);
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("libpocl.so.2.10.0"), contents).unwrap();
            std::os::unix::fs::symlink("libpocl.so.2.10.0", folder.join("libpocl.so.2")).unwrap();
        }
        let prefix = format!("{}/", root.display());
        let mut entries = Vec::new();
        for library in libraries {
            let library = if library.contains('/') { format!("{prefix}{library}") } else { library.to_string() };
            entries.push(Entry::of_library(library.into(), Source::Unregistered));
        }
        let kept = without_duplicates(entries, &[root.join("lib32"), root.join("lib")]);
        kept.iter().map(|entry| entry.library.to_string_lossy().replace(&prefix, "")).collect()
    }

    #[test]
    fn a_bare_name_does_not_hide_another_copy_of_the_driver() {
        let libraries = ["libpocl.so.2.10.0", "conda/libpocl.so.2.10.0"];
        assert_eq!(listed(&libraries), libraries);
    }

    #[test]
    fn a_bare_name_that_is_not_found_hides_nothing() {
        let libraries = ["libpocl.so.1", "libpocl.so.2", "conda/libpocl.so.2"];
        assert_eq!(listed(&libraries), libraries);
    }

    #[test]
    fn one_file_is_listed_once_under_any_name() {
        let libraries = ["libpocl.so.2.10.0", "libpocl.so.2", "lib/libpocl.so.2", "conda/../lib/libpocl.so.2.10.0"];
        assert_eq!(listed(&libraries), ["libpocl.so.2.10.0"]);
    }
}
