//! Finds out whether a driver fails only inside the sandbox, and what it lacks there.
//!
//! The user has chosen the driver, so it is trusted, and may run unconfined for as long as no trace is involved.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use cltrace_driver::registry::Entry;
use cltrace_driver::variables::may_reach_driver;

use crate::conditions::Conditions;
use crate::job::{Probed, Task};
use crate::process::Worker;
use crate::scratch::Scratch;
use crate::stopwatch::Stopwatch;

pub struct Trial<'a> {
    pub scratch: &'a Arc<Scratch>,
    pub driver: &'a Entry,
    /// The device that is to run a small kernel. With none, the driver has only to list its devices.
    pub device: Option<usize>,
    pub patience: Duration,
}

pub enum Verdict {
    /// The sandbox makes no difference to the trial.
    NotTheSandbox,
    /// The driver works once it may read these files, which it loads.
    Loads(Vec<OsString>),
    /// It works only outside. This says so, and what to allow.
    Barred(String),
}

impl Trial<'_> {
    pub fn judge(&self, confined: &Conditions) -> Verdict {
        if self.passes(confined) {
            return Verdict::NotTheSandbox;
        }
        let Some(loaded) = self.run(&Conditions { sandbox: false, ..confined.clone() }) else {
            return Verdict::NotTheSandbox;
        };
        let wider = Conditions { loaded, ..confined.clone() };
        if self.passes(&wider) {
            return Verdict::Loads(wider.loaded);
        }
        let advice = match self.find_lack(&wider) {
            Some(options) => format!("it also works inside with {options}"),
            None => "--verbose shows what it prints, --allow-read and --allow-write give it more, and --no-sandbox all"
                .into(),
        };
        Verdict::Barred(format!("it works outside the sandbox, but not inside; {advice}"))
    }

    /// Returns the files that the driver has loaded, if the trial passes.
    fn run(&self, conditions: &Conditions) -> Option<Vec<OsString>> {
        let conditions = Conditions { has_own_caches: true, debugging: Default::default(), ..conditions.clone() };
        let task = Task::Trial { device: self.device };
        let mut worker = Worker::start(self.scratch, self.driver, &conditions, task, Stdio::null()).ok()?;
        match worker.await_answer(&mut Stopwatch::start(), self.patience) {
            Ok(Probed::Works { loaded }) => Some(loaded),
            _ => None,
        }
    }

    fn passes(&self, conditions: &Conditions) -> bool {
        self.run(conditions).is_some()
    }

    /// The options with which the trial passes.
    fn find_lack(&self, conditions: &Conditions) -> Option<String> {
        let passes_with = |readable: &[PathBuf], variables: &[String]| {
            let mut wider = conditions.clone();
            wider.allowed.readable.extend_from_slice(readable);
            wider.allowed.variables.extend_from_slice(variables);
            self.passes(&wider)
        };
        let hidden: Vec<String> = std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| !may_reach_driver(name))
            .collect();
        let folders = self.likely_folders(conditions);
        if !passes_with(&folders, &hidden) {
            return None;
        }
        let variables = needed(&hidden, |variables| passes_with(&folders, variables));
        let folders = needed(&folders, |folders| passes_with(folders, &variables));
        let mut options: Vec<_> = folders.iter().map(|folder| format!("--allow-read {}", folder.display())).collect();
        options.extend(variables.iter().map(|name| format!("--allow-variable {name}")));
        // A driver that fails only now and then needs nothing.
        if options.is_empty() { None } else { Some(options.join(" ")) }
    }

    /// What variables point at, and the folders round the driver, the nearest first. None holds the user's home.
    fn likely_folders(&self, conditions: &Conditions) -> Vec<PathBuf> {
        let own_values = conditions.variables.iter().filter_map(|entry| Some(entry.split_once('=')?.1.into()));
        let values = own_values.chain(std::env::vars_os().map(|(_, value)| value));
        let mut folders: Vec<PathBuf> = values.map(PathBuf::from).filter(|path| path.is_absolute()).collect();
        folders.sort_by_key(|folder| std::cmp::Reverse(folder.components().count()));
        let library = Path::new(&self.driver.library).canonicalize().unwrap_or_default();
        folders.extend(library.ancestors().skip(1).map(Path::to_owned));
        let home = std::env::home_dir().unwrap_or_default();
        folders.retain(|folder| folder.parent().is_some() && folder.exists() && !home.starts_with(folder));
        folders
    }
}

/// Those of the candidates without which the test fails, given that it passes with all. Earlier ones are preferred.
fn needed<T: Clone>(candidates: &[T], passes: impl Fn(&[T]) -> bool) -> Vec<T> {
    let mut found = Vec::new();
    let mut left = candidates;
    while !left.is_empty() && !passes(&found) {
        // The shortest start of the list that is enough ends with one that is needed.
        let lengths: Vec<usize> = (1..left.len()).collect();
        let last = lengths.partition_point(|&length| !passes(&[&found, &left[..length]].concat()));
        found.push(left[last].clone());
        left = &left[..last];
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_needed_is_named() {
        let all: Vec<u32> = (0..20).collect();
        assert_eq!(needed(&all, |_| true), [0u32; 0]);
        assert_eq!(needed(&all, |given| given.contains(&19)), [19]);
        assert_eq!(needed(&all, |given| given.contains(&0) && given.contains(&7)), [7, 0]);
        assert_eq!(needed(&all, |given| given.contains(&3) || given.contains(&12)), [3]);
    }
}
