//! Checks reads and writes of images: their coordinates, their samplers, and the type of their pixels.

use super::Writer;
use super::value::{Companion, Value};
use crate::sanitize::sites::{Operation, Role};
use crate::source::element::Scalar;
use crate::source::tree::{Call, Expression, Type, Variable};

/// How many samplers in a row may be set from one another.
const MAX_SAMPLER_COPIES: usize = 4;

/// The functions that give the lengths of an image's sides.
fn sides(image: &str) -> Option<&'static [&'static str]> {
    Some(match image {
        "image1d_t" | "image1d_buffer_t" => &["get_image_width"],
        "image1d_array_t" => &["get_image_width", "get_image_array_size"],
        "image2d_t" | "image2d_depth_t" => &["get_image_width", "get_image_height"],
        "image2d_array_t" | "image2d_array_depth_t" => &["get_image_width", "get_image_height", "get_image_array_size"],
        "image3d_t" => &["get_image_width", "get_image_height", "get_image_depth"],
        _ => return None,
    })
}

/// The parts of a call that reads or writes a pixel.
struct PixelAccess<'e> {
    image: String,
    sides: &'static [&'static str],
    sampler: Option<&'e Expression>,
    coordinates: &'e Expression,
    written: Option<&'e Expression>,
    /// `f`, `i` or `u`.
    kind: char,
}

impl Writer<'_> {
    /// The flags that a constant sampler was given, as code.
    pub fn sampler_flags(&self, mut variable: usize) -> Option<String> {
        for _ in 0..MAX_SAMPLER_COPIES {
            let span = self.tree.variables[variable].initialiser.clone()?;
            let named = self.tree.print(span.clone());
            let is_other = |other: &Variable| other.of.base == Type::Sampler && other.name == named;
            match self.tree.variables[..variable].iter().rposition(is_other) {
                Some(other) => variable = other,
                None => return Some(format!("({named})")),
            }
        }
        None
    }

    fn pixel_access<'e>(&self, call: &'e Call) -> Option<PixelAccess<'e>> {
        let (suffix, sampler, coordinates, written) = match (call.name.split_once("_image")?, &call.arguments[..]) {
            (("read", suffix), [_, coordinates]) => (suffix, None, coordinates, None),
            (("read", suffix), [_, sampler, coordinates]) => (suffix, Some(sampler), coordinates, None),
            (("write", suffix), [_, coordinates, pixel]) => (suffix, None, coordinates, Some(pixel)),
            _ => return None,
        };
        let image = &call.arguments[0];
        let Type::Image(image_type) = image.of.base else { return None };
        let sides = sides(image_type)?;
        if coordinates.of.base.element()?.lanes < sides.len() {
            return None;
        }
        let kind = if suffix == "h" { 'f' } else { suffix.chars().next()? };
        Some(PixelAccess { image: self.tree.print(image.span.clone()), sides, sampler, coordinates, written, kind })
    }

    /// `None` for any other call. An access outside the image is not made.
    pub fn image_access(&mut self, whole: &Expression, call: &Call) -> Option<Value> {
        let access = self.pixel_access(call)?;
        let PixelAccess { image, sides, kind, .. } = &access;
        let element = access.coordinates.of.base.element()?;
        let mut coordinates = self.value(access.coordinates);
        // The last lane of four coordinates is not looked at.
        coordinates.poison =
            coordinates.poison.map(|poison| format!("({poison} & {}u)", 0xffff_0000u32 | ((1 << sides.len()) - 1)));
        let coordinates = self.use_value(coordinates, access.coordinates, "as coordinates");
        let at = self.new_name();
        let mut code = format!("__auto_type {at} = {coordinates}; ");
        let lane = |lane: usize| if element.lanes == 1 { at.clone() } else { format!("{at}.s{lane}") };

        let type_site = self.site(&whole.span, Role::Operation(Operation::PixelType), None);
        let channel_type = format!("get_image_channel_data_type({image})");
        code += &format!(
            "clt_require(clt_c, clt_pixel_kind({channel_type}) == '{kind}', {type_site}, {channel_type}, 0); "
        );

        let mut arguments = vec![image.clone()];
        let mut flags = "(CLK_ADDRESS_NONE | CLK_NORMALIZED_COORDS_FALSE)".to_owned();
        if let Some(sampler) = access.sampler {
            let sampler = self.converted(sampler, &Type::Sampler);
            flags = sampler.companion(Companion::Sampler).to_owned();
            arguments.push(sampler.code);
            let site = self.site(&whole.span, Role::Operation(Operation::Sampler), None);
            let fault = format!(
                "clt_sampler_fault({flags}, {}, {})",
                u8::from(!element.scalar.is_float()),
                u8::from(*kind != 'f')
            );
            code += &format!("if ({fault}) clt_require(clt_c, 0, {site}, {fault}, 0); ");
        }
        arguments.push(at.clone());

        let mut outside = Vec::new();
        for (index, side) in sides.iter().enumerate() {
            // A sampler keeps the layer of an array in range.
            if access.sampler.is_none() || !side.ends_with("array_size") {
                outside.push(format!("clt_is_outside({}, {side}({image}), {flags})", lane(index)));
            }
        }
        let is_outside = format!("(clt_leaves_range_to_kernel({flags}) && ({}))", outside.join(" || "));
        let [x, y] = [0, sides.len().min(2) - 1].map(|index| Scalar::Float.code_for_bits(&lane(index)));
        let height = if sides.len() > 1 { format!("{}({image})", sides[1]) } else { "0".into() };
        let reported = format!("(ulong){y} << 32 | {x}, (ulong){height} << 32 | get_image_width({image})");

        let mut index = String::from("0");
        for (axis, side) in sides.iter().enumerate().rev() {
            index = format!("((ulong){index} * {side}({image}) + (ulong){})", lane(axis));
        }
        let held = self.value(&call.arguments[0]);
        let object = held.companion(Companion::Object);

        if let Some(pixel) = access.written {
            // An image may have only one channel.
            let mut value = self.value(pixel);
            value.poison = value.poison.map(|poison| format!("({poison} & 0xffff0001u)"));
            code += &format!("__auto_type {at}_pixel = {}; ", self.use_value(value, pixel, "as a pixel"));
            let site = self.site(&whole.span, Role::Operation(Operation::ImageWrite), None);
            self.program.pointers.store(&held.holders, size_of::<u32>());
            let store_site = self.shared_site(&whole.span, Role::Store, None);
            let bytes = format!("(__private const uchar *)&{at}_pixel, sizeof {at}_pixel");
            let touch = format!("clt_touch_pixel(clt_c, {object}, {index}, {store_site}u, {bytes})");
            let write = format!("{touch}, {}({}, {at}_pixel)", call.name, arguments.join(", "));
            return Some(Value::plain(format!(
                "({{ {code}if (clt_require(clt_c, !{is_outside}, {site}, {reported})) {write}; }})"
            )));
        }
        let site = self.site(&whole.span, Role::Operation(Operation::ImageRead), None);
        let poison = self.temporary();
        code += &format!("{poison} = {is_outside} ? clt_open(clt_c, CLT_LANES, {site}, {reported}) : 0; ");
        // Only a read with no sampler can be of an image that the kernel writes.
        if access.sampler.is_none() {
            let load_site = self.shared_site(&whole.span, Role::Load, None);
            code += &format!("if (!{poison}) clt_touch_pixel(clt_c, {object}, {index}, {load_site}u, 0, 0); ");
        }
        let zero = whole.of.base.element().map_or("0".into(), |element| format!("({})0", element.name()));
        let read = format!("{}({})", call.name, arguments.join(", "));
        Some(Value::with_poison(format!("({{ {code}{poison} ? {zero} : {read}; }})"), Some(poison)))
    }
}
