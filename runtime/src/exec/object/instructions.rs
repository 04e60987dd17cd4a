//! The instruction sets that an object file can require. The library checks the requirement before it runs any of the
//! object's code, so that an older processor gives an error instead of an illegal instruction.

use serde::{Deserialize, Serialize};

/// A microarchitecture level of the x86-64 psABI. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InstructionSet {
    /// What every processor of the architecture has.
    Base,
    V2,
    V3,
    V4,
}

impl InstructionSet {
    /// The highest level that this processor supports.
    pub fn of_the_host() -> InstructionSet {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            let levels = [
                (InstructionSet::V2, has!("sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "cmpxchg16b")),
                (InstructionSet::V3, has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe")),
                (InstructionSet::V4, has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl")),
            ];
            levels
                .into_iter()
                .take_while(|&(_, is_supported)| is_supported)
                .last()
                .map_or(InstructionSet::Base, |(level, _)| level)
        }
        #[cfg(not(target_arch = "x86_64"))]
        Instructions::Base
    }

    /// The level's name in `--cpu`, and in the `-march` option of C compilers.
    pub fn name(self) -> &'static str {
        match self {
            InstructionSet::Base if cfg!(target_arch = "x86_64") => "x86-64",
            InstructionSet::Base => "generic",
            InstructionSet::V2 => "x86-64-v2",
            InstructionSet::V3 => "x86-64-v3",
            InstructionSet::V4 => "x86-64-v4",
        }
    }
}
