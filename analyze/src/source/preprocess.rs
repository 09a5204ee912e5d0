//! Runs a unit's directives: conditions, definitions and includes.
//!
//! Unless it is given devices, it takes one to have images and doubles. It marks every token that
//! depends on such a guess as doubtful, so that no finding rests on one. Given the macros of a real compiler,
//! it guesses nothing, and its result can be built in place of the source.

use std::collections::BTreeSet;

use cltrace_proto::{Device, include, options};
use rustc_hash::FxHashSet;

use super::compiler::CompilerMacros;
use super::constant::evaluate;
use super::macros::{Macros, spelled};
use super::packing::Packing;
use super::token::{Code, Place, Token, tokenize};
use super::unit::Unit;

const MAX_INCLUDE_DEPTH: u32 = 32;
/// The budget grows with the source, so that a small trace cannot cost much time.
const TOKENS_PER_BYTE: usize = 64;
const MAX_TOKENS: usize = 2_000_000;

/// A source that is to be built again gets more: generated code may expand to many times its size.
const BUILT_TOKENS_PER_BYTE: usize = 4096;
const MAX_BUILT_TOKENS: usize = 16_000_000;

const KERNEL_EXEC: &str = "__kernel_exec(n, type) kernel\nkernel_exec(n, type) kernel";
const PREDEFINED: &str = "CL_VERSION_1_0 100\nCL_VERSION_1_1 110\nCL_VERSION_1_2 120\nCL_VERSION_2_0 200\n\
    CL_VERSION_3_0 300\n__ENDIAN_LITTLE__ 1\n__IMAGE_SUPPORT__ 1";

#[derive(Clone)]
pub struct Preprocessed<'a> {
    pub code: Code<'a>,
    /// The extensions that it enables whatever the device.
    pub extensions: Vec<(String, Place)>,
    pub packing: Packing,
    /// The indexes of the tokens before which text was left out on a doubtful condition.
    pub doubtful_gaps: Vec<usize>,
    /// The pragmas and `#undef`s that the compiler must see, each with the index of the token that follows it.
    pub directives: Vec<(usize, String)>,
    /// The names in conditions that the compiler has not been asked about. They were taken to be no macros.
    pub unasked: BTreeSet<String>,
    /// The first `#include` whose file is not known, or condition that could not be evaluated.
    pub first_failure: Option<Place>,
}

/// One `#if` that is open.
#[derive(Clone, Copy)]
struct Group {
    active: bool,
    /// No later branch can be taken.
    settled: bool,
    doubtful: bool,
}

struct Preprocessor<'a> {
    unit: &'a Unit<'a>,
    macros: Macros<'a>,
    tokens: Vec<Token<'a>>,
    extensions: Vec<(String, Place)>,
    packing: Packing,
    doubtful_gaps: Vec<usize>,
    devices: &'a [Device],
    /// Names that are defined or not depending on the device.
    doubted: FxHashSet<String>,
    once: FxHashSet<u16>,
    lacks_include: bool,
    compiler: Option<&'a CompilerMacros>,
    /// The compiler's macros that the source has undefined.
    undefined: FxHashSet<String>,
    directives: Vec<(usize, String)>,
    unasked: BTreeSet<String>,
    first_failure: Option<Place>,
}

/// `None` where the expansion is larger than the budget.
pub fn preprocess<'a>(unit: &'a Unit<'a>) -> Option<Preprocessed<'a>> {
    preprocess_for(unit, &[])
}

/// The same, where the macro of an extension is certain if these devices all have it, or all lack it.
pub fn preprocess_for<'a>(unit: &'a Unit<'a>, devices: &'a [Device]) -> Option<Preprocessed<'a>> {
    let budget = (unit.size().saturating_mul(TOKENS_PER_BYTE) + 8192).min(MAX_TOKENS);
    let version = unit.standard().map_or(120, |version| u32::from(version.0) * 100 + u32::from(version.1) * 10);
    let versions = ["__OPENCL_VERSION__", "__OPENCL_C_VERSION__"].map(|name| format!("{name} {version}").into_bytes());
    let listed = devices.first().map_or("cl_khr_fp64".into(), |device| device.text("CL_DEVICE_EXTENSIONS"));
    let extensions = listed.split_whitespace().map(|name| format!("{name} 1").into_bytes());
    let predefined = PREDEFINED.lines().map(Vec::from).chain(extensions).chain(versions).collect();
    run(unit, budget, predefined, devices, None)
}

/// For a compiler whose macros are known. They decide conditions, and are left to it everywhere else.
pub fn preprocess_with<'a>(unit: &'a Unit<'a>, compiler: &'a CompilerMacros) -> Option<Preprocessed<'a>> {
    let budget = (unit.size().saturating_mul(BUILT_TOKENS_PER_BYTE) + 8192).min(MAX_BUILT_TOKENS);
    run(unit, budget, Vec::new(), &[], Some(compiler))
}

/// Each of `predefined` is what would follow `#define`.
fn run<'a>(
    unit: &'a Unit<'a>,
    budget: usize,
    predefined: Vec<Vec<u8>>,
    devices: &'a [Device],
    compiler: Option<&'a CompilerMacros>,
) -> Option<Preprocessed<'a>> {
    let mut macros = Macros::new(budget);
    let given = options::definitions(unit.options).into_iter().map(|(name, value)| [name, value].join(&b' '));
    for line in KERNEL_EXEC.lines().map(Vec::from).chain(predefined).chain(given) {
        let owned = |token: Token| macros.spend(1).map(|()| token.into_owned());
        let tokens: Vec<_> = tokenize(&line, 0).map(owned).collect::<Option<_>>()?;
        macros.define(&tokens, false);
    }
    let mut run = Preprocessor {
        unit,
        macros,
        tokens: Vec::new(),
        extensions: Vec::new(),
        packing: Packing::default(),
        doubtful_gaps: Vec::new(),
        devices,
        doubted: FxHashSet::default(),
        once: FxHashSet::default(),
        lacks_include: false,
        compiler,
        undefined: FxHashSet::default(),
        directives: Vec::new(),
        unasked: BTreeSet::new(),
        first_failure: None,
    };
    run.file(0, Group { active: true, settled: true, doubtful: false }, 0)?;
    let Preprocessor { tokens, extensions, packing, doubtful_gaps, directives, unasked, first_failure, .. } = run;
    Some(Preprocessed {
        code: Code::new(tokens),
        extensions,
        packing,
        doubtful_gaps,
        directives,
        unasked,
        first_failure,
    })
}

/// Whether compilers may differ on this name. An include guard only looks like one of theirs.
fn is_compilers(name: &str) -> bool {
    let is_guard = ["_H", "_CL", "_HPP", "_INCLUDED"].iter().any(|end| name.trim_end_matches('_').ends_with(end));
    ["cl_", "__", "CL_VERSION", "FP_FAST"].iter().any(|start| name.starts_with(start))
        && !is_guard
        && !matches!(name, "__cplusplus" | "__CUDACC__" | "__HIPCC__")
}

impl<'a> Preprocessor<'a> {
    fn file(&mut self, number: u16, outer: Group, depth: u32) -> Option<()> {
        if depth >= MAX_INCLUDE_DEPTH {
            return None;
        }
        let text = self.unit.text(number)?;
        self.macros.spend(1 + text.len() / 32)?;
        let mut groups = Vec::new();
        let mut run = Vec::new();
        let mut tokens = tokenize(text, number).peekable();
        while let Some(token) = tokens.next() {
            let group = groups.last().copied().unwrap_or(outer);
            if token.starts_line && token.text == "#" {
                self.flush(std::mem::take(&mut run))?;
                let line: Vec<_> = std::iter::from_fn(|| tokens.next_if(|t| !t.starts_line)).take(MAX_TOKENS).collect();
                self.macros.spend(line.len())?;
                if !self.condition(&line, &mut groups, group)? {
                    self.directive(&line, &text[token.offset as usize..], group, depth)?;
                }
            } else if group.active {
                self.macros.spend(1)?;
                run.push(Token { doubtful: group.doubtful || self.lacks_include, ..token });
            } else if group.doubtful && self.doubtful_gaps.last() != Some(&self.tokens.len()) {
                self.doubtful_gaps.push(self.tokens.len());
            }
        }
        self.flush(run)
    }

    fn flush(&mut self, run: Vec<Token<'a>>) -> Option<()> {
        let mut expanded = self.macros.expand(run, 0)?.into_iter();
        while let Some(token) = expanded.next() {
            if token.text != "_Pragma" {
                self.tokens.push(token);
                continue;
            }
            let operand: Vec<_> = expanded.by_ref().take(3).collect();
            let text = operand.get(1).map_or("", |string| string.text.trim_matches('"')).replace("\\\"", "\"");
            let words: Vec<_> = tokenize(text.as_bytes(), 0).map(Token::into_owned).collect();
            self.pragma(words)?;
        }
        Some(())
    }

    /// Takes what follows `#pragma`.
    fn pragma(&mut self, mut words: Vec<Token<'a>>) -> Option<()> {
        match words.first().map_or("", |first| &first.text) {
            "pack" => self.packing.apply(&words[1..], self.tokens.len()),
            "unroll" | "clang" => {
                let operands = words.split_off(1);
                words.extend(self.macros.expand(operands, 0)?);
            }
            _ => {}
        }
        self.directives.push((self.tokens.len(), format!("#pragma {}", spelled(&words))));
        Some(())
    }

    /// What the compiler's own macro of this name expands to.
    fn compilers_macro(&mut self, name: &str) -> Option<&'a str> {
        let compiler = self.compiler?;
        if self.undefined.contains(name) {
            return None;
        }
        if !compiler.contains_key(name) {
            self.unasked.insert(name.into());
        }
        compiler.get(name)?.as_deref()
    }

    fn is_defined(&mut self, name: &str) -> bool {
        self.macros.is_defined(name) || self.compilers_macro(name).is_some()
    }

    /// Whether the line was one of the `#if` family.
    fn condition(&mut self, line: &[Token<'a>], groups: &mut Vec<Group>, current: Group) -> Option<bool> {
        let Some((name, rest)) = line.split_first() else { return Some(true) };
        let group = match &*name.text {
            "if" | "ifdef" | "ifndef" => Some(Group { settled: !current.active, ..current }),
            "elif" | "else" => groups.pop(),
            "endif" => groups.pop().and(None),
            _ => return Some(false),
        };
        let Some(group) = group else { return Some(true) };
        let (active, doubtful) = match (&*name.text, rest.first().map_or("", |token| &token.text)) {
            _ if group.settled => (false, false),
            ("else", _) => (true, false),
            ("ifdef", name) => (self.is_defined(name), self.doubts_definition(name)),
            ("ifndef", name) => (!self.is_defined(name), self.doubts_definition(name)),
            _ => self.test(rest)?,
        };
        groups.push(Group { active, settled: group.settled || active, doubtful: group.doubtful || doubtful });
        Some(true)
    }

    fn doubts_definition(&self, name: &str) -> bool {
        self.doubted.contains(name) || (self.varies_by_compiler(name) && !name.starts_with("__OPENCL_"))
    }

    fn varies_by_compiler(&self, name: &str) -> bool {
        match self.devices {
            [first, others @ ..] if name.starts_with("cl_") => {
                let is_listed = first.has_extension(name);
                // Oclgrind's compiler also defines the macros of extensions that its device does not list.
                let may_be_unlisted = !is_listed && self.devices.iter().any(Device::is_oclgrind);
                may_be_unlisted || others.iter().any(|other| other.has_extension(name) != is_listed)
            }
            _ => is_compilers(name),
        }
    }

    /// The value of a condition, and whether it is doubtful.
    fn test(&mut self, mut line: &[Token<'a>]) -> Option<(bool, bool)> {
        let place = line.first().map(|token| token.place).unwrap_or_default();
        let mut plain = Vec::new();
        let mut doubtful = false;
        while let Some(token) = line.split_off_first() {
            let name = match line {
                [open, name, _, ..] if token.text == "defined" && open.text == "(" => {
                    line.split_off(..3).and(Some(name))
                }
                [_, ..] if token.text == "defined" => line.split_off_first(),
                _ => None,
            };
            doubtful |= name.map_or(self.varies_by_compiler(&token.text), |name| self.doubts_definition(&name.text));
            let answer = name.map(|name| if self.is_defined(&name.text) { "1" } else { "0" });
            plain.push(answer.map_or_else(|| token.clone(), |text| Token { text: text.into(), ..Token::default() }));
        }
        let expanded = self.macros.expand(plain, 0)?;
        doubtful |= expanded.iter().any(|token| token.doubtful || self.doubts_definition(&token.text));
        let mut answered = Vec::new();
        for token in expanded {
            let expansion = if token.is_word() { self.compilers_macro(&token.text) } else { None };
            match expansion {
                Some(expansion) => answered.extend(tokenize(expansion.as_bytes(), 0)),
                None => answered.push(token),
            }
        }
        self.macros.spend(answered.len())?;
        let value = evaluate(&answered, Some(0));
        if value.is_none() {
            self.first_failure.get_or_insert(place);
        }
        Some((value.is_some_and(|value| value != 0), doubtful || value.is_none()))
    }

    /// `text` starts at the directive's `#`.
    fn directive(&mut self, line: &[Token<'a>], text: &[u8], group: Group, depth: u32) -> Option<()> {
        let word = |index: usize| line.get(index).map_or("", |token| &token.text);
        if matches!(word(0), "define" | "undef") && group.doubtful {
            self.doubted.insert(word(1).into());
        }
        let place = line[0].place;
        match (word(0), word(1)) {
            ("pragma", "pack") if group.doubtful => self.packing.lose_track(self.tokens.len()),
            _ if !group.active => {}
            ("define", _) => self.macros.define(&line[1..], group.doubtful),
            ("undef", name) => {
                self.macros.undefine(name);
                if self.undefined.insert(name.into()) && line.get(1).is_some_and(Token::is_word) {
                    self.directives.push((self.tokens.len(), format!("#undef {name}")));
                }
            }
            ("pragma", "once") => drop(self.once.insert(place.file)),
            ("pragma", _) => {
                if word(1) == "OPENCL" && word(2) == "EXTENSION" && word(5) == "enable" && !group.doubtful {
                    self.extensions.push((word(3).into(), place));
                }
                self.pragma(line[1..].to_vec())?;
            }
            ("include", _) => {
                self.macros.spend(self.unit.lookup_cost())?;
                let operand = text.split(|&byte| byte == b'\n').next().and_then(include::operand);
                match operand.and_then(|operand| self.unit.resolve(place.file, operand)) {
                    Some(file) if self.once.contains(&file) => {}
                    Some(file) => self.file(file, group, depth + 1)?,
                    None => {
                        self.lacks_include = true;
                        self.first_failure.get_or_insert(place);
                    }
                }
            }
            _ => {}
        }
        Some(())
    }
}
