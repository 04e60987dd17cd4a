//! How tensors cross into a function that upstream compiles, and out of it.

use std::fmt::Write;
use std::time::Duration;

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, Part, Scalar};
use sparsec_mlir_messages::{self as messages, Array, ENTRY, Job};
use sparsec_runtime::{Buffer, BufferMut, LevelArrays, Tensor};

use super::Original;
use super::import::encoding_of;
use crate::{Error, Parameter};

/// A function that takes and returns plain arrays, and calls the original.
#[derive(Default)]
pub struct Entry {
    params: Vec<String>,
    arguments: Vec<Array>,
    body: String,
    /// The original's arguments.
    passed: Vec<String>,
    /// Each with its type, its rank and the bytes of an element.
    returned: Vec<(String, String, (usize, usize))>,
}

/// What the original is called here. Its own name might be that of a function of the C library, such as `sin`, which the
/// generated code calls.
const CALLEE: &str = "sparsec.original";

/// The `text` of a function, with that name. MLIR prints a quote inside a name as an escape.
fn as_callee(text: &str) -> String {
    let (head, rest) = text.split_once('@').expect("a function has a name");
    let after_quotes = rest.strip_prefix('"').and_then(|open| open.split_once('"')).map_or(rest, |own| own.1);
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
    format!("tensor<{shape}{element}{}>", encoding.map_or(String::new(), |own| format!(", {own}")))
}

/// The first of the levels whose coordinates upstream interleaves in one array; else the number of levels.
fn interleaved_from(ty: &messages::Type, encoding: &Encoding) -> usize {
    let singletons = encoding.levels().iter().rev().take_while(|level| level.kind == LevelKind::Singleton).count();
    let is_interleaved = singletons > 0 && ty.encoding.as_ref().is_some_and(|text| !text.contains("soa"));
    encoding.depth() - if is_interleaved { singletons + 1 } else { 0 }
}

/// The format in which `parameter` crosses: the declared one, unless that is dense.
fn crossing(parameter: &Parameter, shape: &[usize], ty: &messages::Type) -> Result<Encoding, Error> {
    let encoding = encoding_of(ty).map_err(Error::Unsupported)?;
    let is_ragged = |level: &Level| matches!(level.part, Part::Remainder(size) if !shape[level.dimension].is_multiple_of(size as usize));
    if encoding.levels().iter().any(is_ragged) {
        let name = &parameter.name;
        return Err(Error::Upstream(format!(
            "takes only whole blocks, but `{name}` has shape {shape:?} in the format `{encoding}`"
        )));
    }
    Ok(if encoding.is_dense() { Encoding::dense(shape.len()) } else { encoding })
}

impl Entry {
    fn op(&mut self, text: String) -> String {
        let name = format!("%v{}", self.body.len());
        _ = writeln!(self.body, "  {name} = {text}");
        name
    }

    /// A parameter, and its type.
    fn array(&mut self, shape: &[usize], element: &str, bytes: Vec<u8>) -> (String, String) {
        let (name, ty) = (format!("%arg{}", self.params.len()), tensor_text(shape, element, None));
        self.params.push(format!("{name}: {ty}"));
        self.arguments.push(Array { shape: shape.into(), bytes });
        (name, ty)
    }

    pub fn size(&mut self, size: u64) {
        let constant = self.op(format!("arith.constant {size} : index"));
        self.passed.push(constant);
    }

    pub fn argument(&mut self, param: &Parameter, tensor: &Tensor, ty: &messages::Type) -> Result<(), Error> {
        let (shape, encoding) = (tensor.shape(), crossing(param, tensor.shape(), ty)?);
        let tensor = tensor.convert(tensor.element(), &encoding.with_settled_widths())?;
        let (values, whole) =
            (tensor.values().as_bytes().to_vec(), tensor_text(shape, &ty.element, ty.encoding.as_deref()));
        let mut value = if encoding.is_dense() {
            let (array, plain) = self.array(shape, &ty.element, values);
            match ty.encoding {
                Some(_) => self.op(format!("sparse_tensor.convert {array} : {plain} to {whole}")),
                None => array,
            }
        } else {
            let (names, types): (Vec<_>, Vec<_>) =
                self.level_arrays(&tensor, &encoding, interleaved_from(ty, &encoding)).into_iter().unzip();
            let (values, flat) = self.array(&[tensor.values().len()], &ty.element, values);
            self.op(format!(
                "sparse_tensor.assemble ({}), {values} : ({}), {flat} to {whole}",
                names.join(", "),
                types.join(", ")
            ))
        };
        if ty.shape.is_none() {
            value = self.op(format!("tensor.extract {value}[] : {whole}"));
        } else if whole != ty.text {
            value = self.op(format!("tensor.cast {value} : {whole} to {}", ty.text));
        }
        self.passed.push(value);
        Ok(())
    }

    fn level_arrays(&mut self, tensor: &Tensor, encoding: &Encoding, interleaved: usize) -> Vec<(String, String)> {
        let [positions, coordinates] = [encoding.position_width, encoding.coordinate_width].map(index_text);
        let mut arrays = Vec::new();
        for (number, level) in tensor.levels().iter().enumerate().take(interleaved + 1) {
            arrays.extend(
                level.positions.as_ref().map(|all| self.array(&[all.len()], &positions, all.as_bytes().into())),
            );
            let Some(own) = &level.coordinates else { continue };
            if number < interleaved {
                arrays.push(self.array(&[own.len()], &coordinates, own.as_bytes().into()));
                continue;
            }
            let columns = Vec::from_iter(tensor.levels()[number..].iter().flat_map(|level| &level.coordinates));
            let width = own.scalar().bytes();
            let row =
                |entry: usize| columns.iter().flat_map(move |column| &column.as_bytes()[entry * width..][..width]);
            arrays.push(self.array(
                &[own.len(), columns.len()],
                &coordinates,
                (0..own.len()).flat_map(row).copied().collect(),
            ));
        }
        arrays
    }

    pub fn call(&mut self, original: &Original) {
        let arguments = Vec::from_iter(original.arguments.iter().map(|own| own.0.text.as_str())).join(", ");
        let results = Vec::from_iter(original.results.iter().map(|own| own.text.as_str()));
        let named = if results.is_empty() { String::new() } else { format!("%result:{} = ", results.len()) };
        let passed = self.passed.join(", ");
        _ = writeln!(self.body, "  {named}func.call @{CALLEE}({passed}) : ({arguments}) -> ({})", results.join(", "));
    }

    /// Returns the arrays of a result, and gives their format.
    pub fn result(
        &mut self,
        number: usize,
        result: &Parameter,
        shape: &[usize],
        ty: &messages::Type,
    ) -> Result<Encoding, Error> {
        let (encoding, value, bytes) =
            (crossing(result, shape, ty)?, format!("%result#{number}"), result.ty.element.bytes());
        let (whole, plain) = (&ty.text, tensor_text(shape, &ty.element, None));
        if encoding.is_dense() {
            let (value, ty) = match (&ty.shape, &ty.encoding) {
                (None, _) => (self.op(format!("tensor.from_elements {value} : {plain}")), plain),
                (_, None) => (value, whole.clone()),
                _ => {
                    let open = format!("{}>", whole.split(',').next().unwrap_or_default());
                    (self.op(format!("sparse_tensor.convert {value} : {whole} to {open}")), open)
                }
            };
            self.returned.push((value, ty, (shape.len(), bytes)));
            return Ok(encoding);
        }
        let extents = [
            shape.iter().map(|&size| size as f64).product(),
            shape.iter().max().map_or(0.0, |&size| size as f64 - 1.0),
        ];
        for (width, extent) in [encoding.position_width, encoding.coordinate_width].into_iter().zip(extents) {
            if let Some(width) = width.filter(|&width| width < IndexWidth::U32 && extent > width.largest() as f64) {
                return Err(Error::Upstream(format!(
                    "would not notice if the indices of `{}` passed {} bits",
                    result.name,
                    width.bits()
                )));
            }
        }
        let interleaved = interleaved_from(ty, &encoding);
        for (at, level) in encoding.levels().iter().enumerate() {
            let strided = if at >= interleaved { ", strided<[?], offset: ?>" } else { "" };
            let arrays = [
                level.has_positions().then_some(("positions", encoding.position_width, "")),
                level.has_coordinates().then_some(("coordinates", encoding.coordinate_width, strided)),
            ];
            for (name, width, layout) in arrays.into_iter().flatten() {
                let memref = format!("memref<?x{}{layout}>", index_text(width));
                let array =
                    self.op(format!("sparse_tensor.{name} {value} {{level = {at} : index}} : {whole} to {memref}"));
                self.returned.push((array, memref, (1, index_scalar(width).bytes())));
            }
        }
        let memref = format!("memref<?x{}>", ty.element);
        let values = self.op(format!("sparse_tensor.values {value} : {whole} to {memref}"));
        self.returned.push((values, memref, (1, bytes)));
        Ok(encoding)
    }

    pub fn into_job(self, original: &Original, repeats: Option<(usize, Duration)>) -> Job {
        let names = Vec::from_iter(self.returned.iter().map(|own| own.0.as_str())).join(", ");
        let types = Vec::from_iter(self.returned.iter().map(|own| own.1.as_str())).join(", ");
        let returned = if names.is_empty() { names } else { format!("{names} : {types}") };
        let text = format!(
            "{}\nfunc.func @{ENTRY}({}) -> ({types}) attributes {{llvm.emit_c_interface}} {{\n{}  return {returned}\n}}\n",
            as_callee(&original.text),
            self.params.join(", "),
            self.body
        );
        Job { text, arguments: self.arguments, results: self.returned.iter().map(|own| own.2).collect(), repeats }
    }
}

pub fn read_back(
    element: Scalar,
    shape: &[usize],
    encoding: &Encoding,
    arrays: &mut impl Iterator<Item = Array>,
) -> sparsec_runtime::Result<Tensor<'static>> {
    let mut next = |scalar| -> sparsec_runtime::Result<Buffer<'static>> {
        Ok(BufferMut::copy_of(&arrays.next().map(|own| own.bytes).unwrap_or_default())?.freeze_as(scalar))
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
