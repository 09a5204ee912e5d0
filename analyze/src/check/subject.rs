//! What a rule looks at: one call, the state before it, and the device that is to take it.

use std::sync::Arc;

use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Call, Device, Id, text};

use super::profiles;
use crate::source::{Parsed, Place, Signature, Signatures, Unit, Use};
use crate::{Finding, SourceLine};

/// What the source says of a call's kernel, or of the units that the call builds.
#[derive(Default)]
pub struct Source {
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
    pub quotes: bool,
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
            quotes: true,
        }
    }

    pub fn signature(&self) -> Option<&'a Signature> {
        self.source.signature.as_ref().map(|found| &*found.1)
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
        match self.is_minimum() {
            true => format!("the specification guarantees only {amount}"),
            false => format!("{} allows {amount}", self.device.label()),
        }
    }

    /// Ends a sentence about a feature.
    pub fn lacks(&self) -> String {
        match self.is_minimum() {
            true => "which not every device has".into(),
            false => format!("which {} does not support", self.device.label()),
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
        Unit::all(self.state, self.kernel.filter(|_| self.quotes)?.program)
            .get(self.source.signature.as_ref()?.0)?
            .line(place)
    }

    /// Whether this launch makes the access: a zero or NULL argument that guards it may switch it off.
    pub fn makes(&self, access: &Use) -> bool {
        let arguments = self.kernel.into_iter().flat_map(Kernel::set_arguments);
        let mut guards = arguments.filter(|(index, _)| *index < 64 && access.guards >> index & 1 != 0);
        guards.all(|(_, argument)| argument.memory().is_some() || argument.value.bytes().iter().any(|&byte| byte != 0))
    }
}

impl Finding {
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
