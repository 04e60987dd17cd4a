//! Converts a case's arguments to the runtime's tensors, and the runtime's results back to lists of entries.

use sparsec_dialects::{Encoding, Scalar, Span, parse_format};
use sparsec_runtime::{Buffer, Complex, Entries, Native, Tensor};

use super::compare::Contents;
use crate::model::{Case, Element, ElementKind, HUGE, Id, Point};
use crate::reference::Value;

/// How far apart the coordinates of a hypersparse case lie.
const SPREAD: usize = HUGE / 8 - 1;

fn error_text(error: impl ToString) -> String {
    error.to_string()
}

fn scalar(element: Element) -> Scalar {
    Scalar::from_name(&element.name()).expect("it is an element type")
}

/// The type of the same kind that holds every value of `element`.
fn widest(element: Element) -> Element {
    match element.kind() {
        ElementKind::Complex => Element::C128,
        ElementKind::Float => Element::F64,
        _ if element == Element::U64 => element,
        _ => Element::I64,
    }
}

fn encoding(case: &Case, tensor: Id) -> Result<Encoding, String> {
    let source = case.tensors[tensor].format.text();
    let format = parse_format(&source, Span::new(0, source.len())).map_err(|fault| fault.render("format", &source))?;
    format.encoding(case.tensors[tensor].dimensions.len())
}

fn real_shape(case: &Case, tensor: Id) -> Vec<usize> {
    case.shape(tensor).into_iter().map(|size| if case.is_hypersparse { HUGE } else { size }).collect()
}

fn spread(case: &Case) -> usize {
    if case.is_hypersparse { SPREAD } else { 1 }
}

pub fn argument(case: &Case, tensor: Id) -> Result<Tensor<'static>, String> {
    let (declared, encoding) = (&case.tensors[tensor], encoding(case, tensor)?);
    let entries = || declared.entries.iter();
    let values = match widest(declared.element) {
        Element::C128 => Buffer::from_vec(entries().map(|entry| Complex::new(entry.re, entry.im)).collect()),
        Element::F64 => Buffer::from_vec(entries().map(|entry| entry.re).collect()),
        Element::U64 => Buffer::from_vec(entries().map(|entry| entry.re as u64).collect()),
        _ => Buffer::from_vec(entries().map(|entry| entry.re as i64).collect()),
    };
    let along = |axis: usize| entries().map(|entry| (entry.at[axis] * spread(case)) as u64).collect();
    let coordinates = (0..declared.dimensions.len()).map(along).collect();
    let wide = Entries { shape: real_shape(case, tensor), coordinates, values }.pack(&encoding).map_err(error_text)?;
    wide.convert(scalar(declared.element), &encoding).map_err(error_text)
}

/// Returns the entries of `found`. Fails if it is not a valid tensor of the type that the case declares for `tensor`.
pub fn contents(case: &Case, tensor: Id, found: &Tensor) -> Result<Contents, String> {
    let (declared, wanted, actual) = (&case.tensors[tensor], encoding(case, tensor)?, found.encoding());
    found.validate().map_err(error_text)?;
    let widths = [(wanted.position_width, actual.position_width), (wanted.coordinate_width, actual.coordinate_width)];
    let has_format = actual.without_widths() == wanted.without_widths()
        && widths.iter().all(|&(wanted, actual)| wanted.is_none() || actual.is_none() || wanted == actual);
    if !has_format || found.element() != scalar(declared.element) || found.shape() != real_shape(case, tensor) {
        return Err(format!("it has the wrong type, {}{:?} {actual}", found.element(), found.shape()));
    }
    let wide = found.convert(scalar(widest(declared.element)), actual).map_err(error_text)?;
    let Entries { coordinates, values, .. } = wide.entries().map_err(error_text)?;
    let values = match widest(declared.element) {
        Element::C128 => convert_values(&values, |value: Complex<f64>| Value::of(Element::C128, value.re, value.im)),
        Element::F64 => convert_values(&values, Value::real),
        Element::U64 => convert_values(&values, |value: u64| Value::Integer(value.into())),
        _ => convert_values(&values, |value: i64| Value::Integer(value.into())),
    };
    let (shape, spread) = (case.shape(tensor), spread(case));
    let place = |(entry, value): (usize, Value)| {
        let real: Point = coordinates.iter().map(|axis| axis[entry] as usize).collect();
        match real.iter().zip(&shape).all(|(&at, &size)| at.is_multiple_of(spread) && at / spread < size) {
            true => Ok((real.iter().map(|at| at / spread).collect(), value)),
            false => Err(format!("there is a stray entry at {real:?}")),
        }
    };
    let entries = values.into_iter().enumerate().map(place).collect::<Result<_, _>>()?;
    Ok(Contents { entries, fill_value: Value::of(declared.element, declared.format.fill_value, 0.0) })
}

fn convert_values<T: Native>(values: &Buffer, convert: fn(T) -> Value) -> Vec<Value> {
    values.as_slice::<T>().expect("it was converted").iter().copied().map(convert).collect()
}
