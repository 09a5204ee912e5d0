//! Gives a kernel's `local` pointers arrays of its own, for a tester that passes them only the size of a handle.

use cltrace_proto::cl::CL_KERNEL_ARG_ADDRESS_LOCAL;
use cltrace_proto::state::Kernel;

use crate::source::{functions, words};

/// That of `long16`, the largest type.
const ALIGNMENT: u64 = 128;

/// The source with those arrays. The error says what stands in the way.
pub fn declared_in(source: &[u8], kernel: &Kernel) -> Result<Vec<u8>, String> {
    let mut pointers = Vec::new();
    for (index, argument) in kernel.set_arguments() {
        if let Some(parameter) = kernel.parameter(index)
            && parameter.address_qualifier == CL_KERNEL_ARG_ADDRESS_LOCAL
        {
            pointers.push((parameter.name.as_str(), argument.size));
        }
    }
    if pointers.is_empty() {
        return Ok(source.into());
    }
    with_arrays(&String::from_utf8_lossy(source), &kernel.name, &pointers).map(String::into_bytes)
}

/// Each pointer comes with its size in bytes.
fn with_arrays(source: &str, kernel: &str, pointers: &[(&str, u64)]) -> Result<String, String> {
    let hidden = || "the local memory of a kernel that macros make; `cltrace reduce` expands them".to_owned();
    let mut text = source.to_owned();
    // There may be one under each branch of an `#if`.
    for function in functions(source).iter().rev().filter(|function| function.name == kernel) {
        let tokens = words::tokens(&source[function.range.clone()]);
        let body = tokens.iter().position(|(_, token)| *token == "{").ok_or_else(hidden)?;
        let head: Vec<&str> = tokens[..body].iter().map(|(_, token)| *token).collect();
        let mut lines =
            String::from("\n    /* The program passes this local memory as arguments, which the tester cannot. */");
        for (index, (name, size)) in pointers.iter().enumerate() {
            let place = head.iter().rposition(|token| token == name).ok_or_else(hidden)?;
            if head[..place]
                .iter()
                .rev()
                .take_while(|token| !["*", ",", "("].contains(token))
                .any(|token| *token == "const")
                && head.get(place + 1) != Some(&"[")
            {
                return Err(format!("the local memory of `{name}`, a pointer that is itself const"));
            }
            lines +=
                &format!("\n    __local uchar local_memory_{index}[{size}] __attribute__((aligned({ALIGNMENT})));");
            lines += &format!("\n    {name} = (__local void *)local_memory_{index};");
        }
        text.insert_str(function.range.start + tokens[body].0 + 1, &lines);
    }
    if text.len() == source.len() { Err(hidden()) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pointer_that_can_be_assigned_gets_an_array() {
        let with = |parameter| with_arrays(&format!("kernel void k({parameter}) {{ }}"), "k", &[("tile", 256)]);
        assert!(with("const local int *restrict tile").unwrap().contains("local_memory_0[256]"));
        assert!(with("local int *const restrict tile").unwrap_err().contains("itself const"));
        assert!(with("PARAMETERS").unwrap_err().contains("macros"));
    }
}
