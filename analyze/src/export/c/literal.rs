//! Spells values in C. Nothing that a trace holds reaches main.c except through here, as a number,
//! an escaped string, or a name of letters and digits.

use cltrace_proto::api::{Names, status_name};
use cltrace_proto::cl::*;

/// A string literal.
pub fn string(bytes: &[u8]) -> String {
    let mut literal = String::from('"');
    for &byte in bytes {
        match byte {
            // Two question marks could start a trigraph.
            b'"' | b'\\' | b'?' => literal.extend(['\\', byte as char]),
            b' '..=b'~' => literal.push(byte as char),
            _ => literal.push_str(&format!("\\{byte:03o}")),
        }
    }
    literal + "\""
}

/// Text that cannot end the comment that it stands in, nor join it to the next line.
pub fn comment(text: &str) -> String {
    let kept = text.chars().map(|c| if matches!(c, ' '..='~') && !matches!(c, '\\' | '?') { c } else { '_' });
    kept.take(300).collect::<String>().replace("*/", "* /").replace("/*", "/ *")
}

pub fn number(value: u64) -> String {
    if value > i64::MAX as u64 { format!("{value}u") } else { value.to_string() }
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

pub fn sizes(values: &[u64]) -> String {
    if values.is_empty() { "SIZES(0)".into() } else { format!("SIZES({})", list(values.iter().map(|&n| number(n)))) }
}

/// A constant by its name, unless `cl.h` of OpenCL 3.0 lacks that.
pub fn constant(names: Names, value: u64) -> String {
    let is_newer = |value: u32| {
        (CL_DEVICE_UUID..=CL_DEVICE_NODE_MASK).contains(&value)
            || (CL_DEVICE_INTEGER_DOT_PRODUCT_CAPABILITIES..CL_CONTEXT_REFERENCE_COUNT).contains(&value)
            || (CL_DEVICE_SPIRV_EXTENDED_INSTRUCTION_SETS..=CL_DEVICE_SPIRV_CAPABILITIES).contains(&value)
    };
    if is_newer(value as u32) { format!("{value:#x}") } else { names.spell(value) }
}

pub fn status(code: i32) -> String {
    if code < CL_MAX_SIZE_RESTRICTION_EXCEEDED { code.to_string() } else { status_name(code) }
}

/// A list that ends with 0, of pairs of key and value.
pub fn properties(c_type: &str, items: &[u64]) -> String {
    let pair = |pair: &[u64]| {
        let value = match pair[0] as u32 {
            CL_QUEUE_PROPERTIES => Names::QueueFlags.spell_flags(pair[1]),
            CL_SAMPLER_ADDRESSING_MODE | CL_SAMPLER_FILTER_MODE => constant(Names::Constant, pair[1]),
            _ => number(pair[1]),
        };
        format!("{}, {value}, ", constant(Names::Constant, pair[0]))
    };
    format!("(const {c_type}[]){{{}0}}", items.chunks_exact(2).map(pair).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(string(b"\"); ??/\n\xff1"), r#""\"); \?\?/\012\3771""#);
        assert_eq!(comment("a */ b /*/ ??/\n\\"), "a * / b / * / __/__");
    }
}
