//! The results of a suite as text.

use anstyle::Style;
use cltrace_analyze::Findings;
use cltrace_proto::text;

use super::{Test, Verdict};
use crate::print::{self, BOLD, DIM, ERROR, GOOD, WARNING};

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => GOOD,
        Verdict::Incomplete => WARNING,
        _ if verdict.is_surprise() => ERROR,
        _ => DIM,
    }
}

pub fn title(test: &Test) -> String {
    let device =
        if test.device.is_empty() { String::new() } else { format!(" on {}", text::line(test.device.as_bytes())) };
    format!("{}{device}", test.trace)
}

/// One line on why it is not a plain pass.
pub fn reason(test: &Test) -> String {
    let found = test.findings.findings.first().map(|finding| finding.message.clone());
    let expected =
        test.reason.as_ref().filter(|_| !test.verdict.is_surprise()).map(|reason| text::line(reason.as_bytes()));
    match test.verdict {
        Verdict::UnexpectedPass => "it is expected to fail; --update accepts that it passes".into(),
        Verdict::Incomplete => test.findings.incomplete.first().cloned().unwrap_or_default(),
        _ => expected.or(found).unwrap_or("the expectations say so".into()),
    }
}

/// Its findings without the notes, with colours.
pub fn details(test: &Test) -> String {
    print::render(&Findings { notes: Vec::new(), ..test.findings.clone() }, "")
}

fn cell(test: &Test, shows_device: bool) -> String {
    let style = style(test.verdict);
    let gap = test.findings.notes.iter().find(|note| note.kind == "not-compared" && test.verdict == Verdict::Pass);
    let kind = test.findings.findings.first().or(gap).map(|finding| format!(": {}", finding.kind)).unwrap_or_default();
    let device = if shows_device && !test.device.is_empty() {
        format!(" on {}", text::line(test.device.as_bytes()))
    } else {
        String::new()
    };
    format!("{style}{}{style:#}{kind}{device}", test.verdict.name())
}

/// What went wrong, then a table with a column for each of the devices, then the counts. With no device, each
/// trace ran on its own.
pub fn text(tests: &[Test], devices: &[String]) -> String {
    let mut text = String::new();
    for test in tests.iter().filter(|test| test.verdict.is_surprise() || test.verdict == Verdict::Incomplete) {
        let style = style(test.verdict);
        text += &format!("{BOLD}{}{BOLD:#}: {style}{}{style:#}\n", title(test), test.verdict.name());
        let body = if test.findings.findings.is_empty() { reason(test) } else { details(test) };
        text += &format!("  {}\n\n", body.trim_end().replace('\n', "\n  "));
    }
    let columns = if devices.is_empty() { vec!["result"] } else { devices.iter().map(String::as_str).collect() };
    let mut rows = vec![print::heading(&[&["trace"], &columns[..]].concat())];
    for row in tests.chunks(columns.len()) {
        let cells = row.iter().map(|test| cell(test, devices.is_empty()));
        rows.push(std::iter::once(row[0].trace.clone()).chain(cells).collect());
    }
    let counts = counts(tests).into_iter().filter(|(_, count)| *count > 0);
    let counts: Vec<_> = counts.map(|(verdict, count)| format!("{count} {}", verdict.name())).collect();
    format!("{text}{}\n{}: {}\n", print::table(&rows), text::count(tests.len() as u64, "test"), counts.join(", "))
}

pub fn counts(tests: &[Test]) -> [(Verdict, usize); Verdict::ALL.len()] {
    Verdict::ALL.map(|verdict| (verdict, tests.iter().filter(|test| test.verdict == verdict).count()))
}
