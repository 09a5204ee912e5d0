//! The steps that go on inside the kernels.
//!
//! A `program` becomes a `draft` without macros. `statements`, `expressions`, `inlining` and `declarations` offer cuts
//! in it, from what a `survey` knows. Builds are the cost, so `choice` puts many cuts into one `candidate`, `tidying`
//! clears up after them, and `hopeless` rules out what needs no run. `drift` keeps the failure the one that it was.

mod candidate;
mod choice;
mod declarations;
mod draft;
mod drift;
mod expressions;
mod hopeless;
mod inlining;
mod parentheses;
mod program;
mod statements;
mod survey;
#[cfg(test)]
mod tests;
mod tidying;
mod unused;

use std::time::{Duration, Instant};

use cltrace_proto::schema::Settings;
use rustc_hash::FxHashSet;

use super::Scope;
use super::failure::Symptom;
use super::faults::Checks;
use super::judge::Failing;
use super::search::{Effect, Outcome, Search};
use crate::lab::compiler;
use crate::lab::deadline::{Deadline, milliseconds};
use crate::lab::good::work_items;
use crate::source::on_large_stack;
use crate::{Error, Result, follow};
use candidate::Candidate;
use choice::{Batch, Experience};
use declarations::with_zeros;
use draft::Draft;
use drift::Drift;
use expressions::Values;
use program::{Program, kept_parameters};

/// A cut may make a loop endless. Such a run is given up after this many times the first, or the least time.
const PATIENCE: u32 = 3;
const LEAST_PATIENCE: Duration = Duration::from_secs(4);

struct Shrinker<'s, 'a> {
    search: &'s mut Search<'a>,
    program: &'s Program,
    best: Candidate,
    effect: Effect,
    values: Values,
    experience: Experience,
    /// The texts that have lost the failure.
    lost: FxHashSet<String>,
    drift: Drift<(Candidate, Failing)>,
    /// No step is begun after it.
    deadline: Deadline,
}

/// Returns whether any source has changed.
pub fn shrink(search: &mut Search, scope: Scope, deadline: Deadline) -> Result<bool> {
    let has_right_run = search.judge.witness.is_some() || is_in_compiler(search);
    let programs = program::all(&search.trace())?;
    if !has_right_run && !programs.is_empty() && work_items(&search.best.trace) > 0 {
        search.remarks.push(not_shrunk("no device here can show that a smaller one is still right"));
    }
    let timeout_ms = search.judge.timeout_ms;
    let mut has_changed = false;
    for program in programs.iter().filter(|_| has_right_run) {
        let shrunk = on_large_stack(|| shrink_program(search, program, scope, deadline));
        search.judge.timeout_ms = timeout_ms;
        search.lines = None;
        has_changed |= shrunk?;
    }
    Ok(has_changed)
}

fn not_shrunk(reason: &str) -> String {
    format!("the kernel's statements were left as they are: {reason}")
}

fn is_in_compiler(search: &Search) -> bool {
    search.judge.symptom().is_some_and(Symptom::is_in_compiler)
}

fn shrink_program(search: &mut Search, program: &Program, scope: Scope, deadline: Deadline) -> Result<bool> {
    let runs_kernels = work_items(&search.best.trace) > 0 && search.judge.witness.is_some();
    if runs_kernels && let Some(obstacle) = obstacle(search)? {
        search.remarks.push(not_shrunk(&obstacle));
        return Ok(false);
    }
    let best = match flatten(search, program)? {
        Ok(best) => best,
        Err(_) if is_in_compiler(search) => return drop_lines(search, program, deadline),
        Err(reason) => {
            search.remarks.push(not_shrunk(&reason));
            return Ok(false);
        }
    };
    let values = if runs_kernels && !scope.hides_data { values(search, program, &best)? } else { Values::default() };
    let mut shrinker = Shrinker {
        drift: Drift::new(search, &best.text, (best.clone(), search.best.clone())),
        effect: if runs_kernels { Effect::Source } else { Effect::Results },
        search,
        program,
        best,
        values,
        experience: Experience::default(),
        lost: FxHashSet::default(),
        deadline,
    };
    let outcome = shrinker.run();
    if outcome.is_err() {
        shrinker.go_back_if_unchecked();
    }
    outcome.map(|()| true)
}

/// Why a smaller kernel would be no valid test, or could not be shown to be one.
fn obstacle(search: &mut Search) -> Result<Option<String>> {
    let may_keep_faults = search.may_keep_faults();
    let faults = search.faults(Checks::Patient)?;
    Ok(match faults.undefined_behaviour() {
        _ if !faults.are_kernels_checked() => Some("`sanitize` cannot check it".into()),
        Some(kind) if !may_keep_faults => {
            Some(format!("it has a fault of its own ({kind}), which `cltrace sanitize` shows"))
        }
        _ => None,
    })
}

/// The first step: the source as the failing compiler sees it, without what nothing uses. The error says why not.
fn flatten(search: &mut Search, program: &Program) -> Result<std::result::Result<Candidate, String>> {
    let units = [program.unit.unit()];
    let mut reason = String::new();
    for device in std::iter::once(search.judge.device).chain(search.judge.witness) {
        let compiler = compiler::ask(search.judge.runner, &search.best.trace, device, &units)?;
        let draft = compiler.read(&units, |trees| Draft::of(&trees[0], compiler.address_bytes));
        let draft = draft.map(|draft| if search.may_keep_faults() { draft } else { with_zeros(draft) });
        let plain = match draft.map(|draft| Candidate::of(draft, &program.needed)) {
            Ok(Some(plain)) => plain,
            Ok(None) => return Ok(Err("without its macros it cannot be read".into())),
            Err(why) => {
                reason = why;
                continue;
            }
        };
        for candidate in plain.all_tidied(&program.needed).into_iter().chain([plain.clone()]) {
            let start = Instant::now();
            let kept = kept_parameters(&plain, &candidate);
            let step = |trace: &_| program.with_flat_source(trace, &candidate.text, &kept);
            if search.attempt("expanding macros", Effect::Validity, step)? {
                search.judge.timeout_ms = milliseconds((start.elapsed() * PATIENCE).max(LEAST_PATIENCE));
                return Ok(Ok(candidate));
            }
        }
        return Ok(Err(
            "the failure goes, or the good device fails, once its macros are expanded and its structs start as zeros"
                .into(),
        ));
    }
    Ok(Err(reason))
}

/// For a source that fails to build and that cltrace cannot read either.
fn drop_lines(search: &mut Search, program: &Program, deadline: Deadline) -> Result<bool> {
    let source = program.unit.unit().source;
    let mut has_changed = false;
    search.minimise(source.split_inclusive(|&byte| byte == b'\n').collect(), |search, lines| {
        if deadline.has_passed() {
            search.is_cut_short = true;
            return Ok(false);
        }
        let step = |trace: &_| program.with_source(trace, &lines.concat());
        let is_taken = search.attempt("dropping lines", Effect::Results, step)?;
        has_changed |= is_taken;
        Ok(is_taken)
    })?;
    Ok(has_changed)
}

/// What the expressions give on the good device.
fn values(search: &Search, program: &Program, best: &Candidate) -> Result<Values> {
    let judge = &search.judge;
    let settings = Settings { timeout_ms: 4 * judge.timeout_ms, ..Default::default() };
    let observed = match follow::values(judge.runner, &search.best.trace, program.id, (judge.data_source(), settings)) {
        Err(Error::Cannot(_)) => Vec::new(),
        observed => observed?,
    };
    let values = best.draft.read_text(&best.text, |tree| {
        let index = |offset: usize| tree.tokens.binary_search_by_key(&offset, |token| token.offset as usize).ok();
        let with_ids = |observed: follow::Observed| {
            let span = index(observed.offsets[0])?..index(observed.offsets[1])? + 1;
            Some((best.draft.ids(&span), observed))
        };
        observed.into_iter().filter_map(with_ids).collect()
    });
    Ok(values.unwrap_or_default())
}

impl Shrinker<'_, '_> {
    fn run(&mut self) -> Result<()> {
        loop {
            let before = self.best.text.clone();
            while self.step()? {
                if self.drift.is_due() {
                    self.check_drift()?;
                }
            }
            let has_gone_back = !self.check_drift()?;
            if self.search.is_cut_short || (self.best.text == before && !has_gone_back) {
                return Ok(());
            }
            self.experience.forget_statements();
        }
    }

    /// Tries as many candidates at once as there are cores for. Returns false when no cut is left, or no time.
    fn step(&mut self) -> Result<bool> {
        if self.deadline.has_passed() {
            self.search.is_cut_short = true;
            return Ok(false);
        }
        let tried = self.next_candidates();
        let mut traces = Vec::new();
        for (_, candidate) in &tried {
            let kept = kept_parameters(&self.best, candidate);
            traces.push(self.program.with_flat_source(&self.search.best.trace, &candidate.text, &kept)?);
        }
        self.search.lines = Some(self.best.text.lines().count());
        let outcomes = self.search.attempt_several("shrinking the kernel", self.effect, &traces)?;
        let has_tried = !tried.is_empty();
        for ((batch, candidate), outcome) in tried.into_iter().zip(outcomes) {
            match outcome {
                Some(Outcome::Taken) => {
                    self.best = candidate;
                    self.experience.add_win(&batch);
                    self.drift.add_step();
                }
                Some(_) => {
                    self.experience.add_loss(&batch);
                    self.lost.insert(candidate.text);
                }
                None => {}
            }
        }
        Ok(has_tried)
    }

    fn next_candidates(&mut self) -> Vec<(Batch, Candidate)> {
        let needed = &self.program.needed;
        let needs_results = self.search.judge.symptom() == Some(&Symptom::WrongResult);
        let mut offered = self.best.offers(needed, &self.values);
        let mut chosen = Vec::new();
        while chosen.len() < self.search.width() && !self.deadline.has_passed() {
            let batch = self.experience.choose(&mut offered);
            if batch.is_empty() {
                break;
            }
            match self.best.after(&batch, needed) {
                Some(candidate)
                    if !candidate.flaws.exceed(self.best.flaws, needs_results)
                        && candidate.text != self.best.text
                        && !self.lost.contains(&candidate.text) =>
                {
                    chosen.push((batch, candidate));
                }
                _ => {
                    self.experience.add_loss(&batch);
                    offered.extend(batch);
                }
            }
        }
        chosen
    }

    /// Returns false where the failure has become another, and the steps since the last check are undone.
    fn check_drift(&mut self) -> Result<bool> {
        let now = (self.best.clone(), self.search.best.clone());
        let Some((candidate, failing)) = self.drift.check(self.search, now)? else { return Ok(true) };
        let drifted = std::mem::replace(&mut self.best, candidate);
        self.lost.insert(drifted.text);
        self.search.go_back(failing);
        Ok(false)
    }

    /// When the search is stopped, there is no time for a last check.
    fn go_back_if_unchecked(&mut self) {
        if let Some((_, failing)) = self.drift.last_checked() {
            self.search.go_back(failing.clone());
        }
    }
}
