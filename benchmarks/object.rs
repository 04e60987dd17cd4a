//! Compares a kernel in an object file, called from `examples/c/spmm.c`, with the JIT on the same operands.
//!
//!     cargo bench --bench object

#[path = "../tests/support/c.rs"]
mod c;
#[path = "../tests/c/example.rs"]
mod example;

use std::time::Instant;

use sparsec::{Kernel, Options, Output, Result, Target};

/// The JIT and the C program alternate this many times, so that noise from other processes affects both alike.
const ROUNDS: usize = 15;

fn measure((name, target): (&str, Target), threads: usize, rows: usize, width: usize) -> Result<()> {
    let (folder, density) = (tempfile::tempdir().unwrap(), example::ENTRIES_PER_ROW as f64 / rows as f64);
    let options = format!("--target {name} --threads {threads} --dim M={rows},K={rows},N={width} a=random:{density}");
    example::build(folder.path(), &Vec::from_iter(options.split(' ')));
    let source = std::fs::read_to_string(example::KERNEL).unwrap();
    let jit = Kernel::compile_with(&source, &Options::new().target(target).threads(threads))?;
    // The 15 extra elements leave room to align the result to 64 bytes.
    let ([a, x], mut buffer) = (example::operands(rows, width), vec![0f32; rows * width + 15]);
    let aligned = buffer.as_ptr().align_offset(64);
    let product = &mut buffer[aligned..][..rows * width];
    let (calls, mut fastest) = (((1 << 25) / (rows * width)).max(8), [f64::INFINITY; 2]);
    for _ in 0..ROUNDS {
        for _ in 0..calls {
            let start = Instant::now();
            jit.call_into(&[&a, &x], [Output::new(product)])?;
            fastest[0] = fastest[0].min(start.elapsed().as_secs_f64() * 1e6);
        }
        let [checksum, time] = example::run(folder.path(), rows, width, calls);
        assert_eq!(checksum, example::checksum(product));
        fastest[1] = fastest[1].min(time);
    }
    let [jit, object] = fastest;
    println!("{name:9} {threads:7} {rows:6} {width:5} {jit:9.1} {object:9.1} {:6.2}", object / jit);
    Ok(())
}

fn main() {
    assert!(c::has("cc"), "this needs a C compiler, on Linux");
    println!("target    threads   rows width    JIT µs      C µs  ratio");
    for target in [("llvm", Target::Llvm), ("cranelift", Target::Cranelift)] {
        for threads in [1, std::thread::available_parallelism().map_or(1, usize::from)] {
            for (rows, width) in [(256, 8), (4096, 32), (32_768, 256)] {
                measure(target, threads, rows, width).unwrap_or_else(|error| println!("{}: {error}", target.0));
            }
        }
    }
}
