//! The interface through which the simulator runs *bodies*: the `loop` functions that a tile program calls with
//! `tile.compute` and `tile.host`. It is a trait so that the simulator does not depend on the compiler's backends.

use sparsec_runtime::Buffer;

/// The arguments of one call of a body.
pub struct BodyCall<'a> {
    pub callee: &'a str,
    /// The arguments of type `index`.
    pub numbers: &'a [i64],
    /// The arrays of the input tensors, in order.
    pub inputs: &'a [Buffer<'a>],
    /// The bytes of a dense output, which the body updates in place. `None` if the output is sparse, or if there is
    /// none.
    pub output: Option<&'a mut [u8]>,
    /// How many bytes the body may allocate. `None` for a call on the host, where no tile's memory limits it.
    pub room: Option<u64>,
}

/// What a call of a body produced, and what it cost.
pub struct BodyOutput {
    /// The arrays that the body yields. Each may be longer than the part that was filled.
    pub arrays: Vec<Buffer<'static>>,
    pub cycles: u64,
    /// The most bytes that the body had allocated at any time.
    pub scratch: u64,
}

/// Runs the bodies of a verified program. A body must touch no memory outside the buffers of its call.
pub trait BodyRunner: Sync {
    fn run(&self, call: BodyCall) -> sparsec_runtime::Result<BodyOutput>;
}
