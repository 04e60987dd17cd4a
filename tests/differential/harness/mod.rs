//! Runs ranges of seeds, and reports what they covered and what failed.

pub mod compare;
mod coverage;
mod export;
mod gaps;
mod reproduce;
pub mod shrink;
mod tensors;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

pub use coverage::Coverage;
pub use export::case_line;
use sparsec_accelerators::simulated_machine;
use sparsec_compiler::{CompileSettings, Error, Kernel, Prepared};
use sparsec_runtime::Tensor;

use crate::generate;
use crate::model::Case;
use crate::reference::{self, Expected};

#[derive(Clone, Debug, PartialEq)]
pub enum Symptom {
    /// With the place in the source.
    Panic(String),
    Packing,
    Refusal,
    /// MLIR cannot express or run the kernel, or C's indices are too narrow, which is no fault of ours.
    Declined,
    MissingError,
    Difference,
}

#[derive(Debug)]
pub struct Fault {
    pub symptom: Symptom,
    pub message: String,
}

impl Symptom {
    fn saying(self, message: impl ToString) -> Fault {
        Fault { symptom: self, message: message.to_string() }
    }
}

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<Option<Fault>> = const { RefCell::new(None) };
}

/// Turns a panic into a fault, and keeps it quiet, since shrinking repeats it hundreds of times.
fn catching(body: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let place = panic.location().map(ToString::to_string).unwrap_or_default();
            if IS_CATCHING.get() { LAST_PANIC.set(Some(Symptom::Panic(place).saying(panic))) } else { usual(panic) }
        }));
    });
    IS_CATCHING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    IS_CATCHING.set(false);
    let elsewhere = || Symptom::Panic(String::new()).saying("a panic on another thread");
    outcome.unwrap_or_else(|_| Err(LAST_PANIC.take().unwrap_or_else(elsewhere)))
}

pub fn call(kernel: Kernel, arguments: &[Tensor]) -> Result<Vec<Tensor<'static>>, Error> {
    let mut results = Vec::new();
    let deliver = &mut |result| results.push(result);
    let (statics, all) = (kernel.signature().statics.clone(), Vec::from_iter(arguments));
    if statics.is_empty() {
        return kernel.call(&all, None, deliver).map(|()| results);
    }
    let dynamic = Vec::from_iter((0..all.len()).filter(|number| !statics.contains(number)).map(|number| all[number]));
    Prepared::new(kernel.into(), &all)?.call(&dynamic, None, deliver).map(|()| results)
}

/// Whether a simulator's buffers were made so small that a kernel may fairly not fit.
fn is_cramped(settings: &CompileSettings) -> bool {
    simulated_machine(settings.simulator.as_deref()).is_some_and(|machine| machine.planner_share < 1.0)
}

/// A way from source text and arguments to results.
pub type Run = fn(&str, &CompileSettings, &[Tensor]) -> Result<Vec<Tensor<'static>>, Error>;

fn check(case: &Case, expected: &Expected, settings: &CompileSettings, run: Run) -> Result<(), Fault> {
    catching(|| {
        let mut arguments = Vec::new();
        for (tensor, table) in case.inputs().into_iter().zip(&expected.inputs) {
            let packed = tensors::argument(case, tensor).map(gaps::with_gaps).and_then(|argument| {
                compare::compare(table, &tensors::contents(case, tensor, &argument)?)?;
                Ok(argument)
            });
            arguments
                .push(packed.map_err(|message| Symptom::Packing.saying(format!("argument t{tensor}: {message}")))?);
        }
        let source = case.source().expect("it can be spelled");
        let outcome = run(&source, &CompileSettings { sizes: case.caller_sizes(), ..settings.clone() }, &arguments);
        let (tables, results) = match (outcome, &expected.outputs) {
            (Ok(results), Some(tables)) if tables.len() == results.len() => (tables, results),
            (Ok(results), Some(_)) => return Err(Symptom::Difference.saying(format!("{} results", results.len()))),
            (Ok(_), None) => {
                return Err(Symptom::MissingError.saying("a result cannot fit its format, yet there is no error"));
            }
            (Err(Error::Runtime(_)), None) => return Ok(()),
            (Err(Error::Source(fault)), _)
                if fault.message.contains("does not fit the tiles") && is_cramped(settings) =>
            {
                let roomier = simulated_machine(settings.simulator.as_deref()).cloned().map(|mut machine| {
                    machine.planner_share = (4.0 * machine.planner_share).min(1.0);
                    machine
                });
                return check(
                    case,
                    expected,
                    &CompileSettings {
                        simulator: roomier.map(|machine| std::sync::Arc::new(machine) as _),
                        ..settings.clone()
                    },
                    run,
                );
            }
            (Err(error @ Error::Upstream(_)), _) => return Err(Symptom::Declined.saying(error)),
            (Err(Error::Runtime(error)), _) if error.message.contains("does not fit i32") => {
                return Err(Symptom::Declined.saying(error));
            }
            (Err(Error::Source(fault)), _) if fault.message.starts_with("MLIR cannot express") => {
                return Err(Symptom::Declined.saying(fault.message));
            }
            (Err(Error::Source(fault)), _) => return Err(Symptom::Refusal.saying(fault.render("kernel", &source))),
            (Err(error), _) => return Err(Symptom::Refusal.saying(format!("{error:?}"))),
        };
        case.outputs().into_iter().zip(tables).zip(&results).try_for_each(|((tensor, table), result)| {
            tensors::contents(case, tensor, result)
                .and_then(|found| compare::compare(table, &found))
                .map_err(|message| Symptom::Difference.saying(format!("result t{tensor}: {message}")))
        })
    })
}

/// A name, and the settings for each seed.
pub type Configuration = (&'static str, fn(u64) -> CompileSettings);

/// Checks each seed in each configuration, until too many have failed.
pub fn check_all(seeds: Range<u64>, configurations: &[Configuration]) -> Coverage {
    check_all_with(
        |source, settings, arguments| call(Kernel::compile(source, settings)?, arguments),
        seeds,
        configurations,
    )
}

pub fn check_all_with(run: Run, seeds: Range<u64>, configurations: &[Configuration]) -> Coverage {
    let limit =
        std::env::var("SPARSEC_FAILURES").map_or(5, |limit| limit.parse().expect("SPARSEC_FAILURES is a number"));
    let traces = std::env::var_os("SPARSEC_TRACE").is_some();
    let (mut coverage, mut failed) = (Coverage::default(), Vec::new());
    for seed in seeds {
        let (case, expected) = generate::case(seed);
        coverage.add(&case, &expected);
        let failure = configurations.iter().find_map(|&(name, settings)| {
            // Loops in the written order, or in a random one, may walk the whole of a huge dimension.
            let is_careless =
                |settings: &CompileSettings| settings.skips_planning || settings.guidance.shuffle.is_some();
            let settings = Some(settings(seed)).filter(|settings| !(is_careless(settings) && case.is_hypersparse))?;
            if traces {
                println!("seed {seed}, {name}\n{}", case.source().unwrap_or_default());
            }
            check(&case, &expected, &settings, run).err().map(|fault| (name, settings, fault))
        });
        match failure {
            Some((_, _, Fault { symptom: Symptom::Declined, message })) => coverage.declined.push((seed, message)),
            Some((name, settings, fault)) => {
                println!("{}", report(seed, name, &settings, run, case, fault));
                failed.push(seed);
            }
            None => {}
        }
        if failed.len() >= limit {
            break;
        }
    }
    assert!(failed.is_empty(), "of {} kernels, those with the seeds {failed:?} failed", coverage.kernels);
    coverage
}

fn report(seed: u64, name: &str, settings: &CompileSettings, run: Run, case: Case, mut fault: Fault) -> String {
    let symptom = fault.symptom.clone();
    let small = shrink::shrink(case, &mut |case, expected| {
        let same = check(case, expected, settings, run).err().filter(|found| found.symptom == symptom);
        same.map(|found| fault = found).is_some()
    });
    let expected = reference::expected(&small).expect("shrinking keeps a case valid");
    let path =
        reproduce::write(seed, name, settings, &small, &expected, &fault.message).expect("the folder is writable");
    let shapes =
        Vec::from_iter(small.signature().into_iter().map(|tensor| format!("t{tensor} {:?}", small.shape(tensor))));
    let source = small.source().unwrap_or_default();
    format!("--- seed {seed}, {name}: {}\n{source}{}\n{}\n", fault.message, shapes.join(", "), path.display())
}
