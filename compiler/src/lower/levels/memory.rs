//! Helpers that allocate, fill, load from and store to buffers. A buffer's element type may differ from the
//! type of its values: a `bool` is kept in a byte, and positions and coordinates may be narrower than an `index`. The
//! loads and stores here cast between the two.

use sparsec_dialects::arrays::buffer;
use sparsec_dialects::{AllocateOp, Builder, ClearOp, ForAttributes, Number, Scalar, Value};

/// Allocates a buffer whose length is the product of `sizes`, and sets every element to `initial_value`, unless that is
/// `None`. If that takes a loop, the loop gets `loop_attributes`.
pub fn allocate_filled(
    builder: &mut Builder,
    sizes: &[Value],
    element: Scalar,
    initial_value: Option<Number>,
    loop_attributes: ForAttributes,
) -> Value {
    let is_zeroed = initial_value == Some(Number::ZERO);
    let buffer = builder.value(AllocateOp { is_zeroed, ..AllocateOp::new(sizes) }, buffer(element));
    if let Some(value) = initial_value.filter(|&value| value != Number::ZERO) {
        fill_all(builder, buffer, sizes, element, value, loop_attributes);
    }
    buffer
}

/// Sets every element of `buffer`, whose length is the product of `sizes`, to `initial_value`.
pub fn fill_all(
    builder: &mut Builder,
    buffer: Value,
    sizes: &[Value],
    element: Scalar,
    initial_value: Number,
    loop_attributes: ForAttributes,
) {
    let range = [builder.index(0), sizes.iter().fold(builder.index(1), |count, &size| builder.mul(count, size))];
    match initial_value {
        Number::ZERO => builder.effect(ClearOp::new(buffer, range[1])),
        _ => fill_range(builder, buffer, range, element, initial_value, loop_attributes),
    }
}

pub fn fill_range(
    builder: &mut Builder,
    buffer: Value,
    range: [Value; 2],
    element: Scalar,
    initial_value: Number,
    loop_attributes: ForAttributes,
) {
    let (value, (index, _)) = (builder.number(initial_value, element.into()), builder.open_for(&[]));
    store_value(builder, value, buffer, index);
    builder.close_for(range, &[], loop_attributes, &[]);
}

pub fn load_value(builder: &mut Builder, buffer: Value, index: Value, element: Scalar) -> Value {
    let stored = builder.load(buffer, index);
    builder.cast(stored, element)
}

pub fn store_value(builder: &mut Builder, value: Value, buffer: Value, index: Value) {
    let stored = builder.cast(value, builder.ty(buffer).element());
    builder.store(stored, buffer, index);
}

/// Loads a stored position or coordinate, and widens it to an `index`.
pub fn load_index(builder: &mut Builder, buffer: Value, index: Value) -> Value {
    load_value(builder, buffer, index, Scalar::Index)
}
