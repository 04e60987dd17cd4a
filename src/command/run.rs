//! `run` and `bench`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sparsec_compiler::backend::Backend;
use sparsec_compiler::interop::mlir::UpstreamRun;
use sparsec_compiler::{Destination, Error, Kernel, Prepared, Work};
use sparsec_runtime::gpu::{Device, DeviceTensor};
use sparsec_runtime::io::files;
use sparsec_runtime::system::progress::ProgressJob;
use sparsec_runtime::{BufferMut, Native, Tensor, for_element};

use super::arguments::{Arguments, find};
use super::cli::RunOptions;
use super::failure::{Failure, Outcome};
use super::simulated::{self, Simulated};
use super::source::{Source, needs_a_simulator};
use super::summary;
use super::timings::{Bench, Timings};

const MIN_CALLS: usize = 3;
const MAX_CALLS: usize = 1_000_000;

/// Runs a kernel once and, if there is a time to `bench` for, again and again.
pub fn run(options: &RunOptions, bench: Option<Duration>) -> Outcome<String> {
    let source = Source::read(&options.kernel.file)?;
    let (kernel, checking) = timed(|| source.compile(&options.kernel, None).map(Arc::new))?;
    if kernel.simulator().is_none() && (options.report.is_some() || options.trace.is_some()) {
        return Err(needs_a_simulator("`--report` and `--trace` need"));
    }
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
    let paths: Vec<PathBuf> = options.report.iter().chain(&options.trace).map(|path| resolved(path)).collect();
    let is_taken =
        |at: usize| paths[..at].contains(&paths[at]) || outputs.iter().any(|own| resolved(own.1) == paths[at]);
    if let Some(at) = (0..paths.len()).find(|&at| is_taken(at)) {
        return Err(Failure::usage(format!("two outputs cannot both be written to {}", paths[at].display())));
    }
    let tensors = Arguments::read(&source, &kernel, &options.kernel, false)?.tensors(options.kernel.seed, None)?;
    let arguments: Vec<&Tensor> = tensors.iter().collect();

    let fail = |error| source.failure(error);
    let (results, mut staged, measured) = if kernel.simulator().is_some() {
        let _job = ProgressJob::start("simulating", None);
        let (simulation, elapsed) = timed(|| sparsec_accelerators::profile(&kernel, &arguments)).map_err(fail)?;
        let (staged, measured) =
            (simulated::stage(&simulation.profile, options)?, Simulated::new(&kernel, &simulation, checking, elapsed));
        let measured = if options.json { measured.json(bench.is_some()) } else { measured.text() };
        (simulation.results, staged, measured)
    } else {
        let call = if kernel.backend() == Backend::Mlir { call_upstream } else { call };
        let (results, timings) = call(&kernel, &arguments, checking, bench).map_err(fail)?;
        (results, Vec::new(), if options.json { timings.json(&kernel) } else { timings.text(&kernel) })
    };

    // Nothing is replaced until everything is written.
    for &(number, path) in &outputs {
        staged.push(files::stage(path, &results[number])?);
    }
    staged.into_iter().try_for_each(files::Staged::commit)?;
    let summaries = declared.iter().zip(&results).filter(|_| !options.json);
    Ok(summaries.map(|(result, tensor)| summary::describe_result(&result.name, tensor)).collect::<String>() + &measured)
}

/// Prepares and calls a kernel that took this long `checking`.
fn call(
    kernel: &Arc<Kernel>,
    arguments: &[&Tensor],
    checking: Duration,
    bench: Option<Duration>,
) -> Result<(Vec<Tensor<'static>>, Timings), Error> {
    // The driver takes long to start, which is no part of compiling.
    kernel.backend().device().into_iter().try_for_each(Device::synchronize)?;
    let (prepared, preparing) = timed(|| Prepared::new(kernel.clone(), arguments))?;
    let statics = &kernel.signature().statics;
    let dynamic: Vec<&Tensor> =
        (0..arguments.len()).filter(|number| !statics.contains(number)).map(|number| arguments[number]).collect();
    let (mut results, mut on_device, mut transfers) = (Vec::new(), Vec::new(), None);
    let first_call = if let Some(device) = kernel.backend().device() {
        let upload;
        (on_device, upload) = timed(|| {
            dynamic
                .iter()
                .map(|tensor| kernel.upload(tensor))
                .collect::<Result<Vec<_>, _>>()
                .and_then(|all| Ok(device.synchronize().map(|()| all)?))
        })?;
        let (made, first_call) = timed(|| call_and_wait(&prepared, &on_device, device))?;
        let download;
        (results, download) = timed(|| made.iter().map(DeviceTensor::download).collect::<Result<_, _>>())?;
        transfers = Some([upload, download]);
        first_call
    } else {
        timed(|| prepared.call(&dynamic, None, &mut |result| results.push(result)))?.1
    };
    let measure = |duration| -> Result<Bench, Error> {
        let calls = match kernel.backend().device() {
            Some(device) => repeat(|| call_and_wait(&prepared, &on_device, device).map(drop), duration)?,
            None => time_calls(&prepared, &dynamic, &results, duration)?,
        };
        rated(kernel, arguments, &results, calls)
    };
    let timings = Timings {
        compile: checking + if statics.is_empty() { preparing } else { prepared.compiling },
        prepare: (!statics.is_empty()).then(|| preparing.saturating_sub(prepared.compiling)),
        first_call,
        transfers,
        bench: bench.map(measure).transpose()?,
    };
    Ok((results, timings))
}

/// The same for `--target mlir`, which compiles and times itself in a process of its own.
fn call_upstream(
    kernel: &Arc<Kernel>,
    arguments: &[&Tensor],
    checking: Duration,
    bench: Option<Duration>,
) -> Result<(Vec<Tensor<'static>>, Timings), Error> {
    let UpstreamRun { results, compiling, mut calls } =
        kernel.run_upstream(arguments, bench.map(|time| (MIN_CALLS, time)))?;
    let first_call = calls.remove(0);
    calls.sort();
    let bench = bench.map(|_| rated(kernel, arguments, &results, calls)).transpose()?;
    Ok((results, Timings { compile: checking + compiling, prepare: None, first_call, transfers: None, bench }))
}

fn rated(kernel: &Kernel, arguments: &[&Tensor], results: &[Tensor], calls: Vec<Duration>) -> Result<Bench, Error> {
    let Work { operations, bytes_read } = kernel.work(arguments, true)?;
    Ok(Bench { calls, operations, bytes: bytes_read + written(results, arguments) as f64 })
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
    repeat(|| kernel.call(arguments, Some(&mut destinations), &mut drop), duration)
}

fn call_and_wait(kernel: &Prepared, arguments: &[DeviceTensor], device: Device) -> Result<Vec<DeviceTensor>, Error> {
    let results = kernel.call_on_device(&arguments.iter().collect::<Vec<_>>())?;
    Ok(device.synchronize().map(|()| results)?)
}

fn repeat(mut call: impl FnMut() -> Result<(), Error>, duration: Duration) -> Result<Vec<Duration>, Error> {
    // This one faults the buffers in.
    call()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < MIN_CALLS || (start.elapsed() < duration && times.len() < MAX_CALLS) {
        times.push(timed(&mut call)?.1);
    }
    times.sort();
    Ok(times)
}
