//! Where a `sparse_tensor.reduce` starts: from `outs`, or from its third operand, the identity.
//!
//! Upstream starts from the identity wherever `outs` has no value. Where it has one, the order of loops decides. If the
//! reduced loops are innermost, the identity replaces it. If not, the identity is ignored.
//!
//! An identity that is neutral, as 0 is in a sum, says nothing, and `outs` counts as in any `linalg.generic`. Any other means
//! what it does upstream, and is refused where that hangs on the order of loops.

use sparsec_dialects::{Level, NumberKind, Part, Predicate, Reduction, Scalar};
use sparsec_mlir_messages::Linear;

use super::arithmetic::{choose, signed};
use super::semiring::stored;
use super::tensors::{Contents, Held};
use crate::tensor::{Expr, Operator};

/// The output of a reduction.
pub struct Outs<'a> {
    pub held: &'a Held,
    /// Whether upstream is sure to visit each element once, with the reduced loops inside.
    pub is_reduced_innermost: bool,
}

/// What a reduction that computes in `ty` starts from, given its `element` of `outs`. `None` if the order of loops decides.
pub fn start(identity: &Expr, element: &Expr, outs: &Outs, reduction: Reduction, ty: Scalar) -> Option<Expr> {
    if matches!(outs.held.contents, Contents::Empty) {
        return Some(identity.clone());
    }
    let own = identity.element();
    let is_unsigned = ty.kind() == NumberKind::Integer && !ty.is_signed_integer();
    let neutral = Expr::literal(reduction.identity(if is_unsigned { ty } else { own }), own);
    if *value_of(identity) == neutral || value_of(identity) == value_of(element) {
        let is_dense = outs.held.ty.encoding.is_dense();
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

/// `expr`, without what only makes it present everywhere.
pub fn value_of(expr: &Expr) -> &Expr {
    if let Expr::Apply(Operator::Everywhere, inner) = expr { value_of(&inner[0]) } else { expr }
}

/// Upstream orders loops as the operands' levels are. So the `parallel` ones are outermost if no operand has another before
/// them, and visit every element if they lead each sparse operand as dense levels.
pub fn is_reduced_innermost<'o>(
    parallel: &[usize],
    mut operands: impl Iterator<Item = (&'o [Linear], &'o Held)>,
) -> bool {
    operands.all(|(map, operand)| {
        let levels = operand.ty.encoding.levels();
        let is_parallel = |level: &&Level| {
            let number = map[level.dimension].only_dimension();
            level.part == Part::Whole && level.is_full() && number.is_some_and(|own| parallel.contains(&own))
        };
        let leading = levels.iter().take_while(is_parallel).count();
        let is_reduced = |level: &Level| parallel.iter().all(|&own| map[level.dimension].weights[own] == 0);
        levels[leading..].iter().all(is_reduced) && (operand.ty.encoding.is_dense() || leading == parallel.len())
    })
}
