//! The framework for passes. A pass does not edit a function in place: it copies the source function into a builder,
//! and emits something else for the operations that it cares about. The IR therefore needs no use lists, and is never
//! half rewritten.
//!
//! Each source value has *replacements* in the copy. Usually it has one, but a complex number may become two floats, a
//! tensor several buffers, and a dead value none.

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use super::{Builder, Function, OpData, OpKind, Region, Value, Values};
use crate::Type;

/// A function that is being copied, the builder of its copy, and the replacements of the values copied so far.
pub struct Rewriter<'a> {
    pub source: &'a Function,
    pub builder: Builder,
    replacements: SecondaryMap<Value, Values>,
}

impl<'a> Rewriter<'a> {
    pub fn new(source: &'a Function) -> Rewriter<'a> {
        let replacements = SecondaryMap::with_capacity(source.value_count());
        Rewriter { source, builder: Builder::new(&source.name), replacements }
    }

    /// The replacement of a source value that has exactly one.
    pub fn get(&self, value: Value) -> Value {
        debug_assert_eq!(self.replacements[value].len(), 1);
        self.replacements[value][0]
    }

    /// The replacements of several source values, each of which has exactly one.
    pub fn get_each<const N: usize>(&self, values: [Value; N]) -> [Value; N] {
        values.map(|value| self.get(value))
    }

    /// All the replacements of one source value.
    pub fn parts(&self, value: Value) -> &[Value] {
        &self.replacements[value]
    }

    /// All the replacements of the source `values`, concatenated.
    pub fn all(&self, values: &[Value]) -> Values {
        values.iter().flat_map(|&value| self.replacements[value].iter().copied()).collect()
    }

    /// Records the single replacement of a source value.
    pub fn set(&mut self, value: Value, replacement: Value) {
        self.set_parts(value, smallvec![replacement]);
    }

    /// Records the replacements of a source value, and passes its name on to those that have none.
    pub fn set_parts(&mut self, value: Value, parts: Values) {
        if let Some(name) = &self.source[value].name {
            for &part in &parts {
                if self.builder.function()[part].name.is_none() {
                    self.builder.set_name(part, Some(name.clone()));
                }
            }
        }
        self.replacements[value] = parts;
    }

    /// Records one replacement for each of the source `values`.
    pub fn set_each(&mut self, values: &[Value], replacements: &[Value]) {
        values.iter().zip(replacements).for_each(|(&value, &replacement)| self.set(value, replacement));
    }

    /// Finishes the copy, which returns the replacements of the source function's results.
    pub fn finish(self) -> Function {
        let results = self.all(self.source.results());
        self.finish_with(&results)
    }

    /// Finishes the copy, which returns `results`. It gets the source function's attributes and location.
    pub fn finish_with(self, results: &[Value]) -> Function {
        let mut function = self.builder.finish(results);
        (function.attributes, function.location) = (self.source.attributes.clone(), self.source.location);
        function
    }
}

/// A pass. It overrides [`Rewrite::op`], and calls [`Rewrite::copy`] for each operation that it leaves alone.
pub trait Rewrite<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a>;

    /// Emits the replacement of one source operation, and records the replacements of its results.
    fn op(&mut self, op: &'a OpData) {
        self.copy(op);
    }

    /// The types of the replacements of `value`, which is a result or a region parameter of an operation being copied.
    fn new_types(&mut self, value: Value) -> Vec<Type> {
        vec![self.rewriter().source.ty(value).clone()]
    }

    /// Copies the function's parameters and rewrites its operations.
    fn body(&mut self) {
        let source = self.rewriter().source;
        self.copy_params(source.params());
        self.ops(source.body);
    }

    /// Adds parameters to the current region, as the replacements of the source `params`.
    fn copy_params(&mut self, params: &[Value]) {
        for &param in params {
            let types = self.new_types(param);
            let rewriter = self.rewriter();
            let parts = types.into_iter().map(|ty| rewriter.builder.param(ty)).collect();
            rewriter.set_parts(param, parts);
        }
    }

    /// Rewrites the operations of `region` into the current region. Its parameters must already have replacements.
    fn ops(&mut self, region: Region) {
        let source = self.rewriter().source;
        for &op in &source[region].ops {
            self.rewriter().builder.location = source[op].location;
            self.op(&source[op]);
        }
    }

    /// Rewrites `region` into the current region, with `arguments` replacing its parameters. Returns the replacements
    /// of what it yields.
    fn inline(&mut self, region: Region, arguments: &[Value]) -> Values {
        let (source, location) = (self.rewriter().source, self.rewriter().builder.location);
        self.distribute(&source[region].params, arguments);
        self.ops(region);
        self.rewriter().builder.location = location;
        self.rewriter().all(&source[region].yields)
    }

    /// What replaces `source` as an operand or a yield of an operation being copied. `receiver` is the region parameter
    /// or result to which a loop or a branch passes the value, or `None` if the operation itself uses it. A pass
    /// overrides this to convert or drop loop-carried values.
    fn passed(&mut self, source: Value, _receiver: Option<Value>) -> Values {
        self.rewriter().parts(source).into()
    }

    /// Copies one region of `op`. A pass overrides this to act on entering and leaving regions.
    fn copy_region(&mut self, op: &'a OpData, region_index: usize) -> Region {
        self.default_copy_region(op, region_index)
    }

    /// The plain copy of a region, for an override of [`Rewrite::copy_region`] to call.
    fn default_copy_region(&mut self, op: &'a OpData, region_index: usize) -> Region {
        let (source, region) = (self.rewriter().source, op.regions[region_index]);
        self.rewriter().builder.open();
        self.copy_params(&source[region].params);
        self.ops(region);
        let yields: Values = (source[region].yields.iter().enumerate())
            .flat_map(|(position, &value)| self.passed(value, source.yield_receiver(op, region_index, position)))
            .collect();
        self.rewriter().builder.close(&yields)
    }

    /// Records `replacements` for the source `values`, giving each value as many as it has [`Rewrite::new_types`].
    fn distribute(&mut self, values: &[Value], mut replacements: &[Value]) {
        for &value in values {
            let (parts, remaining) = replacements.split_at(self.new_types(value).len());
            self.rewriter().set_parts(value, parts.into());
            replacements = remaining;
        }
    }

    /// Copies `op`, and rewrites the operations in its regions.
    fn copy(&mut self, op: &'a OpData) {
        self.copy_with(op, op.kind.clone());
    }

    /// Copies `op` with other attributes, as in `copy_with(op, ForOp { unroll: 1, ..op.cast() }.kind())`.
    fn copy_with(&mut self, op: &'a OpData, kind: OpKind) {
        let source = self.rewriter().source;
        let operands: Values = (op.operands.iter().enumerate())
            .flat_map(|(position, &value)| self.passed(value, source.operand_receiver(op, position)))
            .collect();
        let regions: Vec<Region> = (0..op.regions.len()).map(|index| self.copy_region(op, index)).collect();
        let types: Vec<Type> = op.results.iter().flat_map(|&result| self.new_types(result)).collect();
        let rewriter = self.rewriter();
        rewriter.builder.location = op.location;
        let results = rewriter.builder.append(kind, &operands, &regions, &types);
        self.distribute(&op.results, &results);
    }
}

/// A bare rewriter is the pass that changes nothing.
impl<'a> Rewrite<'a> for Rewriter<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self
    }
}
