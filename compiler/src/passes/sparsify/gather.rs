//! Integers as coordinates, and the checks that make that safe.

use smallvec::smallvec;
use sparsec_dialects::{GatherMode, Number, Opcode, Predicate, Scalar, Value};

use super::Sparsifier;
use super::scope::Scope;
use crate::algebra::{Check, Expr, Gather, Indexed, Loop};

impl Sparsifier {
    /// The integer that `gather` reads. One past the range of an index becomes the greatest.
    fn integer(&mut self, gather: &Gather, scope: &Scope) -> Value {
        let mut integer = self.element(&gather.access, scope);
        if gather.access.tensor.ty.element == Scalar::U64 && gather.mode != GatherMode::Wrap {
            integer = self.builder.by_constant(Opcode::Min, integer, i64::MAX);
        }
        self.builder.cast(integer, Scalar::Index)
    }

    pub fn gather(&mut self, gather: &Gather, scope: &Scope) -> Value {
        let (mut index, size) = (self.integer(gather, scope), self.size(&gather.size));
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
        let (place, name) = (place.replace("{}", ""), &access.tensor.name);
        let message =
            format!("{place}: the index {{}} in `{name}{holes}` is out of range for a dimension of size {{}}");
        let (everywhere, loops) = (Expr::Literal(Number::ONE, Scalar::Bool), Loop::serial(&access.indices()));
        self.nest(&loops, &everywhere, &Scope::default(), &[], &|this, scope, _| {
            let (index, size) = (this.integer(gather, scope), this.size(&gather.size));
            let builder = &mut this.builder;
            let in_range = match gather.mode {
                GatherMode::Checked => {
                    let lowest = builder.arith(Opcode::Neg, &[size]);
                    let bounds = [
                        builder.compare(Predicate::LessOrEqual, lowest, index),
                        builder.compare(Predicate::Less, index, size),
                    ];
                    builder.and(bounds[0], bounds[1])
                }
                _ => builder.compare_with(Predicate::NotEqual, size, 0),
            };
            let coordinates: Vec<Value> =
                access.subscripts.iter().map(|subscript| this.affine(&subscript.to_affine(), scope)).collect();
            this.builder.require(in_range, &message, &[&[index], &coordinates[..], &[size]].concat());
            smallvec![]
        });
    }
}
