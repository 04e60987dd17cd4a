//! Long sums in single precision, for upstream. It adds terms one after another, so twenty million ones would sum to 2^24.
//!
//!     y[i] = sum[j](a[i, j])        y[i] = f32(sum[j](f64(a[i, j])))

use rustc_hash::FxHashMap;
use sparsec_dialects::{Reduction, Scalar};
use sparsec_runtime::Tensor;

use crate::algebra::{Access, Expr, Fill, Index, Indexed, Loop, Program, Step, Subscript};
use crate::passes::plan::Estimates;

/// The most terms that a sum may add in single precision.
const MAX_TERMS: f64 = 4096.0;

/// `program`, whose sizes are those of `arguments`, with its long sums in double precision. `None` if it has none.
pub fn widen(program: &Program, arguments: &[&Tensor]) -> sparsec_runtime::Result<Option<Program>> {
    let (mut widened, sums) = (program.clone(), Sums { program, arguments });
    let mut is_changed = false;
    for step in &mut widened.steps {
        let Step::Compute(statement) = step else { continue };
        let body = sums.widen(&statement.body)?;
        is_changed |= body != statement.body;
        statement.body = body;
    }
    Ok(is_changed.then_some(widened))
}

struct Sums<'a> {
    program: &'a Program,
    arguments: &'a [&'a Tensor<'a>],
}

impl Sums<'_> {
    fn widen(&self, expr: &Expr) -> sparsec_runtime::Result<Expr> {
        // Sums that lie directly inside each other are written as one.
        let (mut summed, mut term) = (Vec::new(), expr);
        while let Expr::Reduce(Reduction::Sum, loops, inner) = term {
            summed.extend(Loop::indices(loops));
            term = inner;
        }
        let wide = if expr.element() == Scalar::C64 { Scalar::C128 } else { Scalar::F64 };
        if matches!(expr.element(), Scalar::F32 | Scalar::C64) && self.is_long(&summed, term)? {
            return Ok(Expr::reduce(Reduction::Sum, &summed, self.widen(term)?.cast(wide)).cast(expr.element()));
        }
        let children = expr.children().iter().map(|child| self.widen(child));
        let mut children = children.collect::<sparsec_runtime::Result<Vec<_>>>()?.into_iter();
        Ok(expr.map_children(|_| children.next().expect("there is one for each")))
    }

    /// Whether the sum of `term` may have too many terms. A sparse factor bounds them by its fullest fiber.
    fn is_long(&self, summed: &[Index], term: &Expr) -> sparsec_runtime::Result<bool> {
        let points = |outside: Option<&Access>| {
            let free = summed.iter().filter(|index| outside.is_none_or(|access| !access.uses(index)));
            Estimates::default().points(free.map(|index| &index.size))
        };
        let mut most = points(None);
        for factor in term.factors() {
            let [access] = factor.accesses()[..] else { continue };
            let number = self.program.params.iter().position(|param| *param == access.tensor);
            let bounds = !access.is_dense() && access.has_distinct_indices() && factor.has_pattern_of(access);
            if let Some(number) = number.filter(|_| most > MAX_TERMS && bounds && factor.fill() == Fill::ZERO) {
                most = most.min(fullest_fiber(self.arguments[number], access, summed)? * points(Some(access)));
            }
        }
        Ok(most > MAX_TERMS)
    }
}

/// The most entries of `tensor` that agree in all the subscripts of `access` but the `summed` ones.
fn fullest_fiber(tensor: &Tensor, access: &Access, summed: &[Index]) -> sparsec_runtime::Result<f64> {
    let entries = tensor.entries()?;
    let is_kept = |subscript: &Subscript| !summed.iter().any(|index| subscript.is(index));
    let kept = Vec::from_iter(access.subscripts.iter().zip(&entries.coordinates).filter(|own| is_kept(own.0)));
    let mut counts: FxHashMap<Vec<u64>, u64> = FxHashMap::default();
    for entry in 0..entries.values.len() {
        *counts.entry(kept.iter().map(|own| own.1[entry]).collect()).or_default() += 1;
    }
    Ok(counts.into_values().max().unwrap_or(0) as f64)
}
