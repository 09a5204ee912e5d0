//! Edits each kernel so that it starts by filling its local memory, with one pattern and then another.
//! Results that change were computed from local memory that the kernel had not written.

use cltrace_proto::cl::CL_KERNEL_ARG_ADDRESS_LOCAL;
use cltrace_proto::schema::{EditedSource, Settings};
use cltrace_proto::{Id, options};

use super::case::Case;
use super::effect::{Effect, PATTERN};
use super::outline::{Launch, Source};
use super::{oclgrind, words};
use crate::{Finding, Result, source};

pub const HINT: &str =
    "local memory starts undefined in each work-group: clear it, then pass a barrier, before it is read";

const MAX_QUALIFIERS: usize = 64;

pub fn is_used(launch: &Launch) -> bool {
    words::mentions(&launch.text, |word| matches!(word, "local" | "__local"))
}

pub fn vary(case: &mut Case) -> Result<()> {
    let [zero, pattern] = [0, PATTERN].map(|pattern| edits(case, pattern));
    if zero.is_empty() {
        case.is_initialised = case.one_of_each_kernel(is_used).next().is_none();
        return Ok(());
    }
    // The simulator compiles quickest, and is not the driver under suspicion.
    let (device, base) = oclgrind::quick_stand_in(case).unwrap_or_else(|| (case.device, case.baseline()));
    case.lab.begin("local memory filled with two patterns", &[device]);
    let settings = [zero, pattern].map(|sources| Settings { sources, ..base.clone() });
    let effect = case.effect(device, settings.each_ref(), &[])?;
    case.lab.end(effect.outcome());
    case.is_initialised = matches!(effect, Effect::Nothing);
    let Effect::Changes { launch, evidence } = effect else { return Ok(()) };
    let source = oclgrind::uninitialised_use(case, launch)?.and_then(|(_, source)| source);
    let finding = launch.finding("uninitialised-local-memory", "certain", "reads local memory that it has not written");
    case.solve(Finding {
        source,
        ..finding.detail(format!("what local memory starts with changes {evidence}")).hint(HINT)
    });
    Ok(())
}

fn edits(case: &Case, pattern: u8) -> Vec<EditedSource> {
    let mut edits = Vec::new();
    for (&program, source) in &case.outline.sources {
        let qualifiers = qualifiers(source);
        for (file, text) in &source.files {
            let mut insertions = Vec::new();
            for function in source::functions(text) {
                let (Some(body), Some(arguments)) =
                    (text.get(function.range.clone()), local_arguments(case, program, &function.name))
                else {
                    continue;
                };
                let places = fills(body, &qualifiers, &arguments, pattern).into_iter();
                insertions.extend(places.map(|(at, code)| (function.range.start + at, code)));
            }
            if !insertions.is_empty() {
                let mut text = text.clone();
                insertions.iter().rev().for_each(|(at, code)| text.insert_str(*at, code));
                edits.push(EditedSource { program: program.0, file: file.clone(), text: text.into() });
            }
        }
    }
    edits
}

/// `local`, and the macros that stand for it in code that is shared with CUDA.
fn qualifiers(source: &Source) -> Vec<String> {
    let text = source.text();
    let mut known = vec!["local".to_owned(), "__local".to_owned()];
    let given = options::definitions(&source.options).into_iter();
    let given = given.map(|(name, value)| String::from_utf8_lossy(&[name, value].join(&b' ')).into_owned());
    let defined =
        text.lines().filter_map(|line| Some(line.trim().strip_prefix('#')?.trim().strip_prefix("define")?.into()));
    for definition in given.chain(defined) {
        if let [(_, name), (_, first), ..] = words::tokens(&definition)[..]
            && known.len() < MAX_QUALIFIERS
            && known.iter().any(|word| word == first)
        {
            known.push(name.into());
        }
    }
    known
}

/// The names of a kernel's local arguments, each with the least size that it is launched with. `None`
/// where it is not launched.
fn local_arguments(case: &Case, program: Id, name: &str) -> Option<Vec<(String, u64)>> {
    let kernels =
        || case.launches().iter().map(|launch| &launch.kernel).filter(|k| k.program == program && k.name == name);
    let parameters = kernels().next()?.info.parameters.iter().enumerate();
    let local = parameters.filter(|(_, parameter)| parameter.address_qualifier == CL_KERNEL_ARG_ADDRESS_LOCAL);
    let least = |index: usize| kernels().filter_map(|kernel| Some(kernel.arguments.get(index)?.as_ref()?.size)).min();
    Some(local.filter_map(|(index, parameter)| Some((parameter.name.clone(), least(index)?))).collect())
}

/// Where to insert what, in order. Nothing adds a line, so line numbers stay.
fn fills(kernel: &str, qualifiers: &[String], arguments: &[(String, u64)], pattern: u8) -> Vec<(usize, String)> {
    let fill = |regions: Vec<(String, String)>| {
        let each = |(start, size)| {
            format!(
                "for (uint cltrace_i = 0; cltrace_i < {size}; cltrace_i++) ((__local uchar *){start})[cltrace_i] = {pattern}; "
            )
        };
        let loops: String = regions.into_iter().map(each).collect();
        format!(
            " if (!(get_local_id(0) | get_local_id(1) | get_local_id(2))) {{ {loops}}} barrier(CLK_LOCAL_MEM_FENCE);"
        )
    };
    let tokens = words::tokens(kernel);
    let Some(open) = tokens.iter().position(|token| token.1 == "{") else { return Vec::new() };
    let mut fills = Vec::new();
    if !arguments.is_empty() {
        fills.push((
            tokens[open].0 + 1,
            fill(arguments.iter().map(|(name, size)| (name.clone(), size.to_string())).collect()),
        ));
    }
    // After a return, not every work-item would reach the barrier, unless the kernel itself counts on that.
    let last_barrier = tokens.iter().rposition(|token| token.1.to_lowercase().ends_with("barrier")).unwrap_or(0);
    for (index, _) in tokens
        .iter()
        .enumerate()
        .skip(open)
        .take_while(|(index, token)| token.1 != "return" || *index < last_barrier)
        .filter(|(_, token)| qualifiers.iter().any(|word| word == token.1))
    {
        let Some(length) = tokens[index..].iter().position(|token| token.1 == ";") else { break };
        let names = declared(&tokens[index..=index + length]);
        if !names.is_empty() && tokens[index - 1].1 != "(" {
            fills.push((
                tokens[index + length].0 + 1,
                fill(names.iter().map(|name| (format!("&{name}"), format!("sizeof({name})"))).collect()),
            ));
        }
    }
    fills
}

/// The variables of a declaration in local memory; none where it declares pointers to there.
fn declared<'a>(statement: &[(usize, &'a str)]) -> Vec<&'a str> {
    let mut names = Vec::new();
    let mut depth = 0i64;
    for pair in statement.windows(2) {
        let token = pair[0].1;
        let next = pair[1].1;
        depth += i64::from(matches!(token, "[" | "(")) - i64::from(matches!(token, "]" | ")"));
        if depth < 0 || (depth == 0 && matches!(token, "*" | "=" | "{")) || (token == "(" && next == "*") {
            return Vec::new();
        }
        if depth == 0 && !matches!(token, "]" | ")") && matches!(next, "[" | "," | ";" | "__attribute__") {
            names.push(token);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_and_pointers_are_not() {
        let kernel = "kernel void k(local int *p) { local float a[2 * N][4], b; local int *q = (local int *)a; }";
        let fills = fills(kernel, &["local".into()], &[("p".into(), 64)], 1);
        assert_eq!(fills.len(), 2);
        assert!(fills[0].1.contains("< 64") && kernel[..fills[0].0].ends_with('{'));
        assert!(fills[1].1.contains("sizeof(a)") && fills[1].1.contains("sizeof(b)"));
    }
}
