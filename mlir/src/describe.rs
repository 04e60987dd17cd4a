//! A module's functions as plain data.

use melior::ir::attribute::{
    ArrayAttribute, DenseElementsAttribute, DictionaryAttribute, FloatAttribute, IntegerAttribute, StringAttribute,
};
use melior::ir::operation::{OperationLike, OperationPrintingFlags, OperationRef};
use melior::ir::r#type::{DimSize, RankedTensorType};
use melior::ir::{self, AttributeLike, BlockLike, BlockRef, Module, RegionLike, ShapedTypeLike, ValueLike};
use sparsec_mlir_messages::{Attribute, Block, Fault, Function, Linear, Operation, Reply, Type, Value};

use crate::session::{Session, place};

/// The deepest that regions, and attributes, may nest.
const MAX_DEPTH: usize = 64;

/// A constant with more elements is left as a mere mention.
const MAX_ELEMENTS: usize = 1 << 16;

pub fn functions(session: &Session, text: &str) -> Reply<Vec<Function>> {
    let mut module = session.parse(text)?;
    let print = |function: OperationRef| function.to_string_with_flags(OperationPrintingFlags::new().use_local_scope());
    let texts: Result<Vec<String>, _> = defined(&module).map(print).collect();
    let texts = texts.map_err(|error| session.fault(&error.to_string()))?;
    session.transform(&mut module, "convert-elementwise-to-linalg,linalg-generalize-named-ops")?;
    defined(&module)
        .zip(texts)
        .map(|(function, text)| Ok(Function { text, operation: operation(function, 0)? }))
        .collect()
}

fn defined<'c, 'a>(module: &'a Module<'c>) -> impl Iterator<Item = OperationRef<'c, 'a>> {
    let has_a_body = |own: &OperationRef| own.region(0).is_ok_and(|body| body.first_block().is_some());
    operations(module.body())
        .filter(move |own| own.name().as_string_ref().as_str() == Ok("func.func") && has_a_body(own))
}

pub fn operations<'c: 'a, 'a>(block: BlockRef<'c, 'a>) -> impl Iterator<Item = OperationRef<'c, 'a>> {
    std::iter::successors(block.first_operation(), |own| own.next_in_block())
}

fn name(identifier: ir::Identifier) -> String {
    identifier.as_string_ref().as_str().unwrap_or_default().into()
}

fn operation(own: OperationRef, depth: usize) -> Reply<Operation> {
    if depth > MAX_DEPTH {
        let message = format!("regions are nested deeper than the limit of {MAX_DEPTH}");
        return Err(Fault { message, place: place(own.location()) });
    }
    let block = |block: BlockRef| {
        let arguments = (0..block.argument_count()).flat_map(|number| block.argument(number));
        Ok(Block {
            arguments: arguments.map(|argument| value(argument.into())).collect(),
            operations: operations(block).map(|inner| operation(inner, depth + 1)).collect::<Reply<_>>()?,
        })
    };
    let region = |region: ir::RegionRef| {
        std::iter::successors(region.first_block(), |own| own.next_in_region()).map(block).collect()
    };
    Ok(Operation {
        name: name(own.name()),
        place: place(own.location()),
        operands: own.operands().map(value).collect(),
        results: own.results().map(|result| value(result.into())).collect(),
        attributes: own.attributes().map(|(key, own)| (name(key), attribute(own, 0))).collect(),
        regions: own.regions().map(region).collect::<Reply<_>>()?,
    })
}

fn value(own: ir::Value) -> Value {
    let (tensor, text) = (RankedTensorType::try_from(own.r#type()).ok(), own.r#type().to_string());
    let size = |size| if let Ok(DimSize::Static(size)) = size { Some(size) } else { None };
    let ty = Type {
        element: tensor.map_or_else(|| text.clone(), |tensor| tensor.element().to_string()),
        shape: tensor.map(|tensor| (0..tensor.rank()).map(|axis| size(tensor.dim_size(axis))).collect()),
        encoding: tensor.and_then(|tensor| tensor.encoding()).map(|encoding| encoding.to_string()),
        text,
    };
    Value { id: own.to_raw().ptr.addr() as u64, ty }
}

fn attribute(own: ir::Attribute, depth: usize) -> Attribute {
    let inner = |inner| attribute(inner, depth + 1);
    if depth > MAX_DEPTH {
        Attribute::Text("...".into())
    } else if let Ok(integer) = IntegerAttribute::try_from(own) {
        Attribute::Integer(integer.signed_value())
    } else if let Ok(float) = FloatAttribute::try_from(own) {
        Attribute::Float(float.value())
    } else if let Ok(string) = StringAttribute::try_from(own) {
        // SAFETY: it is a string attribute. melior's own accessor panics unless it is UTF-8.
        let bytes = unsafe { melior::StringRef::from_raw(mlir_sys::mlirStringAttrGetValue(string.to_raw())) };
        Attribute::Text(bytes.as_str().unwrap_or_default().into())
    } else if let Ok(array) = ArrayAttribute::try_from(own) {
        Attribute::List((0..array.len()).flat_map(|number| array.element(number)).map(inner).collect())
    } else if let Ok(dictionary) = DictionaryAttribute::try_from(own) {
        let entries = (0..dictionary.len()).flat_map(|number| dictionary.element(number));
        Attribute::Dictionary(entries.map(|(key, own)| (name(key), inner(own))).collect())
    } else if own.is_elements() {
        elements(own).map_or(Attribute::Text("elements".into()), |all| Attribute::List(all.map(inner).collect()))
    } else {
        own.is_affine_map().then(|| map(own)).flatten().unwrap_or_else(|| Attribute::Text(own.to_string()))
    }
}

/// Those of a constant tensor, dense or sparse, in row-major order.
fn elements(own: ir::Attribute) -> Option<impl Iterator<Item = ir::Attribute>> {
    let dense = DenseElementsAttribute::try_from(own).ok();
    let ty = RankedTensorType::try_from(own.r#type()).ok().filter(|_| dense.is_some() || own.is_sparse_elements())?;
    let size = |axis| if let Ok(DimSize::Static(size)) = ty.dim_size(axis) { Some(size) } else { None };
    let shape: Vec<u64> = (0..ty.rank()).map(size).collect::<Option<_>>()?;
    let count = shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size))?;
    let count = if dense.is_some_and(|dense| dense.is_splat()) { count.min(1) } else { count };
    let element = move |mut number: u64| {
        let mut place = shape.clone();
        place.iter_mut().rev().for_each(|size| (*size, number) = (number % *size, number / *size));
        // SAFETY: it is an attribute of elements that can be listed, and the place has its rank and lies in its shape.
        unsafe {
            let found = mlir_sys::mlirElementsAttrGetValue(own.to_raw(), place.len() as isize, place.as_mut_ptr());
            ir::Attribute::from_raw(found)
        }
    };
    (count <= MAX_ELEMENTS as u64).then(|| (0..count).map(element))
}

fn map(own: ir::Attribute) -> Option<Attribute> {
    // SAFETY: the caller has found it to be an affine map.
    let map = unsafe { ir::AffineMap::from_raw(mlir_sys::mlirAffineMapAttrGetValue(own.to_raw())) };
    let result = |number| {
        let mut form = Linear { weights: vec![0; map.dim_count()], offset: 0 };
        add(&mut form, 1, map.result(number).ok()?).map(|()| form)
    };
    let results = (0..map.result_count()).map(result).collect::<Option<_>>()?;
    Some(Attribute::Map { dimensions: map.dim_count(), results })
}

/// Adds `weight` times `term` to `form`, if that is linear.
fn add(form: &mut Linear, weight: i64, term: ir::AffineExpr) -> Option<()> {
    if term.is_add() {
        add(form, weight, term.lhs())?;
        return add(form, weight, term.rhs());
    }
    // MLIR keeps a constant factor on the right.
    if term.is_mul() && term.rhs().is_constant() {
        return add(form, weight.checked_mul(term.rhs().constant_value())?, term.lhs());
    }
    let (total, more) = match term.is_dim() {
        true => (&mut form.weights[term.dim_position()], weight),
        false => (&mut form.offset, term.is_constant().then(|| weight.checked_mul(term.constant_value()))??),
    };
    total.checked_add(more).map(|sum| *total = sum)
}
