//! Runs a tile program on a simulated machine, and counts its cycles. It computes the real results, and refuses
//! programs that would race, deadlock or overflow a memory on the hardware. It sees only a program, a machine and
//! tensors, never the kernel. `docs/tiles.md` describes tile programs.
//!
//! The modules, each of which uses only those below it:
//!
//! - `host` runs the program's top-level operations, which place tensors and launch grids. Start reading at
//!   [`simulate`].
//! - `grid` runs one `tile.grid`: it lets the tiles take turns, and handles barriers and exchanges.
//! - `tile` interprets the grid's region for one tile, which has its own clock and memory.
//! - `layout` is what all tiles of a grid know before it runs, and `world` is the state that they share.
//! - `flexagon` simulates the one product that a Flexagon's `tile.spgemm` performs.
//! - `replay` works out the cycles on a machine whose tiles share high-bandwidth memory (HBM).
//! - `memory` holds the data, and detects races.
//! - `machine` describes the hardware, `value` is what an IR value evaluates to, `body` is the interface to the code
//!   that tiles compute with, and `error` is how a run fails.

mod body;
mod error;
pub mod flexagon;
mod grid;
mod host;
mod layout;
mod machine;
mod memory;
mod replay;
mod tile;
mod value;
mod world;

pub use self::body::{BodyCall, BodyOutput, BodyRunner};
pub use self::error::SimulationError;
pub use self::host::{bucket_bytes, simulate};
pub use self::machine::{
    Accelerator, Changes, ChannelTraffic, Exchange, Fabric, MachineDescription, MatrixMode, Processor, Streams,
};
pub use self::memory::MORE_ROOM;
pub use self::value::evaluate;
