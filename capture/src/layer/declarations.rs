//! The two things that capture must know of a source, and that a driver may not tell.
//!
//! The front end is too large to run inside a program, so only declarations that are written out are seen.

use cltrace_proto::Id;
use cltrace_proto::state::{Kernel, Program, State};
use rustc_hash::FxHashMap;

/// Whether a program may have variables that last from launch to launch. No call can read those.
///
/// `driver_knows_of_some` is not enough by itself: PoCL never does, and others count constants too.
pub fn may_have_variables(program: &Program, driver_knows_of_some: impl FnOnce() -> bool) -> bool {
    if program.source.is_empty() {
        return driver_knows_of_some();
    }
    let options = program.build.as_ref().map(|build| String::from_utf8_lossy(&build.options)).unwrap_or_default();
    let is_allowed_some = options.contains("CL2.") || options.contains("CL3.");
    is_allowed_some && (declares_variable(&without_comments(&program.source)) || driver_knows_of_some())
}

/// Which parameters of kernels point to constants, by program and name. PoCL tells that only with a build option.
#[derive(Default)]
pub struct ConstParameters(FxHashMap<(Id, String), Vec<bool>>);

impl ConstParameters {
    /// By index. It is empty where the source does not show the parameters.
    pub fn of(&mut self, state: &State, kernel: &Kernel) -> &[bool] {
        let Some(program) = state.program(kernel.program) else { return &[] };
        self.0.entry((kernel.program, kernel.name.clone())).or_insert_with(|| {
            let count = kernel.info.parameter_count as usize;
            const_parameters(&without_comments(&program.source), &kernel.name, count)
        })
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn without_comments(source: &[u8]) -> String {
    let source = String::from_utf8_lossy(source);
    let mut rest = &source[..];
    let mut code = String::new();
    while let Some((before, after)) = rest.split_once('/') {
        code.push_str(before);
        rest = if let Some(comment) = after.strip_prefix('*') {
            code.push(' ');
            comment.split_once("*/").map_or("", |(_, rest)| rest)
        } else if after.starts_with('/') {
            after.find('\n').map_or("", |end| &after[end..])
        } else {
            code.push('/');
            after
        };
    }
    code + rest
}

/// What is declared `global`, and is neither a pointer nor a parameter, can only be such a variable.
fn declares_variable(code: &str) -> bool {
    for line in code.lines() {
        for (at, word) in line.match_indices("global ") {
            let before = &line[..at];
            let is_qualifier = !before.strip_suffix("__").unwrap_or(before).ends_with(is_in_name);
            let next_mark = line[at + word.len()..].chars().find(|&letter| "*,()=;".contains(letter));
            if is_qualifier && matches!(next_mark, Some('=' | ';')) && !before.contains("typedef") {
                return true;
            }
        }
    }
    false
}

/// A parameter counts only where every declaration of the kernel agrees, since `#if` may choose among them.
fn const_parameters(code: &str, kernel: &str, count: usize) -> Vec<bool> {
    let mut agreed: Option<Vec<bool>> = None;
    for (at, _) in code.match_indices(kernel) {
        let is_whole_name = !code[..at].ends_with(is_in_name);
        let Some(rest) = code[at + kernel.len()..].trim_start().strip_prefix('(').filter(|_| is_whole_name) else {
            continue;
        };
        let list = rest.split(')').next().unwrap_or_default();
        let these: Vec<bool> = list.split(',').map(points_to_const).collect();
        if list.contains(['#', '(']) || these.len() != count {
            return Vec::new();
        }
        for (so_far, here) in agreed.get_or_insert_with(|| vec![true; count]).iter_mut().zip(these) {
            *so_far &= here;
        }
    }
    agreed.unwrap_or_default()
}

fn points_to_const(parameter: &str) -> bool {
    let Some((pointee, rest)) = parameter.split_once('*') else { return false };
    let mut words = pointee.split(|letter| !is_in_name(letter));
    !rest.contains('*') && words.any(|word| matches!(word, "const" | "constant" | "__constant"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_told_from_pointers_parameters_and_comments() {
        let declares = |source: &str| declares_variable(&without_comments(source.as_bytes()));
        assert!(declares("global uint count = 4 / 2;"));
        assert!(declares("void f() { static __global int seen[4]; }"));
        assert!(!declares("void f(global int *a, global int b[]) { global int *c = a; }"));
        assert!(!declares("int is_global = 1; // global sum;\n/* a\n global sum; */"));
    }

    #[test]
    fn a_parameter_is_const_only_where_the_source_leaves_no_doubt() {
        let of = |source: &str| const_parameters(&without_comments(source.as_bytes()), "k", 2);
        assert_eq!(of("void ask(int *a); void k (global const int *a, /* const */ global int *b)"), [true, false]);
        assert_eq!(of("void k(global int *const a, __constant int *restrict b)"), [false, true]);
        assert_eq!(of("void k(const Pointer a, global const int *global *b)"), [false, false]);
        let two = "#if A\nvoid k(const int *a, const int *b)\n#else\nvoid k(int *a, const int *b)\n#endif";
        assert_eq!(of(two), [false, true]);
        assert!(of("void k(const int *a, PAIR(b))").is_empty());
        assert!(of("void k(BOTH)").is_empty());
    }
}
