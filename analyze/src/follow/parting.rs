//! Where two devices part inside a kernel, for programs and for readers. All text is safe to print.

use serde::Serialize;

use super::limits::Verdict;
use crate::SourceLine;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Parting {
    pub call: u64,
    pub kernel: String,
    /// Each pair of values is in this order.
    pub devices: [String; 2],
    /// The result that was followed back.
    pub result: String,
    /// The loads through which it comes from other work-items, the last first.
    pub loads: Vec<Step>,
    /// The first statement at which the devices part. Where there is none, `reason` says why.
    pub start: Option<Step>,
    /// Where the compilers' macros give the second device other code than `start`.
    pub other_code: Option<Step>,
    /// Whether the specification allows both results; `None` where that is not known.
    pub allowed: Option<bool>,
    pub is_rounding: bool,
    pub reason: String,
    /// Where a small difference becomes a large one.
    pub turn: Option<Step>,
    /// The condition at which the devices go other ways.
    pub branch: Option<Step>,
    /// The first difference before `start`, if there is one that is only rounding.
    pub earlier_rounding: Option<Step>,
    /// For a device whose result logging changes: that without it, and that with it.
    pub changed_by_logging: [Option<[String; 2]>; 2],
}

/// One evaluation by one work-item.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Step {
    pub work_item: String,
    pub source: Option<SourceLine>,
    pub code: String,
    /// The macro that holds the code, and the line that defines it.
    pub macro_name: Option<String>,
    pub macro_source: Option<SourceLine>,
    pub operands: Vec<Operand>,
    /// `None` for a device that does not have the code.
    pub results: [Option<String>; 2],
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Operand {
    pub code: String,
    pub values: [Option<String>; 2],
}

pub fn line_name(source: &Option<SourceLine>) -> String {
    let Some(source) = source else { return "an unknown line".into() };
    let file = source.file.as_ref().map(|file| format!(" of {file}")).unwrap_or_default();
    format!("line {}{file}", source.line)
}

impl Parting {
    pub(super) fn conclude(&mut self, verdict: Verdict) {
        self.is_rounding = matches!(verdict, Verdict::Rounding(_));
        (self.allowed, self.reason) = match verdict {
            Verdict::Rounding(reason) | Verdict::Open(reason) => (Some(true), reason),
            Verdict::Forbidden(reason) => (Some(false), reason),
            Verdict::Unknown(reason) => (None, reason),
        };
    }

    /// Takes back that the two results are forbidden, where something casts doubt on it.
    pub(crate) fn doubt(&mut self, why: &str) {
        if self.allowed == Some(false) {
            self.conclude(Verdict::Unknown(format!("{}, but {why}", self.reason)));
        }
    }

    /// For the details of a finding.
    pub(crate) fn lines(&self) -> Vec<String> {
        let Some(start) = &self.start else { return vec![format!("it was not followed to a line: {}", self.reason)] };
        let mut lines = vec![format!("{}, followed back with the same inputs on both:", self.result)];
        if let Some(load) = self.loads.first() {
            let further = match self.loads.len() - 1 {
                0 => String::new(),
                count => format!(", through {} more", count),
            };
            let (item, line) = (&load.work_item, line_name(&load.source));
            lines.push(format!("  {item} gets it from another by `{}` at {line}{further}", load.code));
        }
        if let Some(rounding) = &self.earlier_rounding {
            lines.push(format!("  rounding within the limits differs from {} on", line_name(&rounding.source)));
        }
        self.add_step(&mut lines, "they part", start);
        if let Some(other) = &self.other_code {
            self.add_step(&mut lines, "the other code is", other);
        }
        lines.push(match self.allowed {
            Some(true) => format!("  the specification allows both: {}", self.reason),
            Some(false) => format!("  the specification does not allow both: {}", self.reason),
            None => format!("  whether the specification allows both is not known: {}", self.reason),
        });
        if let Some(turn) = &self.turn {
            let turns_branch = self.branch.as_ref().is_some_and(|branch| branch.source == turn.source);
            self.add_step(&mut lines, if turns_branch { "that turns a branch" } else { "the difference grows" }, turn);
        }
        if let Some(branch) = &self.branch
            && self.turn.as_ref().is_none_or(|turn| turn.source != branch.source)
        {
            self.add_step(&mut lines, "that turns a branch", branch);
        }
        for (device, values) in self.devices.iter().zip(&self.changed_by_logging) {
            if let Some([plain, logged]) = values {
                lines.push(format!("  logging changes the result on {device} from {plain} to {logged}"));
            }
        }
        lines
    }

    fn add_step(&self, lines: &mut Vec<String>, what: &str, step: &Step) {
        lines.push(format!("  {what} at {}, in {}: `{}`", line_name(&step.source), step.work_item, step.code));
        if let Some(name) = &step.macro_name {
            let defined = step.macro_source.as_ref().map(|_| format!(", of {}", line_name(&step.macro_source)));
            lines.push(format!("    it is in the expansion of macro `{name}`{}", defined.unwrap_or_default()));
        }
        for operand in &step.operands {
            lines.push(format!("    `{}` is {}", operand.code, self.values(&operand.values)));
        }
        lines.push(format!("    it gives {}", self.values(&step.results)));
    }

    fn values(&self, values: &[Option<String>; 2]) -> String {
        if let [Some(first), Some(second)] = values
            && first == second
        {
            return format!("{first} on both");
        }
        let known = values.iter().zip(&self.devices).filter_map(|(value, device)| Some((value.as_ref()?, device)));
        known.map(|(value, device)| format!("{value} on {device}")).collect::<Vec<_>>().join(", and ")
    }
}
