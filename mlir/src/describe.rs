//! Answers a request to parse. It copies a module's functions out of MLIR's data structures into the plain `Parsed*`
//! types, which `sparsec` can read without linking MLIR.

use melior::ir::attribute::{
    ArrayAttribute, DenseElementsAttribute, DictionaryAttribute, FloatAttribute, IntegerAttribute, StringAttribute,
};
use melior::ir::operation::{OperationLike, OperationPrintingFlags, OperationRef};
use melior::ir::r#type::{DimSize, RankedTensorType};
use melior::ir::{self, AttributeLike, BlockLike, BlockRef, Module, RegionLike, ShapedTypeLike, ValueLike};
use sparsec_mlir_messages::{
    MapResult, MlirError, ParsedAttribute, ParsedBasicBlock, ParsedFunction, ParsedOp, ParsedType, ParsedValue, Reply,
};

use crate::session::{MlirSession, place};

/// The limit on the nesting of regions, and of attributes. It bounds the recursion here and in the importer.
const MAX_DEPTH: usize = 64;

/// The most elements of a constant tensor that are sent. A larger constant is sent as the text "elements".
const MAX_ELEMENTS: usize = 1 << 16;

/// Parses `text`, and describes each function that has a body.
pub fn functions(session: &MlirSession, text: &str) -> Reply<Vec<ParsedFunction>> {
    let mut module = session.parse(text)?;
    let print = |function: OperationRef| function.to_string_with_flags(OperationPrintingFlags::new().use_local_scope());
    let texts: Result<Vec<String>, _> = defined_functions(&module).map(print).collect();
    let texts = texts.map_err(|error| session.error(&error.to_string()))?;
    session.transform(&mut module, "convert-elementwise-to-linalg,linalg-generalize-named-ops")?;
    defined_functions(&module)
        .zip(texts)
        .map(|(function, text)| Ok(ParsedFunction { text, operation: describe_op(function, 0)? }))
        .collect()
}

/// The functions of `module` that have a body.
fn defined_functions<'c, 'a>(module: &'a Module<'c>) -> impl Iterator<Item = OperationRef<'c, 'a>> {
    let has_a_body = |op: &OperationRef| op.region(0).is_ok_and(|body| body.first_block().is_some());
    operations(module.body()).filter(move |op| op.name().as_string_ref().as_str() == Ok("func.func") && has_a_body(op))
}

pub fn operations<'c: 'a, 'a>(block: BlockRef<'c, 'a>) -> impl Iterator<Item = OperationRef<'c, 'a>> {
    std::iter::successors(block.first_operation(), |op| op.next_in_block())
}

fn name(identifier: ir::Identifier) -> String {
    identifier.as_string_ref().as_str().unwrap_or_default().into()
}

fn describe_op(op: OperationRef, depth: usize) -> Reply<ParsedOp> {
    if depth > MAX_DEPTH {
        let message = format!("regions are nested deeper than the limit of {MAX_DEPTH}");
        return Err(MlirError { message, place: place(op.location()) });
    }
    let block = |block: BlockRef| {
        let arguments = (0..block.argument_count()).flat_map(|position| block.argument(position));
        Ok(ParsedBasicBlock {
            arguments: arguments.map(|argument| describe_value(argument.into())).collect(),
            operations: operations(block).map(|inner| describe_op(inner, depth + 1)).collect::<Reply<_>>()?,
        })
    };
    let region = |region: ir::RegionRef| {
        std::iter::successors(region.first_block(), |block| block.next_in_region()).map(block).collect()
    };
    Ok(ParsedOp {
        name: name(op.name()),
        place: place(op.location()),
        operands: op.operands().map(describe_value).collect(),
        results: op.results().map(|result| describe_value(result.into())).collect(),
        attributes: op.attributes().map(|(key, value)| (name(key), describe_attribute(value, 0))).collect(),
        regions: op.regions().map(region).collect::<Reply<_>>()?,
    })
}

fn describe_value(value: ir::Value) -> ParsedValue {
    let (tensor, text) = (RankedTensorType::try_from(value.r#type()).ok(), value.r#type().to_string());
    let size = |size| if let Ok(DimSize::Static(size)) = size { Some(size) } else { None };
    let ty = ParsedType {
        element: tensor.map_or_else(|| text.clone(), |tensor| tensor.element().to_string()),
        shape: tensor.map(|tensor| (0..tensor.rank()).map(|axis| size(tensor.dim_size(axis))).collect()),
        encoding: tensor.and_then(|tensor| tensor.encoding()).map(|encoding| encoding.to_string()),
        text,
    };
    ParsedValue { id: value.to_raw().ptr.addr() as u64, ty }
}

fn describe_attribute(attribute: ir::Attribute, depth: usize) -> ParsedAttribute {
    let inner = |inner| describe_attribute(inner, depth + 1);
    if depth > MAX_DEPTH {
        ParsedAttribute::Text("...".into())
    } else if let Ok(integer) = IntegerAttribute::try_from(attribute) {
        ParsedAttribute::Integer(integer.signed_value())
    } else if let Ok(float) = FloatAttribute::try_from(attribute) {
        ParsedAttribute::Float(float.value())
    } else if let Ok(string) = StringAttribute::try_from(attribute) {
        // SAFETY: `string` is a string attribute. melior's safe accessor is avoided because it panics on invalid UTF-8.
        let bytes = unsafe { melior::StringRef::from_raw(mlir_sys::mlirStringAttrGetValue(string.to_raw())) };
        ParsedAttribute::Text(bytes.as_str().unwrap_or_default().into())
    } else if let Ok(array) = ArrayAttribute::try_from(attribute) {
        ParsedAttribute::List((0..array.len()).flat_map(|position| array.element(position)).map(inner).collect())
    } else if let Ok(dictionary) = DictionaryAttribute::try_from(attribute) {
        let entries = (0..dictionary.len()).flat_map(|position| dictionary.element(position));
        ParsedAttribute::Dictionary(entries.map(|(key, value)| (name(key), inner(value))).collect())
    } else if attribute.is_elements() {
        elements(attribute)
            .map_or(ParsedAttribute::Text("elements".into()), |items| ParsedAttribute::List(items.map(inner).collect()))
    } else {
        attribute
            .is_affine_map()
            .then(|| describe_map(attribute))
            .flatten()
            .unwrap_or_else(|| ParsedAttribute::Text(attribute.to_string()))
    }
}

/// The elements of a constant tensor, dense or sparse, in row-major order. A splat gives one. Returns `None` if they
/// cannot be listed, or if there are more than [`MAX_ELEMENTS`].
fn elements(attribute: ir::Attribute) -> Option<impl Iterator<Item = ir::Attribute>> {
    let dense = DenseElementsAttribute::try_from(attribute).ok();
    let ty = RankedTensorType::try_from(attribute.r#type())
        .ok()
        .filter(|_| dense.is_some() || attribute.is_sparse_elements())?;
    let size = |axis| if let Ok(DimSize::Static(size)) = ty.dim_size(axis) { Some(size) } else { None };
    let shape: Vec<u64> = (0..ty.rank()).map(size).collect::<Option<_>>()?;
    let count = shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size))?;
    let count = if dense.is_some_and(|dense| dense.is_splat()) { count.min(1) } else { count };
    let element = move |mut position: u64| {
        let mut coordinates = shape.clone();
        coordinates.iter_mut().rev().for_each(|size| (*size, position) = (position % *size, position / *size));
        // SAFETY: the attribute holds dense or sparse elements, and `coordinates` has its rank and is within its shape.
        unsafe {
            let found = mlir_sys::mlirElementsAttrGetValue(
                attribute.to_raw(),
                coordinates.len() as isize,
                coordinates.as_mut_ptr(),
            );
            ir::Attribute::from_raw(found)
        }
    };
    (count <= MAX_ELEMENTS as u64).then(|| (0..count).map(element))
}

/// Describes an attribute that is an affine map. Returns `None` unless all its results are linear in its dimensions.
fn describe_map(attribute: ir::Attribute) -> Option<ParsedAttribute> {
    // SAFETY: the caller has checked that `attribute` is an affine map.
    let map = unsafe { ir::AffineMap::from_raw(mlir_sys::mlirAffineMapAttrGetValue(attribute.to_raw())) };
    let result = |position| {
        let mut form = MapResult { weights: vec![0; map.dim_count()], offset: 0 };
        add_term(&mut form, 1, map.result(position).ok()?).map(|()| form)
    };
    let results = (0..map.result_count()).map(result).collect::<Option<_>>()?;
    Some(ParsedAttribute::Map { dimensions: map.dim_count(), results })
}

/// Adds `weight * term` to `form`. Returns `None` if `term` is not linear, or if a number overflows.
fn add_term(form: &mut MapResult, weight: i64, term: ir::AffineExpr) -> Option<()> {
    if term.is_add() {
        add_term(form, weight, term.lhs())?;
        return add_term(form, weight, term.rhs());
    }
    // MLIR keeps a constant factor on the right.
    if term.is_mul() && term.rhs().is_constant() {
        return add_term(form, weight.checked_mul(term.rhs().constant_value())?, term.lhs());
    }
    let (total, addend) = match term.is_dim() {
        true => (&mut form.weights[term.dim_position()], weight),
        false => (&mut form.offset, term.is_constant().then(|| weight.checked_mul(term.constant_value()))??),
    };
    total.checked_add(addend).map(|sum| *total = sum)
}
