//! The folder in shared memory in which recorded processes leave their rings for the collector.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cltrace_proto::spool::{Drain, Presence};

use crate::{settings, system};

const PREFIX: &str = "cltrace-session-";

/// Dropping it removes the folder.
pub struct SessionFolder {
    folder: tempfile::TempDir,
    guests: Option<PathBuf>,
    _presence: Presence,
}

impl SessionFolder {
    pub fn make() -> io::Result<Self> {
        let mut made = Err(io::ErrorKind::NotFound.into());
        for parent in system::shared_memory_folders() {
            made = Self::make_in(&parent);
            if made.is_ok() {
                break;
            }
        }
        made
    }

    fn make_in(parent: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        cltrace_driver::system::close_to_others(folder.path())?;
        let presence = Presence::announce(folder.path())?;
        let guests = if system::is_root() { Some(make_guest_folder(folder.path())?) } else { None };
        Ok(Self { folder, guests, _presence: presence })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The folder for processes that have given up root.
    pub fn guests(&self) -> Option<&Path> {
        self.guests.as_deref()
    }

    fn ring_folders(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(self.path()).chain(self.guests())
    }

    /// The rings that have not been opened yet, oldest first.
    pub fn new_rings(&self) -> Vec<PathBuf> {
        let mut rings: Vec<_> =
            self.ring_folders().flat_map(|folder| Drain::list(folder).unwrap_or_default()).collect();
        rings.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
        rings
    }

    /// Whether this process can have that many more files open.
    pub fn can_open(&self, count: usize) -> bool {
        let opened: Vec<_> = (0..count).map(|_| self.path().read_dir()).collect();
        opened.iter().all(Result::is_ok)
    }

    /// How many processes have said that they could not make a ring.
    pub fn count_unrecorded(&self) -> usize {
        let entries = self.ring_folders().flat_map(Path::read_dir).flatten().flatten();
        entries.filter(|entry| entry.path().extension() == Some(settings::UNRECORDED.as_ref())).count()
    }

    /// Removes the folders of other sessions, which stay behind where launcher and collector were both killed.
    pub fn remove_stale_neighbours(&self) {
        let Some(Ok(neighbours)) = self.path().parent().map(Path::read_dir) else { return };
        for entry in neighbours.flatten() {
            if !entry.file_name().to_string_lossy().starts_with(PREFIX) {
                continue;
            }
            let age =
                entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(Duration::from_secs(5)) && !Presence::is_in(&entry.path()) {
                std::fs::remove_dir_all(entry.path()).ok();
            }
        }
    }
}

/// Any user may add a file to this folder, but only the program's own processes know its name: they have
/// it in a variable, and others can pass through the session's folder without being able to list it.
fn make_guest_folder(session: &Path) -> io::Result<PathBuf> {
    let guests = tempfile::Builder::new().prefix("guests-").rand_bytes(24).tempdir_in(session)?.keep();
    system::set_mode(&guests, 0o1733)?;
    system::set_mode(session, 0o711)?;
    Ok(guests)
}
