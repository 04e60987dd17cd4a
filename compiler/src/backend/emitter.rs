//! The instruction builder that each native back end implements.
//!
//! [`Emitter`] hides the differences between Cranelift's and LLVM's builders, so that one translation of the `loop`
//! dialect, in `translate.rs`, serves both. It builds SSA with block parameters in place of phi nodes. A *word* is a
//! 64-bit integer or pointer.

use sparsec_dialects::{Opcode, Predicate, Scalar, Type};

/// The type for an address whose element type does not matter.
pub const POINTER: Type = Type::Buffer(Scalar::U8);

/// The address `buffer + index * element bytes + displacement`.
#[derive(Clone, Copy)]
pub struct Address<V> {
    pub buffer: V,
    /// The index, and the element type whose size scales it.
    pub index: Option<(V, Scalar)>,
    /// A constant offset in bytes.
    pub displacement: i32,
}

impl<V> Address<V> {
    pub fn at(buffer: V, bytes: usize) -> Address<V> {
        Address { buffer, index: None, displacement: bytes as i32 }
    }
}

/// A pure operation whose operands are already values of the back end.
pub struct Arithmetic<'a, V> {
    pub opcode: Opcode,
    pub operands: &'a [V],
    /// The predicate, if the operation is a comparison.
    pub predicate: Option<Predicate>,
    /// The type of the last operand.
    pub from: &'a Type,
    /// The type of the result.
    pub to: &'a Type,
    /// The value of the last operand, if that is a constant integer.
    pub constant: Option<i64>,
}

impl<'a, V> Arithmetic<'a, V> {
    /// An operation whose operands and result all have the type `ty`.
    pub fn uniform(opcode: Opcode, operands: &'a [V], ty: &'a Type) -> Self {
        Arithmetic { opcode, operands, predicate: None, from: ty, to: ty, constant: None }
    }
}

/// Builds one function, which takes words and returns a word.
pub trait Emitter {
    type Value: Copy;
    type Block: Copy;

    /// Creates the entry block and makes it current. Returns the function's arguments.
    fn start_function(&mut self) -> Vec<Self::Value>;
    /// Creates a block, without making it current. Returns the block and its parameters.
    fn create_block(&mut self, params: &[Type]) -> (Self::Block, Vec<Self::Value>);
    fn switch_to_block(&mut self, block: Self::Block);
    fn jump(&mut self, destination: Self::Block, arguments: &[Self::Value]);
    /// Ends the current block with a conditional branch. Neither destination may take parameters.
    fn branch(&mut self, condition: Self::Value, then: Self::Block, otherwise: Self::Block);
    /// Ends a loop's header with a branch to `body` if `condition` holds, and otherwise to `exit`. A back end may
    /// override this to control the order of the blocks.
    fn loop_branch(&mut self, condition: Self::Value, body: Self::Block, exit: Self::Block) {
        self.branch(condition, body, exit);
    }
    /// Returns a copy of `value` for an innermost loop to read, if a copy helps the back end to keep the value in a
    /// register. Otherwise returns `value` itself.
    fn copy_for_loop(&mut self, value: Self::Value) -> Self::Value {
        value
    }
    /// Marks a block as one that seldom runs. This must be called before anything branches to the block.
    fn set_cold(&mut self, block: Self::Block);
    fn return_status(&mut self, status: Self::Value);

    /// An integer constant. For a vector type, every lane has the value.
    fn integer(&mut self, value: i64, ty: &Type) -> Self::Value;
    /// A floating-point constant. For a vector type, every lane has the value.
    fn float(&mut self, value: f64, ty: &Type) -> Self::Value;
    fn arithmetic(&mut self, op: Arithmetic<Self::Value>) -> Self::Value;
    /// Combines the lanes of a vector of type `ty` by `opcode`: the upper half with the lower, until one lane is left.
    fn reduce_lanes(&mut self, opcode: Opcode, vector: Self::Value, ty: &Type) -> Self::Value;
    /// Selects `lanes` from the concatenation of two vectors of type `ty`, like LLVM's `shufflevector`.
    fn shuffle_lanes(&mut self, vectors: [Self::Value; 2], ty: &Type, lanes: impl Iterator<Item = u32>) -> Self::Value;
    /// Loads a scalar or a vector. With `active_lanes`, a count or a mask, the other lanes are zero.
    fn load(&mut self, ty: &Type, address: Address<Self::Value>, active_lanes: Option<Self::Value>) -> Self::Value;
    /// Stores a scalar or a vector. With `active_lanes`, only those are stored.
    fn store(
        &mut self,
        value: Self::Value,
        ty: &Type,
        address: Address<Self::Value>,
        active_lanes: Option<Self::Value>,
    );
    /// Loads each lane of a vector from `address` plus its offset times `stride` bytes. `offsets` is a vector and its
    /// element type.
    fn gather(
        &mut self,
        ty: &Type,
        address: Address<Self::Value>,
        offsets: (Self::Value, Scalar),
        stride: u32,
        active_lanes: Option<Self::Value>,
    ) -> Self::Value;
    /// Notes that the address of the load or store that was emitted last is a multiple of this many bytes.
    fn mark_aligned(&mut self, _bytes: u32) {}
    /// Stores a whole vector with a non-temporal store, which bypasses the caches, if the machine has one. Other
    /// threads are sure to see the value only after an [`Emitter::fence`].
    fn streaming_store(&mut self, value: Self::Value, ty: &Type, address: Address<Self::Value>);
    fn fence(&mut self);
    fn prefetch(&mut self, address: Address<Self::Value>);

    /// Reserves `bytes` of uninitialised space in the function's stack frame, and returns their address.
    fn stack_allocate(&mut self, bytes: u32) -> Self::Value;
    /// The address of a function, by its position in the list that the emitter was created with.
    fn function_address(&mut self, function_index: usize) -> Self::Value;
    /// Calls the [`sparsec_runtime::EntryPoint`] at the address `entry`, and returns its status.
    fn call_entry(&mut self, entry: Self::Value, arguments: [Self::Value; 3]) -> Self::Value;
    /// Calls the module's poller, the function that checks for an interrupt. `cell` is the address of a word that holds
    /// the call context before the call, and the status after it.
    fn call_poller(&mut self, cell: Self::Value);
}

/// Emits a binary operation on two values of type `index`. A `predicate` is given for a comparison only.
pub fn emit_index_op<E: Emitter>(
    emitter: &mut E,
    opcode: Opcode,
    predicate: Option<Predicate>,
    operands: [E::Value; 2],
) -> E::Value {
    let to = if predicate.is_some() { &Type::BOOL } else { &Type::INDEX };
    emitter.arithmetic(Arithmetic { opcode, operands: &operands, predicate, from: &Type::INDEX, to, constant: None })
}
