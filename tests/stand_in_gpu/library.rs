//! Tests `--target cusparse`, with a kernel for each way of calling the library.

use crate::compare::KernelRun;
use crate::stand_in::StandIn;

/// The sizes differ from each other, so that a wrong transposition is noticed, and are multiples of the block sizes.
const SIZES: &[(&str, usize)] = &[("M", 20), ("K", 12), ("N", 28)];

fn kernel(params: &str, result: &str, body: &str) -> String {
    format!(
        "format columns = {{ map = (i, j) -> (j : dense, i : dense) }}
        format wide = {{ map = csr, posWidth = 64, crdWidth = 64 }}
        format narrow = {{ map = csr, posWidth = 16, crdWidth = 8 }}
        kernel k({params}) -> (y: {result}) {{ {body} }}"
    )
}

/// Checks each case, which is a kernel's parameters, its result type, its statement, and a phrase that `explain` must
/// print.
fn check(cases: &[[&str; 4]]) {
    let Some(gpu) = StandIn::new() else { return };
    for [params, result, body, call] in cases {
        let source = kernel(params, result, body);
        gpu.assert_prints(&source, "explain --target cusparse", call);
        KernelRun::new(&source, SIZES).assert_agrees(&gpu, "cusparse");
    }
}

#[test]
fn spmv() {
    check(&[
        ["a: f32[M, K] csr, x: f32[K]", "f32[M]", "y = a @ x", "cusparseSpMV on CSR with CUSPARSE_SPMV_CSR_ALG1"],
        ["a: f64[M, K] csc, x: f64[K]", "f64[M]", "y = a @ x", "on transposed CSR"],
        ["a: f64[M, K] csr, x: f64[M]", "f64[K]", "y = x @ a", "on transposed CSR"],
        ["a: c64[M, K] coo, x: c64[K]", "c64[M]", "y = a @ x", "SPMV_COO_ALG1"],
        ["a: c128[M, K] coo, x: c128[M]", "c128[K]", "y = a.T @ x", "on transposed COO"],
        ["a: f32[M, K] bsr<4, 4>, x: f32[K]", "f32[M]", "y = a @ x", "cusparseSpMV on BSR"],
        ["a: f16[M, K] coo, x: f16[K]", "f16[M]", "y = a @ x", "SPMV_COO_ALG2"],
        ["a: bf16[M, K] csr, x: bf16[K]", "f32[M]", "y = a @ x", "in f32"],
        ["a: i8[M, K] csr, x: i8[K]", "i32[M]", "y = -3 * (a @ x)", "in i32"],
        ["a: f32[M, K] csr, x: f64[K]", "f64[M]", "y = a @ x", "in f64"],
        ["a: f32[M, K] csr, x: c64[K], z: c64", "c64[M]", "y = z * (a @ x)", "in c64"],
        ["a: f64[M, K] csr, x: f64[K], b: f64[M]", "f64[M]", "y[i] = b[i] - a[i, j] * x[j]", "onto a copy of b"],
    ]);
}

#[test]
fn spmm() {
    let product = "y = a @ x";
    check(&[
        ["a: f32[M, K] csr, x: f32[K, N]", "f32[M, N]", product, "cusparseSpMM on CSR with CUSPARSE_SPMM_CSR_ALG2"],
        ["a: f32[M, K] csr, x: f32[K, N] columns", "f32[M, N]", product, "CSR_ALG2"],
        ["a: f64[M, K] csr, x: f64[K, N]", "f64[M, N] columns", product, "CSR_ALG1"],
        ["a: c64[M, K] csc, x: c64[K, N]", "c64[M, N]", product, "on transposed CSR"],
        ["a: f32[M, K], x: f32[K, N] csr", "f32[M, N]", product, "for x.T @ a.T"],
        ["a: f32[M, K] coo, x: f32[K, N]", "f32[M, N]", product, "COO_ALG4"],
        ["a: c128[K, M] coo, x: c128[N, K]", "c128[M, N] columns", "y = a.T @ x.T", "COO_ALG1"],
        ["a: f32[M, K] bsr<4, 4>, x: f32[K, N]", "f32[M, N]", product, "BSR_ALG1"],
        ["a: f16[M, K] bsr<2, 2>, x: f16[N, K]", "f32[M, N]", "y = a @ x.T", "BSR_ALG1"],
        ["a: f32[M, K] bsr<1, 1>, x: f32[K, N]", "f32[M, N]", product, "on CSR"],
        ["a: f16[M, K] csr, x: f16[K, N]", "f16[M, N]", product, "CSR_ALG3"],
        ["a: bf16[M, K] coo, x: bf16[K, N]", "bf16[M, N]", product, "COO_ALG2"],
        ["a: i8[M, K] csr, x: i8[K, N], c: i32[M, N]", "i32[M, N]", "y = 2 * c + a @ x", "in i32"],
        ["a: f32[M, K] wide, x: f32[K, N]", "f32[M, N]", product, "on CSR"],
        ["a: f32[M, K] narrow, x: f32[K, N]", "f32[M, N]", product, "on CSR"],
        ["static a: f32[M, K] csr, x: f32[K, N]", "f32[M, N]", product, "on CSR"],
        [
            "a: f32[M, K] csr, x: f32[K, N], c: f32[M, N], p: f32, q: f32",
            "f32[M, N]",
            "y = p * (a @ x) - q * c",
            "of c",
        ],
    ]);
}

#[test]
fn sddmm() {
    let (sampled, weighed) = ("y = s * (a @ b)", "at the entries of s, then an element-wise kernel");
    check(&[
        ["s: f32[M, N] csr, a: f32[M, K], b: f32[K, N]", "f32[M, N] csr", sampled, weighed],
        ["s: bool[M, N] csr, a: f64[M, K], b: f64[N, K]", "f64[M, N] csr", "y = stored(s) * (a @ b.T)", "of s\n"],
        ["s: c64[M, N] csc, a: c64[M, K], b: c64[K, N]", "c64[M, N] csc", sampled, "cusparseSDDMM on CSR"],
        ["s: f32[N, M] csc, a: f32[K, M], b: f32[K, N]", "f32[M, N] csr", "y = -2 * s.T * (a.T @ b)", "of s.T"],
        ["s: f32[M, N] bsr<4, 4>, a: f32[M, K], b: f32[K, N]", "f32[M, N] bsr<4, 4>", sampled, "on BSR"],
        ["s: bf16[M, N] bsr<2, 2>, a: bf16[M, K], b: bf16[K, N]", "bf16[M, N] bsr<2, 2>", sampled, "on BSR"],
        ["s: f16[M, N] csr, a: f16[M, K], b: f16[K, N]", "f16[M, N] csr", "y = stored(s) * (a @ b)", weighed],
        ["s: f32[M, N] narrow, a: f32[M, K], b: f32[K, N]", "f32[M, N] wide", sampled, weighed],
    ]);
}

#[test]
fn spgemm() {
    let call = "cusparseSpGEMM on CSR";
    check(&[
        ["a: f32[M, K] csr, b: f32[K, N] csr", "f32[M, N] csr", "y = a @ b", call],
        ["a: c128[M, K] csc, b: c128[K, N] csc", "c128[M, N] csc", "y = 0.5 * (a @ b)", call],
        ["a: f64[M, K] csr, b: f64[N, K] csc", "f64[M, N] csr", "y = a @ b.T", "for a @ b.T"],
        ["a: f32[M, K] wide, b: f32[K, N] narrow", "f32[M, N] wide", "y = a @ b", call],
    ]);
}

#[test]
fn an_updated_parameter_is_added_to() {
    let Some(gpu) = StandIn::new() else { return };
    let source = "kernel k(a: f32[M, K] csr, x: f32[K, N], inout y: f32[M, N]) { y -= a @ x }";
    KernelRun::new(source, SIZES).assert_agrees(&gpu, "cusparse");
}

/// The stand-in's default algorithm gives up at 20,000 products, and its next at 100,000.
#[test]
fn spgemm_falls_back_on_algorithms_that_need_less_memory() {
    let Some(gpu) = StandIn::new() else { return };
    let source = kernel("a: f32[M, M] csr, b: f32[M, M] csr", "f32[M, M] csr", "y = a @ b");
    for size in [80, 130] {
        KernelRun::new(&source, &[("M", size)]).assert_agrees(&gpu, "cusparse");
    }
}

#[test]
fn a_wide_matrix_is_multiplied_in_panels() {
    let Some(gpu) = StandIn::new() else { return };
    for (right, result) in [("", ""), ("columns", ""), ("", "columns")] {
        let params = format!("a: f32[M, K] csr, x: f32[K, N] {right}");
        let source = kernel(&params, &format!("f32[M, N] {result}"), "y = a @ x");
        KernelRun::new(&source, &[("M", 3), ("K", 2), ("N", 65537)])
            .with_arguments("a=random:1")
            .assert_agrees(&gpu, "cusparse");
    }
}

#[test]
fn operands_may_be_empty() {
    let Some(gpu) = StandIn::new() else { return };
    for source in [
        kernel("a: f32[M, K] csr, x: f32[K, N], c: f32[M, N]", "f32[M, N]", "y = a @ x - 2 * c"),
        kernel("a: f16[M, K] coo, x: f16[K], c: f16[M]", "f16[M]", "y = a @ x + 3 * c"),
        kernel("a: f32[M, N] csr, p: f32[M, K], q: f32[K, N]", "f32[M, N] csr", "y = a * (p @ q)"),
        kernel("a: f32[M, K] csr, b: f32[K, N] csr", "f32[M, N] csr", "y = a @ b"),
    ] {
        KernelRun::new(&source, SIZES).with_arguments("a=random:0").assert_agrees(&gpu, "cusparse");
        for [m, k, n] in [[0, 5, 6], [4, 0, 6], [4, 5, 0]] {
            KernelRun::new(&source, &[("M", m), ("K", k), ("N", n)]).assert_agrees(&gpu, "cusparse");
        }
    }
}

#[test]
fn arguments_that_the_library_cannot_take_are_refused() {
    let Some(gpu) = StandIn::new() else { return };
    let blocks = kernel("a: f32[M, K] bsr<8, 8>, x: f32[K, N]", "f32[M, N]", "y = a @ x");
    let scaled = kernel("a: f32[M, K] csr, b: f32[K, N] csr, p: f32", "f32[M, N] csr", "y = p * (a @ b)");
    for (source, arguments, reason) in [
        (&blocks, "", "8 does not divide the shape [20, 12]"),
        (&scaled, "p=0", "a factor other than 0"),
        (&scaled, "p=inf", "a finite factor"),
    ] {
        let command_line = KernelRun::new(source, SIZES).with_arguments(arguments).command_line("run", "cusparse");
        gpu.assert_fails(source, &command_line, &[reason, "`--target cuda`"]);
    }
}
