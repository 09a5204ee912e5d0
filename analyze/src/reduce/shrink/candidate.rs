//! Makes the next source to try from the best one so far and some cuts. No driver is involved.

use rustc_hash::FxHashSet;

use super::choice::Batch;
use super::draft::{Cut, Draft, Key};
use super::expressions::Values;
use super::hopeless::Flaws;
use super::survey::Survey;
use super::{declarations, expressions, inlining, statements, tidying};
use crate::source::tree::Tree;

/// Each round of tidying may leave something more unused.
const MAX_TIDYING_ROUNDS: usize = 200;

/// A draft that can be read, with what is known of it.
#[derive(Clone)]
pub struct Candidate {
    pub draft: Draft,
    pub text: String,
    pub flaws: Flaws,
    /// Each kernel's name, and for each of its parameters the id of its last token.
    pub kernels: Vec<(String, Vec<u32>)>,
    /// The tidying that it has been left without. That is tried like any other cut.
    untidy: FxHashSet<Key>,
}

impl Candidate {
    /// `needed` has the names that something outside the source uses.
    pub fn of(draft: Draft, needed: &FxHashSet<String>) -> Option<Self> {
        let (text, flaws, kernels, untidy) = draft.read(|tree| {
            let survey = Survey::of(tree, needed);
            let untidy = tidying::cuts(&survey).iter().map(|cut| draft.key(cut)).collect();
            (tree.formatted(), Flaws::of(&survey), kernels(&draft, tree), untidy)
        })?;
        Some(Self { draft, text, flaws, kernels, untidy })
    }

    pub fn offers(&self, needed: &FxHashSet<String>, values: &Values) -> Batch {
        let cuts = self.draft.read(|tree| {
            let survey = Survey::of(tree, needed);
            let mut cuts = tidying::cuts(&survey);
            cuts.extend(statements::cuts(&survey));
            cuts.extend(expressions::cuts(&survey, &self.draft, values));
            cuts.extend(inlining::cuts(&survey));
            cuts.extend(declarations::cuts(&survey));
            cuts
        });
        cuts.unwrap_or_default().into_iter().map(|cut| (self.draft.key(&cut), cut)).collect()
    }

    /// With the cuts made, and tidied of what they leave behind. `None` where that cannot be read.
    pub fn after(&self, batch: &Batch, needed: &FxHashSet<String>) -> Option<Self> {
        let cuts: Vec<Cut> = batch.iter().map(|(_, cut)| cut.clone()).collect();
        tidied(self.draft.after(&cuts), needed, &self.untidy)
    }

    pub fn all_tidied(&self, needed: &FxHashSet<String>) -> Option<Self> {
        tidied(self.draft.clone(), needed, &FxHashSet::default())
    }
}

fn tidied(mut draft: Draft, needed: &FxHashSet<String>, left_alone: &FxHashSet<Key>) -> Option<Candidate> {
    for _ in 0..MAX_TIDYING_ROUNDS {
        let mut cuts = draft.read(|tree| tidying::cuts(&Survey::of(tree, needed)))?;
        cuts.retain(|cut| !left_alone.contains(&draft.key(cut)));
        if cuts.is_empty() {
            break;
        }
        draft = draft.after(&cuts);
    }
    Candidate::of(draft, needed)
}

fn kernels(draft: &Draft, tree: &Tree) -> Vec<(String, Vec<u32>)> {
    let mut kernels = Vec::new();
    for kernel in tree.functions.iter().filter(|function| function.is_kernel && function.body.is_some()) {
        let last_tokens = kernel.parameters.iter().map(|&parameter| tree.variables[parameter].span.end);
        kernels.push((kernel.name.clone(), last_tokens.map(|end| draft.ids(&(end - 1..end))[0]).collect()));
    }
    kernels
}
