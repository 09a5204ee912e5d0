//! The calls that the page lists: all of a short trace, and of a long one those around the findings.

use std::collections::BTreeMap;

use cltrace_proto::Call;
use cltrace_proto::state::State;
use serde::Serialize;

use super::listing::{self, Listing};
use super::{MAX_ILLUSTRATED, Page};
use crate::show;
use crate::source::Signatures;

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
    let findings = page.findings.findings.iter().filter(|finding| finding.call == Some(number));
    let own = findings.map(|finding| match &finding.statuses {
        Some([_, second]) => format!("{}: {second}", finding.kind),
        None => finding.kind.into(),
    });
    let wrote =
        page.differences.iter().any(|d| d.call != number && d.data().is_some_and(|data| data.launch == Some(number)));
    own.chain(wrote.then(|| "wrote data that differs".into())).collect()
}

/// The rows, and the listings of the findings by their index. Both need the state at a call.
pub fn around_findings(page: &Page) -> (Vec<Row>, BTreeMap<usize, Listing>) {
    let findings = &page.findings.findings;
    let count = page.first.call_count();
    let launches = page.differences.iter().filter_map(|difference| difference.data()?.launch);
    let centres: Vec<_> = findings.iter().filter_map(|finding| finding.call).chain(launches).chain([1]).collect();
    let reach = if count <= MAX_CALLS { count } else { (MAX_CALLS / 2 / centres.len() as u64).clamp(5, 200) };
    let last = centres.iter().max().map_or(0, |centre| centre.saturating_add(reach));
    let mut rows = Vec::<Row>::new();
    let mut listings = BTreeMap::new();
    let mut calls = page.first.calls();
    let mut call = Call::default();
    let mut state = State::default();
    let mut signatures = Signatures::default();
    while calls.read_into(&mut call) && call.number <= last {
        let number = call.number;
        if centres.iter().any(|centre| centre.abs_diff(number) <= reach) {
            let text = show::call(page.first, &state, &call);
            let skipped = number - 1 - rows.last().map_or(0, |row| row.number);
            rows.push(Row { number, text, skipped, failed: !call.succeeded(), marks: marks(page, number) });
            let here =
                findings.iter().enumerate().take(MAX_ILLUSTRATED).filter(|(_, finding)| finding.call == Some(number));
            listings.extend(
                here.filter_map(|(index, finding)| Some((index, listing::of_finding(finding, &call, &state)?))),
            );
        }
        signatures.complete(&state, &mut call);
        state.apply(&call);
    }
    (rows, listings)
}
