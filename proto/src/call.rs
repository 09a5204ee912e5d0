//! Reading a call by its parameters' names, and the data that it holds.

use std::ops::Range;
use std::sync::LazyLock;

use crate::api::{Api, Parameter, ParameterName, Role};
use crate::image::ImageDesc;
use crate::schema::data::Kind as DataKind;
use crate::schema::{Facts, Payload};
use crate::{Call, Data, Id, Param, Value};

static NULL: Value = Value::NULL;
static NO_FACTS: LazyLock<Facts> = LazyLock::new(Facts::default);
static NO_PAYLOAD: LazyLock<Payload> = LazyLock::new(Payload::default);

impl Call {
    /// A successful call. Parameters that are not named are NULL or 0.
    pub fn with(api: Api, arguments: impl IntoIterator<Item = (impl ParameterName, Value)>) -> Self {
        let blank = |p: &Parameter| if p.role.is_number() { Value::of_number(0) } else { Value::NULL };
        let mut call = Self {
            function: api as u32,
            arguments: api.parameters().iter().map(blank).collect(),
            status: Some(0),
            ..Self::default()
        };
        for (name, value) in arguments {
            call.set(name, value);
        }
        call
    }

    /// [`Self::with`], for names that are text.
    pub fn new<'a>(api: Api, arguments: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        Self::with(api, arguments)
    }

    /// The same call made through another function: parameters of the same name keep their values.
    pub fn through(&self, api: Api) -> Self {
        let kept = self.api().params().iter().copied().zip(self.arguments.iter().cloned());
        Self { function: api as u32, arguments: Self::with(api, kept).arguments, ..self.clone() }
    }

    #[inline]
    pub fn api(&self) -> Api {
        Api::from_id(self.function)
    }

    #[inline]
    pub fn parameters(&self) -> impl Iterator<Item = (&'static Parameter, &Value)> {
        self.api().parameters().iter().zip(&self.arguments)
    }

    /// The argument or output of that name; NULL where the function has none.
    #[inline]
    pub fn get(&self, name: impl ParameterName) -> &Value {
        self.api().position(name).and_then(|index| self.arguments.get(index)).unwrap_or(&NULL)
    }

    /// Replaces the argument of that name, where the function has one.
    pub fn set(&mut self, name: impl ParameterName, value: Value) {
        if let Some(slot) = self.api().position(name).and_then(|i| self.arguments.get_mut(i)) {
            *slot = value;
        }
    }

    /// Shorthand for `get(name).number()`.
    #[inline]
    pub fn int(&self, name: impl ParameterName) -> u64 {
        self.get(name).number()
    }

    /// Shorthand for `get(name).object()`.
    #[inline]
    pub fn id(&self, name: impl ParameterName) -> Id {
        self.get(name).object()
    }

    #[inline]
    pub fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    pub fn in_flight(&self) -> bool {
        self.status.is_none()
    }

    /// Whether it returned an error. A call that never returned has neither failed nor succeeded.
    #[inline]
    pub fn failed(&self) -> bool {
        self.status.is_some_and(|status| status != 0)
    }

    /// Whether the call returns only when its command, or the work that it waits for, is over.
    #[inline]
    pub fn blocks(&self) -> bool {
        matches!(self.api(), Api::clFinish | Api::clWaitForEvents) || self.int(Param::blocking) != 0
    }

    /// Whether it is a `clEnqueueSVMFree` that frees nothing itself, but leaves that to the program's callback.
    pub fn leaves_freeing_to_callback(&self) -> bool {
        self.api() == Api::clEnqueueSVMFree && !self.get(Param::callback).is_null()
    }

    /// The number of the last call that was entered before this one returned.
    pub fn returns_after(&self) -> u64 {
        self.number.saturating_add(self.overlap)
    }

    /// The objects that the call was given.
    pub fn uses(&self) -> impl Iterator<Item = Id> + '_ {
        let inputs = self.parameters().filter(|(parameter, _)| !parameter.role.is_output());
        inputs.flat_map(|(parameter, value)| {
            let mut behind_image = None;
            if parameter.role == Role::ImageDesc {
                behind_image = Some(ImageDesc::from_numbers(value.numbers()).memory);
            }
            value.objects().chain(behind_image).filter(|id| !id.is_null())
        })
    }

    /// The objects that the call made: its result, its event, or its kernels or sub-devices.
    pub fn creates(&self) -> impl Iterator<Item = Id> + '_ {
        let outputs =
            self.parameters().filter(|(parameter, _)| matches!(parameter.role, Role::NewEvent | Role::NewHandles(_)));
        let made = outputs.flat_map(|(_, value)| value.objects());
        Id(self.result).non_null().into_iter().chain(made)
    }

    #[inline]
    pub fn facts(&self) -> &Facts {
        self.facts.as_deref().unwrap_or(&NO_FACTS)
    }

    pub fn facts_mut(&mut self) -> &mut Facts {
        self.facts.get_or_insert_default()
    }

    /// What the call's host pointer held.
    #[inline]
    pub fn input(&self) -> Option<&Data> {
        self.data.iter().find(|data| data.kind() == DataKind::Input)
    }

    /// Puts the outputs in the places of their arguments.
    pub fn settle_outputs(&mut self) {
        for output in self.outputs.drain(..) {
            if let Some(slot) = self.arguments.get_mut(output.parameter as usize) {
                *slot = output.value.unwrap_or_default();
            }
        }
    }
}

impl Data {
    pub fn new(kind: DataKind, object: Id, offset: u64, payload: Payload) -> Self {
        Self { kind: kind.into(), object: object.0, offset, payload: Some(payload), ..Self::default() }
    }

    pub fn payload(&self) -> &Payload {
        self.payload.as_ref().unwrap_or(&NO_PAYLOAD)
    }

    /// The number of the call whose command this data belongs to, given the call that holds it.
    pub fn source(&self, holder: &Call) -> u64 {
        if self.call == 0 { holder.number } else { self.call }
    }

    /// Whether a replay is to reproduce this data, rather than be fed with it.
    pub fn is_result(&self) -> bool {
        matches!(self.kind(), DataKind::Output | DataKind::Snapshot)
    }

    /// Where the payload's bytes go, in order, counted from `offset`.
    pub fn pieces(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let whole = if self.spans.is_empty() { Some(0..self.payload().size) } else { None };
        whole.into_iter().chain(crate::payload::ranges(&self.spans))
    }
}

impl crate::schema::StandIn {
    /// The call that tells it which recorded launch it stands in for.
    pub fn last_argument(&self, launch: u64) -> Call {
        let arguments = [
            (Param::kernel, Value::of_object(Id(self.kernel))),
            (Param::index, Value::of_number(self.parameter_count.saturating_sub(1).into())),
            (Param::size, Value::of_number(size_of::<u64>() as u64)),
            (Param::value, Value::of_bytes(launch.to_le_bytes())),
        ];
        Call::with(Api::clSetKernelArg, arguments)
    }
}
