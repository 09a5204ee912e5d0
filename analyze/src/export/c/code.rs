//! Collects the declarations and statements of main.c.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use rustc_hash::FxHashSet;

use super::literal;

/// A compiler's time grows faster than a function's length.
const STATEMENTS_IN_FUNCTION: usize = 400;
const LINE_WIDTH: usize = 116;

pub struct Code {
    declared: FxHashSet<String>,
    constants: Vec<String>,
    /// Names by type.
    variables: BTreeMap<&'static str, Vec<String>>,
    /// Arrays and function pointers.
    definitions: Vec<String>,
    /// The function that is being written, and those before it.
    statements: Vec<String>,
    parts: BufWriter<File>,
    part_count: usize,
}

impl Code {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            declared: FxHashSet::default(),
            constants: Vec::new(),
            variables: BTreeMap::new(),
            definitions: Vec::new(),
            statements: Vec::new(),
            parts: BufWriter::new(tempfile::tempfile()?),
            part_count: 0,
        })
    }

    /// True the first time that it is asked about a name.
    pub fn is_new(&mut self, name: &str) -> bool {
        !self.declared.contains(name) && self.declared.insert(name.into())
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.declared.contains(name)
    }

    pub fn variable(&mut self, c_type: &'static str, name: String) -> String {
        if self.is_new(&name) {
            self.variables.entry(c_type).or_default().push(name.clone());
        }
        name
    }

    pub fn constant(&mut self, name: String, value: u64) -> String {
        if self.is_new(&name) {
            self.constants.push(format!("#define {name} {}", literal::number(value)));
        }
        name
    }

    pub fn define(&mut self, definition: String) {
        self.definitions.push(definition);
    }

    pub fn statement(&mut self, statement: String) {
        self.statements.push(wrap(&statement, "    ", "        "));
    }

    pub fn comment(&mut self, text: &str) {
        self.statements.push(format!("    /* {} */", literal::comment(text)));
    }

    pub fn blank_line(&mut self) {
        if self.statements.last().is_some_and(|last| !last.is_empty()) {
            self.statements.push(String::new());
        }
    }

    /// Starts a new function here, if this one is long enough.
    pub fn may_split(&mut self) -> io::Result<()> {
        if self.statements.len() >= STATEMENTS_IN_FUNCTION { self.split() } else { Ok(()) }
    }

    fn split(&mut self) -> io::Result<()> {
        self.part_count += 1;
        let body = std::mem::take(&mut self.statements).join("\n");
        writeln!(self.parts, "static void part{}(void)\n{{\n{}\n}}\n", self.part_count, body.trim_end())
    }

    pub fn finish(mut self, opening: &[String], out: &mut impl Write) -> io::Result<()> {
        if self.part_count > 0 {
            self.split()?;
            self.statements = (1..=self.part_count).map(|part| format!("    part{part}();")).collect();
        }
        let opening = opening.iter().map(|line| wrap_words(&literal::comment(line)));
        writeln!(out, "/* {} */\n\n#include \"repro.h\"\n", opening.collect::<Vec<_>>().join("\n *\n * "))?;
        let declare = |(c_type, names): (&&str, &Vec<String>)| {
            let (base, star) = c_type.strip_suffix(" *").map_or((*c_type, ""), |base| (base, "*"));
            wrap(&format!("static {base} {star}{};", names.join(&format!(", {star}"))), "", "    ")
        };
        let variables: Vec<_> = self.variables.iter().map(declare).collect();
        let definitions: Vec<_> = self.definitions.iter().map(|definition| wrap(definition, "", "    ")).collect();
        for section in [&self.constants, &variables, &definitions].into_iter().filter(|lines| !lines.is_empty()) {
            writeln!(out, "{}\n", section.join("\n"))?;
        }
        let mut parts = self.parts.into_inner()?;
        parts.rewind()?;
        io::copy(&mut parts, out)?;
        writeln!(out, "int main(int argc, char **argv)\n{{\n    start(argc, argv);\n")?;
        writeln!(out, "{}\n\n    puts(\"PASS\");\n    return 0;\n}}", self.statements.join("\n").trim_end())?;
        out.flush()
    }
}

/// Breaks a long line after commas, but not inside a string or a comment.
fn wrap(text: &str, first_indent: &str, indent: &str) -> String {
    let mut wrapped = first_indent.to_owned();
    let mut line_start = 0;
    let mut from = 0;
    let mut in_string = false;
    let mut escaped = false;
    let mut in_comment = false;
    let bytes = text.as_bytes();
    for (at, &byte) in bytes.iter().enumerate() {
        if !in_string && bytes[at..].starts_with(b"/*") {
            in_comment = true;
        }
        if byte == b'"' && !escaped && !in_comment {
            in_string = !in_string;
        }
        escaped = in_string && byte == b'\\' && !escaped;
        if at + 1 == bytes.len() || (!in_string && !in_comment && bytes[at..].starts_with(b", ")) {
            let mut piece = &text[from..=at];
            if from > 0 && wrapped.len() - line_start + piece.len() > LINE_WIDTH {
                line_start = wrapped.len() + 1;
                wrapped.extend(["\n", indent]);
                piece = piece.trim_start();
            }
            wrapped.push_str(piece);
            from = at + 1;
        }
    }
    wrapped
}

fn wrap_words(paragraph: &str) -> String {
    let mut lines = Vec::<String>::new();
    for word in paragraph.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < 100) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n * ")
}
