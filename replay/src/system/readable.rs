//! What a confined driver may read on Linux.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Programs, libraries and descriptions of the hardware; of /etc, only what drivers read.
const SYSTEM: [&str; 22] = [
    "/usr",
    "/lib",
    "/lib32",
    "/lib64",
    "/bin",
    "/sbin",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/sys",
    "/proc",
    "/etc/ld.so.cache",
    "/etc/OpenCL",
    "/etc/alternatives",
    "/etc/drirc",
    "/etc/localtime",
    "/etc/os-release",
    "/etc/debian_version",
    "/etc/nvidia",
    "/etc/vulkan",
    "/etc/drirc.d",
    "/run/opengl-driver",
];

/// What an installation keeps beside its folder of libraries: tools, and the data of compilers.
const BESIDE_LIBRARIES: [&str; 5] =
    ["../bin", "../share/pocl", "../share/clc", "../share/clang", "../include/oclgrind"];

/// A folder with one of these is the top of a build tree.
const MARKS_OF_BUILDS: [&str; 2] = ["CMakeCache.txt", "meson-info"];

/// Variables whose values are lists of files and folders that a driver reads.
const LISTS_OF_PATHS: [&str; 3] = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "LIBGL_DRIVERS_PATH"];

/// `loaded` are the driver's library, and other files that it is known to load.
pub fn for_driver(loaded: &[OsString]) -> Vec<PathBuf> {
    let listed = |variable| std::env::split_paths(&std::env::var_os(variable).unwrap_or_default()).collect::<Vec<_>>();
    let mut readable = SYSTEM.map(PathBuf::from).to_vec();
    let mut folders = listed("LD_LIBRARY_PATH");
    for file in loaded.iter().map(PathBuf::from) {
        // A library may be a link into the folder that has its parts.
        for path in [file.clone(), file.canonicalize().unwrap_or_default()] {
            folders.extend(path.parent().filter(|_| is_library(&path)).map(Path::to_owned));
        }
        readable.push(file);
    }
    folders.retain(|folder| folder.is_absolute());
    folders.sort();
    folders.dedup();
    readable.extend(folders.iter().flat_map(|folder| parts_in(folder)));
    readable.extend(LISTS_OF_PATHS.into_iter().flat_map(listed).filter(|path| path.is_absolute()));
    readable
}

fn is_library(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"))
}

/// A driver that lies among other files does not open those to the trace.
fn parts_in(folder: &Path) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let is_build_tree =
        |above: &&Path| !home.starts_with(above) && MARKS_OF_BUILDS.iter().any(|mark| above.join(mark).exists());
    if let Some(tree) = folder.ancestors().find(is_build_tree) {
        return vec![tree.to_owned()];
    }
    // Python's packages have theirs in `.libs` or `NAME.libs`.
    if folder
        .iter()
        .any(|part| part.as_encoded_bytes().starts_with(b"lib") || part.as_encoded_bytes().ends_with(b".libs"))
    {
        return BESIDE_LIBRARIES.iter().map(|part| folder.join(part)).chain([folder.to_owned()]).collect();
    }
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|path| path.is_file() && is_library(path)).collect()
}

/// The files outside the system's folders that this process has mapped.
pub fn loaded_files() -> Vec<OsString> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut files: Vec<&Path> = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
    files.retain(|file| file.is_file() && !SYSTEM.iter().any(|folder| file.starts_with(folder)));
    files.dedup();
    files.into_iter().map(OsString::from).collect()
}

/// Old versions of hwloc start by opening `/`, which would show a trace the name of every file. A driver that brings
/// its own copy is given another root, in `folder`, which has only what hwloc reads.
pub fn variables_for_loaded(loaded: &[OsString], folder: &Path) -> std::io::Result<Vec<(&'static str, OsString)>> {
    if !loaded.iter().any(|file| file.to_string_lossy().contains("/libhwloc")) {
        return Ok(Vec::new());
    }
    let root = folder.join("root");
    std::fs::create_dir(&root)?;
    for name in ["sys", "proc"] {
        std::os::unix::fs::symlink(Path::new("/").join(name), root.join(name))?;
    }
    Ok(vec![("HWLOC_FSROOT", root.into()), ("HWLOC_THISSYSTEM", "1".into())])
}
