//! Follows a result that differs between two devices back to the statement at which they part.
//!
//! `target` picks the result. `instrument` makes the kernel note its values at `sites`, and `runs` runs it: first to
//! see which work-item stores the result, then for the `story` of that one. `compare` finds where the two stories
//! part, `limits` says whether that is allowed, and `steps` words it as a `parting`.
//!
//! With the same notes, on one device, `work_item` tells what one work-item does, and `seek` finds the first NaN.

mod compare;
mod instrument;
mod limits;
mod parting;
mod runs;
mod seek;
mod sites;
mod stand_in;
mod steps;
mod story;
mod target;
#[cfg(test)]
mod tests;
mod values;
mod work_item;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::{Param, options};
use rustc_hash::FxHashSet;

use crate::lab::outcome::passes;
use crate::source::tree::Space;
use crate::{Error, Result, Runner};
use compare::{Kind, Moment, Traced};
use limits::{Rules, Verdict};
pub use parting::{Operand, Parting, Step};
use runs::{Launch, Side, Store, Told, on_both};
pub use seek::{Sought, find_first};
use sites::{Effect, Operation, Sites};
use steps::Narrator;
use story::{Place, Story};
use target::Target;
pub(crate) use values::{Observed, values};
pub use work_item::{Evaluation, Line, Spot, WorkItem, work_item, writer_of};

/// A value is followed through so many work-items at most.
const MAX_WORK_ITEMS: usize = 32;

const RELAXING_OPTIONS: [&str; 5] = [
    "-cl-fast-relaxed-math",
    "-cl-unsafe-math-optimizations",
    "-cl-finite-math-only",
    "-cl-no-signed-zeros",
    "-cl-single-precision-constant",
];

/// One of the two devices.
pub struct Device {
    pub index: usize,
    pub name: String,
    /// New memory must be filled alike on both.
    pub settings: Settings,
}

struct Follower<'a> {
    runner: &'a dyn Runner,
    launch: Launch,
    sides: [Side; 2],
    sites: Sites,
    rules: Rules,
    target: Target,
    /// What each device leaves there without logging.
    plain_values: [String; 2],
    /// The latest run with stories.
    told: Option<[Told; 2]>,
    /// Whether it has the whole stories of a whole work-group.
    has_group: bool,
    /// Whether stories have turned out too long for a group to have room.
    are_long: bool,
}

/// What one work-item's stories lead to.
enum Lead {
    End,
    /// It loads from this place, after so many barriers, a value that it has not stored.
    Load(Place, u32),
}

/// `alone` has one launch, and reads what that writes. What keeps it from being followed is the parting's `reason`.
pub fn follow(runner: &dyn Runner, alone: &Trace, devices: [Device; 2]) -> Result<Parting> {
    let mut parting = Parting { devices: devices.each_ref().map(|device| device.name.clone()), ..Parting::default() };
    match Follower::new(runner, alone, devices).and_then(|mut follower| follower.follow(&mut parting)) {
        Err(Error::Cannot(reason)) if parting.start.is_some() => parting.conclude(Verdict::Unknown(reason)),
        Err(Error::Cannot(reason)) => parting.reason = reason,
        other => other?,
    }
    Ok(parting)
}

/// The last store that a load after so many barriers can have seen. Of several, one that differs between the devices.
fn latest_store(stores: &[Vec<Store>; 2], before: Option<u32>) -> Option<Store> {
    let all = || stores.iter().flatten().copied();
    let latest_before = |end: u32| all().map(|store| store.barriers).filter(|&barriers| barriers < end).max();
    // With no barrier between them, a store and a load are ordered only if they are atomic, or of one work-item.
    let barriers = latest_before(before.unwrap_or(u32::MAX)).or_else(|| latest_before(before?.saturating_add(1)))?;
    let sets = stores.each_ref().map(|own| own.iter().copied().collect::<FxHashSet<_>>());
    let is_shared = |store: &Store| sets.iter().all(|set| set.contains(store));
    all().filter(|store| store.barriers == barriers).min_by_key(|store| (is_shared(store), store.item))
}

impl<'a> Follower<'a> {
    fn new(runner: &'a dyn Runner, alone: &Trace, devices: [Device; 2]) -> Result<Self> {
        let launch = Launch::of(alone)?;
        let plain = on_both(|side| runner.run(alone, devices[side].index, &devices[side].settings))?;
        if !plain.iter().all(|replay| passes(alone, replay)) {
            return Err(Error::Cannot("the launch does not run alone on both".into()));
        }
        let target = Target::of(&launch, &plain)?;
        let plain_values = [target.value(&plain[0])?, target.value(&plain[1])?];
        let mut sites = Sites::default();
        let [first, second] = devices.map(|device| (device.index, device.settings));
        let sides = [launch.prepare(runner, first, 0, &mut sites)?, launch.prepare(runner, second, 1, &mut sites)?];
        let given: Vec<_> = launch.units.iter().flat_map(|unit| options::parse(unit.unit().options)).collect();
        let relaxing = RELAXING_OPTIONS.iter().find(|option| given.iter().any(|given| given == option.as_bytes()));
        let mut relaxed = relaxing.map(|option| format!("{option} lets the compiler break the rules for floats"));
        if sides.iter().any(|side| runner.devices()[side.device].text("CL_DEVICE_PROFILE") == "EMBEDDED_PROFILE") {
            relaxed = Some("the embedded profile has wider limits for floats".into());
        }
        let rules = Rules {
            relaxed,
            lacks_doubles: sides.iter().any(|side| !side.has_doubles),
            has_no_group_size: launch.call.get(Param::local_size).is_null(),
        };
        Ok(Self {
            runner,
            launch,
            sides,
            sites,
            rules,
            target,
            plain_values,
            told: None,
            has_group: false,
            are_long: false,
        })
    }

    fn follow(&mut self, parting: &mut Parting) -> Result<()> {
        parting.result = self.target.name.clone();
        let mut place = self.target.place(&self.launch, &self.sites)?;
        let stores = on_both(|side| self.launch.watch(self.runner, &self.sides[side], place, None))?;
        let mut store = latest_store(&stores, None).ok_or_else(|| {
            Error::Cannot("no statement stores the result; an asynchronous copy or a vendor's function may".into())
        })?;
        for _ in 0..MAX_WORK_ITEMS {
            self.tell(store.item)?;
            for (side, told) in self.told.iter().flatten().enumerate() {
                let [plain, logged] = [self.plain_values[side].clone(), self.target.value(&told.replay)?];
                parting.changed_by_logging[side] = if plain == logged { None } else { Some([plain, logged]) };
            }
            let Lead::Load(loaded, barriers) = self.compare(store, place, parting)? else { return Ok(()) };
            // Unless its writer is found, and parts earlier, the load is where the devices part.
            let stores = self.stores_to(loaded, store.item)?;
            let Some(writer) = latest_store(&stores, Some(barriers)) else {
                return Err(Error::Cannot("no statement of this launch has stored what it loads".into()));
            };
            (place, store) = (loaded, writer);
        }
        Err(Error::Cannot(format!("its value has come through more than {MAX_WORK_ITEMS} work-items")))
    }

    fn stories(&self, item: u64) -> Option<[&Story; 2]> {
        let [first, second] = self.told.as_ref()?;
        Some([first.stories.get(&item)?, second.stories.get(&item)?])
    }

    /// Gets the stories of a work-item.
    fn tell(&mut self, item: u64) -> Result<()> {
        let is_told = |follower: &Self| follower.stories(item).is_some_and(|both| both.iter().all(|one| one.is_whole));
        for whole_group in [true, false] {
            if is_told(self) || (whole_group && self.are_long) {
                continue;
            }
            let is_first = self.told.is_none();
            let told =
                on_both(|side| self.launch.tell(self.runner, &self.sides[side], &self.sites, item, whole_group))?;
            if is_first && self.target.value(&told[0].replay)? == self.target.value(&told[1].replay)? {
                return Err(Error::Cannot(
                    "with logging, the difference vanishes, as that of an optimiser or a race may".into(),
                ));
            }
            self.has_group =
                whole_group && told.iter().flat_map(|told| told.stories.values()).all(|story| story.is_whole);
            self.told = Some(told);
            self.are_long = !is_told(self) || !whole_group;
        }
        Ok(())
    }

    /// The stores that a work-item may see: those of its group in local memory, and else all.
    fn stores_to(&self, place: Place, reader: u64) -> Result<[Vec<Store>; 2]> {
        if let (Some(told), true) = (&self.told, self.has_group) {
            let stores = told.each_ref().map(|told| {
                let mut stores = Vec::new();
                for (&item, story) in &told.stories {
                    for index in story.stores_to(place, &self.sites) {
                        let value = story.value(index, &self.sites).words.first().map_or(0, |&word| word as u32);
                        stores.push(Store { item, barriers: story.events[index].barriers, value });
                    }
                }
                stores
            });
            if stores.iter().any(|own| !own.is_empty()) {
                return Ok(stores);
            }
        }
        let is_local = matches!(place, Place::Byte { object, .. } if self.sites[object].space == Some(Space::Local));
        let group_of = if is_local { Some(reader) } else { None };
        on_both(|side| self.launch.watch(self.runner, &self.sides[side], place, group_of))
    }

    /// Compares a work-item's stories up to its store, and tells the parting what they show.
    fn compare(&self, store: Store, place: Place, parting: &mut Parting) -> Result<Lead> {
        let stories = self.stories(store.item).ok_or(Error::Cannot("a device wrote no log".into()))?;
        let narrator = Narrator { launch: &self.launch, sites: &self.sites, item: store.item, stories };
        let ends = stories.map(|story| {
            let mut stores = story.stores_to(place, &self.sites).into_iter();
            stores.rfind(|&index| story.events[index].barriers <= store.barriers).map_or(0, |index| index + 1)
        });
        // The store may lie beyond the end of a full log, and the devices may still part before that.
        let is_cut = stories.iter().any(|story| !story.is_whole);
        let ends = if is_cut { stories.map(|story| story.events.len()) } else { ends };
        let comparison = compare::compare(stories, ends, &self.sites, &self.rules);
        match (comparison.traced, comparison.last) {
            (Some(traced), last) => {
                if parting.start.is_none() && traced.turn.is_none() && traced.branch.is_none() && !is_cut {
                    parting.turn = last.map(|last| self.rounded_pixel(&narrator, &last)).transpose()?.flatten();
                }
                Ok(self.take(traced, &narrator, parting))
            }
            _ if is_cut => {
                Err(Error::Cannot(format!("the log is full after {} values, which all agree", runs::STORY_ENTRIES)))
            }
            (None, Some(last)) if ends != [0, 0] => {
                self.take_agreeing_store(&last, &narrator, parting).map(|()| Lead::End)
            }
            (None, _) => Err(Error::Cannot("the work-item that stores it is another from run to run".into())),
        }
    }

    fn take(&self, traced: Traced, narrator: &Narrator, parting: &mut Parting) -> Lead {
        let Traced { origin, turn, branch, earlier_rounding } = traced;
        parting.loads.extend(parting.start.take());
        parting.turn = turn.map(|turn| narrator.step(&turn)).or(parting.turn.take());
        parting.branch = branch.map(|branch| narrator.step(&branch)).or(parting.branch.take());
        parting.earlier_rounding =
            earlier_rounding.map(|events| narrator.step(&Moment { events, operands: Vec::new() }));
        let verdict = match origin.kind {
            Kind::Operation(verdict) => verdict,
            Kind::OtherCode(firsts) => {
                let mut steps = [1, 0].into_iter().filter_map(|side| Some(narrator.one_sided(side, firsts[side]?)));
                (parting.start, parting.other_code) = (steps.next(), steps.next());
                parting.conclude(Verdict::Open("the compilers' macros give the devices other code".into()));
                return Lead::End;
            }
            Kind::OtherPath(next) => {
                let [first, second] =
                    [0, 1].map(|side| format!("{} {}", parting.devices[side], narrator.continuation(side, next[side])));
                let site = &self.sites[narrator.stories[0].events[origin.moment.events[0]].site];
                let ways = format!("after it, {first}, and {second}");
                // Compilers may evaluate the operands of one expression in any order.
                if site.operation == Operation::Branch { Verdict::Forbidden(ways) } else { Verdict::Unknown(ways) }
            }
            Kind::Load => match self.loaded_place(narrator.stories, &origin.moment) {
                Ok((place, barriers)) => {
                    parting.start = Some(narrator.step(&origin.moment));
                    return Lead::Load(place, barriers);
                }
                Err(reason) => Verdict::Unknown(reason.into()),
            },
        };
        parting.start = Some(narrator.step(&origin.moment));
        parting.conclude(verdict);
        Lead::End
    }

    /// The first byte that differs of what a load reads, and the barriers before it.
    fn loaded_place(&self, stories: [&Story; 2], load: &Moment) -> std::result::Result<(Place, u32), &'static str> {
        let [first, second] = [0, 1].map(|side| stories[side].value(load.events[side], &self.sites));
        let lane = first.differing_lanes(&second).next().unwrap_or(0) as u64;
        let sizes = self.launch.argument_sizes();
        let places = [0, 1].map(|side| {
            let event = &stories[side].events[load.events[side]];
            let site = &self.sites[event.site];
            let lane_size = (event.memory.end - event.memory.start) / first.words.len() as u64;
            let skipped = if site.is_struct { 0 } else { lane * lane_size };
            stories[side].place_of(event.memory.start.wrapping_add(skipped), site.space, &self.sites, &sizes)
        });
        match places {
            [Some(place), Some(other)] if place == other => Ok((place, stories[0].events[load.events[0]].barriers)),
            [None, None] => Err("it loads from none of the kernel's arguments and local variables"),
            _ => Err("the devices load from other places"),
        }
    }

    /// The store of a pixel that rounding has put one step apart, with the two pixels as its results.
    fn rounded_pixel(&self, narrator: &Narrator, store: &Moment) -> Result<Option<Step>> {
        let site = &self.sites[narrator.stories[0].events[store.events[0]].site];
        let has_floats = site.scalars.first().is_some_and(|scalar| scalar.is_float());
        let Some([first, second]) = &self.told else { return Ok(None) };
        let is_quantised = site.effect == Effect::PixelStore && has_floats && !self.target.element().scalar.is_float();
        if !is_quantised || self.target.gap([&first.replay, &second.replay])? > 1.0 {
            return Ok(None);
        }
        self.with_stored_results(narrator.step(store)).map(Some)
    }

    fn with_stored_results(&self, mut step: Step) -> Result<Step> {
        for (result, told) in step.results.iter_mut().zip(self.told.iter().flatten()) {
            *result = Some(self.target.value(&told.replay)?);
        }
        Ok(step)
    }

    /// Both devices store the same value, and yet it differs afterwards.
    fn take_agreeing_store(&self, store: &Moment, narrator: &Narrator, parting: &mut Parting) -> Result<()> {
        let step = narrator.step(store);
        let is_atomic = step.code.starts_with("atom");
        let verdict = if is_atomic {
            Verdict::Unknown(format!("`{}` has the same operands on both, but its order is not fixed", step.code))
        } else if parting.start.is_some() {
            let value = step.results[0].as_deref().unwrap_or_default();
            let line = parting::line_name(&step.source);
            Verdict::Forbidden(format!(
                "unless there is a race, it must read the {value} that {} stored at {line}",
                step.work_item
            ))
        } else if let Some(pixel) = self.rounded_pixel(narrator, store)? {
            parting.start = Some(pixel);
            Verdict::Rounding(
                "a channel may be 0.6 steps off, so a value half way between two may go either way".into(),
            )
        } else {
            Verdict::Unknown("both store the same value there, and it differs afterwards".into())
        };
        if parting.start.is_none() {
            parting.start = Some(self.with_stored_results(step)?);
        }
        parting.conclude(verdict);
        Ok(())
    }
}
