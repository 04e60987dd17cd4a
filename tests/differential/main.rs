//! Differential tests: random kernels run on every back end, and are compared with a simple evaluator that shares no
//! code with the compiler.
//!
//! `generate` makes a kernel and its arguments from a seed, as a `model::Case`. `reference` evaluates it, and `harness`
//! compiles it under one of the `configurations` and compares the results. A failure is shrunk, printed, and written
//! with its inputs under `target/tmp/differential`. Each test also asserts that its kernels covered the language, and
//! that their plans used the main optimisations.
//!
//! The tests in `flows` take their seeds from 2,000,000 up, which give programs with loops, scans and functions of
//! whole arrays.
//!
//! | Variable | Effect |
//! |---|---|
//! | `SPARSEC_CUDA=1` | `the_gpu_agrees` runs on NVIDIA's driver, and not in the interpreter |
//! | `SPARSEC_SEEDS=FIRST..END` | Runs these seeds, and prints what they cover or which of them are declined |
//! | `SPARSEC_FAILURES=N` | Stops a test after this many failures. The default is 5 |
//! | `SPARSEC_TRACE=1` | Prints each kernel before it runs, to find one that hangs or crashes. Needs `--nocapture` |
//! | `SPARSEC_EXPORT=FILE` | Where `kernels_are_exported` writes its cases, one JSON object a line |

#[path = "../support/c.rs"]
mod c;
mod cluster_splits;
mod configurations;
mod flows;
#[path = "../support/from_c.rs"]
mod from_c;
mod generate;
mod harness;
#[path = "../support/mlir_tools.rs"]
mod mlir_tools;
mod model;
mod reference;
mod self_tests;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::sync::Mutex;

use sparsec_compiler::{CompileSettings, Error, Kernel, Parameter};
use sparsec_runtime::Tensor;

use crate::configurations::{
    AMD_GPU, CRANELIFT, GPU, INTERPRETER, IPU, LLVM, OBJECT, RANDOM_PLANS, SPARSECORE, UNPLANNED, UPSTREAM,
};
use crate::harness::{Coverage, check_all, check_all_with};

/// The seeds that `SPARSEC_SEEDS` asks for, in place of each test's usual ones.
fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("SPARSEC_SEEDS").ok()?;
    let (first, end) = range.split_once("..").expect("SPARSEC_SEEDS is FIRST..END");
    Some(first.parse().expect("a seed")..end.parse().expect("a seed"))
}

/// A run of this many kernels is long enough for each feature's share to be near its true one.
const LONG_RUN: usize = 20_000;

/// Whether a test's coverage is asserted. A short range of chosen seeds may miss a feature by chance.
fn must_cover(coverage: &Coverage) -> bool {
    chosen_seeds().is_none() || coverage.kernels >= LONG_RUN
}

fn show_if_chosen(coverage: &Coverage) {
    if chosen_seeds().is_some() {
        // `println!` would be captured, and a passing test's captured output is never shown.
        writeln!(std::io::stderr().lock(), "{coverage}").expect("standard error is open");
    }
}

/// Asserts that every part of the language occurred in at least 1 kernel of 400, or 1 of 100 in a long run.
#[track_caller]
fn assert_language_covered(coverage: &Coverage) {
    show_if_chosen(coverage);
    let one_in = if coverage.kernels >= LONG_RUN { 100 } else { 400 };
    let rare = coverage.rare_features(one_in);
    assert!(rare.is_empty() || !must_cover(coverage), "too few kernels have {rare:?}, in\n{coverage}");
}

/// Asserts that a third of the kernels were planned as large calls, and that tuned plans occurred for both large and
/// small calls.
#[track_caller]
fn assert_plans_covered(coverage: &Coverage) {
    let rare = coverage.rare_plans();
    assert!(rare.is_empty() || !must_cover(coverage), "too few kernels have {rare:?}, in\n{coverage}");
}

#[test]
fn the_interpreter_agrees_at_every_vector_width() {
    let coverage = check_all(chosen_seeds().unwrap_or(0..1200), &[INTERPRETER]);
    assert_language_covered(&coverage);
    assert_plans_covered(&coverage);
}

#[test]
fn loops_in_the_written_order_agree() {
    let coverage = check_all(chosen_seeds().unwrap_or(10_000..10_400), &[UNPLANNED]);
    assert_language_covered(&coverage);
}

#[test]
fn plans_chosen_at_random_agree() {
    let coverage = check_all(chosen_seeds().unwrap_or(50_000..51_200), &[RANDOM_PLANS]);
    assert_language_covered(&coverage);
    assert_plans_covered(&coverage);
}

#[test]
fn cranelift_agrees() {
    let coverage = check_all(chosen_seeds().unwrap_or(20_000..20_800), &[CRANELIFT]);
    assert_language_covered(&coverage);
    assert_plans_covered(&coverage);
}

#[test]
fn llvm_agrees() {
    if support::part_or_skip("llvm_agrees", "llvm") {
        let coverage = check_all(chosen_seeds().unwrap_or(30_000..30_250), &[LLVM]);
        assert_language_covered(&coverage);
        assert_plans_covered(&coverage);
    }
}

#[test]
fn the_gpu_agrees() {
    let coverage = check_all(chosen_seeds().unwrap_or(80_000..80_800), &[GPU]);
    assert_language_covered(&coverage);
    assert_plans_covered(&coverage);
}

#[test]
fn an_amd_gpu_agrees() {
    let coverage = check_all(chosen_seeds().unwrap_or(90_000..90_500), &[AMD_GPU]);
    assert_language_covered(&coverage);
}

#[test]
fn the_ipu_agrees() {
    let coverage = check_all(chosen_seeds().unwrap_or(60_000..60_400), &[IPU]);
    assert_language_covered(&coverage);
}

#[test]
fn the_sparsecore_agrees() {
    let coverage = check_all(chosen_seeds().unwrap_or(70_000..70_400), &[SPARSECORE]);
    assert_language_covered(&coverage);
}

/// Runs the kernel as the callee of another with the same signature.
fn run_as_a_callee(
    source: &str,
    settings: &CompileSettings,
    arguments: &[Tensor],
) -> Result<Vec<Tensor<'static>>, Error> {
    let kernel = Kernel::compile(source, settings)?;
    // A callee cannot update a parameter, nor compute an N:M tensor.
    if ["inout", "nm<", "structured"].iter().any(|word| source.contains(word)) {
        return harness::call(kernel, arguments);
    }
    let header = source.lines().find_map(|line| line.strip_prefix("kernel generated")).expect("it has a kernel");
    let names = |side: &[Parameter]| Vec::from_iter(side.iter().map(|tensor| tensor.name.to_string()));
    let (mut given, results) = (names(&kernel.signature().params), names(&kernel.signature().results));
    let sizes = |side: &[Parameter]| {
        BTreeSet::from_iter(
            side.iter().flat_map(|it| &it.ty.shape).flat_map(|size| size.names()).map(ToString::to_string),
        )
    };
    let open = &sizes(&kernel.signature().results) - &sizes(&kernel.signature().params);
    given.extend(open.iter().map(|name| format!("{name}={name}")));
    let source = format!("{source}kernel caller{header}\n{} = generated({})\n}}", results.join(", "), given.join(", "));
    let settings = CompileSettings { kernel: Some("caller".into()), ..settings.clone() };
    harness::call(Kernel::compile(&source, &settings)?, arguments)
}

#[test]
fn a_called_kernel_agrees() {
    let coverage = check_all_with(run_as_a_callee, chosen_seeds().unwrap_or(100_000..100_500), &[INTERPRETER]);
    assert_language_covered(&coverage);
}

/// Exports the kernel as MLIR, imports that text again, and calls the imported kernel.
fn run_through_mlir(
    source: &str,
    settings: &CompileSettings,
    arguments: &[Tensor],
) -> Result<Vec<Tensor<'static>>, Error> {
    let text = Kernel::compile(source, settings)?.to_mlir()?;
    harness::call(Kernel::import(&text, &CompileSettings { sizes: Vec::new(), ..settings.clone() })?, arguments)
}

/// Asserts that at most the share `most` of the kernels were declined. A declined kernel is not a failure, but a test
/// that declines most of its kernels checks little.
fn assert_few_declined(Coverage { kernels, declined, .. }: &Coverage, most: f64) {
    if chosen_seeds().is_none() {
        return assert!(declined.len() as f64 <= most * *kernels as f64, "{declined:#?}");
    }
    let lines: String = declined.iter().map(|(seed, reason)| format!("seed {seed}: {reason}\n")).collect();
    writeln!(std::io::stderr().lock(), "{lines}{} of {kernels} declined", declined.len()).expect("it is open");
}

#[test]
fn kernels_come_back_from_mlir() {
    if support::part_or_skip("kernels_come_back_from_mlir", "sparsec-mlir") {
        let seeds = chosen_seeds().unwrap_or(90_000..90_300);
        assert_few_declined(&check_all_with(run_through_mlir, seeds, &[INTERPRETER]), 0.2);
    }
}

#[test]
fn upstream_agrees() {
    if support::part_or_skip("upstream_agrees", "sparsec-mlir") {
        assert_few_declined(&check_all(chosen_seeds().unwrap_or(100_000..100_100), &[UPSTREAM]), 0.6);
    }
}

/// MLIR is given an imported function either as its original text or as sparsec exports it again. The values must be
/// right both ways.
#[test]
fn upstream_agrees_on_imported_functions() {
    if support::part_or_skip("upstream_agrees_on_imported_functions", "sparsec-mlir") {
        let seeds = chosen_seeds().unwrap_or(105_000..105_060);
        assert_few_declined(&check_all_with(run_through_mlir, seeds, &[UPSTREAM]), 0.7);
    }
}

#[test]
fn object_files_agree() {
    if support::found_or_skip("object_files_agree", "cc", c::has("cc")) {
        let seeds = chosen_seeds().unwrap_or(110_000..110_200);
        assert_few_declined(&check_all_with(from_c::run, seeds, &[OBJECT]), 0.1);
    }
}

/// Random plans transform a program whatever its sizes. Each transform must be met often, or the test would check
/// little.
#[test]
fn transformed_programs_agree() {
    static EXPLANATIONS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    fn run(source: &str, settings: &CompileSettings, given: &[Tensor]) -> Result<Vec<Tensor<'static>>, Error> {
        let kernel = Kernel::compile(source, settings)?;
        let explanation = kernel.explain_call(&Vec::from_iter(given))?;
        EXPLANATIONS.lock().unwrap().push(explanation);
        harness::call(kernel, given)
    }
    let first = generate::FIRST_PROGRAM_SEED;
    let kernels = check_all_with(run, chosen_seeds().unwrap_or(first..first + 400), &[RANDOM_PLANS]).kernels;
    let explanations = EXPLANATIONS.lock().unwrap();
    let of_transforms = ["only at the entries", "at each of its reads", "closed form", "term by term", "only stored"];
    let of_others = ["looks up", "more than once", "may be regrouped", "in one sweep", "partial results", "is finite"];
    for action in of_transforms.into_iter().chain(of_others) {
        let count = explanations.iter().filter(|text| text.contains(action)).count();
        assert!(200 * count >= kernels, "only {count} of {kernels} plans say `{action}`");
    }
}

#[test]
fn programs_agree_on_a_gpu() {
    let first = generate::FIRST_PROGRAM_SEED + 100_000;
    check_all(chosen_seeds().unwrap_or(first..first + 100), &[GPU]);
}

#[test]
fn splits_agree() {
    let seeds = chosen_seeds().unwrap_or(120_000..120_800);
    assert_few_declined(&check_all_with(cluster_splits::run, seeds, &[INTERPRETER]), 0.5);
}

#[test]
fn all_back_ends_agree() {
    let back_ends = if support::part_or_skip("all_back_ends_agree", "llvm") { 3 } else { 2 };
    let coverage = check_all(chosen_seeds().unwrap_or(40_000..40_020), &[INTERPRETER, CRANELIFT, LLVM][..back_ends]);
    // This test is meant for long runs. Its usual seeds are too few to cover anything.
    if chosen_seeds().is_some() {
        assert_language_covered(&coverage);
        assert_plans_covered(&coverage);
    }
}

#[test]
fn kernels_are_exported() {
    let line = |seed| {
        let (case, expected) = generate::case(seed);
        Some(harness::case_line(seed, &case, &expected)? + "\n")
    };
    let lines: String = chosen_seeds().unwrap_or(0..50).filter_map(line).collect();
    let first: serde_json::Value = serde_json::from_str(lines.lines().next().expect("a case")).expect("JSON");
    assert!(first["kernel"].as_str().is_some_and(|source| source.contains("kernel")), "{first}");
    if let Some(path) = std::env::var_os("SPARSEC_EXPORT") {
        std::fs::write(path, lines).expect("SPARSEC_EXPORT is writable");
    }
}
