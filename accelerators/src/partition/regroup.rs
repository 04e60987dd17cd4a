//! Which statements get grids of their own. A `let` with one use moves into it, and then a sum that every tile along some
//! index would repeat moves out.

use sparsec_compiler::planner::{Estimates, MAX_GROWTH};
use sparsec_compiler::tensor::transforms::inline;
use sparsec_compiler::tensor::{
    Access, Expr, Fill, IndexVar, Indexed, Loop, Operator, Program, Statement, Step, Subscript, TensorVar,
};
use sparsec_dialects::{Encoding, Level, LevelKind, MAX_RANK, Span, TensorType};

/// `volume` is how many values the largest operand has.
pub fn run(program: Program, volume: f64) -> Program {
    let mut program = inline::single_use_lets(program);
    let mut extractor = Extractor { steps: Vec::new(), most_points: MAX_GROWTH * volume.max(1024.0) };
    for step in std::mem::take(&mut program.steps) {
        match step {
            Step::Compute(statement) => extractor.add(statement),
            check => extractor.steps.push(check),
        }
    }
    Program { steps: extractor.steps, ..program }
}

struct Extractor {
    steps: Vec<Step>,
    most_points: f64,
}

impl Extractor {
    fn add(&mut self, statement: Statement) {
        let body = self.extract(&statement.body, &statement.indices, &statement.result.name, statement.location);
        self.steps.push(Step::Compute(statement.with_body(body)));
    }

    fn extract(&mut self, expr: &Expr, enclosing: &[IndexVar], name: &str, location: Span) -> Expr {
        if !expr.has_reduction() || matches!(expr, Expr::Apply(Operator::Stored, _)) {
            return expr.clone();
        }
        let (used, unused): (Vec<IndexVar>, Vec<IndexVar>) =
            enclosing.iter().cloned().partition(|index| expr.uses(index));
        let sizes = Estimates::default();
        if sizes.points_of(&unused) > 1.0
            && used.len() <= MAX_RANK
            && let Some(ty) =
                holding(expr, &used).filter(|ty| !ty.encoding.is_dense() || sizes.points_of(&used) <= self.most_points)
        {
            let own: Vec<IndexVar> = used.iter().map(|index| IndexVar::new(&index.name, index.size.clone())).collect();
            let bindings: Vec<_> = used.iter().cloned().zip(own.iter().cloned().map(Subscript::Index)).collect();
            let temporary = TensorVar::new(&format!("{name}_part"), ty);
            self.add(Statement::new(temporary.clone(), own, expr.substitute(&bindings), location));
            return Expr::Read(Access::new(&temporary, &used));
        }
        let own = if let Expr::Reduce(_, loops, _) = expr { Loop::indices(loops) } else { Vec::new() };
        expr.map_children(|child| self.extract(child, &[enclosing, &own].concat(), name, location))
    }
}

/// A type that holds just the pattern of `expr` over `indices`, with dense levels for the last that it does not depend on.
fn holding(expr: &Expr, indices: &[IndexVar]) -> Option<TensorType> {
    let mut ty = TensorType::dense(expr.element(), indices.iter().map(|index| index.size.clone()).collect());
    if let Fill::Absent(fill) = expr.fill() {
        let pattern = expr.pattern();
        let sparse = indices.iter().rposition(|index| pattern.uses(index))?;
        let level = |at| Level::new(at, if at <= sparse { LevelKind::Compressed } else { LevelKind::Dense });
        ty.encoding = Encoding::new((0..indices.len()).map(level)).ok()?;
        ty.encoding.fill = fill;
    }
    Some(ty)
}
