//! What a kernel's text tells of the memory behind one of its pointers, beyond the declared type.

use super::{Doubt, Type};
use crate::source::shape::Shape;
use crate::source::{Usage, Uses};

#[derive(Clone)]
pub struct Pointee {
    /// `None` where it is not known.
    pub of: Option<Type>,
    pub may_write: bool,
    /// Each work-item touches only the item at `[get_global_id(0)]`.
    pub is_by_work_item: bool,
    /// It stores those items without reading them, whatever its other arguments are.
    pub is_overwritten: bool,
}

impl Pointee {
    /// Of the parameter at this position.
    pub fn new(mut of: Option<Type>, position: usize, usage: Option<&Usage>, uses: &Uses) -> Self {
        if let Some(of) = &mut of {
            of.doubt = doubt(&of.shape, position, uses);
        }
        let Some(usage) = usage else {
            return Self { of, may_write: true, is_by_work_item: false, is_overwritten: false };
        };
        let is_used = usage.may_read || usage.may_write;
        // A condition on a parameter, as in `if (i < n)`, only trims the edge.
        let stores_all = usage.write.is_some_and(|write| write.by_every_item || write.guards != 0);
        Self {
            of,
            may_write: !usage.is_input(),
            is_by_work_item: is_used && !usage.strays,
            is_overwritten: stores_all && !usage.may_read && !usage.strays,
        }
    }
}

/// A cast of the pointer, or a value that is only relabelled as a float, makes its type uncertain.
fn doubt(shape: &Shape, position: usize, uses: &Uses) -> Doubt {
    for (_, target) in uses.casts.iter().filter(|(cast, _)| *cast == position) {
        if !target.is_some_and(|target| shape.is_interchangeable_with(&Shape::of_element(target))) {
            return Doubt::Layout;
        }
    }
    let relabels = |name: &str| ["as_half", "as_float", "as_double"].iter().any(|start| name.starts_with(start));
    if uses.has(relabels) { Doubt::Bits } else { Doubt::None }
}
