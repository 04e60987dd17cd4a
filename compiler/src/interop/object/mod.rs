//! What an ahead-of-time object file needs besides its code: a C [`header`], a [`fingerprint`] with which the linker
//! checks that the header and the object belong together, and extra plans for sizes of 0 ([`empty_sums`]).

pub mod empty_sums;
pub mod fingerprint;
pub mod header;
mod type_names;
