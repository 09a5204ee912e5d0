//! Two versions of one buffer, side by side: as numbers, rows, pictures and histograms.

use anyhow::{Context, Result};
use cltrace_analyze::inspect::{Layout, Scale, Values};
use serde_json::{Value as Json, json};

use super::query::Query;
use super::session::Session;

const MAX_ROWS: u64 = 1000;

/// The parameter is `trace.call.argument.when.device`, with `when` 0 for before and 1 for after.
fn version(session: &Session, query: &Query, name: &str) -> Result<Option<Values>> {
    let Some(text) = query.text(name) else { return Ok(None) };
    let numbers: Vec<usize> =
        text.split('.').filter(|part| !part.is_empty()).map(str::parse).collect::<Result<_, _>>()?;
    let ([trace, call, argument, when], device) = numbers.split_first_chunk().context("a version lacks a part")?;
    let around = session.values(query, *trace, *call as u64, device.first().copied())?;
    let values = around.values.get(*argument).and_then(|pair| pair.get(*when)?.clone());
    let layout = query.text("as").map(Layout::named).transpose()?;
    Ok(values.map(|values| layout.map_or(values.clone(), |layout| values.as_type(layout))))
}

/// Both are read as the type of the first.
fn both(session: &Session, query: &Query) -> Result<[Option<Values>; 2]> {
    let left = version(session, query, "left")?;
    let right = version(session, query, "right")?;
    Ok(match (left, right) {
        (Some(left), Some(right)) => [Some(left.clone()), Some(right.as_type(left.layout))],
        (left, right) => [left, right],
    })
}

fn of_each<T>(
    pair: &[Option<Values>; 2],
    of: impl Fn(&Values) -> cltrace_analyze::Result<T>,
) -> Result<Vec<Option<T>>> {
    pair.iter().map(|values| Ok(values.as_ref().map(&of).transpose()?)).collect()
}

pub fn compare(session: &Session, query: &Query) -> Result<Json> {
    let pair = both(session, query)?;
    let change = if let [Some(left), Some(right)] = &pair { Some(left.change_to(right)?) } else { None };
    Ok(json!({
        "layout": pair.iter().flatten().next().map(|values| &values.layout),
        "counts": of_each(&pair, |values| Ok(values.count()))?,
        "statistics": of_each(&pair, Values::statistics)?,
        "change": change,
    }))
}

pub fn rows(session: &Session, query: &Query) -> Result<Json> {
    let first: u64 = query.get("first")?;
    let items = first..first.saturating_add(query.get::<u64>("count")?.min(MAX_ROWS));
    Ok(json!(of_each(&both(session, query)?, |values| values.cells(items.clone()))?))
}

fn range(query: &Query) -> Result<[f64; 2]> {
    Ok([query.get("low")?, query.get("high")?])
}

pub fn histograms(session: &Session, query: &Query) -> Result<Json> {
    let (column, range) = (query.optional("column")?, range(query)?);
    Ok(json!(of_each(&both(session, query)?, |values| values.histogram(column, range))?))
}

pub fn picture(session: &Session, query: &Query) -> Result<Vec<u8>> {
    let [left, right] = both(session, query)?;
    let values = if query.text("side") == Some("1") { right } else { left };
    let scale = Scale { width: query.get("width")?, range: range(query)?, column: query.optional("column")? };
    Ok(values.context("these values are not known")?.picture(scale)?.png()?)
}

pub fn difference(session: &Session, query: &Query) -> Result<Vec<u8>> {
    let [left, right] = both(session, query)?;
    let (left, right) = left.zip(right).context("these values are not known")?;
    Ok(left.picture_of_change(&right, query.get("width")?, query.get("largest")?)?.png()?)
}
