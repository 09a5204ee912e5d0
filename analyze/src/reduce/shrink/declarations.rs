//! Cuts that take away the members of structs, attributes and pragmas; and first values for what lacks one.

use super::draft::{Cut, Draft, Kind, Piece};
use super::statements::LINE;
use super::survey::Survey;
use crate::source::tree::{Space, Storage, Type};

pub fn cuts(survey: &Survey) -> Vec<Cut> {
    let mut cuts = Vec::new();
    add_members(survey, &mut cuts);
    add_attributes(survey, &mut cuts);
    let mut position = 0;
    for (index, (token, _)) in survey.tree.directives.iter().enumerate() {
        let shares_token = index > 0 && survey.tree.directives[index - 1].0 == *token;
        position = if shares_token { position + 1 } else { 0 };
        cuts.push(Cut::new(Kind::Directive(position), *token..token + 1).rated(LINE, 0.1));
    }
    cuts
}

/// Those that no expression names. The others then lie elsewhere, which the runs show to matter or not.
fn add_members(survey: &Survey, cuts: &mut Vec<Cut>) {
    let is_access = |&place: &usize| matches!(survey.text(place - 1), "." | "->");
    for record in survey.tree.records.iter().filter(|record| record.members.len() > 1) {
        for member in &record.members {
            if member.name.is_empty() || survey.places(&member.name).iter().any(is_access) {
                continue;
            }
            let in_list = survey.with_comma(member.span.clone());
            let gone = if in_list == member.span { member.type_start..member.span.end + 1 } else { in_list };
            let gain = gone.len() as f64;
            cuts.push(Cut::new(Kind::Member, member.span.clone()).removing(gone).rated(gain, 0.15));
        }
    }
}

fn add_attributes(survey: &Survey, cuts: &mut Vec<Cut>) {
    for &start in survey.places("__attribute__") {
        let mut open = 0;
        let closer = (start + 1..survey.tree.tokens.len()).find(|&token| {
            open += i32::from(survey.text(token) == "(") - i32::from(survey.text(token) == ")");
            open == 0
        });
        let span = start..closer.unwrap_or(start) + 1;
        cuts.push(Cut::new(Kind::Attribute, span.clone()).removing(span.clone()).rated(span.len() as f64, 0.15));
    }
}

/// Starts private structs and arrays as zeros. `sanitize` loses track of what is unset in one that is copied or large,
/// so it would not see that a cut has taken an assignment which is needed.
pub fn with_zeros(draft: Draft) -> Draft {
    let cuts = draft.read(|tree| {
        let mut cuts = Vec::new();
        for variable in &tree.variables {
            let is_private = variable.storage == Storage::Block && variable.of.space == Some(Space::Private);
            let last = variable.span.end - 1..variable.span.end;
            if is_private
                && variable.initialiser.is_none()
                && matches!(variable.of.base, Type::Record(_) | Type::Array(_))
            {
                let pieces = vec![Piece::Old(last.clone()), Piece::New("= {0}".into())];
                cuts.push(Cut::new(Kind::Value, last.clone()).replacing(last, pieces));
            }
        }
        cuts
    });
    draft.after(&cuts.unwrap_or_default())
}
