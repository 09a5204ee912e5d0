//! `cltrace completions`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, ValueEnum};
use clap_complete::{Generator, Shell};

use crate::output::{Folder, Force, Format};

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
    #[command(flatten)]
    force: Force,
}

fn choices() -> PossibleValuesParser {
    PossibleValuesParser::new(Shell::value_variants().iter().filter_map(Shell::to_possible_value).chain(["man".into()]))
}

pub fn run(Arguments { what, output, force }: Arguments) -> Result<u8> {
    let shell = Shell::from_str(&what, false).ok();
    match output {
        Some(path) => {
            let folder = Folder::new(&path, Format::Completions, force)?;
            write_files(shell, &folder.staging()).with_context(|| format!("cannot write {}", path.display()))?;
            folder.finish()?;
        }
        None => std::io::stdout().write_all(&text(shell)?)?,
    }
    Ok(0)
}

/// The shell's completions, or with no shell the manual page.
fn text(shell: Option<Shell>) -> std::io::Result<Vec<u8>> {
    let mut command = crate::Cli::command();
    let mut text = Vec::new();
    match shell {
        // The generator panics where it cannot write, so it gets memory and not a file.
        Some(shell) => clap_complete::generate(shell, &mut command, "cltrace", &mut text),
        None => clap_mangen::Man::new(command).render(&mut text)?,
    }
    Ok(text)
}

fn write_files(shell: Option<Shell>, folder: &Path) -> std::io::Result<()> {
    match shell {
        Some(shell) => std::fs::write(folder.join(shell.file_name("cltrace")), text(Some(shell))?),
        None => clap_mangen::generate_to(crate::Cli::command(), folder),
    }
}
