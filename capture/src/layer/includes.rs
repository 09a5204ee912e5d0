//! Finds the files that a build will include, while they are still there.
//!
//! Conditions are not evaluated: every directive whose file exists is followed. One that finds no
//! file names a header of the compiler, or sits in a branch that is not taken.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cltrace_proto::schema::{IncludeFile, IncludeLink, Includes};
use cltrace_proto::{include, options};

const MAX_BYTES: u64 = 24 << 20;

/// Each macro's name, with all the replacements that it has been given.
type Macros = HashMap<String, Vec<String>>;

#[derive(Default)]
pub struct Found {
    pub includes: Includes,
    /// Operands made by macros that led to no file.
    pub unresolved: Vec<String>,
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn gather(source: &[u8], build_options: &[u8]) -> Found {
    let mut folders = Vec::new();
    for folder in options::values(build_options, "-I") {
        folders.push(PathBuf::from(lossy(&folder)));
    }
    folders.push(".".into());
    let mut macros = Macros::new();
    for (name, value) in options::definitions(build_options) {
        macros.insert(lossy(&name), vec![lossy(&value)]);
    }
    let mut search = Search { folders, macros, paths: Vec::new(), total_bytes: 0, found: Found::default() };
    search.scan(0, source, None);
    // Each file that is scanned may add more.
    let mut index = 0;
    while index < search.paths.len() {
        let text = search.found.includes.files[index].text.clone();
        let path = search.paths[index].clone();
        search.scan(index as u32 + 1, &text, path.parent());
        index += 1;
    }
    search.found
}

struct Search {
    folders: Vec<PathBuf>,
    macros: Macros,
    /// Where each of the files in `found` is.
    paths: Vec<PathBuf>,
    total_bytes: u64,
    found: Found,
}

impl Search {
    /// Follows the directives in the file with that number. Files count from 1, and 0 is the program's source.
    fn scan(&mut self, number: u32, text: &[u8], own_folder: Option<&Path>) {
        for line in text.split(|&byte| byte == b'\n') {
            learn_definition(line, &mut self.macros);
            let Some(operand) = include::operand(line) else { continue };
            let Some(path) = self.resolve(operand, own_folder) else {
                let is_literal = matches!(operand.first(), Some(b'"' | b'<'));
                if !is_literal {
                    self.found.unresolved.push(lossy(operand));
                }
                continue;
            };
            if let Some(to) = self.add_file(path) {
                self.found.includes.links.push(IncludeLink { from: number, operand: operand.into(), to });
            }
        }
    }

    fn resolve(&self, operand: &[u8], own_folder: Option<&Path>) -> Option<PathBuf> {
        let mut folders = Vec::new();
        if !operand.starts_with(b"<") {
            folders.extend(own_folder);
        }
        folders.extend(self.folders.iter().map(PathBuf::as_path));
        let names = names(&lossy(operand), &self.macros, 0);
        for folder in folders {
            for name in &names {
                let path = folder.join(name);
                if path.is_file() {
                    return path.canonicalize().ok();
                }
            }
        }
        None
    }

    /// Returns the file's number, unless it cannot be read or is over the limit.
    fn add_file(&mut self, path: PathBuf) -> Option<u32> {
        if let Some(index) = self.paths.iter().position(|known| *known == path) {
            return Some(index as u32 + 1);
        }
        self.total_bytes += path.metadata().map_or(0, |metadata| metadata.len());
        if self.total_bytes > MAX_BYTES {
            return None;
        }
        let text = std::fs::read(&path).ok()?;
        let name = path.file_name().unwrap_or_default().as_encoded_bytes().into();
        self.found.includes.files.push(IncludeFile { name, text });
        self.paths.push(path);
        Some(self.paths.len() as u32)
    }
}

/// Keeps every replacement of a macro without parameters, since any of them may be the one in force.
fn learn_definition(line: &[u8], macros: &mut Macros) {
    let Some(directive) = line.trim_ascii_start().strip_prefix(b"#") else { return };
    let Some(definition) = directive.trim_ascii_start().strip_prefix(b"define") else { return };
    let definition = lossy(definition);
    let Some((name, value)) = definition.trim().split_once(char::is_whitespace) else { return };
    if !name.contains('(') {
        macros.entry(name.into()).or_default().push(value.trim().into());
    }
}

/// The paths that an operand may stand for. A macro with parameters is taken to turn its argument
/// into a string, which is what such macros are for.
fn names(operand: &str, macros: &Macros, depth: u32) -> Vec<String> {
    let operand = operand.trim();
    if let Some(quoted) = operand.strip_prefix(['"', '<']) {
        let name = quoted.split(['"', '>']).next().unwrap_or_default();
        return vec![name.into()];
    }
    if depth < 16
        && let Some((_, after_name)) = operand.split_once('(')
        && let Some(argument) = after_name.strip_suffix(')')
    {
        return names(argument, macros, depth + 1);
    }
    let mut paths = Vec::new();
    let mut words = operand.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    // The limits keep macros that name each other from taking for ever.
    if depth < 4
        && let Some(word) = words.find(|word| macros.contains_key(*word))
    {
        for replacement in macros[word].iter().take(4) {
            paths.extend(names(&operand.replacen(word, replacement, 1), macros, depth + 1));
        }
    }
    paths.push(operand.into());
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_built_by_macros_is_expanded() {
        let macros = HashMap::from([("DIR".into(), vec!["/usr/share/x".into()]), ("H".into(), vec!["\"a.h\"".into()])]);
        assert_eq!(names("M2S(DIR/inc_vendor.h)", &macros, 0)[0], "/usr/share/x/inc_vendor.h");
        assert_eq!(names("H", &macros, 0)[0], "a.h");
    }
}
