//! The last edit: objects numbered from 1 again, one thread where one will do, and a small file.

use cltrace_proto::api::Role;
use cltrace_proto::file::{Effort, Trace};
use cltrace_proto::image::ImageDesc;
use cltrace_proto::schema::value::Kind as ValueKind;
use cltrace_proto::{Id, Kind, Value};
use rustc_hash::FxHashMap;

use super::edit::Editor;
use crate::Result;

/// A larger trace is not worth the time of the best compression.
const MAX_PACKED_BYTES: u64 = 64 << 20;

#[derive(Default)]
struct Ids {
    new: FxHashMap<u64, u64>,
    counts: FxHashMap<Kind, u64>,
}

impl Ids {
    fn renumber(&mut self, id: &mut u64) {
        let is_made = |kind: &Kind| !matches!(kind, Kind::Platform | Kind::Device | Kind::Transfer);
        let Some(kind) = Id(*id).kind().filter(|kind| is_made(kind) && Id(*id).index() != 0) else { return };
        *id = *self.new.entry(*id).or_insert_with(|| {
            let count = self.counts.entry(kind).or_default();
            *count += 1;
            Id::new(kind, *count).0
        });
    }

    fn renumber_value(&mut self, role: Role, value: &mut Value) {
        match &mut value.kind {
            Some(ValueKind::Object(id)) => self.renumber(id),
            Some(ValueKind::Guess(guess)) => self.renumber(&mut guess.object),
            Some(ValueKind::Objects(list)) => {
                for id in &mut list.items {
                    self.renumber(id);
                }
            }
            Some(ValueKind::Pointers(list)) => {
                // Each pointer is an object and an offset.
                for id in list.items.iter_mut().step_by(2) {
                    self.renumber(id);
                }
            }
            Some(ValueKind::Numbers(list)) if role == Role::ImageDesc => {
                let mut desc = ImageDesc::from_numbers(&list.items);
                self.renumber(&mut desc.memory.0);
                list.items = desc.to_numbers().into();
            }
            _ => {}
        }
    }
}

/// Call numbers stay.
pub fn tidy(trace: &Trace) -> Result<Trace> {
    let effort = if trace.size() <= MAX_PACKED_BYTES { Effort::Small } else { Effort::Quick };
    let used = trace.devices().iter().enumerate().filter(|(index, device)| *index == 0 || device.usage > 0);
    let devices = used.map(|(_, device)| device.clone()).collect();
    let mut editor = Editor::with(trace, trace.header().clone(), devices, effort)?;
    let mut ids = Ids::default();
    let mut threads = FxHashMap::default();
    let mut clock = 0u64;
    for mut call in trace.calls() {
        for (parameter, value) in call.api().parameters().iter().zip(&mut call.arguments) {
            ids.renumber_value(parameter.role, value);
        }
        ids.renumber(&mut call.result);
        for data in &mut call.data {
            ids.renumber(&mut data.object);
        }
        for info in call.facts.iter_mut().flat_map(|facts| &mut facts.kernels) {
            ids.renumber(&mut info.kernel);
        }
        let next = threads.len() as u32;
        call.thread = *threads.entry(call.thread).or_insert(next);
        // The time of the calls that are gone goes with them.
        call.start = clock;
        clock = clock.saturating_add(call.duration);
        editor.keep_as_is(call, Vec::new())?;
    }
    editor.finish()
}
