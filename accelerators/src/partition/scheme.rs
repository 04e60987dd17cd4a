//! The choice among a statement's tasks and their splits, and the compute bodies of the one chosen.

use sparsec_compiler::Error;
use sparsec_compiler::tensor::Expr;
use sparsec_dialects::{Diagnostic, Function};

use super::body::Body;
use super::estimate::{Cost, Model};
use super::localize::{Localizer, Manner};
use super::split::Split;
use super::task::{Job, Span, Task};
use super::{Context, search};

/// How often the buffers are made smaller, to leave room for what the bodies turn out to allocate.
const ATTEMPTS: usize = 4;

pub struct Scheme {
    pub task: Task,
    pub split: Split,
    pub cost: Cost,
    pub main: Option<Body>,
    /// Starts the partial results, where the main body adds to them.
    pub clear: Option<Body>,
    pub finish: Option<Body>,
    /// For each gather and then the scatter, unless its offsets are used as they come.
    pub offsets: Vec<Option<Body>>,
}

impl Scheme {
    /// `taken` is what tensors that are spread over the tiles take of each.
    pub fn choose(tasks: &[Task], taken: f64, context: &Context) -> Result<Scheme, Error> {
        let machine = context.machine;
        let room = (machine.tile_memory() - machine.code_bytes()) as f64 - taken;
        let (mut budget, mut attempts) = (room.min(machine.planner_share * machine.tile_memory() as f64), 1..ATTEMPTS);
        loop {
            let (mut fitting, mut misses) = (Vec::new(), Vec::new());
            for task in tasks {
                match search::run(&Model::new(task, machine, &context.patterns), budget) {
                    Ok((split, cost)) => fitting.push((task, split, cost)),
                    Err((split, cost)) => misses.push((task, split, cost)),
                }
            }
            let Some((task, split, cost)) =
                fitting.into_iter().min_by(|left, right| left.2.cycles.total_cmp(&right.2.cycles))
            else {
                let (task, split, cost) = misses
                    .into_iter()
                    .min_by(|left, right| left.2.bytes.total_cmp(&right.2.bytes))
                    .expect("there is a task");
                return Err(too_large(&Model::new(task, machine, &context.patterns), &split, cost.bytes, budget).into());
            };
            let scheme = Scheme::compile(task.clone(), split, cost, context)?;
            let needed = cost.bytes + scheme.bodies().map(|body| body.scratch).fold(0.0, f64::max);
            if needed <= room || attempts.next().is_none() {
                return Ok(scheme);
            }
            budget = cost.bytes * (room / needed).max(0.25) * 0.9;
        }
    }

    fn compile(task: Task, split: Split, cost: Cost, context: &Context) -> Result<Scheme, Error> {
        let model = Model::new(&task, context.machine, &context.patterns);
        let compile = |job: &Job, split: &Split, manner| {
            Localizer::new(&model, split, job, manner).compile(
                &context.fresh_name(&job.name),
                context.pipeline,
                &context.guidance,
            )
        };
        let ((peers, repeats), is_pipelined) = (split.reducers(&task), context.machine.streams().is_some());
        let reduction = task.staging.as_ref().map(|staging| staging.reduction);
        let onto = reduction.filter(|_| repeats > 1 || task.contraction().is_some_and(|own| own.uses_fixed_units()));
        let clear = onto.map(|reduction| {
            let (output, element) = (&task.main.output, task.main.output.tensor.ty.element);
            let (name, body) = (
                format!("{}.clear", task.result.name),
                Expr::literal(reduction.identity(element), element).made_full(),
            );
            let job = Job {
                name,
                indices: task.main.indices.clone(),
                body,
                output: output.clone(),
                inputs: Vec::new(),
                accesses: Vec::new(),
            };
            compile(&job, &split, Manner::default())
        });
        let is_direct = task.staging.is_none() && task.main.copied().is_some();
        let main =
            (!is_direct).then(|| compile(&task.main, &split, Manner { onto, is_main: true, ..Manner::default() }));
        let finish =
            task.staging.as_ref().filter(|own| peers > 1 || is_pipelined || own.finish.copied().is_none()).map(|own| {
                let slice = split.slice(&task, model.lanes(&own.finish));
                compile(
                    &own.finish,
                    &split.sliced(slice),
                    Manner {
                        slice,
                        peers: reduction.filter(|_| peers > 1).map(|own| (peers, own)),
                        ..Manner::default()
                    },
                )
            });
        let streams = task.gathers.iter().chain(task.scatter.iter().map(|own| &own.0));
        let offsets = streams.map(|own| {
            own.offsets.copied().is_none().then(|| compile(&own.offsets, &split, Manner::default())).transpose()
        });
        let (clear, main, finish, offsets) =
            (clear.transpose()?, main.transpose()?, finish.transpose()?, offsets.collect::<Result<_, _>>()?);
        Ok(Scheme { task, split, cost, main, clear, finish, offsets })
    }

    fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.offsets.iter().chain([&self.clear, &self.main, &self.finish]).flatten()
    }

    pub fn functions(&self) -> impl Iterator<Item = Function> {
        self.bodies().map(|body| body.function.clone())
    }

    /// The split in words.
    pub fn explain(&self) -> String {
        let (task, split) = (&self.task, &self.split);
        let (name, tiles, steps) = (&task.result.name, split.tiles(), split.steps());
        let mut text = format!(
            "{name}: tiles {tiles}, steps {steps}, about {:.0} cycles and {:.0} bytes of buffers\n",
            self.cost.cycles, self.cost.bytes
        );
        for (number, (axis, cut)) in task.axes.iter().zip(&split.cuts).enumerate() {
            let remarks = [
                (cut.bounds.is_some(), ", balanced by entries"),
                (task.reduced().is_some() && number >= task.main.indices.len(), ", reduced"),
                (axis.leader.is_some(), ", with their rows"),
            ];
            let remarks: String = remarks.iter().filter(|own| own.0).map(|own| own.1).collect();
            text += &format!(
                "  {} of {}: parts {}, steps {}, chunks of up to {}{remarks}\n",
                axis.index.name, axis.size, cut.parts, cut.steps, cut.chunk
            );
        }
        let unit = task
            .contraction()
            .and_then(|own| own.unit)
            .map(|mode| format!("the matrix unit takes blocks of {}", mode.side));
        let buckets = task
            .bucketed()
            .map(|matrix| format!("`{}` is dealt into buckets, so its pattern may change; uneven entries overflow them, and can take many times longer", matrix.tensor.name));
        let gathers = task.gathers.iter().map(|stream| format!("a stream gathers rows of `{}`", stream.table.name));
        let scatter = task.scatter.iter().map(|_| format!("a stream adds rows to `{name}`"));
        unit.into_iter()
            .chain(buckets)
            .chain(gathers)
            .chain(scatter)
            .fold(text, |text, line| format!("{text}  {line}\n"))
    }
}

fn too_large(model: &Model, split: &Split, bytes: f64, budget: f64) -> Diagnostic {
    let (task, machine) = (model.task, &model.machine.settings.name);
    let (name, budget) = (&task.result.name, budget.max(0.0));
    let message = format!(
        "`{name}` does not fit the tiles of `{machine}`: its smallest split needs {bytes:.0} bytes of buffers, and {budget:.0} are free"
    );
    let largest = model
        .windows()
        .max_by(|left, right| model.bytes(split, left).total_cmp(&model.bytes(split, right)))
        .expect("there is an output");
    let shape: Vec<u64> = largest.spans.iter().map(|&span| split.extent(span)).collect();
    let uncut = largest
        .spans
        .iter()
        .enumerate()
        .filter_map(|(at, span)| if let Span::Whole(size) = span { Some((size, at)) } else { None })
        .max();
    let reason = uncut.map_or(String::new(), |(_, dimension)| {
        format!(", since the way that it is read keeps its dimension {dimension} whole")
    });
    let size = model.bytes(split, largest);
    Diagnostic::new(task.location, message)
        .help(format!("the largest is a window {shape:?} of `{}`, of {size:.0} bytes{reason}", largest.tensor.name))
}
