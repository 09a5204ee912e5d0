//! Runs a unit's directives: conditions, definitions and includes.
//!
//! Unless it is given devices, it takes one to have images and doubles. It marks every token that
//! depends on such a guess as doubtful, so that no finding rests on one.

use cltrace_proto::{Device, include, options};
use rustc_hash::FxHashSet;

use super::constant::evaluate;
use super::macros::Macros;
use super::packing::Packing;
use super::token::{Code, Place, Token, tokenize};
use super::unit::Unit;

const MAX_INCLUDE_DEPTH: u32 = 32;
/// The budget grows with the source, so that a small trace cannot cost much time.
const TOKENS_PER_BYTE: usize = 64;
const MAX_TOKENS: usize = 2_000_000;

const PREDEFINED: &str = "CL_VERSION_1_0 100\nCL_VERSION_1_1 110\nCL_VERSION_1_2 120\nCL_VERSION_2_0 200\n\
    CL_VERSION_3_0 300\n__ENDIAN_LITTLE__ 1\n__IMAGE_SUPPORT__ 1\n__kernel_exec(n, type) kernel";

pub struct Preprocessed<'a> {
    pub code: Code<'a>,
    /// The extensions that it enables whatever the device.
    pub extensions: Vec<(String, Place)>,
    pub packing: Packing,
    /// The indexes of the tokens before which text was left out on a doubtful condition.
    pub doubtful_gaps: Vec<usize>,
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
}

/// `None` where the expansion is larger than the budget.
pub fn preprocess<'a>(unit: &'a Unit<'a>) -> Option<Preprocessed<'a>> {
    preprocess_for(unit, &[])
}

/// The same, where the macro of an extension is certain if these devices all have it, or all lack it.
pub fn preprocess_for<'a>(unit: &'a Unit<'a>, devices: &'a [Device]) -> Option<Preprocessed<'a>> {
    let budget = (unit.size().saturating_mul(TOKENS_PER_BYTE) + 8192).min(MAX_TOKENS);
    let mut macros = Macros::new(budget);
    let version = unit.standard().map_or(120, |version| u32::from(version.0) * 100 + u32::from(version.1) * 10);
    let versions = ["__OPENCL_VERSION__", "__OPENCL_C_VERSION__"].map(|name| format!("{name} {version}").into_bytes());
    let given = options::definitions(unit.options).into_iter().map(|(name, value)| [name, value].join(&b' '));
    let listed = devices.first().map_or("cl_khr_fp64".into(), |device| device.text("CL_DEVICE_EXTENSIONS"));
    let extensions = listed.split_whitespace().map(|name| format!("{name} 1").into_bytes());
    for line in PREDEFINED.lines().map(Vec::from).chain(extensions).chain(versions).chain(given) {
        let owned = |token: Token| macros.spend(1).map(|()| Token { text: token.text.into_owned().into(), ..token });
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
    };
    run.file(0, Group { active: true, settled: true, doubtful: false }, 0)?;
    let Preprocessor { tokens, extensions, packing, doubtful_gaps, .. } = run;
    Some(Preprocessed { code: Code::new(tokens), extensions, packing, doubtful_gaps })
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
        self.tokens.append(&mut self.macros.expand(run, 0)?);
        Some(())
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
            ("ifdef", name) => (self.macros.is_defined(name), self.doubts_definition(name)),
            ("ifndef", name) => (!self.macros.is_defined(name), self.doubts_definition(name)),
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
            let answer = name.map(|name| if self.macros.is_defined(&name.text) { "1" } else { "0" });
            plain.push(answer.map_or_else(|| token.clone(), |text| Token { text: text.into(), ..Token::default() }));
        }
        let expanded = self.macros.expand(plain, 0)?;
        doubtful |= expanded.iter().any(|token| token.doubtful || self.doubts_definition(&token.text));
        let value = evaluate(&expanded, Some(0));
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
            ("undef", name) => self.macros.undefine(name),
            ("pragma", "once") => drop(self.once.insert(place.file)),
            ("pragma", "pack") => self.packing.apply(&line[2..], self.tokens.len()),
            ("pragma", "OPENCL") if word(2) == "EXTENSION" && word(5) == "enable" && !group.doubtful => {
                self.extensions.push((word(3).into(), place));
            }
            ("include", _) => {
                self.macros.spend(self.unit.lookup_cost())?;
                let operand = text.split(|&byte| byte == b'\n').next().and_then(include::operand);
                match operand.and_then(|operand| self.unit.resolve(place.file, operand)) {
                    Some(file) if self.once.contains(&file) => {}
                    Some(file) => self.file(file, group, depth + 1)?,
                    None => self.lacks_include = true,
                }
            }
            _ => {}
        }
        Some(())
    }
}
