//! Checks products on the tensor cores of each kind of GPU against the CPU, for random shapes, layouts and tiles.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_compiler::backend::Backend;
use sparsec_compiler::planner::Guidance;
use sparsec_compiler::{CompileSettings, Kernel, Stage};
use sparsec_dialects::Scalar;
use sparsec_runtime::Tensor;
use sparsec_runtime::tensor::random::random;

/// A kernel with fixed sizes, most of which leave a part of a tile over.
fn random_product(generator: &mut Xoshiro256PlusPlus) -> String {
    let multiple = *[1, 8, 64].choose(generator).unwrap();
    let [m, k, n] = [(); 3].map(|()| generator.random_range(17..150u32).next_multiple_of(multiple));
    let (factor, sum) = *[("f16", "f32"), ("bf16", "f32"), ("i8", "i32"), ("i8", "f32")].choose(generator).unwrap();
    let format = *["nm<2, 4>", "nm<2, 4>", "dense", "bsr<16, 32>", "bsr<64, 128>"].choose(generator).unwrap();
    let (right_shape, right) = if generator.random() { ([k, n], "k, j") } else { ([n, k], "j, k") };
    let (shape, result) = if generator.random() { ([m, n], "i, j") } else { ([n, m], "j, i") };
    let right = if generator.random() { format!("b[{right}]") } else { format!("{factor}(min(b[{right}], 2))") };
    format!(
        "kernel k(a: {factor}[{m}, {k}] {format}, b: {factor}{right_shape:?}, c: {sum}[{n}]) -> (y: {sum}{shape:?}) {{
            y[{result}] = max(c[j] + sum[k](a[i, k] * {right}), 20)
        }}"
    )
}

/// Checks one product if its code has this `instruction`, and returns whether it has. An odd `seed` gets a random plan.
fn check_product(backend: Backend, instruction: &str, seed: u64) -> bool {
    let source = random_product(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
    let guidance = Guidance { shuffle: (seed % 2 == 1).then_some(seed), ..Guidance::default() };
    let [kernel, reference] = [
        CompileSettings { backend: Some(backend), guidance, ..CompileSettings::default() },
        CompileSettings::default(),
    ]
    .map(|settings| Kernel::compile(&source, &settings).unwrap());
    // Small whole numbers make every sum exact, in any order.
    let arguments = Vec::from_iter(kernel.signature().params.iter().zip(3 * seed..).map(|(param, seed)| {
        let integers = random(&param.shape(&[]), Scalar::I8, &param.ty.encoding, 0.7, 4, seed).unwrap();
        integers.convert(param.ty.element, &param.ty.encoding).unwrap()
    }));
    let arguments = Vec::from_iter(&arguments);
    let code = kernel.pipeline().emit(kernel.specialize_for(&arguments).unwrap(), Stage::Loop).unwrap();
    if !code.contains(instruction) {
        return false;
    }
    let [actual, expected] = [&kernel, &reference].map(|kernel| {
        let mut bytes = Vec::<u8>::new();
        kernel.call(&arguments, None, &mut |result: Tensor| bytes.extend(result.values().as_bytes())).unwrap();
        bytes
    });
    assert!(actual == expected, "seed {seed}: {source}");
    true
}

fn check_products(backend: Backend, instruction: &str, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let is_used = check_product(backend, instruction, seed);
        assert!(is_used || seed % 2 == 1, "seed {seed} has no `{instruction}`");
    }
}

#[test]
fn warps_agree_with_the_cpu() {
    check_products(Backend::CudaInterpreter, "gpu.mma", 0..30);
}

/// The GPU is chosen by a variable that a test cannot set for itself, so this one runs again in a child process.
#[test]
fn warpgroups_agree_with_the_cpu() {
    if std::env::var_os("SPARSEC_GPU").is_some_and(|name| name == "sm_90a") {
        let checked =
            (61..600).step_by(2).filter(|&seed| check_product(Backend::CudaInterpreter, "gpu.warpgroup_mma", seed));
        return assert_eq!(checked.take(8).count(), 8);
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.arg("warpgroups_agree").env("SPARSEC_GPU", "sm_90a").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("ok. 1 passed"), "{text}");
}

#[test]
fn waves_agree_with_the_cpu() {
    check_products(Backend::RocmInterpreter, "gpu.wave_mma", 30..60);
}
