//! The ways to see a statement as a task: whole, with a reduction cut too, or with streams.

use sparsec_compiler::Error;
use sparsec_compiler::tensor::{Access, Expr, Factoring, IndexVar, Indexed, Loop, Operator, Statement};
use sparsec_dialects::{Opcode, Scalar};

use super::Context;
use super::contraction::{Contraction, partials};
use super::streams::{self, Draft, Numbering};
use super::task::{Axis, Framer, Span, Staging, Stream, Task, dense_over, fixed};

/// How many of a result's axes tiles may share, since the search grows as a power of that. Any axis may take steps.
const MAX_SHARED_AXES: usize = 3;

/// A slice of the columns of a product on the matrix unit is a multiple of this many bytes.
const SLICE_BYTES: u64 = 8;

pub fn all(statement: &Statement, context: &mut Context) -> Result<Vec<Task>, Error> {
    let mut tasks = Vec::new();
    if context.machine.streams().is_some() {
        let numbering = streams::numbered(statement, &mut context.patterns);
        tasks.extend(numbering.map(|own| Builder::new(&own.statement, Some(&own), context).whole()));
    }
    let builder = Builder::new(statement, None, context);
    let staged = builder.sums().into_iter().map(|sum| builder.staged(sum)).collect::<Result<Vec<_>, _>>()?;
    // The machine's own machinery, and rounding that was asked for, are not options to weigh.
    let is_binding = |task: &Task| {
        task.contraction().is_some_and(Contraction::uses_fixed_units)
            || task.main.output.tensor.ty.element == Scalar::F16
    };
    if staged.iter().any(is_binding) {
        return Ok(staged.into_iter().filter(is_binding).collect());
    }
    Ok(tasks.into_iter().chain([builder.whole()]).chain(staged).collect())
}

struct Builder<'a> {
    context: &'a Context<'a>,
    /// What the tiles compute, once streams have taken their part.
    statement: Statement,
    numbering: Option<&'a Numbering>,
    gathers: Vec<Draft>,
    scatter: Option<(Draft, Option<sparsec_compiler::tensor::TensorVar>)>,
}

impl<'a> Builder<'a> {
    fn new(statement: &Statement, numbering: Option<&'a Numbering>, context: &'a Context<'a>) -> Builder<'a> {
        let mut builder =
            Builder { context, statement: statement.clone(), numbering, gathers: Vec::new(), scatter: None };
        if context.machine.streams().is_some() {
            if let Some((rows, draft, start)) = streams::as_scatter(statement) {
                (builder.statement, builder.scatter) = (rows, Some((draft, start)));
            }
            let columns = numbering.map(|own| &own.tensors[2]);
            builder.statement.body = streams::with_gathers(&builder.statement.body, columns, &mut builder.gathers);
        }
        builder
    }

    /// The outermost reductions that may be held densely, as partial results, without changing the statement's meaning.
    fn sums(&self) -> Vec<&Expr> {
        fn find<'e>(expr: &'e Expr, ignores_absence: bool, found: &mut Vec<&'e Expr>) {
            match expr {
                Expr::Reduce(..) if expr.is_full() || (ignores_absence && !expr.fill().is_infinite()) => {
                    found.push(expr)
                }
                Expr::Apply(operator, operands) if *operator != Operator::Stored => {
                    use Opcode::*;
                    let own = matches!(
                        operator,
                        Operator::Cast(_) | Operator::Everywhere | Operator::Arith(Add | Sub | Neg | Min | Max)
                    );
                    operands.iter().for_each(|operand| find(operand, ignores_absence && own, found));
                }
                _ => {}
            }
        }
        let (Statement { body, indices, result, .. }, mut sums) = (&self.statement, Vec::new());
        find(body, true, &mut sums);
        let is_streamed = |access: &Access| self.gathers.iter().any(|draft| draft.rows == access.tensor);
        sums.retain(|sum| {
            let rest = body.replace(sum, &Expr::literal(sparsec_dialects::Number::ZERO, sum.element()));
            let is_simple =
                !rest.has_reduction() && rest.accesses().iter().all(|access| access.is_dense() && !is_streamed(access));
            is_simple
                && result.ty.encoding.is_dense()
                && indices.len() < sparsec_dialects::MAX_RANK
                && indices.iter().all(|index| sum.uses(index))
        });
        sums
    }

    /// An axis for each of the result's indices, and then for each of these that are `reduced`, the last of which tiles may share.
    fn axes(&self, reduced: &[IndexVar]) -> Vec<Axis> {
        let mut shared = self.statement.indices.clone();
        shared.sort_by_key(|index| {
            (self.numbering.is_none_or(|own| own.rows != *index), std::cmp::Reverse(fixed(&index.size)))
        });
        shared.truncate(MAX_SHARED_AXES);
        shared.extend(reduced.last().filter(|_| self.context.machine.exchange().is_some()).cloned());
        let axis = |index: &IndexVar| Axis {
            index: index.clone(),
            size: fixed(&index.size),
            granule: 1,
            most_parts: if shared.contains(index) { u64::MAX } else { 1 },
            may_step: true,
            leader: None,
        };
        let mut axes: Vec<Axis> = self.statement.indices.iter().chain(reduced).map(axis).collect();
        let leader = |own: &Numbering| axes.iter().position(|axis| axis.index == own.rows);
        axes.extend(self.numbering.map(|own| Axis {
            most_parts: 1,
            may_step: false,
            leader: leader(own),
            ..axis(&own.entries)
        }));
        axes
    }

    fn whole(&self) -> Task {
        let (axes, Statement { result, indices, body, .. }) = (self.axes(&[]), &self.statement);
        let main = Framer { axes: &axes, patterns: &self.context.patterns }.job(
            result.name.to_string(),
            result,
            indices,
            body.clone(),
        );
        self.task(axes, main, None)
    }

    fn staged(&self, sum: &Expr) -> Result<Task, Error> {
        let Statement { result, indices, body, .. } = &self.statement;
        let factoring = Factoring::at(body, sum).expect("it was found as a reduction");
        let mut reduced = Loop::indices(factoring.loops);
        reduced.sort_by_key(|index| fixed(&index.size));
        let (axes, contraction) = (self.axes(&reduced), Contraction::find(sum, indices, self.context)?);
        let (axis, partial) = (
            axes.len() - 1,
            dense_over(&format!("{}_partial", result.name), partials(sum, self.context.machine), indices),
        );
        let (framer, read) =
            (Framer { axes: &axes, patterns: &self.context.patterns }, Expr::Read(Access::new(&partial, indices)));
        let finish = framer.job(format!("{}.reduce", result.name), result, indices, factoring.finish(read));
        let main = framer.job(format!("{}.sum", result.name), &partial, indices, sum.clone());
        Ok(self.task(axes, main, Some(Staging { axis, reduction: factoring.reduction, finish, contraction })))
    }

    fn task(&self, axes: Vec<Axis>, main: super::task::Job, staging: Option<Staging>) -> Task {
        let framer = Framer { axes: &axes, patterns: &self.context.patterns };
        let stream = |Draft { table, rows, offsets, indices }: &Draft| {
            let list = dense_over(&format!("{}_offsets", table.name), Scalar::I32, indices);
            Stream {
                table: table.clone(),
                rows: rows.clone(),
                offsets: framer.job(list.name.to_string(), &list, indices, offsets.clone()),
            }
        };
        let (gathers, scatter) = (
            self.gathers.iter().map(stream).collect(),
            self.scatter.as_ref().map(|(draft, start)| (stream(draft), start.clone())),
        );
        let result = self.scatter.as_ref().map_or(&self.statement.result, |(draft, _)| &draft.table).clone();
        let numbered = self.numbering.map(|own| own.tensors.clone());
        let mut task =
            Task { result, location: self.statement.location, axes, main, staging, gathers, scatter, numbered };
        self.constrain(&mut task);
        task
    }

    /// Keeps chunks to whole blocks and whole vectors, and a product with a sparse factor to PopSparse's limits.
    fn constrain(&self, task: &mut Task) {
        let (machine, contraction) = (self.context.machine, task.contraction().cloned());
        let whole = |axis: &mut Axis, unit: u64| {
            axis.granule = (1..=unit)
                .map(|times| axis.granule.saturating_mul(times))
                .find(|own| own % unit == 0)
                .unwrap_or(u64::MAX)
        };
        for input in &task.main.inputs {
            for (dimension, span) in input.spans.iter().enumerate() {
                span.axis().into_iter().for_each(|axis| whole(&mut task.axes[axis], input.encoding.block(dimension)));
            }
        }
        let narrowest = task
            .main
            .inputs
            .iter()
            .chain([&task.main.output])
            .map(|own| own.tensor.ty.element.bytes() as u64)
            .min()
            .unwrap_or(4)
            .max(2);
        let is_on_the_unit = contraction.as_ref().is_some_and(|own| own.unit.is_some());
        let bytes = machine
            .streams()
            .map_or(if is_on_the_unit { SLICE_BYTES } else { machine.processor.accumulator_bytes }, |streams| {
                streams.granule_bytes
            });
        if let (Some(&Span::Axis(last)), true) = (task.main.output.spans.last(), task.main.output.encoding.is_dense()) {
            whole(&mut task.axes[last], (bytes / narrowest).max(1));
        }
        let (Some(contraction), Some(exchange)) = (contraction, machine.exchange()) else { return };
        for axis in &mut task.axes {
            let side = [&contraction.rows, &contraction.depth]
                .iter()
                .position(|own| **own == axis.index)
                .map(|at| contraction.sides[at]);
            side.into_iter().for_each(|side| whole(axis, side));
            axis.may_step = side.is_none() || contraction.density.is_none();
            if !contraction.left.is_dense() && contraction.density.is_none() && axis.index != contraction.rows {
                axis.most_parts =
                    if axis.index == contraction.depth { exchange.max_bands } else { exchange.max_slices };
            }
        }
    }
}
