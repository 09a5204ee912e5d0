//! Finds the traces of a suite.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use walkdir::WalkDir;

/// Traces, compressed or not, and reports.
const ENDINGS: [&str; 6] = [".cltrace", ".cltrace.gz", ".cltrace.xz", ".cltrace.zst", ".cltrace.bz2", ".zip"];

/// The files that are named, and the traces in and below the folders, each once.
pub fn find_traces(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let before = found.len();
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let entry = entry.map_err(|error| anyhow!("{error}"))?;
            if !entry.file_type().is_dir() && (entry.depth() == 0 || has_ending(entry.path())) {
                found.push(entry.path().strip_prefix(".").unwrap_or(entry.path()).to_owned());
            }
        }
        ensure!(found.len() > before, "{} holds no trace", path.display());
    }
    let mut seen = std::collections::HashSet::new();
    found.retain(|path| seen.insert(path.clone()));
    Ok(found)
}

fn has_ending(path: &Path) -> bool {
    ENDINGS.iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}
