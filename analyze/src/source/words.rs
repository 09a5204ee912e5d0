//! Looks for words in OpenCL C, and joins words for messages.

/// The tokens of a source with their offsets.
pub fn tokens(text: &str) -> Vec<(usize, &str)> {
    let slice = |start: usize, length: usize| Some((start, text.get(start..start + length)?));
    crate::source::tokenize(text.as_bytes(), 0)
        .filter_map(|token| slice(token.offset as usize, token.text.len()))
        .collect()
}

/// The distinct tokens that `wanted` accepts, in order.
pub fn matching(text: &str, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let mut seen = rustc_hash::FxHashSet::default();
    let found = tokens(text).into_iter().filter(|(_, token)| wanted(token) && seen.insert(*token));
    found.map(|(_, token)| token.into()).collect()
}

pub fn mentions(text: &str, wanted: impl Fn(&str) -> bool) -> bool {
    tokens(text).into_iter().any(|(_, token)| wanted(token))
}

pub fn is_vector_of_three(word: &str) -> bool {
    let element = word.strip_suffix('3').map(|element| element.trim_start_matches('u'));
    matches!(element, Some("char" | "short" | "int" | "long" | "half" | "float" | "double"))
}

/// `a, b and c`.
pub fn list(mut items: Vec<String>) -> String {
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_strings_hold_no_words() {
        let text = "a /* native_sin */ \"native_cos\" é // native_tan\n native_exp(native_exp) /* open";
        assert_eq!(matching(text, |word| word.starts_with("native_")), ["native_exp"]);
    }
}
