//! Systems on which cltrace has no sandbox for a worker.

use std::error::Error;
use std::ffi::OsString;

use crate::job::Confinement;

pub fn confinement_gap() -> Option<&'static str> {
    Some("cltrace has no sandbox on this system, so a trace runs with all your rights")
}

pub fn landlock_version() -> i32 {
    0
}

pub fn loaded_files() -> Vec<OsString> {
    Vec::new()
}

pub fn variables_for_loaded(
    _loaded: &[OsString],
    _folder: &std::path::Path,
) -> std::io::Result<Vec<(&'static str, OsString)>> {
    Ok(Vec::new())
}

pub fn confine(_confinement: &Confinement) -> Result<(), Box<dyn Error>> {
    Ok(())
}
