//! Prints parts of a tree as source.

use super::{Span, Tree};

impl Tree<'_> {
    /// The directives before the tokens with these indexes.
    pub fn directives_before(&self, tokens: Span) -> impl Iterator<Item = &str> {
        let first = self.directives.partition_point(|(at, _)| *at < tokens.start);
        self.directives[first..].iter().take_while(move |(at, _)| *at < tokens.end).map(|(_, text)| text.as_str())
    }

    /// The tokens as the compiler is to see them, with the directives between them.
    pub fn print(&self, span: Span) -> String {
        let mut text = String::new();
        for index in span.clone() {
            if index > span.start {
                for directive in self.directives_before(index..index + 1) {
                    text += &format!("\n{directive}\n");
                }
                text.push(' ');
            }
            text += &self.tokens[index].text;
        }
        text
    }

    /// The same, with other text in place of some parts. Those are in order, and do not overlap.
    pub fn print_with(&self, span: Span, parts: impl IntoIterator<Item = (Span, String)>) -> String {
        let mut pieces = Vec::new();
        let mut at = span.start;
        for (part, text) in parts {
            pieces.push(self.print(at..part.start));
            pieces.push(text);
            at = part.end;
        }
        pieces.push(self.print(at..span.end));
        pieces.retain(|piece| !piece.is_empty());
        pieces.join(" ")
    }

    /// The start of the tokens for a reader, spaced as the author has them. Safe to print.
    pub fn quote(&self, span: Span) -> String {
        const MAX_BYTES: usize = 60;
        let mut text = String::new();
        for token in &self.tokens[span] {
            if text.len() > MAX_BYTES {
                text += " …";
                break;
            }
            if token.after_space && !text.is_empty() {
                text.push(' ');
            }
            text.extend(token.text.chars().take(MAX_BYTES));
        }
        cltrace_proto::text::line(text.as_bytes())
    }
}
