//! Where a part of a tree stands in what the author wrote.

use super::token::{Place, tokenize};
use super::tree::{Span, Tree};
use super::unit::OwnedUnit;
use crate::SourceLine;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    unit: usize,
    place: Place,
    /// The start of the code after macros are expanded. Safe to print.
    pub text: String,
    /// Where its first and its last token stand, or the macros that made them.
    pub offsets: [usize; 2],
    last_place: Place,
    last_token: String,
}

impl Location {
    pub fn of(tree: &Tree, unit: usize, span: Span) -> Self {
        let first = &tree.tokens[span.start];
        let last = &tree.tokens[span.end - 1];
        Self {
            unit,
            place: first.place,
            text: tree.quote(span),
            offsets: [first.offset as usize, last.offset as usize],
            last_place: last.place,
            last_token: last.text.to_string(),
        }
    }

    pub fn line(&self, units: &[OwnedUnit]) -> Option<SourceLine> {
        units[self.unit].unit().line(self.place)
    }

    /// The macro on its line that it comes from.
    pub fn macro_name(&self, units: &[OwnedUnit]) -> Option<String> {
        let unit = units[self.unit].unit();
        let written = tokenize(unit.text(self.last_place.file)?.get(self.offsets[1]..)?, 0).next()?;
        if written.is_word() && written.text != self.last_token { Some(written.text.into()) } else { None }
    }

    /// The same, where all of it comes from one use of that macro.
    pub fn enclosing_macro(&self, units: &[OwnedUnit]) -> Option<String> {
        if self.offsets[0] == self.offsets[1] { self.macro_name(units) } else { None }
    }

    /// The line that defines a macro of its unit, unless several do.
    pub fn definition_of(&self, name: &str, units: &[OwnedUnit]) -> Option<SourceLine> {
        let unit = units[self.unit].unit();
        let mut places = Vec::new();
        for (file, text) in (0..u16::MAX).map_while(|file| Some((file, unit.text(file)?))) {
            let mut follows_define = false;
            for token in tokenize(text, file) {
                if follows_define && token.text == name {
                    places.push(token.place);
                }
                follows_define = token.text == "define";
            }
        }
        if let [only] = places[..] { unit.line(only) } else { None }
    }

    /// Its code as the author wrote it, unless it lies inside a macro. Safe to print.
    pub fn code(&self, units: &[OwnedUnit]) -> String {
        const MAX_BYTES: usize = 80;
        let [start, last] = self.offsets;
        let unit = units[self.unit].unit();
        let written = unit.text(self.place.file).and_then(|text| text.get(start..last + self.last_token.len()));
        match written {
            Some(code)
                if self.place == self.last_place && code.len() <= MAX_BYTES && self.macro_name(units).is_none() =>
            {
                cltrace_proto::text::line(code)
            }
            _ => self.text.clone(),
        }
    }
}
