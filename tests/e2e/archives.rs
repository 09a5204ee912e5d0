//! Traces open as people send them: compressed, in archives, or as a folder.

use std::fs;

use crate::diff::{capture_scene, desk_with_scene};
use crate::harness::*;

/// In the script, `$0` is cltrace.
fn shell(desk: &Desk, script: &str) -> Ran {
    Ran::of(desk.command("oclgrind", "bash").args(["-ec", script, CLTRACE]))
}

/// Runs the Python statements with a zip of that name open as `zip`, and `app.cltrace` in `trace`.
fn python_zip(desk: &Desk, name: &str, statements: &str) {
    let script = format!(
        "from zipfile import *\ntrace = open('app.cltrace', 'rb').read()\nwith ZipFile('{name}', 'w') as zip: {statements}"
    );
    Ran::of(desk.command("all", installed("python/bin/python")).args(["-c", &script])).exits(0);
}

#[track_caller]
fn assert_opens(desk: &Desk, name: &str) {
    let expected = desk.cltrace("dump app.cltrace").exits(0).stdout;
    assert_eq!(desk.cltrace(&format!("dump {name}")).exits(0).stdout, expected, "{name}");
    if desk.path(name).is_file() {
        assert_eq!(shell(desk, &format!("cat {name} | $0 dump -")).exits(0).stdout, expected, "{name} through a pipe");
    }
}

#[test]
fn compressed_files_and_tarballs_open_whatever_they_are_called() {
    let desk = desk_with_scene("add");
    shell(&desk, "mkdir -p sent/run; cp app.cltrace sent/run/renamed; echo hello >sent/notes.txt").exits(0);
    for command in [
        "gzip <app.cltrace",
        "bzip2 <app.cltrace",
        "xz <app.cltrace",
        "zstd <app.cltrace",
        "pzstd -q <app.cltrace",
        "(head -c 999 app.cltrace | gzip; tail -c +1000 app.cltrace | gzip)",
        "(head -c 999 app.cltrace | xz; tail -c +1000 app.cltrace | xz)",
        "tar -c sent",
        "tar -c --format=v7 sent",
        "tar -cz --format=posix sent",
        "tar -cj sent",
        "tar -cJ sent",
        "tar -c --zstd sent",
        "zip -qr - sent | cat",
        "zip -qr -Z bzip2 - sent | gzip",
    ] {
        shell(&desk, &format!("{command} >attachment")).exits(0);
        assert_opens(&desk, "attachment");
    }
    assert_opens(&desk, "sent");
}

#[test]
fn zips_of_other_systems_open() {
    let desk = desk_with_scene("add");
    let apple_double = "zip.writestr('__MACOSX/._trace.cltrace', b'\\0\\5\\x16\\7' + bytes(200))";
    python_zip(&desk, "mac.zip", &format!("{apple_double}; zip.writestr('trace.cltrace', trace, ZIP_DEFLATED)"));
    python_zip(&desk, "windows.zip", r"zip.writestr('My Files\\APP.CLTRACE', trace, ZIP_LZMA)");
    // Deflate's stored blocks are the same in Deflate64, so only the method's number has to change.
    python_zip(&desk, "deflate64.zip", "zip.writestr('a', trace, ZIP_DEFLATED, 0); zip.filelist[0].compress_type = 9");
    for name in ["mac.zip", "windows.zip", "deflate64.zip"] {
        assert_opens(&desk, name);
    }
}

#[test]
fn a_report_opens_unpacked_and_inside_another_archive() {
    let desk = Desk::new();
    let outputs = repository("tests/outputs/0.1.0.tar.xz");
    shell(&desk, &format!("tar -xf '{}' bug.zip", outputs.display())).exits(0);
    shell(&desk, "unzip -q bug.zip -d bug; cp bug/trace.cltrace app.cltrace").exits(0);
    shell(&desk, "tar -czf mail.tgz bug.zip; zip -qr both.zip bug.zip bug").exits(0);
    for name in ["bug", "mail.tgz", "both.zip"] {
        assert_opens(&desk, name);
    }
}

#[test]
fn several_traces_are_named_and_none_is_taken() {
    let desk = desk_with_scene("add");
    capture_scene(&desk, "-o other.cltrace", "scale");
    shell(
        &desk,
        "mkdir two; cp app.cltrace two; gzip <other.cltrace >two/b.gz; zip -qr two.zip two; tar -cf two.tar two",
    )
    .exits(0);
    for name in ["two", "two.zip", "two.tar"] {
        desk.cltrace(&format!("info {name}")).exits(2).says("several traces").says("app.cltrace").says("b.gz");
    }
}

#[test]
fn options_that_take_a_trace_take_the_same_forms() {
    let desk = desk_with_scene("add");
    shell(&desk, "mkdir sent oclgrind; cp app.cltrace sent; tar -cJf sent.txz sent").exits(0);
    for trace in ["sent", "sent.txz", "<(gzip <app.cltrace)", "- <sent.txz"] {
        shell(&desk, &format!("$0 check app.cltrace --device {trace}")).exits(0).prints("on Oclgrind");
        shell(&desk, &format!("$0 export app.cltrace --format c -o test --good {trace}")).exits(0);
    }
    // A folder does not hide the device of its name.
    shell(&desk, "$0 export app.cltrace --format c -o test --good oclgrind").exits(0);
    shell(&desk, "$0 check app.cltrace --device absent.tgz").exits(2).says("absent.tgz: No such file");
}

#[test]
fn an_archive_that_cannot_be_read_says_why() {
    let desk = desk_with_scene("add");
    shell(&desk, "gzip <app.cltrace | head -c 900 >cut.gz; zip -q -P word locked.zip app.cltrace").exits(0);
    shell(&desk, "echo text >notes; tar -czf notes.tgz notes").exits(0);
    desk.cltrace("info cut.gz").exits(2).says("cut.gz: gzip: ");
    desk.cltrace("info locked.zip").exits(2).says("app.cltrace").says("Password");
    desk.cltrace("info notes.tgz").exits(2).says("it holds no cltrace trace");
}

#[test]
fn a_real_trace_that_shrinks_very_well_opens() {
    let desk = Desk::new();
    desk.capture("pocl", "", build("tests/programs/periodic_floats.c", &[]), &[]).exits(0);
    shell(&desk, "zip -q app.zip app.cltrace").exits(0);
    let size = |name: &str| fs::metadata(desk.path(name)).unwrap().len();
    assert!(size("app.cltrace") > 50 * size("app.zip"));
    assert_eq!(desk.cltrace("info app.zip --json").exits(0).json()["file_bytes"], size("app.cltrace"));
}

#[test]
fn what_unpacks_without_bound_is_refused_before_it_fills_the_disk() {
    let desk = desk_with_scene("add");
    // Frames of 16 MiB of zeros, a thousand times. The files are 16 GiB when unpacked.
    let script = "head -c 16M /dev/zero | zstd >zeros; for i in $(seq 1000); do echo zeros; done | xargs cat >many
        zstd <app.cltrace | cat - many >padded.zst
        truncate -s 16G large; tar -c large | head -c 512 | zstd | cat - many | zstd >bomb.zst";
    shell(&desk, script).exits(0);
    shell(&desk, "ulimit -f 1024; $0 info padded.zst").exits(2).says("no frame starts there");
    shell(&desk, "ulimit -f 1024; $0 info bomb.zst").exits(2).says("unpacks to more than 4000 times its size");
}
