//! Finds the one trace in a file or a folder, however it is wrapped.
//!
//! What is unpacked goes to temporary files without names, so a name in an archive never becomes a path.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cltrace_proto::file::{self, Effort, Trace, Writer};
use cltrace_proto::schema::Ending;
use cltrace_proto::schema::ending::How;
use cltrace_proto::spool::{Collector, FILE_MAGIC};
use walkdir::WalkDir;

use super::format::{self, Format};
use super::limit::Limit;
use crate::{checksum, print};

/// A report in a gzipped tarball is three layers.
const MAX_LAYERS: usize = 8;

/// How far down a folder is searched.
const MAX_FOLDER_DEPTH: usize = 3;

/// The search ends when it has found this many traces.
const MAX_TRACES: usize = 8;

/// As `zstd --long=31` writes.
const MAX_ZSTD_WINDOW_LOG: u32 = 31;

pub fn in_file(file: File) -> Result<Trace> {
    let mut search = Search::default();
    let is_known = search.file(file, "")?;
    ensure!(is_known, file::Error::NotATrace);
    search.only_trace()
}

pub fn in_folder(folder: &Path) -> Result<Trace> {
    let mut search = Search::default();
    for entry in WalkDir::new(folder).max_depth(MAX_FOLDER_DEPTH).sort_by_file_name() {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            Err(error) => {
                search.unreadable.push(error.to_string());
                continue;
            }
        };
        if path.is_file() && !search.is_over() {
            let name = path.strip_prefix(folder)?.display().to_string();
            let searched = File::open(&path).map_err(anyhow::Error::from).and_then(|file| search.file(file, &name));
            search.note(&name, searched.map(drop));
        }
    }
    search.only_trace()
}

#[derive(Default)]
struct Search {
    /// Each with its name. No two have the same contents.
    traces: Vec<(String, Trace)>,
    /// The members that might have held a trace, each with the reason why it could not be read.
    unreadable: Vec<String>,
    has_seen_report: bool,
}

/// Where in a file the search is.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// The path through the archives. It is empty for the file itself.
    name: &'a str,
    layers: usize,
    limit: &'a Limit,
}

impl Search {
    /// Returns whether the file is of a format that can hold a trace. A trace or a zip is read where it is.
    fn file(&mut self, mut file: File, name: &str) -> Result<bool> {
        let limit = Limit::for_file_of(file.metadata()?.len());
        let place = Place { name, layers: 0, limit: &limit };
        file.rewind()?;
        let format = format::of(&format::read_start(&mut file)?);
        file.rewind()?;
        match format {
            None => {}
            Some(Format::Trace) => self.add(name, file)?,
            Some(Format::Zip) => self.zip(file, place)?,
            Some(_) => self.stream(&mut BufReader::new(file), place)?,
        }
        Ok(format.is_some())
    }

    fn stream(&mut self, stream: &mut dyn Read, place: Place) -> Result<()> {
        ensure!(place.layers <= MAX_LAYERS, "it is packed more than {MAX_LAYERS} times over");
        let start = format::read_start(stream)?;
        let Some(format) = format::of(&start) else { return Ok(()) };
        let mut stream = start.chain(stream);
        match format {
            Format::Trace => self.add(place.name, copy_frames(&mut stream)?),
            Format::Spool => self.add(place.name, collect(&mut stream, place.limit)?),
            Format::Tar => self.tar(&mut stream, place),
            Format::Zip => {
                // A zip's index is at its end.
                let mut file = tempfile::tempfile()?;
                io::copy(&mut stream, &mut file)?;
                self.zip(file, place)
            }
            Format::Gzip => self.unpacked(flate2::read::MultiGzDecoder::new(stream), place).context("gzip"),
            Format::Bzip2 => self.unpacked(bzip2::read::MultiBzDecoder::new(stream), place).context("bzip2"),
            Format::Xz => self.unpacked(lzma_rust2::XzReader::new(stream, true), place).context("xz"),
            Format::Zstd => {
                let mut decoder = zstd::Decoder::new(stream)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                self.unpacked(decoder, place).context("zstd")
            }
        }
    }

    fn unpacked(&mut self, decoder: impl Read, place: Place) -> Result<()> {
        self.stream(&mut place.limit.apply_to(decoder), Place { layers: place.layers + 1, ..place })
    }

    fn tar(&mut self, stream: &mut dyn Read, place: Place) -> Result<()> {
        for entry in tar::Archive::new(stream).entries()? {
            let mut entry = entry.context("tar")?;
            let name = member_name(place, &String::from_utf8_lossy(&entry.path_bytes()));
            let inside = Place { name: &name, ..place };
            let searched = if entry.header().entry_type().is_gnu_sparse() {
                // Its holes unpack to zeros.
                self.unpacked(entry, inside)
            } else {
                self.stream(&mut entry, Place { layers: place.layers + 1, ..inside })
            };
            place.limit.check()?;
            self.note(&name, searched);
            if self.is_over() {
                break;
            }
        }
        Ok(())
    }

    fn zip(&mut self, file: File, place: Place) -> Result<()> {
        let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
        for index in 0..archive.len() {
            let own_name = archive.name_for_index(index).and_then(Result::ok).unwrap_or_default();
            let name = member_name(place, &own_name);
            let searched = match archive.by_index(index) {
                Ok(entry) => self.unpacked(entry, Place { name: &name, ..place }),
                Err(error) => Err(error.into()),
            };
            place.limit.check()?;
            self.note(&name, searched);
            if self.is_over() {
                break;
            }
        }
        Ok(())
    }

    /// A member that cannot be read does not keep the others from being searched.
    fn note(&mut self, name: &str, searched: Result<()>) {
        self.has_seen_report |= name.ends_with("report.md");
        if let Err(error) = searched {
            self.unreadable.push(format!("{name}: {error:#}"));
        }
    }

    /// A copy, as in a report beside its unpacked files, is no second trace.
    fn add(&mut self, name: &str, file: File) -> Result<()> {
        let trace = Trace::from_file(file)?;
        for (_, other) in &self.traces {
            if other.size() == trace.size() && checksum_of(other)? == checksum_of(&trace)? {
                return Ok(());
            }
        }
        self.traces.push((name.to_owned(), trace));
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.traces.len() >= MAX_TRACES
    }

    fn only_trace(mut self) -> Result<Trace> {
        if self.traces.len() > 1 {
            let names: Vec<&str> = self.traces.iter().map(|(name, _)| name.as_str()).collect();
            let more = if self.is_over() { ", and perhaps more" } else { "" };
            bail!("it holds several traces: {}{more}; name the file of the one you mean", names.join(", "));
        }
        if let Some((name, trace)) = self.traces.pop() {
            if let Some(problem) = self.unreadable.first() {
                print::remark(&format!("warning: using {name}, without a look at {problem}"));
            }
            return Ok(trace);
        }
        if let Some(problem) = self.unreadable.first() {
            bail!("{problem}");
        }
        if self.has_seen_report {
            bail!("it holds no trace; a report that is too large has its trace beside it, as FILE.zip.cltrace");
        }
        bail!("it holds no cltrace trace")
    }
}

fn member_name(archive: Place, name: &str) -> String {
    let name = name.replace('\\', "/");
    if archive.name.is_empty() { name } else { format!("{}/{name}", archive.name) }
}

fn checksum_of(trace: &Trace) -> io::Result<String> {
    let mut file = trace.file();
    file.rewind()?;
    checksum::of(file)
}

/// Copies a trace as far as its frames follow each other. A reader stops there too, so the rest need not be unpacked.
fn copy_frames(stream: &mut dyn Read) -> io::Result<File> {
    // docs/format.md gives the layout of a label.
    const LABEL_BYTES: usize = 56;
    const FRAME_SIZE_AT: usize = 16;
    const MAX_FRAME_BYTES: u32 = 64 << 20;
    let mut file = tempfile::tempfile()?;
    loop {
        let mut label = Vec::new();
        stream.take(LABEL_BYTES as u64).read_to_end(&mut label)?;
        file.write_all(&label)?;
        if label.len() < LABEL_BYTES || !label.starts_with(file::MAGIC) {
            return Ok(file);
        }
        let mut frame_size = [0; 4];
        frame_size.copy_from_slice(&label[FRAME_SIZE_AT..FRAME_SIZE_AT + 4]);
        let frame_size = u32::from_le_bytes(frame_size).min(MAX_FRAME_BYTES);
        io::copy(&mut stream.take(frame_size.into()), &mut file)?;
    }
}

/// Turns a spool into a trace.
fn collect(spool: &mut dyn Read, limit: &Limit) -> Result<File> {
    // The collector starts after the magic number.
    spool.read_exact(&mut [0; FILE_MAGIC.len()])?;
    let file = tempfile::tempfile()?;
    let mut collector = Collector::new(Writer::headless(file.try_clone()?, Effort::Quick));
    let (how, reason) = match collector.read_file(BufReader::new(spool)) {
        Err(error) => (How::Stopped, error.to_string()),
        Ok(()) if collector.saw_exit() => (How::Exited, "its exit status is not known".into()),
        Ok(()) => (How::Unknown, String::new()),
    };
    limit.check()?;
    collector.finish(Ending { how: how.into(), reason, ..Ending::default() })?;
    Ok(file)
}
