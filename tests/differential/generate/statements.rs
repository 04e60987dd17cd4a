//! Generates random statements.

use super::expressions::without_sums;
use super::{Generator, Style};
use crate::model::{
    Dimension, Element, ElementKind, Expr, Format, Id, Notation, Op, Role, Statement, Subscript, indices_in, plain,
};

impl Generator {
    /// Adds a statement that writes an output, after up to two `let`s for it to read.
    pub(super) fn add_output_statement(&mut self) {
        match self.style {
            Style::Product | Style::Large => return self.add_matrix_product(),
            Style::Hypersparse => return self.hypersparse_statement(),
            Style::Program => return self.program(),
            _ => {}
        }
        let mut outputs = self.case.outputs();
        outputs.retain(|&output| self.can_read(output));
        if !outputs.is_empty() && self.chance(0.5) {
            self.unread = Some(self.pick(&outputs));
        }
        for _ in 0..self.weighted(&[(15, 0), (4, 1), (1, 2)]) {
            let (element, axes) = (self.element, self.axes());
            let format = Format::dense(axes.len());
            let target = self.declare(Role::Let, element, self.dimensions_of(&axes), format);
            self.assign(target, plain(&axes), None);
            self.unread = Some(target);
        }
        let update = self.update_operator();
        let mut axes = self.axes();
        let target = if !outputs.is_empty() && self.chance(0.35) {
            let target = self.pick(&outputs);
            axes = self.indices_of(target);
            target
        } else {
            if !axes.is_empty() && self.chance(0.08) {
                let formula = self.formula();
                axes[0] = self.index_over(formula);
            }
            let role = if self.chance(if update.is_some() { 0.5 } else { 0.08 }) { Role::Inout } else { Role::Result };
            self.output(role, &axes)
        };
        let (place, update) = match !axes.is_empty() && self.chance(0.22) {
            true => self.partial_place(&axes, update),
            false => (plain(&axes), update),
        };
        self.assign(target, place, update);
    }

    pub(super) fn update_operator(&mut self) -> Option<Op> {
        self.weighted(&[(15, None), (4, Some(Op::Add)), (1, Some(Op::Sub)), (1, Some(Op::Min)), (1, Some(Op::Max))])
    }

    /// Returns new indices for a statement's left side. They often have the shape of the `unread` tensor.
    pub(super) fn axes(&mut self) -> Vec<Id> {
        if let Some(unread) = self.unread.filter(|_| self.chance(0.6)) {
            return self.indices_of(unread);
        }
        let rank = self.weighted(&[(2, 0), (10, 1), (22, 2), (5, 3), (1, 4)]);
        self.indices_inside(&[], rank)
    }

    pub(super) fn indices_of(&mut self, tensor: Id) -> Vec<Id> {
        self.case.tensors[tensor].dimensions.clone().into_iter().map(|dimension| self.index_over(dimension)).collect()
    }

    pub(super) fn output(&mut self, role: Role, axes: &[Id]) -> Id {
        let element = if self.mixes_types && self.chance(0.4) { self.pick(&Element::ALL) } else { self.element };
        let format = self.format(axes.len(), element, 0.45);
        self.declare(role, element, self.dimensions_of(axes), format)
    }

    /// Returns a left side in which one of `axes` is replaced by a subscript that may miss or repeat elements. Also
    /// returns the statement's update operator, which is `+=` rather than `=` if elements may repeat.
    pub(super) fn partial_place(&mut self, axes: &[Id], update: Option<Op>) -> (Vec<Subscript>, Option<Op>) {
        let (mut place, axis) = (plain(axes), self.between(0, axes.len() - 1));
        let dimension = self.case.indices[axes[axis]];
        let others = [&axes[..axis], &axes[axis + 1..]].concat();
        let twin = others.iter().copied().find(|&other| self.case.indices[other] == dimension);
        let fresh = self.indices_inside(&others, 2);
        place[axis] = match twin.filter(|_| self.chance(0.5)) {
            Some(twin) => Subscript::Index(twin),
            None => self.computed_subscript(fresh[0], dimension, &[&others[..], &fresh].concat()),
        };
        let may_repeat = match &place[axis] {
            Subscript::Affine { terms, .. } => terms.len() > 1,
            subscript => matches!(subscript, Subscript::Gather { .. }),
        };
        (place, update.or(may_repeat.then_some(Op::Add)))
    }

    /// Adds a statement that stores a random expression in `target` at `place`.
    pub(super) fn assign(&mut self, target: Id, place: Vec<Subscript>, update: Option<Op>) {
        let (kind, role) = (self.case.tensors[target].element.kind(), self.case.tensors[target].role);
        let indices = Vec::from_iter(indices_in(&place));
        let depth = self.weighted(&[(1, 0), (6, 1), (8, 2), (4, 3), (1, 4)]);
        let mut statement =
            Statement { update, within: self.within.clone(), ..Statement::new(target, place, Expr::Literal(0.0)) };
        let has_formula = indices.iter().any(|&index| self.case.is_formula(self.case.indices[index]));
        if statement.covers_its_target() && !has_formula && self.chance(0.3) {
            statement.notation = self.weighted(&[(3, Notation::WholeArray), (1, Notation::Einsum)]);
            statement.value = self.array(kind, &indices, depth);
        } else {
            let value = self.expression(kind, &indices, depth);
            let mut unsized_indices = indices;
            unsized_indices.retain(|&index| {
                let is_on_the_left = statement.subscripts().any(|subscript| *subscript == Subscript::Index(index));
                !value.sizes(index) && (role == Role::Let || !is_on_the_left)
            });
            let times = if kind == ElementKind::Bool { Op::And } else { Op::Mul };
            let value = if unsized_indices.is_empty() {
                value
            } else {
                times.of([self.plain_read(kind, &unsized_indices), value])
            };
            statement.value = if self.chance(0.5) { without_sums(&value) } else { value };
            statement.notation = self.weighted(&[(9, Notation::Indices), (1, Notation::NamedConstants)]);
        }
        self.case.statements.push(statement);
    }

    pub(super) fn push_plain(&mut self, target: Id, axes: &[Id], value: Expr) {
        self.case
            .statements
            .push(Statement { within: self.within.clone(), ..Statement::new(target, plain(axes), value) });
    }

    pub(super) fn last_statement(&mut self) -> &mut Statement {
        self.case.statements.last_mut().expect("one was just added")
    }

    fn hypersparse_statement(&mut self) {
        let rank = self.between(1, 3);
        let axes = self.indices_inside(&[], rank);
        let target = self.output(Role::Result, &axes);
        let value = self.hypersparse_expression(self.case.tensors[target].element.kind(), &axes);
        self.push_plain(target, &axes, value);
    }

    /// Adds a product of a matrix in any format with a narrow dense matrix, or with its transpose.
    fn add_matrix_product(&mut self) {
        let width = self.pick(&[3, 4, 7, 8, 12, 16, 17, 24, 32, 48]);
        let (height, dense_values) = match self.style {
            Style::Large => (self.between(1, 5), 32768),
            _ => (self.between(4, 14), self.between(150, 700)),
        };
        let sizes = [height, dense_values.div_ceil(width) + self.between(0, 9), width];
        let [row, inner, column] = sizes.map(|size| {
            let dimension = self.add_dimension(Dimension::Named(size));
            self.index_over(dimension)
        });
        let tall = self.declare(Role::Param, self.element, self.dimensions_of(&[inner, column]), Format::dense(2));
        let (read_indices, axes) = self.pick(&[([row, inner], [row, column]), ([row, column], [row, inner])]);
        let product = Op::Mul
            .of([self.plain_read(self.element.kind(), &read_indices), Expr::Read(tall, plain(&[inner, column]))]);
        let target = self.output(Role::Result, &axes);
        self.push_plain(target, &axes, product);
    }
}
