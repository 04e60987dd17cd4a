//! The operations that make whole tensors, other than `linalg.generic`.

use sparsec_dialects::{Dim, Number, Predicate, Scalar, TensorType};
use sparsec_mlir_messages as messages;
use sparsec_mlir_messages::{Attribute, Operation};

use super::arithmetic::converted;
use super::{Importer, Imports, Known};
use crate::tensor::*;

/// A constant becomes a choice among its elements, so it may have only this many.
const MAX_ELEMENTS: usize = 256;

#[derive(Clone)]
pub struct Held {
    /// The type that MLIR sees.
    pub ty: TensorType,
    pub contents: Contents,
}

#[derive(Clone)]
pub enum Contents {
    /// No values if it is dense, and no entries if it is sparse.
    Empty,
    /// One value in every element of a dense tensor.
    Uniform(Expr),
    /// The dense vector 0, 1, 2, ...
    Ramp,
    Stored(TensorVar),
}

/// A value that is absent everywhere.
pub fn missing(element: Scalar) -> Expr {
    Expr::apply(Operator::Without(Number::ZERO), [Expr::literal(Number::ZERO, element)])
}

impl Held {
    pub fn read(&self, subscripts: Vec<Subscript>) -> Expr {
        match &self.contents {
            Contents::Empty if self.ty.encoding.is_dense() => Expr::literal(Number::ZERO, self.ty.element),
            Contents::Empty => missing(self.ty.element),
            Contents::Uniform(value) => value.clone(),
            Contents::Ramp => Expr::Coordinate(subscripts[0].to_affine()).cast(Scalar::I64),
            Contents::Stored(tensor) => Expr::Read(Access { tensor: tensor.clone(), subscripts }).cast(self.ty.element),
        }
    }
}

impl Importer<'_> {
    /// A scalar counts as a tensor of rank 0.
    pub(super) fn held(&self, value: &messages::Value) -> Imports<Held> {
        if let Some(Known::Tensor(held)) = self.known.get(&value.id) {
            return Ok(held.clone());
        }
        let value = self.scalar(value)?;
        Ok(Held { ty: TensorType::dense(value.element(), Vec::new()), contents: Contents::Uniform(value.made_full()) })
    }

    /// The name of the tensor that `value` is.
    pub(super) fn name_for(&self, value: &messages::Value) -> String {
        self.returned.get(&value.id).cloned().unwrap_or_else(|| "t".into())
    }

    pub(super) fn compute(
        &mut self,
        name: &str,
        ty: TensorType,
        indices: Vec<IndexVar>,
        body: Expr,
    ) -> Imports<TensorVar> {
        let body = match body.fill() {
            Fill::Constant(_) if !ty.encoding.is_dense() => body.made_full(),
            _ if ty.encoding.is_dense() => body,
            _ => body.absent_only_as(Number::ZERO),
        };
        let result = TensorVar::new(name, ty);
        self.push(Step::Compute(Statement::new(result.clone(), indices, body, self.location()))).map(|()| result)
    }

    /// The entries of `held` in the type `ty`. A dense tensor's zeros are dropped.
    pub(super) fn copy(&mut self, name: &str, held: &Held, ty: TensorType) -> Imports<TensorVar> {
        let indices = Vec::from_iter(held.ty.shape.iter().map(IndexVar::over));
        let mut body = converted(held.read(indices.iter().cloned().map(Subscript::Index).collect()), ty.element);
        if held.ty.encoding.is_dense() && !ty.encoding.is_dense() {
            body = Expr::apply(Operator::Without(Number::ZERO), [body]);
        }
        self.compute(name, ty, indices, body)
    }

    pub(super) fn tensor_operation(&mut self, op: &Operation) -> Imports<Held> {
        let ([result], true) = (&op.results[..], self.loops.is_empty()) else { return Err(self.refusal("")) };
        let tensor = op.operands.first().filter(|own| own.ty.shape.is_some());
        match (&*op.name, tensor) {
            ("sparse_tensor.convert" | "tensor.cast" | "bufferization.alloc_tensor", Some(source)) => {
                self.convert(source, result)
            }
            ("tensor.empty" | "bufferization.alloc_tensor", None) => {
                Ok(Held { ty: self.sized(&result.ty, &op.operands)?, contents: Contents::Empty })
            }
            ("tensor.splat", _) => {
                let ty = self.sized(&result.ty, &op.operands[1..])?;
                self.listed(result, ty, vec![self.scalar(&op.operands[0])?])
            }
            ("tensor.from_elements", _) => {
                let ty = self.sized(&result.ty, &[])?;
                self.listed(result, ty, op.operands.iter().map(|own| self.scalar(own)).collect::<Imports<_>>()?)
            }
            ("arith.constant", _) => {
                let ty = self.sized(&result.ty, &[])?;
                let Some(Attribute::List(elements)) = op.attribute("value") else {
                    return Err(self.too_many_elements());
                };
                let values = elements.iter().map(|own| self.constant(own, ty.element)).collect::<Imports<_>>()?;
                self.listed(result, ty, values)
            }
            _ => Err(self.refusal("")),
        }
    }

    /// `ty`, with these `sizes` for its open axes.
    fn sized(&mut self, ty: &messages::Type, sizes: &[messages::Value]) -> Imports<TensorType> {
        let mut sizes = sizes.iter();
        self.tensor_type(ty, |importer, _| importer.size(sizes.next().expect("it is verified")))
    }

    fn convert(&mut self, source: &messages::Value, result: &messages::Value) -> Imports<Held> {
        let held = self.held(source)?;
        let mut ty = self.tensor_type(&result.ty, |_, axis| Ok(held.ty.shape[axis].clone()))?;
        ty.shape.iter().zip(&held.ty.shape).for_each(|(new, old)| self.sizes.equate(new, old));
        ty.shape.clone_from(&held.ty.shape);
        self.retyped(held, ty, result)
    }

    /// `held` as the value `result` of the type `ty`, copied only if its own type differs.
    fn retyped(&mut self, held: Held, ty: TensorType, result: &messages::Value) -> Imports<Held> {
        if ty == held.ty {
            return Ok(held);
        }
        Ok(Held { contents: Contents::Stored(self.copy(&self.name_for(result), &held, ty.clone())?), ty })
    }

    fn too_many_elements(&self) -> sparsec_dialects::Diagnostic {
        self.refusal(&format!(" unless it lists at most {MAX_ELEMENTS} elements, or one for all"))
            .help("pass the tensor as an argument")
    }

    /// A tensor with these `values` in row-major order, or with the only one everywhere.
    fn listed(&mut self, result: &messages::Value, ty: TensorType, mut values: Vec<Expr>) -> Imports<Held> {
        let dense = TensorType::dense(ty.element, ty.shape.clone());
        let contents = match values.len() {
            0 => Contents::Empty,
            1 => Contents::Uniform(values.remove(0)),
            2..=MAX_ELEMENTS => {
                let indices = Vec::from_iter(ty.shape.iter().map(IndexVar::over));
                let place = indices.iter().fold(Affine::default(), |outer, index| {
                    let Dim::Fixed(size) = index.size else { unreachable!("a list has a shape") };
                    Affine::from(index).plus(size as i64, &outer)
                });
                let body = chosen(&Expr::Coordinate(place).cast(Scalar::I64), 0, &values).cast(ty.element);
                Contents::Stored(self.compute("constant", dense.clone(), indices, body)?)
            }
            _ => return Err(self.too_many_elements()),
        };
        self.retyped(Held { ty: dense, contents }, ty, result)
    }
}

/// The one at `place` among `values`, which start at `first`.
fn chosen(place: &Expr, first: usize, values: &[Expr]) -> Expr {
    if let [only] = values {
        return only.clone().cast(only.element().widened());
    }
    let (low, high) = values.split_at(values.len() / 2);
    let middle = first + low.len();
    let is_low = Expr::apply(
        Operator::Compare(Predicate::Less),
        [place.clone(), Expr::literal(Number::integer(middle as i128), Scalar::I64)],
    );
    Expr::apply(Operator::WHERE, [is_low, chosen(place, first, low), chosen(place, middle, high)])
}
