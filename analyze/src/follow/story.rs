//! What one work-item did on one device: its values and branches, in order.

use std::ops::Range;

use super::sites::{Effect, Operation, Site, Sites};
use crate::source::element::Scalar;
use crate::source::tree::Space;

/// A byte or a pixel, named in a way that holds on both devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// So many bytes into the object that has this site.
    Byte { object: usize, offset: u64 },
    /// Images are not told apart.
    Pixel([u64; 3]),
}

/// As `CLT_PIXEL` gives it.
pub fn pixel_address([x, y, z]: [u64; 3]) -> u64 {
    1 << 63 | z << 42 | y << 21 | x
}

pub struct Event {
    pub site: usize,
    /// How many barriers the work-item has passed.
    pub barriers: u32,
    /// The addresses that it touches, if its site has any.
    pub memory: Range<u64>,
    words: Range<usize>,
}

/// The numbers that a site gave, each as its bits.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub scalars: &'a [Scalar],
    pub words: &'a [u64],
}

#[derive(Default)]
pub struct Story {
    pub events: Vec<Event>,
    words: Vec<u64>,
    /// The events that give an object its address.
    objects: Vec<usize>,
    /// False where its log was full, or damaged.
    pub is_whole: bool,
}

impl Story {
    /// Each entry is a site with a size in its top half, and a word.
    pub fn read(mut entries: &[[u64; 2]], sites: &Sites, has_doubles: bool) -> Self {
        let mut story = Self::default();
        let mut barriers = 0;
        while let Some(&[head, address]) = entries.first() {
            let number = head as u32 as usize;
            let Some(site) = sites.get(number) else { return story };
            let first_word = usize::from(site.has_address() || site.operation == Operation::Barrier);
            let length = first_word + site.scalars.len();
            let Some(own) = entries.split_off(..length.max(1)) else { return story };
            if own.iter().any(|[other, _]| *other as u32 != head as u32) {
                return story;
            }
            match site.operation {
                Operation::Barrier => barriers += 1,
                Operation::Object(_) => story.objects.push(story.events.len()),
                _ => {}
            }
            let start = story.words.len();
            for (&[_, word], &scalar) in own[first_word..].iter().zip(&site.scalars) {
                let is_float = scalar == Scalar::Double && !has_doubles;
                let word =
                    if is_float { Scalar::Float.value(word).to_bits() } else { scalar.bits(&word.to_le_bytes()) };
                story.words.push(word);
            }
            let memory = if site.has_address() { address..address.saturating_add(head >> 32) } else { 0..0 };
            story.events.push(Event { site: number, barriers, memory, words: start..story.words.len() });
        }
        Self { is_whole: true, ..story }
    }

    pub fn value<'a>(&'a self, event: usize, sites: &'a Sites) -> Value<'a> {
        let event = &self.events[event];
        Value { scalars: &sites[event.site].scalars, words: &self.words[event.words.clone()] }
    }

    pub fn address_of(&self, place: Place) -> Option<u64> {
        match place {
            Place::Pixel(pixel) => Some(pixel_address(pixel)),
            Place::Byte { object, offset } => {
                let event = self.objects.iter().map(|&event| &self.events[event]).find(|event| event.site == object)?;
                event.memory.start.checked_add(offset)
            }
        }
    }

    /// `argument_sizes` has the bytes that each of the kernel's arguments points to.
    pub fn place_of(&self, address: u64, space: Option<Space>, sites: &Sites, argument_sizes: &[u64]) -> Option<Place> {
        for event in self.objects.iter().map(|&event| &self.events[event]) {
            let site = &sites[event.site];
            let size = match site.operation {
                Operation::Object(Some(position)) => argument_sizes.get(position).copied().unwrap_or(0),
                _ => event.memory.end - event.memory.start,
            };
            let offset = address.wrapping_sub(event.memory.start);
            if offset < size && space.is_none_or(|space| site.space == Some(space)) {
                return Some(Place::Byte { object: event.site, offset });
            }
        }
        None
    }

    /// The indexes of the events that store to a place.
    pub fn stores_to(&self, place: Place, sites: &Sites) -> Vec<usize> {
        let Some(address) = self.address_of(place) else { return Vec::new() };
        let is_store = |site: &Site| matches!(site.effect, Effect::Store | Effect::PixelStore);
        let stores_there = |event: &Event| event.memory.contains(&address) && is_store(&sites[event.site]);
        (0..self.events.len()).filter(|&index| stores_there(&self.events[index])).collect()
    }
}

impl Value<'_> {
    /// A scalar stands for all lanes.
    pub fn lane(&self, lane: usize) -> Option<(Scalar, u64)> {
        let lane = if self.words.len() == 1 { 0 } else { lane };
        Some((*self.scalars.get(lane)?, *self.words.get(lane)?))
    }

    /// The lanes in which it differs from the same site's value on the other device. All NaNs are alike.
    pub fn differing_lanes(&self, other: &Self) -> impl Iterator<Item = usize> {
        (0..self.words.len().min(other.words.len())).filter(|&lane| {
            let bits = [self.words[lane], other.words[lane]];
            bits[0] != bits[1] && !bits.iter().all(|&bits| self.scalars[lane].value(bits).is_nan())
        })
    }

    pub fn format(&self) -> String {
        let lanes: Vec<_> = self.scalars.iter().zip(self.words).map(|(scalar, &bits)| scalar.format(bits)).collect();
        if let [only] = &lanes[..] { only.clone() } else { format!("({})", lanes.join(", ")) }
    }
}
