//! The partitioner: from a kernel and its arguments to a tile program.
//!
//! After `regroup`, each statement becomes one grid. It is seen as a `task` in a few `variants`, some with `streams` or with a
//! `contraction` for the machine's fixed units. The `search` cuts each task's axes into a `split`, by `estimate`d cycles and
//! by the `patterns` of the sparse tensors, and the cheapest that fits is the `scheme`. Its jobs are restated over `buffers` (`localize`),
//! and go through the same planner and sparsifier as any kernel (`body`).
//! Then the `host` side is written, and the `nest` inside the grid: in
//! `phases` for an exchange, or `pipelined` for streams. A `flexagon` has no tiles to cut for, only one product to match.

mod body;
mod buffers;
mod contraction;
mod estimate;
mod flexagon;
mod host;
mod localize;
mod nest;
mod patterns;
mod phases;
mod pipelined;
mod regroup;
mod scheme;
mod search;
mod split;
mod streams;
mod task;
mod variants;

use std::cell::RefCell;

use rustc_hash::FxHashSet;
use sparsec_compiler::Error;
use sparsec_compiler::driver::passes::{self, TO_BUFFERS, TO_LEVELS, TO_SPARSE};
use sparsec_compiler::driver::pipeline::Pipeline;
use sparsec_compiler::planner::Guidance;
use sparsec_compiler::tensor::{Check, Program, Step, TensorVar};
use sparsec_dialects::tile::Space;
use sparsec_dialects::{
    Diagnostic, Function, FunctionAttributes, MachineName, Module, QuotedText, TensorType, TileHostOp, Type, Value,
};

use self::estimate::Model;
use self::flexagon::Product;
use self::host::Host;
use self::patterns::Patterns;
use self::scheme::Scheme;
use crate::simulator::MachineDescription;

use sparsec_runtime as runtime;

pub struct Context<'a> {
    machine: &'a MachineDescription,
    /// What compiles for the host, and tells its observer of each pass.
    pipeline: &'a Pipeline,
    guidance: Guidance,
    patterns: Patterns,
    /// The parameters whose pattern may differ from one run to the next.
    changing: FxHashSet<TensorVar>,
    names: RefCell<FxHashSet<String>>,
}

impl<'a> Context<'a> {
    fn new(
        function: &Function,
        program: &Program,
        arguments: &[&runtime::Tensor],
        machine: &'a MachineDescription,
        pipeline: &'a Pipeline,
    ) -> Result<Context<'a>, Error> {
        let statics = &function.attributes.static_params;
        let changes =
            |(number, param): &(usize, &TensorVar)| !statics.contains(number) && !param.ty.encoding.is_dense();
        Ok(Context {
            machine,
            pipeline,
            guidance: Guidance::of(function)?,
            patterns: patterns::find(program, arguments, pipeline)?,
            changing: program.params.iter().enumerate().filter(changes).map(|own| own.1.clone()).collect(),
            names: RefCell::new([program.name.clone()].into_iter().collect()),
        })
    }

    /// A name for a function, like the one `wanted`.
    fn fresh_name(&self, wanted: &str) -> String {
        let mut others = (1..).map(|number| format!("{wanted}.{number}"));
        let mut name = wanted.to_string();
        while !self.names.borrow_mut().insert(name.clone()) {
            name = others.next().expect("there is no end of numbers");
        }
        name
    }

    /// The bytes of a tensor that is spread over the tiles.
    fn bytes(&self, tensor: &TensorVar) -> f64 {
        let each = tensor.ty.element.bytes() as f64;
        let sparse = |pattern: &patterns::Pattern| {
            pattern.entries() * each + 4.0 * pattern.blocks() as f64 * tensor.ty.rank() as f64
        };
        self.patterns
            .get(tensor)
            .map_or_else(|| sparsec_compiler::planner::Estimates::default().points(&tensor.ty.shape) * each, sparse)
    }
}

pub struct Partitioned {
    pub program: Module,
    /// How each statement is split, in words. Nothing is split for a Flexagon, which has [`explain_product`].
    pub explanation: String,
    /// What a report of the run should say of those choices.
    pub notes: Vec<String>,
}

/// `function` is specialised for just the sizes and widths of `arguments`.
pub fn run(
    function: &Function,
    arguments: &[&runtime::Tensor],
    machine: &MachineDescription,
    pipeline: &Pipeline,
) -> Result<Partitioned, Error> {
    let program = regrouped(function, arguments)?;
    let mut writer = Host::new(&program.name, if machine.exchange().is_some() { Space::Spread } else { Space::Hbm });
    for param in &program.params {
        let ty = TensorType { encoding: param.ty.encoding.without_widths(), ..TensorType::clone(&param.ty) };
        let value = writer.builder.param(Type::Tensor(ty.into()));
        writer.define(param, value);
    }
    let ((mut functions, explanation), notes) = if machine.unit().is_some() {
        let product = Product::find(&program)?;
        let (dataflow, notes) = product.choose(arguments, machine)?;
        product.write(&mut writer, dataflow);
        (Default::default(), notes)
    } else {
        (
            write_grids(
                &program,
                &function.attributes.inout_params,
                Context::new(function, &program, arguments, machine, pipeline)?,
                &mut writer,
            )?,
            Vec::new(),
        )
    };

    let results: Vec<Value> = program.results.iter().map(|result| writer.tensor(result)).collect();
    let (mut main, settings) = (writer.builder.finish(&results), &machine.settings);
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

/// The two matrices that a Flexagon would multiply, by rows.
pub fn factors(function: &Function, arguments: &[&runtime::Tensor]) -> Result<[runtime::Tensor<'static>; 2], Error> {
    Product::find(&regrouped(function, arguments)?)?.factors(arguments)
}

/// The dataflow that a Flexagon would take, and the estimate of each. A run with a fixed dataflow is spared those.
pub fn explain_product(
    function: &Function,
    arguments: &[&runtime::Tensor],
    machine: &MachineDescription,
) -> Result<String, Error> {
    Product::find(&regrouped(function, arguments)?)?.explain(arguments, machine)
}

fn regrouped(function: &Function, arguments: &[&runtime::Tensor]) -> Result<Program, Error> {
    let volume = arguments.iter().map(|argument| argument.values().len() as f64).fold(0.0, f64::max);
    Ok(regroup::run(Program::read(function)?, volume))
}

/// Returns the functions that the grids call, and how each is split. `updated` numbers the `inout` parameters.
fn write_grids(
    program: &Program,
    updated: &[usize],
    mut context: Context,
    writer: &mut Host,
) -> Result<(Vec<Function>, String), Error> {
    let (machine, mut functions, mut explanation) = (context.machine, Vec::new(), String::new());
    for (number, step) in program.steps.iter().enumerate() {
        let statement = match step {
            Step::Check(check) => {
                functions.push(write_check(check, writer, &context)?);
                continue;
            }
            Step::Compute(statement) => statement,
        };
        writer.builder.location = statement.location;
        let taken = held_bytes(program, number, &context)?;
        let mut choose = |statement| Scheme::choose(&variants::all(statement, &mut context)?, taken, &context);
        let scheme = choose(statement)?;
        let fill = streams::initial_fill(&scheme.task, program, number, updated);
        for scheme in fill.as_ref().map(choose).transpose()?.into_iter().chain([scheme]) {
            let model = Model::new(&scheme.task, machine, &context.patterns);
            (if machine.exchange().is_some() { phases::write } else { pipelined::write })(writer, &model, &scheme);
            functions.extend(scheme.functions());
            explanation += &scheme.explain();
        }
    }
    Ok((functions, explanation))
}

/// What each tile holds of the tensors that are in use at the step with this `number`. Fails if the machine is too small.
fn held_bytes(program: &Program, number: usize, context: &Context) -> Result<f64, Error> {
    let touched = |steps: &[Step]| -> FxHashSet<TensorVar> {
        let own = |step: &Step| {
            step.inputs()
                .into_iter()
                .map(|input| input.0)
                .chain(step.as_statement().map(|own| &own.result))
                .cloned()
                .collect::<Vec<_>>()
        };
        steps.iter().flat_map(own).collect()
    };
    let (machine, later) = (context.machine, touched(&program.steps[number..]));
    let is_live = |tensor: &&TensorVar| later.contains(tensor) || program.results.contains(tensor);
    let bytes: f64 =
        touched(&program.steps[..=number]).iter().filter(is_live).map(|tensor| context.bytes(tensor)).sum();
    let size = machine.capacity();
    if bytes > size as f64 {
        let location = program.steps[number].as_statement().map_or(program.location, |statement| statement.location);
        let name = &machine.settings.name;
        return Err(Diagnostic::new(
            location,
            format!("the tensors in use here take {bytes:.0} bytes, but `{name}` has {size} in all"),
        )
        .into());
    }
    Ok(if machine.exchange().is_some() { bytes / machine.tiles as f64 } else { 0.0 })
}

/// Has the host check gather indices, as it would before it handed them to the machine. Returns the function for that.
fn write_check(check: &Check, writer: &mut Host, context: &Context) -> Result<Function, Error> {
    let (step, mut params) = (Step::Check(check.clone()), Vec::new());
    step.inputs().into_iter().for_each(|(tensor, _)| params.extend((!params.contains(tensor)).then(|| tensor.clone())));
    let (name, location) = (context.fresh_name(&format!("{}.check", params[0].name)), check.location);
    writer.builder.location = location;
    let operands: Vec<Value> = params.iter().map(|tensor| writer.tensor(tensor)).collect();
    let (callee, size) = (name.as_str().into(), Some(check.gather.size.clone()));
    writer.builder.effect(TileHostOp { tensors: &operands, callee, size });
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
        .run(program.write(), &[TO_LEVELS, TO_SPARSE, TO_BUFFERS, &["licm", "cse"]].concat())?
        .functions
        .swap_remove(0))
}
