//! The types of the tree, and those that its operators give.

use std::rc::Rc;

use super::Span;
use crate::source::element::{Element, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Private,
    Local,
    Global,
    Constant,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Type {
    #[default]
    Unknown,
    Void,
    Bool,
    Number(Element),
    Pointer(Rc<Qualified>),
    Array(Rc<Qualified>),
    /// A struct or union, by its index in the tree's records.
    Record(usize),
    /// With its type's name, such as `image2d_t`.
    Image(&'static str),
    Sampler,
    /// An event, a queue, a pipe, or another type that only built-in functions work on.
    Opaque,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Qualified {
    pub base: Type,
    /// What a pointer with none points to is private, or else generic.
    pub space: Option<Space>,
    pub is_const: bool,
    pub is_volatile: bool,
    /// An attribute or a pragma has changed its alignment.
    pub is_packed: bool,
    pub may_alias: bool,
    /// Of an array whose length is a plain constant.
    pub length: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Record {
    pub members: Vec<Member>,
    pub is_packed: bool,
    pub is_union: bool,
}

#[derive(Debug)]
pub struct Member {
    /// Empty for an anonymous struct or union.
    pub name: String,
    pub of: Qualified,
    /// Its declarator, and the first token of its declaration.
    pub span: Span,
    pub type_start: usize,
}

impl From<Type> for Qualified {
    fn from(base: Type) -> Self {
        Self { base, ..Self::default() }
    }
}

impl Qualified {
    /// With the qualifiers of `outer` too. Those of an array are also those of its elements.
    pub fn within(&self, outer: &Self) -> Self {
        let base = match &self.base {
            Type::Array(item) => Type::Array(Rc::new(item.within(outer))),
            other => other.clone(),
        };
        Self {
            base,
            space: outer.space.or(self.space),
            is_const: self.is_const || outer.is_const,
            is_volatile: self.is_volatile || outer.is_volatile,
            is_packed: self.is_packed || outer.is_packed,
            may_alias: self.may_alias || outer.may_alias,
            length: self.length,
        }
    }

    pub fn pointer_to(self) -> Type {
        Type::Pointer(Rc::new(self))
    }
}

impl Type {
    pub const INT: Self = Self::of(Scalar::Int);

    pub const fn of(scalar: Scalar) -> Self {
        Self::Number(Element::of(scalar))
    }

    pub fn element(&self) -> Option<Element> {
        match self {
            Self::Number(element) => Some(*element),
            _ => None,
        }
    }

    /// 1 for all but vectors.
    pub fn lanes(&self) -> usize {
        self.element().map_or(1, |element| element.lanes)
    }

    pub fn is_arithmetic(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Bool)
    }

    /// What a pointer points to, or an array holds.
    pub fn pointee(&self) -> Option<&Qualified> {
        match self {
            Self::Pointer(pointee) | Self::Array(pointee) => Some(pointee),
            _ => None,
        }
    }

    /// The type of its value: an array stands for a pointer.
    pub fn decayed(&self) -> Self {
        match self {
            Self::Array(item) => Self::Pointer(Rc::clone(item)),
            other => other.clone(),
        }
    }

    /// How many pointers and arrays it is made of.
    pub fn depth(&self) -> usize {
        std::iter::successors(self.pointee(), |inner| inner.base.pointee()).count()
    }

    /// What arithmetic makes of it: a scalar narrower than `int` becomes one.
    pub fn promoted(&self) -> Self {
        match self {
            Self::Bool => Self::INT,
            Self::Number(Element { scalar, lanes: 1 }) if !scalar.is_float() && scalar.size() < 4 => Self::INT,
            Self::Number(_) => self.clone(),
            _ => Self::Unknown,
        }
    }

    /// The type in which an operator works on these two.
    pub fn common(&self, other: &Self) -> Self {
        if self.lanes() > 1 {
            return self.clone();
        }
        if other.lanes() > 1 {
            return other.clone();
        }
        let (Some(left), Some(right)) = (self.promoted().element(), other.promoted().element()) else {
            return Self::Unknown;
        };
        // The scalars are declared in the order of their rank.
        Self::Number(if left.scalar as u8 >= right.scalar as u8 { left } else { right })
    }

    /// The type that a comparison of such values has.
    pub fn truth(&self) -> Self {
        match self {
            Self::Number(element) if element.lanes > 1 => {
                Self::Number(Element { scalar: integer_of_size(element.scalar.size(), true), ..*element })
            }
            Self::Unknown => Self::Unknown,
            _ => Self::INT,
        }
    }
}

pub fn integer_of_size(bytes: usize, is_signed: bool) -> Scalar {
    let [signed, unsigned] = match bytes {
        1 => [Scalar::Char, Scalar::Uchar],
        2 => [Scalar::Short, Scalar::Ushort],
        4 => [Scalar::Int, Scalar::Uint],
        _ => [Scalar::Long, Scalar::Ulong],
    };
    if is_signed { signed } else { unsigned }
}

/// The type of `left operator right`.
pub fn of_binary(operator: &str, left: &Type, right: &Type, address_bytes: usize) -> Type {
    let pointers = [left, right].map(|side| side.pointee().is_some());
    match (operator, pointers) {
        ("==" | "!=" | "<" | ">" | "<=" | ">=" | "&&" | "||", [false, false]) => left.common(right).truth(),
        ("==" | "!=" | "<" | ">" | "<=" | ">=" | "&&" | "||", _) => Type::INT,
        ("-", [true, true]) => Type::of(integer_of_size(address_bytes, true)),
        (_, [true, _]) => left.decayed(),
        (_, [_, true]) => right.decayed(),
        ("<<" | ">>", _) => left.promoted(),
        _ => left.common(right),
    }
}

/// The type of a number as it is written.
pub fn of_literal(text: &str) -> Type {
    let text = text.to_ascii_lowercase();
    let is_hexadecimal = text.starts_with("0x");
    let is_float = if is_hexadecimal { text.contains('p') } else { text.contains(['.', 'e']) };
    if is_float {
        return Type::of(match text.chars().last() {
            Some('f') => Scalar::Float,
            Some('h') => Scalar::Half,
            _ => Scalar::Double,
        });
    }
    let digits = text.trim_end_matches(['u', 'l']);
    let suffix = &text[digits.len()..];
    let is_decimal = !digits.starts_with('0');
    let value = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16),
        None => u64::from_str_radix(digits, if is_decimal { 10 } else { 8 }),
    };
    let Ok(value) = value else { return Type::Unknown };
    if suffix.contains("ll") {
        return Type::Unknown;
    }
    for scalar in [Scalar::Int, Scalar::Uint, Scalar::Long] {
        let bits = 8 * scalar.size() - usize::from(scalar.is_signed());
        let has_sign = if scalar.is_signed() { !suffix.contains('u') } else { suffix.contains('u') || !is_decimal };
        let has_length = scalar.size() == 8 || !suffix.contains('l');
        if has_sign && has_length && value >> bits == 0 {
            return Type::of(scalar);
        }
    }
    Type::of(Scalar::Ulong)
}

/// The lanes that a selector such as `xy`, `s0f` or `hi` picks from a vector.
pub fn lanes_named(name: &str, vector: Element) -> Option<Vec<usize>> {
    let all = 0..vector.stride();
    let half = vector.stride() / 2;
    let lanes: Vec<usize> = match name {
        "lo" => all.take(half).collect(),
        "hi" => all.skip(half).collect(),
        "even" => all.step_by(2).collect(),
        "odd" => all.skip(1).step_by(2).collect(),
        _ => match name.strip_prefix(['s', 'S']) {
            Some(digits) => digits.chars().map(|digit| Some(digit.to_digit(16)? as usize)).collect::<Option<_>>()?,
            None => name.chars().map(|letter| "xyzw".find(letter).or("rgba".find(letter))).collect::<Option<_>>()?,
        },
    };
    if matches!(lanes.len(), 1 | 2 | 3 | 4 | 8 | 16) { Some(lanes) } else { None }
}
