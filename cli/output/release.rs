//! Recognises what cltrace 0.1.0 wrote, which has neither seals nor manifests.
//!
//! A file that was always the same is known by its checksum. The files of an export are known by their names, and by
//! being no newer than the one that the export wrote last. A page or a timeline is known only by how it starts and
//! ends, so an edit in its middle goes unseen.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use memchr::memmem;
use walkdir::WalkDir;

use super::Format;
use super::existing::first_bytes;
use super::seal::{self, Seal};
use crate::checksum;

const MAKEFILE: &str = "c2d0e342d8110201";
const REPRO_H: &str = "c999c253b420e638";

/// The five shells' completions, and the manual pages.
const COMPLETIONS: [&str; 19] = [
    "45a984f3e2d41b23",
    "7b5472d9959821c3",
    "9a7548bc3d452469",
    "1c67ff1b43844d6a",
    "9d4b2ae5711c5c04",
    "6251e0bc44b8757b",
    "41b2e6f17dc1a31e",
    "83c39af754e168f3",
    "c98f2c38afe2f3f1",
    "62700ebb3e7672b7",
    "fe2c3a9dc3b03c45",
    "bdc1ae0f85ce8618",
    "7faecb142a794963",
    "fc550401bef47e60",
    "ce7c71557d6cf7fe",
    "dd6be74a787b96b0",
    "174c5e5b8381123d",
    "27354a352bdbaeb7",
    "84120a433ceec56e",
];

/// None of the files that are known by their checksums is larger.
const MAX_CONSTANT_BYTES: u64 = 64 << 10;

/// Whether the file is, by its contents alone, one that the release wrote.
pub fn wrote_file(path: &Path) -> io::Result<bool> {
    let start = first_bytes(path, 4096)?;
    let end = seal::last_bytes(&mut File::open(path)?, 64)?;
    if start.starts_with(b"<!DOCTYPE html>\n") {
        let has_title = memmem::find(&start, " – cltrace</title>".as_bytes()).is_some();
        return Ok(has_title && end.ends_with(b"filter();\n</script>\n</body>\n</html>"));
    }
    if start.starts_with(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\"") {
        let names_replay = memmem::find(&start, b" (replayed)\"}}").is_some();
        return Ok(names_replay && end.ends_with(b"}\n]}\n"));
    }
    if fs::metadata(path)?.len() > MAX_CONSTANT_BYTES {
        return Ok(false);
    }
    let checksum = checksum::of_file(path)?;
    Ok(COMPLETIONS.contains(&checksum.as_str()) || checksum == MAKEFILE || checksum == REPRO_H)
}

/// The unedited files in the folder that an export of this format wrote. What cannot be read is not among them.
pub fn files_in(folder: &Path, format: Format) -> Vec<String> {
    let found = match format {
        Format::C => test_case(folder),
        Format::Sources => sources(folder),
        Format::Npy => Ok(arrays(folder)),
        Format::Oclgrind => Ok(simulations(folder)),
        Format::Completions => Ok(Vec::new()),
    };
    found.unwrap_or_default()
}

/// The Makefile was written last, and `main.c` names all other files.
fn test_case(folder: &Path) -> io::Result<Vec<String>> {
    let main = read_plain_file(&folder.join("main.c"))?;
    let makefile = read_plain_file(&folder.join("Makefile"))?;
    if !main.starts_with(b"/* A test case that cltrace exported") || checksum::of(&makefile[..])? != MAKEFILE {
        return Ok(Vec::new());
    }
    let finished = modified(&folder.join("Makefile"))?;
    let mut found = Vec::new();
    for name in names_in(folder, 2) {
        let mention = match name.split_once("-include/") {
            Some((program, header)) if is_numbered(header) => format!("-I {program}-include"),
            _ => format!("\"{name}\""),
        };
        let is_part = name == "main.c" || name == "Makefile" || memmem::find(&main, mention.as_bytes()).is_some();
        if is_part && modified(&folder.join(&name))? <= finished {
            found.push(name);
        }
    }
    Ok(found)
}

/// `programs.txt` was written last, and has a line with the name of each program.
fn sources(folder: &Path) -> io::Result<Vec<String>> {
    let index = read_plain_file(&folder.join("programs.txt"))?;
    let index = String::from_utf8_lossy(&index);
    let programs: Vec<&str> = index.lines().filter(|line| !line.starts_with("  ")).collect();
    let is_program = |line: &&str| line.strip_prefix("program").is_some_and(|number| number.parse::<u64>().is_ok());
    if programs.is_empty() || !programs.iter().all(is_program) {
        return Ok(Vec::new());
    }
    let finished = modified(&folder.join("programs.txt"))?;
    let mut found = vec!["programs.txt".to_owned()];
    for name in names_in(folder, 2) {
        let unit = match name.split_once("-include/") {
            Some((unit, header)) if is_numbered(header) => unit,
            _ => name.strip_suffix(".cl").unwrap_or_default(),
        };
        let program = unit.split_once("-part").map_or(unit, |(program, _)| program);
        if programs.contains(&program) && modified(&folder.join(&name))? <= finished {
            found.push(name);
        }
    }
    Ok(found)
}

/// NumPy writes a header of another length than cltrace does, so an array that it has saved again is not taken.
fn arrays(folder: &Path) -> Vec<String> {
    const HEADER: &[u8] = b"\x93NUMPY\x01\x00\xb6\x00{'descr': '<";
    let mut found = Vec::new();
    for name in names_in(folder, 1) {
        let Some(stem) = name.strip_suffix(".npy") else { continue };
        let has_role = ["-input", "-store", "-output", "-snapshot"].iter().any(|role| stem.ends_with(role));
        if !stem.starts_with("call") || !has_role || !starts_with(&folder.join(&name), HEADER) {
            continue;
        }
        let picture = format!("{stem}.png");
        if was_written_right_after(&folder.join(&picture), &folder.join(&name)) {
            found.push(picture);
        }
        found.push(name);
    }
    found
}

/// The source was written first, then its includes, and the `.sim` file last.
fn simulations(folder: &Path) -> Vec<String> {
    let names = names_in(folder, 1);
    let mut found = Vec::new();
    for name in &names {
        let Some(stem) = name.strip_suffix(".sim") else { continue };
        let simulation = folder.join(name);
        let source_name = format!("{}.cl", cltrace_proto::text::file_name(stem.as_bytes()));
        let source = folder.join(&source_name);
        let is_pair = starts_with(&simulation, b"# In this folder: oclgrind-kernel ")
            && was_written_right_after(&simulation, &source)
            && is_unsealed(&simulation)
            && is_unsealed(&source);
        if !is_pair {
            continue;
        }
        for header in names.iter().filter(|name| is_numbered(name)) {
            if was_written_right_after(&simulation, &folder.join(header)) {
                found.push(header.clone());
            }
        }
        found.push(source_name);
        found.push(name.clone());
    }
    found
}

/// Allows a second, and another for each megabyte that had to be written.
fn was_written_right_after(second: &Path, first: &Path) -> bool {
    let (Ok(first_time), Ok(second_time), Ok(metadata)) = (modified(first), modified(second), fs::metadata(second))
    else {
        return false;
    };
    let allowed = Duration::from_secs(1 + metadata.len() / 1_000_000);
    metadata.is_file() && second_time.duration_since(first_time).is_ok_and(|gap| gap <= allowed)
}

/// An include file's name has a number in front: `1-common.h`.
fn is_numbered(name: &str) -> bool {
    name.split_once('-').is_some_and(|(number, _)| number.parse::<u32>().is_ok())
}

fn is_unsealed(path: &Path) -> bool {
    path.is_file() && seal::verify(path).is_ok_and(|seal| seal == Seal::Absent)
}

fn starts_with(path: &Path, start: &[u8]) -> bool {
    first_bytes(path, start.len() as u64).is_ok_and(|bytes| bytes == start)
}

fn modified(path: &Path) -> io::Result<SystemTime> {
    fs::metadata(path)?.modified()
}

/// Reading a pipe of that name would never end.
fn read_plain_file(path: &Path) -> io::Result<Vec<u8>> {
    if path.is_file() { fs::read(path) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// The plain files down to that depth, with `/` between the parts of their names.
fn names_in(folder: &Path, depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for entry in WalkDir::new(folder).max_depth(depth).into_iter().flatten() {
        if entry.file_type().is_file()
            && let Ok(name) = entry.path().strip_prefix(folder)
        {
            names.push(name.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"));
        }
    }
    names
}
