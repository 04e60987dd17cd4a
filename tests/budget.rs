//! Checks which calls are refused because their result would pass the memory budget.
//!
//! The budget applies to the whole process, so these tests have a program of their own, and only one of them may set
//! it.

use std::process::Command;

use sparsec::{ErrorKind, Kernel, Tensor, set_max_memory};

const SIDE: usize = 1_000_000;

fn call(format: &str, body: &str, side: usize, t: f64) -> sparsec::Result<Tensor<'static>> {
    let source = format!(
        "format ones = {{ map = csr, implicitVal = 1 }}
        kernel k(a: f64[N, N] csr, v: f64[N] csf, t: f64) -> (y: f64[N, N] {format}) {{\n{body}\n}}"
    );
    let a = Tensor::from_entries(&[side, side], "csr", [([0, 0], 1.0), ([5, 7], 2.0)])?;
    let v = Tensor::from_entries(&[side], "csf", (0..side / 2).map(|at| ([2 * at], 1.0)))?;
    Kernel::compile(&source)?.call(&[&a, &v, &Tensor::scalar(t)])
}

#[test]
fn a_result_is_refused_just_where_it_is_known_not_to_fit() {
    set_max_memory(Some(400 << 20));
    let refused = [
        ("csr", "y = exp(a)"),
        ("coo", "y = a + 1"),
        ("dcsc", "y = cos(a.T)"),
        ("bsr<4, 4>", "y = a == 0"),
        ("dia", "y = log(a)"),
        ("ell", "y = 1 / a"),
        ("csr", "y = a + t"),
        ("csr", "y = a < t"),
        ("csr", "y = 3"),
        ("ones", "y = a"),
        ("csr", "let e = exp(a)\nlet f = t * e\ny = f + a"),
        ("csr", "y = exp(a @ a)"),
        ("csr", "y[i, j] = v[i] * v[j]"),
        ("csr", "y[i, j] = v[i] + a[i, j]"),
    ];
    for (format, body) in refused {
        let error = call(format, body, SIDE, 2.0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Memory, "{body}: {error}");
        assert!(error.to_string().contains("`y` of shape [1000000, 1000000] has at least"), "{body}: {error}");
    }

    // These results have few entries. If every element were stored, each would take 1.2 GB.
    let fitting = [
        ("csr", "y = exp(a) - 1", 2),
        ("ones", "y = exp(a)", 2),
        ("csr", "y = a + t - 2", 2),
        ("csr", "y = a > t / 2", 1),
        ("csr", "y = (a + 1) * (t - 2)", 0),
        ("csr", "y = a * exp(a)", 2),
        ("csr", "y[i, j] = (a[i, j] + 1) * (i == j)", 10_000),
        ("csr", "y[i, j] = a[i, j] * v[i] * v[j]", 1),
    ];
    for (format, body, entries) in fitting {
        assert_eq!(call(format, body, 10_000, 2.0).unwrap().nnz(), entries, "{body}");
    }

    // An array this small is not checked against the budget by itself, but many of them must still count together.
    let ones = Kernel::compile("kernel k() -> (y: f64[1000000]) { y[i] = 1 }").unwrap();
    let results = Vec::from_iter((0..100).map_while(|_| ones.call(&[]).ok()));
    assert!((10..60).contains(&results.len()), "{} arrays of 8 MB", results.len());
}

#[test]
#[cfg(target_os = "linux")]
fn a_limit_of_the_shell_is_a_budget() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = "kernel k(a: f64[M, N] csr) -> (y: f64[M, N] csr) { y = exp(a) }";
    std::fs::write(folder.path().join("k.sparse"), kernel).unwrap();
    // The result takes 2.7 GB.
    for limit in ["-d 1000000", "-v 2000000"] {
        let script =
            format!("ulimit {limit}; exec \"$0\" run k.sparse a=random:0.0001 --dim M=15000,N=15000 --threads 1");
        let mut shell = Command::new("sh");
        let output = shell.args(["-c", &script, env!("CARGO_BIN_EXE_sparsec")]).current_dir(&folder).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains("has at least"), "{limit}: {stderr}");
    }
}
