//! Writes what has happened into the file of accepted results. What the user has written there stays.

use std::io::Write;

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, Value, value};

use super::expectations::{Case, Expect, Expectations};
use super::{Test, Verdict};

/// Returns how many results it has accepted.
pub fn update(expectations: &Expectations, tests: &[Test]) -> Result<usize> {
    let surprises: Vec<_> = tests.iter().filter(|test| test.verdict.is_surprise()).collect();
    let path = expectations.path.canonicalize().unwrap_or(expectations.path.clone());
    let cannot_write = || format!("cannot write {}", expectations.path.display());
    if surprises.is_empty() && path.exists() {
        return Ok(0);
    }
    let is_unchanged = std::fs::read_to_string(&path).unwrap_or_default() == expectations.text;
    anyhow::ensure!(
        is_unchanged,
        "{} was edited while the tests ran, and is left as it is",
        expectations.path.display()
    );
    let text = with_results(expectations, &surprises).with_context(cannot_write)?;
    let mut file = AtomicWriteFile::open(&path).with_context(cannot_write)?;
    file.write_all(text.as_bytes()).and_then(|()| file.commit()).with_context(cannot_write)?;
    Ok(surprises.len())
}

fn with_results(expectations: &Expectations, surprises: &[&Test]) -> Result<String> {
    let mut document: DocumentMut = expectations.text.parse()?;
    let mut at_end = document.trailing().as_str().unwrap_or_default().to_owned();
    let cases = document.entry("case").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    let cases = cases.as_array_of_tables_mut().context("--update needs each case under a [[case]] of its own")?;
    for test in surprises {
        let is_own = |case: &Case| case.is_only_for(&test.name, &test.device);
        let position = expectations.cases.iter().rposition(is_own).unwrap_or(cases.len());
        if position == cases.len() {
            let mut table = Table::from_iter([("trace", test.name.as_str()), ("device", test.device.as_str())]);
            // Comments at the end of the file stay before the cases that are added.
            if !at_end.is_empty() {
                table.decor_mut().set_prefix(std::mem::take(&mut at_end) + "\n");
            }
            cases.push(table);
        }
        let table = cases.get_mut(position).context("a case is gone")?;
        if test.verdict == Verdict::UnexpectedPass {
            let fails_too = |(other, case): (usize, &Case)| {
                other != position
                    && case.applies_to(&test.name, &test.device)
                    && case.expect.is_some_and(|expect| expect != Expect::Pass)
            };
            accept_pass(table, expectations.cases.iter().enumerate().any(fails_too));
        } else {
            accept_failure(table, test);
        }
    }
    cases.retain(|table| table.iter().any(|(key, _)| !matches!(key, "trace" | "device")));
    document.set_trailing(at_end);
    let text = document.to_string().replace("\r\n", "\n");
    Ok(if expectations.text.contains("\r\n") { text.replace('\n', "\r\n") } else { text })
}

/// Keeps the comments round the value.
fn set(table: &mut Table, key: &str, mut new: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => table[key] = value(new),
    }
}

/// Findings that are listed stay, with their comments.
fn accept_failure(table: &mut Table, test: &Test) {
    set(table, "expect", if test.verdict == Verdict::Flaky { "flaky" } else { "fail" }.into());
    let mut findings = table.get("findings").and_then(Item::as_array).cloned().unwrap_or_default();
    for pattern in test.patterns() {
        if findings.iter().all(|listed| listed.as_str() != Some(&pattern)) {
            findings.push(pattern);
        }
    }
    set(table, "findings", findings.into());
}

/// A case that has the user's words stays, and so does one that overrides another.
fn accept_pass(table: &mut Table, must_override: bool) {
    let above = table.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or_default();
    let behind = table.decor().suffix().and_then(|suffix| suffix.as_str()).unwrap_or_default();
    let has_words = table.contains_key("reason") || format!("{above}{behind}{table}").contains('#');
    if has_words || must_override {
        set(table, "expect", "pass".into());
    } else {
        table.remove("expect");
        table.remove("findings");
    }
}

#[cfg(test)]
mod tests {
    use cltrace_analyze::{Finding, Findings};

    use super::*;

    fn updated(text: &str, trace: &str, verdict: Verdict) -> String {
        let finding = Finding { kernel: Some("blur".into()), ..Finding::new("data-differs", "") };
        let findings = Findings { findings: vec![finding], ..Findings::default() };
        let (trace, name) = (trace.into(), trace.into());
        let test = Test {
            trace,
            name,
            device: "pocl".into(),
            verdict,
            runs: 1,
            seconds: 0.0,
            reason: None,
            kernels: Default::default(),
            findings,
        };
        with_results(&Expectations::parse("x.toml".as_ref(), text.into()).unwrap(), &[&test]).unwrap()
    }

    #[test]
    fn a_failure_is_added_below_the_comments_and_goes_once_it_passes() {
        let known = updated("# Our known failures.\n", "a", Verdict::Fail);
        let case =
            "[[case]]\ntrace = \"a\"\ndevice = \"pocl\"\nexpect = \"fail\"\nfindings = [\"data-differs:blur\"]\n";
        assert_eq!(known, format!("# Our known failures.\n\n{case}"));
        assert_eq!(updated(&known, "a", Verdict::Flaky), known.replace("\"fail\"", "\"flaky\""));
        assert_eq!(updated(case, "a", Verdict::UnexpectedPass), "");
    }

    #[test]
    fn comments_reasons_and_line_endings_stay() {
        let case = "[[case]]\r\ntrace = 'a'\r\ndevice = 'pocl'\r\n# bug 12\r\nexpect = \"fail\" # still\r\nfindings = ['crash'] # once\r\n";
        assert_eq!(updated(case, "a", Verdict::Fail), case.replace("'crash'", "'crash', \"data-differs:blur\""));
        assert_eq!(updated(case, "a", Verdict::UnexpectedPass), case.replace("fail", "pass"));
    }

    #[test]
    fn a_pass_keeps_the_tolerance_and_makes_an_exception_from_a_pattern() {
        let own = "[[case]]\ntrace = 'a'\ndevice = 'pocl'\nulp = 4\n";
        assert_eq!(updated(&format!("{own}expect = 'fail'\n"), "a", Verdict::UnexpectedPass), own);
        let all = "[[case]]\nexpect = 'fail'\n";
        let exception = "\n[[case]]\ntrace = \"a\"\ndevice = \"pocl\"\nexpect = \"pass\"\n";
        assert_eq!(updated(all, "a", Verdict::UnexpectedPass), format!("{all}{exception}"));
    }
}
