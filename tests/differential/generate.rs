//! Random kernels and arguments. Values are small whole numbers and divisors are 0 or powers of two, so every order of
//! evaluation gives exactly the same finite results.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, Scalar};
use sparsec_runtime::{Buffer, Entries, Tensor};

use crate::model::{Case, Declared, Expr, Index, Role, Statement, Subscript};
use crate::reference::points;

const SIZES: [usize; 14] = [1, 2, 3, 3, 4, 5, 5, 7, 8, 9, 16, 19, 37, 70];
const DIMENSIONS: usize = 3;

/// The most points that the loops around one operation may have.
const MAX_POINTS: usize = 6000;

struct Generator {
    random: Xoshiro256PlusPlus,
    case: Case,
    next_index: usize,
    element: Scalar,
}

pub fn case(seed: u64) -> Case {
    let mut this = Generator {
        random: SeedableRng::seed_from_u64(seed),
        case: Case::default(),
        next_index: 0,
        element: Scalar::F32,
    };
    this.element = this.pick(&[Scalar::F32, Scalar::F64]);
    for _ in 0..DIMENSIONS {
        let (size, is_literal) = (if this.chance(0.02) { 0 } else { this.pick(&SIZES) }, this.chance(0.3));
        this.case.sizes.push(size);
        this.case.is_literal.push(is_literal);
    }
    let rank = this.pick(&[0, 1, 1, 2, 2, 2, 2, 3]);
    let mut indices = Vec::new();
    for _ in 0..rank {
        indices.extend(this.index(&indices));
    }
    let values: Vec<Expr> = (0..this.pick(&[1, 1, 1, 1, 2])).map(|_| this.expr(&indices, 3)).collect();
    let dimensions: Vec<usize> = indices.iter().map(|index| index % DIMENSIONS).collect();
    let (element, encoding) = (this.float(), this.encoding(&dimensions));
    let target = this.declare(Declared { role: Role::Result, element, dimensions, encoding });
    for (number, value) in values.into_iter().enumerate() {
        this.case.statements.push(Statement { target, indices: indices.clone(), adds: number > 0, value });
    }
    this.case
}

impl Generator {
    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).expect("there are choices")
    }

    fn float(&mut self) -> Scalar {
        if self.chance(0.05) { self.pick(&[Scalar::F32, Scalar::F64]) } else { self.element }
    }

    /// A fresh index, if there is room for one inside `outer`.
    fn index(&mut self, outer: &[Index]) -> Option<Index> {
        self.next_index += DIMENSIONS;
        let index = self.next_index + self.random.random_range(0..DIMENSIONS);
        (outer.iter().chain([&index]).map(|&index| self.case.size(index).max(1)).product::<usize>() <= MAX_POINTS)
            .then_some(index)
    }

    fn declare(&mut self, tensor: Declared) -> usize {
        self.case.tensors.push(tensor);
        self.case.tensors.len() - 1
    }

    fn encoding(&mut self, dimensions: &[usize]) -> Encoding {
        let rank = dimensions.len();
        let alike: Vec<Encoding> = self
            .case
            .tensors
            .iter()
            .filter(|other| other.role == Role::Param && other.dimensions == dimensions)
            .map(|other| other.encoding.clone())
            .collect();
        if !alike.is_empty() && self.chance(0.4) {
            return alike.choose(&mut self.random).expect("not empty").clone();
        }
        if rank == 0 || self.chance(0.4) {
            return Encoding::dense(rank);
        }
        let mut order: Vec<usize> = (0..rank).collect();
        if self.chance(0.5) {
            order.shuffle(&mut self.random);
        }
        let mut levels: Vec<Level> = Vec::new();
        for dimension in order {
            let mut kind = self.pick(&[LevelKind::Dense, LevelKind::Compressed, LevelKind::Compressed]);
            if let Some(parent) = levels.last_mut().filter(|parent| !parent.is_full())
                && self.random.random_bool(0.35)
            {
                (parent.unique, kind) = (false, LevelKind::Singleton);
            }
            levels.push(Level::new(dimension, kind));
        }
        let mut encoding = Encoding::new(levels).expect("the levels are valid");
        if !encoding.is_dense() && self.chance(0.2) {
            encoding.position_width = Some(self.pick(&[IndexWidth::U16, IndexWidth::U32, IndexWidth::U64]));
            encoding.coordinate_width = Some(self.pick(&[IndexWidth::U8, IndexWidth::U16, IndexWidth::U64]));
        }
        encoding
    }

    fn expr(&mut self, indices: &[Index], depth: usize) -> Expr {
        let inner = |this: &mut Self| Box::new(this.expr(indices, depth - 1));
        match if depth == 0 { 0 } else { self.random.random_range(0..20) } {
            0..=2 => self.leaf(indices, None, &[-2.0, -1.0, 0.0, 1.0, 1.0, 2.0, 3.0]),
            3..=6 => Expr::Binary('*', inner(self), inner(self)),
            7..=10 => Expr::Binary(self.pick(&['+', '+', '-']), inner(self), inner(self)),
            11 => Expr::Neg(inner(self)),
            12 if !self.case.sizes.contains(&0) => {
                Expr::Binary('/', inner(self), self.read(indices, None, &[-1.0, 0.0, 1.0, 2.0, 2.0]).into())
            }
            13 | 14 => self.temporary(indices, depth),
            _ => {
                let Some(index) = self.index(indices) else { return *inner(self) };
                let indices = [indices, &[index]].concat();
                let factor = self.read(&indices, Some(index), &[-1.0, 1.0, 2.0]);
                let other = if self.chance(0.5) {
                    self.read(&indices, Some(index), &[-1.0, 0.0, 1.0, 2.0])
                } else {
                    self.expr(&indices, depth - 1)
                };
                Expr::Sum(
                    index,
                    Expr::Binary(self.pick(&['*', '*', '*', '*', '+']), factor.into(), other.into()).into(),
                )
            }
        }
    }

    /// A `let` over some of `indices`, read once or twice.
    fn temporary(&mut self, indices: &[Index], depth: usize) -> Expr {
        let mut own: Vec<Index> = indices.iter().copied().filter(|_| self.random.random_bool(0.7)).take(3).collect();
        own.shuffle(&mut self.random);
        // This factor gives every index its size.
        let whole = self.operand(own.iter().copied().map(Subscript::Index).collect(), &[-1.0, 1.0, 2.0]);
        let value = Expr::Binary(self.pick(&['*', '+']), whole.into(), self.expr(&own, depth - 1).into());
        let dimensions = own.iter().map(|index| index % DIMENSIONS).collect();
        let target = self.declare(Declared {
            role: Role::Let,
            element: self.element,
            dimensions,
            encoding: Encoding::dense(own.len()),
        });
        let read = Expr::Read(target, own.iter().copied().map(Subscript::Index).collect());
        self.case.statements.push(Statement { target, indices: own, adds: false, value });
        if self.chance(0.4) { Expr::Binary(self.pick(&['+', '-']), read.clone().into(), read.into()) } else { read }
    }

    fn leaf(&mut self, indices: &[Index], required: Option<Index>, values: &[f64]) -> Expr {
        match self.random.random_range(0..25) {
            0 | 1 => Expr::Literal(self.pick(&[0.0, 0.5, 2.0])),
            2 if !indices.is_empty() => Expr::Coordinate(self.pick(indices)),
            _ => self.read(indices, required, values),
        }
    }

    fn read(&mut self, indices: &[Index], required: Option<Index>, values: &[f64]) -> Expr {
        let mut chosen: Vec<Index> = indices
            .iter()
            .rev()
            .copied()
            .filter(|&index| Some(index) == required || self.random.random_bool(0.7))
            .take(3)
            .collect();
        chosen.reverse();
        if self.chance(0.4) {
            chosen.shuffle(&mut self.random);
        }
        if matches!(chosen[..], [_] | [_, _]) && self.chance(0.04) && self.case.size(chosen[0]) < 20 {
            chosen.push(chosen[0]);
        }
        let subscripts = chosen.into_iter().map(|index| self.subscript(index)).collect();
        self.operand(subscripts, values)
    }

    /// `index`, or now and then a gather by it from a dimension of the same size.
    fn subscript(&mut self, index: Index) -> Subscript {
        if !self.chance(0.05) {
            return Subscript::Index(index);
        }
        let (size, element) = (self.case.size(index) as i64, self.pick(&[Scalar::I32, Scalar::I64]));
        let ids = Buffer::from_vec((0..size).map(|_| self.random.random_range(-size..size)).collect());
        let ids = Tensor::dense(&[size as usize], ids).and_then(|ids| ids.convert(element, &Encoding::dense(1)));
        self.case.arguments.push(ids.expect("the indices are small"));
        Subscript::Gather(
            self.declare(Declared {
                role: Role::Param,
                element,
                dimensions: vec![index % DIMENSIONS],
                encoding: Encoding::dense(1),
            }),
            index,
        )
    }

    /// A read of a parameter: a new one with these `values`, or one that is read elsewhere too.
    fn operand(&mut self, subscripts: Vec<Subscript>, values: &[f64]) -> Expr {
        let dimensions: Vec<usize> = subscripts
            .iter()
            .map(|(Subscript::Index(index) | Subscript::Gather(_, index))| index % DIMENSIONS)
            .collect();
        let known =
            self.case.tensors.iter().position(|other| {
                other.role == Role::Param && other.element.is_float() && other.dimensions == dimensions
            });
        if let Some(known) = known.filter(|_| values.contains(&3.0) && self.random.random_bool(0.25)) {
            return Expr::Read(known, subscripts);
        }
        let (element, encoding) = (self.float(), self.encoding(&dimensions));
        let density = if encoding.is_dense() { 1.0 } else { self.pick(&[0.0, 0.03, 0.2, 0.2, 0.5, 0.5, 1.0]) };
        let tensor = self.declare(Declared { role: Role::Param, element, dimensions, encoding: encoding.clone() });
        let (shape, has_infinities) = (self.case.shape(tensor), !self.case.sizes.contains(&0) && self.chance(0.05));
        let stored: Vec<Vec<usize>> = points(&shape).filter(|_| self.random.random_bool(density)).collect();
        let values: Vec<f64> = stored
            .iter()
            .map(|_| if has_infinities && self.chance(0.2) { f64::INFINITY } else { self.pick(values) })
            .collect();
        let coordinates =
            (0..shape.len()).map(|axis| stored.iter().map(|point| point[axis] as u64).collect()).collect();
        let argument = Entries { shape, coordinates, values: Buffer::from_vec(values) }
            .pack(&encoding)
            .and_then(|packed| packed.convert(element, &encoding));
        self.case.arguments.push(argument.expect("the entries fit"));
        Expr::Read(tensor, subscripts)
    }
}
