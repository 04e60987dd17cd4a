//! Generates slices and reshapes, and the dimensions that they make.

use rand::seq::SliceRandom;

use super::Generator;
use crate::model::{Bound, Dimension, Expr, Function, Id, Role, Selector, plain};

impl Generator {
    /// A dimension of this `size`, which a function computes from the dimensions `parts`.
    pub(super) fn made_from(&mut self, parts: &[Id], size: usize) -> Id {
        let is_a_number = |&part: &Id| matches!(self.case.dimensions[part], Dimension::Literal(_));
        // One number may be enough to show that the size is 0.
        let is_literal = parts.iter().all(is_a_number) || (size == 0 && parts.iter().any(is_a_number));
        self.add_dimension(if is_literal { Dimension::Literal(size) } else { Dimension::Inferred(size) })
    }

    /// The sum or the product of `parts`, which has this `size`. The literal `identity` changes nothing.
    pub(super) fn combined(&mut self, parts: &[Id], identity: usize, size: usize) -> Id {
        let mut parts = parts.to_vec();
        parts.retain(|&part| self.case.dimensions[part] != Dimension::Literal(identity));
        if let [only] = parts[..] { only } else { self.made_from(&parts, size) }
    }

    pub(super) fn product(&mut self, parts: &[Id]) -> Id {
        self.combined(parts, 1, parts.iter().map(|&part| self.case.size(part)).product())
    }

    pub(super) fn reshape(&mut self, operand: Id) -> (Function, Vec<Id>, Vec<Id>) {
        let mut kept = self.case.tensors[operand].dimensions.clone();
        kept.shuffle(&mut self.random);
        let merged = kept.split_off(self.between(0, kept.len()));
        let mut sizes = Vec::from_iter(kept.iter().map(|&dimension| (Some(dimension), dimension)));
        let total: usize = merged.iter().map(|&dimension| self.case.size(dimension)).product();
        let are_named = merged.iter().all(|&dimension| matches!(self.case.dimensions[dimension], Dimension::Named(_)));
        match [2, 3, 4]
            .into_iter()
            .find(|&factor| total.is_multiple_of(factor))
            .filter(|_| are_named && self.chance(0.6))
        {
            Some(factor) => {
                let literal = self.add_dimension(Dimension::Literal(factor));
                sizes.extend([(Some(literal), literal), (None, self.made_from(&merged, total / factor))]);
            }
            None if merged.is_empty() => {}
            None => sizes.push((None, self.product(&merged))),
        }
        if self.chance(0.25) {
            let unit = self.add_dimension(Dimension::Literal(1));
            sizes.push((Some(unit), unit));
        }
        sizes.shuffle(&mut self.random);
        let (written, dimensions) = sizes.into_iter().unzip();
        (Function::Reshape(written), vec![operand], dimensions)
    }

    fn bound(&mut self, dimension: Id) -> Bound {
        if matches!(self.case.dimensions[dimension], Dimension::Named(_)) && self.chance(0.25) {
            let (divisor, less) = self.pick(&[(2, 0), (2, 1), (1, 1), (1, 3), (3, 0)]);
            return Bound::Formula { dimension, divisor, less };
        }
        Bound::Number(self.pick(&[1, 1, 2, 3, 9, -2, -2, -3, -9]))
    }

    /// Selectors for the first few of `dimensions`, of which one at least is a range, and the dimensions of the slice.
    pub(super) fn selectors(&mut self, dimensions: &[Id]) -> (Vec<Selector>, Vec<Id>) {
        let count = self.between(1, dimensions.len());
        let (range_axis, mut selectors, mut made) = (self.between(0, count - 1), Vec::new(), Vec::new());
        for (axis, &dimension) in dimensions[..count].iter().enumerate() {
            let selector = match self.between(if axis == range_axis { 4 } else { 0 }, 7) {
                0 => Selector::ALL,
                1 => Selector::One(self.bound(dimension)),
                2 => Selector::One(Bound::Number(self.pick(&[0, -1]))),
                3 => {
                    let coordinate = self.pick(&[0.0, 1.0, -1.0]);
                    Selector::Scalar(self.counter().unwrap_or_else(|| self.integer_parameter(coordinate)))
                }
                _ => {
                    let [start, stop] = [0.55, 0.45].map(|share| self.chance(share).then(|| self.bound(dimension)));
                    Selector::Range { start, stop, step: self.pick(&[1, 1, 1, 1, 2, 3, -1, -1, -2]) }
                }
            };
            match (selector, selector.range(&self.case, self.case.size(dimension))) {
                (Selector::Range { start: None, stop: None, step: 1 | -1 }, _) => made.push(dimension),
                (_, Some(coordinates)) => made.push(self.made_from(&[dimension], coordinates.len())),
                (_, None) => {}
            }
            selectors.push(selector);
        }
        (selectors, [&made, &dimensions[count..]].concat())
    }

    /// Adds an assignment to a slice, of a scalar, of an array, or of the like slice of the target or another tensor.
    pub(super) fn add_slice_assignment(&mut self) {
        let existing = self.assignable().filter(|&tensor| !self.case.tensors[tensor].dimensions.is_empty());
        let target = existing.filter(|_| self.chance(0.7)).unwrap_or_else(|| {
            let (rank, role) = (self.between(1, 3), self.pick(&[Role::Result, Role::Inout, Role::Inout]));
            let axes = self.indices_inside(&[], rank);
            self.output(role, &axes)
        });
        let (whole, kind) = (self.case.tensors[target].dimensions.clone(), self.case.tensors[target].element.kind());
        let (selectors, dimensions) = self.selectors(&whole);
        let axes = Vec::from_iter(dimensions.iter().map(|&dimension| self.index_over(dimension)));
        let value = match self.between(0, 4) {
            0 => self.plain_read(kind, &[]),
            1 | 2 => self.array(kind, &axes, 1),
            _ => {
                let source = if self.chance(0.4) { target } else { self.whole_array(whole) };
                let mut part = self.define_call((Function::Slice(selectors.clone()), vec![source], dimensions.clone()));
                if source == target {
                    // Each element then reads another that the statement assigns.
                    let reversed = Selector::Range { start: None, stop: None, step: -1 };
                    part = self.define_call((Function::Slice(vec![reversed]), vec![part], dimensions));
                }
                Expr::Read(part, plain(&axes))
            }
        };
        self.push_whole(target, &axes, value);
        self.last_statement().slice = Some(selectors);
        self.last_statement().update = self.update_operator();
    }
}
