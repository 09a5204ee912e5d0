//! A trace's data as typed NumPy arrays, and its images also as PNG files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use cltrace_proto::cl::*;
use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::image::Image;
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Data, Id, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use super::array_names::ArrayNames;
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
    let mut types = Types::new(&[trace]);
    let mut contents = trace.contents();
    let mut regions = FxHashMap::default();
    let mut files = 0;
    let mut file_names = FxHashSet::default();
    let digits = trace.call_count().to_string().len();
    walk(trace, |state, call| {
        types.learn(state, call, &state.accesses(call));
        // The data of a transfer may come with a later call, and that of a mapping with its unmap.
        if !call.get(Param::origin).is_null() && (call.watched || call.result != 0) {
            regions.insert(call.number, call.get(Param::region).triple());
        }
        for (index, data) in call.data.iter().enumerate() {
            if data.payload().size == 0 || !data.payload().is_kept() {
                continue;
            }
            // Scattered stores make no array.
            if !data.spans.is_empty() || only.is_some_and(|number| number != data.source(call)) {
                continue;
            }
            let mapping = state.mapping(Id(data.object)).zip(state.object(Id(data.object)));
            let id = mapping.map_or(Id(data.object), |(mapping, _)| mapping.mem);
            let command = mapping.map_or(data.source(call), |(_, object)| object.created_by);
            let image = state.mem(id).and_then(|mem| mem.image).or(Image::of_call(call));
            let image = image.and_then(|image| {
                let own = (command == call.number && !call.get(Param::origin).is_null())
                    .then(|| call.get(Param::region).triple());
                let region = own.or(regions.get(&command).copied()).unwrap_or(image.desc.region());
                let size = region.iter().try_fold(image.pixel_size, |size, &side| size.checked_mul(side));
                Some((image, region)).filter(|_| size == Some(data.payload().size))
            });
            let declared = [&types, &final_types]
                .into_iter()
                .find_map(|t| t.element_of(state, id, data.offset, data.payload().size));
            let element = image.map_or(declared, |(image, _)| Element::of_image(image.format)).unwrap_or(Element::BYTE);
            let role = match data.kind() {
                DataKind::Output => "output",
                DataKind::Snapshot => "snapshot",
                DataKind::Input => "input",
                _ => "store",
            };
            let stem = format!("call{:0digits$}-{}", data.source(call), names.of(call.number, index, id));
            let mut file_name = format!("{stem}-{role}.npy");
            // One call can bring several pieces of one object.
            if !file_names.insert(file_name.clone()) {
                file_name = format!("{stem}-{files}-{role}.npy");
            }
            let path = folder.join(file_name);
            fs::create_dir_all(folder)?;
            write_array(&path, &mut contents, data, element, image.map(|(_, region)| region))?;
            files += 1;
            if let Some((image, region)) = image.filter(|_| data.payload().size <= MAX_PICTURE_BYTES) {
                files += write_picture(&path.with_extension("png"), &contents.read(data.payload())?, image, region)?;
            }
        }
        Ok(())
    })?;
    match (files, only) {
        (0, Some(number)) => Err(Error::Cannot(format!("call {number} holds no data"))),
        (0, None) => Err(Error::Cannot("the trace holds no data of buffers or images".into())),
        _ => Ok(files),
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
    let scalar =
        Some(element.scalar).filter(|scalar| size.is_multiple_of(scalar.size() as u64)).unwrap_or(Scalar::Uchar);
    let mut shape = match region {
        Some([width, height, 1]) => vec![height, width],
        Some([width, height, depth]) => vec![depth, height, width],
        None => vec![size / element.size() as u64],
    };
    let lanes = size / scalar.size() as u64 / shape.iter().product::<u64>().max(1);
    shape.extend((lanes > 1).then_some(lanes));
    let letter = if scalar.is_float() {
        'f'
    } else if scalar.is_signed() {
        'i'
    } else {
        'u'
    };
    let shape: String = shape.iter().map(|side| format!("{side},")).collect();
    let header = format!("{{'descr': '<{letter}{}', 'fortran_order': False, 'shape': ({shape})}}", scalar.size());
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
    let layout = Element::of_image(image.format).zip(image.format.channels()).zip(image.format.channel_size());
    let Some(((Element { scalar, .. }, channels), _)) = layout.filter(|((_, n), size)| n * size == image.pixel_size)
    else {
        return Ok(0);
    };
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
