//! Imports the operations other than `linalg.generic` that make whole tensors: allocations, constants and conversions.
//!
//! Simple tensors, such as a splat, are kept symbolic and are never stored. A read of one becomes its value, so that a
//! reduction onto a tensor of zeros, for example, is imported as a plain sum.

use sparsec_dialects::{Dim, Number, Predicate, Reason, Scalar, TensorType};
use sparsec_mlir_messages::{ParsedAttribute, ParsedOp, ParsedType, ParsedValue};

use super::arithmetic::convert_element;
use super::{ImportResult, ImportedValue, Importer};
use crate::tensor::*;

/// The most elements that a constant tensor may list. The IR has no constant tensors, so one is imported as a tree of
/// `where`s with a leaf for each element.
const MAX_ELEMENTS: usize = 256;

/// An MLIR tensor value.
#[derive(Clone)]
pub struct ImportedTensor {
    /// The type in the MLIR text. A stored parameter's real type may differ, for example by being unsigned.
    pub ty: TensorType,
    pub contents: ImportedContents,
}

#[derive(Clone)]
pub enum ImportedContents {
    /// Freshly allocated: a dense tensor has undefined values, and a sparse tensor has no entries.
    Empty,
    /// A dense tensor with this value in every element.
    Uniform(Expr),
    /// The dense vector 0, 1, 2, ..., which `export` writes in place of `linalg.index`.
    Ramp,
    /// A parameter, or the result of a statement.
    Stored(TensorVar),
}

/// A value that is absent everywhere.
pub fn missing(element: Scalar) -> Expr {
    Expr::apply(Operator::Without(Number::ZERO), [Expr::literal(Number::ZERO, element)])
}

impl ImportedTensor {
    pub fn read(&self, subscripts: Vec<Subscript>) -> Expr {
        match &self.contents {
            ImportedContents::Empty if self.ty.encoding.is_dense() => Expr::literal(Number::ZERO, self.ty.element),
            ImportedContents::Empty => missing(self.ty.element),
            ImportedContents::Uniform(value) => value.clone(),
            ImportedContents::Ramp => Expr::Coordinate(subscripts[0].to_affine()).cast(Scalar::I64),
            ImportedContents::Stored(tensor) => {
                Expr::Read(Access { tensor: tensor.clone(), subscripts }).cast(self.ty.element)
            }
        }
    }
}

impl Importer<'_> {
    /// The imported tensor for `value`. A scalar is treated as a tensor of rank 0.
    pub(super) fn tensor(&self, value: &ParsedValue) -> ImportResult<ImportedTensor> {
        if let Some(ImportedValue::Tensor(tensor)) = self.values.get(&value.id) {
            return Ok(tensor.clone());
        }
        let value = self.scalar(value)?;
        Ok(ImportedTensor {
            ty: TensorType::dense(value.element(), Vec::new()),
            contents: ImportedContents::Uniform(value.into_full()),
        })
    }

    /// The name for the tensor that holds `value`: that of a result if the function returns it, and otherwise `t`.
    pub(super) fn name_for(&self, value: &ParsedValue) -> String {
        self.returned.get(&value.id).cloned().unwrap_or_else(|| "t".into())
    }

    /// Adds the statement `name[indices] = body`, and returns its result.
    pub(super) fn compute(
        &mut self,
        name: &str,
        ty: TensorType,
        indices: Vec<IndexVar>,
        body: Expr,
    ) -> ImportResult<TensorVar> {
        let body = match body.fill() {
            Fill::Constant(_) if !ty.encoding.is_dense() => body.into_full(),
            _ if ty.encoding.is_dense() => body,
            _ => body.absent_only_as(Number::ZERO),
        };
        let result = TensorVar::new(name, ty);
        self.push(Step::Compute(Statement::new(result.clone(), indices, body, self.location()))).map(|()| result)
    }

    /// Adds a statement that copies `tensor` to the type `ty`. Copying from dense to sparse drops the zeros.
    pub(super) fn copy(&mut self, name: &str, tensor: &ImportedTensor, ty: TensorType) -> ImportResult<TensorVar> {
        let indices = Vec::from_iter(tensor.ty.shape.iter().map(IndexVar::for_dimension));
        let mut body =
            convert_element(tensor.read(indices.iter().cloned().map(Subscript::Index).collect()), ty.element);
        if tensor.ty.encoding.is_dense() && !ty.encoding.is_dense() {
            body = Expr::apply(Operator::Without(Number::ZERO), [body]);
        }
        self.compute(name, ty, indices, body)
    }

    pub(super) fn import_tensor_op(&mut self, op: &ParsedOp) -> ImportResult<ImportedTensor> {
        let ([result], true) = (&op.results[..], self.loops.is_empty()) else { return Err(self.refusal("")) };
        let source = op.operands.first().filter(|operand| operand.ty.shape.is_some());
        match (&*op.name, source) {
            ("sparse_tensor.convert" | "tensor.cast" | "bufferization.alloc_tensor", Some(source)) => {
                self.convert(source, result)
            }
            ("tensor.empty" | "bufferization.alloc_tensor", None) => Ok(ImportedTensor {
                ty: self.type_with_sizes(&result.ty, &op.operands)?,
                contents: ImportedContents::Empty,
            }),
            ("tensor.splat", _) => {
                let ty = self.type_with_sizes(&result.ty, &op.operands[1..])?;
                self.tensor_from_elements(result, ty, vec![self.scalar(&op.operands[0])?])
            }
            ("tensor.from_elements", _) => {
                let ty = self.type_with_sizes(&result.ty, &[])?;
                self.tensor_from_elements(
                    result,
                    ty,
                    op.operands.iter().map(|operand| self.scalar(operand)).collect::<ImportResult<_>>()?,
                )
            }
            ("arith.constant", _) => {
                let ty = self.type_with_sizes(&result.ty, &[])?;
                let Some(ParsedAttribute::List(elements)) = op.attribute("value") else {
                    return Err(self.too_many_elements());
                };
                let values =
                    elements.iter().map(|element| self.constant(element, ty.element)).collect::<ImportResult<_>>()?;
                self.tensor_from_elements(result, ty, values)
            }
            _ => Err(self.refusal("")),
        }
    }

    /// Imports the type `ty`, taking the sizes of its dynamic axes from the values `sizes`, in order.
    fn type_with_sizes(&mut self, ty: &ParsedType, sizes: &[ParsedValue]) -> ImportResult<TensorType> {
        let mut sizes = sizes.iter();
        self.tensor_type(ty, |importer, _| importer.size(sizes.next().expect("it is verified")))
    }

    fn convert(&mut self, source: &ParsedValue, result: &ParsedValue) -> ImportResult<ImportedTensor> {
        let tensor = self.tensor(source)?;
        let mut ty = self.tensor_type(&result.ty, |_, axis| Ok(tensor.ty.shape[axis].clone()))?;
        ty.shape
            .iter()
            .zip(&tensor.ty.shape)
            .for_each(|(result_size, source_size)| self.sizes.equate(result_size, source_size));
        ty.shape.clone_from(&tensor.ty.shape);
        self.convert_if_needed(tensor, ty, result)
    }

    /// Gives `tensor` the type `ty`, as the MLIR value `result`. It is copied only if its type differs.
    fn convert_if_needed(
        &mut self,
        tensor: ImportedTensor,
        ty: TensorType,
        result: &ParsedValue,
    ) -> ImportResult<ImportedTensor> {
        if ty == tensor.ty {
            return Ok(tensor);
        }
        Ok(ImportedTensor {
            contents: ImportedContents::Stored(self.copy(&self.name_for(result), &tensor, ty.clone())?),
            ty,
        })
    }

    fn too_many_elements(&self) -> sparsec_dialects::Diagnostic {
        self.refusal(&format!(" unless it lists at most {MAX_ELEMENTS} elements, or one for all"))
            .because(Reason::Limit)
            .help("pass the tensor as an argument")
    }

    /// A tensor that holds `values` in row-major order. A single value fills the whole tensor.
    fn tensor_from_elements(
        &mut self,
        result: &ParsedValue,
        ty: TensorType,
        mut values: Vec<Expr>,
    ) -> ImportResult<ImportedTensor> {
        let dense = TensorType::dense(ty.element, ty.shape.clone());
        let contents = match values.len() {
            0 => ImportedContents::Empty,
            1 => ImportedContents::Uniform(values.remove(0)),
            2..=MAX_ELEMENTS => {
                let indices = Vec::from_iter(ty.shape.iter().map(IndexVar::for_dimension));
                let offset = indices.iter().fold(Affine::default(), |outer, index| {
                    let Dim::Fixed(size) = index.size else { unreachable!("a list has a shape") };
                    Affine::from(index).plus(size as i64, &outer)
                });
                let body = select_element(&Expr::Coordinate(offset).cast(Scalar::I64), 0, &values).cast(ty.element);
                ImportedContents::Stored(self.compute("constant", dense.clone(), indices, body)?)
            }
            _ => return Err(self.too_many_elements()),
        };
        self.convert_if_needed(ImportedTensor { ty: dense, contents }, ty, result)
    }
}

/// An expression for `values[offset - first]`, as a balanced tree of `where`s.
fn select_element(offset: &Expr, first: usize, values: &[Expr]) -> Expr {
    if let [only] = values {
        return only.clone().cast(only.element().widened());
    }
    let (first_half, second_half) = values.split_at(values.len() / 2);
    let middle = first + first_half.len();
    let is_in_first_half = Expr::apply(
        Operator::Compare(Predicate::Less),
        [offset.clone(), Expr::literal(Number::integer(middle as i128), Scalar::I64)],
    );
    Expr::apply(
        Operator::WHERE,
        [is_in_first_half, select_element(offset, first, first_half), select_element(offset, middle, second_half)],
    )
}
