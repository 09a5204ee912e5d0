//! The text to paste into a bug tracker. Whatever came from a trace or a driver is set as code.

use cltrace_proto::file::Trace;
use cltrace_proto::text::{self, count, size};
use cltrace_proto::{Api, Device, Param};

use super::archive;
use crate::Findings;
use crate::reduce::{Rate, Reduced};

/// A longer source is left to the zip.
const MAX_SOURCE_BYTES: usize = 4000;

pub struct Issue<'a> {
    pub title: String,
    pub findings: String,
    pub failing: &'a Device,
    pub original: &'a Trace,
    pub test: &'a Trace,
    pub reduced: &'a Reduced,
    pub is_redacted: bool,
}

pub fn title(findings: &Findings, failing: &Device) -> String {
    let Some(finding) = findings.findings.first() else { return format!("A failure on {}", failing.label()) };
    let place = match (&finding.kernel, &finding.function) {
        (Some(kernel), _) => format!(" in kernel {kernel}"),
        (None, Some(function)) => format!(" in {function}"),
        (None, None) => String::new(),
    };
    format!("{}{place} on {}", finding.kind, failing.label())
}

/// More backticks than the text has in a row, so that nothing in it can end the code.
fn fence(text: &str, least: usize) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest_run + 1))
}

fn inline(text: &str) -> String {
    let fence = fence(text, 1);
    let text = text::line(text.as_bytes());
    let space = if fence.len() > 1 { " " } else { "" };
    if text.is_empty() { text } else { format!("{fence}{space}{text}{space}{fence}") }
}

fn block(language: &str, text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}{language}\n{}\n{fence}", text::block(text.trim_end().as_bytes()))
}

fn row(role: &str, device: &Device) -> String {
    let queries = ["CL_DEVICE_NAME", "CL_PLATFORM_NAME", "CL_DEVICE_VERSION", "CL_DRIVER_VERSION"];
    // In a table, a bar ends the cell even inside code.
    let cells = queries.map(|query| inline(&device.text(query).replace('|', "¦")));
    format!("| {role} | {} |", cells.join(" | "))
}

impl Issue<'_> {
    pub fn text(&self, files: &[String], warnings: &[String]) -> String {
        let has = |name: &str| files.iter().any(|file| file.split('/').next() == Some(name));
        let mut parts = vec![format!("## {}", inline(&self.title)), block("text", &self.findings)];
        parts.extend(warnings.iter().map(|warning| format!("**Warning:** {}", inline(&warning.replace('`', "'")))));
        parts.extend(["### Devices".into(), self.devices()]);
        if let Some(Rate { failed, runs }) = self.reduced.rate
            && runs > 1
        {
            parts.push(format!("The reduced trace failed in {failed} of {runs} runs."));
        }
        parts.push("### How to run it".into());
        // The reader's machine knows the driver by its plain name.
        let name = self.failing.driver.split([' ', '@']).next().unwrap_or_default();
        let driver = text::file_name(name.trim_end_matches(&format!("-{}", self.failing.driver_version())).as_bytes());
        if !self.failing.settings().is_empty() {
            parts.push("The failure needs these variables:".into());
            parts.push(block("sh", &format!("export {}", text::line(self.failing.settings().as_bytes()))));
        }
        if has(archive::PROGRAM) {
            parts.push(
                "The C program needs only the OpenCL headers. It exits 0 where the device does what the good one did."
                    .into(),
            );
            parts.push(block("sh", "unzip REPORT.zip && make -C repro\nrepro/repro --list\nrepro/repro NUMBER"));
        }
        if has(archive::PIGLIT) {
            parts.push("With piglit:".into());
            parts.push(block("sh", "unzip REPORT.zip && cl-program-tester piglit.cl"));
        }
        let strict = if self.reduced.needs_strict { " --strict" } else { "" };
        let name = if has(archive::TRACE) { "REPORT.zip" } else { "REPORT.zip.cltrace" };
        parts.push("With cltrace:".into());
        parts.push(block("sh", &format!("cltrace replay {name} --device {driver}{strict}")));
        let mut source = Vec::new();
        for call in self.test.calls().filter(|call| call.api() == Api::clCreateProgramWithSource) {
            source.extend(call.get(Param::sources).strings().concat());
        }
        if (1..=MAX_SOURCE_BYTES).contains(&source.len()) {
            parts.extend(["### Source".into(), block("c", &text::block(&source))]);
        }
        let measure = |trace: &Trace| format!("{} ({})", count(trace.call_count(), "call"), size(trace.size()));
        parts.push(format!(
            "cltrace {} reduced {} on {} to {}.{} {} lists what the zip holds.\n",
            env!("CARGO_PKG_VERSION"),
            measure(self.original),
            inline(&self.test.header().system),
            measure(self.test),
            if self.is_redacted { " Buffer contents and paths are replaced." } else { "" },
            inline(archive::DISCLOSURE),
        ));
        parts.join("\n\n")
    }

    fn devices(&self) -> String {
        let head = "| | device | platform | version | driver |\n|---|---|---|---|---|".to_owned();
        let mut rows = vec![head, row("fails", self.failing)];
        let mut listed = vec![self.failing];
        if let Some(good) = self.test.device() {
            let is_other_version = good.text("CL_DRIVER_VERSION") != self.failing.text("CL_DRIVER_VERSION");
            if is_other_version || !good.is_same_as(self.failing) {
                let role = if self.reduced.passes_on.is_some() { "passes" } else { "gave the expected results" };
                rows.push(row(role, good));
                listed.push(good);
            }
        }
        if let Some(recorded) = self.original.device()
            && !listed.iter().any(|device| device.is_same_as(recorded))
        {
            rows.push(row("recorded on", recorded));
        }
        rows.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_code() {
        assert_eq!(inline("a`` <b>\n"), "``` a`` <b>\\n ```");
        assert_eq!(block("c", "x\n```\n<img>"), "````c\nx\n```\n<img>\n````");
    }
}
