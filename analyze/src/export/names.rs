//! Names for objects that say what they are: a buffer is called after the parameter that it is passed as.

use cltrace_proto::state::State;
use cltrace_proto::{Call, Id, Kind, Param};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each name is distinct, and good as a C variable and as a file's name.
#[derive(Default)]
pub struct Names {
    given: FxHashMap<Id, String>,
    taken: FxHashSet<String>,
    images: FxHashSet<Id>,
    /// How many objects of each kind there are.
    counts: FxHashMap<Option<Kind>, u64>,
}

/// With a suffix it is neither a keyword nor a name of the C headers.
pub fn identifier(word: &[u8]) -> Option<String> {
    let letters =
        word.iter().take(48).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() as char } else { '_' });
    let name = letters.collect::<String>().trim_matches('_').to_owned();
    let is_reserved = name == "cl" || name.starts_with("cl_") || name.chars().next()?.is_ascii_digit();
    Some(if is_reserved { format!("the_{name}") } else { name })
}

impl Names {
    /// `state` is that before the call.
    pub fn learn(&mut self, state: &State, call: &Call) {
        for id in call.creates() {
            *self.counts.entry(id.kind()).or_default() += 1;
        }
        for kernel in call.facts().kernels.iter().filter(|kernel| Id(kernel.kernel).is(Kind::Kernel)) {
            self.offer(Id(kernel.kernel), &kernel.name, "kernel");
        }
        let api = call.api();
        if api.creates_image() {
            self.images.insert(Id(call.result));
        } else if api.sets_argument()
            && let Some(kernel) = state.kernel_of(call)
            && let Some(parameter) = kernel.parameter(call.int(Param::index) as usize)
            && let Some(id) = call.get(Param::value).objects().next()
            && let Some(mem) = state.mem(id)
        {
            self.offer(id, parameter.name.as_bytes(), mem.noun());
        }
    }

    /// An object keeps the first name that it is offered.
    fn offer(&mut self, id: Id, word: &[u8], noun: &str) {
        if self.given.contains_key(&id) {
            return;
        }
        let Some(word) = identifier(word) else { return };
        let plain = format!("{word}_{noun}");
        let name = if self.taken.insert(plain.clone()) { plain } else { format!("{plain}{}", id.index()) };
        self.given.insert(id, name);
    }

    pub fn of(&self, id: Id) -> String {
        if let Some(name) = self.given.get(&id) {
            return name.clone();
        }
        let is_only_one = id.index() == 1 && self.counts.get(&id.kind()) == Some(&1);
        match id.kind() {
            None => "host".into(),
            Some(Kind::Mem) if self.images.contains(&id) => format!("image{}", id.index()),
            Some(Kind::Mem) => format!("buffer{}", id.index()),
            Some(kind @ (Kind::Context | Kind::Queue | Kind::Program)) if is_only_one => kind.name().into(),
            Some(_) => id.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_word_gives_a_harmless_identifier_or_none() {
        let names = ["x);", "__", "2d", "CL_mem"].map(|word| identifier(word.as_bytes()).unwrap_or_default());
        assert_eq!(names, ["x", "", "the_2d", "the_cl_mem"]);
    }
}
