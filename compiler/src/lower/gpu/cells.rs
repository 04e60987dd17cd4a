//! Numbers in buffers of their own, which is how they pass from one launch to the next.

use sparsec_dialects::{AllocateOp, Builder, LoadOp, Opcode, Predicate, Scalar, Type, Value};

/// Room for `count` values of type `ty`. A `bool` takes a word.
pub fn allocate(builder: &mut Builder, ty: &Type, count: i64) -> Value {
    let (length, element) =
        (builder.index(count * i64::from(ty.lanes())), Some(ty.element()).filter(|&own| own != Scalar::Bool));
    builder.value(AllocateOp::new(&[length]), Type::Buffer(element.unwrap_or(Scalar::U32)))
}

pub fn store(builder: &mut Builder, mut value: Value, cells: Value, number: Value) {
    let ty = builder.ty(value).clone();
    if ty.element() == Scalar::Bool {
        let [one, zero] = [1, 0].map(|constant| builder.constant(constant, ty.with_element(Scalar::U32)));
        value = builder.select(value, one, zero);
    }
    let first = builder.by_constant(Opcode::Mul, number, ty.lanes().into());
    builder.store(value, cells, first);
}

pub fn load(builder: &mut Builder, ty: &Type, cells: Value, number: Value) -> Value {
    let (first, held) =
        (builder.by_constant(Opcode::Mul, number, ty.lanes().into()), ty.with_element(builder.ty(cells).element()));
    let value = builder.value(LoadOp::new(cells, first), held);
    if ty.element() == Scalar::Bool { builder.compare_with(Predicate::NotEqual, value, 0) } else { value }
}
