//! Cuts that take statements away, or the branch, loop or switch round them.

use super::draft::{Cut, Kind, Piece};
use super::survey::{Survey, is_block, visit_with_parent};
use crate::source::tree::{Loop, Span, Statement, StatementKind};

/// What a line is worth, in tokens.
pub const LINE: f64 = 8.0;

pub fn cuts(survey: &Survey) -> Vec<Cut> {
    let mut cuts = Vec::new();
    for (_, body) in survey.bodies() {
        visit_with_parent(body, &mut |statement, parent| add_cuts(survey, statement, parent, &mut cuts));
    }
    cuts
}

/// Where a statement must stand, an empty one takes its place.
pub fn dropping(kind: Kind, statement: &Statement, parent: &Statement) -> Cut {
    let cut = Cut::new(kind, statement.span.clone());
    if is_block(parent) { cut.removing(statement.span.clone()) } else { cut.writing(statement.span.clone(), ";") }
}

fn add_cuts(survey: &Survey, statement: &Statement, parent: &Statement, cuts: &mut Vec<Cut>) {
    let span = statement.span.clone();
    let weight = survey.weight(&span);
    let is_declaration = matches!(statement.kind, StatementKind::Declaration(_));
    let is_labelled = matches!(statement.kind, StatementKind::Labelled(_));
    // The statement round a body has a cut of its own, which does the same.
    let is_whole_body = !is_block(parent) && parent.children().len() == 1 && !is_labelled_statement(parent);
    let is_loop_start = matches!(&parent.kind, StatementKind::Loop(_));
    if !is_declaration && !is_labelled && !is_whole_body && !is_loop_start && span.len() > 1 {
        let mut count = 0.0;
        statement.visit(&mut |inner| count += f64::from(!is_block(inner)));
        // The more it holds, the likelier it is to hold the failure.
        let risk = (0.15 + 0.04 * count).min(0.6);
        cuts.push(dropping(Kind::Statement, statement, parent).rated(weight + LINE * count, risk));
    }

    let keeping = |kind: Kind, part: &Span, risk: f64| {
        Cut::new(kind, span.clone()).keeping(part).rated(weight - survey.weight(part) + LINE, risk)
    };
    match &statement.kind {
        StatementKind::If { then, otherwise, .. } => {
            cuts.push(keeping(Kind::Then, &then.span, 0.5));
            cuts.extend(otherwise.iter().map(|otherwise| keeping(Kind::Else, &otherwise.span, 0.5)));
        }
        StatementKind::Loop(of) => cuts.push(one_round(survey, statement, of)),
        StatementKind::Switch { body, .. } => {
            let mut cut = keeping(Kind::Switch, &body.span, 0.5);
            let mut own = Vec::new();
            add_own_parts(body, false, &mut own);
            for part in own {
                cut = match &part.kind {
                    StatementKind::Labelled(inner) => cut.removing(part.span.start..inner.span.start),
                    StatementKind::Break => cut.writing(part.span.clone(), ";"),
                    _ => cut,
                };
            }
            cuts.push(cut);
        }
        StatementKind::Labelled(inner) => {
            cuts.push(Cut::new(Kind::Label, span.clone()).removing(span.start..inner.span.start).rated(LINE, 0.3));
        }
        _ => {}
    }
}

fn is_labelled_statement(statement: &Statement) -> bool {
    matches!(statement.kind, StatementKind::Labelled(_))
}

/// The loop's start and its body, once.
fn one_round(survey: &Survey, statement: &Statement, of: &Loop) -> Cut {
    let span = statement.span.clone();
    let body = &of.body.span;
    let mut cut = Cut::new(Kind::Loop, span.clone());
    let mut gain = survey.weight(&span) - survey.weight(body) + LINE;
    match &of.start {
        Some(start) => {
            let last = body.end - 1;
            cut = cut.writing(span.start..start.span.start, "{").removing(start.span.end..body.start);
            cut = cut.replacing(last..body.end, vec![Piece::Old(last..body.end), Piece::New("}".into())]);
            gain -= survey.weight(&start.span);
        }
        None => cut = cut.keeping(body),
    }
    let mut own = Vec::new();
    add_own_parts(&of.body, false, &mut own);
    for jump in own.into_iter().filter(|part| !is_labelled_statement(part)) {
        cut = cut.removing(jump.span.start..jump.span.start + 1);
    }
    cut.rated(gain, 0.5)
}

/// The labels and jumps in a body that belong to no loop or switch inside it.
pub fn add_own_parts<'t>(statement: &'t Statement, is_in_switch: bool, parts: &mut Vec<&'t Statement>) {
    match statement.kind {
        StatementKind::Loop(_) => return,
        StatementKind::Continue => parts.push(statement),
        StatementKind::Break | StatementKind::Labelled(_) if !is_in_switch => parts.push(statement),
        _ => {}
    }
    for child in statement.children() {
        add_own_parts(child, is_in_switch || matches!(statement.kind, StatementKind::Switch { .. }), parts);
    }
}
