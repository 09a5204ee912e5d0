//! Adds calls of cltrace's own to a trace.

use cltrace_proto::cl::{CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE};
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{KernelInfo, KernelParameter};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Value};

use crate::Result;
use crate::trace::edit::Editor;
use crate::trace::slice;

/// Far above the index of any recorded object.
const FIRST_INDEX: u64 = 1 << 48;

pub struct Script {
    pub editor: Editor,
    created: u64,
    copies: Option<Vec<Call>>,
}

fn object(param: Param, id: Id) -> (Param, Value) {
    (param, Value::of_object(id))
}

fn number(param: Param, number: u64) -> (Param, Value) {
    (param, Value::of_number(number))
}

impl Script {
    pub fn new(editor: Editor) -> Self {
        Self { editor, created: 0, copies: None }
    }

    pub fn add(&mut self, call: Call) -> Result<u64> {
        if let Some(copies) = &mut self.copies {
            copies.push(call.clone());
        }
        self.editor.add(call)
    }

    /// What `write` returns, and the calls that it adds. Those must have no data.
    pub fn copying_calls<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Vec<Call>)> {
        self.copies = Some(Vec::new());
        let written = write(self)?;
        Ok((written, self.copies.take().unwrap_or_default()))
    }

    pub fn is_own(id: Id) -> bool {
        id.index() >= FIRST_INDEX
    }

    fn new_id(&mut self, kind: Kind) -> Id {
        self.created += 1;
        Id::new(kind, FIRST_INDEX + self.created)
    }

    pub fn create(&mut self, kind: Kind, call: Call) -> Result<Id> {
        let id = self.new_id(kind);
        self.add(Call { result: id.0, ..call })?;
        Ok(id)
    }

    /// A program from these sources, each with its options. Several are linked.
    pub fn built<'s>(
        &mut self,
        context: Id,
        units: impl IntoIterator<Item = (&'s String, Vec<u8>)>,
        link_options: Option<&[u8]>,
    ) -> Result<Id> {
        let api = if link_options.is_some() { Api::clCompileProgram } else { Api::clBuildProgram };
        let mut made = Vec::new();
        for (source, options) in units {
            let id = self.program(context, source)?;
            self.build(api, id, &options)?;
            made.push(id);
        }
        match link_options {
            Some(options) => self.link(context, made, options),
            None => Ok(made.pop().unwrap_or_default()),
        }
    }

    fn program(&mut self, context: Id, source: &str) -> Result<Id> {
        let text = (Param::sources, Value::of_strings(vec![source.into()]));
        let arguments = [object(Param::context, context), number(Param::count, 1), text];
        self.create(Kind::Program, Call::with(Api::clCreateProgramWithSource, arguments))
    }

    /// Builds or compiles.
    fn build(&mut self, api: Api, program: Id, options: &[u8]) -> Result<()> {
        self.add(Call::with(api, [object(Param::program, program), (Param::options, Value::of_bytes(options))]))?;
        Ok(())
    }

    fn link(&mut self, context: Id, programs: Vec<Id>, options: &[u8]) -> Result<Id> {
        let arguments = [
            object(Param::context, context),
            number(Param::program_count, programs.len() as u64),
            (Param::programs, Value::of_objects(programs)),
            (Param::options, Value::of_bytes(options)),
        ];
        self.create(Kind::Program, Call::with(Api::clLinkProgram, arguments))
    }

    pub fn kernel(&mut self, program: Id, name: &str, parameters: Vec<KernelParameter>) -> Result<Id> {
        let id = self.new_id(Kind::Kernel);
        let arguments = [object(Param::program, program), (Param::name, Value::of_bytes(name))];
        let mut call = Call { result: id.0, ..Call::with(Api::clCreateKernel, arguments) };
        let parameter_count = parameters.len() as u32;
        let info = KernelInfo { kernel: id.0, name: name.into(), parameter_count, parameters, ..KernelInfo::default() };
        call.facts_mut().kernels.push(info);
        self.add(call)?;
        Ok(id)
    }

    pub fn buffer(&mut self, context: Id, flags: u64, size: u64) -> Result<Id> {
        let arguments = [object(Param::context, context), number(Param::flags, flags), number(Param::size, size)];
        self.create(Kind::Mem, Call::with(Api::clCreateBuffer, arguments))
    }

    pub fn buffer_with(&mut self, context: Id, bytes: &[u8]) -> Result<Id> {
        let id = self.new_id(Kind::Mem);
        let payload = self.editor.make(bytes.len() as u64, |offset, chunk| {
            chunk.copy_from_slice(&bytes[offset as usize..][..chunk.len()]);
            Ok(())
        })?;
        let arguments = [
            object(Param::context, context),
            number(Param::flags, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR),
            number(Param::size, bytes.len() as u64),
            (Param::host, slice::host_memory()),
        ];
        let data = vec![Data::new(DataKind::Input, id, 0, payload)];
        self.add(Call { result: id.0, data, ..Call::with(Api::clCreateBuffer, arguments) })?;
        Ok(id)
    }

    pub fn fill(&mut self, queue: Id, buffer: Id, range: std::ops::Range<u64>, byte: u8) -> Result<()> {
        // Drivers are quicker with a long pattern.
        let pattern_size = 1 << (range.start | range.end | 64).trailing_zeros();
        self.fill_with(queue, buffer, range, vec![byte; pattern_size])
    }

    pub fn fill_with(&mut self, queue: Id, buffer: Id, range: std::ops::Range<u64>, pattern: Vec<u8>) -> Result<()> {
        let pattern_size = pattern.len();
        let arguments = [
            object(Param::queue, queue),
            object(Param::mem, buffer),
            (Param::pattern, Value::of_bytes(pattern)),
            number(Param::pattern_size, pattern_size as u64),
            number(Param::offset, range.start),
            number(Param::size, range.end - range.start),
        ];
        if !range.is_empty() {
            self.add(Call::with(Api::clEnqueueFillBuffer, arguments))?;
        }
        Ok(())
    }

    /// Each side is a buffer and an offset.
    pub fn copy(&mut self, queue: Id, from: (Id, u64), to: (Id, u64), size: u64) -> Result<()> {
        let arguments = [
            object(Param::queue, queue),
            object(Param::source, from.0),
            object(Param::destination, to.0),
            number(Param::source_offset, from.1),
            number(Param::destination_offset, to.1),
            number(Param::size, size),
        ];
        if size > 0 {
            self.add(Call::with(Api::clEnqueueCopyBuffer, arguments))?;
        }
        Ok(())
    }

    pub fn release(&mut self, buffer: Id) -> Result<()> {
        self.add(Call::with(Api::clReleaseMemObject, [object(Param::mem, buffer)]))?;
        Ok(())
    }

    pub fn set_object(&mut self, kernel: Id, index: usize, id: Id) -> Result<()> {
        self.set(kernel, index, size_of::<usize>(), Value::of_object(id))
    }

    pub fn set(&mut self, kernel: Id, index: usize, size: usize, value: Value) -> Result<()> {
        let place =
            [object(Param::kernel, kernel), number(Param::index, index as u64), number(Param::size, size as u64)];
        self.add(Call::with(Api::clSetKernelArg, place.into_iter().chain([(Param::value, value)])))?;
        Ok(())
    }
}
