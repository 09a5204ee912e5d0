//! Only Linux tells which pages have been written.

use std::io;
use std::ops::Range;

pub enum WrittenPages {}

impl WrittenPages {
    pub fn watch(_memory: Range<u64>) -> io::Result<Self> {
        Err(io::Error::other("only Linux can"))
    }

    pub fn take(&self) -> io::Result<Vec<Range<u64>>> {
        match *self {}
    }

    pub fn pause(&self) {}
}
