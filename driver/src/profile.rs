//! Reads a device's profile: versions, limits, extensions and image formats.

use cltrace_proto::cl::*;
use cltrace_proto::schema::{ImageFormats, Property};
use cltrace_proto::{Api, Device, Value, Version};

use crate::{Object, out};

#[derive(Clone, Copy)]
enum Answer {
    Text,
    Number,
    Sizes,
    /// An array of `cl_name_version`, kept as the names with spaces between.
    Names,
}

macro_rules! queries {
    ($($answer:ident since $major:literal: $($name:ident)*;)*) => {
        &[$($((stringify!($name), $name, Answer::$answer, $major),)*)*]
    };
}

const QUERIES: &[(&str, u32, Answer, u8)] = queries! {
    Text since 1: CL_PLATFORM_NAME CL_PLATFORM_VENDOR CL_PLATFORM_VERSION CL_DEVICE_NAME CL_DEVICE_VENDOR
        CL_DEVICE_VERSION CL_DRIVER_VERSION CL_DEVICE_PROFILE CL_DEVICE_OPENCL_C_VERSION CL_DEVICE_EXTENSIONS;
    Text since 2: CL_DEVICE_IL_VERSION;
    Sizes since 1: CL_DEVICE_MAX_WORK_ITEM_SIZES;
    Number since 1: CL_DEVICE_TYPE CL_DEVICE_MAX_COMPUTE_UNITS CL_DEVICE_ADDRESS_BITS CL_DEVICE_ENDIAN_LITTLE
        CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS CL_DEVICE_MAX_WORK_GROUP_SIZE CL_DEVICE_GLOBAL_MEM_SIZE
        CL_DEVICE_MAX_MEM_ALLOC_SIZE CL_DEVICE_LOCAL_MEM_SIZE CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE
        CL_DEVICE_MAX_CONSTANT_ARGS CL_DEVICE_MAX_PARAMETER_SIZE CL_DEVICE_MEM_BASE_ADDR_ALIGN
        CL_DEVICE_HOST_UNIFIED_MEMORY CL_DEVICE_SINGLE_FP_CONFIG CL_DEVICE_DOUBLE_FP_CONFIG CL_DEVICE_QUEUE_PROPERTIES
        CL_DEVICE_IMAGE_SUPPORT CL_DEVICE_IMAGE2D_MAX_WIDTH CL_DEVICE_IMAGE2D_MAX_HEIGHT CL_DEVICE_IMAGE3D_MAX_WIDTH
        CL_DEVICE_IMAGE3D_MAX_HEIGHT CL_DEVICE_IMAGE3D_MAX_DEPTH CL_DEVICE_IMAGE_MAX_BUFFER_SIZE
        CL_DEVICE_IMAGE_MAX_ARRAY_SIZE CL_DEVICE_MAX_READ_IMAGE_ARGS CL_DEVICE_MAX_WRITE_IMAGE_ARGS
        CL_DEVICE_MAX_SAMPLERS CL_DEVICE_PRINTF_BUFFER_SIZE;
    Number since 2: CL_DEVICE_SVM_CAPABILITIES CL_DEVICE_IMAGE_PITCH_ALIGNMENT CL_DEVICE_MAX_PIPE_ARGS;
    Number since 3: CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT
        CL_DEVICE_PIPE_SUPPORT;
    Names since 3: CL_DEVICE_OPENCL_C_FEATURES;
};

const IMAGE_TYPES: [u32; 6] = [
    CL_MEM_OBJECT_IMAGE2D,
    CL_MEM_OBJECT_IMAGE3D,
    CL_MEM_OBJECT_IMAGE2D_ARRAY,
    CL_MEM_OBJECT_IMAGE1D,
    CL_MEM_OBJECT_IMAGE1D_ARRAY,
    CL_MEM_OBJECT_IMAGE1D_BUFFER,
];

impl Object<'_> {
    /// This device's profile. Image formats are there only with a context that has the device.
    pub fn profile(self, driver: &str, context: Option<Object<'_>>) -> Device {
        // Drivers such as Oclgrind report a query that they do not know as the program's mistake.
        let version = Version::find(&String::from_utf8_lossy(&self.text(CL_DEVICE_VERSION))).unwrap_or(Version(1, 0));
        let platform = self.related(CL_DEVICE_PLATFORM).first().copied();
        let property = |&(name, query, answer, _): &(&str, u32, Answer, u8)| {
            let asked = if query < CL_DEVICE_TYPE { platform? } else { self };
            let value = match answer {
                Answer::Text => Value::of_bytes(asked.text(query)),
                Answer::Number => Value::of_number(asked.number(query)?),
                Answer::Sizes => Value::of_numbers(asked.sizes(query)),
                Answer::Names => {
                    let entries = asked.info(query).ok()?;
                    let names =
                        entries.as_chunks::<68>().0.iter().filter_map(|e| e[4..].split(|&byte| byte == 0).next());
                    Value::of_bytes(names.collect::<Vec<_>>().join(&b' '))
                }
            };
            Some(Property { name: name.into(), value: Some(value) })
        };
        let properties = QUERIES.iter().filter(|query| query.3 <= version.0).filter_map(property).collect();
        let has_images = self.number(CL_DEVICE_IMAGE_SUPPORT) == Some(1);
        let image_formats = context.filter(|_| has_images).map(|context| context.image_formats(version));
        Device {
            driver: driver.into(),
            properties,
            image_formats: image_formats.unwrap_or_default(),
            ..Device::default()
        }
    }

    fn image_formats(self, version: Version) -> Vec<ImageFormats> {
        let list = |flags: u64, image_type: u32| {
            let ask = |tail: [u64; 3]| {
                let words = [[self.handle(), flags, image_type.into()], tail].concat();
                // SAFETY: the context is alive, and the list has room for as many formats as is said.
                unsafe { self.functions.try_call(Api::clGetSupportedImageFormats, &words) }.ok()
            };
            let mut count = 0u32;
            ask([0, 0, out(&mut count)])?;
            let mut formats = vec![0u32; 2 * count.min(4096) as usize];
            if count != 0 {
                ask([formats.len() as u64 / 2, out(&mut formats[..]), 0])?;
            }
            Some(ImageFormats { flags, image_type, formats })
        };
        let types = &IMAGE_TYPES[..if version < Version(1, 2) { 2 } else { IMAGE_TYPES.len() }];
        let uses = [CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY, CL_MEM_READ_WRITE];
        types.iter().flat_map(|&image_type| uses.into_iter().filter_map(move |flags| list(flags, image_type))).collect()
    }
}
