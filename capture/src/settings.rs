//! How the launcher tells the layer what to do: through variables, since they reach every descendant.

use std::path::PathBuf;

use cltrace_proto::schema::Contents;

/// The folder that a collector serves.
pub const SESSION: &str = "CLTRACE_SESSION";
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
        self.words().into_iter().filter_map(|(word, on)| on.then_some(word)).collect::<Vec<_>>().join(",")
    }

    pub fn from_environment() -> Self {
        let given = std::env::var(OPTIONS).unwrap_or_default();
        let [snapshots, sync, from_source, trust_host_memory, inputs, none] =
            Self::default().words().map(|(word, _)| given.split(',').any(|part| part.trim() == word));
        let contents = match (none, inputs) {
            (true, _) => Contents::None,
            (_, true) => Contents::Inputs,
            _ => Contents::All,
        };
        Self { snapshots, sync, from_source, trust_host_memory, contents }
    }
}

pub(crate) fn path(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
