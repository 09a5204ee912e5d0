//! Words the faults of order: races, barriers and waits.

use super::findings::{Context, space_name, verb};
use super::layout::*;
use super::log::Report;
use super::sites::{Role, Site};
use crate::Finding;
use crate::source::tree::Space;

impl Context<'_> {
    pub fn spin(&self, report: &Report, site: &Site) -> Finding {
        let message = "waits in a loop for another work-item, which OpenCL does not promise to run";
        let hint =
            "work-items may run in lock-step or one by one: use one atomic operation, a barrier, or a second kernel";
        self.finding("spin-wait", message, site)
            .detail(format!("{} went round at least {} times", self.item(report), report.values[0]))
            .hint(hint)
    }

    pub fn race(&self, report: &Report, site: &Site) -> Finding {
        let [offset, cell] = report.values;
        let is_local = self.space(report) == Some(Space::Local);
        let other_kind = cell >> KIND_SHIFT & KIND_MASK;
        let other_site = self.sites.by_short_number(cell >> PLACE_SHIFT & PLACE_MASK);
        let both_write =
            site.role != Role::Load && other_site.map_or(other_kind != READ, |other| other.role != Role::Load);
        let group_wrote = !is_local && cell & GROUP_WROTE != 0;
        let kind = if both_write { "write-write" } else { "read-write" };
        let message =
            format!("has a {kind} data race in {} memory, on {}", space_name(self.space(report)), self.object(report));
        let other = self.other_item(report, cell, is_local);
        let rival = match other_site {
            // The cell has only the latest access of a group that wrote here before.
            _ if group_wrote && site.role != Role::Store && other_kind != WRITE => {
                "another work-group writes it".into()
            }
            Some(other_site) => {
                format!(
                    "{other} {} `{}` at {}",
                    verb(other_site),
                    other_site.location.code(self.units),
                    self.line(other_site)
                )
            }
            None => format!("{other} uses the same bytes"),
        };
        let hint = if is_local {
            "put barrier(CLK_LOCAL_MEM_FENCE) between the two accesses; work-items need not run in lock-step"
        } else {
            "within a group, put barrier(CLK_GLOBAL_MEM_FENCE) between them; across groups, use atomics or a second buffer"
        };
        let is_pixel = site.location.text.starts_with("read_image") || site.location.text.starts_with("write_image");
        let place = if is_pixel { String::new() } else { format!(" at offset {offset}") };
        let mut finding = self
            .finding("data-race", message, site)
            .detail(self.access(report, site) + &place)
            .detail(format!("{rival}, and nothing orders them"));
        finding.details.extend(self.shared_memory(report));
        finding.hint(hint)
    }

    /// Says so where another argument has the memory of the report's.
    fn shared_memory(&self, report: &Report) -> Option<String> {
        let own = self.argument(report)?;
        let roots = &self.launches[report.launch].roots;
        let root = (*roots.get(own)?)?;
        let other = (0..roots.len()).find(|&index| index != own && roots[index] == Some(root))?;
        Some(format!("arguments {} and {} lie in the same buffer", own.min(other), own.max(other)))
    }

    pub fn divergence(&self, report: &Report, site: &Site) -> Finding {
        let cell = report.values[1];
        let other_site = self.sites.by_short_number(cell >> PLACE_SHIFT & PLACE_MASK).unwrap_or(site);
        let goes = |site: &Site| match site.role {
            Role::KernelEnd => "leaves the kernel".into(),
            _ => format!("goes to the barrier at {}", self.line(site)),
        };
        let barrier = if site.role == Role::KernelEnd { other_site } else { site };
        self.finding("barrier-divergence", "has a barrier that not all work-items of a group reach", barrier)
            .detail(format!(
                "{} {}, while {} {}",
                self.item(report),
                goes(site),
                self.other_item(report, cell, true),
                goes(other_site)
            ))
            .hint("every work-item must reach every barrier: put the condition round the work, and do not return early")
    }

    pub fn pending_copy(&self, report: &Report, site: &Site) -> Finding {
        let finding = match self.sites.get(report.values[1]) {
            Some(copy) => {
                let message =
                    format!("{} {} before an asynchronous copy into it is waited for", verb(site), self.object(report));
                self.finding("invalid-operation", message, site)
                    .detail(format!("the copy starts at {}", self.line(copy)))
            }
            None => self.finding("invalid-operation", "ends before an asynchronous copy is waited for", site),
        };
        finding.hint("give the copy's event to wait_group_events first")
    }

    /// The work-item that a cell names. It keeps only the low bits of its number.
    fn other_item(&self, report: &Report, cell: u64, is_in_group: bool) -> String {
        let sizes = self.launches[report.launch].global_size.iter().zip(report.group);
        let items = sizes.map(|(size, group)| size.next_multiple_of(group)).fold(1, u64::saturating_mul);
        let low_bits = cell >> WHO_SHIFT & WHO_MASK;
        if items <= WHO_MASK && low_bits != report.item {
            self.name_item(report, low_bits)
        } else if is_in_group {
            "another work-item of its group".into()
        } else {
            "another work-item".into()
        }
    }
}
