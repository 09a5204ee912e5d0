//! Finds the files that a build will include, while they are still there.
//!
//! Conditions are not evaluated: every directive whose file exists is followed. One that finds no
//! file names a header of the compiler, or sits in a branch that is not taken.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cltrace_proto::schema::{IncludeFile, IncludeLink, Includes};
use cltrace_proto::{include, options};

const MAX_BYTES: u64 = 24 << 20;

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
    let mut folders: Vec<PathBuf> = options::values(build_options, "-I").iter().map(|f| lossy(f).into()).collect();
    folders.push(".".into());
    let mut macros: HashMap<_, _> =
        options::definitions(build_options).iter().map(|(n, v)| (lossy(n), vec![lossy(v)])).collect();
    let mut found = Found::default();
    let mut paths = Vec::<PathBuf>::new();
    let mut total = 0;
    let mut from = 0;
    while from <= found.includes.files.len() {
        let text = if from == 0 { source.to_vec() } else { found.includes.files[from - 1].text.clone() };
        let beside = from.checked_sub(1).and_then(|index| paths[index].parent()).map(Path::to_path_buf);
        for line in text.split(|&byte| byte == b'\n') {
            learn_definition(line, &mut macros);
            let Some(operand) = include::operand(line) else { continue };
            let names = names(&lossy(operand), &macros, 0);
            let first = beside.iter().filter(|_| !operand.starts_with(b"<"));
            let mut candidates = first.chain(&folders).flat_map(|folder| names.iter().map(|name| folder.join(name)));
            let Some(path) = candidates.find(|path| path.is_file()).and_then(|path| path.canonicalize().ok()) else {
                found.unresolved.extend((!matches!(operand.first(), Some(b'"' | b'<'))).then(|| lossy(operand)));
                continue;
            };
            if !paths.contains(&path) {
                total += path.metadata().map_or(0, |metadata| metadata.len());
                let Some(text) = (total <= MAX_BYTES).then(|| std::fs::read(&path).ok()).flatten() else { continue };
                let name = path.file_name().unwrap_or_default().as_encoded_bytes().into();
                found.includes.files.push(IncludeFile { name, text });
                paths.push(path.clone());
            }
            let to = paths.iter().position(|known| *known == path).unwrap_or_default() as u32 + 1;
            found.includes.links.push(IncludeLink { from: from as u32, operand: operand.into(), to });
        }
        from += 1;
    }
    found
}

/// Keeps every replacement of a macro without parameters, since any of them may be the one in force.
fn learn_definition(line: &[u8], macros: &mut HashMap<String, Vec<String>>) {
    let Some(rest) =
        line.trim_ascii_start().strip_prefix(b"#").and_then(|r| r.trim_ascii_start().strip_prefix(b"define"))
    else {
        return;
    };
    if let Some((name, value)) =
        lossy(rest).trim().split_once(char::is_whitespace).filter(|(name, _)| !name.contains('('))
    {
        macros.entry(name.into()).or_default().push(value.trim().into());
    }
}

/// The paths that an operand may stand for. A macro with parameters is taken to turn its argument
/// into a string, which is what such macros are for.
fn names(operand: &str, macros: &HashMap<String, Vec<String>>, depth: u32) -> Vec<String> {
    let operand = operand.trim();
    if operand.starts_with(['"', '<']) {
        return operand[1..].split(['"', '>']).take(1).map(String::from).collect();
    }
    let inner = operand.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')'));
    if let Some(inner) = inner.filter(|_| depth < 16) {
        return names(inner, macros, depth + 1);
    }
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let expandable =
        operand.split(|c| !is_word(c)).find_map(|word| Some((word, macros.get(word)?))).filter(|_| depth < 4);
    let expanded = expandable
        .into_iter()
        .flat_map(|(word, values)| values.iter().take(4).map(move |v| operand.replacen(word, v, 1)));
    expanded.flat_map(|text| names(&text, macros, depth + 1)).chain([operand.into()]).collect()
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
