//! The verifier. Every pass for a stage may assume all that the verifier checks for that stage.
//!
//! Each dialect has a *rule*, which looks at the few types that an operation is free to choose and returns the whole
//! signature that the operation should then have. This module compares that with the actual signature, so rules stay
//! short and errors uniform. The ranges that the table in `ir/ops.rs` gives for attributes are checked here too.
//!
//! An operation that is being verified may lack operands or regions, so rules read attributes from its `OpKind`, and
//! take operands by position through [`RuleContext`], which reports a missing one. They must not call `cast` or `view`.

mod arith;
mod gpu;
mod loops;
mod sparse;
mod tensor;
mod tile;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use cranelift_entity::EntitySet;

use crate::{
    Diagnostic, Dialect, Dim, Function, Immediate, Module, NumberKind, OpData, Region, Scalar, TensorType, Type, Value,
    WorkspaceType,
};

/// Checks every function; returns all the faults found.
pub fn verify(module: &Module) -> Result<(), Vec<Diagnostic>> {
    let mut faults = Vec::new();
    for (position, function) in module.functions.iter().enumerate() {
        if module.functions[..position].iter().any(|earlier| earlier.name == function.name) {
            faults.push(Diagnostic::new(function.location, format!("`@{}` is defined twice", function.name)));
        }
        let mut verifier =
            Verifier { module, function, stage: function.stage(), visible: EntitySet::new(), faults: &mut faults };
        verifier.signature();
        verifier.region(function.body, 0);
        if function.stage() == Dialect::Tile {
            tile::check_nesting(function, function.body, tile::ExecutionSite::Host, &mut faults);
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(faults) }
}

/// The types that an operation should have.
#[derive(Default)]
struct OpSignature {
    operands: Vec<Type>,
    results: Vec<Type>,
    /// The parameters and yields of each region.
    regions: Vec<(Vec<Type>, Vec<Type>)>,
}

impl OpSignature {
    fn new(operands: impl Into<Vec<Type>>, results: impl Into<Vec<Type>>) -> OpSignature {
        OpSignature { operands: operands.into(), results: results.into(), regions: Vec::new() }
    }

    /// The signature of a loop, whose `operands` and region `params` are followed by the loop-carried values.
    fn of_loop(operands: Vec<Type>, params: Vec<Type>, carried: Vec<Type>) -> OpSignature {
        OpSignature::new([operands, carried.clone()].concat(), carried.clone())
            .region([params, carried.clone()].concat(), carried)
    }

    /// Adds a region to the signature.
    fn region(mut self, params: impl Into<Vec<Type>>, yields: impl Into<Vec<Type>>) -> OpSignature {
        self.regions.push((params.into(), yields.into()));
        self
    }
}

/// The outcome of a rule. An error is the rest of a sentence that starts with the name of the operation.
type RuleResult<T = OpSignature> = Result<T, String>;

fn ensure(holds: bool, message: &str) -> RuleResult<()> {
    if holds { Ok(()) } else { Err(message.into()) }
}

/// Checks an attribute whose range depends on more than the table knows. `key` is only for the message.
fn ensure_in<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> RuleResult<()> {
    if range.contains(&value) { Ok(()) } else { Err(out_of_range(key, value, range)) }
}

fn out_of_range<T: Display>(key: &str, value: T, range: RangeInclusive<T>) -> String {
    format!("has a malformed `{key}`: {value} is not between {} and {}", range.start(), range.end())
}

/// Checks that `value` is a constant of type `ty`: an integer in range, or a float. `key` is only for the message.
fn ensure_constant(key: &str, value: Immediate, ty: Scalar) -> RuleResult<()> {
    let is_valid = match value {
        Immediate::Float(_) => ty.kind() >= NumberKind::Float,
        Immediate::Integer(_) => ty.kind() < NumberKind::Float && (ty.bytes() == 8 || value.to_number().fits(ty)),
    };
    if is_valid { Ok(()) } else { Err(format!("has a malformed `{key}`: {value} is not a constant of type `{ty}`")) }
}

/// This many `index` types.
fn indices(count: usize) -> Vec<Type> {
    vec![Type::INDEX; count]
}

/// The operation that a rule is checking, and its surroundings.
struct RuleContext<'a> {
    module: &'a Module,
    function: &'a Function,
    op: &'a OpData,
    /// How many regions enclose the operation, not counting the function's body.
    depth: usize,
}

impl RuleContext<'_> {
    fn operand(&self, position: usize) -> RuleResult<Type> {
        let operand =
            self.op.operands.get(position).ok_or_else(|| format!("needs at least {} operands", position + 1))?;
        Ok(self.function.ty(*operand).clone())
    }

    fn operands_from(&self, first: usize) -> Vec<Type> {
        self.function.types(self.op.operands.get(first..).unwrap_or_default())
    }

    fn result(&self) -> RuleResult<Type> {
        Ok(self.function.ty(*self.op.results.first().ok_or("needs a result")?).clone())
    }

    fn results(&self) -> Vec<Type> {
        self.function.types(&self.op.results)
    }

    fn tensor(&self, operand: usize) -> RuleResult<Arc<TensorType>> {
        Ok(self.operand(operand)?.as_tensor().ok_or_else(|| format!("needs a tensor as operand {operand}"))?.clone())
    }

    /// The function that the operation runs.
    fn callee(&self, name: &str) -> RuleResult<&Function> {
        self.module.function(name).ok_or_else(|| format!("runs `@{name}`, which is not a function here"))
    }

    /// Checks that the size of a dimension mentions only names that the caller binds.
    fn check_size(&self, size: &Dim) -> RuleResult<()> {
        match is_bound(self.function, size) {
            true => Ok(()),
            false => Err(format!("has a malformed `size`: {size} is not given by the function's signature")),
        }
    }

    /// Checks that `result` can share the index arrays of the first operand, if there is one. Returns the operands'
    /// types.
    fn pattern_source(&self, result: &TensorType) -> RuleResult<Vec<Type>> {
        if self.op.operands.is_empty() {
            return Ok(Vec::new());
        }
        let source = self.tensor(0)?;
        let can_share = !source.encoding.is_dense() && source.can_share_pattern_with(result);
        ensure(can_share, "needs a sparse operand with the same levels as its result")?;
        Ok(vec![Type::Tensor(source)])
    }
}

struct Verifier<'a> {
    module: &'a Module,
    function: &'a Function,
    stage: Dialect,
    /// The values that are in scope.
    visible: EntitySet<Value>,
    faults: &'a mut Vec<Diagnostic>,
}

impl Verifier<'_> {
    /// Checks the function's parameters and results.
    fn signature(&mut self) {
        let function = self.function;
        let takes_tensors = self.stage <= Dialect::Sparse;
        let (updated, results) = (&function.attributes.inout_params, function.results());
        let can_be_updated = |(position, &param): (usize, &usize)| {
            let result = results.get((results.len() + position).wrapping_sub(updated.len()));
            // The result may differ from the parameter in its widths, and in being a format that can be appended to.
            let loose_type = |&value: &Value| {
                function
                    .ty(value)
                    .as_tensor()
                    .map(|ty| (ty.element, ty.shape.clone(), ty.encoding.appendable().without_widths()))
            };
            function
                .params()
                .get(param)
                .is_some_and(|param| !takes_tensors || Some(loose_type(param)) == result.map(loose_type))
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

    /// Whether the function's stage has values of this type.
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

    fn op(&self, op: &OpData, depth: usize) -> RuleResult<()> {
        let function = self.function;
        ensure(
            op.operands.iter().all(|&value| self.visible.contains(value)),
            "uses a value that is not defined there",
        )?;
        if let Some((key, value, range)) = op.kind.first_out_of_range() {
            return Err(out_of_range(key, value, range));
        }
        let defined = op.results.iter().chain(op.regions.iter().flat_map(|&region| &function[region].params));
        if let Some(ty) = defined.map(|&value| function.ty(value)).find(|ty| !self.allows(ty)) {
            return Err(format!("cannot define a `{ty}` in this function"));
        }
        let checked = RuleContext { module: self.module, function, op, depth };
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
    let bound_names =
        || tensors().flat_map(|tensor| &tensor.shape).flat_map(Dim::names).chain(&function.attributes.offsets);
    size.names().into_iter().all(|name| bound_names().any(|bound| bound == name))
}
