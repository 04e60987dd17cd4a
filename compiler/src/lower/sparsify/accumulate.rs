//! How a value reaches its place in a result: it is stored, combined with what is there, or added to a long sum.
//!
//! A long sum that lives in memory has a second tensor beside it, for what its additions round away. One thread feeds that
//! back into the next addition. A GPU's atomics cannot, so there it has double precision, and is added once the loops end.

use sparsec_dialects::{
    Builder, Immediate, Number, NumberKind, Opcode, Scalar, SparseCombineOp, SparseEmptyOp, SparseGetOp,
    SparseReleaseOp, SparseSetOp, TensorType, Type, Value,
};

use super::{Sparsifier, as_stored};
use crate::lower::reduction::compensated;
use crate::tensor::{Access, Expr, IndexVar, Operator, Statement, TensorVar};

pub struct Accumulator<'s> {
    statement: &'s Statement,
    tensor: Value,
    is_atomic: bool,
    /// What a long sum has lost.
    remainder: Option<(TensorVar, Value)>,
}

impl Accumulator<'_> {
    pub fn put(&self, builder: &mut Builder, value: Value, position: Value) {
        let (Statement { reduction, streams, .. }, tensor) = (self.statement, self.tensor);
        let ty = builder.ty(value).clone();
        let get = |builder: &mut Builder, tensor| builder.value(SparseGetOp::new(tensor, position), ty.clone());
        let value = match (&self.remainder, self.is_atomic) {
            (None, true) => {
                return builder.effect(SparseCombineOp { value, tensor, position, reduction: *reduction });
            }
            (Some((declared, remainder)), true) => {
                // A wider type can simply take the whole term.
                let lost = if declared.ty.element == ty.element() {
                    let before = builder.value(SparseCombineOp::new(value, tensor, position), ty);
                    compensated::rounding_error(builder, before, value)
                } else {
                    builder.cast(value, declared.ty.element)
                };
                return builder.effect(SparseCombineOp::new(lost, *remainder, position));
            }
            (Some((_, remainder)), false) => {
                let before = [get(builder, tensor), get(builder, *remainder)];
                let [total, lost] = compensated::add(builder, before, value);
                builder.effect(SparseSetOp::new(lost, *remainder, position));
                total
            }
            (None, false) if self.statement.accumulates() => {
                let before = get(builder, tensor);
                builder.arith(Opcode::combining(*reduction), &[before, value])
            }
            (None, false) => value,
        };
        builder.effect(SparseSetOp { value, tensor, position, is_streaming: *streams });
    }
}

impl Sparsifier {
    /// For the result of `statement`, whose memory begins at `level`.
    pub fn accumulator<'s>(&mut self, statement: &'s Statement, level: usize, is_atomic: bool) -> Accumulator<'s> {
        let ty = &statement.result.ty;
        let remainder = statement.accumulates_a_long_sum().then(|| {
            let widest = if ty.element.kind() == NumberKind::Complex { Scalar::C128 } else { Scalar::F64 };
            let element = if is_atomic { widest } else { ty.element };
            let name = format!("{}_remainder", statement.result.name);
            let declared = TensorVar::new(&name, TensorType { element, ..TensorType::clone(ty) });
            let empty = SparseEmptyOp {
                pattern_source: statement.pattern.as_ref().map(|source| self.tensors[source]),
                initial_value: Some(Immediate::new(Number::ZERO, element)),
                local_levels: level,
            };
            let value = self.builder.value(empty, Type::Tensor(as_stored(&declared.ty)));
            (declared, self.builder.named(value, &name))
        });
        Accumulator { statement, tensor: self.tensors[&statement.result], is_atomic, remainder }
    }

    /// Ends a long sum, once its loops have run.
    pub fn settle(&mut self, Accumulator { statement, is_atomic, remainder, .. }: Accumulator) {
        let Some((declared, remainder)) = remainder else { return };
        if is_atomic {
            let (result, indices) = (&statement.result, Vec::from_iter(declared.ty.shape.iter().map(IndexVar::over)));
            let [sum, lost] = [result, &declared].map(|tensor| Expr::Read(Access::new(tensor, &indices)));
            let total = Expr::apply(Operator::ADD, [sum.cast(declared.ty.element), lost]).cast(result.ty.element);
            let settled =
                Statement::new(TensorVar::new(&result.name, result.ty.clone()), indices, total, statement.location);
            let alias = settled.result.clone();
            self.tensors.insert(declared, remainder);
            self.unplanned_fill(settled, Some(self.tensors[result]));
            self.tensors.remove(&alias);
        }
        self.builder.effect(SparseReleaseOp::new(remainder));
    }
}
