//! Generates random expressions that can be written in whole-array syntax, such as `a @ b.T + take(c, ids)`.

use rand::seq::SliceRandom;

use super::{Generator, Style};
use crate::model::{Dimension, ElementKind, Expr, GatherMode, Id, Op, Reduction, Subscript, plain};

impl Generator {
    /// Returns an array expression with these `axes`. An operand in it may lack some of them, and is then broadcast.
    pub(super) fn array(&mut self, kind: ElementKind, axes: &[Id], depth: usize) -> Expr {
        if depth == 0 || self.chance(0.1) {
            return self.whole_operand(kind, axes);
        }
        if kind > ElementKind::Bool && axes.len() < 4 && self.chance(0.45) {
            return self.contraction(kind, axes, depth - 1);
        }
        let mut is_first = true;
        self.operation(kind, &mut |generator, kind| {
            if std::mem::take(&mut is_first) || generator.chance(0.65) {
                return generator.array(kind, axes, depth - 1);
            }
            let trailing = &axes[generator.between(0, axes.len())..];
            match generator.between(0, 9) {
                0 if kind > ElementKind::Bool => generator.size(),
                1..=4 if !axes.is_empty() => generator.with_unit_axis(kind, axes),
                _ => generator.array(kind, trailing, depth - 1),
            }
        })
    }

    /// Returns a read of a new parameter in which one axis has the literal size 1, and so is broadcast.
    fn with_unit_axis(&mut self, kind: ElementKind, axes: &[Id]) -> Expr {
        let (mut dimensions, mut subscripts) = (self.dimensions_of(axes), plain(axes));
        let axis = self.between(0, axes.len() - 1);
        (dimensions[axis], subscripts[axis]) = (self.add_dimension(Dimension::Literal(1)), Subscript::Broadcast);
        Expr::Read(self.parameter(kind, dimensions), subscripts)
    }

    fn whole_operand(&mut self, kind: ElementKind, axes: &[Id]) -> Expr {
        let dimensions = self.dimensions_of(axes);
        let fits = |&tensor: &Id| {
            self.case.tensors[tensor].dimensions == dimensions && self.case.tensors[tensor].element.kind() <= kind
        };
        if let Some(unread) = self.unread.filter(fits) {
            self.unread = None;
            return Expr::Read(unread, plain(axes));
        }
        let mut order = axes.to_vec();
        match self.between(0, 19) {
            0..=3 if !axes.is_empty() => return self.take(kind, axes),
            4..=6 => order.reverse(),
            7..=9 => order[axes.len().saturating_sub(2)..].reverse(),
            10 => order.shuffle(&mut self.random),
            _ => {}
        }
        self.plain_read(kind, &order)
    }

    fn take(&mut self, kind: ElementKind, axes: &[Id]) -> Expr {
        let (outer, inner) = axes.split_at(self.between(1, axes.len().min(2)));
        let modes = [GatherMode::Strict, GatherMode::Clip, GatherMode::Wrap, GatherMode::Fill, GatherMode::Fill];
        let mode = self.pick(&modes[..if self.style == Style::General { 5 } else { 3 }]);
        let rows = self.index_inside(inner);
        let table = self.parameter(kind, self.dimensions_of(&[&[rows], inner].concat()));
        let gather = self.gather(plain(outer), self.dimensions_of(outer), self.case.indices[rows], mode);
        Expr::Read(table, [vec![gather], plain(inner)].concat())
    }

    /// Returns a sum over an axis, or a matrix product, whose result has these `axes`.
    fn contraction(&mut self, kind: ElementKind, axes: &[Id], depth: usize) -> Expr {
        let inner = self.index_inside(axes);
        if axes.is_empty() && self.chance(0.4) {
            let body_axes = [inner, self.index_inside(&[inner])];
            return Reduction::Sum.over(body_axes, self.array(kind, &body_axes, depth));
        }
        if self.chance(0.3) {
            let mut body_axes = axes.to_vec();
            body_axes.insert(self.between(0, axes.len()), inner);
            return Reduction::Sum.over([inner], self.array(kind, &body_axes, depth));
        }
        let (left, right) = match *axes {
            [] => (vec![inner], vec![inner]),
            [outer] if self.chance(0.7) => (vec![outer, inner], vec![inner]),
            [outer] => (vec![inner], vec![inner, outer]),
            [ref batch @ .., row, column] => {
                let right_batch = if self.chance(0.6) { batch } else { &[] };
                ([batch, &[row, inner]].concat(), [right_batch, &[inner, column]].concat())
            }
        };
        let factors = [left, right].map(|axes| {
            let depth = if self.chance(0.7) { 0 } else { depth };
            self.array(kind, &axes, depth)
        });
        Reduction::Sum.over([inner], Op::Mul.of(factors))
    }
}
