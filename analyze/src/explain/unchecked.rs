//! What a kernel may do wrong that no check here can see. These are guesses from its text: they only ever
//! keep a driver from being blamed.

use crate::source::words;
use crate::trace::outline::Launch;

/// An array of this many elements, times the size of a work-group, can fill the stack of a driver's thread.
const LARGE_ARRAY: u64 = 256;

fn tokens(launch: &Launch) -> Vec<&str> {
    words::tokens(&launch.text).into_iter().map(|(_, token)| token).collect()
}

/// Whether it may loop until another work-item has done something. OpenCL does not promise that the other one runs.
pub fn may_spin(launch: &Launch) -> bool {
    has_open_loop_on_shared_value(&tokens(launch))
}

fn has_open_loop_on_shared_value(tokens: &[&str]) -> bool {
    let is_shared = |token: &&str| token.starts_with("atom") || *token == "volatile";
    let has_open_loop =
        tokens.contains(&"while") || tokens.contains(&"goto") || tokens.windows(2).any(|pair| pair == [";", ";"]);
    has_open_loop && tokens.iter().any(is_shared)
}

/// Whether it casts a pointer, and so may break C's rule on aliasing.
pub fn casts_pointers(launch: &Launch) -> bool {
    tokens(launch).windows(2).any(|pair| pair == ["*", ")"])
}

pub fn has_large_private_array(launch: &Launch) -> bool {
    declares_large_private_array(&tokens(launch))
}

fn declares_large_private_array(tokens: &[&str]) -> bool {
    let is_elsewhere = |token: &&str| matches!(token.trim_start_matches('_'), "local" | "constant");
    let is_large = |three: &[&str]| three[0] == "[" && three[1].parse::<u64>().is_ok_and(|count| count >= LARGE_ARRAY);
    let mut statements = tokens.split(|&token| matches!(token, ";" | "{"));
    statements.any(|statement| !statement.iter().any(is_elsewhere) && statement.windows(2).any(is_large))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Vec<&str> {
        words::tokens(text).into_iter().map(|(_, token)| token).collect()
    }

    #[test]
    fn a_counted_loop_with_an_atomic_does_not_spin() {
        assert!(has_open_loop_on_shared_value(&split("while (atomic_cmpxchg(lock, 0, 1) != 0) ;")));
        assert!(has_open_loop_on_shared_value(&split("for (;;) if (atomic_add(flag, 0)) break;")));
        assert!(!has_open_loop_on_shared_value(&split("for (int i = 0; i < n; i++) atomic_inc(bins + i);")));
        assert!(!has_open_loop_on_shared_value(&split("while (n > 1) n /= 2;")));
    }

    #[test]
    fn local_memory_is_not_on_the_stack() {
        assert!(declares_large_private_array(&split("{ int table[4096], i; }")));
        assert!(!declares_large_private_array(&split("{ __local int shared[1024]; int few[4]; }")));
    }
}
