//! Kills, full disks and the like lose nothing, leave nothing behind, and never stop the program.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Param};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::harness::*;

/// A capture, in a process group of its own, whose program has said that it is under way.
pub struct Running {
    pub cltrace: Child,
    program: i32,
}

pub fn start(desk: &Desk, driver: &str, options: &[&str], program: &str, argument: &str) -> Running {
    let mut command = desk.command(driver, CLTRACE);
    command.args(["capture", "-o", "app.cltrace"]).args(options).arg("--").arg(sample(program)).arg(argument);
    let mut cltrace =
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(cltrace.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    Running { cltrace, program: line.trim().strip_prefix("waiting ").expect(&line).parse().unwrap() }
}

impl Running {
    fn group(&self) -> i32 {
        -(self.cltrace.id() as i32)
    }

    pub fn collector(&self) -> i32 {
        children(self.cltrace.id()).into_iter().find(|&child| child != self.program).unwrap()
    }

    fn session_folder(&self) -> String {
        let variables = std::fs::read_to_string(format!("/proc/{}/environ", self.program)).unwrap();
        variables.split('\0').find_map(|variable| variable.strip_prefix("CLTRACE_SESSION=")).unwrap().into()
    }

    pub fn ended(self) -> Ran {
        self.cltrace.wait_with_output().unwrap().into()
    }
}

pub fn children(parent: u32) -> Vec<i32> {
    let threads = std::fs::read_dir(format!("/proc/{parent}/task")).unwrap().flatten();
    let lists: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

pub fn kill(target: i32, signal: i32) {
    // SAFETY: a signal to a process that this test started.
    assert_eq!(unsafe { libc::kill(target, signal) }, 0);
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never came about");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn is_gone(process: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |stat| stat.contains(") Z"))
}

fn last_call(desk: &Desk) -> Option<Api> {
    Some(Trace::open(&desk.path("app.cltrace")).ok()?.calls().last()?.api())
}

fn in_flight(desk: &Desk) -> Vec<String> {
    let info = desk.cltrace("info app.cltrace --json").json();
    assert_eq!(info["complete"], false);
    info["in_flight"].as_array().unwrap().iter().map(|call| call["function"].as_str().unwrap().into()).collect()
}

#[test]
fn a_crash_leaves_its_call_in_flight() {
    let desk = Desk::new();
    desk.capture("oclgrind", "", sample("hazards/life"), &["segfault_in_driver"])
        .exits(128 + libc::SIGSEGV)
        .says("during call");
    assert_eq!(in_flight(&desk), ["clEnqueueReadBuffer"]);
    desk.capture("intel", "", sample("hazards/life"), &["aborts"]).exits(128 + libc::SIGABRT);
    assert_eq!((in_flight(&desk), last_call(&desk)), (vec![], Some(Api::clEnqueueReadBuffer)));
}

#[test]
fn a_signal_to_the_program_its_group_or_cltrace_leaves_the_wait_in_flight() {
    for (whom, signal) in
        [("program", libc::SIGKILL), ("group", libc::SIGKILL), ("group", libc::SIGINT), ("cltrace", libc::SIGTERM)]
    {
        let desk = Desk::new();
        let running = start(&desk, "intel", &[], "hazards/life", "waits_for_ever");
        let collector = running.collector();
        let folder = running.session_folder();
        eventually(|| last_call(&desk) == Some(Api::clWaitForEvents));
        kill(
            match whom {
                "program" => running.program,
                "group" => running.group(),
                _ => -running.group(),
            },
            signal,
        );
        running.ended().exits(128 + signal);
        eventually(|| is_gone(collector));
        assert_eq!(in_flight(&desk), ["clWaitForEvents"], "{whom} {signal}");
        assert!(!Path::new(&folder).exists());
    }
}

/// Returns how many calls the program had counted. Every other four runs keep only the end.
fn kill_and_count(run: usize, moment: Duration) -> u64 {
    let desk = Desk::new();
    let keeps_last = run / 4 % 2 == 1;
    let options: &[&str] = if keeps_last { &["--keep-last", "256KiB"] } else { &[] };
    let running = start(&desk, ["pocl", "intel"][run / 2 % 2], options, "hazards/counted_calls", "counts");
    let collector = running.collector();
    if keeps_last {
        eventually(|| Trace::open(&desk.path("app.cltrace")).is_ok_and(|trace| !trace.remarks().is_empty()));
    }
    std::thread::sleep(moment);
    kill(if run.is_multiple_of(2) { running.program } else { running.group() }, libc::SIGKILL);
    running.ended();
    eventually(|| is_gone(collector));

    let trace = Trace::open(&desk.path("app.cltrace")).unwrap();
    let mut recovered = [0; 4];
    let mut returned = [0; 4];
    for call in trace.calls().filter(|call| call.api() == Api::clSetKernelArg && call.int(Param::index) == 1) {
        let tagged = u32::from_le_bytes(call.get(Param::value).bytes().try_into().unwrap());
        let thread = tagged as usize % 4;
        let number = u64::from(tagged / 4);
        // A window opens by setting each argument as it was.
        let opens_window = keeps_last && recovered[thread] == 0;
        assert!(opens_window || number == recovered[thread] + 1, "run {run} has a gap");
        recovered[thread] = number;
        returned[thread] = number - u64::from(call.in_flight());
    }
    assert_eq!(trace.shortfall(), None);
    let mut total = 0;
    let counts = std::fs::read(desk.path("counts")).unwrap();
    for (thread, made) in counts.as_chunks().0.iter().map(|count| u64::from_le_bytes(*count)).enumerate() {
        // The kill may come between a call's return and its counting.
        assert!(
            made <= returned[thread] && recovered[thread] <= made + 1,
            "run {run}: made {made}, recovered {recovered:?}"
        );
        total += made;
    }
    total
}

/// `KILLS=1000 cargo test --release --test e2e random_moments -- --nocapture` is the long run.
#[test]
fn kills_at_random_moments_lose_no_call() {
    let runs: usize = std::env::var("KILLS").map_or(8, |runs| runs.parse().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let moments: Vec<_> = (0..runs).map(|run| (run, Duration::from_micros(random.next_u64() % 40_000))).collect();
    let lanes = std::thread::available_parallelism().unwrap().get().div_ceil(2);
    let total: u64 = std::thread::scope(|scope| {
        let kill_all =
            |some: &[(usize, Duration)]| some.iter().map(|&(run, moment)| kill_and_count(run, moment)).sum::<u64>();
        let lanes: Vec<_> =
            moments.chunks(runs.div_ceil(lanes)).map(|some| scope.spawn(move || kill_all(some))).collect();
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    });
    println!("{runs} kills: all {total} counted calls were recovered");
}

#[test]
fn the_program_outlives_a_killed_collector() {
    let desk = Desk::new();
    let mut running = start(&desk, "intel", &[], "hazards/life", "pauses");
    let folder = running.session_folder();
    eventually(|| last_call(&desk) == Some(Api::clEnqueueReadBuffer));
    let made = Trace::open(&desk.path("app.cltrace")).unwrap().call_count();
    kill(running.collector(), libc::SIGKILL);
    running.cltrace.stdin.take().unwrap().write_all(b"\n").unwrap();
    running.ended().exits(0).prints("ok").says("the collector was killed");
    let info = desk.cltrace("info app.cltrace --json").json();
    assert_eq!((&info["calls"], &info["complete"]), (&made.into(), &false.into()));
    assert!(!Path::new(&folder).exists());
}

#[test]
fn the_program_removes_the_shared_memory_when_launcher_and_collector_were_both_killed() {
    let desk = Desk::new();
    let mut running = start(&desk, "intel", &[], "hazards/life", "pauses");
    let folder = running.session_folder();
    let mut input = running.cltrace.stdin.take().unwrap();
    eventually(|| last_call(&desk) == Some(Api::clEnqueueReadBuffer));
    // Others may neither list nor change it.
    assert_eq!(std::fs::metadata(&folder).unwrap().mode() & 0o66, 0);
    let collector = running.collector();
    kill(running.cltrace.id() as i32, libc::SIGKILL);
    kill(collector, libc::SIGKILL);
    eventually(|| is_gone(collector));
    input.write_all(b"\n").unwrap();
    running.ended().prints("ok");
    assert!(!Path::new(&folder).exists());
}

#[test]
fn with_sync_a_launch_is_in_the_file_before_the_driver_gets_it() {
    // As when the machine freezes, the collector gets no time to write what it holds.
    let desk = Desk::new();
    let running = start(&desk, "oclgrind", &["--sync"], "hazards/life", "waits_for_ever");
    let folder = running.session_folder();
    kill(running.collector(), libc::SIGKILL);
    kill(running.group(), libc::SIGKILL);
    running.ended();
    desk.cltrace("dump app.cltrace").prints("clEnqueueNDRangeKernel");
    std::fs::remove_dir_all(folder).ok();
}

/// Runs the script with a file system of that size on `folder`, which only it can see.
fn with_small_folder(desk: &Desk, folder: &str, size: &str, script: &str) -> Ran {
    let script = format!("mkdir -p {folder} && mount -t tmpfs -o size={size} none {folder} && {script}");
    Ran::of(desk.command("intel", "unshare").args(["-Urm", "sh", "-c", &script, CLTRACE]).arg(sample("hazards/life")))
}

#[test]
fn a_full_disk_cuts_the_trace_and_not_the_program() {
    let desk = Desk::new();
    let script = "(sleep 1; echo) | $0 capture -o disk/app.cltrace -- $1 pauses && cp disk/app.cltrace .";
    with_small_folder(&desk, "disk", "3m", script).exits(0).prints("ok").says("No space left on device");
    assert_eq!(desk.cltrace("info app.cltrace --json").json()["complete"], false);
    desk.cltrace("replay app.cltrace --device intel").exits(2);
}

#[test]
fn small_or_full_shared_memory_loses_nothing() {
    for size in ["64m", "64k"] {
        let desk = Desk::new();
        with_small_folder(
            &desk,
            "/dev/shm",
            size,
            "echo | $0 capture -o app.cltrace -- $1 pauses && ls /dev/shm | wc -l",
        )
        .exits(0)
        .prints("ok\n0\n");
        assert_eq!(desk.cltrace("dump app.cltrace --json --function clEnqueueWriteBuffer").json_lines().len(), 4000);
    }
}

#[test]
fn a_read_only_home_and_odd_folder_names_do_no_harm() {
    let desk = Desk::new();
    let script = "mount -o remount,ro home && mkdir 'tr ès' 'tm é' && unset XDG_CACHE_HOME && export HOME=$PWD/home TMPDIR=\"$PWD/tm é\" &&
        $0 capture -o 'tr ès/é p.cltrace' -- $1 compute && $0 replay 'tr ès/é p.cltrace' --device intel";
    with_small_folder(&desk, "home", "1m", script).exits(0).prints("ok").says("wrote tr ès/é p.cltrace");
}

#[test]
fn a_program_may_close_all_its_descriptors() {
    let desk = Desk::new();
    desk.capture("oclgrind", "", sample("hazards/life"), &["closes_descriptors"]).exits(0).prints("ok");
    let info = desk.cltrace("info app.cltrace --json").json();
    assert!(info["calls"].as_u64().unwrap() > 200_000 && info["complete"] == true, "{info}");
}

#[test]
fn a_program_that_outlives_its_parent_is_still_recorded() {
    let desk = Desk::new();
    let program = sample("hazards/life");
    let script = "(until [ -e go ]; do sleep 0.05; done; exec $0 compute) >late 2>&1 &";
    desk.capture("oclgrind", "", "sh", &["-c", script, program.to_str().unwrap()])
        .exits(0)
        .says("left processes running");
    std::fs::write(desk.path("go"), "").unwrap();
    eventually(|| Trace::open(&desk.path("app.cltrace")).is_ok_and(|trace| trace.ending().is_some()));
    assert_eq!(std::fs::read_to_string(desk.path("late")).unwrap(), "ok\n");
    desk.cltrace("replay app.cltrace --device oclgrind").exits(0);
}

#[test]
fn without_a_usable_layer_the_program_runs_unrecorded() {
    let desk = Desk::new();
    std::fs::write(desk.path("broken.so"), "no library").unwrap();
    for (layer, cause) in [("absent.so", "No such file"), ("broken.so", "file too short")] {
        let mut command = desk.command("oclgrind", CLTRACE);
        command.env("CLTRACE_LAYER", layer).env("XDG_CACHE_HOME", desk.path("cache")).args(["capture", "--"]);
        Ran::of(command.arg(sample("hazards/life")).arg("compute"))
            .exits(0)
            .prints("ok")
            .says(cause)
            .says("unrecorded");
    }
}

#[test]
fn a_killed_replay_leaves_no_worker_and_no_scratch_file() {
    let desk = Desk::new();
    desk.capture("intel", "", sample("hazards/life"), &["kernel_never_ends"]).exits(0);
    for signal in [libc::SIGKILL, libc::SIGINT] {
        std::fs::create_dir(desk.path("tmp")).unwrap();
        let mut command = desk.command("oclgrind", CLTRACE);
        command.env("TMPDIR", desk.path("tmp")).args(["replay", "app.cltrace", "--device", "oclgrind"]);
        let mut replay = command.stderr(Stdio::null()).spawn().unwrap();
        let has_ring = |child: &i32| {
            std::fs::read_to_string(format!("/proc/{child}/maps")).is_ok_and(|maps| maps.contains(".ring"))
        };
        eventually(|| children(replay.id()).iter().any(has_ring));
        let started = children(replay.id());
        kill(replay.id() as i32, signal);
        assert!(!replay.wait().unwrap().success());
        eventually(|| started.iter().all(|&child| is_gone(child)));
        std::fs::remove_dir(desk.path("tmp")).unwrap();
    }
}
