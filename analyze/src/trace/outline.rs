//! What experiments need to know of a trace, from one pass: its launches, its sources, and how data flows.

use std::collections::BTreeMap;
use std::sync::Arc;

use cltrace_proto::cl::CL_MEM_USE_HOST_PTR;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Includes;
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Api, Call, Id, Kind, Param};
use rustc_hash::FxHashMap;

use super::writers::Writers;
use super::{fresh, walk};
use crate::Finding;
use crate::source::{Signatures, Uses};

/// Experiments cover this many commands at most, which bounds memory. No budget would run more.
const MAX_COMMANDS: usize = 100_000;

const LARGE_BYTES: u64 = 64 << 10;
const MAX_LARGE: usize = 4096;

pub struct Launch {
    /// Its place among the launches.
    pub index: usize,
    /// The launches of a command buffer have the call that enqueues it.
    pub call: u64,
    pub function: Api,
    pub kernel: Kernel,
    pub global_size: Vec<u64>,
    /// Empty where the driver chooses.
    pub local_size: Vec<u64>,
    /// The size of the memory that it is given.
    pub bytes: u64,
    /// The size of that which its declarations let it write.
    pub writable_bytes: u64,
    /// As far as can be told without asking a compiler for its macros.
    pub uses: Arc<Uses>,
    /// The arguments that it may read, whose memory was created empty and has not been wholly written by the host or a
    /// copy. Those that no kernel can have written either come first.
    pub fresh: Vec<usize>,
    /// The last call that may have written a part of the first of those.
    pub fresh_writer: Option<u64>,
}

/// A launch whose results may reach some call.
pub struct Feeder<'a> {
    pub launch: &'a Launch,
    /// The last launch on the way there that takes its results, or else that call itself.
    pub last_use: u64,
}

/// A call that touches memory.
struct Command {
    call: u64,
    /// The calls whose bytes it may read.
    needs: Vec<u64>,
}

/// A program's source with its include files, and the options of its builds.
#[derive(Default)]
pub struct Source {
    pub files: Vec<String>,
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
    /// A kernel is given memory that the host can read without a call.
    pub shares_memory_with_host: bool,
    /// How many launches come after that call.
    pub later_launches: u64,
    commands: Vec<Command>,
    /// For each non-blocking read, the call that holds its result.
    holders: FxHashMap<u64, u64>,
    /// The calls that hold a result.
    results: Vec<u64>,
}

/// What is needed only during the pass.
#[derive(Default)]
struct Reader {
    outline: Outline,
    signatures: Signatures,
    writers: Writers,
    uses: FxHashMap<(Id, String), Arc<Uses>>,
    /// Fresh memory, and whether anything may have written to it.
    fresh: FxHashMap<Id, bool>,
    /// The large memory objects that may be alive.
    large: Vec<Id>,
}

/// The launches that a call makes: each as the call that gives its sizes, and its kernel.
pub fn launches_of<'a>(state: &'a State, call: &'a Call) -> Vec<(&'a Call, &'a Kernel)> {
    let mut launches = Vec::new();
    if call.api().is_launch() {
        launches.extend(state.kernel_of(call).map(|kernel| (call, kernel)));
    } else if call.api() == Api::clEnqueueCommandBufferKHR
        && let Some(commands) = state.commands(call.id(Param::commands))
    {
        for (command, kernel) in &commands.recorded {
            launches.extend(kernel.as_ref().map(|kernel| (command, kernel)));
        }
    }
    launches
}

impl Reader {
    /// Takes a call with the state before it.
    fn read(&mut self, state: &State, call: &Call) {
        let is_accepted = call.succeeded() || call.in_flight();
        if self.outline.last_call != 0 {
            if is_accepted {
                self.outline.later_launches += launches_of(state, call).len() as u64;
            }
            return;
        }
        if is_accepted {
            for (command, kernel) in launches_of(state, call) {
                self.add_launch(state, call, command, kernel);
            }
            self.add_command(state, call);
        }
        let outline = &mut self.outline;
        outline.holders.extend(call.completed.iter().map(|&watched| (watched, call.number)));
        if call.data.iter().any(|data| data.is_result()) {
            outline.results.push(call.number);
        }
        if let Some(id) = fresh::created_by(call) {
            self.fresh.insert(id, false);
        }
        if outline.commands.len().max(outline.launches.len()) >= MAX_COMMANDS {
            outline.last_call = call.number;
        }
    }

    fn add_command(&mut self, state: &State, call: &Call) {
        let mut accesses = state.accesses(call);
        if let Some(kernel) = state.kernel_of(call) {
            let inputs = self.signatures.inputs(state, kernel);
            for access in &mut accesses {
                access.writes &= !access.argument.is_some_and(|index| inputs.contains(&index));
            }
        }
        for access in accesses.iter().filter(|access| access.writes) {
            if fresh::is_filled_by(state, access) {
                self.fresh.remove(&access.root);
            }
            self.fresh.entry(access.root).and_modify(|is_touched| *is_touched = true);
        }
        if !accesses.is_empty() {
            let needs = accesses.iter().flat_map(|access| self.writers.needed_by(access)).collect();
            self.outline.commands.push(Command { call: call.number, needs });
            self.writers.record(call.number, &accesses);
        }
    }

    fn add_launch(&mut self, state: &State, call: &Call, command: &Call, kernel: &Kernel) {
        let key = (kernel.program, kernel.name.clone());
        let uses = Arc::clone(self.uses.entry(key).or_insert_with(|| self.signatures.uses(state, kernel)));
        let signature = self.signatures.find(state, kernel.program, &kernel.info);
        let accesses = state.kernel_accesses(kernel);
        let mut fresh = Vec::new();
        for access in &accesses {
            let uses_host_memory = state.mem(access.root).is_some_and(|mem| mem.flags & CL_MEM_USE_HOST_PTR != 0);
            self.outline.shares_memory_with_host |= access.root.is(Kind::Allocation) || uses_host_memory;
            let Some(argument) = access.argument else { continue };
            let parameter = signature.as_ref().and_then(|found| found.1.parameters.get(argument));
            let may_read = access.reads && parameter.is_none_or(|parameter| parameter.usage.may_read);
            if may_read && let Some(&is_touched) = self.fresh.get(&access.root) {
                fresh.push((is_touched, argument, access.root));
            }
        }
        fresh.sort_unstable();
        let fresh_writer = fresh.first().and_then(|&(_, _, root)| self.writers.of(root).pop());
        let writable = accesses.iter().filter(|access| access.writes).map(|access| access.object);
        self.outline.sources.entry(kernel.program).or_insert_with(|| Source::of(state, kernel.program));
        self.outline.launches.push(Launch {
            index: self.outline.launches.len(),
            call: call.number,
            function: call.api(),
            kernel: kernel.clone(),
            global_size: command.get(Param::global_size).numbers().into(),
            local_size: command.get(Param::local_size).numbers().into(),
            bytes: total_size(state, accesses.iter().map(|access| access.root)),
            writable_bytes: total_size(state, writable),
            uses,
            fresh: fresh.into_iter().map(|(_, argument, _)| argument).collect(),
            fresh_writer,
        });
    }

    /// Takes the object that a call has created, with the state after that call.
    fn weigh(&mut self, state: &State, created: Id) {
        let is_large = state.mem(created).is_some_and(|mem| mem.root == created && mem.size >= LARGE_BYTES);
        if is_large && self.outline.last_call == 0 && self.large.len() < MAX_LARGE {
            self.large.retain(|&id| state.is_alive(id));
            self.large.push(created);
            let bytes = total_size(state, self.large.iter().copied());
            self.outline.peak_bytes = self.outline.peak_bytes.max(bytes);
        }
    }
}

impl Outline {
    pub fn of(trace: &Trace) -> Self {
        let mut reader = Reader::default();
        let mut created = Id::NULL;
        let walked = walk(trace, u64::MAX, |state, call| {
            reader.weigh(state, created);
            reader.read(state, call);
            created = Id(call.result);
            Ok(())
        });
        if let Ok(state) = walked {
            reader.weigh(&state, created);
        }
        reader.outline
    }

    /// The launches that one call makes: several for a command buffer.
    pub fn launches_at(&self, call: u64) -> &[Launch] {
        let start = self.launches.partition_point(|launch| launch.call < call);
        let end = self.launches.partition_point(|launch| launch.call <= call);
        &self.launches[start..end]
    }

    /// The launch of a call that makes just one.
    pub fn launch(&self, call: u64) -> Option<&Launch> {
        match self.launches_at(call) {
            [launch] => Some(launch),
            _ => None,
        }
    }

    pub fn has_source(&self, launch: &Launch) -> bool {
        self.sources.get(&launch.kernel.program).is_some_and(|source| !source.files.is_empty())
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

    /// The last call that touches memory.
    pub fn last_command(&self) -> u64 {
        self.commands.last().map_or(0, |command| command.call)
    }

    /// The launches whose results may reach this call, itself included, in order.
    pub fn upstream(&self, call: u64) -> Vec<&Launch> {
        self.feeders(call).into_iter().map(|feeder| feeder.launch).collect()
    }

    /// The same, each with the last use of its results.
    pub fn feeders(&self, call: u64) -> Vec<Feeder<'_>> {
        let Ok(last) = self.commands.binary_search_by_key(&call, |command| command.call) else {
            // A wait that shows shared memory names no object.
            return self.launches_until(call).iter().map(|launch| Feeder { launch, last_use: call }).collect();
        };
        let mut last_uses = FxHashMap::from_iter([(call, call)]);
        let mut feeders = Vec::new();
        for command in self.commands[..=last].iter().rev() {
            let Some(last_use) = last_uses.remove(&command.call) else { continue };
            let launches = self.launches_at(command.call);
            feeders.extend(launches.iter().rev().map(|launch| Feeder { launch, last_use }));
            // A copy only hands the data on.
            let user = if launches.is_empty() { last_use } else { command.call };
            for &need in &command.needs {
                let known = last_uses.entry(need).or_insert(user);
                *known = user.max(*known);
            }
        }
        feeders.reverse();
        feeders
    }
}

fn total_size(state: &State, objects: impl Iterator<Item = Id>) -> u64 {
    objects.filter_map(|id| state.mem(id)).fold(0, |sum, mem| sum.saturating_add(mem.size))
}

impl Source {
    fn of(state: &State, program: Id) -> Self {
        let mut source = Self::default();
        let mut programs = vec![program];
        programs.extend(state.program(program).iter().flat_map(|program| &program.linked));
        for id in programs {
            let Some(program) = state.program(id) else { continue };
            if let Some(build) = &program.build {
                source.add(&program.source, Some(&build.includes));
                source.options.extend([&build.options[..], b" "].concat());
            }
            let units = program.recipe.as_ref().map_or(&[][..], |recipe| &recipe.units);
            for unit in units {
                source.add(&unit.source, unit.includes.as_ref());
                source.options.extend([&unit.options[..], b" "].concat());
            }
        }
        source
    }

    fn add(&mut self, own: &[u8], includes: Option<&Includes>) {
        if own.is_empty() {
            return;
        }
        self.files.push(String::from_utf8_lossy(own).into());
        for (_, text) in includes.into_iter().flat_map(Includes::flat_files) {
            self.files.push(String::from_utf8_lossy(&text).into());
        }
    }

    /// All files and the options, to look for words in.
    pub fn text(&self) -> String {
        let options = String::from_utf8_lossy(&self.options);
        self.files.iter().map(String::as_str).chain([&*options]).collect::<Vec<_>>().join("\n")
    }
}

impl Launch {
    pub fn is_in_command_buffer(&self) -> bool {
        self.function == Api::clEnqueueCommandBufferKHR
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
