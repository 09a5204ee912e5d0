//! A checksum in a comment at the end of a text file. It shows that cltrace wrote the file, and that nobody edited it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use memchr::memmem;

use crate::checksum::{self, DIGITS};

const LABEL: &str = "cltrace checksum ";

/// The label is looked for in this many bytes at the end of a file.
const SEARCHED_BYTES: u64 = 4096;

/// How a file's language holds the seal.
#[derive(Clone, Copy)]
pub struct Comment {
    /// The end of the file as its writer leaves it. The comment takes its place.
    replaces: &'static str,
    open: &'static str,
    close: &'static str,
}

pub const C: Comment = Comment { replaces: "", open: "\n/* ", close: " */\n" };
pub const HTML: Comment = Comment { replaces: "", open: "\n<!-- ", close: " -->\n" };
pub const ROFF: Comment = Comment { replaces: "", open: ".\\\" ", close: "\n" };
pub const SHELL: Comment = Comment { replaces: "", open: "\n# ", close: "\n" };
/// `oclgrind-kernel` takes nothing after its last line of values, so the comment shares that line.
pub const SIMULATION: Comment = Comment { replaces: "\n", open: " # ", close: "\n" };
/// JSON has no comments. `otherData` is the Trace Event format's place for what viewers need not know.
pub const TIMELINE: Comment = Comment { replaces: "}\n", open: ",\"otherData\":{\"seal\":\"", close: "\"}}\n" };

#[derive(PartialEq)]
pub enum Seal {
    Intact,
    Broken,
    Absent,
}

pub fn add(file: &mut File, comment: Comment) -> io::Result<()> {
    file.seek(SeekFrom::End(-(comment.replaces.len() as i64)))?;
    write!(file, "{}{LABEL}", comment.open)?;
    file.rewind()?;
    let digits = checksum::of((&*file).chain(comment.close.as_bytes()))?;
    write!(file, "{digits}{}", comment.close)
}

pub fn verify(path: &Path) -> io::Result<Seal> {
    let mut file = File::open(path)?;
    let end = last_bytes(&mut file, SEARCHED_BYTES)?;
    let Some(label) = memmem::rfind(&end, LABEL.as_bytes()) else { return Ok(Seal::Absent) };
    let after_label = &end[label + LABEL.len()..];
    let Some((digits, after_digits)) = after_label.split_at_checked(DIGITS) else { return Ok(Seal::Broken) };
    let bytes_before_digits = file.stream_position()? - after_label.len() as u64;
    file.rewind()?;
    let expected = checksum::of(file.take(bytes_before_digits).chain(after_digits))?;
    Ok(if expected.as_bytes() == digits { Seal::Intact } else { Seal::Broken })
}

pub fn last_bytes(file: &mut File, count: u64) -> io::Result<Vec<u8>> {
    let start = file.metadata()?.len().saturating_sub(count);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
