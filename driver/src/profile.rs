//! Reads a device's profile: versions, limits, extensions and image formats.

use cltrace_proto::cl::*;
use cltrace_proto::schema::{ImageFormats, Property};
use cltrace_proto::{Api, Device, Value, Version};

use crate::object::names_with_versions;
use crate::{Object, out};

#[derive(Clone, Copy)]
enum Answer {
    Text,
    Number,
    Sizes,
    /// An array of `cl_name_version`, kept as the names with spaces between.
    Names,
}

struct Query {
    name: &'static str,
    value: u32,
    answer: Answer,
    /// The first major version of OpenCL that has it.
    since: u8,
}

macro_rules! queries {
    ($($answer:ident since $major:literal: $($name:ident)*;)*) => {
        &[$($(Query { name: stringify!($name), value: $name, answer: Answer::$answer, since: $major },)*)*]
    };
}

const QUERIES: &[Query] = queries! {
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
        let version = Version::find(&String::from_utf8_lossy(&self.text(CL_DEVICE_VERSION))).unwrap_or(Version(1, 0));
        let platform = self.related(CL_DEVICE_PLATFORM).first().copied();
        let mut profile = Device { driver: driver.into(), ..Device::default() };
        for query in QUERIES {
            // Drivers such as Oclgrind report a query that they do not know as the program's mistake.
            if query.since > version.0 {
                continue;
            }
            let is_for_platform = query.value < CL_DEVICE_TYPE;
            let object = if is_for_platform { platform } else { Some(self) };
            if let Some(value) = object.and_then(|object| object.answer(query)) {
                profile.properties.push(Property { name: query.name.into(), value: Some(value) });
            }
        }
        if let Some(context) = context
            && self.number(CL_DEVICE_IMAGE_SUPPORT) == Some(1)
        {
            profile.image_formats = context.all_image_formats(version);
        }
        profile
    }

    fn answer(self, query: &Query) -> Option<Value> {
        Some(match query.answer {
            Answer::Text => Value::of_bytes(self.text(query.value)),
            Answer::Number => Value::of_number(self.number(query.value)?),
            Answer::Sizes => Value::of_numbers(self.sizes(query.value)),
            Answer::Names => {
                let items = names_with_versions(&self.info(query.value).ok()?);
                let names: Vec<_> = items.into_iter().map(|(_, name)| name).collect();
                Value::of_bytes(names.join(&b' '))
            }
        })
    }

    fn all_image_formats(self, version: Version) -> Vec<ImageFormats> {
        // OpenCL 1.2 added all types but the first two.
        let types = if version < Version(1, 2) { &IMAGE_TYPES[..2] } else { &IMAGE_TYPES[..] };
        let mut all = Vec::new();
        for &image_type in types {
            for flags in [CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY, CL_MEM_READ_WRITE] {
                if let Ok(formats) = self.image_formats(flags, image_type) {
                    all.push(ImageFormats { flags, image_type, formats });
                }
            }
        }
        all
    }

    /// Each format is two numbers: its channel order and its channel type.
    fn image_formats(self, flags: u64, image_type: u32) -> Result<Vec<u32>, i32> {
        let ask = |capacity: u64, list: u64, count: u64| {
            let words = [self.handle(), flags, image_type.into(), capacity, list, count];
            // SAFETY: the context is alive, and the list has room for `capacity` formats.
            unsafe { self.functions.try_call(Api::clGetSupportedImageFormats, &words) }
        };
        let mut count = 0u32;
        ask(0, 0, out(&mut count))?;
        let mut formats = vec![0u32; 2 * count.min(4096) as usize];
        if count != 0 {
            ask(formats.len() as u64 / 2, out(&mut formats[..]), 0)?;
        }
        Ok(formats)
    }
}
