//! Compiles and runs the *bodies* of a tile program: the `loop` functions with which tiles compute.
//!
//! Interpreting bodies would be slow, so they run as machine code on the host. Two rewrites come first. `meter` adds
//! code that counts the cycles that the body would take on a tile. `guard` checks every memory access, because a user
//! may have edited the body. Both report to the simulator through a buffer of `counters`.

mod counters;
mod guard;
mod meter;
mod races;
mod slots;

use rustc_hash::FxHashMap;
use sparsec_compiler::Error;
use sparsec_compiler::backend::{Backend, CompiledCode};
use sparsec_compiler::driver::passes::{PassManager, SIMULATOR_LOWERING};
use sparsec_compiler::target::Machine;
use sparsec_dialects::{Diagnostic, Function, MemoryAccess, Module, Opcode, Scalar};
use sparsec_runtime::exec::call::Code as _;
use sparsec_runtime::{BufferMut, CallContext};

use self::counters::{BodyCounter, TICKS_PER_CYCLE};
use crate::simulator::{self, BodyCall, BodyOutput, Processor};

/// The most slots that a body may take on a tile, before it is stopped as an endless loop.
const MAX_TILE_SLOTS: f64 = (1u64 << 31) as f64;

/// The limit for a function that runs on the host, which sees whole tensors.
const MAX_HOST_SLOTS: f64 = (1u64 << 36) as f64;

struct CompiledBody {
    code: CompiledCode,
    /// The element type of each buffer parameter.
    param_elements: Vec<Scalar>,
    /// The element type of each buffer that the body yields.
    result_elements: Vec<Scalar>,
    /// How many `index` parameters come before the buffers.
    index_params: usize,
}

pub struct CompiledBodies {
    by_name: FxHashMap<String, CompiledBody>,
    /// The ticks that one slot lasts.
    slot_ticks: f64,
}

/// Whether the host's back end, for `machine`, supports every vector type and mask in `function`.
fn supports_vectors(function: &Function, machine: &Machine) -> bool {
    let mut is_supported = true;
    function.walk(function.body, &mut |op| {
        let mut types = op.operands.iter().chain(&op.results).map(|&value| function.ty(value));
        let is_masked = op.opcode == Opcode::Blend
            || op.dyn_cast::<MemoryAccess>().is_some_and(|access| access.active_lanes.is_some());
        is_supported &= types.all(|ty| ty.lanes() == 1 || machine.vectors().has_vector(ty.element(), ty.lanes()))
            && (machine.vectors().has_masks || !is_masked);
    });
    is_supported
}

impl CompiledBodies {
    /// Compiles the functions that a verified `program` calls. With `may_race`, they also check for races between the
    /// tasks of a `loop.parallel`, which a program from a user needs.
    pub fn compile(
        program: &Module,
        processor: &Processor,
        backend: Backend,
        may_race: bool,
    ) -> Result<CompiledBodies, Error> {
        let (main, machine, mut callees) = (&program.functions[0], backend.machine(), Vec::new());
        main.walk(main.body, &mut |op| callees.extend(op.kind.callee()));
        let compile = |function: &Function| {
            if processor.workers == 0 {
                return Err(Diagnostic::unsupported(
                    function.location,
                    "this machine has no processor to run a function",
                )
                .into());
            }
            let guarded = Module { functions: vec![guard::run(&meter::run(function, processor)?, may_race)] };
            let manager = PassManager { machine: &machine, verifies: cfg!(debug_assertions), observer: None };
            let lowered = manager.run(guarded, &SIMULATOR_LOWERING.concat())?;
            let backend =
                if supports_vectors(&lowered.functions[0], &machine) { backend } else { Backend::Interpreter };
            let elements = |values: &[_]| function.types(values).iter().map(|ty| ty.element()).collect::<Vec<_>>();
            let index_params = function.params().iter().take_while(|&&param| function.ty(param).is_numeric()).count();
            let (param_elements, result_elements) =
                (elements(&function.params()[index_params..]), elements(function.results()));
            Ok((
                function.name.clone(),
                CompiledBody { code: backend.compile(lowered)?, param_elements, result_elements, index_params },
            ))
        };
        let by_name = program
            .functions
            .iter()
            .filter(|function| callees.contains(&&*function.name))
            .map(compile)
            .collect::<Result<_, Error>>()?;
        Ok(CompiledBodies { by_name, slot_ticks: (processor.slot_cycles() * TICKS_PER_CYCLE as f64).max(1.0) })
    }
}

impl simulator::BodyRunner for CompiledBodies {
    fn run(&self, BodyCall { callee, numbers, inputs, output, room }: BodyCall) -> sparsec_runtime::Result<BodyOutput> {
        let body = &self.by_name[callee];
        let mut counters = vec![0i64; BodyCounter::Lengths as usize + body.result_elements.len()];
        let max_slots = if room.is_some() { MAX_TILE_SLOTS } else { MAX_HOST_SLOTS };
        counters[BodyCounter::TickLimit as usize] = (max_slots * self.slot_ticks).min(2f64.powi(60)) as i64;
        counters[BodyCounter::Room as usize] = room.unwrap_or(1 << 30) as i64;
        let buffers = inputs.iter().map(|input| (input.as_ptr(), input.as_bytes().len(), false));
        let buffers: Vec<_> =
            buffers.chain(output.map(|bytes| (bytes.as_mut_ptr().cast_const(), bytes.len(), true))).collect();
        let is_aligned =
            |(buffer, ty): (&(*const u8, _, _), &Scalar)| buffer.0.addr().is_multiple_of(ty.part().bytes());
        assert!(
            (numbers.len(), buffers.len()) == (body.index_params, body.param_elements.len())
                && buffers.iter().zip(&body.param_elements).all(is_aligned)
        );
        // The arguments, each with its length if it is a buffer. The guard made every buffer three parameters: its
        // address, its readable length and its writable length.
        let mut words: Vec<(u64, usize)> = numbers.iter().map(|&number| (number as u64, 0)).collect();
        for (&(start, bytes, is_written), ty) in buffers.iter().zip(&body.param_elements) {
            let length = bytes / ty.bytes();
            words.extend([
                (start.expose_provenance() as u64, length),
                (length as u64, 0),
                (if is_written { length as u64 } else { 0 }, 0),
            ]);
        }
        words.push((counters.as_mut_ptr().expose_provenance() as u64, counters.len()));
        words.resize(words.len().max(body.result_elements.len()), (0, 0));
        let (mut slots, lengths): (Vec<u64>, Vec<usize>) = words.into_iter().unzip();
        let context = CallContext::new(1);
        // SAFETY: each buffer is passed with its true length, and only the output, which is borrowed mutably, has a
        // writable length. The guard keeps the body inside those lengths, and the meter stays inside the counters.
        unsafe { body.code.run(&context, &mut slots, &lengths) }.map_err(|error| match error {
            Error::Runtime(error) => error,
            other => sparsec_runtime::Error::data(other.to_string()).because(other.reason()),
        })?;
        let yielded = |((&ty, &address), &length): ((&Scalar, &u64), &i64)| {
            let start = std::ptr::with_exposed_provenance::<u8>(address as usize);
            // SAFETY: by the guard's invariant, `length` initialised elements lie at `start` for as long as `context`
            // and the call's buffers live.
            Ok(BufferMut::copy_of(unsafe { std::slice::from_raw_parts(start, length as usize * ty.bytes()) })?
                .freeze_as(ty))
        };
        Ok(BodyOutput {
            arrays: body
                .result_elements
                .iter()
                .zip(&slots)
                .zip(&counters[BodyCounter::Lengths as usize..])
                .map(yielded)
                .collect::<sparsec_runtime::Result<_>>()?,
            cycles: (counters[BodyCounter::Ticks as usize] as u64).div_ceil(TICKS_PER_CYCLE),
            scratch: counters[BodyCounter::Peak as usize] as u64,
        })
    }
}
