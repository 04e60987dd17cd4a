//! Answers a request to run: compiles a module with MLIR's sparsifier, calls its entry function, and times the calls.
//!
//! The generated code checks nothing and may crash. That harms only this process, which holds nothing but the one
//! request.

use std::time::{Duration, Instant};

use melior::ExecutionEngine;
use melior::utility::register_all_llvm_translations;
use sparsec_mlir_messages::{ENTRY, MemrefData, Reply, RunReply, RunRequest};

use crate::libm;
use crate::session::MlirSession;

const PASSES: &str = "sparsifier{enable-runtime-library=false reassociate-fp-reductions}";

/// The first passes of [`PASSES`], up to and including sparsification. Running the whole pipeline after them is
/// harmless, which lets [`libm`] rewrite the module in between.
const SPARSIFICATION_PASSES: &str =
    "func.func(linalg-generalize-named-ops,linalg-fuse-elementwise-ops),sparsification-and-bufferization";

/// The library that defines `memrefCopy`, which generated code may call. The path ends in a NUL because melior reads it
/// as a C string.
const RUNNER_LIBRARY: &str = concat!(env!("MLIR_SYS_220_PREFIX"), "/lib/libmlir_c_runner_utils.so\0");

/// The marker that MLIR stores as the allocated pointer of a memref that points to a constant.
const NOT_ALLOCATED: usize = 0xdead_beef;

/// The most calls that are made to fill the requested time.
const MAX_CALLS: usize = 1_000_000;

/// A memref descriptor, as words: the allocated pointer, the aligned pointer, the offset, the sizes, then the strides.
type MemrefDescriptor = [usize];

/// A working copy of an argument. The generated code may overwrite it, so it is restored before each call.
struct MemrefArgument<'a> {
    original: &'a MemrefData,
    /// The elements. `u128` aligns them for any element type.
    memory: Vec<u128>,
    descriptor: Vec<usize>,
}

impl MemrefArgument<'_> {
    fn new(original: &MemrefData) -> MemrefArgument<'_> {
        let mut memory = vec![0; original.bytes.len() / size_of::<u128>() + 1];
        let (start, shape) = (memory.as_mut_ptr().expose_provenance(), &original.shape);
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product());
        let descriptor = [start, start, 0].into_iter().chain(shape.iter().copied()).chain(strides).collect();
        MemrefArgument { original, memory, descriptor }
    }

    fn restore(&mut self) {
        let bytes = &self.original.bytes;
        // SAFETY: `new` made `memory` longer than `bytes`, and every bit pattern is a valid `u128`.
        unsafe { self.memory.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
}

pub fn run(session: &MlirSession, request: &RunRequest) -> Reply<RunReply> {
    let start = Instant::now();
    register_all_llvm_translations(&session.context);
    let declarations = libm::declarations(&request.text);
    let mut module = session.parse(&format!("{}{declarations}", request.text))?;
    if !declarations.is_empty() {
        session.transform(&mut module, SPARSIFICATION_PASSES)?;
        libm::replace(&session.context, &module);
    }
    session.transform(&mut module, PASSES)?;
    let engine = ExecutionEngine::new(&module, 3, &[RUNNER_LIBRARY], false, true);
    // melior does not report a failure to create the engine, and would dereference a null pointer later. So look for a
    // diagnostic first.
    session.check()?;
    let name = format!("_mlir_ciface_{ENTRY}");
    if engine.lookup(&name).is_null() {
        return Err(session.error("the generated code cannot be linked"));
    }
    let mut reply = RunReply { results: Vec::new(), compiling: start.elapsed(), calls: Vec::new() };

    let mut arguments: Vec<MemrefArgument> = request.arguments.iter().map(MemrefArgument::new).collect();
    let mut returned = vec![0; request.results.iter().map(|result| 3 + 2 * result.rank).sum()];
    let (start, (min_repeats, duration)) = (Instant::now(), request.repeats.unwrap_or((0, Duration::ZERO)));
    while reply.calls.len() <= min_repeats || (start.elapsed() < duration && reply.calls.len() < MAX_CALLS) {
        arguments.iter_mut().for_each(MemrefArgument::restore);
        let results = (!returned.is_empty()).then_some(&mut returned);
        let descriptors = results.into_iter().chain(arguments.iter_mut().map(|argument| &mut argument.descriptor));
        let mut addresses: Vec<*mut usize> = descriptors.map(|descriptor| descriptor.as_mut_ptr()).collect();
        let mut packed: Vec<*mut ()> = addresses.iter_mut().map(|address| std::ptr::from_mut(address).cast()).collect();
        let call = Instant::now();
        // SAFETY: MLIR's C interface takes a pointer to space for all the results' descriptors, followed by a pointer
        // to each argument's descriptor.
        unsafe { engine.invoke_packed(ENTRY, &mut packed) }.map_err(|error| session.error(&error.to_string()))?;
        reply.calls.push(call.elapsed());

        let (mut unread, mut must_not_free) =
            (&returned[..], Vec::from_iter(arguments.iter().map(|argument| argument.descriptor[0])));
        let results = Vec::from_iter(
            request.results.iter().map(|result| unread.split_off(..3 + 2 * result.rank).expect("it has room")),
        );
        if reply.calls.len() == 1 {
            // SAFETY: the code has just returned these descriptors, and the request gives their element sizes.
            reply.results.extend(
                results
                    .iter()
                    .zip(&request.results)
                    .map(|(memref, layout)| unsafe { copy_memref(memref, layout.element_bytes) }),
            );
        }
        for result in results.iter().filter(|memref| memref[0] != NOT_ALLOCATED) {
            if !must_not_free.contains(&result[0]) {
                must_not_free.push(result[0]);
                // SAFETY: this is neither an argument nor a constant, so the generated code got it from `malloc`.
                // `must_not_free` ensures that it is freed only once.
                unsafe { libc::free(std::ptr::with_exposed_provenance_mut(result[0])) };
            }
        }
    }
    Ok(reply)
}

/// Copies the elements of a strided memref into row-major order.
///
/// # Safety
///
/// `memref` must describe live elements of `element_bytes` bytes each.
unsafe fn copy_memref(memref: &MemrefDescriptor, element_bytes: usize) -> MemrefData {
    let (shape, strides) = memref[3..].split_at((memref.len() - 3) / 2);
    let mut bytes = Vec::new();
    for mut flat_index in 0..shape.iter().product::<usize>() {
        let mut offset = memref[2];
        for (size, stride) in shape.iter().zip(strides).rev() {
            (offset, flat_index) = (offset + flat_index % size * stride, flat_index / size);
        }
        let element = std::ptr::with_exposed_provenance(memref[1] + offset * element_bytes);
        // SAFETY: `element` points to one of the memref's elements, which the caller guarantees are live.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(element, element_bytes) });
    }
    MemrefData { shape: shape.into(), bytes }
}
