//! What one run of the compiler was given: a source, its options and the files that it includes.

use std::hash::{DefaultHasher, Hash, Hasher};

use cltrace_proto::schema::Includes;
use cltrace_proto::state::State;
use cltrace_proto::{Call, Id, Param, Version, options, text};

use super::token::Place;
use crate::SourceLine;

const MAX_UNITS: usize = 256;

/// Files count from 1: first those that capture found, then the header programs of a compile.
#[derive(Default)]
pub struct Unit<'a> {
    pub program: Id,
    pub source: &'a [u8],
    pub options: &'a [u8],
    includes: Option<&'a Includes>,
    headers: Vec<(&'a [u8], &'a [u8])>,
}

/// A unit that outlasts the state that it came from.
pub struct OwnedUnit {
    program: Id,
    source: Vec<u8>,
    options: Vec<u8>,
    includes: Option<Includes>,
    headers: Vec<(Vec<u8>, Vec<u8>)>,
}

impl OwnedUnit {
    pub fn of(unit: &Unit) -> Self {
        Self {
            program: unit.program,
            source: unit.source.into(),
            options: unit.options.into(),
            includes: unit.includes.cloned(),
            headers: unit.headers.iter().map(|&(name, text)| (name.into(), text.into())).collect(),
        }
    }

    pub fn unit(&self) -> Unit<'_> {
        Unit {
            program: self.program,
            source: &self.source,
            options: &self.options,
            includes: self.includes.as_ref(),
            headers: self.headers.iter().map(|(name, text)| (&name[..], &text[..])).collect(),
        }
    }
}

impl<'a> Unit<'a> {
    pub fn of_text(source: &'a [u8], options: &'a [u8]) -> Self {
        Self { source, options, ..Self::default() }
    }

    /// The units of a program: its own, those that it was linked from, or those behind its binary.
    pub fn all(state: &'a State, program: Id) -> Vec<Self> {
        let mut units = Vec::new();
        let mut programs = vec![program];
        for index in 0..MAX_UNITS {
            let Some(&id) = programs.get(index) else { break };
            let Some(program) = state.program(id) else { continue };
            programs.extend(program.linked.iter().take(MAX_UNITS));
            units.extend(program.recipe.iter().flat_map(|recipe| &recipe.units).take(MAX_UNITS).map(|unit| Self {
                program: id,
                includes: unit.includes.as_ref(),
                ..Self::of_text(&unit.source, &unit.options)
            }));
            if program.source.is_empty() {
                continue;
            }
            let build = program.build.as_deref();
            let headers = build.iter().flat_map(|build| &build.headers);
            units.push(Self {
                program: id,
                source: &program.source,
                options: build.map_or(&[], |build| &build.options),
                includes: build.map(|build| &build.includes),
                headers: headers.map(|(name, text)| (&name[..], &text[..])).collect(),
            });
        }
        units.truncate(MAX_UNITS);
        units
    }

    /// The units that a build or compile call is about to work on.
    pub fn of_build(state: &'a State, call: &'a Call) -> Vec<Self> {
        let id = call.id(Param::program);
        let Some(program) = state.program(id).filter(|program| !program.source.is_empty()) else {
            return Self::all(state, id);
        };
        let texts =
            call.get(Param::headers).objects().map(|id| state.program(id).map_or(&[][..], |header| &header.source));
        let headers = call.get(Param::header_names).strings().iter().map(Vec::as_slice).zip(texts).collect();
        let options = call.get(Param::options).bytes();
        let includes = call.facts().includes.as_ref();
        vec![Self { program: id, source: &program.source, options, includes, headers }]
    }

    /// Each file's name and text, the source first.
    fn files(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + '_ {
        let found = self.includes.map_or(&[][..], |includes| &includes.files);
        let found = found.iter().map(|file| (&file.name[..], &file.text[..]));
        [(&[][..], self.source)].into_iter().chain(found).chain(self.headers.iter().copied()).take(u16::MAX.into())
    }

    pub fn text(&self, file: u16) -> Option<&'a [u8]> {
        Some(self.files().nth(file.into())?.1)
    }

    pub fn size(&self) -> usize {
        self.files().map(|file| file.1.len()).sum::<usize>() + self.options.len()
    }

    /// Equal for units that compile alike.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.options.hash(&mut hasher);
        for (name, text) in self.files() {
            (name, cltrace_proto::payload::hash(text)).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The version that `-cl-std` asks for.
    pub fn standard(&self) -> Option<Version> {
        Version::find(&text::line(&options::values(self.options, "-cl-std=CL").pop()?))
    }

    /// What [`Self::resolve`] may cost, counted in tokens.
    pub(super) fn lookup_cost(&self) -> usize {
        (self.includes.map_or(0, |includes| includes.links.len()) + self.headers.len()) / 16
    }

    /// The file that an `#include` in file `from` leads to.
    pub(super) fn resolve(&self, from: u16, operand: &[u8]) -> Option<u16> {
        let (links, found) = self.includes.map_or((&[][..], 0), |all| (&all.links[..], all.files.len()));
        let name = operand.get(1..operand.len().saturating_sub(1));
        let header = self.headers.iter().position(|header| Some(header.0) == name).map(|index| found + 1 + index);
        let link = links.iter().find(|link| link.from == u32::from(from) && link.operand == operand);
        header.or(link.map(|link| link.to as usize))?.try_into().ok()
    }

    /// The file that a compiler means by this path: under its own name, or its flat one in a replay.
    pub fn file_named(&self, path: &str) -> Option<u16> {
        let last = |path: &str| path.rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
        let is_it = |(file, (name, _)): &(u16, (&[u8], &[u8]))| {
            let flat = self.includes.and_then(|includes| includes.flat_name((*file).into()));
            last(&text::line(name)) == last(path) || flat == Some(last(path))
        };
        Some((0..u16::MAX).zip(self.files()).skip(1).find(is_it)?.0)
    }

    /// Safe to print; `None` for the source itself.
    pub fn file_name(&self, file: u16) -> Option<String> {
        if file == 0 {
            return None;
        }
        self.files().nth(file.into()).map(|(name, _)| text::line(name))
    }

    pub fn line(&self, place: Place) -> Option<SourceLine> {
        let source = self.text(place.file)?;
        let line = source.split(|&byte| byte == b'\n').nth((place.line as usize).checked_sub(1)?)?.trim_ascii();
        let text = text::block(&line[..line.len().min(200)]).replace('\t', " ");
        Some(SourceLine { program: self.program.0, file: self.file_name(place.file), line: place.line as usize, text })
    }
}
