//! What the page can ask for.

use anyhow::{Result, bail};
use cltrace_analyze::inspect::{self, Layout, Sought, Spot};
use cltrace_analyze::show::with_stacks;
use cltrace_analyze::{Runner, check, diff, sanitize};
use cltrace_proto::text;
use serde_json::{Value as Json, json};

use super::query::Query;
use super::session::{Opened, Session};
use super::{timeline, versions};
use crate::commands::inspect::item;
use crate::inspection::Inspected;

const PAGE_OF_COMMANDS: usize = 200;

pub enum Answer {
    Json(Json),
    Png(Vec<u8>),
}

pub fn answer(session: &Session, route: &str, query: &Query) -> Result<Answer> {
    let index = query.optional("trace")?.unwrap_or(0);
    let opened = session.opened(index)?;
    let trace = &opened.trace;
    Ok(Answer::Json(match route {
        "session" => describe(session),
        "progress" => session.jobs.progress(&query.get::<String>("of")?),
        "cancel" => json!(session.jobs.cancel(&query.get::<String>("of")?)),
        "search" => search(opened, query)?,
        "command" => command(session, index, query.get("call")?)?,
        "listings" => json!(inspect::listings(trace, query.get("call")?)?),
        "values" => {
            let call = query.get("call")?;
            let around = session.values(query, index, call, query.optional("device")?)?;
            let mut json = Inspected::new(&*session.command(index, call)?, &around, None)?.json();
            json["doubt"] = json!(around.doubt);
            json
        }
        "compare" => versions::compare(session, query)?,
        "rows" => versions::rows(session, query)?,
        "histograms" => versions::histograms(session, query)?,
        "picture" => return versions::picture(session, query).map(Answer::Png),
        "difference" => return versions::difference(session, query).map(Answer::Png),
        "writer" => {
            let spot = match query.text("pixel") {
                Some(pixel) => Spot::Pixel(item(pixel)?),
                None => Spot::Byte(query.get("byte")?),
            };
            let (device, call, argument) = (session.device(query)?, query.get("call")?, query.get("argument")?);
            json!({ "item": session.job(query, |runner| inspect::writer_of(runner, trace, device, call, (argument, spot)))? })
        }
        "item" => {
            let (device, call, id) = (session.device(query)?, query.get("call")?, item(&query.get::<String>("item")?)?);
            json!(session.job(query, |runner| inspect::work_item(runner, trace, device, call, id))?)
        }
        "history" => {
            let device = query.optional("device")?.map(|device| session.checked_device(device)).transpose()?;
            let layout = query.text("as").map(Layout::named).transpose()?;
            let object: String = query.get("object")?;
            json!(session.job(query, |runner| inspect::history(
                trace,
                &object,
                device.map(|device| (runner, device)),
                layout
            ))?)
        }
        "findings" => findings(session, index, query)?,
        "timeline" => timeline::spans(session, index, query)?,
        "totals" => timeline::totals(session, index, query)?,
        _ => bail!("there is no such request"),
    }))
}

fn describe(session: &Session) -> Json {
    let describe = |opened: &Opened| {
        let trace = &opened.trace;
        json!({
            "name": opened.name,
            "command": text::line(&trace.header().command),
            "recorded_on": trace.device().map(|device| device.label()),
            "ending": trace.ending().map(cltrace_analyze::show::ending),
            "damage": trace.known_damage().map(ToString::to_string),
            "nanoseconds": opened.entries.iter().map(|entry| entry.start.saturating_add(entry.duration)).max(),
            "device": opened.device,
            "overview": opened.overview,
        })
    };
    let devices: Vec<_> = session.machine.devices().iter().map(|device| device.label()).collect();
    json!({ "traces": session.traces.iter().map(describe).collect::<Vec<_>>(), "devices": devices })
}

/// The commands with a text in their name.
fn search(opened: &Opened, query: &Query) -> Result<Json> {
    let text = query.text("text").unwrap_or_default().to_lowercase();
    let has_text: Vec<bool> =
        opened.overview.steps.iter().map(|step| step.name.to_lowercase().contains(&text)).collect();
    let calls = query.optional("first")?.unwrap_or(0)..=query.optional("last")?.unwrap_or(u64::MAX);
    let matching = opened
        .entries
        .iter()
        .filter(|entry| has_text[entry.step as usize] && calls.contains(&entry.call) && opened.is_listed(entry));
    let page = matching.clone().skip(query.optional("skip")?.unwrap_or(0)).take(PAGE_OF_COMMANDS);
    let page: Vec<_> = page.map(|entry| json!({ "first_call": entry.call, "step": entry.step })).collect();
    Ok(json!({ "count": matching.count(), "commands": page }))
}

/// With its neighbours, and with the call of the other trace that is the same launch of the same kernel.
fn command(session: &Session, index: usize, call: u64) -> Result<Json> {
    let opened = session.opened(index)?;
    let command = session.command(index, call)?;
    let place = opened.entries.partition_point(|entry| entry.call < call);
    let (earlier, later) = opened.entries.split_at(place);
    let name = command.kernel.as_ref().unwrap_or(&command.function);
    let alike = opened.calls_named(name);
    let position = alike.binary_search(&call).ok();
    let other = session.traces.get(1 - index.min(1));
    let mut json = json!(*command);
    json["previous"] = json!(earlier.iter().rfind(|entry| opened.is_listed(entry)).map(|entry| entry.call));
    json["next"] =
        json!(later.iter().find(|entry| entry.call > call && opened.is_listed(entry)).map(|entry| entry.call));
    json["step"] = json!(later.first().filter(|entry| entry.call == call).map(|entry| entry.step));
    if let Some(position) = position {
        json["alike"] = json!({
            "position": position,
            "count": alike.len(),
            "previous": alike[..position].last(),
            "next": alike.get(position + 1),
        });
        json["twin"] = json!(other.and_then(|other| other.calls_named(name).get(position).copied()));
    }
    Ok(json)
}

fn findings(session: &Session, index: usize, query: &Query) -> Result<Json> {
    let trace = &session.opened(index)?.trace;
    let find = |sought| {
        let device = session.device(query)?;
        session.job(query, |runner| inspect::find_first(runner, trace, device, sought, 1))
    };
    let findings = match query.text("by").unwrap_or_default() {
        "check" => check::check(trace, None)?,
        "diff" => diff::diff(trace, &session.opened(1 - index.min(1))?.trace, &diff::Options::default())?.findings,
        "nan" => find(Sought::Nan)?,
        "inf" => find(Sought::Infinity)?,
        "sanitize" => {
            let device = session.device(query)?;
            let sanitized = session
                .job(query, |runner| sanitize::sanitize(runner, trace, device, &sanitize::Options::default()))?;
            let mut findings = sanitized.findings;
            let gaps = sanitized.coverage.gaps.iter().filter(|gap| gap.partly_checked);
            findings.incomplete.extend(gaps.map(|gap| format!("`{}` {}", gap.kernel, gap.reason)));
            findings
        }
        _ => bail!("there is no such search"),
    };
    Ok(json!(with_stacks(trace, findings)))
}
