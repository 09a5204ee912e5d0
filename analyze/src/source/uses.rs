//! What a kernel uses of the language, by itself or through the functions that it calls.

use rustc_hash::FxHashMap;

use super::element::Element;
use super::pointer::{origins, roots};
use super::preprocess::preprocess;
use super::tree::builtins::is_atomic;
use super::tree::{self, Expression, ExpressionKind, Function, Qualified, Span, Tree, Type, reached_from};
use super::{Unit, on_large_stack};
use crate::SourceLine;

/// No real kernel uses more.
const MAX_BUILTINS: usize = 512;

#[derive(Debug, Default)]
pub struct Uses {
    /// Built-in functions and `CLK_` constants, each with the line of its first use.
    builtins: Vec<(String, Option<SourceLine>)>,
    /// The lines of its first two calls of atomic functions that stand on different lines.
    atomic_lines: Vec<Option<SourceLine>>,
    pub floats: bool,
    /// The positions of parameters whose pointers may be cast, each with the type that it then points to.
    pub casts: Vec<(usize, Option<Element>)>,
}

impl Uses {
    /// For each kernel of a program, on no device in particular.
    pub fn of_kernels(units: &[Unit]) -> FxHashMap<String, Self> {
        on_large_stack(|| {
            let trees: Option<Vec<_>> =
                units.iter().map(|unit| preprocess(unit).map(tree::parse_what_can_be)).collect();
            let trees = trees.unwrap_or_default();
            let kernels = trees.iter().flat_map(|tree| &tree.functions).filter(|function| function.is_kernel);
            kernels.map(|kernel| (kernel.name.clone(), Self::of(units, &trees, &kernel.name))).collect()
        })
    }

    /// Each unit has its tree.
    pub fn of(units: &[Unit], trees: &[Tree], kernel: &str) -> Self {
        let mut uses = Self::default();
        let reached = reached_from(trees, kernel);
        for &(unit, function) in &reached {
            function.visit_expressions(&mut |expression| uses.add(&units[unit], &trees[unit], expression));
        }
        if let Some(&(unit, kernel)) = reached.first() {
            let parameters: Vec<_> = kernel.parameters.iter().map(|&index| &trees[unit].variables[index].of).collect();
            for (index, (_, function)) in reached.iter().enumerate() {
                uses.add_casts(function, index == 0, &parameters);
            }
        }
        uses
    }

    fn add(&mut self, unit: &Unit, tree: &Tree, expression: &Expression) {
        self.floats |= expression.of.base.element().is_some_and(|element| element.scalar.is_float());
        if self.atomic_lines.len() < 2
            && matches!(&expression.kind, ExpressionKind::Call(call) if is_atomic(&call.name))
        {
            self.atomic_lines.push(unit.line(tree.tokens[expression.span.start].place));
            self.atomic_lines.dedup();
        }
        match &expression.kind {
            ExpressionKind::Call(call) if call.function.is_none() => self.add_name(unit, tree, expression.span.start),
            ExpressionKind::Leaf => self.add_constants(unit, tree, expression.span.clone()),
            ExpressionKind::Variable(variable) if expression.of.base == Type::Sampler => {
                self.add_constants(unit, tree, tree.variables[*variable].initialiser.clone().unwrap_or_default());
            }
            _ => {}
        }
    }

    fn add_constants(&mut self, unit: &Unit, tree: &Tree, span: Span) {
        for token in span.filter(|&token| tree.tokens[token].text.starts_with("CLK_")) {
            self.add_name(unit, tree, token);
        }
    }

    fn add_name(&mut self, unit: &Unit, tree: &Tree, token: usize) {
        let token = &tree.tokens[token];
        if self.builtins.len() < MAX_BUILTINS && !self.has(|name| name == token.text) {
            self.builtins.push((token.text.to_string(), unit.line(token.place)));
        }
    }

    /// In a function that the kernel calls, a pointer may come from any parameter of its type.
    fn add_casts(&mut self, function: &Function, is_kernel: bool, parameters: &[&Qualified]) {
        let origins = if is_kernel { origins(function, 0..parameters.len()) } else { None };
        function.visit_expressions(&mut |cast| {
            let ExpressionKind::Cast(operand) = &cast.kind else { return };
            let (Some(from), Some(to)) = (operand.of.base.pointee(), cast.of.base.pointee()) else { return };
            for (position, parameter) in parameters.iter().enumerate() {
                let Some(pointee) = parameter.base.pointee() else { continue };
                let may_be_cast = match &origins {
                    Some(origins) => roots(operand).iter().any(|(variable, _)| {
                        origins.get(variable).is_some_and(|all| all.iter().any(|origin| origin.position == position))
                    }),
                    None => pointee.base == from.base && from.space.is_none_or(|space| pointee.space == Some(space)),
                };
                let cast = (position, to.base.element());
                if may_be_cast && to.base != pointee.base && !self.casts.contains(&cast) {
                    self.casts.push(cast);
                }
            }
        });
    }

    /// Adds what the kernel uses on another device, or what another kernel uses.
    pub fn merge(&mut self, other: &Self) {
        self.floats |= other.floats;
        for (name, line) in &other.builtins {
            if !self.has(|known| known == name) {
                self.builtins.push((name.clone(), line.clone()));
            }
        }
    }

    /// The built-in functions and constants that are wanted, in the order of their first uses.
    pub fn names(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        self.builtins.iter().map(|(name, _)| name.clone()).filter(|name| wanted(name)).collect()
    }

    pub fn has(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.builtins.iter().any(|(name, _)| wanted(name))
    }

    /// The line of its atomic operations, if they all stand on one.
    pub fn atomic_line(&self) -> Option<SourceLine> {
        if let [only] = &self.atomic_lines[..] { only.clone() } else { None }
    }

    /// The first line that uses one that is wanted.
    pub fn line(&self, wanted: impl Fn(&str) -> bool) -> Option<SourceLine> {
        self.builtins.iter().find(|(name, _)| wanted(name))?.1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uses(source: &str) -> Uses {
        Uses::of_kernels(&[Unit::of_text(source.as_bytes(), b"")]).remove("k").unwrap()
    }

    #[test]
    fn only_what_the_language_has_and_the_kernel_reaches_counts() {
        let uses = uses(
            "constant sampler_t linear = CLK_FILTER_LINEAR, unused = CLK_ADDRESS_REPEAT;
             float fast_sqrt(float x) { return native_exp(x); }
             float other(float x) { return native_sin(x); }
             kernel void k(global float *out, read_only image2d_t in, int atom_count) {
                 out[atom_count] = fast_sqrt(read_imagef(in, linear, (float2)0).x);
             }",
        );
        assert_eq!(uses.names(|_| true), ["read_imagef", "CLK_FILTER_LINEAR", "native_exp"]);
        assert_eq!(uses.line(|name| name == "native_exp").unwrap().line, 2);
    }

    #[test]
    fn a_cast_is_followed_back_to_its_parameter() {
        let uses = uses(
            "void put(global short *p) { *(global int *)p = 1; }
             kernel void k(global float *a, global float *b, global short *c) {
                 global float *row = b + 4;
                 ((global uchar *)row)[0] = a[0];
                 put(c);
             }",
        );
        assert_eq!(uses.casts, [(1, Element::named("uchar")), (2, Element::named("int"))]);
    }
}
