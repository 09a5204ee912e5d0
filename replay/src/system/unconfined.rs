//! Systems on which cltrace has no sandbox for a worker.

use std::error::Error;
use std::path::Path;

pub fn confinement_gap() -> Option<&'static str> {
    Some("cltrace has no sandbox on this system, so a trace runs with all your rights")
}

pub fn confine(_scratch: &Path, _library: &Path) -> Result<(), Box<dyn Error>> {
    Ok(())
}
