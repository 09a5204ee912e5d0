//! Reads a source as one device's compiler does, given the macros that it defines.

use std::collections::{BTreeMap, BTreeSet};

use super::preprocess::preprocess_with;
use super::token::{Place, tokenize};
use super::tree::{self, Tree};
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

/// The error says where and why the unit cannot be read.
pub fn parse_unit<'a>(unit: &'a Unit, macros: &'a CompilerMacros, address_bytes: usize) -> Result<Tree<'a>, String> {
    let at = |place: Place| match unit.file_name(place.file) {
        Some(file) => format!("line {} of {file}", place.line),
        None => format!("line {}", place.line),
    };
    let preprocessed = preprocess_with(unit, macros).ok_or("its macros expand beyond all bounds")?;
    if let Some(place) = preprocessed.first_failure {
        return Err(format!("the directive at {} cannot be followed", at(place)));
    }
    tree::parse(preprocessed, address_bytes)
        .map_err(|error| format!("its source cannot be read at {}: {}", at(error.place), error.message))
}
