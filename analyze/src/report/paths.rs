//! Finds the absolute paths in a text: `/srv/x`, `~/x`, `C:\x` and `\\server\share`.
//!
//! Nothing marks the end of a path that has spaces and no quotes. It is taken to go on to a file's ending, or else to
//! the next punctuation that paths do not have: a few words too many cost less than a customer's name.

use std::ops::Range;

const MAX_PATH_BYTES: usize = 4096;

/// Where in OpenCL C a byte is. A text that is no code is like a comment throughout.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    /// Here `a /b/c` is a division.
    Code,
    /// A line that starts with `#`. It may hold a path, but a space ends that.
    Directive,
    String,
    LineComment,
    BlockComment,
}

pub fn find(text: &[u8], is_code: bool) -> Vec<Range<usize>> {
    let contexts = if is_code { contexts(text) } else { vec![Context::BlockComment; text.len()] };
    let mut found = Vec::new();
    let mut at = 0;
    while at < text.len() {
        let rest = &text[at..text.len().min(at + MAX_PATH_BYTES)];
        match length_of_path(&text[..at], rest, contexts[at]) {
            Some(length) => {
                found.push(at..at + length);
                at += length;
            }
            None => at += 1,
        }
    }
    found
}

/// The context of each byte. The marks that open a comment or a string belong to what is before it.
fn contexts(code: &[u8]) -> Vec<Context> {
    let mut contexts = Vec::with_capacity(code.len());
    let mut context = Context::Code;
    // What a string or a block comment returns to.
    let mut outer = Context::Code;
    while contexts.len() < code.len() {
        let rest = &code[contexts.len()..];
        let (length, next) = match (context, rest) {
            (Context::BlockComment, [b'*', b'/', ..]) => (2, outer),
            (Context::BlockComment, _) => (1, context),
            (_, [b'\n', ..]) => (1, Context::Code),
            (Context::LineComment, _) => (1, context),
            (Context::String, [b'\\', _, ..]) => (2, context),
            (Context::String, [b'"', ..]) => (1, outer),
            (Context::String, _) => (1, context),
            (_, [b'\'', b'"', b'\'', ..]) => (3, context),
            (_, [b'"', ..]) => (1, Context::String),
            (_, [b'/', b'*', ..]) => (2, Context::BlockComment),
            (_, [b'/', b'/', ..]) => (2, Context::LineComment),
            _ if rest.starts_with(b"#error") || rest.starts_with(b"#warning") => (1, Context::LineComment),
            (_, [b'#', ..]) => (1, Context::Directive),
            _ => (1, context),
        };
        if matches!(context, Context::Code | Context::Directive) {
            outer = context;
        }
        contexts.extend(std::iter::repeat_n(context, length));
        context = next;
    }
    contexts
}

/// The length of the path that `rest` starts with, if it starts with one.
fn length_of_path(before: &[u8], rest: &[u8], context: Context) -> Option<usize> {
    if context == Context::Code || !may_start_after(before) {
        return None;
    }
    let root = length_of_root(before, rest, context)?;
    let length = if let Some(length) = length_in_quotes(before, rest) {
        length
    } else if context == Context::Directive {
        root + rest[root..].iter().take_while(|&&byte| is_in_name(byte) || is_separator(byte)).count()
    } else {
        length_with_spaces(rest, root)
    };
    // A lone `/word` is too often something else.
    let needs_folder = is_separator(rest[0]);
    if needs_folder && !rest[root..length].iter().any(|&byte| is_separator(byte)) {
        return None;
    }
    Some(length)
}

fn may_start_after(before: &[u8]) -> bool {
    let Some(previous) = before.last() else { return true };
    let is_glued = [&b"-I"[..], b"//", b"/*"].iter().any(|lead| before.ends_with(lead));
    is_glued || previous.is_ascii_whitespace() || b"\"'`<=(:,;[\0".contains(previous)
}

fn length_of_root(before: &[u8], rest: &[u8], context: Context) -> Option<usize> {
    match rest {
        [b'/', next, ..] if is_in_name(*next) => Some(1),
        [b'~', b'/', ..] => Some(2),
        [drive, b':', b'\\' | b'/', ..] if drive.is_ascii_alphabetic() => Some(3),
        // A share, unless it is the rest of a web address or the start of a comment.
        [b'/', b'/', next, ..] if is_in_name(*next) && !before.ends_with(b":") && context != Context::Directive => {
            Some(2)
        }
        [b'\\', b'\\', ..] => length_of_share_root(rest),
        _ => None,
    }
}

/// `\\` before a server's name, or `\\?\C:`. In a C string each backslash is doubled.
fn length_of_share_root(rest: &[u8]) -> Option<usize> {
    let backslashes = rest.iter().take_while(|&&byte| byte == b'\\').count();
    match &rest[backslashes..] {
        [b'?' | b'.', b'\\', _, b':', ..] => Some(backslashes + 4),
        [b'?' | b'.', b'\\', b'\\', _, b':', ..] => Some(backslashes + 5),
        [b'?', b'\\', ..] => Some(backslashes + 1),
        // One letter would be an escape, as in `"\\n\\t"`.
        [first, second, ..] if is_in_name(*first) && is_in_name(*second) => Some(backslashes),
        _ => None,
    }
}

fn length_in_quotes(before: &[u8], rest: &[u8]) -> Option<usize> {
    let closing = match before.last()? {
        b'<' => b'>',
        quote @ (b'"' | b'\'' | b'`') => *quote,
        _ => return None,
    };
    let line = rest.split(|&byte| byte == b'\n').next()?;
    let length = line.iter().position(|&byte| byte == closing)?;
    // In `-DFILE=\"/a/b\"` the last backslash belongs to the quote.
    let is_escaped = before.len() >= 2 && before[before.len() - 2] == b'\\' && line[length - 1] == b'\\';
    Some(if is_escaped { length - 1 } else { length })
}

fn length_with_spaces(rest: &[u8], root: usize) -> usize {
    let mut end = end_of_stretch(rest, root);
    // The last name ends with the first of its words that has a file's ending.
    let last_name = rest[..end].iter().rposition(|&byte| is_separator(byte)).map_or(root, |separator| separator + 1);
    let mut word_start = last_name;
    for word in rest[last_name..end].split(|&byte| byte == b' ') {
        if has_file_ending(word) {
            end = word_start + word.len();
            break;
        }
        word_start += word.len() + 1;
    }
    while end > root && b" ,.'\\".contains(&rest[end - 1]) {
        end -= 1;
    }
    end
}

/// How far the bytes could all belong to one path.
fn end_of_stretch(rest: &[u8], root: usize) -> usize {
    let mut open_brackets = 0;
    for at in root..rest.len() {
        let goes_on = match rest[at] {
            b' ' => !starts_something_else(&rest[at + 1..]),
            b'(' | b'[' => {
                open_brackets += 1;
                true
            }
            b')' | b']' => {
                open_brackets -= 1;
                open_brackets >= 0
            }
            byte => is_in_name(byte) || is_separator(byte) || b"&',#!%$".contains(&byte),
        };
        if !goes_on {
            return at;
        }
    }
    rest.len()
}

/// An option, or the next path.
fn starts_something_else(word: &[u8]) -> bool {
    match word {
        [b'-', next, ..] => *next != b' ',
        [b'/', ..] | [b'\\', b'\\', ..] | [b'~', b'/', ..] | [_, b':', b'\\' | b'/', ..] => true,
        _ => false,
    }
}

/// As `k.cl` has, also before a comma or a full stop. `v1.2` has not.
fn has_file_ending(word: &[u8]) -> bool {
    let word = word.strip_suffix(b",").or(word.strip_suffix(b".")).unwrap_or(word);
    let Some(dot) = word.iter().rposition(|&byte| byte == b'.') else { return false };
    let ending = &word[dot + 1..];
    (1..=4).contains(&ending.len()) && ending.iter().all(u8::is_ascii_alphabetic)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+@~".contains(&byte)
}

fn is_separator(byte: u8) -> bool {
    byte == b'/' || byte == b'\\'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str, is_code: bool) -> Vec<&str> {
        find(text.as_bytes(), is_code).into_iter().map(|path| &text[path]).collect()
    }

    #[test]
    fn a_path_is_found_whole_in_a_log_a_comment_and_a_string() {
        for path in [
            "/home/ada/Client Work/Acme merger/k.cl",
            "/My Files/secret plan v1.2 final.cl",
            "/home/ada.king and co/acme merger",
            r"C:\Program Files (x86)\Smith, Jones & O'Brien\k.cl",
            r"D:\OneDrive - Acme\k.cl",
            r"\\server\share",
            r"\\server\team share$\k.cl",
            r"\\\\server\\share\\k.cl",
            r"\\?\C:\work\k.cl",
            "//server/share/k.cl",
            "~/Client Work",
        ] {
            assert_eq!(found(&format!("warning: {path}:3:5: unused"), false), [path]);
            assert_eq!(found(&format!("-DFROM={path} -cl-std=CL3.0 -DHALF=1/2"), false), [path]);
            assert_eq!(found(&format!("-DFROM=\\\"{path}\\\""), false), [path]);
            assert_eq!(found(&format!("/* From ({path}) */ x = a /b/c;"), true), [path]);
            assert_eq!(found(&format!("// {path}\nx = a /b/c;"), true), [path]);
            assert_eq!(found(&format!("#error no {path}\n"), true), [path]);
            assert_eq!(found(&format!("#line 1 \"{path}\"\n"), true), [path]);
            assert_eq!(found(&format!("printf(\"in {path}\", a /b/c);"), true), [path]);
        }
    }

    #[test]
    fn a_files_ending_or_another_path_ends_a_path() {
        assert_eq!(found(r"copied /a/b.cl to C:\c d\e.cl, twice", false), ["/a/b.cl", r"C:\c d\e.cl"]);
    }

    #[test]
    fn code_and_addresses_are_no_paths() {
        let code = "#define MEAN(a, b) (a /2 + b/2) //halves/both\n#include <x/y.h>\nprintf(\"\\\\n\\\\t\"); // https://a.org/b/c";
        assert_eq!(found(code, true), [""; 0]);
    }

    proptest::proptest! {
        #[test]
        fn any_text_can_be_searched(text in r#"[/\\"'`<>#*:?~. (\na-c]{0,24}"#, is_code: bool) {
            for path in find(text.as_bytes(), is_code) {
                assert!(path.start < path.end && path.end <= text.len());
            }
        }
    }
}
