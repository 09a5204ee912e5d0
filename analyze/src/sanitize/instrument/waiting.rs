//! Tells the loops that do nothing but wait for another work-item.

use rustc_hash::FxHashSet;

use crate::source::tree::builtins::is_atomic;
use crate::source::tree::{Expression, ExpressionKind, Space, Statement, StatementKind};

/// Whether it is a loop that asks shared memory the same question in every round, and changes nothing else.
/// One that retries a compare-and-swap asks with another value each time.
pub fn only_waits(statement: &Statement) -> bool {
    let StatementKind::Loop(of) = &statement.kind else { return false };
    let mut polls = Vec::new();
    let mut assigned = FxHashSet::default();
    let mut does_work = false;
    let mut look = |expression| {
        if is_poll(expression) {
            polls.push(expression);
        }
        match &expression.kind {
            ExpressionKind::Assign(None, target, _) if target.of.space.is_none_or(|space| space == Space::Private) => {
                does_work |= target.variable().is_none();
                assigned.extend(target.variable());
            }
            ExpressionKind::AddressOf(target) if target.of.space == Some(Space::Private) => {
                assigned.extend(target.variable());
            }
            ExpressionKind::Assign(..) | ExpressionKind::Step { .. } => does_work = true,
            ExpressionKind::Call(call) => does_work |= call.function.is_some() || call.name.ends_with("barrier"),
            _ => {}
        }
    };
    for expression in statement.expressions() {
        expression.visit(&mut look);
    }
    of.body.visit_expressions(&mut look);
    of.body.visit(&mut |inner| {
        if let StatementKind::Declaration(declaration) = &inner.kind {
            assigned.extend(declaration.declarators.iter().map(|declarator| declarator.variable));
        }
    });
    let [poll] = polls[..] else { return false };
    let mut asks_anew = false;
    poll.visit(&mut |part| asks_anew |= part.variable().is_some_and(|variable| assigned.contains(&variable)));
    !does_work && !asks_anew
}

fn is_poll(expression: &Expression) -> bool {
    match &expression.kind {
        ExpressionKind::Call(call) => is_atomic(&call.name),
        ExpressionKind::Parenthesised(_) => false,
        _ => {
            let is_shared = matches!(expression.of.space, Some(Space::Global | Space::Local));
            is_shared && expression.of.is_volatile && expression.of.base.is_arithmetic()
        }
    }
}
