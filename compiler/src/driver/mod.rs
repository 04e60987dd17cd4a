//! The driver takes a kernel from source text to results. The best loops depend on the sizes and densities of the
//! arguments, so it puts off compiling until a call, and then caches the code.
//!
//! A kernel's life:
//!
//! 1. The source is parsed and checked once, which gives a [`Kernel`](kernel::Kernel). No code exists yet.
//! 2. Each call checks its arguments and sums them up in a *key*: their index widths, and their rounded sizes and
//!    densities.
//! 3. The first call with a new key specialises the kernel for that key, plans it, lowers it and compiles it.
//! 4. The code is cached under the key. A later call with that key only looks the code up and runs it.
//!
//! A kernel with `static` parameters can also be *prepared*. It then keeps those operands, may *repack* them into a
//! faster format, and runs the steps that depend only on them once, in a *setup* function. The last way to use a kernel
//! is to compile it ahead of time into an object file.
//!
//! | File | Part |
//! |---|---|
//! | `kernel/` | Step 1, and the path of a call to each kind of target |
//! | `key/` | Step 2, and specialising a function for a key |
//! | `pipeline.rs` | Step 3: planning, lowering and compiling |
//! | `passes/` | The table of passes, and the order in which each target runs them |
//! | `cache.rs` | Step 4 |
//! | `executable.rs` | One compiled function, and how to call it on a GPU |
//! | `prepared.rs`, `statics.rs` | A prepared kernel, and the operands and setup results that it keeps |
//! | `device_tensors/` | Validating and converting tensors on a GPU, with generated code |
//! | `object_file.rs` | Compiling ahead of time |

mod cache;
pub mod device_tensors;
mod executable;
pub mod kernel;
pub mod key;
pub mod object_file;
pub mod passes;
pub mod pipeline;
pub mod prepared;
mod statics;
pub mod store;
