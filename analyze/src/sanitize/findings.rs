//! Turns the reports of one kernel into findings.

use super::checked_trace::Planned;
use super::layout::*;
use super::log::{Log, Report};
use super::sites::{Operation, Role, Site, Sites};
use super::{operations, undefined_values};
use crate::Finding;
use crate::source::OwnedUnit;
use crate::source::tree::Space;

/// What the reports of a kernel refer to.
pub struct Context<'a> {
    pub units: &'a [OwnedUnit],
    pub sites: &'a Sites,
    pub log: &'a Log,
    pub launches: &'a [Planned],
}

/// A finding whose message goes on from the kernel's name.
pub struct Fault {
    pub finding: Finding,
    pub report: Report,
    /// No driver is known to make anything of it.
    pub is_note: bool,
}

/// In the order of their launches, and within one the most basic first.
pub fn faults(context: &Context) -> Vec<Fault> {
    let mut reports: Vec<_> = context.log.reports.iter().filter(|report| report.kind >= FIRST_FAULT).collect();
    let is_read = |report: &Report| context.sites.get(report.site).is_some_and(|site| site.role == Role::Load);
    // An index that runs into the next row makes a race there.
    let is_index = |report: &Report| {
        let role = context.sites.get(report.site).map(|site| site.role);
        report.kind == OUTSIDE_MEMBER || role == Some(Role::Operation(Operation::Subscript))
    };
    let rank = |report: &Report| if is_index(report) { ENDED } else { report.kind };
    reports.sort_by_key(|report| (report.launch, rank(report), report.kind != RACE && is_read(report), report.site));
    let mut faults: Vec<Fault> = Vec::new();
    for report in reports {
        let Some(fault) = context.fault(report) else { continue };
        match faults.iter_mut().find(|earlier| context.follows_from(&fault, earlier)) {
            Some(earlier) => earlier.finding.folded += 1,
            None => faults.push(fault),
        }
    }
    faults
}

impl Context<'_> {
    /// Whether a fault only says again what an earlier one of the same kernel has said.
    fn follows_from(&self, fault: &Fault, earlier: &Fault) -> bool {
        let [later_finding, earlier_finding] = [&fault.finding, &earlier.finding];
        let is_same_line = later_finding.source == earlier_finding.source;
        let is_unwritten = later_finding.kind.starts_with("uninitialised");
        if earlier.report.kind == DIVERGENCE {
            return true;
        }
        if later_finding.kind == earlier_finding.kind && later_finding.message == earlier_finding.message {
            let is_per_object = is_unwritten || matches!(fault.report.kind, RACE | AGAINST_FLAGS);
            return is_per_object || is_same_line;
        }
        if later_finding.kind == "out-of-bounds-index" {
            return earlier.report.kind == OUT_OF_BOUNDS && is_same_line;
        }
        // A read that comes too early, or after a store that was not made, finds nothing written.
        let disturbs_stores =
            matches!(earlier.report.kind, RACE | MISALIGNED) || earlier_finding.kind == "out-of-bounds-write";
        disturbs_stores && is_unwritten && later_finding.kind != "uninitialised-variable"
    }

    fn fault(&self, report: &Report) -> Option<Fault> {
        let site = self.sites.get(report.site)?;
        let finding = match report.kind {
            OUT_OF_BOUNDS | STRAY => self.out_of_bounds(report, site),
            MISALIGNED => self.misaligned(report, site),
            OUTSIDE_MEMBER => self.outside_member(report, site),
            ENDED => self.dangling(report, site),
            OTHER_TYPE => self.aliasing(report, site),
            AGAINST_FLAGS => self.against_flags(report, site),
            RACE => self.race(report, site),
            DIVERGENCE => self.divergence(report, site),
            SPIN => self.spin(report, site),
            COPY_PENDING => self.pending_copy(report, site),
            UNDEFINED => return operations::fault(self, report, site),
            USED => return undefined_values::fault(self, report, site),
            _ => return None,
        };
        Some(Fault { finding: Finding { argument: self.argument(report), ..finding }, report: *report, is_note: false })
    }

    pub fn finding(&self, kind: &'static str, message: impl Into<String>, site: &Site) -> Finding {
        let mut finding = Finding {
            source: site.location.line(self.units),
            confidence: Some("certain"),
            ..Finding::new(kind, message)
        };
        finding.details.extend(
            site.location.macro_name(self.units).map(|name| format!("it is in the expansion of macro `{name}`")),
        );
        finding
    }

    /// `line 7, `text``.
    pub fn line(&self, site: &Site) -> String {
        let Some(line) = site.location.line(self.units) else { return "an unknown line".into() };
        let file = line.file.map(|file| format!(" of {file}")).unwrap_or_default();
        format!("line {}{file}, `{}`", line.line, line.text)
    }

    pub fn item(&self, report: &Report) -> String {
        self.name_item(report, report.item)
    }

    /// ``work-item (3) reads `in[i]` ``.
    pub fn access(&self, report: &Report, site: &Site) -> String {
        format!("{} {} `{}`", self.item(report), verb(site), site.location.code(self.units))
    }

    pub fn name_item(&self, report: &Report, item: u64) -> String {
        let launch = &self.launches[report.launch];
        format!("work-item {}", report.global_id(item, launch.global_size, launch.global_offset))
    }

    pub fn space(&self, report: &Report) -> Option<Space> {
        match self.sites.get(report.object)?.role {
            Role::Object { space, .. } => Some(space),
            _ => None,
        }
    }

    pub fn argument(&self, report: &Report) -> Option<usize> {
        match self.sites.get(report.object)?.role {
            Role::Object { argument, .. } => argument,
            _ => None,
        }
    }

    /// ``argument 1 (`out`)``, or ``local `tile` ``.
    pub fn object(&self, report: &Report) -> String {
        let Some(object) = self.sites.get(report.object) else { return "an allocation".into() };
        match self.argument(report) {
            Some(index) => format!("argument {index} (`{}`)", object.location.text),
            None => format!("{} `{}`", space_name(self.space(report)), object.location.text),
        }
    }
}

pub fn verb(site: &Site) -> &'static str {
    match site.role {
        Role::Load => "reads",
        Role::Atomic => "updates",
        _ => "writes",
    }
}

pub fn space_name(space: Option<Space>) -> &'static str {
    match space {
        Some(Space::Private) => "private",
        Some(Space::Local) => "local",
        Some(Space::Constant) => "constant",
        Some(Space::Global) | None => "global",
    }
}
