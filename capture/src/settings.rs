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
/// [`Scope`], in the same form.
pub const SCOPE: &str = "CLTRACE_SCOPE";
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

/// Which part of a run is kept, and whether with the host's call stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "launcher", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Scope {
    /// Only the end of the run is kept, in about this many bytes.
    pub keep_last: Option<u64>,
    /// Recording starts at this launch, counting from 1, or on a signal; with both, at the earlier.
    pub start_at_launch: Option<u64>,
    pub start_on_signal: bool,
    pub stacks: bool,
}

impl Scope {
    pub fn starts_late(self) -> bool {
        self.start_at_launch.is_some() || self.start_on_signal
    }

    /// Whether only a part of the run is kept, which takes checkpoints.
    pub fn is_window(self) -> bool {
        self.keep_last.is_some() || self.starts_late()
    }

    pub fn to_variable(self) -> String {
        let mut words = Vec::new();
        words.extend(self.keep_last.map(|size| format!("keep-last={size}")));
        words.extend(self.start_at_launch.map(|launch| format!("start-at-launch={launch}")));
        for (word, is_on) in [("start-on-signal", self.start_on_signal), ("stacks", self.stacks)] {
            if is_on {
                words.push(word.into());
            }
        }
        words.join(",")
    }

    /// A window needs a collector, so without one the whole run is kept.
    pub fn from_environment() -> Self {
        let given = std::env::var(SCOPE).unwrap_or_default();
        let rest_of = |start: &str| given.split(',').find_map(|word| word.trim().strip_prefix(start));
        let stacks = rest_of("stacks").is_some();
        if path(SESSION).is_none() {
            return Self { stacks, ..Self::default() };
        }
        Self {
            keep_last: rest_of("keep-last=").and_then(|size| size.parse().ok()),
            start_at_launch: rest_of("start-at-launch=").and_then(|launch| launch.parse().ok()),
            start_on_signal: rest_of("start-on-signal").is_some(),
            stacks,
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
