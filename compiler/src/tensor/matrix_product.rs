//! Recognises the statements that a GPU's tensor cores compute: a product of two matrices, or of two batches of them,
//! with any elementwise work around it. One factor is dense, and the other is dense, 2:4 or block-sparse.
//!
//! The planner and the sparsifier both use this match, so they agree on which statements can run there.

use sparsec_dialects::{LeftFactor, LoopRole, Part, ProductTile, Reduction};

use super::{Access, Expr, IndexVar, Indexed, Loop, Operator, Statement, Subscript};

/// A statement whose one reduction is `sum[depth](left[rows, depth] * right[depth, columns])`. Any other subscripts of
/// the factors are indices of the result, and are stored in their leading levels.
pub struct MatrixProduct<'s> {
    pub sum: &'s Expr,
    pub left: &'s Access,
    pub right: &'s Access,
    pub left_factor: LeftFactor,
    pub rows: &'s IndexVar,
    pub depth: &'s IndexVar,
    pub columns: &'s IndexVar,
    /// The statement's body with a constant in place of the sum.
    pub surroundings: Expr,
}

/// The access that `factor` widens, as `f32(a[i, k])` does an `f16`.
fn widened_access(factor: &Expr) -> Option<&Access> {
    let Expr::Apply(Operator::Cast(to), operands) = factor else { return None };
    let Expr::Read(access) = &operands[0] else { return None };
    let element = access.tensor.ty.element;
    (ProductTile::takes(element) && *to == element.widened() && access.has_distinct_indices()).then_some(access)
}

/// If the last levels of `access` hold a matrix that the tensor cores can read, with `depth` as one of its indices,
/// returns how it is stored and its other index.
fn matrix_in<'a>(access: &'a Access, depth: &IndexVar) -> Option<(LeftFactor, &'a IndexVar)> {
    let (ty, levels) = (&access.tensor.ty, Vec::from_iter(access.levels()));
    let factor = LeftFactor::of(&ty.level_space())?;
    let parts = match factor {
        LeftFactor::Dense => vec![Part::Whole; 2],
        LeftFactor::TwoOfFour => vec![Part::Whole, Part::Quotient(4), Part::Remainder(4)],
        LeftFactor::Blocks(sides) => [sides.map(Part::Quotient), sides.map(Part::Remainder)].concat(),
    };
    let (batch, matrix) = levels.split_at(levels.len() - parts.len());
    let [major, minor] = [matrix[0].1, matrix[1].1];
    let is_laid_out = batch.iter().all(|(level, _)| level.part == Part::Whole)
        && matrix.iter().map(|(level, _)| level.part).eq(parts)
        && matrix[matrix.len() - 1].1 == minor
        && major != minor;
    let other = if minor.is(depth) { major } else { Some(minor).filter(|_| major.is(depth) && access.is_dense())? };
    let Subscript::Index(other) = other else { return None };
    is_laid_out.then_some((factor, other))
}

impl<'s> MatrixProduct<'s> {
    /// Matches `statement`. Its result must be dense, and so must everything that it reads outside the sum.
    pub fn of(statement: &'s Statement) -> Option<MatrixProduct<'s>> {
        let sums = statement.body.distinct(|node| matches!(node, Expr::Reduce(..)).then_some(node));
        let [sum @ Expr::Reduce(Reduction::Sum, loops, term)] = sums[..] else { return None };
        let (Expr::Apply(Operator::MUL, factors), depth) = (&**term, &loops[0].index) else { return None };
        let [first, second] = [widened_access(&factors[0])?, widened_access(&factors[1])?];
        let (first, second) = ((first, matrix_in(first, depth)?), (second, matrix_in(second, depth)?));
        // Of two dense factors, the right one has the index along which the result is contiguous.
        let swaps = !second.0.is_dense() || first.0.is_dense() && statement.level_indices().last() == Some(first.1.1);
        let ((left, (left_factor, rows)), (right, (_, columns))) =
            if swaps { (second, first) } else { (first, second) };

        let (surroundings, result) = (statement.body.without(sum), &statement.result.ty.encoding);
        let is_a_product = right.is_dense()
            && left.tensor.ty.element == right.tensor.ty.element
            && term.fill().number().is_none_or(|fill| fill == Reduction::Sum.identity(term.element()))
            && Loop::indices(loops).len() == 1
            && !left.indices().contains(columns)
            && !right.indices().contains(rows);
        let is_elementwise = result.is_dense()
            && result.is_plain()
            && statement.reduced_indices().is_empty()
            && surroundings.reads_only_dense_tensors()
            && !surroundings.needs_the_host();
        let product = MatrixProduct { sum, left, right, left_factor, rows, depth, columns, surroundings };
        (is_a_product && is_elementwise).then_some(product)
    }

    /// The tile that the sum's schedule asks for, or `None` if it asks for none that suits the factors.
    pub fn scheduled_tile(&self) -> Option<ProductTile> {
        let Expr::Reduce(_, loops, _) = self.sum else { return None };
        let LoopRole::Mma(tile) = loops[0].role else { return None };
        tile.suits(self.left_factor, self.left.tensor.ty.element).then_some(tile)
    }

    /// The result's indices other than the rows and the columns.
    pub fn batch(&self, statement: &Statement) -> Vec<IndexVar> {
        statement.level_indices().into_iter().filter(|index| ![self.rows, self.columns].contains(&index)).collect()
    }
}
