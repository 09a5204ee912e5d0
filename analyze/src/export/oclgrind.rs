//! One launch as a simulation file for `oclgrind-kernel`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use cltrace_proto::cl::*;
use cltrace_proto::file::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Param, text};

use super::launch::{Launch, Source, with_launch};
use crate::show::{Element, Scalar};
use crate::{Error, Result};

pub struct Simulation {
    pub path: PathBuf,
    /// The command that runs it, in its folder.
    pub command: String,
}

fn cannot<T>(what: &str) -> Result<T> {
    Err(Error::Cannot(format!("a .sim file cannot describe {what}; --format c can")))
}

/// The trace's only launch, for when the user has named none.
pub fn only_launch(trace: &Trace) -> Result<u64> {
    let mut launches = trace.calls().filter(|call| call.api().is_launch());
    let Some(first) = launches.next() else { return Err(Error::Cannot("the trace launches no kernel".into())) };
    if launches.next().is_some() {
        return Err(Error::Cannot("this format holds one launch: choose it with --kernel NAME or --call N".into()));
    }
    Ok(first.number)
}

/// The name that the launch's `.sim` file has in a folder: that of its kernel.
pub fn file_name(trace: &Trace, launch: u64) -> String {
    let mut name = Vec::new();
    let find_name = |state: &State, call: &Call| {
        if call.number == launch
            && let Some(kernel) = state.kernel_of(call)
        {
            name.clone_from(&kernel.info.name);
        }
        Ok(())
    };
    // A walk fails only where its visitor does.
    crate::trace::walk(trace, launch, find_name).ok();
    format!("{}.sim", text::file_name(&name))
}

/// `trace` is one that [`crate::reduce::extract`] gave. `path` is a `.sim` file, or a folder for one.
pub fn write(trace: &Trace, path: &Path) -> Result<Simulation> {
    with_launch(trace, |launch| launch.write_simulation(path))
}

impl Launch<'_> {
    fn write_simulation(&self, path: &Path) -> Result<Simulation> {
        let name = text::file_name(&self.kernel.info.name);
        let is_file = path.extension().is_some_and(|ending| ending == "sim");
        let path = if is_file { path.into() } else { path.join(format!("{name}.sim")) };
        let stem = text::file_name(path.file_stem().unwrap_or_default().as_encoded_bytes());
        let Some(source) = Source::of(self.state, self.kernel.program) else {
            return cannot("a program that is not built from one source");
        };
        let [global, local] = self.sizes()?;
        self.check_arguments()?;
        let folder = path.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder)?;

        fs::write(folder.join(format!("{stem}.cl")), source.with_definitions())?;
        for (file, text) in source.includes.flat_files() {
            fs::write(folder.join(file), text)?;
        }
        let flags = source.portable_options();
        let flags = if flags.is_empty() { flags } else { format!("--build-options '{flags}' ") };
        let command =
            format!("oclgrind-kernel {flags}{}", text::line(path.file_name().unwrap_or_default().as_encoded_bytes()));

        let mut out = BufWriter::new(File::create(&path)?);
        writeln!(out, "# In this folder: {command}\n{stem}.cl\n{name}\n{global}\n{local}")?;
        for index in 0..self.kernel.arguments.len() {
            self.argument(&mut out, index)?;
        }
        out.flush()?;
        Ok(Simulation { path, command })
    }

    /// Where the program left the local size to the driver, it is the one that Oclgrind would choose.
    fn sizes(&self) -> Result<[String; 2]> {
        if self.call.get(Param::global_offset).numbers().iter().any(|&offset| offset != 0) {
            return cannot("a launch with a global offset");
        }
        let local = self.call.get(Param::local_size).numbers();
        let local = if local.is_empty() { &self.kernel.info.required_work_group_size[..] } else { local };
        let three =
            |sizes: &[u64]| [0, 1, 2].map(|i| sizes.get(i).map_or(1, |&size| size.max(1)).to_string()).join(" ");
        Ok([three(self.call.get(Param::global_size).numbers()), three(local)])
    }

    fn check_arguments(&self) -> Result<()> {
        for (_, argument) in self.kernel.set_arguments() {
            let is_object = argument.value.objects().next().is_some();
            let mem = argument.memory().and_then(|id| self.state.mem(id));
            let is_buffer = mem.is_some_and(|mem| mem.image.is_none() && mem.made_with != Api::clCreatePipe);
            if is_object && !is_buffer {
                return cannot("an image, a sampler or a pipe");
            }
        }
        self.entanglement().map_or(Ok(()), cannot)
    }

    fn argument(&self, out: &mut impl Write, index: usize) -> Result<()> {
        let Some(Some(argument)) = self.kernel.arguments.get(index) else { return Ok(()) };
        let declared = self.kernel.parameter(index);
        writeln!(out, "\n# {}", declared.map_or(format!("argument {index}"), |declared| declared.declaration()))?;
        let space = declared.map(|declared| declared.address_qualifier);
        let takes_buffer = matches!(space, Some(CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT));
        let element = declared.and_then(Element::of_parameter);
        let Some((_, range)) = self.memory_of(argument) else {
            if takes_buffer {
                writeln!(out, "<null>")?;
            } else if argument.value.is_null() {
                // Local memory has no values, but Oclgrind wants a type, and cannot find that of a typedef or a struct.
                writeln!(out, "<size={} uchar>", argument.size)?;
            } else {
                values(out, argument.value.bytes(), element, "")?;
            }
            return Ok(());
        };
        let flags = if self.is_written(index) { " dump" } else { "" };
        match self.input_of(argument)? {
            Some(bytes) => values(out, &bytes, element, flags),
            None => {
                let size = range.end - range.start;
                Ok(writeln!(out, "<size={size} {} noinit{flags}>", scalar_for(size, element).name())?)
            }
        }
    }
}

/// Oclgrind reads no halves, so they go as their bits.
fn scalar_for(size: u64, element: Option<Element>) -> Scalar {
    let scalar = match element.map(|element| element.scalar) {
        None => Scalar::Uchar,
        Some(Scalar::Half) => Scalar::Ushort,
        Some(scalar) => scalar,
    };
    if size.is_multiple_of(scalar.size() as u64) { scalar } else { Scalar::Uchar }
}

fn values(out: &mut impl Write, bytes: &[u8], element: Option<Element>, flags: &str) -> Result<()> {
    let mut scalar = scalar_for(bytes.len() as u64, element);
    // Nor does it read NaNs and infinities.
    if scalar.is_float() && !bytes.chunks(scalar.size()).all(|bytes| scalar.value(scalar.bits(bytes)).is_finite()) {
        scalar = Scalar::Uint;
    }
    let size = bytes.len();
    let name = scalar.name();
    let width = scalar.size();
    let spell = |bytes: &[u8]| scalar.format(scalar.bits(bytes));
    if bytes.len() > width && bytes.chunks(width).all(|value| value == &bytes[..width]) {
        return Ok(writeln!(out, "<size={size} {name} fill={}{flags}>", spell(bytes))?);
    }
    writeln!(out, "<size={size} {name}{flags}>")?;
    for line in bytes.chunks(16 * width) {
        let values: Vec<_> = line.chunks(width).map(spell).collect();
        writeln!(out, "{}", values.join(" "))?;
    }
    Ok(())
}
