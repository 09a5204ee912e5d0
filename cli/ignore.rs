//! Checks the value of `--ignore`, so that a misspelt kind is not taken in silence.

use anyhow::{Result, bail, ensure};
use cltrace_analyze::Finding;

const MAX_SUGGESTIONS: usize = 3;

/// On a scale from 0, nothing in common, to 1, the same.
const MIN_SIMILARITY: f64 = 0.4;

/// `KIND` or `KIND:KERNEL`.
pub fn parse(pattern: &str) -> Result<String> {
    let kind = match pattern.split_once(':') {
        Some((kind, kernel)) => {
            ensure!(!kernel.is_empty(), "a kernel's name must follow the colon");
            kind
        }
        None => pattern,
    };
    if Finding::KINDS.contains(&kind) {
        return Ok(pattern.to_owned());
    }
    let near = near_kinds(&kind.to_lowercase().replace('_', "-"));
    if near.is_empty() {
        bail!("no finding is of this kind; a kind is the word in brackets, as in error[data-differs]");
    }
    bail!("no finding is of this kind; did you mean {}?", near.join(" or "))
}

/// The nearest first.
fn near_kinds(word: &str) -> Vec<&'static str> {
    let similarity = |kind: &str| strsim::sorensen_dice(word, kind);
    let mut near = Finding::KINDS.to_vec();
    near.retain(|kind| similarity(kind) >= MIN_SIMILARITY || kind.split('-').any(|part| part == word));
    near.sort_by(|a, b| similarity(b).total_cmp(&similarity(a)));
    near.truncate(MAX_SUGGESTIONS);
    near
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_in_the_manual_is_taken() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/findings.md")).unwrap();
        let rows: Vec<&str> = manual.lines().filter_map(|line| line.strip_prefix("| `")).collect();
        assert!(rows.len() > 100);
        for row in rows {
            let kind = row.split('`').next().unwrap();
            assert!(parse(kind).is_ok(), "add `{kind}` to finding/kinds.rs");
            assert!(parse(&format!("{kind}:blur")).is_ok());
        }
    }

    #[test]
    fn a_wrong_kind_is_refused_with_the_near_ones() {
        let error = |pattern| parse(pattern).unwrap_err().to_string();
        assert!(error("data_differ:blur").contains("did you mean data-differs"));
        assert!(error("race").contains("data-race"));
        assert!(error("xyzzy").contains("the word in brackets"));
        assert!(error("leak:").contains("a kernel's name"));
    }
}
