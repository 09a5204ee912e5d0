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

impl<'a> Grid<'a> {
    /// Rows are an image's, or as many as the launch had, or else whatever gives a handy shape.
    fn new(data: &'a DataDifference) -> Self {
        let size = data.element.size() as u64;
        let count = element_count(data).max(1);
        let of_image = data.image.map(|(image, region)| region[0].saturating_mul(image.pixel_size) / size);
        let of_launch = count.checked_div(data.launch_rows).filter(|_| count.is_multiple_of(data.launch_rows));
        let handy = (count.isqrt() + 1).next_power_of_two().min(count);
        let width = of_image.or(of_launch).filter(|width| (2..count).contains(width)).unwrap_or(handy);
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
        match self.data.image.filter(|_| self.data.element.lanes == 4).map(|(image, _)| image.format.order) {
            None => [0; 3],
            Some(CL_BGRA) => [2, 1, 0],
            Some(CL_ARGB) => [1, 2, 3],
            Some(_) => [0, 1, 2],
        }
    }

    /// Marks the element at this byte, and takes its values from the chunk that holds it.
    fn put(&mut self, offset: u64, mark: Mark, chunks: Option<[&[u8]; 2]>) {
        let element = self.data.element;
        let lanes = self.lanes();
        let index = offset / element.size() as u64;
        let place = index / self.size[0] / self.steps[1] * self.sides()[0] + index % self.size[0] / self.steps[0];
        let Some(cell) = self.cells.get_mut(place as usize) else { return };
        if let Some(chunks) = chunks.filter(|_| cell.values.is_none() || mark > cell.mark) {
            let at = |lane: usize| offset as usize % CHUNK_BYTES + lane * element.scalar.size();
            let value =
                |chunk: &[u8], lane| element.scalar.value(element.scalar.bits(chunk.get(at(lane)..).unwrap_or(&[])));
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
        for (index, (x, y)) in Chunk::all(&data.payloads[0]).zip(Chunk::all(&data.payloads[1])).enumerate() {
            let start = (index * CHUNK_BYTES) as u64;
            let is_same = x.hash == y.hash;
            let is_read = x.read(&mut contents[0], &mut a) && (is_same || y.read(&mut contents[1], &mut b));
            let end = start + a.len() as u64;
            if is_same || !is_read {
                let mark = if is_same { Mark::Same } else { Mark::Differs };
                let chunks = is_read.then_some([&a[..]; 2]);
                let step = size * (self.steps[0] as usize / 2).max(1);
                (start..end).step_by(step).for_each(|offset| self.put(offset, mark, chunks));
                continue;
            }
            while let Some(range) = unwritten.peek().filter(|range| range.start < end).cloned() {
                let inside = (range.start.max(start) - start) as usize..(range.end.clamp(start, end) - start) as usize;
                inside.clone().step_by(size).for_each(|at| self.put(start + at as u64, Mark::Unwritten, None));
                b[inside.clone()].copy_from_slice(&a[inside]);
                if unwritten.next_if(|range| range.end <= end).is_none() {
                    break;
                }
            }
            let mut beyond = data.differing_offsets(start, [&a, &b]);
            for offset in &mut beyond {
                *offset = (*offset - start) / size as u64 * size as u64;
            }
            beyond.dedup();
            let mut beyond = beyond.into_iter().peekable();
            for (at, (x, y)) in (0..).step_by(size).zip(a.chunks(size).zip(b.chunks(size))) {
                let used = ..x.len().min(data.element.lanes * data.element.scalar.size());
                let mark = match beyond.next_if_eq(&(at as u64)) {
                    Some(_) => Mark::Differs,
                    None if x[used] != y[used] => Mark::Tolerated,
                    None => Mark::Same,
                };
                self.put(start + at as u64, mark, Some([&a, &b]));
            }
        }
    }

    /// The values that are drawn black and white. A few stray ones must not flatten the rest.
    fn range(&self) -> [f32; 2] {
        let written = self.cells.iter().filter(|cell| cell.mark != Mark::Unwritten);
        let mut values: Vec<_> =
            written.filter_map(|cell| cell.values).flatten().flatten().filter(|v| v.is_finite()).collect();
        values.sort_unstable_by(f32::total_cmp);
        let trimmed = |trim: usize| values.get(trim).zip(values.iter().nth_back(trim)).map(|(low, high)| [*low, *high]);
        trimmed(values.len() / 200).filter(|[low, high]| low < high).or(trimmed(0)).unwrap_or([0.0, 1.0])
    }

    fn png(&self, colour: impl Fn(&Cell) -> [u8; 4]) -> Option<String> {
        let [width, height] = self.sides();
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgba);
        let mut writer = encoder.write_header().ok()?;
        writer.write_image_data(&self.cells.iter().flat_map(colour).collect::<Vec<_>>()).ok()?;
        writer.finish().ok()?;
        Some(base64::engine::general_purpose::STANDARD.encode(file))
    }
}

pub fn draw(data: &DataDifference) -> Option<Picture> {
    // One value says more as a number.
    if element_count(data) < 2 || data.payloads[0].size > MAX_BYTES {
        return None;
    }
    let mut grid = Grid::new(data);
    grid.fill();
    let [low, high] = grid.range();
    let shade = |cell: &Cell, side: usize| match cell
        .values
        .filter(|_| cell.mark != Mark::Unwritten)
        .map(|values| values[side])
    {
        None => [0; 4],
        Some(values) if values.iter().any(|value| value.is_nan()) => [255, 0, 255, 255],
        Some(values) => {
            let [red, green, blue] = values.map(|value| ((value - low) / (high - low) * 255.0) as u8);
            [red, green, blue, 255]
        }
    };
    // style.css has the same colours in its legend.
    let mark = |cell: &Cell| match cell.mark {
        Mark::Same => [0; 4],
        Mark::Unwritten => [128, 128, 128, 110],
        Mark::Tolerated => [86, 160, 230, 255],
        Mark::Differs => [229, 72, 77, 255],
    };
    let images = [grid.png(|cell| shade(cell, 0))?, grid.png(|cell| shade(cell, 1))?, grid.png(mark)?];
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
