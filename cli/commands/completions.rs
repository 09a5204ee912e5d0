//! `cltrace completions`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, ValueEnum};
use clap_complete::Shell;

/// Print a shell's completions, or the manual page
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace completions bash > ~/.local/share/bash-completion/completions/cltrace
  cltrace completions man | man -l -
  cltrace completions man -o ~/.local/share/man/man1")]
pub struct Arguments {
    /// A shell, or `man`
    #[arg(value_name = "SHELL", value_parser = choices())]
    what: String,
    /// Write files into this folder; for `man`, a page for each command
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

fn choices() -> PossibleValuesParser {
    PossibleValuesParser::new(Shell::value_variants().iter().filter_map(Shell::to_possible_value).chain(["man".into()]))
}

pub fn run(Arguments { what, output }: Arguments) -> Result<u8> {
    let (mut command, mut text) = (crate::Cli::command(), Vec::new());
    if let Some(folder) = &output {
        std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    }
    match (Shell::from_str(&what, false).ok(), output) {
        // The generator panics where it cannot write, so it gets memory and not the pipe.
        (Some(shell), None) => clap_complete::generate(shell, &mut command, "cltrace", &mut text),
        (Some(shell), Some(folder)) => _ = clap_complete::generate_to(shell, &mut command, "cltrace", folder)?,
        (None, None) => clap_mangen::Man::new(command).render(&mut text)?,
        (None, Some(folder)) => clap_mangen::generate_to(command, folder)?,
    }
    std::io::stdout().write_all(&text)?;
    Ok(0)
}
