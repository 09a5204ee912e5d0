//! Gives the places of call stacks their functions, files and lines. The collector does that, and not the program,
//! which would pay for it in time and memory.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use cltrace_proto::schema::{Line, Place};
use object::{Object, ObjectSegment};

/// Templates make names of any length, and inlining makes chains of them.
const MAX_NAME_LENGTH: usize = 160;
const MAX_LINES: usize = 8;

struct Module {
    loader: Loader,
    /// The address that its symbols give to its first byte.
    base: u64,
}

#[derive(Default)]
pub struct Symbols(HashMap<PathBuf, Option<Module>>);

impl Symbols {
    /// Adds the place's lines, and leaves only the file name of its module.
    pub fn name(&mut self, place: &mut Place) {
        let path = PathBuf::from(String::from_utf8_lossy(&place.module).as_ref());
        place.module = path.file_name().unwrap_or_default().as_encoded_bytes().into();
        if let Some(module) = self.0.entry(path).or_insert_with_key(|path| Module::open(path)) {
            place.lines = module.lines(module.base.wrapping_add(place.offset));
        }
    }
}

impl Module {
    fn open(path: &Path) -> Option<Self> {
        if !path.is_file() {
            return None;
        }
        let data = object::ReadCache::new(File::open(path).ok()?);
        let file = object::File::parse(&data).ok()?;
        let base = match file.relative_address_base() {
            0 => file.segments().map(|segment| segment.address()).min()?,
            base => base,
        };
        let separate = separate_symbols(path, &file).into_iter().find(|path| path.is_file());
        Some(Self { loader: Loader::new(separate.as_deref().unwrap_or(path)).ok()?, base })
    }

    fn lines(&self, address: u64) -> Vec<Line> {
        let mut lines = Vec::new();
        if let Ok(mut frames) = self.loader.find_frames(address) {
            while let Ok(Some(frame)) = frames.next() {
                let function = frame.function.as_ref().and_then(|function| function.demangle().ok());
                let location = frame.location.as_ref();
                lines.push(Line {
                    function: shortened(&function.unwrap_or_default()),
                    file: location.and_then(|location| location.file).unwrap_or_default().into(),
                    number: location.and_then(|location| location.line).unwrap_or(0),
                });
            }
        }
        if lines.is_empty()
            && let Some(symbol) = self.loader.find_symbol(address)
        {
            let function = shortened(&addr2line::demangle_auto(symbol.into(), None));
            lines.push(Line { function, ..Line::default() });
        }
        // The outermost are the program's own.
        lines.split_off(lines.len().saturating_sub(MAX_LINES))
    }
}

/// Where a module's symbols are, if they were split off it.
fn separate_symbols<'data>(path: &Path, file: &impl Object<'data>) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Ok(Some([first, rest @ ..])) = file.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        paths.push(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let Ok(Some((name, _checksum))) = file.gnu_debuglink() {
        paths.push(path.with_file_name(String::from_utf8_lossy(name).as_ref()));
    }
    paths
}

fn shortened(name: &str) -> String {
    match name.char_indices().nth(MAX_NAME_LENGTH) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.into(),
    }
}
