//! Under capture a program keeps its rights, limits, signals, descriptors and threads.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::capture::other_loaders;
use crate::harness::*;

fn program() -> PathBuf {
    sample("hazards/process")
}

/// Runs a script of bash in which `$0` is cltrace and `$1` the program.
fn script(desk: &Desk, text: &str) -> Ran {
    Ran::of(desk.command("oclgrind", "bash").args(["-c", text, CLTRACE]).arg(program()))
}

#[track_caller]
fn assert_all_uploads_recorded(desk: &Desk, uploads: usize) {
    assert_eq!(desk.cltrace("info app.cltrace --json").json()["complete"], true);
    assert_eq!(desk.cltrace("dump app.cltrace --json --function clCreateBuffer").json_lines().len(), uploads);
}

#[test]
fn a_program_that_gives_up_its_rights_is_still_recorded() {
    // The tests' folder of drivers may lie in root's home, so the library is named directly.
    let library = std::fs::read_to_string(installed("icd/oclgrind/oclgrind.icd")).unwrap();
    for scene in ["gives_up_rights_first", "gives_up_rights_later"] {
        let desk = Desk::new();
        let text = format!("umask 077; OCL_ICD_VENDORS={} $0 capture -o app.cltrace -- $1 {scene}", library.trim());
        script(&desk, &text).exits(0).prints("ok");
        assert_all_uploads_recorded(&desk, 32);
    }
}

#[test]
fn a_cancelled_thread_ends_at_its_own_cancellation_point() {
    for options in ["", "--sync --snapshots"] {
        let desk = Desk::new();
        desk.capture("oclgrind", options, program(), &["cancels_a_thread"]).exits(0).prints("ok");
        assert_all_uploads_recorded(&desk, 33);
    }
}

#[test]
fn a_thread_may_be_cancelled_inside_the_driver() {
    let captured = Desk::new().capture("pocl", "", program(), &["cancels_a_wait"]);
    captured.exits(0).prints("ok").says("clWaitForEvents");
}

#[test]
fn a_program_is_recorded_under_a_limit_on_file_sizes() {
    for kibibytes in [4000, 600] {
        let desk = Desk::new();
        // The layer itself is larger than the lower limit, so it is unpacked first.
        let text = format!("$0 capture -- true; ulimit -f {kibibytes}; $0 capture -o app.cltrace -- $1 uploads");
        script(&desk, &text).exits(0).prints("ok");
        assert_all_uploads_recorded(&desk, 32);
    }
}

#[test]
fn no_limit_on_file_sizes_ends_the_program() {
    let desk = Desk::new();
    let unrecorded = "1 process used OpenCL, but could not be recorded";
    desk.capture("oclgrind", "", program(), &["writes_no_files"]).exits(0).says("ulimit -f").says(unrecorded);
    desk.capture("oclgrind", "", program(), &["has_no_reader"]).exits(0).says(unrecorded);
    desk.capture("oclgrind", "", program(), &["asks_for_a_binary_and_writes_no_files"]).exits(0).prints("ok");

    // No capture has unpacked this layer yet.
    std::fs::write(desk.path("new.so"), vec![1; 1 << 20]).unwrap();
    let text = "ulimit -f 100; CLTRACE_LAYER=new.so XDG_CACHE_HOME=$PWD $0 capture -- $1 uploads";
    script(&desk, text).exits(0).prints("ok").says("File too large").says("unrecorded");
}

#[test]
fn a_spool_file_keeps_to_the_limits_and_descriptors_of_the_program() {
    let desk = Desk::new();
    desk.cltrace("capture --write-layer libOpenCL.so.1").exits(0);
    for scene in ["uploads", "keeps_its_input_closed", "cancels_a_thread"] {
        let text = format!("ulimit -f 2000; LD_LIBRARY_PATH=$PWD CLTRACE_SPOOL=$PWD $1 {scene}");
        script(&desk, &text).exits(0).prints("ok");
    }
    script(&desk, "ls *.clspool | wc -l").prints("3");
}

#[test]
fn the_program_inherits_what_it_would_inherit_alone() {
    let starts = [
        "exec",
        "umask 027; ulimit -S -n 100; exec env --ignore-signal=PIPE,CHLD,XFSZ,HUP --block-signal=USR1",
        "exec <&- 2>&-; exec",
    ];
    let ways = [
        "$0 capture --",
        "$0 capture --device oclgrind --",
        "$0 capture -- oclgrind",
        "env CLTRACE_LAYER=absent.so $0 capture --",
    ];
    let desk = Desk::new();
    for start in starts {
        let alone = script(&desk, &format!("{start} $1 describes_itself")).exits(0);
        for way in ways {
            let captured = script(&desk, &format!("{start} {way} $1 describes_itself")).exits(0);
            assert_eq!(captured.stdout, alone.stdout, "{start} {way}");
        }
    }
}

#[test]
fn a_closed_output_takes_no_writes() {
    script(&Desk::new(), "$0 capture -- sh -c 'echo lost || exit 7' >&-").exits(7);
}

#[test]
fn a_script_needs_no_first_line_but_a_foreign_binary_does_not_start() {
    let desk = Desk::new();
    for (name, text) in [("script", "\"$1\" uploads; exit 5\n"), ("foreign", "\x7fELF\0\0\0\nexit 5\n")] {
        std::fs::write(desk.path(name), text).unwrap();
        std::fs::set_permissions(desk.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    // A copy, since a file that another test's fork has inherited open for writing cannot be run.
    script(&desk, "cp script run; $0 capture -o app.cltrace -- ./run $1").exits(5).says("wrote app.cltrace");
    script(&desk, "cp foreign other; $0 capture -- ./other").exits(126).says("Exec format error");
}

#[test]
fn an_extension_function_is_found_by_its_suffix_under_every_loader() {
    for loader in other_loaders().into_iter().chain(["libOpenCL.so.1".into()]) {
        let desk = Desk::new();
        let mut command = desk.command("intel", CLTRACE);
        command.env("LD_LIBRARY_PATH", loader.parent().unwrap()).args(["capture", "-o", "app.cltrace", "--"]);
        Ran::of(command.arg(program()).arg("looks_up_by_suffix")).exits(0).prints("ok");
        desk.cltrace("dump app.cltrace --function clHostMemAllocINTEL").prints("clHostMemAllocINTEL");
    }
}

#[test]
fn more_processes_than_descriptors_all_get_their_trace() {
    let captured = script(&Desk::new(), "ulimit -n 64; $0 capture -o app.cltrace -- $1 quiet_crowd").exits(0);
    assert_eq!(captured.stderr.matches("wrote app.").count(), 60, "{}", captured.stderr);
    assert!(!captured.stderr.contains("warning"), "{}", captured.stderr);
}

#[test]
fn a_busy_process_does_not_wait_for_a_descriptor_and_its_trace_says_so() {
    let captured = script(&Desk::new(), "ulimit -n 64; $0 capture -o app.cltrace -- $1 busy_crowd");
    let captured = captured.exits(0).says("recording stopped early").says("ulimit -n");
    assert_eq!(captured.stderr.matches("wrote app.").count(), 60, "{}", captured.stderr);
}
