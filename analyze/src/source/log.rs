//! Finds the first error in a build log.

use cltrace_proto::text;

use super::token::Place;
use super::unit::Unit;
use crate::SourceLine;

#[derive(Debug, PartialEq)]
pub struct BuildError {
    /// The compiler's words, without the place. Safe to print.
    pub message: String,
    /// The compiler's name for the file, and the line.
    pub place: Option<(String, u32)>,
}

impl BuildError {
    /// Knows `FILE:3:5: error: TEXT` (Clang, and so most drivers), `error: FILE:3:5: TEXT` (PoCL),
    /// `FILE(3): error: TEXT` (NVIDIA) and `"FILE", line 3: error: TEXT` (AMD's older compiler).
    pub fn first_in(log: &[u8]) -> Option<Self> {
        let log = text::block(log);
        let errors = || log.lines().filter_map(|line| Some((line, line.to_ascii_lowercase().find("error")?)));
        let is_diagnostic = |&(line, at): &(&str, usize)| line[at + 5..].trim_start().starts_with(':');
        let Some((line, at)) = errors().find(is_diagnostic) else {
            return errors().next().map(|(line, _)| Self { message: cut(line), place: None });
        };
        let before = line[..at].trim_end_matches("fatal ");
        let after = line[at + 5..].trim_start_matches([' ', ':']);
        let (place, message) = match (place(before), after.split_once(": ")) {
            (None, Some((first, rest))) if place(first).is_some() => (place(first), rest),
            (found, _) => (found, after),
        };
        Some(Self { message: cut(message), place })
    }

    /// The line of the unit that it is about. Compilers make up a name for the program's own source.
    pub fn line(&self, unit: &Unit) -> Option<SourceLine> {
        let (path, line) = self.place.as_ref()?;
        let file = match unit.file_named(path) {
            Some(file) => file,
            None if path.ends_with(".h") => return None,
            None => 0,
        };
        unit.line(Place { file, line: *line })
    }
}

fn cut(message: &str) -> String {
    message.trim().chars().take(300).map(|c| if c == '\t' { ' ' } else { c }).collect()
}

fn place(text: &str) -> Option<(String, u32)> {
    // PoCL adds where a macro was spelled.
    let text = text.split(" <Spelling").next()?.trim_end_matches([' ', ':']);
    let numbered = |(path, line): (&str, &str)| Some((path.trim_matches('"').to_owned(), line.parse().ok()?));
    let with_column = text.rsplit_once(':').and_then(|(rest, _)| rest.rsplit_once(':'));
    let bracketed = text.strip_suffix(')').and_then(|text| text.rsplit_once('('));
    [with_column, text.rsplit_once(':'), bracketed, text.rsplit_once(", line ")]
        .into_iter()
        .flatten()
        .find_map(numbered)
}
