//! Tells whether a program has variables that last from launch to launch. No call can read them.

use cltrace_proto::state::Program;

/// `driver_knows_of_some` is not enough by itself: PoCL never does, and others count constants too.
pub fn may_have(program: &Program, driver_knows_of_some: impl FnOnce() -> bool) -> bool {
    if program.source.is_empty() {
        return driver_knows_of_some();
    }
    let options = program.build.as_ref().map(|build| String::from_utf8_lossy(&build.options)).unwrap_or_default();
    let is_allowed_some = options.contains("CL2.") || options.contains("CL3.");
    is_allowed_some && (declares_one(&String::from_utf8_lossy(&program.source)) || driver_knows_of_some())
}

/// What is declared `global`, and is neither a pointer nor a parameter, can only be such a variable.
fn declares_one(source: &str) -> bool {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    for line in source.lines().filter(|line| !line.trim_start().starts_with('*')) {
        let code = line.split("//").next().and_then(|code| code.split("/*").next()).unwrap_or_default();
        for (at, word) in code.match_indices("global ") {
            let before = &code[..at];
            let is_qualifier = !before.strip_suffix("__").unwrap_or(before).ends_with(is_in_name);
            let next_mark = code[at + word.len()..].chars().find(|&letter| "*,()=;".contains(letter));
            if is_qualifier && matches!(next_mark, Some('=' | ';')) && !before.contains("typedef") {
                return true;
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_told_from_pointers_parameters_and_comments() {
        for source in ["global uint count = 1;", "void f() { static __global int seen[4]; }"] {
            assert!(declares_one(source), "{source}");
        }
        for source in
            ["void f(global int *a, global int b[]) { global int *c = a; }", "int is_global = 1; // global sum;"]
        {
            assert!(!declares_one(source), "{source}");
        }
    }
}
