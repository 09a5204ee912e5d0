//! A trace's programs as files to edit, and the edited files back as a replay's sources.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{EditedSource, Includes};
use cltrace_proto::{Api, Call, Id, Kind, Param, text};

use super::walk;
use crate::{Error, Result};

/// Lists each program's options and kernels. It is not read back.
const INDEX: &str = "programs.txt";

/// One file of the folder, with its recorded text. Program 0 marks one that a replay cannot replace.
struct SourceFile {
    path: String,
    source: EditedSource,
}

/// The files that a trace's programs give, and each program's lines in the index.
#[derive(Default)]
struct Programs {
    files: Vec<SourceFile>,
    index: BTreeMap<Id, Vec<String>>,
}

impl Programs {
    fn of(trace: &Trace) -> Result<Self> {
        let mut programs = Self::default();
        walk(trace, |state, call| {
            if Id(call.result).is(Kind::Program) {
                programs.add_call(Id(call.result), call);
            } else if !call.api().is_query() && state.program(call.id(Param::program)).is_some() {
                programs.add_call(call.id(Param::program), call);
            }
            Ok(())
        })?;
        Ok(programs)
    }

    /// Takes a call that creates or uses the program.
    fn add_call(&mut self, program: Id, call: &Call) {
        let api = call.api();
        let facts = call.facts();
        let name = program.to_string();
        let mut lines = self.index.remove(&program).unwrap_or_default();
        if api == Api::clCreateProgramWithSource {
            self.add_source(&name, program, call.get(Param::sources).strings().concat());
        } else if api.is_build() {
            lines.push(format!("{}: {}", api.name(), text::line(call.get(Param::options).bytes())));
            self.add_includes(&name, program, facts.includes.as_ref());
        } else if let Some(recipe) = &facts.recipe {
            let is_linked = recipe.units.len() > 1;
            for (number, unit) in (1..).zip(&recipe.units) {
                let stem = if is_linked { format!("{name}-part{number}") } else { name.clone() };
                let owner = if is_linked { Id::NULL } else { program };
                lines.push(format!("a binary, built from {stem}.cl: {}", text::line(&unit.options)));
                self.add_source(&stem, owner, unit.source.clone());
                self.add_includes(&stem, owner, unit.includes.as_ref());
            }
        } else if call.result == program.0 {
            lines.push(format!("no source: made by {}", api.name()));
        }
        for kernel in &facts.kernels {
            let line = format!("kernel {}", text::line(&kernel.name));
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        self.index.insert(program, lines);
    }

    fn add_source(&mut self, stem: &str, owner: Id, text: Vec<u8>) {
        let source = EditedSource { program: owner.0, file: String::new(), text };
        self.files.push(SourceFile { path: format!("{stem}.cl"), source });
    }

    fn add_includes(&mut self, stem: &str, owner: Id, includes: Option<&Includes>) {
        let Some(includes) = includes else { return };
        for (number, file) in (1..).zip(&includes.files) {
            let Some(name) = includes.flat_name(number) else { continue };
            let path = format!("{stem}-include/{name}");
            let source = EditedSource { program: owner.0, file: name, text: file.text.clone() };
            self.files.push(SourceFile { path, source });
        }
    }

    fn index_text(&self) -> String {
        let mut text = String::new();
        for (program, lines) in &self.index {
            text += &format!("{program}\n");
            for line in lines {
                text += &format!("  {line}\n");
            }
        }
        text
    }
}

/// Writes each program's source and include files into the folder. Returns how many files that is.
pub fn write(trace: &Trace, folder: &Path) -> Result<u64> {
    let programs = Programs::of(trace)?;
    if programs.files.is_empty() {
        return Err(Error::Cannot("the trace has no program with a source".into()));
    }
    for file in &programs.files {
        let path = folder.join(&file.path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, &file.source.text)?;
    }
    fs::write(folder.join(INDEX), programs.index_text())?;
    Ok(programs.files.len() as u64)
}

/// The files of the folder that differ from what [`write`] puts there. Missing ones count as unchanged.
pub fn edited(trace: &Trace, folder: impl AsRef<Path>) -> Result<Vec<EditedSource>> {
    let folder = folder.as_ref();
    let refuse = |path: &str, why: &str| Error::Cannot(format!("{}: {why}", folder.join(path).display()));
    let mut files = BTreeMap::new();
    read_folder(folder, "", &mut files).map_err(|error| refuse("", &error.to_string()))?;
    if files.is_empty() {
        return Err(refuse("", "there is no source in it; `cltrace export --format sources` writes them"));
    }
    let mut changed = Vec::new();
    for SourceFile { path, source: recorded } in Programs::of(trace)?.files {
        let Some(text) = files.remove(&path) else { continue };
        if text == recorded.text {
            continue;
        }
        if recorded.program == 0 {
            return Err(refuse(&path, "a part of a linked binary cannot be replaced"));
        }
        changed.push(EditedSource { text, ..recorded });
    }
    match files.keys().next() {
        Some(stray) => Err(refuse(stray, "it matches no program or include file of the trace")),
        None => Ok(changed),
    }
}

fn read_folder(folder: &Path, prefix: &str, files: &mut BTreeMap<String, Vec<u8>>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // Editors leave hidden files and backups behind.
        let is_leftover = name.starts_with(['.', '#']) || [".bak", ".orig", "~"].iter().any(|end| name.ends_with(end));
        if is_leftover || name == INDEX {
            continue;
        }
        if !entry.path().is_dir() {
            files.insert(format!("{prefix}{name}"), fs::read(entry.path())?);
        } else if prefix.is_empty() {
            read_folder(&entry.path(), &format!("{name}/"), files)?;
        }
    }
    Ok(())
}
