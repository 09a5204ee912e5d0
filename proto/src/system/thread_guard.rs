//! Keeps cltrace's own system calls from being noticed by the program's thread that they run on.

pub use implementation::ThreadGuard;

#[cfg(target_os = "linux")]
mod implementation {
    use std::ffi::c_int;

    const PTHREAD_CANCEL_DISABLE: c_int = 1;

    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
    }

    /// While it lives, `pthread_cancel` does not act on this thread. Dropping it also restores `errno`.
    ///
    /// Opening a file or sleeping is a point at which a cancelled thread ends. The program does not expect
    /// one inside an OpenCL call, so its request stays pending until its own next such point.
    pub struct ThreadGuard {
        cancel_state: c_int,
        errno: c_int,
    }

    impl ThreadGuard {
        #[must_use]
        pub fn begin() -> Self {
            let mut cancel_state = 0;
            // SAFETY: both calls concern only this thread, and the old state has a place to go.
            unsafe {
                pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state);
                Self { cancel_state, errno: *libc::__errno_location() }
            }
        }
    }

    impl Drop for ThreadGuard {
        fn drop(&mut self) {
            let mut disabled = 0;
            // SAFETY: as in `begin`.
            unsafe {
                pthread_setcancelstate(self.cancel_state, &mut disabled);
                *libc::__errno_location() = self.errno;
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod implementation {
    /// Android and Windows cannot cancel a thread, and nothing is captured on macOS.
    pub struct ThreadGuard;

    impl ThreadGuard {
        #[must_use]
        pub fn begin() -> Self {
            Self
        }
    }
}
