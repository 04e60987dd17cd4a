//! Values in buffers.

use sparsec_dialects::arrays::buffer;
use sparsec_dialects::{AllocateOp, Builder, ClearOp, ForAttributes, Number, Scalar, Value};

/// A buffer for the product of `sizes` of values, each of which is `fill` if there is one. Here and below, a loop that fills
/// has these `requests`.
pub fn allocate_filled(
    builder: &mut Builder,
    sizes: &[Value],
    element: Scalar,
    fill: Option<Number>,
    requests: ForAttributes,
) -> Value {
    let is_zeroed = fill == Some(Number::ZERO);
    let buffer = builder.value(AllocateOp { is_zeroed, ..AllocateOp::new(sizes) }, buffer(element));
    if let Some(fill) = fill.filter(|&fill| fill != Number::ZERO) {
        fill_all(builder, buffer, sizes, element, fill, requests);
    }
    buffer
}

pub fn fill_all(
    builder: &mut Builder,
    buffer: Value,
    sizes: &[Value],
    element: Scalar,
    fill: Number,
    requests: ForAttributes,
) {
    let range = [builder.index(0), sizes.iter().fold(builder.index(1), |count, &size| builder.mul(count, size))];
    match fill {
        Number::ZERO => builder.effect(ClearOp::new(buffer, range[1])),
        _ => fill_range(builder, buffer, range, element, fill, requests),
    }
}

pub fn fill_range(
    builder: &mut Builder,
    buffer: Value,
    range: [Value; 2],
    element: Scalar,
    fill: Number,
    requests: ForAttributes,
) {
    let (value, (at, _)) = (builder.number(fill, element.into()), builder.open_for(&[]));
    store_value(builder, value, buffer, at);
    builder.close_for(range, &[], requests, &[]);
}

pub fn load_value(builder: &mut Builder, buffer: Value, at: Value, element: Scalar) -> Value {
    let stored = builder.load(buffer, at);
    builder.cast(stored, element)
}

pub fn store_value(builder: &mut Builder, value: Value, buffer: Value, at: Value) {
    let stored = builder.cast(value, builder.ty(buffer).element());
    builder.store(stored, buffer, at);
}

/// A stored position or coordinate, as an index.
pub fn load_index(builder: &mut Builder, buffer: Value, at: Value) -> Value {
    load_value(builder, buffer, at, Scalar::Index)
}
