//! Makes a trace whose input floats are moved a little, to see how far each result follows.

use cltrace_proto::file::Trace;
use cltrace_proto::payload;
use half::f16;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::diff::nudges::STEP;
use crate::show::Scalar;
use crate::trace::{edit, walk};
use crate::types::{TypeMap, Types};

/// The types of a trace's inputs that hold floats, by the call's number and the data's index in it.
pub struct FloatInputs(FxHashMap<(u64, usize), TypeMap>);

impl FloatInputs {
    pub fn of(trace: &Trace) -> Result<Self> {
        let types = Types::at_end(&[trace]);
        let mut inputs = FxHashMap::default();
        walk(trace, u64::MAX, |state, call| {
            for (index, data) in call.data.iter().enumerate() {
                if data.is_result() || !data.payload().is_kept() {
                    continue;
                }
                let map = types.of_data(state, call, data);
                if map.has_floats() {
                    inputs.insert((call.number, index), map);
                }
            }
            Ok(())
        })?;
        Ok(Self(inputs))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The trace with each float moved by up to `steps` times [`STEP`] of itself. `seed` decides how far
    /// within that, and which way.
    pub fn nudged(&self, trace: &Trace, seed: u64, steps: f64) -> Result<Trace> {
        let pick = |call: u64, index: usize, _: &_| self.0.contains_key(&(call, index));
        edit::change_chunks(trace, pick, |place, chunk| {
            let start = place.offset;
            let end = start + chunk.len() as u64;
            self.0[&(place.call, place.index)].visit(start..end, |value| {
                let scalar = value.element.scalar;
                for offset in value.range().step_by(scalar.size()) {
                    let direction = direction([seed, place.call, place.index as u64, offset]);
                    let bytes = &mut chunk[(offset - start) as usize..][..scalar.size()];
                    scale(scalar, bytes, 1.0 + steps * STEP * direction);
                }
            });
        })
    }
}

/// A number between -1 and 1 that looks random.
fn direction(place: [u64; 4]) -> f64 {
    let hash = payload::hash(place.map(u64::to_le_bytes).as_flattened());
    f64::from(hash as i32) / f64::from(i32::MAX)
}

/// Leaves integers as they are. So it does with floats that are not normal, which may be integers in
/// disguise, and with those that would overflow.
fn scale(scalar: Scalar, bytes: &mut [u8], factor: f64) {
    let value = scalar.value(scalar.bits(bytes));
    let scaled = value * factor;
    match scalar {
        Scalar::Half if f16::from_f64(value).is_normal() && f16::from_f64(scaled).is_normal() => {
            bytes.copy_from_slice(&f16::from_f64(scaled).to_le_bytes());
        }
        Scalar::Float if (value as f32).is_normal() && (scaled as f32).is_normal() => {
            bytes.copy_from_slice(&(scaled as f32).to_le_bytes());
        }
        Scalar::Double if value.is_normal() && scaled.is_normal() => bytes.copy_from_slice(&scaled.to_le_bytes()),
        _ => {}
    }
}
