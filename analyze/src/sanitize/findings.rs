//! Turns the reports of one kernel into findings.

use cltrace_proto::text;

use super::checked_trace::Planned;
use super::layout::*;
use super::log::{Log, Report};
use super::sites::{Role, Site, Sites};
use super::{operations, undefined_values};
use crate::Finding;
use crate::lab::oclgrind::BOUNDS_HINT;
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
    reports.sort_by_key(|report| (report.launch, report.kind, report.kind != RACE && is_read(report), report.site));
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
        let is_same_kind = later_finding.kind == earlier_finding.kind;
        let is_same_message = is_same_kind && later_finding.message == earlier_finding.message;
        let is_unwritten = later_finding.kind.starts_with("uninitialised");
        // A read that comes too early, or after a store that was not made, finds nothing written.
        let disturbs_stores = matches!(earlier.report.kind, DIVERGENCE | RACE | MISALIGNED)
            || earlier_finding.kind == "out-of-bounds-write";
        let is_per_object = matches!(fault.report.kind, RACE | DIVERGENCE | AGAINST_FLAGS) || is_unwritten;
        (is_same_message && (is_per_object || later_finding.source == earlier_finding.source))
            || (is_unwritten && later_finding.kind != "uninitialised-variable" && disturbs_stores)
            || (later_finding.kind == "out-of-bounds-index"
                && earlier.report.kind == OUT_OF_BOUNDS
                && later_finding.source == earlier_finding.source)
            || earlier.report.kind == DIVERGENCE
    }

    fn fault(&self, report: &Report) -> Option<Fault> {
        let site = self.sites.get(report.site)?;
        let finding = match report.kind {
            OUT_OF_BOUNDS | STRAY => self.out_of_bounds(report, site),
            MISALIGNED => self.misaligned(report, site),
            ENDED => self
                .finding("dangling-pointer", format!("{} {} after its block has ended", verb(site), self.object(report)), site)
                .detail(format!("{} does, through `{}`", self.item(report), site.code(self.units)))
                .hint("declare the variable in a block that lasts as long as the pointer"),
            OUTSIDE_MEMBER => {
                let [offset, size] = report.values;
                let access = format!("{} {} `{}`", self.item(report), verb(site), site.code(self.units));
                self.finding("out-of-bounds-index", format!("{} outside an array that is a member of {}", verb(site), self.object(report)), site)
                    .detail(format!("{access} at offset {}, and the array holds {}", offset as i64, text::count(size, "byte")))
                    .hint("check the index against the array's length")
            }
            COPY_PENDING => self.pending_copy(report, site),
            RACE => self.race(report, site),
            DIVERGENCE => self.divergence(report, site),
            SPIN => self
                .finding("spin-wait", "waits in a loop for another work-item, which OpenCL does not promise to run", site)
                .detail(format!("{} went round {} times", self.item(report), report.values[0]))
                .hint("work-items may run in lock-step or one after another: use one atomic operation, a barrier, or a second kernel"),
            OTHER_TYPE => self
                .finding("strict-aliasing", format!("{} {} through a pointer to another type", verb(site), self.object(report)), site)
                .detail(format!("`{}` has type {}, and it holds {}", site.code(self.units), type_of(Some(site)), type_of(self.sites.get(report.object))))
                .hint("a compiler may take the two to be other memory: use a union, as_TYPE, or a pointer to uchar"),
            AGAINST_FLAGS => {
                let flag = if site.role == Role::Load { "CL_MEM_WRITE_ONLY" } else { "CL_MEM_READ_ONLY" };
                self.finding("access-against-flags", format!("{} {}, which is {flag}", verb(site), self.object(report)), site)
                    .detail(format!("{} does, at offset {}", self.item(report), report.values[0]))
                    .hint("create the buffer with CL_MEM_READ_WRITE")
            }
            UNDEFINED => return operations::fault(self, report, site),
            USED => return undefined_values::fault(self, report, site),
            _ => return None,
        };
        Some(Fault { finding: Finding { argument: self.argument(report), ..finding }, report: *report, is_note: false })
    }

    pub fn finding(&self, kind: &'static str, message: impl Into<String>, site: &Site) -> Finding {
        let mut finding =
            Finding { source: site.line(self.units), confidence: Some("certain"), ..Finding::new(kind, message) };
        finding
            .details
            .extend(site.macro_name(self.units).map(|name| format!("it is in the expansion of macro `{name}`")));
        finding
    }

    /// `line 7, `text``.
    pub fn line(&self, site: &Site) -> String {
        let Some(line) = site.line(self.units) else { return "an unknown line".into() };
        let file = line.file.map(|file| format!(" of {file}")).unwrap_or_default();
        format!("line {}{file}, `{}`", line.line, line.text)
    }

    pub fn item(&self, report: &Report) -> String {
        self.name_item(report, report.item)
    }

    fn name_item(&self, report: &Report, item: u64) -> String {
        let launch = &self.launches[report.launch];
        format!("work-item {}", report.global_id(item, launch.global_size, launch.global_offset))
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
            Some(index) => format!("argument {index} (`{}`)", object.text),
            None => format!("{} `{}`", space_name(self.space(report)), object.text),
        }
    }

    fn out_of_bounds(&self, report: &Report, site: &Site) -> Finding {
        let kind = if site.role == Role::Load { "out-of-bounds-read" } else { "out-of-bounds-write" };
        let access = format!("{} {} `{}`", self.item(report), verb(site), site.code(self.units));
        let [offset, size] = report.values;
        if report.kind == STRAY {
            return self
                .finding(
                    kind,
                    format!("{} out of bounds, through a pointer that lies in no buffer or allocation", verb(site)),
                    site,
                )
                .detail(format!("{access} at address {offset:#x}"))
                .hint("check where the pointer comes from, and the index against the length");
        }
        let offset = offset as i64;
        let side = if offset < 0 { "before the start" } else { "past the end" };
        let holds = if size == 0 { "is NULL".into() } else { format!("holds {}", text::count(size, "byte")) };
        let hint = match self.sites.get(report.object).map(|object| object.role) {
            Some(Role::Object { space: Space::Private, .. }) => "check the index against the array's length",
            Some(Role::Object { space: Space::Local, .. }) => {
                "check the index against the array's length, and that against the work-group size"
            }
            Some(Role::Object { has_vector_of_three: true, .. }) => {
                "a vector of three takes the room of four elements; check that the host lays the data out so"
            }
            _ => BOUNDS_HINT,
        };
        self.finding(kind, format!("{} out of bounds, {side} of {}", verb(site), self.object(report)), site)
            .detail(format!("{access} at offset {offset}, and it {holds}"))
            .hint(hint)
    }

    fn misaligned(&self, report: &Report, site: &Site) -> Finding {
        let [offset, alignment] = report.values;
        let message = format!("{} {} at an address that is not aligned", verb(site), self.object(report));
        let access = format!("{} {} `{}` at offset {offset}", self.item(report), verb(site), site.code(self.units));
        let hint = if offset.is_multiple_of(alignment) {
            "the object itself starts at such an address: declare it with __attribute__((aligned(N))), or as the wider type"
        } else {
            "a pointer must be aligned to its whole type, also a vector: use vloadN and vstoreN, or pad the rows"
        };
        self.finding("misaligned-access", message, site)
            .detail(format!("{access}, and its type needs an address that is a multiple of {alignment}"))
            .hint(hint)
    }

    fn pending_copy(&self, report: &Report, site: &Site) -> Finding {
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

    fn race(&self, report: &Report, site: &Site) -> Finding {
        let [offset, cell] = report.values;
        let is_local = self.space(report) == Some(Space::Local);
        let other_kind = cell >> KIND_SHIFT & KIND_MASK;
        let other_site = self.sites.by_short_number(cell >> PLACE_SHIFT & PLACE_MASK);
        let both_write =
            site.role != Role::Load && other_site.map_or(other_kind != READ, |other| other.role != Role::Load);
        let group_wrote = !is_local && cell >> 63 == 1;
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
                format!("{other} {} `{}` at {}", verb(other_site), other_site.code(self.units), self.line(other_site))
            }
            None => format!("{other} uses the same bytes"),
        };
        let hint = if is_local {
            "put barrier(CLK_LOCAL_MEM_FENCE) between the two accesses; work-items need not run in lock-step"
        } else {
            "within a group, put barrier(CLK_GLOBAL_MEM_FENCE) between them; across groups, use atomics or a second buffer"
        };
        let is_pixel = site.text.starts_with("read_image") || site.text.starts_with("write_image");
        let place = if is_pixel { String::new() } else { format!(" at offset {offset}") };
        self.finding("data-race", message, site)
            .detail(format!("{} {} `{}`{place}", self.item(report), verb(site), site.code(self.units)))
            .detail(format!("{rival}, and nothing orders them"))
            .hint(hint)
    }

    fn divergence(&self, report: &Report, site: &Site) -> Finding {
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
}

pub fn verb(site: &Site) -> &'static str {
    match site.role {
        Role::Load => "reads",
        Role::Atomic => "updates",
        _ => "writes",
    }
}

fn type_of(site: Option<&Site>) -> &'static str {
    site.and_then(|site| site.scalar).map_or("another", |scalar| scalar.name())
}

fn space_name(space: Option<Space>) -> &'static str {
    match space {
        Some(Space::Private) => "private",
        Some(Space::Local) => "local",
        Some(Space::Constant) => "constant",
        Some(Space::Global) | None => "global",
    }
}
