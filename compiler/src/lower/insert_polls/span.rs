//! How far apart a loop's bounds can be, as far as their arithmetic shows. That tells a loop within a block or a tile, or over
//! what whole vectors leave, from one over a whole dimension.

use std::collections::BTreeMap;

use sparsec_dialects::{Function, Opcode, Value};

/// Each choice of a `min`, a `max` or a `select` doubles the search, so it gives up after this many steps.
const MOST_STEPS: u32 = 256;

/// A bound on `high - low`, which may be infinite.
pub fn span(function: &Function, low: Value, high: Value) -> f64 {
    let difference = Linear::default().plus(1.0, high).plus(-1.0, low);
    let mut steps = MOST_STEPS;
    difference.upper_bound(function, &mut steps)
}

/// A constant, plus values times their weights.
#[derive(Clone, Default)]
struct Linear {
    constant: f64,
    weights: BTreeMap<Value, f64>,
}

impl Linear {
    fn plus(mut self, weight: f64, value: Value) -> Linear {
        *self.weights.entry(value).or_default() += weight;
        // A quotient times its divisor cancels only up to rounding.
        self.weights.retain(|_, weight| weight.abs() > 1e-12);
        self
    }

    fn shifted(self, by: f64) -> Linear {
        Linear { constant: self.constant + by, ..self }
    }

    /// Replaces the newest value by what it is made of, until the older ones have cancelled.
    fn upper_bound(mut self, function: &Function, steps: &mut u32) -> f64 {
        let Some((value, weight)) = self.weights.pop_last() else { return self.constant };
        let Some(op) = function[value].definition.map(|op| &function[op]).filter(|_| *steps > 0) else {
            return f64::INFINITY;
        };
        *steps -= 1;
        let constant = |value: Value| function.integer_constant(value).map(|own| own as f64);
        let mut bound = |form: Linear| form.upper_bound(function, steps);
        match (op.opcode, &op.operands[..]) {
            _ if let Some(constant) = constant(value) => bound(self.shifted(weight * constant)),
            (Opcode::Add, &[a, b]) => bound(self.plus(weight, a).plus(weight, b)),
            (Opcode::Sub, &[a, b]) => bound(self.plus(weight, a).plus(-weight, b)),
            (Opcode::Mul, &[a, b]) if let Some(factor) = constant(b) => bound(self.plus(weight * factor, a)),
            (Opcode::Div, &[a, b]) if let Some(divisor) = constant(b) => {
                // A quotient is rounded down, which raises the bound only where it is subtracted.
                bound(self.plus(weight / divisor, a).shifted(-weight.min(0.0) * (divisor - 1.0) / divisor))
            }
            (Opcode::Min | Opcode::Max | Opcode::Select, &[.., a, b]) => {
                let [first, second] = [a, b].map(|own| bound(self.clone().plus(weight, own)));
                let either_bounds = op.opcode == if weight > 0.0 { Opcode::Min } else { Opcode::Max };
                if either_bounds { first.min(second) } else { first.max(second) }
            }
            _ => f64::INFINITY,
        }
    }
}
