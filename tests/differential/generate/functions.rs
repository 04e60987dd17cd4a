//! Generates calls of the functions of whole arrays. Each call defines a temporary, which is often written in place, so
//! that calls nest in each other and in other expressions.

use rand::seq::SliceRandom;

use super::Generator;
use crate::model::{
    Dimension, Element, ElementKind, Entry, Expr, Format, Function, GatherMode, Id, Notation, Op, Reduction, Role,
    Subscript, plain,
};

/// A function, its operands, and the dimensions of its value.
type Call = (Function, Vec<Id>, Vec<Id>);

impl Generator {
    /// Adds a chain of calls, and a statement that stores what it gives.
    pub(super) fn add_function_statement(&mut self) {
        let existing = self.assignable().filter(|_| self.chance(if self.within.is_empty() { 0.25 } else { 0.8 }));
        let mut piece = existing.unwrap_or_else(|| {
            let rank = self.weighted(&[(8, 1), (12, 2), (2, 3)]);
            let axes = self.indices_inside(&[], rank);
            self.whole_array(self.dimensions_of(&axes))
        });
        for _ in 0..self.weighted(&[(6, 1), (3, 2), (1, 3)]) {
            let operand = if self.chance(0.2) { self.computed_from(piece) } else { piece };
            piece = self.call_on(operand);
        }
        let (mut axes, declared) = (self.indices_of(piece), self.case.tensors[piece].clone());
        let mut value = self.mixed_with(piece, &axes, 0.35);
        let has_made_size = declared.dimensions.iter().any(|&dimension| self.is_inferred(dimension));
        // A result must have its size before a loop starts.
        if !axes.is_empty() && self.chance(if has_made_size && !self.within.is_empty() { 1.0 } else { 0.15 }) {
            value = Reduction::Sum.over(std::mem::take(&mut axes), value);
        }
        let fits = |&tensor: &Id| self.case.tensors[tensor].dimensions == self.dimensions_of(&axes);
        let target = existing.filter(fits).unwrap_or_else(|| {
            let is_integer = declared.element == Element::I64 && self.element.kind() < ElementKind::Float;
            let element = if is_integer { Element::I64 } else { self.element };
            let format = self.format(axes.len(), element, 0.25);
            self.declare(Role::Result, element, self.dimensions_of(&axes), format)
        });
        self.push_whole(target, &axes, value);
        self.last_statement().update = (!self.within.is_empty() && self.chance(0.5)).then_some(Op::Add);
    }

    pub(super) fn push_whole(&mut self, target: Id, axes: &[Id], value: Expr) {
        self.push_plain(target, axes, value);
        self.last_statement().notation = Notation::WholeArray;
    }

    pub(super) fn is_inferred(&self, dimension: Id) -> bool {
        matches!(self.case.dimensions[dimension], Dimension::Inferred(_))
    }

    /// Adds a temporary that only the statement in the making reads.
    fn temporary(&mut self, element: Element, axes: &[Id], value: Expr) -> Id {
        let role = self.pick(&[Role::Let, Role::Inline, Role::Inline]);
        let tensor = self.declare(role, element, self.dimensions_of(axes), Format::dense(axes.len()));
        self.hidden.push(tensor);
        self.push_whole(tensor, axes, value);
        tensor
    }

    /// A new parameter, or a temporary that is computed from some.
    pub(super) fn whole_array(&mut self, dimensions: Vec<Id>) -> Id {
        if self.chance(0.7) {
            return self.parameter(self.element.kind(), dimensions);
        }
        let axes = Vec::from_iter(dimensions.into_iter().map(|dimension| self.index_over(dimension)));
        let value = self.array(self.element.kind(), &axes, 1);
        self.temporary(self.element, &axes, value)
    }

    /// A read of `tensor` at `axes`, which with this `probability` is the operand of an operation.
    fn mixed_with(&mut self, tensor: Id, axes: &[Id], probability: f64) -> Expr {
        let read = Expr::Read(tensor, plain(axes));
        let mut read = Some(if self.chance(0.12) { Op::Dense.of([read]) } else { read });
        if !self.chance(probability) {
            return read.take().expect("it was just made");
        }
        self.operation(self.element.kind(), &mut |generator, kind| {
            read.take().unwrap_or_else(|| {
                let first = if generator.chance(0.7) { 0 } else { generator.between(0, axes.len()) };
                generator.plain_read(kind, &axes[first..])
            })
        })
    }

    fn computed_from(&mut self, tensor: Id) -> Id {
        let axes = self.indices_of(tensor);
        let value = self.mixed_with(tensor, &axes, 1.0);
        self.temporary(self.element, &axes, value)
    }

    pub(super) fn define_call(&mut self, (function, operands, dimensions): Call) -> Id {
        let element = match function {
            Function::Nonzero | Function::Best { .. } | Function::TopK { gives_indices: true, .. } => Element::I64,
            _ => self.element,
        };
        let axes = Vec::from_iter(dimensions.into_iter().map(|dimension| self.index_over(dimension)));
        let is_named = matches!(function, Function::TopK { .. });
        let tensor = self.temporary(element, &axes, Expr::Call(function, operands));
        if is_named {
            self.case.tensors[tensor].role = Role::Let;
        }
        tensor
    }

    /// Returns a temporary that holds a random function of `operand`.
    fn call_on(&mut self, operand: Id) -> Id {
        let mut dimensions = self.case.tensors[operand].dimensions.clone();
        let rank = dimensions.len();
        let (any, vector, up_to_matrix) = (u32::from(rank > 0), u32::from(rank == 1), u32::from(matches!(rank, 1 | 2)));
        let solves = up_to_matrix * u32::from(self.element.kind() >= ElementKind::Float);
        let axis = self.between(0, rank.max(1) - 1);
        let some_axis = (rank > 0 && self.chance(0.75)).then_some(axis);
        let weights = [
            6 * any,
            4,
            3 * any,
            2,
            3 * any,
            3 * up_to_matrix,
            3 * any,
            4 * vector,
            3 * any,
            3 * any,
            3 * any,
            3 * any,
            6 * solves,
        ];
        let call = match self.weighted(&Vec::from_iter(weights.into_iter().zip(0..))) {
            0 => {
                let (selectors, dimensions) = self.selectors(&dimensions);
                (Function::Slice(selectors), vec![operand], dimensions)
            }
            1 => self.reshape(operand),
            2 => self.concat(operand, axis),
            3 => {
                let (count, axis) = (self.between(1, 3), self.between(0, rank));
                let others = Vec::from_iter((1..count).map(|_| self.beside(operand, dimensions.clone())));
                dimensions.insert(axis, self.add_dimension(Dimension::Literal(count)));
                (Function::Stack { axis }, [vec![operand], others].concat(), dimensions)
            }
            4 => self.kron(operand),
            5 => self.diagonal(operand),
            6 => {
                let mask = self.mask_over(dimensions[axis]);
                dimensions[axis] = self.add_dimension(Dimension::Inferred(1));
                (Function::Compress { axis }, vec![mask, operand], dimensions)
            }
            7 => (Function::Nonzero, vec![operand], vec![self.add_dimension(Dimension::Inferred(1))]),
            8 => self.assembly(operand),
            9 => {
                dimensions.remove(axis);
                let function = Function::Best { is_greatest: self.chance(0.5), axis: some_axis };
                (function, vec![operand], if some_axis.is_some() { dimensions } else { Vec::new() })
            }
            10 => {
                let count = self.between(0, self.case.size(dimensions[rank - 1]).min(5));
                let count = if self.chance(0.2) { dimensions[rank - 1] } else { self.dimension(count) };
                dimensions[rank - 1] = count;
                (Function::TopK { count, gives_indices: self.chance(0.5) }, vec![operand], dimensions)
            }
            11 => {
                let dimensions = if some_axis.is_some() { dimensions } else { vec![self.product(&dimensions)] };
                (Function::Cumsum { axis: some_axis }, vec![operand], dimensions)
            }
            _ => {
                let function =
                    Function::SolveTriangular { is_lower: self.chance(0.5), has_unit_diagonal: self.chance(0.3) };
                (function, vec![self.regular_matrix(dimensions[0]), operand], dimensions)
            }
        };
        self.define_call(call)
    }

    /// Another operand beside `operand`. It is often sparse or dense as that is, since the manual gives the pattern
    /// only then.
    fn beside(&mut self, operand: Id, dimensions: Vec<Id>) -> Id {
        let declared = self.case.tensors[operand].clone();
        match self.between(0, 4) {
            0 if declared.dimensions == dimensions => operand,
            1..=3 if !declared.role.is_temporary() => {
                self.declare(Role::Param, declared.element, dimensions, declared.format)
            }
            _ => self.whole_array(dimensions),
        }
    }

    fn concat(&mut self, operand: Id, axis: usize) -> Call {
        let (mut dimensions, mut operands) = (self.case.tensors[operand].dimensions.clone(), vec![operand]);
        for _ in 0..self.between(1, 2) {
            dimensions[axis] = self.pick(&self.shared_dimensions.clone());
            operands.push(self.beside(operand, dimensions.clone()));
        }
        operands.shuffle(&mut self.random);
        let parts = Vec::from_iter(operands.iter().map(|&operand| self.case.tensors[operand].dimensions[axis]));
        dimensions[axis] = self.combined(&parts, 0, parts.iter().map(|&part| self.case.size(part)).sum());
        (Function::Concat { axis }, operands, dimensions)
    }

    fn kron(&mut self, operand: Id) -> Call {
        let sizes = Vec::from_iter((0..self.between(1, 2)).map(|_| self.between(1, 3)));
        let dimensions = sizes.into_iter().map(|size| self.dimension(size)).collect();
        let mut operands = vec![operand, self.whole_array(dimensions)];
        operands.shuffle(&mut self.random);
        let [mut left, mut right] = [0, 1].map(|side| self.case.tensors[operands[side]].dimensions.clone());
        let mut dimensions = Vec::new();
        while !left.is_empty() || !right.is_empty() {
            dimensions.insert(0, self.product(&Vec::from_iter(left.pop().into_iter().chain(right.pop()))));
        }
        (Function::Kron, operands, dimensions)
    }

    fn diagonal(&mut self, operand: Id) -> Call {
        let (dimensions, offset) = (self.case.tensors[operand].dimensions.clone(), self.pick(&[0i64, 0, 1, -1, 2, -3]));
        let [down, across] = [-offset, offset].map(|shift| shift.max(0) as usize);
        let size = match self.case.shape(operand)[..] {
            [rows, columns] => rows.saturating_sub(down).min(columns.saturating_sub(across)),
            ref vector => vector[0] + down + across,
        };
        let is_kept = offset == 0 && dimensions.iter().all(|&dimension| dimension == dimensions[0]);
        let made = if is_kept { dimensions[0] } else { self.made_from(&dimensions, size) };
        (Function::Diag { offset }, vec![operand], vec![made; 3 - dimensions.len()])
    }

    fn mask_over(&mut self, dimension: Id) -> Id {
        let index = self.index_over(dimension);
        let read = self.plain_read(self.element.kind().min(ElementKind::Float), &[index]);
        match read {
            Expr::Read(tensor, _) if self.chance(0.5) => tensor,
            _ => self.temporary(Element::Bool, &[index], Op::Greater.of([read, Expr::Literal(1.0)])),
        }
    }

    fn assembly(&mut self, values: Id) -> Call {
        let (axes, rank) = (self.indices_of(values), self.weighted(&[(1, 1), (4, 2), (1, 3)]));
        let (result_axes, mut operands) = (self.indices_inside(&[], rank), vec![values]);
        for into in self.dimensions_of(&result_axes) {
            let listed = &axes[if self.chance(0.8) { 0 } else { axes.len() - 1 }..];
            if let Subscript::Gather { ids, .. } =
                self.gather(Vec::new(), self.dimensions_of(listed), into, GatherMode::Strict)
            {
                operands.push(ids);
            }
        }
        (Function::FromCoordinates(self.dimensions_of(&result_axes)), operands, self.dimensions_of(&result_axes))
    }

    /// A square matrix with no zero on its diagonal, or its transpose.
    fn regular_matrix(&mut self, dimension: Id) -> Id {
        let matrix = self.parameter(self.element.kind(), vec![dimension; 2]);
        let diagonal = (0..self.case.size(dimension)).map(|row| Entry {
            at: vec![row; 2],
            re: self.pick(&[1.0, 1.0, 2.0, 4.0, -1.0, 3.0]),
            im: 0.0,
        });
        let diagonal = Vec::from_iter(diagonal);
        let entries = &mut self.case.tensors[matrix].entries;
        entries.retain(|entry| entry.at[0] != entry.at[1]);
        entries.extend(diagonal);
        let [row, column] = [dimension; 2].map(|dimension| self.index_over(dimension));
        match self.chance(0.25) {
            true => self.temporary(self.element, &[row, column], Expr::Read(matrix, plain(&[column, row]))),
            false => matrix,
        }
    }
}
