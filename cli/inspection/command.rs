//! One call with the values of its arguments summed up, for `inspect` and the viewer.

use std::ops::Range;

use anyhow::{Result, ensure};
use cltrace_analyze::inspect::{Around, Change, Command, Statistics, Values};
use cltrace_proto::text::size;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{access, short, sides, summary};
use crate::print::{BOLD, DIM, heading, table};

pub const DEFAULT_SLICE: u64 = 16;

pub struct Inspected<'a> {
    command: &'a Command,
    /// For each argument.
    summaries: Vec<Summary>,
    /// The device that has recomputed the values.
    device: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    items: u64,
    was_unwritten: bool,
    before: Option<Vec<Statistics>>,
    after: Option<Vec<Statistics>>,
    change: Option<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slice: Option<Slice>,
}

#[derive(Serialize)]
struct Slice {
    first: u64,
    before: Option<Vec<String>>,
    after: Option<Vec<String>>,
}

impl Summary {
    fn of([before, after]: &[Option<Values>; 2], was_unwritten: bool) -> Result<Self> {
        let change = before.as_ref().zip(after.as_ref()).map(|(before, after)| before.change_to(after)).transpose()?;
        let items = before.iter().chain(after).map(Values::count).max().unwrap_or(0);
        let before = before.as_ref().map(Values::statistics).transpose()?;
        let is_unchanged = change.as_ref().is_some_and(|change| change.items == 0);
        let after = if is_unchanged { before.clone() } else { after.as_ref().map(Values::statistics).transpose()? };
        Ok(Self { items, was_unwritten, before, after, change, slice: None })
    }

    fn slice(&self, [before, after]: &[Option<Values>; 2], asked: Option<Range<u64>>) -> Result<Slice> {
        let first_nan = self.after.iter().flatten().filter_map(|statistics| statistics.first_nan).min();
        let first = first_nan.or(self.change.as_ref().and_then(|change| change.first)).unwrap_or(0);
        let items = asked.unwrap_or(first..first + DEFAULT_SLICE);
        ensure!(items.start < self.items, "--slice starts at {}, and there are {} values", items.start, self.items);
        let texts = |values: &Option<Values>| values.as_ref().map(|values| values.texts(items.clone())).transpose();
        Ok(Slice { first: items.start, before: texts(before)?, after: texts(after)? })
    }
}

impl<'a> Inspected<'a> {
    /// With a `slice`, it has some values too: those, or else the most telling.
    pub fn new(command: &'a Command, around: &Around, slice: Option<Option<Range<u64>>>) -> Result<Self> {
        let mut summaries = Vec::new();
        for (pair, &was_unwritten) in around.values.iter().zip(&around.is_unwritten) {
            let mut summary = Summary::of(pair, was_unwritten)?;
            if let Some(asked) = slice.clone().filter(|_| summary.items > 0) {
                summary.slice = Some(summary.slice(pair, asked)?);
            }
            summaries.push(summary);
        }
        let device = around.values.iter().flatten().flatten().find_map(|values| values.device.clone());
        Ok(Self { command, summaries, device })
    }

    pub fn is_recomputed(&self) -> bool {
        self.device.is_some()
    }

    pub fn json(&self) -> Json {
        let mut json = json!(self.command);
        json["device"] = json!(self.device);
        for (position, summary) in self.summaries.iter().enumerate() {
            if self.command.arguments[position].memory.is_some() {
                json["arguments"][position]["values"] = json!(summary);
            }
        }
        json
    }

    pub fn text(&self) -> String {
        let command = self.command;
        let mut text = match &command.kernel {
            Some(kernel) => {
                let groups = if command.local_size.is_empty() {
                    "that the driver chooses".into()
                } else {
                    format!("of {}", sides(&command.local_size))
                };
                let has_offset = command.global_offset.iter().any(|&offset| offset > 0);
                let offset = if has_offset { format!(" from {:?}", command.global_offset) } else { String::new() };
                let range = format!("{} work-items{offset}, in groups {groups}", sides(&command.global_size));
                format!("call {}  {BOLD}{}{BOLD:#}  {range}\n\n", command.call, short(kernel))
            }
            None => format!("call {}  {}\n\n", command.call, command.text),
        };
        for (argument, summary) in command.arguments.iter().zip(&self.summaries) {
            let name = if argument.declaration.is_empty() { &argument.name } else { &argument.declaration };
            text += &format!("{:>2}  {BOLD}{name}{BOLD:#} = {}", argument.index, argument.value);
            if let Some(memory) = &argument.memory {
                let items = memory.bytes.saturating_sub(memory.offset) / memory.layout.item_bytes;
                let rest = if memory.offset > 0 { " from there on" } else { "" };
                let access = access(argument.reads, argument.writes);
                text += &format!(
                    "  {DIM}{}, {}, {items} × {}{rest}{DIM:#}  {access}",
                    memory.description,
                    size(memory.bytes),
                    memory.layout.name
                );
                text += &summary.text();
            }
            text.push('\n');
        }
        match &self.device {
            Some(device) => text + &format!("\nthe values were recomputed on {device}\n"),
            None if self.summaries.iter().any(|summary| summary.items > 0) => {
                text + "\nthe values are the recorded ones\n"
            }
            None => text,
        }
    }
}

impl Summary {
    fn text(&self) -> String {
        let is_unchanged = self.change.as_ref().is_some_and(|change| change.items == 0);
        let versions = if is_unchanged {
            vec![("unchanged", &self.before)]
        } else {
            vec![("before", &self.before), ("after", &self.after)]
        };
        let mut text = String::new();
        for (name, statistics) in versions {
            let lines = match statistics {
                _ if self.was_unwritten && name != "after" => vec!["nothing has written it; a replay has zeros".into()],
                Some(all) => all.iter().map(summary).collect(),
                None => vec!["not known".into()],
            };
            for (position, line) in lines.iter().enumerate() {
                text += &format!("\n      {:<10} {line}", if position == 0 { name } else { "" });
            }
        }
        if let Some(Change { items, first: Some(first), .. }) = &self.change {
            text += &format!("\n      {:<10} {items} of {}, from [{first}] on", "changed", self.items);
        }
        if let Some(Slice { first, before, after }) = &self.slice {
            let mut rows = vec![heading(&["index", "before", "after"])];
            for position in 0..before.iter().chain(after).map(Vec::len).max().unwrap_or(0) {
                let cell = |texts: &Option<Vec<String>>| {
                    texts.as_ref().and_then(|texts| texts.get(position)).cloned().unwrap_or("?".into())
                };
                rows.push(vec![(first + position as u64).to_string(), cell(before), cell(after)]);
            }
            text += &format!("\n\n{}", table(&rows).trim_end());
        }
        text
    }
}
