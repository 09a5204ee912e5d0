//! The code that runs inside the recorded program.
//!
//! It starts no thread, sets no signal handler, never waits for the device (snapshots and checkpoints aside),
//! and holds no lock across a driver call. Its state is never dropped: programs call OpenCL from
//! destructors. `ways_in` puts the `shims` before a driver, and each shim hands its call to `record`.
//!
//! Whatever makes a system call does so under a `ThreadGuard`, so that the thread is never cancelled in here.

mod arguments;
mod callbacks;
mod checkpoints;
mod declarations;
mod drivers;
mod extensions;
mod facts;
mod includes;
mod memory;
mod objects;
mod outputs;
mod recipes;
mod record;
#[doc(hidden)]
pub mod shims;
mod snapshots;
mod stacks;
mod thread;
mod updates;
#[doc(hidden)]
pub mod ways_in;

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cltrace_driver::{Object, Target, registry};
use cltrace_proto::schema::{Contents, Header, Payload, Remark, Trace};
use cltrace_proto::spool::Spool;
use cltrace_proto::system::ThreadGuard;

use crate::settings::{self, Scope, Settings};
use crate::system;

struct Layer {
    spool: Spool,
    settings: Settings,
    /// Each call must take the general path.
    has_no_fast_path: bool,
    checkpoints: Option<checkpoints::Checkpoints>,
    stacks: Option<stacks::Stacks>,
    /// Where both locks are needed, `memory` is taken before `objects`.
    memory: Mutex<memory::MemoryTracker>,
    objects: Mutex<objects::Objects>,
    memory_flags: memory::TrackerFlags,
    remarks: Mutex<Vec<String>>,
}

static LAYER: OnceLock<Option<Layer>> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

/// A panic elsewhere has already stopped the recording, so a poisoned lock is of no concern.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For what cannot go into a trace.
fn warn(message: &str) {
    let _guard = ThreadGuard::begin();
    let line = format!("cltrace: {message}\n");
    system::write_without_signals(|| io::stderr().write_all(line.as_bytes())).ok();
}

/// The variables that configure OpenCL, each as `NAME=value`, as they would be without capture.
fn opencl_variables() -> Vec<Vec<u8>> {
    let mut variables = Vec::new();
    for (name, _) in std::env::vars_os() {
        if let Some(name) = name.to_str()
            && registry::configures_opencl(name)
            && let Some(value) = registry::own_value(name)
        {
            variables.push([name.as_bytes(), b"=", value.as_encoded_bytes()].concat());
        }
    }
    variables
}

impl Layer {
    /// Starts recording, if this process is to be recorded.
    fn start() -> Option<&'static Self> {
        let _guard = ThreadGuard::begin();
        let open = || match Self::open_spool()? {
            Ok(spool) => Some(Self::new(spool)),
            Err(error) => {
                warn(&format!("process {} runs on unrecorded: {error}", std::process::id()));
                None
            }
        };
        LAYER.get_or_init(open).as_ref()
    }

    /// The layer, while it records.
    #[inline(always)]
    fn active() -> Option<&'static Self> {
        let layer = LAYER.get()?.as_ref()?;
        if layer.spool.is_open() {
            return Some(layer);
        }
        if FORKED.load(Ordering::Relaxed) {
            Self::warn_of_fork();
        }
        None
    }

    #[cold]
    fn warn_of_fork() {
        if FORKED.swap(false, Ordering::Relaxed) {
            warn(&format!(
                "process {} uses OpenCL that it inherited through fork; that is not recorded",
                std::process::id()
            ));
        }
    }

    fn open_spool() -> Option<io::Result<Spool>> {
        let explain = |what: &str, folder: &Path, error: io::Error| {
            io::Error::other(format!("cannot make {what} in {}: {error}", folder.display()))
        };
        if let Some(folder) = settings::path(settings::SESSION) {
            return Some(Self::open_ring(&folder).map_err(|error| explain("shared memory", &folder, error)));
        }
        let folder = settings::spool()?;
        let name = |attempt| folder.join(format!("{}-{}-{attempt}.clspool", Self::command(), std::process::id()));
        let path = (1..).map(name).find(|path| !path.exists())?;
        let spool = std::fs::File::create_new(path).and_then(Spool::in_file);
        Some(spool.map_err(|error| explain("a spool file", &folder, error)))
    }

    fn open_ring(session: &Path) -> io::Result<Spool> {
        let mut ring_folder = session.to_owned();
        let mut opened = Spool::in_folder(session);
        let is_denied = opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        if is_denied && let Some(guests) = settings::path(settings::GUESTS) {
            opened = Spool::as_guest(session, &guests);
            ring_folder = guests;
        }
        if opened.is_err() {
            // Making a folder needs no descriptor, and no limit on file sizes prevents it.
            std::fs::create_dir(ring_folder.join(format!("{}.{}", std::process::id(), settings::UNRECORDED))).ok();
        }
        opened
    }

    fn command() -> String {
        let program = std::env::args_os().next().map(Into::into).or_else(|| std::env::current_exe().ok());
        program.unwrap_or_default().file_name().unwrap_or_default().to_string_lossy().into()
    }

    fn new(spool: Spool) -> Self {
        let settings = Settings::from_environment();
        let header = Header {
            environment: opencl_variables(),
            snapshots: settings.snapshots,
            contents: settings.contents.into(),
            ..Header::new(Self::command().as_bytes())
        };
        spool.meta(&Trace { header: vec![header], ..Trace::default() });
        system::on_fork_and_exit(Self::forked, Self::exiting);
        let scope = Scope::from_environment();
        Self {
            spool,
            settings,
            has_no_fast_path: settings.sync || scope != Scope::default(),
            checkpoints: if scope.is_window() { Some(checkpoints::Checkpoints::new(scope)) } else { None },
            stacks: if scope.stacks { Some(stacks::Stacks::default()) } else { None },
            memory: Mutex::default(),
            objects: Mutex::default(),
            memory_flags: memory::TrackerFlags::default(),
            remarks: Mutex::default(),
        }
    }

    /// The child has the parent's locks, but not its threads or its ring.
    extern "C" fn forked() {
        if let Some(Some(layer)) = LAYER.get()
            && layer.spool.is_open()
        {
            layer.spool.close();
            FORKED.store(true, Ordering::Relaxed);
        }
    }

    extern "C" fn exiting() {
        // A signal handler may call exit while this thread holds the spool.
        if let Some(Some(layer)) = LAYER.get()
            && !thread::current().is_inside()
        {
            layer.spool.exiting();
        }
    }

    /// Records a remark, once.
    fn remark(&self, text: String, incomplete: bool) {
        let mut made = lock(&self.remarks);
        if made.len() < 256 && !made.contains(&text) {
            made.push(text.clone());
            self.spool.meta(&Trace { remarks: vec![Remark { text, incomplete }], ..Trace::default() });
        }
    }

    /// Whether recording has yet to start. Calls go to the collector all the same, since it must know the objects.
    fn is_waiting(&self) -> bool {
        self.checkpoints.as_ref().is_some_and(checkpoints::Checkpoints::is_waiting)
    }

    fn takes_contents(&self) -> bool {
        self.settings.contents != Contents::None && !self.is_waiting()
    }

    /// Records contents as far as the settings say. A result is what the program gets back.
    fn payload<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>, is_result: bool) -> Payload {
        if !self.takes_contents() {
            let size = pieces.into_iter().map(|piece| piece.len() as u64).sum();
            return Payload { size, ..Payload::default() };
        }
        let keeps_bytes = !is_result || self.settings.contents == Contents::All;
        self.spool.payload(pieces, |_, _| keeps_bytes)
    }

    /// Records all that an object holds.
    ///
    /// # Safety
    /// The target is alive, and belongs to the queue's context.
    unsafe fn read_payload(&self, queue: Object<'_>, target: &Target, is_result: bool) -> Result<Payload, i32> {
        let mut payload = Payload::default();
        // SAFETY: the caller's promise.
        unsafe { queue.read_in_pieces(target, |piece| payload.append(&self.payload([piece], is_result))) }?;
        Ok(payload)
    }

    /// Runs a step of the recording. Should it panic, recording ends and the program goes on.
    #[inline]
    fn guarded<T>(&self, step: impl FnOnce() -> T) -> Option<T> {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(step));
        if result.is_err() {
            self.remark("recording stopped at a bug in cltrace".into(), true);
            self.spool.close();
        }
        result.ok()
    }
}
