//! The sets of instructions that an object file can ask of a processor.

use serde::{Deserialize, Serialize};

/// Each has all of those before it. The levels are those of the x86-64 psABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Instructions {
    /// What every processor of the architecture has.
    Base,
    V2,
    V3,
    V4,
}

impl Instructions {
    /// The largest set that this processor has.
    pub fn of_the_host() -> Instructions {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            let levels = [
                (Instructions::V2, has!("sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "cmpxchg16b")),
                (Instructions::V3, has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe")),
                (Instructions::V4, has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl")),
            ];
            levels.into_iter().take_while(|level| level.1).last().map_or(Instructions::Base, |level| level.0)
        }
        #[cfg(not(target_arch = "x86_64"))]
        Instructions::Base
    }

    /// What compilers call it.
    pub fn name(self) -> &'static str {
        match self {
            Instructions::Base if cfg!(target_arch = "x86_64") => "x86-64",
            Instructions::Base => "generic",
            Instructions::V2 => "x86-64-v2",
            Instructions::V3 => "x86-64-v3",
            Instructions::V4 => "x86-64-v4",
        }
    }
}
