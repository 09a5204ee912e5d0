//! What a rule looks at: one call, the state before it, and the device that is to take it.

use std::sync::Arc;

use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Api, Call, Device, Id, text};

use super::profiles;
use crate::source::{Parsed, Place, Signature, Signatures, Unit, Use};
use crate::{Finding, SourceLine};

/// What the source says of a call's kernel, or of the units that the call builds.
#[derive(Default)]
pub struct Source {
    /// With the index in [`Unit::all`] of the unit that has the kernel.
    signature: Option<(usize, Arc<Signature>)>,
    pub built: Vec<Arc<Parsed>>,
}

impl Source {
    pub fn of(call: &Call, state: &State, signatures: &mut Signatures) -> Self {
        let units = if call.api().is_build() { Unit::of_build(state, call) } else { Vec::new() };
        Self {
            signature: state.kernel_of(call).and_then(|kernel| signatures.find(state, kernel.program, &kernel.info)),
            built: units.iter().map(|unit| signatures.parsed(unit)).collect(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub state: &'a State,
    pub call: &'a Call,
    pub kernel: Option<&'a Kernel>,
    pub source: &'a Source,
    pub device: &'a Device,
    /// The call's facts were read from this device.
    pub is_recorded: bool,
    /// The error that this device is known to give, and its build log.
    pub refusal: Option<i32>,
    pub log: &'a [u8],
    /// Findings are to quote their line of source.
    pub quotes_source: bool,
}

impl<'a> Subject<'a> {
    pub fn new(state: &'a State, call: &'a Call, source: &'a Source, device: &'a Device) -> Self {
        Self {
            state,
            call,
            kernel: state.kernel_of(call),
            source,
            device,
            is_recorded: false,
            refusal: None,
            log: &[],
            quotes_source: true,
        }
    }

    pub fn signature(&self) -> Option<&'a Signature> {
        self.source.signature.as_ref().map(|(_, signature)| signature.as_ref())
    }

    /// The device's limit, where `amount` is above it. A limit of 0 is one that the device lacks.
    pub fn exceeded(&self, query: &str, amount: u64) -> Option<u64> {
        self.device.limit(query).filter(|&limit| limit != 0 && amount > limit)
    }

    pub fn is_minimum(&self) -> bool {
        profiles::is_minimum(self.device)
    }

    /// `Oclgrind Simulator (oclgrind) allows 64 KiB`.
    pub fn allows(&self, amount: impl std::fmt::Display) -> String {
        if self.is_minimum() {
            format!("the specification guarantees only {amount}")
        } else {
            format!("{} allows {amount}", self.device.label())
        }
    }

    /// Ends a sentence about a feature.
    pub fn lacks(&self) -> String {
        if self.is_minimum() {
            "which not every device has".into()
        } else {
            format!("which {} does not support", self.device.label())
        }
    }

    /// `buffer 2 of 320 KiB`.
    pub fn sized(&self, id: Id) -> String {
        format!("{} of {}", self.state.describe(id), text::size(self.state.mem(id).map_or(0, |mem| mem.size)))
    }

    /// ``kernel `scale` ``, or the function's name where the call has no kernel.
    pub fn actor(&self) -> String {
        self.kernel.map_or_else(|| self.call.api().name().into(), |kernel| format!("kernel `{}`", kernel.name))
    }

    /// ``argument 1 (`__constant int *table`)``.
    pub fn argument(&self, index: usize) -> String {
        match self.kernel.and_then(|kernel| kernel.parameter(index)) {
            Some(parameter) => format!("argument {index} (`{}`)", parameter.declaration()),
            None => format!("argument {index}"),
        }
    }

    /// A line of the unit that has the call's kernel.
    pub fn line(&self, place: Place) -> Option<SourceLine> {
        if !self.quotes_source {
            return None;
        }
        let (unit, _) = self.source.signature.as_ref()?;
        Unit::all(self.state, self.kernel?.program).get(*unit)?.line(place)
    }

    /// Whether this launch makes the access: a zero or NULL argument that guards it may switch it off.
    pub fn makes(&self, access: &Use) -> bool {
        let Some(kernel) = self.kernel else { return true };
        for (index, argument) in kernel.set_arguments() {
            let is_guard = index < 64 && access.guards & (1 << index) != 0;
            if is_guard && argument.memory().is_none() && argument.value.bytes().iter().all(|&byte| byte == 0) {
                return false;
            }
        }
        true
    }
}

impl Finding {
    /// Places it at an earlier call, of which only the number and the function are still known.
    pub(super) fn at_number(self, call: u64, api: Api) -> Self {
        Self { call: Some(call), function: Some(api.name().into()), ..self }
    }

    pub(super) fn of_argument(self, index: impl Into<Option<usize>>) -> Self {
        Self { argument: index.into(), ..self }
    }

    pub(super) fn quoting(self, source: Option<SourceLine>) -> Self {
        Self { source, ..self }
    }
}

/// `64 × 8`.
pub fn shape(sides: &[u64]) -> String {
    sides.iter().take(3).map(u64::to_string).collect::<Vec<_>>().join(" × ")
}
