//! Treating a nearly dense factor as dense, so that its product can use dense register tiles.
//!
//! Absent times infinity is absent, where zero times infinity is not. So such a plan lists the other factor as `finite`,
//! and a call in which it is not takes another plan.

use sparsec_dialects::{Encoding, NumberKind, Reduction, TensorType};

use super::statements::product::Product;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, Fill, Operator, Statement, Subscript, TensorVar};

/// Below this density the dense product is not even tried.
const PADDED_FROM: f64 = 0.4;

/// What a dense tensor that has yet to be made stands for.
pub struct Padding {
    pub source: TensorVar,
    pub other_factor: TensorVar,
}

/// The access that `factor` is, unless a cast could make an infinity of it.
fn read(factor: &Expr) -> Option<&Access> {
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

impl Planner<'_> {
    /// `product` with a dense twin of its sparse factor, if it is a sum of that times a dense parameter.
    pub fn padded(&mut self, product: &Product, statement: &Statement) -> Option<Product> {
        let [first, second] = &product.factors[..] else { return None };
        let (sparse, dense) = if first.is_full() { (second, first) } else { (first, second) };
        let (access, other) = (read(sparse)?, read(dense)?);
        let (ty, is_a_sum) = (&access.tensor.ty, product.reduction == Reduction::Sum && !product.reduced.is_empty());
        let density = self.estimates.entries(&access.tensor) / self.estimates.points(&ty.shape);
        let fits = is_a_sum
            && statement.result.ty.encoding.is_dense()
            && product.element.kind() != NumberKind::Complex
            && sparse.fill() == Fill::ZERO
            && !access.is_dense()
            && [access, other].iter().flat_map(|own| &own.subscripts).all(|own| matches!(own, Subscript::Index(_)))
            && other.is_dense()
            && self.params.contains(&other.tensor);
        if !fits || !self.guidance.allows(Optimisation::Padding) || !self.guidance.dares(density >= PADDED_FROM) {
            return None;
        }
        let twin = TensorVar::new(
            &access.tensor.name,
            TensorType { encoding: Encoding::dense(ty.rank()), ..TensorType::clone(ty) },
        );
        self.paddings
            .insert(twin.clone(), Padding { source: access.tensor.clone(), other_factor: other.tensor.clone() });
        let filled = Expr::Read(Access { tensor: twin, ..access.clone() }).cast(product.element);
        Some(Product { factors: vec![filled, dense.clone()], reduced: product.reduced.clone(), ..*product })
    }
}
