//! Works out which barrier a work-item reaches next.
//!
//! Some drivers let a group's first work-item choose the way for all, so a barrier that is not reached by all
//! cannot be seen at the barrier. Each work-item therefore says at the branch where it is heading.

use super::Writer;
use super::functions::is_barrier;
use crate::sanitize::sites::Role;
use crate::source::tree::{Call, Expression, ExpressionKind, Statement, StatementKind};

/// How many calls deep the first barrier of a function is looked for.
const MAX_CALL_DEPTH: usize = 8;

/// The site of a barrier or of the kernel's end; `None` where it is not known.
pub type Goal = Option<u64>;

/// Where each way out of a statement leads.
#[derive(Clone, Copy, Default)]
pub struct Ways {
    pub onward: Goal,
    pub on_break: Goal,
    pub on_return: Goal,
}

impl Writer<'_> {
    /// Where a work-item that enters this statement goes.
    pub fn goal_of(&mut self, statement: &Statement, ways: Ways) -> Goal {
        self.goal_in(self.unit, statement, ways, 0)
    }

    fn goal_in(&mut self, unit: usize, statement: &Statement, ways: Ways, depth: usize) -> Goal {
        if let StatementKind::Expression(expression) = &statement.kind
            && let ExpressionKind::Call(call) = &expression.without_parentheses().kind
            && self.program.functions.may_reach_barrier(call)
            && !call.arguments.iter().any(|argument| self.may_wait(argument))
        {
            return self.goal_of_call(unit, expression.without_parentheses(), call, depth);
        }
        if statement.expressions().iter().any(|expression| self.may_wait(expression)) {
            return None;
        }
        match &statement.kind {
            StatementKind::Return(_) => ways.on_return,
            StatementKind::Break => ways.on_break,
            StatementKind::Continue | StatementKind::Goto => None,
            StatementKind::Block(statements) => {
                let mut onward = ways.onward;
                for inner in statements.iter().rev() {
                    onward = self.goal_in(unit, inner, Ways { onward, ..ways }, depth);
                }
                onward
            }
            StatementKind::If { then, otherwise, .. } => {
                let taken = self.goal_in(unit, then, ways, depth);
                let other = otherwise.as_ref().map_or(ways.onward, |other| self.goal_in(unit, other, ways, depth));
                if taken == other { taken } else { None }
            }
            _ if self.runs_through(statement) => ways.onward,
            _ => None,
        }
    }

    fn goal_of_call(&mut self, unit: usize, whole: &Expression, call: &Call, depth: usize) -> Goal {
        if !self.program.functions.is_target_of(call) && is_barrier(&call.name) {
            let tree = &self.program.trees[unit];
            return Some(self.program.sites.add(tree, unit, whole.span.clone(), Role::Barrier, None, true));
        }
        let (unit, function) = self.program.functions.only(&call.name)?;
        if depth == MAX_CALL_DEPTH {
            return None;
        }
        let key = (call.name.clone(), depth);
        if let Some(&known) = self.program.first_barriers.get(&key) {
            return known;
        }
        let goal = self.goal_in(unit, function.body.as_ref()?, Ways::default(), depth + 1);
        self.program.first_barriers.insert(key, goal);
        goal
    }

    fn may_wait(&self, expression: &Expression) -> bool {
        let mut found = false;
        expression.visit(&mut |part| {
            found |= matches!(&part.kind, ExpressionKind::Call(call) if self.program.functions.may_reach_barrier(call));
        });
        found
    }

    /// Whether a loop, a `switch` or a plain statement has no barrier, and is left only at its end.
    fn runs_through(&self, statement: &Statement) -> bool {
        let is_loop = matches!(statement.kind, StatementKind::Loop(_));
        let catches_break = is_loop || matches!(statement.kind, StatementKind::Switch { .. });
        let mut is_plain = true;
        statement.visit(&mut |inner| {
            is_plain &= match inner.kind {
                StatementKind::Return(_) | StatementKind::Goto => false,
                StatementKind::Break => catches_break,
                StatementKind::Continue => is_loop,
                _ => !inner.expressions().iter().any(|expression| self.may_wait(expression)),
            };
        });
        is_plain
    }

    /// The condition, with word of where it leads if that makes a difference.
    pub fn announcing(&self, condition: String, if_true: Goal, if_false: Goal) -> String {
        if if_true == if_false {
            return condition;
        }
        let [if_true, if_false] = [if_true, if_false].map(|goal| goal.unwrap_or(0));
        format!("clt_branch(clt_c, !!({condition}), {if_true}u, {if_false}u)")
    }
}
