//! Decides what a `sparse_tensor.reduce` starts from: the value in `outs`, or its third operand, which MLIR calls the
//! identity although it can be any value.
//!
//! Upstream starts from the identity wherever `outs` has no value. Where `outs` has a value, the loop order decides. If
//! the reduced loops are innermost, the identity replaces that value. Otherwise the identity is ignored.
//!
//! If the identity is the reduction's neutral element, such as 0 for a sum, the importer starts from `outs`, as for any
//! `linalg.generic`. Any other identity has the meaning that upstream gives it, and is refused if that meaning would
//! depend on upstream's choice of loop order.

use sparsec_dialects::{Level, NumberKind, Part, Predicate, Reduction, Scalar};
use sparsec_mlir_messages::MapResult;

use super::arithmetic::{choose, signed};
use super::semiring::stored;
use super::tensors::{ImportedContents, ImportedTensor};
use crate::tensor::{Expr, Operator};

/// The `outs` operand of a reduction.
pub struct ReductionOutput<'a> {
    pub tensor: &'a ImportedTensor,
    /// Whether upstream is certain to visit each element of the output once, with the reduced loops innermost.
    pub is_reduced_innermost: bool,
}

/// The initial value of a reduction that computes in the type `ty`. `element` is its element of `outs`. Returns `None`
/// if the value would depend on upstream's loop order.
pub fn start(
    identity: &Expr,
    element: &Expr,
    outs: &ReductionOutput,
    reduction: Reduction,
    ty: Scalar,
) -> Option<Expr> {
    if matches!(outs.tensor.contents, ImportedContents::Empty) {
        return Some(identity.clone());
    }
    let identity_type = identity.element();
    let is_unsigned = ty.kind() == NumberKind::Integer && !ty.is_signed_integer();
    let neutral = Expr::literal(reduction.identity(if is_unsigned { ty } else { identity_type }), identity_type);
    if *value_of(identity) == neutral || value_of(identity) == value_of(element) {
        let is_dense = outs.tensor.ty.encoding.is_dense();
        return Some(if is_dense {
            element.clone()
        } else {
            choose(stored(element), element.clone(), identity.clone())
        });
    }
    outs.is_reduced_innermost.then(|| match value_of(identity) {
        Expr::Literal(..) => identity.clone(),
        _ => {
            let is_neutral = Expr::apply(Operator::Compare(Predicate::Equal), [identity.clone(), neutral].map(signed));
            choose(is_neutral, element.clone(), identity.clone())
        }
    })
}

/// Strips from `expr` any outer operations that only make it present everywhere.
pub fn value_of(expr: &Expr) -> &Expr {
    if let Expr::Apply(Operator::Everywhere, inner) = expr { value_of(&inner[0]) } else { expr }
}

/// Whether upstream is certain to put the `parallel` loops outermost, and to visit every point of them.
///
/// Upstream orders loops to follow the levels of the operands. So the parallel loops are outermost if no operand has a
/// reduced level above a parallel one. They visit every point if they are the leading, dense levels of each sparse
/// operand.
pub fn is_reduced_innermost<'o>(
    parallel: &[usize],
    mut operands: impl Iterator<Item = (&'o [MapResult], &'o ImportedTensor)>,
) -> bool {
    operands.all(|(map, operand)| {
        let levels = operand.ty.encoding.levels();
        let is_parallel = |level: &&Level| {
            let loop_index = map[level.dimension].only_dimension();
            level.part == Part::Whole
                && level.is_full()
                && loop_index.is_some_and(|parallel_loop| parallel.contains(&parallel_loop))
        };
        let leading = levels.iter().take_while(is_parallel).count();
        let is_reduced =
            |level: &Level| parallel.iter().all(|&parallel_loop| map[level.dimension].weights[parallel_loop] == 0);
        levels[leading..].iter().all(is_reduced) && (operand.ty.encoding.is_dense() || leading == parallel.len())
    })
}
