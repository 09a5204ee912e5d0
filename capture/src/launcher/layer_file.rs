//! Puts the layer's library where a loader can open it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cltrace_driver::registry::STAND_IN;

use super::Error;
use crate::{settings, system};

/// Names a prebuilt layer to use in place of the one that the binary carries.
pub const LAYER_VARIABLE: &str = "CLTRACE_LAYER";

/// Where root keeps the layer, since other users cannot enter root's home.
const ROOT_CACHE: &str = "/var/cache/cltrace";

/// A folder with the library and an `.icd` file that names it. It outlasts a capture, because a
/// daemon that the program left behind must still find its drivers through it.
pub struct Installed {
    pub folder: PathBuf,
    pub library: PathBuf,
}

/// This user's folder for cltrace: in the cache, or where the home cannot be written, among temporary files.
pub fn cache_folder() -> io::Result<PathBuf> {
    if let Some(cache) = dirs::cache_dir() {
        let folder = cache.join("cltrace");
        if prepare_cache(&folder).is_ok() {
            return Ok(folder);
        }
    }
    let folder = std::env::temp_dir().join(format!("cltrace-{}", system::user_tag()));
    match prepare_cache(&folder) {
        Ok(()) => Ok(folder),
        Err(error) => Err(io::Error::other(format!("{}: {error}", folder.display()))),
    }
}

/// Makes the folder, and checks that it can hold the layer.
fn prepare_cache(folder: &Path) -> io::Result<()> {
    system::private_folder(folder)?;
    tempfile::tempfile_in(folder)?;
    // Loaders cut their lists at a colon.
    if cfg!(unix) && folder.to_string_lossy().contains(':') {
        return Err(io::Error::other("its path has a colon"));
    }
    Ok(())
}

/// A program that gives up root must still be able to load the layer, or it would find no driver at all.
fn share_if_root(path: &Path, mode: u32) -> io::Result<()> {
    if system::is_root() { system::set_mode(path, mode) } else { Ok(()) }
}

/// Another cltrace may be doing the same, so the file appears whole or not at all.
fn place(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|metadata| metadata.len() == bytes.len() as u64) {
        return Ok(());
    }
    let mut file = tempfile::Builder::new()
        .make_in(path.parent().unwrap_or(path), |partial| std::fs::File::create_new(partial))?;
    file.write_all(bytes)?;
    share_if_root(file.path(), 0o644)?;
    file.persist(path)?;
    Ok(())
}

impl Installed {
    /// Unpacks `carried`, or the library that [`LAYER_VARIABLE`] names, and checks that it loads.
    pub fn new(carried: &[u8]) -> Result<Self, Error> {
        cltrace_driver::system::prepare_own_signals();
        let mut prebuilt = None;
        if let Some(path) = settings::path(LAYER_VARIABLE) {
            let unreadable = |error| Error::Layer(format!("{LAYER_VARIABLE} names {}: {error}", path.display()));
            prebuilt = Some(std::fs::read(&path).map_err(unreadable)?);
        }
        let bytes = prebuilt.as_deref().unwrap_or(carried);
        if system::is_root()
            && let Ok(installed) = Self::install(bytes, Path::new(ROOT_CACHE))
        {
            return Ok(installed);
        }
        let cache = cache_folder().map_err(|error| Error::Layer(error.to_string()))?;
        Self::install(bytes, &cache)
    }

    fn install(bytes: &[u8], cache: &Path) -> Result<Self, Error> {
        let unpacked = Self::unpack(bytes, cache);
        let installed = unpacked.map_err(|error| Error::Layer(format!("{}: {error}", cache.display())))?;
        // A loader that cannot open it would say nothing, and show the program no driver at all.
        // SAFETY: the layer runs nothing on being loaded.
        let loaded = unsafe { cltrace_driver::Driver::load(installed.library.as_os_str()) };
        match loaded.map(|library| library.export("clInitLayer")) {
            Ok(0) => Err(Error::Layer(format!("{} is not cltrace's layer", installed.library.display()))),
            Ok(_) => Ok(installed),
            Err(error) => Err(Error::Layer(error.to_string())),
        }
    }

    fn unpack(bytes: &[u8], cache: &Path) -> io::Result<Self> {
        use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
        let folder = cache.join(format!("{STAND_IN}-{:016x}", cltrace_proto::payload::hash(bytes) as u64));
        let library = folder.join(format!("{DLL_PREFIX}{STAND_IN}{DLL_SUFFIX}"));
        system::private_folder(cache)?;
        std::fs::create_dir_all(&folder)?;
        share_if_root(cache, 0o755)?;
        share_if_root(&folder, 0o755)?;
        place(&library, bytes)?;
        place(&folder.join("cltrace.icd"), library.as_os_str().as_encoded_bytes())?;
        Ok(Self { folder, library })
    }
}
