//! Lists the candidate mappings of a statement, for the search to cost:
//!
//! - The *unstaged* mapping cuts only the result's indices, and each tile computes whole reductions.
//! - A *staged* mapping, one for each suitable reduction, also cuts that reduction's indices.
//! - On a SparseCore, a *numbered* mapping gathers one dense row for each entry of a sparse matrix.
//!
//! On a SparseCore, every mapping leaves its gathers and its scatter to streams where it can.

use sparsec_compiler::Error;
use sparsec_compiler::tensor::{Access, Expr, Factoring, IndexVar, Indexed, Loop, Operator, Statement, TensorVar};
use sparsec_dialects::{Opcode, Scalar};

use super::context::PartitionContext;
use super::contraction::{Contraction, partial_sum_type};
use super::mapping::{
    GridAxis, IndirectStream, JobBuilder, ScatterAdd, StagedReduction, TileJob, TileMapping, WindowSpan,
};
use super::shapes::{dense_over, fixed_size};
use super::streams::{self, NumberedStatement, StreamDraft};

/// How many of a result's axes may be divided among tiles. The search is exponential in this. The other axes can still
/// be cut into steps.
const MAX_PARALLEL_AXES: usize = 3;

/// For a product on the matrix unit, a chunk of the result's columns is a multiple of this many bytes.
const SLICE_BYTES: u64 = 8;

pub fn all(statement: &Statement, context: &mut PartitionContext) -> Result<Vec<TileMapping>, Error> {
    let mut mappings = Vec::new();
    if context.machine.streams().is_some() {
        let numbering = streams::number_entries(statement, &mut context.patterns);
        mappings.extend(
            numbering.map(|numbering| MappingBuilder::new(&numbering.statement, Some(&numbering), context).unstaged()),
        );
    }
    let builder = MappingBuilder::new(statement, None, context);
    let staged =
        builder.stageable_reductions().into_iter().map(|sum| builder.staged(sum)).collect::<Result<Vec<_>, _>>()?;
    // A mapping that uses the fixed units, or the `f16` partial sums that the user asked for, is mandatory.
    let is_mandatory = |mapping: &TileMapping| {
        mapping.contraction().is_some_and(Contraction::uses_fixed_units)
            || mapping.main.output.tensor.ty.element == Scalar::F16
    };
    if staged.iter().any(is_mandatory) {
        return Ok(staged.into_iter().filter(is_mandatory).collect());
    }
    Ok(mappings.into_iter().chain([builder.unstaged()]).chain(staged).collect())
}

struct MappingBuilder<'a> {
    context: &'a PartitionContext<'a>,
    /// The statement that the tiles compute, after its gathers and scatter have been given to streams.
    statement: Statement,
    numbering: Option<&'a NumberedStatement>,
    gathers: Vec<StreamDraft>,
    /// The scatter's stream, and the tensor that its table starts as (`None` for zeros).
    scatter: Option<(StreamDraft, Option<TensorVar>)>,
}

impl<'a> MappingBuilder<'a> {
    fn new(
        statement: &Statement,
        numbering: Option<&'a NumberedStatement>,
        context: &'a PartitionContext<'a>,
    ) -> MappingBuilder<'a> {
        let mut builder =
            MappingBuilder { context, statement: statement.clone(), numbering, gathers: Vec::new(), scatter: None };
        if context.machine.streams().is_some() {
            if let Some((rows, draft, initial)) = streams::as_scatter(statement) {
                (builder.statement, builder.scatter) = (rows, Some((draft, initial)));
            }
            let columns = numbering.map(|numbering| &numbering.matrix.columns);
            builder.statement.body = streams::extract_gathers(&builder.statement.body, columns, &mut builder.gathers);
        }
        builder
    }

    /// The outermost reductions that can be staged. Partial results are dense, so they forget which entries were
    /// absent. A reduction qualifies only if that cannot change the statement's result.
    fn stageable_reductions(&self) -> Vec<&Expr> {
        // `ignores_absence` says that the operators around `expr` treat an absent entry just like a stored fill value.
        fn find<'e>(expr: &'e Expr, ignores_absence: bool, found: &mut Vec<&'e Expr>) {
            match expr {
                Expr::Reduce(..) if expr.is_full() || (ignores_absence && !expr.fill().is_infinite()) => {
                    found.push(expr)
                }
                Expr::Apply(operator, operands) if *operator != Operator::Stored => {
                    use Opcode::*;
                    let operator_ignores_absence = matches!(
                        operator,
                        Operator::Cast(_) | Operator::Everywhere | Operator::Arith(Add | Sub | Neg | Min | Max)
                    );
                    operands
                        .iter()
                        .for_each(|operand| find(operand, ignores_absence && operator_ignores_absence, found));
                }
                _ => {}
            }
        }
        let (Statement { body, indices, result, .. }, mut sums) = (&self.statement, Vec::new());
        find(body, true, &mut sums);
        let is_streamed = |access: &Access| self.gathers.iter().any(|draft| draft.rows == access.tensor);
        sums.retain(|sum| {
            let remainder = body.replace(sum, &Expr::literal(sparsec_dialects::Number::ZERO, sum.element()));
            let is_simple = !remainder.has_reduction()
                && remainder.accesses().iter().all(|access| access.is_dense() && !is_streamed(access));
            is_simple
                && result.ty.encoding.is_dense()
                && indices.len() < sparsec_dialects::MAX_RANK
                && indices.iter().all(|index| sum.uses(index))
        });
        sums
    }

    /// One axis for each of the result's indices, then for each of `reduced`, and then for a matrix's numbered entries.
    /// Of `reduced`, only the last may be divided among tiles, and only on an IPU.
    fn axes(&self, reduced: &[IndexVar]) -> Vec<GridAxis> {
        let mut parallel = self.statement.indices.clone();
        parallel.sort_by_key(|index| {
            (
                self.numbering.is_none_or(|numbering| numbering.rows != *index),
                std::cmp::Reverse(fixed_size(&index.size)),
            )
        });
        parallel.truncate(MAX_PARALLEL_AXES);
        parallel.extend(reduced.last().filter(|_| self.context.machine.exchange().is_some()).cloned());
        let axis = |index: &IndexVar| GridAxis {
            index: index.clone(),
            size: fixed_size(&index.size),
            alignment: 1,
            max_parts: if parallel.contains(index) { u64::MAX } else { 1 },
            may_step: true,
            row_axis: None,
        };
        let mut axes: Vec<GridAxis> = self.statement.indices.iter().chain(reduced).map(axis).collect();
        let row_axis = |numbering: &NumberedStatement| axes.iter().position(|axis| axis.index == numbering.rows);
        axes.extend(self.numbering.map(|numbering| GridAxis {
            max_parts: 1,
            may_step: false,
            row_axis: row_axis(numbering),
            ..axis(&numbering.entries)
        }));
        axes
    }

    fn unstaged(&self) -> TileMapping {
        let (axes, Statement { result, indices, body, .. }) = (self.axes(&[]), &self.statement);
        let main = JobBuilder { axes: &axes, patterns: &self.context.patterns }.job(
            result.name.to_string(),
            result,
            indices,
            body.clone(),
        );
        self.assemble(axes, main, None)
    }

    fn staged(&self, sum: &Expr) -> Result<TileMapping, Error> {
        let Statement { result, indices, body, .. } = &self.statement;
        let factoring = Factoring::at(body, sum).expect("it was found as a reduction");
        let mut reduced = Loop::indices(factoring.loops);
        reduced.sort_by_key(|index| fixed_size(&index.size));
        let (axes, contraction) = (self.axes(&reduced), Contraction::find(sum, indices, self.context)?);
        let (axis, partial) = (
            axes.len() - 1,
            dense_over(&format!("{}_partial", result.name), partial_sum_type(sum, self.context.machine), indices),
        );
        let (job_builder, read) =
            (JobBuilder { axes: &axes, patterns: &self.context.patterns }, Expr::Read(Access::new(&partial, indices)));
        let finish = job_builder.job(format!("{}.reduce", result.name), result, indices, factoring.finish(read));
        let main = job_builder.job(format!("{}.sum", result.name), &partial, indices, sum.clone());
        Ok(self.assemble(
            axes,
            main,
            Some(StagedReduction { axis, reduction: factoring.reduction, finish, contraction }),
        ))
    }

    fn assemble(&self, axes: Vec<GridAxis>, main: TileJob, staging: Option<StagedReduction>) -> TileMapping {
        let job_builder = JobBuilder { axes: &axes, patterns: &self.context.patterns };
        let stream = |StreamDraft { table, rows, offsets, indices }: &StreamDraft| {
            let list = dense_over(&format!("{}_offsets", table.name), Scalar::I32, indices);
            IndirectStream {
                table: table.clone(),
                rows: rows.clone(),
                offsets: job_builder.job(list.name.to_string(), &list, indices, offsets.clone()),
            }
        };
        let (gathers, scatter) = (
            self.gathers.iter().map(stream).collect(),
            self.scatter
                .as_ref()
                .map(|(draft, initial)| ScatterAdd { stream: stream(draft), initial: initial.clone() }),
        );
        let result = self.scatter.as_ref().map_or(&self.statement.result, |(draft, _)| &draft.table).clone();
        let numbered = self.numbering.map(|numbering| numbering.matrix.clone());
        let mut mapping =
            TileMapping { result, location: self.statement.location, axes, main, staging, gathers, scatter, numbered };
        self.constrain(&mut mapping);
        mapping
    }

    /// Aligns chunks to whole blocks and whole vectors. Also gives a product with a sparse factor the limits on its
    /// numbers of parts that Graphcore's PopSparse library has.
    fn constrain(&self, mapping: &mut TileMapping) {
        let (machine, contraction) = (self.context.machine, mapping.contraction().cloned());
        // Raises the axis's alignment to its least common multiple with `unit`.
        let align_to = |axis: &mut GridAxis, unit: u64| {
            axis.alignment = (1..=unit)
                .map(|times| axis.alignment.saturating_mul(times))
                .find(|multiple| multiple % unit == 0)
                .unwrap_or(u64::MAX)
        };
        for input in &mapping.main.inputs {
            for (dimension, span) in input.spans.iter().enumerate() {
                span.axis()
                    .into_iter()
                    .for_each(|axis| align_to(&mut mapping.axes[axis], input.encoding.block(dimension)));
            }
        }
        let narrowest_bytes = mapping
            .main
            .inputs
            .iter()
            .chain([&mapping.main.output])
            .map(|window| window.tensor.ty.element.bytes() as u64)
            .min()
            .unwrap_or(4)
            .max(2);
        let is_on_the_unit = contraction.as_ref().is_some_and(|contraction| contraction.unit.is_some());
        let bytes = machine
            .streams()
            .map_or(if is_on_the_unit { SLICE_BYTES } else { machine.processor.accumulator_bytes }, |streams| {
                streams.granule_bytes
            });
        if let (Some(&WindowSpan::Axis(last)), true) =
            (mapping.main.output.spans.last(), mapping.main.output.encoding.is_dense())
        {
            align_to(&mut mapping.axes[last], (bytes / narrowest_bytes).max(1));
        }
        let (Some(contraction), Some(exchange)) = (contraction, machine.exchange()) else { return };
        for axis in &mut mapping.axes {
            let side = [&contraction.rows, &contraction.depth]
                .iter()
                .position(|index| **index == axis.index)
                .map(|position| contraction.sides[position]);
            side.into_iter().for_each(|side| align_to(axis, side));
            axis.may_step = side.is_none() || contraction.density.is_none();
            if !contraction.left.is_dense() && contraction.density.is_none() && axis.index != contraction.rows {
                axis.max_parts = if axis.index == contraction.depth { exchange.max_bands } else { exchange.max_slices };
            }
        }
    }
}
