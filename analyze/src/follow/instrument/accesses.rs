//! Writes reads and assignments.

use super::expressions::is_float;
use super::{Code, Writer};
use crate::follow::sites::{Effect, Operation, Site, Term};
use crate::source::tree::{Expression, ExpressionKind, Space, Type, of_binary};

/// What an expression stands for, in a form that can be read and stored to without being evaluated again.
struct Access {
    /// The declaration of a pointer to it, if it needs one.
    declaration: String,
    lvalue: String,
    /// Code for its address and size, if other work-items may reach it.
    memory: Option<String>,
    indexes: Vec<usize>,
}

fn has_address(expression: &Expression) -> bool {
    match &expression.without_parentheses().kind {
        ExpressionKind::Variable(_) | ExpressionKind::Member { through_pointer: true, .. } => true,
        ExpressionKind::Dereference(pointer) => pointer.of.base.pointee().is_some(),
        ExpressionKind::Index(base, _) if matches!(base.of.base, Type::Pointer(_)) => true,
        ExpressionKind::Index(base, _) => matches!(base.of.base, Type::Array(_)) && has_address(base),
        ExpressionKind::Member { base, .. } => has_address(base),
        _ => false,
    }
}

/// A pointer that names no address space may be a generic one.
fn may_be_shared(expression: &Expression) -> bool {
    match expression.of.space {
        Some(space) => matches!(space, Space::Global | Space::Local),
        None => expression.variable().is_none(),
    }
}

/// Whether it may change what an assignment to its left has read.
fn may_assign(expression: &Expression) -> bool {
    let mut found = false;
    expression.visit(&mut |part| {
        found |= match &part.kind {
            ExpressionKind::Call(call) => call.function.is_some(),
            kind => matches!(kind, ExpressionKind::Assign(..) | ExpressionKind::Step { .. }),
        }
    });
    found
}

impl Writer<'_> {
    /// The expression as something whose value is not read. The sites that say where it lies go to `indexes`.
    pub fn lvalue(&mut self, expression: &Expression, indexes: &mut Vec<usize>) -> String {
        use ExpressionKind::*;
        let mut texts = Vec::new();
        if !matches!(
            expression.kind,
            Variable(_) | Parenthesised(_) | Dereference(_) | Index(..) | Member { .. } | Lanes { .. }
        ) {
            let code = self.value(expression);
            indexes.extend(code.site);
            return code.text;
        }
        for (position, operand) in expression.operands().into_iter().enumerate() {
            if position == 0 {
                texts.push(self.lvalue(operand, indexes));
            } else {
                let code = self.value(operand);
                indexes.extend(code.site);
                texts.push(code.text);
            }
        }
        self.with_operands(expression, texts)
    }

    /// `None` for what has no address, or none that a plain pointer may hold.
    fn access(&mut self, expression: &Expression) -> Option<Access> {
        let mut whole = expression.without_parentheses();
        let mut selection = String::new();
        let mut selections = Vec::new();
        while let ExpressionKind::Lanes { base, lanes, through_pointer: false } = &whole.kind {
            selection = format!(".{}{selection}", self.tree.tokens[whole.span.end - 1].text);
            selections.push(&lanes[..]);
            whole = base.without_parentheses();
        }
        let is_shared = may_be_shared(whole);
        let is_variable = matches!(whole.kind, ExpressionKind::Variable(_));
        if !has_address(whole) || (whole.of.is_packed && whole.variable().is_none()) {
            return None;
        }
        let mut indexes = Vec::new();
        let text = self.lvalue(whole, &mut indexes);
        if is_variable && !is_shared {
            return Some(Access { declaration: String::new(), lvalue: text + &selection, memory: None, indexes });
        }
        let pointer = self.new_name();
        let memory = match (&selections[..], expression.of.base.element()) {
            ([[lane]], Some(element)) => {
                format!("CLT_ADDRESS({pointer}) + {}, {}", lane * element.size(), element.size())
            }
            _ => format!("CLT_ADDRESS({pointer}), sizeof *{pointer}"),
        };
        Some(Access {
            declaration: format!("__auto_type {pointer} = &({text}); "),
            lvalue: format!("(*{pointer}){selection}"),
            memory: if is_shared { Some(memory) } else { None },
            indexes,
        })
    }

    /// The site of a read through an access, the variable that gets the value, and the statements.
    fn read_through(&mut self, expression: &Expression, access: &Access) -> (usize, String, String) {
        let operation = if access.memory.is_some() { Operation::Load } else { Operation::Read };
        let site = Site {
            indexes: access.indexes.clone(),
            space: expression.of.space,
            variable: self.variable_of(expression),
            ..self.site(&expression.span, operation)
        };
        let name = self.new_name();
        let (number, notes) = self.notes(site, &name, &expression.of.base, access.memory.as_deref());
        let statements = format!("__auto_type {name} = {}; {notes}", access.lvalue);
        (number, name, statements)
    }

    pub fn read(&mut self, expression: &Expression) -> Code {
        let has_value = expression.of.base.is_arithmetic() || matches!(expression.of.base, Type::Record(_));
        if has_value
            && may_be_shared(expression)
            && let Some(access) = self.access(expression)
        {
            let (number, name, statements) = self.read_through(expression, &access);
            return Code { text: format!("({{ {}{statements}{name}; }})", access.declaration), site: Some(number) };
        }
        let mut indexes = Vec::new();
        let text = self.lvalue(expression, &mut indexes);
        self.noted(
            Site {
                indexes,
                space: expression.of.space,
                variable: self.variable_of(expression),
                ..self.site(&expression.span, Operation::Read)
            },
            text,
            &expression.of.base,
        )
    }

    /// `whole` assigns to `target`, or steps it.
    pub fn assignment(&mut self, whole: &Expression, target: &Expression) -> Code {
        let has_value = target.of.base.is_arithmetic() || matches!(target.of.base, Type::Record(_));
        let Some(access) = (if has_value { self.access(target) } else { None }) else {
            let mut codes = vec![Code::plain(self.lvalue(target, &mut Vec::new()))];
            codes.extend(whole.operands().get(1).map(|source| self.value(source)));
            return self.combined(whole, Operation::Other, codes);
        };
        let mut text = format!("({{ {}", access.declaration);
        let mut operands = Vec::new();
        if !matches!(whole.kind, ExpressionKind::Assign(None, ..)) {
            let (number, _, statements) = self.read_through(target, &access);
            operands.push(number);
            text += &statements;
        }
        let (operation, source) = self.source(whole, target, &mut operands);
        let result = self.new_name();
        let assignment = self.with_operands(whole, std::iter::once(access.lvalue.clone()).chain(source));
        text += &format!("__auto_type {result} = ({assignment}); ");
        let gives_old_value = matches!(whole.kind, ExpressionKind::Step { is_prefix: false, .. });
        let old = operands.first().copied();
        let site = Site {
            effect: if access.memory.is_some() { Effect::Store } else { Effect::Assignment },
            operands,
            indexes: access.indexes,
            space: target.of.space,
            variable: self.variable_of(target),
            ..self.site(&whole.span, operation)
        };
        let stored = if gives_old_value { &access.lvalue } else { &result };
        let memory = access.memory.as_deref();
        let (number, notes) = match &whole.kind {
            ExpressionKind::Assign(None, _, value) => {
                self.notes_of_store(site, (stored, &target.of.base), [target, value], memory)
            }
            _ => self.notes(site, stored, &target.of.base, memory),
        };
        Code { text: format!("{text}{notes}{result}; }})"), site: if gives_old_value { old } else { Some(number) } }
    }

    /// How an assignment gets its value, and the code of its right side. That side's sites go to `operands`.
    fn source(
        &mut self,
        whole: &Expression,
        target: &Expression,
        operands: &mut Vec<usize>,
    ) -> (Operation, Option<String>) {
        let ExpressionKind::Assign(operator, _, source) = &whole.kind else { return (Operation::Other, None) };
        let of = &target.of.base;
        let has_rule =
            operator.is_some_and(|operator| of_binary(operator, of, &source.of.base, 8) == *of) && !may_assign(source);
        if is_float(of) && matches!(operator, Some("+" | "-")) {
            let (term, text) = self.term(source, of, *operator == Some("-"), operands);
            let sum = Operation::Sum([Term { is_negative: false, factors: 1 }, term]);
            return (if has_rule { sum } else { Operation::Other }, Some(text));
        }
        let code = if has_rule { self.operand(source) } else { self.value(source) };
        operands.extend(code.site);
        let operation = match operator {
            None if of.is_arithmetic() => Operation::Conversion,
            Some(operator) if has_rule => Operation::Operator(operator),
            _ => Operation::Other,
        };
        (operation, Some(code.text))
    }
}
