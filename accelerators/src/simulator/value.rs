//! What the IR values of a tile program evaluate to, on the host and on the tiles. A tensor's value is only a
//! reference, a [`View`]: the data itself is in `memory`.

use sparsec_dialects::{CompareOp, ConstOp, OpData, Opcode};
use sparsec_runtime::tensor::window::Bounds;
use sparsec_runtime::{Error, Result};

/// The storage that a view refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ViewRoot {
    /// The store with this index in `World::stores`.
    Store(usize),
    /// The tile's buffer with this index.
    Buffer(usize),
    /// The same buffer on every tile along one dimension of the grid, stacked along a new first dimension.
    Across { buffer: usize, dimension: usize },
}

/// A rectangular window of a store or a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub root: ViewRoot,
    /// `None` means everything that the storage holds.
    pub bounds: Option<Bounds>,
}

#[derive(Clone, Default)]
pub enum TileValue {
    #[default]
    Unset,
    /// An index, or a `bool` as 0 or 1.
    Number(i64),
    View(View),
    /// The tile's flag with this index. A flag counts the data that transfers have moved.
    Flag(usize),
}

/// Evaluates an `arith` operation on indices or `bool`s. Returns `None` for a division by a number that is not
/// positive, and for any other kind of operation.
pub fn evaluate(op: &OpData, operands: &[i64]) -> Option<i64> {
    Some(match (op.opcode, operands) {
        (Opcode::Const, _) => op.cast::<ConstOp>().value.as_integer()?,
        (Opcode::Add, &[x, y]) => x.wrapping_add(y),
        (Opcode::Sub, &[x, y]) => x.wrapping_sub(y),
        (Opcode::Mul, &[x, y]) => x.wrapping_mul(y),
        (Opcode::Div, &[x, y]) if y > 0 => (x as u64 / y as u64) as i64,
        (Opcode::Min, &[x, y]) => x.min(y),
        (Opcode::Max, &[x, y]) => x.max(y),
        (Opcode::And, &[x, y]) => x & y,
        (Opcode::Or, &[x, y]) => x | y,
        (Opcode::Not, &[x]) => 1 - x,
        (Opcode::Compare, &[x, y]) => op.cast::<CompareOp>().predicate.holds(x, y).into(),
        (Opcode::Select, &[holds, x, y]) => [y, x][usize::from(holds != 0)],
        _ => return None,
    })
}

/// Evaluates an `arith` operation of a verified program, where only a bad divisor can make it fail.
pub fn evaluate_value(op: &OpData, operands: &[i64]) -> Result<TileValue> {
    evaluate(op, operands)
        .map_or_else(|| Err(Error::data("the divisor is not positive")), |number| Ok(TileValue::Number(number)))
}
