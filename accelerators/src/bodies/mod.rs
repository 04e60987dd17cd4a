//! Runs the compute bodies of a tile program for a simulator.
//!
//! Each body gets a `meter` that counts its time from the `slots` of what it executes, and a `guard` on every access, since
//! anyone may have edited it. Then it is compiled for the host.

mod counters;
mod guard;
mod meter;
mod races;
mod slots;

use rustc_hash::FxHashMap;
use sparsec_compiler::Error;
use sparsec_compiler::backend::{Backend, CompiledCode};
use sparsec_compiler::driver::passes::{FOR_A_SIMULATOR, PassManager};
use sparsec_compiler::target::Machine;
use sparsec_dialects::{Diagnostic, Function, MemoryAccess, Module, Opcode, Scalar};
use sparsec_runtime::exec::call::Code as _;
use sparsec_runtime::{BufferMut, CallContext};

use self::counters::{Counter, TICKS_PER_CYCLE};
use crate::simulator::{self, Call, Processor, Ran};

/// How long a body may run, on a tile and on the host.
const MAX_SLOTS: [f64; 2] = [(1u64 << 31) as f64, (1u64 << 36) as f64];

struct Body {
    code: CompiledCode,
    /// The element type of each buffer that it takes, and that it yields.
    takes: Vec<Scalar>,
    yields: Vec<Scalar>,
    numbers: usize,
}

pub struct Bodies {
    by_name: FxHashMap<String, Body>,
    slot_ticks: f64,
}

/// Whether a back end for `machine` has the vectors that `function` uses.
fn suits(function: &Function, machine: &Machine) -> bool {
    let mut suits = true;
    function.walk(function.body, &mut |op| {
        let mut types = op.operands.iter().chain(&op.results).map(|&value| function.ty(value));
        let is_masked = op.opcode == Opcode::Blend
            || op.dyn_cast::<MemoryAccess>().is_some_and(|access| access.lane_count.is_some());
        suits &= types.all(|ty| ty.lanes() == 1 || machine.vectors().has_vector(ty.element(), ty.lanes()))
            && (machine.vectors().has_masks || !is_masked);
    });
    suits
}

impl Bodies {
    /// Compiles the functions that a verified `program` runs. Where it `may_race`, as one from a user may, they check for that.
    pub fn compile(program: &Module, processor: &Processor, backend: Backend, may_race: bool) -> Result<Bodies, Error> {
        let (main, machine, mut names) = (&program.functions[0], backend.machine(), Vec::new());
        main.walk(main.body, &mut |op| names.extend(op.kind.callee()));
        let compile = |function: &Function| {
            if processor.workers == 0 {
                return Err(
                    Diagnostic::new(function.location, "this machine has no processor to run a function").into()
                );
            }
            let guarded = Module { functions: vec![guard::run(&meter::run(function, processor)?, may_race)] };
            let manager = PassManager { machine: &machine, verifies: cfg!(debug_assertions), observer: None };
            let lowered = manager.run(guarded, &FOR_A_SIMULATOR.concat())?;
            let backend = if suits(&lowered.functions[0], &machine) { backend } else { Backend::Interpreter };
            let elements = |values: &[_]| function.types(values).iter().map(|ty| ty.element()).collect::<Vec<_>>();
            let numbers = function.params().iter().take_while(|&&param| function.ty(param).is_numeric()).count();
            let (takes, yields) = (elements(&function.params()[numbers..]), elements(function.results()));
            Ok((function.name.clone(), Body { code: backend.compile(lowered)?, takes, yields, numbers }))
        };
        let by_name = program
            .functions
            .iter()
            .filter(|own| names.contains(&&*own.name))
            .map(compile)
            .collect::<Result<_, Error>>()?;
        Ok(Bodies { by_name, slot_ticks: (processor.slot_cycles() * TICKS_PER_CYCLE as f64).max(1.0) })
    }
}

impl simulator::Bodies for Bodies {
    fn run(&self, Call { callee, numbers, inputs, output, room }: Call) -> sparsec_runtime::Result<Ran> {
        let body = &self.by_name[callee];
        let mut counters = vec![0i64; Counter::Lengths as usize + body.yields.len()];
        counters[Counter::TickLimit as usize] =
            (MAX_SLOTS[usize::from(room.is_none())] * self.slot_ticks).min(2f64.powi(60)) as i64;
        counters[Counter::Room as usize] = room.unwrap_or(1 << 30) as i64;
        let buffers = inputs.iter().map(|input| (input.as_ptr(), input.as_bytes().len(), false));
        let buffers: Vec<_> =
            buffers.chain(output.map(|bytes| (bytes.as_mut_ptr().cast_const(), bytes.len(), true))).collect();
        let is_aligned =
            |(buffer, ty): (&(*const u8, _, _), &Scalar)| buffer.0.addr().is_multiple_of(ty.part().bytes());
        assert!(
            (numbers.len(), buffers.len()) == (body.numbers, body.takes.len())
                && buffers.iter().zip(&body.takes).all(is_aligned)
        );
        let mut words: Vec<(u64, usize)> = numbers.iter().map(|&number| (number as u64, 0)).collect();
        for (&(start, bytes, is_written), ty) in buffers.iter().zip(&body.takes) {
            let length = bytes / ty.bytes();
            words.extend([
                (start.expose_provenance() as u64, length),
                (length as u64, 0),
                (if is_written { length as u64 } else { 0 }, 0),
            ]);
        }
        words.push((counters.as_mut_ptr().expose_provenance() as u64, counters.len()));
        words.resize(words.len().max(body.yields.len()), (0, 0));
        let (mut slots, lengths): (Vec<u64>, Vec<usize>) = words.into_iter().unzip();
        let context = CallContext::new(1);
        // SAFETY: each buffer comes with its true length, and may be written only if it is ours alone. The guard keeps the
        // code inside those lengths, and the meter inside the counters.
        unsafe { body.code.run(&context, &mut slots, &lengths) }.map_err(|error| match error {
            Error::Runtime(error) => error,
            other => sparsec_runtime::Error::data(other.to_string()),
        })?;
        let yielded = |((&ty, &address), &length): ((&Scalar, &u64), &i64)| {
            let start = std::ptr::with_exposed_provenance::<u8>(address as usize);
            // SAFETY: by the guard's invariant that many initialised elements are there while `context` and the call's buffers live.
            Ok(BufferMut::copy_of(unsafe { std::slice::from_raw_parts(start, length as usize * ty.bytes()) })?
                .freeze_as(ty))
        };
        Ok(Ran {
            arrays: body
                .yields
                .iter()
                .zip(&slots)
                .zip(&counters[Counter::Lengths as usize..])
                .map(yielded)
                .collect::<sparsec_runtime::Result<_>>()?,
            cycles: (counters[Counter::Ticks as usize] as u64).div_ceil(TICKS_PER_CYCLE),
            scratch: counters[Counter::Peak as usize] as u64,
        })
    }
}
