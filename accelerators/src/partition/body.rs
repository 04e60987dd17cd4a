//! Compute bodies: a localized job, taken through the planner and the sparsifier.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_compiler::driver::passes::{FOR_A_TILE, TO_BUFFERS, TO_LEVELS, TO_SPARSE};
use sparsec_compiler::driver::pipeline::Pipeline;
use sparsec_compiler::planner::{Guidance, Optimisation};
use sparsec_compiler::target::{CacheHints, Caches, Cpu, Machine, VectorUnit};
use sparsec_compiler::tensor::{Access, Expr, IndexVar, Operator, Program, Statement, Step, TensorVar};
use sparsec_compiler::{Error, Signature};
use sparsec_dialects::tile::AffineForm;
use sparsec_dialects::{
    AllocateOp, Dim, Encoding, Function, FunctionAttributes, NamedCount, OpView, ParallelOp, Scalar, TensorType, Type,
    Value,
};

use super::localize::{Argument, Localizer};
use super::task::fixed;
use crate::simulator::{Processor, evaluate};

/// Bodies use vectors that every host has. A wider machine takes several in a slot, and a narrower one several slots for each.
pub const VECTOR_BYTES: u32 = 16;

pub struct Body {
    pub function: Function,
    pub arguments: Vec<Argument>,
    /// The output's shape in those numbers, unless the output is updated.
    pub shape: Option<Arc<[AffineForm]>>,
    /// The format in which it makes the output.
    pub encoding: Encoding,
    /// About the most bytes that it allocates for temporaries.
    pub scratch: f64,
}

/// What the planner and the tuning passes should take a tile for. It has no caches.
fn tile_machine(processor: &Processor, lanes: u64) -> Machine {
    Machine::Cpu(Cpu {
        vectors: VectorUnit {
            narrowest_bytes: VECTOR_BYTES,
            widest_bytes: VECTOR_BYTES,
            registers: 2 * (lanes as u32 / 4).max(1),
            overlaps_loads: false,
            has_masks: false,
            has_complex_vectors: false,
            ..VectorUnit::TYPICAL
        },
        caches: Caches { l1_bytes: 1 << 40, l2_bytes: 1 << 40, l3_bytes: 1 << 40 },
        cache_hints: CacheHints::Ignored,
        has_float_flags: false,
        threads: processor.workers as u32,
        tasks_per_thread: 1,
        min_parallel_cycles: processor.call_slots,
        is_simulated: true,
    })
}

impl Localizer<'_> {
    pub fn compile(mut self, name: &str, host: &Pipeline, guidance: &Guidance) -> Result<Body, Error> {
        let (job, location, lanes) = (self.job, self.model.task.location, self.model.lanes(self.job));
        let (body, indices): (_, Vec<IndexVar>) =
            (self.expr(&job.body), job.indices.iter().map(|index| self.index(index)).collect());
        let ty = TensorType { element: body.element(), ..self.ty(&job.output) };
        let (output, old) = (
            TensorVar::new(&job.output.tensor.name, ty.clone()),
            self.manner.onto.map(|_| TensorVar::new(&job.output.tensor.name, ty)),
        );
        let mut statement = Statement::new(output.clone(), indices.clone(), body.clone(), location);
        let contraction = self.model.task.contraction().filter(|own| own.uses_fixed_units() && self.manner.is_main);
        let fixed_loops = contraction.map(|own| own.loops(&self, &indices, lanes));
        let is_planned = fixed_loops.is_some();
        match (fixed_loops, self.manner.onto.zip(old.as_ref())) {
            (Some(loops), _) => {
                statement = Statement { loops, onto: old.clone(), body: body.children()[0].clone(), ..statement }
            }
            (_, Some((reduction, old))) => {
                statement.body =
                    Expr::apply(Operator::combining(reduction), [Expr::Read(Access::new(old, &indices)), body])
            }
            _ => {}
        }

        let figure = |name: &Arc<str>, figure: u64| NamedCount { name: name.clone(), count: figure as i64 };
        let loads = job
            .inputs
            .iter()
            .zip(self.split.loads.iter().flatten())
            .filter(|own| self.manner.is_main && !own.0.encoding.is_dense());
        let entries = loads.clone().map(|(input, &load)| figure(&input.tensor.name, load as u64));
        let mut guidance = guidance.clone();
        guidance.disabled.extend([
            Optimisation::CacheTiles,
            Optimisation::Padding,
            Optimisation::DenseTiles,
            Optimisation::Prefetch,
            Optimisation::StreamingStores,
        ]);
        let mut attributes = FunctionAttributes {
            offsets: self.numbers.iter().map(|own| own.1.clone()).collect(),
            size_bounds: self.numbers.iter().map(|own| figure(&own.1, own.2)).collect(),
            entry_estimates: entries.collect(),
            inout_params: old.iter().map(|_| self.inputs.len()).collect(),
            ..FunctionAttributes::default()
        };
        guidance.apply_to(&mut attributes);
        let (params, steps) = (self.inputs.iter().chain(&old).cloned().collect(), vec![Step::Compute(statement)]);
        let program = Program { name: name.into(), params, steps, results: vec![output.clone()], attributes, location };

        let pipeline = Pipeline {
            machine: tile_machine(&self.model.machine.processor, lanes),
            observer: host.observer.clone(),
            ..*host
        };
        let planning = if is_planned { &["drop-empty"][..] } else { &[TO_LEVELS, &["plan"]].concat() };
        let sparse = pipeline.run(program.write(), &[planning, TO_SPARSE].concat())?.functions.swap_remove(0);
        let signature = Signature::of(&sparse);
        let mut function = pipeline.run(sparse, TO_BUFFERS)?.functions.swap_remove(0);
        let unit = contraction.and_then(|own| own.unit);
        function.attributes = FunctionAttributes {
            matrix_unit_side: unit.map(|mode| mode.side.into()),
            partial_sum_type: (output.ty.element != job.output.tensor.ty.element).then_some(Scalar::F16),
            ..FunctionAttributes::default()
        };
        let function = pipeline.run(function, &FOR_A_TILE.concat())?.functions.swap_remove(0);

        let numbers: Vec<_> = signature
            .dimensions
            .iter()
            .map(|name| self.numbers.iter().find(|own| own.1 == *name).expect("no pass adds a dimension"))
            .collect();
        let size = |size: &Dim| match signature.dimensions.iter().position(|name| *size == Dim::Named(name.clone())) {
            Some(number) => AffineForm { terms: vec![(1, number)], offset: 0 },
            None => AffineForm { terms: Vec::new(), offset: fixed(size) as i64 },
        };
        let bounds: Vec<u64> = numbers.iter().map(|own| own.2).collect();
        Ok(Body {
            scratch: scratch(&function, &bounds, loads.map(|own| *own.1).fold(0.0, f64::max)),
            arguments: numbers.iter().map(|own| own.0).collect(),
            shape: old.is_none().then(|| output.ty.shape.iter().map(size).collect()),
            encoding: signature.results[0].ty.encoding.clone(),
            function,
        })
    }
}

/// The bytes that `function` allocates where its numbers reach their `bounds`. A size that is loaded is taken for `entries`.
fn scratch(function: &Function, bounds: &[u64], entries: f64) -> f64 {
    let mut known: FxHashMap<Value, i64> =
        function.params().iter().zip(bounds).map(|(&param, &bound)| (param, bound as i64)).collect();
    let mut in_tasks: FxHashMap<Value, f64> = FxHashMap::default();
    let mut bytes = 0.0;
    function.walk(function.body, &mut |op| match (op.view(), op.results.first()) {
        (OpView::Parallel(ParallelOp { tasks, body }), _) => {
            function.walk(body, &mut |inner| in_tasks.extend(inner.results.iter().map(|&own| (own, tasks as f64))))
        }
        (OpView::Allocate(AllocateOp { sizes, .. }), Some(result)) => {
            let each = in_tasks.get(result).copied();
            let size =
                |operand| known.get(operand).map_or(if each.is_some() { 1.0 } else { entries }, |&size| size as f64);
            bytes += sizes.iter().map(size).product::<f64>()
                * function.ty(*result).element().bytes() as f64
                * each.unwrap_or(1.0);
        }
        (_, Some(&result)) if *function.ty(result) == Type::INDEX => {
            let operands: Option<Vec<i64>> = op.operands.iter().map(|operand| known.get(operand).copied()).collect();
            known.extend(operands.and_then(|operands| evaluate(op, &operands)).map(|value| (result, value)));
        }
        _ => {}
    });
    bytes
}
