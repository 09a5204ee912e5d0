//! A source without macros, as tokens that keep their identity from one step to the next; and cuts in it.

use std::collections::BTreeMap;

use crate::source::tree::{Span, Tree};
use crate::source::{CompilerMacros, Unit, parse_unit, tokenize};

#[derive(Clone)]
pub struct Draft {
    words: Vec<Word>,
    next_id: u32,
    address_bytes: usize,
}

#[derive(Clone)]
struct Word {
    id: u32,
    text: String,
    /// Those that stand before it.
    directives: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Statement,
    Then,
    Else,
    Loop,
    Switch,
    Label,
    Value,
    /// With its position.
    Operand(usize),
    Inlining,
    Member,
    Attribute,
    /// With its position among those before one token.
    Directive(usize),
    Unused,
    Idle,
    Braces,
    Folding,
}

/// Names a cut in every draft that has it: its kind, and the ids of two tokens.
pub type Key = (Kind, [u32; 2]);

#[derive(Clone)]
pub enum Piece {
    Old(Span),
    New(String),
}

/// One way to make a draft smaller. Its spans are indexes of that draft's tokens.
#[derive(Clone)]
pub struct Cut {
    pub kind: Kind,
    /// What it is about.
    pub subject: Span,
    /// Each span gives way to its pieces.
    pub replacements: Vec<(Span, Vec<Piece>)>,
    /// About how many tokens it saves, with those that it leaves unused.
    pub gain: f64,
    /// The chance that the failure goes with it, before any run.
    pub risk: f64,
}

impl Cut {
    pub fn new(kind: Kind, subject: Span) -> Self {
        Self { kind, subject, replacements: Vec::new(), gain: 1.0, risk: 0.0 }
    }

    pub fn removing(self, span: Span) -> Self {
        self.replacing(span, Vec::new())
    }

    /// Removes all of the subject but this part.
    pub fn keeping(self, part: &Span) -> Self {
        let whole = self.subject.clone();
        self.removing(whole.start..part.start).removing(part.end..whole.end)
    }

    pub fn writing(self, span: Span, text: impl Into<String>) -> Self {
        self.replacing(span, vec![Piece::New(text.into())])
    }

    pub fn replacing(mut self, span: Span, pieces: Vec<Piece>) -> Self {
        if !span.is_empty() {
            self.replacements.push((span, pieces));
        }
        self
    }

    pub fn rated(self, gain: f64, risk: f64) -> Self {
        Self { gain, risk, ..self }
    }
}

/// The tokens that some cuts replace. Cuts can be made together where they replace none twice.
#[derive(Default)]
pub struct Claims {
    /// The end of each span, by its start.
    ends: BTreeMap<usize, usize>,
}

impl Claims {
    /// Adds the cut's tokens, unless any is taken.
    pub fn claim(&mut self, cut: &Cut) -> bool {
        let is_taken = |span: &Span| self.ends.range(..span.end).next_back().is_some_and(|(_, &end)| end > span.start);
        if cut.replacements.iter().any(|(span, _)| is_taken(span)) {
            return false;
        }
        self.ends.extend(cut.replacements.iter().map(|(span, _)| (span.start, span.end)));
        true
    }
}

impl Draft {
    pub fn of(tree: &Tree, address_bytes: usize) -> Self {
        let mut words = Vec::new();
        for (index, token) in tree.tokens.iter().enumerate() {
            let directives = tree.directives_before(index..index + 1).map(String::from).collect();
            words.push(Word { id: index as u32, text: token.text.to_string(), directives });
        }
        Self { next_id: words.len() as u32, words, address_bytes }
    }

    /// Gives `look` its tree, if it is still OpenCL C.
    pub fn read<T>(&self, look: impl FnOnce(&Tree) -> T) -> Option<T> {
        let mut text = String::new();
        for word in &self.words {
            for directive in &word.directives {
                text += &format!("\n{directive}\n");
            }
            text += &word.text;
            text.push(' ');
        }
        self.read_text(&text, look)
    }

    /// The same, for a text that has its tokens.
    pub fn read_text<T>(&self, text: &str, look: impl FnOnce(&Tree) -> T) -> Option<T> {
        let unit = Unit::of_text(text.as_bytes(), b"");
        let macros = CompilerMacros::new();
        let tree = parse_unit(&unit, &macros, self.address_bytes).ok()?;
        if tree.tokens.len() == self.words.len() { Some(look(&tree)) } else { None }
    }

    /// The ids of a span's first and last token.
    pub fn ids(&self, span: &Span) -> [u32; 2] {
        [self.words[span.start].id, self.words[span.end - 1].id]
    }

    pub fn key(&self, cut: &Cut) -> Key {
        (cut.kind, self.ids(&cut.subject))
    }

    /// With the cuts made, but for those that overlap an earlier one.
    pub fn after(&self, cuts: &[Cut]) -> Self {
        let mut claims = Claims::default();
        let mut replacements = Vec::new();
        let mut old = self.words.clone();
        for cut in cuts.iter().filter(|cut| claims.claim(cut)) {
            replacements.extend(&cut.replacements);
            if let Kind::Directive(position) = cut.kind {
                old[cut.subject.start].directives[position].clear();
            }
        }
        replacements.sort_by_key(|(span, _)| span.start);

        let mut draft = Self { words: Vec::new(), ..*self };
        let mut orphans = Vec::new();
        let mut at = 0;
        for (span, pieces) in replacements {
            draft.push(&old[at..span.start], &mut orphans);
            // Any directive but a hint for a loop holds for all that follows it.
            let directives = old[span.clone()].iter().flat_map(|word| &word.directives);
            orphans.extend(directives.filter(|directive| is_lasting(directive)).cloned());
            for piece in pieces {
                match piece {
                    Piece::Old(span) => draft.push(&old[span.clone()], &mut orphans),
                    Piece::New(text) => draft.push_new(text, &mut orphans),
                }
            }
            at = span.end;
        }
        draft.push(&old[at..], &mut orphans);
        draft
    }

    /// The directives of tokens that are gone go to the first of these.
    fn push(&mut self, words: &[Word], orphans: &mut Vec<String>) {
        for word in words {
            let mut directives = std::mem::take(orphans);
            directives.extend(word.directives.iter().filter(|directive| !directive.is_empty()).cloned());
            self.words.push(Word { id: word.id, text: word.text.clone(), directives });
        }
    }

    fn push_new(&mut self, text: &str, orphans: &mut Vec<String>) {
        for token in tokenize(text.as_bytes(), 0) {
            self.words.push(Word { id: self.next_id, text: token.text.into(), directives: std::mem::take(orphans) });
            self.next_id += 1;
        }
    }
}

fn is_lasting(directive: &str) -> bool {
    ["#undef", "#pragma OPENCL", "#pragma pack"].iter().any(|start| directive.starts_with(start))
}
