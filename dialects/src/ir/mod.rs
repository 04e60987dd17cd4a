//! Functions, operations, regions and values: handles into tables that a [`Function`] owns.

mod attribute;
mod builder;
mod flow;
mod opcode;
mod rewrite;
mod words;

use std::ops::Index;
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

pub use attribute::{Attribute, Attributes};
pub use builder::Builder;
pub use flow::Channel;
pub use opcode::{Dialect, Opcode};
pub use rewrite::{Rewrite, Rewriter};
pub use words::{Dataflow, GatherMode, MathFunction, Predicate};

use crate::{Span, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Op(u32);
entity_impl!(Op);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region(u32);
entity_impl!(Region);

pub type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Debug)]
pub struct OpData {
    pub opcode: Opcode,
    pub operands: Values,
    pub results: Values,
    pub attributes: Attributes,
    pub regions: SmallVec<[Region; 2]>,
    pub location: Span,
}

#[derive(Clone, Debug)]
pub struct ValueData {
    pub ty: Type,
    /// The operation whose result this is; `None` for a region's parameter.
    pub definition: Option<Op>,
    /// A hint for the printer. A function's parameters keep their source names here.
    pub name: Option<Arc<str>>,
}

/// A straight line of operations. Control flow is structured, so a region is one block that ends by yielding.
#[derive(Clone, Debug, Default)]
pub struct RegionData {
    pub params: Values,
    pub ops: Vec<Op>,
    pub yields: Values,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub attributes: Attributes,
    pub body: Region,
    pub location: Span,
    ops: PrimaryMap<Op, OpData>,
    values: PrimaryMap<Value, ValueData>,
    regions: PrimaryMap<Region, RegionData>,
}

#[derive(Clone, Debug, Default)]
pub struct Module {
    pub functions: Vec<Function>,
}

impl Module {
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }
}

impl Function {
    pub fn ty(&self, value: Value) -> &Type {
        &self[value].ty
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn params(&self) -> &[Value] {
        &self[self.body].params
    }

    pub fn results(&self) -> &[Value] {
        &self[self.body].yields
    }

    /// The numbers of the parameters that the function updates: its attribute `inout`.
    pub fn updated(&self) -> Vec<usize> {
        self.listed("inout")
    }

    /// The numbers of the parameters that the attribute `key` lists.
    pub fn listed(&self, key: &str) -> Vec<usize> {
        self.attributes.numbers(key)
    }

    /// The names in its attribute `offsets`: numbers that the caller gives, as it does sizes, though no tensor has them.
    pub fn offsets(&self) -> impl Iterator<Item = &Arc<str>> {
        let names = self.attributes.get("offsets").and_then(Attribute::as_list).unwrap_or_default();
        names.iter().filter_map(|name| if let Attribute::Word(name) = name { Some(name) } else { None })
    }

    /// The named dimensions of its tensors, in order of first appearance, and then its `offsets`.
    pub fn dimensions(&self) -> Vec<Arc<str>> {
        let tensors = self.params().iter().chain(self.results()).filter_map(|&own| self.ty(own).as_tensor());
        let mut names = Vec::new();
        for name in tensors.flat_map(|tensor| &tensor.shape).flat_map(crate::Dim::names).chain(self.offsets()) {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The operation that defines `value`, if it has this opcode.
    pub fn defined_by(&self, value: Value, opcode: Opcode) -> Option<&OpData> {
        self[value].definition.map(|op| &self[op]).filter(|data| data.opcode == opcode)
    }

    pub fn integer_constant(&self, value: Value) -> Option<i64> {
        self.defined_by(value, Opcode::Const)?.attributes.integer("value")
    }

    /// The value, in every lane, of a constant of floats.
    pub fn float_constant(&self, value: Value) -> Option<f64> {
        self.defined_by(value, Opcode::Const)?.attributes.get("value")?.as_float()
    }

    /// Calls `visit` on each operation in `region`, at any depth, parents first.
    pub fn walk<'a>(&'a self, region: Region, visit: &mut impl FnMut(&'a OpData)) {
        for &op in &self[region].ops {
            visit(&self[op]);
            self[op].regions.iter().for_each(|&inner| self.walk(inner, visit));
        }
    }

    /// Calls `visit` on each use of a value in `region`, at any depth.
    pub fn walk_uses(&self, region: Region, visit: &mut impl FnMut(Value)) {
        for &op in &self[region].ops {
            self[op].operands.iter().for_each(|&value| visit(value));
            self[op].regions.iter().for_each(|&inner| self.walk_uses(inner, visit));
        }
        self[region].yields.iter().for_each(|&value| visit(value));
    }

    /// The highest dialect that the function's operations and signature belong to.
    pub fn stage(&self) -> Dialect {
        let mut stage = if self.attributes.get("machine").is_some() { Dialect::Tile } else { Dialect::Loop };
        self.walk(self.body, &mut |op| stage = stage.min(op.opcode.dialect()));
        let takes_tensors = self.params().iter().any(|&param| self.ty(param).as_tensor().is_some());
        if takes_tensors { stage.min(Dialect::Sparse) } else { stage }
    }
}

impl Index<Op> for Function {
    type Output = OpData;
    fn index(&self, op: Op) -> &OpData {
        &self.ops[op]
    }
}

impl Index<Value> for Function {
    type Output = ValueData;
    fn index(&self, value: Value) -> &ValueData {
        &self.values[value]
    }
}

impl Index<Region> for Function {
    type Output = RegionData;
    fn index(&self, region: Region) -> &RegionData {
        &self.regions[region]
    }
}
