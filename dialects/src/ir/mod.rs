//! The storage of the IR. A [`Function`] owns tables of operations, values and regions, and [`Op`], [`Value`] and
//! [`Region`] are 32-bit handles into them, as in Cranelift.
//!
//! Every operation is stored alike, as an [`OpData`], so that generic code can walk and copy any of them. Code that is
//! about one operation reads it through a typed view instead:
//!
//! ```text
//! if let Some(ForOp { lower, upper, step, body, .. }) = op.dyn_cast() { ... }
//! ```

mod attributes;
mod builder;
mod flow;
mod interfaces;
mod ops;
mod rewrite;
mod table;
mod words;

use std::ops::Index;
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

pub use attributes::{ComplexPart, FunctionAttributes, Immediate, MachineName, NamedCount, QuotedText};
pub use builder::Builder;
pub use flow::Channel;
pub use interfaces::{BufferAllocation, MemoryAccess, TileComputeArguments};
pub use ops::*;
pub use rewrite::{Rewrite, Rewriter};
pub use table::OpClass;
pub(crate) use table::{ReadAttribute, WriteAttribute};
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
pub type Regions = SmallVec<[Region; 2]>;

#[derive(Clone, Debug)]
pub struct OpData {
    /// The opcode of `kind`, kept beside it because passes test it so often.
    pub opcode: Opcode,
    pub kind: OpKind,
    pub operands: Values,
    pub results: Values,
    pub regions: Regions,
    pub location: Span,
}

impl OpData {
    /// Views the operation as a `T`, or returns `None` if it is another operation.
    #[inline]
    pub fn dyn_cast<'a, T: OpClass<'a>>(&'a self) -> Option<T> {
        T::from_op(self)
    }

    /// Views the operation as a `T`. The caller must know that it is one, and that the function has been verified.
    #[inline]
    #[track_caller]
    pub fn cast<'a, T: OpClass<'a>>(&'a self) -> T {
        let Some(view) = T::from_op(self) else {
            panic!("`{}` is not a well-formed {}", self.opcode.name(), std::any::type_name::<T>())
        };
        view
    }

    /// Views the operation as whatever it is. The function must have been verified.
    #[inline]
    pub fn view(&self) -> OpView<'_> {
        OpView::of(self)
    }
}

#[derive(Clone, Debug)]
pub struct ValueData {
    pub ty: Type,
    /// The operation whose result this is; `None` for a region's parameter.
    pub definition: Option<Op>,
    /// The name that the printer prefers for the value. A function's parameters keep their source names here.
    pub name: Option<Arc<str>>,
}

/// A sequence of operations. Control flow is structured, so a region is a single block, which ends by yielding values.
#[derive(Clone, Debug, Default)]
pub struct RegionData {
    pub params: Values,
    pub ops: Vec<Op>,
    pub yields: Values,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub attributes: FunctionAttributes,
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

    /// The position of the function that an operation names as its `callee`. The verifier checks that there is one.
    pub fn callee_position(&self, name: &str) -> usize {
        self.functions.iter().position(|function| function.name == name).expect("a callee is in the module")
    }

    /// The function that an operation names as its `callee`. The verifier checks that there is one.
    pub fn callee(&self, name: &str) -> &Function {
        &self.functions[self.callee_position(name)]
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

    /// The named dimensions of the tensors in the signature, in order of first appearance, and then the `offsets`. A
    /// `loop` function takes their sizes in this order.
    pub fn dimensions(&self) -> Vec<Arc<str>> {
        let tensors = self.params().iter().chain(self.results()).filter_map(|&value| self.ty(value).as_tensor());
        let mut names = Vec::new();
        for name in tensors.flat_map(|tensor| &tensor.shape).flat_map(crate::Dim::names).chain(&self.attributes.offsets)
        {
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

    /// The view of the operation that defines `value`, if that is a `T`.
    pub fn defining_op<'a, T: OpClass<'a>>(&'a self, value: Value) -> Option<T> {
        self[self[value].definition?].dyn_cast()
    }

    /// The constant in every lane of `value`, if an `arith.const` defines it.
    pub fn constant(&self, value: Value) -> Option<Immediate> {
        self.defining_op(value).map(|ConstOp { value }| value)
    }

    pub fn integer_constant(&self, value: Value) -> Option<i64> {
        self.constant(value)?.as_integer()
    }

    pub fn float_constant(&self, value: Value) -> Option<f64> {
        self.constant(value)?.as_float()
    }

    /// Calls `visit` on each operation in `region`, at any depth, parents first.
    pub fn walk<'a>(&'a self, region: Region, visit: &mut impl FnMut(&'a OpData)) {
        for &op in &self[region].ops {
            visit(&self[op]);
            self[op].regions.iter().for_each(|&inner| self.walk(inner, visit));
        }
    }

    /// Whether the function has an operation with this `opcode`, at any depth.
    pub fn contains(&self, opcode: Opcode) -> bool {
        let mut found = false;
        self.walk(self.body, &mut |op| found |= op.opcode == opcode);
        found
    }

    /// Whether `buffer` is a parameter that the function does not write.
    pub fn is_read_only_param(&self, buffer: Value) -> bool {
        let position = self.params().iter().position(|&param| param == buffer);
        position.is_some_and(|position| !self.attributes.inout_params.contains(&position))
    }

    /// Calls `visit` on each use of a value in `region`, at any depth.
    pub fn walk_uses(&self, region: Region, visit: &mut impl FnMut(Value)) {
        for &op in &self[region].ops {
            self[op].operands.iter().for_each(|&value| visit(value));
            self[op].regions.iter().for_each(|&inner| self.walk_uses(inner, visit));
        }
        self[region].yields.iter().for_each(|&value| visit(value));
    }

    /// How far the function has been lowered: the highest dialect that its operations or its signature belong to.
    pub fn stage(&self) -> Dialect {
        let mut stage = if self.attributes.machine.is_some() { Dialect::Tile } else { Dialect::Loop };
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
