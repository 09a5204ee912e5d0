//! Writes expressions with their checks, and works out their companions.

use super::Writer;
use super::barriers::Ways;
use super::pointers::Holder;
use super::value::{Companion, Value, computed, join, lane_bits, placed};
use crate::sanitize::sites::Role;
use crate::source::tree::{Expression, ExpressionKind, Statement, StatementKind, Type};

/// A poison whose code is longer than this is put into a variable, so that no expression grows without bound.
const MAX_POISON_BYTES: usize = 400;

impl Writer<'_> {
    pub fn value(&mut self, expression: &Expression) -> Value {
        if expression.is_constant && expression.of.base != Type::Sampler {
            return Value::plain(self.tree.print(expression.span.clone()));
        }
        let value = self.unsettled(expression);
        if value.poison.as_ref().is_some_and(|poison| poison.len() > MAX_POISON_BYTES) {
            self.settled(value)
        } else {
            value
        }
    }

    fn unsettled(&mut self, expression: &Expression) -> Value {
        use ExpressionKind::*;
        match &expression.kind {
            Leaf => Value::plain(self.tree.print(expression.span.clone())),
            Parenthesised(inner) => {
                let value = self.value(inner);
                Value { code: format!("({})", value.code), ..value }
            }
            Variable(_) | Dereference(_) | Index(..) | Member { .. } | Lanes { .. } => {
                let place = self.place(expression, true);
                self.load(expression, place)
            }
            AddressOf(operand) => {
                let place = self.place(operand, false);
                self.address_of(place)
            }
            Unary(operator, operand) => {
                let mut value = self.value(operand);
                if *operator == "-" {
                    value = self.short_of_limit(value, expression, &operand.of.base, "MIN");
                }
                Value::with_poison(format!("({operator} {})", value.code), computed([value.poison]))
            }
            Step { target, .. } | Assign(_, target, _) => self.store(expression, target),
            Binary(operator @ ("&&" | "||"), left, right) if expression.of.base.lanes() == 1 => {
                self.short_circuit(expression, operator, left, right)
            }
            Binary(operator, left, right) => {
                let value = self.value(left);
                self.binary(expression, operator, (value, &left.of.base), right).0
            }
            Conditional(condition, then, otherwise) => self.conditional(expression, condition, [then, otherwise]),
            Comma(left, right) => {
                let left = self.value(left);
                let right = self.value(right);
                Value { code: format!("({}, {})", left.code, right.code), ..right }
            }
            Cast(operand) => self.cast(expression, operand),
            VectorLiteral(parts) => self.vector_literal(expression, parts),
            List(_) => self.unchecked(expression),
            Call(call) => self.call(expression, call),
            Statements(statements) => self.statement_expression(statements),
        }
    }

    /// The expression as it is written, with the checks of its operands. What it does with them is not followed.
    pub fn unchecked(&mut self, expression: &Expression) -> Value {
        let mut parts = Vec::new();
        for operand in expression.operands() {
            let value = self.value(operand);
            self.program.pointers.flow(&value.holders, &Holder::Anywhere);
            parts.push((operand.span.clone(), value.code));
        }
        let code = self.tree.print_with(expression.span.clone(), parts);
        self.of_unknown_origin(code, expression)
    }

    /// The code of a value that must be defined. `how` goes on from "uses it".
    pub fn used(&mut self, expression: &Expression, how: &'static str) -> String {
        let value = self.value(expression);
        self.use_value(value, expression, how)
    }

    pub fn use_value(&mut self, value: Value, expression: &Expression, how: &'static str) -> String {
        let Some(poison) = value.poison else { return value.code };
        let site = self.site(&expression.span, Role::Use(how), None);
        let name = self.new_name();
        format!("({{ __auto_type {name} = {}; clt_use(clt_c, {poison}, {site}); {name}; }})", value.code)
    }

    /// The value of an expression that the language converts to this type.
    pub fn converted(&mut self, expression: &Expression, to: &Type) -> Value {
        let mut value = self.value(expression);
        if *to == Type::Sampler && expression.is_constant && expression.of.base != Type::Sampler {
            value.sampler = Some(format!("({})", value.code));
        }
        if expression.is_constant {
            return value;
        }
        self.conversion(value, &expression.span, &expression.of.base, to, "")
    }

    /// Where the right side decides alone, it does not matter that the left is undefined.
    fn short_circuit(&mut self, whole: &Expression, operator: &str, left: &Expression, right: &Expression) -> Value {
        let left = self.value(left);
        let right = self.value(right);
        let is_scalar = whole.of.base != Type::Unknown;
        if !is_scalar || (left.poison.is_none() && right.poison.is_none()) {
            return Value::plain(format!("({} {operator} {})", left.code, right.code));
        }
        let poison = self.temporary();
        let holds = format!("{poison}_holds");
        let is_open = if operator == "&&" { holds.clone() } else { format!("!{holds}") };
        let [left_poison, right_poison] = [&left, &right].map(|side| side.companion(Companion::Poison));
        let code = format!(
            "({{ int {holds} = !!({}); {poison} = {left_poison}; if ({is_open}) {{ {holds} = !!({}); \
             {poison} = clt_join({is_open} ? {poison} : 0, {right_poison}); }} {holds}; }})",
            left.code, right.code
        );
        Value::with_poison(code, computed([Some(poison)]))
    }

    fn conditional(&mut self, whole: &Expression, condition: &Expression, arms: [&Expression; 2]) -> Value {
        let test = self.value(condition);
        let [then, otherwise] = arms.map(|arm| self.converted(arm, &whole.of.base));
        let holders = [&then.holders[..], &otherwise.holders].concat();
        if condition.of.base.lanes() > 1 || condition.of.base == Type::Unknown {
            // Which arm each lane takes is not followed.
            self.program.pointers.flow(&holders, &Holder::Anywhere);
            let value = self.of_unknown_origin(format!("({} ? {} : {})", test.code, then.code, otherwise.code), whole);
            return Value { poison: computed([test.poison]), ..value };
        }
        let has =
            |companion: fn(&Value) -> &Option<String>| companion(&then).is_some() || companion(&otherwise).is_some();
        let [has_poison, has_object, has_sampler] =
            [has(|arm| &arm.poison), has(|arm| &arm.object), has(|arm| &arm.sampler)];
        let mut test_code = test.code;
        let mut value = Value { holders, ..Value::default() };
        if has_poison || has_object || has_sampler {
            let holds = self.temporary();
            test_code = format!("({holds} = !!({test_code}))");
            let chosen = |companion| {
                Some(format!("({holds} ? {} : {})", then.companion(companion), otherwise.companion(companion)))
            };
            if has_poison {
                value.poison = chosen(Companion::Poison);
            } else if has_object {
                value.object = chosen(Companion::Object);
            } else {
                value.sampler = chosen(Companion::Sampler);
            }
        }
        if whole.of.base.is_arithmetic() {
            value.poison = join([computed([test.poison]), value.poison]);
        }
        Value { code: format!("({test_code} ? {} : {})", then.code, otherwise.code), ..value }
    }

    fn cast(&mut self, whole: &Expression, operand: &Expression) -> Value {
        let value = self.value(operand);
        let value = self.conversion(value, &whole.span, &operand.of.base, &whole.of.base, "");
        let code = format!("({} ({}))", self.tree.print(whole.span.start..operand.span.start), value.code);
        match (operand.of.base.pointee(), whole.of.base.pointee()) {
            (Some(_), Some(_)) => Value { code, ..value },
            (None, None) if whole.of.base.is_arithmetic() => Value::with_poison(code, value.poison),
            _ => {
                self.program.pointers.flow(&value.holders, &Holder::Anywhere);
                self.of_unknown_origin(code, whole)
            }
        }
    }

    fn vector_literal(&mut self, whole: &Expression, parts: &[Expression]) -> Value {
        let Some(vector) = whole.of.base.element() else { return self.unchecked(whole) };
        let are_known = parts.iter().all(|part| part.of.base.is_arithmetic());
        let mut printed = Vec::new();
        let mut poisons = Vec::new();
        let mut first_lane = 0;
        for part in parts {
            let lanes = part.of.base.lanes();
            let value = if lanes == 1 { self.converted(part, &Type::of(vector.scalar)) } else { self.value(part) };
            if let Some(poison) = &value.poison
                && are_known
                && first_lane + lanes <= vector.lanes
            {
                poisons.push(match (parts.len(), lanes) {
                    (1, _) => Some(format!("({poison} & {}u)", 0xffff_0000 | lane_bits(vector.lanes))),
                    (_, 1) => placed(poison, &[first_lane]),
                    _ => Some(format!("clt_shift({poison}, {}, {first_lane})", lane_bits(lanes))),
                });
            }
            first_lane += lanes;
            printed.push((part.span.clone(), value.code));
        }
        Value::with_poison(format!("({})", self.tree.print_with(whole.span.clone(), printed)), join(poisons))
    }

    fn statement_expression(&mut self, statements: &[Statement]) -> Value {
        if let Some((last, earlier)) = statements.split_last()
            && let StatementKind::Expression(last) = &last.kind
        {
            let earlier = self.statements(earlier, Ways::default());
            let value = self.value(last);
            return Value { code: format!("({{ {earlier} {}; }})", value.code), ..value };
        }
        Value::plain(format!("({{ {} }})", self.statements(statements, Ways::default())))
    }
}
