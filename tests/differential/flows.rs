//! Programs with loops, scans, slices and functions of whole arrays, on each target.

use std::ops::Range;

use sparsec_compiler::{CompileSettings, Error, Kernel};
use sparsec_runtime::Tensor;

use crate::configurations::{
    AMD_GPU, CRANELIFT, GPU, INTERPRETER, IPU, LLVM, OBJECT, RANDOM_PLANS, SPARSECORE, UPSTREAM,
};
use crate::generate::{self, FIRST_FLOW_SEED};
use crate::harness::{Coverage, check_all, check_all_with};
use crate::{
    assert_few_declined, c, chosen_seeds, from_c, harness, mlir_tools, run_as_a_callee, show_if_chosen, support,
};

/// The chosen seeds, or else the `count` that belong to the test with this `number`.
fn seeds(number: u64, count: u64) -> Range<u64> {
    let first = FIRST_FLOW_SEED + 100_000 * number;
    chosen_seeds().unwrap_or(first..first + count)
}

/// Asserts that each construct occurred in at least 1 kernel of 400.
#[track_caller]
fn assert_constructs_covered(coverage: &Coverage) {
    show_if_chosen(coverage);
    let rare = coverage.rare_constructs(400);
    assert!(rare.is_empty() || chosen_seeds().is_some(), "too few kernels have {rare:?}, in\n{coverage}");
}

#[test]
fn every_construct_is_in_one_program_of_a_hundred() {
    let mut coverage = Coverage::default();
    for (case, expected) in (FIRST_FLOW_SEED..FIRST_FLOW_SEED + 1000).map(generate::case) {
        coverage.add(&case, &expected);
    }
    println!("{coverage}");
    assert_eq!(coverage.rare_constructs(100), [""; 0]);
    assert_eq!(coverage.rare_features(400), [""; 0]);
    assert!(coverage.unchecked_shares().iter().all(|&share| share < 0.05));
}

#[test]
fn the_interpreter_agrees() {
    assert_constructs_covered(&check_all(seeds(0, 400), &[INTERPRETER]));
}

#[test]
fn plans_chosen_at_random_agree() {
    check_all(seeds(1, 120), &[RANDOM_PLANS]);
}

#[test]
fn all_back_ends_agree() {
    let back_ends = if support::part_or_skip("flows::all_back_ends_agree", "llvm") { 3 } else { 2 };
    show_if_chosen(&check_all(seeds(2, 40), &[INTERPRETER, CRANELIFT, LLVM][..back_ends]));
}

#[test]
fn cranelift_agrees() {
    check_all(seeds(3, 80), &[CRANELIFT]);
}

#[test]
fn gpus_agree() {
    check_all(seeds(4, 40), &[GPU]);
    check_all(seeds(5, 15), &[AMD_GPU]);
}

#[test]
fn simulators_agree() {
    check_all(seeds(6, 25), &[IPU]);
    check_all(seeds(7, 25), &[SPARSECORE]);
}

#[test]
fn a_called_kernel_agrees() {
    check_all_with(run_as_a_callee, seeds(8, 40), &[INTERPRETER]);
}

#[test]
fn object_files_agree() {
    if support::found_or_skip("flows::object_files_agree", "cc", c::has("cc")) {
        assert_few_declined(&check_all_with(from_c::run, seeds(9, 30), &[OBJECT]), 0.1);
    }
}

#[test]
fn exported_programs_are_valid_mlir() {
    fn run(source: &str, settings: &CompileSettings, given: &[Tensor]) -> Result<Vec<Tensor<'static>>, Error> {
        let kernel = Kernel::compile(source, settings)?;
        mlir_tools::run(mlir_tools::OPT, &[], &kernel.to_mlir()?);
        harness::call(kernel, given)
    }
    if support::found_or_skip("exported_programs_are_valid_mlir", mlir_tools::OPT, mlir_tools::are_installed()) {
        assert_few_declined(&check_all_with(run, seeds(10, 60), &[INTERPRETER]), 0.75);
    }
}

#[test]
fn upstream_agrees() {
    if support::part_or_skip("flows::upstream_agrees", "sparsec-mlir") {
        assert_few_declined(&check_all(seeds(11, 12), &[UPSTREAM]), 0.75);
    }
}
