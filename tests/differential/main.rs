//! Generated kernels on every back end, against a plain evaluator that shares no code with the compiler.
//!
//! A failure is shrunk, printed, and written with its inputs under `target/tmp/differential`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `SPARSEC_CUDA=1` | `the_gpu_agrees` runs on NVIDIA's driver, and not in the interpreter |
//! | `SPARSEC_SEEDS=FIRST..END` | Runs these seeds. `all_back_ends_agree` prints their coverage, and the tests of MLIR what it declines |
//! | `SPARSEC_FAILURES=N` | Stops a test after this many failures, in place of 5 |
//! | `SPARSEC_TRACE=1` | Prints each kernel before it runs, to find one that hangs or crashes. Needs `--nocapture` |
//! | `SPARSEC_EXPORT=FILE` | Where `kernels_are_exported` writes its cases, one JSON object a line |

#[path = "../support/c.rs"]
mod c;
mod from_c;
mod generate;
mod harness;
mod in_parts;
mod model;
mod own_tests;
mod reference;
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::ops::Range;

use sparsec_accelerators::simulator::{Accelerator, MachineDescription};
use sparsec_compiler::backend::Backend;
use sparsec_compiler::planner::{Guidance, Optimisation};
use sparsec_compiler::target::{Caches, Cpu, Machine, VectorUnit};
use sparsec_compiler::{CompileSettings, Error, Kernel};
use sparsec_runtime::Tensor;

use crate::harness::{Configuration, Coverage, check_all, check_all_with};

const INTERPRETER: Configuration = ("interpreter", |seed| {
    let (widest_bytes, has_masks) = ([0, 8, 16, 32, 64][seed as usize % 5], seed % 7 < 4);
    let vectors = VectorUnit { widest_bytes, has_masks, has_fma: has_masks, has_f16: has_masks, ..VectorUnit::TYPICAL };
    let machine = Machine::Cpu(Cpu { vectors, ..Cpu::TYPICAL });
    CompileSettings { machine: eager(machine), ..on(Backend::Interpreter, seed) }
});
const UNPLANNED: Configuration =
    ("unplanned", |seed| CompileSettings { skips_planning: true, ..on(Backend::Interpreter, seed) });
const RANDOM_PLANS: Configuration = ("random plans", |seed| {
    let on_host =
        [Backend::Cranelift, Backend::choose(None).expect("there is always one")].get(seed as usize % 8).copied();
    let settings = on_host.map_or_else(
        || INTERPRETER.1(seed),
        |backend| CompileSettings { machine: eager(backend.machine()), ..on(backend, seed) },
    );
    let disabled = Optimisation::ALL.get(seed as usize % (3 * Optimisation::ALL.len())).into_iter().copied().collect();
    CompileSettings { guidance: Guidance { disabled, shuffle: Some(seed), ..Guidance::default() }, ..settings }
});
const CRANELIFT: Configuration = ("cranelift", |seed| on(Backend::Cranelift, seed));
const LLVM: Configuration = ("llvm", |seed| on(Backend::Llvm, seed));

const GPU: Configuration = ("gpu", |seed| {
    let guidance = Guidance { shuffle: (seed % 2 == 1).then_some(seed), ..Guidance::default() };
    // On request the kernels go to a driver, real or not.
    let backend = if std::env::var_os("SPARSEC_CUDA").is_some() { Backend::Cuda } else { Backend::CudaInterpreter };
    CompileSettings { backend: Some(backend), guidance, ..CompileSettings::default() }
});
const IPU: Configuration = ("ipu", |seed| simulated(Accelerator::Ipu, seed));
const SPARSECORE: Configuration = ("sparsecore", |seed| simulated(Accelerator::SparseCore, seed));
const OBJECT: Configuration = ("object", |seed| CompileSettings {
    backend: seed.is_multiple_of(2).then_some(Backend::Cranelift),
    threads: Some(1 + seed as usize % 3),
    ..CompileSettings::default()
});
const UPSTREAM: Configuration =
    ("mlir", |_| CompileSettings { backend: Some(Backend::Mlir), ..CompileSettings::default() });

/// The whole machine for a few seeds. For most, a few tiles with tiny buffers, so that small data takes many steps.
fn simulated(accelerator: Accelerator, seed: u64) -> CompileSettings {
    let small = [
        ("tiles", [1, 2, 6, 12][seed as usize % 4].to_string()),
        ("planner_share", [0.0005, 0.002, 1.0][seed as usize % 3].to_string()),
    ];
    let changes: Vec<_> =
        small.into_iter().filter(|_| !seed.is_multiple_of(11)).map(|(key, value)| (key.into(), value)).collect();
    let backend = if seed.is_multiple_of(5) { Backend::Cranelift } else { Backend::Interpreter };
    let machine = MachineDescription::load(accelerator, None, &changes).expect("the settings are valid");
    CompileSettings {
        backend: Some(backend),
        threads: Some(1),
        simulator: Some(std::sync::Arc::new(machine)),
        ..CompileSettings::default()
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("SPARSEC_SEEDS").ok()?;
    let (first, end) = range.split_once("..").expect("SPARSEC_SEEDS is FIRST..END");
    Some(first.parse().expect("a seed")..end.parse().expect("a seed"))
}

/// `machine`, made to use threads and cache blocks on small data.
fn eager(machine: Machine) -> Option<Machine> {
    let caches = Caches { l1_bytes: 256, l2_bytes: 1024, l3_bytes: 4096 };
    Some(machine.map_cpu(|cpu| Cpu { min_parallel_cycles: 0, caches, ..cpu }))
}

fn on(backend: Backend, seed: u64) -> CompileSettings {
    let machine = seed.is_multiple_of(2).then(|| eager(backend.machine())).flatten();
    CompileSettings {
        backend: Some(backend),
        threads: Some(1 + seed as usize % 3),
        machine,
        ..CompileSettings::default()
    }
}

#[test]
fn the_interpreter_agrees_at_every_vector_width() {
    check_all(chosen_seeds().unwrap_or(0..1200), &[INTERPRETER]);
}

#[test]
fn loops_in_the_written_order_agree() {
    check_all(chosen_seeds().unwrap_or(10_000..10_400), &[UNPLANNED]);
}

#[test]
fn plans_chosen_at_random_agree() {
    check_all(chosen_seeds().unwrap_or(50_000..51_200), &[RANDOM_PLANS]);
}

#[test]
fn cranelift_agrees() {
    check_all(chosen_seeds().unwrap_or(20_000..20_800), &[CRANELIFT]);
}

#[test]
fn llvm_agrees() {
    if support::part_or_skip("llvm_agrees", "llvm") {
        check_all(chosen_seeds().unwrap_or(30_000..30_250), &[LLVM]);
    }
}

#[test]
fn the_gpu_agrees() {
    check_all(chosen_seeds().unwrap_or(80_000..80_800), &[GPU]);
}

#[test]
fn the_ipu_agrees() {
    check_all(chosen_seeds().unwrap_or(60_000..60_400), &[IPU]);
}

#[test]
fn the_sparsecore_agrees() {
    check_all(chosen_seeds().unwrap_or(70_000..70_400), &[SPARSECORE]);
}

fn exported_and_imported(
    source: &str,
    settings: &CompileSettings,
    given: &[Tensor],
) -> Result<Vec<Tensor<'static>>, Error> {
    let text = Kernel::compile(source, settings)?.to_mlir()?;
    harness::call(Kernel::import(&text, &CompileSettings { sizes: Vec::new(), ..settings.clone() })?, given)
}

/// Declining is no failure, but a test in which most kernels did would check little.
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
        assert_few_declined(&check_all_with(exported_and_imported, seeds, &[INTERPRETER]), 0.2);
    }
}

#[test]
fn upstream_agrees() {
    if support::part_or_skip("upstream_agrees", "sparsec-mlir") {
        assert_few_declined(&check_all(chosen_seeds().unwrap_or(100_000..100_100), &[UPSTREAM]), 0.6);
    }
}

/// An imported function runs either as it was given or as it is written again, and the values are right both ways.
#[test]
fn upstream_agrees_on_imported_functions() {
    if support::part_or_skip("upstream_agrees_on_imported_functions", "sparsec-mlir") {
        let seeds = chosen_seeds().unwrap_or(105_000..105_060);
        assert_few_declined(&check_all_with(exported_and_imported, seeds, &[UPSTREAM]), 0.7);
    }
}

#[test]
fn object_files_agree() {
    if support::found_or_skip("object_files_agree", "cc", c::has("cc")) {
        let seeds = chosen_seeds().unwrap_or(110_000..110_200);
        assert_few_declined(&check_all_with(from_c::run, seeds, &[OBJECT]), 0.1);
    }
}

#[test]
fn splits_agree() {
    let seeds = chosen_seeds().unwrap_or(120_000..120_800);
    assert_few_declined(&check_all_with(in_parts::run, seeds, &[INTERPRETER]), 0.5);
}

#[test]
fn all_back_ends_agree() {
    let back_ends = if support::part_or_skip("all_back_ends_agree", "llvm") { 3 } else { 2 };
    let coverage = check_all(chosen_seeds().unwrap_or(40_000..40_020), &[INTERPRETER, CRANELIFT, LLVM][..back_ends]);
    if chosen_seeds().is_some() {
        // `println!` would be captured, and a passing test's captured output is never shown.
        writeln!(std::io::stderr().lock(), "{coverage}").expect("standard error is open");
    }
    if coverage.kernels >= 20_000 {
        assert_eq!(coverage.rare(), [""; 0]);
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
