//! Reads a call's arguments out of the program's memory, each as its role says.
//!
//! This runs before the driver has checked anything. Small arrays are read as any driver would read
//! them; a long one is first checked with the kernel, since a driver may refuse its size unread.

use std::ffi::CStr;

use cltrace_driver::Words;
use cltrace_driver::system::is_readable;
use cltrace_proto::api::{Parameter, Role};
use cltrace_proto::cl::*;
use cltrace_proto::extension::CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT;
use cltrace_proto::image::{Image, ImageDesc};
use cltrace_proto::schema::{Guess, KernelParameter, value};
use cltrace_proto::spool::CallEncoder;
use cltrace_proto::state::Argument;
use cltrace_proto::{Api, Id, Kind, MAX_RECORD_BYTES, Param, Value};

use super::objects::Objects;

/// Up to this size an array is taken to be there.
const TRUSTED_BYTES: u64 = 256;
const MAX_PROPERTIES: u64 = 512;

const MAX_ITEMS: u64 = 1 << 20;
/// No system maps the first page, so a lower address is NULL or a small number passed by mistake.
const LOWEST_ADDRESS: u64 = 4096;

/// The bytes at an address that the program passed; `None` where they cannot all be there.
///
/// # Safety
/// The range is one that the running call lets a driver read, and the slice is not used after that call.
#[inline]
pub unsafe fn bytes<'a>(address: u64, length: u64) -> Option<&'a [u8]> {
    if address < LOWEST_ADDRESS {
        return None;
    }
    if length > TRUSTED_BYTES {
        let is_too_long = length > 4 * MAX_RECORD_BYTES as u64;
        if is_too_long || !is_readable(address as usize, length as usize) {
            return None;
        }
    }
    // SAFETY: the caller's promise.
    Some(unsafe { std::slice::from_raw_parts(address as *const u8, length as usize) })
}

/// An array of numbers of `width` bytes each, where that is 4 or 8.
///
/// # Safety
/// As for [`bytes`].
pub unsafe fn numbers(address: u64, count: u64, width: usize) -> Option<Vec<u64>> {
    if count > MAX_ITEMS {
        return None;
    }
    // SAFETY: the caller's promise.
    let bytes = unsafe { bytes(address, count * width as u64) }?;
    Some(match width {
        4 => bytes.as_chunks().0.iter().map(|item| u32::from_ne_bytes(*item).into()).collect(),
        _ => bytes.as_chunks().0.iter().map(|item| u64::from_ne_bytes(*item)).collect(),
    })
}

/// An array of pointers or of `size_t`.
///
/// # Safety
/// As for [`bytes`].
pub unsafe fn words(address: u64, count: u64) -> Option<Vec<u64>> {
    // SAFETY: the caller's promise.
    unsafe { numbers(address, count, size_of::<usize>()) }
}

/// # Safety
/// The program passed this address as a C string.
unsafe fn text(address: u64) -> Option<Vec<u8>> {
    if address < LOWEST_ADDRESS {
        return None;
    }
    // SAFETY: the caller's promise.
    Some(unsafe { CStr::from_ptr(address as *const _) }.to_bytes().into())
}

/// A list of properties, each of `step` numbers, without the key of 0 that ends it.
///
/// # Safety
/// The program passed this address as such a list.
unsafe fn property_list(address: u64, width: usize, step: usize) -> Option<Vec<u64>> {
    // SAFETY: the list is read only as far as its end.
    let item = |index: u64| unsafe { numbers(address + index * width as u64, 1, width) }?.pop();
    let mut keys = (0..MAX_PROPERTIES).step_by(step);
    let end = keys.find(|&index| item(index).is_none_or(|key| key == 0))?;
    (0..end).map(item).collect()
}

/// The value of a kernel's argument, whose bytes are `given` at `address`; `None` where it is just those bytes.
/// A number can equal a handle by chance, so only the kernel's signature can say for sure which this is.
pub fn object_argument(
    declared: Option<&KernelParameter>,
    given: Option<&[u8]>,
    address: u64,
    objects: &Objects,
) -> Option<Value> {
    let Some(bytes) = given else { return Some(if address == 0 { Value::NULL } else { Value::OPAQUE }) };
    let handle = usize::from_ne_bytes(bytes.try_into().ok()?) as u64;
    let takes_object = declared.map(|parameter| {
        parameter.address_qualifier != CL_KERNEL_ARG_ADDRESS_PRIVATE
            || parameter.access_qualifier != CL_KERNEL_ARG_ACCESS_NONE
            || matches!(&parameter.type_name[..], "sampler_t" | "queue_t")
    });
    let can_be_argument = |id: &Id| id.is(Kind::Mem) || id.is(Kind::Sampler) || id.is(Kind::Queue);
    Some(match (objects.find(handle).filter(can_be_argument), takes_object) {
        // A typedef hides a sampler from the signature.
        (Some(id), Some(false)) if id.is(Kind::Sampler) && objects.state.is_alive(id) => Value::of_object(id),
        (Some(id), Some(true)) => Value::of_object(id),
        (Some(id), None) => Value { kind: Some(value::Kind::Guess(Guess { object: id.0, bytes: bytes.into() })) },
        (None, Some(true)) if handle != 0 => Value::of_object(Id::new(Kind::Mem, 0)),
        _ => return None,
    })
}

/// A call as the program made it.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    api: Api,
    given: &'a Words,
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// `given` are the arguments of a running call of `api`, so what they point to may be read as a driver would.
    #[inline(always)]
    pub unsafe fn new(api: Api, given: &'a Words) -> Self {
        Self { api, given }
    }
    /// The argument of that name; 0 where there is none.
    #[inline]
    pub fn word(self, param: Param) -> u64 {
        self.api.position(param).map_or(0, |index| self.given[index])
    }

    #[inline(always)]
    pub fn encode(self, encoder: &mut CallEncoder, objects: &mut Objects) {
        // The fast path takes words by position, since a search by name would slow it.
        const KERNEL: usize = 1;
        const DIMENSIONS: usize = 2;
        for (parameter, &word) in self.api.parameters().iter().zip(self.given) {
            match parameter.role {
                Role::Number | Role::Signed | Role::Enum(_) | Role::Flags(_) => encoder.number(word),
                Role::KernelArgument => self.encode_kernel_argument(encoder, objects),
                _ if word == 0 => encoder.null(),
                Role::Handle(kind) => encoder.object(objects.id(kind, word)),
                role if role.is_output() => encoder.number(1),
                Role::Sizes
                    if self.api.is_launch() && (1..=3).contains(&self.given[DIMENSIONS]) && word >= LOWEST_ADDRESS =>
                {
                    let length = self.given[DIMENSIONS] * size_of::<usize>() as u64;
                    // SAFETY: a launch has one size for each of its dimensions.
                    let sizes = unsafe { bytes(word, length) }.unwrap_or_default();
                    encoder.numbers(sizes.as_chunks().0.iter().map(|size| usize::from_ne_bytes(*size) as u64));
                }
                _ => encoder.value(&self.read(parameter, objects).unwrap_or(Value::OPAQUE)),
            }
        }
        if self.api.is_launch() {
            let kernel = objects.id(Kind::Kernel, self.given[KERNEL]);
            objects.note_launch(kernel);
        }
    }

    /// Only a value of a pointer's size can be an object.
    #[inline(always)]
    fn encode_kernel_argument(self, encoder: &mut CallEncoder, objects: &mut Objects) {
        let size = self.given[2];
        let address = self.given[3];
        // SAFETY: the program passed a value of that size there.
        match unsafe { bytes(address, size) } {
            Some(bytes) if bytes.len() != size_of::<usize>() => encoder.bytes(bytes),
            given => self.encode_possible_object(given, encoder, objects),
        }
    }

    fn encode_possible_object(self, given: Option<&[u8]>, encoder: &mut CallEncoder, objects: &mut Objects) {
        let [kernel, index, size, address, ..] = *self.given;
        let kernel = objects.id(Kind::Kernel, kernel);
        let declared = objects.state.kernel(kernel).and_then(|kernel| kernel.parameter(index as usize));
        let object = object_argument(declared, given, address, objects);
        match &object {
            Some(value) => encoder.value(value),
            None => encoder.bytes(given.unwrap_or_default()),
        }
        // Of other bytes, the state only needs to know that the argument is no longer memory.
        let value = object.unwrap_or(Value::NULL);
        objects.state.set_argument(kernel, index, Argument { set_by: 0, set_with: self.api, size, value });
    }

    /// What the parameter's argument, which is not null, points to.
    fn read(self, parameter: &Parameter, objects: &Objects) -> Option<Value> {
        const WORD: usize = size_of::<usize>();
        // Found here, because counting in the loop of `encode` would slow the fast path.
        let index = self.api.position(parameter.name)?;
        let address = self.given[index];
        // An array whose length no other parameter gives is an origin or a region.
        let length = parameter.length.map_or(3, |index| self.given[index]);
        let pointers = |addresses: Vec<u64>| Value::of_pointers(addresses.into_iter().map(|at| objects.pointer(at)));
        // SAFETY: each arm reads what the API says that a parameter of its role points to, as a driver would.
        unsafe {
            Some(match parameter.role {
                Role::Handles(kind) => {
                    let handles = words(address, length)?;
                    Value::of_objects(handles.into_iter().map(|handle| objects.id(kind, handle)))
                }
                Role::Sizes => {
                    let count = self.count_sizes(self.api.params()[index], length, objects);
                    Value::of_numbers(words(address, count)?)
                }
                Role::Lengths => Value::of_numbers(words(address, length)?),
                Role::Uints => Value::of_numbers(numbers(address, length, 4)?),
                Role::Bytes => Value::of_bytes(bytes(address, length)?),
                Role::Text => Value::of_bytes(text(address)?),
                Role::Texts => Value::of_strings(self.read_texts(address, length)?),
                Role::Properties => Value::of_numbers(property_list(address, 8, 2)?),
                Role::PartitionProperties => Value::of_numbers(property_list(address, WORD, 1)?),
                Role::ContextProperties => {
                    let mut list = property_list(address, WORD, 2)?;
                    for pair in list.chunks_exact_mut(2) {
                        if pair[0] == CL_CONTEXT_PLATFORM as u64 {
                            pair[1] = objects.id(Kind::Platform, pair[1]).0;
                        }
                    }
                    Value::of_numbers(list)
                }
                Role::ImageFormat => Value::of_numbers(numbers(address, 2, 4)?),
                Role::BufferRegion => Value::of_numbers(words(address, 2)?),
                Role::ImageDesc => Value::of_numbers(read_image_desc(address, objects)?.to_numbers()),
                Role::FillColor => {
                    let is_depth = self.image(Param::mem, objects).is_some_and(|image| image.format.order == CL_DEPTH);
                    let size = if is_depth { 4 } else { 16 };
                    Value::of_bytes(bytes(address, size)?)
                }
                Role::ExecInfo => match self.word(Param::name) as u32 {
                    CL_KERNEL_EXEC_INFO_SVM_PTRS | CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL => {
                        pointers(words(address, length / WORD as u64)?)
                    }
                    CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT => Value::of_pointers(
                        numbers(address, length / 8, 8)?.into_iter().map(|at| objects.device_pointer(at)),
                    ),
                    _ => Value::of_bytes(bytes(address, length)?),
                },
                Role::Pointer if self.api == Api::clSetKernelArgDevicePointerEXT => {
                    Value::of_pointers([objects.device_pointer(address)])
                }
                Role::Pointer => Value::of_pointers([objects.pointer(address)]),
                Role::Pointers => pointers(words(address, length)?),
                _ => return None,
            })
        }
    }

    /// How many items of an array of sizes a driver reads.
    fn count_sizes(self, param: Param, length: u64, objects: &Objects) -> u64 {
        let image = match param {
            // A driver refuses a fourth dimension before it reads any.
            Param::global_offset | Param::global_size | Param::local_size => return length.min(3),
            Param::origin => self.image(Param::mem, objects),
            Param::source_origin => self.image(Param::source, objects),
            Param::destination_origin => self.image(Param::destination, objects),
            _ => return length,
        };
        // An origin has a fourth item where that is the place of its image's mip level.
        if image.is_some_and(|image| image.desc.mip_level_index() == Some(3)) { 4 } else { 3 }
    }

    fn image(self, param: Param, objects: &Objects) -> Option<Image> {
        let id = objects.id(Kind::Mem, self.word(param));
        objects.state.mem(id)?.image
    }

    /// The pieces of a source, the binaries, or the names of headers.
    ///
    /// # Safety
    /// `address` is this call's array of `count` such pieces.
    unsafe fn read_texts(self, address: u64, count: u64) -> Option<Vec<Vec<u8>>> {
        // SAFETY: the lengths, where given, are as many as the pieces.
        let lengths = unsafe { words(self.word(Param::lengths), count) }.unwrap_or_default();
        // SAFETY: the caller's promise.
        let addresses = unsafe { words(address, count) }?;
        let mut pieces = Vec::new();
        for (index, address) in addresses.into_iter().enumerate() {
            let piece = match lengths.get(index).copied().unwrap_or(0) {
                0 if self.api == Api::clCreateProgramWithBinary => Vec::new(),
                // SAFETY: a text without a length has a terminator.
                0 => unsafe { text(address) }?,
                // SAFETY: the program gave this length for the piece.
                length => unsafe { bytes(address, length) }?.to_vec(),
            };
            pieces.push(piece);
        }
        Some(pieces)
    }
}

/// # Safety
/// The program passed this address as a `cl_image_desc`.
unsafe fn read_image_desc(address: u64, objects: &Objects) -> Option<ImageDesc> {
    const WORD: u64 = size_of::<usize>() as u64;
    // SAFETY: the struct starts with its type, in a word of its own.
    let image_type = unsafe { numbers(address, 1, 4) }?[0];
    // SAFETY: six sizes follow.
    let sizes = unsafe { words(address + WORD, 6) }?;
    // SAFETY: then come two `cl_uint`.
    let counts = unsafe { numbers(address + 7 * WORD, 2, 4) }?;
    // SAFETY: it ends with a handle.
    let memory = unsafe { words(address + 7 * WORD + 8, 1) }?[0];
    let [width, height, depth, array_size, row_pitch, slice_pitch] = sizes.try_into().ok()?;
    let [mip_levels, samples] = counts.try_into().ok()?;
    Some(ImageDesc {
        image_type: image_type as u32,
        width,
        height,
        depth,
        array_size,
        row_pitch,
        slice_pitch,
        mip_levels: mip_levels as u32,
        samples: samples as u32,
        memory: objects.id(Kind::Mem, memory),
    })
}

#[cfg(test)]
mod tests {
    use cltrace_proto::{Call, Message};

    use super::*;

    fn create_volume(objects: &mut Objects, handle: u64, mip_levels: u32) {
        let desc = ImageDesc::from_numbers(&[CL_MEM_OBJECT_IMAGE3D.into(), 8, 8, 8, 0, 0, 0, mip_levels.into()]);
        let format = Value::of_numbers([CL_R.into(), CL_FLOAT.into()]);
        let mut call = Call::with(
            Api::clCreateImage,
            [(Param::format, format), (Param::desc, Value::of_numbers(desc.to_numbers()))],
        );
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
        // SAFETY: the only addresses among the words are those of `origin`.
        unsafe { Arguments::new(Api::clEnqueueCopyImage, &given) }.encode(&mut encoder, &mut objects);

        let call = Call::decode(encoder.as_bytes()).unwrap();
        assert_eq!(call.get(Param::source_origin).numbers(), [1, 0, 1, 2]);
        assert_eq!(call.get(Param::destination_origin).numbers(), [1, 0, 1]);
    }
}
