//! The processor that this program runs on.

/// The data caches of one core.
#[derive(Clone, Copy, Debug)]
pub struct Caches {
    pub l1_bytes: Option<u64>,
    pub l2_bytes: Option<u64>,
}

/// What the C library knows of the caches.
pub fn caches() -> Caches {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: `sysconf` takes any name, and touches no memory of ours.
        let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok().filter(|&bytes| bytes > 0);
        Caches { l1_bytes: ask(libc::_SC_LEVEL1_DCACHE_SIZE), l2_bytes: ask(libc::_SC_LEVEL2_CACHE_SIZE) }
    }
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    Caches { l1_bytes: None, l2_bytes: None }
}

/// The most threads that a call may use.
pub const MAX_THREADS: usize = 512;

/// How many cores this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Has a write past the process's limit on file sizes fail with an error, and not end the process.
pub fn survive_large_files() {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    }
}

/// Has `handler` called in the child of every `fork`.
pub(crate) fn after_each_fork(handler: extern "C" fn()) {
    #[cfg(target_os = "linux")]
    // SAFETY: the handler is a safe function, and the C library forgets it if ours is unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(handler));
    }
    #[cfg(not(target_os = "linux"))]
    let _ = handler;
}
