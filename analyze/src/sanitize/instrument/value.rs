//! An expression with its checks, and the code for what goes with its value.

use super::pointers::Holder;
use crate::source::tree::Type;

/// The other fields are code that has no effects, and holds from the moment that `code` has been evaluated.
#[derive(Clone, Default)]
pub struct Value {
    pub code: String,
    /// `None` where the value is always defined.
    pub poison: Option<String>,
    /// For a pointer or an image: the address of its `clt_object`, if that is known.
    pub object: Option<String>,
    pub sampler: Option<String>,
    /// For a pointer: what it may have come from.
    pub holders: Vec<Holder>,
}

/// Which companion the values of a type have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Companion {
    Poison,
    Object,
    Sampler,
}

impl Companion {
    pub fn of(of: &Type) -> Option<Self> {
        match of {
            Type::Number(_) | Type::Bool => Some(Self::Poison),
            Type::Pointer(_) | Type::Image(_) => Some(Self::Object),
            Type::Sampler => Some(Self::Sampler),
            _ => None,
        }
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Self::Poison | Self::Sampler => "uint",
            Self::Object => "CLT_OBJECT",
        }
    }
}

impl Value {
    pub fn plain(code: String) -> Self {
        Self { code, ..Self::default() }
    }

    pub fn with_poison(code: String, poison: Option<String>) -> Self {
        Self { code, poison, ..Self::default() }
    }

    pub fn companion(&self, companion: Companion) -> &str {
        match companion {
            Companion::Poison => self.poison.as_deref().unwrap_or("0"),
            Companion::Object => self.object.as_deref().unwrap_or("(CLT_OBJECT)0"),
            Companion::Sampler => self.sampler.as_deref().unwrap_or("CLT_UNKNOWN_SAMPLER"),
        }
    }
}

/// The bits of these lanes. A scalar has all bits, so that it can be widened to any vector.
pub fn lane_bits(lanes: usize) -> u32 {
    if lanes == 1 { 0xffff } else { (1 << lanes) - 1 }
}

pub fn join(poisons: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let mut all: Vec<String> = poisons.into_iter().flatten().collect();
    all.dedup();
    // Pair by pair, so that a long list does not nest beyond what a compiler takes.
    while all.len() > 1 {
        all = all
            .chunks(2)
            .map(|pair| if let [a, b] = pair { format!("clt_join({a}, {b})") } else { pair.concat() })
            .collect();
    }
    all.pop()
}

/// The poison of what arithmetic makes of such values: no mere copy any more.
pub fn computed(poisons: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    join(poisons).map(|poison| format!("({poison} & ~CLT_COPY)"))
}

/// The poison of these lanes of a vector, as a value of their own.
pub fn picked(poison: &str, lanes: &[usize]) -> Option<String> {
    let bits = |position: usize| if lanes.len() == 1 { 0xffff } else { 1 << position };
    join(
        lanes
            .iter()
            .enumerate()
            .map(|(position, lane)| Some(format!("clt_move({poison}, {lane}, {})", bits(position)))),
    )
}

/// The poison of a value, once it has been put into these lanes of a vector.
pub fn placed(poison: &str, lanes: &[usize]) -> Option<String> {
    if lanes.iter().copied().eq(0..lanes.len()) {
        return Some(format!("({poison} & {}u)", 0xffff_0000 | bits_of(lanes)));
    }
    join(
        lanes.iter().enumerate().map(|(position, lane)| Some(format!("clt_move({poison}, {position}, {})", 1 << lane))),
    )
}

pub fn bits_of(lanes: &[usize]) -> u32 {
    lanes.iter().fold(0, |bits, lane| bits | 1 << lane)
}
