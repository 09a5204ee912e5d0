//! A stretch of time as spans on tracks, with no more of them than there are pixels.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use cltrace_analyze::profile;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::query::Query;
use super::session::{Entry, Opened, Session};

const MAX_PIXELS: u64 = 4000;
/// Further threads share the last track.
const MAX_THREADS: u32 = 16;

/// In nanoseconds from the first call.
#[derive(Clone, Copy, Serialize)]
pub struct Span {
    call: u64,
    step: u32,
    start: u64,
    duration: u64,
}

impl Span {
    fn of(entry: &Entry) -> Self {
        Self { call: entry.call, step: entry.step, start: entry.start, duration: entry.duration }
    }
}

pub fn spans(session: &Session, index: usize, query: &Query) -> Result<Json> {
    let opened = session.opened(index)?;
    let mut tracks = BTreeMap::<u32, Track>::new();
    let empty = Track {
        from: query.get("from")?,
        to: query.get("to")?,
        pixels: query.get::<u64>("pixels")?.clamp(1, MAX_PIXELS),
        spans: BTreeMap::new(),
    };
    for entry in &opened.entries {
        tracks.entry(entry.thread.min(MAX_THREADS)).or_insert_with(|| empty.clone()).add(Span::of(entry));
    }
    let mut all: Vec<Json> = tracks.iter().map(|(thread, track)| track.json(format!("host thread {thread}"))).collect();
    if let Some(spans) = device_spans(session, index, query)? {
        let mut track = empty;
        for &span in spans.iter() {
            track.add(span);
        }
        all.push(track.json("device".into()));
    }
    Ok(json!({ "tracks": all }))
}

/// The time of each step in the whole trace.
pub fn totals(session: &Session, index: usize, query: &Query) -> Result<Json> {
    let on_host = sums(session.opened(index)?.entries.iter().map(Span::of));
    let spans = device_spans(session, index, query)?.unwrap_or_default();
    let device_end = spans.last().map_or(0, |last| last.start.saturating_add(last.duration));
    Ok(json!({ "host": on_host, "device": sums(spans.iter().copied()), "device_end": device_end }))
}

#[derive(Serialize)]
struct Sum {
    step: u32,
    count: u64,
    nanoseconds: u64,
    longest: Span,
}

/// The longest first.
fn sums(spans: impl Iterator<Item = Span>) -> Vec<Sum> {
    let mut by_step = BTreeMap::new();
    for span in spans {
        let sum = by_step.entry(span.step).or_insert(Sum { step: span.step, count: 0, nanoseconds: 0, longest: span });
        sum.count += 1;
        sum.nanoseconds = sum.nanoseconds.saturating_add(span.duration);
        if span.duration > sum.longest.duration {
            sum.longest = span;
        }
    }
    let mut sums: Vec<Sum> = by_step.into_values().collect();
    sums.sort_by_key(|sum| std::cmp::Reverse(sum.nanoseconds));
    sums
}

/// `None` where the request names no device.
fn device_spans(session: &Session, index: usize, query: &Query) -> Result<Option<Arc<Vec<Span>>>> {
    if query.text("device").is_none() {
        return Ok(None);
    }
    let (opened, device) = (session.opened(index)?, session.device(query)?);
    let time = || {
        let replay = session.job(query, |runner| profile::timed_run(runner, &opened.trace, device))?;
        Ok(on_device(opened, &replay))
    };
    session.device_times.get((index, device), time).map(Some)
}

/// A replay's commands, each from the recorded call that enqueued it or from the end of the one before.
fn on_device(opened: &Opened, replay: &cltrace_proto::file::Trace) -> Vec<Span> {
    let mut spans = Vec::new();
    profile::visit_times(replay, |call, duration| {
        if let Ok(position) = opened.entries.binary_search_by_key(&call, |entry| entry.call) {
            spans.push(Span { duration, ..Span::of(&opened.entries[position]) });
        }
    });
    spans.sort_by_key(|span| span.call);
    let mut end = 0u64;
    for span in &mut spans {
        span.start = span.start.max(end);
        end = span.start.saturating_add(span.duration);
    }
    spans
}

#[derive(Clone)]
struct Track {
    from: u64,
    to: u64,
    pixels: u64,
    /// The longest that starts in each pixel.
    spans: BTreeMap<u64, Span>,
}

impl Track {
    fn add(&mut self, span: Span) {
        if span.start <= self.to && span.start.saturating_add(span.duration) >= self.from {
            let pixel =
                span.start.saturating_sub(self.from) / self.to.saturating_sub(self.from).div_ceil(self.pixels).max(1);
            let known = self.spans.entry(pixel).or_insert(span);
            if span.duration > known.duration {
                *known = span;
            }
        }
    }

    fn json(&self, name: String) -> Json {
        json!({ "name": name, "spans": self.spans.values().collect::<Vec<_>>() })
    }
}
