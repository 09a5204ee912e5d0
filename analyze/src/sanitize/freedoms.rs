//! What a kernel does that is no fault, but lets drivers differ; and what the checks do not judge.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::source::tree::builtins::{is_among, is_atomic, without_precision};
use crate::source::tree::{
    Expression, ExpressionKind, Function, Item, Qualified, Space, Span, Statement, StatementKind, Storage, Tree, Type,
    Variable,
};

/// Functions whose last digits the specification leaves to the driver.
const INEXACT_FUNCTIONS: &str = "acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi cbrt cos cosh \
    cospi cross degrees distance dot erf erfc exp exp10 exp2 expm1 hypot length lgamma lgamma_r log log10 log1p log2 \
    mad mix normalize pow pown powr radians rootn rsqrt sin sincos sinh sinpi smoothstep sqrt tan tanh tanpi tgamma";

/// Functions of floats whose result is open for some arguments: NaNs, infinities, zeros of both signs.
const PARTIAL_FUNCTIONS: &str = "fmax fmin ilogb max maxmag min minmag nan remquo step";

/// Structs may hold each other many times over.
const MAX_SIZED_MEMBERS: usize = 400;

/// Of a kernel and the functions that it calls.
#[derive(Clone, Debug, Default)]
pub struct Freedoms {
    /// The first thing whose result the specification does not fix. It goes on from "the kernel".
    pub open_result: Option<String>,
    /// It can tell in which order its work-items run, and so may wait for one that never does.
    pub sees_order: bool,
    pub uses_floats: bool,
    /// It casts a pointer to another type. Aliasing is checked only in private memory.
    pub casts_pointers: bool,
    /// The size of its private arrays and structs, without padding.
    pub private_bytes: u64,
    /// Some of those are not counted.
    pub has_unsized_variables: bool,
    /// Of its code and the program's declarations, as this device's macros make them.
    pub code_digest: u64,
}

fn is_float(of: &Type) -> bool {
    of.element().is_some_and(|element| element.scalar.is_float())
}

impl Freedoms {
    pub fn add_declarations(&mut self, tree: &Tree) {
        for item in &tree.items {
            if let Item::Declaration(span) = item {
                self.digest(tree, span);
            }
        }
    }

    fn digest(&mut self, tree: &Tree, span: &Span) {
        for token in &tree.tokens[span.clone()] {
            self.code_digest = FxBuildHasher.hash_one((self.code_digest, &token.text));
        }
    }

    pub fn add(&mut self, tree: &Tree, function: &Function) {
        let Some(body) = &function.body else { return };
        self.digest(tree, &function.span);
        body.visit_expressions(&mut |expression| {
            self.uses_floats |= is_float(&expression.of.base);
            if self.open_result.is_none() {
                self.open_result = open_result(expression);
            }
            if let ExpressionKind::Cast(operand) = &expression.kind
                && let (Some(from), Some(to)) = (operand.of.base.pointee(), expression.of.base.pointee())
            {
                self.casts_pointers |= from.base != to.base;
            }
        });
        body.visit(&mut |statement| {
            self.sees_order |= uses_atomic_result(statement) || is_loop_on_volatile(statement);
            let StatementKind::Declaration(declaration) = &statement.kind else { return };
            for declarator in &declaration.declarators {
                let Variable { of, storage, initialiser, .. } = &tree.variables[declarator.variable];
                let is_private = *storage == Storage::Block && of.space == Some(Space::Private);
                if is_private && matches!(of.base, Type::Array(_) | Type::Record(_)) {
                    let mut members_left = MAX_SIZED_MEMBERS;
                    let bytes = least_size(tree, of, &mut members_left);
                    // An array that takes its length from its initialiser is as short as that.
                    self.has_unsized_variables |= bytes.is_none() && initialiser.is_none();
                    self.private_bytes = self.private_bytes.saturating_add(bytes.unwrap_or(0));
                }
            }
        });
    }
}

pub fn uses_atomic_result(statement: &Statement) -> bool {
    let mut uses = false;
    for whole in statement.expressions() {
        let is_dropped = matches!(statement.kind, StatementKind::Expression(_));
        whole.visit(&mut |part| {
            let is_used = !is_dropped || part.span != whole.without_parentheses().span;
            uses |= is_used && matches!(&part.kind, ExpressionKind::Call(call) if is_atomic(&call.name));
        });
    }
    uses
}

fn is_loop_on_volatile(statement: &Statement) -> bool {
    let mut found = false;
    if let StatementKind::Loop(_) = statement.kind {
        statement.visit_expressions(&mut |part| found |= part.of.is_volatile && part.of.space == Some(Space::Global));
    }
    found
}

fn open_result(expression: &Expression) -> Option<String> {
    match &expression.kind {
        ExpressionKind::Call(call) if call.function.is_none() => {
            let name = call.name.as_str();
            let takes_floats = call.arguments.iter().any(|argument| is_float(&argument.of.base));
            if takes_floats && is_among(name, PARTIAL_FUNCTIONS) {
                Some(format!("calls {name}, whose result is not fixed for all floats"))
            } else if is_among(name, INEXACT_FUNCTIONS) || without_precision(name) != name {
                Some(format!("calls {name}, whose last digits may differ and turn a comparison"))
            } else {
                None
            }
        }
        ExpressionKind::Binary("/", ..) | ExpressionKind::Assign(Some("/"), ..) if is_float(&expression.of.base) => {
            Some("divides floats, whose last digits may differ and turn a comparison".into())
        }
        ExpressionKind::Assign(_, target, _)
            if target.of.base.lanes() == 3 && target.of.space != Some(Space::Private) =>
        {
            Some("stores a vector of three, whose fourth lane is not defined".into())
        }
        ExpressionKind::Cast(operand) if operand.of.base.pointee().is_some() && expression.of.base.is_arithmetic() => {
            Some("makes a number of an address".into())
        }
        _ => None,
    }
}

/// Without padding. `None` where a length is not a plain constant.
fn least_size(tree: &Tree, of: &Qualified, members_left: &mut usize) -> Option<u64> {
    *members_left = members_left.checked_sub(1)?;
    match &of.base {
        Type::Number(element) => Some(element.size() as u64),
        Type::Array(item) => of.length?.checked_mul(least_size(tree, item, members_left)?),
        Type::Record(index) => {
            let record = &tree.records[*index];
            let mut size = 0u64;
            for member in &record.members {
                let own = least_size(tree, &member.of, members_left)?;
                size = if record.is_union { size.max(own) } else { size.saturating_add(own) };
            }
            Some(size)
        }
        _ => Some(1),
    }
}
