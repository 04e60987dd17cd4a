//! Refuses a call whose sparse results are sure not to fit in memory, before it does any work.
//!
//! A sparse result grows as its entries come, so `y = exp(a)` would fill all memory before it failed. But wherever `a` is
//! absent, `y` has a value that is known and has to be stored. That gives a lower bound on its entries, as do products of
//! patterns. The bound reads only shapes, counts of entries and scalar arguments.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Dim, Function, Level, LevelKind, Number, NumberKind, TensorType};
use sparsec_runtime::{ElementValue, Tensor, check_room_for};

use super::{AtMost, Expr, Fill, IndexVar, Indexed, Leaf, Loop, Operator, Presence, Program, Step};
use crate::tensor;
use sparsec_runtime::exec::call::Signature;

/// Fails if the sparse results of `function` are sure not to fit in memory. `sizes` are those of the signature's dimensions.
pub fn check(
    function: &Function,
    signature: &Signature,
    sizes: &[u64],
    arguments: &[&Tensor],
) -> sparsec_runtime::Result<()> {
    let size = |size: &Dim| signature.resolve(size, sizes) as f64;
    let points = |ty: &TensorType| ty.shape.iter().map(size).product::<f64>();
    let is_small = signature.results.iter().all(|result| points(&result.ty) < SMALL);
    let Some(program) = (!is_small).then(|| Program::read(function).ok()).flatten() else { return Ok(()) };

    let known = program.params.iter().cloned().zip(arguments.iter().map(|argument| Facts::of(argument))).collect();
    let mut analysis = Analysis { known, size: &size };
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        analysis.known.insert(statement.result.clone(), analysis.facts(&statement.whole_body()));
    }
    let (largest_operand, mut bytes) = (arguments.iter().map(|own| own.values().len()).max().unwrap_or(0), 0.0);
    for (made, result) in program.results.iter().zip(&signature.results) {
        // A smaller one may share an operand's arrays.
        let entries = (analysis.known[made].at_least.share * points(&result.ty)).round();
        if !result.ty.encoding.is_dense() && entries > largest_operand as f64 {
            let shape = result.shape(sizes);
            bytes += entries * entry_bytes(&result.ty, &shape) as f64;
            check_room_for(bytes as usize).map_err(|error| {
                error.at(format_args!("the result `{}` of shape {shape:?} has at least {entries} entries", result.name))
            })?;
        }
    }
    Ok(())
}

/// A result of fewer points is made in less time than it would be worth predicting.
const SMALL: f64 = (1 << 20) as f64;

/// Whether a sparse result may be known to have more entries than its operands. Other kernels never pay for the bound.
pub fn outgrows_operands(program: Program) -> bool {
    let mut outgrowing = Vec::new();
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        let is_broadcast = |access: &tensor::Access| {
            access.is_bound(&statement.indices) && !statement.indices.iter().all(|index| access.uses(index))
        };
        let outgrows = statement.whole_body().presence(&mut |leaf| match leaf {
            Leaf::Access(access) => is_broadcast(access) || outgrowing.contains(&&access.tensor),
            Leaf::Test(test) => !matches!(test, Expr::Within(_)),
        });
        outgrowing.extend(outgrows.then_some(&statement.result));
    }
    program.results.iter().any(|result| !result.ty.encoding.is_dense() && outgrowing.contains(&result))
}

/// The bytes of a value, and of the coordinates that no other entry shares.
fn entry_bytes(ty: &TensorType, shape: &[usize]) -> usize {
    let levels = ty.encoding.levels();
    let own = &levels[levels.iter().rposition(|level| level.kind != LevelKind::Singleton).unwrap_or(0)..];
    let bytes = |level: &Level| {
        let needed = ty.encoding.default_coordinate_width(level.size(shape).saturating_sub(1) as u64);
        ty.encoding.coordinate_width.unwrap_or(needed).scalar().bytes()
    };
    ty.element.bytes() + own.iter().filter(|level| level.has_coordinates()).map(bytes).sum::<usize>()
}

/// A lower bound on the share of points at which something is present, with the indices on which that depends.
#[derive(Clone)]
struct AtLeast {
    share: f64,
    indices: Vec<IndexVar>,
}

impl Presence for AtLeast {
    fn everywhere() -> AtLeast {
        AtLeast { share: 1.0, indices: Vec::new() }
    }

    fn both(self, other: AtLeast) -> AtLeast {
        let is_outer = self.indices.iter().all(|index| !other.indices.contains(index));
        let share = if is_outer { self.share * other.share } else { (self.share + other.share - 1.0).max(0.0) };
        AtLeast { share, indices: [self.indices, other.indices].concat() }
    }

    fn either(self, other: AtLeast) -> AtLeast {
        if self.share < other.share { other } else { self }
    }
}

/// What is known of a tensor or an expression.
#[derive(Clone)]
struct Facts {
    /// A value that it has at all but at most this share of its points.
    usual: Option<(Number, f64)>,
    at_least: AtLeast,
    at_most: AtMost,
}

impl Facts {
    fn full(usual: Option<Number>) -> Facts {
        Facts { usual: usual.map(|number| (number, 0.0)), at_least: AtLeast::everywhere(), at_most: AtMost(1.0) }
    }

    /// Those of something that is present at between these shares of its points.
    fn sparse(fill: Fill, [least, most]: [f64; 2]) -> Facts {
        let at_least = AtLeast { share: least, indices: Vec::new() };
        Facts { usual: fill.number().map(|number| (number, most)), at_least, at_most: AtMost(most) }
    }

    fn of(argument: &Tensor) -> Facts {
        let (encoding, values) = (argument.encoding(), argument.values());
        if encoding.is_dense() {
            return Facts::full((values.len() == 1).then(|| real(values.value(0))).flatten());
        }
        let share = values.len() as f64 / argument.shape().iter().map(|&size| size as f64).product::<f64>().max(1.0);
        let has_padding = !encoding.is_plain() || encoding.levels().iter().any(Level::has_gaps);
        let fill = Fill::Absent(encoding.fill.cast(argument.element()));
        Facts::sparse(fill, [if has_padding { 0.0 } else { share }, share.min(1.0)])
    }
}

fn real(value: ElementValue) -> Option<Number> {
    match value {
        ElementValue::Integer(value) => Some(Number::integer(value)),
        ElementValue::Real(value) => Some(Number::float(value)),
        ElementValue::Complex(value) => (value.im == 0.0).then(|| Number::float(value.re)),
    }
}

struct Analysis<'a> {
    known: FxHashMap<tensor::TensorVar, Facts>,
    size: &'a dyn Fn(&Dim) -> f64,
}

impl Analysis<'_> {
    fn facts(&self, expr: &Expr) -> Facts {
        match expr {
            Expr::Read(access) if access.has_distinct_indices() => {
                let mut facts = self.known[&access.tensor].clone();
                facts.at_least.indices = access.indices();
                facts
            }
            Expr::Literal(number, _) => Facts::full(Some(*number)),
            Expr::Apply(operator, operands) => self.of_operation(*operator, operands),
            _ if expr.is_full() => Facts::full(None),
            Expr::Reduce(_, loops, body) => {
                let terms: f64 = Loop::indices(loops).iter().map(|index| (self.size)(&index.size)).product();
                Facts::sparse(expr.fill(), [0.0, (self.facts(body).at_most.0 * terms).min(1.0)])
            }
            _ => Facts::sparse(expr.fill(), [0.0, 1.0]),
        }
    }

    fn of_operation(&self, operator: Operator, operands: &[Expr]) -> Facts {
        let (facts, ty) =
            (Vec::from_iter(operands.iter().map(|own| self.facts(own))), operands[operands.len() - 1].element());
        let rule = operator.rule(&Vec::from_iter(operands.iter().map(Expr::fill)), ty);
        let at_most = rule.presence(&Vec::from_iter(facts.iter().map(|own| own.at_most)));
        if let Operator::Without(dropped) = operator {
            let kept = facts[0].usual.filter(|&(usual, _)| usual != dropped);
            let share = kept.map_or(0.0, |(_, others)| (1.0 - others).max(0.0));
            return Facts {
                usual: facts[0].usual,
                at_least: AtLeast { share, indices: operands[0].indices() },
                at_most,
            };
        }
        let computed = || {
            let (numbers, others): (Vec<Number>, Vec<f64>) =
                facts.iter().map(|own| own.usual).collect::<Option<_>>()?;
            let result = operator.evaluate(&numbers, ty);
            // It is evaluated on real numbers, whose NaN may stand for any complex one.
            (ty.kind() != NumberKind::Complex || result.is_finite()).then(|| (result, others.iter().sum()))
        };
        let usual = if let Fill::Absent(fill) = rule.fill { Some((fill, at_most.0)) } else { computed() };
        Facts { usual, at_least: rule.presence(&Vec::from_iter(facts.iter().map(|own| own.at_least.clone()))), at_most }
    }
}
