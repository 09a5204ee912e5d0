//! Several files that appear together or not at all.
//!
//! They are written to a hidden scratch folder on the same disk, checked against what they would replace, and only
//! then renamed into place.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cltrace_replay::Scratch;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::existing::{self, Existing};
use super::manifest::{self, Entry};
use super::seal::{self, Comment};
use super::{Force, Kind, Output, release};
use crate::checksum;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    C,
    Npy,
    Sources,
    Oclgrind,
    Completions,
}

impl Format {
    /// The other formats go among the user's own files. Each of their files is sealed, and none is ever removed.
    fn has_manifest(self) -> bool {
        matches!(self, Self::C | Self::Npy | Self::Sources)
    }
}

pub struct Folder {
    path: PathBuf,
    format: Format,
    force: Force,
    scratch: Scratch,
    /// What earlier exports left in the folder, by name. A killed export may leave two entries for one name.
    earlier: BTreeMap<String, Vec<Entry>>,
    origin: String,
    keeps_same_origin: bool,
}

impl Folder {
    pub fn new(path: &Path, format: Format, force: Force) -> Result<Self> {
        let cannot_write = || format!("cannot write {}", path.display());
        ensure!(!path.exists() || path.is_dir(), "{} is a file, and this needs a folder", path.display());
        // An empty path is the current folder.
        let absolute = std::path::absolute(Path::new(".").join(path)).with_context(cannot_write)?;
        let nearest = absolute.ancestors().find(|folder| folder.exists()).with_context(cannot_write)?;
        let scratch = Scratch::new_in(nearest).with_context(cannot_write)?;
        let mut folder = Self {
            path: if path == "" { ".".into() } else { path.into() },
            format,
            force,
            scratch,
            earlier: BTreeMap::new(),
            origin: String::new(),
            keeps_same_origin: false,
        };
        fs::create_dir(folder.staging()).with_context(cannot_write)?;
        for entry in folder.read_earlier()? {
            folder.earlier.entry(entry.name.clone()).or_default().push(entry);
        }
        Ok(folder)
    }

    /// Says which trace the files come from. An export of a part of it adds to earlier exports of the same trace.
    pub fn set_origin(&mut self, origin: &[u8], is_part: bool) {
        self.origin = format!("{:032x}", cltrace_proto::payload::hash(origin));
        self.keeps_same_origin = is_part;
    }

    /// Where the files are to be written.
    pub fn staging(&self) -> PathBuf {
        self.scratch.path().join("files")
    }

    /// Refuses before slow work what [`Self::finish`] would refuse after it, as far as the names are known.
    pub fn check_early(&self, names: &[&str]) -> Result<()> {
        for name in names {
            self.check(name)?;
        }
        for name in self.superseded() {
            self.check(name)?;
        }
        Ok(())
    }

    /// Puts the staged files in place, and removes those of an earlier export that this one does not have.
    pub fn finish(self) -> Result<()> {
        let cannot_write = || format!("cannot write {}", self.path.display());
        let names = files_in(&self.staging()).with_context(cannot_write)?;
        for name in &names {
            if !have_same_contents(&self.staging().join(name), &self.path.join(name)) {
                self.check(name)?;
            }
        }
        let mut stale = BTreeSet::new();
        for name in self.superseded() {
            if !names.contains(name) && self.path.join(name).is_file() {
                self.check(name).context("this export would remove a file of an earlier one")?;
                stale.insert(name.clone());
            }
        }
        if self.format.has_manifest() {
            self.install_listed(&names, &stale).with_context(cannot_write)
        } else {
            self.install_sealed(&names).with_context(cannot_write)
        }
    }

    fn read_earlier(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        if self.format.has_manifest() {
            match manifest::read(&self.path) {
                Ok(listed) => entries = listed,
                Err(_) if self.force.force => {}
                Err(error) => {
                    let path = self.path.join(manifest::NAME);
                    bail!("will not replace {}: {error}; --force replaces it", path.display());
                }
            }
        }
        if entries.iter().all(|entry| entry.format != self.format) {
            for name in release::files_in(&self.path, self.format) {
                let checksum = checksum::of_file(&self.path.join(&name))?;
                entries.push(Entry { name, checksum, format: self.format, origin: String::new() });
            }
        }
        Ok(entries)
    }

    /// The earlier files that this export replaces or removes.
    fn superseded(&self) -> impl Iterator<Item = &String> {
        let superseded = self.earlier.values().flatten().filter(|entry| self.supersedes(entry));
        superseded.map(|entry| &entry.name)
    }

    fn supersedes(&self, entry: &Entry) -> bool {
        let is_kept = self.keeps_same_origin && entry.origin == self.origin;
        self.format.has_manifest() && entry.format == self.format && !is_kept
    }

    fn check(&self, name: &str) -> Result<()> {
        existing::check_with(&self.path.join(name), Kind::Part, self.force, |path| {
            let Some(entries) = self.earlier.get(name) else { return existing::identify(path) };
            let checksum = checksum::of_file(path)?;
            let is_listed = entries.iter().any(|entry| entry.checksum == checksum);
            Ok(if is_listed { Existing::Unedited } else { Existing::Edited })
        })
    }

    fn install_sealed(&self, names: &BTreeSet<String>) -> Result<()> {
        for name in names {
            let mut file = File::options().read(true).write(true).open(self.staging().join(name))?;
            seal::add(&mut file, comment_for(self.format, name))?;
        }
        self.move_files(names)
    }

    fn install_listed(&self, names: &BTreeSet<String>, stale: &BTreeSet<String>) -> Result<()> {
        let mut new = Vec::new();
        for name in names {
            let checksum = checksum::of_file(&self.staging().join(name))?;
            new.push(Entry { name: name.clone(), checksum, format: self.format, origin: self.origin.clone() });
        }
        let mut during = new.clone();
        let mut after = new;
        for entry in self.earlier.values().flatten() {
            during.push(entry.clone());
            if !names.contains(&entry.name) && !self.supersedes(entry) {
                after.push(entry.clone());
            }
        }
        let staged_manifest = self.staging().join(manifest::NAME);
        manifest::write(&staged_manifest, &after)?;
        if !self.path.exists() {
            return self.move_files(names);
        }

        // While the files move, the manifest vouches for old and new, so a kill then does not make them look edited.
        let interim_manifest = self.scratch.path().join(manifest::NAME);
        manifest::write(&interim_manifest, &during)?;
        fs::rename(interim_manifest, self.path.join(manifest::NAME))?;
        self.move_files(names)?;
        for name in stale {
            let path = self.path.join(name);
            fs::remove_file(&path)?;
            if let Some(subfolder) = path.parent().filter(|parent| *parent != self.path) {
                // This fails, as it should, while other files are in it.
                fs::remove_dir(subfolder).ok();
            }
        }
        Ok(fs::rename(staged_manifest, self.path.join(manifest::NAME))?)
    }

    fn move_files(&self, names: &BTreeSet<String>) -> Result<()> {
        if !self.path.exists() {
            create_parent(&self.path)?;
            return Ok(fs::rename(self.staging(), &self.path)?);
        }
        for name in names {
            move_file(&self.staging().join(name), &self.path.join(name))?;
        }
        Ok(())
    }
}

fn move_file(staged: &Path, path: &Path) -> Result<()> {
    create_parent(path)?;
    if let Ok(old) = fs::symlink_metadata(path) {
        // A link stays a link, and a device a device.
        if !old.is_file() {
            return copy_file(staged, path);
        }
        fs::set_permissions(staged, old.permissions())?;
    }
    match fs::rename(staged, path) {
        // A subfolder is on another disk.
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => copy_file(staged, path),
        renamed => Ok(renamed?),
    }
}

/// `path` has been checked.
fn copy_file(staged: &Path, path: &Path) -> Result<()> {
    let output = Output::new(path, Kind::Part, Force { force: true })?;
    output.write(|out| io::copy(&mut File::open(staged)?, out).map(drop))?;
    Ok(())
}

fn create_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) => fs::create_dir_all(parent),
        None => Ok(()),
    }
}

fn have_same_contents(staged: &Path, path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    match (checksum::of_file(staged), checksum::of_file(path)) {
        (Ok(new), Ok(old)) => new == old,
        _ => false,
    }
}

fn comment_for(format: Format, name: &str) -> Comment {
    match format {
        Format::Oclgrind if name.ends_with(".sim") => seal::SIMULATION,
        Format::Oclgrind => seal::C,
        _ if name.ends_with(".1") => seal::ROFF,
        _ => seal::SHELL,
    }
}

/// The names of all files under a folder, with `/` between their parts.
fn files_in(folder: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(folder)?.to_str().context("a file's name is not UTF-8")?;
            names.insert(name.replace(std::path::MAIN_SEPARATOR, "/"));
        }
    }
    Ok(names)
}
