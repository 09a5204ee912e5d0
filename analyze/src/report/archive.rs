//! Packs a folder into a zip that a bug tracker accepts.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;

use cltrace_proto::text;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

use crate::Result;

/// GitHub takes no larger attachment.
pub const LIMIT: u64 = 25_000_000;

pub const ISSUE: &str = "report.md";
pub const PAGE: &str = "report.html";
pub const DISCLOSURE: &str = "disclosure.txt";
pub const TRACE: &str = "trace.cltrace";
pub const PROGRAM: &str = "repro";
pub const PIGLIT: &str = "piglit.cl";

const BESIDE: &str = "the trace is the file REPORT.zip.cltrace beside the zip, and must be shared in another way";

pub struct Packed {
    pub zip: File,
    pub files: Vec<String>,
    pub discloses: Vec<String>,
}

/// Where the zip would pass the limit, the C program is left out, whose data repeats the trace's, then the page, and
/// then the trace; `warnings` says so. `issue` gives the text for those files and warnings. `disclose` reads the zip,
/// which by then lacks only the disclosure itself.
pub fn pack(
    folder: &Path,
    warnings: &mut Vec<String>,
    issue: impl Fn(&[String], &[String]) -> String,
    disclose: impl Fn(&mut ZipArchive<File>) -> Result<Vec<String>>,
) -> Result<Packed> {
    pack_within(LIMIT, folder, warnings, issue, disclose)
}

fn pack_within(
    limit: u64,
    folder: &Path,
    warnings: &mut Vec<String>,
    issue: impl Fn(&[String], &[String]) -> String,
    disclose: impl Fn(&mut ZipArchive<File>) -> Result<Vec<String>>,
) -> Result<Packed> {
    let mut all = vec![ISSUE.to_owned(), DISCLOSURE.to_owned()];
    list(folder, "", &mut all)?;
    let choices: [(&[&str], &str); 5] = [
        (&[], ""),
        (&[PROGRAM], "the C program (`cltrace export --format c` makes it from the zip)"),
        (&[PROGRAM, PAGE], "the C program and the page"),
        (&[PROGRAM, TRACE], "the C program and the trace"),
        (&[PROGRAM, TRACE, PAGE], "the C program, the page and the trace"),
    ];
    for (left_out, what) in choices {
        let is_kept = |name: &&String| !left_out.contains(&name.split('/').next().unwrap_or_default());
        let names: Vec<_> = all.iter().filter(is_kept).cloned().collect();
        if names.iter().any(|name| name == TRACE) && fs::metadata(folder.join(TRACE))?.len() >= limit {
            continue;
        }
        let mut all_warnings = warnings.clone();
        if !left_out.is_empty() {
            all_warnings.push(format!("to stay below {}, the zip lacks {what}", text::size(limit)));
        }
        if left_out.contains(&TRACE) {
            all_warnings.push(BESIDE.to_owned());
        }
        fs::write(folder.join(ISSUE), issue(&names, &all_warnings))?;
        let draft = write(folder, &names)?;
        if draft.metadata()?.len() >= limit {
            continue;
        }
        let mut draft = ZipArchive::new(draft).map_err(io::Error::from)?;
        let discloses = disclose(&mut draft)?;
        let mut zip = with_disclosure(&mut draft, &discloses)?;
        if zip.metadata()?.len() < limit {
            zip.rewind()?;
            *warnings = all_warnings;
            return Ok(Packed { zip, files: names, discloses });
        }
    }
    Err(crate::Error::Cannot(format!("not even the report's text fits in {}", text::size(limit))))
}

fn list(folder: &Path, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| (entry.path().is_dir(), entry.file_name()));
    for entry in entries {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.path().is_dir() {
            list(&entry.path(), &format!("{name}/"), names)?;
        } else {
            names.push(name);
        }
    }
    Ok(())
}

/// All the files but the disclosure.
fn write(folder: &Path, names: &[String]) -> io::Result<File> {
    let mut zip = ZipWriter::new(io::BufWriter::new(tempfile::tempfile()?));
    for name in names.iter().filter(|name| *name != DISCLOSURE) {
        let mut file = File::open(folder.join(name))?;
        let method = if name == TRACE { CompressionMethod::Stored } else { CompressionMethod::Deflated };
        let is_large = file.metadata()?.len() >= u32::MAX.into();
        zip.start_file(name, undated().compression_method(method).large_file(is_large))?;
        io::copy(&mut file, &mut zip)?;
    }
    zip.finish()?.into_inner().map_err(io::IntoInnerError::into_error)
}

/// The draft's files, byte for byte, with the disclosure after the first.
fn with_disclosure(draft: &mut ZipArchive<File>, discloses: &[String]) -> io::Result<File> {
    let mut zip = ZipWriter::new(io::BufWriter::new(tempfile::tempfile()?));
    zip.raw_copy_file(draft.by_index_raw(0)?)?;
    zip.start_file(DISCLOSURE, undated().compression_method(CompressionMethod::Deflated))?;
    for line in discloses {
        writeln!(zip, "- {line}")?;
    }
    for index in 1..draft.len() {
        zip.raw_copy_file(draft.by_index_raw(index)?)?;
    }
    zip.finish()?.into_inner().map_err(io::IntoInnerError::into_error)
}

/// With no date the zip tells nothing of when it was made, and a file that a zip tool adds later stands out.
fn undated() -> SimpleFileOptions {
    SimpleFileOptions::default().last_modified_time(DateTime::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(limit: u64) -> (Vec<String>, Vec<String>) {
        let folder = tempfile::tempdir().unwrap();
        let noise: Vec<_> =
            (0..1000u64).flat_map(|n| cltrace_proto::payload::hash(&n.to_le_bytes()).to_le_bytes()).collect();
        fs::create_dir(folder.path().join(PROGRAM)).unwrap();
        for (name, bytes) in [(TRACE, &noise[..]), ("repro/data.bin", &noise), (PAGE, b"page")] {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        let mut warnings = Vec::new();
        let count_files = |zip: &mut ZipArchive<File>| Ok(vec![zip.len().to_string()]);
        let packed = pack_within(limit, folder.path(), &mut warnings, |_, said| said.concat(), count_files).unwrap();
        assert!(packed.zip.metadata().unwrap().len() < limit);
        // The disclosure is of the files that went in, not of those that were meant to.
        assert_eq!(packed.discloses, [(packed.files.len() - 1).to_string()]);
        (packed.files, warnings)
    }

    #[test]
    fn what_does_not_fit_is_left_out_and_named() {
        assert_eq!(
            packed(40_000),
            ([ISSUE, DISCLOSURE, PAGE, TRACE, "repro/data.bin"].map(String::from).into(), Vec::new())
        );
        let (names, warnings) = packed(20_000);
        assert_eq!(names, [ISSUE, DISCLOSURE, PAGE, TRACE]);
        assert!(warnings[0].contains("lacks the C program"));
        let (names, warnings) = packed(10_000);
        assert_eq!(names, [ISSUE, DISCLOSURE, PAGE]);
        assert!(warnings[0].ends_with("and the trace"));
    }
}
