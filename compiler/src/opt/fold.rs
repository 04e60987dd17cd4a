//! Constant folding and algebraic simplification. Lowering emits general code, and relies on this pass to simplify it
//! where sizes are known.
//!
//! ```text
//! j = i + 4                  x = load p, i [offset = 4]
//! x = load p, j              yield x
//! y = x * 1.0
//! if true { yield y }
//! ```
//!
//! Only identities that hold exactly are applied: `x + 0.0` and `x * 0.0` stay, because of -0, infinity and NaN. A
//! branch on a constant, and a loop with a trip count of 0 or 1, are replaced by the code that they run.
//!
//! Index arithmetic is kept in the form `base + constant`. The constant ends up as the `offset` of a load or a store,
//! so that the copies of an unrolled loop body share one address computation.

use sparsec_dialects::{
    AddOp, Builder, CompareOp, ConstOp, ForOp, Function, IfOp, MAX_OFFSET, MaskBitsOp, MemoryAccess, MulOp, NumberKind,
    OpData, Opcode, Predicate, ReduceLanesOp, Reduction, RequireOp, Rewrite, Rewriter, Scalar, SelectOp, SubOp, Type,
    Value, Values,
};

use crate::analysis::trip_count::{add_constant_term, split_constant_term, trip_count};

pub fn run(function: &Function) -> Function {
    let mut pass = Folder(Rewriter::new(function));
    pass.body();
    pass.0.finish()
}

struct Folder<'a>(Rewriter<'a>);

impl<'a> Rewrite<'a> for Folder<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn op(&mut self, op: &'a OpData) {
        let folded = match op.opcode {
            Opcode::If => self.fold_branch(op),
            Opcode::For => self
                .fold_short_loop(op.cast())
                .or_else(|| self.fold_counting_loop(op.cast()))
                .or_else(|| Some(self.fold_flags(op))),
            Opcode::Load | Opcode::Store | Opcode::Prefetch => Some(self.fold_access(op)),
            Opcode::Require => {
                let condition = self.0.get(op.cast::<RequireOp>().condition);
                (self.0.builder.function().integer_constant(condition) == Some(1)).then(Values::new)
            }
            opcode if opcode.is_pure() => {
                let operands = self.0.all(&op.operands);
                let (builder, ty) = (&mut self.0.builder, self.0.source.ty(op.results[0]));
                let is_an_integer = ty.element().kind() == NumberKind::Integer && *ty != Type::INDEX;
                fold_pure(builder, op, &operands, ty)
                    .or_else(|| is_an_integer.then(|| fold_counting(builder, op, &operands, ty))?)
                    .map(|value| [value][..].into())
            }
            _ => None,
        };
        match folded {
            Some(results) => self.0.set_each(&op.results, &results),
            None => self.copy(op),
        }
    }
}

impl<'a> Folder<'a> {
    /// Emits a simplified `loop.if`, or only the arm that a constant condition takes, and returns its results.
    fn fold_branch(&mut self, op: &'a OpData) -> Option<Values> {
        let IfOp { condition, then, otherwise, .. } = op.cast();
        let condition = self.0.get(condition);
        if let Some(constant) = self.0.builder.function().integer_constant(condition) {
            return Some(self.inline(if constant == 0 { otherwise } else { then }, &[]));
        }
        let regions = [self.copy_region(op, 0), self.copy_region(op, 1)];
        let results = self.0.builder.branch(condition, regions[0], regions[1]);
        let function = self.0.builder.function();
        let outcomes = function[regions[0]].yields.iter().zip(&function[regions[1]].yields);
        let simplest = |(result, (&then, &otherwise)): (Value, (&Value, &Value))| {
            fold_select(function, condition, then, otherwise).unwrap_or(result)
        };
        Some(results.into_iter().zip(outcomes).map(simplest).collect())
    }

    /// Replaces a loop whose trip count is 0 or 1, and returns its results. Returns `None` if the loop must stay.
    fn fold_short_loop(
        &mut self,
        ForOp { lower, upper, carried, step, gpu_threads, body, .. }: ForOp,
    ) -> Option<Values> {
        let ([lower, upper], carried) = (self.0.get_each([lower, upper]), self.0.all(carried));
        match trip_count(self.0.builder.function(), lower, upper, step)? {
            0 => Some(carried),
            // An outermost loop that requests GPU threads must stay, or its body would run on the host.
            1 if gpu_threads.is_some() && self.0.builder.depth() == 1 => None,
            1 => Some(self.inline(body, &[&[lower], &carried[..]].concat())),
            _ => None,
        }
    }

    /// Replaces a serial loop that only counts its iterations by their number.
    fn fold_counting_loop(
        &mut self,
        ForOp { lower, upper, carried, step, gpu_threads, body, .. }: ForOp,
    ) -> Option<Values> {
        let (old, body) = (self.0.source, &self.0.source[body]);
        let (&[initial], &[next], 1, None) = (carried, &body.yields[..], step, gpu_threads) else { return None };
        let only_counts = *old.ty(next) == Type::INDEX
            && split_constant_term(old, next) == (Some(body.params[1]), 1)
            && body.ops.iter().all(|&op| old[op].opcode.is_pure() || old[op].opcode == Opcode::Load);
        only_counts.then_some(())?;
        let ([lower, upper, initial], builder) = (self.0.get_each([lower, upper, initial]), &mut self.0.builder);
        let length = builder.sub(upper, lower);
        let count = builder.by_constant(Opcode::Max, length, 0);
        Some([builder.add(initial, count)][..].into())
    }

    /// Copies a loop, and returns its results. A flag that starts false and that each iteration sets is replaced by a
    /// test of the bounds, so that the loop need not carry it.
    fn fold_flags(&mut self, op: &'a OpData) -> Values {
        self.copy(op);
        let (mut results, builder) = (self.0.all(&op.results), &mut self.0.builder);
        for position in 0..results.len() {
            let function = builder.function();
            if let Some(ForOp { lower, upper, carried, gpu_threads: None, body, .. }) =
                function.defining_op(results[position])
                && *function.ty(results[position]) == Type::BOOL
                && [carried[position], function[body].yields[position]].map(|it| function.integer_constant(it))
                    == [Some(0), Some(1)]
            {
                results[position] = builder.compare(Predicate::Less, lower, upper);
            }
        }
        results
    }

    /// Emits a load, store or prefetch, with the constant term of its index moved into its offset. Drops a lane count
    /// that covers the whole vector.
    fn fold_access(&mut self, op: &OpData) -> Values {
        let mut access = op.cast::<MemoryAccess>().map_operands(|operand| self.0.get(operand));
        let (old, builder) = (self.0.source, &mut self.0.builder);
        let (base, constant) = split_constant_term(builder.function(), access.index);
        if let Some(base) = base.filter(|_| access.offset.saturating_add(constant).unsigned_abs() <= MAX_OFFSET as u64)
        {
            (access.index, access.offset) = (base, access.offset + constant);
        }
        let count = access
            .active_lanes
            .filter(|&active| builder.ty(active).lanes() == 1)
            .and_then(|count| builder.function().integer_constant(count));
        if count.is_some_and(|count| count >= old.ty(op.accessed_value()).lanes().into()) {
            access.active_lanes = None;
        }
        builder.op(access, &old.types(&op.results))
    }
}

/// Returns an existing value that equals `condition ? then : otherwise`, if there is one.
fn fold_select(function: &Function, condition: Value, then: Value, otherwise: Value) -> Option<Value> {
    match [condition, then, otherwise].map(|value| function.integer_constant(value)) {
        _ if then == otherwise => Some(then),
        [Some(constant), ..] => Some(if constant == 0 { otherwise } else { then }),
        [_, Some(1), Some(0)] if function.ty(then) == &Type::BOOL => Some(condition),
        _ => None,
    }
}

/// Builds an operation on two indices in the form `base + constant`. Returns `None` if no rule applies.
fn fold_index_arithmetic(builder: &mut Builder, opcode: Opcode, left: Value, right: Value) -> Option<Value> {
    let ((left_base, left), (right_base, right)) =
        (split_constant_term(builder.function(), left), split_constant_term(builder.function(), right));
    let (base, constant) = match (opcode, left_base, right_base) {
        (Opcode::Add, Some(first), Some(second))
            if let Some(remaining) = cancel_terms(builder.function(), first, second) =>
        {
            (Some(remaining), left.wrapping_add(right))
        }
        (Opcode::Add, Some(first), Some(second))
            if let Some(((base, factor), other)) =
                as_multiple(builder.function(), first).zip(as_multiple(builder.function(), second))
                && other == (base, factor.wrapping_neg()) =>
        {
            (None, left.wrapping_add(right))
        }
        (Opcode::Add, Some(first), Some(second)) => (Some(builder.add(first, second)), left.wrapping_add(right)),
        (Opcode::Add, ..) => (left_base.or(right_base), left.wrapping_add(right)),
        (Opcode::Sub, ..)
            if left_base == right_base || are_equal_multiples(builder.function(), left_base, right_base) =>
        {
            (None, left.wrapping_sub(right))
        }
        (Opcode::Sub, _, None) => (left_base, left.wrapping_sub(right)),
        (Opcode::Mul, base, None) => (scale(builder, base, right), left.wrapping_mul(right)),
        (Opcode::Mul, None, base) => (scale(builder, base, left), left.wrapping_mul(right)),
        (Opcode::Div, None, None) => (None, (left as u64).checked_div(right as u64)? as i64),
        (Opcode::Div, _, None) if right == 1 => (left_base, left),
        (Opcode::Min, None, None) => (None, left.min(right)),
        (Opcode::Max, None, None) => (None, left.max(right)),
        _ => return None,
    };
    Some(add_constant_term(builder, base, constant))
}

/// Returns `b` if `first + second` has the form `a + (b - a)` or `(a * n + b) + a * -n`.
fn cancel_terms(function: &Function, first: Value, second: Value) -> Option<Value> {
    if let Some(SubOp { left: remaining, right: subtracted }) = function.defining_op(second) {
        return (subtracted == first).then_some(remaining);
    }
    let (AddOp { left: start, right: remaining }, (base, factor)) =
        (function.defining_op(first)?, as_multiple(function, second)?);
    (as_multiple(function, start)? == (base, factor.checked_neg()?)).then_some(remaining)
}

/// Matches `index` against `base * constant`.
fn as_multiple(function: &Function, index: Value) -> Option<(Value, i64)> {
    let MulOp { left, right } = function.defining_op(index)?;
    Some((left, function.integer_constant(right)?))
}

/// Whether both indices are the same value times the same constant.
fn are_equal_multiples(function: &Function, left: Option<Value>, right: Option<Value>) -> bool {
    let [left, right] = [left, right].map(|index| as_multiple(function, index?));
    left.is_some() && left == right
}

/// Builds `base * factor`. `None` stands for zero, in `base` and in the result.
fn scale(builder: &mut Builder, base: Option<Value>, factor: i64) -> Option<Value> {
    match factor {
        0 => None,
        1 => base,
        _ => base.map(|base| builder.by_constant(Opcode::Mul, base, factor)),
    }
}

/// Matches `value` against `flag ? 1 : 0`, which is what a cast of a `bool` is expanded to.
fn cast_flag(function: &Function, value: Value) -> Option<Value> {
    let SelectOp { condition, if_true, if_false } = function.defining_op(value)?;
    let is_a_cast = [if_true, if_false].map(|choice| function.integer_constant(choice)) == [Some(1), Some(0)];
    (is_a_cast && function.ty(condition).lanes() == function.ty(value).lanes()).then_some(condition)
}

/// Keeps arithmetic on integers that are 0 or 1 in `bool`s, whose vectors are masks. A count of a mask's lanes then
/// takes two instructions.
fn fold_counting(builder: &mut Builder, op: &OpData, operands: &[Value], ty: &Type) -> Option<Value> {
    let function = builder.function();
    let is_zero = |value: Value| function.integer_constant(value) == Some(0);
    let flag = match (op.opcode, operands) {
        (Opcode::Add, &[left, right]) if ty.lanes() > 1 => {
            return if is_zero(left) { Some(right) } else { is_zero(right).then_some(left) };
        }
        (Opcode::Mul, &[left, right]) => {
            let flags = [cast_flag(function, left)?, cast_flag(function, right)?];
            builder.arith(Opcode::And, &flags)
        }
        (Opcode::Select | Opcode::Blend, &[lanes, chosen, other]) if ty.lanes() > 1 && is_zero(other) => {
            let flag = cast_flag(function, chosen)?;
            let none = builder.constant(0, ty.with_element(Scalar::Bool));
            builder.arith(op.opcode, &[lanes, flag, none])
        }
        _ => {
            op.dyn_cast::<ReduceLanesOp>().filter(|op| op.reduction == Reduction::Sum)?;
            // Only code for a machine with such masks ends a sum with a `blend` of them.
            let mask =
                cast_flag(function, operands[0]).filter(|&mask| function.defined_by(mask, Opcode::Blend).is_some())?;
            let bits = builder.value(MaskBitsOp::new(mask), Type::INDEX);
            let count = builder.arith(Opcode::CountOnes, &[bits]);
            return Some(builder.cast(count, ty.element()));
        }
    };
    let [zero, one] = [0, 1].map(|constant| builder.constant(constant, ty.clone()));
    Some(builder.select(flag, one, zero))
}

/// Returns a simpler value for the pure `op`, whose rewritten operands are `operands` and whose result has the type
/// `ty`. Returns `None` if no rule applies.
fn fold_pure(builder: &mut Builder, op: &OpData, operands: &[Value], ty: &Type) -> Option<Value> {
    let function = builder.function();
    let integer = |position: usize| function.integer_constant(operands[position]);
    let is_one =
        |position: usize| function.float_constant(operands[position]) == Some(1.0) || integer(position) == Some(1);
    match (op.opcode, operands) {
        (Opcode::Select, &[condition, then, otherwise]) => fold_select(function, condition, then, otherwise),
        (Opcode::Compare, &[left, _]) if function.ty(left).element().is_signed_integer() && ty.lanes() == 1 => {
            let holds = op.cast::<CompareOp>().predicate.holds(integer(0)?, integer(1)?);
            Some(builder.bool(holds))
        }
        (Opcode::Not, _) => integer(0).map(|constant| builder.constant(1 - constant, ty.clone())),
        (Opcode::And | Opcode::Or, &[left, right]) if ty.element() == Scalar::Bool => {
            let neutral = i64::from(op.opcode == Opcode::And);
            match (integer(0), integer(1)) {
                (Some(constant), _) => Some(if constant == neutral { right } else { left }),
                (_, Some(constant)) => Some(if constant == neutral { left } else { right }),
                _ => (left == right).then_some(left),
            }
        }
        (opcode, &[left, right]) if *ty == Type::INDEX => fold_index_arithmetic(builder, opcode, left, right),
        (Opcode::Mul | Opcode::Div, &[left, _]) if is_one(1) => Some(left),
        (Opcode::Mul, &[_, right]) if is_one(0) => Some(right),
        (Opcode::Splat, &[scalar]) => {
            let value = function.constant(scalar)?;
            Some(builder.value(ConstOp { value }, ty.clone()))
        }
        (Opcode::Blend, &[_, first, _]) => (integer(0)? >= ty.lanes().into()).then_some(first),
        _ => None,
    }
}
