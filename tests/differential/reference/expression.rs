//! Checks an expression, infers its type and its pattern, and evaluates it one element at a time.

use super::arithmetic::Domain;
use super::pattern::{self, AbsenceCause, Alternatives, Pattern};
use super::typing::{TypeDemands, is_condition};
use super::value::Value;
use super::{Cell, Presence, Table};
use crate::model::{
    Case, Dimension, Element, ElementKind, Expr, GatherMode, Id, Op, Reduction, Role, Subscript, flatten_subscripts,
};

/// An expression with its type and its pattern.
pub struct Node<'e> {
    expr: &'e Expr,
    domain: Domain,
    pub pattern: Pattern,
    operands: Vec<Node<'e>>,
    /// For a sparse operation, which operands must be present for the result to be.
    present: Alternatives,
    /// For a sparse reduction, whether the result is present only where every term is, rather than any.
    needs_every_term: bool,
    /// How many nodes the evaluation of one element visits.
    pub cost: usize,
}

/// Where a list of subscripts points.
pub enum Location {
    /// The element at this row-major offset.
    At(usize),
    OutOfRange,
    /// Out of range in a `take` with `mode=fill`, which then gives NaN or an extreme integer.
    Filled,
}

/// The contents of every tensor just before a statement runs. A tensor that has no value yet is `None`.
pub struct Scope<'a> {
    pub case: &'a Case,
    pub tables: &'a [Option<Table>],
    /// Set once rounding decides whether an element is present.
    pub is_in_doubt: std::cell::Cell<bool>,
}

impl Node<'_> {
    /// Whether every read of a sparse tensor in the expression uses `index`.
    fn sparse_reads_all_use(&self, index: Id) -> bool {
        match self.expr {
            Expr::Read(..) => !matches!(self.pattern, Pattern::Sparse(..)) || self.expr.free_indices().contains(&index),
            _ => self.operands.iter().all(|operand| operand.sparse_reads_all_use(index)),
        }
    }
}

impl Scope<'_> {
    fn table(&self, tensor: Id) -> &Table {
        self.tables[tensor].as_ref().expect("checked")
    }

    pub fn needs(&self, exprs: &[Expr]) -> TypeDemands {
        TypeDemands::of_all(exprs, &|tensor| self.table(tensor).element)
    }

    fn is_declared(&self, dimension: Id) -> bool {
        !self.case.is_formula(dimension) && self.case.dimensions_of(&self.case.signature()).contains(&dimension)
    }

    /// The size of a dimension that a statement names, or `None` if neither a number nor an argument gives it.
    pub fn written_size(&self, dimension: Id) -> Option<usize> {
        let is_known = match self.case.dimensions[dimension] {
            Dimension::Literal(_) => true,
            Dimension::Named(_) => self.is_declared(dimension),
            _ => self.case.dimensions_of(&self.case.inputs()).contains(&dimension),
        };
        is_known.then(|| self.case.size(dimension))
    }

    /// Whether `tensor` has the values in its table when it is read in `domain`. An expression that is written in place
    /// computes in the type of the statement around it, which may not be the type that it was evaluated in.
    pub fn keeps_its_type(&self, tensor: Id, domain: Domain) -> bool {
        let element = self.table(tensor).element;
        self.case.tensors[tensor].role != Role::Inline || [Element::Bool, domain.element].contains(&element)
    }

    /// Types `expr` for a statement that computes in `domain`. Returns `None` if the expression is ill-typed, or the
    /// manual leaves its meaning open.
    pub fn check<'e>(&self, expr: &'e Expr, domain: Domain) -> Option<Node<'e>> {
        let inner = self.operand_domain(expr, domain)?;
        let operands: Vec<Node> =
            expr.operands().iter().map(|operand| self.check(operand, inner)).collect::<Option<_>>()?;
        // Of a tensor whose pattern is left open, only the values can be used.
        let is_open =
            |operand: &Expr| matches!(operand, Expr::Read(tensor, _) if self.table(*tensor).has_uncertain_pattern);
        (matches!(expr, Expr::Apply(Op::Dense, _)) || !expr.operands().iter().any(is_open)).then_some(())?;
        let patterns: Vec<Pattern> = operands.iter().map(|operand| operand.pattern).collect();
        let cost = 1 + operands.iter().map(|operand| operand.cost).sum::<usize>();
        let mut node =
            Node { expr, domain, pattern: Pattern::Full, operands, present: Vec::new(), needs_every_term: false, cost };
        match expr {
            Expr::Read(tensor, subscripts) => node.pattern = self.check_read(*tensor, subscripts, domain)?,
            Expr::Literal(value) => node.pattern = Pattern::Constant(domain.convert(literal(*value))),
            Expr::Index(_) => {}
            Expr::Call(..) => return None,
            Expr::Size(dimension) => {
                let is_named = matches!(self.case.dimensions[*dimension], Dimension::Named(_));
                (is_named && self.is_declared(*dimension)).then_some(())?;
            }
            Expr::Apply(op, _) => (node.pattern, node.present) = pattern::of_operation(*op, &patterns, domain)?,
            Expr::Reduce(reduction, indices, body) => {
                indices.iter().all(|&index| body.sizes(index)).then_some(())?;
                let extents = || indices.iter().map(|&index| self.case.extent(index));
                // In a reduction with no terms, the pattern comes from the operands that lack the empty index. This
                // evaluator cannot work that out, so it refuses the kernel.
                let mut empty = indices.iter().filter(|&&index| self.case.extent(index) == 0);
                (matches!(patterns[0], Pattern::Full) || empty.all(|&index| node.sparse_reads_all_use(index)))
                    .then_some(())?;
                node.cost = cost.saturating_mul(extents().map(|extent| extent.max(1)).product());
                (node.pattern, node.needs_every_term) =
                    pattern::of_reduction(*reduction, patterns[0], extents().product(), domain)?;
            }
        }
        Some(node)
    }

    /// Returns the type in which the operands of `expr` are computed, if `expr` itself is computed in `around`.
    fn operand_domain(&self, expr: &Expr, around: Domain) -> Option<Domain> {
        let demands = self.needs(expr.operands());
        let standalone = Domain { is_certain: false, ..demands.domain(Element::Bool, Element::F32) };
        let is_complex = demands.kind() == ElementKind::Complex;
        // When arithmetic on a `u64` is compared with a signed number, each side keeps its type. This evaluator uses
        // one type for both sides, so it refuses such a comparison.
        let wraps = |operand: &Expr| {
            !operand.operands().is_empty() && self.needs(std::slice::from_ref(operand)).operands == Element::U64
        };
        match expr {
            Expr::Apply(op, operands)
                if Op::COMPARISONS.contains(op) && standalone.element == Element::I64 && operands.iter().any(wraps) =>
            {
                None
            }
            Expr::Apply(Op::Less | Op::LessEqual | Op::Greater | Op::GreaterEqual, _) => {
                (!is_complex).then_some(standalone)
            }
            Expr::Apply(Op::Min | Op::Max, _) | Expr::Reduce(Reduction::Min | Reduction::Max, ..) => {
                (around.element.kind() != ElementKind::Complex).then_some(around)
            }
            Expr::Apply(Op::Cast(to), _) => {
                (!is_complex || to.kind() >= ElementKind::Float).then_some(demands.cast_domain(*to, around.element))
            }
            Expr::Apply(Op::Abs, _) if is_complex => Some(standalone),
            Expr::Apply(op, _) if is_condition(*op) => Some(standalone),
            Expr::Reduce(Reduction::Any | Reduction::All, ..) => Some(standalone),
            _ => Some(around),
        }
    }

    fn check_read(&self, tensor: Id, subscripts: &[Subscript], domain: Domain) -> Option<Pattern> {
        self.check_subscripts(tensor, subscripts)?;
        let table = self.table(tensor);
        let fills = matches!(subscripts.first(), Some(Subscript::Gather { mode: GatherMode::Fill, .. }));
        match table.pattern {
            _ if !self.keeps_its_type(tensor, domain) => None,
            Pattern::Sparse(..) if table.has_uncertain_pattern => None,
            _ if self.pads_with_zeros(tensor, subscripts) => {
                (!fills).then_some(Pattern::Sparse(domain.convert(Value::ZERO), AbsenceCause::Range))
            }
            Pattern::Sparse(absent, cause) => (!fills).then_some(Pattern::Sparse(domain.convert(absent), cause)),
            _ if may_miss(subscripts) => Some(Pattern::Sparse(domain.convert(Value::ZERO), AbsenceCause::Range)),
            _ => Some(Pattern::Full),
        }
    }

    /// Whether this read may fall outside a `let` whose fill value is not 0. Elements outside it still read as 0.
    fn pads_with_zeros(&self, tensor: Id, subscripts: &[Subscript]) -> bool {
        let is_not_zero =
            matches!(self.table(tensor).pattern, Pattern::Sparse(absent, _) if absent.truth() != Some(false));
        is_not_zero && self.case.tensors[tensor].role.is_temporary() && may_miss(subscripts)
    }

    /// Returns `None` if a gather index is out of range, since the plan decides whether that index is ever read and so
    /// whether the call fails.
    pub fn check_subscripts(&self, tensor: Id, subscripts: &[Subscript]) -> Option<()> {
        for (subscript, size) in subscripts.iter().zip(self.case.shape(tensor)) {
            let size = size as i128;
            let is_valid = match subscript {
                Subscript::Affine { size: Some(dimension), .. } => self.is_declared(*dimension),
                Subscript::Gather { ids, at, mode } => {
                    self.check_subscripts(*ids, at)?;
                    let fits = |cell: &Cell| matches!(cell.value, Value::Integer(id) if (-size..size).contains(&id));
                    if *mode == GatherMode::Strict { self.table(*ids).cells.iter().all(fits) } else { size > 0 }
                }
                _ => true,
            };
            is_valid.then_some(())?;
        }
        Some(())
    }

    /// Finds the element that `subscripts` point at in a tensor of this `shape`.
    pub fn locate(&self, shape: &[usize], subscripts: &[Subscript], index_values: &[usize]) -> Location {
        let mut flat = 0;
        for (subscript, &size) in subscripts.iter().zip(shape) {
            let limit = size as i128;
            let coordinate = match subscript {
                Subscript::Index(index) => index_values[*index] as i128,
                Subscript::Broadcast => 0,
                Subscript::Affine { terms, size, offset } => {
                    let weighted: i64 = terms.iter().map(|&(weight, index)| weight * index_values[index] as i64).sum();
                    (weighted + size.map_or(0, |size| self.case.signed_size(size)) + offset).into()
                }
                Subscript::Gather { ids, at, mode } => {
                    let Some(Value::Integer(id)) = self.read(*ids, at, index_values) else {
                        return Location::OutOfRange;
                    };
                    match mode {
                        GatherMode::Clip => id.clamp(0, limit - 1),
                        GatherMode::Fill if !(-limit..limit).contains(&id) => return Location::Filled,
                        _ => id.rem_euclid(limit),
                    }
                }
            };
            if !(0..limit).contains(&coordinate) {
                return Location::OutOfRange;
            }
            flat = flat * size + coordinate as usize;
        }
        Location::At(flat)
    }

    /// Returns the value that a read gives, or `None` if the element is absent or out of range.
    fn read(&self, tensor: Id, subscripts: &[Subscript], index_values: &[usize]) -> Option<Value> {
        let table = self.table(tensor);
        match self.locate(&table.shape, subscripts, index_values) {
            Location::At(flat) if self.pads_with_zeros(tensor, subscripts) => Some(table.cells[flat].value),
            Location::At(flat) => {
                Some(table.cells[flat]).filter(|cell| cell.presence != Presence::Absent).map(|cell| cell.value)
            }
            Location::OutOfRange => None,
            Location::Filled => Some(match (table.element.kind(), table.element.limits()) {
                (ElementKind::Float | ElementKind::Complex, _) => Value::real(f64::NAN),
                (_, (0, greatest)) => Value::Integer(greatest),
                (_, (least, _)) => Value::Integer(least),
            }),
        }
    }

    pub fn evaluate(&self, node: &Node, index_values: &mut [usize]) -> Cell {
        let convert = |value| node.domain.convert(value);
        let value = match (node.expr, node.pattern) {
            (_, Pattern::Constant(value)) => Some(value),
            (Expr::Read(tensor, subscripts), _) => self.read(*tensor, subscripts, index_values).map(convert),
            (Expr::Index(index), _) => Some(convert(Value::Integer(index_values[*index] as i128))),
            (Expr::Size(dimension), _) => Some(convert(Value::Integer(self.case.size(*dimension) as i128))),
            (Expr::Apply(op, _), _) => self.operate(node, *op, index_values),
            (Expr::Reduce(reduction, indices, _), _) => self.reduce(node, *reduction, indices, index_values),
            (Expr::Literal(_), _) => unreachable!("a literal is constant"),
            (Expr::Call(..), _) => unreachable!("it is no part of an expression"),
        };
        value.map_or_else(|| Cell::absent(node.pattern.default_value().expect("it is sparse")), Cell::present)
    }

    /// Returns the value of an elementwise operation, or `None` where its result is absent.
    fn operate(&self, node: &Node, op: Op, index_values: &mut [usize]) -> Option<Value> {
        let mut cells = [Cell::absent(Value::Unknown); 3];
        for (cell, operand) in cells.iter_mut().zip(&node.operands) {
            *cell = self.evaluate(operand, index_values);
        }
        let are_present =
            |required: &Vec<usize>| required.iter().all(|&operand| cells[operand].presence == Presence::Present);
        if matches!(node.pattern, Pattern::Sparse(..)) && !node.present.iter().any(are_present) {
            return None;
        }
        Some(match op {
            Op::Stored => node.domain.convert(Value::ONE),
            Op::Dense => cells[0].value,
            Op::Keep | Op::DropZeros => {
                let passes = cells[node.operands.len() - 1].value.truth();
                self.is_in_doubt.set(self.is_in_doubt.get() || passes.is_none());
                passes?.then_some(cells[0].value)?
            }
            Op::Where => cells[0].value.truth().map_or(Value::Unknown, |truth| cells[if truth { 1 } else { 2 }].value),
            // A complex operand brings its own precision.
            Op::Abs => node.domain.convert(node.operands[0].domain.apply(op, cells[0].value, cells[0].value)),
            _ => node.domain.apply(op, cells[0].value, cells[node.operands.len() - 1].value),
        })
    }

    /// Returns the value of a reduction, or `None` where its result is absent.
    fn reduce(&self, node: &Node, reduction: Reduction, indices: &[Id], index_values: &mut [usize]) -> Option<Value> {
        let (op, identity) = pattern::fold_of(reduction, node.domain);
        let (mut total, mut terms, mut present) = (None, 0, 0);
        self.for_each_point(indices, index_values, &mut |index_values| {
            let cell = self.evaluate(&node.operands[0], index_values);
            let start = if matches!(op, Op::Min | Op::Max) { cell.value } else { identity };
            total = Some(node.domain.apply(op, total.unwrap_or(start), cell.value));
            terms += 1;
            present += usize::from(cell.presence == Presence::Present);
        });
        let is_present =
            matches!(node.pattern, Pattern::Full) || if node.needs_every_term { present == terms } else { present > 0 };
        is_present.then(|| total.unwrap_or(identity).in_any_order(terms, node.domain.element))
    }

    pub fn for_each_point(&self, indices: &[Id], index_values: &mut [usize], visit: &mut dyn FnMut(&mut [usize])) {
        let Some((&index, inner)) = indices.split_first() else { return visit(index_values) };
        for coordinate in 0..self.case.extent(index) {
            index_values[index] = coordinate;
            self.for_each_point(inner, index_values, visit);
        }
    }
}

/// Whether the subscripts may point outside their tensor, which only an affine subscript can.
fn may_miss(subscripts: &[Subscript]) -> bool {
    flatten_subscripts(subscripts).iter().any(|subscript| matches!(subscript, Subscript::Affine { .. }))
}

fn literal(value: f64) -> Value {
    if value.fract() == 0.0 { Value::Integer(value as i128) } else { Value::real(value) }
}
