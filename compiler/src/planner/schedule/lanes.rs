//! Says whether a loop can be vectorised, and with how many lanes.
//!
//! Over a dense range, the lanes are consecutive coordinates. An operand should then store the loop's index in its last
//! level, and a dense one that does not is transposed (`operand_formats.rs`). Over a sparse level, or the intersection
//! of two, the lanes are consecutive entries, and dense operands are gathered.

use sparsec_dialects::{Dim, IndexWidth, MathFunction, NumberKind, Opcode, Scalar};

use super::loops::{has_unit_stride, is_contiguous_along, is_in_storage_order};
use crate::planner::{Optimisation, Planner};
use crate::target::Machine;
use crate::tensor::estimates::Estimates;
use crate::tensor::{Access, Constraint, Expr, IndexVar, Indexed, Loop, Operator};

/// How a loop divides into vectors.
pub struct VectorShape {
    pub lanes: u32,
    /// How many vectors cover the loop, or one stored block if an operand stores the loop's index in blocks. It is 1
    /// for a loop over entries, whose length varies.
    pub vectors: u32,
}

/// One access in `body` for each distinct pattern whose entries a loop over `index` visits.
pub fn entry_patterns<'e>(body: &'e Expr, index: &IndexVar) -> Vec<&'e Access> {
    let mut patterns: Vec<&Access> = Vec::new();
    for access in body.accesses().into_iter().filter(|access| access.has_entries_along(index)) {
        if !patterns.iter().any(|known| known.shares_pattern_with(access)) {
            patterns.push(access);
        }
    }
    patterns
}

/// Whether `access` is dense, and its rows run along `index` and are no whole number of vectors of these `lanes`. Most
/// rows then start in the middle of a cache line.
pub fn has_ragged_rows(access: &Access, index: &IndexVar, lanes: u32, estimates: &Estimates) -> bool {
    let ty = &access.tensor.ty;
    let row = || estimates.size(&ty.level_size(ty.encoding.depth() - 1));
    access.is_dense() && ty.rank() > 1 && is_contiguous_along(access, index) && row() % f64::from(lanes) != 0.0
}

impl Planner<'_> {
    /// The vectors for the innermost loop of `path` around `body`, or `None` if that loop cannot be vectorised.
    /// `pattern_source` is the access whose entries the loops visit, even where `body` is absent.
    pub fn vector_shape(&self, body: &Expr, path: &[IndexVar], pattern_source: Option<&Access>) -> Option<VectorShape> {
        let index = path.last().filter(|_| self.guidance.allows(Optimisation::Vectors))?;
        // A constraint can become part of the loop's bounds only if the loops have bound every index in it.
        let mut in_loop_bounds = body.required_constraints();
        in_loop_bounds.retain(|constraint| constraint.form.is_bound(path));
        let (unit, patterns) = (self.machine.vectors(), entry_patterns(body, index));
        let is_determined =
            in_loop_bounds.iter().any(|constraint| constraint.determines(index, &path[..path.len() - 1]));
        // The edges of a dense loop, where other subscripts are out of range, are split off.
        if patterns.is_empty() && self.machine.is_a_real_cpu() {
            let constraints = body.accesses().into_iter().flat_map(Access::constraints);
            in_loop_bounds.extend(constraints.filter(|it| it.form.weight(index).is_some() && it.form.is_bound(path)));
        }
        let is_visited = |access: &&Access| {
            body.lies_within(access) || pattern_source.is_some_and(|source| source.shares_pattern_with(access))
        };
        let lane_loop = LaneLoop { machine: self.machine, index, is_sparse: !patterns.is_empty(), in_loop_bounds };
        if is_determined
            || !(patterns.is_empty() || self.can_visit_in_vectors(&patterns) && patterns.iter().all(is_visited))
            || !lane_loop.can_vectorize(body, path)
        {
            return None;
        }
        let mut elements = body.distinct(|node| node.uses(index).then(|| node.element()));
        elements.push(body.element());
        for element in &mut elements {
            *element = match *element {
                Scalar::Index => Scalar::I64,
                other if unit.has_complex_vectors => other.part(),
                other => other,
            };
        }
        // Finding entries costs the same for any number of lanes, so there only the loaded values limit the lanes.
        let sized = match lane_loop.is_sparse && unit.splits_wide_vectors {
            true => {
                body.distinct(|node| matches!(node, Expr::Read(_) if node.uses(index)).then(|| node.element().part()))
            }
            false => elements.clone(),
        };
        let bytes = sized.iter().map(|element| element.bytes() as u32).fold(4, u32::max);
        let block = body.accesses().iter().filter_map(|access| access.block_size(index)).min();
        let extent = block.map_or_else(|| index.size.clone(), |block| Dim::Fixed(block.into()));
        let (size, widest) = (self.estimates.size(&extent), unit.widest_bytes / bytes);
        // A short loop takes a vector that it can fill, since a partial one needs masks.
        let narrowest = (unit.narrowest_bytes / bytes).min(widest);
        let lanes = (size.min(widest.into()) as u32).next_power_of_two().clamp(narrowest, widest);
        let fits = elements.iter().all(|&element: &Scalar| unit.has_vector(element, lanes));
        let vectors = if lane_loop.is_sparse { 1 } else { (size / f64::from(lanes)).ceil() as u32 };
        (size > 1.0 && fits).then_some(VectorShape { lanes, vectors })
    }

    /// Whether vectors can go through the entries that all of `patterns` have.
    pub fn can_visit_in_vectors(&self, patterns: &[&Access]) -> bool {
        let is_narrow = |access: &&Access| access.tensor.ty.encoding.coordinate_width <= Some(IndexWidth::U32);
        self.machine.is_a_real_cpu()
            && match patterns.len() {
                1 => true,
                2 => self.machine.vectors().has_lane_masks && patterns.iter().all(is_narrow),
                _ => false,
            }
    }
}

/// A loop that is considered for vectors.
struct LaneLoop<'a> {
    machine: &'a Machine,
    index: &'a IndexVar,
    /// Whether it goes over stored entries.
    is_sparse: bool,
    /// The constraints that its bounds enforce, which need no test in each lane.
    in_loop_bounds: Vec<Constraint>,
}

impl LaneLoop<'_> {
    /// Whether `expr`, inside loops over `path`, can be computed for several iterations at once.
    fn can_vectorize(&self, expr: &Expr, path: &[IndexVar]) -> bool {
        let unit = self.machine.vectors();
        let function = match expr {
            _ if !expr.uses(self.index) => return true,
            Expr::Read(access) => return self.can_load(access, path),
            Expr::Reduce(_, loops, body) => {
                // A test could bound the inner loops, which all lanes must run alike.
                let is_tested = body.any(&mut |node| matches!(node, Expr::Within(_)) && node.uses(self.index));
                return !is_tested && self.can_vectorize(body, &[path, &Loop::indices(loops)].concat());
            }
            // A test of a sparse operand's value is lowered to a select. Any other test is a branch, which needs masks.
            Expr::Apply(Operator::Without(_), operands) if is_sparse_read(&operands[0]) => None,
            Expr::Coordinate(_) | Expr::Within(_) | Expr::Apply(Operator::Without(_), _) if !unit.has_lane_masks => {
                return false;
            }
            _ if expr.as_small_power().is_some() => None,
            Expr::Apply(Operator::Arith(Opcode::Pow), _) if !expr.element().is_float() => return false,
            Expr::Apply(Operator::Arith(Opcode::Pow), _) => Some(MathFunction::Pow),
            Expr::Apply(Operator::Call(function), _) => Some(*function),
            Expr::Apply(
                Operator::Arith(Opcode::Abs | Opcode::Sqrt | Opcode::Exp | Opcode::Log | Opcode::Tanh),
                operands,
            ) if operands[0].element().kind() == NumberKind::Complex => {
                return false;
            }
            _ => None,
        };
        let has_vector_form = |function: MathFunction| {
            use MathFunction::{And, Or, Xor};
            let is_plain_arithmetic = function.has_an_f32_form() && function != MathFunction::Erf;
            self.machine.is_a_real_cpu()
                && self.machine.expands(function, expr.element())
                && match function.scalar() {
                    Scalar::I64 => matches!(function, And | Or | Xor),
                    _ => is_plain_arithmetic || unit.has_lane_masks,
                }
        };
        function.is_none_or(has_vector_form) && expr.children().iter().all(|child| self.can_vectorize(child, path))
    }

    fn can_load(&self, access: &Access, path: &[IndexVar]) -> bool {
        let (index, ty) = (self.index, &access.tensor.ty);
        let mut uses = access.subscripts.iter().filter(|subscript| subscript.uses(index));
        let is_plain = uses.next().is_some_and(|subscript| has_unit_stride(subscript, index)) && uses.next().is_none();
        let is_in_range = access
            .constraints()
            .all(|constraint| !constraint.form.uses(index) || self.in_loop_bounds.contains(&constraint));
        let can_gather = self.machine.vectors().has_lane_masks
            && matches!(ty.element.bytes(), 4 | 8)
            && ty.element.kind() != NumberKind::Complex
            && ty.encoding.is_plain();
        let has_layout = match access.levels().collect::<Vec<_>>().iter().rposition(|(level, _)| !level.is_full()) {
            None => (is_plain && !self.is_sparse) || can_gather,
            _ if !is_in_storage_order(access, path) => false,
            Some(last_sparse) if self.is_sparse => {
                let is_the_last = last_sparse + 1 == ty.encoding.depth();
                let stores_the_index =
                    access.levels().nth(last_sparse).is_some_and(|(_, subscript)| subscript.is(index));
                is_plain && stores_the_index && !ty.encoding.has_runs(last_sparse) && (is_the_last || can_gather)
            }
            Some(_) => is_contiguous_along(access, index),
        };
        is_in_range && has_layout
    }
}

fn is_sparse_read(expr: &Expr) -> bool {
    matches!(expr, Expr::Read(access) if !access.is_dense())
}
