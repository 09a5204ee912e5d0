//! Evaluates integer constant expressions: conditions of `#if`, array sizes and attributes.

use super::token::Token;

const MAX_DEPTH: u32 = 64;

/// `None` where it is no such expression. `word` is the value of an identifier, if it has one.
pub fn evaluate(tokens: &[Token], word: Option<i64>) -> Option<i64> {
    let mut reader = Reader { tokens, word };
    let value = reader.binary(0, 0)?;
    if reader.tokens.is_empty() { Some(value) } else { None }
}

struct Reader<'t, 'a> {
    tokens: &'t [Token<'a>],
    word: Option<i64>,
}

/// From the binary operators that bind least to those that bind most.
pub const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

fn precedence(operator: &str) -> Option<usize> {
    if operator == "?" {
        return Some(0);
    }
    Some(1 + LEVELS.iter().position(|level| level.contains(&operator))?)
}

fn number(text: &str) -> Option<i64> {
    let value = match text.trim_end_matches(['u', 'U', 'l', 'L']) {
        digits if digits.starts_with("0x") || digits.starts_with("0X") => u64::from_str_radix(&digits[2..], 16),
        digits if digits.starts_with('0') => u64::from_str_radix(digits, 8),
        digits => digits.parse(),
    };
    Some(value.ok()? as i64)
}

impl Reader<'_, '_> {
    fn expect(&mut self, text: &str) -> Option<()> {
        if self.tokens.split_off_first()?.text == text { Some(()) } else { None }
    }

    fn operand(&mut self, depth: u32) -> Option<i64> {
        if depth >= MAX_DEPTH {
            return None;
        }
        let token = self.tokens.split_off_first()?;
        match &*token.text {
            "(" => {
                let value = self.binary(0, depth + 1)?;
                self.expect(")")?;
                Some(value)
            }
            "!" => Some((self.operand(depth + 1)? == 0).into()),
            "~" => Some(!self.operand(depth + 1)?),
            "-" => Some(self.operand(depth + 1)?.wrapping_neg()),
            "+" => self.operand(depth + 1),
            "true" => Some(1),
            _ if token.is_word() => self.word,
            text => number(text),
        }
    }

    fn binary(&mut self, lowest: usize, depth: u32) -> Option<i64> {
        let mut left = self.operand(depth)?;
        while let Some(level) = self.tokens.first().and_then(|next| precedence(&next.text)).filter(|&l| l >= lowest) {
            let operator = &*self.tokens.split_off_first()?.text;
            let right = self.binary(if operator == "?" { 0 } else { level + 1 }, depth + 1)?;
            left = match operator {
                "?" => {
                    let otherwise = self.expect(":").and_then(|()| self.binary(0, depth + 1))?;
                    if left != 0 { right } else { otherwise }
                }
                "||" => (left != 0 || right != 0).into(),
                "&&" => (left != 0 && right != 0).into(),
                "|" => left | right,
                "^" => left ^ right,
                "&" => left & right,
                "==" => (left == right).into(),
                "!=" => (left != right).into(),
                "<" => (left < right).into(),
                ">" => (left > right).into(),
                "<=" => (left <= right).into(),
                ">=" => (left >= right).into(),
                "<<" => left.wrapping_shl(right as u32),
                ">>" => left.wrapping_shr(right as u32),
                "+" => left.wrapping_add(right),
                "-" => left.wrapping_sub(right),
                "*" => left.wrapping_mul(right),
                // A division by zero is legal where `&&` or `?` passes over it.
                "/" => left.checked_div(right).unwrap_or(0),
                _ => left.checked_rem(right).unwrap_or(0),
            };
        }
        Some(left)
    }
}
