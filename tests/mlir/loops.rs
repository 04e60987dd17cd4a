//! Exports a kernel that has loops, and has MLIR's own tools compile and run the whole text.

use sparsec::{Kernel, Options, Target, Tensor};

use crate::{mlir_tools, support};

const LOOPS: &str = "kernel k(a: f64[N, N] csr, n: i32) -> (x: f64[N], total: i32, p: f64[N, N] csr) {
    x = 1
    p = a
    while sum(x) < 100 {
        x = a @ x
        for k in 1..n {
            total += i32(k)
            p = p + a.T
        }
    }
}";

/// Calls the kernel as [`the_mlir_target_runs_loops`] does, and prints its results.
const MAIN: &str = "func.func @main() {
  %dense = arith.constant dense<[[1.0, 2.0], [0.0, 3.0]]> : tensor<2x2xf64>
  %a = sparse_tensor.convert %dense : tensor<2x2xf64> to tensor<?x?xf64, #csr>
  %n = arith.constant dense<3> : tensor<i32>
  %x, %total, %p = func.call @k(%a, %n)
      : (tensor<?x?xf64, #csr>, tensor<i32>) -> (tensor<?xf64>, tensor<i32>, tensor<?x?xf64, #csr>)
  %one = arith.constant 1 : index
  %x1 = tensor.extract %x[%one] : tensor<?xf64>
  vector.print %x1 : f64
  %number = tensor.extract %total[] : tensor<i32>
  vector.print %number : i32
  sparse_tensor.print %p : tensor<?x?xf64, #csr>
  return
}";

#[test]
fn mlirs_tools_run_exported_loops() {
    if !support::found_or_skip("mlirs_tools_run_exported_loops", mlir_tools::OPT, mlir_tools::are_installed()) {
        return;
    }
    // The passes are those that the manual gives.
    let (_, command) = include_str!("../../docs/mlir.md").split_once("mlir-opt loops.mlir").unwrap();
    let passes = shlex::split(&command.split_once('|').unwrap().0.replace("\\\n", "")).unwrap();
    let text = Kernel::compile(LOOPS).unwrap().to_mlir().unwrap() + MAIN;
    assert!(text.contains("scf.while") && text.contains("scf.for"), "{text}");
    let buffered = mlir_tools::run(mlir_tools::OPT, &Vec::from_iter(passes.iter().map(String::as_str)), &text);
    let lowered = mlir_tools::run(mlir_tools::OPT, &["--sparsifier"], &buffered);
    let options = ["--entry-point-result=void", "--shared-libs=/usr/lib/llvm-22/lib/libmlir_c_runner_utils.so"];
    let printed = mlir_tools::run("mlir-runner-22", &options, &lowered);
    assert!(printed.starts_with("81\n12\n") && printed.contains("values : ( 9, 2, 16, 27 )"), "{printed}");
}

#[test]
fn the_mlir_target_runs_loops() {
    if !support::part_or_skip("the_mlir_target_runs_loops", "sparsec-mlir") {
        return;
    }
    let kernel = Kernel::compile_with(LOOPS, &Options::new().target(Target::Mlir)).unwrap();
    let a = Tensor::dense(&[2, 2], &[1.0, 2.0, 0.0, 3.0]).unwrap().to_format("csr").unwrap();
    let [x, total, p] = &kernel.call_all(&[&a, &Tensor::scalar(3)]).unwrap()[..] else {
        panic!("it has three results")
    };
    assert_eq!((x.values::<f64>().unwrap(), total.values::<i32>().unwrap()), (&[81.0; 2][..], &[12][..]));
    assert_eq!(p.values::<f64>().unwrap(), [9.0, 2.0, 16.0, 27.0]);
}
