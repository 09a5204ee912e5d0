//! Words the events of one work-item as the steps of a parting.

use super::compare::Moment;
use super::parting::{Operand, Step, line_name};
use super::runs::Launch;
use super::sites::{Operation, Sites};
use super::story::Story;

pub struct Narrator<'a> {
    pub launch: &'a Launch,
    pub sites: &'a Sites,
    pub item: u64,
    pub stories: [&'a Story; 2],
}

impl Narrator<'_> {
    pub fn work_item(&self) -> String {
        let ids: Vec<_> = self.launch.global_id(self.item).iter().map(u64::to_string).collect();
        format!("work-item ({})", ids.join(","))
    }

    pub fn step(&self, moment: &Moment) -> Step {
        let operands = moment.operands.iter().map(|operand| operand.map(Some));
        self.step_of(moment.events.map(Some), operands)
    }

    /// An event of code that only one device has. An assignment gets the operands of its right side.
    pub fn one_sided(&self, side: usize, event: usize) -> Step {
        let events = &self.stories[side].events;
        let on_side = |event: usize| if side == 0 { [Some(event), None] } else { [None, Some(event)] };
        let operands_of = |event: usize| -> Vec<usize> {
            let latest = |&site: &usize| events[..event].iter().rposition(|earlier| earlier.site == site);
            self.sites[events[event].site].operands.iter().filter_map(latest).collect()
        };
        let mut operands = operands_of(event);
        if let [only] = operands[..]
            && !operands_of(only).is_empty()
        {
            operands = operands_of(only);
        }
        self.step_of(on_side(event), operands.into_iter().map(on_side))
    }

    /// What a device does next.
    pub fn continuation(&self, side: usize, event: Option<usize>) -> String {
        let Some(event) = event else { return "ends the kernel".into() };
        let location = &self.sites[self.stories[side].events[event].site].location;
        let units = &self.launch.units;
        let line = location.line(units);
        let text = line.as_ref().map_or_else(|| location.code(units), |line| line.text.trim().into());
        format!("goes on at {} (`{text}`)", line_name(&line))
    }

    fn site_of(&self, events: [Option<usize>; 2]) -> usize {
        (0..2).find_map(|side| Some(self.stories[side].events[events[side]?].site)).unwrap_or_default()
    }

    fn values(&self, events: [Option<usize>; 2]) -> [Option<String>; 2] {
        [0, 1].map(|side| Some(self.stories[side].value(events[side]?, self.sites).format()))
    }

    fn step_of(&self, events: [Option<usize>; 2], operands: impl Iterator<Item = [Option<usize>; 2]>) -> Step {
        let units = &self.launch.units;
        let location = &self.sites[self.site_of(events)].location;
        let macro_name = location.enclosing_macro(units);
        let mut step = Step {
            work_item: self.work_item(),
            source: location.line(units),
            code: location.code(units),
            macro_source: macro_name.as_ref().and_then(|name| location.definition_of(name, units)),
            macro_name,
            operands: Vec::new(),
            results: self.values(events),
        };
        for events in operands {
            let site = &self.sites[self.site_of(events)];
            let code = site.location.code(units);
            let is_literal = site.operation == Operation::Constant && code.starts_with(|c: char| c.is_ascii_digit());
            if !is_literal && code != step.code && step.operands.iter().all(|known| known.code != code) {
                step.operands.push(Operand { code, values: self.values(events) });
            }
        }
        step
    }
}
