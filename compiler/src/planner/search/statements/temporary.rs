//! Whether a temporary exists, and in what format.
//!
//! However it is held, a temporary keeps its expression's pattern. One that is held densely though it may be absent
//! gets a *mask*: a dense tensor, over only the indices that its presence depends on, that is zero where it is absent.

use sparsec_dialects::{Number, Scalar, Span, TensorType};

use crate::planner::{Optimisation, Planner};
use crate::tensor::transforms::inline::{self, LetDefinition};
use crate::tensor::{Access, Expr, Fill, IndexVar, Indexed, Operator, Statement, Step, TensorVar};

/// A `let` that is used more than once is copied into its users only up to this size.
const MAX_COPIED_NODES: usize = 16;

/// A user that is sparser than this needs only a sample of a dense `let`.
const SAMPLING_DENSITY: f64 = 0.5;

/// What later statements read in place of a tensor that the program names.
#[derive(Clone)]
pub enum Replacement {
    /// Its definition, which was written at this place in the source.
    Inlined(LetDefinition, Span),
    Stored(StoredTemporary),
}

/// The tensor that the plan stores for one that the program names. Its format and the order of its dimensions may differ.
#[derive(Clone)]
pub struct StoredTemporary {
    /// The indices of the named tensor's dimensions, in order.
    indices: Vec<IndexVar>,
    /// A read of the stored tensor at those indices.
    read: Access,
    mask: Mask,
}

#[derive(Clone)]
enum Mask {
    Needless,
    /// Nothing has needed it yet. The statement is the temporary's own.
    Unplanned(Box<Statement>),
    /// With what the temporary's absent entries stand for.
    Planned(Access, Number),
}

impl StoredTemporary {
    pub fn new(indices: Vec<IndexVar>, tensor: &TensorVar) -> StoredTemporary {
        StoredTemporary { read: Access::new(tensor, &indices), indices, mask: Mask::Needless }
    }

    pub fn unmasked(self) -> StoredTemporary {
        StoredTemporary { mask: Mask::Needless, ..self }
    }

    pub fn tensor(&self) -> &TensorVar {
        &self.read.tensor
    }
}

impl Planner<'_> {
    /// Takes a `let`, which `later` steps use.
    pub fn define(&mut self, statement: Statement, later: &[Step]) {
        let Statement { result, indices, body, location, .. } = &statement;
        let (mut uses, mut is_only_sampled) = (0, body.is_full() && indices.len() > 1);
        for user in later.iter().filter_map(Step::as_statement) {
            let before = uses;
            user.whole_body().walk_accesses(&mut |access, _| uses += usize::from(access.tensor == *result));
            is_only_sampled &= uses == before
                || self.estimates.result_entries(user) < SAMPLING_DENSITY * self.estimates.points_of(&user.indices);
        }
        let is_inlined = uses <= 1 || (body.nodes() <= MAX_COPIED_NODES && (is_only_sampled || !body.has_reduction()));
        self.replacements.insert(result.clone(), Replacement::Inlined(LetDefinition::of(&statement), *location));
        if !is_inlined || !self.guidance.allows(Optimisation::Fusion) {
            self.stop_inlining(result);
        }
    }

    fn stop_inlining(&mut self, tensor: &TensorVar) {
        if let Some(Replacement::Inlined(LetDefinition { indices, value }, location)) =
            self.replacements.get(tensor).cloned()
        {
            let held = match value.is_full() {
                true => Statement::new(tensor.clone(), indices.clone(), value, location),
                false => self.choose_format(&tensor.name, indices.clone(), value, location),
            };
            let stored = StoredTemporary { indices, ..self.materialize(held) };
            self.replacements.insert(tensor.clone(), Replacement::Stored(stored));
        }
    }

    /// A statement that computes `body` into a temporary. Its dimensions may be in another order than `indices`.
    pub fn choose_format(&mut self, name: &str, mut indices: Vec<IndexVar>, body: Expr, location: Span) -> Statement {
        let mut ty = TensorType::dense(body.element(), indices.iter().map(|index| index.size.clone()).collect());
        let fill = if let Fill::Absent(fill) = body.fill() { fill } else { Number::ZERO };
        let entries = self.estimates.entries_of(&body, &indices).max(1.0);
        let spans = |access: &Access| {
            access.subscripts.len() == indices.len()
                && indices.iter().all(|index| access.subscripts.iter().any(|own| own.is(index)))
        };
        let lends = |access: &&Access| {
            access.tensor.ty.encoding.can_be_appended_to()
                && access.tensor.ty.encoding.is_plain()
                && !body.any(&mut |node| matches!(node, Expr::Within(own) if own.pads))
                && spans(access)
                && body.has_pattern_of(access)
        };
        if let Some(lender) = body.accesses().into_iter().find(lends) {
            indices.sort_by_key(|index| lender.subscripts.iter().position(|own| own.is(index)));
            ty = TensorType { element: ty.element, ..TensorType::clone(&lender.tensor.ty) };
        } else if !body.is_full() && self.estimates.points_of(&indices) > 4.0 * entries.max(self.estimates.volume) {
            ty.encoding = self.sparse_encoding(&ty, 0..ty.rank());
        }
        ty.encoding.fill = fill;
        let result = TensorVar::new(name, ty);
        self.estimates.set_entries(&result, entries);
        Statement::new(result, indices, body, location)
    }

    pub fn materialize(&mut self, statement: Statement) -> StoredTemporary {
        let needs_a_mask = statement.result.ty.encoding.is_dense() && !statement.body.is_full();
        let mask = if needs_a_mask { Mask::Unplanned(statement.clone().into()) } else { Mask::Needless };
        StoredTemporary { mask, ..StoredTemporary::new(statement.indices.clone(), &self.plan(statement)) }
    }

    /// What the plan stores for `tensor`. `None` for a parameter or an inlined `let`.
    pub fn stored(&self, tensor: &TensorVar) -> Option<&StoredTemporary> {
        if let Replacement::Stored(stored) = self.replacements.get(tensor)? { Some(stored) } else { None }
    }

    /// The mask of what stands for `tensor`, if it has one, and what its absent entries stand for.
    fn mask(&mut self, tensor: &TensorVar) -> Option<(Access, Number)> {
        let Statement { result, indices, body, location, .. } = match self.stored(tensor)?.mask.clone() {
            Mask::Needless => return None,
            Mask::Planned(mask, fill) => return Some((mask, fill)),
            Mask::Unplanned(statement) => *statement,
        };
        let pattern = body.pattern();
        let indices: Vec<IndexVar> = indices.into_iter().filter(|index| pattern.uses(index)).collect();
        let ty = TensorType::dense(Scalar::Bool, indices.iter().map(|index| index.size.clone()).collect());
        let mask = self.plan(Statement::new(
            TensorVar::new(&format!("{}_mask", result.name), ty),
            indices.clone(),
            pattern,
            location,
        ));
        if let Some(Replacement::Stored(stored)) = self.replacements.get_mut(tensor) {
            stored.mask = Mask::Planned(Access::new(&mask, &indices), result.ty.fill());
        }
        self.mask(tensor)
    }

    /// `statement`, with no plan and with each tensor replaced by what stands for it.
    pub fn with_replacements(&mut self, statement: &Statement) -> Statement {
        let (whole, matters) = (statement.whole_body(), !statement.result.ty.encoding.is_dense());
        for access in whole.accesses() {
            if let Some(Replacement::Inlined(definition, _)) = self.replacements.get(&access.tensor)
                && !definition.can_replace(access)
            {
                self.stop_inlining(&access.tensor);
            }
        }
        let mut body = self.substituted(&whole, matters);
        if !inline::is_within_limits(statement, &body) {
            whole.accesses().iter().for_each(|access| self.stop_inlining(&access.tensor));
            body = self.substituted(&whole, matters);
        }
        statement.with_body(body)
    }

    /// A mask is left out unless absence `matters`: a dense result cannot tell an absent entry from what it stands for.
    fn substituted(&mut self, expr: &Expr, matters: bool) -> Expr {
        match expr {
            Expr::Read(access) => {
                let StoredTemporary { indices, read, .. } = match self.replacements.get(&access.tensor) {
                    None => return expr.clone(),
                    Some(Replacement::Inlined(definition, _)) => return definition.at(access),
                    Some(Replacement::Stored(stored)) => stored,
                };
                let bindings = access.bindings(indices);
                let (value, element) = (Expr::Read(read.substitute(&bindings)), expr.element());
                let Some((mask, fill)) = matters.then(|| self.mask(&access.tensor)).flatten() else { return value };
                let is_present = Expr::apply(Operator::Without(Number::ZERO), [Expr::Read(mask.substitute(&bindings))]);
                match fill == Number::ZERO && element.widened() == element {
                    true => Expr::product([is_present.cast(element), value], element),
                    false => Expr::apply(Operator::WHERE, [is_present, value, Expr::Literal(fill, element)]),
                }
            }
            Expr::Apply(Operator::Stored, operands) => self.substituted(&operands[0], true).pattern(),
            Expr::Apply(operator, operands) => {
                let needs = self.needs_of_presence(*operator, operands, matters);
                Expr::Apply(
                    *operator,
                    operands.iter().zip(needs).map(|(operand, matters)| self.substituted(operand, matters)).collect(),
                )
            }
            _ => expr.map_children(|child| self.substituted(child, matters)),
        }
    }

    /// For each operand, whether it makes a difference that it is absent and not merely what it stands for.
    fn needs_of_presence(&self, operator: Operator, operands: &[Expr], matters: bool) -> Vec<bool> {
        let fill = |operand: &Expr| self.with_masks_in_mind(operand).fill();
        let fills: Vec<Fill> = operands.iter().map(fill).collect();
        let rule = operator.rule(&fills, operands[operands.len() - 1].element());
        let others_are_finite = |own: usize| {
            fills
                .iter()
                .enumerate()
                .all(|(number, fill)| number == own || matches!(fill, Fill::Constant(constant) if constant.is_finite()))
        };
        let overrides = |own: usize| match operator {
            Operator::MUL | Operator::ADD | Operator::SUB => rule.overrides && !others_are_finite(own),
            _ => rule.overrides,
        };
        // Were one of two infinities taken to be present, the other would swallow it.
        let clashes = matches!(operator, Operator::ADD | Operator::SUB)
            && fills.iter().all(|fill| fill.number().is_some_and(|fill| !fill.is_finite()));
        (0..operands.len()).map(|own| clashes || (rule.depends_on(own) && (matters || overrides(own)))).collect()
    }

    /// `expr`, with a sparse read in place of each dense temporary that has a mask. Only its fill is of use.
    fn with_masks_in_mind(&self, expr: &Expr) -> Expr {
        match expr {
            Expr::Read(access)
                if access.is_dense()
                    && self.stored(&access.tensor).is_some_and(|stored| !matches!(stored.mask, Mask::Needless)) =>
            {
                Expr::apply(Operator::Without(access.tensor.ty.fill()), [expr.clone()])
            }
            _ => expr.map_children(|child| self.with_masks_in_mind(child)),
        }
    }
}
