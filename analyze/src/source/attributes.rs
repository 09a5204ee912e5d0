//! The attributes of a declaration that bear on how it is stored.

use super::constant::evaluate;
use super::token::Code;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub packed: bool,
    pub aligned: Option<u64>,
    /// There is one whose effect on the layout is not known.
    pub has_unknown: bool,
}

impl Attributes {
    /// Reads each `__attribute__((…))` that stands at this index, and returns the index after them.
    pub fn read(&mut self, code: &Code, mut index: usize) -> usize {
        while code.at(index).trim_matches('_') == "attribute" {
            for attribute in code.split(code.inside(index + 2), ",") {
                self.add(code, attribute.start);
            }
            index = code.skip(index + 1);
        }
        index
    }

    fn add(&mut self, code: &Code, name: usize) {
        match code.at(name).trim_matches('_') {
            "packed" => self.packed = true,
            "aligned" => match argument(code, name + 1) {
                Some(alignment) => self.aligned = self.aligned.max(Some(alignment)),
                None => self.has_unknown = true,
            },
            "unused" | "may_alias" | "nosvm" => {}
            _ => self.has_unknown = true,
        }
    }
}

/// The power of two in the parentheses that open at this index.
fn argument(code: &Code, open: usize) -> Option<u64> {
    let tokens = code.slice(code.inside(open));
    if code.at(open) != "(" || tokens.iter().any(|token| token.doubtful) {
        return None;
    }
    let number = u64::try_from(evaluate(tokens, None)?).ok()?;
    if number.is_power_of_two() { Some(number) } else { None }
}
