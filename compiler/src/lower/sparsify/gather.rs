//! Integers as coordinates, and the checks that make that safe.

use smallvec::smallvec;
use sparsec_dialects::{GatherMode, Number, Opcode, Predicate, Scalar, Value};

use super::Sparsifier;
use super::scope::Scope;
use crate::tensor::{Check, Expr, Gather, Indexed};

impl Sparsifier {
    /// The integer that `gather` reads, and whether there is one; `None` where that is certain.
    fn integer(&mut self, gather: &Gather, scope: &Scope) -> (Value, Option<Value>) {
        let found = gather.access.constraints().fold(None, |found, constraint| {
            let holds = self.meets(&constraint, scope);
            self.both(found, holds)
        });
        (self.element(&gather.access, scope), found)
    }

    /// A `u64` past the range of an index becomes the greatest.
    fn as_index(&mut self, gather: &Gather, mut integer: Value) -> Value {
        if gather.access.tensor.ty.element == Scalar::U64 && gather.mode != GatherMode::Wrap {
            integer = self.builder.by_constant(Opcode::Min, integer, i64::MAX);
        }
        self.builder.cast(integer, Scalar::Index)
    }

    pub fn gather(&mut self, gather: &Gather, scope: &Scope) -> Value {
        let (integer, found) = self.integer(gather, scope);
        let (mut index, size) = (self.as_index(gather, integer), self.size(&gather.size));
        let (builder, is_signed) = (&mut self.builder, gather.access.tensor.ty.element.is_signed_integer());
        let is_negative = if is_signed { builder.compare_with(Predicate::Less, index, 0) } else { builder.bool(false) };
        if gather.mode == GatherMode::Wrap {
            // Counting a negative index from -1 downwards keeps the dividend in range.
            let (minus_one, divisor) = (builder.index(-1), builder.by_constant(Opcode::Max, size, 1));
            let mirrored = builder.sub(minus_one, index);
            let dividend = builder.select(is_negative, mirrored, index);
            let quotient = builder.arith(Opcode::Div, &[dividend, divisor]);
            let whole = builder.mul(quotient, divisor);
            let remainder = builder.sub(dividend, whole);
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

    /// Indices are checked ahead of the statement that gathers with them, so that its loops need no way out and
    /// the error does not depend on the plan.
    pub fn check(&mut self, Check { gather, place, location }: &Check) {
        self.builder.location = *location;
        let access = &gather.access;
        let holes = if access.subscripts.is_empty() {
            String::new()
        } else {
            format!("[{}]", vec!["{}"; access.subscripts.len()].join(", "))
        };
        // A place that quotes an expression stands for a tensor that the user never named.
        let subject = match (place.contains('`'), holes.as_str()) {
            (true, "") => String::new(),
            (true, _) => format!(" at {holes}"),
            (false, _) => format!(" in `{}{holes}`", access.tensor.name),
        };
        let place = place.replace(['{', '}'], "");
        let message =
            |index| format!("{place}: the index {index}{subject} is out of range for a dimension of size {{}}");
        let (everywhere, loops) = (Expr::Literal(Number::ONE, Scalar::Bool), self.unplanned(&access.indices()));
        self.nest(&loops, &everywhere, &Scope::default(), &[], &|this, scope, _| {
            let (integer, found) = this.integer(gather, scope);
            let (index, size) = (this.as_index(gather, integer), this.size(&gather.size));
            let builder = &mut this.builder;
            let in_range = match gather.mode {
                GatherMode::Checked => {
                    let lowest = builder.arith(Opcode::Neg, &[size]);
                    let bounds = [
                        builder.compare(Predicate::LessOrEqual, lowest, index),
                        builder.compare(Predicate::Less, index, size),
                    ];
                    let fits = builder.and(bounds[0], bounds[1]);
                    found.map_or(fits, |found| {
                        let is_skipped = builder.arith(Opcode::Not, &[found]);
                        builder.arith(Opcode::Or, &[is_skipped, fits])
                    })
                }
                _ => builder.compare_with(Predicate::NotEqual, size, 0),
            };
            let coordinates: Vec<Value> =
                access.subscripts.iter().map(|subscript| this.affine(&subscript.to_affine(), scope)).collect();
            let (builder, rest) = (&mut this.builder, [&coordinates[..], &[size]].concat());
            if access.tensor.ty.element == Scalar::U64 {
                // A message shows signed numbers, so one of 2^63 or more goes in as its tens and its last digit.
                let bits = builder.cast(integer, Scalar::Index);
                let tens = builder.by_constant(Opcode::Div, bits, 10);
                let whole = builder.by_constant(Opcode::Mul, tens, 10);
                let digit = builder.sub(bits, whole);
                let is_small = builder.compare_with(Predicate::LessOrEqual, integer, i64::MAX);
                let passes = builder.arith(Opcode::Or, &[in_range, is_small]);
                builder.require(passes, &message("{}{}"), &[&[tens, digit], &rest[..]].concat());
            }
            builder.require(in_range, &message("{}"), &[&[index], &rest[..]].concat());
            smallvec![]
        });
    }
}
