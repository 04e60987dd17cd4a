//! Tests the accuracy of the mathematical functions on a GPU, where they are generated inline because there is no maths
//! library to call.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec::{Kernel, Options, Target, Tensor};

#[test]
fn large_powers_keep_their_last_digits() {
    let mut pairs =
        vec![[10.0, 300.0], [2.0, 1023.0], [0.5, 710.0], [-3.0, 601.0], [1e-310, 0.75], [1.0 + 1e-12, 5e14]];
    pairs.extend((1..400).map(|step| f64::from(step).sqrt() / 9.7).map(|base| [base, 700.0 / base.ln()]));
    let [bases, exponents] =
        [0, 1].map(|column| Tensor::dense(&[pairs.len()], Vec::from_iter(pairs.iter().map(|pair| pair[column]))));
    let source = "kernel k(x: f64[N], p: f64[N]) -> (y: f64[N]) { y = pow(x, p) }";
    let kernel = Kernel::compile_with(source, &Options::new().target(Target::CudaInterpreter)).unwrap();
    let powers = kernel.call(&[&bases.unwrap(), &exponents.unwrap()]).unwrap();
    for ([base, exponent], found) in pairs.into_iter().zip(powers.values::<f64>().unwrap()) {
        let units = found.to_bits().abs_diff(base.powf(exponent).to_bits());
        assert!(units <= 30, "pow({base}, {exponent}) is {found:e}, {units} units off");
    }
}

/// The results of `call` on the CPU and on a GPU. The operands `x` and `y` have this `element` type.
fn on_both(call: &str, element: &str, operands: &[Tensor; 2]) -> [Tensor<'static>; 2] {
    let source = format!("kernel k(x: {element}[N], y: {element}[N]) -> (z: {element}[N]) {{ z = {call} }}");
    [Target::Cranelift, Target::CudaInterpreter].map(|target| {
        let kernel = Kernel::compile_with(&source, &Options::new().target(target)).unwrap();
        kernel.call(&[&operands[0], &operands[1]]).unwrap()
    })
}

/// Every pair of the `special` values, and then `count` pairs from `draw`.
fn pairs<T: Copy>(special: &[T], count: usize, mut draw: impl FnMut() -> T) -> [Vec<T>; 2] {
    let pairs = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y)));
    let (x, y) = pairs.chain((0..count).map(|_| (draw(), draw()))).unzip();
    [x, y]
}

#[test]
fn real_functions_agree_with_the_cpu() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let magnitudes =
        [0.0, 5e-324, 1e-300, 0.5, 1.0, 1.5, 2.5, 8.0, 27.0, 1000.0, 710.2, 1e22, f64::MAX, f64::INFINITY, f64::NAN];
    let operands = pairs(&magnitudes.map(|x| [x, -x]).concat(), 1500, || match random.random_range(0..4) {
        0 => f64::from_bits(random.random()),
        1 => random.random_range(-30.0..30.0),
        _ => random.random_range(-1.5..1.5),
    });
    let tensors = operands.clone().map(|values| Tensor::dense(&[values.len()], values).unwrap());
    let exact = "floor(x) ceil(x) trunc(x) rint(x) copysign(x,y) fmod(x,y)".split(' ').map(|call| (call.into(), 0));
    let rounded = "sin cos tan asin acos atan sinh cosh asinh acosh atanh exp2 expm1 log2 log10 log1p erf erfc cbrt";
    let rounded = rounded.split(' ').map(|name| format!("{name}(x)")).chain(["atan2(x, y)".into()]);
    for (call, allowed) in exact.chain(rounded.map(|call| (call, 8))) {
        let results = on_both(&call, "f64", &tensors);
        let [expected, found] = results.each_ref().map(|result| result.values::<f64>().unwrap());
        for (position, (expected, found)) in expected.iter().zip(found).enumerate() {
            let is_close =
                expected.to_bits().abs_diff(found.to_bits()) <= allowed && expected.is_finite() == found.is_finite();
            let [x, y] = operands.each_ref().map(|values| values[position]);
            assert!(
                is_close || expected.is_nan() && found.is_nan(),
                "{call} at {x:e}, {y:e} is {found:e}, not {expected:e}"
            );
        }
    }
}

#[test]
fn logarithms_and_roots_of_exact_powers_are_exact() {
    for (call, power) in [
        ("log2(x)", (|n| 2f64.powi(n)) as fn(i32) -> f64),
        ("log10(x)", |n| 10f64.powi(n)),
        ("cbrt(x)", |n| f64::from(n * n * n)),
    ] {
        let powers = Tensor::dense(&[22], Vec::from_iter((0..22).map(power))).unwrap();
        let [_, found] = on_both(call, "f64", &[powers.clone(), powers]);
        assert_eq!(found.values::<f64>().unwrap(), Vec::from_iter((0..22).map(f64::from)), "{call}");
    }
}

#[test]
fn integer_functions_agree_with_the_cpu() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let operands =
        pairs(&[0, 1, -1, 7, -7, 21, i64::MAX, i64::MIN], 200, || random.random::<i64>() >> random.random_range(0..64));
    let tensors = operands.map(|values| Tensor::dense(&[values.len()], values).unwrap());
    for call in ["floordiv(x, y)", "bitand(x, y)", "bitor(x, y)", "bitxor(x, y)"] {
        let [expected, found] = on_both(call, "i64", &tensors);
        assert_eq!(found.values::<i64>().unwrap(), expected.values::<i64>().unwrap(), "{call}");
    }
}
