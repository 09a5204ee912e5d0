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
    let place = finding.kernel.as_ref().map(|name| format!("kernel {name}")).or(finding.function.clone());
    format!("{}{} on {}", finding.kind, place.map(|place| format!(" in {place}")).unwrap_or_default(), failing.label())
}

/// More backticks than the text has in a row, so that nothing in it can end the code.
fn fence(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(least))
}

fn inline(text: &str) -> String {
    let (text, fence) = (text::line(text.as_bytes()), fence(text, 1));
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
        parts.extend(
            self.reduced
                .rate
                .filter(|rate| rate.runs > 1)
                .map(|Rate { failed, runs }| format!("The reduced trace failed in {failed} of {runs} runs.")),
        );
        parts.push("### How to run it".into());
        let driver = text::file_name(self.failing.driver.as_bytes());
        if has(archive::PROGRAM) {
            parts.push(
                "The C program needs only the OpenCL headers. It exits 0 where the device does what the good one did."
                    .into(),
            );
            parts.push(block("sh", "unzip REPORT.zip && make -C repro\nrepro/repro --list\nrepro/repro NUMBER"));
        }
        let strict = if self.reduced.needs_strict { " --strict" } else { "" };
        let name = if has(archive::TRACE) { "REPORT.zip" } else { "REPORT.zip.cltrace" };
        parts
            .extend(["With cltrace:".into(), block("sh", &format!("cltrace replay {name} --device {driver}{strict}"))]);
        let source: Vec<_> = self.test.calls().filter(|call| call.api() == Api::clCreateProgramWithSource).collect();
        let source: Vec<_> = source.iter().flat_map(|call| call.get(Param::sources).strings().concat()).collect();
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
            if self.is_redacted { " Buffer contents, paths and names are replaced." } else { "" },
            inline(archive::DISCLOSURE),
        ));
        parts.join("\n\n")
    }

    fn devices(&self) -> String {
        let head = "| | device | platform | version | driver |\n|---|---|---|---|---|".to_owned();
        let good = self.test.device().filter(|device| {
            !device.is_same_as(self.failing)
                || device.text("CL_DRIVER_VERSION") != self.failing.text("CL_DRIVER_VERSION")
        });
        let is_other =
            |device: &&Device| !device.is_same_as(self.failing) && !good.is_some_and(|g| g.is_same_as(device));
        let role = if self.reduced.passes_on.is_some() { "passes" } else { "gave the expected results" };
        let recorded = self.original.device().filter(is_other).map(|device| row("recorded on", device));
        let rows = [Some(head), Some(row("fails", self.failing)), good.map(|device| row(role, device)), recorded];
        rows.into_iter().flatten().collect::<Vec<_>>().join("\n")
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
