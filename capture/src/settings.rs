//! How the launcher tells the layer what to do: through variables, since they reach every descendant.

use std::path::PathBuf;

use cltrace_proto::schema::Contents;

/// The folder that a collector serves.
pub const SESSION: &str = "CLTRACE_SESSION";
/// Where processes that have given up root put their rings, since they may not write to the session's folder.
pub const GUESTS: &str = "CLTRACE_GUESTS";
/// The ending of the name that a process leaves in place of a ring which it could not make.
pub(crate) const UNRECORDED: &str = "unrecorded";
/// Without a collector: the folder in which each process writes a spool file.
pub const SPOOL: &str = "CLTRACE_SPOOL";
/// [`Settings`], as words with commas between.
pub const OPTIONS: &str = "CLTRACE_OPTIONS";
/// The only driver library that the program is to see.
pub const ONLY_DRIVER: &str = "CLTRACE_ONLY_DRIVER";
/// The library that gets the calls which the program makes on the layer's own exports.
pub const FORWARD: &str = "CLTRACE_FORWARD";
/// The folder that remembers which source each program binary was built from.
pub const RECIPES: &str = "CLTRACE_RECIPES";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Record what each kernel left in its arguments.
    pub snapshots: bool,
    /// Each launch is on disk before the driver gets it.
    pub sync: bool,
    /// Refuse binaries whose source is unknown, so that the program builds from source.
    pub from_source: bool,
    /// Do not look for stores into the memory of `CL_MEM_USE_HOST_PTR`.
    pub trust_host_memory: bool,
    pub contents: Contents,
}

impl Settings {
    fn words(self) -> [(&'static str, bool); 6] {
        [
            ("snapshots", self.snapshots),
            ("sync", self.sync),
            ("from-source", self.from_source),
            ("trust-host-memory", self.trust_host_memory),
            ("contents=inputs", self.contents == Contents::Inputs),
            ("contents=none", self.contents == Contents::None),
        ]
    }

    pub fn to_variable(self) -> String {
        let mut words = Vec::new();
        for (word, is_on) in self.words() {
            if is_on {
                words.push(word);
            }
        }
        words.join(",")
    }

    pub fn from_environment() -> Self {
        let given = std::env::var(OPTIONS).unwrap_or_default();
        let has = |word: &str| given.split(',').any(|part| part.trim() == word);
        let contents = if has("contents=none") {
            Contents::None
        } else if has("contents=inputs") {
            Contents::Inputs
        } else {
            Contents::All
        };
        Self {
            snapshots: has("snapshots"),
            sync: has("sync"),
            from_source: has("from-source"),
            trust_host_memory: has("trust-host-memory"),
            contents,
        }
    }
}

/// The layer's own file, where that has been given the name of the library that programs link to.
fn installed_as_library() -> Option<PathBuf> {
    let (path, _) = cltrace_driver::system::locate(installed_as_library as *const () as usize)?;
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    if name.trim_start_matches("lib").starts_with("opencl.") { Some(path) } else { None }
}

/// [`FORWARD`], or else the system's library that the layer stands in for. An app on Android gets no variables.
pub(crate) fn forward() -> Option<PathBuf> {
    if let Some(library) = path(FORWARD) {
        return Some(library);
    }
    let own = installed_as_library()?.canonicalize().ok();
    let libraries = cltrace_driver::system::api_libraries();
    libraries.into_iter().find(|path| path.exists() && path.canonicalize().ok() != own)
}

/// [`SPOOL`], or else the system's usual place where the layer stands in for its library.
pub(crate) fn spool() -> Option<PathBuf> {
    path(SPOOL).or_else(|| installed_as_library().map(|_| crate::system::spool_folder()))
}

pub(crate) fn path(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
