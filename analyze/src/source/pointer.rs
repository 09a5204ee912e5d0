//! What one mention of a pointer does with the memory behind it.

use std::ops::Range;

use super::token::{Code, is_word};

/// How many casts and parentheses are looked through.
const MAX_STEPS: usize = 16;

pub enum Effect<'c> {
    /// Compared, moved or measured: memory is not touched.
    None,
    /// `index` is there for a plain `p[index]`.
    Access {
        reads: bool,
        writes: bool,
        index: Option<Range<usize>>,
    },
    /// It initialises the pointer that is declared with this name.
    Alias(usize),
    /// It is this argument of this function.
    Passed(&'c str, usize),
    Unknown,
}

pub fn is_assignment(operator: &str) -> bool {
    matches!(operator, "=" | "+=" | "-=" | "*=" | "/=" | "%=" | "&=" | "|=" | "^=" | "<<=" | ">>=" | "++" | "--")
}

fn is_name(word: &str) -> bool {
    is_word(word) && !matches!(word, "return" | "else" | "do")
}

/// Whether these parentheses only group: they belong to no call and no statement.
fn groups(code: &Code, open: usize) -> bool {
    code.at(open) == "(" && !is_name(code.before(open))
}

/// Whether the `*` or `&` at this index has no left operand, as far as that is certain.
fn is_unary(code: &Code, index: usize) -> bool {
    let before = code.before(index);
    !is_name(before) && before != "]" && !before.starts_with(|c: char| c.is_ascii_digit())
}

/// The effect of the pointer at `index`. `has_array`: a member of what it points to may be an array.
pub fn effect<'c>(code: &'c Code, index: usize, has_array: bool) -> Effect<'c> {
    let mut span = index..index + 1;
    let mut is_plain = true;
    if is_name(code.before(index)) {
        return Effect::Unknown;
    }
    if is_assignment(code.at(span.end)) && code.before(index) != "*" {
        return if matches!(code.at(span.end), "+=" | "-=") { Effect::None } else { Effect::Unknown };
    }
    for _ in 0..MAX_STEPS {
        let before = code.before(span.start);
        let after = code.at(span.end);
        let is_indexed = matches!(after, "[" | "->");
        if is_indexed || (before == "*" && is_unary(code, span.start - 1)) {
            let index = if is_plain && after == "[" { Some(code.inside(span.end)) } else { None };
            span = element(code, span.start - usize::from(!is_indexed)..span.end);
            if code.before(span.start) != "&" {
                return access(code, span, index, has_array);
            }
            match code.before(span.start - 1) {
                // After a cast to a pointer it takes an address; after any other operand it is a bitwise and.
                ")" if code.before(span.start - 2) != "*" => return Effect::Unknown,
                _ if !is_unary(code, span.start - 1) => return access(code, span, index, has_array),
                _ => span.start -= 1,
            }
        } else if before == ")" && code.before(span.start - 1) == "*" {
            span.start = code.partner(span.start - 1);
        } else {
            let end = sum_end(code, span.end);
            match code.parent(span.start).filter(|&open| open + 1 == span.start && code.partner(open) == end) {
                Some(open) if groups(code, open) => {
                    let only_groups = end == span.end;
                    span = open..end + 1;
                    if only_groups {
                        continue;
                    }
                }
                _ => return destination(code, span.start..end),
            }
        }
        is_plain = false;
    }
    Effect::Unknown
}

/// The end of the `+ offset` that may follow a pointer.
fn sum_end(code: &Code, start: usize) -> usize {
    if !matches!(code.at(start), "+" | "-") {
        return start;
    }
    let is_end = |&index: &usize| matches!(code.at(index), "," | ";" | ")" | "]" | "}" | "?" | ":" | "");
    code.outer(start..start + 256).find(is_end).unwrap_or(start)
}

/// Widens an element to take in its subscripts, members and parentheses.
fn element(code: &Code, mut span: Range<usize>) -> Range<usize> {
    for _ in 0..MAX_STEPS {
        match code.at(span.end) {
            "[" => span.end = code.skip(span.end),
            "." | "->" => span.end += 2,
            ")" if code.partner(span.end) + 1 == span.start && groups(code, span.start - 1) => {
                span = span.start - 1..span.end + 1;
            }
            _ => break,
        }
    }
    span
}

fn access<'c>(code: &Code, span: Range<usize>, index: Option<Range<usize>>, has_array: bool) -> Effect<'c> {
    let before = code.before(span.start);
    let after = code.at(span.end);
    let writes = is_assignment(after) || matches!(before, "++" | "--");
    if before == "sizeof" || (before == "(" && code.before(span.start - 1) == "sizeof") {
        Effect::None
    } else if has_array && (before == "*" || !writes && code.before(span.end) != "]") {
        Effect::Unknown
    } else {
        Effect::Access { reads: after != "=", writes, index }
    }
}

/// Where a pointer's value goes.
fn destination<'c>(code: &'c Code, span: Range<usize>) -> Effect<'c> {
    let before = code.before(span.start);
    let after = code.at(span.end);
    if before == "=" && matches!(after, ";" | ",") {
        let name = span.start.wrapping_sub(2);
        let star = name.wrapping_sub(if matches!(code.before(name), "const" | "restrict") { 2 } else { 1 });
        return if code.at(star) == "*" && is_name(code.before(star)) { Effect::Alias(name) } else { Effect::Unknown };
    }
    if [before, after].iter().any(|operator| matches!(*operator, "==" | "!=" | "!")) {
        return Effect::None;
    }
    let is_whole = matches!(before, "(" | ",") && matches!(after, ")" | ",");
    let Some(open) = code.parent(span.start).filter(|&open| is_whole && span.start - open < 1024) else {
        return Effect::Unknown;
    };
    let position = code.outer(open + 1..span.start).filter(|&index| code.at(index) == ",").count();
    let (function, does) = (code.before(open), |reads, writes| Effect::Access { reads, writes, index: None });
    let starts = |starts: &[&str]| starts.iter().any(|start| function.starts_with(start));
    match position {
        _ if starts(&["get_image_"]) || matches!(function, "if" | "sizeof" | "prefetch") => Effect::None,
        0 if starts(&["read_image", "atomic_load"]) => does(true, false),
        0 if starts(&["write_image", "atomic_store", "atomic_init", "atomic_xchg", "atom_xchg"]) => does(false, true),
        0 if is_atomic_update(function) => does(true, true),
        1 if starts(&["vload"]) => does(true, false),
        2 if starts(&["vstore"]) => does(false, true),
        _ => Effect::Passed(function, position),
    }
}

fn is_atomic_update(function: &str) -> bool {
    function.strip_prefix("atomic_").or(function.strip_prefix("atom_")).is_some_and(|operation| {
        operation.starts_with("fetch_")
            || matches!(operation, "add" | "sub" | "inc" | "dec" | "min" | "max" | "and" | "or" | "xor" | "cmpxchg")
    })
}
