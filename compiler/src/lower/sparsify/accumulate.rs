//! Writes values to a result whose pattern is known. A value is stored, or combined with the value that is already
//! there.
//!
//! A *long* sum has so many terms that adding them plainly would lose accuracy. If one is accumulated in memory, a
//! second tensor, the *compensation*, holds what the additions round away. A single thread feeds it back into the next
//! addition, as in Kahan summation. A GPU's atomics cannot do that, so there the compensation has double precision, and
//! is added to the result after the loops.

use sparsec_dialects::{
    Builder, Immediate, Number, NumberKind, Opcode, Scalar, SparseCombineOp, SparseEmptyOp, SparseGetOp,
    SparseReleaseOp, SparseSetOp, TensorType, Type, Value,
};

use super::{Sparsifier, level_space_type};
use crate::lower::reduction::compensated;
use crate::tensor::{Access, Expr, IndexVar, Operator, Statement, TensorVar};

/// Writes the values that a statement computes to its result.
pub struct ResultWriter<'s> {
    statement: &'s Statement,
    tensor: Value,
    /// Whether several GPU threads may update the same element.
    is_atomic: bool,
    /// For a long sum: the tensor of compensation terms, and its IR value.
    compensation: Option<(TensorVar, Value)>,
}

impl ResultWriter<'_> {
    /// Stores `value` at `position` of the result or, if the statement accumulates, combines it with what is there.
    pub fn write(&self, builder: &mut Builder, value: Value, position: Value) {
        let (Statement { reduction, is_streaming: streams, .. }, tensor) = (self.statement, self.tensor);
        let ty = builder.ty(value).clone();
        let get = |builder: &mut Builder, tensor| builder.value(SparseGetOp::new(tensor, position), ty.clone());
        let value = match (&self.compensation, self.is_atomic) {
            (None, true) => {
                return builder.effect(SparseCombineOp { value, tensor, position, reduction: *reduction });
            }
            (Some((variable, compensation)), true) => {
                // If the compensation is wider than the result, the whole sum is accumulated in it. Otherwise it gets
                // the exact rounding error of each atomic addition to the result.
                let term = if variable.ty.element == ty.element() {
                    let before = builder.value(SparseCombineOp::new(value, tensor, position), ty);
                    compensated::rounding_error(builder, before, value)
                } else {
                    builder.cast(value, variable.ty.element)
                };
                return builder.effect(SparseCombineOp::new(term, *compensation, position));
            }
            (Some((_, compensation)), false) => {
                let before = [get(builder, tensor), get(builder, *compensation)];
                let [total, error] = compensated::add(builder, before, value);
                builder.effect(SparseSetOp::new(error, *compensation, position));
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
    /// Makes a writer for the result of `statement`, and allocates the compensation of a long sum. For a local
    /// temporary, `local_levels` is the number of leading levels that a slice leaves out. Otherwise it is 0.
    pub fn begin_writing<'s>(
        &mut self,
        statement: &'s Statement,
        local_levels: usize,
        is_atomic: bool,
    ) -> ResultWriter<'s> {
        let ty = &statement.result.ty;
        let compensation = statement.accumulates_a_long_sum().then(|| {
            let widest = if ty.element.kind() == NumberKind::Complex { Scalar::C128 } else { Scalar::F64 };
            let element = if is_atomic { widest } else { ty.element };
            let name = format!("{}_remainder", statement.result.name);
            let pattern_source = Some(&statement.result).filter(|_| !ty.encoding.is_dense());
            let variable =
                TensorVar::with_pattern_of(&name, TensorType { element, ..TensorType::clone(ty) }, pattern_source);
            let empty = SparseEmptyOp {
                pattern_source: pattern_source.map(|source| self.tensors[source]),
                initial_value: Some(Immediate::new(Number::ZERO, element)),
                local_levels,
            };
            let value = self.builder.value(empty, Type::Tensor(level_space_type(&variable.ty)));
            (variable, self.builder.named(value, &name))
        });
        ResultWriter { statement, tensor: self.tensors[&statement.result], is_atomic, compensation }
    }

    /// Frees the compensation of a long sum, after its loops. An atomic sum first adds the compensation to the result.
    pub fn finish_writing(&mut self, ResultWriter { statement, is_atomic, compensation, .. }: ResultWriter) {
        let Some((variable, compensation)) = compensation else { return };
        if is_atomic {
            let (result, indices) =
                (&statement.result, Vec::from_iter(variable.ty.shape.iter().map(IndexVar::for_dimension)));
            let [sum, correction] = [result, &variable].map(|tensor| Expr::Read(Access::new(tensor, &indices)));
            let total = Expr::apply(Operator::ADD, [sum.cast(variable.ty.element), correction]).cast(result.ty.element);
            // The total overwrites the result, under a second name that is needed only for this statement.
            let alias = TensorVar::new(&result.name, result.ty.clone());
            let addition = Statement {
                pattern_source: (!result.ty.encoding.is_dense()).then(|| result.clone()),
                ..Statement::new(alias.clone(), indices, total, statement.location)
            };
            self.tensors.insert(variable, compensation);
            self.write_with_default_schedule(addition, Some(self.tensors[result]));
            self.tensors.remove(&alias);
        }
        self.builder.effect(SparseReleaseOp::new(compensation));
    }
}
