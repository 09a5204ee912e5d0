//! Reads declarations, and learns the types and constants that they define.

use std::ops::Range;
use std::rc::Rc;

use cltrace_proto::Device;
use cltrace_proto::cl::*;
use rustc_hash::FxHashMap;

use super::attributes::Attributes;
use super::constant::evaluate;
use super::packing::Packing;
use super::preprocess::Preprocessed;
use super::storage::{Field, Layout, Stored, aggregate};
use super::token::{Code, Token, is_word};

const MAX_NESTING: u32 = 32;

/// A type with its typedefs resolved. For a pointer, all but `is_pointer` describe what it points to.
#[derive(Clone, Debug, Default)]
pub struct Type {
    pub name: Rc<str>,
    /// `None` where it cannot be told for certain.
    pub stored: Option<Stored>,
    pub is_pointer: bool,
    pub space: Option<u32>,
    pub access: Option<u32>,
    pub qualifiers: u64,
}

impl Type {
    pub fn layout(&self) -> Option<Layout> {
        Some(self.stored.as_ref()?.layout)
    }
}

pub struct Declared {
    pub name: String,
    pub of: Type,
    attributes: Attributes,
    /// It is more than a plain name, or one star and a name.
    is_array_or_unclear: bool,
}

/// The typedefs and the tags of structs so far.
pub struct Types<'a> {
    named: FxHashMap<String, Type>,
    /// The constants of enums.
    constants: FxHashMap<String, u64>,
    packing: &'a Packing,
    doubtful_gaps: &'a [usize],
    /// The unsigned type of the size of an address, where the devices are known and agree on it.
    address_type: Option<&'static str>,
}

impl<'a> Types<'a> {
    pub fn new(preprocessed: &'a Preprocessed, devices: &[Device]) -> Self {
        let all_have = |bits| devices.iter().all(|device| device.limit("CL_DEVICE_ADDRESS_BITS") == Some(bits));
        let address_type = match devices {
            [] => None,
            _ if all_have(64) => Some("ulong"),
            _ if all_have(32) => Some("uint"),
            _ => None,
        };
        let packing = &preprocessed.packing;
        Self {
            named: FxHashMap::default(),
            constants: FxHashMap::default(),
            packing,
            doubtful_gaps: &preprocessed.doubtful_gaps,
            address_type,
        }
    }

    /// Reads one declaration, without its semicolon, and learns the types that it defines.
    pub fn declaration(&mut self, code: &Code, range: Range<usize>) -> Vec<Declared> {
        self.nested(code, range, 0)
    }

    fn nested(&mut self, code: &Code, range: Range<usize>, depth: u32) -> Vec<Declared> {
        let mut attributes = Attributes::default();
        let (mut base, end) = self.specifiers(code, range.clone(), &mut attributes, depth);
        let outer = || code.outer(range.clone());
        if outer().any(|index| code.tokens[index].doubtful) {
            base.stored = None;
        }
        let mut declared = Vec::new();
        for range in code.split(end.min(range.end)..range.end, ",") {
            declared.push(declarator(code, range, base.clone(), attributes, self));
        }
        if outer().any(|index| code.at(index) == "typedef") {
            for Declared { name, mut of, attributes, .. } in declared.drain(..) {
                if of.name.ends_with(' ') {
                    of.name = name.as_str().into();
                }
                // On a typedef, `aligned` sets the alignment and leaves the size as it is.
                if let (Some(stored), Some(alignment)) = (&mut of.stored, attributes.aligned) {
                    stored.layout.alignment = alignment;
                }
                self.named.insert(name, of);
            }
        }
        declared
    }

    /// The value of a constant expression that is not negative, where it is certain. It may name the
    /// constants of enums, and the size of a type that has a name.
    pub fn constant(&self, code: &Code, range: Range<usize>) -> Option<u64> {
        if code.slice(range.clone()).iter().any(|token| token.doubtful) {
            return None;
        }
        let number = |value: u64| Token { text: value.to_string().into(), ..Token::default() };
        let mut tokens = Vec::new();
        let mut index = range.start;
        while index < range.end {
            if code.at(index) == "sizeof" {
                tokens.push(number(self.size_of(code, code.inside(index + 1))?));
                index = code.skip(index + 1);
                continue;
            }
            match self.constants.get(code.at(index)) {
                Some(&value) => tokens.push(number(value)),
                None => tokens.push(code.tokens.get(index)?.clone()),
            }
            index += 1;
        }
        evaluate(&tokens, None)?.try_into().ok()
    }

    fn size_of(&self, code: &Code, name: Range<usize>) -> Option<u64> {
        let name = name.map(|index| code.at(index)).collect::<Vec<_>>().join(" ");
        match self.named.get(&name) {
            Some(of) if of.is_pointer => None,
            Some(of) => Some(of.layout()?.size),
            None => Some(self.predefined(&name).layout()?.size),
        }
    }

    fn learn_constants(&mut self, code: &Code, body: Range<usize>) {
        if self.has_doubtful_gap(&body) {
            return;
        }
        let mut next = Some(0);
        for entry in code.split(body, ",").into_iter().filter(|entry| !entry.is_empty()) {
            if code.at(entry.start + 1) == "=" {
                next = self.constant(code, entry.start + 2..entry.end);
            }
            if code.tokens[entry.start].doubtful {
                next = None;
            }
            if let Some(value) = next {
                self.constants.insert(code.at(entry.start).into(), value);
                next = value.checked_add(1);
            }
        }
    }

    /// A type that the language has, by its name.
    fn predefined(&self, name: &str) -> Type {
        let same_as = match name {
            "size_t" | "ptrdiff_t" | "intptr_t" | "uintptr_t" => self.address_type,
            "bool" => Some("uchar"),
            _ => Some(name.strip_prefix("atomic_").unwrap_or(name)),
        };
        Type { name: short(name), stored: same_as.and_then(Stored::builtin), ..Type::default() }
    }

    /// The type that a declaration starts with, and where its declarators start.
    fn specifiers(
        &mut self,
        code: &Code,
        range: Range<usize>,
        attributes: &mut Attributes,
        depth: u32,
    ) -> (Type, usize) {
        let mut own = Type::default();
        let mut base = None;
        let mut words = Vec::new();
        let mut at = range.start;
        while at < range.end && is_word(code.at(at)) {
            let word = code.at(at);
            at += 1;
            match word.trim_start_matches("__") {
                "attribute__" | "attribute" => at = attributes.read(code, at - 1, self),
                "typedef" | "static" | "extern" | "inline" | "register" => {}
                _ if qualify(&mut own, word) => {}
                "unsigned" | "signed" | "char" | "short" | "int" | "long" => words.push(word),
                _ if base.is_some() || !words.is_empty() => {
                    at -= 1;
                    break;
                }
                "struct" | "union" | "enum" => base = Some(self.tagged(code, word, &mut at, depth)),
                _ => base = Some(self.named.get(word).cloned().unwrap_or_else(|| self.predefined(word))),
            }
        }
        let base = base.unwrap_or_else(|| {
            let width = words.iter().find(|word| matches!(**word, "char" | "short" | "long")).unwrap_or(&"int");
            let name = format!("{}{width}", if words.contains(&"unsigned") { "u" } else { "" });
            let is_plain = !words.is_empty() && words.iter().filter(|word| **word == "long").count() < 2;
            let stored = if is_plain { Stored::builtin(&name) } else { None };
            Type { stored, name: name.into(), ..Type::default() }
        });
        let space = base.space.or(own.space);
        let access = own.access.or(base.access);
        // Qualifiers before the name of a pointer type are those of the pointer.
        let qualifiers = base.qualifiers | if base.is_pointer { 0 } else { own.qualifiers };
        (Type { space, access, qualifiers, ..base }, at)
    }

    /// What follows `struct`, `union` or `enum`.
    fn tagged(&mut self, code: &Code, keyword: &str, at: &mut usize, depth: u32) -> Type {
        let mut attributes = Attributes::default();
        *at = attributes.read(code, *at, self);
        let mut tag = "";
        if is_word(code.at(*at)) {
            tag = code.at(*at);
            *at += 1;
        }
        let mut made = Type { name: format!("{keyword} {}", short(tag)).into(), ..Type::default() };
        if code.at(*at) != "{" {
            return self.named.get(&*made.name).cloned().unwrap_or(made);
        }
        let body = code.inside(*at);
        *at = attributes.read(code, code.skip(*at), self);
        if keyword == "enum" {
            self.learn_constants(code, body);
            if attributes == Attributes::default() {
                made.stored = Stored::builtin("int");
            }
        } else if depth < MAX_NESTING {
            let mut members = Vec::new();
            for member in code.split(body.clone(), ";") {
                if !member.is_empty() {
                    members.extend(self.nested(code, member, depth + 1));
                }
            }
            if !self.has_doubtful_gap(&body) {
                let fields: Option<Vec<Field>> = members.iter().map(|member| self.field(member)).collect();
                let limit = self.packing.at(body.start);
                made.stored = fields.and_then(|fields| aggregate(fields, keyword == "union", attributes, limit));
            }
        }
        self.named.insert(made.name.to_string(), made.clone());
        made
    }

    /// Whether some compiler may see further tokens between these braces.
    pub fn has_doubtful_gap(&self, body: &Range<usize>) -> bool {
        let first = self.doubtful_gaps.partition_point(|&gap| gap < body.start);
        self.doubtful_gaps.get(first).is_some_and(|&gap| gap <= body.end)
    }

    fn field(&self, member: &Declared) -> Option<Field> {
        let stored = if !member.of.is_pointer {
            member.of.stored.clone()?
        } else if member.of.space == Some(CL_KERNEL_ARG_ADDRESS_GLOBAL) && !member.is_array_or_unclear {
            Stored::builtin(self.address_type?)?
        } else {
            // Pointers into local and private memory are shorter on some devices.
            return None;
        };
        Some(Field { name: short(&member.name).to_string(), stored, attributes: member.attributes })
    }
}

/// Names are copied for each use of a type, so their length is bounded.
fn short(word: &str) -> Rc<str> {
    word.get(..128).unwrap_or(word).into()
}

/// Applies the word to the type, if it is a qualifier.
fn qualify(of: &mut Type, word: &str) -> bool {
    match word.trim_start_matches("__") {
        "global" => of.space = Some(CL_KERNEL_ARG_ADDRESS_GLOBAL),
        "local" => of.space = Some(CL_KERNEL_ARG_ADDRESS_LOCAL),
        "constant" => of.space = Some(CL_KERNEL_ARG_ADDRESS_CONSTANT),
        "private" => of.space = Some(CL_KERNEL_ARG_ADDRESS_PRIVATE),
        "read_only" => of.access = Some(CL_KERNEL_ARG_ACCESS_READ_ONLY),
        "write_only" => of.access = Some(CL_KERNEL_ARG_ACCESS_WRITE_ONLY),
        "read_write" => of.access = Some(CL_KERNEL_ARG_ACCESS_READ_WRITE),
        "const" => of.qualifiers |= u64::from(CL_KERNEL_ARG_TYPE_CONST),
        "volatile" => of.qualifiers |= u64::from(CL_KERNEL_ARG_TYPE_VOLATILE),
        "restrict" | "restrict__" => of.qualifiers |= u64::from(CL_KERNEL_ARG_TYPE_RESTRICT),
        "pipe" => of.qualifiers |= u64::from(CL_KERNEL_ARG_TYPE_PIPE),
        _ => return false,
    }
    true
}

fn declarator(code: &Code, range: Range<usize>, mut of: Type, mut attributes: Attributes, types: &Types) -> Declared {
    let mut name = String::new();
    let mut lengths = Vec::new();
    let mut is_unclear = false;
    let mut index = range.start;
    while index < range.end && code.at(index) != "=" {
        match code.at(index) {
            "*" if of.is_pointer => is_unclear = true,
            "*" => of.is_pointer = true,
            "[" => lengths.push(types.constant(code, code.inside(index))),
            word if word.starts_with("__") && word.trim_matches('_') == "attribute" => {
                index = attributes.read(code, index, types);
                continue;
            }
            word if word.trim_matches('_') == "restrict" => drop(qualify(&mut of, word)),
            word if qualify(&mut Type::default(), word) => {}
            word if is_word(word) && name.is_empty() => name = word.into(),
            // A bit field, or a declarator in parentheses.
            other => {
                of.is_pointer |= other == "(" && code.at(index + 1) == "*";
                is_unclear = true;
            }
        }
        index = code.skip(index);
    }
    let is_array_or_unclear = is_unclear || !lengths.is_empty();
    if is_unclear || attributes.has_unknown || (of.is_pointer && !lengths.is_empty()) {
        of.stored = None;
    }
    for length in lengths.into_iter().rev() {
        of.stored = of.stored.and_then(|item| item.array(length?));
    }
    Declared { name, of, attributes, is_array_or_unclear }
}
