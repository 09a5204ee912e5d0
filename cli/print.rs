//! Prints findings, as text or JSON.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use cltrace_analyze::{Finding, Findings};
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
    let errors = findings.findings.iter().map(|finding| diagnostic("error", ERROR, finding));
    let notes = findings.notes.iter().map(|note| diagnostic("note", NOTE, note));
    let lacking = findings.incomplete.iter().map(|why| format!("{WARNING}incomplete{WARNING:#}: {}\n", safe(why)));
    let verdict = match findings.exit_status() {
        0 if !all_clear.is_empty() => format!("{GOOD}{all_clear}{GOOD:#}\n"),
        2 => "nothing was found in the rest, which proves nothing about the whole\n".into(),
        _ => String::new(),
    };
    let last = lacking.chain([verdict]).collect::<String>();
    errors.chain(notes).chain([last]).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn safe(text: &str) -> String {
    text::block(text.as_bytes())
}

fn diagnostic(level: &str, style: Style, finding: &Finding) -> String {
    let mut lines =
        vec![format!("{style}{level}[{}]{style:#}{BOLD}: {}{BOLD:#}", finding.kind, safe(&finding.message))];
    let kernel = finding.kernel.as_ref().map(|name| format!("`{name}`")).filter(|name| !finding.message.contains(name));
    let place = [
        finding.call.map(|call| format!("call {call}")),
        finding.function.clone(),
        kernel.map(|name| format!("kernel {name}")),
        finding.statuses.as_ref().map(|[a, b]| {
            format!(
                "{} {a}, {} {b}",
                finding.runs.map_or("recorded", |r| r[0]),
                finding.runs.map_or("replayed", |r| r[1])
            )
        }),
        finding.confidence.map(|confidence| format!("({confidence})")),
    ];
    let place = place.into_iter().flatten().collect::<Vec<_>>().join("   ");
    lines.extend((!place.is_empty()).then(|| safe(&place)));
    if let Some(source) = &finding.source {
        let file = source.file.as_ref().map_or("line ".into(), |file| format!("{}:", safe(file)));
        lines.push(format!("{DIM}{file}{} |{DIM:#} {}", source.line, safe(source.text.trim())));
    }
    lines.extend(finding.details.iter().map(|detail| safe(detail)));
    lines.extend(finding.hint.iter().map(|hint| format!("{NOTE}hint{NOTE:#}: {}", safe(hint))));
    lines.extend(match (finding.folded, level) {
        (0, _) => None,
        (count, "note") => Some(format!("{DIM}and {count} more like it{DIM:#}")),
        (1, _) => Some(format!("{DIM}1 later difference follows from this one or repeats it{DIM:#}")),
        (count, _) => Some(format!("{DIM}{count} later differences follow from this one or repeat it{DIM:#}")),
    });
    lines.join("\n").replace('\n', "\n  ") + "\n"
}

/// Rows with their columns lined up. Styles in a cell take no room.
pub fn table(rows: &[Vec<String>]) -> String {
    let length = |cell: &String| anstream::adapter::strip_str(cell).map(|part| part.chars().count()).sum::<usize>();
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(length).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - length(cell))));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
