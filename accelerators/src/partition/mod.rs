//! The partitioner: turns a kernel and its arguments into a *tile program*, which says what each tile of an accelerator
//! copies in, computes and copies out. A tile has little memory and no cache, so every statement must be cut into
//! pieces that fit, and every transfer must be explicit.
//!
//! Each statement runs on a *tile grid*. For `y[i] = a[i, j] * x[j]` with 1000 rows, on four tiles of an IPU:
//!
//! ```text
//! tile.grid [dimensions = [parallel(4)]] (%i_part: index) {
//!   ...                       // look up the tile's rows: 244, 260, 244 or 252, with about equally many entries
//!   tile.exchange { ... }     // copy those rows of `a`, and all of `x`, into the tile's buffers
//!   tile.compute %i_size, %a_here, %x_here, %y_here [callee = y, shape = [d0]]
//!   tile.exchange { ... }     // copy `%y_here` to those rows of `y`
//! }
//! ```
//!
//! # Terms
//!
//! - An *axis* is an index of the statement that may be cut, such as `i`. It is cut into *parts*, which go to different
//!   tiles. A part may be cut further into *steps*, which one tile runs in turn. A *chunk* is the range of coordinates
//!   that one tile has in one step.
//! - A *window* is the rectangular piece of a tensor that a tile needs for its chunks.
//! - A *job* is one assignment that a tile computes from windows, and a *body* is the function compiled from a job.
//! - A *mapping* is one way to put a statement on tiles: its axes, jobs and windows, but no sizes of chunks. The *tile
//!   grid* adds how many parts and steps each axis has. A *grid plan* is the chosen mapping and grid, with their
//!   bodies.
//! - A reduction is *staged* if a *main* job computes partial results, and a *finish* job makes the result from them.
//!   Only then can the reduction's indices be cut. Tiles that reduce into the same elements are *peers*.
//! - A *stream* is a SparseCore's transfer that gathers or scatters the rows of a table by a list of offsets.
//! - *Buckets* are fixed-size stores for a sparse matrix's entries on an IPU. They let one program serve any pattern.
//!
//! # Stages
//!
//! - `statements` decides which expressions become statements, and so get a grid.
//! - `candidates` lists the possible mappings (`mapping`) of a statement, with help from `streams` and `contraction`.
//! - `search` finds the best `tile_grid` for each mapping, from the `cost_model` and the sparse tensors' `patterns`.
//! - `plan` takes the cheapest. `localize` restates its jobs over the tile's `buffers`, and `body` compiles them with
//!   the same planner and sparsifier as any kernel.
//! - `write_phases` (for an IPU) or `write_pipeline` (for a SparseCore) writes the plan as `tile` operations, through
//!   `host_writer` and `grid_writer`.
//!
//! A Flexagon skips all but the first stage. It has no tiles to cut for, and `flexagon` only matches its one operation.

mod body;
mod buffers;
mod candidates;
mod context;
mod contraction;
mod cost_model;
mod flexagon;
mod grid_writer;
mod host_writer;
mod localize;
mod mapping;
mod patterns;
mod plan;
mod search;
mod shapes;
mod statements;
mod streams;
mod tile_grid;
mod write_phases;
mod write_pipeline;

use rustc_hash::FxHashSet;
use sparsec_compiler::Error;
use sparsec_compiler::driver::passes::{self, BEFORE_PLANNING, SPARSE_TO_LOOP, TENSOR_TO_SPARSE};
use sparsec_compiler::driver::pipeline::CompilePipeline;

use sparsec_compiler::tensor::{Check, Program, Step, TensorVar};
use sparsec_dialects::tile::Space;
use sparsec_dialects::{
    Diagnostic, Function, FunctionAttributes, MachineName, Module, QuotedText, TensorType, TileHostOp, Type, Value,
};

use self::context::PartitionContext;
use self::cost_model::GridCostModel;
use self::flexagon::FlexagonProduct;
use self::host_writer::HostWriter;
use self::plan::GridPlan;
use crate::simulator::MachineDescription;

use sparsec_runtime as runtime;

/// A tile program, with an account of the partitioner's choices.
pub struct Partitioned {
    pub program: Module,
    /// How each statement is cut, in words. Empty for a Flexagon, whose choice [`explain_product`] describes.
    pub explanation: String,
    /// Remarks on the partitioner's choices, for the report of the run.
    pub notes: Vec<String>,
}

/// Makes the tile program for `function`, which must be specialised for exactly the sizes and index widths of
/// `arguments`.
pub fn run(
    function: &Function,
    arguments: &[&runtime::Tensor],
    machine: &MachineDescription,
    pipeline: &CompilePipeline,
) -> Result<Partitioned, Error> {
    let program = read_statements(function, arguments)?;
    let mut host =
        HostWriter::new(&program.name, if machine.exchange().is_some() { Space::Spread } else { Space::Hbm });
    for param in &program.params {
        let ty = TensorType { encoding: param.ty.encoding.without_widths(), ..TensorType::clone(&param.ty) };
        let value = host.builder.param(Type::Tensor(ty.into()));
        host.define(param, value);
    }
    let (mut functions, explanation, notes) = if machine.unit().is_some() {
        let product = FlexagonProduct::find(&program)?;
        let (dataflow, notes) = product.choose_dataflow(arguments, machine)?;
        product.write(&mut host, dataflow);
        (Vec::new(), String::new(), notes)
    } else {
        let context = PartitionContext::new(function, &program, arguments, machine, pipeline)?;
        let (functions, explanation) = write_grids(&program, &function.attributes.inout_params, context, &mut host)?;
        (functions, explanation, Vec::new())
    };

    let results: Vec<Value> = program.results.iter().map(|result| host.tensor(result)).collect();
    let (mut main, settings) = (host.builder.finish(&results), &machine.settings);
    main.attributes = FunctionAttributes {
        machine: Some(MachineName(settings.base.as_str().into())),
        inout_params: function.attributes.inout_params.clone(),
        machine_settings: settings.changes().map(|(key, value)| QuotedText(format!("{key}={value}").into())).collect(),
        ..FunctionAttributes::default()
    };
    main.location = function.location;
    functions.insert(0, passes::simplify(&main));
    Ok(Partitioned { program: Module { functions }, explanation, notes })
}

/// The two matrices that a Flexagon would multiply, in `csr`.
pub fn factors(function: &Function, arguments: &[&runtime::Tensor]) -> Result<[runtime::Tensor<'static>; 2], Error> {
    FlexagonProduct::find(&read_statements(function, arguments)?)?.factors(arguments)
}

/// Describes the dataflow that a Flexagon would use, and the estimated cycles of every dataflow. This is separate from
/// [`run`], so that a run with a fixed dataflow does not pay for the estimates.
pub fn explain_product(
    function: &Function,
    arguments: &[&runtime::Tensor],
    machine: &MachineDescription,
) -> Result<String, Error> {
    FlexagonProduct::find(&read_statements(function, arguments)?)?.explain(arguments, machine)
}

/// Reads `function` as statements, arranged so that each can run on one grid.
fn read_statements(function: &Function, arguments: &[&runtime::Tensor]) -> Result<Program, Error> {
    let largest_operand = arguments.iter().map(|argument| argument.values().len() as f64).fold(0.0, f64::max);
    Ok(statements::arrange(Program::read(function)?, largest_operand))
}

/// Plans and writes a grid for each statement. Returns the functions that the program calls, and the explanation of the
/// grids. `inout_params` lists the positions of the `inout` parameters.
fn write_grids(
    program: &Program,
    inout_params: &[usize],
    mut context: PartitionContext,
    host: &mut HostWriter,
) -> Result<(Vec<Function>, String), Error> {
    let (machine, mut functions, mut explanation) = (context.machine, Vec::new(), String::new());
    for (step_index, step) in program.steps.iter().enumerate() {
        let statement = match step {
            Step::Check(check) => {
                functions.push(write_check(check, host, &context)?);
                continue;
            }
            Step::Compute(statement) => statement,
        };
        host.builder.location = statement.location;
        let resident_bytes = resident_bytes_per_tile(program, step_index, &context)?;
        let mut choose =
            |statement| GridPlan::choose(&candidates::all(statement, &mut context)?, resident_bytes, &context);
        let plan = choose(statement)?;
        let initializer = streams::scatter_initializer(&plan.mapping, program, step_index, inout_params);
        for plan in initializer.as_ref().map(choose).transpose()?.into_iter().chain([plan]) {
            let model = GridCostModel::new(&plan.mapping, machine, &context.patterns);
            (if machine.exchange().is_some() { write_phases::write } else { write_pipeline::write })(
                host, &model, &plan,
            );
            functions.extend(plan.functions());
            explanation += &plan.explain();
        }
    }
    Ok((functions, explanation))
}

/// The bytes of each tile's memory that go to the tensors that are live at this step of the program. This is 0 on a
/// machine that keeps tensors in HBM. Fails if those tensors do not fit the whole machine.
fn resident_bytes_per_tile(program: &Program, step_index: usize, context: &PartitionContext) -> Result<f64, Error> {
    let touched = |steps: &[Step]| -> FxHashSet<TensorVar> {
        let tensors_of = |step: &Step| {
            step.inputs()
                .into_iter()
                .map(|input| input.0)
                .chain(step.as_statement().map(|statement| &statement.result))
                .cloned()
                .collect::<Vec<_>>()
        };
        steps.iter().flat_map(tensors_of).collect()
    };
    let (machine, later) = (context.machine, touched(&program.steps[step_index..]));
    let is_live = |tensor: &&TensorVar| later.contains(tensor) || program.results.contains(tensor);
    let bytes: f64 =
        touched(&program.steps[..=step_index]).iter().filter(is_live).map(|tensor| context.bytes(tensor)).sum();
    let capacity = machine.capacity();
    if bytes > capacity as f64 {
        let location =
            program.steps[step_index].as_statement().map_or(program.location, |statement| statement.location);
        let name = &machine.settings.name;
        return Err(Diagnostic::limit(
            location,
            format!("the tensors in use here take {bytes:.0} bytes, but `{name}` has {capacity} in all"),
        )
        .into());
    }
    Ok(if machine.exchange().is_some() { bytes / machine.tiles as f64 } else { 0.0 })
}

/// Makes the host check a gather's indices before the machine uses them. Returns the function that does the check.
fn write_check(check: &Check, host: &mut HostWriter, context: &PartitionContext) -> Result<Function, Error> {
    let (step, mut params) = (Step::Check(check.clone()), Vec::new());
    step.inputs().into_iter().for_each(|(tensor, _)| params.extend((!params.contains(tensor)).then(|| tensor.clone())));
    let (name, location) = (context.fresh_name(&format!("{}.check", params[0].name)), check.location);
    host.builder.location = location;
    let operands: Vec<Value> = params.iter().map(|tensor| host.tensor(tensor)).collect();
    let (callee, size) = (name.as_str().into(), Some(check.gather.size.clone()));
    host.builder.effect(TileHostOp { tensors: &operands, callee, size });
    let program = Program {
        name,
        params,
        steps: vec![step],
        results: Vec::new(),
        attributes: FunctionAttributes::default(),
        location,
    };
    Ok(context
        .pipeline
        .run(program.write(), &[BEFORE_PLANNING, TENSOR_TO_SPARSE, SPARSE_TO_LOOP, &["licm", "cse"]].concat())?
        .functions
        .swap_remove(0))
}
