//! The ways of other systems, as far as Linux can stand in for them.

use std::path::PathBuf;
use std::process::Command;

use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::{self, Header};
use cltrace_proto::{Api, Id, Param, Value};

use crate::harness::*;

/// The sample, with the layer installed as its `libOpenCL` and no cltrace beside it, as on Android.
fn with_stand_in(desk: &Desk) -> Command {
    std::fs::create_dir(desk.path("spool")).unwrap();
    desk.cltrace("capture --write-layer libOpenCL.so.1").exits(0);
    let mut command = desk.command("pocl", sample("cases/ok-tree-reduction"));
    command.env("LD_LIBRARY_PATH", desk.path("")).env("TMPDIR", desk.path("spool"));
    command
}

fn spools(desk: &Desk, folder: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(desk.path(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "clspool")).collect()
}

fn printed_alone(desk: &Desk) -> String {
    Ran::of(&mut desk.command("pocl", sample("cases/ok-tree-reduction"))).exits(0).stdout
}

#[test]
fn the_layer_alone_finds_the_system_library_and_writes_a_spool_that_commands_open() {
    let desk = Desk::new();
    assert_eq!(Ran::of(&mut with_stand_in(&desk)).exits(0).stdout, printed_alone(&desk));
    let [spool] = &spools(&desk, "spool")[..] else { panic!("not one spool file") };
    let spool = spool.display();
    assert_eq!(desk.cltrace(&format!("info {spool} --json")).exits(0).json()["complete"], true);
    desk.cltrace(&format!("replay {spool} --device oclgrind")).exits(0);
    desk.cltrace(&format!("export {spool} --format sources -o kernels")).exits(0);
}

#[test]
fn the_layer_alone_works_before_a_vendor_library_that_is_no_loader() {
    let desk = Desk::new();
    let icd = std::fs::read_to_string(installed("icd/oclgrind/oclgrind.icd")).unwrap();
    let vendor = icd.trim().replace("-icd.so", ".so");
    Ran::of(with_stand_in(&desk).env("CLTRACE_FORWARD", vendor).env("CLTRACE_SPOOL", desk.path(""))).exits(0);
    let spool = spools(&desk, "").pop().unwrap();
    desk.cltrace(&format!("info {}", spool.display())).exits(0).prints("Oclgrind");
    desk.cltrace(&format!("replay {} --device pocl", spool.display())).exits(0);
}

#[test]
fn a_layer_that_cannot_write_lets_the_program_run() {
    let desk = Desk::new();
    // Not even root can make a file there.
    let ran = Ran::of(with_stand_in(&desk).env("CLTRACE_SPOOL", "/proc/self")).exits(0).says("runs on unrecorded");
    assert_eq!(ran.stdout, printed_alone(&desk));
}

#[test]
fn a_layer_without_its_vendor_library_shows_the_program_no_platform() {
    let desk = Desk::new();
    let ran = Ran::of(with_stand_in(&desk).env("CLTRACE_FORWARD", desk.path("absent.so")));
    ran.exits(1).says("cannot load").prints("clGetPlatformIDs failed: -1001");
}

/// What a 32-bit process would have recorded differs in its header, and in the size of its handles.
#[test]
fn a_trace_of_a_32_bit_process_replays_and_exports() {
    let desk = Desk::with("cases/ok-tree-reduction", "pocl");
    let trace = Trace::open(&desk.path("app.cltrace")).unwrap();
    let header = Header { word_size: 4, system: "android arm".into(), ..trace.header().clone() };
    let mut writer = Writer::new(std::fs::File::create(desk.path("32.cltrace")).unwrap(), header, Effort::Quick);
    writer.meta(schema::Trace { devices: trace.devices().into(), ..Default::default() }).unwrap();
    for mut call in trace.calls() {
        if call.api() == Api::clSetKernelArg && call.id(Param::value) != Id::NULL {
            call.set(Param::size, Value::of_number(4));
        }
        for data in &mut call.data {
            data.payload = Some(writer.payload(&trace.contents().read(data.payload()).unwrap()).unwrap());
        }
        writer.call(&call).unwrap();
    }
    writer.finish(trace.ending().unwrap().clone()).unwrap();
    desk.cltrace("replay 32.cltrace --device pocl").exits(0);
    desk.cltrace("export 32.cltrace --format c -o test").exits(0);
    Ran::of(desk.command("pocl", "sh").args(["-c", "make -C test && test/repro"])).exits(0).prints("PASS");
}
