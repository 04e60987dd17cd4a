//! `run` and `bench`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;
use sparsec_compiler::{Destination, Error, Kernel};
use sparsec_runtime::{BufferMut, Native, Tensor, files, for_element};

use crate::arguments::{Arguments, find};
use crate::cli::RunOptions;
use crate::failure::{Failure, Outcome};
use crate::session::Source;
use crate::summary;

const MIN_CALLS: usize = 3;
const MAX_CALLS: usize = 1_000_000;

/// Runs a kernel once and, if there is a time to `bench` for, again and again.
pub fn run(options: &RunOptions, bench: Option<Duration>) -> Outcome<String> {
    let (backend, source) = (options.kernel.target.backend()?, Source::read(&options.kernel.file)?);
    let (kernel, checking) = timed(|| source.compile(&options.kernel, backend))?;
    let declared = &kernel.signature().results;
    let mut outputs: Vec<(usize, &PathBuf)> = Vec::new();
    for (name, path) in &options.outputs {
        let number = find(name, "result", declared)?;
        files::check_writable(path, declared[number].ty.rank())?;
        if outputs.iter().any(|&(other, taken)| other != number && resolved(taken) == resolved(path)) {
            return Err(Failure::usage(format!("two results cannot both be written to {}", path.display())));
        }
        outputs.push((number, path));
    }
    let tensors = Arguments::read(&source, &kernel, &options.kernel, false)?.tensors(options.kernel.seed)?;
    let arguments: Vec<&Tensor> = tensors.iter().collect();

    let fail = |error| source.failure(error);
    let ((), generating) = timed(|| kernel.prepare(&arguments)).map_err(fail)?;
    let mut results = Vec::new();
    let ((), first_call) = timed(|| kernel.call(&arguments, None, &mut |result| results.push(result))).map_err(fail)?;
    let calls = bench.map(|duration| time_calls(&kernel, &arguments, &results, duration)).transpose().map_err(fail)?;

    // Nothing is replaced until everything is written.
    let staged =
        outputs.iter().map(|&(number, path)| files::stage(path, &results[number])).collect::<Result<Vec<_>, _>>()?;
    staged.into_iter().try_for_each(files::Staged::commit)?;

    let timings = Timings { compile: checking + generating, first_call, calls };
    if options.json {
        return Ok(timings.json(&kernel));
    }
    let summaries =
        declared.iter().zip(&results).map(|(result, tensor)| summary::describe_result(&result.name, tensor));
    Ok(summaries.collect::<String>() + &timings.text(&kernel))
}

/// One spelling of the file at `path`, which need not exist.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(Path::new(".").join(path.parent()?).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.into())
}

fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, Duration), E> {
    let start = Instant::now();
    work().map(|done| (done, start.elapsed()))
}

/// Memory for a dense result, which every timed call reuses.
trait Reused {
    fn lend(&mut self) -> Destination<'_>;
}

impl<T: Native> Reused for BufferMut<T> {
    fn lend(&mut self) -> Destination<'_> {
        Destination::new(self)
    }
}

/// The time of each call, shortest first. Sparse results are allocated, assembled and freed in each.
fn time_calls(
    kernel: &Kernel,
    arguments: &[&Tensor],
    results: &[Tensor],
    duration: Duration,
) -> Result<Vec<Duration>, Error> {
    let reuse = |result: &Tensor| -> Result<Box<dyn Reused>, Error> {
        for_element!(result.element(), T => Ok(Box::new(BufferMut::<T>::zeroed(result.values().len())?)))
    };
    let mut buffers =
        results.iter().filter(|result| result.encoding().is_dense()).map(reuse).collect::<Result<Vec<_>, _>>()?;
    let mut destinations: Vec<Destination> = buffers.iter_mut().map(|buffer| buffer.lend()).collect();
    let mut call = || kernel.call(arguments, Some(&mut destinations), &mut drop);
    // This one faults the buffers in.
    call()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < MIN_CALLS || (start.elapsed() < duration && times.len() < MAX_CALLS) {
        times.push(timed(&mut call)?.1);
    }
    times.sort();
    Ok(times)
}

struct Timings {
    compile: Duration,
    first_call: Duration,
    calls: Option<Vec<Duration>>,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl Timings {
    fn json(&self, kernel: &Kernel) -> String {
        let mut object = json!({
            "target": kernel.backend().name(),
            "threads": kernel.machine().threads,
            "vector_bits": 8 * kernel.machine().widest_vector,
            "compile_ms": milliseconds(self.compile),
            // A `static` operand is used as it is, so there is no work to do ahead of the calls.
            "prepare_ms": 0.0,
            "run_ms": milliseconds(self.first_call),
        });
        if let Some(calls) = &self.calls {
            object["calls"] = calls.len().into();
            object["min_ms"] = milliseconds(calls[0]).into();
            object["median_ms"] = milliseconds(calls[calls.len() / 2]).into();
        }
        format!("{object}\n")
    }

    fn text(&self, kernel: &Kernel) -> String {
        let machine = kernel.machine();
        let threads =
            if machine.threads == 1 { "1 thread".into() } else { format!("up to {} threads", machine.threads) };
        let target =
            format!("target   {}, {}-bit vectors, {threads}", kernel.backend().name(), 8 * machine.widest_vector);
        let calls = match &self.calls {
            Some(calls) => {
                format!("call     {:.2?} at best, {:.2?} median, of {}", calls[0], calls[calls.len() / 2], calls.len())
            }
            None => format!("run      {:.2?}", self.first_call),
        };
        format!("{target}\ncompile  {:.2?}\n{calls}\n", self.compile)
    }
}
