//! Generated kernels on every back end, against a plain evaluator that shares no code with the compiler.
//!
//! `SPARSEC_SEEDS=FIRST..END` chooses the kernels; a failure prints its seed and its text.

mod generate;
mod model;
mod reference;
#[path = "../support/mod.rs"]
mod support;

use std::ops::Range;

use sparsec_compiler::backend::Backend;
use sparsec_compiler::{Kernel, Machine, Settings};

use crate::model::Case;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SPARSEC_SEEDS") else { return default };
    let (first, end) = range.split_once("..").expect("SPARSEC_SEEDS is FIRST..END");
    first.parse().expect("a seed")..end.parse().expect("a seed")
}

/// `machine`, made to use threads and cache blocks on small data.
fn eager(machine: Machine) -> Option<Machine> {
    Some(Machine { threads_from: 0, l1_bytes: 256, l2_bytes: 1024, ..machine })
}

fn check_all(default: Range<u64>, settings: impl Fn(u64) -> Settings) {
    for seed in seeds(default) {
        let case = generate::case(seed);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&case, settings(seed))));
        if let Err(fault) = outcome.unwrap_or_else(|_| Err("a panic".into())) {
            panic!("seed {seed}, sizes {:?}: {fault}\n{}", case.sizes, case.source());
        }
    }
}

fn check(case: &Case, settings: Settings) -> Result<(), String> {
    let settings = Settings { sizes: case.named_sizes(), ..settings };
    let kernel = Kernel::compile(&case.source(), &settings).map_err(|error| format!("{error:?}"))?;
    let mut results = Vec::new();
    kernel
        .call(&case.arguments.iter().collect::<Vec<_>>(), None, &mut |result| results.push(result))
        .map_err(|error| format!("{error:?}"))?;
    results[0].validate().map_err(|error| error.to_string())?;
    reference::compare(case, &results[0])
}

fn on(backend: Backend, seed: u64) -> Settings {
    let machine = seed.is_multiple_of(2).then(|| eager(backend.machine())).flatten();
    Settings { backend: Some(backend), threads: Some(1 + seed as usize % 3), machine, ..Settings::default() }
}

#[test]
fn the_interpreter_agrees_at_every_vector_width() {
    check_all(0..1500, |seed| {
        let (widest_vector, has_masks) = ([0, 8, 16, 32, 64][seed as usize % 5], seed % 7 < 4);
        let machine = Machine { widest_vector, has_masks, has_fma: has_masks, ..Machine::TYPICAL };
        Settings { machine: eager(machine), ..on(Backend::Interpreter, seed) }
    });
}

#[test]
fn loops_in_the_written_order_agree() {
    check_all(10_000..10_500, |seed| Settings { skips_planning: true, ..on(Backend::Interpreter, seed) });
}

#[test]
fn cranelift_agrees() {
    check_all(20_000..21_000, |seed| on(Backend::Cranelift, seed));
}

#[test]
fn llvm_agrees() {
    if support::llvm_or_skip("llvm_agrees") {
        check_all(30_000..30_400, |seed| on(Backend::Llvm, seed));
    }
}
