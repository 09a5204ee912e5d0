//! The attributes of a declaration that bear on how it is stored.

use super::token::Code;
use super::types::Types;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub packed: bool,
    pub aligned: Option<u64>,
    /// There is one whose effect on the layout is not known.
    pub has_unknown: bool,
}

impl Attributes {
    /// Reads each `__attribute__((…))` that stands at this index, and returns the index after them.
    pub fn read(&mut self, code: &Code, mut index: usize, types: &Types) -> usize {
        while code.at(index).trim_matches('_') == "attribute" {
            for attribute in code.split(code.inside(index + 2), ",") {
                self.add(code, attribute.start, types);
            }
            index = code.skip(index + 1);
        }
        index
    }

    fn add(&mut self, code: &Code, name: usize, types: &Types) {
        match code.at(name).trim_matches('_') {
            "packed" => self.packed = true,
            "aligned" => match types.constant(code, code.inside(name + 1)) {
                Some(alignment) if alignment.is_power_of_two() => self.aligned = self.aligned.max(Some(alignment)),
                _ => self.has_unknown = true,
            },
            "unused" | "may_alias" | "nosvm" => {}
            _ => self.has_unknown = true,
        }
    }
}
