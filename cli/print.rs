//! Prints findings, as text or JSON.

use std::io::Write;

use anyhow::Result;
use cltrace_analyze::Findings;

/// The options of every command that prints findings.
#[derive(clap::Args)]
#[group(id = "printing")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Leave out findings of this kind, or of this kind in one kernel
    #[arg(long, value_name = "KIND[:KERNEL]")]
    pub ignore: Vec<String>,
}

/// A line on standard error that is no result.
pub fn remark(text: &str) {
    writeln!(std::io::stderr(), "cltrace: {}", cltrace_proto::text::line(text.as_bytes())).ok();
}

/// Prints the findings that are not ignored, or `all_clear` where there are none, and returns the
/// exit status. The keys of `extra`, an object or null, are added to the JSON.
pub fn findings(
    arguments: &Arguments,
    mut findings: Findings,
    all_clear: &str,
    extra: serde_json::Value,
) -> Result<u8> {
    findings.ignore(&arguments.ignore);
    println!("{} {all_clear} {extra}", serde_json::to_string_pretty(&findings)?);
    Ok(findings.exit_status())
}
