//! The hidden file in which an exported folder lists what cltrace put there.

use std::fs;
use std::io;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Format;

pub const NAME: &str = ".cltrace-files.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Its path in the folder, with `/` between the parts.
    pub name: String,
    pub checksum: String,
    pub format: Format,
    /// Tells the traces apart that were exported into one folder.
    pub origin: String,
}

/// A folder without a manifest has no entries.
pub fn read(folder: &Path) -> Result<Vec<Entry>> {
    let bytes = match fs::read(folder.join(NAME)) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(error).context("it cannot be read"),
    };
    let entries: Vec<Entry> = serde_json::from_slice(&bytes).context("it is not a list that cltrace wrote")?;
    // Listed files get removed, and the folder may have come from a stranger.
    for entry in &entries {
        let stays_inside = Path::new(&entry.name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(stays_inside, "it names a file outside its folder");
    }
    Ok(entries)
}

pub fn write(path: &Path, entries: &[Entry]) -> io::Result<()> {
    fs::write(path, serde_json::to_string_pretty(entries)? + "\n")
}
