//! Compiling a module with upstream's sparsifier, and calling it.
//!
//! The generated code is trusted no further than this process, which holds nothing else.

use std::time::{Duration, Instant};

use melior::ExecutionEngine;
use melior::utility::register_all_llvm_translations;
use sparsec_mlir_messages::{Array, ENTRY, Job, Ran, Reply};

use crate::libm;
use crate::session::Session;

const PASSES: &str = "sparsifier{enable-runtime-library=false reassociate-fp-reductions}";

/// How that pipeline begins. It can be run again on what these passes leave.
const SPARSIFYING: &str =
    "func.func(linalg-generalize-named-ops,linalg-fuse-elementwise-ops),sparsification-and-bufferization";

/// Holds `memrefCopy`. melior reads a path up to a NUL.
const RUNNER_LIBRARY: &str = concat!(env!("MLIR_SYS_220_PREFIX"), "/lib/libmlir_c_runner_utils.so\0");

/// What a memref of a constant has in place of an allocation.
const NOT_ALLOCATED: usize = 0xdead_beef;

const MAX_CALLS: usize = 1_000_000;

/// The words of a memref: its allocation, its aligned start, an offset, its sizes and its strides.
type Descriptor = [usize];

/// An argument, in memory that the code may overwrite.
struct Argument<'a> {
    original: &'a Array,
    memory: Vec<u128>,
    descriptor: Vec<usize>,
}

impl Argument<'_> {
    fn new(original: &Array) -> Argument<'_> {
        let mut memory = vec![0; original.bytes.len() / size_of::<u128>() + 1];
        let (start, shape) = (memory.as_mut_ptr().expose_provenance(), &original.shape);
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product());
        let descriptor = [start, start, 0].into_iter().chain(shape.iter().copied()).chain(strides).collect();
        Argument { original, memory, descriptor }
    }

    fn restore(&mut self) {
        let bytes = &self.original.bytes;
        // SAFETY: the memory was made longer than the bytes, and any bits are a `u128`.
        unsafe { self.memory.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
}

pub fn run(session: &Session, job: &Job) -> Reply<Ran> {
    let start = Instant::now();
    register_all_llvm_translations(&session.context);
    let declarations = libm::declarations(&job.text);
    let mut module = session.parse(&format!("{}{declarations}", job.text))?;
    if !declarations.is_empty() {
        session.transform(&mut module, SPARSIFYING)?;
        libm::replace(&session.context, &module);
    }
    session.transform(&mut module, PASSES)?;
    let engine = ExecutionEngine::new(&module, 3, &[RUNNER_LIBRARY], false, true);
    // melior does not say whether the engine was made, and would follow its null pointer.
    session.check()?;
    let name = format!("_mlir_ciface_{ENTRY}");
    if engine.lookup(&name).is_null() {
        return Err(session.fault("the generated code cannot be linked"));
    }
    let mut ran = Ran { results: Vec::new(), compiling: start.elapsed(), calls: Vec::new() };

    let mut arguments: Vec<Argument> = job.arguments.iter().map(Argument::new).collect();
    let mut returned = vec![0; job.results.iter().map(|(rank, _)| 3 + 2 * rank).sum()];
    let (start, (least, duration)) = (Instant::now(), job.repeats.unwrap_or((0, Duration::ZERO)));
    while ran.calls.len() <= least || (start.elapsed() < duration && ran.calls.len() < MAX_CALLS) {
        arguments.iter_mut().for_each(Argument::restore);
        let results = (!returned.is_empty()).then_some(&mut returned);
        let descriptors = results.into_iter().chain(arguments.iter_mut().map(|own| &mut own.descriptor));
        let mut addresses: Vec<*mut usize> = descriptors.map(|own| own.as_mut_ptr()).collect();
        let mut packed: Vec<*mut ()> = addresses.iter_mut().map(|own| std::ptr::from_mut(own).cast()).collect();
        let call = Instant::now();
        // SAFETY: the C interface takes the address of room for all the results, then that of each argument's descriptor.
        unsafe { engine.invoke_packed(ENTRY, &mut packed) }.map_err(|error| session.fault(&error.to_string()))?;
        ran.calls.push(call.elapsed());

        let (mut rest, mut kept) = (&returned[..], Vec::from_iter(arguments.iter().map(|own| own.descriptor[0])));
        let results =
            Vec::from_iter(job.results.iter().map(|(rank, _)| rest.split_off(..3 + 2 * rank).expect("it has room")));
        if ran.calls.len() == 1 {
            // SAFETY: the code has just returned these, for elements of this size.
            ran.results.extend(results.iter().zip(&job.results).map(|(own, (_, bytes))| unsafe { copy(own, *bytes) }));
        }
        for result in results.iter().filter(|own| own[0] != NOT_ALLOCATED) {
            if !kept.contains(&result[0]) {
                kept.push(result[0]);
                // SAFETY: the code had this from `malloc`, since it is no argument or constant, and it is freed once.
                unsafe { libc::free(std::ptr::with_exposed_provenance_mut(result[0])) };
            }
        }
    }
    Ok(ran)
}

/// # Safety
///
/// `memref` must describe live elements of this size.
unsafe fn copy(memref: &Descriptor, element_bytes: usize) -> Array {
    let (shape, strides) = memref[3..].split_at((memref.len() - 3) / 2);
    let mut bytes = Vec::new();
    for mut number in 0..shape.iter().product::<usize>() {
        let mut at = memref[2];
        for (size, stride) in shape.iter().zip(strides).rev() {
            (at, number) = (at + number % size * stride, number / size);
        }
        let element = std::ptr::with_exposed_provenance(memref[1] + at * element_bytes);
        // SAFETY: this is one of the memref's elements.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(element, element_bytes) });
    }
    Array { shape: shape.into(), bytes }
}
