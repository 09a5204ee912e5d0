//! Reads a call's arguments out of the program's memory, each as its role says.
//!
//! This runs before the driver has checked anything. Small arrays are read as any driver would read
//! them; a long one is first checked with the kernel, since a driver may refuse its size unread.

use std::ffi::CStr;

use cltrace_driver::Words;
use cltrace_driver::system::is_readable;
use cltrace_proto::api::{Parameter, Role};
use cltrace_proto::cl::*;
use cltrace_proto::image::ImageDesc;
use cltrace_proto::schema::{Guess, value};
use cltrace_proto::spool::CallEncoder;
use cltrace_proto::state::Argument;
use cltrace_proto::{Api, Id, Kind, MAX_RECORD_BYTES, Param, Value};

use super::objects::Objects;

/// Up to this size an array is taken to be there.
const TRUSTED_BYTES: u64 = 256;
const MAX_PROPERTIES: u64 = 512;

/// The bytes at an address that the program passed; `None` where they cannot all be there.
#[inline]
pub fn bytes<'a>(address: u64, length: u64) -> Option<&'a [u8]> {
    let is_there = address >= 4096
        && (length <= TRUSTED_BYTES
            || (length <= 4 * MAX_RECORD_BYTES as u64 && is_readable(address as usize, length as usize)));
    // SAFETY: the program passed this range to be read during the call.
    is_there.then(|| unsafe { std::slice::from_raw_parts(address as *const u8, length as usize) })
}

/// An array of numbers of `width` bytes each.
pub fn numbers(address: u64, count: u64, width: usize) -> Option<Vec<u64>> {
    let bytes = bytes(address, count.checked_mul(width as u64).filter(|_| count <= 1 << 20)?)?;
    Some(match width {
        4 => bytes.as_chunks().0.iter().map(|item| u32::from_ne_bytes(*item).into()).collect(),
        _ => bytes.as_chunks().0.iter().map(|item| u64::from_ne_bytes(*item)).collect(),
    })
}

/// An array of pointers or of `size_t`.
pub fn words(address: u64, count: u64) -> Option<Vec<u64>> {
    numbers(address, count, size_of::<usize>())
}

fn text(address: u64) -> Option<Vec<u8>> {
    // SAFETY: the program passed this as a C string.
    (address >= 4096).then(|| unsafe { CStr::from_ptr(address as *const _) }.to_bytes().into())
}

/// A list of `step` items at a time that ends at a key of 0.
fn terminated(address: u64, width: usize, step: u64) -> Option<Vec<u64>> {
    let item = |index: u64| numbers(address + index * width as u64, 1, width)?.pop();
    let end = (0..MAX_PROPERTIES).step_by(step as usize).find(|&index| item(index).is_none_or(|key| key == 0))?;
    (0..end).map(item).collect()
}

/// A call as the program made it. Its words are valid arguments as far as the program got them right.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub api: Api,
    pub given: &'a Words,
}

impl Arguments<'_> {
    /// The argument of that name; 0 where there is none.
    #[inline]
    pub fn word(self, param: Param) -> u64 {
        self.api.position(param).map_or(0, |index| self.given[index])
    }

    #[inline(always)]
    pub fn encode(self, encoder: &mut CallEncoder, objects: &mut Objects) {
        for (parameter, &word) in self.api.parameters().iter().zip(self.given) {
            match parameter.role {
                Role::Number | Role::Signed | Role::Enum(_) | Role::Flags(_) => encoder.number(word),
                Role::KernelArgument => self.encode_kernel_argument(encoder, objects),
                _ if word == 0 => encoder.null(),
                Role::Handle(kind) => encoder.object(objects.id(kind, word)),
                role if role.is_output() => encoder.number(1),
                Role::Sizes if self.api.is_launch() && (1..=3).contains(&self.given[2]) && word >= 4096 => {
                    let sizes = bytes(word, self.given[2] * size_of::<usize>() as u64).unwrap_or_default();
                    encoder.numbers(sizes.as_chunks().0.iter().map(|size| usize::from_ne_bytes(*size) as u64));
                }
                _ => encoder.value(&self.read(parameter, word, objects).unwrap_or(Value::OPAQUE)),
            }
        }
        if self.api.is_launch() {
            let kernel = objects.id(Kind::Kernel, self.given[1]);
            objects.note_launch(kernel);
        }
    }

    /// Only a value of a pointer's size can be an object.
    #[inline(always)]
    fn encode_kernel_argument(self, encoder: &mut CallEncoder, objects: &mut Objects) {
        match bytes(self.given[3], self.given[2]) {
            Some(bytes) if bytes.len() != size_of::<usize>() => encoder.bytes(bytes),
            given => self.encode_possible_object(given, encoder, objects),
        }
    }

    /// Only the signature can say for sure whether it is one.
    fn encode_possible_object(self, given: Option<&[u8]>, encoder: &mut CallEncoder, objects: &mut Objects) {
        let [kernel, index, size, address, ..] = *self.given;
        let handle = given.and_then(|bytes| bytes.try_into().ok()).map(|bytes| usize::from_ne_bytes(bytes) as u64);
        let kernel = objects.id(Kind::Kernel, kernel);
        let declared = objects.state.kernel(kernel).and_then(|kernel| kernel.parameter(index as usize));
        let takes_object = declared.map(|parameter| {
            parameter.address_qualifier != CL_KERNEL_ARG_ADDRESS_PRIVATE
                || parameter.access_qualifier != CL_KERNEL_ARG_ACCESS_NONE
                || matches!(&parameter.type_name[..], "sampler_t" | "queue_t")
        });
        let can_be_argument = |id: &Id| id.is(Kind::Mem) || id.is(Kind::Sampler) || id.is(Kind::Queue);
        let object = handle.and_then(|handle| objects.find(handle)).filter(can_be_argument);
        let value = match (given, object, takes_object) {
            (None, ..) if address == 0 => Value::NULL,
            (None, ..) => Value::OPAQUE,
            // A typedef hides a sampler from the signature.
            (_, Some(id), Some(false)) if id.is(Kind::Sampler) && objects.state.is_alive(id) => Value::of_object(id),
            (_, Some(id), Some(true)) => Value::of_object(id),
            (Some(bytes), Some(id), None) => {
                Value { kind: Some(value::Kind::Guess(Guess { object: id.0, bytes: bytes.into() })) }
            }
            (_, None, Some(true)) if handle != Some(0) => Value::of_object(Id::new(Kind::Mem, 0)),
            (Some(bytes), ..) => {
                encoder.bytes(bytes);
                return objects.state.set_argument(
                    kernel,
                    index,
                    Argument { set_by: 0, set_with: self.api, size, value: Value::NULL },
                );
            }
        };
        encoder.value(&value);
        objects.state.set_argument(kernel, index, Argument { set_by: 0, set_with: self.api, size, value });
    }

    /// An argument that is not null and points to something.
    fn read(self, parameter: &Parameter, address: u64, objects: &Objects) -> Option<Value> {
        let length = parameter.length.map_or(3, |index| self.given[index]);
        let pointers = |count| Some(Value::of_pointers(words(address, count)?.into_iter().map(|a| objects.pointer(a))));
        Some(match parameter.role {
            Role::Handles(kind) => Value::of_objects(words(address, length)?.into_iter().map(|h| objects.id(kind, h))),
            // A driver refuses a fourth dimension before it reads any.
            Role::Sizes if parameter.name.ends_with("_size") || parameter.name.ends_with("_offset") => {
                Value::of_numbers(words(address, length.min(3))?)
            }
            Role::Sizes if parameter.name.ends_with("origin") => {
                Value::of_numbers(words(address, self.origin_length(parameter.name, objects))?)
            }
            Role::Sizes | Role::Lengths => Value::of_numbers(words(address, length)?),
            Role::Uints => Value::of_numbers(numbers(address, length, 4)?),
            Role::Bytes => Value::of_bytes(bytes(address, length)?),
            Role::Text => Value::of_bytes(text(address)?),
            Role::Texts => Value::of_strings(self.read_texts(address, length)?),
            Role::Properties => Value::of_numbers(terminated(address, 8, 2)?),
            Role::PartitionProperties => Value::of_numbers(terminated(address, size_of::<usize>(), 1)?),
            Role::ContextProperties => {
                let mut list = terminated(address, size_of::<usize>(), 2)?;
                for pair in list.chunks_exact_mut(2).filter(|pair| pair[0] == CL_CONTEXT_PLATFORM as u64) {
                    pair[1] = objects.id(Kind::Platform, pair[1]).0;
                }
                Value::of_numbers(list)
            }
            Role::ImageFormat => Value::of_numbers(numbers(address, 2, 4)?),
            Role::BufferRegion => Value::of_numbers(words(address, 2)?),
            Role::ImageDesc => Value::of_numbers(read_image_desc(address, objects)?.to_numbers()),
            Role::FillColor => {
                let image = objects.state.mem(objects.id(Kind::Mem, self.word(Param::mem))).and_then(|mem| mem.image);
                Value::of_bytes(bytes(
                    address,
                    if image.is_some_and(|image| image.format.order == CL_DEPTH) { 4 } else { 16 },
                )?)
            }
            Role::ExecInfo => match self.word(Param::name) as u32 {
                CL_KERNEL_EXEC_INFO_SVM_PTRS | CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL => {
                    pointers(length / size_of::<usize>() as u64)?
                }
                _ => Value::of_bytes(bytes(address, length)?),
            },
            Role::Pointer => Value::of_pointers([objects.pointer(address)]),
            Role::Pointers => pointers(length)?,
            _ => return None,
        })
    }

    /// An origin has three items, and a fourth where that is the place of its image's mip level.
    fn origin_length(self, name: &str, objects: &Objects) -> u64 {
        let owner = match name {
            "source_origin" => Param::source,
            "destination_origin" => Param::destination,
            _ => Param::mem,
        };
        let image = objects.state.mem(objects.id(Kind::Mem, self.word(owner))).and_then(|mem| mem.image);
        match image {
            Some(image) if image.desc.mip_level_index() == Some(3) => 4,
            _ => 3,
        }
    }

    /// A source piece with a length needs no terminator; one with length 0 has one.
    fn read_texts(self, address: u64, count: u64) -> Option<Vec<Vec<u8>>> {
        let lengths = words(self.word(Param::lengths), count).unwrap_or_default();
        let piece = |(index, piece): (usize, u64)| match lengths.get(index).copied().unwrap_or(0) {
            0 if self.api == Api::clCreateProgramWithBinary => Some(Vec::new()),
            0 => text(piece),
            length => bytes(piece, length).map(Vec::from),
        };
        words(address, count)?.into_iter().enumerate().map(piece).collect()
    }
}

fn read_image_desc(address: u64, objects: &Objects) -> Option<ImageDesc> {
    const WORD: u64 = size_of::<usize>() as u64;
    let [width, height, depth, array_size, row_pitch, slice_pitch] = words(address + WORD, 6)?.try_into().ok()?;
    let [mip_levels, samples] = numbers(address + 7 * WORD, 2, 4)?.try_into().ok()?;
    Some(ImageDesc {
        image_type: numbers(address, 1, 4)?[0] as u32,
        width,
        height,
        depth,
        array_size,
        row_pitch,
        slice_pitch,
        mip_levels: mip_levels as u32,
        samples: samples as u32,
        memory: objects.id(Kind::Mem, words(address + 7 * WORD + 8, 1)?[0]),
    })
}

#[cfg(test)]
mod tests {
    use cltrace_proto::{Call, Message};

    use super::*;

    fn create_volume(objects: &mut Objects, handle: u64, mip_levels: u32) {
        let desc = ImageDesc::from_numbers(&[CL_MEM_OBJECT_IMAGE3D.into(), 8, 8, 8, 0, 0, 0, mip_levels.into()]);
        let format = Value::of_numbers([CL_R.into(), CL_FLOAT.into()]);
        let mut call =
            Call::new(Api::clCreateImage, [("format", format), ("desc", Value::of_numbers(desc.to_numbers()))]);
        call.result = objects.create(Kind::Mem, handle).0;
        objects.state.apply(&call);
    }

    /// None of the drivers that the tests use has `cl_khr_mipmap_image`.
    #[test]
    fn only_the_origin_of_a_mipmapped_volume_has_a_fourth_item() {
        const MIPMAPPED: u64 = 0x1000;
        const PLAIN: u64 = 0x2000;
        let mut objects = Objects::default();
        create_volume(&mut objects, MIPMAPPED, 3);
        create_volume(&mut objects, PLAIN, 0);

        let origin = [1usize, 0, 1, 2];
        let address = cltrace_driver::address(&origin);
        let mut given = Words::default();
        given[1..5].copy_from_slice(&[MIPMAPPED, PLAIN, address, address]);
        let mut encoder = CallEncoder::new();
        encoder.begin_entry(Api::clEnqueueCopyImage, 0, 0);
        Arguments { api: Api::clEnqueueCopyImage, given: &given }.encode(&mut encoder, &mut objects);

        let call = Call::decode(encoder.as_bytes()).unwrap();
        assert_eq!(call.get(Param::source_origin).numbers(), [1, 0, 1, 2]);
        assert_eq!(call.get(Param::destination_origin).numbers(), [1, 0, 1]);
    }
}
