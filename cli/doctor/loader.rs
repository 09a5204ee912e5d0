//! Which ICD loader programs get, and what it can do.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use cltrace_analyze::Finding;
use cltrace_driver::registry;

use super::{Report, shown, system, test_program};

pub struct Loader {
    pub path: PathBuf,
    bytes: Vec<u8>,
}

impl Loader {
    /// Loaders have no query for this, but one that reads a variable holds its name.
    pub fn reads(&self, variable: &str) -> bool {
        self.bytes.windows(variable.len()).any(|window| window == variable.as_bytes())
    }
}

pub fn examine(report: &mut Report) -> Result<Option<Loader>> {
    let [program, words @ ..] = test_program::words(test_program::FIND_LOADER, Duration::from_secs(30))?;
    let path = match test_program::outcome(Command::new(program).args(words))? {
        Ok(path) => PathBuf::from(path),
        Err(complaint) => {
            report.problem(unusable(system::find_library(system::LOADER.as_ref()), &complaint));
            return Ok(None);
        }
    };
    let loader = Loader { bytes: std::fs::read(&path).unwrap_or_default(), path };
    let path = shown(&loader.path);
    if loader.reads("OPENCL_LAYERS") {
        report.fine.push(format!("loader {path}, with layers"));
        return Ok(Some(loader));
    }
    report.fine.push(format!("loader {path}"));
    let hint = if loader.reads(registry::VENDORS) || loader.reads(registry::FILENAMES) {
        "cltrace captures without layers; other tools that need them want ocl-icd 2.3 or the Khronos loader".into()
    } else {
        format!("it takes no drivers from variables either; put an ICD loader first in {}", system::LIBRARY_PATH)
    };
    report.note(Finding::new("loader-without-layers", format!("the loader {path} knows no layers")).hint(hint));
    Ok(Some(loader))
}

fn unusable(file: Option<PathBuf>, complaint: &str) -> Finding {
    let complaint = complaint.lines().last().unwrap_or_default();
    match file {
        None => {
            let message = format!("there is no {}, so no OpenCL program can start", system::LOADER);
            Finding::new("loader-missing", message).detail(complaint).hint(system::INSTALL_LOADER)
        }
        Some(path) => Finding::new("loader-broken", format!("the loader {} cannot be used", shown(path)))
            .detail(complaint)
            .hint(format!("take its folder out of {}, or {}", system::LIBRARY_PATH, system::INSTALL_LOADER)),
    }
}

#[cfg(test)]
mod tests {
    /// No end-to-end test can take the system's loader away.
    #[test]
    fn a_loader_that_is_nowhere_is_called_missing() {
        let finding = super::unusable(None, "cannot open shared object file");
        assert_eq!((finding.kind, finding.hint.as_deref()), ("loader-missing", Some(super::system::INSTALL_LOADER)));
    }
}
