//! `run` and `bench`: compile a kernel, call it, write or summarise its results, and report how long each step took.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sparsec_compiler::backend::Backend;
use sparsec_compiler::interop::mlir::UpstreamRun;
use sparsec_compiler::{Destination, Error, Kernel, Prepared, WorkCount};
use sparsec_runtime::gpu::{Device, DeviceTensor};
use sparsec_runtime::io::files;
use sparsec_runtime::system::progress::ProgressJob;
use sparsec_runtime::{BufferMut, Native, Tensor, for_element};

use super::arguments::{CommandArguments, MissingArguments, find_by_name};
use super::cli::RunOptions;
use super::error::{CommandError, CommandResult};
use super::simulated::{self, SimulationReport};
use super::source::{SourceFile, needs_a_simulator};
use super::summary;
use super::timings::{BenchTimings, Timings};

/// The bounds on how many calls `bench` times, whatever `--seconds` says.
const MIN_CALLS: usize = 3;
const MAX_CALLS: usize = 1_000_000;

/// Runs a kernel once. If `bench` is given, then times repeated calls for that long.
pub fn run(options: &RunOptions, bench: Option<Duration>) -> CommandResult<String> {
    let source = SourceFile::read(&options.kernel.file)?;
    let (kernel, frontend_time) = timed(|| source.compile(&options.kernel, None).map(Arc::new))?;
    if kernel.simulator().is_none() && (options.report.is_some() || options.trace.is_some()) {
        return Err(needs_a_simulator("`--report` and `--trace` need"));
    }
    let declared = &kernel.signature().results;
    let mut outputs: Vec<(usize, &PathBuf)> = Vec::new();
    for (name, path) in &options.outputs {
        let result_index = find_by_name(name, "result", declared)?;
        files::check_writable(path, declared[result_index].ty.rank())?;
        if outputs
            .iter()
            .any(|&(other, other_path)| other != result_index && canonical_path(other_path) == canonical_path(path))
        {
            return Err(CommandError::usage(format!("two results cannot both be written to {}", path.display())));
        }
        outputs.push((result_index, path));
    }
    let profile_paths: Vec<PathBuf> =
        options.report.iter().chain(&options.trace).map(|path| canonical_path(path)).collect();
    let is_taken = |index: usize| {
        profile_paths[..index].contains(&profile_paths[index])
            || outputs.iter().any(|(_, path)| canonical_path(path) == profile_paths[index])
    };
    if let Some(index) = (0..profile_paths.len()).find(|&index| is_taken(index)) {
        return Err(CommandError::usage(format!(
            "two outputs cannot both be written to {}",
            profile_paths[index].display()
        )));
    }
    let tensors = CommandArguments::read(&source, &kernel, &options.kernel, MissingArguments::Refused)?
        .tensors(options.kernel.seed, None)?;
    let arguments: Vec<&Tensor> = tensors.iter().collect();

    let to_command_error = |error| source.error(error);
    let (results, mut staged, report) = if kernel.simulator().is_some() {
        let _job = ProgressJob::start("simulating", None);
        let (simulation, elapsed) =
            timed(|| sparsec_accelerators::profile(&kernel, &arguments)).map_err(to_command_error)?;
        let (staged, report) = (
            simulated::stage(&simulation.profile, options)?,
            SimulationReport::new(&kernel, &simulation, frontend_time, elapsed),
        );
        let report = if options.json { report.json(bench.is_some()) } else { report.text() };
        (simulation.results, staged, report)
    } else {
        let call = if kernel.backend() == Backend::Mlir && !kernel.has_sections() { call_upstream } else { call };
        let (results, timings) = call(&kernel, &arguments, frontend_time, bench).map_err(to_command_error)?;
        (results, Vec::new(), if options.json { timings.json(&kernel) } else { timings.text(&kernel) })
    };

    // Each output goes to a temporary file first, so that a failure to write one leaves every existing file intact.
    for &(result_index, path) in &outputs {
        staged.push(files::stage(path, &results[result_index])?);
    }
    staged.into_iter().try_for_each(files::Staged::commit)?;
    let summaries = declared.iter().zip(&results).filter(|_| !options.json);
    Ok(summaries.map(|(result, tensor)| summary::describe_result(&result.name, tensor)).collect::<String>() + &report)
}

/// Prepares and calls a kernel, and times each step. `frontend_time` is how long parsing and checking it took.
fn call(
    kernel: &Arc<Kernel>,
    arguments: &[&Tensor],
    frontend_time: Duration,
    bench: Option<Duration>,
) -> Result<(Vec<Tensor<'static>>, Timings), Error> {
    // Start the GPU driver first. That is slow, and should not be counted as compile time.
    kernel.backend().device().into_iter().try_for_each(Device::synchronize)?;
    let (prepared, prepare_time) = timed(|| Prepared::new(kernel.clone(), arguments))?;
    let statics = &kernel.signature().statics;
    let dynamic = dynamic_arguments(kernel, arguments);
    let (mut results, mut on_device, mut transfers) = (Vec::new(), Vec::new(), None);
    let first_call = if let Some(device) = kernel.backend().device() {
        let upload;
        (on_device, upload) = timed(|| {
            dynamic
                .iter()
                .map(|tensor| kernel.upload(tensor))
                .collect::<Result<Vec<_>, _>>()
                .and_then(|uploaded| Ok(device.synchronize().map(|()| uploaded)?))
        })?;
        let (device_results, first_call) = timed(|| call_and_wait(&prepared, &on_device, device))?;
        let download;
        (results, download) = timed(|| device_results.iter().map(DeviceTensor::download).collect::<Result<_, _>>())?;
        transfers = Some([upload, download]);
        first_call
    } else {
        timed(|| prepared.call(&dynamic, None, &mut |result| results.push(result)))?.1
    };
    let measure = |duration| -> Result<BenchTimings, Error> {
        let calls = match kernel.backend().device() {
            Some(device) => time_repeatedly(|| call_and_wait(&prepared, &on_device, device).map(drop), duration)?,
            None => time_calls(&prepared, &dynamic, &results, duration)?,
        };
        bench_timings(kernel, arguments, &results, calls)
    };
    let timings = Timings {
        compile: frontend_time + if statics.is_empty() { prepare_time } else { prepared.compile_time },
        prepare: (!statics.is_empty()).then(|| prepare_time.saturating_sub(prepared.compile_time)),
        first_call,
        transfers,
        bench: bench.map(measure).transpose()?,
    };
    Ok((results, timings))
}

/// The `arguments` that a prepared call takes, which are those that are not `static`.
pub fn dynamic_arguments<'a, 't>(kernel: &Kernel, arguments: &[&'a Tensor<'t>]) -> Vec<&'a Tensor<'t>> {
    let dynamic = (0..arguments.len()).filter(|param_index| !kernel.signature().statics.contains(param_index));
    dynamic.map(|param_index| arguments[param_index]).collect()
}

/// Calls a kernel with `--target mlir`. MLIR's sparsifier compiles and times it in a separate process.
fn call_upstream(
    kernel: &Arc<Kernel>,
    arguments: &[&Tensor],
    frontend_time: Duration,
    bench: Option<Duration>,
) -> Result<(Vec<Tensor<'static>>, Timings), Error> {
    let UpstreamRun { results, compiling, mut calls } =
        kernel.run_upstream(arguments, bench.map(|time| (MIN_CALLS, time)))?;
    let first_call = calls.remove(0);
    calls.sort();
    let bench = bench.map(|_| bench_timings(kernel, arguments, &results, calls)).transpose()?;
    Ok((results, Timings { compile: frontend_time + compiling, prepare: None, first_call, transfers: None, bench }))
}

/// Pairs the times of the `calls` with the operations and the bytes of one call, from which rates are computed.
fn bench_timings(
    kernel: &Kernel,
    arguments: &[&Tensor],
    results: &[Tensor],
    calls: Vec<Duration>,
) -> Result<BenchTimings, Error> {
    let count = (!kernel.has_sections()).then(|| kernel.work(arguments, true)).transpose()?;
    let written = bytes_written(results, arguments) as f64;
    Ok(BenchTimings {
        calls,
        work: count.map(|WorkCount { operations, bytes_read }| [operations, bytes_read + written]),
    })
}

/// A canonical form of `path`, for telling whether two paths name the same file. The file need not exist.
fn canonical_path(path: &Path) -> PathBuf {
    let in_folder = || Some(Path::new(".").join(path.parent()?).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.into())
}

/// The bytes that a call writes. Index arrays that a result shares with an argument are not counted.
fn bytes_written(results: &[Tensor], arguments: &[&Tensor]) -> usize {
    let bytes = |result: &Tensor| match arguments.iter().any(|argument| argument.has_pattern_of(result)) {
        true => result.values().len() * result.element().bytes(),
        false => result.bytes(),
    };
    results.iter().map(bytes).sum()
}

fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, Duration), E> {
    let start = Instant::now();
    work().map(|value| (value, start.elapsed()))
}

/// Memory for a dense result, which every timed call reuses.
trait ResultBuffer {
    fn as_destination(&mut self) -> Destination<'_>;
}

impl<T: Native> ResultBuffer for BufferMut<T> {
    fn as_destination(&mut self) -> Destination<'_> {
        Destination::new(self)
    }
}

/// Times repeated calls on the CPU, and returns the times in ascending order. Dense results go into reused buffers, but
/// each call's time includes allocating, assembling and freeing its sparse results.
fn time_calls(
    kernel: &Prepared,
    arguments: &[&Tensor],
    results: &[Tensor],
    duration: Duration,
) -> Result<Vec<Duration>, Error> {
    let allocate = |result: &Tensor| -> Result<Box<dyn ResultBuffer>, Error> {
        for_element!(result.element(), T => Ok(Box::new(BufferMut::<T>::zeroed(result.values().len())?)))
    };
    let mut buffers =
        results.iter().filter(|result| result.encoding().is_dense()).map(allocate).collect::<Result<Vec<_>, _>>()?;
    let mut destinations: Vec<Destination> = buffers.iter_mut().map(|buffer| buffer.as_destination()).collect();
    time_repeatedly(|| kernel.call(arguments, Some(&mut destinations), &mut drop), duration)
}

fn call_and_wait(kernel: &Prepared, arguments: &[DeviceTensor], device: Device) -> Result<Vec<DeviceTensor>, Error> {
    let results = kernel.call_on_device(&arguments.iter().collect::<Vec<_>>())?;
    Ok(device.synchronize().map(|()| results)?)
}

/// Repeats `call` for about `duration`, and returns the time of each call in ascending order.
fn time_repeatedly(mut call: impl FnMut() -> Result<(), Error>, duration: Duration) -> Result<Vec<Duration>, Error> {
    // An untimed warm-up call takes the page faults of the buffers.
    call()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < MIN_CALLS || (start.elapsed() < duration && times.len() < MAX_CALLS) {
        times.push(timed(&mut call)?.1);
    }
    times.sort();
    Ok(times)
}
