//! Takes the checkpoints at which a window on the run opens: it holds the program's threads, lets all commands end,
//! and records what all memory holds.
//!
//! A command may be waiting for the program itself, so no wait here is without a limit. Past that limit the program
//! goes on, and the checkpoint is tried again later.

mod contents;
mod gate;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cltrace_driver::Object;
use cltrace_proto::cl::CL_COMPLETE;
use cltrace_proto::system::ThreadGuard;
use cltrace_proto::{Api, Call, Id, Kind, Message, Param, Value};
use rustc_hash::FxHashSet;

use super::memory::Told;
use super::record::InterceptedCall;
use super::thread::Thread;
use super::{Layer, declarations, lock};
use crate::settings::Scope;
use gate::{Gate, Keeper, RunningCall};

/// How long the first long try waits. Each that fails doubles that, and is followed by a pause four times as long.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
/// Short tries are made during that pause, and while a user event is unset, for which a command is likely to wait.
const SHORT_TIMEOUT: Duration = Duration::from_millis(50);
const SHORT_PAUSE: Duration = Duration::from_secs(1);

pub struct Checkpoints {
    pub gate: Gate,
    start_at_launch: Option<u64>,
    launches: AtomicU64,
    is_waiting: AtomicBool,
    /// How many there have been. A chunk's number holds only while this stays the same.
    epoch: AtomicU64,
    /// The thread that tries holds this lock.
    tries: Mutex<Tries>,
    /// The contexts and queues that have been made. Some may be gone.
    owners: Mutex<BTreeMap<Id, Object<'static>>>,
    programs_with_variables: Mutex<FxHashSet<Id>>,
}

struct Tries {
    timeout: Duration,
    next_long: Instant,
    next_short: Instant,
    failures_in_a_row: u32,
}

/// The layer's own references to the program's queues.
struct Queues(Vec<(Id, Object<'static>)>);

impl Drop for Queues {
    fn drop(&mut self) {
        for (_, queue) in &self.0 {
            // SAFETY: this is the layer's reference.
            unsafe { queue.release() };
        }
    }
}

impl Checkpoints {
    pub fn new(scope: Scope) -> Self {
        let now = Instant::now();
        Self {
            gate: Gate::default(),
            start_at_launch: scope.start_at_launch,
            launches: AtomicU64::new(0),
            is_waiting: scope.starts_late().into(),
            epoch: AtomicU64::new(0),
            tries: Tries { timeout: FIRST_TIMEOUT, next_long: now, next_short: now, failures_in_a_row: 0 }.into(),
            owners: Mutex::default(),
            programs_with_variables: Mutex::default(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Ordering::Relaxed)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Relaxed)
    }

    /// Takes a checkpoint if one is due, and lets the call begin.
    pub fn before_call(&self, layer: &'static Layer, thread: &Thread, api: Api) -> RunningCall<'_> {
        if api.is_launch() || api == Api::clEnqueueCommandBufferKHR {
            self.launches.fetch_add(1, Ordering::Relaxed);
        }
        // Elsewhere a wait would do more to the program's timing: between a command and the setting of its callback, say.
        let is_natural_pause =
            api.is_command() || matches!(api, Api::clFinish | Api::clWaitForEvents | Api::clGetEventInfo);
        let may_wait = is_natural_pause && !thread.in_callback.get();
        if may_wait && self.is_due(layer) {
            layer.guarded(|| self.try_checkpoint(layer, thread));
        }
        if api == Api::clSetEventCallback {
            self.gate.change_awaited_callbacks(1);
        }
        self.gate.pass(thread)
    }

    pub fn after_call(&self, intercepted: &InterceptedCall, call: &Call) {
        if !call.succeeded() {
            if call.api() == Api::clSetEventCallback {
                self.gate.change_awaited_callbacks(-1);
            }
            return;
        }
        let made = Id(call.result);
        if let Some(kind @ (Kind::Context | Kind::Queue)) = made.kind() {
            let objects = lock(&intercepted.layer.objects);
            let mut owners = lock(&self.owners);
            if owners.len().is_power_of_two() {
                owners.retain(|&id, _| objects.state.is_alive(id));
            }
            owners.insert(made, intercepted.returned_object(kind));
        }
        // A program that has a kernel is built, even where the build ran in the background.
        if matches!(call.api(), Api::clCreateKernel | Api::clCreateKernelsInProgram) {
            let program = call.id(Param::program);
            let built = lock(&intercepted.layer.objects).state.program(program).cloned();
            let driver_knows_of_some = || intercepted.argument_object(Kind::Program, Param::program).has_variables();
            if built.is_some_and(|built| declarations::may_have_variables(&built, driver_knows_of_some)) {
                lock(&self.programs_with_variables).insert(program);
            }
        }
    }

    fn is_due(&self, layer: &Layer) -> bool {
        let is_launch_reached =
            self.start_at_launch.is_some_and(|launch| self.launches.load(Ordering::Relaxed) >= launch);
        (self.is_waiting() && is_launch_reached) || layer.spool.is_checkpoint_due()
    }

    fn try_checkpoint(&self, layer: &'static Layer, thread: &Thread) {
        let _guard = ThreadGuard::begin();
        let Ok(mut tries) = self.tries.try_lock() else { return };
        let has_user_event = !lock(&layer.objects).unset_user_events.is_empty();
        let now = Instant::now();
        let is_long = !has_user_event && now >= tries.next_long;
        // Another thread may have just taken it.
        if (!is_long && now < tries.next_short) || !self.is_due(layer) {
            return;
        }
        let timeout = if is_long { tries.timeout } else { SHORT_TIMEOUT };
        let Err(obstacle) = self.take(layer, thread, now + timeout) else {
            tries.failures_in_a_row = 0;
            return;
        };
        if is_long {
            tries.next_long = Instant::now() + 4 * timeout;
            tries.timeout *= 2;
        } else {
            tries.next_short = Instant::now() + SHORT_PAUSE;
        }
        tries.failures_in_a_row += 1;
        if is_long || tries.failures_in_a_row > 1 {
            let cause = if has_user_event { "a user event was unset" } else { obstacle };
            layer.remark(format!("a checkpoint had to be put off: {cause}"), false);
        }
    }

    /// The error says what did not end in time.
    fn take(&self, layer: &'static Layer, thread: &Thread, deadline: Instant) -> Result<(), &'static str> {
        let keeper = self.gate.keep(thread);
        let queues = self.drain(layer, &keeper, deadline)?;
        if layer.has_pending_commands() {
            record_wait(layer, thread, &queues);
        }
        if layer.has_pending_commands() {
            return Err("a command of a released queue was still running");
        }
        layer.spool.begin_checkpoint();
        self.epoch.fetch_add(1, Ordering::Relaxed);
        if self.is_waiting.swap(false, Ordering::Relaxed) {
            layer.begin_following_regions();
            let launches = self.launches.load(Ordering::Relaxed);
            if self.start_at_launch.is_some_and(|asked| launches > asked) {
                layer.remark(
                    format!("recording could start only at launch {launches}, when no command had to wait"),
                    false,
                );
            }
        }
        let remarks = self.record_contents(layer, &queues);
        layer.spool.end_checkpoint(remarks);
        Ok(())
    }

    /// Returns with the gate closed, once no command and no callback is left.
    fn drain(&self, layer: &Layer, keeper: &Keeper, deadline: Instant) -> Result<Queues, &'static str> {
        loop {
            let calls_before = keeper.close(deadline).ok_or("a call of another thread did not return")?;
            let queues = self.hold_queues(layer);
            keeper.let_callbacks_pass();
            for (_, queue) in &queues.0 {
                finish(*queue, deadline)?;
            }
            let calls_after = keeper.close_after_callbacks(deadline).ok_or("a callback did not end")?;
            if calls_after == calls_before {
                return Ok(queues);
            }
            if Instant::now() > deadline {
                return Err("callbacks kept making calls");
            }
        }
    }

    /// The gate must be closed, so that no queue is released meanwhile.
    fn hold_queues(&self, layer: &Layer) -> Queues {
        let objects = lock(&layer.objects);
        let is_usable = |id: Id| {
            let is_held = objects.state.object(id).is_some_and(|object| object.references > 0);
            is_held && objects.state.queue(id).is_some_and(|queue| queue.is_on_host())
        };
        let mut queues: Vec<_> = lock(&self.owners).iter().map(|(&id, &queue)| (id, queue)).collect();
        queues.retain(|&(id, _)| is_usable(id));
        drop(objects);
        queues.retain(|(_, queue)| queue.retain().is_ok());
        Queues(queues)
    }
}

/// As `clFinish`, but with a limit.
fn finish(queue: Object<'_>, deadline: Instant) -> Result<(), &'static str> {
    let marker = queue.mark().map_err(|_| "the driver refused a marker")?;
    let mut pause = Duration::from_micros(20);
    while marker.execution_status() > CL_COMPLETE && Instant::now() < deadline {
        std::thread::sleep(pause);
        pause = Duration::from_millis(1).min(2 * pause);
    }
    let is_over = marker.execution_status() <= CL_COMPLETE;
    // SAFETY: the marker is the layer's own.
    unsafe { marker.release() };
    if is_over { Ok(()) } else { Err("a command did not end") }
}

/// The results of the commands that have just ended need a call to hold them. That is the wait, as a `clFinish`.
fn record_wait(layer: &Layer, thread: &Thread, queues: &Queues) {
    for (position, &(id, _)) in queues.0.iter().enumerate() {
        let number = layer.enter_marker(thread, Call::with(Api::clFinish, [(Param::queue, Value::of_object(id))]));
        let mut rest = Call { status: Some(0), ..Call::default() };
        if position + 1 == queues.0.len() {
            layer.collect_finished(&mut rest, Told::Nothing);
        }
        layer.spool.leave(number, false, &rest.encode_to_vec());
    }
}
