//! A kernel's life: it is checked once, each call derives a key, and each new key is planned, compiled and cached.

mod cache;
mod executable;
pub mod kernel;
pub mod key;
pub mod object_file;
pub mod passes;
pub mod pipeline;
pub mod prepared;
mod statics;
