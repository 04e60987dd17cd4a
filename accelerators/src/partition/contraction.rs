//! Sums of products that an IPU has fixed machinery for: its matrix unit, and buckets for a pattern that may change.

use sparsec_compiler::Error;
use sparsec_compiler::tensor::{Access, Expr, Fill, IndexVar, Indexed, Loop, Operator};
use sparsec_dialects::{LoopRole, Number, Reduction, Scalar};

use super::Context;
use super::body::VECTOR_BYTES;
use super::localize::Localizer;
use super::task::fixed;
use crate::simulator::{MachineDescription, MatrixMode};

/// `sum[depth](left[rows, depth] * right[depth, columns])`, in which `right` is dense.
#[derive(Clone)]
pub struct Contraction {
    pub left: Access,
    pub rows: IndexVar,
    pub columns: IndexVar,
    pub depth: IndexVar,
    /// Those of a block of `left`.
    pub sides: [u64; 2],
    pub unit: Option<MatrixMode>,
    /// If `left` goes in buckets, the highest share of its blocks that they must hold.
    pub density: Option<f64>,
}

fn read(factor: &Expr) -> Option<&Access> {
    match factor {
        Expr::Read(access) => access.has_distinct_indices().then_some(access),
        Expr::Apply(Operator::Cast(_), operands) if matches!(operands[0], Expr::Read(_)) => read(&operands[0]),
        _ => None,
    }
}

/// The type of the partial results of `sum`.
pub fn partials(sum: &Expr, machine: &MachineDescription) -> Scalar {
    let is_of_halves = || sum.accesses().iter().all(|access| access.tensor.ty.element == Scalar::F16);
    match (sum, machine.exchange()) {
        (Expr::Reduce(Reduction::Sum, ..), Some(exchange)) if sum.element() == Scalar::F32 && is_of_halves() => {
            exchange.partials
        }
        _ => sum.element(),
    }
}

impl Contraction {
    /// `sum` as one, if it is. It runs over `indices`.
    pub fn find(sum: &Expr, indices: &[IndexVar], context: &Context) -> Result<Option<Contraction>, Error> {
        let (Expr::Reduce(Reduction::Sum, loops, term), Some(exchange)) = (sum, context.machine.exchange()) else {
            return Ok(None);
        };
        let (Expr::Apply(Operator::MUL, factors), [depth]) = (&**term, &loops[..]) else { return Ok(None) };
        let (Some(first), Some(second), depth) = (read(&factors[0]), read(&factors[1]), &depth.index) else {
            return Ok(None);
        };
        let (left, right) = if second.is_dense() { (first, second) } else { (second, first) };
        let only_in =
            |own: &Access, other: &Access| indices.iter().rfind(|index| own.uses(index) && !other.uses(index)).cloned();
        let (Some(rows), Some(columns)) = (only_in(left, right), only_in(right, left)) else { return Ok(None) };
        if !(right.is_dense()
            && (left.is_dense() || left.tensor.ty.fill() == Number::ZERO)
            && left.uses(depth)
            && right.uses(depth)
            && matches!(term.fill(), Fill::Full | Fill::ZERO))
        {
            return Ok(None);
        }

        let (element, processor) = (left.tensor.ty.element, &context.machine.processor);
        let partials = partials(sum, context.machine);
        let largest = processor
            .matrix_unit
            .iter()
            .filter(|mode| (mode.element, mode.partials) == (element, partials))
            .map(|mode| mode.side)
            .max();
        let side = |index: &IndexVar| match left.is_dense() {
            true => fixed(&index.size).clamp(1, largest.unwrap_or(1).into()),
            false => left.block(index).filter(|_| left.tensor.ty.encoding.has_windows()).unwrap_or(1).into(),
        };
        let sides = [&rows, depth].map(side);
        let suits =
            sides.iter().all(|&side| side > 1) && right.tensor.ty.element == element && sum.element() == Scalar::F32;
        let unit = processor.matrix_mode(element, partials, sides[0].max(sides[1])).filter(|_| suits);

        let mut density = None;
        if context.changing.contains(&left.tensor)
            && [left.subscripts.len(), right.subscripts.len(), indices.len()] == [2; 3]
        {
            let places = [&rows, depth]
                .iter()
                .zip(sides)
                .map(|(index, side)| fixed(&index.size).div_ceil(side) as f64)
                .product::<f64>();
            let own = context.patterns[&left.tensor].blocks() as f64 / places.max(1.0);
            if exchange.max_density > 0.0 && own > exchange.max_density {
                let (name, most) = (&left.tensor.name, exchange.max_density);
                return Err(Error::Arguments(format!(
                    "`{name}` has a density of {own}, which is more than `max_density`, {most}"
                )));
            }
            density = Some(if exchange.max_density > 0.0 { exchange.max_density } else { own });
        }
        Ok(Some(Contraction { left: left.clone(), rows, columns, depth: depth.clone(), sides, unit, density }))
    }

    pub fn uses_fixed_units(&self) -> bool {
        self.unit.is_some() || self.density.is_some()
    }

    /// The loops of a body over these `indices`. The planner knows nothing of the fixed units.
    pub fn loops(&self, local: &Localizer, indices: &[IndexVar], lanes: u64) -> Vec<Loop> {
        let [rows, columns, depth] = [&self.rows, &self.columns, &self.depth].map(|index| local.index(index));
        let with = |index: &IndexVar, role| Loop { index: index.clone(), role };
        let outer: Vec<IndexVar> =
            indices.iter().filter(|own| **own != rows && **own != columns).chain(&local.bucket).cloned().collect();
        let (mut loops, mut inner) = (Loop::serial(&outer), Loop::serial(&[rows.clone(), columns, depth.clone()]));
        if self.unit.is_some() {
            loops.extend(
                [&rows, &depth]
                    .into_iter()
                    .zip(self.sides)
                    .map(|(index, side)| with(index, LoopRole::Block { size: side as u32 })),
            );
        } else {
            loops.insert(0, with(&rows, LoopRole::Thread { tasks: local.model.machine.processor.workers as u32 }));
            let own = VECTOR_BYTES / local.job.body.element().bytes() as u32;
            inner[1].role = LoopRole::Visit { lanes: own.max(1), unroll: (lanes as u32 / own.max(1)).max(1) };
        }
        [loops, inner].concat()
    }
}
