//! Reads declarations, and works out how large their types are on the device.

use std::ops::Range;
use std::rc::Rc;

use cltrace_proto::cl::*;
use rustc_hash::FxHashMap;

use super::constant::evaluate;
use super::token::{Code, is_word};

const MAX_NESTING: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub alignment: u64,
    /// It is or holds a vector of three, which takes the room of four.
    pub has_triple: bool,
}

/// A type with its typedefs resolved. For a pointer, all but `is_pointer` describe what it points to.
#[derive(Clone, Debug, Default)]
pub struct Type {
    pub name: Rc<str>,
    /// `None` where it cannot be told for certain.
    pub layout: Option<Layout>,
    pub is_pointer: bool,
    /// It is or holds an array, whose name stands for a pointer.
    pub has_array: bool,
    pub space: Option<u32>,
    pub access: Option<u32>,
    pub qualifiers: u64,
}

pub struct Declared {
    pub name: String,
    pub of: Type,
}

/// The layout of a scalar or vector type of OpenCL C, such as `uint` or `float3`.
pub fn builtin(name: &str) -> Option<Layout> {
    let scalar = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let size = match scalar {
        "char" | "uchar" => 1,
        "short" | "ushort" | "half" => 2,
        "int" | "uint" | "float" => 4,
        "long" | "ulong" | "double" => 8,
        _ => return None,
    };
    let width = &name[scalar.len()..];
    let count = [("", 1), ("2", 2), ("3", 4), ("4", 4), ("8", 8), ("16", 16)].iter().find(|w| w.0 == width)?.1;
    Some(Layout { size: size * count, alignment: size * count, has_triple: width == "3" })
}

/// The typedefs and the tags of structs so far.
#[derive(Default)]
pub struct Types {
    named: FxHashMap<String, Type>,
    pub packed: bool,
}

impl Types {
    /// Reads one declaration, without its semicolon, and learns the types that it defines.
    pub fn declaration(&mut self, code: &Code, range: Range<usize>) -> Vec<Declared> {
        self.nested(code, range, 0)
    }

    fn nested(&mut self, code: &Code, range: Range<usize>, depth: u32) -> Vec<Declared> {
        let (mut base, end) = self.specifiers(code, range.clone(), depth);
        let outer = || code.outer(range.clone());
        if outer().any(|index| code.tokens[index].doubtful || code.at(index).starts_with("__attribute")) {
            base.layout = None;
        }
        let declarators = code.split(end.min(range.end)..range.end, ",");
        let mut declared: Vec<_> = declarators.into_iter().map(|range| declarator(code, range, base.clone())).collect();
        if outer().any(|index| code.at(index) == "typedef") {
            for Declared { name, mut of } in declared.drain(..) {
                if of.name.ends_with(' ') {
                    of.name = name.as_str().into();
                }
                self.named.insert(name, of);
            }
        }
        declared
    }

    /// The type that a declaration starts with, and where its declarators start.
    fn specifiers(&mut self, code: &Code, range: Range<usize>, depth: u32) -> (Type, usize) {
        let (mut own, mut base, mut words, mut at) = (Type::default(), None, Vec::new(), range.start);
        while at < range.end && is_word(code.at(at)) {
            let word = code.at(at);
            at += 1;
            match word.trim_start_matches("__") {
                "attribute__" | "attribute" => at = code.skip(at),
                "typedef" | "static" | "extern" | "inline" | "register" => {}
                _ if qualify(&mut own, word) => {}
                "unsigned" | "signed" | "char" | "short" | "int" | "long" => words.push(word),
                _ if base.is_some() || !words.is_empty() => {
                    at -= 1;
                    break;
                }
                "struct" | "union" | "enum" => base = Some(self.tagged(code, word, &mut at, depth)),
                _ => {
                    let plain = || Type { name: short(word), layout: builtin(word), ..Type::default() };
                    base = Some(self.named.get(word).cloned().unwrap_or_else(plain));
                }
            }
        }
        let base = base.unwrap_or_else(|| {
            let width = words.iter().find(|word| matches!(**word, "char" | "short" | "long")).unwrap_or(&"int");
            let name = format!("{}{width}", if words.contains(&"unsigned") { "u" } else { "" });
            let is_plain = !words.is_empty() && words.iter().filter(|word| **word == "long").count() < 2;
            Type { layout: builtin(&name).filter(|_| is_plain), name: name.into(), ..Type::default() }
        });
        let (space, access) = (base.space.or(own.space), own.access.or(base.access));
        // Qualifiers before the name of a pointer type are those of the pointer.
        let qualifiers = base.qualifiers | if base.is_pointer { 0 } else { own.qualifiers };
        (Type { space, access, qualifiers, ..base }, at)
    }

    /// What follows `struct`, `union` or `enum`.
    fn tagged(&mut self, code: &Code, keyword: &str, at: &mut usize, depth: u32) -> Type {
        let has_attribute = |at: usize| code.at(at).starts_with("__attribute");
        let mut is_natural = !self.packed && !has_attribute(*at) && depth < MAX_NESTING;
        if has_attribute(*at) {
            *at = code.skip(*at + 1);
        }
        let tag = Some(code.at(*at)).filter(|word| is_word(word)).inspect(|_| *at += 1).unwrap_or_default();
        let mut made = Type { name: format!("{keyword} {}", short(tag)).into(), ..Type::default() };
        if code.at(*at) != "{" {
            return self.named.get(&*made.name).cloned().unwrap_or(Type { has_array: true, ..made });
        }
        let body = code.inside(*at);
        *at = code.skip(*at);
        is_natural &= !has_attribute(*at);
        if keyword == "enum" {
            made.layout = builtin("int").filter(|_| is_natural);
        } else if is_natural {
            let members = code.split(body, ";").into_iter().filter(|member| !member.is_empty());
            let members: Vec<_> = members.flat_map(|member| self.nested(code, member, depth + 1)).collect();
            made.has_array = members.iter().any(|member| member.of.has_array || member.of.is_pointer);
            made.layout = aggregate(&members, keyword == "union");
        } else {
            made.has_array = true;
        }
        self.named.insert(made.name.to_string(), made.clone());
        made
    }
}

/// Names are copied for each use of a type, so their length is bounded.
fn short(word: &str) -> Rc<str> {
    word.get(..128).unwrap_or(word).into()
}

fn aggregate(members: &[Declared], is_union: bool) -> Option<Layout> {
    let mut all = Layout { size: 0, alignment: 1, has_triple: false };
    for member in members {
        let layout = member.of.layout.filter(|_| !member.of.is_pointer)?;
        let start = if is_union { 0 } else { all.size.checked_next_multiple_of(layout.alignment)? };
        all.size = all.size.max(start.checked_add(layout.size)?);
        all.alignment = all.alignment.max(layout.alignment);
        all.has_triple |= layout.has_triple;
    }
    Some(Layout { size: all.size.checked_next_multiple_of(all.alignment).filter(|&size| size > 0)?, ..all })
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

fn declarator(code: &Code, range: Range<usize>, mut of: Type) -> Declared {
    let mut name = String::new();
    for index in code.outer(range).take_while(|&index| code.at(index) != "=") {
        match code.at(index) {
            "*" if of.is_pointer => (of.layout, of.has_array) = (None, true),
            "*" => of.is_pointer = true,
            "[" => {
                let size = code.slice(code.inside(index));
                let count = evaluate(size, None).filter(|_| !of.is_pointer && size.iter().all(|t| !t.doubtful));
                let count = count.filter(|&count| count > 0);
                let times = |one: Layout| Some(Layout { size: one.size.checked_mul(count?.try_into().ok()?)?, ..one });
                (of.layout, of.has_array) = (of.layout.and_then(times), true);
            }
            word if word.starts_with("__attribute") || qualify(&mut Type::default(), word) => {}
            word if is_word(word) && name.is_empty() => name = word.into(),
            // A bit field, or a declarator in parentheses.
            other => {
                of.is_pointer |= other == "(" && code.at(index + 1) == "*";
                (of.layout, of.has_array) = (None, true);
            }
        }
    }
    Declared { name, of }
}
