//! The simulated machine's properties, read from the environment variables that the crate's documentation lists.

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

pub(crate) struct FakeSettings {
    /// Ten times the major compute capability plus the minor.
    pub capability: u32,
    /// 1000 times the major CUDA version plus 10 times the minor.
    pub driver: u32,
    pub memory: usize,
    pub has_device: bool,
    pub allows_races: bool,
    pub ptxas: Option<PathBuf>,
}

pub(crate) static SETTINGS: LazyLock<FakeSettings> = LazyLock::new(|| FakeSettings {
    capability: number_from_env("FAKE_CUDA_CAPABILITY", 90),
    driver: number_from_env("FAKE_CUDA_DRIVER", 12080),
    memory: number_from_env("FAKE_CUDA_MEMORY", 4 << 30),
    has_device: env::var_os("FAKE_CUDA_NO_DEVICE").is_none(),
    allows_races: env::var_os("FAKE_CUDA_ALLOW_RACES").is_some(),
    ptxas: env::var_os("FAKE_CUDA_PTXAS").map(PathBuf::from),
});

/// Reads a number from an environment variable. A malformed value panics, since a test that ignored it would check
/// nothing.
pub(crate) fn number_from_env<T: std::str::FromStr>(name: &str, default: T) -> T {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a whole number")))
}
