//! `run` and `bench`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sparsec_compiler::{Destination, Error, Prepared, Work};
use sparsec_runtime::{BufferMut, Native, Tensor, files, for_element};

use crate::arguments::{Arguments, find};
use crate::cli::RunOptions;
use crate::failure::{Failure, Outcome};
use crate::session::Source;
use crate::summary;
use crate::timings::{Bench, Timings};

const MIN_CALLS: usize = 3;
const MAX_CALLS: usize = 1_000_000;

/// Runs a kernel once and, if there is a time to `bench` for, again and again.
pub fn run(options: &RunOptions, bench: Option<Duration>) -> Outcome<String> {
    let (backend, source) = (options.kernel.target.backend()?, Source::read(&options.kernel.file)?);
    let (kernel, checking) = timed(|| source.compile(&options.kernel, backend).map(Arc::new))?;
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
    let (prepared, preparing) = timed(|| Prepared::new(kernel.clone(), &arguments)).map_err(fail)?;
    let statics = &kernel.signature().statics;
    let dynamic: Vec<&Tensor> =
        (0..arguments.len()).filter(|number| !statics.contains(number)).map(|number| arguments[number]).collect();
    let mut results = Vec::new();
    let ((), first_call) = timed(|| prepared.call(&dynamic, None, &mut |result| results.push(result))).map_err(fail)?;
    let measure = |duration| {
        let (calls, Work { operations, bytes_read }) =
            (time_calls(&prepared, &dynamic, &results, duration)?, kernel.work(&arguments)?);
        let bytes = bytes_read + written(&results, &arguments) as f64;
        Ok(Bench { calls, operations, bytes })
    };
    let bench = bench.map(measure).transpose().map_err(fail)?;

    // Nothing is replaced until everything is written.
    let staged =
        outputs.iter().map(|&(number, path)| files::stage(path, &results[number])).collect::<Result<Vec<_>, _>>()?;
    staged.into_iter().try_for_each(files::Staged::commit)?;

    let timings = Timings {
        compile: checking + if statics.is_empty() { preparing } else { prepared.compiling },
        prepare: (!statics.is_empty()).then(|| preparing.saturating_sub(prepared.compiling)),
        first_call,
        bench,
    };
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

/// The bytes of the results, but for a pattern that one shares with an argument.
fn written(results: &[Tensor], arguments: &[&Tensor]) -> usize {
    let bytes = |result: &Tensor| match arguments.iter().any(|argument| argument.has_pattern_of(result)) {
        true => result.values().len() * result.element().bytes(),
        false => result.bytes(),
    };
    results.iter().map(bytes).sum()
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
    kernel: &Prepared,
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
