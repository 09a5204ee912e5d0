//! A fault of the machine ends a command with status 2 and its cause. It is never held against the driver.

use std::process::{Child, Stdio};
use std::time::Duration;

use crate::faults::{children, eventually, is_gone, kill};
use crate::harness::*;

const COMMANDS: [&str; 5] =
    ["replay", "explain", "reduce -o small.cltrace", "report -o bug.zip", "export --format npy -o arrays"];

/// A desk whose trace never ends on Oclgrind.
fn with_endless_kernel() -> Desk {
    let desk = Desk::new();
    desk.capture("intel", "", sample("hazards/life"), &["kernel_never_ends"]).exits(0);
    desk
}

/// Starts the command on Oclgrind, and returns it with its worker once that replays.
fn start(desk: &Desk, line: &str) -> (Child, i32) {
    let mut command = desk.command("oclgrind", CLTRACE);
    command.args(line.split(' ')).args(["app.cltrace", "--device", "oclgrind"]);
    let cltrace = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let is_replaying = |child: &i32| {
        let maps = std::fs::read_to_string(format!("/proc/{child}/maps")).unwrap_or_default();
        maps.contains(".ring") && maps.contains("oclgrind")
    };
    let mut worker = None;
    eventually(|| {
        worker = children(cltrace.id()).into_iter().find(is_replaying);
        worker.is_some()
    });
    (cltrace, worker.unwrap())
}

fn ended(cltrace: Child) -> Ran {
    cltrace.wait_with_output().unwrap().into()
}

#[test]
fn a_worker_that_is_killed_from_outside_is_no_crash() {
    let desk = with_endless_kernel();
    let signals = [(libc::SIGKILL, "SIGKILL"), (libc::SIGTERM, "SIGTERM"), (libc::SIGHUP, "SIGHUP")];
    for (line, (signal, name)) in COMMANDS.into_iter().zip(signals.into_iter().cycle()) {
        let (cltrace, worker) = start(&desk, line);
        kill(worker, signal);
        ended(cltrace).exits(2).says(&format!("killed from outside by {name}"));
    }
}

#[test]
fn time_spent_suspended_does_not_count_towards_a_hang() {
    const LONGER_THAN_THE_TIMEOUT: Duration = Duration::from_secs(11);
    let desk = with_endless_kernel();
    let (both, worker_of_both) = start(&desk, "replay --timeout 10");
    kill(both.id() as i32, libc::SIGSTOP);
    kill(worker_of_both, libc::SIGSTOP);
    let (running, stopped_worker) = start(&desk, "replay --timeout 10");
    kill(stopped_worker, libc::SIGSTOP);
    std::thread::sleep(LONGER_THAN_THE_TIMEOUT);
    kill(worker_of_both, libc::SIGCONT);
    kill(both.id() as i32, libc::SIGCONT);
    std::thread::sleep(Duration::from_millis(200));

    for (cltrace, worker) in [(both, worker_of_both), (running, stopped_worker)] {
        assert!(!is_gone(worker), "{:?}", ended(cltrace));
        kill(worker, libc::SIGKILL);
        ended(cltrace).exits(2).says("killed from outside");
    }
}

#[test]
fn a_limit_on_file_sizes_is_no_fault_of_the_driver() {
    let desk = Desk::with("cases/ok-tree-reduction", "oclgrind");
    // The first is too low for the worker's shared memory, and the second for PoCL's compiler.
    for kibibytes in [100, 600] {
        for line in COMMANDS {
            let script = format!("ulimit -f {kibibytes}; exec $0 {line} app.cltrace --device pocl");
            Ran::of(desk.command("pocl", "bash").args(["-c", &script, CLTRACE])).exits(2).says("ulimit -f");
        }
    }
}

#[test]
fn a_limit_on_memory_is_no_fault_of_the_driver() {
    let desk = Desk::with("cases/ok-tree-reduction", "oclgrind");
    // Where memory runs out depends on the machine, so a range of limits is tried.
    for kibibytes in (400_000..=800_000).step_by(100_000) {
        let script = format!("ulimit -v {kibibytes}; POCL_KERNEL_CACHE=0 exec $0 replay app.cltrace --device pocl");
        let ran = Ran::of(desk.command("pocl", "bash").args(["-c", &script, CLTRACE]));
        assert!(!ran.stdout.contains("foreign exceptions") && !ran.stdout.contains("bad_alloc"), "{ran:?}");
    }
}

#[test]
fn a_full_temporary_folder_is_no_fault_of_the_driver() {
    let desk = Desk::with("cases/ok-tree-reduction", "oclgrind");
    for size in ["4k", "128k", "512k", "1m"] {
        let script = format!(
            "mkdir -p tmp && mount -t tmpfs -o size={size} none tmp && TMPDIR=$PWD/tmp $0 replay app.cltrace --device pocl"
        );
        let ran = Ran::of(desk.command("pocl", "unshare").args(["-Urm", "sh", "-c", &script, CLTRACE]));
        ran.exits(2).says("too little room for temporary files");
    }
}

#[test]
fn a_replay_works_where_its_caller_ignores_sigchld() {
    let desk = Desk::with("cases/ok-tree-reduction", "oclgrind");
    Ran::of(desk.command("oclgrind", "env").args(["--ignore-signal=CHLD", CLTRACE, "replay", "app.cltrace"])).exits(0);
}
