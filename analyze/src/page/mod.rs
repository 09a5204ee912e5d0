//! One HTML file that shows a comparison, and needs nothing else.

mod calls;
mod devices;
mod listing;
mod picture;

use std::collections::BTreeMap;

use cltrace_proto::file::Trace;
use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde::Serialize;

use crate::diff::Difference;
use crate::{Error, Finding, Findings, Result};

pub(crate) use picture::png_of;

/// The colours and fonts of the page, in light and dark. The viewer has the same.
pub const THEME: &str = include_str!("theme.css");

/// Further findings get their text only.
const MAX_ILLUSTRATED: usize = 8;

pub struct Page<'a> {
    pub title: &'a str,
    pub findings: &'a Findings,
    /// Those of data get a picture, beside the finding that is at their call.
    pub differences: &'a [Difference],
    /// The trace whose call numbers the findings have.
    pub first: &'a Trace,
    pub second: Option<&'a Trace>,
}

#[derive(Serialize)]
struct Card<'a> {
    finding: &'a Finding,
    listing: Option<listing::Listing>,
    picture: Option<picture::Picture>,
}

pub fn render(page: &Page) -> Result<String> {
    let (calls, listings) = calls::around_findings(page)?;
    let cards = cards(page, listings);
    let runs = match (page.first.is_replay(), page.second.map(Trace::is_replay)) {
        (false, None | Some(true)) => ["recorded", "replayed"],
        (true, Some(false)) => ["replayed", "recorded"],
        _ => ["first", "second"],
    };
    let values = context! {
        title => page.title,
        status => page.findings.exit_status(),
        runs => Serde(runs),
        cards => Serde(cards),
        notes => Serde(&page.findings.notes),
        incomplete => Serde(&page.findings.incomplete),
        devices => Serde(devices::side_by_side(page)),
        calls => Serde(calls),
        call_count => page.first.call_count(),
        version => env!("CARGO_PKG_VERSION"),
    };
    let fill = || {
        let mut environment = Environment::new();
        // The name's ending turns escaping on.
        environment.add_template("page.html", include_str!("page.html"))?;
        environment.add_template("theme.css", THEME)?;
        environment.add_template("style.css", include_str!("style.css"))?;
        environment.get_template("page.html")?.render(values)
    };
    fill().map_err(|error| Error::Cannot(format!("the page could not be made: {error}")))
}

/// A card for each finding. Each difference is drawn at most once.
fn cards<'a>(page: &Page<'a>, mut listings: BTreeMap<usize, listing::Listing>) -> Vec<Card<'a>> {
    let mut unused: Vec<_> = page.differences.iter().filter(|difference| difference.data().is_some()).collect();
    let mut cards = Vec::new();
    for (index, finding) in page.findings.findings.iter().enumerate() {
        let mut picture = None;
        if let Some(place) = unused.iter().position(|difference| is_about(finding, difference)) {
            let difference = unused.remove(place);
            if index < MAX_ILLUSTRATED {
                picture = difference.data().and_then(picture::draw);
            }
        }
        cards.push(Card { finding, listing: listings.remove(&index), picture });
    }
    // The root cause may be at another call than the data that it spoils.
    if let Some(first) = cards.first_mut()
        && first.picture.is_none()
        && first.finding.statuses.is_none()
        && let Some(difference) = unused.iter().find(|difference| difference.kernel == first.finding.kernel)
    {
        first.picture = difference.data().and_then(picture::draw);
    }
    cards
}

fn is_about(finding: &Finding, difference: &Difference) -> bool {
    let Some(data) = difference.data() else { return false };
    // A finding that explains a difference is at the launch, where the difference is at the read.
    let is_at_its_call = finding.call == Some(difference.call) || finding.call == data.launch;
    is_at_its_call && (finding.kind != "data-differs" || finding.argument == data.argument)
}
