//! The macros that one device's compiler defines.

use std::collections::{BTreeMap, BTreeSet};

use super::token::tokenize;
use super::unit::Unit;

/// For each name that the compiler has been asked about: what it expands to, or `None` if it is no macro.
pub type CompilerMacros = BTreeMap<String, Option<String>>;

/// The names in all conditions of a unit, whichever branches are taken.
pub fn names_in_conditions(unit: &Unit) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for text in (0..u16::MAX).map_while(|file| unit.text(file)) {
        let mut is_condition = false;
        let mut follows_hash = false;
        for token in tokenize(text, 0) {
            is_condition &= !token.starts_line;
            if is_condition && token.is_word() && token.text != "defined" {
                names.insert(token.text.to_string());
            }
            is_condition |= follows_hash && matches!(&*token.text, "if" | "ifdef" | "ifndef" | "elif");
            follows_hash = token.starts_line && token.text == "#";
        }
    }
    names
}
