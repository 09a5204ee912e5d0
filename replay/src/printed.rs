//! What a worker prints on one of its two streams.

use std::io::{self, Write};
use std::path::Path;

use cltrace_proto::system::read_at;
use cltrace_proto::text;
use tempfile::NamedTempFile;

/// How much of it is kept, and how much is shown at a time.
const MAX_BYTES: u64 = 4 << 20;

pub struct Printed {
    pub file: NamedTempFile,
    shown_bytes: u64,
}

impl Printed {
    pub fn new_in(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::Builder::new().append(true).tempfile_in(folder)?, shown_bytes: 0 })
    }

    pub fn from(&self, offset: u64) -> Vec<u8> {
        let length = self.file.as_file().metadata().map_or(0, |metadata| metadata.len());
        let mut bytes = vec![0; length.saturating_sub(offset).min(MAX_BYTES) as usize];
        read_at(self.file.as_file(), &mut bytes, offset).map(|()| bytes).unwrap_or_default()
    }

    /// Copies the new lines to standard error, each after the driver's name. At the end, also half a line.
    pub fn show(&mut self, driver: &str, is_at_end: bool) {
        loop {
            let mut bytes = self.from(self.shown_bytes);
            if !is_at_end {
                bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
            }
            if bytes.is_empty() {
                return;
            }
            self.shown_bytes += bytes.len() as u64;
            let lines: String = text::block(&bytes).lines().flat_map(|line| [driver, "| ", line, "\n"]).collect();
            io::stderr().write_all(lines.as_bytes()).ok();
        }
    }
}
