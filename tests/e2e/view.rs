//! `view`, in a real browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::browser::Browser;
use crate::explain::kernel;
use crate::harness::*;
use crate::values::{BAD_LAUNCH, simulation};

struct Viewer {
    process: Child,
    address: String,
}

impl Viewer {
    fn start(mut command: Command, arguments: &[&str]) -> Self {
        let mut process = command
            .args(["view", "--no-open"])
            .args(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut address = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut address).unwrap();
        Self { process, address: address.trim().into() }
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        Ran::of(Command::new("sh").args(["-c", &format!("kill -INT {}", self.process.id())]));
        self.process.wait().unwrap();
    }
}

#[test]
fn a_nan_is_followed_from_the_findings_to_its_element_and_work_item() {
    let desk = simulation("pocl");
    let viewer = Viewer::start(desk.command("all", CLTRACE), &[]);
    let mut browser = Browser::open(&desk, &viewer.address);
    browser.sees("#outline summary", "10 rounds");
    browser.types("f");
    browser.click("button", "Find it");
    browser.click("article a", &format!("call {BAD_LAUNCH}"));
    browser.sees(".listing .marked", "return a / b;");
    browser.sees("tr.link", "2 NaN");
    browser.wait_until(
        "document.querySelectorAll('img').length === 3 && [...document.images].every((one) => one.naturalWidth === 16)",
    );

    // Element 70 of a picture that is 16 wide.
    browser.click_at(".canvas", "", [6.5 / 16.0, 4.5 / 16.0]);
    browser.sees("code", "out[70]");
    browser.types("w");
    browser.sees(".listing .current", "out[i] = mixed;");
    browser.sees(".state tr", "weight0.0");
    browser.types("p");
    browser.sees(".listing .current", "float mixed");

    browser.types("2");
    browser.sees("td.differs.bad", "NaN");
    browser.types("3");
    browser.sees("rect title", "up to");
    browser.click("tr.link a", "mem2");
    browser.sees("circle.odd", "");

    browser.types("/meas");
    browser.sees("#outline > a:nth-child(3)", "measure");
    browser.presses("Enter");
    browser.sees("th", ".peak");
    browser.types("]");
    browser.sees("main", "2 of 3");
    browser.types("t");
    browser.click("button", "Time the device's work");
    browser.sees("p", "after one that warmed up");
}

#[test]
fn two_runs_are_compared_launch_by_launch() {
    let desk = simulation("pocl");
    desk.capture("intel", "-o good.cltrace", build("tests/programs/simulation.c", &[]), &["30", "256", "99"]).exits(0);
    let viewer = Viewer::start(desk.command("all", CLTRACE), &["app.cltrace", "good.cltrace"]);
    let mut browser = Browser::open(&desk, &format!("{}#call={BAD_LAUNCH}", viewer.address));
    browser.sees("tr.link", "2 of 256");
    browser.sees(".values", "bad_step = 2 ≠ 99");
    browser.sees("p", "(intel)");
    browser.click("a", "first difference");
    browser.sees("code", "out[69]");
}

#[test]
fn without_a_driver_it_shows_what_the_trace_holds_and_its_text_stays_text() {
    let desk = kernel("out[i] = in[i]; // <img src=x onerror=alert(1)></div>", "pocl", [8, 0], "");
    let viewer = Viewer::start(desk.without_drivers(), &[]);
    let mut browser = Browser::open(&desk, &viewer.address);
    browser.sees("p", "With no device");
    browser.click("main td a", "k");
    browser.sees("tr.link", "0 … 7");
    browser.sees(".listing", "<img src=x onerror=alert(1)></div>");
    assert_eq!(browser.evaluate("document.images.length"), 0);
    browser.click("button", "Step through it");
    browser.sees("[role=alert]", "needs an OpenCL device");
}

#[test]
fn a_slow_step_shows_progress_and_can_be_cancelled() {
    let desk =
        kernel("while (__OPENCL_VERSION__ == 120 && ((volatile global int *)out)[0] == 0) {}", "pocl", [8, 0], "");
    let viewer = Viewer::start(desk.command("all", CLTRACE), &["--device", "oclgrind"]);
    let mut browser = Browser::open(&desk, &viewer.address);
    browser.click("main td a", "k");
    browser.sees("[role=status]", "Replaying up to call");
    browser.presses("Escape");
    browser.sees("[role=alert]", "Cancelled");
    browser.goes_to("page=findings");
    browser.sees("p", "No rule finds a fault");
}

#[test]
fn only_a_request_with_the_token_and_a_local_host_is_answered() {
    let desk = Desk::with("constant_buffer", "pocl");
    let viewer = Viewer::start(desk.without_drivers(), &[]);
    let (authority, token) = viewer.address.trim_start_matches("http://").split_once('/').unwrap();
    assert!(authority.starts_with("127.0.0.1:"));
    let status = |host: &str, path: &str| {
        let mut stream = TcpStream::connect(authority).unwrap();
        write!(stream, "GET /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    assert_eq!(status(authority, &format!("{token}api/session")), "200");
    assert_eq!(status(authority, &format!("{token}api/command?call=999")), "400");
    assert_eq!(status("cltrace.example", &format!("{token}api/session")), "403");
    assert_eq!(status(authority, &format!("{}/api/session", "0".repeat(32))), "403");
    assert_eq!(status(authority, "api/session"), "403");
}

#[test]
fn a_command_says_where_the_program_made_it() {
    let desk = crate::stacks::layers(&["-g"]);
    let launch = desk.cltrace("dump --function clEnqueueNDRangeKernel --json").json()["call"].clone();
    let viewer = Viewer::start(desk.command("intel", CLTRACE), &[]);
    let mut browser = Browser::open(&desk, &format!("{}#call={launch}", viewer.address));
    browser.sees("details summary code", "layers.cpp:17");
}
