//! Appending operations to a function.

use std::sync::Arc;

use cranelift_entity::PrimaryMap;

use super::{Attribute, Attributes, Function, OpData, Opcode, Predicate, Region, RegionData, Value, ValueData, Values};
use crate::{Number, Scalar, Span, Type};

/// Builds a function from the inside out: open a region, fill it, close it, and hand it to the operation that owns it.
pub struct Builder {
    function: Function,
    open: Vec<Region>,
    /// Given to each new operation.
    pub location: Span,
}

impl Builder {
    /// Starts a function with its body open.
    pub fn new(name: &str) -> Builder {
        let mut regions = PrimaryMap::new();
        let body = regions.push(RegionData::default());
        let (attributes, location) = (Attributes::NONE, Span::default());
        let (ops, values) = (PrimaryMap::new(), PrimaryMap::new());
        let function = Function { name: name.into(), attributes, body, location, ops, values, regions };
        Builder { function, open: vec![body], location }
    }

    pub fn finish(mut self, results: &[Value]) -> Function {
        self.close(results);
        debug_assert!(self.open.is_empty(), "a region was left open");
        self.function
    }

    /// What has been built so far.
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

    pub fn close(&mut self, yields: &[Value]) -> Region {
        self.current().yields = yields.into();
        self.open.pop().expect("a region is open")
    }

    /// How many regions are open.
    pub fn depth(&self) -> usize {
        self.open.len()
    }

    /// Runs `build` with only the outermost `depth` regions open, so that what it adds lands ahead of the others.
    pub fn at_depth<T>(&mut self, depth: usize, build: impl FnOnce(&mut Builder) -> T) -> T {
        let inner = self.open.split_off(depth);
        let built = build(self);
        self.open.extend(inner);
        built
    }

    fn current(&mut self) -> &mut RegionData {
        &mut self.function.regions[*self.open.last().expect("a region is open")]
    }

    pub fn op(
        &mut self,
        opcode: Opcode,
        operands: &[Value],
        attributes: Attributes,
        regions: &[Region],
        types: &[Type],
    ) -> Values {
        let definition = Some(self.function.ops.next_key());
        let value = |ty: &Type| self.function.values.push(ValueData { ty: ty.clone(), definition, name: None });
        let results: Values = types.iter().map(value).collect();
        let op = self.function.ops.push(OpData {
            opcode,
            operands: operands.into(),
            results: results.clone(),
            attributes,
            regions: regions.into(),
            location: self.location,
        });
        self.current().ops.push(op);
        results
    }

    /// An operation with one result and no regions.
    pub fn value(&mut self, opcode: Opcode, operands: &[Value], attributes: Attributes, ty: Type) -> Value {
        self.op(opcode, operands, attributes, &[], &[ty])[0]
    }

    /// An operation with no results and no regions.
    pub fn effect(&mut self, opcode: Opcode, operands: &[Value], attributes: Attributes) {
        self.op(opcode, operands, attributes, &[], &[]);
    }

    /// An operation whose result has the type of its last operand.
    pub fn arith(&mut self, opcode: Opcode, operands: &[Value]) -> Value {
        let ty = self.ty(operands[operands.len() - 1]).clone();
        self.value(opcode, operands, Attributes::NONE, ty)
    }

    /// A whole number, as a constant of any numeric type.
    pub fn constant(&mut self, value: i64, ty: Type) -> Value {
        self.number(Number::integer(value.into()), ty)
    }

    /// What a cast to `ty` makes of `number`.
    pub fn number(&mut self, number: Number, ty: Type) -> Value {
        let value = number.cast(ty.element()).to_attribute(ty.element());
        self.value(Opcode::Const, &[], Attributes::of("value", value), ty)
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

    /// `opcode` of a number and a whole constant of the same type.
    pub fn by_constant(&mut self, opcode: Opcode, value: Value, constant: i64) -> Value {
        let constant = self.constant(constant, self.ty(value).clone());
        self.arith(opcode, &[value, constant])
    }

    pub fn and(&mut self, left: Value, right: Value) -> Value {
        self.arith(Opcode::And, &[left, right])
    }

    pub fn offset(&mut self, index: Value, by: i64) -> Value {
        self.by_constant(Opcode::Add, index, by)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.arith(Opcode::Select, &[condition, if_true, if_false])
    }

    pub fn compare(&mut self, predicate: Predicate, left: Value, right: Value) -> Value {
        self.value(Opcode::Compare, &[left, right], predicate.to_attributes(), self.ty(left).with_element(Scalar::Bool))
    }

    /// Compares a number with a whole constant of the same type.
    pub fn compare_with(&mut self, predicate: Predicate, value: Value, constant: i64) -> Value {
        let constant = self.constant(constant, self.ty(value).clone());
        self.compare(predicate, value, constant)
    }

    pub fn bitcast(&mut self, value: Value, to: Scalar) -> Value {
        self.value(Opcode::Bitcast, &[value], Attributes::NONE, self.ty(value).with_element(to))
    }

    pub fn cast(&mut self, value: Value, to: Scalar) -> Value {
        match self.ty(value).is_numeric() && self.ty(value).element() == to {
            true => value,
            false => self.value(Opcode::Cast, &[value], Attributes::NONE, self.ty(value).with_element(to)),
        }
    }

    pub fn load(&mut self, buffer: Value, index: Value) -> Value {
        self.value(Opcode::Load, &[buffer, index], Attributes::NONE, self.ty(buffer).element().into())
    }

    pub fn store(&mut self, value: Value, buffer: Value, index: Value) {
        self.effect(Opcode::Store, &[value, buffer, index], Attributes::NONE);
    }

    /// Fails the call with `message` unless `condition` holds.
    pub fn require(&mut self, condition: Value, message: &str, values: &[Value]) {
        let message = Attributes::of("message", Attribute::Text(message.into()));
        self.effect(Opcode::Require, &[&[condition], values].concat(), message);
    }

    /// Opens the body of a `loop.for`; returns its index and its copies of `carried`.
    pub fn open_for(&mut self, carried: &[Value]) -> (Value, Values) {
        self.open();
        (self.param(Type::INDEX), self.params_like(carried))
    }

    /// A `loop.for` over `range` that runs `step` on the index and the carried values.
    pub fn for_each(
        &mut self,
        range: [Value; 2],
        carried: &[Value],
        step: impl FnOnce(&mut Builder, Value, &[Value]) -> Values,
    ) -> Values {
        let (index, current) = self.open_for(carried);
        let next = step(self, index, &current);
        self.close_loop(Opcode::For, &[&range, carried].concat(), Attributes::NONE, &next)
    }

    /// Closes the current region with `yields`, as the only region of an operation whose last operands are carried.
    pub fn close_loop(
        &mut self,
        opcode: Opcode,
        operands: &[Value],
        attributes: Attributes,
        yields: &[Value],
    ) -> Values {
        let body = self.close(yields);
        self.op(opcode, operands, attributes, &[body], &self.function.types(yields))
    }

    /// A `loop.if` of two closed regions.
    pub fn branch(&mut self, condition: Value, then: Region, otherwise: Region) -> Values {
        let types = self.function.types(&self.function[then].yields);
        self.op(Opcode::If, &[condition], Attributes::NONE, &[then, otherwise], &types)
    }

    /// Closes the current region with `yields`, to run if `condition` holds. If not, the results are `otherwise`.
    pub fn close_if(&mut self, condition: Value, yields: &[Value], otherwise: &[Value]) -> Values {
        let then = self.close(yields);
        self.open();
        let otherwise = self.close(otherwise);
        self.branch(condition, then, otherwise)
    }

    /// What `build` yields if `condition` holds, else `otherwise`.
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

    /// Builds the header of a `loop.while` from `test`, which gives the condition and the values to pass on, and
    /// opens its body. Returns the header, and the body's copies of those values.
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

    pub fn close_while(&mut self, carried: &[Value], header: Region, attributes: Attributes, next: &[Value]) -> Values {
        let body = self.close(next);
        self.op(Opcode::While, carried, attributes, &[header, body], &self.function.types(&self.function[body].params))
    }

    /// A `loop.while` that repeats `step` on the carried values for as long as `test` holds of them.
    pub fn repeat(
        &mut self,
        carried: &[Value],
        test: impl FnOnce(&mut Builder, &[Value]) -> Value,
        step: impl FnOnce(&mut Builder, &[Value]) -> Values,
    ) -> Values {
        let (header, current) = self.open_while(carried, |builder, tested| (test(builder, tested), tested.into()));
        let next = step(self, &current);
        self.close_while(carried, header, Attributes::NONE, &next)
    }
}
