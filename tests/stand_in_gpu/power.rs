//! Tests the accuracy of `pow` on a GPU, where it is generated inline because there is no maths library to call.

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
