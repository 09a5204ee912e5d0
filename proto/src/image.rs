//! Image formats and shapes, and where an image's rows lie in host memory.

use opencl_sys::*;

use crate::rect::Rect;
use crate::{Api, Call, Id, Param};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ImageFormat {
    pub order: u32,
    pub channel_type: u32,
}

impl ImageFormat {
    #[allow(non_upper_case_globals)]
    pub fn channels(self) -> Option<u64> {
        match self.order {
            CL_R | CL_A | CL_INTENSITY | CL_LUMINANCE | CL_DEPTH => Some(1),
            CL_RG | CL_RA | CL_Rx => Some(2),
            CL_RGB | CL_RGx | CL_sRGB => Some(3),
            CL_RGBA | CL_BGRA | CL_ARGB | CL_ABGR | CL_RGBx | CL_sRGBA | CL_sBGRA | CL_sRGBx => Some(4),
            _ => None,
        }
    }

    /// `None` for packed and unknown types.
    pub fn channel_size(self) -> Option<u64> {
        match self.channel_type {
            CL_SNORM_INT8 | CL_UNORM_INT8 | CL_SIGNED_INT8 | CL_UNSIGNED_INT8 => Some(1),
            CL_SNORM_INT16 | CL_UNORM_INT16 | CL_SIGNED_INT16 | CL_UNSIGNED_INT16 | CL_HALF_FLOAT => Some(2),
            CL_SIGNED_INT32 | CL_UNSIGNED_INT32 | CL_FLOAT => Some(4),
            _ => None,
        }
    }

    pub fn pixel_size(self) -> Option<u64> {
        match self.channel_type {
            CL_UNORM_SHORT_565 | CL_UNORM_SHORT_555 => Some(2),
            CL_UNORM_INT_101010 | CL_UNORM_INT_101010_2 => Some(4),
            _ => Some(self.channels()? * self.channel_size()?),
        }
    }
}

/// `cl_image_desc`. A trace holds its fields as numbers, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ImageDesc {
    pub image_type: u32,
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    pub array_size: u64,
    pub row_pitch: u64,
    pub slice_pitch: u64,
    pub mip_levels: u32,
    pub samples: u32,
    /// The buffer or image whose memory this image shares.
    pub memory: Id,
}

impl ImageDesc {
    pub fn from_numbers(numbers: &[u64]) -> Self {
        let at = |index: usize| numbers.get(index).copied().unwrap_or(0);
        Self {
            image_type: at(0) as u32,
            width: at(1),
            height: at(2),
            depth: at(3),
            array_size: at(4),
            row_pitch: at(5),
            slice_pitch: at(6),
            mip_levels: at(7) as u32,
            samples: at(8) as u32,
            memory: Id(at(9)),
        }
    }

    pub fn to_numbers(self) -> [u64; 10] {
        let Self { image_type, width, height, depth, array_size, row_pitch, slice_pitch, .. } = self;
        let levels = self.mip_levels.into();
        let samples = self.samples.into();
        [image_type.into(), width, height, depth, array_size, row_pitch, slice_pitch, levels, samples, self.memory.0]
    }

    /// The region that covers the whole image. Fields that its type does not use may hold garbage.
    pub fn region(&self) -> [u64; 3] {
        match self.image_type {
            CL_MEM_OBJECT_IMAGE1D_ARRAY => [self.width, self.array_size, 1],
            CL_MEM_OBJECT_IMAGE2D => [self.width, self.height, 1],
            CL_MEM_OBJECT_IMAGE2D_ARRAY => [self.width, self.height, self.array_size],
            CL_MEM_OBJECT_IMAGE3D => [self.width, self.height, self.depth],
            _ => [self.width, 1, 1],
        }
    }

    /// Which item of an origin holds the mip level: the one after the coordinates. `None` without mip levels.
    pub fn mip_level_index(&self) -> Option<usize> {
        if self.mip_levels < 2 {
            return None;
        }
        match self.image_type {
            CL_MEM_OBJECT_IMAGE2D_ARRAY | CL_MEM_OBJECT_IMAGE3D => Some(3),
            CL_MEM_OBJECT_IMAGE1D_ARRAY | CL_MEM_OBJECT_IMAGE2D => Some(2),
            _ => Some(1),
        }
    }

    /// The mip level that an origin names.
    pub fn mip_level(&self, origin: &[u64]) -> u64 {
        self.mip_level_index().and_then(|index| origin.get(index)).copied().unwrap_or(0)
    }

    /// Whether the region lies inside the image, at the mip level that its origin names.
    pub fn contains(&self, origin: &[u64], region: [u64; 3]) -> bool {
        let level = self.mip_level(origin);
        if level >= u64::from(self.mip_levels.clamp(1, 64)) {
            return false;
        }
        // Each level halves the sides, but not the number of an array's layers.
        let halved_axes = match self.image_type {
            CL_MEM_OBJECT_IMAGE3D => 3,
            CL_MEM_OBJECT_IMAGE2D | CL_MEM_OBJECT_IMAGE2D_ARRAY => 2,
            _ => 1,
        };
        for (axis, full_side) in self.region().into_iter().enumerate() {
            let side = if axis < halved_axes { (full_side >> level).max(1) } else { full_side };
            let is_level = self.mip_level_index() == Some(axis);
            let start = if is_level { 0 } else { origin.get(axis).copied().unwrap_or(0) };
            if start.saturating_add(region[axis]) > side {
                return false;
            }
        }
        true
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub format: ImageFormat,
    pub desc: ImageDesc,
    /// 0 where neither the format nor the driver tells.
    pub pixel_size: u64,
}

impl Image {
    /// The image that a `clCreateImage…` call asks for.
    pub fn of_call(call: &Call) -> Option<Self> {
        let sized = |image_type| ImageDesc {
            image_type,
            width: call.int(Param::width),
            height: call.int(Param::height),
            depth: call.int(Param::depth),
            row_pitch: call.int(Param::row_pitch),
            slice_pitch: call.int(Param::slice_pitch),
            ..ImageDesc::default()
        };
        let desc = match call.api() {
            Api::clCreateImage | Api::clCreateImageWithProperties => {
                ImageDesc::from_numbers(call.get(Param::desc).numbers())
            }
            Api::clCreateImage2D => sized(CL_MEM_OBJECT_IMAGE2D),
            Api::clCreateImage3D => sized(CL_MEM_OBJECT_IMAGE3D),
            _ => return None,
        };
        let [order, channel_type, _] = call.get(Param::format).triple().map(|number| number as u32);
        let format = ImageFormat { order, channel_type };
        let from_driver = u64::from(call.facts().pixel_size);
        let pixel_size = if from_driver == 0 { format.pixel_size().unwrap_or(0) } else { from_driver };
        Some(Self { format, desc, pixel_size })
    }

    /// The host rows of `region`, which is in pixels. `None` where the pixel size is unknown.
    pub fn host_rect(&self, region: [u64; 3], row_pitch: u64, slice_pitch: u64) -> Option<Rect> {
        if self.pixel_size == 0 {
            return None;
        }
        let row_bytes = region[0].checked_mul(self.pixel_size)?;
        if self.desc.image_type == CL_MEM_OBJECT_IMAGE1D_ARRAY {
            // Its layers are the region's rows, but lie a slice pitch apart.
            Rect::new([0; 3], [row_bytes, 1, region[1]], row_pitch, slice_pitch)
        } else {
            Rect::new([0; 3], [row_bytes, region[1], region[2]], row_pitch, slice_pitch)
        }
    }

    /// The rows behind the host pointer that the image was created with.
    pub fn creation_rect(&self) -> Option<Rect> {
        self.host_rect(self.desc.region(), self.desc.row_pitch, self.desc.slice_pitch)
    }

    pub fn packed_size(&self) -> u64 {
        self.desc.region().iter().fold(self.pixel_size, |size, &side| size.saturating_mul(side))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_must_fit_the_mip_level_that_its_origin_names() {
        let flat = ImageDesc::from_numbers(&[CL_MEM_OBJECT_IMAGE2D.into(), 16, 8, 0, 0, 0, 0, 3]);
        assert!(flat.contains(&[0, 0, 2], [4, 2, 1]));
        assert!(!flat.contains(&[1, 0, 2], [4, 2, 1]));
        assert!(!flat.contains(&[0, 0, 3], [1, 1, 1]));

        let layered = ImageDesc { image_type: CL_MEM_OBJECT_IMAGE2D_ARRAY, array_size: 5, ..flat };
        assert!(layered.contains(&[0, 0, 4, 1], [8, 4, 1]));
        assert!(!layered.contains(&[0, 0, 4, 1], [16, 8, 1]));
    }
}
