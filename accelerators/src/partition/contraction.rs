//! Recognises the matrix products for which an IPU has *fixed units*: special hardware or library routines that the
//! planner does not model. There are two: the matrix unit, which multiplies small dense blocks, and buckets, which hold
//! a sparse matrix whose pattern may change between runs.

use sparsec_compiler::Error;
use sparsec_compiler::tensor::{Access, Expr, Fill, IndexVar, Indexed, Operator};
use sparsec_dialects::{Number, Reduction, Scalar};

use super::context::PartitionContext;
use super::shapes::fixed_size;
use crate::simulator::{MachineDescription, MatrixMode};

/// The product `sum[depth](left[rows, depth] * right[depth, columns])`, in which `right` is dense.
#[derive(Clone)]
pub struct Contraction {
    pub left: Access,
    pub rows: IndexVar,
    pub columns: IndexVar,
    pub depth: IndexVar,
    /// The size of a block of `left`, along `rows` and along `depth`.
    pub sides: [u64; 2],
    /// The mode in which the matrix unit multiplies the blocks, or `None` if it cannot.
    pub unit: Option<MatrixMode>,
    /// If `left` is stored in buckets, the highest density that they must hold, as a fraction of all possible blocks.
    pub density: Option<f64>,
}

/// The access that `factor` reads, possibly through a cast. `None` unless its subscripts are distinct indices.
fn plain_access(factor: &Expr) -> Option<&Access> {
    match factor {
        Expr::Read(access) => access.has_distinct_indices().then_some(access),
        Expr::Apply(Operator::Cast(_), operands) if matches!(operands[0], Expr::Read(_)) => plain_access(&operands[0]),
        _ => None,
    }
}

/// The element type of the partial results of `sum`. An IPU can be set to keep sums of `f16` operands in `f16`.
pub fn partial_sum_type(sum: &Expr, machine: &MachineDescription) -> Scalar {
    let is_of_halves = || sum.accesses().iter().all(|access| access.tensor.ty.element == Scalar::F16);
    match (sum, machine.exchange()) {
        (Expr::Reduce(Reduction::Sum, ..), Some(exchange)) if sum.element() == Scalar::F32 && is_of_halves() => {
            exchange.partials
        }
        _ => sum.element(),
    }
}

impl Contraction {
    /// Matches `sum`, whose result has these `indices`, as a product. Returns `None` if it is not one, or if the
    /// machine is not an IPU. Fails if the matrix is denser than the machine's `max_density`.
    pub fn find(sum: &Expr, indices: &[IndexVar], context: &PartitionContext) -> Result<Option<Contraction>, Error> {
        let (Expr::Reduce(Reduction::Sum, loops, term), Some(exchange)) = (sum, context.machine.exchange()) else {
            return Ok(None);
        };
        let (Expr::Apply(Operator::MUL, factors), [depth]) = (&**term, &loops[..]) else { return Ok(None) };
        let (Some(first), Some(second), depth) = (plain_access(&factors[0]), plain_access(&factors[1]), &depth.index)
        else {
            return Ok(None);
        };
        let (left, right) = if second.is_dense() { (first, second) } else { (second, first) };
        let only_in = |access: &Access, other: &Access| {
            indices.iter().rfind(|index| access.uses(index) && !other.uses(index)).cloned()
        };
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
        let partials = partial_sum_type(sum, context.machine);
        let largest = processor
            .matrix_unit
            .iter()
            .filter(|mode| (mode.element, mode.partials) == (element, partials))
            .map(|mode| mode.side)
            .max();
        let side = |index: &IndexVar| match left.is_dense() {
            true => fixed_size(&index.size).clamp(1, largest.unwrap_or(1).into()),
            false => left.block_size(index).filter(|_| left.tensor.ty.encoding.has_windows()).unwrap_or(1).into(),
        };
        let sides = [&rows, depth].map(side);
        let suits_unit =
            sides.iter().all(|&side| side > 1) && right.tensor.ty.element == element && sum.element() == Scalar::F32;
        let unit = processor.matrix_mode(element, partials, sides[0].max(sides[1])).filter(|_| suits_unit);

        let mut density = None;
        if context.dynamic_params.contains(&left.tensor)
            && [left.subscripts.len(), right.subscripts.len(), indices.len()] == [2; 3]
        {
            let possible_blocks = [&rows, depth]
                .iter()
                .zip(sides)
                .map(|(index, side)| fixed_size(&index.size).div_ceil(side) as f64)
                .product::<f64>();
            let actual_density = context.patterns[&left.tensor].blocks() as f64 / possible_blocks.max(1.0);
            if exchange.max_density > 0.0 && actual_density > exchange.max_density {
                let (name, limit) = (&left.tensor.name, exchange.max_density);
                return Err(Error::arguments(format!(
                    "`{name}` has a density of {actual_density}, which is more than `max_density`, {limit}"
                )));
            }
            density = Some(if exchange.max_density > 0.0 { exchange.max_density } else { actual_density });
        }
        Ok(Some(Contraction { left: left.clone(), rows, columns, depth: depth.clone(), sides, unit, density }))
    }

    pub fn uses_fixed_units(&self) -> bool {
        self.unit.is_some() || self.density.is_some()
    }
}
