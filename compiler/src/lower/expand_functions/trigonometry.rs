//! Expands the sine, the cosine and the angle of a point, in `f64`.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use super::real::{Real, alternating, factorial};

/// The binary digits of 2 / π, 52 at a time. They are enough to reduce the largest `f64`.
const TWO_OVER_PI: [u64; 22] = [
    0xa2f9836e4e441,
    0x529fc2757d1f5,
    0x34ddc0db62959,
    0x93c439041fe51,
    0x63abdebbc561b,
    0x7246e3a424dd2,
    0xe006492eea09d,
    0x1921cfe1deb1c,
    0xb129a73ee8823,
    0x5f52ebb4484e9,
    0x9c7026b45f7e4,
    0x13991d6398353,
    0x39f49c845f8bb,
    0xdf9283b1ff897,
    0xffde05980fef2,
    0xf118b5a0a6d1f,
    0x6d367ecf27cb0,
    0x9b74f463f669e,
    0x5fea2d7527bac,
    0x7ebe5f17b3d07,
    0x39f78a5292ea6,
    0xbfb5fb11f8d5d,
];
/// How many of those suffice for an angle below `MODERATE`.
const LEADING_DIGITS: usize = 3;
const MODERATE: f64 = (1u64 << 30) as f64;

/// What the constant `FRAC_PI_2` lacks.
const FRAC_PI_2_LOW: f64 = 6.123233995736766e-17;

/// Adds `x` times the digits of 2 / π at these `places` to the unevaluated sum `turns`, modulo 4.
fn add_quarter_turns<'r, 'b>(
    turns: [Real<'r, 'b>; 2],
    x: Real<'r, 'b>,
    places: std::ops::Range<usize>,
) -> [Real<'r, 'b>; 2] {
    let parts = places.flat_map(|place| {
        // The later digits alone would underflow, so `x` takes a part of their scale.
        let (exponent, moved) = (-52 * (place as i32 + 1), if place < 10 { 0 } else { -520 });
        (x * 2f64.powi(moved)).exact_product(TWO_OVER_PI[place] as f64 * 2f64.powi(exponent - moved))
    });
    parts.fold(turns, |[high, low], part| {
        let part = (part * 0.25).round_even().mul_add(-4.0, part);
        // Knuth's two-sum.
        let sum = high + part;
        let added = sum - high;
        [sum, low + ((high - (sum - added)) + (part - added))]
    })
}

pub fn sin_cos<'r, 'b>(x: Real<'r, 'b>) -> [Real<'r, 'b>; 2] {
    let turns = add_quarter_turns([x.constant(0.0); 2], x, 0..LEADING_DIGITS);
    let [high, low] =
        x.abs().is_above(MODERATE).then(turns, || add_quarter_turns(turns, x, LEADING_DIGITS..TWO_OVER_PI.len()));
    let whole = high.round_even();
    let fraction = high - whole;
    let reduced = fraction.mul_add(FRAC_PI_2, low.mul_add(FRAC_PI_2, fraction * FRAC_PI_2_LOW));
    let angle = x.abs().is_below(FRAC_PI_4).select(x, reduced);

    let square = angle * angle;
    let sin = angle * square.series(9, |n| alternating(n) / factorial(2 * n + 1));
    let cos = square.series(10, |n| alternating(n) / factorial(2 * n));
    // This is from -2 to 2.
    let quadrant = (whole * 0.25).round_even().mul_add(-4.0, whole);
    let rotated = |[first, second]: [Real<'r, 'b>; 2]| {
        let if_even = quadrant.equals(0.0).select(first, -first);
        quadrant.abs().equals(1.0).select(quadrant * second, if_even)
    };
    [rotated([sin, cos]), rotated([cos, -sin])]
}

/// The angle of the point `(x, y)`.
pub fn atan2<'r, 'b>(y: Real<'r, 'b>, x: Real<'r, 'b>) -> Real<'r, 'b> {
    let (height, width) = (y.abs(), x.abs());
    let is_steep = width.is_below(height);
    // Two zeros, or two infinities, have no ratio.
    let if_equal = height.equals(0.0).select(0.0, 1.0);
    let slope = height.equals(width).select(if_equal, is_steep.select(width, height) / is_steep.select(height, width));
    // Each step halves the angle, so that the series is short. A tiny slope is its own angle, and would underflow.
    let quarter = (0..2).fold(slope, |slope, _| slope / (1.0 + slope.mul_add(slope, 1.0).sqrt()));
    let angle = 4.0 * quarter * (quarter * quarter).series(12, |n| alternating(n) / f64::from(2 * n + 1));
    let angle = slope.is_below(1e-9).select(slope, slope.equals(1.0).select(FRAC_PI_4, angle));
    let angle = is_steep.select(FRAC_PI_2 - angle, angle);
    x.constant(1.0).copysign(x).is_below(0.0).select(PI - angle, angle).copysign(y)
}
