//! The collector process: it writes one trace for each process that opens a ring in its folder.
//!
//! It owns that folder, and stays until the last process that knows of it has ended, even where the
//! launcher was killed.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use cltrace_proto::file::{Effort, Writer};
use cltrace_proto::schema::Ending;
use cltrace_proto::schema::ending::How;
use cltrace_proto::spool::{Collector, Drain};
use cltrace_proto::text;
use cltrace_proto::window::{Plan, Recorder};

use super::protocol::{Notice, Output, Report, Written, receive, send};
use super::session_folder::SessionFolder;
use super::symbols::Symbols;
use super::trace_files::{self, TraceFiles};
use crate::settings::Scope;
use crate::system::{self, Request};

/// A recording takes two descriptors, and the collector needs some more for looking into folders.
const SPARE_DESCRIPTORS: usize = 6;
/// Checkpoints that took less time in all are not worth a word.
const NOTABLE_PAUSE: Duration = Duration::from_secs(1);

/// The pause between polls of the rings grows from the first of these to the second while nothing comes.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(4);

struct Recording {
    ring: Drain,
    collector: Collector,
    /// Its place among the traces.
    index: usize,
}

struct Session {
    started: Instant,
    folder: SessionFolder,
    output: Output,
    scope: Scope,
    /// The signal to start has come, which also holds for processes that begin later.
    was_told_to_start: bool,
    symbols: Symbols,
    /// For the user, about saved windows and checkpoints.
    remarks: Vec<String>,
    files: TraceFiles,
    recordings: Vec<Recording>,
    /// Rings that wait until another recording ends and gives its descriptors back.
    postponed: HashSet<PathBuf>,
    /// How many rings could not be opened.
    unopened: usize,
    traces: Vec<Written>,
    /// The launcher's own child, for as long as the launcher can still say how it ended.
    program: Option<u32>,
    program_has_started: bool,
    ended: Option<(u32, Ending)>,
    /// The traces whose recording stopped before their process ended, each with its process's id.
    stopped: Vec<(u32, usize)>,
}

/// Serves the launcher on standard input and output.
pub fn serve() {
    system::harden_collector();
    let Some((output, scope)) = receive::<(Output, Scope)>(&mut io::stdin().lock()) else { return };
    if scope.is_window() {
        system::note_requests();
    }
    let folder = match SessionFolder::make() {
        Ok(folder) => folder,
        Err(error) => return send(&mut io::stdout(), &Report::Failed(format!("no folder for shared memory: {error}"))),
    };
    let (sender, notices) = mpsc::channel();
    std::thread::spawn(move || {
        while let Some(notice) = receive::<Notice>(&mut io::stdin().lock()) {
            if sender.send(notice).is_err() {
                break;
            }
        }
    });
    let mut session = Session {
        started: Instant::now(),
        folder,
        files: TraceFiles::new(&output),
        output,
        scope,
        was_told_to_start: false,
        symbols: Symbols::default(),
        remarks: Vec::new(),
        recordings: Vec::new(),
        postponed: HashSet::new(),
        unopened: 0,
        traces: Vec::new(),
        program: None,
        program_has_started: false,
        ended: None,
        stopped: Vec::new(),
    };
    let guests = session.folder.guests().map(Into::into);
    send(&mut io::stdout(), &Report::Ready { folder: session.folder.path().into(), guests });
    session.folder.remove_stale_neighbours();

    let was_told_to_stop = !session.follow_program(&notices);
    let mut lingering = !was_told_to_stop && session.is_needed();
    session.append_later_ending().ok();
    // A program that could not even be started leaves earlier traces as they are.
    let has_run = was_told_to_stop || session.program_has_started;
    let mut remarks = if has_run { session.files.set_aside_earlier_traces() } else { Vec::new() };
    remarks.append(&mut session.remarks);
    let unrecorded = session.unopened + session.folder.count_unrecorded();
    let done = Report::Done { traces: session.traces.clone(), lingering, unrecorded, remarks };
    if !lingering {
        drop(session);
        return send(&mut io::stdout(), &done);
    }
    send(&mut io::stdout(), &done);
    while lingering {
        let since = Instant::now();
        let mut pause = SHORTEST_PAUSE;
        while since.elapsed() < Duration::from_millis(100) {
            std::thread::sleep(session.step(&mut pause));
        }
        lingering = session.is_needed();
    }
}

impl Session {
    /// Collects until the launcher has nothing more to say. False where it has said to stop.
    fn follow_program(&mut self, notices: &mpsc::Receiver<Notice>) -> bool {
        let mut pause = SHORTEST_PAUSE;
        let mut wait = Duration::ZERO;
        loop {
            match notices.recv_timeout(wait) {
                Ok(Notice::Started(id)) => {
                    self.program = Some(id);
                    self.program_has_started = true;
                }
                Ok(Notice::Ended { code, signal }) => {
                    let how = if signal.is_some() { How::Signalled } else { How::Exited };
                    let ending =
                        Ending { how: how.into(), code: signal.or(code).unwrap_or(0).into(), ..Ending::default() };
                    self.ended = self.program.take().map(|id| (id, ending));
                }
                Ok(Notice::Stop) => {
                    self.stop_all();
                    return false;
                }
                Err(RecvTimeoutError::Timeout) => wait = self.step(&mut pause),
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
        let is_known =
            system::any_process_has(self.folder.path().as_os_str().as_encoded_bytes(), self.started.elapsed());
        let since = Instant::now();
        let mut pause = SHORTEST_PAUSE;
        self.step(&mut pause);
        // A process that has just ended may still be letting go of its memory, and with it of its ring.
        while !is_known && self.is_recording() && since.elapsed() < Duration::from_secs(2) {
            std::thread::sleep(self.step(&mut pause));
        }
        is_known || self.is_recording()
    }

    fn is_recording(&self) -> bool {
        !self.recordings.is_empty() || !self.postponed.is_empty()
    }

    /// Begins a recording for each new ring, as far as there are descriptors for them.
    fn accept_rings(&mut self) {
        let was_postponed = std::mem::take(&mut self.postponed);
        let mut has_room = true;
        for path in self.folder.new_rings() {
            has_room = has_room && (self.recordings.is_empty() || self.folder.can_open(SPARE_DESCRIPTORS));
            if !has_room {
                if was_postponed.contains(&path) || Drain::postpone(&path).is_ok() {
                    self.postponed.insert(path);
                }
                continue;
            }
            match Drain::open(&path) {
                Ok(ring) => self.begin(ring),
                Err(_) => {
                    // Its process must not wait for room that will never come.
                    Drain::postpone(&path).ok();
                    if std::fs::remove_file(&path).is_ok() {
                        self.unopened += 1;
                    }
                }
            }
        }
    }

    /// Takes what has come, and returns how long to wait for more.
    fn step(&mut self, pause: &mut Duration) -> Duration {
        self.accept_rings();
        self.was_told_to_start |= system::take_request(Request::Start);
        let is_to_save = system::take_request(Request::Save);
        if is_to_save && self.recordings.is_empty() {
            self.remarks.push("no copy was saved, since no process was being recorded".into());
        }
        let mut taken = 0;
        let all = std::mem::take(&mut self.recordings);
        let ids: Vec<u32> = all.iter().map(|recording| recording.ring.process_id).collect();
        for (position, mut recording) in all.into_iter().enumerate() {
            // The kernel may drop a lock a moment after its process has been waited for.
            let has_ended = self.ended.as_ref().is_some_and(|(id, _)| *id == recording.ring.process_id);
            let is_over = has_ended || recording.ring.is_abandoned();
            let has_given_up = recording.ring.has_given_up();
            match self.poll(&mut recording) {
                Ok(bytes) => taken += bytes,
                Err(error) => {
                    self.stop(recording, &error.to_string());
                    continue;
                }
            }
            if has_given_up {
                self.stop(recording, "the collector did not get to this process; it may lack descriptors (ulimit -n)");
                continue;
            }
            if is_to_save {
                self.save(&mut recording);
            }
            let was_replaced = ids[position + 1..].contains(&recording.ring.process_id);
            let ending = if is_over { self.ending_of(&recording, was_replaced) } else { None };
            match ending {
                Some(ending) => self.finish(recording, ending),
                None => self.recordings.push(recording),
            }
        }
        // Small batches are left to grow: reading just behind the writer would take its cache lines away.
        *pause = if taken >= 256 << 10 {
            SHORTEST_PAUSE
        } else if taken > 0 {
            (*pause * 2).min(LONGEST_PAUSE / 4)
        } else {
            (*pause * 2).min(LONGEST_PAUSE)
        };
        if taken >= 1 << 20 { Duration::ZERO } else { *pause }
    }

    fn poll(&mut self, Recording { ring, collector, .. }: &mut Recording) -> io::Result<u64> {
        let taken = collector.poll(ring)?;
        collector.name_places(|place| self.symbols.name(place))?;
        if self.was_told_to_start {
            collector.start_recording(ring);
        }
        Ok(taken)
    }

    fn save(&mut self, recording: &mut Recording) {
        let trace = Path::new(&self.traces[recording.index].path);
        if recording.collector.recorder().is_none_or(Recorder::is_waiting) {
            self.remarks.push(format!("{} was not saved, since recording had not started", trace.display()));
            return;
        }
        self.remarks.push(match trace_files::save_beside(trace, |copy| recording.collector.save(copy)) {
            Ok(saved) => format!("saved {}", saved.display()),
            Err(error) => format!("warning: cannot save a copy of {}: {error}", trace.display()),
        });
    }

    /// How a recording whose ring is abandoned has ended; `None` while the launcher has yet to say.
    /// `was_replaced` says that a later ring has the same process id, as happens after `exec`.
    fn ending_of(&self, recording: &Recording, was_replaced: bool) -> Option<Ending> {
        let ending = |how: How, reason: &str| Ending { how: how.into(), reason: reason.into(), ..Ending::default() };
        let id = recording.ring.process_id;
        if was_replaced {
            return Some(ending(How::Exited, "it started another program in its place"));
        }
        if let Some((program, known)) = &self.ended
            && *program == id
        {
            return Some(known.clone());
        }
        if self.program == Some(id) {
            return None;
        }
        if recording.collector.saw_exit() {
            return Some(ending(How::Exited, "its exit status is not known"));
        }
        Some(ending(How::Unknown, ""))
    }

    fn begin(&mut self, ring: Drain) {
        let (path, file) = self.files.create_next();
        let index = self.traces.len();
        // The launcher reads these only at the end, so they must not fill the pipe.
        if index < 16 {
            send(&mut io::stdout(), &Report::Began(path.clone().into()));
        }
        let problem = file.as_ref().err().map(ToString::to_string);
        self.traces.push(Written { path: path.clone().into(), running: problem.is_none(), problem });
        let Ok(file) = file else { return ring.refuse() };
        let effort = if self.output.small { Effort::Small } else { Effort::Quick };
        let mut collector = if self.scope.is_window() {
            // A link is followed, since the file will be replaced.
            let plan = Plan::new(path.canonicalize().unwrap_or(path), effort, system::claim);
            let plan = plan.keep_last(self.scope.keep_last).start_late(self.scope.starts_late());
            self.files.close_first();
            Collector::of_window(Recorder::new(file, plan))
        } else {
            Collector::new(Writer::headless(file, effort))
        };
        collector = collector.with_named_places();
        if let Some(size) = self.output.max_size {
            collector = collector.with_max_size(size);
        }
        self.recordings.push(Recording { ring, collector, index });
    }

    fn stop_all(&mut self) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            self.step(&mut pause);
            for recording in std::mem::take(&mut self.recordings) {
                self.stop(recording, "cltrace was interrupted");
            }
            if self.postponed.is_empty() {
                return;
            }
        }
    }

    /// Adds how the program ended to its trace, if the recording stopped before that.
    fn append_later_ending(&self) -> io::Result<()> {
        let Some((program, ending)) = &self.ended else { return Ok(()) };
        let Some(&(_, index)) = self.stopped.iter().rfind(|(id, _)| id == program) else { return Ok(()) };
        let written = &self.traces[index];
        if written.problem.is_some() || !std::fs::metadata(&written.path)?.is_file() {
            return Ok(());
        }
        Writer::append_later_ending(File::options().append(true).open(&written.path)?, ending.clone())
    }

    /// Ends a recording whose process runs on.
    fn stop(&mut self, recording: Recording, reason: &str) {
        recording.ring.refuse();
        let index = recording.index;
        self.stopped.push((recording.ring.process_id, index));
        self.finish(recording, Ending { how: How::Stopped.into(), reason: reason.into(), ..Ending::default() });
        if let Some(problem) = &mut self.traces[index].problem {
            *problem = reason.into();
        }
    }

    fn finish(&mut self, recording: Recording, ending: Ending) {
        let (count, pause) = recording.collector.recorder().map(Recorder::checkpoint_cost).unwrap_or_default();
        if count > 1 && pause >= NOTABLE_PAUSE {
            let count = text::count(count, "checkpoint");
            let seconds = pause.as_secs_f64();
            self.remarks
                .push(format!("{count} held the program up for {seconds:.1} s; a larger --keep-last makes them rarer"));
        }
        let written = &mut self.traces[recording.index];
        written.problem = recording.collector.finish(ending).err().map(|error| error.to_string());
        written.running = false;
    }
}
