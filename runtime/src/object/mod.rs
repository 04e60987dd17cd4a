//! What an object file, its header and the library that they are linked with agree on.
//!
//! An object holds the code of each plan, a [`Manifest`], and one exported function for each [`Action`]. That function
//! puts the address of each plan's code, and then its own arguments, into an array of words. It calls [`ENTER`] with the
//! manifest, the array and the action's number.
//!
//! Users keep object files. A change to the manifest, to the interface or to a [`crate::Service`] that an old object would
//! not survive needs a new number in [`ENTER`], beside the old one.

mod instructions;
mod interface;
mod manifest;

pub use self::instructions::Instructions;
pub use self::interface::{Action, Argument, Field, Status, c_encoding, fields};
pub use self::manifest::{Manifest, Packed, Plan, Setup};

/// The library's function that every object calls.
pub const ENTER: &str = "sparsec_enter_1";
