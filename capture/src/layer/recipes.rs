//! Remembers which source a program binary was built from, in this run and for later ones.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cltrace_proto::schema::{Recipe, Unit};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Id, Message, payload};

use super::lock;
use crate::{settings, system};

/// Used where the folder cannot be written.
static UNSAVED: Mutex<BTreeMap<u128, Recipe>> = Mutex::new(BTreeMap::new());

fn path(hash: u128) -> Option<PathBuf> {
    Some(settings::path(settings::RECIPES)?.join(format!("{hash:032x}")))
}

/// How to build this program again; `None` where a part of it has no source.
pub fn of_program(state: &State, id: Id) -> Option<Recipe> {
    let program = state.program(id)?;
    match (program.made_with, &program.build) {
        (Api::clCreateProgramWithBinary, _) => program.recipe.as_deref().cloned(),
        (Api::clCreateProgramWithSource, Some(build)) if build.headers.is_empty() => {
            let source = program.source.to_vec();
            let options = build.options.clone();
            let includes = Some(build.includes.clone());
            Some(Recipe { units: vec![Unit { source, options, includes }], link_options: Vec::new() })
        }
        (Api::clLinkProgram, Some(build)) => {
            let parts: Option<Vec<_>> = program.linked.iter().map(|&part| of_program(state, part)).collect();
            Some(Recipe {
                units: parts?.into_iter().flat_map(|part| part.units).collect(),
                link_options: build.options.clone(),
            })
        }
        _ => None,
    }
}

pub fn remember(binary: &[u8], recipe: &Recipe) {
    let hash = payload::hash(binary);
    let is_saved = path(hash).is_some_and(|path| save(&path, recipe).is_ok());
    if !is_saved {
        lock(&UNSAVED).insert(hash, recipe.clone());
    }
}

/// Another process may be reading the file, so it appears whole or not at all.
fn save(path: &Path, recipe: &Recipe) -> io::Result<()> {
    let partial = path.with_extension(std::process::id().to_string());
    let written = system::write_without_signals(|| std::fs::write(&partial, recipe.encode_to_vec()));
    let saved = written.and_then(|()| std::fs::rename(&partial, path));
    if saved.is_err() {
        std::fs::remove_file(&partial).ok();
    }
    saved
}

pub fn recall(binary: &[u8]) -> Option<Recipe> {
    let hash = payload::hash(binary);
    if let Some(path) = path(hash)
        && let Ok(bytes) = std::fs::read(path)
        && let Ok(recipe) = Recipe::decode(&bytes[..])
    {
        return Some(recipe);
    }
    lock(&UNSAVED).get(&hash).cloned()
}
