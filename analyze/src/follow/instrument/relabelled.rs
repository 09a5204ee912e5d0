//! Stores of floats that go as integers, as those of atomic operations must.

use super::Writer;
use crate::follow::sites::{Operation, Site};
use crate::source::element::Element;
use crate::source::tree::{Expression, ExpressionKind, Type};

/// What a pointer, or a place that is reached through one, points to before it is cast.
fn before_cast(expression: &Expression) -> Option<Element> {
    match &expression.without_parentheses().kind {
        ExpressionKind::Cast(pointer) => pointer.of.base.pointee()?.base.element(),
        ExpressionKind::Index(pointer, _) | ExpressionKind::Dereference(pointer) => before_cast(pointer),
        ExpressionKind::Binary("+" | "-", pointer, _) if pointer.of.base.pointee().is_some() => before_cast(pointer),
        _ => None,
    }
}

/// The type of `x` in `as_int(x)`.
fn before_relabelling(value: &Expression) -> Option<Element> {
    match &value.without_parentheses().kind {
        ExpressionKind::Call(call) if call.name.starts_with("as_") => call.arguments.first()?.of.base.element(),
        _ => None,
    }
}

impl Writer<'_> {
    /// The notes for a store of `variable`, which has this type and the value of `value`, to `target` or through it.
    /// An integer that stands for a float is noted as that float.
    pub fn notes_of_store(
        &mut self,
        site: Site,
        (variable, of): (&str, &Type),
        [target, value]: [&Expression; 2],
        memory: Option<&str>,
    ) -> (usize, String) {
        let stands_for = |float: &Element| {
            let is_alike =
                |integer: Element| !integer.scalar.is_float() && integer.scalar.size() == float.scalar.size();
            float.scalar.is_float() && of.element().is_some_and(is_alike)
        };
        let float = before_cast(target).filter(stands_for).or(before_relabelling(value).filter(stands_for));
        let Some(float) = float.filter(|_| memory.is_some()) else { return self.notes(site, variable, of, memory) };
        let float = Element { lanes: of.lanes(), ..float };
        let code = format!("as_{}({variable})", float.name());
        self.notes(Site { operation: Operation::Other, ..site }, &code, &Type::Number(float), memory)
    }
}
