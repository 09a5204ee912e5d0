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
        call.creates().for_each(|id| *self.counts.entry(id.kind()).or_default() += 1);
        for kernel in call.facts().kernels.iter().filter(|kernel| Id(kernel.kernel).is(Kind::Kernel)) {
            self.offer(Id(kernel.kernel), &kernel.name, "kernel");
        }
        let api = call.api();
        if api.creates_image() {
            self.images.insert(Id(call.result));
        } else if api.sets_argument() {
            let parameter = state.kernel_of(call).and_then(|kernel| kernel.parameter(call.int(Param::index) as usize));
            for (parameter, id) in parameter.into_iter().zip(call.get(Param::value).objects()) {
                if let Some(mem) = state.mem(id) {
                    self.offer(id, parameter.name.as_bytes(), mem.noun());
                }
            }
        }
    }

    fn offer(&mut self, id: Id, word: &[u8], noun: &str) {
        if let Some(word) = identifier(word).filter(|_| !self.given.contains_key(&id)) {
            let plain = format!("{word}_{noun}");
            let name = if self.taken.insert(plain.clone()) { plain } else { format!("{plain}{}", id.index()) };
            self.given.insert(id, name);
        }
    }

    pub fn of(&self, id: Id) -> String {
        match (self.given.get(&id), id.kind()) {
            (Some(name), _) => name.clone(),
            (None, None) => "host".into(),
            (None, Some(Kind::Mem)) => {
                format!("{}{}", if self.images.contains(&id) { "image" } else { "buffer" }, id.index())
            }
            (None, Some(kind @ (Kind::Context | Kind::Queue | Kind::Program)))
                if self.counts.get(&id.kind()) == Some(&1) && id.index() == 1 =>
            {
                kind.name().into()
            }
            (None, _) => id.to_string(),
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
