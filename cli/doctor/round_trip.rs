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

/// For a system whose library has no loader in it that would take cltrace's layer.
pub fn examine_without_capture(time_limit: Duration, report: &mut Report) -> Result<()> {
    let [cltrace, task @ ..] = test_program::words(test_program::RUN_KERNEL, time_limit)?;
    match test_program::outcome(Command::new(cltrace).args(task))? {
        Ok(_) => report.fine.push("ran a kernel; capture was not tried, since this library takes no layers".into()),
        Err(complaint) => report.problem(complaint.lines().take(SHOWN_LINES).fold(does_not_run(), Finding::detail)),
    }
    Ok(())
}

/// With `only`, the program sees that driver and no other.
pub fn examine(only: Option<&Entry>, time_limit: Duration, sandbox: bool, report: &mut Report) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let trace = folder.path().join("test.cltrace");
    let [cltrace, task @ ..] = test_program::words(test_program::RUN_KERNEL, time_limit)?;
    if let Some(entry) = only {
        let name = cltrace_proto::text::file_name(entry.name.as_bytes());
        std::fs::write(folder.path().join(format!("{name}.icd")), [entry.library.as_encoded_bytes(), b"\n"].concat())?;
    }
    let command = || {
        let mut command = Command::new(&cltrace);
        if only.is_some() {
            command.env(registry::VENDORS, folder.path()).env_remove(registry::FILENAMES);
            command.envs(registry::enabling_variables());
        }
        command
    };
    let mut failed = |finding: Finding, complaint: String| {
        report.problem(complaint.lines().take(SHOWN_LINES).fold(finding, Finding::detail));
        Ok(())
    };
    let capture = ["capture", "--require-trace", "-o"];
    if let Err(complaint) =
        test_program::outcome(command().args(capture).arg(&trace).arg("--").arg(&cltrace).args(&task))?
    {
        return match test_program::outcome(command().args(&task))? {
            Err(complaint) => failed(does_not_run(), complaint),
            Ok(_) => {
                let finding = Finding::new("capture-fails", "a small program runs, but cannot be captured");
                let hint = "cltrace needs a cache folder (XDG_CACHE_HOME, or /var/cache/cltrace for root) that it may write and load a library from";
                failed(finding.hint(hint), complaint)
            }
        };
    }
    let device = Trace::open(&trace)?.device().map_or_else(|| "no device".into(), |device| device.label());
    let mut replay = command();
    replay.arg("replay").arg(&trace).args(["--timeout", &time_limit.as_secs().to_string()]);
    if let Err(complaint) = test_program::outcome(replay.args((!sandbox).then_some("--no-sandbox")))? {
        let finding =
            Finding::new("replay-fails", format!("a small program was captured on {device}, but its replay fails"));
        return failed(
            finding.hint("try --no-sandbox: the driver may need something that the sandbox denies"),
            complaint,
        );
    }
    let alone = only.map(|entry| format!(", with only `{}` visible", shown(&entry.name))).unwrap_or_default();
    report.fine.push(format!("captured and replayed a kernel on {device}{alone}"));
    Ok(())
}
