//! `cltrace diff`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cltrace_analyze::diff::{self, Comparison};
use cltrace_analyze::page::{self, Page};
use cltrace_analyze::show::with_stacks;
use cltrace_proto::text;
use serde_json::json;

use crate::coverage::Coverage;
use crate::output::{Force, Kind, Output};
use crate::{input, print};

/// Compare two traces: calls, statuses, and data in the kernels' own types
#[derive(clap::Args)]
#[command(after_help = "Example:
  cltrace replay app.cltrace --device pocl -o pocl.cltrace
  cltrace diff app.cltrace pocl.cltrace --html diff.html")]
pub struct Arguments {
    /// A capture or a replay
    #[arg(value_name = "A")]
    first: PathBuf,
    /// Its replay, another replay of the same trace, or another capture of the same program
    #[arg(value_name = "B")]
    second: PathBuf,
    /// Compare only what the runs read back, in order, whatever calls and kernels led there
    #[arg(long)]
    results_only: bool,
    /// Also write the comparison as a page that works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    printing: print::Arguments,
}

/// The options of every command that compares floats.
#[derive(clap::Args)]
#[group(id = "tolerance")]
pub struct Tolerance {
    /// Allow no difference in floats [default: about 3e-5 of a float's size, and what sums that cancel carry]
    #[arg(long, conflicts_with = "ulp")]
    exact: bool,
    /// Allow floats to differ by this many units in the last place
    #[arg(long, value_name = "N")]
    ulp: Option<u64>,
}

impl Tolerance {
    pub fn options(&self) -> diff::Options {
        diff::Options { exact: self.exact, ulp: self.ulp }
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    ensure!(arguments.first != *"-" || arguments.second != *"-", "only one trace can come from standard input");
    let html = arguments.html.as_deref().map(|path| Output::new(path, Kind::Page, arguments.force)).transpose()?;
    let first = input::open(Some(&arguments.first))?;
    let second = input::open(Some(&arguments.second))?;
    let options = arguments.tolerance.options();
    let mut comparison = if arguments.results_only {
        diff::diff_results(&first, &second, &options)
    } else {
        diff::diff(&first, &second, &options)?
    };
    comparison.findings = with_stacks(&first, comparison.findings);
    let coverage = Coverage::after_ignoring(&mut comparison, &arguments.printing);
    let mut out: Box<dyn Write> = Box::new(anstream::stdout());
    if let (Some(output), Some(path)) = (html, &arguments.html) {
        let name = |path: &PathBuf| text::line(path.file_name().unwrap_or_default().as_encoded_bytes());
        let title = format!("{} and {}", name(&arguments.first), name(&arguments.second));
        let Comparison { findings, differences, .. } = &comparison;
        let page = page::render(&Page { title: &title, findings, differences, first: &first, second: Some(&second) })?;
        out = output.write(|file| file.write_all(page.as_bytes()))?;
        print::remark(&format!("wrote {}", path.display()));
    }
    coverage.print(&mut out, &arguments.printing, comparison.findings, "no difference", json!({}))
}
