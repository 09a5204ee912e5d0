//! Follows `#pragma pack` through a source.

use super::token::Token;

/// The largest alignment that a member of a struct gets.
#[derive(Clone, Copy, Debug, Default)]
pub enum Limit {
    #[default]
    None,
    Bytes(u64),
    Unknown,
}

impl Limit {
    pub fn apply(self, alignment: u64) -> Option<u64> {
        match self {
            Self::None => Some(alignment),
            Self::Bytes(limit) => Some(alignment.min(limit)),
            Self::Unknown => None,
        }
    }
}

#[derive(Clone, Default)]
pub struct Packing {
    /// Each limit, with the index of the first token that it holds for.
    changes: Vec<(usize, Limit)>,
    pushed: Vec<Limit>,
}

impl Packing {
    /// The limit for a struct that starts at this token.
    pub fn at(&self, token: usize) -> Limit {
        let earlier = self.changes.partition_point(|change| change.0 <= token);
        self.changes[..earlier].last().map_or(Limit::None, |change| change.1)
    }

    /// Runs one pragma. `arguments` are the tokens after `pack`, and `token` is the index of the next one.
    pub fn apply(&mut self, arguments: &[Token], token: usize) {
        let current = self.at(token);
        let words: Vec<&str> = arguments.iter().map(|argument| &*argument.text).collect();
        let limit = match words[..] {
            ["(", ")"] => Limit::None,
            ["(", "pop", ")"] => self.pushed.pop().unwrap_or(Limit::Unknown),
            ["(", "push", ")"] => {
                self.pushed.push(current);
                current
            }
            ["(", "push", ",", number, ")"] => {
                self.pushed.push(current);
                limit_of(number)
            }
            ["(", number, ")"] => limit_of(number),
            _ => return self.lose_track(token),
        };
        self.changes.push((token, limit));
    }

    /// For a pragma that is not understood, or that only some compilers see.
    pub fn lose_track(&mut self, token: usize) {
        self.pushed.clear();
        self.changes.push((token, Limit::Unknown));
    }
}

fn limit_of(number: &str) -> Limit {
    match number.parse() {
        Ok(bytes @ (1 | 2 | 4 | 8 | 16)) => Limit::Bytes(bytes),
        _ => Limit::Unknown,
    }
}
