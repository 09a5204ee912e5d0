//! The calls that the page lists: all of a short trace, and of a long one those around the findings.

use std::collections::BTreeMap;

use serde::Serialize;

use super::listing::{self, Listing};
use super::{MAX_ILLUSTRATED, Page};
use crate::diff::Difference;
use crate::{Result, show, trace};

const MAX_CALLS: u64 = 2000;

#[derive(Serialize)]
pub struct Row {
    number: u64,
    text: String,
    /// How many calls are left out before it.
    skipped: u64,
    failed: bool,
    /// What the findings at this call say of it.
    marks: Vec<String>,
}

fn marks(page: &Page, number: u64) -> Vec<String> {
    let mut marks = Vec::new();
    for finding in page.findings.findings.iter().filter(|finding| finding.call == Some(number)) {
        marks.push(match &finding.statuses {
            Some([_, second]) => format!("{}: {second}", finding.kind),
            None => finding.kind.into(),
        });
    }
    let was_written_here = |difference: &Difference| {
        difference.call != number && difference.data().is_some_and(|data| data.launch == Some(number))
    };
    if page.differences.iter().any(was_written_here) {
        marks.push("wrote data that differs".into());
    }
    marks
}

/// The rows, and the listings of the findings by their index. Both need the state at a call.
pub fn around_findings(page: &Page) -> Result<(Vec<Row>, BTreeMap<usize, Listing>)> {
    let findings = &page.findings.findings;
    let count = page.first.call_count();
    let launches = page.differences.iter().filter_map(|difference| difference.data()?.launch);
    let centres: Vec<_> = findings.iter().filter_map(|finding| finding.call).chain(launches).chain([1]).collect();
    let reach = if count <= MAX_CALLS { count } else { (MAX_CALLS / 2 / centres.len() as u64).clamp(5, 200) };
    let last = centres.iter().max().map_or(0, |centre| centre.saturating_add(reach));
    let mut rows = Vec::<Row>::new();
    let mut listings = BTreeMap::new();
    trace::walk(page.first, last, |state, call| {
        let number = call.number;
        if centres.iter().all(|centre| centre.abs_diff(number) > reach) {
            return Ok(());
        }
        let text = show::call(page.first, state, call);
        let skipped = number - 1 - rows.last().map_or(0, |row| row.number);
        rows.push(Row { number, text, skipped, failed: !call.succeeded(), marks: marks(page, number) });
        for (index, finding) in findings.iter().enumerate().take(MAX_ILLUSTRATED) {
            if finding.call == Some(number)
                && let Some(listing) = listing::of_finding(finding, call, state)
            {
                listings.insert(index, listing);
            }
        }
        Ok(())
    })?;
    Ok((rows, listings))
}
