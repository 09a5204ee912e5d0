//! Replaces paths, and the names of the user and the host, in any text.

use cltrace_proto::file::Trace;
use cltrace_proto::{Call, Message};
use rustc_hash::FxHashMap;

use super::paths;

/// Who runs cltrace, and where.
#[derive(Clone, Default)]
pub struct Identity {
    pub users: Vec<String>,
    pub hosts: Vec<String>,
}

/// Names that point to nobody, and names that OpenCL C needs.
const NO_NAMES: &str = "root user admin localhost host home public shared default max min dot mix sin cos tan abs all \
    any int char long half float double kernel global local constant private image sampler select step sign round main";

/// A shorter name counts only as a whole word.
const DISTINCT_LENGTH: usize = 7;

pub struct Scrubber {
    /// In lower case, the longest first, each with what takes its place.
    names: Vec<(Vec<u8>, &'static str)>,
    /// Paths keep apart, since a header's name must still match its `#include`.
    paths: FxHashMap<Vec<u8>, usize>,
}

/// All the text of a call, and more. Good for a search, not for an edit.
pub fn text_of(call: &Call) -> Vec<u8> {
    let values =
        call.arguments.iter().flat_map(|value| value.strings().iter().map(Vec::as_slice).chain([value.bytes()]));
    let facts = call.facts().encode_to_vec();
    values.chain([&facts[..]]).collect::<Vec<_>>().join(&b'\n')
}

/// The names that follow `home` or `Users` in the text's paths.
fn owners_of_home_folders(text: &[u8]) -> Vec<Vec<u8>> {
    let parts: Vec<_> = text.split(|byte| b"/\\".contains(byte)).collect();
    let mut owners = Vec::new();
    for pair in parts.windows(2) {
        if let [b"home" | b"Users", next] = pair {
            let name = next.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte));
            owners.push(name.copied().collect());
        }
    }
    owners
}

impl Scrubber {
    /// The trace may come from another machine: its home folders name further users.
    pub fn new(identity: &Identity, trace: &Trace) -> Self {
        let mut users: Vec<_> = identity.users.iter().map(|name| name.clone().into_bytes()).collect();
        for call in trace.calls() {
            users.extend(owners_of_home_folders(&text_of(&call)));
        }
        for variable in &trace.header().environment {
            users.extend(owners_of_home_folders(variable));
        }
        let mut names: Vec<_> = users.into_iter().map(|user| (user, "someone")).collect();
        for host in &identity.hosts {
            let without_domain = host.split('.').next().unwrap_or_default();
            names.push((host.as_str().into(), "somewhere"));
            names.push((without_domain.into(), "somewhere"));
        }
        Self::of(names.into_iter())
    }

    fn of(names: impl Iterator<Item = (Vec<u8>, &'static str)>) -> Self {
        let mut names: Vec<_> = names.map(|(name, other)| (name.to_ascii_lowercase(), other)).collect();
        names.retain(|(name, _)| name.len() >= 3 && !NO_NAMES.split_whitespace().any(|word| word.as_bytes() == name));
        names.sort_by(|a, b| (b.0.len(), b).cmp(&(a.0.len(), a)));
        names.dedup();
        Self { names, paths: FxHashMap::default() }
    }

    pub fn text(&mut self, text: &[u8]) -> Vec<u8> {
        self.scrub(text, false)
    }

    pub fn code(&mut self, text: &[u8]) -> Vec<u8> {
        self.scrub(text, true)
    }

    pub fn string(&mut self, text: &mut String) {
        *text = String::from_utf8_lossy(&self.text(text.as_bytes())).into();
    }

    fn scrub(&mut self, text: &[u8], is_code: bool) -> Vec<u8> {
        let mut clean = Vec::with_capacity(text.len());
        let mut from = 0;
        for path in paths::find(text, is_code) {
            self.copy_without_names(&text[from..path.start], &mut clean);
            let next = self.paths.len() + 1;
            let number = self.paths.entry(text[path.clone()].into()).or_insert(next);
            clean.extend(format!("path{number}").bytes());
            from = path.end;
        }
        self.copy_without_names(&text[from..], &mut clean);
        clean
    }

    fn copy_without_names(&self, text: &[u8], clean: &mut Vec<u8>) {
        let is_edge = |index: usize| !text.get(index).is_some_and(u8::is_ascii_alphanumeric);
        let mut at = 0;
        while at < text.len() {
            let is_here = |name: &[u8]| {
                text.get(at..at + name.len()).is_some_and(|part| part.eq_ignore_ascii_case(name))
                    && (name.len() >= DISTINCT_LENGTH || (is_edge(at.wrapping_sub(1)) && is_edge(at + name.len())))
            };
            let (length, replacement) = match self.names.iter().find(|(name, _)| is_here(name)) {
                Some((name, other)) => (name.len(), other.as_bytes()),
                None => (1, &text[at..=at]),
            };
            clean.extend_from_slice(replacement);
            at += length;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubber() -> Scrubber {
        Scrubber::of(
            [("ada", "someone"), ("max", "someone"), ("Build-Box7", "somewhere")]
                .map(|(a, b)| (a.into(), b))
                .into_iter(),
        )
    }

    #[test]
    fn paths_and_names_go_from_options_and_logs() {
        let text = br#"-I/srv/x/inc -DP="/a/My Files/b.h" C:\Users\ada\k.cl:3: Ada@build-box7 adapts 1/2/3 /srv/x/inc"#;
        assert_eq!(scrubber().text(text), br#"-Ipath1 -DP="path2" path3:3: someone@somewhere adapts 1/2/3 path1"#);
    }

    #[test]
    fn code_keeps_its_divisions_and_built_in_functions() {
        let code = b"x = max(a /b/c, ada_k); // see /srv/doc\n/* in\n /srv/y */ y = a /b/c;";
        assert_eq!(scrubber().code(code), b"x = max(a /b/c, someone_k); // see path1\n/* in\n path2 */ y = a /b/c;");
    }
}
