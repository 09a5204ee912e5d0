//! `report --redact` leaves none of the program's data, however early the search ends.

use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cltrace_analyze::report::{self, Identity};
use cltrace_analyze::{Error, Findings, Runner, reduce};
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::{Api, Device, Param};

use crate::harness::*;
use crate::report::{disclosed, unzip};

/// `tests/programs/secrets.c`, captured on Intel's driver.
fn desk_with_secrets(arguments: &[&str]) -> Desk {
    let desk = Desk::new();
    desk.capture("intel", "", build("tests/programs/secrets.c", &[]), arguments).says("wrote app.cltrace");
    desk
}

/// No file of the zip holds a secret: as text, as the bytes of a C array, or as hexadecimal.
#[track_caller]
fn assert_no_secret(desk: &Desk) {
    unzip(desk);
    let text = disclosed(desk).to_lowercase();
    for secret in ["secret", "83, 69, 67", "534543", "0x53, 0x45", "1380140371", "52434553", "fileserver", "merger"] {
        assert!(!text.contains(secret), "the zip holds {secret}");
    }
    let trace = Trace::open(&desk.path("bug/trace.cltrace")).unwrap();
    assert!(
        trace.calls().all(|call| call.api() != Api::clEnqueueMemsetINTEL || call.int(Param::byte) != u64::from(b'S'))
    );
    assert!(!fs::read_to_string(desk.path("bug/disclosure.txt")).unwrap().contains("paths:"));
}

#[test]
fn fills_printed_text_and_paths_with_spaces_are_redacted_with_no_time_to_search() {
    let desk = desk_with_secrets(&[]);
    let report = "report app.cltrace --device pocl --budget 0 -o bug.zip";
    let open = desk.cltrace(report).exits(0).prints("of the program's data and the values of 3 fills");
    open.prints("/home/someone/Client Work/secret merger/k.cl").prints(r"\\fileserver\secret share");
    let redacted = desk.cltrace(&format!("{report} --redact")).exits(0);
    assert!(!redacted.stderr.contains("does not remain"), "{}", redacted.stderr);
    redacted.prints("buffer contents: none of the program's");
    assert_no_secret(&desk);
}

#[test]
fn the_fills_of_extensions_are_redacted() {
    let desk = desk_with_secrets(&["extensions"]);
    desk.cltrace("report app.cltrace --budget 0 --redact -o bug.zip").exits(0);
    assert_no_secret(&desk);
    desk.cltrace("dump bug.zip").prints("clEnqueueMemsetINTEL").prints("clCommandFillImageKHR");
}

#[test]
fn a_report_is_redacted_wherever_ctrl_c_ends_it() {
    let recorded = desk_with_secrets(&[]);
    let trace = Trace::open(&recorded.path("app.cltrace")).unwrap();
    let devices = vec![trace.device().unwrap().clone(), replay(&trace, "pocl").device().unwrap().clone()];
    // A step of the search, the trial of made-up data, and the explanation.
    for (step, budget) in [(" calls, ", 3600), ("replacing the data", 0), ("explaining", 0)] {
        let runner = InterruptedAt { step, devices: devices.clone(), has_come: AtomicBool::new(false) };
        let options = report::Options {
            reduce: reduce::Options { good: None, budget: Duration::from_secs(budget), adapt: false },
            redact: Some(Identity::default()),
            patience: None,
            render: &|findings: &Findings| serde_json::to_string(findings).unwrap(),
        };
        let mut report = report::report(&runner, &trace, 1, &options).unwrap();
        assert!(runner.is_interrupted());
        assert_eq!(report.warnings.concat().contains("interrupted"), step != "explaining");
        assert!(report.findings.findings[0].details.is_empty(), "they would quote the program's results");
        let desk = Desk::new();
        std::io::copy(&mut report.zip, &mut File::create(desk.path("bug.zip")).unwrap()).unwrap();
        assert_no_secret(&desk);
    }
}

/// Runs traces on real drivers until a step begins, and from then on acts as after Ctrl-C. No signal could be timed so.
struct InterruptedAt {
    step: &'static str,
    devices: Vec<Device>,
    has_come: AtomicBool,
}

impl Runner for InterruptedAt {
    fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn run(&self, trace: &Trace, device: usize, _: &Settings) -> cltrace_analyze::Result<Trace> {
        if self.is_interrupted() {
            return Err(Error::Interrupted);
        }
        Ok(replay(trace, &self.devices[device].driver))
    }

    fn progress(&self, message: &str) {
        self.has_come.fetch_or(message.contains(self.step), Ordering::Relaxed);
    }

    fn is_interrupted(&self) -> bool {
        self.has_come.load(Ordering::Relaxed)
    }
}

fn replay(trace: &Trace, driver: &str) -> Trace {
    let desk = Desk::new();
    trace.copy_to(&mut File::create(desk.path("in.cltrace")).unwrap()).unwrap();
    desk.cltrace(&format!("replay in.cltrace --device {driver} -o out.cltrace")).says("wrote out.cltrace");
    let file = File::options().read(true).append(true).open(desk.path("out.cltrace")).unwrap();
    Trace::from_file(file).unwrap()
}
