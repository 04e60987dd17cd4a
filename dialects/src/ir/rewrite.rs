//! Passes do not edit a function: they copy it into a new one, replacing the operations that they care about.

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use super::{Attributes, Builder, Function, OpData, Region, Value, Values};
use crate::Type;

/// A function being copied, and the new values that stand for each old one: usually one, but maybe none or several.
pub struct Rewriter<'a> {
    pub old: &'a Function,
    pub new: Builder,
    map: SecondaryMap<Value, Values>,
}

impl<'a> Rewriter<'a> {
    pub fn new(old: &'a Function) -> Rewriter<'a> {
        Rewriter { old, new: Builder::new(&old.name), map: SecondaryMap::with_capacity(old.value_count()) }
    }

    /// The one value that stands for `old`.
    pub fn get(&self, old: Value) -> Value {
        debug_assert_eq!(self.map[old].len(), 1);
        self.map[old][0]
    }

    pub fn parts(&self, old: Value) -> &[Value] {
        &self.map[old]
    }

    /// All the values that stand for `old`, in order.
    pub fn all(&self, old: &[Value]) -> Values {
        old.iter().flat_map(|&value| self.map[value].iter().copied()).collect()
    }

    pub fn set(&mut self, old: Value, new: Value) {
        self.set_parts(old, smallvec![new]);
    }

    /// Lets `parts` stand for `old`, and passes its name on to those that have none.
    pub fn set_parts(&mut self, old: Value, parts: Values) {
        if let Some(name) = &self.old[old].name {
            for &part in &parts {
                if self.new.function()[part].name.is_none() {
                    self.new.set_name(part, Some(name.clone()));
                }
            }
        }
        self.map[old] = parts;
    }

    pub fn set_each(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.set(old, new));
    }

    /// Ends the new function with what stands for the old one's results.
    pub fn finish(self) -> Function {
        let results = self.all(self.old.results());
        self.finish_with(&results)
    }

    pub fn finish_with(self, results: &[Value]) -> Function {
        let mut function = self.new.finish(results);
        (function.attributes, function.location) = (self.old.attributes.clone(), self.old.location);
        function
    }
}

/// A copying pass. It overrides [`Rewrite::op`], and calls [`Rewrite::copy`] for whatever it leaves alone.
pub trait Rewrite<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a>;

    fn op(&mut self, op: &'a OpData) {
        self.copy(op);
    }

    /// The types of the values that stand for `old` where it is a copied operation's result or parameter.
    fn new_types(&mut self, old: Value) -> Vec<Type> {
        vec![self.rewriter().old.ty(old).clone()]
    }

    /// Copies the function's parameters and rewrites its operations.
    fn body(&mut self) {
        let old = self.rewriter().old;
        self.copy_params(old.params());
        self.ops(old.body);
    }

    /// Adds parameters that stand for `old` to the current region.
    fn copy_params(&mut self, old: &[Value]) {
        for &param in old {
            let types = self.new_types(param);
            let rewriter = self.rewriter();
            let parts = types.into_iter().map(|ty| rewriter.new.param(ty)).collect();
            rewriter.set_parts(param, parts);
        }
    }

    /// Rewrites the operations of `region`, whose parameters are already mapped, into the current region.
    fn ops(&mut self, region: Region) {
        let old = self.rewriter().old;
        for &op in &old[region].ops {
            self.rewriter().new.location = old[op].location;
            self.op(&old[op]);
        }
    }

    /// Rewrites `region` into the current one, with its parameters standing for `arguments`. Returns what it yields.
    fn inline(&mut self, region: Region, arguments: &[Value]) -> Values {
        let (old, location) = (self.rewriter().old, self.rewriter().new.location);
        self.distribute(&old[region].params, arguments);
        self.ops(region);
        self.rewriter().new.location = location;
        self.rewriter().all(&old[region].yields)
    }

    /// What to hand to `receiver`, a variable of a copied loop or branch, in place of `source`. With no receiver, the
    /// copied operation itself uses `source`.
    fn passed(&mut self, source: Value, _receiver: Option<Value>) -> Values {
        self.rewriter().parts(source).into()
    }

    /// Copies the region of `op` with this `number`. A pass overrides it to act on entering and leaving regions.
    fn copy_region(&mut self, op: &'a OpData, number: usize) -> Region {
        self.default_copy_region(op, number)
    }

    /// The plain copy of a region, for an override of [`Rewrite::copy_region`] to call.
    fn default_copy_region(&mut self, op: &'a OpData, number: usize) -> Region {
        let old = self.rewriter().old;
        let region = &old[op.regions[number]];
        self.rewriter().new.open();
        self.copy_params(&region.params);
        self.ops(op.regions[number]);
        let yields = region.yields.iter().enumerate();
        let yields: Values =
            yields.flat_map(|(at, &value)| self.passed(value, old.yield_receiver(op, number, at))).collect();
        self.rewriter().new.close(&yields)
    }

    /// Shares `new` out among the old values `old`, as many to each as it has new types.
    fn distribute(&mut self, old: &[Value], mut new: &[Value]) {
        for &value in old {
            let (parts, rest) = new.split_at(self.new_types(value).len());
            self.rewriter().set_parts(value, parts.into());
            new = rest;
        }
    }

    fn copy(&mut self, op: &'a OpData) {
        self.copy_with(op, op.attributes.clone());
    }

    fn copy_with(&mut self, op: &'a OpData, attributes: Attributes) {
        let old = self.rewriter().old;
        let operands = op.operands.iter().enumerate();
        let operands: Values =
            operands.flat_map(|(at, &value)| self.passed(value, old.operand_receiver(op, at))).collect();
        let regions: Vec<Region> = (0..op.regions.len()).map(|number| self.copy_region(op, number)).collect();
        let types: Vec<Type> = op.results.iter().flat_map(|&result| self.new_types(result)).collect();
        let rewriter = self.rewriter();
        rewriter.new.location = op.location;
        let results = rewriter.new.op(op.opcode, &operands, attributes, &regions, &types);
        self.distribute(&op.results, &results);
    }
}

/// The plain copy.
impl<'a> Rewrite<'a> for Rewriter<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self
    }
}
