//! Folds a run of steps into loops, one step at a time and in bounded memory.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde::Serialize;

/// A longer body is not seen as one.
const MAX_BODY: usize = 96;
/// What does not fold into this many is only counted.
const MAX_NODES: usize = 5000;

/// A step, or a loop. Inside a loop, the calls are those of its first round.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Node {
    pub first_call: u64,
    pub last_call: u64,
    /// An index among the overview's steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    pub rounds: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub body: Vec<Node>,
    /// Equal for nodes that do the same.
    #[serde(skip)]
    shape: u64,
    #[serde(skip)]
    body_shape: u64,
}

#[derive(Default)]
pub struct Folder {
    pub nodes: Vec<Node>,
    pub left_out: u64,
}

fn are_alike(first: &[Node], second: &[Node]) -> bool {
    first.iter().rev().zip(second.iter().rev()).all(|(a, b)| a.shape == b.shape)
}

impl Folder {
    pub fn push(&mut self, step: usize, call: u64) {
        if self.nodes.len() == MAX_NODES {
            self.left_out += 1;
            return;
        }
        let shape = step as u64;
        self.nodes.push(Node {
            first_call: call,
            last_call: call,
            step: Some(step),
            rounds: 1,
            body: Vec::new(),
            shape,
            body_shape: 0,
        });
        while (1..=MAX_BODY.min(self.nodes.len() - 1)).any(|length| self.fold(length)) {}
    }

    /// Takes the last so many nodes as another round of the loop before them, or as the second of a new one.
    fn fold(&mut self, length: usize) -> bool {
        let start = self.nodes.len() - length;
        let (before, last) = self.nodes.split_at(start);
        let last_call = last[length - 1].last_call;
        if before[start - 1].body.len() == length && are_alike(&before[start - 1].body, last) {
            self.nodes.truncate(start);
        } else if start >= length && are_alike(&before[start - length..], last) {
            self.nodes.truncate(start);
            let body = self.nodes.split_off(start - length);
            let body_shape = FxBuildHasher.hash_one(body.iter().map(|node| node.shape).collect::<Vec<_>>());
            self.nodes.push(Node {
                first_call: body[0].first_call,
                last_call,
                step: None,
                rounds: 1,
                body,
                shape: 0,
                body_shape,
            });
        } else {
            return false;
        }
        if let Some(folded) = self.nodes.last_mut() {
            folded.rounds += 1;
            folded.last_call = last_call;
            folded.shape = FxBuildHasher.hash_one((folded.body_shape, folded.rounds)) | 1 << 63;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(nodes: &[Node]) -> String {
        let spell = |node: &Node| match node.step {
            Some(step) => char::from(step as u8).to_string(),
            None => format!("{}({})", node.rounds, spelled(&node.body)),
        };
        nodes.iter().map(spell).collect()
    }

    fn folded(steps: &str) -> Folder {
        let mut folder = Folder::default();
        for (call, step) in (1..).zip(steps.bytes()) {
            folder.push(step.into(), call);
        }
        folder
    }

    #[test]
    fn loops_are_found_inside_loops() {
        let folder = folded(&format!("w{}r", format!("f{}s", "ab".repeat(30)).repeat(1000)));
        assert_eq!(spelled(&folder.nodes), "w1000(f30(ab)s)r");
        assert_eq!((folder.nodes[1].first_call, folder.nodes[1].last_call), (2, 62_001));
    }

    #[test]
    fn rounds_that_differ_stay_apart() {
        assert_eq!(spelled(&folded("aabaaabc").nodes), "2(a)b3(a)bc");
    }
}
