//! Rewrites a loop's body so that each varying value has a lane for each of several iterations.
//!
//! ```text
//! j = crd[p]                     j = crd[p..p + 8]
//! if j < i {                     mask = j < splat(i)
//!   total += a[p] * x[j]         total = mask ? total + a[p..p + 8, mask] * gather(x, j, mask) : total
//! }
//! ```
//!
//! An index of unit stride stays scalar, and has the value for the first lane. Any other index is [`Scattered`], and a
//! load from it is a gather. Where lanes disagree on a branch, both arms run under masks (if-conversion).

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use sparsec_dialects::{
    ConstOp, GatherOp, IfOp, IotaOp, LoadOp, MAX_OFFSET, MaskBitsOp, OpData, Opcode, PermuteOp, Predicate, Region,
    Rewrite, Rewriter, Scalar, SplatOp, Type, Value, Values,
};

use super::find;
use super::scattered::Scattered;
use crate::analysis::dependence::Varying;

/// An arm of a branch with more operations than this is skipped when no lane takes it. A shorter one costs less than
/// the mispredictions would.
const MAX_UNGUARDED_OPS: usize = 32;

pub struct Widener<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    varying: &'r Varying<'r>,
    lanes: u32,
    /// A count of leading lanes, or a mask. `None` if all lanes are active.
    active_lanes: Option<Value>,
    /// The replacements of the varying indices that lack unit stride.
    pub scattered: FxHashMap<Value, Scattered>,
}

impl<'r, 'a> Widener<'r, 'a> {
    pub fn new(
        rewriter: &'r mut Rewriter<'a>,
        varying: &'r Varying<'r>,
        lanes: u32,
        active_lanes: Option<Value>,
    ) -> Self {
        Widener { rewriter, varying, lanes, active_lanes, scattered: FxHashMap::default() }
    }

    fn vector_type(&self, element: Scalar) -> Type {
        Type::Vector(if element == Scalar::Index { Scalar::I64 } else { element }, self.lanes)
    }

    fn becomes_vector(&self, value: Value) -> bool {
        self.varying.contains(value) && self.rewriter.source.ty(value).element().is_element()
    }

    /// A vector with the new `scalar` in each lane. An index becomes an `i64`.
    fn splat(&mut self, scalar: Value) -> Value {
        let ty = self.vector_type(self.rewriter.builder.ty(scalar).element());
        let builder = &mut self.rewriter.builder;
        if let Some(constant) = builder.function().constant(scalar) {
            return builder.value(ConstOp::new(constant), ty);
        }
        let lane = builder.cast(scalar, ty.element());
        builder.value(SplatOp::new(lane), ty)
    }

    /// A vector for the source `scalar`, whether or not it varies.
    pub fn vector(&mut self, scalar: Value) -> Value {
        if self.becomes_vector(scalar) {
            return self.rewriter.get(scalar);
        }
        if !self.varying.contains(scalar) {
            return self.splat(self.rewriter.get(scalar));
        }
        let Scattered { base, offsets, scale, .. } = self.as_scattered(scalar);
        let (base, builder) = (self.splat(base), &mut self.rewriter.builder);
        let offsets = builder.cast(offsets, Scalar::I64);
        builder.multiply_add(offsets, scale, base)
    }

    /// The lanes of the varying source `index`.
    fn as_scattered(&mut self, index: Value) -> Scattered {
        self.scattered.get(&index).copied().unwrap_or_else(|| {
            let offsets = self.rewriter.builder.value(IotaOp::new(), Type::Vector(Scalar::I32, self.lanes));
            Scattered { base: self.rewriter.get(index), offsets, scale: 1, window: None }
        })
    }

    /// The mask of the active lanes in which the source `condition` is `wanted`.
    pub fn lanes_where(&mut self, condition: Value, wanted: bool) -> Value {
        let (holds, builder) = (self.vector(condition), &mut self.rewriter.builder);
        let holds = if wanted { holds } else { builder.arith(Opcode::Not, &[holds]) };
        match self.active_lanes {
            None => holds,
            Some(mask) if builder.ty(mask).lanes() > 1 => builder.and(mask, holds),
            Some(count) => {
                let none = builder.constant(0, builder.ty(holds).clone());
                builder.arith(Opcode::Blend, &[count, holds, none])
            }
        }
    }

    /// Applies `op` to a vector for each of its numeric operands.
    fn lanewise(&mut self, op: &OpData) -> Values {
        let (old, is_an_access) = (self.rewriter.source, matches!(op.opcode, Opcode::Load | Opcode::Store));
        let operand = |(position, &value): (usize, &Value)| {
            let is_uniform_condition = (op.opcode, position) == (Opcode::Select, 0) && !self.varying.contains(value);
            let is_data = old.ty(value).as_scalar().is_some_and(|scalar| scalar.is_element() || !is_an_access);
            if is_data && !is_uniform_condition { self.vector(value) } else { self.rewriter.get(value) }
        };
        let mut operands: Values = op.operands.iter().enumerate().map(operand).collect();
        operands.extend(self.active_lanes.filter(|_| is_an_access));
        let types = Vec::from_iter(op.results.iter().map(|&result| self.vector_type(old.ty(result).element())));
        match op.opcode {
            Opcode::Cast => smallvec![self.rewriter.builder.cast(operands[0], types[0].element())],
            _ => self.rewriter.builder.append(op.kind.clone(), &operands, &[], &types),
        }
    }

    /// The lanes of the index that `op` computes. Uniform terms and constant factors stay out of the vector.
    fn scatter(&mut self, op: &OpData) -> Scattered {
        let (old, mut operands) = (self.rewriter.source, op.operands.clone());
        operands.sort_by_key(|&operand| !self.varying.contains(operand));
        match (op.opcode, &operands[..]) {
            (Opcode::Add, &[index, term]) if !self.varying.contains(term) => {
                let (index, term) = (self.as_scattered(index), self.rewriter.get(term));
                Scattered { base: self.rewriter.builder.add(index.base, term), window: None, ..index }
            }
            (Opcode::Mul, &[index, factor])
                if let Some(factor @ 1..=MAX_OFFSET) = old.integer_constant(factor)
                    && let index = self.as_scattered(index)
                    && index.scale * factor <= MAX_OFFSET =>
            {
                let base = self.rewriter.builder.by_constant(Opcode::Mul, index.base, factor);
                Scattered { base, scale: index.scale * factor, window: None, ..index }
            }
            _ => {
                let is_a_widening = op.opcode == Opcode::Cast && *old.ty(operands[0]) != Type::BOOL;
                let offsets = if is_a_widening { self.vector(operands[0]) } else { self.lanewise(op)[0] };
                Scattered { base: self.rewriter.builder.index(0), offsets, scale: 1, window: None }
            }
        }
    }

    fn gather(&mut self, load: LoadOp, Scattered { base, offsets, scale, window }: Scattered, ty: Type) -> Value {
        let (buffer, builder) = (self.rewriter.get(load.buffer), &mut self.rewriter.builder);
        let Some(count) = window.filter(|_| load.offset == 0) else {
            let index = builder.offset(base, load.offset);
            return builder.value(GatherOp { buffer, index, offsets, active_lanes: self.active_lanes, scale }, ty);
        };
        let elements = builder.value(LoadOp { active_lanes: Some(count), ..LoadOp::new(buffer, base) }, ty.clone());
        // Most machines permute only lanes of 32 bits or more.
        let wide = if ty.element().is_half() { elements } else { builder.cast(elements, ty.element().widened()) };
        let permuted = builder.value(PermuteOp::new(offsets, wide), builder.ty(wide).clone());
        builder.cast(permuted, ty.element())
    }

    /// Emits `arm` for the lanes in `mask`, and returns a vector for each value that it yields.
    fn masked_arm(&mut self, arm: Region, mask: Value) -> Values {
        let (old, outer) = (self.rewriter.source, self.active_lanes.replace(mask));
        // No mask keeps a uniform load, or the bounds of a loop, within range.
        let (mut size, mut is_unsafe_with_no_lanes) = (0, false);
        old.walk(arm, &mut |op| {
            size += usize::from(op.opcode != Opcode::Const);
            is_unsafe_with_no_lanes |= match op.opcode {
                Opcode::Load => !self.varying.any(&op.results),
                opcode => !opcode.is_pure() && !matches!(opcode, Opcode::Store | Opcode::If),
            };
        });
        let is_guarded = is_unsafe_with_no_lanes || size > MAX_UNGUARDED_OPS;
        if is_guarded {
            self.rewriter.builder.open();
        }
        self.ops(arm);
        let yields: Values = old[arm].yields.iter().map(|&value| self.vector(value)).collect();
        self.active_lanes = outer;
        if !is_guarded {
            return yields;
        }
        let builder = &mut self.rewriter.builder;
        let (is_taken, unused) = builder.at_depth(builder.depth() - 1, |builder| {
            let bits = builder.value(MaskBitsOp::new(mask), Type::INDEX);
            let unused = Values::from_iter(yields.iter().map(|&value| builder.constant(0, builder.ty(value).clone())));
            (builder.compare_with(Predicate::NotEqual, bits, 0), unused)
        });
        builder.close_if(is_taken, &yields, &unused)
    }

    fn convert_branch(&mut self, IfOp { condition, then, otherwise, .. }: IfOp) -> Values {
        let [if_true, if_false] = [(then, true), (otherwise, false)].map(|(arm, wanted)| {
            let mask = self.lanes_where(condition, wanted);
            self.masked_arm(arm, mask)
        });
        let condition = self.vector(condition);
        if_true.into_iter().zip(if_false).map(|(a, b)| self.rewriter.builder.select(condition, a, b)).collect()
    }
}

impl<'a> Rewrite<'a> for Widener<'_, 'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self.rewriter
    }

    fn new_types(&mut self, value: Value) -> Vec<Type> {
        let ty = self.rewriter.source.ty(value);
        vec![if self.becomes_vector(value) { self.vector_type(ty.element()) } else { ty.clone() }]
    }

    fn passed(&mut self, source: Value, receiver: Option<Value>) -> Values {
        smallvec![if receiver.is_some_and(|receiver| self.becomes_vector(receiver)) {
            self.vector(source)
        } else {
            self.rewriter.get(source)
        }]
    }

    fn op(&mut self, op: &'a OpData) {
        let scattered_address = op.operands.get(1).and_then(|index| self.scattered.get(index)).copied();
        let results = match op.opcode {
            Opcode::If if !self.varying.has_uniform_control(op) => self.convert_branch(op.cast()),
            Opcode::Prefetch if scattered_address.is_some() => return,
            Opcode::Store => self.lanewise(op),
            _ if !op.regions.is_empty() || !self.varying.any(&op.results) => return self.copy(op),
            Opcode::Find => {
                let (found, position) = find::expand_vector(self.rewriter, op.cast());
                self.scattered.insert(op.results[1], position);
                return self.rewriter.set(op.results[0], found);
            }
            Opcode::Load if let Some(index) = scattered_address => {
                let ty = self.new_types(op.results[0]).remove(0);
                smallvec![self.gather(op.cast(), index, ty)]
            }
            _ if self.becomes_vector(op.results[0]) => self.lanewise(op),
            _ if self.varying.has_unit_stride(op.results[0]) => return self.copy(op),
            _ => {
                let index = self.scatter(op);
                self.scattered.insert(op.results[0], index);
                return;
            }
        };
        self.rewriter.set_each(&op.results, &results);
    }
}
