//! What experiments need to know of a trace, from one pass: its launches, its sources, and how data flows.

use std::collections::BTreeMap;
use std::sync::Arc;

use cltrace_proto::file::Trace;
use cltrace_proto::state::{Access, Kernel, State};
use cltrace_proto::{Api, Id, Kind, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::source::{self, Signatures};
use crate::{Finding, SourceLine};

/// Experiments cover this many commands at most, which bounds memory. No budget would run more.
const MAX_COMMANDS: usize = 100_000;

const LARGE_BYTES: u64 = 64 << 10;
const MAX_LARGE: usize = 4096;

pub struct Launch {
    pub call: u64,
    pub function: Api,
    pub kernel: Kernel,
    pub global_size: Vec<u64>,
    /// Empty where the driver chooses.
    pub local_size: Vec<u64>,
    /// The size of the memory that it is given.
    pub bytes: u64,
    /// The kernel with the functions that it calls; empty where there is no source.
    pub text: Arc<str>,
    pub lines: Arc<[SourceLine]>,
    /// The arguments that it may read, whose memory was created empty and has not been wholly written by the host or a
    /// copy. Those that no kernel can have written either come first.
    pub fresh: Vec<usize>,
    /// The arguments that are only a part of a buffer.
    pub sub_buffers: Vec<usize>,
}

/// A program's source with its include files, and the options of its builds.
#[derive(Default)]
pub struct Source {
    /// Each with its flat name; the program's own text has none.
    pub files: Vec<(String, String)>,
    pub options: Vec<u8>,
}

#[derive(Default)]
pub struct Outline {
    pub launches: Vec<Launch>,
    pub sources: BTreeMap<Id, Source>,
    /// The most memory that it holds at once, small objects aside.
    pub peak_bytes: u64,
    /// The last call that is covered; 0 for all.
    pub last_call: u64,
    commands: Vec<(u64, Vec<Access>)>,
    /// For each non-blocking read, the call that holds its result.
    holders: FxHashMap<u64, u64>,
    /// The calls that hold a result.
    results: Vec<u64>,
}

impl Outline {
    pub fn of(trace: &Trace) -> Self {
        let mut outline = Self::default();
        let mut state = State::default();
        let mut signatures = Signatures::default();
        let mut texts = FxHashMap::<(Id, String), (Arc<str>, Arc<[SourceLine]>)>::default();
        // Memory that was created empty, and whether anything may have written to it since.
        let mut fresh = FxHashMap::<Id, bool>::default();
        let mut large = Vec::new();
        for mut call in trace.calls() {
            signatures.complete(&state, &mut call);
            let accepted = call.succeeded() || call.in_flight();
            let accesses = if accepted { state.accesses(&call) } else { Vec::new() };
            if let Some(kernel) = state.kernel_of(&call).filter(|_| call.api().is_launch() && accepted) {
                let (text, lines) = texts.entry((kernel.program, kernel.name.clone())).or_insert_with(|| {
                    let lines = source::kernel_lines(&state, kernel);
                    (lines.iter().flat_map(|line| [&line.text, "\n"]).collect::<String>().into(), lines.into())
                });
                let signature = signatures.find(&state, kernel.program, &kernel.info);
                let may_read = |index: usize| {
                    signature
                        .as_ref()
                        .and_then(|found| found.1.parameters.get(index))
                        .is_none_or(|parameter| parameter.usage.may_read)
                };
                let mut empty: Vec<_> = accesses
                    .iter()
                    .filter(|access| access.reads)
                    .filter_map(|access| Some((*fresh.get(&access.root)?, access.argument?)))
                    .collect();
                empty.retain(|&(_, index)| may_read(index));
                empty.sort_unstable();
                outline.sources.entry(kernel.program).or_insert_with(|| Source::of(&state, kernel.program));
                outline.launches.push(Launch {
                    call: call.number,
                    function: call.api(),
                    kernel: kernel.clone(),
                    global_size: call.get(Param::global_size).numbers().into(),
                    local_size: call.get(Param::local_size).numbers().into(),
                    bytes: total_size(&state, accesses.iter().map(|access| access.root)),
                    text: Arc::clone(text),
                    lines: Arc::clone(lines),
                    sub_buffers: accesses
                        .iter()
                        .filter(|access| is_sub_buffer(&state, access))
                        .filter_map(|access| access.argument)
                        .collect(),
                    fresh: empty.into_iter().map(|(_, argument)| argument).collect(),
                });
            }
            for access in accesses.iter().filter(|access| access.writes) {
                if access.exact && state.mem(access.root).is_some_and(|root| access.range == (0..root.size)) {
                    fresh.remove(&access.root);
                }
                fresh.entry(access.root).and_modify(|touched| *touched = true);
            }
            outline.holders.extend(call.completed.iter().map(|&watched| (watched, call.number)));
            outline.results.extend(call.data.iter().any(|data| data.is_result()).then_some(call.number));
            outline.commands.extend((!accesses.is_empty()).then_some((call.number, accesses)));
            state.apply(&call);
            let made = Id(call.result);
            if state.mem(made).is_some_and(|mem| mem.root == made && mem.size >= LARGE_BYTES) && large.len() < MAX_LARGE
            {
                large.retain(|&id| state.is_alive(id));
                large.push(made);
                outline.peak_bytes = outline.peak_bytes.max(total_size(&state, large.iter().copied()));
            }
            if (made.is(Kind::Mem) || made.is(Kind::Allocation)) && call.input().is_none() {
                fresh.insert(made, false);
            }
            if outline.commands.len().max(outline.launches.len()) >= MAX_COMMANDS {
                outline.last_call = call.number;
                break;
            }
        }
        outline
    }

    pub fn launch(&self, call: u64) -> Option<&Launch> {
        self.launches.binary_search_by_key(&call, |launch| launch.call).ok().map(|index| &self.launches[index])
    }

    /// The launches up to a call; 0 stands for all.
    pub fn launches_until(&self, last_call: u64) -> &[Launch] {
        &self.launches[..self.launches.partition_point(|launch| last_call == 0 || launch.call <= last_call)]
    }

    /// The call up to which a replay must run for this call's result to be seen.
    pub fn holder_of(&self, call: u64) -> u64 {
        self.holders.get(&call).copied().unwrap_or(call)
    }

    /// The first call after this one that holds a result.
    pub fn next_result(&self, call: u64) -> Option<u64> {
        self.results.iter().copied().find(|&result| result > call)
    }

    /// The last launch before this one that may write the memory of one of its arguments.
    pub fn last_writer(&self, launch: &Launch, argument: usize) -> Option<&Launch> {
        let at = self.commands.binary_search_by_key(&launch.call, |command| command.0).ok()?;
        let root = self.commands[at].1.iter().find(|access| access.argument == Some(argument))?.root;
        let mut earlier = self.commands[..at].iter().rev();
        self.launch(earlier.find(|(_, accesses)| accesses.iter().any(|access| access.writes && access.root == root))?.0)
    }

    /// The launches whose results may reach this call, itself included, in order.
    pub fn upstream(&self, call: u64) -> Vec<&Launch> {
        let end = self.commands.partition_point(|command| command.0 <= call);
        let Some(((_, accesses), earlier)) = self.commands[..end].split_last().filter(|(last, _)| last.0 == call)
        else {
            // A wait that shows shared memory names no object.
            return self.launches_until(call).iter().collect();
        };
        let mut wanted: FxHashSet<Id> = accesses.iter().map(|access| access.root).collect();
        let mut launches = Vec::from_iter(self.launch(call));
        for (number, accesses) in earlier.iter().rev() {
            if accesses.iter().any(|access| access.writes && wanted.contains(&access.root)) {
                wanted.extend(accesses.iter().filter(|access| access.reads).map(|access| access.root));
                launches.extend(self.launch(*number));
            }
        }
        launches.reverse();
        launches
    }
}

fn is_sub_buffer(state: &State, access: &Access) -> bool {
    state.mem(access.object).is_some_and(|mem| mem.made_with == Api::clCreateSubBuffer)
}

fn total_size(state: &State, objects: impl Iterator<Item = Id>) -> u64 {
    objects.filter_map(|id| state.mem(id)).fold(0, |sum, mem| sum.saturating_add(mem.size))
}

impl Source {
    fn of(state: &State, program: Id) -> Self {
        let mut source = Self::default();
        let mut programs = vec![program];
        programs.extend(state.program(program).iter().flat_map(|program| &program.linked));
        let mut add = |text: &[u8], options: &[u8], includes: Option<&cltrace_proto::schema::Includes>| {
            let own = (!text.is_empty()).then(|| (String::new(), text.to_vec()));
            let files = own.into_iter().chain(includes.into_iter().flat_map(|includes| includes.flat_files()));
            source.files.extend(files.map(|(name, text)| (name, String::from_utf8_lossy(&text).into())));
            source.options.extend([options, b" "].concat());
        };
        for program in programs.into_iter().filter_map(|id| state.program(id)) {
            if let Some(build) = &program.build {
                add(&program.source, &build.options, Some(&build.includes));
            }
            for unit in program.recipe.iter().flat_map(|recipe| &recipe.units) {
                add(&unit.source, &unit.options, unit.includes.as_ref());
            }
        }
        source
    }

    /// A function as it is written, macros and all.
    pub fn function(&self, name: &str) -> Option<&str> {
        let mut texts = self.files.iter().map(|(_, text)| text);
        texts.find_map(|text| text.get(source::functions(text).into_iter().find(|found| found.name == name)?.range))
    }

    pub fn text(&self) -> String {
        let options = String::from_utf8_lossy(&self.options);
        self.files.iter().map(|(_, text)| text.as_str()).chain([&*options]).collect::<Vec<_>>().join("\n")
    }
}

impl Launch {
    /// The first line of the kernel, or of what it calls, that has this word.
    pub fn line_with(&self, word: &str) -> Option<SourceLine> {
        self.lines.iter().find(|line| source::words::mentions(&line.text, |token| token == word)).cloned()
    }

    /// A line's text with its macros expanded.
    pub fn expanded<'a>(&'a self, line: &'a SourceLine) -> &'a str {
        &self.lines.iter().find(|own| (own.line, &own.file) == (line.line, &line.file)).unwrap_or(line).text
    }

    pub fn work_items(&self) -> u64 {
        self.global_size.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// A finding at this launch whose message goes on from the kernel's name.
    pub fn finding(&self, kind: &'static str, confidence: &'static str, rest: impl AsRef<str>) -> Finding {
        Finding {
            call: Some(self.call),
            function: Some(self.function.name().into()),
            kernel: Some(self.kernel.name.clone()),
            confidence: Some(confidence),
            ..Finding::new(kind, format!("kernel `{}` {}", self.kernel.name, rest.as_ref()))
        }
    }

    /// An argument's index and declaration.
    pub fn argument(&self, index: usize) -> String {
        let declaration = self.kernel.parameter(index).map(|parameter| format!(" (`{}`)", parameter.declaration()));
        format!("argument {index}{}", declaration.unwrap_or_default())
    }
}
