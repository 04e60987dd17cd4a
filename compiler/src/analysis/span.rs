//! Bounds the length of a loop's range from the arithmetic that computes its bounds. For example, `4 * b..min(4 * b +
//! 4, n)` is at most 4 long, whatever `b` and `n` are.
//!
//! This tells short loops, such as remainder loops and loops within a block or a tile, from loops over a whole
//! dimension. A short loop needs no poll, and may fit in one vector.

use std::collections::BTreeMap;

use sparsec_dialects::{Function, Opcode, Value};

/// The most definitions that one query looks through. Each `min`, `max` or `select` doubles the search, so it needs a
/// limit.
const MAX_STEPS: u32 = 256;

/// Returns an upper bound on `upper - lower`, which is infinite if none is found.
pub fn max_span(function: &Function, lower: Value, upper: Value) -> f64 {
    let difference = WeightedSum::default().plus(1.0, upper).plus(-1.0, lower);
    let mut steps = MAX_STEPS;
    difference.upper_bound(function, &mut steps)
}

/// A constant plus a weighted sum of IR values.
#[derive(Clone, Default)]
struct WeightedSum {
    constant: f64,
    weights: BTreeMap<Value, f64>,
}

impl WeightedSum {
    fn plus(mut self, weight: f64, value: Value) -> WeightedSum {
        *self.weights.entry(value).or_default() += weight;
        // The weights are floats, so those of `x / n * n - x` cancel only up to rounding.
        self.weights.retain(|_, weight| weight.abs() > 1e-12);
        self
    }

    fn plus_constant(self, constant: f64) -> WeightedSum {
        WeightedSum { constant: self.constant + constant, ..self }
    }

    /// Bounds the sum by repeatedly substituting the definition of its newest value, until all values have cancelled.
    /// Returns infinity if a value cannot be substituted, or `steps` runs out.
    fn upper_bound(mut self, function: &Function, steps: &mut u32) -> f64 {
        let Some((value, weight)) = self.weights.pop_last() else { return self.constant };
        let Some(op) = function[value].definition.map(|op| &function[op]).filter(|_| *steps > 0) else {
            return f64::INFINITY;
        };
        *steps -= 1;
        let constant = |value: Value| function.integer_constant(value).map(|integer| integer as f64);
        let mut bound = |form: WeightedSum| form.upper_bound(function, steps);
        match (op.opcode, &op.operands[..]) {
            _ if let Some(constant) = constant(value) => bound(self.plus_constant(weight * constant)),
            (Opcode::Add, &[a, b]) => bound(self.plus(weight, a).plus(weight, b)),
            (Opcode::Sub, &[a, b]) => bound(self.plus(weight, a).plus(-weight, b)),
            (Opcode::Mul, &[a, b]) if let Some(factor) = constant(b) => bound(self.plus(weight * factor, a)),
            (Opcode::Div, &[a, b]) if let Some(divisor) = constant(b) => {
                // An integer quotient is up to `(divisor - 1) / divisor` below the exact one. That raises the bound
                // only if the quotient is subtracted.
                bound(self.plus(weight / divisor, a).plus_constant(-weight.min(0.0) * (divisor - 1.0) / divisor))
            }
            (Opcode::Min | Opcode::Max | Opcode::Select, &[.., a, b]) => {
                let [first, second] = [a, b].map(|operand| bound(self.clone().plus(weight, operand)));
                // A `min` that is added, or a `max` that is subtracted, is bounded by each of its operands. Otherwise
                // the worse operand counts.
                let either_bounds = op.opcode == if weight > 0.0 { Opcode::Min } else { Opcode::Max };
                if either_bounds { first.min(second) } else { first.max(second) }
            }
            _ => f64::INFINITY,
        }
    }
}
