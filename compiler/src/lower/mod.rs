//! Lowering from the `tensor` stage through `sparse` to `loop`, and on to what each kind of target can run. These
//! passes carry out the plan and make no tuning decisions, so that all such decisions are in the planner.
//!
//! | Module | Does |
//! |---|---|
//! | `sparsify` | Turns statements into loops over the levels of tensors |
//! | `levels` | Turns tensors into buffers, and levels into loads and loops |
//! | `expand_complex`, `expand_functions` | Replace the types and operations that back ends lack |
//! | `outline`, `insert_polls` | Prepare a CPU kernel for threads and for interrupts |
//! | `gpu` | Maps loops onto the threads of a GPU |
//! | `tile` | Adapts loops to a tile of a simulated accelerator |
//! | `reduction` | Splits a reduction into partial ones, for several of these passes |

pub mod expand_complex;
pub mod expand_dots;
pub mod expand_functions;
pub mod gpu;
pub mod insert_polls;
pub mod levels;
pub mod outline;
pub mod reduction;
pub mod sparsify;
pub mod tile;
