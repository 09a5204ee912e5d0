//! Packs a folder into a zip that a bug tracker accepts.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;

use cltrace_proto::text;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use crate::Result;

/// GitHub takes no larger attachment.
pub const LIMIT: u64 = 25_000_000;

pub const ISSUE: &str = "report.md";
pub const PAGE: &str = "report.html";
pub const DISCLOSURE: &str = "disclosure.txt";
pub const TRACE: &str = "trace.cltrace";
pub const PROGRAM: &str = "repro";

const BESIDE: &str = "the trace is the file REPORT.zip.cltrace beside the zip, and must be shared in another way";

/// Returns the zip and its files' names. Where it would pass the limit, the C program is left out,
/// whose data repeats the trace's, then the page, and then the trace; `warnings` says so. `issue`
/// gives the text for those files and warnings.
pub fn pack(
    folder: &Path,
    warnings: &mut Vec<String>,
    issue: impl Fn(&[String], &[String]) -> String,
) -> Result<(File, Vec<String>)> {
    pack_within(LIMIT, folder, warnings, issue)
}

fn pack_within(
    limit: u64,
    folder: &Path,
    warnings: &mut Vec<String>,
    issue: impl Fn(&[String], &[String]) -> String,
) -> Result<(File, Vec<String>)> {
    let mut all = Vec::new();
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
        let names: Vec<_> = [ISSUE.to_owned()].iter().chain(&all).filter(is_kept).cloned().collect();
        if names.iter().any(|name| name == TRACE) && fs::metadata(folder.join(TRACE))?.len() >= limit {
            continue;
        }
        let warning = (!what.is_empty()).then(|| format!("to stay below {}, the zip lacks {what}", text::size(limit)));
        let beside = left_out.contains(&TRACE).then(|| BESIDE.to_owned());
        let all_warnings: Vec<_> = warnings.iter().cloned().chain(warning).chain(beside).collect();
        fs::write(folder.join(ISSUE), issue(&names, &all_warnings))?;
        let mut file = write(folder, &names)?;
        if file.metadata()?.len() < limit {
            file.rewind()?;
            *warnings = all_warnings;
            return Ok((file, names));
        }
    }
    Err(crate::Error::Cannot(format!("not even the report's text fits in {}", text::size(limit))))
}

fn list(folder: &Path, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| (entry.path().is_dir(), entry.file_name()));
    for entry in entries {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.path().is_dir() { list(&entry.path(), &format!("{name}/"), names)? } else { names.push(name) }
    }
    Ok(())
}

fn write(folder: &Path, names: &[String]) -> io::Result<File> {
    let mut zip = ZipWriter::new(io::BufWriter::new(tempfile::tempfile()?));
    for name in names {
        let mut file = File::open(folder.join(name))?;
        let method = if name == TRACE { CompressionMethod::Stored } else { CompressionMethod::Deflated };
        let is_large = file.metadata()?.len() >= u32::MAX.into();
        // With no date the zip tells nothing of when it was made, and a file that a zip tool adds later stands out.
        let undated = SimpleFileOptions::default().last_modified_time(DateTime::default());
        zip.start_file(name, undated.compression_method(method).large_file(is_large))?;
        io::copy(&mut file, &mut zip)?;
    }
    let mut buffered = zip.finish()?;
    buffered.flush()?;
    buffered.into_inner().map_err(io::IntoInnerError::into_error)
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
        let (file, names) = pack_within(limit, folder.path(), &mut warnings, |_, said| said.concat()).unwrap();
        assert!(file.metadata().unwrap().len() < limit);
        (names, warnings)
    }

    #[test]
    fn what_does_not_fit_is_left_out_and_named() {
        assert_eq!(packed(40_000), ([ISSUE, PAGE, TRACE, "repro/data.bin"].map(String::from).into(), Vec::new()));
        let (names, warnings) = packed(20_000);
        assert_eq!(names, [ISSUE, PAGE, TRACE]);
        assert!(warnings[0].contains("lacks the C program"));
        let (names, warnings) = packed(10_000);
        assert_eq!(names, [ISSUE, PAGE]);
        assert!(warnings[0].ends_with("and the trace"));
    }
}
