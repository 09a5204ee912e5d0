//! Data in a test: typed constants where it is small, and files where it is not.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use cltrace_proto::api::Parameter;
use cltrace_proto::schema::KernelParameter;
use cltrace_proto::{Call, Data, Id, Param, payload};

use super::{Exporter, cannot, literal};
use crate::Result;
use crate::show::{Element, Scalar};

/// More values than this go into a file.
const MAX_INLINE_VALUES: usize = 64;

/// A word of data that points into an allocation.
pub struct StoredPointer {
    /// Of the word in the data.
    pub offset: u64,
    allocation: Id,
    /// Where the allocation started in the recording.
    address: u64,
}

/// The C type and the literals of these bytes. What a literal cannot hold exactly is spelt as its bits.
fn typed(bytes: &[u8], element: Option<Element>) -> (String, String) {
    let fits = |scalar: &Scalar| bytes.len().is_multiple_of(scalar.size());
    let declared = element.map(|element| element.scalar).filter(fits).filter(|&scalar| {
        let is_finite = |bytes: &[u8]| scalar.value(scalar.bits(bytes)).is_finite();
        !scalar.is_float() || bytes.chunks(scalar.size()).all(is_finite)
    });
    let scalar = declared.or(Some(Scalar::Uint).filter(fits)).unwrap_or(Scalar::Uchar);
    let spell = |bits: u64| match scalar {
        _ if declared.is_none() || scalar == Scalar::Half => format!("{bits:#x}"),
        Scalar::Float => format!("{}f", scalar.format(bits)),
        Scalar::Long if bits == 1 << 63 => "INT64_MIN".into(),
        Scalar::Ulong => literal::number(bits),
        _ => scalar.format(bits),
    };
    let values = literal::list(bytes.chunks(scalar.size()).map(|bytes| spell(scalar.bits(bytes))));
    (format!("cl_{}", scalar.name()), if values.is_empty() { "0".into() } else { values })
}

impl Exporter<'_> {
    /// The expression for an array or a file with these bytes. Equal data is written once.
    pub(super) fn constant_data(&mut self, bytes: &[u8], element: Option<Element>, name: &str) -> Result<String> {
        let hash = payload::hash(bytes);
        if let Some(expression) = self.data.get(&hash) {
            return Ok(expression.clone());
        }
        let is_first = self.code.is_new(name);
        let name = if is_first { name.into() } else { format!("{name}{}", self.data.len()) };
        let expression = if bytes.len() <= MAX_INLINE_VALUES * element.map_or(4, |element| element.scalar.size()) {
            let (c_type, values) = typed(bytes, element);
            self.code.define(format!("static {c_type} {name}[] = {{{values}}};"));
            name
        } else {
            fs::create_dir_all(self.folder.join("data"))?;
            fs::write(self.folder.join(format!("data/{name}.bin")), bytes)?;
            format!("load(\"data/{name}.bin\")")
        };
        self.data.insert(hash, expression.clone());
        Ok(expression)
    }

    /// The expression for what the host gives the device.
    pub(super) fn input(&mut self, data: &Data) -> Result<String> {
        if !data.payload().is_kept() {
            return cannot("the trace was captured without the contents of its buffers");
        }
        let id = Id(data.object);
        let bytes = self.contents.read(data.payload())?;
        let id = self.state.mapping(id).map_or(id, |mapping| mapping.mem);
        // The kernel that tells the type is often yet to come.
        let mut element = None;
        if data.spans.is_empty() {
            let sources = [&self.types, &self.survey.types];
            element =
                sources.iter().find_map(|types| types.element_of(&self.state, id, data.offset, bytes.len() as u64));
        }
        let name = format!("{}_data", self.survey.name(id));
        let expression = self.constant_data(&bytes, element, &name)?;
        self.relocated(expression, &bytes)
    }

    /// The words that hold an address inside a live allocation.
    pub(super) fn stored_pointers(&self, bytes: &[u8]) -> Vec<StoredPointer> {
        let mut found = Vec::new();
        if self.addresses.is_empty() || self.trace.header().word_size != 8 {
            return found;
        }
        for (index, word) in bytes.as_chunks::<8>().0.iter().enumerate() {
            let word = u64::from_le_bytes(*word);
            let Some((&address, &allocation)) = self.addresses.range(..=word).next_back() else { continue };
            let is_inside = self.state.mem(allocation).is_some_and(|mem| word - address < mem.size);
            if is_inside && self.state.is_alive(allocation) {
                found.push(StoredPointer { offset: 8 * index as u64, allocation, address });
            }
        }
        found
    }

    fn relocated(&mut self, expression: String, bytes: &[u8]) -> Result<String> {
        let pointers = self.stored_pointers(bytes);
        let targets: BTreeSet<_> = pointers.iter().map(|pointer| (pointer.address, pointer.allocation)).collect();
        if targets.is_empty() {
            return Ok(expression);
        }
        self.note("words that hold the recorded address of an allocation are taken for pointers".into());
        let copy = self.code.variable("char *", "pointers".into());
        let size = bytes.len();
        self.code.statement(format!("{copy} = copy_of({expression}, {size});"));
        for (address, id) in targets {
            let extent = self.state.mem(id).map_or(0, |mem| mem.size);
            let name = self.survey.name(id);
            self.code
                .statement(format!("relocate({copy}, {size}, {address:#x}, {}, {name});", literal::number(extent)));
        }
        Ok(copy)
    }

    /// The count and the array of pairs that `scatter` and `COMPARE_EXCEPT` take.
    pub(super) fn spans(&mut self, ranges: &[Range<u64>]) -> Result<String> {
        let numbers: Vec<_> = ranges.iter().flat_map(|range| [range.start, range.end - range.start]).collect();
        let array = if (1..=4).contains(&ranges.len()) {
            format!("(cl_ulong[]){{{}}}", literal::list(numbers.into_iter().map(literal::number)))
        } else {
            let bytes: Vec<_> = numbers.into_iter().flat_map(u64::to_le_bytes).collect();
            format!("(void *){}", self.constant_data(&bytes, Some(Element::of(Scalar::Ulong)), "spans")?)
        };
        Ok(format!("{}, {array}", ranges.len()))
    }

    /// The size and the pointer for a kernel argument that is passed by value.
    pub(super) fn by_value(&mut self, bytes: &[u8], declared: Option<&KernelParameter>) -> Result<(String, String)> {
        let element = declared.filter(|p| !p.type_name.ends_with('*')).and_then(Element::of_parameter);
        let element = element.filter(|element| element.size() == bytes.len());
        let (c_type, values) = typed(bytes, element);
        let size = element.map_or(bytes.len().to_string(), |element| match element.scalar {
            // The host has no vectors of halves on every system.
            Scalar::Half => bytes.len().to_string(),
            _ => format!("sizeof(cl_{})", element.name()),
        });
        let pointer =
            if values.contains(',') { format!("({c_type}[]){{{values}}}") } else { format!("&({c_type}){{{values}}}") };
        Ok((size, self.relocated(pointer, bytes)?))
    }

    /// A fill pattern, a colour, or other bytes that a call takes.
    pub(super) fn small_value(
        &mut self,
        call: &Call,
        param: Param,
        parameter: &Parameter,
        bytes: &[u8],
    ) -> Result<String> {
        let wanted = parameter.length.and_then(|index| call.arguments.get(index)).map(|length| length.number());
        if wanted.is_some_and(|wanted| wanted != bytes.len() as u64) {
            return cannot(format!("its `{}` does not have the size that it names", parameter.name));
        }
        if bytes.len() > 128 {
            return self.constant_data(bytes, None, &format!("call{}_{}", call.number, parameter.name));
        }
        let mem = call.id(Param::mem);
        let size = bytes.len() as u64;
        let element =
            if param == Param::pattern { self.survey.types.element_of(&self.state, mem, 0, size) } else { None };
        let (c_type, values) = typed(bytes, element);
        Ok(format!("({c_type}[]){{{values}}}"))
    }
}
