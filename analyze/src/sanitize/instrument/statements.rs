//! Writes statements with their checks.

use super::barriers::Ways;
use super::pointers::Holder;
use super::value::Companion;
use super::{Writer, waiting};
use crate::sanitize::sites::Role;
use crate::source::added_code;
use crate::source::tree::{Expression, ExpressionKind, Loop, Statement, StatementKind};

const IN_A_CONDITION: &str = "in a condition";

/// Whether it has a condition, and a step that no value from memory bears on.
fn is_counted(of: &Loop) -> bool {
    let step = of.step.as_ref().map(|step| &step.kind);
    of.condition.is_some()
        && match step {
            Some(ExpressionKind::Step { .. }) => true,
            Some(ExpressionKind::Assign(Some("+" | "-"), _, amount)) => amount.is_constant,
            _ => false,
        }
}

impl Writer<'_> {
    pub fn statements(&mut self, statements: &[Statement], ways: Ways) -> String {
        let mut onwards = vec![ways.onward; statements.len()];
        if self.has_barrier() {
            for index in (1..statements.len()).rev() {
                onwards[index - 1] = self.goal_of(&statements[index], Ways { onward: onwards[index], ..ways });
            }
        }
        let mut code = String::new();
        for (statement, onward) in statements.iter().zip(onwards) {
            code += &self.statement(statement, Ways { onward, ..ways });
            code.push('\n');
        }
        code
    }

    fn has_barrier(&self) -> bool {
        self.function.is_some_and(|function| self.program.functions.habits(&function.name).has_barrier)
    }

    fn may_reach_barrier(&self, statement: &Statement) -> bool {
        let mut found = false;
        statement.visit_expressions(&mut |expression| {
            found |= matches!(&expression.kind, ExpressionKind::Call(call) if self.program.functions.may_reach_barrier(call));
        });
        found
    }

    fn statement(&mut self, statement: &Statement, ways: Ways) -> String {
        let span = statement.span.clone();
        let directives = if span.is_empty() { String::new() } else { added_code::directives(self.tree, span.start) };
        let code = match &statement.kind {
            // A hint must stand right before its loop.
            StatementKind::Loop(of) => return self.any_loop(statement, of, &directives, ways),
            StatementKind::Other if span.is_empty() => ";".into(),
            StatementKind::Other | StatementKind::Break | StatementKind::Continue | StatementKind::Goto => {
                self.tree.print(span)
            }
            StatementKind::Declaration(declaration) => self.declaration(declaration),
            StatementKind::Expression(expression) => self.value(expression).code + ";",
            StatementKind::Block(statements) => {
                let mut code = self.statements(statements, ways);
                for inner in statements {
                    if let StatementKind::Declaration(declaration) = &inner.kind {
                        code += &self.end_of_life(declaration);
                    }
                }
                format!("{{\n{code}}}")
            }
            StatementKind::If { condition, then, otherwise } => {
                self.if_statement(condition, then, otherwise.as_deref(), ways)
            }
            StatementKind::Switch { value, body } => {
                let value = self.used(value, IN_A_CONDITION);
                format!("switch ({value}) {}", self.statement(body, Ways { on_break: ways.onward, ..ways }))
            }
            StatementKind::Labelled(inner) => {
                format!("{} {}", self.tree.print(span.start..inner.span.start), self.statement(inner, ways))
            }
            StatementKind::Return(value) => self.return_statement(value.as_ref(), ways),
        };
        directives + &code
    }

    fn if_statement(
        &mut self,
        condition: &Expression,
        then: &Statement,
        otherwise: Option<&Statement>,
        ways: Ways,
    ) -> String {
        let mut condition = self.used(condition, IN_A_CONDITION);
        if self.has_barrier() {
            let if_true = self.goal_of(then, ways);
            let if_false = otherwise.map_or(ways.onward, |otherwise| self.goal_of(otherwise, ways));
            condition = self.announcing(condition, if_true, if_false);
        }
        let mut code = format!("if ({condition}) {}", self.statement(then, ways));
        if let Some(otherwise) = otherwise {
            code += &format!("\nelse {}", self.statement(otherwise, ways));
        }
        code
    }

    fn any_loop(&mut self, statement: &Statement, of: &Loop, directives: &str, ways: Ways) -> String {
        let inner = Ways { onward: None, on_break: ways.onward, ..ways };
        let mut start = of.start.as_ref().map(|start| self.statement(start, Ways::default())).unwrap_or_default();
        let mut condition = of.condition.as_ref().map_or("1".into(), |condition| self.used(condition, IN_A_CONDITION));
        if self.has_barrier() && of.condition.as_ref().is_some_and(|condition| !condition.is_constant) {
            let if_true = self.goal_of(&of.body, inner);
            // Where no barrier is known to follow, the end of each round is not worth a word.
            if if_true.is_some() {
                condition = self.announcing(condition, if_true, ways.onward);
            }
        }
        let site = self.site(&statement.span, Role::Loop, None);
        if waiting::only_waits(statement) {
            let rounds = self.temporary();
            start += &format!("{rounds} = 0;");
            condition = format!("({condition}) && clt_keeps_waiting(clt_c, ++{rounds}, {site})");
        }
        if !is_counted(of) && !self.may_reach_barrier(statement) {
            condition = format!("({condition}) && clt_may_go_round(clt_c)");
        }
        let step = of.step.as_ref().map(|step| self.value(step).code).unwrap_or_default();
        let body = self.statement(&of.body, inner);
        let end =
            if self.program.request.on_processor { format!("clt_leave_loop(clt_c, {site});") } else { String::new() };
        if of.tests_last {
            format!("{{ {start} {directives}do {body} while ({condition}); {end} }}")
        } else {
            format!("{{ {start} {directives}for (; {condition}; {step}) {body} {end} }}")
        }
    }

    fn return_statement(&mut self, value: Option<&Expression>, ways: Ways) -> String {
        let leaving = self.leaving(ways.on_return);
        let (Some(expression), Some(function)) = (value, self.function) else {
            return format!("{{ {leaving} return; }}");
        };
        let value = self.converted(expression, &function.returns);
        let (companion, field) = match Companion::of(&function.returns) {
            Some(companion @ Companion::Poison) => (companion, "returned_poison"),
            Some(companion @ Companion::Object) => (companion, "returned_object"),
            _ => {
                self.program.pointers.flow(&value.holders, &Holder::Anywhere);
                return format!("return {};", value.code);
            }
        };
        self.program.pointers.flow(&value.holders, &Holder::Result(function.name.clone()));
        let set = format!("clt_c->{field} = {};", value.companion(companion));
        // In a variable, 0 would no longer be a null pointer.
        if expression.is_constant {
            return format!("{{ {set} return {}; }}", value.code);
        }
        format!("{{ __auto_type clt_result = {}; {set} return clt_result; }}", value.code)
    }
}
