//! Writes what has happened into the file of accepted results. What the user has written there stays.

use std::io::Write;

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, value};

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
    // Comments at the end of the file stay before the cases that are added.
    let mut comments = document.trailing().as_str().unwrap_or_default().to_owned();
    let cases = document.entry("case").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    *cases = Item::ArrayOfTables(std::mem::take(cases).into_array_of_tables().unwrap_or_default());
    let cases = cases.as_array_of_tables_mut().context("its cases are no tables")?;
    for test in surprises {
        let is_own = |case: &Case| case.is_only_for(&test.name, &test.device);
        let position = expectations.cases.iter().rposition(is_own).unwrap_or(cases.len());
        if position == cases.len() {
            let mut table = Table::from_iter([("trace", test.name.as_str()), ("device", test.device.as_str())]);
            if !comments.is_empty() {
                table.decor_mut().set_prefix(std::mem::take(&mut comments) + "\n");
            }
            cases.push(table);
        }
        let table = cases.get_mut(position).context("a case is gone")?;
        table.remove("findings");
        if test.verdict != Verdict::UnexpectedPass {
            table["expect"] = value(if test.verdict == Verdict::Flaky { "flaky" } else { "fail" });
            table["findings"] = value(Array::from_iter(test.patterns()));
            continue;
        }
        let is_overridden = |(other, case): (usize, &Case)| {
            other != position
                && case.applies_to(&test.name, &test.device)
                && case.expect.is_some_and(|expect| expect != Expect::Pass)
        };
        table.remove("reason");
        if expectations.cases.iter().enumerate().any(is_overridden) {
            table["expect"] = value("pass");
        } else {
            table.remove("expect");
        }
    }
    comments = remove_empty(cases) + &comments;
    document.set_trailing(comments);
    Ok(document.to_string())
}

/// Removes the cases that no longer say anything. The comments above one go to the next; those above the last are returned.
fn remove_empty(cases: &mut ArrayOfTables) -> String {
    let is_empty = |table: &Table| table.iter().all(|(key, _)| matches!(key, "trace" | "device"));
    let mut comments = String::new();
    for table in cases.iter_mut() {
        let above = table.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or("\n").to_owned();
        if is_empty(table) && above.contains('#') {
            comments += &above;
        } else if !is_empty(table) && !comments.is_empty() {
            table.decor_mut().set_prefix(std::mem::take(&mut comments) + &above);
        }
    }
    cases.retain(|table| !is_empty(table));
    comments
}

#[cfg(test)]
mod tests {
    use cltrace_analyze::{Finding, Findings};

    use super::*;

    fn updated(text: &str, trace: &str, verdict: Verdict) -> String {
        let finding = Finding { kernel: Some("blur".into()), ..Finding::new("data-differs", "") };
        let findings = Findings { findings: vec![finding], ..Findings::default() };
        let (trace, name) = (trace.into(), trace.into());
        let test = Test { trace, name, device: "pocl".into(), verdict, runs: 1, seconds: 0.0, reason: None, findings };
        with_results(&Expectations::parse("x.toml".as_ref(), text.into()).unwrap(), &[&test]).unwrap()
    }

    #[test]
    fn a_failure_is_added_below_the_comments_and_goes_once_it_passes() {
        let known = updated("# Our known failures.\n", "a", Verdict::Fail);
        let case =
            "[[case]]\ntrace = \"a\"\ndevice = \"pocl\"\nexpect = \"fail\"\nfindings = [\"data-differs:blur\"]\n";
        assert_eq!(known, format!("# Our known failures.\n\n{case}"));
        assert_eq!(updated(&known, "a", Verdict::Flaky), known.replace("\"fail\"", "\"flaky\""));
        assert_eq!(updated(&known, "a", Verdict::UnexpectedPass).trim(), "# Our known failures.");
    }

    #[test]
    fn a_pass_keeps_the_tolerance_and_makes_an_exception_from_a_pattern() {
        let own = "[[case]]\ntrace = 'a'\ndevice = 'pocl'\nulp = 4 # of exp\n";
        assert_eq!(updated(&format!("{own}expect = 'fail'\nreason = 'bug 7'\n"), "a", Verdict::UnexpectedPass), own);
        let all = "[[case]]\nexpect = 'fail'\n";
        let exception = "\n[[case]]\ntrace = \"a\"\ndevice = \"pocl\"\nexpect = \"pass\"\n";
        assert_eq!(updated(all, "a", Verdict::UnexpectedPass), format!("{all}{exception}"));
    }
}
