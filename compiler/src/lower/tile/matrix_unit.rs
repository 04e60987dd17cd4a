//! Replaces each nest of three loops that computes `c += a * b` by one `loop.matmul`, which runs on a tile's matrix
//! unit.
//!
//! ```text
//! for i in 0..4 {                                        matmul 4, n, 4, a, b, c [side = 4]
//!   for j in 0..n {
//!     for k in 0..4 { sum += a[i, k] * b[k, j] }
//!     c[i, j] += sum
//!   }
//! }
//! ```
//!
//! Each matrix's index must be affine in its two induction variables, so that a start and two strides describe it.
//!
//! The function's attribute `matrix_unit = SIDE` requests the pass. It also promises that the schedule has split the
//! outermost and the innermost loop of such a nest into blocks of at most `SIDE` iterations.

use cranelift_entity::EntitySet;
use sparsec_dialects::{
    CastOp, ForOp, Function, LoadOp, MatmulOp, OpData, Opcode, Rewrite, Rewriter, Scalar, StoreOp, StridedMatrix, Value,
};

pub fn run(function: &Function) -> Function {
    let mut pass = Matcher { rewriter: Rewriter::new(function), side: function.attributes.matrix_unit_side };
    pass.body();
    let mut matched = pass.rewriter.finish();
    matched.attributes.matrix_unit_side = None;
    matched
}

struct Matcher<'a> {
    rewriter: Rewriter<'a>,
    /// The side of the matrix unit, or `None` if the function does not request one.
    side: Option<i64>,
}

/// A loop nest of the form `for i { for j { c[i, j] += sum(for k { a[i, k] * b[k, j] }) } }`.
struct MatmulNest<'a> {
    function: &'a Function,
    /// The loops over `i`, `j` and `k`.
    loops: [ForOp<'a>; 3],
    /// The values that are defined in the nest.
    inside: EntitySet<Value>,
}

/// The load by which the nest reads one of its three matrices.
struct MatrixAccess {
    buffer: Value,
    index: Value,
    /// The positions in [`MatmulNest::loops`] of the loops over the matrix's rows and over its columns.
    axes: [usize; 2],
}

impl<'a> MatmulNest<'a> {
    /// Matches the loop `rows` and its body. Returns the nest and its accesses to `a`, `b` and `c`, or `None` if the
    /// loops compute anything else.
    fn new(function: &'a Function, rows: &'a OpData) -> Option<(MatmulNest<'a>, [MatrixAccess; 3])> {
        let impure_ops = |outer: &OpData| -> Option<Vec<&'a OpData>> {
            let ForOp { step: 1, body, .. } = outer.dyn_cast()? else { return None };
            let ops = function[body].ops.iter().map(|&op| &function[op]);
            Some(ops.filter(|op| !op.opcode.is_pure()).collect())
        };
        let [columns] = impure_ops(rows)?[..] else { return None };
        let [depth_loop, c_load, store] = impure_ops(columns)?[..] else { return None };
        let [first, second] = impure_ops(depth_loop)?[..] else { return None };
        let loops @ [_, _, reduction] = [rows, columns, depth_loop].map(OpData::cast::<ForOp>);
        let (result_load, result_store): (LoadOp, StoreOp) = (c_load.dyn_cast()?, store.dyn_cast()?);
        let has_matmul_form = [first, second].iter().all(|load| load.opcode == Opcode::Load)
            && [c_load, first, second, store].iter().all(|access| access.kind.has_default_attributes())
            && loops.map(|for_op| for_op.carried.len()) == [0, 0, 1]
            && result_store.buffer == result_load.buffer
            && function.float_constant(reduction.carried[0]) == Some(0.0);
        let uncast = |value| function.defining_op::<CastOp>(value).map_or(value, |cast| cast.operand);
        let operands = |value, opcode| function.defined_by(value, opcode).map(|op| [op.operands[0], op.operands[1]]);
        let body = &function[reduction.body];
        let [sum, product] = operands(*body.yields.first().filter(|_| has_matmul_form)?, Opcode::Add)?;
        let mut factors = operands(product, Opcode::Mul)?.map(uncast);
        factors.sort();
        if sum != body.params[1]
            || factors != [first.results[0], second.results[0]]
            || *function.ty(sum) != Scalar::F32.into()
            || operands(uncast(result_store.value), Opcode::Add)?.map(uncast)
                != [c_load.results[0], depth_loop.results[0]]
            || result_store.index != result_load.index
        {
            return None;
        }

        let mut inside = EntitySet::new();
        let mut define = |op: &OpData| {
            inside.extend(op.regions.iter().flat_map(|&region| &function[region].params).chain(&op.results).copied())
        };
        define(rows);
        function.walk(loops[0].body, &mut define);
        let nest = MatmulNest { function, loops, inside };
        let is_rectangular = loops[1..]
            .iter()
            .flat_map(|for_op| [for_op.lower, for_op.upper])
            .all(|bound| nest.dependence_mask(bound) == Some(0));
        let matrix = |load: &OpData, axes: [usize; 2]| {
            let LoadOp { buffer, index, .. } = load.cast();
            let uses_only_axes = nest.dependence_mask(index)? & !(1 << axes[0] | 1 << axes[1]) == 0;
            let is_float = function.ty(load.results[0]).as_scalar()?.widened() == function.ty(sum).element();
            (uses_only_axes && is_float && is_rectangular).then_some(MatrixAccess { buffer, index, axes })
        };
        let factors = |a, b| matrix(a, [0, 2]).zip(matrix(b, [2, 1]));
        let ((a, b), c) = (factors(first, second).or_else(|| factors(second, first))?, matrix(c_load, [0, 1])?);
        Some((nest, [a, b, c]))
    }

    fn induction_variable(&self, loop_index: usize) -> Value {
        self.function[self.loops[loop_index].body].params[0]
    }

    /// Returns a mask with bit `n` set if `value` depends on the induction variable of `loops[n]`. Returns `None` if
    /// `value` is not affine in the induction variables.
    fn dependence_mask(&self, value: Value) -> Option<u8> {
        if let Some(loop_index) = (0..3).find(|&loop_index| self.induction_variable(loop_index) == value) {
            return Some(1 << loop_index);
        }
        if !self.inside.contains(value) {
            return Some(0);
        }
        let op = Some(&self.function[self.function[value].definition?]).filter(|op| op.opcode.is_pure())?;
        let masks: Vec<u8> = op.operands.iter().map(|&operand| self.dependence_mask(operand)).collect::<Option<_>>()?;
        let combined = masks.iter().fold(0, |union, mask| union | mask);
        (combined == 0 || op.opcode == Opcode::Add || (op.opcode == Opcode::Mul && masks.contains(&0)))
            .then_some(combined)
    }

    /// Builds the value that `value` has in the first iteration of all three loops.
    fn value_at_start(&self, value: Value, rewriter: &mut Rewriter) -> Value {
        if let Some(loop_index) = (0..3).find(|&loop_index| self.induction_variable(loop_index) == value) {
            return self.value_at_start(self.loops[loop_index].lower, rewriter);
        }
        let Some(op) =
            self.function[value].definition.filter(|_| self.inside.contains(value)).map(|op| &self.function[op])
        else {
            return rewriter.get(value);
        };
        let operands: Vec<Value> = op.operands.iter().map(|&operand| self.value_at_start(operand, rewriter)).collect();
        rewriter.builder.append(op.kind.clone(), &operands, &[], &[self.function.ty(value).clone()])[0]
    }

    /// Builds the amount by which the affine `value` grows in one iteration of `loops[loop_index]`.
    fn stride(&self, value: Value, loop_index: usize, rewriter: &mut Rewriter) -> Value {
        if value == self.induction_variable(loop_index)
            || self.dependence_mask(value).unwrap_or(0) >> loop_index & 1 == 0
        {
            return rewriter.builder.index((value == self.induction_variable(loop_index)).into());
        }
        let op = &self.function[self.function[value].definition.expect("the value is affine")];
        let part = |&operand: &Value| match op.opcode == Opcode::Mul && self.dependence_mask(operand) == Some(0) {
            true => self.value_at_start(operand, rewriter),
            false => self.stride(operand, loop_index, rewriter),
        };
        let parts: Vec<Value> = op.operands.iter().map(part).collect();
        rewriter.builder.arith(op.opcode, &parts)
    }
}

impl<'a> Rewrite<'a> for Matcher<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some((side, (nest, matrices))) =
            self.side.and_then(|side| Some((side, MatmulNest::new(self.rewriter.source, op)?)))
        else {
            return self.copy(op);
        };
        let rewriter = &mut self.rewriter;
        let [rows, columns, depth] = nest.loops.map(|for_op| {
            let [lower, upper] = [for_op.lower, for_op.upper].map(|bound| nest.value_at_start(bound, rewriter));
            rewriter.builder.sub(upper, lower)
        });
        let [a, b, c] = matrices.map(|MatrixAccess { buffer, index, axes }| {
            let (buffer, start) = (rewriter.get(buffer), nest.value_at_start(index, rewriter));
            let [row_stride, column_stride] = axes.map(|loop_index| nest.stride(index, loop_index, rewriter));
            StridedMatrix { buffer, start, row_stride, column_stride }
        });
        rewriter.builder.effect(MatmulOp { rows, columns, depth, a, b, c, unit_side: side });
    }
}
