//! Compiles a job into a *body*, the `loop` function that a tile runs on its buffers.
//!
//! The localized job is an ordinary one-statement kernel, so it goes through the same planner and sparsifier as any
//! other, for a CPU description that resembles a tile. Only a product on the machine's fixed units gets its schedule
//! from this file, because the planner does not know those units.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_compiler::driver::passes::{BEFORE_PLANNING, SPARSE_TO_LOOP, TENSOR_TO_SPARSE, TILE_LOWERING};
use sparsec_compiler::driver::pipeline::CompilePipeline;
use sparsec_compiler::planner::{Guidance, Optimisation};
use sparsec_compiler::target::{CacheHints, Caches, Cpu, Machine, VectorUnit};
use sparsec_compiler::tensor::{Access, Expr, IndexVar, Loop, Operator, Program, Statement, Step, TensorVar};
use sparsec_compiler::{Error, KernelSignature};
use sparsec_dialects::tile::AffineForm;
use sparsec_dialects::{
    AllocateOp, Dim, Encoding, Function, FunctionAttributes, LoopRole, NamedCount, OpView, ParallelOp, Scalar,
    TensorType, Type, Value,
};

use super::contraction::Contraction;
use super::localize::{BodyArgument, Localizer};
use super::shapes::fixed_size;
use crate::simulator::{Processor, evaluate};

/// The width of the vectors in a body. Every host has vectors this wide, so every host can run the simulation. The cost
/// follows the simulated machine: a wider one does several vectors in a slot, and a narrower one needs several slots.
const VECTOR_BYTES: u32 = 16;

pub struct TileBody {
    pub function: Function,
    /// What to pass for each of the function's leading `index` parameters.
    pub arguments: Vec<BodyArgument>,
    /// The output's shape, in terms of `arguments`. `None` if the body updates its output in place.
    pub shape: Option<Arc<[AffineForm]>>,
    /// The format in which the body writes its output.
    pub encoding: Encoding,
    /// An estimate of the most bytes that the body allocates for temporaries.
    pub scratch: f64,
}

/// Describes a tile as a CPU, for the planner and the optimising passes. A tile has no caches, so the description has
/// caches too large to matter.
fn tile_machine(processor: &Processor, lanes: u64) -> Machine {
    Machine::Cpu(Cpu {
        vectors: VectorUnit {
            has_lane_masks: false,
            splits_wide_vectors: false,
            narrowest_bytes: VECTOR_BYTES,
            widest_bytes: VECTOR_BYTES,
            registers: 2 * (lanes as u32 / 4).max(1),
            overlaps_loads: false,
            has_masks: false,
            has_complex_vectors: false,
            ..VectorUnit::TYPICAL
        },
        caches: Caches { l1_bytes: 1 << 40, l2_bytes: 1 << 40, l3_bytes: 1 << 40 },
        timings: Cpu::TYPICAL.timings,
        cache_hints: CacheHints::Ignored,
        has_float_flags: false,
        threads: processor.workers as u32,
        tasks_per_thread: 1,
        min_parallel_cycles: processor.call_slots,
        is_simulated: true,
    })
}

/// Compiles the job of `localizer` into a function with this `name`.
pub fn compile(
    mut localizer: Localizer,
    name: &str,
    host_pipeline: &CompilePipeline,
    guidance: &Guidance,
) -> Result<TileBody, Error> {
    let (job, location, lanes) =
        (localizer.job, localizer.model.mapping.location, localizer.model.lanes(localizer.job));
    let (body, indices): (_, Vec<IndexVar>) =
        (localizer.expr(&job.body), job.indices.iter().map(|index| localizer.index(index)).collect());
    let ty = TensorType { element: body.element(), ..localizer.ty(&job.output) };
    let (output, accumulator) = (
        TensorVar::new(&job.output.tensor.name, ty.clone()),
        localizer.options.onto.map(|_| TensorVar::new(&job.output.tensor.name, ty)),
    );
    let mut statement = Statement::new(output.clone(), indices.clone(), body.clone(), location);
    let contraction = localizer
        .model
        .mapping
        .contraction()
        .filter(|contraction| contraction.uses_fixed_units() && localizer.options.is_main);
    let fixed_schedule = contraction.map(|contraction| fixed_unit_schedule(contraction, &localizer, &indices, lanes));
    let has_schedule = fixed_schedule.is_some();
    match (fixed_schedule, localizer.options.onto.zip(accumulator.as_ref())) {
        (Some(loops), _) => {
            statement = Statement { loops, onto: accumulator.clone(), body: body.children()[0].clone(), ..statement }
        }
        (_, Some((reduction, accumulator))) => {
            statement.body =
                Expr::apply(Operator::combining(reduction), [Expr::Read(Access::new(accumulator, &indices)), body])
        }
        _ => {}
    }

    let named_count = |name: &Arc<str>, count: u64| NamedCount { name: name.clone(), count: count as i64 };
    let sparse_inputs = job
        .inputs
        .iter()
        .zip(localizer.grid.max_entries.iter().flatten())
        .filter(|(input, _)| localizer.options.is_main && !input.encoding.is_dense());
    let entries = sparse_inputs.clone().map(|(input, &count)| named_count(&input.tensor.name, count as u64));
    let mut guidance = guidance.clone();
    guidance.disabled.extend([
        Optimisation::CacheTiles,
        Optimisation::Padding,
        Optimisation::DenseTiles,
        Optimisation::Prefetch,
        Optimisation::StreamingStores,
    ]);
    let mut attributes = FunctionAttributes {
        offsets: localizer.index_params.iter().map(|param| param.name.clone()).collect(),
        size_bounds: localizer.index_params.iter().map(|param| named_count(&param.name, param.bound)).collect(),
        entry_estimates: entries.collect(),
        inout_params: accumulator.iter().map(|_| localizer.inputs.len()).collect(),
        ..FunctionAttributes::default()
    };
    guidance.apply_to(&mut attributes);
    let (params, steps) =
        (localizer.inputs.iter().chain(&accumulator).cloned().collect(), vec![Step::Compute(statement)]);
    let program = Program { name: name.into(), params, steps, results: vec![output.clone()], attributes, location };

    let pipeline = CompilePipeline {
        machine: tile_machine(&localizer.model.machine.processor, lanes),
        observer: host_pipeline.observer.clone(),
        ..*host_pipeline
    };
    let planning = if has_schedule { &["drop-empty"][..] } else { &[BEFORE_PLANNING, &["plan"]].concat() };
    let sparse = pipeline.run(program.write(), &[planning, TENSOR_TO_SPARSE].concat())?.functions.swap_remove(0);
    let signature = KernelSignature::of(&sparse);
    let mut function = pipeline.run(sparse, SPARSE_TO_LOOP)?.functions.swap_remove(0);
    let unit = contraction.and_then(|contraction| contraction.unit);
    function.attributes = FunctionAttributes {
        matrix_unit_side: unit.map(|mode| mode.side.into()),
        partial_sum_type: (output.ty.element != job.output.tensor.ty.element).then_some(Scalar::F16),
        ..FunctionAttributes::default()
    };
    let function = pipeline.run(function, &TILE_LOWERING.concat())?.functions.swap_remove(0);

    let used_params: Vec<_> = signature
        .dimensions
        .iter()
        .map(|name| localizer.index_params.iter().find(|param| param.name == *name).expect("no pass adds a dimension"))
        .collect();
    let size = |size: &Dim| match signature.dimensions.iter().position(|name| *size == Dim::Named(name.clone())) {
        Some(position) => AffineForm { terms: vec![(1, position)], offset: 0 },
        None => AffineForm { terms: Vec::new(), offset: fixed_size(size) as i64 },
    };
    let bounds: Vec<u64> = used_params.iter().map(|param| param.bound).collect();
    Ok(TileBody {
        scratch: estimate_scratch_bytes(&function, &bounds, sparse_inputs.map(|(_, &count)| count).fold(0.0, f64::max)),
        arguments: used_params.iter().map(|param| param.argument).collect(),
        shape: accumulator.is_none().then(|| output.ty.shape.iter().map(size).collect()),
        encoding: signature.results[0].ty.encoding.clone(),
        function,
    })
}

/// The schedule of a product that uses the matrix unit or buckets. `indices` are the localized indices of its output.
fn fixed_unit_schedule(
    contraction: &Contraction,
    localizer: &Localizer,
    indices: &[IndexVar],
    lanes: u64,
) -> Vec<Loop> {
    let [rows, columns, depth] =
        [&contraction.rows, &contraction.columns, &contraction.depth].map(|index| localizer.index(index));
    let loop_over = |index: &IndexVar, role| Loop { index: index.clone(), role };
    let outer: Vec<IndexVar> = indices
        .iter()
        .filter(|index| **index != rows && **index != columns)
        .chain(&localizer.bucket)
        .cloned()
        .collect();
    let (mut loops, mut inner) = (Loop::serial(&outer), Loop::serial(&[rows.clone(), columns, depth.clone()]));
    if contraction.unit.is_some() {
        loops.extend(
            [&rows, &depth]
                .into_iter()
                .zip(contraction.sides)
                .map(|(index, side)| loop_over(index, LoopRole::Block { size: side as u32 })),
        );
    } else {
        // The workers divide the rows, and the loop over columns uses vectors.
        loops.insert(0, loop_over(&rows, LoopRole::Thread { tasks: localizer.model.machine.processor.workers as u32 }));
        let vector_lanes = (VECTOR_BYTES / localizer.job.body.element().bytes() as u32).max(1);
        inner[1].role = LoopRole::Visit { lanes: vector_lanes, unroll: (lanes as u32 / vector_lanes).max(1) };
    }
    [loops, inner].concat()
}

/// Estimates the bytes that `function` allocates when its `index` parameters reach their `bounds`. A size that depends
/// on loaded data is taken to be `entries`, or 1 inside a task of a `loop.parallel`.
fn estimate_scratch_bytes(function: &Function, bounds: &[u64], entries: f64) -> f64 {
    let mut known: FxHashMap<Value, i64> =
        function.params().iter().zip(bounds).map(|(&param, &bound)| (param, bound as i64)).collect();
    let mut task_counts: FxHashMap<Value, f64> = FxHashMap::default();
    let mut bytes = 0.0;
    function.walk(function.body, &mut |op| match (op.view(), op.results.first()) {
        (OpView::Parallel(ParallelOp { tasks, body }), _) => function
            .walk(body, &mut |inner| task_counts.extend(inner.results.iter().map(|&result| (result, tasks as f64)))),
        (OpView::Allocate(AllocateOp { sizes, .. }), Some(result)) => {
            let task_count = task_counts.get(result).copied();
            let size = |operand| {
                known.get(operand).map_or(if task_count.is_some() { 1.0 } else { entries }, |&size| size as f64)
            };
            bytes += sizes.iter().map(size).product::<f64>()
                * function.ty(*result).element().bytes() as f64
                * task_count.unwrap_or(1.0);
        }
        (_, Some(&result)) if *function.ty(result) == Type::INDEX => {
            let operands: Option<Vec<i64>> = op.operands.iter().map(|operand| known.get(operand).copied()).collect();
            known.extend(operands.and_then(|operands| evaluate(op, &operands)).map(|value| (result, value)));
        }
        _ => {}
    });
    bytes
}
