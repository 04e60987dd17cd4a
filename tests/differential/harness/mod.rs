//! Runs ranges of seeds, and reports what they covered and what failed.

pub mod compare;
mod constructs;
mod coverage;
mod export;
mod gaps;
mod plans;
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

use self::plans::PlanRecorder;
use crate::generate;
use crate::model::Case;
use crate::reference::{self, Expected};

/// How a check went wrong. Shrinking keeps only the edits that leave the symptom the same.
#[derive(Clone, Debug, PartialEq)]
pub enum Symptom {
    /// The compiler panicked, at this place in its source.
    Panic(String),
    /// An argument could not be packed into its format, or was packed wrongly.
    Packing,
    /// A valid kernel or call gave an error, whose message has these letters. Its numbers may change as the case
    /// shrinks.
    Refusal(String),
    /// The kernel is outside what this way of running it supports, which is not a failure. For example, MLIR cannot
    /// express it, or its indices do not fit the 32 bits that C uses.
    Declined,
    /// A call that had to fail succeeded.
    MissingError,
    /// A result has a wrong value, pattern or type.
    Difference,
}

#[derive(Debug)]
pub struct Fault {
    pub symptom: Symptom,
    pub message: String,
}

impl Symptom {
    fn refusal(message: &str) -> Symptom {
        Symptom::Refusal(message.chars().filter(char::is_ascii_lowercase).take(30).collect())
    }

    fn with_message(self, message: impl ToString) -> Fault {
        Fault { symptom: self, message: message.to_string() }
    }
}

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<Option<Fault>> = const { RefCell::new(None) };
}

/// Runs `body`, and turns a panic into a fault. The panic is not printed, since shrinking repeats it hundreds of times.
fn catch_panics(body: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let place = panic.location().map(ToString::to_string).unwrap_or_default();
            if IS_CATCHING.get() {
                LAST_PANIC.set(Some(Symptom::Panic(place).with_message(panic)))
            } else {
                usual(panic)
            }
        }));
    });
    IS_CATCHING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    IS_CATCHING.set(false);
    let on_another_thread = || Symptom::Panic(String::new()).with_message("a panic on another thread");
    outcome.unwrap_or_else(|_| Err(LAST_PANIC.take().unwrap_or_else(on_another_thread)))
}

/// Calls `kernel` and collects its results. A kernel with `static` parameters is prepared first.
pub fn call(kernel: Kernel, arguments: &[Tensor]) -> Result<Vec<Tensor<'static>>, Error> {
    let mut results = Vec::new();
    let deliver = &mut |result| results.push(result);
    let (statics, arguments) = (kernel.signature().statics.clone(), Vec::from_iter(arguments));
    if statics.is_empty() {
        return kernel.call(&arguments, None, deliver).map(|()| results);
    }
    let dynamic =
        Vec::from_iter((0..arguments.len()).filter(|index| !statics.contains(index)).map(|index| arguments[index]));
    Prepared::new(kernel.into(), &arguments)?.call(&dynamic, None, deliver).map(|()| results)
}

/// Whether the test has made a simulator's buffers smaller than the real machine's, so that a kernel may rightly not
/// fit.
fn has_reduced_buffers(settings: &CompileSettings) -> bool {
    simulated_machine(settings.simulator.as_deref()).is_some_and(|machine| machine.planner_share < 1.0)
}

/// A way to compile source text and run it on arguments: directly, through MLIR, through C, or in parts.
pub type Run = fn(&str, &CompileSettings, &[Tensor]) -> Result<Vec<Tensor<'static>>, Error>;

fn check(case: &Case, expected: &Expected, settings: &CompileSettings, run: Run) -> Result<(), Fault> {
    catch_panics(|| {
        let mut arguments = Vec::new();
        for (tensor, table) in case.inputs().into_iter().zip(&expected.inputs) {
            let packed = tensors::argument(case, tensor).map(gaps::with_gaps).and_then(|argument| {
                compare::compare(table, &tensors::contents(case, tensor, &argument)?)?;
                Ok(argument)
            });
            arguments.push(
                packed.map_err(|message| Symptom::Packing.with_message(format!("argument t{tensor}: {message}")))?,
            );
        }
        let source = case.source().expect("it can be spelled");
        let outcome = run(&source, &CompileSettings { sizes: case.caller_sizes(), ..settings.clone() }, &arguments);
        let (tables, results) = match (outcome, &expected.outputs) {
            (Ok(results), Some(tables)) if tables.len() == results.len() => (tables, results),
            (Ok(results), Some(_)) => {
                return Err(Symptom::Difference.with_message(format!("{} results", results.len())));
            }
            (Ok(_), None) => {
                return Err(Symptom::MissingError.with_message("a result cannot fit its format, yet there is no error"));
            }
            (Err(Error::Runtime(_)), None) => return Ok(()),
            (Err(Error::Source(fault)), _)
                if fault.message.contains("does not fit the tiles") && has_reduced_buffers(settings) =>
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
            (Err(error @ Error::Upstream { .. }), _) => return Err(Symptom::Declined.with_message(error)),
            (Err(Error::Runtime(error)), _) if error.message.contains("does not fit i32") => {
                return Err(Symptom::Declined.with_message(error));
            }
            (Err(Error::Source(fault)), _) if fault.message.starts_with("MLIR cannot express") => {
                return Err(Symptom::Declined.with_message(fault.message));
            }
            (Err(Error::Source(fault)), _) => {
                return Err(Symptom::refusal(&fault.message).with_message(fault.render("kernel", &source)));
            }
            (Err(error), _) => return Err(Symptom::refusal(&error.to_string()).with_message(format!("{error:?}"))),
        };
        case.outputs().into_iter().zip(tables).zip(&results).try_for_each(|((tensor, table), result)| {
            tensors::contents(case, tensor, result)
                .and_then(|found| compare::compare(table, &found))
                .map_err(|message| Symptom::Difference.with_message(format!("result t{tensor}: {message}")))
        })
    })
}

#[derive(Clone, Copy)]
pub struct Configuration {
    /// The name by which a failure is reported.
    pub name: &'static str,
    /// Gives the settings for a seed.
    pub settings: fn(u64) -> CompileSettings,
}

/// Checks the kernel of each seed in each configuration, and returns what the kernels covered.
///
/// # Panics
/// If any kernel fails. Each failure is first shrunk and printed, and the run stops after a few.
pub fn check_all(seeds: Range<u64>, configurations: &[Configuration]) -> Coverage {
    check_all_with(
        |source, settings, arguments| call(Kernel::compile(source, settings)?, arguments),
        seeds,
        configurations,
    )
}

/// Like [`check_all`], but compiles and calls each kernel by means of `run`.
pub fn check_all_with(run: Run, seeds: Range<u64>, configurations: &[Configuration]) -> Coverage {
    let limit =
        std::env::var("SPARSEC_FAILURES").map_or(5, |limit| limit.parse().expect("SPARSEC_FAILURES is a number"));
    let traces = std::env::var_os("SPARSEC_TRACE").is_some();
    let (mut coverage, mut failed) = (Coverage::default(), Vec::new());
    for seed in seeds {
        let (case, expected) = generate::case(seed);
        let (recorder, mut checked_with) = (PlanRecorder::default(), None);
        let failure = configurations.iter().find_map(|&Configuration { name, settings }| {
            // Loops in the written order, or in a random one, may visit the whole of a hypersparse dimension.
            let ignores_cost =
                |settings: &CompileSettings| settings.skips_planning || settings.guidance.shuffle.is_some();
            let settings = Some(settings(seed)).filter(|settings| !(ignores_cost(settings) && case.is_hypersparse))?;
            if traces {
                println!("seed {seed}, {name}\n{}", case.source().unwrap_or_default());
            }
            let observed = CompileSettings { observer: Some(recorder.observer()), ..settings.clone() };
            check(&case, &expected, checked_with.insert(observed), run).err().map(|fault| (name, settings, fault))
        });
        match failure {
            Some((_, _, Fault { symptom: Symptom::Declined, message })) => coverage.add_declined(seed, message),
            Some((name, settings, fault)) => {
                println!("{}", report(seed, name, &settings, run, case, fault));
                failed.push(seed);
            }
            None => {
                if let Some(settings) = checked_with {
                    coverage.add(&case, &expected);
                    coverage.add_plan(&case, &expected, &settings, &recorder.text());
                }
            }
        }
        if failed.len() >= limit {
            break;
        }
    }
    assert!(
        failed.is_empty(),
        "of {} kernels, those with the seeds {failed:?} failed",
        coverage.kernels + failed.len()
    );
    coverage
}

/// Shrinks a failing case, writes it to disk, and returns the text that describes the failure.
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
