//! Finds leaks that grow: one kind of call makes object after object, and the program drops each unreleased.

use std::collections::BTreeMap;
use std::sync::Arc;

use cltrace_proto::schema::KernelInfo;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Id, text};
use rustc_hash::FxHashMap;

use super::report::{Rank, Report};
use super::subject::Subject;
use super::touch::Touch;
use crate::Finding;

/// Fewer than this may be what a program sets up once, and leaves to its exit.
const MIN_DROPPED: usize = 100;

#[derive(Default)]
pub struct Growth {
    objects: FxHashMap<Id, Life>,
}

struct Life {
    made_with: Api,
    /// The kernel of the launch that made it.
    kernel: Option<Arc<KernelInfo>>,
    last_use: u64,
}

/// What stands for a place in the program, since a trace has no call stacks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Site<'a> {
    function: &'static str,
    noun: &'static str,
    kernel: Option<&'a [u8]>,
    /// Programs from different sources are a cache, not a leak.
    source: &'a [u8],
}

struct Held {
    id: Id,
    created_by: u64,
    last_use: u64,
}

impl Growth {
    pub fn call(&mut self, subject: &Subject, touches: &[Touch]) {
        let call = subject.call;
        for id in call.uses().chain(touches.iter().map(|touch| touch.access.root)) {
            if let Some(life) = self.objects.get_mut(&id) {
                life.last_use = call.number;
            }
        }
        for id in call.creates() {
            let kernel = subject.kernel.map(|kernel| Arc::clone(&kernel.info));
            self.objects.insert(id, Life { made_with: call.api(), kernel, last_use: call.number });
        }
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.objects.retain(|&id, _| state.is_alive(id));
    }

    pub fn finish(self, state: &State, report: &mut Report) {
        let mut sites = BTreeMap::<Site, Vec<Held>>::new();
        for (&id, life) in &self.objects {
            if let Some(object) = state.object(id)
                && object.references > 0
                && let Some(site) = site_of(state, id, life)
            {
                let held = Held { id, created_by: object.created_by, last_use: life.last_use };
                sites.entry(site).or_default().push(held);
            }
        }
        for (site, mut held) in sites {
            held.sort_by_key(|object| object.created_by);
            let newest = held.last().map_or(0, |object| object.created_by);
            let dropped = held.iter().filter(|object| object.last_use < newest).count();
            if dropped >= MIN_DROPPED && dropped > held.len() / 2 {
                report.add(Rank::Note, growing_leak(state, &site, &held));
            }
        }
    }
}

fn site_of<'a>(state: &'a State, id: Id, life: &'a Life) -> Option<Site<'a>> {
    let mut site = Site { function: life.made_with.name(), noun: id.kind()?.name(), kernel: None, source: &[] };
    if let Some(mem) = state.mem(id) {
        site.noun = mem.noun();
    } else if let Some(program) = state.program(id) {
        // Two binaries are not known to be the same program.
        if program.source.is_empty() {
            return None;
        }
        site.source = &program.source;
    } else if let Some(kernel) = state.kernel(id) {
        site.kernel = Some(&kernel.info.name);
    } else if let Some(kernel) = &life.kernel {
        site.kernel = Some(&kernel.name);
    }
    Some(site)
}

/// `held` is in the order of creation, and has at least two.
fn growing_leak(state: &State, site: &Site, held: &[Held]) -> Finding {
    let kernel = site.kernel.map(text::line);
    let mut maker = site.function.to_string();
    if let Some(name) = &kernel {
        maker += &format!(" of kernel `{name}`");
    }
    let mut amount = text::count(held.len() as u64, site.noun);
    let mut bytes = 0u64;
    for object in held {
        if let Some(mem) = state.mem(object.id)
            && mem.root == object.id
        {
            bytes = bytes.saturating_add(mem.size);
        }
    }
    if bytes > 0 {
        amount += &format!(" ({})", text::size(bytes));
    }
    let first = held[0].created_by;
    let last = held[held.len() - 1].created_by;
    let period = (last - first) / (held.len() as u64 - 1);
    let message = format!("a leak grows with every call: {maker} leaves {amount} that the program never releases");
    let finding = Finding::new("growing-leak", message)
        .detail(format!("one more every {}, from call {first} to call {last}", text::count(period, "call")))
        .hint("release each after its last use; a long run ends with CL_OUT_OF_HOST_MEMORY or CL_OUT_OF_RESOURCES");
    Finding { call: Some(first), function: Some(site.function.into()), kernel, ..finding }
}
