//! Checks an expression, and works it out one element at a time.

use super::arithmetic::Domain;
use super::pattern::{self, Alternatives, Cause, Pattern};
use super::typing::{Needs, is_condition};
use super::value::Value;
use super::{Cell, Presence, Table};
use crate::model::{Case, Dimension, Element, Expr, Id, Kind, Mode, Op, Reduction, Role, Subscript, nested};

/// An expression with its type and its pattern.
pub struct Node<'e> {
    expr: &'e Expr,
    domain: Domain,
    pub pattern: Pattern,
    operands: Vec<Node<'e>>,
    present: Alternatives,
    needs_every_term: bool,
    /// How many nodes one element visits.
    pub cost: usize,
}

pub enum Place {
    At(usize),
    OutOfRange,
    /// Missed by a `take` that fills.
    Filled,
}

/// The tensors as a statement finds them.
pub struct Scope<'a> {
    pub case: &'a Case,
    pub tables: &'a [Option<Table>],
}

impl Node<'_> {
    fn is_sparse_only_along(&self, index: Id) -> bool {
        match self.expr {
            Expr::Read(..) => !matches!(self.pattern, Pattern::Sparse(..)) || self.expr.free_indices().contains(&index),
            _ => self.operands.iter().all(|operand| operand.is_sparse_only_along(index)),
        }
    }
}

impl Scope<'_> {
    fn table(&self, tensor: Id) -> &Table {
        self.tables[tensor].as_ref().expect("checked")
    }

    pub fn needs(&self, exprs: &[Expr]) -> Needs {
        Needs::of_all(exprs, &|tensor| self.table(tensor).element)
    }

    fn is_declared(&self, dimension: Id) -> bool {
        !self.case.is_formula(dimension) && self.case.dimensions_of(&self.case.signature()).contains(&dimension)
    }

    /// `None` if the expression is ill-typed, or the manual leaves its meaning open.
    pub fn check<'e>(&self, expr: &'e Expr, domain: Domain) -> Option<Node<'e>> {
        let inner = self.operand_domain(expr, domain)?;
        let operands: Vec<Node> =
            expr.operands().iter().map(|operand| self.check(operand, inner)).collect::<Option<_>>()?;
        let patterns: Vec<Pattern> = operands.iter().map(|operand| operand.pattern).collect();
        let cost = 1 + operands.iter().map(|operand| operand.cost).sum::<usize>();
        let mut node =
            Node { expr, domain, pattern: Pattern::Full, operands, present: Vec::new(), needs_every_term: false, cost };
        match expr {
            Expr::Read(tensor, subscripts) => node.pattern = self.check_read(*tensor, subscripts, domain)?,
            Expr::Literal(value) => node.pattern = Pattern::Constant(domain.admit(literal(*value))),
            Expr::Index(_) => {}
            Expr::Size(dimension) => {
                let is_named = matches!(self.case.dimensions[*dimension], Dimension::Named(_));
                (is_named && self.is_declared(*dimension)).then_some(())?;
            }
            Expr::Apply(op, _) => (node.pattern, node.present) = pattern::of_operation(*op, &patterns, domain)?,
            Expr::Reduce(reduction, indices, body) => {
                indices.iter().all(|&index| body.sizes(index)).then_some(())?;
                let extents = || indices.iter().map(|&index| self.case.extent(index));
                // With no terms, operands that lack the empty index give the pattern, which this evaluator cannot tell.
                let mut empty = indices.iter().filter(|&&index| self.case.extent(index) == 0);
                (matches!(patterns[0], Pattern::Full) || empty.all(|&index| node.is_sparse_only_along(index)))
                    .then_some(())?;
                node.cost = cost.saturating_mul(extents().map(|extent| extent.max(1)).product());
                (node.pattern, node.needs_every_term) =
                    pattern::of_reduction(*reduction, patterns[0], extents().product(), domain)?;
            }
        }
        Some(node)
    }

    fn operand_domain(&self, expr: &Expr, around: Domain) -> Option<Domain> {
        let needs = self.needs(expr.operands());
        let own = Domain { is_certain: false, ..needs.domain(Element::Bool, Element::F32) };
        let is_complex = needs.kind() == Kind::Complex;
        // Against a signed number, arithmetic on a `u64` keeps its own type, where this evaluator has one for both sides.
        let wraps = |operand: &Expr| {
            !operand.operands().is_empty() && self.needs(std::slice::from_ref(operand)).operands == Element::U64
        };
        match expr {
            Expr::Apply(op, operands)
                if Op::COMPARISONS.contains(op) && own.element == Element::I64 && operands.iter().any(wraps) =>
            {
                None
            }
            Expr::Apply(Op::Less | Op::LessEqual | Op::Greater | Op::GreaterEqual, _) => (!is_complex).then_some(own),
            Expr::Apply(Op::Min | Op::Max, _) | Expr::Reduce(Reduction::Min | Reduction::Max, ..) => {
                (around.element.kind() != Kind::Complex).then_some(around)
            }
            Expr::Apply(Op::Cast(to), _) => {
                (!is_complex || to.kind() >= Kind::Float).then_some(needs.cast_domain(*to, around.element))
            }
            Expr::Apply(Op::Abs, _) if is_complex => Some(own),
            Expr::Apply(op, _) if is_condition(*op) => Some(own),
            Expr::Reduce(Reduction::Any | Reduction::All, ..) => Some(own),
            _ => Some(around),
        }
    }

    fn check_read(&self, tensor: Id, subscripts: &[Subscript], domain: Domain) -> Option<Pattern> {
        self.check_subscripts(tensor, subscripts)?;
        let table = self.table(tensor);
        let fills = matches!(subscripts.first(), Some(Subscript::Gather { mode: Mode::Fill, .. }));
        match table.pattern {
            _ if table.is_unreadable => None,
            _ if self.pads_with_zeros(tensor, subscripts) => {
                (!fills).then_some(Pattern::Sparse(domain.admit(Value::ZERO), Cause::Range))
            }
            Pattern::Sparse(absent, cause) => (!fills).then_some(Pattern::Sparse(domain.admit(absent), cause)),
            _ if may_miss(subscripts) => Some(Pattern::Sparse(domain.admit(Value::ZERO), Cause::Range)),
            _ => Some(Pattern::Full),
        }
    }

    /// Whether a read may fall outside a `let` whose absent entries stand for something else than 0.
    fn pads_with_zeros(&self, tensor: Id, subscripts: &[Subscript]) -> bool {
        let is_not_zero =
            matches!(self.table(tensor).pattern, Pattern::Sparse(absent, _) if absent.truth() != Some(false));
        is_not_zero && self.case.tensors[tensor].role == Role::Let && may_miss(subscripts)
    }

    /// Refuses any gather index that is out of range, since a plan decides whether it is ever read.
    pub fn check_subscripts(&self, tensor: Id, subscripts: &[Subscript]) -> Option<()> {
        for (subscript, size) in subscripts.iter().zip(self.case.shape(tensor)) {
            let size = size as i128;
            let is_valid = match subscript {
                Subscript::Affine { size: Some(dimension), .. } => self.is_declared(*dimension),
                Subscript::Gather { ids, at, mode } => {
                    self.check_subscripts(*ids, at)?;
                    let fits = |cell: &Cell| matches!(cell.value, Value::Integer(id) if (-size..size).contains(&id));
                    if *mode == Mode::Strict { self.table(*ids).cells.iter().all(fits) } else { size > 0 }
                }
                _ => true,
            };
            is_valid.then_some(())?;
        }
        Some(())
    }

    /// `bound` holds the value of each index.
    pub fn locate(&self, shape: &[usize], subscripts: &[Subscript], bound: &[usize]) -> Place {
        let mut flat = 0;
        for (subscript, &size) in subscripts.iter().zip(shape) {
            let limit = size as i128;
            let coordinate = match subscript {
                Subscript::Index(index) => bound[*index] as i128,
                Subscript::Broadcast => 0,
                Subscript::Affine { terms, size, offset } => {
                    let weighted: i64 = terms.iter().map(|&(weight, index)| weight * bound[index] as i64).sum();
                    (weighted + size.map_or(0, |size| self.case.signed_size(size)) + offset).into()
                }
                Subscript::Gather { ids, at, mode } => {
                    let Some(Value::Integer(id)) = self.read(*ids, at, bound) else { return Place::OutOfRange };
                    match mode {
                        Mode::Clip => id.clamp(0, limit - 1),
                        Mode::Fill if !(-limit..limit).contains(&id) => return Place::Filled,
                        _ => id.rem_euclid(limit),
                    }
                }
            };
            if !(0..limit).contains(&coordinate) {
                return Place::OutOfRange;
            }
            flat = flat * size + coordinate as usize;
        }
        Place::At(flat)
    }

    fn read(&self, tensor: Id, subscripts: &[Subscript], bound: &[usize]) -> Option<Value> {
        let table = self.table(tensor);
        match self.locate(&table.shape, subscripts, bound) {
            Place::At(flat) if self.pads_with_zeros(tensor, subscripts) => Some(table.cells[flat].value),
            Place::At(flat) => {
                Some(table.cells[flat]).filter(|cell| cell.presence != Presence::Absent).map(|cell| cell.value)
            }
            Place::OutOfRange => None,
            Place::Filled => Some(match (table.element.kind(), table.element.limits()) {
                (Kind::Float | Kind::Complex, _) => Value::real(f64::NAN),
                (_, (0, greatest)) => Value::Integer(greatest),
                (_, (least, _)) => Value::Integer(least),
            }),
        }
    }

    pub fn evaluate(&self, node: &Node, bound: &mut [usize]) -> Cell {
        let admit = |value| node.domain.admit(value);
        let value = match (node.expr, node.pattern) {
            (_, Pattern::Constant(value)) => Some(value),
            (Expr::Read(tensor, subscripts), _) => self.read(*tensor, subscripts, bound).map(admit),
            (Expr::Index(index), _) => Some(admit(Value::Integer(bound[*index] as i128))),
            (Expr::Size(dimension), _) => Some(admit(Value::Integer(self.case.size(*dimension) as i128))),
            (Expr::Apply(op, _), _) => self.operate(node, *op, bound),
            (Expr::Reduce(reduction, indices, _), _) => self.reduce(node, *reduction, indices, bound),
            (Expr::Literal(_), _) => unreachable!("a literal is constant"),
        };
        value.map_or_else(|| Cell::absent(node.pattern.elsewhere().expect("it is sparse")), Cell::present)
    }

    fn operate(&self, node: &Node, op: Op, bound: &mut [usize]) -> Option<Value> {
        let mut cells = [Cell::absent(Value::Unknown); 3];
        for (cell, operand) in cells.iter_mut().zip(&node.operands) {
            *cell = self.evaluate(operand, bound);
        }
        let are_present = |all: &Vec<usize>| all.iter().all(|&operand| cells[operand].presence == Presence::Present);
        if matches!(node.pattern, Pattern::Sparse(..)) && !node.present.iter().any(are_present) {
            return None;
        }
        Some(match op {
            Op::Stored => node.domain.admit(Value::ONE),
            Op::Where => cells[0].value.truth().map_or(Value::Unknown, |truth| cells[if truth { 1 } else { 2 }].value),
            // A complex operand brings its own precision.
            Op::Abs => node.domain.admit(node.operands[0].domain.apply(op, cells[0].value, cells[0].value)),
            _ => node.domain.apply(op, cells[0].value, cells[node.operands.len() - 1].value),
        })
    }

    fn reduce(&self, node: &Node, reduction: Reduction, indices: &[Id], bound: &mut [usize]) -> Option<Value> {
        let (op, identity) = pattern::fold_of(reduction, node.domain);
        let (mut total, mut terms, mut present) = (None, 0, 0);
        self.for_each_point(indices, bound, &mut |bound| {
            let cell = self.evaluate(&node.operands[0], bound);
            let start = if matches!(op, Op::Min | Op::Max) { cell.value } else { identity };
            total = Some(node.domain.apply(op, total.unwrap_or(start), cell.value));
            terms += 1;
            present += usize::from(cell.presence == Presence::Present);
        });
        let is_present =
            matches!(node.pattern, Pattern::Full) || if node.needs_every_term { present == terms } else { present > 0 };
        is_present.then(|| total.unwrap_or(identity).in_any_order(terms, node.domain.element))
    }

    pub fn for_each_point(&self, indices: &[Id], bound: &mut [usize], visit: &mut dyn FnMut(&mut [usize])) {
        let Some((&index, inner)) = indices.split_first() else { return visit(bound) };
        for coordinate in 0..self.case.extent(index) {
            bound[index] = coordinate;
            self.for_each_point(inner, bound, visit);
        }
    }
}

fn may_miss(subscripts: &[Subscript]) -> bool {
    nested(subscripts).iter().any(|subscript| matches!(subscript, Subscript::Affine { .. }))
}

fn literal(value: f64) -> Value {
    if value.fract() == 0.0 { Value::Integer(value as i128) } else { Value::real(value) }
}
