//! Draws the two versions of a buffer or image, and where they differ.

use base64::Engine;
use cltrace_proto::cl::*;
use cltrace_proto::payload::{CHUNK_BYTES, ranges};
use serde::Serialize;

use crate::diff::{Chunk, DataDifference};

/// A larger picture has one cell for several elements.
const MAX_SIDE: u64 = 512;

/// Drawing reads all of the data.
const MAX_BYTES: u64 = 1 << 30;

/// The worst of a cell's elements decides.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    #[default]
    Same,
    Unwritten,
    Tolerated,
    Differs,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    mark: Mark,
    /// Up to three channels of one element in each run: one that differs, if any does.
    values: Option<[[f32; 3]; 2]>,
}

#[derive(Serialize)]
pub struct Picture {
    /// PNG files in base 64: the first run, the second, and the marks.
    images: [String; 3],
    width: u64,
    height: u64,
    caption: String,
    has_tolerated: bool,
    has_unwritten: bool,
}

struct Grid<'a> {
    data: &'a DataDifference,
    /// In elements.
    size: [u64; 2],
    /// How many elements a cell stands for, across and down.
    steps: [u64; 2],
    cells: Vec<Cell>,
}

/// Structs are drawn as if all their fields had the type of the first that differs.
fn element_count(data: &DataDifference) -> u64 {
    data.payloads[0].size.div_ceil(data.element.size() as u64)
}

/// How many elements a row of the image has, or a row of the launch.
fn natural_width(data: &DataDifference, count: u64) -> Option<u64> {
    if let Some((image, [width, ..])) = data.image {
        return Some(width.saturating_mul(image.pixel_size) / data.element.size() as u64);
    }
    if count.is_multiple_of(data.launch_rows) { Some(count / data.launch_rows) } else { None }
}

impl<'a> Grid<'a> {
    /// Rows are an image's, or as many as the launch had, or else whatever gives a handy shape.
    fn new(data: &'a DataDifference) -> Self {
        let count = element_count(data).max(1);
        let width = natural_width(data, count).filter(|width| (2..count).contains(width));
        let width = width.unwrap_or((count.isqrt() + 1).next_power_of_two().min(count));
        let size = [width, count.div_ceil(width)];
        let mut grid = Self { data, size, steps: size.map(|side| side.div_ceil(MAX_SIDE)), cells: Vec::new() };
        grid.cells = vec![Cell::default(); grid.sides().iter().product::<u64>() as usize];
        grid
    }

    fn sides(&self) -> [u64; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(self.steps[axis]))
    }

    /// The lanes that hold red, green and blue; the first for all three where it is no colour image.
    fn lanes(&self) -> [usize; 3] {
        let Some((image, _)) = self.data.image else { return [0; 3] };
        if self.data.element.lanes != 4 {
            return [0; 3];
        }
        match image.format.order {
            CL_BGRA => [2, 1, 0],
            CL_ARGB => [1, 2, 3],
            _ => [0, 1, 2],
        }
    }

    /// Marks the element at this byte, and takes its values from the chunk that holds it.
    fn put(&mut self, offset: u64, mark: Mark, chunks: Option<[&[u8]; 2]>) {
        let element = self.data.element;
        let lanes = self.lanes();
        let index = offset / element.size() as u64;
        let row = index / self.size[0] / self.steps[1];
        let column = index % self.size[0] / self.steps[0];
        let place = row * self.sides()[0] + column;
        let Some(cell) = self.cells.get_mut(place as usize) else { return };
        if (cell.values.is_none() || mark > cell.mark)
            && let Some(chunks) = chunks
        {
            let scalar = element.scalar;
            let value = |chunk: &[u8], lane: usize| {
                let at = offset as usize % CHUNK_BYTES + lane * scalar.size();
                scalar.value(scalar.bits(chunk.get(at..).unwrap_or(&[])))
            };
            cell.values = Some(chunks.map(|chunk| lanes.map(|lane| value(chunk, lane) as f32)));
        }
        cell.mark = cell.mark.max(mark);
    }

    fn fill(&mut self) {
        let data = self.data;
        let size = data.element.size();
        let mut contents = data.traces.each_ref().map(|trace| trace.contents());
        let mut a = Vec::new();
        let mut b = Vec::new();
        let mut unwritten = ranges(&data.unwritten).peekable();
        for (index, (chunk_a, chunk_b)) in Chunk::all(&data.payloads[0]).zip(Chunk::all(&data.payloads[1])).enumerate()
        {
            let start = (index * CHUNK_BYTES) as u64;
            let is_same = chunk_a.hash == chunk_b.hash;
            let is_read = chunk_a.read(&mut contents[0], &mut a) && (is_same || chunk_b.read(&mut contents[1], &mut b));
            let end = start + a.len() as u64;
            if is_same || !is_read {
                // The whole chunk has one mark, so two samples to a cell are enough.
                let mark = if is_same { Mark::Same } else { Mark::Differs };
                let chunks = if is_read { Some([a.as_slice(); 2]) } else { None };
                let step = size * (self.steps[0] as usize / 2).max(1);
                for offset in (start..end).step_by(step) {
                    self.put(offset, mark, chunks);
                }
                continue;
            }
            while let Some(range) = unwritten.peek()
                && range.start < end
            {
                let inside = (range.start.max(start) - start) as usize..(range.end.clamp(start, end) - start) as usize;
                for at in inside.clone().step_by(size) {
                    self.put(start + at as u64, Mark::Unwritten, None);
                }
                // Made equal, these bytes get no other mark.
                b[inside.clone()].copy_from_slice(&a[inside]);
                if range.end > end {
                    break;
                }
                unwritten.next();
            }
            self.put_differing_chunks(start, &a, &b);
        }
    }

    /// Marks each element of two chunks that begin at byte `start` of the data.
    fn put_differing_chunks(&mut self, start: u64, a: &[u8], b: &[u8]) {
        let element = self.data.element;
        let size = element.size();
        let offsets = self.data.differing_offsets(start, [a, b]);
        let mut beyond_tolerance: Vec<_> = offsets.into_iter().map(|offset| (offset - start) as usize / size).collect();
        beyond_tolerance.dedup();
        let mut beyond_tolerance = beyond_tolerance.into_iter().peekable();
        for (index, (element_a, element_b)) in a.chunks(size).zip(b.chunks(size)).enumerate() {
            let without_padding = ..element_a.len().min(element.lanes * element.scalar.size());
            let mark = if beyond_tolerance.next_if_eq(&index).is_some() {
                Mark::Differs
            } else if element_a[without_padding] != element_b[without_padding] {
                Mark::Tolerated
            } else {
                Mark::Same
            };
            self.put(start + (index * size) as u64, mark, Some([a, b]));
        }
    }

    /// The values that are drawn black and white. A few stray ones must not flatten the rest.
    fn range(&self) -> [f32; 2] {
        let mut values = Vec::new();
        for cell in &self.cells {
            if cell.mark != Mark::Unwritten
                && let Some(runs) = cell.values
            {
                values.extend(runs.into_iter().flatten().filter(|value| value.is_finite()));
            }
        }
        values.sort_unstable_by(f32::total_cmp);
        let Some(last) = values.len().checked_sub(1) else { return [0.0, 1.0] };
        let strays = values.len() / 200;
        let low = values[strays];
        let high = values[last - strays];
        if low < high { [low, high] } else { [values[0], values[last]] }
    }

    fn png(&self, colour: impl Fn(&Cell) -> [u8; 4]) -> Option<String> {
        let file = png_of(self.sides(), &self.cells.iter().flat_map(colour).collect::<Vec<_>>()).ok()?;
        Some(base64::engine::general_purpose::STANDARD.encode(file))
    }
}

/// `pixels` has four bytes for each.
pub fn png_of([width, height]: [u64; 2], pixels: &[u8]) -> crate::Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgba);
    let mut writer = encoder.write_header().map_err(std::io::Error::from)?;
    writer.write_image_data(pixels).and_then(|()| writer.finish()).map_err(std::io::Error::from)?;
    Ok(file)
}

pub fn draw(data: &DataDifference) -> Option<Picture> {
    // One value says more as a number.
    if element_count(data) < 2 || data.payloads[0].size > MAX_BYTES {
        return None;
    }
    let mut grid = Grid::new(data);
    grid.fill();
    let [low, high] = grid.range();
    let images = [
        grid.png(|cell| value_colour(cell, 0, low, high))?,
        grid.png(|cell| value_colour(cell, 1, low, high))?,
        grid.png(mark_colour)?,
    ];
    let [width, height] = grid.size;
    let name = data.element.name();
    let lane = if data.element.lanes > 1 && grid.lanes() == [0; 3] { " in the first component" } else { "" };
    let caption =
        format!("{} {name} values in rows of {width}; black is {low:?} and white {high:?}{lane}", element_count(data));
    let has = |mark| grid.cells.iter().any(|cell| cell.mark == mark);
    // A sliver would show nothing, so it is stretched.
    let height = height.clamp(width.div_ceil(4), width.saturating_mul(3) / 2);
    Some(Picture {
        images,
        width,
        height,
        caption,
        has_tolerated: has(Mark::Tolerated),
        has_unwritten: has(Mark::Unwritten),
    })
}

const TRANSPARENT: [u8; 4] = [0; 4];
const MAGENTA: [u8; 4] = [255, 0, 255, 255];

fn value_colour(cell: &Cell, side: usize, low: f32, high: f32) -> [u8; 4] {
    let Some(runs) = cell.values else { return TRANSPARENT };
    if cell.mark == Mark::Unwritten {
        return TRANSPARENT;
    }
    if runs[side].iter().any(|value| value.is_nan()) {
        return MAGENTA;
    }
    let [red, green, blue] = runs[side].map(|value| ((value - low) / (high - low) * 255.0) as u8);
    [red, green, blue, 255]
}

/// style.css has the same colours in its legend.
fn mark_colour(cell: &Cell) -> [u8; 4] {
    match cell.mark {
        Mark::Same => TRANSPARENT,
        Mark::Unwritten => [128, 128, 128, 110],
        Mark::Tolerated => [86, 160, 230, 255],
        Mark::Differs => [229, 72, 77, 255],
    }
}
