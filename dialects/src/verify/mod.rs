//! The verifier. What it accepts, every pass for that stage can take.
//!
//! Each dialect states the signature that an operation should have, given the few types that are free to choose, and
//! this module compares it with the one that the operation has.

mod arith;
mod gpu;
mod loops;
mod sparse;
mod tensor;
mod tile;

use std::sync::Arc;

use cranelift_entity::EntitySet;

pub use loops::MAX_OFFSET;

use crate::{
    Attribute, Diagnostic, Dialect, Dim, Function, Module, NumberKind, OpData, Region, Scalar, TensorType, Type, Value,
    WorkspaceType,
};

/// Checks every function; returns all the faults found.
pub fn verify(module: &Module) -> Result<(), Vec<Diagnostic>> {
    let mut faults = Vec::new();
    for (number, function) in module.functions.iter().enumerate() {
        if module.functions[..number].iter().any(|earlier| earlier.name == function.name) {
            faults.push(Diagnostic::new(function.location, format!("`@{}` is defined twice", function.name)));
        }
        let mut verifier =
            Verifier { module, function, stage: function.stage(), visible: EntitySet::new(), faults: &mut faults };
        verifier.signature();
        verifier.region(function.body, 0);
        if function.stage() == Dialect::Tile {
            tile::check_nesting(function, function.body, tile::Site::Host, &mut faults);
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(faults) }
}

/// The types that an operation should have.
#[derive(Default)]
struct Signature {
    operands: Vec<Type>,
    results: Vec<Type>,
    /// The parameters and yields of each region.
    regions: Vec<(Vec<Type>, Vec<Type>)>,
}

impl Signature {
    fn new(operands: impl Into<Vec<Type>>, results: impl Into<Vec<Type>>) -> Signature {
        Signature { operands: operands.into(), results: results.into(), regions: Vec::new() }
    }

    fn region(mut self, params: impl Into<Vec<Type>>, yields: impl Into<Vec<Type>>) -> Signature {
        self.regions.push((params.into(), yields.into()));
        self
    }
}

type Rule<T = Signature> = Result<T, String>;

fn ensure(holds: bool, message: &str) -> Rule<()> {
    if holds { Ok(()) } else { Err(message.into()) }
}

fn indices(count: usize) -> Vec<Type> {
    vec![Type::INDEX; count]
}

/// One operation, as the rules see it.
struct Checked<'a> {
    module: &'a Module,
    function: &'a Function,
    op: &'a OpData,
    /// How many regions enclose it, not counting the function's body.
    depth: usize,
}

impl Checked<'_> {
    fn operand(&self, number: usize) -> Rule<Type> {
        let operand = self.op.operands.get(number).ok_or_else(|| format!("needs at least {} operands", number + 1))?;
        Ok(self.function.ty(*operand).clone())
    }

    fn operands_from(&self, number: usize) -> Vec<Type> {
        self.function.types(self.op.operands.get(number..).unwrap_or_default())
    }

    fn result(&self) -> Rule<Type> {
        Ok(self.function.ty(*self.op.results.first().ok_or("needs a result")?).clone())
    }

    fn results(&self) -> Vec<Type> {
        self.function.types(&self.op.results)
    }

    fn tensor(&self, operand: usize) -> Rule<Arc<TensorType>> {
        Ok(self.operand(operand)?.as_tensor().ok_or_else(|| format!("needs a tensor as operand {operand}"))?.clone())
    }

    fn attribute<T>(&self, key: &str, read: impl FnOnce(&Attribute) -> Option<T>) -> Rule<T> {
        let value = self.op.attributes.get(key).ok_or_else(|| format!("needs the attribute `{key}`"))?;
        read(value).ok_or_else(|| format!("has a malformed `{key}`: {value}"))
    }

    fn integer_in(&self, key: &str, range: std::ops::RangeInclusive<i64>) -> Rule<i64> {
        self.attribute(key, |value| value.as_integer().filter(|value| range.contains(value)))
    }

    /// Checks an attribute that may be left out.
    fn optional_in(&self, key: &str, range: std::ops::RangeInclusive<i64>) -> Rule<()> {
        self.op.attributes.get(key).map_or(Ok(()), |_| self.integer_in(key, range).map(drop))
    }

    /// Checks that a result can borrow the pattern of the operation's first operand, if it has one.
    fn pattern_lender(&self, result: &TensorType) -> Rule<Vec<Type>> {
        if self.op.operands.is_empty() {
            return Ok(Vec::new());
        }
        let lender = self.tensor(0)?;
        let lends = !lender.encoding.is_dense() && lender.can_lend_pattern_to(result);
        ensure(lends, "needs a sparse operand with the same levels as its result")?;
        Ok(vec![Type::Tensor(lender)])
    }
}

struct Verifier<'a> {
    module: &'a Module,
    function: &'a Function,
    stage: Dialect,
    visible: EntitySet<Value>,
    faults: &'a mut Vec<Diagnostic>,
}

impl Verifier<'_> {
    fn signature(&mut self) {
        let function = self.function;
        let takes_tensors = self.stage <= Dialect::Sparse;
        let (updated, results) = (function.updated(), function.results());
        let can_be_updated = |(number, &param): (usize, &usize)| {
            let result = results.get((results.len() + number).wrapping_sub(updated.len()));
            let unsettled = |&value: &Value| {
                function
                    .ty(value)
                    .as_tensor()
                    .map(|ty| (ty.element, ty.shape.clone(), ty.encoding.appendable().without_widths()))
            };
            function
                .params()
                .get(param)
                .is_some_and(|param| !takes_tensors || Some(unsettled(param)) == result.map(unsettled))
        };
        if !(updated.iter().enumerate().all(can_be_updated) && updated.is_sorted_by(|a, b| a < b)) {
            let message = "`inout` must list parameters in order, whose new values are the last results";
            self.faults.push(Diagnostic::new(function.location, message));
        }
        for &value in function.params().iter().chain(function.results()) {
            let ty = function.ty(value);
            if ty.as_tensor().is_some() != takes_tensors || !self.allows(ty) {
                let message = format!("a function of the `{}` stage cannot take or return `{ty}`", self.stage);
                self.faults.push(Diagnostic::new(function.location, message));
            }
        }
    }

    fn allows(&self, ty: &Type) -> bool {
        match ty {
            Type::Scalar(scalar) => self.stage != Dialect::Tile || matches!(scalar, Scalar::Index | Scalar::Bool),
            Type::Flag => self.stage == Dialect::Tile,
            Type::Placed(_, tensor) => self.stage == Dialect::Tile && self.allows_tensor(tensor),
            Type::Vector(lane, lanes) => {
                self.stage == Dialect::Loop
                    && lane.is_element()
                    && lane.kind() != NumberKind::Complex
                    && *lanes > 1
                    && lanes.is_power_of_two()
            }
            Type::Buffer(element) => self.stage == Dialect::Loop && *element != Scalar::Bool,
            Type::Coordinate(size) => self.stage == Dialect::Tensor && self.is_bound(size),
            Type::Tensor(tensor) => self.stage <= Dialect::Sparse && self.allows_tensor(tensor),
            Type::Builder(tensor) => self.stage == Dialect::Sparse && self.allows_tensor(tensor),
            Type::Workspace(WorkspaceType { element, reduction, .. }) => {
                self.stage == Dialect::Sparse && reduction.is_none_or(|reduction| reduction.takes(*element))
            }
        }
    }

    fn allows_tensor(&self, tensor: &TensorType) -> bool {
        if self.stage == Dialect::Tile {
            return tensor.element.is_element() && tensor.fixed_shape().is_some();
        }
        let has_levels_for_dimensions = self.stage == Dialect::Tensor || tensor.encoding.is_plain();
        has_levels_for_dimensions && tensor.element.is_element() && tensor.shape.iter().all(|size| self.is_bound(size))
    }

    fn is_bound(&self, size: &Dim) -> bool {
        is_bound(self.function, size)
    }

    fn region(&mut self, region: Region, depth: usize) {
        let function = self.function;
        let data = &function[region];
        data.params.iter().for_each(|&param| _ = self.visible.insert(param));
        for op in data.ops.iter().map(|&op| &function[op]) {
            if let Err(message) = self.op(op, depth) {
                self.faults.push(Diagnostic::new(op.location, format!("`{}` {message}", op.opcode.name())));
            }
            op.regions.iter().for_each(|&inner| self.region(inner, depth + 1));
            op.results.iter().for_each(|&result| _ = self.visible.insert(result));
        }
        if data.yields.iter().any(|&value| !self.visible.contains(value)) {
            self.faults.push(Diagnostic::new(function.location, "a region yields a value that is not defined there"));
        }
        for &value in data.params.iter().chain(data.ops.iter().flat_map(|&op| &function[op].results)) {
            self.visible.remove(value);
        }
    }

    fn op(&self, op: &OpData, depth: usize) -> Rule<()> {
        let function = self.function;
        ensure(
            op.operands.iter().all(|&value| self.visible.contains(value)),
            "uses a value that is not defined there",
        )?;
        ensure(op.attributes.keys().all(|key| op.opcode.keys().contains(&key)), "has an unknown attribute")?;
        let defined = op.results.iter().chain(op.regions.iter().flat_map(|&region| &function[region].params));
        if let Some(ty) = defined.map(|&value| function.ty(value)).find(|ty| !self.allows(ty)) {
            return Err(format!("cannot define a `{ty}` in this function"));
        }
        let checked = Checked { module: self.module, function, op, depth };
        let expected = match (self.stage, op.opcode.dialect()) {
            (Dialect::Tile, _) => tile::rule(&checked)?,
            (_, Dialect::Tile) => unreachable!("it would have set the stage"),
            (Dialect::Tensor, Dialect::Arith) => tensor::allows_arith(&checked).and_then(|()| arith::rule(&checked))?,
            (_, Dialect::Arith) => arith::rule(&checked)?,
            (_, Dialect::Tensor) => tensor::rule(&checked)?,
            (Dialect::Tensor, _) => return Err("cannot stand beside `tensor` operations".into()),
            (_, Dialect::Sparse) => sparse::rule(&checked)?,
            (_, Dialect::Loop) => loops::rule(&checked)?,
        };
        let compare = |what: &str, values: &[Value], expected: &[Type]| {
            let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
            match values.iter().map(|&value| function.ty(value)).eq(expected) {
                true => Ok(()),
                false => Err(format!("{what} ({}), expected ({})", list(&function.types(values)), list(expected))),
            }
        };
        compare("has operands", &op.operands, &expected.operands)?;
        compare("has results", &op.results, &expected.results)?;
        if op.regions.len() != expected.regions.len() {
            return Err(format!("has {} regions, expected {}", op.regions.len(), expected.regions.len()));
        }
        op.regions.iter().zip(&expected.regions).try_for_each(|(&region, (params, yields))| {
            compare("has a region that takes", &function[region].params, params)?;
            compare("has a region that yields", &function[region].yields, yields)
        })
    }
}

/// Whether the caller supplies `size`: names are bound by the tensors of the function's signature.
fn is_bound(function: &Function, size: &Dim) -> bool {
    let tensors =
        || function.params().iter().chain(function.results()).filter_map(|&value| function.ty(value).as_tensor());
    let given = || tensors().flat_map(|tensor| &tensor.shape).flat_map(Dim::names).chain(function.offsets());
    size.names().into_iter().all(|name| given().any(|own| own == name))
}

/// The rule of `tensor.size` and `sparse.size`, and the check of any other `size` attribute.
fn size_rule(checked: &Checked) -> Rule {
    checked.attribute("size", |size| size.as_dim().filter(|size| is_bound(checked.function, size)))?;
    Ok(Signature::new([], [Type::INDEX]))
}
