//! Prints findings, as text or JSON.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use cltrace_analyze::{Coverage, Finding, Findings};
use cltrace_proto::text;

pub const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const NOTE: Style = AnsiColor::Cyan.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// The options of every command that prints findings.
#[derive(clap::Args)]
#[group(id = "printing")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Leave out findings of this kind, or of this kind in one kernel
    #[arg(long, value_name = "KIND[:KERNEL]", value_parser = crate::ignore::parse)]
    pub ignore: Vec<String>,
}

/// A line on standard error that is no result.
pub fn remark(text: &str) {
    writeln!(io::stderr(), "cltrace: {}", text::line(text.as_bytes())).ok();
}

/// Prints the findings that are not ignored, or `all_clear` where there are none, and returns the
/// exit status. The keys of `extra`, an object or null, are added to the JSON.
pub fn findings(arguments: &Arguments, findings: Findings, all_clear: &str, extra: serde_json::Value) -> Result<u8> {
    findings_to(&mut anstream::stdout(), arguments, findings, all_clear, extra)
}

/// The same, on a stream that takes out the colours where they are not wanted.
pub fn findings_to(
    out: &mut dyn Write,
    arguments: &Arguments,
    mut findings: Findings,
    all_clear: &str,
    extra: serde_json::Value,
) -> Result<u8> {
    // With this, every end-to-end test also checks that `--ignore` would take the kinds that it sees.
    for finding in findings.findings.iter().chain(&findings.notes) {
        debug_assert!(Finding::KINDS.contains(&finding.kind), "add `{}` to finding/kinds.rs", finding.kind);
    }
    findings.ignore(&arguments.ignore);
    let text = if arguments.json {
        let mut json = serde_json::to_value(&findings)?;
        if let (Some(object), serde_json::Value::Object(extra)) = (json.as_object_mut(), extra) {
            object.extend(extra);
        }
        serde_json::to_string_pretty(&json)? + "\n"
    } else {
        render(&findings, all_clear)
    };
    // A reader that has seen enough, such as `head`, does not turn a finding into success.
    match out.write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(findings.exit_status()),
    }
}

/// The findings as text, with colours.
pub fn render(findings: &Findings, all_clear: &str) -> String {
    let mut paragraphs = Vec::new();
    for finding in &findings.findings {
        paragraphs.push(diagnostic("error", ERROR, finding));
    }
    for note in &findings.notes {
        paragraphs.push(diagnostic("note", NOTE, note));
    }
    let mut verdict = String::new();
    for reason in &findings.incomplete {
        verdict += &format!("{WARNING}incomplete{WARNING:#}: {}\n", safe(reason));
    }
    match findings.exit_status() {
        0 if !all_clear.is_empty() => verdict += &format!("{GOOD}{all_clear}{GOOD:#}\n"),
        2 => verdict += "nothing was found in the rest, which proves nothing about the whole\n",
        _ => {}
    }
    if !verdict.is_empty() {
        paragraphs.push(verdict);
    }
    paragraphs.join("\n")
}

/// How many launches were checked, and which kernels only in part.
pub fn coverage(coverage: &Coverage) -> Vec<String> {
    const MAX_GAPS: usize = 5;
    let Coverage { launches, checked, partly_checked, .. } = coverage;
    let mut lines = vec![match (launches, partly_checked) {
        (0, _) => "checked: the trace launches no kernel".into(),
        (_, 0) => format!("checked: {checked} of {launches} launches"),
        _ => format!("checked: {checked} of {launches} launches in full, and {partly_checked} in part"),
    }];
    let in_part: Vec<_> = coverage.gaps.iter().filter(|gap| gap.partly_checked).collect();
    for gap in in_part.iter().take(MAX_GAPS) {
        lines.push(format!("  `{}` (call {}) {}", gap.kernel, gap.call, gap.reason));
    }
    if in_part.len() > MAX_GAPS {
        lines.push(format!("  and {} more kernels were checked only in part", in_part.len() - MAX_GAPS));
    }
    lines
}

/// Text from a trace or a driver, which may hold codes that a terminal would obey.
fn safe(text: &str) -> String {
    text::block(text.as_bytes())
}

fn diagnostic(level: &str, style: Style, finding: &Finding) -> String {
    let mut lines =
        vec![format!("{style}{level}[{}]{style:#}{BOLD}: {}{BOLD:#}", finding.kind, safe(&finding.message))];
    let place = place_of(finding);
    if !place.is_empty() {
        lines.push(safe(&place));
    }
    if let Some(source) = &finding.source {
        let file = source.file.as_ref().map_or("line ".into(), |file| format!("{}:", safe(file)));
        lines.push(format!("{DIM}{file}{} |{DIM:#} {}", source.line, safe(source.text.trim())));
    }
    lines.extend(finding.details.iter().map(|detail| safe(detail)));
    lines.extend(finding.hint.iter().map(|hint| format!("{NOTE}hint{NOTE:#}: {}", safe(hint))));
    lines.extend(match (finding.folded, level) {
        (0, _) => None,
        (count, "note") => Some(format!("{DIM}and {count} more like it{DIM:#}")),
        (1, _) => Some(format!("{DIM}1 more follows from this one or repeats it{DIM:#}")),
        (count, _) => Some(format!("{DIM}{count} more follow from this one or repeat it{DIM:#}")),
    });
    lines.join("\n").replace('\n', "\n  ") + "\n"
}

/// The line under the message, such as `call 41   clEnqueueNDRangeKernel   recorded CL_SUCCESS, replayed …`.
fn place_of(finding: &Finding) -> String {
    let mut parts = Vec::new();
    if let Some(call) = finding.call {
        parts.push(format!("call {call}"));
    }
    if let Some(function) = &finding.function {
        parts.push(function.clone());
    }
    if let Some(kernel) = &finding.kernel
        && !finding.message.contains(&format!("`{kernel}`"))
    {
        parts.push(format!("kernel `{kernel}`"));
    }
    if let Some([first_status, second_status]) = &finding.statuses {
        let [first_run, second_run] = finding.runs.unwrap_or(["recorded", "replayed"]);
        parts.push(format!("{first_run} {first_status}, {second_run} {second_status}"));
    }
    if let Some(confidence) = finding.confidence {
        parts.push(format!("({confidence})"));
    }
    parts.join("   ")
}

/// The first row of a [`table`].
pub fn heading(titles: &[&str]) -> Vec<String> {
    titles.iter().map(|title| format!("{BOLD}{title}{BOLD:#}")).collect()
}

/// Rows with their columns lined up. Styles in a cell take no room.
pub fn table(rows: &[Vec<String>]) -> String {
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (column, cell) in row.iter().enumerate() {
            widths[column] = visible_length(cell).max(widths[column]);
        }
    }
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width + 2 - visible_length(cell));
        }
        text += line.trim_end();
        text += "\n";
    }
    text
}

fn visible_length(cell: &str) -> usize {
    anstream::adapter::strip_str(cell).map(|part| part.chars().count()).sum()
}
