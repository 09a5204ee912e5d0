//! A trace's data as typed NumPy arrays, and its images also as PNG files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use cltrace_proto::cl::*;
use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::image::Image;
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::State;
use cltrace_proto::{Call, Data, Id, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use super::array_names::{ArrayNames, object_of};
use super::walk;
use crate::show::{Element, Scalar};
use crate::types::Types;
use crate::{Error, Result};

/// A larger image gets no picture: it would have to be in memory as a whole.
const MAX_PICTURE_BYTES: u64 = 256 << 20;

/// Writes the inputs, stores and results of all calls, or of one. Returns how many files that is.
pub fn write(trace: &Trace, folder: &Path, only: Option<u64>) -> Result<u64> {
    let mut names = ArrayNames::default();
    let mut final_types = Types::new(&[trace]);
    walk(trace, |state, call| {
        names.learn(state, call);
        final_types.learn(state, call, &state.accesses(call));
        Ok(())
    })?;
    let mut exporter = Exporter {
        folder,
        contents: trace.contents(),
        digits: trace.call_count().to_string().len(),
        names,
        types: Types::new(&[trace]),
        final_types,
        regions: FxHashMap::default(),
        file_names: FxHashSet::default(),
        files: 0,
    };
    walk(trace, |state, call| {
        exporter.learn(state, call);
        for (index, data) in call.data.iter().enumerate() {
            // Scattered stores make no array.
            let is_array = data.payload().size > 0 && data.payload().is_kept() && data.spans.is_empty();
            if is_array && only.is_none_or(|number| number == data.source(call)) {
                exporter.write_data(state, call, index)?;
            }
        }
        Ok(())
    })?;
    match (exporter.files, only) {
        (0, Some(number)) => Err(Error::Cannot(format!("call {number} holds no data"))),
        (0, None) => Err(Error::Cannot("the trace holds no data of buffers or images".into())),
        (files, _) => Ok(files),
    }
}

struct Exporter<'a> {
    folder: &'a Path,
    contents: Contents,
    /// Call numbers are padded to this width, so that the files sort in order.
    digits: usize,
    names: ArrayNames,
    /// The types as known so far, and as known at the end, for inputs that no kernel has used yet.
    types: Types,
    final_types: Types,
    /// The regions of image commands whose data may come with a later call, by call.
    regions: FxHashMap<u64, [u64; 3]>,
    file_names: FxHashSet<String>,
    files: u64,
}

impl Exporter<'_> {
    fn learn(&mut self, state: &State, call: &Call) {
        self.types.learn(state, call, &state.accesses(call));
        // The data of a transfer may come with a later call, and that of a mapping with its unmap.
        if !call.get(Param::origin).is_null() && (call.watched || call.result != 0) {
            self.regions.insert(call.number, call.get(Param::region).triple());
        }
    }

    fn write_data(&mut self, state: &State, call: &Call, index: usize) -> Result<()> {
        let data = &call.data[index];
        let size = data.payload().size;
        let id = object_of(state, data);
        let pixels = self.pixels(state, call, data);
        let element = match pixels {
            Some((image, _)) => Element::of_image(image.format),
            None => {
                let element_in = |types: &Types| types.element_of(state, id, data.offset, size);
                element_in(&self.types).or_else(|| element_in(&self.final_types))
            }
        };
        let path = self.new_path(call, index, id);
        fs::create_dir_all(self.folder)?;
        let region = pixels.map(|(_, region)| region);
        write_array(&path, &mut self.contents, data, element.unwrap_or(Element::BYTE), region)?;
        self.files += 1;
        if size <= MAX_PICTURE_BYTES
            && let Some((image, region)) = pixels
        {
            let bytes = self.contents.read(data.payload())?;
            self.files += write_picture(&path.with_extension("png"), &bytes, image, region)?;
        }
        Ok(())
    }

    /// The image and its region, where the data is the packed pixels of one.
    fn pixels(&self, state: &State, call: &Call, data: &Data) -> Option<(Image, [u64; 3])> {
        let image = state.mem(object_of(state, data)).and_then(|mem| mem.image).or(Image::of_call(call))?;
        let command = match state.mapping(Id(data.object)) {
            Some(_) => state.object(Id(data.object))?.created_by,
            None => data.source(call),
        };
        let region = if command == call.number && !call.get(Param::origin).is_null() {
            call.get(Param::region).triple()
        } else {
            self.regions.get(&command).copied().unwrap_or(image.desc.region())
        };
        let size = region.iter().try_fold(image.pixel_size, |size, &side| size.checked_mul(side))?;
        if size == data.payload().size { Some((image, region)) } else { None }
    }

    fn new_path(&mut self, call: &Call, index: usize, object: Id) -> PathBuf {
        let data = &call.data[index];
        let role = match data.kind() {
            DataKind::Output => "output",
            DataKind::Snapshot => "snapshot",
            DataKind::Input => "input",
            DataKind::Store | DataKind::Changed | DataKind::ChangedLate => "store",
        };
        let name = self.names.of(call.number, index, object);
        let stem = format!("call{:0digits$}-{name}", data.source(call), digits = self.digits);
        let mut file_name = format!("{stem}-{role}.npy");
        // One call can bring several pieces of one object.
        if !self.file_names.insert(file_name.clone()) {
            file_name = format!("{stem}-{}-{role}.npy", self.files);
        }
        self.folder.join(file_name)
    }
}

/// An array of elements and their lanes, or of an image's slices, rows, columns and channels.
fn write_array(
    path: &Path,
    contents: &mut Contents,
    data: &Data,
    element: Element,
    region: Option<[u64; 3]>,
) -> Result<()> {
    let size = data.payload().size;
    let scalar = if size.is_multiple_of(element.scalar.size() as u64) { element.scalar } else { Scalar::Uchar };
    let mut shape = match region {
        Some([width, height, 1]) => vec![height, width],
        Some([width, height, depth]) => vec![depth, height, width],
        None => vec![size / element.size() as u64],
    };
    let lanes = size / scalar.size() as u64 / shape.iter().product::<u64>().max(1);
    if lanes > 1 {
        shape.push(lanes);
    }
    let letter = if scalar.is_float() {
        'f'
    } else if scalar.is_signed() {
        'i'
    } else {
        'u'
    };
    let shape: String = shape.iter().map(|side| format!("{side},")).collect();
    let header = format!("{{'descr': '<{letter}{}', 'fortran_order': False, 'shape': ({shape})}}", scalar.size());
    // With the 10 bytes before it and the newline, the array starts at a multiple of 64 as NumPy wants.
    let header = format!("{header:<181}\n");
    let mut out = BufWriter::new(File::create(path)?);
    out.write_all(&[b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat())?;
    let mut chunk = vec![0; CHUNK_BYTES];
    for (number, at) in data.payload().chunks().zip((0..size).step_by(CHUNK_BYTES)) {
        let chunk = &mut chunk[..(size - at).min(CHUNK_BYTES as u64) as usize];
        contents.read_chunk(number, chunk)?;
        out.write_all(chunk)?;
    }
    Ok(out.flush()?)
}

/// Slices stand one below the other. Returns 0 for a packed or unknown format.
fn write_picture(path: &Path, bytes: &[u8], image: Image, [width, height, depth]: [u64; 3]) -> Result<u64> {
    let Some(Element { scalar, .. }) = Element::of_image(image.format) else { return Ok(0) };
    let Some(channels) = image.format.channels() else { return Ok(0) };
    if image.format.channel_size().is_none_or(|size| channels * size != image.pixel_size) {
        return Ok(0);
    }
    let value = |bytes: &[u8]| scalar.value(scalar.bits(bytes));
    // Normalised channels have a range of their own. Others are stretched only where they leave the usual one.
    let usual = match image.format.channel_type {
        CL_UNORM_INT16 => 65535.0,
        _ if scalar.is_float() => 1.0,
        _ => 255.0,
    };
    let finite = bytes.chunks(scalar.size()).map(value).filter(|value| value.is_finite());
    let (low, high) = finite.fold((0f64, usual), |(low, high), value| (low.min(value), value.max(high)));
    #[allow(non_upper_case_globals)]
    let (colour, order): (_, &[usize]) = match (image.format.order, channels) {
        (_, 1) => (png::ColorType::Grayscale, &[0]),
        (CL_RA, _) => (png::ColorType::GrayscaleAlpha, &[0, 1]),
        (CL_RGBx | CL_sRGBx, _) | (_, 2 | 3) => (png::ColorType::Rgb, &[0, 1, 2]),
        (CL_BGRA | CL_sBGRA, _) => (png::ColorType::Rgba, &[2, 1, 0, 3]),
        (CL_ARGB, _) => (png::ColorType::Rgba, &[1, 2, 3, 0]),
        (CL_ABGR, _) => (png::ColorType::Rgba, &[3, 2, 1, 0]),
        _ => (png::ColorType::Rgba, &[0, 1, 2, 3]),
    };
    let shade = |pixel: &[u8], channel: usize| {
        let bytes = pixel.chunks(scalar.size()).nth(channel);
        bytes.map_or(0, |bytes| ((value(bytes) - low) / (high - low) * 255.0).round() as u8)
    };
    let pixels = bytes.chunks(image.pixel_size as usize);
    let shades: Vec<_> = pixels.flat_map(|pixel| order.iter().map(move |&channel| shade(pixel, channel))).collect();
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), width as u32, (height * depth) as u32);
    encoder.set_color(colour);
    let mut writer = encoder.write_header().map_err(io::Error::other)?;
    writer.write_image_data(&shades).and_then(|()| writer.finish()).map_err(io::Error::other)?;
    Ok(1)
}
