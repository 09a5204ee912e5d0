//! Writes operators and conditions.

use super::{Code, Writer};
use crate::follow::sites::{Operation, Site, Term};
use crate::source::tree::{Expression, ExpressionKind, Type};

pub fn is_float(of: &Type) -> bool {
    of.element().is_some_and(|element| element.scalar.is_float())
}

impl Writer<'_> {
    pub fn value(&mut self, expression: &Expression) -> Code {
        use ExpressionKind::*;
        if expression.is_constant {
            return Code::plain(self.tree.print(expression.span.clone()));
        }
        match &expression.kind {
            Parenthesised(inner) => {
                let code = self.value(inner);
                Code { text: format!("({})", code.text), ..code }
            }
            Variable(_) | Dereference(_) | Index(..) | Member { .. } | Lanes { .. } => self.read(expression),
            AddressOf(operand) => Code::plain(format!("& {}", self.lvalue(operand, &mut Vec::new()))),
            Step { target, .. } | Assign(_, target, _) => self.assignment(expression, target),
            Binary("&&" | "||", left, right) if expression.of.base == Type::INT => {
                let codes = vec![self.branch(left), self.value(right)];
                self.combined(expression, Operation::Other, codes)
            }
            Conditional(condition, then, otherwise) => {
                let codes = vec![self.branch(condition), self.value(then), self.value(otherwise)];
                self.combined(expression, Operation::Other, codes)
            }
            Binary(operator @ ("+" | "-"), left, right) if is_float(&expression.of.base) => {
                let mut operands = Vec::new();
                let (first, left) = self.term(left, &expression.of.base, false, &mut operands);
                let (second, right) = self.term(right, &expression.of.base, *operator == "-", &mut operands);
                let site = Site { operands, ..self.site(&expression.span, Operation::Sum([first, second])) };
                self.noted(site, format!("{left} {operator} {right}"), &expression.of.base)
            }
            Binary(operator, ..) | Unary(operator, _) => self.of_numbers(expression, Operation::Operator(operator)),
            Cast(operand) if operand.of.base.pointee().is_some() => self.of_values(expression, Operation::Address),
            Cast(_) => self.of_numbers(expression, Operation::Conversion),
            Call(call) => self.call(expression, call, true),
            Statements(statements) => {
                let parts: Vec<_> =
                    statements.iter().map(|inner| (inner.span.clone(), self.statement(inner))).collect();
                Code::plain(self.tree.print_with(expression.span.clone(), parts))
            }
            List(items) => {
                let parts: Vec<_> = items.iter().map(|item| (item.span.clone(), self.value(item).text)).collect();
                Code::plain(self.tree.print_with(expression.span.clone(), parts))
            }
            Leaf | Comma(..) | VectorLiteral(_) => self.of_values(expression, Operation::Other),
        }
    }

    /// An expression whose value is not used.
    pub fn dropped(&mut self, expression: &Expression) -> Code {
        match &expression.kind {
            ExpressionKind::Call(call) => self.call(expression, call, false),
            _ => self.value(expression),
        }
    }

    /// A number that has a site even if it is a constant.
    pub fn operand(&mut self, expression: &Expression) -> Code {
        let code = self.value(expression);
        if code.site.is_some() {
            return code;
        }
        self.over(expression, if expression.is_constant { Operation::Constant } else { Operation::Read }, code)
    }

    /// The value of an expression that the language converts to this type.
    pub fn converted(&mut self, expression: &Expression, to: &Type) -> Code {
        let code = self.value(expression);
        if code.site.is_none()
            || !to.is_arithmetic()
            || !expression.of.base.is_arithmetic()
            || expression.of.base == *to
        {
            return code;
        }
        self.as_type(self.site(&expression.span, Operation::Conversion), code, to)
    }

    pub fn branch(&mut self, condition: &Expression) -> Code {
        let code = self.value(condition);
        // A vector picks lane by lane, with no branch.
        if condition.is_constant || condition.of.base.lanes() > 1 || condition.of.base == Type::Unknown {
            return code;
        }
        let site = Site { operands: Vec::from_iter(code.site), ..self.site(&condition.span, Operation::Branch) };
        self.noted(site, format!("!!({})", code.text), &Type::INT)
    }

    /// One side of a sum of floats. The sites of its factors are added to `operands`.
    pub fn term(
        &mut self,
        side: &Expression,
        of: &Type,
        is_negative: bool,
        operands: &mut Vec<usize>,
    ) -> (Term, String) {
        let inner = side.without_parentheses();
        let scalar = |of: &Type| of.element().map(|element| element.scalar);
        let may_be_fused = !inner.is_constant && scalar(&inner.of.base) == scalar(of);
        match &inner.kind {
            ExpressionKind::Unary("-", operand) if may_be_fused => {
                let (term, text) = self.term(operand, of, !is_negative, operands);
                (term, format!("(- {text})"))
            }
            ExpressionKind::Binary("*", left, right) if may_be_fused => {
                let [left, right] = [left, right].map(|factor| self.operand(factor));
                operands.extend(left.site.into_iter().chain(right.site));
                (Term { is_negative, factors: 2 }, format!("({} * {})", left.text, right.text))
            }
            _ => {
                let code = self.operand(side);
                operands.extend(code.site);
                (Term { is_negative, factors: 1 }, format!("({})", code.text))
            }
        }
    }

    /// An operation that has a rule if all its operands are numbers.
    pub fn of_numbers(&mut self, expression: &Expression, operation: Operation) -> Code {
        let operands = expression.operands();
        if operands.iter().all(|operand| operand.of.base.is_arithmetic()) {
            let codes = operands.into_iter().map(|operand| self.operand(operand)).collect();
            return self.combined(expression, operation, codes);
        }
        self.of_values(expression, if let Operation::Builtin(_) = operation { operation } else { Operation::Other })
    }

    fn of_values(&mut self, expression: &Expression, operation: Operation) -> Code {
        let codes = expression.operands().into_iter().map(|operand| self.value(operand)).collect();
        self.combined(expression, operation, codes)
    }

    /// The expression with this code for its operands.
    pub fn combined(&mut self, expression: &Expression, operation: Operation, codes: Vec<Code>) -> Code {
        let operands = codes.iter().filter_map(|code| code.site).collect();
        let site = Site { operands, ..self.site(&expression.span, operation) };
        let text = self.with_operands(expression, codes.into_iter().map(|code| code.text));
        self.noted(site, text, &expression.of.base)
    }

    pub fn with_operands(&self, expression: &Expression, texts: impl IntoIterator<Item = String>) -> String {
        let spans = expression.operands().into_iter().map(|operand| operand.span.clone());
        self.tree.print_with(expression.span.clone(), spans.zip(texts))
    }
}
