//! Gives a launch a copy of each of its sub-buffers, so that their ends become the ends of memory.

use cltrace_proto::cl::CL_MEM_READ_WRITE;
use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};

use crate::Result;
use crate::trace::edit::{self, Editor};
use crate::trace::outline::Launch;

/// Far above the index of any recorded object.
const COPY_INDEX: u64 = 1 << 44;

/// `alone` is the trace of this launch alone.
pub fn set_apart(alone: &Trace, launch: &Launch) -> Result<Trace> {
    let mut editor = Editor::new(alone)?;
    for call in alone.calls() {
        if call.api().is_launch() {
            for &index in &launch.sub_buffers {
                for added in copy_argument(&editor, &call, index).into_iter().flatten() {
                    editor.add(added)?;
                }
            }
        }
        editor.keep(call)?;
    }
    editor.finish()
}

fn copy_argument(editor: &Editor, launch: &Call, index: usize) -> Option<[Call; 4]> {
    let argument = editor.state().kernel_of(launch)?.arguments.get(index)?.as_ref()?;
    let part = argument.memory()?;
    let copy = Id::new(Kind::Mem, COPY_INDEX + index as u64);
    let queue = launch.id(Param::queue);
    let mem = editor.state().mem(part)?;
    let object = Value::of_object;
    let number = Value::of_number;
    let size = (Param::size, number(mem.size));
    let create = [(Param::context, object(mem.context)), (Param::flags, number(CL_MEM_READ_WRITE)), size.clone()];
    let fill = [(Param::queue, object(queue)), (Param::source, object(part)), (Param::destination, object(copy)), size];
    let set = [
        (Param::kernel, launch.get(Param::kernel).clone()),
        (Param::index, number(index as u64)),
        (Param::size, number(argument.size)),
        (Param::value, object(copy)),
    ];
    Some([
        Call { result: copy.0, ..Call::with(Api::clCreateBuffer, create) },
        Call::with(Api::clEnqueueCopyBuffer, fill),
        edit::finish(queue),
        Call::with(Api::clSetKernelArg, set),
    ])
}
