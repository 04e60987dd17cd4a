//! Checks that a "long" sum, which is one of over 4,096 terms, is about as accurate as a pairwise sum under every plan.
//!
//! Every term is 0.1, whose rounding errors all have one sign. Added one after another, 10,000 such terms are off by
//! 800 units in the last place.

use sparsec_compiler::backend::Backend;
use sparsec_compiler::planner::Guidance;
use sparsec_compiler::{CompileSettings, Kernel, Parameter, PartCombination};
use sparsec_dialects::{Encoding, Scalar};
use sparsec_runtime::{Buffer, Tensor};

use crate::support;

/// The error that is allowed, in units of the type's epsilon.
const TOLERANCE: f64 = 8.0;

const TERMS: u64 = 6000;

/// Kernels in which each element of `y` is a sum of `N` terms. `x` holds 0.1 everywhere, and every other float operand
/// holds 1. `T` stands for the element type.
const KERNELS: &[&str] = &[
    "(x: T[N]) -> (y: T) { y = sum(x) }",
    "(x: T[N / 60, 60]) -> (y: T) { y = sum(x) }",
    "(x: T[N / 60, 60] coo) -> (y: T) { y = sum(x) }",
    "(x: T[N, 3]) -> (y: T[3]) { y = sum(x, axis=0) }",
    "(x: T[N, 2], w: T[N, 9]) -> (y: T[2, 9]) { y = x.T @ w }",
    "(x: T[2, N] csr, w: T[N]) -> (y: T[2]) { y = x @ w }",
    "(x: T[2, N] csc, w: T[N]) -> (y: T[2]) { y = x @ w }",
    "(x: T[2, N] bsr<2, 16>, w: T[N, 5]) -> (y: T[2, 5]) { y = x @ w }",
    "(x: T[1, N] ell, w: T[N, 5]) -> (y: T[1, 5]) { y = x @ w }",
    "(x: T[2, N] csr, w: T[2, N] csr) -> (y: T[2]) { y[i] = x[i, j] * w[i, j] }",
    "(x: T[N, 2] csr, w: T[N, 2] csr) -> (y: T[2, 2] csr) { y = x.T @ w }",
    "(s: T[2, 2] csr, x: T[N, 2], w: T[N, 2]) -> (y: T[2, 2] csr) { y = s * (x.T @ w) }",
    "(x: T[N], ids: i32[N]) -> (y: T[1]) { y[ids[n]] += x[n] }",
    "(x: T[N, 4], ids: i32[N]) -> (y: T[1, 4]) { y[ids[n], e] += x[n, e] }",
    "(x: T[N / 60, 60, 1] csf) -> (y: T[1]) { let r[i, k] = sum[j](x[i, j, k])\n y[k] = sum[i](r[i, k]) }",
    "(x: T[N + 1], w: T[N]) -> (y: T[2]) { y[i] = x[i + r] * w[r] }",
];

fn constant_tensor(param: &Parameter, value: f64) -> Tensor<'static> {
    let shape = param.shape(&[]);
    let values = Buffer::from_vec(vec![value; shape.iter().product()]);
    Tensor::dense(&shape, values).unwrap().convert(param.ty.element, &param.ty.encoding).unwrap()
}

fn compile(declaration: &str, settings: &CompileSettings) -> Kernel {
    let sized = declaration.replace("N / 60", &(TERMS / 60).to_string()).replace("N + 1", &(TERMS + 1).to_string());
    Kernel::compile(&format!("kernel k{}", sized.replace('N', &TERMS.to_string())), settings).unwrap()
}

fn call(kernel: &Kernel, arguments: &[Tensor]) -> Vec<f64> {
    let mut values = Vec::new();
    let mut keep = |result: Tensor| {
        let dense = result.convert(Scalar::C128, &Encoding::dense(result.shape().len())).unwrap();
        values.extend(dense.values().as_slice::<sparsec_runtime::Complex<f64>>().unwrap().iter().map(|value| value.re));
    };
    kernel.call(&Vec::from_iter(arguments), None, &mut keep).unwrap();
    values
}

/// Calls `kernel` so that every term of its sums is `term`, and returns the sums.
fn sums_of(kernel: &Kernel, term: f64) -> Vec<f64> {
    let value = |param: &Parameter| match &*param.name {
        "x" => term,
        "ids" => 0.0,
        _ => 1.0,
    };
    call(kernel, &Vec::from_iter(kernel.signature().params.iter().map(|param| constant_tensor(param, value(param)))))
}

fn check(elements: &[&str], settings: &CompileSettings) {
    for (declaration, element) in
        KERNELS.iter().flat_map(|declaration| elements.iter().map(move |element| (declaration, *element)))
    {
        let declaration = declaration.replace("T[", &format!("{element}[")).replace(": T)", &format!(": {element})"));
        let is_single = matches!(element, "f32" | "c64");
        let (term, epsilon) = if is_single { (0.1f32.into(), f32::EPSILON.into()) } else { (0.1, f64::EPSILON) };
        let (kernel, plan) = (compile(&declaration, settings), (settings.backend, settings.guidance.shuffle));
        for sum in sums_of(&kernel, term) {
            let error = (sum / (term * TERMS as f64) - 1.0).abs() / epsilon;
            assert!(error <= TOLERANCE, "{declaration} on {plan:?} is off by {error}");
        }
        if element.starts_with('f') {
            assert!(
                sums_of(&kernel, f64::INFINITY).iter().all(|&sum| sum == f64::INFINITY),
                "{declaration} on {plan:?}"
            );
        }
    }
}

fn on(backend: Backend, shuffle: Option<u64>) -> CompileSettings {
    let guidance = Guidance { shuffle, ..Guidance::default() };
    CompileSettings { backend: Some(backend), threads: Some(2), guidance, ..CompileSettings::default() }
}

#[test]
fn long_sums_of_every_type_are_accurate() {
    check(&["f32", "f64", "c64", "c128"], &on(Backend::Cranelift, None));
    if support::part_or_skip("long_sums_of_every_type_are_accurate", "llvm") {
        check(&["f32", "f64"], &on(Backend::Llvm, None));
    }
}

#[test]
fn long_sums_are_accurate_under_any_plan() {
    (0..8).for_each(|seed| check(&["f32"], &on(Backend::Cranelift, Some(seed))));
}

#[test]
fn long_sums_are_accurate_on_a_gpu() {
    check(&["f32", "f64"], &on(Backend::CudaInterpreter, None));
}

#[test]
fn a_sum_keeps_growing_past_the_digits_of_its_type() {
    let kernel =
        Kernel::compile("kernel k(a: f32[N] csf) -> (y: f32) { y = sum(a) }", &CompileSettings::default()).unwrap();
    let ones = Tensor::dense(&[17_000_000], Buffer::from_vec(vec![1f32; 17_000_000])).unwrap();
    let ones = ones.convert(Scalar::F32, &kernel.signature().params[0].ty.encoding).unwrap();
    assert_eq!(call(&kernel, &[ones]), [17e6]);
}

#[test]
fn a_short_sum_stays_accurate_where_a_plan_turns_it_inside_out() {
    let size = 100_000u32;
    let diagonal = [0, 1].map(|_| Buffer::from_vec(Vec::from_iter(0..size))).into();
    let a = Tensor::coo(&[size as usize; 2], diagonal, Buffer::from_vec(vec![0.1f32; size as usize])).unwrap();
    let x = Tensor::dense(&[size as usize], Buffer::from_vec(vec![1f32; size as usize])).unwrap();
    for (format, statements) in ["csr", "csc"].into_iter().flat_map(|format| {
        ["let r = a @ x\n y = sum(r)", "let r = a.T @ x\n y = sum(r)", "y = x @ (a @ x)"]
            .map(|statements| (format, statements))
    }) {
        let source = format!("kernel k(a: f32[N, N] {format}, x: f32[N]) -> (y: f32) {{ {statements} }}");
        let kernel =
            Kernel::compile(&source, &CompileSettings { threads: Some(1), ..CompileSettings::default() }).unwrap();
        let total = call(&kernel, &[kernel.signature().params[0].convert(&a).unwrap(), x.clone()])[0];
        assert!((total / 1e4 - 1.0).abs() <= TOLERANCE * f64::from(f32::EPSILON), "{source} gives {total}");
    }
}

#[test]
fn a_part_of_a_long_sum_is_accurate() {
    let whole = Kernel::compile(
        "kernel k(x: f32[N], ids: i32[N]) -> (y: f32[1]) { y[ids[n]] += x[n] }",
        &CompileSettings::default(),
    );
    let splits = whole.unwrap().splits().unwrap();
    let part = &splits.iter().find(|split| matches!(split.results[..], [PartCombination::Reduce(_)])).unwrap().kernel;
    let arguments = [Buffer::from_vec(vec![0.1f32; 4000]), Buffer::from_vec(vec![0i32; 4000])];
    let total = call(part, &arguments.map(|values| Tensor::dense(&[4000], values).unwrap()))[0];
    assert!((total / 400.0 - 1.0).abs() <= TOLERANCE * f64::from(f32::EPSILON), "{total}");
}

/// Whether the plan for these arguments treats some sum as long.
fn is_long(declaration: &str, arguments: &[&Tensor]) -> bool {
    let kernel = Kernel::compile(&format!("kernel k{declaration}"), &CompileSettings::default()).unwrap();
    kernel.explain_call(arguments).unwrap().contains("long sum")
}

#[test]
fn only_a_long_row_or_column_makes_a_sparse_sum_long() {
    let (size, csr) = (20_000, Encoding::built_in("csr", 2).unwrap());
    // A diagonal matrix whose first row also has its first `length` elements.
    let with_a_row_of = |length: u32| {
        let (rows, columns): (Vec<u32>, Vec<u32>) =
            (1..size).map(|at| (at, at)).chain((0..length).map(|at| (0, at))).unzip();
        let values = Buffer::from_vec(vec![1f32; rows.len()]);
        let coo = Tensor::coo(&[size as usize; 2], vec![Buffer::from_vec(rows), Buffer::from_vec(columns)], values);
        coo.unwrap().convert(Scalar::F32, &csr).unwrap()
    };
    let [rows, columns] = [1, 0].map(|axis| format!("(a: f32[M, M] csr) -> (y: f32[M]) {{ y = sum(a, axis={axis}) }}"));
    assert!(!is_long(&rows, &[&with_a_row_of(4096)]));
    assert!(is_long(&rows, &[&with_a_row_of(4097)]));
    assert!(!is_long(&columns, &[&with_a_row_of(size)]));
}

#[test]
fn only_its_counts_make_a_scatter_long() {
    let (scatter, count) = ("(ids: i32[N], inout y: f32[B]) { y[ids[n]] += 1 }", 1 << 19);
    let bins = Tensor::dense(&[1000], Buffer::from_vec(vec![0f32; 1000])).unwrap();
    let scatters_long = |id: &dyn Fn(i32) -> i32| {
        let ids = Tensor::dense(&[count as usize], Buffer::from_vec((0..count).map(id).collect())).unwrap();
        is_long(scatter, &[&ids, &bins])
    };
    assert!(!scatters_long(&|at| at % 1000));
    assert!(!scatters_long(&|at| at % 128), "4,096 in each bin");
    for phase in [0, 1, 37, 63] {
        assert!(scatters_long(&|at| if at % 64 == phase { 999 } else { at % 999 }), "8,192 with a period");
    }
    assert!(scatters_long(&|at| if at < 4097 { 999 } else { at % 999 }), "4,097 in a row");
    assert!(scatters_long(&|at| if at < 6000 { [999, -1][at as usize / 3000] } else { at % 999 }), "under two names");
}
