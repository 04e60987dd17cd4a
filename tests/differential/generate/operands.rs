//! Generates random tensors, their entries, and the subscripts that read them.

use std::collections::BTreeMap;

use rand::seq::SliceRandom;

use super::formats::set_fill_value;
use super::{Generator, Style};
use crate::model::{
    Dimension, Element, ElementKind, Entry, Expr, Format, GatherMode, Id, Reduction, Role, Subscript, TensorDecl,
    plain, points,
};
use crate::reference::prefix;

impl Generator {
    pub(super) fn declare(&mut self, role: Role, element: Element, dimensions: Vec<Id>, format: Format) -> Id {
        self.case.tensors.push(TensorDecl { role, element, dimensions, format, entries: Vec::new() });
        let tensor = self.case.tensors.len() - 1;
        if matches!(role, Role::Param | Role::Inout) {
            self.generate_entries(tensor);
        }
        tensor
    }

    pub(super) fn parameter(&mut self, kind: ElementKind, dimensions: Vec<Id>) -> Id {
        let element = self.element_up_to(kind);
        let format = self.format(dimensions.len(), element, if dimensions.len() == 1 { 0.6 } else { 0.35 });
        self.declare(Role::Param, element, dimensions, format)
    }

    pub(super) fn dimensions_of(&self, indices: &[Id]) -> Vec<Id> {
        indices.iter().map(|&index| self.case.indices[index]).collect()
    }

    /// Declares a new parameter, and returns a read of it at exactly these indices.
    pub(super) fn plain_read(&mut self, kind: ElementKind, indices: &[Id]) -> Expr {
        Expr::Read(self.parameter(kind, self.dimensions_of(indices)), plain(indices))
    }

    /// Declares a new parameter and returns a read of it at `indices`. If the parameter is a sparse float tensor, it
    /// gets this `fill_value`.
    pub(super) fn read_with_fill_value(&mut self, kind: ElementKind, indices: &[Id], fill_value: f64) -> Expr {
        let read = self.plain_read(kind, indices);
        let tensor = self.case.tensors.last_mut().expect("it was just declared");
        if tensor.element.kind() == ElementKind::Float {
            set_fill_value(&mut tensor.format, fill_value);
        }
        read
    }

    /// Returns a read of a new or an existing tensor at some of `indices`, usually including the innermost.
    pub(super) fn read(&mut self, kind: ElementKind, indices: &[Id]) -> Expr {
        if let Some(known) = self.pick_existing_tensor(kind, indices) {
            return self.read_again(known, indices);
        }
        let mut chosen = self.random_subset(indices);
        if !chosen.is_empty() && chosen.len() < 3 && self.chance(0.04) {
            chosen.push(self.pick(&chosen));
        }
        let computed_share = if self.style == Style::General { 0.12 } else { 0.05 };
        let (mut subscripts, mut dimensions) = (Vec::new(), Vec::new());
        for index in chosen {
            let mut dimension = self.case.indices[index];
            subscripts.push(if self.case.is_formula(dimension) || self.chance(computed_share) {
                dimension = self.pick(&self.shared_dimensions.clone());
                self.computed_subscript(index, dimension, indices)
            } else {
                Subscript::Index(index)
            });
            dimensions.push(dimension);
        }
        let elements: usize = dimensions.iter().map(|&dimension| self.case.size(dimension)).product();
        if elements > self.max_points {
            Expr::Literal(1.0)
        } else {
            Expr::Read(self.parameter(kind, dimensions), subscripts)
        }
    }

    pub(super) fn random_subset(&mut self, indices: &[Id]) -> Vec<Id> {
        let mut chosen = indices.to_vec();
        chosen.retain(|index| self.chance(if Some(index) == indices.last() { 0.9 } else { 0.7 }));
        chosen.drain(..chosen.len().saturating_sub(self.weighted(&[(4, 2), (5, 3), (1, 4)])));
        if self.chance(0.5) {
            chosen.shuffle(&mut self.random);
        }
        chosen
    }

    /// Returns the tensor that waits to be read, or else sometimes another that already has a value and fits `indices`.
    /// `None` means that the caller should declare a new parameter.
    fn pick_existing_tensor(&mut self, kind: ElementKind, indices: &[Id]) -> Option<Id> {
        if let Some(unread) = self.unread.filter(|&unread| self.case.tensors[unread].element.kind() <= kind) {
            self.unread = None;
            return Some(unread);
        }
        let in_scope = self.dimensions_of(indices);
        let is_usable = |&tensor: &Id| {
            let TensorDecl { element, dimensions, .. } = &self.case.tensors[tensor];
            self.can_read(tensor)
                && element.kind() <= kind
                && dimensions.iter().all(|dimension| in_scope.contains(dimension))
        };
        let usable: Vec<Id> = (0..self.case.tensors.len()).filter(is_usable).collect();
        (!usable.is_empty() && self.chance(0.2)).then(|| self.pick(&usable))
    }

    /// Whether `tensor` has a value that any next statement can read. A size that a statement has made would need
    /// subscripts that the generator does not write.
    pub(super) fn can_read(&self, tensor: Id) -> bool {
        let first = self.case.statements.iter().find(|statement| statement.target == tensor);
        let has_value = match self.case.tensors[tensor].role {
            Role::Param | Role::Inout => true,
            Role::Result => first.is_some(),
            Role::Counter => self.counter() == Some(tensor),
            _ => first.is_some_and(|statement| self.within.starts_with(&statement.within)),
        };
        let has_made_size = self.case.tensors[tensor].dimensions.iter().any(|&dimension| self.is_inferred(dimension));
        has_value && !has_made_size && !self.hidden.contains(&tensor)
    }

    /// Returns a read of an existing `tensor`, summed over those of its dimensions that none of `indices` ranges over.
    fn read_again(&mut self, tensor: Id, indices: &[Id]) -> Expr {
        let (mut subscripts, mut summed) = (Vec::new(), Vec::new());
        for dimension in self.case.tensors[tensor].dimensions.clone() {
            let mut fitting = indices.to_vec();
            let may_repeat = self.chance(0.15);
            fitting.retain(|&index| {
                self.case.indices[index] == dimension && (may_repeat || !subscripts.contains(&Subscript::Index(index)))
            });
            subscripts.push(if !indices.is_empty() && self.chance(0.12) {
                let index = self.pick(indices);
                self.computed_subscript(index, dimension, indices)
            } else if fitting.is_empty() {
                summed.push(self.index_over(dimension));
                Subscript::Index(summed[summed.len() - 1])
            } else {
                Subscript::Index(self.pick(&fitting))
            });
        }
        let read = Expr::Read(tensor, subscripts);
        if summed.is_empty() { read } else { Reduction::Sum.over(summed, read) }
    }

    /// Returns a subscript into `dimension` that is a gather by `index`, or an affine function of it. The subscript may
    /// also use a second one of `indices`.
    pub(super) fn computed_subscript(&mut self, index: Id, dimension: Id, indices: &[Id]) -> Subscript {
        if let Some(ids) = self.counter().filter(|_| self.chance(0.4)) {
            return Subscript::Gather { ids, at: Vec::new(), mode: GatherMode::Strict };
        }
        let other = self.pick(indices);
        let is_over_a_formula = [index, other].iter().any(|&index| self.case.is_formula(self.case.indices[index]));
        if !is_over_a_formula && self.chance(0.45) {
            let at = if other != index && self.chance(0.25) { vec![index, other] } else { vec![index] };
            if self.chance(0.15) {
                let middle = self.pick(&self.shared_dimensions.clone());
                let inner = self.gather(plain(&at), self.dimensions_of(&at), middle, GatherMode::Strict);
                return self.gather(vec![inner], vec![middle], dimension, GatherMode::Strict);
            }
            let mut subscripts = plain(&at);
            if self.chance(0.2) {
                subscripts[0] = Subscript::Affine { terms: vec![(1, index)], size: None, offset: self.pick(&[-1, 1]) };
            }
            return self.gather(subscripts, self.dimensions_of(&at), dimension, GatherMode::Strict);
        }
        let (weight, offset) = (self.pick(&[1, 1, 1, 2, 3, -1, -2]), self.pick(&[-2, -1, -1, 0, 0, 1, 1, 3]));
        let (terms, size, offset) = match self.between(0, 9) {
            0 | 1 => (Vec::new(), None, offset + 1),
            2 if !self.case.is_formula(dimension) => (vec![(-1, index)], Some(dimension), -1),
            3..=6 if other != index => (vec![(weight, index), (self.pick(&[1, 1, 2, -1]), other)], None, offset),
            _ if weight < 0 => (vec![(weight, index)], None, offset + 3),
            _ => (vec![(weight, index)], None, offset),
        };
        Subscript::Affine { terms, size, offset }
    }

    /// Declares an integer parameter with these `dimensions`, fills it with coordinates of the dimension `into`, and
    /// returns the subscript that reads it `at` these subscripts.
    pub(super) fn gather(&mut self, at: Vec<Subscript>, dimensions: Vec<Id>, into: Id, mode: GatherMode) -> Subscript {
        let element = if self.chance(0.4) { Element::I32 } else { self.pick(&Element::INTEGERS) };
        let (rank, size) = (dimensions.len(), self.case.size(into) as i128);
        let ids = self.declare(Role::Param, element, dimensions, Format::dense(rank));
        let reach = if mode == GatherMode::Strict { size } else { 2 * size + 2 };
        let (least, greatest) = (element.limits().0.max(-reach), element.limits().1.min(reach - 1));
        let span = (greatest - least).max(0) as usize;
        let shape = self.case.shape(ids);
        let entry = |at| Entry { at, re: (least + self.between(0, span) as i128) as f64, im: 0.0 };
        self.case.tensors[ids].entries = points(&shape).map(entry).collect();
        Subscript::Gather { ids, at, mode }
    }

    /// Adds a dimension whose size is a formula of the shared dimensions, such as a convolution's output size.
    pub(super) fn formula(&mut self) -> Id {
        let (first, second) = (self.pick(&self.shared_dimensions.clone()), self.pick(&self.shared_dimensions.clone()));
        let (input, window) =
            if self.case.size(first) >= self.case.size(second) { (first, second) } else { (second, first) };
        let (stride, factor) = (self.pick(&[1, 2, 3]), self.pick(&[1, 2]));
        let formula =
            self.pick(&[Dimension::Windows { input, window, stride }, Dimension::Spread { base: window, factor }]);
        self.add_dimension(formula)
    }

    fn generate_entries(&mut self, tensor: Id) {
        let TensorDecl { element, format, .. } = self.case.tensors[tensor].clone();
        let shape = self.case.shape(tensor);
        let density = if format.is_dense() { 1.0 } else { self.pick(&[0.0, 0.05, 0.2, 0.2, 0.35, 0.5, 0.5, 0.8, 1.0]) };
        let (has_zeros, has_extremes) = (self.chance(0.5), self.style == Style::General && self.chance(0.04));
        let mut in_group = BTreeMap::new();
        let mut entries = Vec::new();
        for at in points(&shape) {
            if !self.chance(density) {
                continue;
            }
            if let Some(kept_per_group) = format.kept_per_group() {
                let count = in_group.entry(prefix(&format, format.levels.len() - 1, &at, &shape)).or_insert(0);
                *count += 1;
                if *count > kept_per_group {
                    continue;
                }
            }
            let is_zero =
                (has_zeros || element == Element::Bool) && format.kept_per_group().is_none() && self.chance(0.2);
            let re = if has_extremes && self.chance(0.2) { self.extreme(element) } else { self.number(element) };
            let im = if element.kind() == ElementKind::Complex { self.pick(&[0.0, 1.0, -1.0, 2.0, 0.5]) } else { 0.0 };
            if element != Element::Bool && !has_extremes && format.kept_per_group().is_none() && self.chance(0.02) {
                entries.push(Entry { at: at.clone(), re: 1.0, im: 0.0 });
            }
            entries.push(if is_zero { Entry { at, re: 0.0, im: 0.0 } } else { Entry { at, re, im } });
        }
        if !format.is_dense() && self.chance(0.5) {
            entries.shuffle(&mut self.random);
        }
        self.case.tensors[tensor].entries = entries;
    }

    fn number(&mut self, element: Element) -> f64 {
        match element.kind() {
            ElementKind::Bool => 1.0,
            ElementKind::Integer if element.is_unsigned() => self.pick(&[1.0, 1.0, 2.0, 3.0, 5.0]),
            ElementKind::Integer => self.pick(&[1.0, 1.0, 2.0, 3.0, 5.0, -1.0, -2.0, -3.0]),
            _ => self.pick(&[1.0, 1.0, 2.0, 3.0, 4.0, 0.5, 0.25, 1.5, -1.0, -2.0, -0.5]),
        }
    }

    /// Returns an infinity or NaN for a float type, and a value at or near an end of its range for an integer type.
    fn extreme(&mut self, element: Element) -> f64 {
        match element.kind() {
            ElementKind::Float => self.pick(&[f64::INFINITY, f64::NEG_INFINITY, f64::NAN]),
            // Entries are held as `f64`, which cannot represent the largest 64-bit integers. It can represent three
            // quarters of the range's top, so that is used.
            ElementKind::Integer => {
                let (least, greatest) = element.limits();
                let top = if element.precision() == 64 { (greatest + 1) / 4 * 3 } else { greatest };
                self.pick(&[top, if least < 0 { least } else { top / 3 * 2 }]) as f64
            }
            _ => 1.0,
        }
    }
}
