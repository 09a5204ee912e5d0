//! The collector process: it writes one trace for each process that opens a ring in its folder.
//!
//! It owns that folder, and stays until the last process that knows of it has ended, even where the
//! launcher was killed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use cltrace_proto::file::{Effort, Writer};
use cltrace_proto::schema::Ending;
use cltrace_proto::schema::ending::How;
use cltrace_proto::spool::{Collector, Drain, Presence};

use super::protocol::{Notice, Output, Report, Written, receive, send};
use crate::system;

const FOLDER_PREFIX: &str = "cltrace-session-";

/// The naps between looks at the rings grow from the first to the second while nothing comes.
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(4);

struct Recording {
    ring: Drain,
    collector: Collector,
    /// Its place among the traces.
    index: usize,
}

struct Session {
    started: Instant,
    folder: PathBuf,
    output: Output,
    recordings: Vec<Recording>,
    traces: Vec<Written>,
    /// The launcher's own child, for as long as the launcher can still say how it ended.
    program: Option<u32>,
    ended: Option<(u32, Ending)>,
}

/// Serves the launcher on standard input and output.
pub fn serve() {
    system::harden_collector();
    let Some(output) = receive::<Output>(&mut io::stdin().lock()) else { return };
    let (folder, _presence) = match make_folder() {
        Ok(made) => made,
        Err(error) => return send(&mut io::stdout(), &Report::Failed(format!("no folder for shared memory: {error}"))),
    };
    send(&mut io::stdout(), &Report::Ready(folder.path().into()));
    remove_stale_folders(folder.path());
    let (sender, notices) = mpsc::channel();
    std::thread::spawn(move || {
        while receive::<Notice>(&mut io::stdin().lock()).is_some_and(|notice| sender.send(notice).is_ok()) {}
    });

    let path = folder.path().into();
    let mut session = Session {
        started: Instant::now(),
        folder: path,
        output,
        recordings: Vec::new(),
        traces: Vec::new(),
        program: None,
        ended: None,
    };
    let mut lingering = session.follow_program(&notices) && session.is_needed();
    let traces = session.traces.clone();
    if !lingering {
        drop(folder);
        return send(&mut io::stdout(), &Report::Done { traces, lingering });
    }
    send(&mut io::stdout(), &Report::Done { traces, lingering });
    while lingering {
        let (since, mut nap) = (Instant::now(), SHORTEST_NAP);
        while since.elapsed() < Duration::from_millis(100) {
            std::thread::sleep(session.step(&mut nap));
        }
        lingering = session.is_needed();
    }
}

fn make_folder() -> io::Result<(tempfile::TempDir, Presence)> {
    let make = |parent: &PathBuf| {
        let folder = tempfile::Builder::new().prefix(FOLDER_PREFIX).tempdir_in(parent)?;
        cltrace_driver::system::close_to_others(folder.path())?;
        let presence = Presence::announce(folder.path())?;
        Ok((folder, presence))
    };
    let none = Err(io::ErrorKind::NotFound.into());
    system::shared_memory_folders().iter().fold(none, |made, parent| made.or_else(|_| make(parent)))
}

/// Folders stay behind only where launcher and collector were both killed.
fn remove_stale_folders(own: &Path) {
    let neighbours = own.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
    for entry in neighbours.filter(|entry| entry.file_name().to_string_lossy().starts_with(FOLDER_PREFIX)) {
        let age = entry.metadata().and_then(|about| about.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(Duration::from_secs(5)) && !Presence::is_in(&entry.path()) {
            std::fs::remove_dir_all(entry.path()).ok();
        }
    }
}

impl Session {
    /// Collects until the launcher has nothing more to say. False where it has said to stop.
    fn follow_program(&mut self, notices: &mpsc::Receiver<Notice>) -> bool {
        let (mut nap, mut wait) = (SHORTEST_NAP, Duration::ZERO);
        loop {
            match notices.recv_timeout(wait) {
                Ok(Notice::Started(id)) => self.program = Some(id),
                Ok(Notice::Ended { code, signal }) => {
                    let how = if signal.is_some() { How::Signalled } else { How::Exited };
                    let ending =
                        Ending { how: how.into(), code: signal.or(code).unwrap_or(0).into(), ..Ending::default() };
                    self.ended = self.program.take().map(|id| (id, ending));
                }
                Ok(Notice::Stop) => {
                    self.step(&mut nap);
                    std::mem::take(&mut self.recordings)
                        .into_iter()
                        .for_each(|r| self.stop(r, "cltrace was interrupted"));
                    return false;
                }
                Err(RecvTimeoutError::Timeout) => wait = self.step(&mut nap),
                Err(RecvTimeoutError::Disconnected) => {
                    self.program = None;
                    return true;
                }
            }
        }
    }

    /// Whether a process records, or may yet start to.
    fn is_needed(&mut self) -> bool {
        // In this order: a process that has gone by the first look has left its ring for the second.
        let is_known = system::any_process_has(self.folder.as_os_str().as_encoded_bytes(), self.started.elapsed());
        let (since, mut nap) = (Instant::now(), SHORTEST_NAP);
        self.step(&mut nap);
        // A process that has just ended may still be letting go of its memory, and with it of its ring.
        while !is_known && !self.recordings.is_empty() && since.elapsed() < Duration::from_secs(2) {
            std::thread::sleep(self.step(&mut nap));
        }
        is_known || !self.recordings.is_empty()
    }

    /// Takes what has come, and returns how long to wait for more.
    fn step(&mut self, nap: &mut Duration) -> Duration {
        for ring in Drain::accept(&self.folder).unwrap_or_default() {
            self.begin(ring);
        }
        let (mut taken, all) = (0, std::mem::take(&mut self.recordings));
        let ids: Vec<u32> = all.iter().map(|recording| recording.ring.process_id).collect();
        for (position, mut recording) in all.into_iter().enumerate() {
            // The kernel may drop a lock a moment after its process has been waited for.
            let has_ended = self.ended.as_ref().is_some_and(|(id, _)| *id == recording.ring.process_id);
            let is_over = has_ended || recording.ring.is_abandoned();
            match recording.collector.poll(&mut recording.ring) {
                Ok(bytes) => taken += bytes,
                Err(error) => {
                    self.stop(recording, &error.to_string());
                    continue;
                }
            }
            let id = recording.ring.process_id;
            let of = |how: How, reason: &str| Ending { how: how.into(), reason: reason.into(), ..Ending::default() };
            let ending = match &self.ended {
                _ if !is_over => None,
                _ if ids[position + 1..].contains(&id) => {
                    Some(of(How::Exited, "it started another program in its place"))
                }
                Some((program, ending)) if *program == id => Some(ending.clone()),
                _ if self.program == Some(id) => None,
                _ if recording.collector.saw_exit() => Some(of(How::Exited, "its exit status is not known")),
                _ => Some(of(How::Unknown, "")),
            };
            match ending {
                Some(ending) => self.finish(recording, ending),
                None => self.recordings.push(recording),
            }
        }
        // Small batches are left to grow: reading just behind the writer would take its cache lines away.
        *nap = if taken >= 256 << 10 {
            SHORTEST_NAP
        } else {
            (*nap * 2).min(if taken > 0 { LONGEST_NAP / 4 } else { LONGEST_NAP })
        };
        if taken >= 1 << 20 { Duration::ZERO } else { *nap }
    }

    fn begin(&mut self, ring: Drain) {
        let (path, file) = self.create_file();
        let index = self.traces.len();
        // The launcher reads these only at the end, so they must not fill the pipe.
        if index < 16 {
            send(&mut io::stdout(), &Report::Began(path.clone().into()));
        }
        let problem = file.as_ref().err().map(ToString::to_string);
        self.traces.push(Written { path: path.into(), running: problem.is_none(), problem });
        let Ok(file) = file else { return ring.refuse() };
        let collector =
            Collector::new(Writer::headless(file, if self.output.small { Effort::Small } else { Effort::Quick }));
        let collector = match self.output.max_size {
            Some(size) => collector.with_max_size(size),
            None => collector,
        };
        self.recordings.push(Recording { ring, collector, index });
    }

    /// `app.cltrace`, then `app.2.cltrace` for the next process; `app-2.cltrace` for the next run.
    fn create_file(&self) -> (PathBuf, io::Result<File>) {
        let (first, suffix) = match self.traces.first() {
            Some(first) => (Path::new(&first.path), format!(".{}", self.traces.len() + 1)),
            None => (Path::new(&self.output.path), String::new()),
        };
        let mut run = 1;
        loop {
            let mut name = first.file_stem().unwrap_or_default().to_owned();
            name.push(if run == 1 { suffix.clone() } else { format!("{suffix}-{run}") });
            name.extend(first.extension().into_iter().flat_map(|ending| [".".as_ref(), ending]));
            let path = first.with_file_name(name);
            match if self.output.overwrite { File::create(&path) } else { File::create_new(&path) } {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => run += 1,
                file => return (path, file),
            }
        }
    }

    /// Ends a recording whose process runs on.
    fn stop(&mut self, recording: Recording, reason: &str) {
        recording.ring.refuse();
        let index = recording.index;
        self.finish(recording, Ending { how: How::Stopped.into(), reason: reason.into(), ..Ending::default() });
        if let Some(problem) = &mut self.traces[index].problem {
            *problem = reason.into();
        }
    }

    fn finish(&mut self, recording: Recording, ending: Ending) {
        let written = &mut self.traces[recording.index];
        written.problem = recording.collector.finish(ending).err().map(|error| error.to_string());
        written.running = false;
    }
}
