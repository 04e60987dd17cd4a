//! Gathers: subscripts such as `ids[n]` in `table[ids[n]]`, which use the elements of an integer tensor as coordinates.
//!
//! A negative integer counts from the end of the dimension, except in the mode `Clip`. The gather's mode says what
//! happens to an integer that is out of range. If that is an error, a separate loop checks all the integers before the
//! statement runs. So the statement's loops need no early exit, and the error does not depend on their schedule.

use smallvec::smallvec;
use sparsec_dialects::{GatherMode, LoopRole, Number, Opcode, Predicate, Scalar, Value};

use super::Sparsifier;
use super::scope::LoopScope;
use crate::tensor::{Check, Expr, Gather, Indexed, Loop};

/// The width of the vectors that a check asks for, which most processors have.
const SCANNED_BYTES: u32 = 32;

impl Sparsifier {
    /// Loads the integer that `gather` reads. Also returns its presence flag, which is false if a subscript of the
    /// integer tensor is itself out of range.
    fn load_gathered_integer(&mut self, gather: &Gather, scope: &LoopScope) -> (Value, Option<Value>) {
        let found = gather.access.constraints().fold(None, |found, constraint| {
            let holds = self.test_constraint(&constraint, scope);
            self.and_flags(found, holds)
        });
        (self.load_element(&gather.access, scope), found)
    }

    /// Casts a gathered integer to `index`. A `u64` saturates at `i64::MAX`, so that it does not look negative, except
    /// in the mode `Wrap`, which needs all its bits.
    fn cast_to_index(&mut self, gather: &Gather, mut integer: Value) -> Value {
        if gather.access.tensor.ty.element == Scalar::U64 && gather.mode != GatherMode::Wrap {
            integer = self.builder.by_constant(Opcode::Min, integer, i64::MAX);
        }
        self.builder.cast(integer, Scalar::Index)
    }

    /// The coordinate that `gather` gives. In the mode `Fill`, an integer that is out of range gives -1 or the size of
    /// the dimension, so that the access that uses it is absent.
    pub fn gather_coordinate(&mut self, gather: &Gather, scope: &LoopScope) -> Value {
        let (integer, found) = self.load_gathered_integer(gather, scope);
        let (mut index, size) = (self.cast_to_index(gather, integer), self.size(&gather.size));
        let (builder, is_signed) = (&mut self.builder, gather.access.tensor.ty.element.is_signed_integer());
        let is_negative = if is_signed { builder.compare_with(Predicate::Less, index, 0) } else { builder.bool(false) };
        if gather.mode == GatherMode::Wrap {
            // Division is unsigned, so a negative index `n` is mirrored to `-1 - n`, which cannot overflow. Its
            // remainder is mirrored back, into `-size..0`.
            let (minus_one, divisor) = (builder.index(-1), builder.by_constant(Opcode::Max, size, 1));
            let mirrored = builder.sub(minus_one, index);
            let dividend = builder.select(is_negative, mirrored, index);
            let quotient = builder.arith(Opcode::Div, &[dividend, divisor]);
            let multiple = builder.mul(quotient, divisor);
            let remainder = builder.sub(dividend, multiple);
            let mirrored = builder.sub(minus_one, remainder);
            index = builder.select(is_negative, mirrored, remainder);
        }
        if gather.mode != GatherMode::Clip {
            let from_the_end = builder.add(index, size);
            index = builder.select(is_negative, from_the_end, index);
        }
        if let (GatherMode::Fill, Some(found)) = (gather.mode, found) {
            index = builder.select(found, index, size);
        }
        let [least, greatest] = match gather.mode {
            GatherMode::Clip => [builder.index(0), builder.offset(size, -1)],
            GatherMode::Fill => [builder.index(-1), size],
            GatherMode::Checked | GatherMode::Wrap => return index,
        };
        let capped = builder.arith(Opcode::Min, &[index, greatest]);
        builder.arith(Opcode::Max, &[capped, least])
    }

    /// Emits code that fails the call if an integer of the gather cannot be made a coordinate. In the mode `Checked`
    /// each must lie in `-size..size`. Wrapping and clipping need only that the dimension is not empty.
    pub fn check_gather(&mut self, check @ Check { gather, location, .. }: &Check) {
        self.builder.location = *location;
        let (access, element) = (&gather.access, gather.access.tensor.ty.element);
        let is_scanned =
            gather.mode == GatherMode::Checked && access.subscripts.len() == 1 && access.has_distinct_indices();
        if self.is_for_gpu || !is_scanned || !matches!(element, Scalar::I32 | Scalar::I64) {
            return self.find_a_bad_integer(check);
        }
        // A loop that can fail cannot be vectorised, so one that cannot comes first, and finds the extremes.
        let role = LoopRole::Visit { lanes: SCANNED_BYTES / element.bytes() as u32, unroll: 1 };
        let (loops, zero) =
            ([Loop { index: access.indices().remove(0), role }], self.builder.constant(0, element.into()));
        let everywhere = Expr::Literal(Number::ONE, Scalar::Bool);
        let extremes =
            self.emit_loops(&loops, &everywhere, &LoopScope::default(), &[zero; 2], &|this, scope, so_far| {
                let integer = this.load_element(access, scope);
                [Opcode::Min, Opcode::Max]
                    .iter()
                    .zip(so_far)
                    .map(|(&opcode, &extreme)| this.builder.arith(opcode, &[extreme, integer]))
                    .collect()
            });
        let (size, builder) = (self.size(&gather.size), &mut self.builder);
        let ([least, greatest], lowest) =
            ([0, 1].map(|side| builder.cast(extremes[side], Scalar::Index)), builder.arith(Opcode::Neg, &[size]));
        let faults =
            [builder.compare(Predicate::Less, least, lowest), builder.compare(Predicate::LessOrEqual, size, greatest)];
        let may_fail = builder.arith(Opcode::Or, &faults);
        builder.open();
        self.find_a_bad_integer(check);
        self.builder.close_if(may_fail, &[], &[]);
    }

    /// Emits a loop that tests each integer, and fails with its place.
    fn find_a_bad_integer(&mut self, Check { gather, source_place: place, fault, .. }: &Check) {
        let access = &gather.access;
        let placeholders = if access.subscripts.is_empty() {
            String::new()
        } else {
            format!("[{}]", vec!["{}"; access.subscripts.len()].join(", "))
        };
        // If `place` quotes an expression, the integers are in a temporary, whose name would mean nothing to the user.
        let subject = match (place.contains('`'), placeholders.as_str()) {
            (true, "") => String::new(),
            (true, _) => format!(" at {placeholders}"),
            (false, _) => format!(" in `{}{placeholders}`", access.tensor.name),
        };
        let place = place.replace(['{', '}'], "");
        let message =
            |index| format!("{place}: the index {index}{subject} is out of range for a dimension of size {{}}");
        let (everywhere, loops) = (Expr::Literal(Number::ONE, Scalar::Bool), self.default_schedule(&access.indices()));
        self.emit_loops(&loops, &everywhere, &LoopScope::default(), &[], &|this, scope, _| {
            let (integer, found) = this.load_gathered_integer(gather, scope);
            let (index, size) = (this.cast_to_index(gather, integer), this.size(&gather.size));
            let builder = &mut this.builder;
            let in_range = match gather.mode {
                GatherMode::Checked => {
                    let lowest = builder.arith(Opcode::Neg, &[size]);
                    let is_high_enough = builder.compare(Predicate::LessOrEqual, lowest, index);
                    let is_low_enough = builder.compare(Predicate::Less, index, size);
                    let fits = builder.and(is_high_enough, is_low_enough);
                    found.map_or(fits, |found| {
                        let is_absent = builder.arith(Opcode::Not, &[found]);
                        builder.arith(Opcode::Or, &[is_absent, fits])
                    })
                }
                _ => builder.compare_with(Predicate::NotEqual, size, 0),
            };
            let coordinates: Vec<Value> =
                access.subscripts.iter().map(|subscript| this.evaluate_affine(&subscript.to_affine(), scope)).collect();
            if let Some(fault) = fault {
                this.builder.require(in_range, &format!("{place}: {fault}"), &coordinates);
                return smallvec![];
            }
            let (builder, details) = (&mut this.builder, [&coordinates[..], &[size]].concat());
            if access.tensor.ty.element == Scalar::U64 {
                // A message prints its values as signed. So an integer of 2^63 or more is printed as two values side by
                // side: its quotient by 10, and its last digit.
                let bits = builder.cast(integer, Scalar::Index);
                let tens = builder.by_constant(Opcode::Div, bits, 10);
                let rounded_down = builder.by_constant(Opcode::Mul, tens, 10);
                let digit = builder.sub(bits, rounded_down);
                let is_small = builder.compare_with(Predicate::LessOrEqual, integer, i64::MAX);
                let passes = builder.arith(Opcode::Or, &[in_range, is_small]);
                builder.require(passes, &message("{}{}"), &[&[tens, digit], &details[..]].concat());
            }
            builder.require(in_range, &message("{}"), &[&[index], &details[..]].concat());
            smallvec![]
        });
    }
}
