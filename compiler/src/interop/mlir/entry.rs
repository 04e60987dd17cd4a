//! Generates the entry function through which tensors are passed to and from a function that upstream compiles.
//!
//! Upstream's in-memory layout of a sparse tensor is private to it, so only dense arrays can be passed. The entry
//! function builds each sparse argument from its arrays, calls the original function, and takes each sparse result
//! apart again:
//!
//! ```text
//! func.func @sparsec.entry(%positions, %coordinates, %values, %x) {
//!   %a = sparse_tensor.assemble (%positions, %coordinates), %values
//!   %result = func.call @sparsec.original(%a, %x)
//!   return sparse_tensor.positions %result, sparse_tensor.coordinates %result, sparse_tensor.values %result
//! }
//! ```

use std::fmt::Write;
use std::time::Duration;

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, Part, Reason, Scalar};
use sparsec_mlir_messages::{ENTRY, MemrefData, ParsedType, ResultLayout, RunRequest};
use sparsec_runtime::{Buffer, BufferMut, LevelArrays, Tensor};

use super::original::OriginalFunction;
use super::types::encoding_of;
use crate::{Error, Parameter};

/// Builds the text of the entry function, and collects the arrays to call it with.
#[derive(Default)]
pub struct EntryBuilder {
    /// The entry function's parameters, each as `name: type`.
    params: Vec<String>,
    /// The data for each of `params`.
    arguments: Vec<MemrefData>,
    body: String,
    /// The SSA names of the values that are passed to the original function.
    passed: Vec<String>,
    returned: Vec<ReturnedArray>,
}

/// A dense array that the entry function returns, with its SSA name and its MLIR type.
struct ReturnedArray {
    name: String,
    ty: String,
    layout: ResultLayout,
}

/// The name that the original function is given. Its real name might clash with a function of the C library that the
/// generated code calls, such as `sin`.
const CALLEE: &str = "sparsec.original";

/// Renames the function in `text` to [`CALLEE`]. A quoted name ends at the next quote, because MLIR escapes any quote
/// inside it.
fn rename_to_callee(text: &str) -> String {
    let (head, after_at) = text.split_once('@').expect("a function has a name");
    let after_quotes =
        after_at.strip_prefix('"').and_then(|open| open.split_once('"')).map_or(after_at, |(_, after)| after);
    format!("{head}@{CALLEE}({}", after_quotes.split_once('(').expect("a function has arguments").1)
}

fn index_text(width: Option<IndexWidth>) -> String {
    width.map_or("index".into(), |width| format!("i{}", width.bits()))
}

fn index_scalar(width: Option<IndexWidth>) -> Scalar {
    width.unwrap_or(IndexWidth::U64).scalar()
}

fn tensor_text(shape: &[usize], element: &str, encoding: Option<&str>) -> String {
    let shape: String = shape.iter().map(|size| format!("{size}x")).collect();
    format!("tensor<{shape}{element}{}>", encoding.map_or(String::new(), |encoding| format!(", {encoding}")))
}

/// The first level of a trailing COO region whose coordinates upstream interleaves in one array (an array of structs).
/// Returns the number of levels if there is no such region.
fn first_interleaved_level(ty: &ParsedType, encoding: &Encoding) -> usize {
    let singletons = encoding.levels().iter().rev().take_while(|level| level.kind == LevelKind::Singleton).count();
    let is_interleaved = singletons > 0 && ty.encoding.as_ref().is_some_and(|text| !text.contains("soa"));
    encoding.depth() - if is_interleaved { singletons + 1 } else { 0 }
}

/// The format in which `parameter` is passed: the format of its MLIR type, or row-major if that has only dense levels.
/// Fails if the shape is not a whole number of blocks.
fn transfer_format(parameter: &Parameter, shape: &[usize], ty: &ParsedType) -> Result<Encoding, Error> {
    let encoding = encoding_of(ty).map_err(Error::Unsupported)?;
    let is_ragged = |level: &Level| match level.part {
        Part::Remainder(size) => !shape[level.dimension].is_multiple_of(size as usize),
        _ => false,
    };
    if encoding.levels().iter().any(is_ragged) {
        let name = &parameter.name;
        return Err(Error::Upstream {
            reason: Reason::Unsupported,
            message: format!("takes only whole blocks, but `{name}` has shape {shape:?} in the format `{encoding}`"),
        });
    }
    Ok(if encoding.is_dense() { Encoding::dense(shape.len()) } else { encoding })
}

impl EntryBuilder {
    /// Appends an operation to the body, and returns the SSA name of its result.
    fn op(&mut self, text: String) -> String {
        let name = format!("%v{}", self.body.len());
        _ = writeln!(self.body, "  {name} = {text}");
        name
    }

    /// Adds a parameter that receives `bytes`. Returns its SSA name and its MLIR type.
    fn add_param(&mut self, shape: &[usize], element: &str, bytes: Vec<u8>) -> (String, String) {
        let (name, ty) = (format!("%arg{}", self.params.len()), tensor_text(shape, element, None));
        self.params.push(format!("{name}: {ty}"));
        self.arguments.push(MemrefData { shape: shape.into(), bytes });
        (name, ty)
    }

    /// Passes a dimension's size to the original function.
    pub fn pass_size(&mut self, size: u64) {
        let constant = self.op(format!("arith.constant {size} : index"));
        self.passed.push(constant);
    }

    /// Passes `tensor` to the original function, whose argument has the type `ty`.
    pub fn pass_tensor(&mut self, param: &Parameter, tensor: &Tensor, ty: &ParsedType) -> Result<(), Error> {
        let (shape, encoding) = (tensor.shape(), transfer_format(param, tensor.shape(), ty)?);
        let tensor = tensor.convert(tensor.element(), &encoding.with_settled_widths())?;
        let (values, full_type) =
            (tensor.values().as_bytes().to_vec(), tensor_text(shape, &ty.element, ty.encoding.as_deref()));
        let mut value = if encoding.is_dense() {
            let (array, dense_type) = self.add_param(shape, &ty.element, values);
            match ty.encoding {
                Some(_) => self.op(format!("sparse_tensor.convert {array} : {dense_type} to {full_type}")),
                None => array,
            }
        } else {
            let (names, types): (Vec<_>, Vec<_>) =
                self.add_level_params(&tensor, &encoding, first_interleaved_level(ty, &encoding)).into_iter().unzip();
            let (values, values_type) = self.add_param(&[tensor.values().len()], &ty.element, values);
            self.op(format!(
                "sparse_tensor.assemble ({}), {values} : ({}), {values_type} to {full_type}",
                names.join(", "),
                types.join(", ")
            ))
        };
        if ty.shape.is_none() {
            value = self.op(format!("tensor.extract {value}[] : {full_type}"));
        } else if full_type != ty.text {
            value = self.op(format!("tensor.cast {value} : {full_type} to {}", ty.text));
        }
        self.passed.push(value);
        Ok(())
    }

    /// Adds a parameter for each array of positions or coordinates. The levels from `interleaved` on share one array of
    /// coordinates, with a row for each entry.
    fn add_level_params(&mut self, tensor: &Tensor, encoding: &Encoding, interleaved: usize) -> Vec<(String, String)> {
        let [positions, coordinates] = [encoding.position_width, encoding.coordinate_width].map(index_text);
        let mut arrays = Vec::new();
        for (depth, level) in tensor.levels().iter().enumerate().take(interleaved + 1) {
            arrays.extend(
                level
                    .positions
                    .as_ref()
                    .map(|array| self.add_param(&[array.len()], &positions, array.as_bytes().into())),
            );
            let Some(array) = &level.coordinates else { continue };
            if depth < interleaved {
                arrays.push(self.add_param(&[array.len()], &coordinates, array.as_bytes().into()));
                continue;
            }
            let columns = Vec::from_iter(tensor.levels()[depth..].iter().flat_map(|level| &level.coordinates));
            let width = array.scalar().bytes();
            let row =
                |entry: usize| columns.iter().flat_map(move |column| &column.as_bytes()[entry * width..][..width]);
            arrays.push(self.add_param(
                &[array.len(), columns.len()],
                &coordinates,
                (0..array.len()).flat_map(row).copied().collect(),
            ));
        }
        arrays
    }

    pub fn call(&mut self, original: &OriginalFunction) {
        let arguments = Vec::from_iter(original.arguments.iter().map(|(ty, _)| ty.text.as_str())).join(", ");
        let results = Vec::from_iter(original.results.iter().map(|ty| ty.text.as_str()));
        let named = if results.is_empty() { String::new() } else { format!("%result:{} = ", results.len()) };
        let passed = self.passed.join(", ");
        _ = writeln!(self.body, "  {named}func.call @{CALLEE}({passed}) : ({arguments}) -> ({})", results.join(", "));
    }

    /// Makes the entry function return the arrays of the result at `result_index`. Returns the format of those arrays.
    pub fn return_result(
        &mut self,
        result_index: usize,
        result: &Parameter,
        shape: &[usize],
        ty: &ParsedType,
    ) -> Result<Encoding, Error> {
        let (encoding, value, bytes) =
            (transfer_format(result, shape, ty)?, format!("%result#{result_index}"), result.ty.element.bytes());
        let (full_type, dense_type) = (&ty.text, tensor_text(shape, &ty.element, None));
        if encoding.is_dense() {
            let (value, ty) = match (&ty.shape, &ty.encoding) {
                (None, _) => (self.op(format!("tensor.from_elements {value} : {dense_type}")), dense_type),
                (_, None) => (value, full_type.clone()),
                _ => {
                    let open = format!("{}>", full_type.split(',').next().unwrap_or_default());
                    (self.op(format!("sparse_tensor.convert {value} : {full_type} to {open}")), open)
                }
            };
            self.return_array(value, ty, shape.len(), bytes);
            return Ok(encoding);
        }
        // Upper bounds on a position and on a coordinate. Upstream does not check that they fit a narrow index type.
        let extents = [
            shape.iter().map(|&size| size as f64).product(),
            shape.iter().max().map_or(0.0, |&size| size as f64 - 1.0),
        ];
        for (width, extent) in [encoding.position_width, encoding.coordinate_width].into_iter().zip(extents) {
            if let Some(width) = width.filter(|&width| width < IndexWidth::U32 && extent > width.largest() as f64) {
                return Err(Error::Upstream {
                    reason: Reason::Unsupported,
                    message: format!(
                        "would not notice if the indices of `{}` passed {} bits",
                        result.name,
                        width.bits()
                    ),
                });
            }
        }
        let interleaved = first_interleaved_level(ty, &encoding);
        for (depth, level) in encoding.levels().iter().enumerate() {
            let strided = if depth >= interleaved { ", strided<[?], offset: ?>" } else { "" };
            let arrays = [
                level.has_positions().then_some(("positions", encoding.position_width, "")),
                level.has_coordinates().then_some(("coordinates", encoding.coordinate_width, strided)),
            ];
            for (name, width, layout) in arrays.into_iter().flatten() {
                let memref = format!("memref<?x{}{layout}>", index_text(width));
                let array = self
                    .op(format!("sparse_tensor.{name} {value} {{level = {depth} : index}} : {full_type} to {memref}"));
                self.return_array(array, memref, 1, index_scalar(width).bytes());
            }
        }
        let memref = format!("memref<?x{}>", ty.element);
        let values = self.op(format!("sparse_tensor.values {value} : {full_type} to {memref}"));
        self.return_array(values, memref, 1, bytes);
        Ok(encoding)
    }

    fn return_array(&mut self, name: String, ty: String, rank: usize, element_bytes: usize) {
        self.returned.push(ReturnedArray { name, ty, layout: ResultLayout { rank, element_bytes } });
    }

    pub fn into_job(self, original: &OriginalFunction, repeats: Option<(usize, Duration)>) -> RunRequest {
        let names = Vec::from_iter(self.returned.iter().map(|array| array.name.as_str())).join(", ");
        let types = Vec::from_iter(self.returned.iter().map(|array| array.ty.as_str())).join(", ");
        let returned = if names.is_empty() { names } else { format!("{names} : {types}") };
        let text = format!(
            "{}\nfunc.func @{ENTRY}({}) -> ({types}) attributes {{llvm.emit_c_interface}} {{\n{}  return {returned}\n}}\n",
            rename_to_callee(&original.text),
            self.params.join(", "),
            self.body
        );
        RunRequest {
            text,
            arguments: self.arguments,
            results: self.returned.iter().map(|array| array.layout).collect(),
            repeats,
        }
    }
}

/// Builds and validates one result from the next few `arrays` that the entry function returned.
pub fn read_back(
    element: Scalar,
    shape: &[usize],
    encoding: &Encoding,
    arrays: &mut impl Iterator<Item = MemrefData>,
) -> sparsec_runtime::Result<Tensor<'static>> {
    let mut next = |scalar| -> sparsec_runtime::Result<Buffer<'static>> {
        Ok(BufferMut::copy_of(&arrays.next().map(|array| array.bytes).unwrap_or_default())?.freeze_as(scalar))
    };
    let mut levels = Vec::new();
    for level in encoding.levels() {
        levels.push(LevelArrays {
            positions: level.has_positions().then(|| next(index_scalar(encoding.position_width))).transpose()?,
            coordinates: level.has_coordinates().then(|| next(index_scalar(encoding.coordinate_width))).transpose()?,
        });
    }
    Tensor::from_parts(shape, encoding, levels, next(element)?)
}
