//! Decides whether each `let` is inlined or stored, and in what format a temporary is stored.
//!
//! ```text
//! let t[i, j] = sum[k](a[i, k] * b[k, j])
//! y[i, j] = s[i, j] * t[i, j]                   y[i, j] = s[i, j] * sum[k](a[i, k] * b[k, j])
//! ```
//!
//! A `let` with a single use is inlined without a look at the cost, since `extract_reductions.rs` can split a reduction
//! off again. The decision is recorded as a [`Replacement`], which is applied to each later statement before that is
//! planned. `tensor/transforms/inline.rs` says when inlining is legal, and does the substitution.
//!
//! A temporary keeps the pattern of its expression in any format, because an absent entry differs from a zero: absent
//! times infinity is absent. So a temporary that is stored densely though it may have absent entries gets a *mask*, if
//! a reader needs one. The mask is a dense `bool` tensor that is false where the temporary is absent, over only the
//! indices that its presence depends on.

use sparsec_dialects::{Encoding, Level, LevelKind, MAX_RANK, Number, Part, Scalar, Span, TensorType};

use super::narrow_factors::narrow_operand;
use crate::planner::{Optimisation, Planner};
use crate::tensor::presence_needs::operands_needing_presence;
use crate::tensor::transforms::inline::{self, LetDefinition};
use crate::tensor::{Access, Expr, Fill, IndexVar, Indexed, Operator, Statement, Step, TensorVar};

/// A row with this many entries keeps vectors along it full.
const LONG_ROW: f64 = 64.0;

/// What later statements read in place of a tensor that the program names.
#[derive(Clone)]
pub enum Replacement {
    /// The definition of an inlined `let`, and where that is in the source.
    Inlined(LetDefinition, Span),
    Stored(StoredTemporary),
}

/// The tensor that the plan stores in place of one that the program names. Its format and the order of its dimensions
/// may differ.
#[derive(Clone)]
pub struct StoredTemporary {
    /// The indices of the named tensor's dimensions, in order.
    indices: Vec<IndexVar>,
    /// A read of the stored tensor at those indices.
    pub read: Access,
    mask: TemporaryMask,
}

/// The mask of a stored temporary. It is planned only once a reader needs it.
#[derive(Clone)]
enum TemporaryMask {
    /// The stored tensor shows its own pattern.
    NotNeeded,
    /// No reader has needed the mask yet. This is the statement that computes the temporary.
    Unplanned(Box<Statement>),
    /// A read of the mask, and the temporary's fill value.
    Planned(Access, Number),
}

impl StoredTemporary {
    pub fn new(indices: Vec<IndexVar>, tensor: &TensorVar) -> StoredTemporary {
        StoredTemporary { read: Access::new(tensor, &indices), indices, mask: TemporaryMask::NotNeeded }
    }

    pub fn unmasked(self) -> StoredTemporary {
        StoredTemporary { mask: TemporaryMask::NotNeeded, ..self }
    }

    pub fn tensor(&self) -> &TensorVar {
        &self.read.tensor
    }
}

impl Planner<'_> {
    /// Decides whether to inline the `let` that `statement` defines into the `later` steps. If not, plans it as a
    /// temporary.
    pub fn inline_or_store_let(&mut self, statement: Statement, later: &[Step]) {
        let is_inlined = self.guidance.allows(Optimisation::Fusion)
            && !self.must_store.contains(&statement.result)
            && self.should_inline(&statement, later);
        let Statement { result, location, .. } = &statement;
        self.replacements.insert(result.clone(), Replacement::Inlined(LetDefinition::of(&statement), *location));
        if !is_inlined {
            self.stop_inlining(result);
        }
    }

    /// If `tensor` is an inlined `let`, plans a temporary for it, which statements read from here on.
    fn stop_inlining(&mut self, tensor: &TensorVar) {
        if let Some(Replacement::Inlined(LetDefinition { indices, value }, location)) =
            self.replacements.get(tensor).cloned()
        {
            // Stored in its narrow type, the value can be a factor on the tensor cores.
            if let Some(narrow) = narrow_operand(&value).filter(|_| self.has_tensor_cores() && value.is_full()) {
                let shape = tensor.ty.shape.to_vec();
                let stored = TensorVar::new(&tensor.name, TensorType::dense(narrow.element(), shape));
                let read = self.materialize(Statement::new(stored, indices.clone(), narrow.clone(), location)).read;
                let definition = LetDefinition { indices, value: Expr::Read(read).cast(value.element()) };
                self.replacements.insert(tensor.clone(), Replacement::Inlined(definition, location));
                return;
            }
            let mut statement_to_store = self.choose_format(&tensor.name, indices.clone(), value, location);
            if let Some(value) = self.with_broadcast_mask(&statement_to_store) {
                statement_to_store = self.choose_format(&tensor.name, indices.clone(), value, location);
            }
            let stored = StoredTemporary { indices, ..self.materialize(statement_to_store) };
            self.replacements.insert(tensor.clone(), Replacement::Stored(stored));
        }
    }

    /// If `statement` would append sums under a mask that it broadcasts, as attention does for each head, plans a
    /// broadcast copy of the mask and returns the body with that. The result can share the copy's pattern, so several
    /// of its sums can run side by side.
    fn with_broadcast_mask(&mut self, statement: &Statement) -> Option<Expr> {
        let Statement { indices, body, location, .. } = statement;
        let appends_sums =
            statement.is_assembled() && body.has_reduction() && self.find_sparse_levels(body, indices).is_none();
        let is_a_broadcast_mask = |access: &&Access| {
            !access.is_dense()
                && access.tensor.ty.encoding.is_plain()
                && access.has_distinct_indices()
                && access.is_bound(indices)
                && access.subscripts.len() < indices.len()
                && body.can_share_pattern_of(access)
        };
        let mask = body.accesses().into_iter().filter(|_| appends_sums).find(is_a_broadcast_mask)?;
        let (name, read) = (format!("{}_broadcast", mask.tensor.name), Expr::Read(mask.clone()));
        let copy = self.choose_format(&name, indices.clone(), read.clone(), *location);
        let pays = self.machine.is_a_real_cpu() && copy.is_assembled();
        pays.then(|| body.replace(&read, &Expr::Read(self.materialize(copy).read)))
    }

    /// An access whose index arrays a temporary for `body` should share, and the indices of its levels down to the last
    /// sparse one. Those must be distinct, and among the temporary's `indices`.
    fn find_sparse_levels<'e>(&self, body: &'e Expr, indices: &[IndexVar]) -> Option<(&'e Access, Vec<IndexVar>)> {
        let is_padded = body.tests_padding();
        body.accesses().into_iter().filter(|_| !is_padded).find_map(|access| {
            let encoding = &access.tensor.ty.encoding;
            let mut leading: Vec<IndexVar> = Vec::new();
            for (_, subscript) in access.levels().take(encoding.pattern_depth()) {
                leading.push(indices.iter().find(|index| subscript.is(index) && !leading.contains(index))?.clone());
            }
            let suits = match encoding.is_plain() {
                true => encoding.can_be_appended_to() && !self.would_lose_vectors(access, &leading, indices),
                false => {
                    self.machine.is_a_real_cpu()
                        && encoding.has_dense_blocks()
                        && indices.len() + encoding.depth() - encoding.rank() <= MAX_RANK
                }
            };
            (suits && body.can_share_pattern_of(access)).then_some((access, leading))
        })
    }

    /// Whether a temporary over `indices` that shared the long rows of `source` would have too few values under each
    /// entry to fill a vector, as with the heads of attention. With a pattern of its own, vectors run along its rows.
    fn would_lose_vectors(&self, source: &Access, leading: &[IndexVar], indices: &[IndexVar]) -> bool {
        let others = Vec::from_iter(indices.iter().filter(|index| !source.uses(index)).cloned());
        let (per_entry, lanes) =
            (self.estimates.points_of(&others), f64::from(self.machine.vectors().widest_bytes / 4));
        let rows = leading.split_last().map_or(1.0, |(_, outer)| self.estimates.points_of(outer));
        self.machine.is_a_real_cpu()
            && 1.0 < per_entry
            && per_entry < lanes / 2.0
            && self.estimates.entries(&source.tensor) >= LONG_ROW * rows
    }

    /// A statement that computes `body` into a new temporary, whose dimensions may be in another order than `indices`.
    ///
    /// The temporary takes the sparse levels of an operand that has the same pattern, if there is one, with dense
    /// levels below for any other indices. Otherwise it is dense, unless a dense array would be far larger than both
    /// its entries and the kernel's operands.
    pub fn choose_format(&mut self, name: &str, mut indices: Vec<IndexVar>, body: Expr, location: Span) -> Statement {
        let mut ty = TensorType::dense(body.element(), indices.iter().map(|index| index.size.clone()).collect());
        let fill = if let Fill::Absent(fill) = body.fill() { fill } else { Number::ZERO };
        let entries = self.estimates.entries_of(&body, &indices).max(1.0);
        // An equation is stored so that loops can go over its solutions.
        let lists_solutions = matches!(&body, Expr::Within(constraint) if constraint.is_equation());
        if let Some((source, leading)) = self.find_sparse_levels(&body, &indices) {
            let (source_type, depth) = (&source.tensor.ty, leading.len());
            if source.has_distinct_indices() && source.indices().len() == indices.len() && source.is_bound(&indices) {
                indices.sort_by_key(|index| source.subscripts.iter().position(|subscript| subscript.is(index)));
                ty = TensorType { element: ty.element, ..TensorType::clone(source_type) };
            } else {
                indices.sort_by_key(|index| leading.iter().position(|leader| leader == index).unwrap_or(depth));
                let shared = source_type.encoding.levels()[..depth].iter().enumerate();
                let dense = (depth..indices.len()).map(|dimension| Level::new(dimension, LevelKind::Dense));
                let within_blocks =
                    source_type.encoding.levels().iter().filter(|level| matches!(level.part, Part::Remainder(_)));
                let within_blocks = within_blocks.map(|level| {
                    let dimension = leading.iter().position(|index| source.subscripts[level.dimension].is(index));
                    Level { dimension: dimension.expect("its blocks are among the leading levels"), ..*level }
                });
                let levels =
                    shared.map(|(dimension, level)| Level { dimension, ..*level }).chain(dense).chain(within_blocks);
                ty.shape = indices.iter().map(|index| index.size.clone()).collect();
                ty.encoding = Encoding::new(levels).expect("dense levels can follow any others");
            }
        } else if lists_solutions
            || !body.is_full()
                && self.estimates.points_of(&indices)
                    > 4.0 * self.estimates.clustered_entries(&body, &indices).max(self.estimates.max_stored_values)
        {
            ty.encoding = self.sparse_encoding(&ty, 0..ty.rank());
        }
        ty.encoding.fill = fill;
        let result = TensorVar::new(name, ty);
        self.estimates.set_entries(&result, entries);
        Statement::new(result, indices, body, location)
    }

    /// Plans `statement`, which computes a temporary, and returns how later statements read that.
    pub fn materialize(&mut self, statement: Statement) -> StoredTemporary {
        let needs_a_mask = statement.result.ty.encoding.is_dense() && !statement.body.is_full();
        let mask =
            if needs_a_mask { TemporaryMask::Unplanned(statement.clone().into()) } else { TemporaryMask::NotNeeded };
        StoredTemporary { mask, ..StoredTemporary::new(statement.indices.clone(), &self.plan(statement)) }
    }

    /// What the plan stores for `tensor`, or `None` for a parameter or an inlined `let`.
    pub fn stored_temporary(&self, tensor: &TensorVar) -> Option<&StoredTemporary> {
        if let Replacement::Stored(stored) = self.replacements.get(tensor)? { Some(stored) } else { None }
    }

    /// Whether the result of `statement` must tell an absent entry from a stored fill value.
    pub fn needs_pattern(&self, statement: &Statement) -> bool {
        !statement.result.ty.encoding.is_dense() && !self.values_only.contains(&statement.result)
    }

    fn has_a_mask(&self, tensor: &TensorVar) -> bool {
        self.stored_temporary(tensor).is_some_and(|stored| !matches!(stored.mask, TemporaryMask::NotNeeded))
    }

    /// A read of the mask of the temporary that is stored for `tensor`, and that temporary's fill value. The first call
    /// plans the mask. Returns `None` if there is no mask.
    fn plan_mask(&mut self, tensor: &TensorVar) -> Option<(Access, Number)> {
        let Statement { result, indices, body, location, .. } = match self.stored_temporary(tensor)?.mask.clone() {
            TemporaryMask::NotNeeded => return None,
            TemporaryMask::Planned(mask, fill) => return Some((mask, fill)),
            TemporaryMask::Unplanned(statement) => *statement,
        };
        let mask = self.plan_pattern(&result.name, &body, &indices, location);
        if let Some(Replacement::Stored(stored)) = self.replacements.get_mut(tensor) {
            stored.mask = TemporaryMask::Planned(mask, result.ty.fill());
        }
        self.plan_mask(tensor)
    }

    /// Plans a mask for `expr`, over those of the `indices` that its presence depends on, and returns a read of it.
    pub fn plan_pattern(&mut self, name: &str, expr: &Expr, indices: &[IndexVar], location: Span) -> Access {
        let pattern = expr.pattern();
        let indices = Vec::from_iter(indices.iter().filter(|index| pattern.uses(index)).cloned());
        let ty = TensorType::dense(Scalar::Bool, indices.iter().map(|index| index.size.clone()).collect());
        let mask = TensorVar::new(&format!("{name}_mask"), ty);
        Access::new(&self.plan(Statement::new(mask, indices.clone(), pattern, location)), &indices)
    }

    /// `statement` with its schedule reset, and with each read replaced as `self.replacements` says. A `let` is stored
    /// after all if it cannot be inlined here, or would make the statement too large.
    pub fn with_replacements(&mut self, statement: &Statement) -> Statement {
        let whole = statement.whole_body();
        let presence_matters = self.needs_pattern(statement);
        for access in whole.accesses() {
            if let Some(Replacement::Inlined(definition, _)) = self.replacements.get(&access.tensor)
                && !definition.can_replace(access)
            {
                self.stop_inlining(&access.tensor);
            }
        }
        let mut body = self.replace_reads(&whole, presence_matters);
        if !inline::is_within_limits(statement, &body) {
            whole.accesses().iter().for_each(|access| self.stop_inlining(&access.tensor));
            body = self.replace_reads(&whole, presence_matters);
        }
        statement.with_body(body)
    }

    /// `expr` with each read replaced as `self.replacements` says. A mask is applied only where `presence_matters`,
    /// which it does not for a dense result: that cannot tell an absent entry from the fill value.
    fn replace_reads(&mut self, expr: &Expr, presence_matters: bool) -> Expr {
        match expr {
            Expr::Read(access) => {
                let StoredTemporary { indices, read, .. } = match self.replacements.get(&access.tensor) {
                    None => return expr.clone(),
                    Some(Replacement::Inlined(definition, _)) => return definition.at(access),
                    Some(Replacement::Stored(stored)) => stored,
                };
                let bindings = access.bindings(indices);
                let (value, element) = (Expr::Read(read.substitute(&bindings)), expr.element());
                let Some((mask, fill)) = presence_matters.then(|| self.plan_mask(&access.tensor)).flatten() else {
                    return value;
                };
                let is_present = Expr::apply(Operator::Without(Number::ZERO), [Expr::Read(mask.substitute(&bindings))]);
                match fill == Number::ZERO && element.widened() == element {
                    true => Expr::product([is_present.cast(element), value], element),
                    false => Expr::apply(Operator::WHERE, [is_present, value, Expr::Literal(fill, element)]),
                }
            }
            Expr::Apply(Operator::Stored, operands) => self.replace_reads(&operands[0], true).pattern(),
            // A read of a dense temporary with no mask is full already, and other rewrites then see a plain read.
            Expr::Apply(Operator::Everywhere, operands) => self.replace_reads(&operands[0], false).into_full(),
            Expr::Apply(operator, operands) => {
                let fill = |operand: &Expr| self.with_masked_reads_as_sparse(operand).fill();
                let mut needs = operands_needing_presence(*operator, operands, fill, presence_matters);
                for side in (0..2).filter(|_| *operator == Operator::MUL && !presence_matters) {
                    let masked = operands[side].accesses().into_iter().find(|access| self.has_a_mask(&access.tensor));
                    needs[side] =
                        needs[side] && masked.is_none_or(|masked| !self.assume_finite(&operands[1 - side], masked));
                }
                Expr::Apply(
                    *operator,
                    operands
                        .iter()
                        .zip(needs)
                        .map(|(operand, presence_matters)| self.replace_reads(operand, presence_matters))
                        .collect(),
                )
            }
            _ => expr.map_children(|child| self.replace_reads(child, presence_matters)),
        }
    }

    /// `expr` with each read of a masked temporary made to look sparse. It serves only to find the fill value that
    /// `expr` will have once the masks are applied.
    fn with_masked_reads_as_sparse(&self, expr: &Expr) -> Expr {
        match expr {
            Expr::Read(access) if access.is_dense() && self.has_a_mask(&access.tensor) => {
                Expr::apply(Operator::Without(access.tensor.ty.fill()), [expr.clone()])
            }
            _ => expr.map_children(|child| self.with_masked_reads_as_sparse(child)),
        }
    }
}
