//! Checksums that tell whether two files have the same contents.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read};
use std::path::Path;

use twox_hash::XxHash3_64;

pub const DIGITS: usize = 16;

/// XXH3-64, in hexadecimal.
pub fn of(mut contents: impl Read) -> io::Result<String> {
    let mut hasher = XxHash3_64::new();
    let mut block = vec![0; 1 << 16];
    loop {
        let length = contents.read(&mut block)?;
        if length == 0 {
            return Ok(format!("{:0DIGITS$x}", hasher.finish()));
        }
        hasher.write(&block[..length]);
    }
}

pub fn of_file(path: &Path) -> io::Result<String> {
    of(File::open(path)?)
}
