//! Picks the result that is to be followed back.

use cltrace_proto::Id;
use cltrace_proto::file::Trace;

use super::runs::{Launch, result_for};
use super::sites::Sites;
use super::story::Place;
use crate::diff::{self, Difference, Key};
use crate::source::element::Element;
use crate::{Error, Result};

/// The first element that differs.
pub struct Target {
    object: Id,
    argument: usize,
    /// Where it starts in the object, and its first byte that differs.
    offset: u64,
    byte: u64,
    element: Element,
    pixel: Option<[u64; 3]>,
    pub name: String,
}

impl Target {
    /// One that differs beyond the tolerance, or else one that differs at all.
    pub fn of(launch: &Launch, replays: &[Trace; 2]) -> Result<Self> {
        let first_difference = |exact| {
            let comparison =
                diff::diff_replay(&replays[0], Key::Origin, &replays[1], &diff::Options { exact, ulp: None });
            comparison.differences.iter().find_map(Difference::data).cloned()
        };
        let cannot = |reason: &str| Error::Cannot(reason.into());
        let data = first_difference(false).or_else(|| first_difference(true));
        let data = data.ok_or_else(|| cannot("with the same inputs, the launch gives the same results on both"))?;
        let offset = data.offset + data.tally.first_offset.unwrap_or(0);
        let argument = launch.kernel.set_arguments().find(|(_, argument)| argument.memory() == Some(data.object));
        let (argument, _) = argument.ok_or_else(|| cannot("the memory that differs is no argument of the kernel"))?;
        let pixel = data.image.map(|(image, [width, height, _])| {
            let index = offset / image.pixel_size.max(1);
            [index % width.max(1), index / width.max(1) % height.max(1), index / width.max(1) / height.max(1)]
        });
        let parameter = launch.kernel.parameter(argument).map(|parameter| parameter.name.as_bytes());
        let parameter = parameter.map_or(format!("argument {argument}"), cltrace_proto::text::line);
        let name = format!("`{parameter}` at {}", data.sample_places.first().map_or("its start", String::as_str));
        let mut target =
            Self { object: data.object, argument, offset, byte: offset, element: data.element, pixel, name };
        let [first, second] = [target.bytes(&replays[0])?, target.bytes(&replays[1])?];
        // The lane that differs most is least likely to be mere rounding.
        let scalar = data.element.scalar;
        let gaps = first.chunks(scalar.size()).zip(second.chunks(scalar.size())).map(|(a, b)| {
            if a == b { 0 } else { 1 + (scalar.value(scalar.bits(a)) - scalar.value(scalar.bits(b))).abs().to_bits() }
        });
        let lane = gaps.take(data.element.lanes).enumerate().max_by_key(|(_, gap)| *gap).map_or(0, |(lane, _)| lane);
        target.byte += (lane * scalar.size()) as u64;
        Ok(target)
    }

    fn bytes(&self, replay: &Trace) -> Result<Vec<u8>> {
        result_for(replay, self.object, self.offset..self.offset + self.element.size() as u64)
    }

    /// What a replay has left there.
    pub fn value(&self, replay: &Trace) -> Result<String> {
        Ok(self.element.format(&self.bytes(replay)?))
    }

    /// How far apart two replays have left it, in its lane that differs most.
    pub fn gap(&self, replays: [&Trace; 2]) -> Result<f64> {
        let scalar = self.element.scalar;
        let [first, second] = [self.bytes(replays[0])?, self.bytes(replays[1])?];
        let lanes = first.chunks(scalar.size()).zip(second.chunks(scalar.size()));
        Ok(lanes.map(|(a, b)| (scalar.value(scalar.bits(a)) - scalar.value(scalar.bits(b))).abs()).fold(0.0, f64::max))
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn place(&self, launch: &Launch, sites: &Sites) -> Result<Place> {
        if let Some(pixel) = self.pixel {
            return Ok(Place::Pixel(pixel));
        }
        let argument = launch.kernel.arguments[self.argument].as_ref();
        let skipped = argument.and_then(|argument| argument.value.pointer()).map_or(0, |pointer| pointer.offset);
        let object = sites.of_argument(self.argument, 0).filter(|&site| sites.is_on_both(site));
        let object = object.ok_or_else(|| Error::Cannot("the devices declare its argument in other ways".into()))?;
        Ok(Place::Byte { object, offset: self.byte.wrapping_sub(skipped) })
    }
}
