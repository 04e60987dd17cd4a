//! The top tier of a `bytemap` workspace: a bitmap that stores each bit in a separate byte.
//!
//! Setting a bit has to load its word, and so waits for the previous store to that word. In a row with many terms, most
//! terms then wait. Setting a byte is a plain store, which waits for nothing. The price is that a drain scans every
//! byte.

use sparsec_dialects::{AllocateOp, Builder, LoadWordOp, Opcode, Scalar, Type, Value};

pub const TYPE: Type = Type::Buffer(Scalar::U8);

/// Multiplying by this packs the eight bytes of a word, each of which is 0 or 1, into the bits of the product's top
/// byte.
const PACK_BYTES: i64 = 0x0102_0408_1020_4080;

/// Allocates the equivalent of `words` 64-bit words of a bitmap, all clear.
pub fn new(builder: &mut Builder, words: Value) -> Value {
    let word_bits = builder.index(64);
    builder.value(AllocateOp::zeroed(&[words, word_bits]), TYPE)
}

pub fn set(builder: &mut Builder, bytemap: Value, index: Value) {
    let one = builder.constant(1, Scalar::U8.into());
    builder.store(one, bytemap, index);
}

pub fn clear(builder: &mut Builder, bytemap: Value, index: Value) {
    let zero = builder.constant(0, Scalar::U8.into());
    builder.store(zero, bytemap, index);
}

/// Loads the 64 bytes from `64 * word_index`, and packs them into the word that a bitmap would hold.
pub fn load_as_word(builder: &mut Builder, bytemap: Value, word_index: Value) -> Value {
    let first_chunk = builder.by_constant(Opcode::Mul, word_index, 8);
    (0..8).fold(builder.index(0), |word, chunk| {
        let chunk_index = builder.offset(first_chunk, chunk);
        let eight_bytes = builder.value(LoadWordOp::new(bytemap, chunk_index), Type::INDEX);
        let product = builder.by_constant(Opcode::Mul, eight_bytes, PACK_BYTES);
        let eight_bits = builder.by_constant(Opcode::ShiftRight, product, 56);
        let shifted = builder.by_constant(Opcode::ShiftLeft, eight_bits, 8 * chunk);
        builder.arith(Opcode::Or, &[word, shifted])
    })
}
