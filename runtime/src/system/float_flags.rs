//! The flags that the processor raises on the present thread when a float overflows or underflows.

/// Whether this processor's flags can be read.
pub const ARE_READABLE: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Runs `work`, which may be a caller's own code, and leaves the flags raised only if they were before.
pub(crate) fn preserved<T>(work: impl FnOnce() -> T) -> T {
    let (were_raised, outcome) = (take(), work());
    take();
    if were_raised {
        std::hint::black_box(std::hint::black_box(f32::MAX) * 2.0);
    }
    outcome
}

/// Whether either flag has been raised since the last call, which lowers them.
#[cfg(target_arch = "x86_64")]
pub fn take() -> bool {
    const OVERFLOW_AND_UNDERFLOW: u32 = 0b1_1000;
    let mut status = 0u32;
    // SAFETY: it writes the control and status register to these four bytes.
    unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut status, options(nostack)) };
    let lowered = status & !OVERFLOW_AND_UNDERFLOW;
    if lowered != status {
        // SAFETY: only exception flags change, which any block without `preserves_flags` may do.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const lowered, options(nostack)) };
    }
    lowered != status
}

/// Whether either flag has been raised since the last call, which lowers them.
#[cfg(target_arch = "aarch64")]
pub fn take() -> bool {
    const OVERFLOW_AND_UNDERFLOW: u64 = 0b1100;
    let status: u64;
    // SAFETY: only the status register is read and changed, which any block without `preserves_flags` may do.
    unsafe {
        std::arch::asm!("mrs {}, fpsr", out(reg) status, options(nostack));
        std::arch::asm!("msr fpsr, {}", in(reg) status & !OVERFLOW_AND_UNDERFLOW, options(nostack));
    }
    status & OVERFLOW_AND_UNDERFLOW != 0
}

/// No plan for this processor asks.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn take() -> bool {
    false
}
