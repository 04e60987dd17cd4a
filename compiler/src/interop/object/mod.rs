//! What an object file needs besides its code: a C header, a check that the two belong together, and plans for sizes of 0.

pub mod empty_sums;
pub mod fingerprint;
pub mod header;
mod type_names;
