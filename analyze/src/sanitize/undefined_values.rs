//! Follows an undefined value back from where it is used to where it comes from.

use super::findings::{Context, Fault};
use super::layout::{NEVER_WRITTEN, NO_ORIGIN, OPERANDS, STORED, UNWRITTEN};
use super::log::Report;
use super::operations;
use super::sites::{Operation, Role, Site};
use crate::Finding;
use crate::source::tree::Space;

/// How many times a value is followed through local memory.
const MAX_STEPS: usize = 16;

pub fn fault(context: &Context, used: &Report, use_site: &Site) -> Option<Fault> {
    let how = match use_site.role {
        Role::Use(how) => format!("uses it {how}"),
        Role::Atomic => "uses it in an atomic operation".into(),
        _ => format!("stores it into {}", context.object(used)),
    };
    let use_detail = format!("{} {how}, at {}", context.item(used), context.line(use_site));
    let mut origin = used.values[0];
    for _ in 0..MAX_STEPS {
        let Some(site) = context.sites.get(origin).filter(|_| origin != NO_ORIGIN) else { break };
        let earlier =
            |kind: u64| context.log.reports.iter().find(|report| report.kind == kind && report.site == origin);
        let finding = match (site.role, earlier(UNWRITTEN)) {
            (Role::Object { .. }, _) => context
                .finding(
                    "uninitialised-variable",
                    format!("uses `{}` before it has a value", site.location.text),
                    use_site,
                )
                .detail(format!("it is declared at {}", context.line(site)))
                .detail(format!("{} {how}", context.item(used)))
                .hint("give the variable a value on every path before it is read"),
            (Role::Operation(Operation::MissingReturn), _) => context
                .finding("missing-return", "uses the result of a function that ends without returning one", site)
                .detail(use_detail)
                .hint("return a value on every path"),
            (Role::Operation(_), _) => {
                let mut fault = operations::fault(context, earlier(OPERANDS).unwrap_or(used), site)?;
                fault.finding.details.push(format!("the result is not defined, and {use_detail}"));
                return Some(Fault { report: *used, ..fault });
            }
            (_, Some(read)) if read.values[1] == NEVER_WRITTEN => unwritten_memory(context, read)?.detail(use_detail),
            (_, Some(read)) => {
                let Some(stored) = first_undefined_store(context, read) else { break };
                origin = stored;
                continue;
            }
            _ => break,
        };
        return Some(Fault { finding, report: *used, is_note: false });
    }
    let finding = context
        .finding("uninitialised-variable", "uses a value that is not defined", use_site)
        .detail(format!("{} {how}; where it comes from is not known", context.item(used)));
    Some(Fault { finding, report: *used, is_note: false })
}

/// Where a value that was stored into this local memory came from. One that was only read from there and put back
/// leads on to an earlier read.
fn first_undefined_store(context: &Context, read: &Report) -> Option<u64> {
    let reports = || context.log.reports.iter();
    let mut origins: Vec<u64> = reports()
        .filter(|report| report.kind == STORED && report.object == read.object)
        .map(|report| report.values[0])
        .collect();
    origins.sort_unstable();
    let is_circular = |origin: &u64| {
        reports().any(|report| {
            report.kind == UNWRITTEN
                && report.site == *origin
                && report.object == read.object
                && report.values[1] != NEVER_WRITTEN
        })
    };
    origins.into_iter().find(|origin| !is_circular(origin))
}

fn unwritten_memory(context: &Context, read: &Report) -> Option<Finding> {
    let site = context.sites.get(read.site)?;
    let (kind, hint) = match context.space(read) {
        Some(Space::Local) => (
            "uninitialised-local-memory",
            "local memory starts undefined in each work-group: clear it, then pass a barrier, before it is read",
        ),
        _ => (
            "uninitialised-read",
            "a new buffer's contents are undefined: clear it with clEnqueueFillBuffer, or write all that the kernel reads",
        ),
    };
    let finding = context
        .finding(kind, format!("reads {} where nothing has written it", context.object(read)), site)
        .detail(format!(
            "{} reads `{}` at offset {}",
            context.item(read),
            site.location.code(context.units),
            read.values[0]
        ))
        .hint(hint);
    Some(Finding { argument: context.argument(read), ..finding })
}
