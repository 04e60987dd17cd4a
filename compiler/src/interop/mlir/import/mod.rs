//! From an MLIR function over tensors to a function of the `tensor` stage.
//!
//! Each `linalg.generic` becomes a statement. A value that MLIR's sparsifier takes to be missing is an absent zero here,
//! and no other value is absent.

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
    Diagnostic, Dim, Encoding, Function, FunctionAttributes, MAX_RANK, MAX_SIZE, Number, Scalar, Span, TensorType,
    parse_format,
};
use sparsec_mlir_messages as messages;
use sparsec_mlir_messages::{Block, Operation, Place, Request};

use self::accumulate::{Comparison, Partial};
use self::sizes::Sizes;
use self::tensors::{Contents, Held};
use super::helper::ask;
use super::original::{Original, yielded};
use super::types::{ELEMENT, FORMAT, STATIC, element_named, signless};
use crate::Error;
use crate::tensor::{Expr, IndexVar, Indexed, MAX_DEPTH, MAX_NODES, Program, Statement, Step, TensorVar, Term, needed};

/// The most arguments and results, together, and the most statements, of one function.
const MAX_ITEMS: usize = 1024;

type Imports<T> = Result<T, Diagnostic>;

/// The function called `name`, or else the only one, or the only one but `main`.
pub fn parse(source: &str, name: Option<&str>) -> Result<messages::Function, Error> {
    let reply = ask::<Vec<messages::Function>>(&Request::Parse(source.into()))?;
    let mut functions = reply.map_err(|fault| Diagnostic::new(span(source, fault.place), fault.message))?;
    let names = Vec::from_iter(functions.iter().map(|own| name_of(&own.operation)));
    let fault = |message: &str| Diagnostic::new(Span::default(), message);
    let chosen = match (name, &Vec::from_iter((0..names.len()).filter(|&at| names[at] != "main"))[..]) {
        _ if names.is_empty() => Err(fault("the module holds no `func.func` with a body")),
        (Some(name), _) => (names.iter().position(|own| *own == name)).ok_or_else(|| {
            fault(&format!("unknown function `{name}`")).suggest(name, "functions", names.iter().copied())
        }),
        (None, []) => Ok(0),
        (None, [only]) => Ok(*only),
        _ => Err(fault("the module holds several functions").help(format!(
            "choose one of `{}` with `--kernel NAME`, `Options::kernel` or `kernel=`",
            names.join("`, `")
        ))),
    };
    Ok(functions.swap_remove(chosen?))
}

pub fn import(source: &str, name: Option<&str>) -> Result<(Function, Original), Error> {
    let function = parse(source, name)?;
    // The first reading finds which sizes are equal, and which arguments are sizes. The second has their final names.
    let mut sizes = Sizes::default();
    Importer::new(source, &mut sizes).function(&function.operation)?;
    let program = Importer::new(source, &mut sizes).function(&function.operation)?;
    let divergence = super::divergence::find(&function.operation);
    Ok((program.write(), Original { divergence, ..Original::of(&function, &sizes.arguments) }))
}

fn name_of(function: &Operation) -> &str {
    function.attribute("sym_name").and_then(|name| name.as_text()).unwrap_or_default()
}

/// The word at `place`.
fn span(source: &str, place: Option<Place>) -> Span {
    let found = || {
        let Place(line, column) = place?;
        let start = source.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum::<usize>()
            + column.checked_sub(1)?;
        let word = source.get(start..)?.split(|own: char| own.is_whitespace() || own == '(').next()?;
        Some(Span::new(start, start + word.len()))
    };
    found().unwrap_or_default()
}

fn format_in(text: &str, rank: usize) -> Result<Encoding, String> {
    let format = parse_format(text, Span::new(0, text.len())).map_err(|fault| fault.message);
    let encoding = format.and_then(|format| format.encoding(rank));
    let encoding = encoding
        .and_then(|own| if own.fill == Number::ZERO { Ok(own) } else { Err("its `implicitVal` is not 0".into()) });
    encoding.map_err(|cause| format!("the encoding `{text}` cannot be imported: {cause}"))
}

pub fn encoding_of(ty: &messages::Type) -> Result<Encoding, String> {
    let rank = ty.shape.as_ref().map_or(0, Vec::len);
    ty.encoding.as_ref().map_or(Ok(Encoding::dense(rank)), |text| format_in(text, rank))
}

/// What an SSA value stands for.
#[derive(Clone)]
enum Known {
    Scalar(Expr),
    Tensor(Held),
    Partial(Partial),
    Comparison(Comparison),
}

struct Importer<'a> {
    source: &'a str,
    sizes: &'a mut Sizes,
    known: FxHashMap<u64, Known>,
    /// The name of each value that the function returns.
    returned: FxHashMap<u64, String>,
    /// Each argument of type `index` that is still taken for a number, with its own number.
    indices: Vec<(TensorVar, usize)>,
    steps: Vec<Step>,
    /// The loops of the `linalg.generic` that is being read.
    loops: Vec<IndexVar>,
    /// The operation that is being read.
    name: String,
    place: Option<Place>,
}

impl<'a> Importer<'a> {
    fn new(source: &'a str, sizes: &'a mut Sizes) -> Importer<'a> {
        let (known, returned, name) = Default::default();
        Importer {
            source,
            sizes,
            known,
            returned,
            indices: Vec::new(),
            steps: Vec::new(),
            loops: Vec::new(),
            name,
            place: None,
        }
    }

    fn location(&self) -> Span {
        span(self.source, self.place)
    }

    fn enter(&mut self, op: &Operation) {
        (self.name, self.place) = (op.name.clone(), op.place.or(self.place));
    }

    fn fault(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.location(), message)
    }

    /// `why` follows the name of the operation.
    fn refusal(&self, why: &str) -> Diagnostic {
        self.fault(format!("`{}` cannot be imported{why}", self.name))
    }

    fn function(mut self, function: &Operation) -> Imports<Program> {
        self.enter(function);
        let (location, body) = (self.location(), &function.regions[0][0]);
        if body.arguments.len() + yielded(body).len() > MAX_ITEMS {
            return Err(
                self.fault(format!("the function has more than the limit of {MAX_ITEMS} arguments and results"))
            );
        }
        let marks = |key, number: usize| function.attribute(key).and_then(|all| all.as_list().get(number));
        let (mut params, mut statics) = (Vec::new(), Vec::new());
        for (number, argument) in body.arguments.iter().enumerate() {
            let marks = marks("arg_attrs", number);
            let Some(param) = self.argument(number, argument, marks)? else { continue };
            statics.extend(marks.and_then(|own| own.get(STATIC)).map(|_| params.len()));
            params.push(param);
        }
        for (number, value) in yielded(body).iter().enumerate().rev() {
            self.returned.insert(value.id, format!("result{number}"));
        }
        self.block(body)?;
        let result = |(number, value)| self.result(number, value, marks("res_attrs", number));
        let results = yielded(body).iter().enumerate().map(result).collect::<Imports<Vec<_>>>()?;

        let mut offsets = Vec::from_iter(self.sizes.arguments.iter().map(|number| Arc::from(format!("arg{number}"))));
        offsets.retain(|name| {
            params.iter().chain(&results).flat_map(|own| &own.ty.shape).all(|size| !size.names().contains(&name))
        });
        let attributes = FunctionAttributes { offsets, static_params: statics, ..FunctionAttributes::default() };
        let name = name_of(function).replace(|own: char| !own.is_alphanumeric(), "_");
        Ok(Program { name, params, steps: needed(self.steps, &results), results, attributes, location })
    }

    /// The parameter for an argument, unless that is a size.
    fn argument(
        &mut self,
        number: usize,
        argument: &messages::Value,
        marks: Option<&messages::Attribute>,
    ) -> Imports<Option<TensorVar>> {
        let name = format!("arg{number}");
        if self.sizes.arguments.contains(&number) {
            let size = Expr::Coordinate(Term::Size(self.sizes.resolve(&name)).into());
            self.known.insert(argument.id, Known::Scalar(size.cast(Scalar::I64)));
            return Ok(None);
        }
        let ty =
            self.tensor_type(&argument.ty, |importer, axis| Ok(importer.sizes.resolve(&format!("{name}_{axis}"))))?;
        let param = TensorVar::new(&name, self.marked(&ty, marks)?);
        self.indices.extend((argument.ty.text == "index").then(|| (param.clone(), number)));
        let held = Held { ty, contents: Contents::Stored(param.clone()) };
        let known =
            if argument.ty.shape.is_some() { Known::Tensor(held) } else { Known::Scalar(held.read(Vec::new())) };
        self.known.insert(argument.id, known);
        Ok(Some(param))
    }

    fn result(
        &mut self,
        number: usize,
        value: &messages::Value,
        marks: Option<&messages::Attribute>,
    ) -> Imports<TensorVar> {
        let (name, held) = (format!("result{number}"), self.held(value)?);
        let ty = self.marked(&held.ty, marks)?;
        match &held.contents {
            Contents::Stored(tensor) if *tensor.name == name && *tensor.ty == ty => Ok(tensor.clone()),
            _ => self.copy(&name, &held, ty),
        }
    }

    /// The type that `ty` stands in for.
    fn marked(&self, ty: &TensorType, marks: Option<&messages::Attribute>) -> Imports<TensorType> {
        let (mut ty, mark) =
            (ty.clone(), |key| marks.and_then(|own| own.get(key)).map(|own| own.as_text().unwrap_or_default()));
        if let Some(name) = mark(ELEMENT) {
            let element = Scalar::from_name(name).filter(|&own| signless(own) == ty.element);
            ty.element =
                element.ok_or_else(|| self.fault(format!("`{ELEMENT} = \"{name}\"` does not fit `{}`", ty.element)))?;
        }
        if let Some(text) = mark(FORMAT) {
            ty.encoding = format_in(text, ty.rank()).map_err(|message| self.fault(message))?;
        }
        Ok(ty)
    }

    fn element(&self, ty: &messages::Type) -> Imports<Scalar> {
        element_named(&ty.element).ok_or_else(|| {
            self.fault(format!("the type `{}` cannot be imported", ty.text))
                .help("use ranked tensors and scalars of `i1`, `i8` to `i64`, `index`, `f16`, `bf16`, `f32`, `f64` or `complex`")
        })
    }

    /// `open` gives the size of each axis that has none.
    fn tensor_type(
        &mut self,
        ty: &messages::Type,
        mut open: impl FnMut(&mut Self, usize) -> Imports<Dim>,
    ) -> Imports<TensorType> {
        let (element, sizes) = (self.element(ty)?, ty.shape.as_deref().unwrap_or_default());
        if sizes.len() > MAX_RANK || sizes.iter().flatten().any(|&size| size > MAX_SIZE) {
            return Err(
                self.fault(format!("`{}` is past the limit of {MAX_RANK} dimensions, each of at most 2^62", ty.text))
            );
        }
        let encoding = encoding_of(ty).map_err(|message| self.fault(message))?;
        let shape = sizes
            .iter()
            .enumerate()
            .map(|(axis, size)| size.map_or_else(|| open(self, axis), |size| Ok(Dim::Fixed(size))));
        Ok(TensorType { element, shape: shape.collect::<Imports<_>>()?, encoding })
    }

    /// Reads all but the last operation, which gives the block's values.
    fn block(&mut self, block: &Block) -> Imports<()> {
        for (number, op) in block.operations.iter().enumerate() {
            self.enter(op);
            if number + 1 == block.operations.len() {
                return if op.name.ends_with(".yield") || op.name == "func.return" {
                    Ok(())
                } else {
                    Err(self.refusal(""))
                };
            }
            let made = self.operation(op)?;
            self.known.extend(op.results.iter().map(|result| result.id).zip(made));
        }
        Ok(())
    }

    fn operation(&mut self, op: &Operation) -> Imports<Vec<Known>> {
        // Mode 0 rounds to the nearest, as all else does.
        if op.attribute("roundingmode").is_some_and(|mode| mode.as_integer() != Some(0)) {
            return Err(self.refusal(" with a rounding mode other than `to_nearest_even`"));
        }
        let is_on_tensors = op.results.iter().any(|own| own.ty.shape.is_some());
        let made = match &*op.name {
            "linalg.generic" => return self.generic(op),
            "bufferization.dealloc_tensor" => return Ok(Vec::new()),
            _ if is_on_tensors => Known::Tensor(self.tensor_operation(op)?),
            "tensor.dim" => Known::Scalar(self.dimension(op)?),
            "tensor.extract" => Known::Scalar(self.extract(op)?),
            "sparse_tensor.reduce" => self.reduce(op)?,
            "sparse_tensor.unary" | "sparse_tensor.binary" | "sparse_tensor.select" => {
                Known::Scalar(self.semiring(op)?)
            }
            _ if op
                .operands
                .iter()
                .any(|own| matches!(self.known.get(&own.id), Some(Known::Partial(_) | Known::Comparison(_)))) =>
            {
                self.accumulate(op)?
            }
            _ => Known::Scalar(self.arithmetic(op)?),
        };
        let Known::Scalar(value) = made else { return Ok(vec![made]) };
        // A value counts once for each use, so a few lines could double an expression without end.
        let value = value.absent_only_as(Number::ZERO);
        let is_large = value.nodes() > MAX_NODES / 4 || value.depth() > MAX_DEPTH / 2;
        Ok(vec![Known::Scalar(if is_large { self.spill(value)? } else { value })])
    }

    fn scalar(&self, value: &messages::Value) -> Imports<Expr> {
        match self.known.get(&value.id) {
            Some(Known::Scalar(expr)) => Ok(expr.clone()),
            Some(Known::Partial(_) | Known::Comparison(_)) => Err(self.unknown_reduction()),
            _ => Err(self.refusal(&format!(" with an operand of type `{}`", value.ty.text))),
        }
    }

    fn push(&mut self, step: Step) -> Imports<()> {
        self.steps.push(step);
        match self.steps.len() > MAX_ITEMS {
            true => Err(self.fault(format!("the function has more than the limit of {MAX_ITEMS} statements"))),
            false => Ok(()),
        }
    }

    /// Reads `expr` from a temporary.
    fn spill(&mut self, expr: Expr) -> Imports<Expr> {
        let indices = expr.indices();
        if indices.len() > MAX_RANK {
            return Err(
                self.refusal(&format!(": it needs a temporary of more than the limit of {MAX_RANK} dimensions"))
            );
        }
        let (statement, read) = Statement::temporary("t", indices, expr, self.location());
        self.push(Step::Compute(statement)).map(|()| read)
    }
}
