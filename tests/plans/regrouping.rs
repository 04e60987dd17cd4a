//! Checks that regrouping never causes an overflow or an underflow.
//!
//! To regroup is to multiply in another order than written, such as `a @ (b @ x)` for `(a @ b) @ x`. If a regrouped
//! step leaves the range of its type, the call must start again in the written order.

use sparsec::{Kernel, Options, Output, Target, Tensor};

use crate::support;

/// A kernel, the shape of each operand with the one value that fills it, and the value of every element of the result.
struct Case {
    declaration: &'static str,
    operands: &'static [(&'static [usize], f32)],
    result: f64,
}

const SQUARES: Case = Case {
    declaration: "(x: f32[N], s: f32) -> (y: f32) { y = sum((x * s) * (x * s)) }",
    operands: &[(&[1000], 1e25), (&[], 1e-25)],
    result: 1000.0,
};

const CHAIN: Case = Case {
    declaration: "(a: f32[N, N], b: f32[N, N], x: f32[N]) -> (y: f32[N]) { y = (a @ b) @ x }",
    operands: &[(&[32, 32], 1e-25), (&[32, 32], 1e25), (&[32], 1e25)],
    result: 1024e25,
};

const CASES: &[Case] = &[
    Case {
        declaration: "(x: f32[N]) -> (y: f32) { y = sum((x * 1e-25) * (x * 1e-25)) }",
        operands: &[(&[2000], 1e17)],
        result: 2e-13,
    },
    SQUARES,
    CHAIN,
    Case { operands: &[(&[1000], 1e-25), (&[], 1e25)], ..SQUARES },
    Case { operands: &[(&[32, 32], 1e25), (&[32, 32], 1e-25), (&[32], 1e-25)], result: 1024e-25, ..CHAIN },
    Case {
        declaration: "(static a: f32[N, N], static b: f32[N, N], x: f32[N]) -> (y: f32[N]) { y = a @ (b @ x) }",
        operands: &[(&[32, 32], 1e25), (&[32, 32], 1e25), (&[32], 1e-25)],
        result: 1024e25,
    },
    Case {
        declaration: "(x: f32[M, N], keep: f32[M]) -> (y: f32) { y = sum[i, j](x[i, j] * keep[i]) }",
        operands: &[(&[8, 64], 1e38), (&[8], 0.0)],
        result: 0.0,
    },
    Case {
        declaration: "(a: f32[M, N] csc, x: f32[N], s: f32) -> (y: f32[M]) { let t = a @ x\n y = s * t }",
        operands: &[(&[40, 50], 1e-25), (&[50], 1e25), (&[], 1e25)],
        result: 50e25,
    },
    Case {
        declaration: "(a: f32[M, N] bsr<4, 4>, x: f32[N], z: f32[N]) -> (y: f32[M]) { y[i] = a[i, j] * x[j] * z[j] }",
        operands: &[(&[40, 48], 1e-25), (&[48], 1e25), (&[48], 1e25)],
        result: 48e25,
    },
];

fn constant_tensor(&(shape, value): &(&[usize], f32)) -> Tensor<'static> {
    Tensor::dense(shape, vec![value; shape.iter().product()]).unwrap()
}

fn assert_all_near(values: &[f32], wanted: f64, description: &str) {
    let is_near = |&value: &f32| (f64::from(value) - wanted).abs() <= 1e-4 * wanted;
    assert!(!values.is_empty() && values.iter().all(is_near), "{description} gives {:?}, not {wanted}", values.first());
}

fn check(Case { declaration, operands, result }: &Case, options: &Options) {
    let kernel = Kernel::compile_with(&format!("kernel k{declaration}"), options).unwrap();
    let parameters = kernel.parameters();
    let arguments = Vec::from_iter(
        parameters.iter().zip(*operands).map(|(param, operand)| param.convert(&constant_tensor(operand)).unwrap()),
    );
    let (references, description) = (Vec::from_iter(&arguments), format!("{declaration} on {:?}", kernel.target()));
    assert_all_near(kernel.call(&references).unwrap().values().unwrap(), *result, &description);
    let changing = Vec::from_iter(
        parameters.iter().zip(&arguments).filter(|(param, _)| !param.is_static()).map(|(_, argument)| argument),
    );
    assert_all_near(
        kernel.prepare(&references).unwrap().call(&changing).unwrap().values().unwrap(),
        *result,
        &description,
    );
}

#[test]
fn no_target_leaves_the_range_that_the_written_order_keeps() {
    let llvm = support::part_or_skip("no_target_leaves_the_range", "llvm").then_some(Target::Llvm);
    for target in [Target::Cranelift, Target::Interpreter, Target::CudaInterpreter, Target::Ipu].into_iter().chain(llvm)
    {
        CASES.iter().for_each(|case| check(case, &Options::new().target(target)));
    }
}

const CHEAP_CHAIN: &str = "kernel k(a: f32[M, K], b: f32[K, N], x: f32[N]) -> (y: f32[M]) { y = a @ (b @ x) }";

#[test]
fn an_overflow_is_seen_on_any_thread() {
    // Only the last row overflows when regrouped, and any of the threads may get that row.
    // A product of matrices is bound by its arithmetic, so regrouping pays whatever the machine's caches are.
    let source = "kernel k(a: f32[M, K], b: f32[K, N], s: f32[M]) -> (y: f32[M, N]) {
        y[i, j] = sum[k]((a[i, k] * s[i]) * (b[k, j] * s[i]))
    }";
    let (kernel, [rows, depth]) = (Kernel::compile_with(source, &Options::new().threads(4)).unwrap(), [500, 400]);
    let (mut a, mut s) = (vec![1e-5f32; rows * depth], vec![1f32; rows]);
    a[(rows - 1) * depth..].fill(1e35);
    s[rows - 1] = 1e-20;
    let (a, s) = (Tensor::dense(&[rows, depth], a).unwrap(), Tensor::dense(&[rows], s).unwrap());
    let b = constant_tensor(&(&[depth, 64], 1e5));
    let plan = kernel.explain(&[&a, &b, &s]).unwrap();
    assert!(plan.contains("regrouped") && plan.contains("on threads"), "{plan}");
    for _ in 0..20 {
        assert_all_near(kernel.call(&[&a, &b, &s]).unwrap().values().unwrap(), 400.0, source);
    }
}

#[test]
fn the_written_order_is_kept_unless_another_is_cheaper() {
    let operands = [(&[32, 32][..], 1.0), (&[32, 32], 1.0), (&[32], 1.0)].each_ref().map(constant_tensor);
    let plan = |source: &str| Kernel::compile(source).unwrap().explain(&operands.each_ref()).unwrap();
    assert!(!plan(CHEAP_CHAIN).contains("regrouped"));
    assert!(plan(&CHEAP_CHAIN.replace("a @ (b @ x)", "(a @ b) @ x")).contains("regrouped"));
}

#[test]
fn a_product_that_is_added_to_an_inout_is_still_regrouped() {
    let source = "kernel k(a: f32[N, N], b: f32[N, N], x: f32[N], inout y: f32[N]) { y += (a @ b) @ x }";
    let (kernel, operands) =
        (Kernel::compile(source).unwrap(), Vec::from_iter(CHAIN.operands.iter().map(constant_tensor)));
    let plan = kernel.explain(&[&operands[0], &operands[1], &operands[2], &operands[2]]).unwrap();
    assert!(plan.contains("regrouped"), "{plan}");
    let mut y = [1024e25f32; 32];
    kernel.call_into(&Vec::from_iter(&operands), [Output::updating(&[32], &mut y)]).unwrap();
    assert_all_near(&y, 2.0 * CHAIN.result, source);
}

#[test]
fn an_inout_is_updated_once_where_the_call_starts_again() {
    for statements in ["y = sum((x * s) * (x * s))\n w += 1", "w += 1\n y = sum((x * s) * (x * s))"] {
        let source = format!("kernel k(x: f32[N], s: f32, inout w: f32[2]) -> (y: f32) {{ {statements} }}");
        let (operands, mut y, mut w) =
            (Vec::from_iter(SQUARES.operands.iter().map(constant_tensor)), [0f32], [1f32, 2.0]);
        let outputs = [Output::new(&mut y), Output::updating(&[2], &mut w)];
        Kernel::compile(&source).unwrap().call_into(&Vec::from_iter(&operands), outputs).unwrap();
        assert_all_near(&y, SQUARES.result, statements);
        assert_eq!(w, [2.0, 3.0]);
    }
}
