//! Draws values, and where two versions of them differ.

use super::values::Values;
use crate::Result;

/// A larger picture has one pixel for several items.
const MAX_SIDE: u64 = 2048;

const NAN: [u8; 4] = [255, 0, 255, 255];
const INFINITE: [u8; 4] = [0, 200, 255, 255];

/// How items become pixels.
#[derive(Clone, Copy)]
pub struct Scale {
    /// The items in a row.
    pub width: u64,
    /// What is drawn black, and what white.
    pub range: [f64; 2],
    /// Without one, a picture is in colour if its type has colours, and else of the first column.
    pub column: Option<usize>,
}

pub struct Picture {
    pub size: [u64; 2],
    /// How many items a pixel stands for, across and down.
    steps: [u64; 2],
    width: u64,
    pixels: Vec<[u8; 4]>,
}

impl Picture {
    fn new(count: u64, width: u64) -> Self {
        let width = width.clamp(1, count.max(1));
        let items = [width, count.div_ceil(width).max(1)];
        let steps = items.map(|side| side.div_ceil(MAX_SIDE));
        let size = [0, 1].map(|axis| items[axis].div_ceil(steps[axis]));
        Self { size, steps, width, pixels: vec![[0; 4]; (size[0] * size[1]) as usize] }
    }

    fn pixel(&mut self, index: u64) -> &mut [u8; 4] {
        let [x, y] = [index % self.width / self.steps[0], index / self.width / self.steps[1]];
        &mut self.pixels[(y * self.size[0] + x) as usize]
    }

    pub fn png(&self) -> Result<Vec<u8>> {
        crate::page::png_of(self.size, self.pixels.as_flattened())
    }
}

impl Values {
    /// A NaN or an infinity shows even where its pixel stands for many items.
    pub fn picture(&self, scale: Scale) -> Result<Picture> {
        let columns = &self.layout.columns;
        let chosen =
            scale.column.map(|column| [column.min(columns.len() - 1); 3]).or(self.layout.colours).unwrap_or([0; 3]);
        let [low, high] = scale.range;
        let mut picture = Picture::new(self.count(), scale.width);
        self.visit(0..u64::MAX, |index, item| {
            let values = chosen.map(|column| columns[column].value(item));
            let pixel = picture.pixel(index);
            if values.iter().any(|value| value.is_nan()) {
                *pixel = NAN;
            } else if values.iter().any(|value| value.is_infinite()) && *pixel != NAN {
                *pixel = INFINITE;
            } else if pixel[3] == 0 {
                let share =
                    |value: f64| if high > low { (value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0) } else { 0.5 };
                let [red, green, blue] = values.map(|value| (share(value) * 255.0).round() as u8);
                *pixel = [red, green, blue, 255];
            }
        })?;
        Ok(picture)
    }

    /// Clear where the versions are the same, and the more opaque the nearer they come to the `largest` difference.
    pub fn picture_of_change(&self, later: &Self, width: u64, largest: f64) -> Result<Picture> {
        const FAINTEST: f64 = 70.0;
        let mut picture = Picture::new(self.count(), width);
        self.visit_with(later, |index, a, b| {
            if let Some(distance) = self.distance(a, b) {
                // With a NaN on one side there is no distance.
                let share = if distance > 0.0 { (distance / largest).sqrt() } else { 1.0 };
                let pixel = picture.pixel(index);
                *pixel = [229, 72, 77, pixel[3].max((FAINTEST + (255.0 - FAINTEST) * share) as u8)];
            }
        })?;
        Ok(picture)
    }
}
