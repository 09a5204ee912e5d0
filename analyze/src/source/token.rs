//! Cuts OpenCL C into tokens, and pairs up their brackets.

use std::borrow::Cow;
use std::ops::Range;

/// A line of one of a unit's files. File 0 is the program's own source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub file: u16,
    pub line: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Token<'a> {
    pub text: Cow<'a, str>,
    /// For a token that a macro made: those of the macro's name.
    pub place: Place,
    pub offset: u32,
    pub starts_line: bool,
    pub after_space: bool,
    /// It names a macro inside that macro's own expansion, and so is never expanded.
    pub painted: bool,
    /// Whether it is there depends on what the compiler defines, which varies by device.
    pub doubtful: bool,
}

impl Token<'_> {
    pub fn is_word(&self) -> bool {
        is_word(&self.text)
    }

    pub fn into_owned(self) -> Token<'static> {
        Token { text: self.text.into_owned().into(), ..self }
    }
}

pub fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

const OPERATORS: [&str; 23] = [
    "<<=", ">>=", "...", "##", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=",
];

fn blank_or_newline(rest: &[u8]) -> Option<usize> {
    if rest.starts_with(b"\n") { Some(1) } else { blank(rest) }
}

/// The length of the white space or comment that `rest` starts with, unless that is a line's end.
fn blank(rest: &[u8]) -> Option<usize> {
    match rest {
        [b' ' | b'\t' | b'\r' | 0 | 11 | 12, ..] => Some(1),
        [b'\\', b'\n', ..] => Some(2),
        [b'\\', b'\r', b'\n', ..] => Some(3),
        [b'/', b'/', ..] => {
            Some((2..rest.len()).find(|&at| rest[at] == b'\n' && rest[at - 1] != b'\\').unwrap_or(rest.len()))
        }
        [b'/', b'*', tail @ ..] => Some(tail.windows(2).position(|pair| pair == b"*/").map_or(rest.len(), |n| n + 4)),
        _ => None,
    }
}

/// The length of the token that `rest` starts with. A string that is not closed ends with its line.
fn length(rest: &[u8]) -> usize {
    let is_part = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let run = |goes_on: &dyn Fn(usize) -> bool| (1..rest.len()).find(|&at| !goes_on(at)).unwrap_or(rest.len());
    match rest {
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => run(&|at| {
            is_part(rest[at]) || rest[at] == b'.' || (b"+-".contains(&rest[at]) && b"eEpP".contains(&rest[at - 1]))
        }),
        [first, ..] if is_part(*first) => run(&|at| is_part(rest[at])),
        [quote @ (b'"' | b'\''), ..] => {
            let mut at = 1;
            while at < rest.len() && rest[at] != *quote && rest[at] != b'\n' {
                at += if rest[at] == b'\\' && rest.get(at + 1) != Some(&b'\n') { 2 } else { 1 };
            }
            (at + usize::from(rest.get(at) == Some(quote))).min(rest.len())
        }
        [b'(' | b')' | b'[' | b']' | b',' | b';', ..] => 1,
        _ => OPERATORS.iter().find(|operator| rest.starts_with(operator.as_bytes())).map_or(1, |found| found.len()),
    }
}

pub fn tokenize(text: &[u8], file: u16) -> impl Iterator<Item = Token<'_>> {
    let first = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let mut at = first;
    let mut line = 1u32;
    std::iter::from_fn(move || {
        let mut starts_line = at == first;
        let start = at;
        while let Some(skipped) = blank_or_newline(&text[at..]) {
            starts_line |= text[at] == b'\n';
            line = line.saturating_add(text[at..at + skipped].iter().filter(|&&byte| byte == b'\n').count() as u32);
            at += skipped;
        }
        if at >= text.len() {
            return None;
        }
        let offset = at;
        at += length(&text[at..]);
        let text = String::from_utf8_lossy(&text[offset..at]);
        let place = Place { file, line };
        let after_space = offset > start;
        Some(Token { text, place, offset: offset as u32, starts_line, after_space, ..Token::default() })
    })
}

/// Tokens with their brackets paired. Any index may be asked for: past the end there is empty text.
#[derive(Clone)]
pub struct Code<'a> {
    pub tokens: Vec<Token<'a>>,
    partners: Vec<u32>,
}

impl<'a> Code<'a> {
    pub fn new(tokens: Vec<Token<'a>>) -> Self {
        let mut partners = Vec::new();
        let mut open = Vec::new();
        for (index, token) in (0..).zip(&tokens) {
            let opener = if matches!(&*token.text, ")" | "]" | "}") { open.pop() } else { None };
            partners.push(opener.unwrap_or(index));
            match opener {
                Some(opener) => partners[opener as usize] = index,
                None if matches!(&*token.text, "(" | "[" | "{") => open.push(index),
                None => {}
            }
        }
        Self { tokens, partners }
    }

    pub fn at(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |token| &token.text)
    }

    pub fn before(&self, index: usize) -> &str {
        self.at(index.wrapping_sub(1))
    }

    pub fn slice(&self, range: Range<usize>) -> &[Token<'a>] {
        self.tokens.get(range).unwrap_or_default()
    }

    /// The other bracket of a pair; any other token is its own partner.
    pub fn partner(&self, index: usize) -> usize {
        self.partners.get(index).map_or(index, |&partner| partner as usize)
    }

    /// The index after this token, or after the group that it opens.
    pub fn skip(&self, index: usize) -> usize {
        self.partner(index).max(index) + 1
    }

    /// What is between this opening bracket and its partner.
    pub fn inside(&self, index: usize) -> Range<usize> {
        index + 1..self.partner(index).max(index + 1)
    }

    /// The tokens of a range that are in none of its brackets, and the opening brackets.
    pub fn outer(&self, range: Range<usize>) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(Some(range.start), |&index| Some(self.skip(index))).take_while(move |&i| i < range.end)
    }

    /// The parts of a range between its outer separators.
    pub fn split(&self, range: Range<usize>, separator: &str) -> Vec<Range<usize>> {
        let mut parts = Vec::new();
        let mut start = range.start;
        for index in self.outer(range.clone()) {
            if self.at(index) == separator {
                parts.push(start..index);
                start = index + 1;
            }
        }
        parts.push(start..range.end);
        parts
    }
}
