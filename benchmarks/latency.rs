//! Measures a kernel's fixed costs: the time from source to callable code, and the time of a warm call on tiny inputs.
//!
//!     cargo bench --bench latency

use std::hint::black_box;
use std::time::{Duration, Instant};

use sparsec::{Kernel, Options, Output, Result, Target, Tensor};

const SDDMM: &str = include_str!("../examples/sddmm.sparse");
const SPMM: &str = include_str!("../examples/spmm.sparse");

/// The median time of one `run`. Runs are timed `batch` at a time, since a single one may be too short for the clock.
fn median(batch: u32, mut run: impl FnMut() -> Result<()>) -> Result<Duration> {
    let mut time = || {
        let start = Instant::now();
        (0..batch).try_for_each(|_| run()).map(|()| start.elapsed() / batch)
    };
    let mut times = (0..31).map(|_| time()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2])
}

/// A square matrix that stores every tenth entry, and a dense one.
fn operands(size: usize) -> Result<[Tensor<'static>; 2]> {
    let entries = (0..size * size).step_by(10).map(|offset| ([offset / size, offset % size], 1f32));
    Ok([Tensor::from_entries(&[size, size], "csr", entries)?, Tensor::dense(&[size, size], vec![1f32; size * size])?])
}

fn measure(target: Target) -> Result<()> {
    let (options, [sparse, dense]) = (Options::new().target(target).cache("none"), operands(1024)?);
    let compile = || Kernel::compile_with(SDDMM, &options)?.prepare(&[&sparse, &dense, &dense]).map(drop);
    let start = Instant::now();
    compile()?;
    println!("{target:?}\n  compile SDDMM, first in the process  {:.2?}", start.elapsed());
    println!("  compile SDDMM, later                 {:.2?}", median(1, compile)?);

    let (sddmm, spmm) = (Kernel::compile_with(SDDMM, &options)?, Kernel::compile_with(SPMM, &options)?);
    let ([sparse, dense], mut product) = (operands(8)?, [0f32; 64]);
    let call = || sddmm.call(black_box(&[&sparse, &dense, &dense])).map(drop);
    println!("  call SDDMM, 8 x 8                    {:.2?}", median(10_000, call)?);
    let call_into = || spmm.call_into(black_box(&[&sparse, &dense]), [Output::new(&mut product)]).map(drop);
    println!("  call SpMM into a buffer, 8 x 8       {:.2?}", median(10_000, call_into)?);
    Ok(())
}

fn main() {
    for target in [Target::Cranelift, Target::Llvm] {
        measure(target).unwrap_or_else(|error| println!("{target:?}: {error}"));
    }
}
