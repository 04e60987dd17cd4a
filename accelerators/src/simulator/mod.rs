//! Runs tile programs, and counts their cycles.
//!
//! A simulator sees only a program, a machine and tensors. The `host` goes through the program's outer operations and starts
//! each `grid`. There every `tile` follows the grid's region with its own clock and its own `memory`, as far as the next
//! exchange or barrier. Bytes reach it from a `store`, by an `exchange` or over its `channel`, and the `history` of each store
//! shows up races. [`Bodies`] runs the compute bodies, and says what each took. Where channels share `hbm`, a
//! `replay` of what the tiles did gives the cycles.

mod buckets;
mod channel;
mod compute;
mod description;
mod exchange;
pub mod flexagon;
mod grid;
mod hbm;
mod history;
mod host;
mod layout;
mod memory;
mod product;
mod replay;
mod settings;
mod store;
mod tile;

use sparsec_dialects::{Diagnostic, OpData};
use sparsec_runtime::{Buffer, Error};

pub use self::buckets::bucket_bytes;
pub use self::description::{Exchange, Fabric, MachineDescription, MatrixMode, Processor, Streams, Traffic};
pub use self::host::simulate;
pub use self::memory::MORE_ROOM;
pub use self::settings::{Accelerator, Changes};
pub use self::tile::evaluate;

/// One run of a `loop` function.
pub struct Call<'a> {
    pub callee: &'a str,
    pub numbers: &'a [i64],
    pub inputs: &'a [Buffer<'a>],
    /// The bytes of a dense output.
    pub output: Option<&'a mut [u8]>,
    /// How many bytes it may allocate; `None` on the host, where nothing limits it.
    pub room: Option<u64>,
}

pub struct Ran {
    /// The buffers that it yields, whole.
    pub arrays: Vec<Buffer<'static>>,
    pub cycles: u64,
    /// The most bytes that it had allocated.
    pub scratch: u64,
}

/// The `loop` functions of a verified program. They touch nothing outside the buffers of a call.
pub trait Bodies: Sync {
    fn run(&self, call: Call) -> sparsec_runtime::Result<Ran>;
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// The program is at fault, at one of its operations.
    Program(Diagnostic),
    Data(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Data(error)
    }
}

/// What goes wrong inside an operation, before its tile and its place are added.
type Trouble<T = ()> = Result<T, Error>;

fn trouble<T>(message: impl Into<String>) -> Trouble<T> {
    Err(Error::data(message))
}

impl Fault {
    fn at(who: impl std::fmt::Display, op: &OpData, error: Error) -> Fault {
        match error.kind {
            sparsec_runtime::ErrorKind::Data => {
                Fault::Program(Diagnostic::new(op.location, format!("{who}, `{}`: {error}", op.opcode.name())))
            }
            _ => Fault::Data(error),
        }
    }
}
