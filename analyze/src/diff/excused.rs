//! Counts what a comparison excused or left out, and says so.

use cltrace_proto::text::count;
use serde::Serialize;

/// All counts are over the results whose bytes are not equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Excused {
    /// Floats, or vectors of them, that differ within the tolerance.
    pub rounded_values: u64,
    /// Those of them that are within it only as sums that cancel.
    pub cancelled_values: u64,
    /// Values that an append has put in other places.
    pub reordered_values: u64,
    /// Bytes that differ between the fields of structs, or after vectors of three.
    pub padding_bytes: u64,
    /// Bytes that neither run wrote.
    pub unwritten_bytes: u64,
    /// Bytes that one run did not write, where it is not known whether the other did.
    pub left_out_bytes: u64,
    /// Results of which no byte was compared.
    pub results_not_compared: u64,
}

impl Excused {
    /// `3 floats within the tolerance, 64 bytes that neither run wrote`. Empty where nothing was excused.
    pub fn summary(&self) -> String {
        let counts = [
            (self.rounded_values, "float", "within the tolerance"),
            (self.reordered_values, "value", "in another order"),
            (self.padding_bytes, "byte", "of padding"),
            (self.unwritten_bytes, "byte", "that neither run wrote"),
            (self.left_out_bytes, "byte", "that only one run may have written"),
            (self.results_not_compared, "result", "of which nothing was compared"),
        ];
        let mut parts = Vec::new();
        for (number, noun, reason) in counts {
            if number > 0 {
                parts.push(format!("{} {reason}", count(number, noun)));
            }
        }
        parts.join(", ")
    }
}
