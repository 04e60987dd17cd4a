//! Queries and settings of the host machine and process. The calls into the C library are kept here.

/// The data caches of one core, and the last one, which cores share.
#[derive(Clone, Copy, Debug)]
pub struct HostCaches {
    pub l1_bytes: Option<u64>,
    pub l2_bytes: Option<u64>,
    pub l3_bytes: Option<u64>,
}

/// The sizes of the caches, as the C library reports them. A size that it does not know is `None`.
pub fn caches() -> HostCaches {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: `sysconf` takes any name, and touches no memory of ours.
        let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok().filter(|&bytes| bytes > 0);
        HostCaches {
            l1_bytes: ask(libc::_SC_LEVEL1_DCACHE_SIZE),
            l2_bytes: ask(libc::_SC_LEVEL2_CACHE_SIZE),
            l3_bytes: ask(libc::_SC_LEVEL3_CACHE_SIZE),
        }
    }
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    HostCaches { l1_bytes: None, l2_bytes: None, l3_bytes: None }
}

/// The most threads that a call may use.
pub const MAX_THREADS: usize = 512;

/// How many cores this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Each limit that `ulimit` has set on the process's memory, as the limit and the amount in use, both in bytes.
pub(crate) fn memory_limits() -> impl Iterator<Item = (u64, u64)> {
    #[cfg(target_os = "linux")]
    {
        [(libc::RLIMIT_AS, "VmSize:"), (libc::RLIMIT_DATA, "VmData:")].into_iter().filter_map(|(resource, key)| {
            let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
            // SAFETY: `getrlimit` writes only to `limit`, or leaves it alone if it fails.
            unsafe { libc::getrlimit(resource, &mut limit) };
            let kibibytes = || {
                let status = std::fs::read_to_string("/proc/self/status").ok()?;
                status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()
            };
            (limit.rlim_cur != libc::RLIM_INFINITY).then(|| (limit.rlim_cur, kibibytes().unwrap_or(0) << 10))
        })
    }
    #[cfg(not(target_os = "linux"))]
    std::iter::empty()
}

/// Whether a file or folder belongs to this process's user, and nobody else may write to it.
pub fn is_private(metadata: &std::fs::Metadata) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        // SAFETY: `geteuid` takes nothing and cannot fail.
        metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
    }
    // Elsewhere no code is stored, since that needs the LLVM back end.
    #[cfg(not(unix))]
    {
        let _ = metadata;
        true
    }
}

/// Creates `folder` and its missing parents, which only this process's user may enter.
pub fn create_private_folder(folder: &std::path::Path) -> std::io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Makes a write past the process's limit on file size return an error. By default it kills the process with `SIGXFSZ`.
pub fn ignore_file_size_signal() {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    }
}

/// Registers `handler` to be called in the child process after every `fork`.
pub(crate) fn after_each_fork(handler: extern "C" fn()) {
    #[cfg(target_os = "linux")]
    // SAFETY: the handler is a safe function, and the C library forgets it if this library is unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(handler));
    }
    #[cfg(not(target_os = "linux"))]
    let _ = handler;
}
