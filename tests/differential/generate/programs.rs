//! Random programs as a trace of Python code has them: many small `let`s over one matrix shape, which share values and
//! masks.
//!
//! These are what the whole-program transforms rewrite. Other styles seldom read a `let` twice.

use super::Generator;
use crate::model::{Expr, Format, GatherMode, Id, Op, Reduction, Role, Subscript, plain};

/// What the next statement may read, each at the program's `row` and `column` indices.
struct Values {
    row: Id,
    column: Id,
    masks: Vec<Expr>,
    matrices: Vec<Expr>,
}

impl Generator {
    pub(super) fn program(&mut self) {
        let axes = self.indices_inside(&[], 2);
        let masks = Vec::from_iter((0..self.between(1, 2)).map(|_| self.sparse_read(&axes)));
        let mut values = Values { row: axes[0], column: axes[1], matrices: masks.clone(), masks };
        for _ in 0..self.between(2, 7) {
            let value = self.matrix_value(&values);
            values.matrices.push(self.define(&axes, value));
        }
        for _ in 0..self.between(1, 3) {
            let (axes, mut value) = match self.between(0, 7) {
                0 => self.chain(&values),
                1 => self.heads(&values),
                _ => self.consumer(&values),
            };
            if self.chance(0.1) {
                value = Op::Sub.of([Op::Abs.of([value.clone()]), value]);
            }
            let target = self.output(Role::Result, &axes);
            self.push_plain(target, &axes, value);
        }
    }

    fn define(&mut self, axes: &[Id], value: Expr) -> Expr {
        let target = self.declare(Role::Let, self.element, self.dimensions_of(axes), Format::dense(axes.len()));
        self.push_plain(target, axes, value);
        Expr::Read(target, plain(axes))
    }

    fn sparse_read(&mut self, axes: &[Id]) -> Expr {
        let format = self.format(axes.len(), self.element, 0.0);
        Expr::Read(self.declare(Role::Param, self.element, self.dimensions_of(axes), format), plain(axes))
    }

    fn dense_read(&mut self, axes: &[Id]) -> Expr {
        Expr::Read(
            self.declare(Role::Param, self.element, self.dimensions_of(axes), Format::dense(axes.len())),
            plain(axes),
        )
    }

    /// One of the matrices so far, most likely the newest.
    fn known_matrix(&mut self, values: &Values) -> Expr {
        let last = values.matrices.len() - 1;
        values.matrices[if self.chance(0.55) { last } else { self.between(0, last) }].clone()
    }

    fn mask(&mut self, values: &Values) -> Expr {
        values.masks[if self.chance(0.8) { 0 } else { values.masks.len() - 1 }].clone()
    }

    /// A scalar, a row or a column, which is an argument or a reduction of a matrix.
    fn broadcast_value(&mut self, values: &Values) -> Expr {
        let (kept, reduced) = self.pick(&[(values.row, values.column), (values.column, values.row)]);
        match self.between(0, 5) {
            0 => Expr::Literal(self.pick(&[1.0, 2.0])),
            1 | 2 => self.dense_read(&[]),
            3 => self.plain_read(self.element.kind(), &[kept]),
            _ => {
                let reduction = self.weighted(&[(4, Reduction::Sum), (1, Reduction::Max)]);
                let total = reduction.over([reduced], self.known_matrix(values));
                let total = self.define(&[kept], total);
                self.sometimes_dense(total)
            }
        }
    }

    /// A trace reads a reduction so where its library holds it densely.
    fn sometimes_dense(&mut self, value: Expr) -> Expr {
        if self.chance(0.5) { Op::Dense.of([value]) } else { value }
    }

    /// A result of a few products with one matrix, each of which takes the last one's vector or block of vectors.
    fn chain(&mut self, values: &Values) -> (Vec<Id>, Expr) {
        let (matrix, mut kept, mut reduced) = (self.mask(values), values.row, values.column);
        let width = Vec::from_iter(self.chance(0.5).then(|| self.index_inside(&[kept, reduced])));
        let mut vectors = self.dense_read(&[&[reduced], &width[..]].concat());
        for _ in 0..self.between(1, 6) {
            let product = Reduction::Sum.over([reduced], Op::Mul.of([matrix.clone(), vectors]));
            let product = self.define(&[&[kept], &width[..]].concat(), product);
            (vectors, kept, reduced) = (self.sometimes_dense(product), reduced, kept);
        }
        let weights = self.dense_read(&[&[reduced], &width[..]].concat());
        let (axes, summed) = if width.is_empty() { (vec![], reduced) } else { (vec![reduced], width[0]) };
        (axes, Reduction::Sum.over([summed], Op::Mul.of([vectors, weights])))
    }

    /// A result of several heads, each of which has its own value at every entry of one mask.
    fn heads(&mut self, values: &Values) -> (Vec<Id>, Expr) {
        let (&Values { row, column, .. }, head) = (values, self.index_inside(&[values.row, values.column]));
        let scores = Op::Tanh.of([Op::Add.of([self.dense_read(&[head, row]), self.dense_read(&[column, head])])]);
        let scores = self.masked(scores, values);
        let scores = self.define(&[head, row, column], scores);
        let totals = self.define(&[row, head], Reduction::Sum.over([column], scores.clone()));
        let scaled = Op::Mul.of([scores, self.sometimes_dense(totals)]);
        match self.between(0, 2) {
            0 => (vec![row, column], Reduction::Sum.over([head], scaled)),
            1 => (vec![row, column, head], scaled),
            _ => (vec![head, row], Reduction::Sum.over([column], scaled)),
        }
    }

    fn low_rank_product(&mut self, values: &Values) -> Expr {
        let rank = self.index_inside(&[values.row, values.column]);
        let factors = [self.dense_read(&[values.row, rank]), self.dense_read(&[values.column, rank])];
        Reduction::Sum.over([rank], Op::Mul.of(factors))
    }

    fn matrix_value(&mut self, values: &Values) -> Expr {
        let (matrix, op) =
            (self.known_matrix(values), self.weighted(&[(3, Op::Add), (4, Op::Sub), (4, Op::Mul), (1, Op::Max)]));
        match self.between(0, 10) {
            0 | 1 => self.low_rank_product(values),
            2 | 3 => op.of([matrix, self.known_matrix(values)]),
            4 | 5 => op.of([matrix, self.broadcast_value(values)]),
            6 => self.masked(matrix, values),
            7 => self.pick(&[Op::Div, Op::Min]).of([matrix, self.broadcast_value(values)]),
            8 => Op::Cast(self.element).of([Op::Greater.of([matrix, self.dense_read(&[])])]),
            9 => Op::Pow.of([matrix, Expr::Literal(self.pick(&[2.0, 3.0]))]),
            _ => self.pick(&[Op::Neg, Op::Abs, Op::Tanh]).of([matrix]),
        }
    }

    fn masked(&mut self, matrix: Expr, values: &Values) -> Expr {
        match (self.mask(values), self.between(0, 4)) {
            (mask, 0 | 1) => Op::Mul.of([mask, matrix]),
            (mask, 2 | 3) => Op::Where.of([Op::Stored.of([mask]), matrix, Expr::Literal(0.0)]),
            (mask, _) => Op::Where.of([Op::Stored.of([mask]), matrix, self.broadcast_value(values)]),
        }
    }

    /// The indices and the value of a result.
    fn consumer(&mut self, values: &Values) -> (Vec<Id>, Expr) {
        let (&Values { row, column, .. }, mut matrix) = (values, self.known_matrix(values));
        if self.chance(0.4) {
            matrix = self.masked(matrix, values);
        }
        let (kept, reduced) = self.pick(&[(row, column), (column, row)]);
        let reduction = self.weighted(&[(5, Reduction::Sum), (1, Reduction::Max), (1, Reduction::Min)]);
        let other = self.index_inside(&[row, column]);
        match self.between(0, 7) {
            0 | 1 => (vec![row, column], matrix),
            2 => (vec![kept], reduction.over([reduced], matrix)),
            3 => (Vec::new(), reduction.over([row, column], matrix)),
            4 => (vec![kept], Reduction::Sum.over([reduced], Op::Mul.of([matrix, self.known_matrix(values)]))),
            5 if let Expr::Read(tensor, _) = self.known_matrix(values) => {
                let columns = self.gather(
                    plain(&[other]),
                    self.dimensions_of(&[other]),
                    self.case.indices[column],
                    GatherMode::Strict,
                );
                (vec![row, other], Expr::Read(tensor, vec![Subscript::Index(row), columns]))
            }
            _ => {
                let factor = self.plain_read(self.element.kind(), &[reduced, other]);
                (vec![kept, other], Reduction::Sum.over([reduced], Op::Mul.of([matrix, factor])))
            }
        }
    }
}
