//! What the passes share that add code to a source.

use super::tree::{Function, Qualified, Space, Tree};

/// OpenCL C that [`address`] needs.
pub const ADDRESSES: &str = include_str!("addresses.cl");

/// A pointer's value as a number.
pub fn address(pointer: &str, pointee: &Qualified) -> String {
    if pointee.space == Some(Space::Constant) {
        format!("(ulong)(size_t)({pointer})")
    } else {
        format!("CLT_ADDRESS({pointer})")
    }
}

pub fn is_loop_hint(directive: &str) -> bool {
    ["#pragma unroll", "#pragma nounroll", "#pragma clang loop"].iter().any(|start| directive.starts_with(start))
}

/// The directives before a token. With added code, a loop is too large to be unrolled.
pub fn directives(tree: &Tree, token: usize) -> String {
    let kept = tree.directives_before(token..token + 1).filter(|directive| !is_loop_hint(directive));
    kept.map(|directive| format!("\n{directive}\n")).collect()
}

/// A kernel that another calls is written as a plain function, under this name.
pub fn name_when_called(kernel: &str) -> String {
    format!("clt_kernel_{kernel}")
}

pub fn own_parameters(tree: &Tree, function: &Function) -> Option<String> {
    if function.parameters.is_empty() { None } else { Some(tree.print(function.parameter_list.clone())) }
}

/// A function's head from its first parameter on, with these parameters in place of its own.
pub fn rest_of_head(tree: &Tree, function: &Function, parameters: &[String]) -> String {
    let end = function.body.as_ref().map_or(function.span.end - 1, |body| body.span.start);
    format!("{} {}", parameters.join(", "), tree.print(function.parameter_list.end..end))
}

/// The head of a function that others call, with these parameters. `is_linked` says that its program has other units.
pub fn head_when_called(tree: &Tree, function: &Function, parameters: &[String], is_linked: bool) -> String {
    let mut words: Vec<&str> = Vec::new();
    for token in &tree.tokens[function.span.start..function.parameter_list.start] {
        words.push(&token.text);
    }
    // A larger function may no longer be inlined, and a bare `inline` would then leave it undefined.
    let is_inline = |word: &&str| word.trim_matches('_') == "inline";
    let needs_static =
        is_linked && words.iter().any(is_inline) && !words.contains(&"static") && !words.contains(&"extern");
    words.retain(|word| !is_inline(word));
    let mut before = format!("{}{}", if needs_static { "static " } else { "" }, words.join(" "));
    if function.is_kernel {
        before = format!("static void {} (", name_when_called(&function.name));
    }
    let mut head = format!("{before} {}", rest_of_head(tree, function, parameters));
    // The added code has effects, which these attributes would let the compiler drop.
    for word in ["pure", "__pure__", "const", "__const__"] {
        head = head.replace(&format!("( ( {word} ) )"), "( ( ) )");
    }
    head
}
