//! The builder, which appends operations to a function.
//!
//! An operation is created from its view, as in
//! `builder.value(LoadOp { offset: 4, ..LoadOp::new(buffer, index) }, ty)`. Shorthands cover arithmetic and control
//! flow, and work out the result types.

use std::sync::Arc;

use cranelift_entity::PrimaryMap;

use super::ops::*;
use super::{
    Function, FunctionAttributes, Immediate, OpClass, OpData, Predicate, Region, RegionData, Value, ValueData, Values,
};
use crate::{Number, Scalar, Span, Type};

/// Builds a function from the inside out: open a region, fill it, close it, and hand it to the operation that owns it.
pub struct Builder {
    function: Function,
    /// The open regions, outermost first. Operations are appended to the last, the *current* region.
    open: Vec<Region>,
    /// The source location that each operation gets when it is created.
    pub location: Span,
}

impl Builder {
    /// Starts a function with its body open.
    pub fn new(name: &str) -> Builder {
        let mut regions = PrimaryMap::new();
        let body = regions.push(RegionData::default());
        let (attributes, location) = (FunctionAttributes::default(), Span::default());
        let (ops, values) = (PrimaryMap::new(), PrimaryMap::new());
        let function = Function { name: name.into(), attributes, body, location, ops, values, regions };
        Builder { function, open: vec![body], location }
    }

    pub fn finish(mut self, results: &[Value]) -> Function {
        self.close(results);
        debug_assert!(self.open.is_empty(), "a region was left open");
        self.function
    }

    /// The function, as far as it has been built.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn ty(&self, value: Value) -> &Type {
        self.function.ty(value)
    }

    pub fn set_name(&mut self, value: Value, name: Option<Arc<str>>) {
        self.function.values[value].name = name;
    }

    pub fn named(&mut self, value: Value, name: &str) -> Value {
        self.set_name(value, Some(name.into()));
        value
    }

    /// Opens a region inside the current one.
    pub fn open(&mut self) {
        self.open.push(self.function.regions.push(RegionData::default()));
    }

    /// Adds a parameter to the current region.
    pub fn param(&mut self, ty: Type) -> Value {
        let value = self.function.values.push(ValueData { ty, definition: None, name: None });
        self.current().params.push(value);
        value
    }

    /// Adds parameters with the types of `values`.
    pub fn params_like(&mut self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.param(self.ty(value).clone())).collect()
    }

    /// Ends the current region, which yields `yields`.
    pub fn close(&mut self, yields: &[Value]) -> Region {
        self.current().yields = yields.into();
        self.open.pop().expect("a region is open")
    }

    /// How many regions are open.
    pub fn depth(&self) -> usize {
        self.open.len()
    }

    /// Runs `build` with only the outermost `depth` regions open, so that its operations come before the operations
    /// that will own the inner regions. This is how code is hoisted out of a loop that is still being built.
    pub fn at_depth<T>(&mut self, depth: usize, build: impl FnOnce(&mut Builder) -> T) -> T {
        let inner = self.open.split_off(depth);
        let built = build(self);
        self.open.extend(inner);
        built
    }

    fn current(&mut self) -> &mut RegionData {
        &mut self.function.regions[*self.open.last().expect("a region is open")]
    }

    /// Appends an operation from its untyped parts, and returns its results. This is for code that handles any
    /// operation alike, such as the rewriter. Other code uses [`Builder::op`].
    pub fn append(&mut self, kind: OpKind, operands: &[Value], regions: &[Region], types: &[Type]) -> Values {
        let definition = Some(self.function.ops.next_key());
        let value = |ty: &Type| self.function.values.push(ValueData { ty: ty.clone(), definition, name: None });
        let results: Values = types.iter().map(value).collect();
        let op = self.function.ops.push(OpData {
            opcode: kind.opcode(),
            kind,
            operands: operands.into(),
            results: results.clone(),
            regions: regions.into(),
            location: self.location,
        });
        self.current().ops.push(op);
        results
    }

    /// Appends `op`, with results of these `types`, and returns the results.
    pub fn op<'a>(&mut self, op: impl OpClass<'a>, types: &[Type]) -> Values {
        let (kind, operands, regions) = op.into_parts();
        self.append(kind, &operands, &regions, types)
    }

    /// Appends an operation that has one result, and returns the result.
    pub fn value<'a>(&mut self, op: impl OpClass<'a>, ty: Type) -> Value {
        self.op(op, &[ty])[0]
    }

    /// Appends an operation that has no results.
    pub fn effect<'a>(&mut self, op: impl OpClass<'a>) {
        self.op(op, &[]);
    }

    /// Appends an operation that has no attributes, and whose result has the type of its last operand.
    pub fn arith(&mut self, opcode: Opcode, operands: &[Value]) -> Value {
        let ty = self.ty(operands[operands.len() - 1]).clone();
        self.append(OpKind::plain(opcode), operands, &[], &[ty])[0]
    }

    /// An integer, as a constant of any numeric type.
    pub fn constant(&mut self, value: i64, ty: Type) -> Value {
        self.number(Number::integer(value.into()), ty)
    }

    /// A constant of type `ty`, whose value is `number` cast to that type.
    pub fn number(&mut self, number: Number, ty: Type) -> Value {
        let value = Immediate::new(number.cast(ty.element()), ty.element());
        self.value(ConstOp { value }, ty)
    }

    pub fn float(&mut self, value: f64, scalar: Scalar) -> Value {
        self.number(Number::float(value), scalar.into())
    }

    pub fn index(&mut self, value: i64) -> Value {
        self.constant(value, Type::INDEX)
    }

    pub fn bool(&mut self, value: bool) -> Value {
        self.constant(value.into(), Type::BOOL)
    }

    pub fn add(&mut self, left: Value, right: Value) -> Value {
        self.arith(Opcode::Add, &[left, right])
    }

    pub fn sub(&mut self, left: Value, right: Value) -> Value {
        self.arith(Opcode::Sub, &[left, right])
    }

    pub fn mul(&mut self, left: Value, right: Value) -> Value {
        self.arith(Opcode::Mul, &[left, right])
    }

    /// Applies the binary `opcode` to `value` and an integer constant of the same type.
    pub fn by_constant(&mut self, opcode: Opcode, value: Value, constant: i64) -> Value {
        let constant = self.constant(constant, self.ty(value).clone());
        self.arith(opcode, &[value, constant])
    }

    pub fn and(&mut self, left: Value, right: Value) -> Value {
        self.arith(Opcode::And, &[left, right])
    }

    /// `index + by`
    pub fn offset(&mut self, index: Value, by: i64) -> Value {
        self.by_constant(Opcode::Add, index, by)
    }

    /// `value * factor + addend`
    pub fn multiply_add(&mut self, value: Value, factor: i64, addend: Value) -> Value {
        let product = self.by_constant(Opcode::Mul, value, factor);
        self.add(product, addend)
    }

    /// `index / divisor`, rounded up.
    pub fn div_ceil(&mut self, index: Value, divisor: i64) -> Value {
        let rounded = self.offset(index, divisor - 1);
        self.by_constant(Opcode::Div, rounded, divisor)
    }

    /// The quotient and the remainder of two `index`es. A divisor of 0 counts as 1.
    pub fn div_rem(&mut self, dividend: Value, divisor: Value) -> [Value; 2] {
        let positive = self.by_constant(Opcode::Max, divisor, 1);
        let quotient = self.arith(Opcode::Div, &[dividend, positive]);
        let whole = self.mul(quotient, positive);
        [quotient, self.sub(dividend, whole)]
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.arith(Opcode::Select, &[condition, if_true, if_false])
    }

    pub fn compare(&mut self, predicate: Predicate, left: Value, right: Value) -> Value {
        self.value(CompareOp { left, right, predicate }, self.ty(left).with_element(Scalar::Bool))
    }

    /// Compares `value` with an integer constant of the same type.
    pub fn compare_with(&mut self, predicate: Predicate, value: Value, constant: i64) -> Value {
        let constant = self.constant(constant, self.ty(value).clone());
        self.compare(predicate, value, constant)
    }

    pub fn bitcast(&mut self, value: Value, to: Scalar) -> Value {
        match [self.ty(value).element().kind(), to.kind()].contains(&crate::NumberKind::Float) {
            true => self.value(BitcastOp::new(value), self.ty(value).with_element(to)),
            false => self.cast(value, to),
        }
    }

    /// Converts `value` to the element type `to`. A value that has that type already is returned as it is.
    pub fn cast(&mut self, value: Value, to: Scalar) -> Value {
        match self.ty(value).is_numeric() && self.ty(value).element() == to {
            true => value,
            false => self.value(CastOp::new(value), self.ty(value).with_element(to)),
        }
    }

    /// `first ^ second`, for integers.
    pub fn xor(&mut self, first: Value, second: Value) -> Value {
        let (either, both) = (self.arith(Opcode::Or, &[first, second]), self.and(first, second));
        self.sub(either, both)
    }

    pub fn load(&mut self, buffer: Value, index: Value) -> Value {
        self.value(LoadOp::new(buffer, index), self.ty(buffer).element().into())
    }

    pub fn store(&mut self, value: Value, buffer: Value, index: Value) {
        self.effect(StoreOp::new(value, buffer, index));
    }

    /// Fails the call with `message` unless `condition` holds.
    pub fn require(&mut self, condition: Value, message: &str, values: &[Value]) {
        self.effect(RequireOp { condition, values, message: message.into() });
    }

    /// Opens the body of a `loop.for`; returns the induction variable, and a parameter for each of `carried`.
    pub fn open_for(&mut self, carried: &[Value]) -> (Value, Values) {
        self.open();
        (self.param(Type::INDEX), self.params_like(carried))
    }

    /// A `loop.for` over `range` whose body is built by `step`, from the induction variable and the loop-carried
    /// values.
    pub fn for_each(
        &mut self,
        range: [Value; 2],
        carried: &[Value],
        step: impl FnOnce(&mut Builder, Value, &[Value]) -> Values,
    ) -> Values {
        let (index, current) = self.open_for(carried);
        let next = step(self, index, &current);
        self.close_for(range, carried, ForAttributes::default(), &next)
    }

    /// A `loop.for` over `range` whose iterations are spread over this many GPU `threads`, or groups of threads.
    pub fn spread(&mut self, range: [Value; 2], threads: i64, step: impl FnOnce(&mut Builder, Value)) {
        let (index, _) = self.open_for(&[]);
        step(self, index);
        self.close_for(range, &[], ForAttributes::with_gpu_threads(threads), &[]);
    }

    /// Closes the body that [`Builder::open_for`] opened, and appends its loop. `carried` holds the initial values of
    /// the loop-carried values, and `next` their values after an iteration.
    pub fn close_for(
        &mut self,
        range: [Value; 2],
        carried: &[Value],
        attributes: ForAttributes,
        next: &[Value],
    ) -> Values {
        let (body, operands) = (self.close(next), Values::from_iter(range.iter().chain(carried).copied()));
        self.append(attributes.kind(), &operands, &[body], &self.function.types(next))
    }

    /// A `loop.if` of two closed regions.
    pub fn branch(&mut self, condition: Value, then: Region, otherwise: Region) -> Values {
        let types = self.function.types(&self.function[then].yields);
        self.op(IfOp::new(condition, then, otherwise), &types)
    }

    /// Closes the current region with `yields`, as the `then` branch of a `loop.if` whose other branch only yields
    /// `otherwise`.
    pub fn close_if(&mut self, condition: Value, yields: &[Value], otherwise: &[Value]) -> Values {
        let then = self.close(yields);
        self.open();
        let otherwise = self.close(otherwise);
        self.branch(condition, then, otherwise)
    }

    /// A `loop.if` that gives the values from `build` if `condition` holds, and `otherwise` if not.
    pub fn when(
        &mut self,
        condition: Value,
        otherwise: &[Value],
        build: impl FnOnce(&mut Builder) -> Values,
    ) -> Values {
        self.open();
        let yields = build(self);
        self.close_if(condition, &yields, otherwise)
    }

    /// A `loop.if` with no results, which runs what `build` emits if `condition` holds.
    pub fn only_if(&mut self, condition: Value, build: impl FnOnce(&mut Builder)) {
        self.open();
        build(self);
        self.close_if(condition, &[], &[]);
    }

    /// Builds the header of a `loop.while` from `test`, which gives the condition and the values to pass on, and
    /// opens its body. Returns the header, and the body's parameters for those values.
    pub fn open_while(
        &mut self,
        carried: &[Value],
        test: impl FnOnce(&mut Builder, &[Value]) -> (Value, Values),
    ) -> (Region, Values) {
        self.open();
        let tested = self.params_like(carried);
        let (condition, passed) = test(self, &tested);
        let header = self.close(&[&[condition], &passed[..]].concat());
        self.open();
        (header, self.params_like(&passed))
    }

    /// Closes the body that [`Builder::open_while`] opened, and appends its loop. `carried` holds the initial values of
    /// the loop-carried values, and `next` their values after an iteration.
    pub fn close_while(&mut self, carried: &[Value], header: Region, next: &[Value]) -> Values {
        self.close_summing_while(carried, header, None, next)
    }

    /// [`Builder::close_while`] for a loop that may carry a long sum: see [`WhileOp::long_sum_threshold`].
    pub fn close_summing_while(
        &mut self,
        carried: &[Value],
        header: Region,
        long_sum_threshold: Option<i64>,
        next: &[Value],
    ) -> Values {
        let body = self.close(next);
        self.op(
            WhileOp { carried, long_sum_threshold, header, body },
            &self.function.types(&self.function[body].params),
        )
    }

    /// A `loop.while` that applies `step` to the loop-carried values for as long as `test` is true of them.
    pub fn repeat(
        &mut self,
        carried: &[Value],
        test: impl FnOnce(&mut Builder, &[Value]) -> Value,
        step: impl FnOnce(&mut Builder, &[Value]) -> Values,
    ) -> Values {
        let (header, current) = self.open_while(carried, |builder, tested| (test(builder, tested), tested.into()));
        let next = step(self, &current);
        self.close_while(carried, header, &next)
    }
}
