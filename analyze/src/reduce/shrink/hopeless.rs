//! Tells without a run that cuts have spoilt a source. A build costs a thousand times as much.

use super::statements::add_own_parts;
use super::survey::{Survey, target_of};
use crate::source::tree::{Expression, ExpressionKind, Loop, StatementKind, Storage, Type};

/// How often a source has each kind of flaw. One that it had from the start may be none, or the failure itself.
#[derive(Clone, Copy, Default)]
pub struct Flaws {
    /// Variables that are read, and never given a value.
    unset_variables: usize,
    missing_returns: usize,
    endless_loops: usize,
    /// Labels of cases, `break` and `continue` outside what they belong to.
    stray_jumps: usize,
    /// Kernels that do nothing which a program could see.
    idle_kernels: usize,
}

impl Flaws {
    pub fn of(survey: &Survey) -> Self {
        let mut flaws = Self::default();
        for (variable, uses) in survey.tree.variables.iter().zip(&survey.variables) {
            let is_set = variable.initialiser.is_some() || !uses.changes.is_empty() || variable.is_address_taken;
            // An array may be set through a pointer.
            let is_passed_on = uses.mentions.iter().any(|&place| survey.text(place + 1) != "[");
            let may_be_set = is_set || matches!(variable.of.base, Type::Array(_) if is_passed_on);
            let has_array_inside = matches!(variable.of.base, Type::Record(_) | Type::Unknown);
            let is_unset = variable.storage == Storage::Block && !may_be_set && !has_array_inside;
            flaws.unset_variables += usize::from(is_unset && !uses.mentions.is_empty());
        }
        for (function, body) in survey.bodies() {
            let returns = !survey.places_within("return", &body.span).is_empty();
            flaws.missing_returns += usize::from(function.returns != Type::Void && !returns);
            let mut strays = Vec::new();
            add_own_parts(body, false, &mut strays);
            let is_stray = |first: &str| matches!(first, "case" | "default" | "break" | "continue");
            flaws.stray_jumps += strays.iter().filter(|part| is_stray(survey.text(part.span.start))).count();
            body.visit(&mut |statement| {
                if let StatementKind::Loop(of) = &statement.kind {
                    flaws.endless_loops += usize::from(is_endless(survey, of));
                }
            });
            let mut has_effect = false;
            body.visit_expressions(&mut |expression| has_effect |= may_be_seen(survey, expression));
            flaws.idle_kernels += usize::from(function.is_kernel && !has_effect);
        }
        flaws
    }

    /// `needs_results` says that the failure is a wrong result.
    pub fn exceed(self, before: Self, needs_results: bool) -> bool {
        self.unset_variables > before.unset_variables
            || self.missing_returns > before.missing_returns
            || self.endless_loops > before.endless_loops
            || self.stray_jumps > before.stray_jumps
            || (needs_results && self.idle_kernels > before.idle_kernels)
    }
}

fn may_be_seen(survey: &Survey, expression: &Expression) -> bool {
    match &expression.kind {
        ExpressionKind::Call(call) => !call.name.ends_with("barrier") && !survey.is_pure(expression),
        _ => target_of(expression).is_some_and(|target| target.variable().is_none()),
    }
}

/// Whether nothing in a loop can end it, once it has begun.
fn is_endless(survey: &Survey, of: &Loop) -> bool {
    let has_exit = ["break", "return", "goto"].iter().any(|word| !survey.places_within(word, &of.body.span).is_empty());
    let Some(condition) = &of.condition else { return !has_exit };
    let head = of.step.as_ref().unwrap_or(condition).span.end;
    let inside = condition.span.start.min(of.body.span.start)..head.max(of.body.span.end);
    let mut may_change = !survey.is_pure(condition) || survey.text(condition.span.start) == "0";
    condition.visit(&mut |part| {
        may_change |= match part.kind {
            ExpressionKind::Variable(variable) => {
                let changes = &survey.variables[variable].changes;
                let is_memory = survey.tree.variables[variable].is_address_taken || !part.of.base.is_arithmetic();
                is_memory || changes.iter().any(|change| inside.contains(&change.start))
            }
            _ => false,
        }
    });
    !has_exit && !may_change
}
