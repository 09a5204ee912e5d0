//! Cuts that take away the parentheses which macros and other cuts leave, where no reader needs them.

use super::draft::{Cut, Kind};
use super::survey::Survey;
use crate::source::tree::{Expression, ExpressionKind};

pub fn cuts(survey: &Survey) -> Vec<Cut> {
    let mut cuts = Vec::new();
    let mut add = |expression: &Expression, parent: Option<&Expression>| {
        if let ExpressionKind::Parenthesised(inner) = &expression.kind
            && are_needless(inner, expression, parent)
        {
            cuts.push(Cut::new(Kind::Braces, expression.span.clone()).keeping(&inner.span));
        }
    };
    for (_, body) in survey.bodies() {
        body.visit(&mut |statement| {
            for whole in statement.expressions() {
                add(whole, None);
                whole.visit(&mut |parent| {
                    for operand in parent.operands() {
                        add(operand, Some(parent));
                    }
                });
            }
        });
    }
    cuts
}

/// How tightly an operator binds, for those whose order everybody knows.
fn level(operator: &str) -> Option<u8> {
    match operator {
        "*" | "/" | "%" => Some(4),
        "+" | "-" => Some(3),
        "<" | ">" | "<=" | ">=" | "==" | "!=" => Some(2),
        "&&" | "||" => Some(1),
        _ => None,
    }
}

fn are_needless(inner: &Expression, outer: &Expression, parent: Option<&Expression>) -> bool {
    use ExpressionKind::*;
    let is_first = parent.is_some_and(|parent| parent.span.start == outer.span.start);
    match (&inner.kind, parent.map(|parent| &parent.kind)) {
        // One pair at a time, and a cast to a vector must not come to look like a literal.
        (_, Some(Parenthesised(_))) => false,
        (_, Some(Cast(_))) if parent.is_some_and(|parent| parent.of.base.lanes() > 1) => false,
        (Comma(..), _) => false,
        (Leaf | Variable(_) | Parenthesised(_) | Call(_) | Index(..) | Member { .. } | Lanes { .. }, _) => true,
        (_, None | Some(Call(_) | VectorLiteral(_) | List(_))) => true,
        (_, Some(Assign(..) | Index(..))) if !is_first => true,
        (
            Unary(..) | Cast(_) | Dereference(_) | AddressOf(_) | VectorLiteral(_) | Step { .. },
            Some(Binary(..) | Conditional(..) | Assign(..) | Cast(_) | Unary(..)),
        ) => true,
        (Binary(..), Some(Conditional(..))) => true,
        (Binary(own, ..), Some(Binary(other, ..))) => match (level(own), level(other)) {
            (Some(own), Some(other)) => own > other || (own == other && own > 2 && is_first),
            _ => false,
        },
        _ => false,
    }
}
