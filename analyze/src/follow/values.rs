//! The values that a kernel's expressions have on one device.

use cltrace_proto::Id;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use rustc_hash::FxHashMap;

use super::runs::Launch;
use super::sites::{Effect, Operation, Sites};
use crate::source::element::Element;
use crate::{Result, Runner};

pub struct Observed {
    /// Where the expression's first and last token stand in the source.
    pub offsets: [usize; 2],
    pub element: Element,
    /// The bits of each lane, of its first value that is not zero if it has any.
    pub words: Vec<u64>,
    /// No evaluation gave another value.
    pub is_uniform: bool,
}

/// In the first work-group of a trace's last launch. There are none unless `program` is all the source of its kernel.
pub fn values(runner: &dyn Runner, trace: &Trace, program: Id, device: (usize, Settings)) -> Result<Vec<Observed>> {
    let launch = Launch::of(trace)?;
    if !matches!(&launch.units[..], [only] if only.unit().program == program) {
        return Ok(Vec::new());
    }
    let mut sites = Sites::default();
    let side = launch.prepare(runner, device, 0, &mut sites)?;
    let mut stories: Vec<_> = launch.tell(runner, &side, &sites, 0, true)?.stories.into_iter().collect();
    stories.sort_unstable_by_key(|(item, _)| *item);

    let mut by_site = FxHashMap::<usize, (&[u64], bool)>::default();
    for (_, story) in &stories {
        for (index, event) in story.events.iter().enumerate() {
            let words = story.value(index, &sites).words;
            let (known, is_uniform) = by_site.entry(event.site).or_insert((words, true));
            *is_uniform &= *known == words;
            if known.iter().all(|&word| word == 0) {
                *known = words;
            }
        }
    }
    let mut by_site: Vec<_> = by_site.into_iter().collect();
    // Of the sites of one expression, the first has its own type, and the others convert it.
    by_site.sort_unstable_by_key(|(number, _)| std::cmp::Reverse(*number));
    let mut values = Vec::new();
    for (number, (words, is_uniform)) in by_site {
        let site = &sites[number];
        let is_value = !site.is_struct && site.effect == Effect::None && site.operation != Operation::Branch;
        if is_value && let Some(&scalar) = site.scalars.first() {
            let element = Element { scalar, lanes: words.len() };
            values.push(Observed { offsets: site.location.offsets, element, words: words.into(), is_uniform });
        }
    }
    Ok(values)
}
