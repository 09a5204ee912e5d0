//! The top level of a source: its functions, and the declarations between them.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::preprocess::preprocess;
use super::token::{Code, Token, is_word, tokenize};
use super::unit::Unit;

const MAX_RAW_TOKENS: usize = 2_000_000;

/// A function's definition, as indexes of tokens.
#[derive(Clone, Copy)]
pub struct Definition {
    pub start: usize,
    /// Its parameters' opening parenthesis follows.
    pub name: usize,
    /// Its opening brace.
    pub body: usize,
    pub is_kernel: bool,
}

pub enum Item {
    Function(Definition),
    Declaration(Range<usize>),
}

pub fn items(code: &Code) -> Vec<Item> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut name = None;
    let mut is_kernel = false;
    let mut is_data = false;
    for index in code.outer(0..code.tokens.len()) {
        match (code.at(index), name) {
            (";", _) => items.push(Item::Declaration(start..index)),
            ("{", Some(name)) if !is_data => {
                items.push(Item::Function(Definition { start, name, body: index, is_kernel }));
            }
            (word, _) => {
                is_kernel |= matches!(word, "kernel" | "__kernel");
                is_data |= matches!(word, "=" | "typedef");
                if is_word(word) && code.at(index + 1) == "(" && !word.starts_with("__attribute") {
                    name = Some(index);
                } else if matches!(word, "struct" | "union" | "enum") {
                    name = None;
                }
                continue;
            }
        }
        start = code.skip(index);
        name = None;
        is_kernel = false;
        is_data = false;
    }
    items
}

pub fn definitions(code: &Code) -> Vec<Definition> {
    let mut definitions = Vec::new();
    for item in items(code) {
        if let Item::Function(definition) = item {
            definitions.push(definition);
        }
    }
    definitions
}

/// The tokens of each kernel of this name, and of every function that it may call.
pub fn reached_from(code: &Code, kernel: &str) -> Vec<Range<usize>> {
    let mut by_name = FxHashMap::<&str, Vec<Range<usize>>>::default();
    for found in definitions(code) {
        by_name.entry(code.at(found.name)).or_default().push(found.start..code.skip(found.body));
    }
    let mut reached = by_name.remove(kernel).unwrap_or_default();
    let mut next = 0;
    while let Some(range) = reached.get(next).cloned() {
        let called = range.filter(|&index| code.at(index + 1) == "(");
        reached.extend(called.filter_map(|index| by_name.remove(code.at(index))).flatten());
        next += 1;
    }
    reached
}

/// A function that is defined at the top level of a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    /// In bytes, from its first qualifier to its closing brace.
    pub range: Range<usize>,
    pub is_kernel: bool,
}

/// The functions of a source in their order, whichever `#if` they are under.
pub fn functions(text: &(impl AsRef<[u8]> + ?Sized)) -> Vec<Function> {
    let text = text.as_ref();
    let mut after_directive = FxHashSet::default();
    let code = Code::new(without_directives(text, &mut after_directive));
    // Where a macro makes a function's head, only its expansion has the name.
    let unit = Unit::of_text(text, b"");
    let expanded = preprocess(&unit).map_or_else(|| Code::new(Vec::new()), |expanded| expanded.code);
    let by_body: FxHashMap<_, _> =
        definitions(&expanded).into_iter().map(|found| (expanded.tokens[found.body].offset, found)).collect();
    let function = |found: Definition| {
        let (name, is_kernel) = match by_body.get(&code.tokens[found.body].offset) {
            Some(made) => (expanded.at(made.name), made.is_kernel),
            None => (code.at(found.name), found.is_kernel),
        };
        let start = (found.start..=found.name).rfind(|index| after_directive.contains(index)).unwrap_or(found.start);
        let range = code.tokens[start].offset as usize..code.tokens[code.partner(found.body)].offset as usize + 1;
        Function { name: name.into(), range, is_kernel }
    };
    definitions(&code).into_iter().map(function).collect()
}

/// Keeps every branch of an `#if`, unless the first leaves a bracket open: the others would again.
fn without_directives<'a>(text: &'a [u8], after_directive: &mut FxHashSet<usize>) -> Vec<Token<'a>> {
    let mut kept = Vec::new();
    let mut groups = Vec::<(i64, bool)>::new();
    let mut depth = 0;
    let mut tokens = tokenize(text, 0).take(MAX_RAW_TOKENS).peekable();
    while let Some(token) = tokens.next() {
        let is_skipped = groups.last().is_some_and(|group| group.1);
        if token.starts_line && token.text == "#" {
            let name = tokens.next_if(|token| !token.starts_line).unwrap_or_default();
            while tokens.next_if(|token| !token.starts_line).is_some() {}
            match (&*name.text, groups.last_mut()) {
                ("if" | "ifdef" | "ifndef", _) => groups.push((depth, is_skipped)),
                ("else" | "elif", Some(group)) => group.1 |= group.0 != depth,
                ("endif", _) => drop(groups.pop()),
                _ => {}
            }
            after_directive.insert(kept.len());
        } else if !is_skipped {
            depth += i64::from(matches!(&*token.text, "(" | "{")) - i64::from(matches!(&*token.text, ")" | "}"));
            kept.push(token);
        }
    }
    kept
}
