//! Turns a trace's bytes into text that is safe to show: no escape code reaches a terminal.

/// In what a replay printed on standard error, this comes before the backtrace of a crash.
pub const BACKTRACE_HEADING: &str = "\ncltrace backtrace:\n";

/// One line: every control character is written out, as `\n` or `\u{1b}`.
pub fn line(bytes: &[u8]) -> String {
    escape(bytes, &[])
}

/// Several lines, such as a build log: line feeds and tabs stay.
pub fn block(bytes: &[u8]) -> String {
    escape(bytes, &['\n', '\t']).replace("\\r\n", "\n")
}

fn escape(bytes: &[u8], kept: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for character in String::from_utf8_lossy(bytes).chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (character.is_control() || reorders) && !kept.contains(&character) {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

/// A name that is safe as one part of a path on every system.
pub fn file_name(bytes: &[u8]) -> String {
    let safe = |&byte: &u8| if byte.is_ascii_alphanumeric() || b"._-".contains(&byte) { byte as char } else { '_' };
    let name: String = bytes.iter().take(100).map(safe).collect();
    match name.trim_start_matches(['.', '-']) {
        "" => "_".into(),
        rest => rest.into(),
    }
}

/// A size as people say it: `64 KiB` where that is exact, otherwise `1.6 MB`.
pub fn size(bytes: u64) -> String {
    for (shift, unit) in [(30, "GiB"), (20, "MiB"), (10, "KiB")] {
        if bytes.trailing_zeros() >= shift && (1..1024).contains(&(bytes >> shift)) {
            return format!("{} {unit}", bytes >> shift);
        }
    }
    if bytes < 10_000 {
        return count(bytes, "byte");
    }
    let (scale, unit) = match bytes {
        1_000_000_000.. => (1e9, "GB"),
        1_000_000.. => (1e6, "MB"),
        _ => (1e3, "kB"),
    };
    format!("{:.1} {unit}", bytes as f64 / scale)
}

/// `1 call`, `2 calls`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_are_written_out() {
        assert_eq!(line(b"a\x1b[2J\n\xc2\x9b"), "a\\u{1b}[2J\\n\\u{9b}");
        assert_eq!(block(b"a\r\n\tb\x07"), "a\n\tb\\u{7}");
    }

    #[test]
    fn file_names_stay_in_their_folder() {
        assert_eq!(file_name(b"../../etc/passwd"), "_.._etc_passwd");
        assert_eq!(file_name(b".."), "_");
    }

    #[test]
    fn sizes_are_binary_only_where_exact() {
        assert_eq!([size(65536), size(1_600_000), size(3200)], ["64 KiB", "1.6 MB", "3200 bytes"]);
    }
}
