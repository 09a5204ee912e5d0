//! Making and reading the values of arguments. A value of another kind reads as empty or zero, so
//! that a damaged trace gives a refused call and never a panic.

use crate::Id;
use crate::schema::value::Kind;
use crate::schema::{Numbers, Strings, Value};

/// A place in memory that the trace knows: an allocation, a mapping or a pending transfer.
/// With a null object it is other host memory, and the offset is its address modulo 4096.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pointer {
    pub object: Id,
    pub offset: u64,
}

impl Value {
    pub const NULL: Self = Self { kind: None };
    pub const OPAQUE: Self = Self { kind: Some(Kind::Opaque(true)) };
    /// An output pointer that is not NULL, before the call has written through it.
    pub const WANTED: Self = Self::of_number(1);

    pub const fn of_number(number: u64) -> Self {
        Self { kind: Some(Kind::Number(number)) }
    }

    pub fn of_object(id: Id) -> Self {
        Self { kind: id.non_null().map(|id| Kind::Object(id.0)) }
    }

    pub fn of_numbers(items: impl Into<Vec<u64>>) -> Self {
        Self { kind: Some(Kind::Numbers(Numbers { items: items.into() })) }
    }

    pub fn of_objects(ids: impl IntoIterator<Item = Id>) -> Self {
        let items = ids.into_iter().map(|id| id.0).collect();
        Self { kind: Some(Kind::Objects(Numbers { items })) }
    }

    pub fn of_bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self { kind: Some(Kind::Bytes(bytes.into())) }
    }

    pub fn of_strings(items: Vec<Vec<u8>>) -> Self {
        Self { kind: Some(Kind::Strings(Strings { items })) }
    }

    pub fn of_pointers(pointers: impl IntoIterator<Item = Pointer>) -> Self {
        let items = pointers.into_iter().flat_map(|p| [p.object.0, p.offset]).collect();
        Self { kind: Some(Kind::Pointers(Numbers { items })) }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        self.kind.is_none()
    }

    pub fn is_opaque(&self) -> bool {
        matches!(self.kind, Some(Kind::Opaque(_)))
    }

    #[inline]
    pub fn number(&self) -> u64 {
        if let Some(Kind::Number(number)) = self.kind { number } else { 0 }
    }

    /// The object, also where it was only guessed.
    #[inline]
    pub fn object(&self) -> Id {
        match &self.kind {
            Some(Kind::Object(id)) => Id(*id),
            Some(Kind::Guess(guess)) => Id(guess.object),
            _ => Id::NULL,
        }
    }

    #[inline]
    pub fn numbers(&self) -> &[u64] {
        if let Some(Kind::Numbers(list)) = &self.kind { &list.items } else { &[] }
    }

    /// The first three numbers, as an origin or a region has them.
    pub fn triple(&self) -> [u64; 3] {
        std::array::from_fn(|i| self.numbers().get(i).copied().unwrap_or(0))
    }

    /// The value of `key` in a property list.
    pub fn property(&self, key: u64) -> Option<u64> {
        self.numbers().chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1])
    }

    /// Every object that the value names: one, a list, or those that pointers lead into.
    #[inline]
    pub fn objects(&self) -> impl Iterator<Item = Id> + '_ {
        let (items, step) = match &self.kind {
            Some(Kind::Object(id)) => (std::slice::from_ref(id), 1),
            Some(Kind::Guess(guess)) => (std::slice::from_ref(&guess.object), 1),
            Some(Kind::Objects(list)) => (&list.items[..], 1),
            Some(Kind::Pointers(list)) => (&list.items[..], 2),
            _ => (&[][..], 1),
        };
        items.iter().step_by(step).map(|&id| Id(id))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.kind {
            Some(Kind::Bytes(bytes)) => bytes,
            Some(Kind::Guess(guess)) => &guess.bytes,
            _ => &[],
        }
    }

    pub fn strings(&self) -> &[Vec<u8>] {
        if let Some(Kind::Strings(list)) = &self.kind { &list.items } else { &[] }
    }

    pub fn pointers(&self) -> impl Iterator<Item = Pointer> + '_ {
        let items = if let Some(Kind::Pointers(list)) = &self.kind { &list.items[..] } else { &[] };
        items.chunks_exact(2).map(|pair| Pointer { object: Id(pair[0]), offset: pair[1] })
    }

    pub fn pointer(&self) -> Option<Pointer> {
        self.pointers().next()
    }
}
