//! Captures and replays the test program, with the commands that a user would type.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use cltrace_analyze::Finding;
use cltrace_driver::registry::{self, Entry};
use cltrace_proto::file::Trace;

use super::{Report, shown, test_program};

const SHOWN_LINES: usize = 8;

fn does_not_run() -> Finding {
    Finding::new("kernel-does-not-run", "a one-line kernel fails, also without cltrace")
        .hint("reinstall the first platform's driver, and check that its compiler's cache can be written")
}

/// Adds the first lines of what the failing command printed.
fn with_output(mut finding: Finding, output: &str) -> Finding {
    for line in output.lines().take(SHOWN_LINES) {
        finding = finding.detail(line);
    }
    finding
}

/// For a system whose library has no loader in it that would take cltrace's layer.
pub fn examine_without_capture(time_limit: Duration, report: &mut Report) -> Result<()> {
    let [cltrace, task @ ..] = test_program::words(test_program::RUN_KERNEL, time_limit)?;
    match test_program::outcome(Command::new(cltrace).args(task))? {
        Ok(_) => report.fine.push("ran a kernel; capture was not tried, since this library takes no layers".into()),
        Err(complaint) => report.problem(with_output(does_not_run(), &complaint)),
    }
    Ok(())
}

/// With `only`, the program sees that driver and no other, and has that `NAME=value`.
pub fn examine(
    only: Option<(&Entry, Option<&str>)>,
    time_limit: Duration,
    sandbox: bool,
    report: &mut Report,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let trace = folder.path().join("test.cltrace");
    let [cltrace, task @ ..] = test_program::words(test_program::RUN_KERNEL, time_limit)?;
    if let Some((entry, _)) = only {
        let name = cltrace_proto::text::file_name(entry.name.as_bytes());
        std::fs::write(folder.path().join(format!("{name}.icd")), [entry.library.as_encoded_bytes(), b"\n"].concat())?;
    }
    let command = || {
        let mut command = Command::new(&cltrace);
        if let Some((_, variable)) = only {
            command.env(registry::VENDORS, folder.path()).env_remove(registry::FILENAMES);
            command.envs(variable.and_then(|entry| entry.split_once('=')));
        }
        command
    };
    let mut capture = command();
    capture.args(["capture", "--require-trace", "-o"]).arg(&trace).arg("--").arg(&cltrace).args(&task);
    if let Err(complaint) = test_program::outcome(&mut capture)? {
        if let Err(complaint) = test_program::outcome(command().args(&task))? {
            report.problem(with_output(does_not_run(), &complaint));
            return Ok(());
        }
        let finding = Finding::new("capture-fails", "a small program runs, but cannot be captured");
        let hint = "cltrace needs a cache folder (XDG_CACHE_HOME, or /var/cache/cltrace for root) \
            that it may write and load a library from";
        report.problem(with_output(finding.hint(hint), &complaint));
        return Ok(());
    }

    let device = Trace::open(&trace)?.device().map_or_else(|| "no device".into(), |device| device.label());
    let mut replay = command();
    replay.arg("replay").arg(&trace).args(["--timeout", &time_limit.as_secs().to_string()]);
    if !sandbox {
        replay.arg("--no-sandbox");
    }
    if let Err(complaint) = test_program::outcome(&mut replay)? {
        let message = format!("a small program was captured on {device}, but its replay fails");
        let hint = "try --no-sandbox: the driver may need something that the sandbox denies";
        report.problem(with_output(Finding::new("replay-fails", message).hint(hint), &complaint));
        return Ok(());
    }
    let alone = only.map(|(entry, _)| format!(", with only `{}` visible", shown(&entry.name))).unwrap_or_default();
    report.fine.push(format!("captured and replayed a kernel on {device}{alone}"));
    Ok(())
}
