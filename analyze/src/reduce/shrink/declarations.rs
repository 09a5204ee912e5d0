//! Cuts that take away the members of structs, attributes and pragmas.

use super::draft::{Cut, Kind};
use super::statements::LINE;
use super::survey::Survey;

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
