//! Reads expressions, and gives each its type.

use super::parser::{Name, Parsed, Parser};
use super::types::{self, integer_of_size};
use super::{Call, Expression, ExpressionKind, Qualified, Space, StatementKind, Type, builtins};
use crate::source::constant::LEVELS;
use crate::source::element::{Element, Scalar};
use crate::source::token::is_word;

/// How deep anonymous structs and unions are searched for a member.
const MAX_ANONYMOUS: usize = 4;

fn binary_operator(text: &str) -> Option<(&'static str, usize)> {
    for (level, operators) in LEVELS.iter().enumerate() {
        if let Some(operator) = operators.iter().find(|operator| **operator == text) {
            return Some((operator, level));
        }
    }
    None
}

impl Parser<'_> {
    /// The expression that has been read from token `start` on.
    fn node(&self, start: usize, of: impl Into<Qualified>, kind: ExpressionKind) -> Parsed<Expression> {
        use ExpressionKind::*;
        let mut node = Expression { span: start..self.at, of: of.into(), is_constant: false, depth: 1, kind };
        let operands = node.operands();
        let is_constant = match &node.kind {
            Variable(variable) => self.tree.variables[*variable].is_constant,
            Leaf | Parenthesised(_) | Unary(..) | Binary(..) | Conditional(..) | Cast(_) | VectorLiteral(_) => {
                operands.iter().all(|operand| operand.is_constant)
            }
            _ => false,
        };
        node.depth += operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        node.is_constant = is_constant;
        self.check_depth(node.depth)?;
        Ok(node)
    }

    pub fn expression(&mut self) -> Parsed<Expression> {
        let mut left = self.assignment()?;
        while self.take(",") {
            let right = self.assignment()?;
            let of = right.of.base.decayed();
            left = self.node(left.span.start, of, ExpressionKind::Comma(left.into(), right.into()))?;
        }
        Ok(left)
    }

    pub fn assignment(&mut self) -> Parsed<Expression> {
        self.nested(|parser| {
            let left = parser.conditional()?;
            let operator = match parser.peek(0).strip_suffix('=') {
                Some("") => None,
                Some(operator) => binary_operator(operator).map(|(operator, _)| operator),
                None => return Ok(left),
            };
            parser.at += 1;
            let right = parser.assignment()?;
            let of = left.of.base.clone();
            parser.node(left.span.start, of, ExpressionKind::Assign(operator, left.into(), right.into()))
        })
    }

    fn conditional(&mut self) -> Parsed<Expression> {
        let condition = self.binary(0)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let then = self.expression()?;
        self.expect(":")?;
        let otherwise = self.nested(Self::conditional)?;
        let of = match (then.of.base.decayed(), otherwise.of.base.decayed()) {
            (pointer @ Type::Pointer(_), _) | (_, pointer @ Type::Pointer(_)) => pointer,
            (left, right) if left == right && !left.is_arithmetic() => left,
            // A vector picks lane by lane, and widens scalars to its own length.
            (left, right) if condition.of.base.lanes() > left.common(&right).lanes() => Type::Unknown,
            (left, right) => left.common(&right),
        };
        self.node(
            condition.span.start,
            of,
            ExpressionKind::Conditional(condition.into(), then.into(), otherwise.into()),
        )
    }

    fn binary(&mut self, lowest_level: usize) -> Parsed<Expression> {
        let mut left = self.unary()?;
        while let Some((operator, level)) = binary_operator(self.peek(0))
            && level >= lowest_level
        {
            self.at += 1;
            let right = self.nested(|parser| parser.binary(level + 1))?;
            let of = types::of_binary(operator, &left.of.base, &right.of.base, self.address_bytes);
            left = self.node(left.span.start, of, ExpressionKind::Binary(operator, left.into(), right.into()))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed<Expression> {
        let start = self.at;
        if self.is("(") && self.starts_type(1) {
            return self.cast();
        }
        if matches!(self.peek(0), "sizeof" | "vec_step" | "__alignof__" | "__alignof" | "_Alignof") {
            return self.measure();
        }
        let Some(operator) = ["+", "-", "~", "!", "*", "&", "++", "--"].into_iter().find(|operator| self.is(operator))
        else {
            let operand = self.primary()?;
            return self.postfix(operand);
        };
        self.at += 1;
        let operand = Box::new(self.nested(Self::unary)?);
        match operator {
            "*" => {
                let of = operand.of.base.pointee().cloned().unwrap_or_default();
                self.node(start, of, ExpressionKind::Dereference(operand))
            }
            "&" => {
                if let Some(variable) = operand.variable() {
                    self.tree.variables[variable].is_address_taken = true;
                }
                self.node(start, operand.of.clone().pointer_to(), ExpressionKind::AddressOf(operand))
            }
            "++" | "--" => {
                let of = operand.of.base.clone();
                self.node(
                    start,
                    of,
                    ExpressionKind::Step { operator: &operator[..1], is_prefix: true, target: operand },
                )
            }
            "!" => self.node(start, operand.of.base.truth(), ExpressionKind::Unary(operator, operand)),
            _ => self.node(start, operand.of.base.promoted(), ExpressionKind::Unary(operator, operand)),
        }
    }

    /// `sizeof` and its like, whose operand is not evaluated.
    fn measure(&mut self) -> Parsed<Expression> {
        let start = self.at;
        let scalar = if self.is("vec_step") { Scalar::Int } else { integer_of_size(self.address_bytes, false) };
        self.at += 1;
        if self.is("(") && self.starts_type(1) {
            self.skip_brackets()?;
        } else {
            self.nested(Self::unary)?;
        }
        self.node(start, Type::of(scalar), ExpressionKind::Leaf)
    }

    fn cast(&mut self) -> Parsed<Expression> {
        let start = self.at;
        self.expect("(")?;
        let of = self.type_name()?.base;
        self.expect(")")?;
        let kind = if self.is("{") {
            ExpressionKind::List(self.list()?)
        } else if of.lanes() > 1 && self.is("(") && !self.starts_type(1) && self.peek(1) != "{" {
            ExpressionKind::VectorLiteral(self.arguments()?)
        } else {
            let operand = self.nested(Self::unary)?;
            return self.node(start, of, ExpressionKind::Cast(operand.into()));
        };
        let literal = self.node(start, of, kind)?;
        self.postfix(literal)
    }

    pub fn initialiser(&mut self) -> Parsed<Expression> {
        if !self.is("{") {
            return self.assignment();
        }
        let start = self.at;
        let items = self.list()?;
        self.node(start, Type::Unknown, ExpressionKind::List(items))
    }

    fn list(&mut self) -> Parsed<Vec<Expression>> {
        self.expect("{")?;
        let mut items = Vec::new();
        while !self.take("}") {
            while self.is(".") || self.is("[") {
                if self.take(".") {
                    self.word()?;
                } else {
                    self.skip_brackets()?;
                }
                self.take("=");
            }
            items.push(self.nested(Self::initialiser)?);
            if !self.is("}") {
                self.expect(",")?;
            }
        }
        Ok(items)
    }

    fn arguments(&mut self) -> Parsed<Vec<Expression>> {
        self.expect("(")?;
        let mut arguments = Vec::new();
        while !self.take(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.assignment()?);
        }
        Ok(arguments)
    }

    fn primary(&mut self) -> Parsed<Expression> {
        let start = self.at;
        if self.take("(") {
            return self.parenthesised(start);
        }
        let text = self.peek(0);
        let of = if is_word(text) {
            return self.name();
        } else if text.starts_with('"') {
            while self.peek(1).starts_with('"') {
                self.at += 1;
            }
            Qualified { space: Some(Space::Constant), ..Type::of(Scalar::Char).into() }.pointer_to()
        } else if text.starts_with('\'') {
            Type::INT
        } else if text.trim_start_matches('.').starts_with(|first: char| first.is_ascii_digit()) {
            types::of_literal(text)
        } else {
            return self.expected("an expression");
        };
        self.at += 1;
        self.node(start, of, ExpressionKind::Leaf)
    }

    fn parenthesised(&mut self, start: usize) -> Parsed<Expression> {
        if !self.is("{") {
            let inner = self.expression()?;
            self.expect(")")?;
            return self.node(start, inner.of.clone(), ExpressionKind::Parenthesised(inner.into()));
        }
        let statements = self.statements_in_braces()?;
        self.expect(")")?;
        let of = match statements.last().map(|last| &last.kind) {
            Some(StatementKind::Expression(last)) => last.of.base.decayed(),
            _ => Type::Void,
        };
        self.node(start, of, ExpressionKind::Statements(statements))
    }

    fn name(&mut self) -> Parsed<Expression> {
        let start = self.at;
        let name = self.word()?;
        if self.is("(") {
            return self.call(start, name);
        }
        match self.find(&name) {
            Some(&Name::Variable(variable)) => {
                self.node(start, self.tree.variables[variable].of.clone(), ExpressionKind::Variable(variable))
            }
            Some(Name::Enumerator) => self.node(start, Type::INT, ExpressionKind::Leaf),
            _ => self.node(start, builtins::constant_type(&name), ExpressionKind::Leaf),
        }
    }

    fn call(&mut self, start: usize, name: String) -> Parsed<Expression> {
        if matches!(name.as_str(), "offsetof" | "__builtin_offsetof") {
            self.skip_brackets()?;
            return self.node(start, Type::Unknown, ExpressionKind::Leaf);
        }
        let arguments = self.arguments()?;
        let types: Vec<&Type> = arguments.iter().map(|argument| &argument.of.base).collect();
        let function = match self.find(&name) {
            Some(Name::Functions(overloads)) => self.best_overload(overloads, &types),
            _ => None,
        };
        let of = match function {
            Some(function) => self.tree.functions[function].returns.clone(),
            None => builtins::result_type(&name, &types, self.address_bytes),
        };
        self.node(start, of, ExpressionKind::Call(Call { name, function, arguments }))
    }

    /// Of those that take so many arguments, the one with the most parameters of just their types.
    fn best_overload(&self, overloads: &[usize], arguments: &[&Type]) -> Option<usize> {
        const MAX_COMPARED: usize = 256;
        let parameters = |function: usize| &self.tree.functions[function].parameters;
        let matches = |&function: &usize| {
            let pairs = parameters(function).iter().zip(arguments);
            pairs.filter(|&(&parameter, argument)| self.tree.variables[parameter].of.base == argument.decayed()).count()
        };
        let candidates = overloads.iter().copied().take(MAX_COMPARED);
        candidates.filter(|&function| parameters(function).len() == arguments.len()).max_by_key(matches)
    }

    fn postfix(&mut self, mut base: Expression) -> Parsed<Expression> {
        let start = base.span.start;
        while let Some(operator) = ["[", ".", "->", "++", "--"].into_iter().find(|operator| self.is(operator)) {
            self.at += 1;
            base = match operator {
                "[" => self.index(base)?,
                "." | "->" => self.member(base, operator == "->")?,
                _ => {
                    let of = base.of.base.clone();
                    let step = ExpressionKind::Step { operator: &operator[..1], is_prefix: false, target: base.into() };
                    self.node(start, of, step)?
                }
            };
        }
        Ok(base)
    }

    fn index(&mut self, base: Expression) -> Parsed<Expression> {
        let index = self.expression()?;
        self.expect("]")?;
        let of = match (base.of.base.pointee(), base.of.base.element()) {
            (Some(pointee), _) => pointee.clone(),
            (_, Some(vector)) if vector.lanes > 1 => Qualified { base: Type::of(vector.scalar), ..base.of.clone() },
            _ => Qualified::default(),
        };
        self.node(base.span.start, of, ExpressionKind::Index(base.into(), index.into()))
    }

    fn member(&mut self, base: Expression, through_pointer: bool) -> Parsed<Expression> {
        let start = base.span.start;
        let name = self.word()?;
        let whole = if through_pointer { base.of.base.pointee().cloned().unwrap_or_default() } else { base.of.clone() };
        if let Some(vector) = whole.base.element()
            && let Some(lanes) = types::lanes_named(&name, vector)
        {
            let of = Qualified { base: Type::Number(Element { lanes: lanes.len(), ..vector }), ..whole };
            return self.node(start, of, ExpressionKind::Lanes { base: base.into(), lanes, through_pointer });
        }
        let (of, is_last) = self.find_member(&whole, &name, 0).unwrap_or_default();
        self.node(start, of, ExpressionKind::Member { base: base.into(), name, through_pointer, is_last })
    }

    /// The member's type, and whether nothing follows it in its struct.
    fn find_member(&self, whole: &Qualified, name: &str, depth: usize) -> Option<(Qualified, bool)> {
        let Type::Record(index) = whole.base else { return None };
        let record = &self.tree.records[index];
        let outer = Qualified {
            is_packed: whole.is_packed || record.is_packed,
            may_alias: whole.may_alias || record.is_union,
            ..whole.clone()
        };
        if let Some(position) = record.members.iter().position(|member| member.name == name) {
            let is_last = record.is_union || position + 1 == record.members.len();
            return Some((record.members[position].of.within(&outer), is_last));
        }
        if depth == MAX_ANONYMOUS {
            return None;
        }
        let anonymous = record.members.iter().filter(|member| member.name.is_empty());
        anonymous
            .take(2 * MAX_ANONYMOUS)
            .find_map(|member| self.find_member(&member.of.within(&outer), name, depth + 1))
    }
}
