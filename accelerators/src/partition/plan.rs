//! Chooses the plan of a statement's grid: the mapping and tile grid with the fewest estimated cycles among those that
//! fit a tile. Then compiles the bodies that the plan needs.
//!
//! The temporaries of a body are known only once it is compiled. If they do not fit beside the buffers, the search runs
//! again with a smaller budget.

use sparsec_compiler::Error;
use sparsec_compiler::tensor::Expr;
use sparsec_dialects::{Diagnostic, Function};

use super::body::{self, TileBody};
use super::context::PartitionContext;
use super::cost_model::{GridCost, GridCostModel};
use super::localize::{BodyOptions, Localizer, PeerResults};
use super::mapping::{StagedReduction, TileJob, TileMapping, WindowSpan};
use super::search;
use super::tile_grid::TileGrid;

/// The most searches for one statement. Each has a smaller budget than the last, to leave room for bodies' temporaries.
const ATTEMPTS: usize = 4;

/// All that is decided for one grid.
pub struct GridPlan {
    pub mapping: TileMapping,
    pub grid: TileGrid,
    pub cost: GridCost,
    /// The body of the main job. `None` if the job is a plain copy.
    pub main: Option<TileBody>,
    /// The body that sets the partial results to the reduction's identity, if the main body accumulates into them.
    pub clear: Option<TileBody>,
    /// The body of the finish job. `None` if there is no such job, or if the partial results can leave as they are.
    pub finish: Option<TileBody>,
    /// The body that computes the offsets of each gather, and then of the scatter. `None` for offsets that need no
    /// computing, because a tensor of indices is used as it is.
    pub offsets: Vec<Option<TileBody>>,
}

impl GridPlan {
    /// Plans a statement, given its candidate `mappings`. `resident_bytes` of each tile's memory already hold tensors.
    /// Fails if no mapping has a grid that fits.
    pub fn choose(
        mappings: &[TileMapping],
        resident_bytes: f64,
        context: &PartitionContext,
    ) -> Result<GridPlan, Error> {
        let machine = context.machine;
        let room = (machine.tile_memory() - machine.code_bytes()) as f64 - resident_bytes;
        let (mut budget, mut attempts) = (room.min(machine.planner_share * machine.tile_memory() as f64), 1..ATTEMPTS);
        loop {
            let (mut fitting, mut misses) = (Vec::new(), Vec::new());
            for mapping in mappings {
                match search::run(&GridCostModel::new(mapping, machine, &context.patterns), budget) {
                    Ok((grid, cost)) => fitting.push((mapping, grid, cost)),
                    Err((grid, cost)) => misses.push((mapping, grid, cost)),
                }
            }
            let Some((mapping, grid, cost)) =
                fitting.into_iter().min_by(|(_, _, left), (_, _, right)| left.cycles.total_cmp(&right.cycles))
            else {
                let (mapping, grid, cost) = misses
                    .into_iter()
                    .min_by(|(_, _, left), (_, _, right)| left.bytes.total_cmp(&right.bytes))
                    .expect("there is a mapping");
                return Err(too_large(
                    &GridCostModel::new(mapping, machine, &context.patterns),
                    &grid,
                    cost.bytes,
                    budget,
                )
                .into());
            };
            let plan = GridPlan::compile(mapping.clone(), grid, cost, context)?;
            let needed = cost.bytes + plan.bodies().map(|body| body.scratch).fold(0.0, f64::max);
            if needed <= room || attempts.next().is_none() {
                return Ok(plan);
            }
            budget = cost.bytes * (room / needed).max(0.25) * 0.9;
        }
    }

    fn compile(
        mapping: TileMapping,
        grid: TileGrid,
        cost: GridCost,
        context: &PartitionContext,
    ) -> Result<GridPlan, Error> {
        let model = GridCostModel::new(&mapping, context.machine, &context.patterns);
        let compile = |job: &TileJob, grid: &TileGrid, options| {
            body::compile(
                Localizer::new(&model, grid, job, options),
                &context.fresh_name(&job.name),
                context.pipeline,
                &context.guidance,
            )
        };
        let (peers, reduction_steps) = (grid.peers(&mapping), grid.reduction_steps(&mapping));
        let is_pipelined = context.machine.streams().is_some();
        let reduction = mapping.staging.as_ref().map(|staging| staging.reduction);
        let onto = reduction.filter(|_| {
            reduction_steps > 1 || mapping.contraction().is_some_and(|contraction| contraction.uses_fixed_units())
        });
        let clear = onto.map(|reduction| {
            let (output, element) = (&mapping.main.output, mapping.main.output.tensor.ty.element);
            let (name, body) = (
                format!("{}.clear", mapping.result.name),
                Expr::literal(reduction.identity(element), element).into_full(),
            );
            let job = TileJob {
                name,
                indices: mapping.main.indices.clone(),
                body,
                output: output.clone(),
                inputs: Vec::new(),
                accesses: Vec::new(),
            };
            compile(&job, &grid, BodyOptions::default())
        });
        let is_plain_copy = mapping.staging.is_none() && mapping.main.copied_input().is_some();
        let main = (!is_plain_copy)
            .then(|| compile(&mapping.main, &grid, BodyOptions { onto, is_main: true, ..BodyOptions::default() }));
        let needs_finish =
            |staging: &&StagedReduction| peers > 1 || is_pipelined || staging.finish.copied_input().is_none();
        let finish = mapping.staging.as_ref().filter(needs_finish).map(|staging| {
            let share = grid.finish_share(&mapping, model.lanes(&staging.finish));
            let peers = (peers > 1).then_some(PeerResults { count: peers, reduction: staging.reduction });
            compile(&staging.finish, &grid.narrowed_to(share), BodyOptions { share, peers, ..BodyOptions::default() })
        });
        let streams = mapping.gathers.iter().chain(mapping.scatter.iter().map(|scatter| &scatter.stream));
        let offsets = streams.map(|stream| {
            stream
                .offsets
                .copied_input()
                .is_none()
                .then(|| compile(&stream.offsets, &grid, BodyOptions::default()))
                .transpose()
        });
        let (clear, main, finish, offsets) =
            (clear.transpose()?, main.transpose()?, finish.transpose()?, offsets.collect::<Result<_, _>>()?);
        Ok(GridPlan { mapping, grid, cost, main, clear, finish, offsets })
    }

    fn bodies(&self) -> impl Iterator<Item = &TileBody> {
        self.offsets.iter().chain([&self.clear, &self.main, &self.finish]).flatten()
    }

    pub fn functions(&self) -> impl Iterator<Item = Function> {
        self.bodies().map(|body| body.function.clone())
    }

    /// Describes the plan, as `sparsec explain` prints it.
    pub fn explain(&self) -> String {
        let (mapping, grid) = (&self.mapping, &self.grid);
        let (name, tiles, steps) = (&mapping.result.name, grid.tiles(), grid.steps());
        let mut text = format!(
            "{name}: tiles {tiles}, steps {steps}, about {:.0} cycles and {:.0} bytes of buffers\n",
            self.cost.cycles, self.cost.bytes
        );
        for (axis_index, (axis, cut)) in mapping.axes.iter().zip(&grid.cuts).enumerate() {
            let remarks = [
                (cut.bounds.is_some(), ", balanced by entries"),
                (mapping.reduction_axis().is_some() && axis_index >= mapping.main.indices.len(), ", reduced"),
                (axis.row_axis.is_some(), ", with their rows"),
            ];
            let remarks: String = remarks.iter().filter(|(applies, _)| *applies).map(|(_, remark)| *remark).collect();
            text += &format!(
                "  {} of {}: parts {}, steps {}, chunks of up to {}{remarks}\n",
                axis.index.name, axis.size, cut.parts, cut.steps, cut.chunk_size
            );
        }
        let unit = mapping
            .contraction()
            .and_then(|contraction| contraction.unit)
            .map(|mode| format!("the matrix unit takes blocks of {}", mode.side));
        let buckets = mapping
            .bucketed_input()
            .map(|matrix| format!("`{}` is dealt into buckets, so its pattern may change; uneven entries overflow them, and can take many times longer", matrix.tensor.name));
        let gathers = mapping.gathers.iter().map(|stream| format!("a stream gathers rows of `{}`", stream.table.name));
        let scatter = mapping.scatter.iter().map(|_| format!("a stream adds rows to `{name}`"));
        unit.into_iter()
            .chain(buckets)
            .chain(gathers)
            .chain(scatter)
            .fold(text, |text, line| format!("{text}  {line}\n"))
    }
}

/// The error for a statement that fits no tile. `grid` came nearest, and needs `bytes`. The help names its largest
/// window.
fn too_large(model: &GridCostModel, grid: &TileGrid, bytes: f64, budget: f64) -> Diagnostic {
    let (mapping, machine) = (model.mapping, &model.machine.settings.name);
    let (name, budget) = (&mapping.result.name, budget.max(0.0));
    let message = format!(
        "`{name}` does not fit the tiles of `{machine}`: its smallest split needs {bytes:.0} bytes of buffers, and {budget:.0} are free"
    );
    let largest = model
        .windows()
        .max_by(|left, right| model.bytes(grid, left).total_cmp(&model.bytes(grid, right)))
        .expect("there is an output");
    let shape: Vec<u64> = largest.spans.iter().map(|&span| grid.extent(span)).collect();
    let uncut = largest
        .spans
        .iter()
        .enumerate()
        .filter_map(|(dimension, span)| if let WindowSpan::Whole(size) = span { Some((size, dimension)) } else { None })
        .max();
    let reason = uncut.map_or(String::new(), |(_, dimension)| {
        format!(", since the way that it is read keeps its dimension {dimension} whole")
    });
    let size = model.bytes(grid, largest);
    Diagnostic::limit(mapping.location, message)
        .help(format!("the largest is a window {shape:?} of `{}`, of {size:.0} bytes{reason}", largest.tensor.name))
}
