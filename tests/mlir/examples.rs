//! Runs the functions in `examples/mlir`, which are written as MLIR's users write them, on our back end and on
//! upstream, and compares the results.

use std::fs;

use sparsec_compiler::backend::Backend;
use sparsec_compiler::{CompileSettings, Error, Kernel, Parameter};
use sparsec_dialects::Scalar;
use sparsec_runtime::{Entries, Tensor, random};

use crate::support;

/// The size given to every dynamic dimension. It is a multiple of every block size in the examples.
const OPEN_SIZE: u64 = 24;

/// A result's coordinates along each axis, and its values.
type Stored = (Vec<Vec<u64>>, Vec<f64>);

/// Imports `source`, and returns its results on `backend` for arguments that are random but always the same.
fn results(source: &str, backend: Backend) -> Result<Vec<Stored>, Error> {
    let kernel = Kernel::import(source, &CompileSettings { backend: Some(backend), ..CompileSettings::default() })?;
    let sizes = kernel.sizes().finish(Some(OPEN_SIZE))?;
    let argument = |(seed, param): (u64, &Parameter)| {
        let density = if param.ty.encoding.is_dense() { 1.0 } else { 0.3 };
        random(&param.shape(&sizes), param.ty.element, &param.ty.encoding, density, 50, seed)
    };
    let arguments: Vec<Tensor> = (0..).zip(&kernel.signature().params).map(argument).collect::<Result<_, _>>()?;
    let mut results = Vec::new();
    kernel.call(&Vec::from_iter(&arguments), None, &mut |result| {
        let Entries { coordinates, values, .. } =
            result.convert(Scalar::F64, result.encoding()).unwrap().entries().unwrap();
        results.push((coordinates, values.as_slice::<f64>().unwrap().to_vec()));
    })?;
    Ok(results)
}

fn compare(source: &str) -> Result<(), String> {
    let [ours, theirs] = [Backend::Cranelift, Backend::Mlir].map(|backend| results(source, backend));
    let (ours, theirs) = (ours.map_err(|error| error.to_string())?, theirs.map_err(|error| error.to_string())?);
    assert!(!ours.is_empty() && ours.len() == theirs.len());
    for ((our_pattern, ours), (their_pattern, theirs)) in ours.iter().zip(&theirs) {
        if our_pattern != their_pattern || ours.iter().all(|&value| value == 0.0) {
            return Err(format!("the patterns differ or are empty: {} and {} entries", ours.len(), theirs.len()));
        }
        let is_close = |(a, b): &(&f64, &f64)| a == b || (*a - *b).abs() <= 1e-5 * (1.0 + a.abs());
        ours.iter().zip(theirs).find(|pair| !is_close(pair)).map_or(Ok(()), |pair| Err(format!("{pair:?} differ")))?;
    }
    Ok(())
}

#[test]
fn the_examples_agree_with_upstream() {
    if !support::part_or_skip("the_examples_agree_with_upstream", "sparsec-mlir") {
        return;
    }
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/mlir")).unwrap();
    let paths = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
    assert!(paths.len() >= 12);
    let fault = |path| compare(&fs::read_to_string(path).unwrap()).err().map(|fault| format!("{path:?}: {fault}"));
    let faults = Vec::from_iter(paths.iter().filter_map(fault));
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn written_kernels_survive_upstreams_order_of_loops() {
    if !support::part_or_skip("written_kernels_survive_upstreams_order_of_loops", "sparsec-mlir") {
        return;
    }
    for source in [
        "kernel k() -> (r: f64[2, 3] csc) { r[i, j] = 10 * i + j + 1 }",
        "kernel k(a: f64[N, N] csc) -> (r: f64[N, N]) { r[i, j] = i * a[i, j] }",
        "kernel k(a: f64[N, N] csc, x: f64[N, N]) -> (r: f64[N]) { r[i] = min[j, k](a[i, j] + x[j, k]) }",
    ] {
        let written = Kernel::compile(source, &CompileSettings::default()).unwrap().to_mlir().unwrap();
        assert_eq!(compare(&written), Ok(()), "{source}");
    }
}
