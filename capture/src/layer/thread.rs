//! What the layer keeps for each thread. It has no destructor, so it outlasts thread-local teardown.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering};

use cltrace_proto::spool::CallEncoder;

pub struct Thread {
    /// Its number in the trace, plus one.
    number: Cell<u32>,
    /// In the layer or a driver: a call that comes now is the driver's own, not the program's.
    inside: Cell<bool>,
    /// The call or callback that is running on this thread.
    pub running: Cell<u64>,
    /// Some way up the stack is a callback, in which nothing may wait.
    pub in_callback: Cell<bool>,
    encoder: Cell<ManuallyDrop<CallEncoder>>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            number: Cell::new(0),
            inside: Cell::new(false),
            running: Cell::new(0),
            in_callback: Cell::new(false),
            encoder: Cell::new(ManuallyDrop::new(CallEncoder::new())),
        }
    };
}

#[inline]
pub fn current() -> &'static Thread {
    // SAFETY: the value is never dropped, and `Thread` is not `Sync`, so the reference stays on this thread.
    THREAD.with(|thread| unsafe { &*std::ptr::from_ref(thread) })
}

/// Puts the thread back as it was, also when a driver's exception passes through.
pub struct Scope {
    thread: &'static Thread,
    inside: bool,
    running: u64,
    in_callback: bool,
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        self.thread.inside.set(self.inside);
        self.thread.running.set(self.running);
        self.thread.in_callback.set(self.in_callback);
    }
}

impl Thread {
    #[inline]
    pub fn is_inside(&self) -> bool {
        self.inside.get()
    }

    #[inline]
    pub fn set_inside(&'static self, inside: bool) -> Scope {
        Scope {
            thread: self,
            inside: self.inside.replace(inside),
            running: self.running.get(),
            in_callback: self.in_callback.get(),
        }
    }

    #[inline]
    pub fn number(&self) -> u32 {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        if self.number.get() == 0 {
            self.number.set(THREADS.fetch_add(1, Ordering::Relaxed) + 1);
        }
        self.number.get() - 1
    }

    #[inline]
    pub fn with_encoder<T>(&self, work: impl FnOnce(&mut CallEncoder) -> T) -> T {
        let mut encoder = ManuallyDrop::into_inner(self.encoder.take());
        let result = work(&mut encoder);
        // What is kept is lost when the thread ends, so it must stay small.
        if encoder.as_bytes().len() <= 512 {
            drop(ManuallyDrop::into_inner(self.encoder.replace(ManuallyDrop::new(encoder))));
        }
        result
    }
}
