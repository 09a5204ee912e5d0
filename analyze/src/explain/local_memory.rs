//! Edits each kernel so that it starts by filling its local memory, with one pattern and then another.
//! Results that change were computed from local memory that the kernel had not written.

use cltrace_proto::cl::CL_KERNEL_ARG_ADDRESS_LOCAL;
use cltrace_proto::options;
use cltrace_proto::schema::{EditedSource, Settings};

use super::case::Case;
use super::effect::{self, Effect, Variation};
use super::experiment::Verdict;
use super::private_memory;
use crate::lab::PATTERN;
use crate::source::{self, words};
use crate::trace::outline::{Launch, Source, SourceFile};
use crate::{Finding, Result};

pub const LOOKS_FOR: &str = "reads of uninitialised local memory";
pub const HINT: &str =
    "local memory starts undefined in each work-group: clear it, then pass a barrier, before it is read";

const MAX_QUALIFIERS: usize = 64;

pub fn is_used(launch: &Launch) -> bool {
    words::mentions(&launch.text, |word| matches!(word, "local" | "__local"))
}

pub fn vary(case: &Case) -> Result<Verdict> {
    let [zero, pattern] = [0, PATTERN].map(|pattern| Edits::of(case, pattern));
    let is_edited = |launch: &Launch| zero.kernels.iter().any(|edited| edited.is_of_same_kernel(launch));
    let nothing = match case.one_of_each_kernel(is_used).into_iter().find(|launch| !is_edited(launch)) {
        Some(launch) => Verdict::NotRun(format!("the local memory of `{}` could not be filled", launch.kernel.name)),
        None => case.lack_of_source().map_or(Verdict::RuledOut, Verdict::NotRun),
    };
    if zero.files.is_empty() {
        return Ok(nothing);
    }
    let (device, base) = case.quick_stand_in().unwrap_or_else(|| (case.device, case.baseline()));
    let settings = [zero, pattern].map(|edits| Settings { sources: edits.files, ..base.clone() });
    let name = "local memory filled with two patterns";
    let kind = "uninitialised-local-memory";
    match effect::of(case, &Variation { name, kind, device, settings, kept: &[] })? {
        Effect::Nothing => Ok(nothing),
        Effect::Unknown(reason) => Ok(Verdict::not_run(reason)),
        Effect::Changes { launch, evidence } => {
            let source = private_memory::uninitialised_use(case, launch)?.and_then(|(_, source)| source);
            let finding = launch
                .finding(kind, "certain", "reads local memory that it has not written")
                .detail(format!("what local memory starts with changes {evidence}"))
                .hint(HINT);
            Ok(Verdict::found(Finding { source, ..finding }))
        }
    }
}

#[derive(Default)]
struct Edits<'a> {
    files: Vec<EditedSource>,
    /// One launch of each kernel that they change.
    kernels: Vec<&'a Launch>,
}

impl<'a> Edits<'a> {
    fn of(case: &Case<'a>, pattern: u8) -> Self {
        let mut edits = Self::default();
        for (&program, source) in &case.outline.sources {
            let launches: Vec<_> = case.launches().iter().filter(|launch| launch.kernel.program == program).collect();
            let qualifiers = qualifiers(source);
            for file in source.files.iter().filter(|file| file.is_editable) {
                edits.add(file, &launches, &qualifiers, pattern);
            }
        }
        edits
    }

    fn add(&mut self, file: &SourceFile, launches: &[&'a Launch], qualifiers: &[String], pattern: u8) {
        // Two linked programs may share an input, which can be edited only once.
        if self.files.iter().any(|edit| edit.program == file.program.0 && edit.file == file.name) {
            return;
        }
        let mut insertions = Vec::new();
        for function in source::functions(&file.text) {
            let own: Vec<_> = launches.iter().copied().filter(|launch| launch.kernel.name == function.name).collect();
            let Some(&first) = own.first() else { continue };
            let Some(body) = file.text.get(function.range.clone()) else { continue };
            let fills = fills(body, qualifiers, &local_arguments(&own), pattern);
            if !fills.is_empty() {
                self.kernels.push(first);
            }
            insertions.extend(fills.into_iter().map(|(at, code)| (function.range.start + at, code)));
        }
        if insertions.is_empty() {
            return;
        }
        let mut text = file.text.clone();
        for (at, code) in insertions.iter().rev() {
            text.insert_str(*at, code);
        }
        self.files.push(EditedSource { program: file.program.0, file: file.name.clone(), text: text.into() });
    }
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

/// The names of a kernel's local arguments, each with the least size that these launches of it give.
fn local_arguments(launches: &[&Launch]) -> Vec<(String, u64)> {
    let mut arguments = Vec::new();
    let Some(first) = launches.first() else { return arguments };
    for (index, parameter) in first.kernel.info.parameters.iter().enumerate() {
        let sizes = launches.iter().filter_map(|launch| Some(launch.kernel.arguments.get(index)?.as_ref()?.size));
        if parameter.address_qualifier == CL_KERNEL_ARG_ADDRESS_LOCAL
            && let Some(least) = sizes.min()
        {
            arguments.push((parameter.name.clone(), least));
        }
    }
    arguments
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
