//! Imports an MLIR function over tensors as a function of the `tensor` stage, so that sparsec can compile what other
//! MLIR front ends produce.
//!
//! The program `sparsec-mlir` parses the text. The importer then evaluates the function symbolically: each scalar SSA
//! value becomes an expression, and each `linalg.generic` becomes a statement.
//!
//! ```text
//! linalg.generic ins(%arg0, %arg1) outs(%zeros) {
//! ^bb0(%a: f64, %x: f64, %total: f64):
//!   %0 = arith.mulf %a, %x : f64              =>    result0[d0] = sum[d1](arg0[d0, d1] * arg1[d1])
//!   %1 = arith.addf %total, %0 : f64
//!   linalg.yield %1 : f64
//! }
//! ```
//!
//! A value that MLIR's sparsifier treats as missing is imported as absent, with a fill value of 0. No other value is
//! absent.

mod accumulate;
mod arithmetic;
mod generic;
mod identity;
mod semiring;
mod sizes;
mod subscripts;
mod tensors;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Diagnostic, Dim, Function, FunctionAttributes, MAX_RANK, MAX_SIZE, Number, Reason, Scalar, Span, TensorType,
};
use sparsec_mlir_messages::{
    LineColumn, ParsedAttribute, ParsedBasicBlock, ParsedFunction, ParsedOp, ParsedType, ParsedValue, Request,
};

use self::accumulate::{RunningTotal, TotalComparison};
use self::sizes::SizeNames;
use self::tensors::{ImportedContents, ImportedTensor};
use super::helper::send_request;
use super::original::{OriginalFunction, yielded};
use super::types::{ELEMENT, FORMAT, STATIC, element_named, encoding_of, parse_encoding, signless};
use crate::Error;
use crate::tensor::{
    Expr, IndexVar, Indexed, MAX_DEPTH, MAX_NODES, Program, Statement, Step, TensorVar, Term, live_steps,
};

/// The limit on a function's arguments and results together, and also on its statements.
const MAX_ITEMS: usize = 1024;

type ImportResult<T> = Result<T, Diagnostic>;

/// Parses a module, and returns its function called `name`. With no name, the module must have only one function, or
/// only one besides `main`.
pub fn parse(source: &str, name: Option<&str>) -> Result<ParsedFunction, Error> {
    let reply = send_request::<Vec<ParsedFunction>>(&Request::Parse(source.into()))?;
    let mut functions = reply.map_err(|error| Diagnostic::new(span(source, error.place), error.message))?;
    let names = Vec::from_iter(functions.iter().map(|function| name_of(&function.operation)));
    let error = |message: &str| Diagnostic::new(Span::default(), message);
    let chosen = match (name, &Vec::from_iter((0..names.len()).filter(|&position| names[position] != "main"))[..]) {
        _ if names.is_empty() => Err(error("the module holds no `func.func` with a body")),
        (Some(name), _) => (names.iter().position(|other| *other == name)).ok_or_else(|| {
            error(&format!("unknown function `{name}`")).suggest(name, "functions", names.iter().copied())
        }),
        (None, []) => Ok(0),
        (None, [only]) => Ok(*only),
        _ => Err(error("the module holds several functions").help(format!(
            "choose one of `{}` with `--kernel NAME`, `Options::kernel` or `kernel=`",
            names.join("`, `")
        ))),
    };
    Ok(functions.swap_remove(chosen?))
}

/// Imports the function that [`parse`] selects. Also returns its MLIR form, which `--target mlir` can run.
pub fn import(source: &str, name: Option<&str>) -> Result<(Function, OriginalFunction), Error> {
    let function = parse(source, name)?;
    // Import twice. The first pass discovers which sizes are equal, and which arguments are used as sizes. The second
    // pass can then give every size its final name from the start.
    let mut sizes = SizeNames::default();
    Importer::new(source, &mut sizes).import_function(&function.operation)?;
    let program = Importer::new(source, &mut sizes).import_function(&function.operation)?;
    let divergence = super::divergence::find(&function.operation);
    Ok((program.write(), OriginalFunction { divergence, ..OriginalFunction::of(&function, &sizes.arguments) }))
}

fn name_of(function: &ParsedOp) -> &str {
    function.attribute("sym_name").and_then(|name| name.as_text()).unwrap_or_default()
}

/// The span of the word that starts at `place` in `source`, or an empty span if there is none.
fn span(source: &str, place: Option<LineColumn>) -> Span {
    let found = || {
        let LineColumn(line, column) = place?;
        let start = source.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum::<usize>()
            + column.checked_sub(1)?;
        let word =
            source.get(start..)?.split(|character: char| character.is_whitespace() || character == '(').next()?;
        Some(Span::new(start, start + word.len()))
    };
    found().unwrap_or_default()
}

/// What an SSA value has been imported as.
#[derive(Clone)]
enum ImportedValue {
    Scalar(Expr),
    Tensor(ImportedTensor),
    /// The running total of a reduction.
    RunningTotal(RunningTotal),
    /// A comparison of a running total with a term.
    Comparison(TotalComparison),
}

struct Importer<'a> {
    source: &'a str,
    sizes: &'a mut SizeNames,
    /// The SSA values that have been imported so far, by id.
    values: FxHashMap<u64, ImportedValue>,
    /// The result's name for each value that the function returns, by id.
    returned: FxHashMap<u64, String>,
    /// The arguments of type `index` that are not yet known to be sizes: the scalar parameter that each became, and its
    /// position among the arguments.
    index_arguments: Vec<(TensorVar, usize)>,
    steps: Vec<Step>,
    /// The loops of the `linalg.generic` that is being imported. Empty outside one.
    loops: Vec<IndexVar>,
    /// The name of the operation that is being imported, for error messages.
    op_name: String,
    place: Option<LineColumn>,
}

impl<'a> Importer<'a> {
    fn new(source: &'a str, sizes: &'a mut SizeNames) -> Importer<'a> {
        let (values, returned, op_name) = Default::default();
        Importer {
            source,
            sizes,
            values,
            returned,
            index_arguments: Vec::new(),
            steps: Vec::new(),
            loops: Vec::new(),
            op_name,
            place: None,
        }
    }

    fn location(&self) -> Span {
        span(self.source, self.place)
    }

    /// Makes `op` the operation that errors point to.
    fn enter(&mut self, op: &ParsedOp) {
        (self.op_name, self.place) = (op.name.clone(), op.place.or(self.place));
    }

    fn invalid(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.location(), message)
    }

    /// An error for a valid operation that cannot be imported. `why` continues the sentence "`op` cannot be imported",
    /// so it is empty or starts with a space or a colon.
    fn refusal(&self, why: &str) -> Diagnostic {
        Diagnostic::unsupported(self.location(), format!("`{}` cannot be imported{why}", self.op_name))
    }

    fn import_function(mut self, function: &ParsedOp) -> ImportResult<Program> {
        self.enter(function);
        let (location, body) = (self.location(), &function.regions[0][0]);
        if body.arguments.len() + yielded(body).len() > MAX_ITEMS {
            return Err(Diagnostic::limit(
                self.location(),
                format!("the function has more than the limit of {MAX_ITEMS} arguments and results"),
            ));
        }
        let attributes_of =
            |key, position: usize| function.attribute(key).and_then(|list| list.as_list().get(position));
        let (mut params, mut statics) = (Vec::new(), Vec::new());
        for (position, argument) in body.arguments.iter().enumerate() {
            let attributes = attributes_of("arg_attrs", position);
            let Some(param) = self.import_argument(position, argument, attributes)? else { continue };
            statics.extend(attributes.and_then(|attributes| attributes.get(STATIC)).map(|_| params.len()));
            params.push(param);
        }
        for (position, value) in yielded(body).iter().enumerate().rev() {
            self.returned.insert(value.id, format!("result{position}"));
        }
        self.import_block(body)?;
        let result = |(position, value)| self.import_result(position, value, attributes_of("res_attrs", position));
        let results = yielded(body).iter().enumerate().map(result).collect::<ImportResult<Vec<_>>>()?;

        // A size argument that appears in no tensor's shape must be declared, so that the caller supplies it.
        let mut offsets =
            Vec::from_iter(self.sizes.arguments.iter().map(|position| Arc::from(format!("arg{position}"))));
        offsets.retain(|name| {
            params.iter().chain(&results).flat_map(|tensor| &tensor.ty.shape).all(|size| !size.names().contains(&name))
        });
        let attributes = FunctionAttributes { offsets, static_params: statics, ..FunctionAttributes::default() };
        let name = name_of(function).replace(|character: char| !character.is_alphanumeric(), "_");
        Ok(Program { name, params, steps: live_steps(self.steps, &results), results, attributes, location })
    }

    /// Imports an argument, and returns the parameter that it becomes. Returns `None` for an argument that is a size.
    fn import_argument(
        &mut self,
        position: usize,
        argument: &ParsedValue,
        attributes: Option<&ParsedAttribute>,
    ) -> ImportResult<Option<TensorVar>> {
        let name = format!("arg{position}");
        if self.sizes.arguments.contains(&position) {
            let size = Expr::Coordinate(Term::Size(self.sizes.resolve(&name)).into());
            self.values.insert(argument.id, ImportedValue::Scalar(size.cast(Scalar::I64)));
            return Ok(None);
        }
        let ty =
            self.tensor_type(&argument.ty, |importer, axis| Ok(importer.sizes.resolve(&format!("{name}_{axis}"))))?;
        let param = TensorVar::new(&name, self.restore_type(&ty, attributes)?);
        self.index_arguments.extend((argument.ty.text == "index").then(|| (param.clone(), position)));
        let tensor = ImportedTensor { ty, contents: ImportedContents::Stored(param.clone()) };
        let imported = if argument.ty.shape.is_some() {
            ImportedValue::Tensor(tensor)
        } else {
            ImportedValue::Scalar(tensor.read(Vec::new()))
        };
        self.values.insert(argument.id, imported);
        Ok(Some(param))
    }

    fn import_result(
        &mut self,
        position: usize,
        value: &ParsedValue,
        attributes: Option<&ParsedAttribute>,
    ) -> ImportResult<TensorVar> {
        let (name, tensor) = (format!("result{position}"), self.tensor(value)?);
        let ty = self.restore_type(&tensor.ty, attributes)?;
        match &tensor.contents {
            ImportedContents::Stored(stored) if *stored.name == name && *stored.ty == ty => Ok(stored.clone()),
            _ => self.copy(&name, &tensor, ty),
        }
    }

    /// Restores the element type and the format that `export` recorded in the `attributes` of an argument or a result.
    fn restore_type(&self, ty: &TensorType, attributes: Option<&ParsedAttribute>) -> ImportResult<TensorType> {
        let (mut ty, text_of) = (ty.clone(), |key| {
            attributes.and_then(|attributes| attributes.get(key)).map(|value| value.as_text().unwrap_or_default())
        });
        if let Some(name) = text_of(ELEMENT) {
            let element = Scalar::from_name(name).filter(|&element| signless(element) == ty.element);
            ty.element = element
                .ok_or_else(|| self.invalid(format!("`{ELEMENT} = \"{name}\"` does not fit `{}`", ty.element)))?;
        }
        if let Some(text) = text_of(FORMAT) {
            ty.encoding = parse_encoding(text, ty.rank()).map_err(|message| self.invalid(message))?;
        }
        Ok(ty)
    }

    fn element(&self, ty: &ParsedType) -> ImportResult<Scalar> {
        element_named(&ty.element).ok_or_else(|| {
            Diagnostic::unsupported(self.location(), format!("the type `{}` cannot be imported", ty.text))
                .help("use ranked tensors and scalars of `i1`, `i8` to `i64`, `index`, `f16`, `bf16`, `f32`, `f64` or `complex`")
        })
    }

    /// Imports a tensor type. `dynamic_size` supplies the size of each axis that MLIR writes as `?`.
    fn tensor_type(
        &mut self,
        ty: &ParsedType,
        mut dynamic_size: impl FnMut(&mut Self, usize) -> ImportResult<Dim>,
    ) -> ImportResult<TensorType> {
        let (element, sizes) = (self.element(ty)?, ty.shape.as_deref().unwrap_or_default());
        if sizes.len() > MAX_RANK || sizes.iter().flatten().any(|&size| size > MAX_SIZE) {
            return Err(Diagnostic::limit(
                self.location(),
                format!("`{}` is past the limit of {MAX_RANK} dimensions, each of at most 2^62", ty.text),
            ));
        }
        let encoding = encoding_of(ty).map_err(|message| Diagnostic::unsupported(self.location(), message))?;
        let shape = sizes
            .iter()
            .enumerate()
            .map(|(axis, size)| size.map_or_else(|| dynamic_size(self, axis), |size| Ok(Dim::Fixed(size))));
        Ok(TensorType { element, shape: shape.collect::<ImportResult<_>>()?, encoding })
    }

    /// Imports the operations of `block`. The caller reads the operands of its terminator.
    fn import_block(&mut self, block: &ParsedBasicBlock) -> ImportResult<()> {
        for (position, op) in block.operations.iter().enumerate() {
            self.enter(op);
            if position + 1 == block.operations.len() {
                return if op.name.ends_with(".yield") || op.name == "func.return" {
                    Ok(())
                } else {
                    Err(self.refusal(""))
                };
            }
            let imported = self.import_operation(op)?;
            self.values.extend(op.results.iter().map(|result| result.id).zip(imported));
        }
        Ok(())
    }

    fn import_operation(&mut self, op: &ParsedOp) -> ImportResult<Vec<ImportedValue>> {
        // Mode 0 is `to_nearest_even`, the only rounding that sparsec has.
        if op.attribute("roundingmode").is_some_and(|mode| mode.as_integer() != Some(0)) {
            return Err(self.refusal(" with a rounding mode other than `to_nearest_even`"));
        }
        let is_on_tensors = op.results.iter().any(|result| result.ty.shape.is_some());
        let imported = match &*op.name {
            "linalg.generic" => return self.import_generic(op),
            "bufferization.dealloc_tensor" => return Ok(Vec::new()),
            _ if is_on_tensors => ImportedValue::Tensor(self.import_tensor_op(op)?),
            "tensor.dim" => ImportedValue::Scalar(self.import_dim(op)?),
            "tensor.extract" => ImportedValue::Scalar(self.import_extract(op)?),
            "sparse_tensor.reduce" => self.import_reduce(op)?,
            "sparse_tensor.unary" | "sparse_tensor.binary" | "sparse_tensor.select" => {
                ImportedValue::Scalar(self.import_semiring(op)?)
            }
            _ if op.operands.iter().any(|operand| {
                matches!(
                    self.values.get(&operand.id),
                    Some(ImportedValue::RunningTotal(_) | ImportedValue::Comparison(_))
                )
            }) =>
            {
                self.import_accumulation(op)?
            }
            _ => ImportedValue::Scalar(self.import_arithmetic(op)?),
        };
        let ImportedValue::Scalar(value) = imported else { return Ok(vec![imported]) };
        // Expressions are trees, so an SSA value is copied into each of its uses, and a few lines could make one grow
        // exponentially. A large expression therefore goes into a temporary.
        let value = value.absent_only_as(Number::ZERO);
        let is_large = value.node_count() > MAX_NODES / 4 || value.depth() > MAX_DEPTH / 2;
        Ok(vec![ImportedValue::Scalar(if is_large { self.spill(value)? } else { value })])
    }

    fn scalar(&self, value: &ParsedValue) -> ImportResult<Expr> {
        match self.values.get(&value.id) {
            Some(ImportedValue::Scalar(expr)) => Ok(expr.clone()),
            Some(ImportedValue::RunningTotal(_) | ImportedValue::Comparison(_)) => Err(self.unknown_reduction()),
            _ => Err(self.refusal(&format!(" with an operand of type `{}`", value.ty.text))),
        }
    }

    fn push(&mut self, step: Step) -> ImportResult<()> {
        self.steps.push(step);
        match self.steps.len() > MAX_ITEMS {
            true => Err(Diagnostic::limit(
                self.location(),
                format!("the function has more than the limit of {MAX_ITEMS} statements"),
            )),
            false => Ok(()),
        }
    }

    /// Computes `expr` into a temporary, and returns a read of it.
    fn spill(&mut self, expr: Expr) -> ImportResult<Expr> {
        let indices = expr.indices();
        if indices.len() > MAX_RANK {
            return Err(self
                .refusal(&format!(": it needs a temporary of more than the limit of {MAX_RANK} dimensions"))
                .because(Reason::Limit));
        }
        let (statement, read) = Statement::temporary("t", indices, expr, self.location());
        self.push(Step::Compute(statement)).map(|()| read)
    }
}
