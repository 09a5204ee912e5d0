//! What a kernel may do wrong that no check here can see. These are guesses from its text: they only ever
//! keep a driver from being blamed.

use crate::source::words::split;
use crate::trace::outline::Launch;

/// Whether it may loop until another work-item has done something. OpenCL does not promise that the other one runs.
pub fn may_spin(launch: &Launch) -> bool {
    has_open_loop_on_shared_value(&split(&launch.text))
}

fn has_open_loop_on_shared_value(tokens: &[&str]) -> bool {
    let is_shared = |token: &&str| token.starts_with("atom") || *token == "volatile";
    let has_open_loop =
        tokens.contains(&"while") || tokens.contains(&"goto") || tokens.windows(2).any(|pair| pair == [";", ";"]);
    has_open_loop && tokens.iter().any(is_shared)
}

/// Functions whose last digits the specification leaves to the driver. A comparison, or a conversion to an
/// integer, can make any difference of that.
const INEXACT_FUNCTIONS: &str = "acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi cbrt cos cosh \
    cospi cross degrees distance dot erf erfc exp exp10 exp2 expm1 hypot length lgamma lgamma_r log log10 log1p log2 \
    mad mix normalize pow pown powr radians rootn rsqrt sin sincos sinh sinpi smoothstep sqrt tan tanh tanpi tgamma";
const INEXACT_PREFIXES: [&str; 3] = ["native_", "half_", "fast_"];

/// Functions of floats whose result is open for some arguments: NaNs, infinities, zeros of both signs.
const PARTIAL_FUNCTIONS: &str = "fmax fmin ilogb max maxmag min minmag nan remquo step";

/// What the kernel does whose result the specification does not fix for all arguments. It goes on from "the kernel".
pub fn open_result(launch: &Launch) -> Option<String> {
    open_result_in(&split(&launch.text))
}

fn open_result_in(tokens: &[&str]) -> Option<String> {
    let called = || tokens.windows(2).filter(|pair| pair[1] == "(").map(|pair| pair[0]);
    let is_among = |name: &str, list: &str| list.split_whitespace().any(|listed| listed == name);
    let is_inexact =
        |name: &&str| is_among(name, INEXACT_FUNCTIONS) || INEXACT_PREFIXES.iter().any(|start| name.starts_with(start));
    if called().any(|name| name == "clamp") {
        return Some("calls clamp, whose result is undefined if its limits cross".into());
    }
    if !has_floats(tokens) {
        return None;
    }
    if let Some(name) = called().find(|name| is_among(name, PARTIAL_FUNCTIONS)) {
        return Some(format!("calls {name}, whose result is not fixed for all floats"));
    }
    if let Some(name) = called().find(is_inexact) {
        return Some(format!("calls {name}, whose last digits may differ and turn a comparison"));
    }
    if tokens.contains(&"/") || tokens.contains(&"/=") {
        return Some("may divide floats, whose last digits may differ and turn a comparison".into());
    }
    None
}

pub fn uses_floats(launch: &Launch) -> bool {
    has_floats(&split(&launch.text))
}

fn has_floats(tokens: &[&str]) -> bool {
    let is_float_type = |token: &str| ["float", "double", "half", "imagef"].iter().any(|name| token.contains(name));
    let is_float_number = |token: &str| token.contains('.') && token.contains(|c: char| c.is_ascii_digit());
    tokens.iter().any(|token| is_float_type(token) || is_float_number(token))
}

/// Whether it casts a pointer, and so may break C's rule on aliasing.
pub fn casts_pointers(launch: &Launch) -> bool {
    split(&launch.text).windows(2).any(|pair| pair == ["*", ")"])
}

/// A driver may keep the private arrays of a whole work-group on one thread's stack.
pub fn has_private_array(launch: &Launch) -> bool {
    declares_private_array(&split(&launch.text))
}

fn declares_private_array(tokens: &[&str]) -> bool {
    let is_elsewhere = |token: &&str| matches!(token.trim_start_matches('_'), "local" | "constant");
    let is_name = |token: &str| {
        token.starts_with(|c: char| c.is_alphabetic() || c == '_') && !matches!(token, "return" | "else" | "do")
    };
    // A type, a name and a bracket; or a later name in a declaration's list.
    let declares_array = |statement: &[&str]| {
        let is_declaration = statement.len() > 2 && is_name(statement[0]) && is_name(statement[1]);
        let declarator =
            |three: &[&str]| (is_name(three[0]) || three[0] == ",") && is_name(three[1]) && three[2] == "[";
        is_declaration && statement.windows(3).any(declarator)
    };
    let mut statements = tokens.split(|&token| matches!(token, ";" | "{" | "}"));
    statements.any(|statement| !statement.iter().any(is_elsewhere) && declares_array(statement))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counted_loop_with_an_atomic_does_not_spin() {
        assert!(has_open_loop_on_shared_value(&split("while (atomic_cmpxchg(lock, 0, 1) != 0) ;")));
        assert!(has_open_loop_on_shared_value(&split("for (;;) if (atomic_add(flag, 0)) break;")));
        assert!(!has_open_loop_on_shared_value(&split("for (int i = 0; i < n; i++) atomic_inc(bins + i);")));
        assert!(!has_open_loop_on_shared_value(&split("while (n > 1) n /= 2;")));
    }

    #[test]
    fn only_exact_arithmetic_has_one_right_result() {
        assert!(open_result_in(&split("out[i] = exp(log(x + 1.0f)) >= x;")).unwrap().contains("calls exp"));
        assert!(open_result_in(&split("out[i] = clamp(n, a, b);")).is_some());
        assert!(open_result_in(&split("float x = max(a, b);")).is_some());
        assert_eq!(open_result_in(&split("int n = max(a, b) / 2;")), None);
        assert_eq!(open_result_in(&split("float x = fma(a, b, c) + floor(d);")), None);
    }

    #[test]
    fn local_memory_is_not_on_the_stack() {
        assert!(declares_private_array(&split("{ int table[4096], i; }")));
        assert!(!declares_private_array(&split("{ __local int shared[1024]; int x = v[300]; v[300] = 1; }")));
    }
}
