//! Visits the nodes of a tree.

use rustc_hash::FxHashMap;

use super::{Expression, ExpressionKind, Function, Statement, StatementKind, Tree};

/// The definitions of a function and of all that it may call, each with the index of its tree.
pub fn reached_from<'t>(trees: &'t [Tree], name: &str) -> Vec<(usize, &'t Function)> {
    let mut by_name = FxHashMap::<&str, Vec<_>>::default();
    for (unit, tree) in trees.iter().enumerate() {
        for function in tree.functions.iter().filter(|function| function.body.is_some()) {
            by_name.entry(&function.name).or_default().push((unit, function));
        }
    }
    let mut reached = by_name.remove(name).unwrap_or_default();
    let mut next = 0;
    while let Some(&(_, function)) = reached.get(next) {
        function.visit_expressions(&mut |expression| {
            if let ExpressionKind::Call(call) = &expression.kind {
                reached.extend(by_name.remove(call.name.as_str()).unwrap_or_default());
            }
        });
        next += 1;
    }
    reached
}

impl Function {
    pub fn visit_expressions<'t>(&'t self, each: &mut impl FnMut(&'t Expression)) {
        if let Some(body) = &self.body {
            body.visit_expressions(each);
        }
    }
}

impl Expression {
    /// In the order of the source. The statements of a `({ … })` are not among them.
    pub fn operands(&self) -> Vec<&Self> {
        use ExpressionKind::*;
        match &self.kind {
            Leaf | Variable(_) | Statements(_) => Vec::new(),
            Parenthesised(operand) | Unary(_, operand) | Dereference(operand) | AddressOf(operand) | Cast(operand) => {
                vec![operand]
            }
            Step { target: operand, .. } | Member { base: operand, .. } | Lanes { base: operand, .. } => vec![operand],
            Binary(_, left, right) | Assign(_, left, right) | Comma(left, right) | Index(left, right) => {
                vec![left, right]
            }
            Conditional(condition, then, otherwise) => vec![condition, then, otherwise],
            VectorLiteral(items) | List(items) => items.iter().collect(),
            Call(call) => call.arguments.iter().collect(),
        }
    }

    /// Calls `each` with this expression and all inside it.
    pub fn visit<'t>(&'t self, each: &mut impl FnMut(&'t Self)) {
        each(self);
        for operand in self.operands() {
            operand.visit(each);
        }
        if let ExpressionKind::Statements(statements) = &self.kind {
            for statement in statements {
                statement.visit_expressions(each);
            }
        }
    }
}

impl Statement {
    /// The statements directly inside it.
    pub fn children(&self) -> Vec<&Self> {
        match &self.kind {
            StatementKind::Block(statements) => statements.iter().collect(),
            StatementKind::If { then, otherwise, .. } => std::iter::once(&**then).chain(otherwise.as_deref()).collect(),
            StatementKind::Loop(of) => of.start.iter().chain([&of.body]).collect(),
            StatementKind::Switch { body, .. } | StatementKind::Labelled(body) => vec![body],
            _ => Vec::new(),
        }
    }

    /// Its own expressions, without those of the statements inside it.
    pub fn expressions(&self) -> Vec<&Expression> {
        match &self.kind {
            StatementKind::Declaration(of) => {
                of.declarators.iter().filter_map(|one| one.initialiser.as_ref()).collect()
            }
            StatementKind::Expression(expression)
            | StatementKind::If { condition: expression, .. }
            | StatementKind::Switch { value: expression, .. }
            | StatementKind::Return(Some(expression)) => vec![expression],
            StatementKind::Loop(of) => of.condition.iter().chain(&of.step).collect(),
            _ => Vec::new(),
        }
    }

    /// The variables, or parts of them, that its own expressions set, each with the value.
    pub fn assignments(&self) -> Vec<(usize, &Expression)> {
        let mut assignments = Vec::new();
        if let StatementKind::Declaration(declaration) = &self.kind {
            let declarators = declaration.declarators.iter();
            assignments.extend(declarators.filter_map(|one| Some((one.variable, one.initialiser.as_ref()?))));
        }
        for expression in self.expressions() {
            expression.visit(&mut |part| {
                if let ExpressionKind::Assign(_, target, value) = &part.kind {
                    assignments.extend(target.variable().map(|variable| (variable, &**value)));
                }
            });
        }
        assignments
    }

    /// Calls `each` with this statement and all inside it.
    pub fn visit<'t>(&'t self, each: &mut impl FnMut(&'t Self)) {
        each(self);
        for child in self.children() {
            child.visit(each);
        }
    }

    pub fn visit_expressions<'t>(&'t self, each: &mut impl FnMut(&'t Expression)) {
        for expression in self.expressions() {
            expression.visit(each);
        }
        for child in self.children() {
            child.visit_expressions(each);
        }
    }
}
