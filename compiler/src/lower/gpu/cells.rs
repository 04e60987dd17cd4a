//! Cells: small buffers that carry numbers from one launch to the next, since a kernel cannot return a value.
//!
//! A cell holds one scalar or one vector, and a buffer may hold several cells. A `bool` is stored as a `u32`.

use sparsec_dialects::{AllocateOp, Builder, LoadOp, Opcode, Predicate, Scalar, Type, Value};

/// Allocates a buffer of `count` cells for values of type `ty`.
pub fn allocate(builder: &mut Builder, ty: &Type, count: i64) -> Value {
    let (length, element) =
        (builder.index(count * i64::from(ty.lanes())), Some(ty.element()).filter(|&element| element != Scalar::Bool));
    builder.value(AllocateOp::new(&[length]), Type::Buffer(element.unwrap_or(Scalar::U32)))
}

/// Stores `value` in the cell at `position` of the buffer `cells`.
pub fn store(builder: &mut Builder, mut value: Value, cells: Value, position: Value) {
    let ty = builder.ty(value).clone();
    if ty.element() == Scalar::Bool {
        let [one, zero] = [1, 0].map(|constant| builder.constant(constant, ty.with_element(Scalar::U32)));
        value = builder.select(value, one, zero);
    }
    let first = builder.by_constant(Opcode::Mul, position, ty.lanes().into());
    builder.store(value, cells, first);
}

/// Loads a value of type `ty` from the cell at `position` of the buffer `cells`.
pub fn load(builder: &mut Builder, ty: &Type, cells: Value, position: Value) -> Value {
    let (first, stored_type) =
        (builder.by_constant(Opcode::Mul, position, ty.lanes().into()), ty.with_element(builder.ty(cells).element()));
    let value = builder.value(LoadOp::new(cells, first), stored_type);
    if ty.element() == Scalar::Bool { builder.compare_with(Predicate::NotEqual, value, 0) } else { value }
}
