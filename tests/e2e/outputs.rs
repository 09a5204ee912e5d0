//! What the commands write: whole or not at all, and never over a file that would be lost.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use crate::harness::*;

/// Each command that writes, and one file that it writes.
const WRITERS: [(&str, &str); 10] = [
    ("replay app.cltrace -o old.cltrace", "old.cltrace"),
    ("reduce app.cltrace --kernel ramp -o old.cltrace", "old.cltrace"),
    ("diff app.cltrace app.cltrace --html page.html", "page.html"),
    ("export app.cltrace --format perfetto -o timeline.json", "timeline.json"),
    ("export app.cltrace --format c -o c", "c/main.c"),
    ("export app.cltrace --format sources -o sources", "sources/program1.cl"),
    ("export app.cltrace --format oclgrind --kernel ramp -o launch.sim", "launch.cl"),
    ("export app.cltrace --format npy -o npy", "npy/call12-values_buffer-output.npy"),
    ("completions fish -o completions", "completions/cltrace.fish"),
    ("completions man -o completions", "completions/cltrace-diff.1"),
];

const REPORT: &str = "report app.cltrace --device oclgrind --budget 0 -o bug.zip";

fn capture(desk: &Desk, name: &str, parts: &[&str]) {
    desk.capture("oclgrind", &format!("-o {name}"), build("tests/programs/export.c", &[]), parts).exits(0);
}

fn desk_with_trace() -> Desk {
    let desk = Desk::new();
    capture(&desk, "app.cltrace", &["floats"]);
    desk
}

/// Only Oclgrind is visible, which keeps the many commands quick.
fn cltrace(desk: &Desk, line: &str) -> Ran {
    Ran::of(desk.command("oclgrind", CLTRACE).args(line.split(' ')))
}

/// In the script, `$0` is cltrace.
fn shell(desk: &Desk, script: &str) -> Ran {
    Ran::of(desk.command("oclgrind", "sh").args(["-ec", script, CLTRACE]))
}

/// Everything on the desk, hidden or not, with the contents of the files.
fn snapshot(desk: &Desk) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in walkdir::WalkDir::new(desk.path("")) {
        let path = entry.unwrap().into_path();
        let contents = if path.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
        all.insert(path, contents);
    }
    all
}

fn names_in(desk: &Desk, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(desk.path(folder)).unwrap();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Changes one byte in the middle.
fn edit(desk: &Desk, name: &str) {
    let mut bytes = fs::read(desk.path(name)).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(desk.path(name), bytes).unwrap();
}

#[track_caller]
fn assert_refused(desk: &Desk, line: &str, file: &str, reason: &str) {
    let before = snapshot(desk);
    cltrace(desk, line).exits(2).says(file).says(reason).says("--force");
    assert!(snapshot(desk) == before, "`{line}` changed something");
}

/// What cltrace 0.1.0 wrote with each command, of other programs than these tests capture.
fn unpack_outputs_of_the_release(desk: &Desk) {
    Ran::of(desk.command("all", "tar").arg("-xf").arg(repository("tests/outputs/0.1.0.tar.xz"))).exits(0);
}

#[test]
fn a_users_file_is_replaced_only_by_force() {
    let desk = desk_with_trace();
    for (line, file) in WRITERS {
        fs::create_dir_all(desk.path(file).parent().unwrap()).unwrap();
        fs::write(desk.path(file), "a week of work").unwrap();
        assert_refused(&desk, line, file, "cltrace did not write it");
        cltrace(&desk, &format!("{line} --force")).exits(0);
        assert_ne!(fs::read(desk.path(file)).unwrap(), b"a week of work");
    }
}

#[test]
fn own_output_is_written_again_until_it_is_edited() {
    let desk = desk_with_trace();
    capture(&desk, "other.cltrace", &["floats", "buffers"]);
    for (line, file) in WRITERS {
        cltrace(&desk, &line.replace("app.cltrace", "other.cltrace")).exits(0);
        cltrace(&desk, line).exits(0);
        if !file.ends_with(".cltrace") {
            edit(&desk, file);
            assert_refused(&desk, line, file, "it was edited after cltrace wrote it");
        }
    }
}

#[test]
fn output_of_the_release_is_written_again() {
    let desk = desk_with_trace();
    unpack_outputs_of_the_release(&desk);
    fs::write(desk.path("c/data/mine.bin"), "not cltrace's").unwrap();
    for (line, _) in WRITERS {
        cltrace(&desk, line).exits(0);
    }
    assert!(!desk.path("c/program-include").exists() && desk.path("c/data/mine.bin").exists());
    assert_eq!(names_in(&desk, "sources"), [".cltrace-files.json", "program1.cl", "programs.txt"]);
    assert_eq!(names_in(&desk, "npy"), [".cltrace-files.json", "call12-values_buffer-output.npy"]);
}

#[test]
fn edited_output_of_the_release_is_kept() {
    let desk = desk_with_trace();
    unpack_outputs_of_the_release(&desk);
    let mut page = fs::read_to_string(desk.path("page.html")).unwrap();
    page += "<p>My notes</p>";
    fs::write(desk.path("page.html"), page).unwrap();
    assert_refused(&desk, "diff app.cltrace app.cltrace --html page.html", "page.html", "edited");
    for (line, file) in WRITERS {
        if ["c/main.c", "sources/program1.cl", "launch.cl"].contains(&file) || file.starts_with("completions") {
            edit(&desk, file);
            // The archive's times are those of the machine that made it, whose clock may have been ahead.
            shell(&desk, &format!("touch -r old.cltrace -d '+1 hour' {file}")).exits(0);
            // Either file of a simulation may be named.
            assert_refused(&desk, line, file.trim_end_matches("cl"), "edited");
        }
    }
}

#[test]
fn a_trace_or_a_report_is_not_replaced_by_another_kind_of_file() {
    let desk = desk_with_trace();
    unpack_outputs_of_the_release(&desk);
    fs::copy(desk.path("app.cltrace"), desk.path("no-ending")).unwrap();
    shell(&desk, "gzip -k app.cltrace; ln -s app.cltrace link").exits(0);
    for trace in ["app.cltrace", "no-ending", "link"] {
        assert_refused(&desk, &format!("diff {trace} app.cltrace --html {trace}"), trace, "it is a trace");
        assert_refused(&desk, &format!("report app.cltrace -o {trace}"), trace, "it is a trace");
    }
    assert_refused(&desk, "export bug.zip --format perfetto -o bug.zip", "bug.zip", "it is a report");
    assert_refused(&desk, "replay bug.zip -o bug.zip", "bug.zip", "it is a report");
    assert_refused(&desk, "replay app.cltrace.gz -o app.cltrace.gz", "app.cltrace.gz", "did not write it");
}

#[test]
fn a_report_replaces_only_an_unedited_report() {
    let desk = Desk::with("constant_buffer", "pocl");
    unpack_outputs_of_the_release(&desk);
    cltrace(&desk, REPORT).exits(0);
    cltrace(&desk, REPORT).exits(0);
    fs::write(desk.path("bug.zip.cltrace"), "notes").unwrap();
    assert_refused(&desk, REPORT, "bug.zip.cltrace", "did not write it");
    fs::copy(desk.path("app.cltrace"), desk.path("bug.zip.cltrace")).unwrap();
    cltrace(&desk, REPORT).exits(0).says("bug.zip.cltrace is not part of this report");
    shell(&desk, "zip -q bug.zip page.html").exits(0);
    assert_refused(&desk, REPORT, "bug.zip", "edited");
}

#[test]
fn the_layer_replaces_only_the_layer() {
    let desk = desk_with_trace();
    let line = "capture --write-layer libOpenCL.so";
    cltrace(&desk, line).exits(0);
    cltrace(&desk, line).exits(0);
    assert_refused(&desk, "replay app.cltrace -o libOpenCL.so", "libOpenCL.so", "it is cltrace's layer");
    fs::copy(build("tests/programs/export.c", &[]), desk.path("libOpenCL.so")).unwrap();
    assert_refused(&desk, line, "libOpenCL.so", "cltrace did not write it");
}

#[test]
fn a_refusal_comes_before_the_search() {
    let desk = desk_with_trace();
    fs::write(desk.path("mine"), "text").unwrap();
    // The test command would leave a file, which `assert_refused` would see.
    assert_refused(&desk, "reduce app.cltrace --test >searched -o mine", "mine", "did not write it");
    fs::write(desk.path("Makefile"), "all:").unwrap();
    assert_refused(&desk, "export app.cltrace --format c --device absent -o .", "Makefile", "did not write it");
}

#[test]
fn files_of_an_earlier_export_are_not_taken_for_new() {
    let desk = desk_with_trace();
    capture(&desk, "other.cltrace", &["images"]);
    cltrace(&desk, "export other.cltrace --format npy --call 11 -o npy").exits(0);
    cltrace(&desk, "export other.cltrace --format npy --call 17 -o npy").exits(0);
    fs::write(desk.path("npy/notes.txt"), "mine").unwrap();
    assert!(desk.path("npy/call11-from_image-input.npy").exists(), "parts of one trace add up");

    let line = "export app.cltrace --format npy -o npy";
    edit(&desk, "npy/call17-to_image-output.png");
    assert_refused(&desk, line, "call17-to_image-output.png", "edited");
    fs::remove_file(desk.path("npy/call17-to_image-output.png")).unwrap();
    cltrace(&desk, line).exits(0);
    assert_eq!(names_in(&desk, "npy"), [".cltrace-files.json", "call12-values_buffer-output.npy", "notes.txt"]);
}

#[test]
fn a_manifest_cannot_have_a_file_outside_its_folder_removed() {
    let desk = desk_with_trace();
    let line = "export app.cltrace --format sources -o sources";
    cltrace(&desk, line).exits(0);
    shell(&desk, "cp sources/program1.cl mine.cl; sed -i s,program1.cl,../mine.cl, sources/.cltrace-files.json")
        .exits(0);
    assert_refused(&desk, line, ".cltrace-files.json", "outside its folder");
    cltrace(&desk, &format!("{line} --force")).exits(0);
    assert!(desk.path("mine.cl").exists());
}

#[test]
fn a_full_disk_leaves_the_old_files_as_they_were() {
    let desk = desk_with_trace();
    let mut script = "mkdir disk; mount -t tmpfs -o size=1m none disk; cp app.cltrace disk; cd disk\n".to_owned();
    for (line, _) in WRITERS {
        script += &format!("$0 {line}\n");
    }
    // One page stays free: enough to begin most outputs, and to finish none.
    script += "head -c 4096 /dev/zero >spare; cat /dev/zero >filler || rm spare; cp -a . ../before\n";
    for (line, file) in WRITERS {
        if file != "old.cltrace" && file != "timeline.json" {
            script += &format!("$0 {line} 2>>../errors || echo $?\n");
        }
    }
    script += "cat /dev/zero >more || true; $0 replay app.cltrace -o old.cltrace 2>>../errors || echo $?\n";
    script += "rm more; diff -r . ../before";
    let ran = Ran::of(desk.command("oclgrind", "unshare").args(["-Urm", "sh", "-ec", &script, CLTRACE])).exits(0);
    ran.prints(&"2\n".repeat(8));
    assert_eq!(fs::read_to_string(desk.path("errors")).unwrap().matches("No space left on device").count(), 8);
}

#[test]
fn a_killed_search_leaves_nothing_behind() {
    let desk = desk_with_trace();
    shell(&desk, "mkdir tmp out; mkfifo started").exits(0);
    let mut reduce = desk.command("oclgrind", CLTRACE);
    reduce.args(["reduce", "app.cltrace", "-o", "out/small.cltrace", "--test"]);
    // The test command says that the search is under way, and ends when cltrace does.
    reduce.arg("echo {} >started; tail -s 0.1 --pid $PPID -f /dev/null");
    let mut child = reduce.env("TMPDIR", desk.path("tmp")).stdout(Stdio::null()).spawn().unwrap();
    let candidate = BufReader::new(fs::File::open(desk.path("started")).unwrap()).lines().next().unwrap().unwrap();
    assert!(fs::exists(&candidate).unwrap());
    child.kill().unwrap();
    child.wait().unwrap();
    // Other processes remove the temporary folders, once they see that cltrace has gone.
    shell(&desk, "timeout 300 sh -c 'until rmdir tmp; do sleep 0.1; done'").exits(0);
    assert_eq!(names_in(&desk, "out"), [""; 0]);
}

#[test]
fn links_pipes_devices_and_empty_files_are_written_through() {
    let desk = desk_with_trace();
    let script = "
        replay() { $0 replay app.cltrace -o $1; }
        : >empty; chmod 600 empty; replay empty; stat -c 'mode %a' empty
        mkdir real; ln -s real/linked link; replay link; replay link; test -L link
        mkfifo pipe; cat pipe >piped & replay pipe; wait; test -p pipe
        replay - >dash
        replay /dev/stdout >redirected
        replay /dev/stdout | cat >streamed
        replay /dev/fd/3 3>descriptor
        for trace in empty real/linked piped dash redirected streamed descriptor; do $0 info $trace; done";
    shell(&desk, script).exits(0).prints("mode 600");
}

#[test]
fn a_device_is_written_where_its_folder_cannot_be() {
    let desk = desk_with_trace();
    // A read-only /dev refuses new files to root, as any /dev does to other users.
    let script = "mkdir dev; mount -t tmpfs none dev; touch dev/null; mount --bind /dev/null dev/null
        mount -o remount,ro dev
        $0 reduce app.cltrace --kernel ramp -o dev/null
        $0 export app.cltrace --format perfetto -o dev/null
        test -c dev/null";
    Ran::of(desk.command("oclgrind", "unshare").args(["-Urm", "sh", "-ec", script, CLTRACE])).exits(0);
}

#[test]
fn a_sealed_timeline_is_still_json() {
    let desk = desk_with_trace();
    cltrace(&desk, "export app.cltrace --format perfetto -o timeline.json").exits(0);
    let timeline: Json = serde_json::from_slice(&fs::read(desk.path("timeline.json")).unwrap()).unwrap();
    assert_eq!(timeline["traceEvents"][0]["name"], "process_name");
}
