//! One HTML file that shows a comparison, and needs nothing else.

mod calls;
mod devices;
mod listing;
mod picture;

use cltrace_proto::file::Trace;
use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde::Serialize;

use crate::diff::Difference;
use crate::{Error, Finding, Findings, Result};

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
    let findings = &page.findings.findings;
    let (calls, mut listings) = calls::around_findings(page);
    let mut unused: Vec<_> = page.differences.iter().filter(|difference| difference.data().is_some()).collect();
    let mut cards = Vec::new();
    for (index, finding) in findings.iter().enumerate() {
        // A finding that explains a difference is at the launch, where the difference is at the read.
        let is_about = |difference: &&Difference| {
            let data = difference.data();
            [Some(difference.call), data.and_then(|data| data.launch)].contains(&finding.call)
                && (finding.kind != "data-differs" || data.is_some_and(|data| data.argument == finding.argument))
        };
        let difference = unused.iter().position(is_about).map(|place| unused.remove(place));
        let data = difference.and_then(Difference::data).filter(|_| index < MAX_ILLUSTRATED);
        cards.push(Card { finding, listing: listings.remove(&index), picture: data.and_then(picture::draw) });
    }
    if let Some(card) = cards.first_mut().filter(|card| card.picture.is_none() && card.finding.statuses.is_none()) {
        let is_its = |difference: &&&Difference| difference.kernel == card.finding.kernel;
        card.picture = unused.iter().find(is_its).and_then(|difference| picture::draw(difference.data()?));
    }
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
        environment.add_template("style.css", include_str!("style.css"))?;
        environment.get_template("page.html")?.render(values)
    };
    fill().map_err(|error| Error::Cannot(format!("the page could not be made: {error}")))
}
