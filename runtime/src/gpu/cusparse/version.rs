//! Versions of cuSPARSE, which decide whether a routine is available.

use std::fmt;

/// The library's own major, minor and patch numbers, which are not those of the CUDA toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CusparseVersion(pub [i32; 3]);

/// The oldest version that sparsec uses at all.
pub const MIN_VERSION: CusparseVersion = CusparseVersion([12, 0, 0]);

impl fmt::Display for CusparseVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}
