//! Cuts that change nothing that a source computes. They follow every other cut, and so cost no runs of their own.

use super::draft::{Cut, Kind};
use super::expressions::literal;
use super::statements::{add_own_parts, dropping};
use super::survey::{Survey, is_block, target_of, visit_with_parent};
use super::{parentheses, unused};
use crate::source::constant::evaluate;
use crate::source::tree::{Expression, ExpressionKind, Loop, Statement, StatementKind};

/// A compiler may fail even on code that has no effect.
const RISK: f64 = 0.001;

pub fn cuts(survey: &Survey) -> Vec<Cut> {
    let mut cuts = unused::cuts(survey);
    for (function, body) in survey.bodies() {
        visit_with_parent(body, &mut |statement, parent| {
            if is_idle(survey, statement) {
                if is_block(parent) || statement.span.len() > 1 {
                    cuts.push(dropping(Kind::Idle, statement, parent));
                }
                return;
            }
            cuts.extend(simpler_branch(survey, statement, parent));
            cuts.extend(without_braces(survey, statement, parent));
        });
        body.visit(&mut |statement| cuts.extend(unreachable(survey, statement).or(empty_case(survey, statement))));
        if let Some(last @ Statement { kind: StatementKind::Return(None), .. }) = body.children().pop() {
            cuts.push(dropping(Kind::Idle, last, body));
        }
        function.visit_expressions(&mut |expression| cuts.extend(folded(survey, expression)));
    }
    cuts.extend(parentheses::cuts(survey));
    for cut in &mut cuts {
        cut.gain = cut.replacements.iter().map(|(span, _)| span.len() as f64).sum();
        cut.risk = RISK;
    }
    cuts
}

fn is_idle(survey: &Survey, statement: &Statement) -> bool {
    let is_own_part_idle = match &statement.kind {
        StatementKind::Other => statement.span.len() <= 1,
        StatementKind::Expression(_) | StatementKind::If { .. } | StatementKind::Switch { .. } => {
            statement.expressions().into_iter().all(|expression| survey.is_pure(expression))
        }
        StatementKind::Block(_) => true,
        StatementKind::Loop(of) => return only_counts(survey, of) && is_idle(survey, &of.body),
        _ => false,
    };
    is_own_part_idle && statement.children().into_iter().all(|child| is_idle(survey, child))
}

/// Whether a loop's head changes nothing but a variable that it declares.
fn only_counts(survey: &Survey, of: &Loop) -> bool {
    let Some(start @ Statement { kind: StatementKind::Declaration(declaration), .. }) = &of.start else { return false };
    let counter = of.step.as_ref().and_then(target_of).and_then(Expression::variable);
    let steps = of.step.iter().flat_map(|step| step.without_parentheses().operands());
    let mut parts = start.expressions().into_iter().chain(&of.condition).chain(steps);
    declaration.declarators.iter().any(|one| Some(one.variable) == counter) && parts.all(|part| survey.is_pure(part))
}

fn constant(survey: &Survey, expression: &Expression) -> Option<i64> {
    if expression.is_constant { evaluate(&survey.tree.tokens[expression.span.clone()], None) } else { None }
}

/// An `if` whose condition is fixed or whose `else` is empty; a loop that runs never, or once.
fn simpler_branch(survey: &Survey, statement: &Statement, parent: &Statement) -> Option<Cut> {
    let cut = Cut::new(Kind::Idle, statement.span.clone());
    match &statement.kind {
        StatementKind::If { condition, then, otherwise } => match (constant(survey, condition), otherwise) {
            (Some(0), None) => Some(dropping(Kind::Idle, statement, parent)),
            (Some(0), Some(otherwise)) => Some(cut.keeping(&otherwise.span)),
            (Some(_), _) => Some(cut.keeping(&then.span)),
            (None, Some(otherwise)) if is_idle(survey, otherwise) && survey.text(statement.span.end) != "else" => {
                Some(cut.removing(then.span.end..statement.span.end))
            }
            (None, _) => None,
        },
        StatementKind::Loop(of) if of.start.is_none() && constant(survey, of.condition.as_ref()?) == Some(0) => {
            let mut jumps = Vec::new();
            add_own_parts(&of.body, false, &mut jumps);
            match of.tests_last {
                true if jumps.is_empty() => Some(cut.keeping(&of.body.span)),
                true => None,
                false => Some(dropping(Kind::Idle, statement, parent)),
            }
        }
        _ => None,
    }
}

fn without_braces(survey: &Survey, block: &Statement, parent: &Statement) -> Option<Cut> {
    let StatementKind::Block(statements) = &block.kind else { return None };
    let can_go = if is_block(parent) {
        let function = survey.tree.functions.iter().find(|function| function.span.contains(&block.span.start))?;
        let declared = statements.iter().filter_map(|inner| match &inner.kind {
            StatementKind::Declaration(declaration) => Some(&declaration.declarators),
            _ => None,
        });
        // Its variables must clash with no others, and a pragma may have to start a block.
        let has_pragma = survey.tree.directives_before(block.span.start + 1..block.span.start + 2).next().is_some();
        !has_pragma
            && declared.flatten().all(|declarator| {
                let name = &survey.tree.variables[declarator.variable].name;
                survey.places_within(name, &function.span) == survey.places_within(name, &block.span)
            })
    } else {
        let is_plain =
            |only: &Statement| !matches!(only.kind, StatementKind::Declaration(_) | StatementKind::Labelled(_));
        // An `else` after it would come to belong to an `if` inside it.
        let has_if = !survey.places_within("if", &block.span).is_empty();
        let could_take_else = has_if && survey.text(block.span.end) == "else";
        matches!(&statements[..], [only] if is_plain(only)) && !could_take_else
    };
    let inside = block.span.start + 1..block.span.end - 1;
    if can_go { Some(Cut::new(Kind::Braces, block.span.clone()).keeping(&inside)) } else { None }
}

/// The statement after a jump, unless a label leads into it.
fn unreachable(survey: &Survey, block: &Statement) -> Option<Cut> {
    use StatementKind::*;
    let Block(statements) = &block.kind else { return None };
    let pair = statements.windows(2).find(|pair| {
        let has_label = pair[1].span.clone().any(|token| survey.text(token) == ":");
        let is_jump = matches!(pair[0].kind, Return(_) | Break | Continue | Goto);
        is_jump && !has_label && !matches!(pair[1].kind, Declaration(_))
    })?;
    Some(dropping(Kind::Idle, &pair[1], block))
}

/// The empty statement after a label, where another statement can take its place.
fn empty_case(survey: &Survey, block: &Statement) -> Option<Cut> {
    let StatementKind::Block(statements) = &block.kind else { return None };
    statements.windows(2).find_map(|pair| {
        let StatementKind::Labelled(inner) = &pair[0].kind else { return None };
        let can_follow = !matches!(pair[1].kind, StatementKind::Declaration(_)) && !is_idle(survey, &pair[1]);
        let is_empty = inner.span.len() == 1 && is_idle(survey, inner);
        if is_empty && can_follow { Some(dropping(Kind::Idle, inner, block)) } else { None }
    })
}

/// Arithmetic on integer constants, a cast to the type that a number has, and an operation such as `x + 0`.
fn folded(survey: &Survey, expression: &Expression) -> Option<Cut> {
    let span = expression.span.clone();
    let cut = Cut::new(Kind::Folding, span.clone());
    let is_integer = expression.of.base.element().is_some_and(|element| !element.scalar.is_float());
    let same_type = |operand: &Expression| operand.of.base == expression.of.base;
    match &expression.kind {
        ExpressionKind::Cast(operand) if expression.of.base.element().is_some() && same_type(operand) => {
            Some(cut.keeping(&operand.span))
        }
        ExpressionKind::Cast(operand) if is_integer && operand.span.len() == 1 => {
            let element =
                expression.of.base.element().filter(|element| element.lanes == 1 && element.scalar.size() >= 4)?;
            let value = u32::try_from(constant(survey, operand)?).ok().filter(|value| value >> 31 == 0)?;
            Some(cut.writing(span, literal(element, &[value.into()])))
        }
        ExpressionKind::Conditional(condition, then, otherwise) => {
            let taken = if constant(survey, condition)? == 0 { otherwise } else { then };
            if same_type(taken) { Some(cut.keeping(&taken.span)) } else { None }
        }
        ExpressionKind::Binary(operator, left, right) if is_integer => {
            if let (Some(value @ 0..=0x7fff_ffff), Some(element)) =
                (constant(survey, expression), expression.of.base.element())
            {
                return Some(cut.writing(span, literal(element, &[value as u64])));
            }
            let kept = match (constant(survey, left), *operator, constant(survey, right)) {
                (_, "+" | "-" | "|" | "^" | "<<" | ">>", Some(0)) | (_, "*" | "/", Some(1)) => left,
                (Some(0), "+" | "|" | "^", _) | (Some(1), "*", _) => right,
                _ => return None,
            };
            if same_type(kept) { Some(cut.keeping(&kept.span)) } else { None }
        }
        _ => None,
    }
}
