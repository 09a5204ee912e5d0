//! The part of a verdict that says what was compared.

use std::io::Write;

use anyhow::Result;
use cltrace_analyze::Findings;
use cltrace_analyze::diff::{Comparison, Excused};
use cltrace_proto::text;
use serde::Serialize;
use serde_json::Value as Json;

use crate::print;

/// What a comparison looked at, and what it excused.
#[derive(Default, Serialize)]
pub struct Coverage {
    calls: u64,
    results: u64,
    excused: Excused,
    /// How many findings `--ignore` has dropped.
    ignored: u64,
}

impl Coverage {
    /// Drops the ignored findings from the comparison, and counts them.
    pub fn after_ignoring(comparison: &mut Comparison, printing: &print::Arguments) -> Self {
        let before = comparison.findings.findings.len();
        comparison.findings.ignore(&printing.ignore);
        let ignored = (before - comparison.findings.findings.len()) as u64;
        Self { calls: comparison.calls, results: comparison.results, excused: comparison.excused, ignored }
    }

    /// `excused: 16 bytes of padding; 1 finding ignored`. Empty where all was compared and equal.
    pub fn exceptions(&self) -> String {
        let mut parts = Vec::new();
        if self.excused != Excused::default() {
            parts.push(format!("excused: {}", self.excused.summary()));
        }
        if self.ignored > 0 {
            parts.push(format!("{} ignored", text::count(self.ignored, "finding")));
        }
        parts.join("; ")
    }

    /// Prints the findings and this, and returns the exit status. `no_difference` starts the line for no finding.
    pub fn print(
        &self,
        out: &mut dyn Write,
        printing: &print::Arguments,
        findings: Findings,
        no_difference: &str,
        mut json: Json,
    ) -> Result<u8> {
        let mut extent = text::count(self.results, "result");
        if self.calls > 0 || self.results == 0 {
            extent = format!("{} and {extent}", text::count(self.calls, "call"));
        }
        self.add_to(&mut json)?;
        let status = print::findings_to(out, printing, findings, &format!("{no_difference} in {extent}"), json)?;
        if !printing.json && !self.exceptions().is_empty() {
            // A reader that has gone does not change the verdict.
            writeln!(out, "{}", self.exceptions()).ok();
        }
        Ok(status)
    }

    pub fn add_to(&self, json: &mut Json) -> Result<()> {
        if let (Json::Object(object), Json::Object(keys)) = (json, serde_json::to_value(self)?) {
            object.extend(keys);
        }
        Ok(())
    }
}
