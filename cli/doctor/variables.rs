//! Variables that lead a loader to something that is not there.

use std::path::{Path, PathBuf};

use cltrace_analyze::Finding;
use cltrace_capture::{launcher, settings};
use cltrace_driver::registry::{self, FILENAMES, VENDORS};

use super::loader::Loader;
use super::{Report, shown, system};

const LAYERS: &str = "OPENCL_LAYERS";

fn stale(variable: &str, value: &Path, fault: &str, effect: &str) -> Finding {
    Finding::new("stale-variable", format!("{variable} names {}, which {fault}: {effect}", shown(value)))
        .hint(format!("correct {variable}, or unset it"))
}

fn listed(variable: &str) -> Vec<PathBuf> {
    let list = registry::own_value(variable).unwrap_or_default();
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

pub fn examine(loader: Option<&Loader>, report: &mut Report) {
    let before = report.findings.findings.len();
    for variable in [VENDORS, "OPENCL_VENDOR_PATH"] {
        let Some(path) = registry::own_value(variable).map(PathBuf::from) else { continue };
        let effect = format!("the loader looks there instead of in {}", system::VENDORS_FOLDER);
        // ocl-icd also takes the bare name of an .icd file or of a library.
        let is_bare = !system::is_path(path.as_os_str())
            && (Path::new(system::VENDORS_FOLDER).join(&path).exists()
                || system::find_library(path.as_ref()).is_some());
        if !path.exists() && !is_bare {
            report.problem(stale(variable, &path, "does not exist", &effect));
        } else if path.is_dir() && registry::in_folder(&path).is_empty() && listed(FILENAMES).is_empty() {
            report.problem(stale(variable, &path, "holds no .icd file", &effect));
        }
    }
    let libraries = [
        (LAYERS, listed(LAYERS), "the loader skips that layer in silence"),
        (system::PRELOAD, system::preloaded(), "every program starts with an error message"),
    ];
    for (variable, paths, effect) in libraries {
        for path in paths.iter().filter(|path| system::is_path(path.as_os_str()) && !path.exists()) {
            report.problem(stale(variable, path, "does not exist", effect));
        }
    }
    let own = [
        (settings::SESSION, "the capture that set it is over, and nothing is recorded"),
        (launcher::LAYER_VARIABLE, "cltrace cannot capture"),
    ];
    for (variable, effect) in own {
        if let Some(path) = registry::own_value(variable).map(PathBuf::from).filter(|path| !path.exists()) {
            report.problem(stale(variable, &path, "does not exist", effect));
        }
    }
    if let Some(loader) = loader {
        note_ignored(loader, report);
    }
    if let Some(runtime) = system::preloaded().into_iter().find(|path| shown(path).contains("liboclgrind")) {
        let message = format!("{} holds {}, so programs see only Oclgrind", system::PRELOAD, shown(runtime));
        report
            .note(Finding::new("loader-bypassed", message).hint("run outside the `oclgrind` wrapper to see the rest"));
    }
    if report.findings.findings.len() == before {
        report.fine.push("no stale variable".into());
    }
}

fn note_ignored(loader: &Loader, report: &mut Report) {
    for variable in [VENDORS, FILENAMES, LAYERS] {
        if registry::own_value(variable).is_some() && !loader.reads(variable) {
            let message = format!("{variable} is set, but the loader {} does not read it", shown(&loader.path));
            let hint = format!("unset it, or put a loader that reads it first in {}", system::LIBRARY_PATH);
            report.note(Finding::new("variable-ignored", message).hint(hint));
        }
    }
}
