//! Refuses a call whose sparse results are certain not to fit in memory, before it does any work.
//!
//! A sparse result grows as its entries are appended, so `y = exp(a)` would use up all memory before it failed. But
//! wherever `a` is absent, `y` is 1, which has to be stored. Reasoning of this kind gives a lower bound on a result's
//! entries, and so does an outer product of patterns. The bound needs only the shapes, the counts of entries and the
//! scalar arguments.
//!
//! *Density* here is the fraction of a tensor's points at which it is present.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Dim, Function, Level, LevelKind, Number, NumberKind, TensorType};
use sparsec_runtime::exec::call::KernelSignature;
use sparsec_runtime::{ElementValue, Tensor, check_room_for};

use super::{Access, AtMost, Expr, Fill, IndexVar, Indexed, Leaf, Loop, Operator, Presence, Program, Step, TensorVar};

/// Fails if the sparse results of `function` are certain not to fit in memory. `sizes` holds the values of the
/// signature's named dimensions.
pub fn check(
    function: &Function,
    signature: &KernelSignature,
    sizes: &[u64],
    arguments: &[&Tensor],
) -> sparsec_runtime::Result<()> {
    let size = |size: &Dim| signature.resolve(size, sizes) as f64;
    let points = |ty: &TensorType| ty.shape.iter().map(size).product::<f64>();
    let is_small = signature.results.iter().all(|result| points(&result.ty) < MIN_CHECKED_POINTS);
    let Some(program) = (!is_small).then(|| Program::read(function).ok()).flatten() else { return Ok(()) };

    let known =
        program.params.iter().cloned().zip(arguments.iter().map(|argument| DensityFacts::of(argument))).collect();
    let mut analysis = DensityAnalysis { known, size: &size };
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        analysis.known.insert(statement.result.clone(), analysis.facts(&statement.whole_body()));
    }
    let (largest_operand, mut bytes) =
        (arguments.iter().map(|argument| argument.values().len()).max().unwrap_or(0), 0.0);
    for (tensor, result) in program.results.iter().zip(&signature.results) {
        // A result with no more entries than an operand may share that operand's arrays, so it is not counted.
        let entries = (analysis.known[tensor].at_least.density * points(&result.ty)).round();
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

/// The check is skipped if every result has fewer points than this, since such results are computed too quickly for a
/// prediction to pay.
const MIN_CHECKED_POINTS: f64 = (1 << 20) as f64;

/// Whether [`check`] might find that a sparse result of `program` has more entries than its operands. Calls to other
/// kernels skip the check.
pub fn outgrows_operands(program: Program) -> bool {
    let mut outgrowing = Vec::new();
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        let is_broadcast = |access: &Access| {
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

/// Returns the bytes that each entry needs for itself: its value, and its coordinates in the levels where entries do
/// not share one.
fn entry_bytes(ty: &TensorType, shape: &[usize]) -> usize {
    let levels = ty.encoding.levels();
    let unshared = &levels[levels.iter().rposition(|level| level.kind != LevelKind::Singleton).unwrap_or(0)..];
    let bytes = |level: &Level| {
        let needed = ty.encoding.default_coordinate_width(level.size(shape).saturating_sub(1) as u64);
        ty.encoding.coordinate_width.unwrap_or(needed).scalar().bytes()
    };
    ty.element.bytes() + unshared.iter().filter(|level| level.has_coordinates()).map(bytes).sum::<usize>()
}

/// A lower bound on density, with the indices that the pattern depends on. Patterns that depend on different indices
/// form an outer product, so their densities multiply.
#[derive(Clone)]
struct AtLeast {
    density: f64,
    indices: Vec<IndexVar>,
}

impl Presence for AtLeast {
    fn everywhere() -> AtLeast {
        AtLeast { density: 1.0, indices: Vec::new() }
    }

    fn both(self, other: AtLeast) -> AtLeast {
        let is_outer = self.indices.iter().all(|index| !other.indices.contains(index));
        let density =
            if is_outer { self.density * other.density } else { (self.density + other.density - 1.0).max(0.0) };
        AtLeast { density, indices: [self.indices, other.indices].concat() }
    }

    fn either(self, other: AtLeast) -> AtLeast {
        if self.density < other.density { other } else { self }
    }
}

/// A value that a tensor or an expression has nearly everywhere.
#[derive(Clone, Copy)]
struct CommonValue {
    value: Number,
    /// An upper bound on the fraction of points that have another value.
    exceptions: f64,
}

/// What is known about the pattern and the values of a tensor or an expression, for the arguments of one call.
#[derive(Clone)]
struct DensityFacts {
    common: Option<CommonValue>,
    at_least: AtLeast,
    at_most: AtMost,
}

impl DensityFacts {
    /// The facts for something that is present everywhere, and equal to `constant` if that is known.
    fn full(constant: Option<Number>) -> DensityFacts {
        let common = constant.map(|value| CommonValue { value, exceptions: 0.0 });
        DensityFacts { common, at_least: AtLeast::everywhere(), at_most: AtMost(1.0) }
    }

    /// The facts for something whose density lies between `least` and `most`.
    fn sparse(fill: Fill, [least, most]: [f64; 2]) -> DensityFacts {
        let at_least = AtLeast { density: least, indices: Vec::new() };
        let common = fill.number().map(|value| CommonValue { value, exceptions: most });
        DensityFacts { common, at_least, at_most: AtMost(most) }
    }

    fn of(argument: &Tensor) -> DensityFacts {
        let (encoding, values) = (argument.encoding(), argument.values());
        if encoding.is_dense() {
            return DensityFacts::full((values.len() == 1).then(|| as_real(values.value(0))).flatten());
        }
        let density = values.len() as f64 / argument.shape().iter().map(|&size| size as f64).product::<f64>().max(1.0);
        let has_padding = !encoding.is_plain() || encoding.levels().iter().any(Level::has_gaps);
        let fill = Fill::Absent(encoding.fill.cast(argument.element()));
        DensityFacts::sparse(fill, [if has_padding { 0.0 } else { density }, density.min(1.0)])
    }
}

/// Returns `value` as a real number, or `None` if it has an imaginary part.
fn as_real(value: ElementValue) -> Option<Number> {
    match value {
        ElementValue::Integer(value) => Some(Number::integer(value)),
        ElementValue::Real(value) => Some(Number::float(value)),
        ElementValue::Complex(value) => (value.im == 0.0).then(|| Number::float(value.re)),
    }
}

struct DensityAnalysis<'a> {
    /// The facts for the parameters, and for the results of the statements seen so far.
    known: FxHashMap<TensorVar, DensityFacts>,
    /// Gives the value of a size in this call.
    size: &'a dyn Fn(&Dim) -> f64,
}

impl DensityAnalysis<'_> {
    fn facts(&self, expr: &Expr) -> DensityFacts {
        match expr {
            Expr::Read(access) if access.has_distinct_indices() => {
                let mut facts = self.known[&access.tensor].clone();
                facts.at_least.indices = access.indices();
                facts
            }
            Expr::Literal(number, _) => DensityFacts::full(Some(*number)),
            Expr::Apply(operator, operands) => self.of_operation(*operator, operands),
            _ if expr.is_full() => DensityFacts::full(None),
            Expr::Reduce(_, loops, body) => {
                let terms: f64 = Loop::indices(loops).iter().map(|index| (self.size)(&index.size)).product();
                DensityFacts::sparse(expr.fill(), [0.0, (self.facts(body).at_most.0 * terms).min(1.0)])
            }
            _ => DensityFacts::sparse(expr.fill(), [0.0, 1.0]),
        }
    }

    fn of_operation(&self, operator: Operator, operands: &[Expr]) -> DensityFacts {
        let (facts, ty) = (
            Vec::from_iter(operands.iter().map(|operand| self.facts(operand))),
            operands[operands.len() - 1].element(),
        );
        let rule = operator.rule(&Vec::from_iter(operands.iter().map(Expr::fill)), ty);
        let at_most = rule.presence(&Vec::from_iter(facts.iter().map(|operand| operand.at_most)));
        if let Operator::Without(dropped) = operator {
            let kept = facts[0].common.filter(|common| common.value != dropped);
            let density = kept.map_or(0.0, |common| (1.0 - common.exceptions).max(0.0));
            return DensityFacts {
                common: facts[0].common,
                at_least: AtLeast { density, indices: operands[0].indices() },
                at_most,
            };
        }
        let computed = || {
            let (values, exceptions): (Vec<Number>, Vec<f64>) = facts
                .iter()
                .map(|operand| operand.common.map(|common| (common.value, common.exceptions)))
                .collect::<Option<_>>()?;
            let value = operator.evaluate(&values, ty);
            // `evaluate` works on real numbers, so a result that is not finite may stand for any complex number.
            (ty.kind() != NumberKind::Complex || value.is_finite())
                .then(|| CommonValue { value, exceptions: exceptions.iter().sum() })
        };
        let common = if let Fill::Absent(value) = rule.fill {
            Some(CommonValue { value, exceptions: at_most.0 })
        } else {
            computed()
        };
        DensityFacts {
            common,
            at_least: rule.presence(&Vec::from_iter(facts.iter().map(|operand| operand.at_least.clone()))),
            at_most,
        }
    }
}
