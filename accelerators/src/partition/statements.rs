//! Decides which expressions are separate statements, since each statement runs on one grid.
//!
//! A `let` with one use is first inlined, which saves a trip through the machine's memory. Then a reduction that does
//! not depend on some enclosing index is moved out, because every tile along that index would repeat it:
//!
//! ```text
//! y[i, j] = a[i, j] / sum[k](a[i, k])     becomes     let y_part[i] = sum[k](a[i, k])
//!                                                     y[i, j] = a[i, j] / y_part[i]
//! ```

use sparsec_compiler::planner::MAX_GROWTH;
use sparsec_compiler::tensor::estimates::Estimates;
use sparsec_compiler::tensor::transforms::inline;
use sparsec_compiler::tensor::{
    Access, Expr, Fill, IndexVar, Indexed, Loop, Operator, Program, Statement, Step, Subscript, TensorVar,
};
use sparsec_dialects::{Encoding, Level, LevelKind, MAX_RANK, Span, TensorType};

/// `largest_operand` is the most values that any argument stores. It limits the size of a new dense temporary.
pub fn arrange(program: Program, largest_operand: f64) -> Program {
    let mut program = inline::single_use_lets(program);
    let mut extractor =
        ReductionExtractor { steps: Vec::new(), max_dense_elements: MAX_GROWTH * largest_operand.max(1024.0) };
    for step in std::mem::take(&mut program.steps) {
        match step {
            Step::Compute(statement) => extractor.add(statement),
            check => extractor.steps.push(check),
        }
    }
    Program { steps: extractor.steps, ..program }
}

struct ReductionExtractor {
    steps: Vec<Step>,
    /// The most elements that a dense temporary may have.
    max_dense_elements: f64,
}

impl ReductionExtractor {
    /// Appends `statement`, after a new statement for each expression that is moved out of it.
    fn add(&mut self, statement: Statement) {
        let body = self.extract(&statement.body, &statement.indices, &statement.result.name, statement.location);
        self.steps.push(Step::Compute(statement.with_body(body)));
    }

    /// Returns `expr` with each repeated reduction replaced by a read of a new temporary. `enclosing` are the indices
    /// of the loops around `expr`.
    fn extract(&mut self, expr: &Expr, enclosing: &[IndexVar], name: &str, location: Span) -> Expr {
        if !expr.has_reduction() || matches!(expr, Expr::Apply(Operator::Stored, _)) {
            return expr.clone();
        }
        let (used, unused): (Vec<IndexVar>, Vec<IndexVar>) =
            enclosing.iter().cloned().partition(|index| expr.uses(index));
        let sizes = Estimates::default();
        if sizes.points_of(&unused) > 1.0
            && used.len() <= MAX_RANK
            && let Some(ty) = temporary_type(expr, &used)
                .filter(|ty| !ty.encoding.is_dense() || sizes.points_of(&used) <= self.max_dense_elements)
        {
            let fresh_indices: Vec<IndexVar> =
                used.iter().map(|index| IndexVar::new(&index.name, index.size.clone())).collect();
            let bindings: Vec<_> =
                used.iter().cloned().zip(fresh_indices.iter().cloned().map(Subscript::Index)).collect();
            let temporary = TensorVar::new(&format!("{name}_part"), ty);
            self.add(Statement::new(temporary.clone(), fresh_indices, expr.substitute(&bindings), location));
            return Expr::Read(Access::new(&temporary, &used));
        }
        let reduced = if let Expr::Reduce(_, loops, _) = expr { Loop::indices(loops) } else { Vec::new() };
        expr.map_children(|child| self.extract(child, &[enclosing, &reduced].concat(), name, location))
    }
}

/// The type of a temporary that stores exactly the entries of `expr` over `indices`. Trailing indices on which the
/// pattern does not depend get dense levels. `None` if there is no such format.
fn temporary_type(expr: &Expr, indices: &[IndexVar]) -> Option<TensorType> {
    let mut ty = TensorType::dense(expr.element(), indices.iter().map(|index| index.size.clone()).collect());
    if let Fill::Absent(fill) = expr.fill() {
        let pattern = expr.pattern();
        let last_sparse = indices.iter().rposition(|index| pattern.uses(index))?;
        let level = |dimension| {
            Level::new(dimension, if dimension <= last_sparse { LevelKind::Compressed } else { LevelKind::Dense })
        };
        ty.encoding = Encoding::new((0..indices.len()).map(level)).ok()?;
        ty.encoding.fill = fill;
    }
    Some(ty)
}
