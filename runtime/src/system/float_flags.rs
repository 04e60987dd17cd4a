//! Reads the flags that the processor raises on the current thread when a float overflows or underflows. They tell at
//! no cost whether a reassociated product has left the range of its type, and must be repeated in the written order.

/// Whether this processor's flags can be read.
pub const ARE_READABLE: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Runs `work`, which may be a user's code, so that afterwards [`take`] answers as it would have before.
pub(crate) fn preserve_during<T>(work: impl FnOnce() -> T) -> T {
    let (were_raised, outcome) = (take(), work());
    take();
    if were_raised {
        // Raises the overflow flag again.
        std::hint::black_box(std::hint::black_box(f32::MAX) * 2.0);
    }
    outcome
}

/// Returns whether the overflow or the underflow flag is raised, and clears both.
#[cfg(target_arch = "x86_64")]
pub fn take() -> bool {
    const OVERFLOW_AND_UNDERFLOW: u32 = 0b1_1000;
    let mut status = 0u32;
    // SAFETY: `stmxcsr` writes the control and status register to these four bytes.
    unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut status, options(nostack)) };
    let lowered = status & !OVERFLOW_AND_UNDERFLOW;
    if lowered != status {
        // SAFETY: only exception flags change, which any `asm!` block without `preserves_flags` may do.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const lowered, options(nostack)) };
    }
    lowered != status
}

/// Returns whether the overflow or the underflow flag is raised, and clears both.
#[cfg(target_arch = "aarch64")]
pub fn take() -> bool {
    const OVERFLOW_AND_UNDERFLOW: u64 = 0b1100;
    let status: u64;
    // SAFETY: only the status register is read and changed, which any `asm!` block without `preserves_flags` may do.
    unsafe {
        std::arch::asm!("mrs {}, fpsr", out(reg) status, options(nostack));
        std::arch::asm!("msr fpsr, {}", in(reg) status & !OVERFLOW_AND_UNDERFLOW, options(nostack));
    }
    status & OVERFLOW_AND_UNDERFLOW != 0
}

/// Always false. The planner does not rely on the flags where [`ARE_READABLE`] is false.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn take() -> bool {
    false
}
