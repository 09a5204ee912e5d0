//! Tells what a file is by its first bytes. Its name is never looked at.

use std::io::{self, Read};

/// A tar file shows only in its whole first block.
const START_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Trace,
    Spool,
    Zip,
    Tar,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

pub fn read_start(stream: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    stream.take(START_BYTES as u64).read_to_end(&mut start)?;
    Ok(start)
}

pub fn of(start: &[u8]) -> Option<Format> {
    match start {
        // A tar file starts with a file's name, which can look like anything.
        _ if is_tar(start) => Some(Format::Tar),
        // Before zstd, because a trace is made of zstd frames too.
        _ if start.starts_with(cltrace_proto::file::MAGIC) => Some(Format::Trace),
        _ if start.starts_with(cltrace_proto::spool::FILE_MAGIC) => Some(Format::Spool),
        // A first entry, the end of an empty zip, or the marks of a zip that was ready to be split.
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] | [b'P', b'K', 7, 8, ..] | [b'P', b'K', b'0', b'0', ..] => {
            Some(Format::Zip)
        }
        [0x1f, 0x8b, ..] => Some(Format::Gzip),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Format::Bzip2),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Format::Xz),
        // A frame, or the skippable frame that pzstd starts with.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => Some(Format::Zstd),
        _ => None,
    }
}

/// The oldest tar format has no magic number, but every one has a checksum.
fn is_tar(start: &[u8]) -> bool {
    if start.len() != START_BYTES {
        return false;
    }
    let stated = tar::Header::from_byte_slice(start);
    let mut computed = stated.clone();
    computed.set_cksum();
    stated.cksum().is_ok_and(|sum| computed.cksum().is_ok_and(|expected| sum == expected))
}
