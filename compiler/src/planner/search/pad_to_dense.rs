//! Offers to pad a nearly dense factor with zeros, so that its product can use dense register tiles.
//!
//! ```text
//! y[m, n] = sum[k](s[m, k] * b[k, n])      s_padded[m, k] = s[m, k]          CSR to dense
//!                                          y[m, n] = sum[k](s_padded[m, k] * b[k, n])
//! ```
//!
//! An absent entry times infinity is absent, but zero times infinity is NaN. So such a plan lists the other factor,
//! `b`, as `finite`. Each call checks that, and takes a plan with no padding if it does not hold.
//!
//! A `static` operand whose blocks have holes is padded already. The same check spares it the test of each value.

use sparsec_dialects::{Encoding, Number, NumberKind, Reduction, TensorType};

use super::flat_product::FlatProduct;
use crate::planner::schedule::operand_formats::Padding;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, Fill, Operator, Statement, Subscript, TensorVar};

/// Below this density the dense product is not even tried.
const PADDED_FROM: f64 = 0.25;

/// The access that `factor` reads, with or without a cast. Returns `None` for any other expression, and for a cast that
/// could overflow to infinity.
pub fn as_read(factor: &Expr) -> Option<&Access> {
    match factor {
        Expr::Read(access) => Some(access),
        Expr::Apply(Operator::Cast(to), operands) => {
            let Expr::Read(access) = &operands[0] else { return None };
            let from = access.tensor.ty.element;
            (from.kind() <= to.kind() && to.bytes() >= from.bytes().max(4)).then_some(access)
        }
        _ => None,
    }
}

/// `factor` with no test, if it is a read that takes a stored 0 for an absent entry, as in a packing with holes.
fn with_holes_filled(factor: &Expr) -> Option<Expr> {
    match factor {
        Expr::Apply(Operator::Without(Number::ZERO), operands) if operands[0].fill() == Fill::ZERO => {
            Some(operands[0].clone())
        }
        Expr::Apply(Operator::Cast(to), operands) => Some(with_holes_filled(&operands[0])?.cast(*to)),
        _ => None,
    }
}

impl Planner<'_> {
    /// `product` with its sparse factor replaced by a placeholder for a dense copy, which is recorded in
    /// `self.paddings`. Returns `None` unless `product` sums a nearly dense operand times a dense parameter into a
    /// dense result.
    pub fn pad_sparse_factor(&mut self, product: &FlatProduct, statement: &Statement) -> Option<FlatProduct> {
        let [first, second] = &product.factors[..] else { return None };
        let (sparse, dense) = if first.is_full() { (second, first) } else { (first, second) };
        let holed = with_holes_filled(sparse);
        let (access, other) = (as_read(holed.as_ref().unwrap_or(sparse))?, as_read(dense)?);
        let (ty, is_a_sum) = (&access.tensor.ty, product.reduction == Reduction::Sum && !product.reduced.is_empty());
        let density = self.estimates.entries(&access.tensor) / self.estimates.points(&ty.shape);
        let is_applicable = is_a_sum
            && statement.result.ty.encoding.is_dense()
            && product.element.kind() != NumberKind::Complex
            && sparse.fill() == Fill::ZERO
            && !access.is_dense()
            && [access, other]
                .iter()
                .flat_map(|read| &read.subscripts)
                .all(|subscript| matches!(subscript, Subscript::Index(_)))
            && other.is_dense()
            && self.params.contains(&other.tensor);
        if !is_applicable
            || !self.guidance.allows(Optimisation::Padding)
            || !self.guidance.decide(density >= PADDED_FROM || holed.is_some())
        {
            return None;
        }
        let encoding = if holed.is_some() { ty.encoding.clone() } else { Encoding::dense(ty.rank()) };
        let placeholder = TensorVar::new(&access.tensor.name, TensorType { encoding, ..TensorType::clone(ty) });
        if holed.is_some() {
            self.estimates.set_copy(&placeholder, &access.tensor);
        }
        self.paddings
            .insert(placeholder.clone(), Padding { source: access.tensor.clone(), other_factor: other.tensor.clone() });
        let padded_read = Expr::Read(Access { tensor: placeholder, ..access.clone() }).cast(product.element);
        Some(FlatProduct { factors: vec![padded_read, dense.clone()], reduced: product.reduced.clone(), ..*product })
    }
}
