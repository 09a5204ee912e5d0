//! A trace's programs as files to edit, and the edited files back as a replay's sources.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{EditedSource, Includes};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Id, Param, text};

use crate::{Error, Result};

/// Lists each program's options and kernels. It is not read back.
const INDEX: &str = "programs.txt";

/// Calls `each` with the path and the recorded text of every file, and returns the index's text.
/// Program 0 marks a file that a replay cannot replace.
fn visit(trace: &Trace, mut each: impl FnMut(String, EditedSource) -> Result<()>) -> Result<String> {
    let mut state = State::default();
    let mut index = BTreeMap::<Id, Vec<String>>::new();
    for call in trace.calls() {
        state.apply(&call);
        let id =
            Id(call.result).non_null().filter(|&id| state.program(id).is_some()).unwrap_or(call.id(Param::program));
        let Some(program) = state.program(id).filter(|_| !call.api().is_query()) else { continue };
        let mut unit = |stem: &str, owner: Id, source: Option<&[u8]>, includes: Option<&Includes>| {
            let own = source.map(|text| (format!("{stem}.cl"), String::new(), text));
            let included =
                includes.into_iter().flat_map(|all| (1..).zip(&all.files).map(move |(n, file)| (all, n, file)));
            let included = included.filter_map(|(all, number, file)| {
                let name = all.flat_name(number)?;
                Some((format!("{stem}-include/{name}"), name, &file.text[..]))
            });
            own.into_iter().chain(included).try_for_each(|(path, file, text)| {
                each(path, EditedSource { program: owner.0, file, text: text.into() })
            })
        };
        let lines = index.entry(id).or_default();
        let facts = call.facts();
        match (call.api(), facts.recipe.as_ref().map(|recipe| &recipe.units[..])) {
            (Api::clCreateProgramWithSource, _) => unit(&id.to_string(), id, Some(&program.source), None)?,
            (api, _) if api.is_build() => {
                lines.push(format!("{}: {}", api.name(), text::line(call.get(Param::options).bytes())));
                unit(&id.to_string(), id, None, facts.includes.as_ref())?;
            }
            (_, Some(parts)) => {
                for (number, part) in (1..).zip(parts) {
                    let (stem, owner) =
                        if parts.len() == 1 { (id.to_string(), id) } else { (format!("{id}-part{number}"), Id::NULL) };
                    lines.push(format!("a binary, built from {stem}.cl: {}", text::line(&part.options)));
                    unit(&stem, owner, Some(&part.source), part.includes.as_ref())?;
                }
            }
            (api, None) if call.result == id.0 => lines.push(format!("no source: made by {}", api.name())),
            _ => {}
        }
        for kernel in facts.kernels.iter().map(|kernel| format!("kernel {}", text::line(&kernel.name))) {
            lines.extend((!lines.contains(&kernel)).then_some(kernel));
        }
    }
    let entry =
        |(id, lines): (&Id, &Vec<String>)| lines.iter().fold(format!("{id}\n"), |all, line| all + "  " + line + "\n");
    Ok(index.iter().map(entry).collect())
}

/// Writes each program's source and include files into the folder. Returns how many files that is.
pub fn write(trace: &Trace, folder: &Path) -> Result<u64> {
    let mut count = 0;
    let index = visit(trace, |path, source| {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        count += 1;
        Ok(fs::write(path, source.text)?)
    })?;
    if count == 0 {
        return Err(Error::Cannot("the trace has no program with a source".into()));
    }
    fs::write(folder.join(INDEX), index)?;
    Ok(count)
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
    visit(trace, |path, recorded| {
        match files.remove(&path).filter(|text| *text != recorded.text) {
            Some(_) if recorded.program == 0 => {
                return Err(refuse(&path, "a part of a linked binary cannot be replaced"));
            }
            Some(text) => changed.push(EditedSource { text, ..recorded }),
            None => {}
        }
        Ok(())
    })?;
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
        if name == INDEX || name.starts_with(['.', '#']) || [".bak", ".orig", "~"].iter().any(|end| name.ends_with(end))
        {
            continue;
        } else if !entry.path().is_dir() {
            files.insert(format!("{prefix}{name}"), fs::read(entry.path())?);
        } else if prefix.is_empty() {
            read_folder(&entry.path(), &format!("{name}/"), files)?;
        }
    }
    Ok(())
}
