//! Cuts that put in place of an expression the value that it had, or one of its operands.

use rustc_hash::FxHashMap;

use super::draft::{Cut, Draft, Kind};
use super::survey::{Survey, target_of};
use crate::follow::Observed;
use crate::source::element::{Element, Scalar};
use crate::source::tree::{Expression, ExpressionKind, StatementKind, Type};

/// By the ids of an expression's first and last token.
pub type Values = FxHashMap<[u32; 2], Observed>;

struct Finder<'t> {
    survey: &'t Survey<'t>,
    draft: &'t Draft,
    values: &'t Values,
    cuts: Vec<Cut>,
}

/// What is done with an expression.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Value,
    /// Its type hardly matters.
    Subscript,
    /// A constant in its place would do what a cut of its statement does.
    Condition,
    /// It is changed, or its address is taken, or its value is dropped.
    Other,
}

pub fn cuts(survey: &Survey, draft: &Draft, values: &Values) -> Vec<Cut> {
    let mut finder = Finder { survey, draft, values, cuts: Vec::new() };
    for (_, body) in survey.bodies() {
        body.visit(&mut |statement| {
            for expression in statement.expressions() {
                let role = match &statement.kind {
                    StatementKind::Expression(_) => Role::Other,
                    StatementKind::If { .. } | StatementKind::Loop(_) => Role::Condition,
                    _ => Role::Value,
                };
                finder.add(expression, role);
            }
        });
    }
    finder.cuts
}

impl Finder<'_> {
    fn add(&mut self, expression: &Expression, role: Role) {
        if expression.is_constant && !matches!(expression.kind, ExpressionKind::Variable(_)) {
            return;
        }
        if let ExpressionKind::Parenthesised(inner) = &expression.kind {
            return self.add(inner, role);
        }
        if matches!(role, Role::Value | Role::Subscript) {
            self.add_value(expression, role);
        }
        if role != Role::Other || matches!(expression.kind, ExpressionKind::Comma(..)) {
            self.add_operands(expression);
        }
        for (position, operand) in expression.operands().into_iter().enumerate() {
            let is_place = match expression.kind {
                ExpressionKind::AddressOf(_) | ExpressionKind::Member { .. } | ExpressionKind::Lanes { .. } => true,
                ExpressionKind::Index(..) | ExpressionKind::Comma(..) => position == 0,
                _ => position == 0 && target_of(expression).is_some(),
            };
            let role = match expression.kind {
                _ if is_place || target_of(operand).is_some() => Role::Other,
                ExpressionKind::Index(..) => Role::Subscript,
                _ => Role::Value,
            };
            self.add(operand, role);
        }
    }

    fn add_value(&mut self, expression: &Expression, role: Role) {
        let span = expression.span.clone();
        let element = match expression.of.base {
            Type::Number(element) => element,
            Type::Bool => Element::of(Scalar::Int),
            _ => return,
        };
        let observed = self.values.get(&self.draft.ids(&span)).filter(|observed| observed.element == element);
        let (text, risk) = match observed {
            Some(observed) if observed.is_uniform => (literal(element, &observed.words), 0.15),
            Some(observed) => (literal(element, &observed.words), 0.55),
            None => (literal(element, &[one(element.scalar)]), 0.6),
        };
        let text = if role == Role::Subscript { text.trim_end_matches(['u', 'U', 'L']) } else { &text };
        let gain = self.survey.weight(&span) - text.split([' ', '(', ')']).count() as f64;
        if gain > 0.0 {
            self.cuts.push(Cut::new(Kind::Value, span.clone()).writing(span, format!("({text})")).rated(gain, risk));
        }
    }

    fn add_operands(&mut self, expression: &Expression) {
        use ExpressionKind::*;
        let span = &expression.span;
        let skipped = match expression.kind {
            Binary(..) | Unary(..) | Cast(_) | Comma(..) | Call(_) => 0,
            Conditional(..) => 1,
            _ => return,
        };
        for (position, operand) in expression.operands().into_iter().enumerate().skip(skipped) {
            let [whole, part] = [&expression.of.base, &operand.of.base];
            let are_scalars = [whole, part].iter().all(|of| of.is_arithmetic() && of.lanes() == 1);
            let is_float = |of: &Type| of.element().is_some_and(|element| element.scalar.is_float());
            let fits = *whole == part.decayed() || (are_scalars && is_float(whole) == is_float(part));
            if !fits || (operand.is_constant && skipped == 0) {
                continue;
            }
            let mut cut = Cut::new(Kind::Operand(position), span.clone());
            cut = match expression.kind {
                Call(_) => cut.writing(span.start..operand.span.start, "(").writing(operand.span.end..span.end, ")"),
                _ => cut.keeping(&operand.span),
            };
            self.cuts.push(cut.rated(self.survey.weight(span) - self.survey.weight(&operand.span), 0.45));
        }
    }
}

fn one(scalar: Scalar) -> u64 {
    match scalar {
        Scalar::Half => half::f16::ONE.to_bits().into(),
        Scalar::Float => 1f32.to_bits().into(),
        Scalar::Double => 1f64.to_bits(),
        _ => 1,
    }
}

/// OpenCL C for a value of just this type. One word stands for all lanes.
pub fn literal(element: Element, words: &[u64]) -> String {
    let mut lanes: Vec<String> = words.iter().map(|&bits| scalar_literal(element.scalar, bits)).collect();
    if lanes.iter().all(|lane| *lane == lanes[0]) {
        lanes.truncate(1);
    }
    let lanes = lanes.join(", ");
    let has_suffix = element.lanes == 1 && element.scalar.size() >= 4;
    if has_suffix { lanes } else { format!("({})({lanes})", element.name()) }
}

fn scalar_literal(scalar: Scalar, bits: u64) -> String {
    let value = scalar.value(bits);
    if value.is_nan() {
        return "NAN".into();
    }
    if value.is_infinite() {
        return if value < 0.0 { "-INFINITY" } else { "INFINITY" }.into();
    }
    let suffix = match scalar {
        Scalar::Uint => "u",
        Scalar::Long => "L",
        Scalar::Ulong => "UL",
        Scalar::Half | Scalar::Float => "f",
        _ => "",
    };
    scalar.format(bits) + suffix
}
