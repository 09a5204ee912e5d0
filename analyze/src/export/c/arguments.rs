//! Spells a call's arguments, each as its role in the API table says.

use cltrace_proto::api::{Names, Parameter, Role};
use cltrace_proto::cl::*;
use cltrace_proto::image::ImageDesc;
use cltrace_proto::{Call, Id, Kind, Param, Value};

use super::{Exporter, cannot, literal};
use crate::Result;

/// Arguments that a caller has spelt itself.
pub type Given = Vec<(Param, String)>;

fn c_type(kind: Kind) -> &'static str {
    match kind {
        Kind::Platform => "cl_platform_id",
        Kind::Device => "cl_device_id",
        Kind::Context => "cl_context",
        Kind::Queue => "cl_command_queue",
        Kind::Mem => "cl_mem",
        Kind::Sampler => "cl_sampler",
        Kind::Program => "cl_program",
        Kind::Kernel => "cl_kernel",
        Kind::Event => "cl_event",
        Kind::CommandBuffer => "void *",
        Kind::Allocation | Kind::Mapping | Kind::Transfer => "char *",
    }
}

fn array(c_type: &str, items: Vec<String>) -> String {
    format!("({c_type}[]){{{}}}", if items.is_empty() { "0".into() } else { items.join(", ") })
}

impl Exporter<'_> {
    /// The variable for an object that the call is making.
    pub(super) fn declare(&mut self, id: Id) -> Result<String> {
        match id.kind() {
            None | Some(Kind::Platform | Kind::Transfer) => cannot("it makes no kind of object"),
            Some(kind) => Ok(self.code.variable(c_type(kind), self.survey.name(id))),
        }
    }

    /// The test runs on one device, which stands for all that the program did not make itself.
    pub(super) fn object(&self, id: Id, kind: Kind) -> Result<String> {
        let name = self.survey.name(id);
        match kind {
            _ if id.is_null() => Ok("NULL".into()),
            Kind::Platform => Ok("platform".into()),
            _ if id.is(kind) && self.code.is_declared(&name) => Ok(name),
            Kind::Device if id.index() != 0 => Ok("device".into()),
            _ => cannot(format!("it uses {id}, which no call has made")),
        }
    }

    fn objects(&self, value: &Value, kind: Kind) -> Result<Vec<String>> {
        let mut names = value.objects().map(|id| self.object(id, kind)).collect::<Result<Vec<_>>>()?;
        if kind == Kind::Device {
            names.sort();
            names.dedup();
        }
        Ok(names)
    }

    /// Each argument in C.
    pub(super) fn arguments(&mut self, call: &Call, given: &Given) -> Result<Vec<String>> {
        let api = call.api();
        let mut spelt = Vec::new();
        for (&param, parameter) in api.params().iter().zip(api.parameters()) {
            let argument = match given.iter().find(|(name, _)| *name == param) {
                Some((_, argument)) => argument.clone(),
                None => self.argument(call, param, parameter)?,
            };
            spelt.push(argument);
        }
        Ok(spelt)
    }

    fn argument(&mut self, call: &Call, param: Param, parameter: &Parameter) -> Result<String> {
        let value = call.get(param);
        let numbers = value.numbers();
        let named = |value| literal::constant(Names::Constant, value);
        Ok(match parameter.role {
            Role::Number => self.number(call, param, value.number())?,
            Role::Signed if param == Param::execution_status && value.number() == 0 => "CL_COMPLETE".into(),
            Role::Signed => (value.number() as i32).to_string(),
            Role::Enum(names) => literal::constant(names, value.number() & u64::from(u32::MAX)),
            Role::Flags(names) => names.spell_flags(value.number()),
            Role::OutStatus => "&status".into(),
            // The test runs in one thread, and makes the calls of a callback where they were recorded.
            Role::Callback(_) | Role::Opaque => "NULL".into(),
            _ if value.is_null() || param == Param::mutable_handle => "NULL".into(),
            _ if value.is_opaque() => return cannot(format!("its `{}` could not be recorded", parameter.name)),
            Role::Handle(kind) => self.object(value.object(), kind)?,
            Role::Handles(kind) => match &self.objects(value, kind)?[..] {
                [one] if one != "NULL" => format!("&{one}"),
                names => array(c_type(kind), names.to_vec()),
            },
            Role::Sizes | Role::Lengths => literal::sizes(numbers),
            Role::Uints => array("cl_uint", numbers.iter().map(|&point| self.sync_point(call, point)).collect()),
            Role::OutUint if param == Param::sync_point => format!("&{}", self.sync_point(call, value.number())),
            Role::Bytes | Role::FillColor => self.small_value(call, param, parameter, value.bytes())?,
            Role::Text => literal::string(value.bytes()),
            Role::Texts => array("const char *", value.strings().iter().map(|text| literal::string(text)).collect()),
            Role::Properties => literal::properties("cl_ulong", numbers),
            Role::ContextProperties => literal::properties("intptr_t", numbers),
            Role::PartitionProperties => {
                let items = numbers.iter().map(|&item| named(item));
                array("const cl_device_partition_property", items.chain(["0".into(), "0".into()]).collect())
            }
            Role::ImageFormat => {
                let [order, channel_type, _] = value.triple().map(|number| named(u64::from(number as u32)));
                format!("&(cl_image_format){{{order}, {channel_type}}}")
            }
            Role::ImageDesc => self.image_desc(ImageDesc::from_numbers(numbers))?,
            Role::BufferRegion => {
                let [origin, size, _] = value.triple().map(literal::number);
                format!("&(cl_buffer_region){{.origin = {origin}, .size = {size}}}")
            }
            Role::ExecInfo if value.pointer().is_none() => self.small_value(call, param, parameter, value.bytes())?,
            Role::ExecInfo | Role::Pointers => {
                array("void *", value.pointers().map(|pointer| self.pointer(pointer)).collect::<Result<_>>()?)
            }
            Role::Pointer => self.pointer(value.pointer().unwrap_or_default())?,
            Role::NewEvent if value.object().is_null() => "&(cl_event){0}".into(),
            Role::NewEvent => format!("&{}", self.declare(value.object())?),
            Role::OutUint => "&(cl_uint){0}".into(),
            Role::OutSize => "&(size_t){0}".into(),
            Role::OutUlong => "&(cl_ulong){0}".into(),
            Role::OutSizes => "(size_t[3]){0}".into(),
            Role::OutStatuses => "NULL".into(),
            Role::OutInfo => format!("temporary({})", literal::number(call.int(Param::capacity))),
            Role::OutFormats | Role::NewHandles(_) | Role::OutHandles(_) => {
                format!("(void *)temporary({} * sizeof(cl_ulong))", call.int(Param::capacity) as u32)
            }
            Role::KernelArgument | Role::Status | Role::Void | Role::Address => {
                return cannot(format!("its `{}` has no spelling", parameter.name));
            }
        })
    }

    fn number(&mut self, call: &Call, param: Param, value: u64) -> Result<String> {
        // A size that is that of a whole object is written as a named constant.
        let mut sized = call.creates().chain(call.uses()).filter(|id| id.is(Kind::Mem) || id.is(Kind::Allocation));
        let whole = sized.find(|&id| self.state.mem(id).map_or(id.0 == call.result, |mem| mem.size == value));
        Ok(match (param, whole) {
            (Param::device_count, _) if !call.get(Param::devices).is_null() => {
                self.objects(call.get(Param::devices), Kind::Device)?.len().to_string()
            }
            (Param::size, Some(id)) => self.size_of(id, value),
            (Param::size, None) if call.int(Param::name) != 0 && call.get(Param::value).pointer().is_some() => {
                format!("{} * sizeof(void *)", call.get(Param::value).pointers().count())
            }
            _ => literal::number(value),
        })
    }

    /// The constant for the size of a whole buffer.
    pub(super) fn size_of(&mut self, id: Id, size: u64) -> String {
        self.code.constant(format!("{}_SIZE", self.survey.name(id).to_uppercase()), size)
    }

    /// Each driver numbers its sync points in its own way.
    fn sync_point(&mut self, call: &Call, recorded: u64) -> String {
        self.code.variable("cl_uint", format!("{}_point{recorded}", call.id(Param::commands)))
    }

    fn image_desc(&self, desc: ImageDesc) -> Result<String> {
        let kind = desc.image_type;
        let is_array = matches!(kind, CL_MEM_OBJECT_IMAGE1D_ARRAY | CL_MEM_OBJECT_IMAGE2D_ARRAY);
        let is_flat =
            matches!(kind, CL_MEM_OBJECT_IMAGE1D | CL_MEM_OBJECT_IMAGE1D_ARRAY | CL_MEM_OBJECT_IMAGE1D_BUFFER);
        // Fields that the type does not use may hold garbage.
        let fields = [
            ("image_width", desc.width),
            ("image_height", if is_flat { 0 } else { desc.height }),
            ("image_depth", if kind == CL_MEM_OBJECT_IMAGE3D { desc.depth } else { 0 }),
            ("image_array_size", if is_array { desc.array_size } else { 0 }),
            ("image_row_pitch", desc.row_pitch),
            ("image_slice_pitch", desc.slice_pitch),
            ("num_mip_levels", desc.mip_levels.into()),
            ("num_samples", desc.samples.into()),
        ];
        let mut set = vec![format!(".image_type = {}", literal::constant(Names::Constant, kind.into()))];
        for (name, value) in fields {
            if value != 0 {
                set.push(format!(".{name} = {}", literal::number(value)));
            }
        }
        if !desc.memory.is_null() {
            set.push(format!(".buffer = {}", self.object(desc.memory, Kind::Mem)?));
        }
        Ok(format!("&(cl_image_desc){{{}}}", set.join(", ")))
    }
}
