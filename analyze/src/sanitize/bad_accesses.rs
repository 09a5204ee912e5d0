//! Words the faults of single accesses to memory.

use cltrace_proto::text;

use super::findings::{Context, verb};
use super::layout::STRAY;
use super::log::Report;
use super::sites::{Role, Site};
use crate::Finding;
use crate::lab::oclgrind::BOUNDS_HINT;
use crate::source::tree::Space;

impl Context<'_> {
    pub fn out_of_bounds(&self, report: &Report, site: &Site) -> Finding {
        let kind = if site.role == Role::Load { "out-of-bounds-read" } else { "out-of-bounds-write" };
        let access = self.access(report, site);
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
            Some(Role::Object { .. }) if site.location.text.contains("->") => {
                "check that the host lays the struct out as the kernel does, with its padding, and the index against the length"
            }
            _ => BOUNDS_HINT,
        };
        self.finding(kind, format!("{} out of bounds, {side} of {}", verb(site), self.object(report)), site)
            .detail(format!("{access} at offset {offset}, and it {holds}"))
            .hint(hint)
    }

    pub fn misaligned(&self, report: &Report, site: &Site) -> Finding {
        let [offset, alignment] = report.values;
        let message = format!("{} {} at an address that is not aligned", verb(site), self.object(report));
        let access = self.access(report, site);
        let hint = if offset.is_multiple_of(alignment) {
            "the object itself starts at such an address: declare it with __attribute__((aligned(N))), or as the wider type"
        } else {
            "a pointer must be aligned to its whole type, also a vector: use vloadN and vstoreN, or pad the rows"
        };
        self.finding("misaligned-access", message, site)
            .detail(format!(
                "{access} at offset {offset}, and its type needs an address that is a multiple of {alignment}"
            ))
            .hint(hint)
    }

    pub fn outside_member(&self, report: &Report, site: &Site) -> Finding {
        let [offset, size] = report.values;
        let message = format!("{} outside an array that is a member of {}", verb(site), self.object(report));
        let access = self.access(report, site);
        self.finding("out-of-bounds-index", message, site)
            .detail(format!("{access} at offset {}, and the array holds {}", offset as i64, text::count(size, "byte")))
            .hint("check the index against the array's length")
    }

    pub fn dangling(&self, report: &Report, site: &Site) -> Finding {
        let message = format!("{} {} after its block has ended", verb(site), self.object(report));
        self.finding("dangling-pointer", message, site)
            .detail(format!("{} does, through `{}`", self.item(report), site.location.code(self.units)))
            .hint("declare the variable in a block that lasts as long as the pointer")
    }

    pub fn aliasing(&self, report: &Report, site: &Site) -> Finding {
        let message = format!("{} {} through a pointer to another type", verb(site), self.object(report));
        let held = type_of(self.sites.get(report.object));
        self.finding("strict-aliasing", message, site)
            .detail(format!(
                "`{}` has type {}, and it holds {held}",
                site.location.code(self.units),
                type_of(Some(site))
            ))
            .hint("a compiler may take the two to be other memory: use a union, as_TYPE, or a pointer to uchar")
    }

    pub fn against_flags(&self, report: &Report, site: &Site) -> Finding {
        let flag = if site.role == Role::Load { "CL_MEM_WRITE_ONLY" } else { "CL_MEM_READ_ONLY" };
        let message = format!("{} {}, which is {flag}", verb(site), self.object(report));
        self.finding("access-against-flags", message, site)
            .detail(format!("{} does, at offset {}", self.item(report), report.values[0]))
            .hint("create the buffer with CL_MEM_READ_WRITE")
    }
}

fn type_of(site: Option<&Site>) -> &'static str {
    site.and_then(|site| site.scalar).map_or("another", |scalar| scalar.name())
}
