//! A tier of a bitmap that is held as a byte for each bit.
//!
//! Setting a bit reads its word, and so waits for the last term in that word, which in a crowded row is most terms.
//! Setting a byte waits for nothing, but a drain has to look at every one.

use sparsec_dialects::{AllocateOp, Builder, LoadWordOp, Opcode, Scalar, Type, Value};

pub const TYPE: Type = Type::Buffer(Scalar::U8);

/// A word whose bytes are each 0 or 1, times this, has them as the bits of its top byte.
const GATHER: i64 = 0x0102_0408_1020_4080;

/// Flags for this many `words` of bits, none of them set.
pub fn new(builder: &mut Builder, words: Value) -> Value {
    let bits = builder.index(64);
    builder.value(AllocateOp::zeroed(&[words, bits]), TYPE)
}

pub fn set(builder: &mut Builder, flags: Value, at: Value, is_set: bool) {
    let flag = builder.constant(is_set.into(), Scalar::U8.into());
    builder.store(flag, flags, at);
}

/// The word `at` of the bitmap.
pub fn word(builder: &mut Builder, flags: Value, at: Value) -> Value {
    let first = builder.by_constant(Opcode::Mul, at, 8);
    (0..8).fold(builder.index(0), |word, byte| {
        let index = builder.offset(first, byte);
        let eight = builder.value(LoadWordOp::new(flags, index), Type::INDEX);
        let gathered = builder.by_constant(Opcode::Mul, eight, GATHER);
        let bits = builder.by_constant(Opcode::ShiftRight, gathered, 56);
        let placed = builder.by_constant(Opcode::ShiftLeft, bits, 8 * byte);
        builder.arith(Opcode::Or, &[word, placed])
    })
}
