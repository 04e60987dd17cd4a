//! Evaluates what is constant, and applies identities that hold exactly.
//!
//! A constant term of an index moves outwards until it becomes the `offset` of a load or a store, so that the copies
//! of an unrolled loop share one address.

use sparsec_dialects::{
    AddOp, Builder, CompareOp, ConstOp, ForOp, Function, IfOp, MAX_OFFSET, MemoryAccess, MulOp, OpData, Opcode,
    RequireOp, Rewrite, Rewriter, Scalar, SubOp, Type, Value, Values,
};

use super::trip_count::trip_count;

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
            Opcode::If => self.branch(op),
            Opcode::For => self.short_loop(op.cast()),
            Opcode::Load | Opcode::Store | Opcode::Prefetch => Some(self.access(op)),
            Opcode::Require => {
                let condition = self.0.get(op.cast::<RequireOp>().condition);
                (self.0.new.function().integer_constant(condition) == Some(1)).then(Values::new)
            }
            opcode if opcode.is_pure() => {
                let operands = self.0.all(&op.operands);
                pure(&mut self.0.new, op, &operands, self.0.old.ty(op.results[0])).map(|value| [value][..].into())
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
    fn branch(&mut self, op: &'a OpData) -> Option<Values> {
        let IfOp { condition, then, otherwise, .. } = op.cast();
        let condition = self.0.get(condition);
        if let Some(constant) = self.0.new.function().integer_constant(condition) {
            return Some(self.inline(if constant == 0 { otherwise } else { then }, &[]));
        }
        let regions = [self.copy_region(op, 0), self.copy_region(op, 1)];
        let results = self.0.new.branch(condition, regions[0], regions[1]);
        let function = self.0.new.function();
        let outcomes = function[regions[0]].yields.iter().zip(&function[regions[1]].yields);
        let simplest = |(result, (&then, &otherwise)): (Value, (&Value, &Value))| {
            choice(function, condition, then, otherwise).unwrap_or(result)
        };
        Some(results.into_iter().zip(outcomes).map(simplest).collect())
    }

    fn short_loop(&mut self, ForOp { lower, upper, carried, step, gpu_threads, body, .. }: ForOp) -> Option<Values> {
        let ([lower, upper], carried) = (self.0.get_each([lower, upper]), self.0.all(carried));
        match trip_count(self.0.new.function(), lower, upper, step)? {
            0 => Some(carried),
            // An outermost loop that asks for threads is what puts its body on a GPU.
            1 if gpu_threads.is_some() && self.0.new.depth() == 1 => None,
            1 => Some(self.inline(body, &[&[lower], &carried[..]].concat())),
            _ => None,
        }
    }

    fn access(&mut self, op: &OpData) -> Values {
        let mut access = op.cast::<MemoryAccess>().map_operands(|operand| self.0.get(operand));
        let (old, builder) = (self.0.old, &mut self.0.new);
        let (base, constant) = split(builder.function(), access.index);
        if let Some(base) = base.filter(|_| access.offset.saturating_add(constant).unsigned_abs() <= MAX_OFFSET as u64)
        {
            (access.index, access.offset) = (base, access.offset + constant);
        }
        let count = access.lane_count.and_then(|count| builder.function().integer_constant(count));
        if count.is_some_and(|count| count >= old.ty(op.accessed_value()).lanes().into()) {
            access.lane_count = None;
        }
        builder.op(access, &old.types(&op.results))
    }
}

/// `condition ? then : otherwise`, where that needs no operation.
fn choice(function: &Function, condition: Value, then: Value, otherwise: Value) -> Option<Value> {
    match [condition, then, otherwise].map(|value| function.integer_constant(value)) {
        _ if then == otherwise => Some(then),
        [Some(constant), ..] => Some(if constant == 0 { otherwise } else { then }),
        [_, Some(1), Some(0)] if function.ty(then) == &Type::BOOL => Some(condition),
        _ => None,
    }
}

/// An index as something else, if there is anything else, plus a constant.
fn split(function: &Function, index: Value) -> (Option<Value>, i64) {
    let sum =
        function.defining_op::<AddOp>(index).and_then(|add| Some((add.left, function.integer_constant(add.right)?)));
    match (function.integer_constant(index), sum) {
        (Some(constant), _) => (None, constant),
        (_, Some((base, constant))) => (Some(base), constant),
        _ => (Some(index), 0),
    }
}

fn join(builder: &mut Builder, base: Option<Value>, constant: i64) -> Value {
    match (base, constant) {
        (None, _) => builder.index(constant),
        (Some(base), 0) => base,
        (Some(base), _) => builder.offset(base, constant),
    }
}

fn index_arithmetic(builder: &mut Builder, opcode: Opcode, left: Value, right: Value) -> Option<Value> {
    let ((left_base, left), (right_base, right)) = (split(builder.function(), left), split(builder.function(), right));
    let (base, constant) = match (opcode, left_base, right_base) {
        (Opcode::Add, Some(first), Some(second)) if let Some(rest) = cancelled(builder.function(), first, second) => {
            (Some(rest), left.wrapping_add(right))
        }
        (Opcode::Add, Some(first), Some(second)) => (Some(builder.add(first, second)), left.wrapping_add(right)),
        (Opcode::Add, ..) => (left_base.or(right_base), left.wrapping_add(right)),
        (Opcode::Sub, ..) if left_base == right_base || are_one_multiple(builder.function(), left_base, right_base) => {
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
    Some(join(builder, base, constant))
}

/// `first + second`, where that is `a + (b - a)` or `(a * n + b) + a * -n`: the `b`.
fn cancelled(function: &Function, first: Value, second: Value) -> Option<Value> {
    if let Some(SubOp { left: rest, right: subtracted }) = function.defining_op(second) {
        return (subtracted == first).then_some(rest);
    }
    let (AddOp { left: start, right: rest }, (base, factor)) =
        (function.defining_op(first)?, multiple(function, second)?);
    (multiple(function, start)? == (base, factor.checked_neg()?)).then_some(rest)
}

/// An index as something times a constant.
fn multiple(function: &Function, index: Value) -> Option<(Value, i64)> {
    let MulOp { left, right } = function.defining_op(index)?;
    Some((left, function.integer_constant(right)?))
}

fn are_one_multiple(function: &Function, left: Option<Value>, right: Option<Value>) -> bool {
    let [left, right] = [left, right].map(|index| multiple(function, index?));
    left.is_some() && left == right
}

fn scale(builder: &mut Builder, base: Option<Value>, factor: i64) -> Option<Value> {
    match factor {
        0 => None,
        1 => base,
        _ => base.map(|base| builder.by_constant(Opcode::Mul, base, factor)),
    }
}

fn pure(builder: &mut Builder, op: &OpData, operands: &[Value], ty: &Type) -> Option<Value> {
    let function = builder.function();
    let integer = |number: usize| function.integer_constant(operands[number]);
    let is_one = |number: usize| function.float_constant(operands[number]) == Some(1.0) || integer(number) == Some(1);
    match (op.opcode, operands) {
        (Opcode::Select, &[condition, then, otherwise]) => choice(function, condition, then, otherwise),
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
        (opcode, &[left, right]) if *ty == Type::INDEX => index_arithmetic(builder, opcode, left, right),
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
