//! The variables that bring the layer into a program.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cltrace_driver::registry::{self, FILENAMES, VENDORS};

use super::{Error, Installed, OCLGRIND_COMMAND, Options, cache_folder};
use crate::{settings, system};

pub type Variables = Vec<(OsString, OsString)>;

const LAYERS: &str = "OPENCL_LAYERS";

/// Two lists of paths, as one.
fn joined(first: &OsStr, second: &OsStr) -> OsString {
    let lists = [first, second].into_iter().filter(|list| !list.is_empty());
    let paths = lists.flat_map(std::env::split_paths);
    std::env::join_paths(paths).unwrap_or_default()
}

pub fn for_program(options: &Options, layer: &Installed, session: &Path, guests: Option<&OsStr>) -> Variables {
    let mut variables = Variables::new();
    let mut set = |name: &str, value: &OsStr| variables.push((name.into(), value.into()));
    let library = layer.library.as_os_str();
    // ocl-icd hides all layers but the first from child processes, and that should be the user's.
    let layers = joined(&registry::own_value(LAYERS).unwrap_or_default(), library);
    // Older Khronos loaders put the file's name straight after the folder's.
    let folder = layer.folder.join("");
    for (name, value) in [(VENDORS, folder.as_os_str()), (FILENAMES, library), (LAYERS, &layers)] {
        if name == VENDORS && !cltrace_driver::system::LOADER_READS_VENDORS {
            continue;
        }
        set(&registry::saved_name(name), &registry::own_value(name).unwrap_or_default());
        set(name, value);
    }
    set(settings::SESSION, session.as_os_str());
    if let Some(guests) = guests {
        set(settings::GUESTS, guests);
    }
    set(settings::OPTIONS, options.settings.to_variable().as_ref());
    if let Ok(cache) = cache_folder() {
        let recipes = cache.join("recipes");
        if std::fs::create_dir_all(&recipes).is_ok() {
            set(settings::RECIPES, recipes.as_os_str());
        }
    }
    if let Some(driver) = &options.driver {
        set(settings::ONLY_DRIVER, driver);
    }
    if options.settings.from_source {
        // PyOpenCL, OpenCV and hashcat keep their binaries there, so they find none.
        let cache = session.join("cache");
        set("XDG_CACHE_HOME", cache.as_os_str());
        std::fs::create_dir(&cache).and_then(|()| cltrace_driver::system::close_to_others(&cache)).ok();
    }
    variables.extend(preload(library));
    variables
}

/// Where Oclgrind's wrapper has preloaded its runtime, no loader runs, and the layer must come before it.
fn preload(library: &OsStr) -> Variables {
    let preloaded = std::env::var_os(system::PRELOAD).unwrap_or_default();
    let runtime = std::env::split_paths(&preloaded).find(|path| path.to_string_lossy().contains("liboclgrind-rt"));
    let Some(runtime) = runtime else { return Variables::new() };
    vec![(system::PRELOAD.into(), joined(library, &preloaded)), (settings::FORWARD.into(), runtime.into())]
}

/// The `oclgrind` wrapper replaces what is preloaded, so cltrace steps in again between it and the program.
pub fn reach_through_wrapper(words: &[OsString]) -> Vec<OsString> {
    const WITH_VALUE: [&str; 11] = [
        "--build-options",
        "--compute-units",
        "--constant-mem-size",
        "--global-mem-size",
        "--local-mem-size",
        "--log",
        "--max-errors",
        "--max-wgsize",
        "--num-threads",
        "--pch-dir",
        "--plugins",
    ];
    let mut words = words.to_vec();
    if !Path::new(&words[0]).ends_with("oclgrind") {
        return words;
    }
    let is_program = |index: &usize| {
        let is_option = words[*index].to_string_lossy().starts_with('-');
        let is_value = WITH_VALUE.iter().any(|option| words[index - 1] == *option);
        !is_option && !is_value
    };
    if let Some(index) = (1..words.len()).find(is_program)
        && let Ok(cltrace) = std::env::current_exe()
    {
        words.splice(index..index, [cltrace.into(), OCLGRIND_COMMAND.into()]);
    }
    words
}

/// Runs between the wrapper and the program, and becomes the program.
pub fn continue_under_oclgrind(words: &[OsString]) -> Error {
    let library = PathBuf::from(std::env::var_os(FILENAMES).unwrap_or_default());
    let source = system::become_program(words, &preload(library.as_os_str()));
    Error::Start { program: words[0].clone(), source }
}
