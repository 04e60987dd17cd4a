//! Copies of operands in the layout that a nest needs.

use sparsec_dialects::{Encoding, Level, LevelKind, Role, TensorType};

use super::Planner;
use super::lanes::{follows, is_last};
use crate::algebra::{Access, Expr, Index, Indexed, Loop, Statement, Subscript, Tensor};

/// How many loops of `path` it takes to know `subscript`.
fn depth(subscript: &Subscript, path: &[Index]) -> usize {
    path.iter().rposition(|index| subscript.uses(index)).map_or(0, |last| last + 1)
}

/// Whether loops over `path` reach each sparse level of `access` after the levels above it, and so need not search it.
pub fn is_in_order(access: &Access, path: &[Index]) -> bool {
    let mut deepest = 0;
    access.levels().all(|(level, subscript)| {
        deepest = deepest.max(depth(subscript, path));
        level.is_full() || !matches!(subscript, Subscript::Index(_)) || depth(subscript, path) == deepest
    })
}

/// These levels, whose absent entries stand for what those of `ty` do.
fn encoding_like(ty: &TensorType, levels: impl Iterator<Item = Level>) -> Encoding {
    let mut encoding = Encoding::new(levels).expect("each dimension comes once");
    encoding.fill = ty.encoding.fill;
    encoding
}

impl Planner<'_> {
    /// Compressed levels in this order of dimensions, which hold any pattern exactly. The first is dense instead where
    /// an array of that size is no burden.
    pub(super) fn sparse_encoding(&self, ty: &TensorType, order: impl IntoIterator<Item = usize>) -> Encoding {
        let level = |(number, dimension): (usize, usize)| {
            let is_dense = number == 0
                && ty.rank() > 1
                && self.estimates.size(&ty.shape[dimension]) <= 4.0 * self.estimates.volume;
            Level::new(dimension, if is_dense { LevelKind::Dense } else { LevelKind::Compressed })
        };
        encoding_like(ty, order.into_iter().enumerate().map(level))
    }

    /// The type that the tensor of `access` should have inside `loops`, if not its own.
    fn layout(&self, access: &Access, loops: &[Loop]) -> Option<TensorType> {
        let ty = &access.tensor.ty;
        let mut order: Vec<usize> = ty.encoding.levels().iter().map(|level| level.dimension).collect();
        let encoding = if access.is_dense() {
            let lanes = &loops.iter().find(|each| matches!(each.role, Role::Visit { lanes: 2.., .. }))?.index;
            if !access.uses(lanes) || is_last(access, lanes) {
                return None;
            }
            order.sort_by_key(|&dimension| follows(&access.subscripts[dimension], lanes));
            encoding_like(ty, order.into_iter().map(|dimension| Level::new(dimension, LevelKind::Dense)))
        } else {
            let path = Loop::indices(loops);
            if is_in_order(access, &path) {
                return None;
            }
            order.sort_by_key(|&dimension| depth(&access.subscripts[dimension], &path));
            self.sparse_encoding(ty, order)
        };
        Some(TensorType { encoding, ..TensorType::clone(ty) })
    }

    /// `expr`, reading what `convert` makes of each tensor that is not laid out for `loops`.
    pub(super) fn converted(
        &mut self,
        expr: &Expr,
        loops: &mut Vec<Loop>,
        convert: &mut impl FnMut(&mut Self, &Tensor, TensorType) -> Tensor,
    ) -> Expr {
        match expr {
            Expr::Read(access) => match self.layout(access, loops) {
                Some(ty) => Expr::Read(Access { tensor: convert(self, &access.tensor, ty), ..access.clone() }),
                None => expr.clone(),
            },
            _ => {
                let depth = loops.len();
                if let Expr::Reduce(_, own, _) = expr {
                    loops.extend(own.iter().cloned());
                }
                let converted = expr.map_children(|child| self.converted(child, loops, convert));
                loops.truncate(depth);
                converted
            }
        }
    }

    /// Emits the conversions that a statement needs; returns its body, reading them.
    pub(super) fn insert_conversions(&mut self, statement: &Statement) -> Expr {
        self.converted(&statement.body, &mut statement.loops.clone(), &mut |this, tensor, ty| {
            let key = (tensor.clone(), ty);
            if let Some(known) = this.conversions.get(&key) {
                return known.clone();
            }
            let copy = Tensor::new(&format!("{}_reordered", tensor.name), key.1.clone());
            let conversion = Statement::copy(tensor, &copy, statement.location);
            let conversion = this.with_threads(this.with_blocks(conversion)).statement;
            let copy = this.emit(conversion);
            this.conversions.insert(key, copy.clone());
            copy
        })
    }
}
