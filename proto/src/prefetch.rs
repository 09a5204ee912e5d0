//! Asks the processor for memory before it is needed. These are hints: any address will do.

/// For memory that is about to be read once. A processor's own guesses stop at the end of each page.
#[inline]
#[allow(unused_variables)]
pub fn for_reading(start: *const u8, length: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in (0..length).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch(start.wrapping_add(line).cast(), _MM_HINT_T1) };
    }
}

/// For a cache line that another core has read last. Without it, the next lock waits for that core.
#[inline]
#[allow(unused_variables)]
pub fn for_writing(line: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}
