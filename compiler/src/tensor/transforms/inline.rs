//! Inlining: puts the definition of a `let` in place of each read of it, so that the temporary is never stored.
//!
//! ```text
//! let t[i, j] = sum[k](a[i, k] * b[k, j])
//! y[i, j] = s[i, j] * t[i, j]                   y[i, j] = s[i, j] * sum[k](a[i, k] * b[k, j])
//! ```
//!
//! The product is then computed only where `s` has an entry. This module says when inlining keeps a program's meaning,
//! and does the substitution. Its two callers decide whether inlining pays. The planner goes by a `let`'s uses, its
//! size and its readers' density, in `planner/search/statements/`. The accelerators' partitioner calls
//! [`single_use_lets`].

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Number, Opcode};

use crate::tensor::{
    Access, Expr, Fill, IndexVar, MAX_DEPTH, MAX_LOOPS, MAX_NODES, Operator, Program, Statement, Step, Subscript,
    TensorVar,
};

/// The value of a `let` as a function of its indices.
#[derive(Clone)]
pub struct LetDefinition {
    pub indices: Vec<IndexVar>,
    pub value: Expr,
}

impl LetDefinition {
    pub fn of(statement: &Statement) -> LetDefinition {
        let body = statement.body.clone();
        // A read of a dense temporary is always present, and so must be what replaces it.
        let value = if body.is_full() { body.into_full() } else { body };
        LetDefinition { indices: statement.indices.clone(), value }
    }

    /// Whether [`LetDefinition::at`] can replace `access`.
    ///
    /// A subscript such as `i + 1` may be out of range, where the read is absent. The definition is then evaluated out
    /// of range too, under a test, which is safe only if it reads nothing but dense tensors at plain subscripts.
    pub fn can_replace(&self, access: &Access) -> bool {
        let element = self.value.element();
        access.constraints().next().is_none()
            || (access.is_dense()
                && access.tensor.ty.fill() == Number::ZERO
                && element.widened() == element
                && self.value.accesses().iter().all(|inner| inner.is_full() && inner.gathers().next().is_none())
                && !self.value.any(&mut |node| matches!(node, Expr::Coordinate(_) | Expr::Within(_))))
    }

    /// The expression that replaces `access`.
    pub fn at(&self, access: &Access) -> Expr {
        let value = self.value.substitute(&access.bindings(&self.indices));
        if access.constraints().next().is_none() {
            return value;
        }
        let element = access.tensor.ty.element;
        let is_in_range = access.constraints().map(|constraint| Expr::Within(constraint).cast(element));
        Expr::product(is_in_range.chain([value.into_full()]), element)
    }
}

/// Whether `statement` defines a temporary that may be inlined, or stored in another format, without changing what the
/// `later` steps compute.
///
/// The temporary must not be a result of the kernel, nor supply the integers of a gather. Its declared format must
/// store exactly the entries that its expression has, since a format that adds entries or changes the fill value is
/// part of the program's meaning.
pub fn is_inlinable(program: &Program, statement: &Statement, later: &[Step]) -> bool {
    stores_just_its_pattern(statement)
        && !program.results.contains(&statement.result)
        && !later.iter().any(|step| step.inputs().contains(&(&statement.result, true)))
}

/// Whether `user` would stay within the limits on a statement's size and depth with this new `body`.
pub fn is_within_limits(user: &Statement, body: &Expr) -> bool {
    body.node_count() <= MAX_NODES && body.depth() <= MAX_DEPTH && user.indices.len() + body.loop_depth() <= MAX_LOOPS
}

/// Inlines each `let` that is read just once, at plain indices. That never adds to the size of the program.
pub fn single_use_lets(program: Program) -> Program {
    single_use_lets_where(program, |_| true)
}

/// Like [`single_use_lets`], but only for those that `is_wanted`.
pub fn single_use_lets_where(mut program: Program, is_wanted: impl Fn(&Statement) -> bool) -> Program {
    let mut position = 0;
    while position < program.steps.len() {
        let wanted = program.steps[position].as_statement().filter(|statement| is_wanted(statement));
        match wanted.and_then(|_| inline_into_only_user(&program, position)) {
            Some((user_position, user)) => {
                program.steps[user_position] = Step::Compute(user);
                program.steps.remove(position);
            }
            None => position += 1,
        }
    }
    program
}

/// If the step at `position` is a `let` that can be inlined into its only user, returns the user's position and the
/// rewritten user.
fn inline_into_only_user(program: &Program, position: usize) -> Option<(usize, Statement)> {
    let later = &program.steps[position + 1..];
    let definition =
        program.steps[position].as_statement().filter(|&statement| is_inlinable(program, statement, later))?;
    let offset = only_reader(later, &definition.result)?;
    let user = later[offset].as_statement()?;
    let access = user.body.accesses().into_iter().find(|access| access.tensor == definition.result)?;
    let tests_presence =
        |node: &Expr| matches!(node, Expr::Apply(Operator::Stored, _)) && node.accesses().contains(&access);
    let has_plain_indices = access.subscripts.iter().all(|subscript| matches!(subscript, Subscript::Index(_)));
    if !has_plain_indices || user.body.any(&mut |node| tests_presence(node)) {
        return None;
    }
    let body = user.body.replace(&Expr::Read(access.clone()), &LetDefinition::of(definition).at(access));
    is_within_limits(user, &body).then(|| (position + 1 + offset, user.with_body(body)))
}

/// The position of the step that reads `tensor`, if `steps` read it exactly once.
fn only_reader(steps: &[Step], tensor: &TensorVar) -> Option<usize> {
    let mut readers = steps.iter().enumerate().flat_map(|(position, step)| {
        step.inputs().into_iter().filter(|(input, _)| *input == tensor).map(move |_| position)
    });
    readers.next().filter(|_| readers.next().is_none())
}

/// The results of all the statements that are [inlinable](is_inlinable).
pub fn inlinable_lets(program: &Program) -> FxHashSet<TensorVar> {
    let statements = program.steps.iter().filter_map(Step::as_statement);
    let mut lets = FxHashSet::from_iter(
        statements.filter(|&statement| stores_just_its_pattern(statement)).map(|statement| statement.result.clone()),
    );
    let subscripts = program.steps.iter().flat_map(Step::inputs).filter(|&(_, is_a_subscript)| is_a_subscript);
    subscripts.map(|(tensor, _)| tensor).chain(&program.results).for_each(|tensor| _ = lets.remove(tensor));
    lets
}

/// Whether the declared format of a statement's result holds the entries of its expression and no others, with the same
/// fill value.
pub fn stores_just_its_pattern(statement: &Statement) -> bool {
    let ty = &statement.result.ty;
    let ends_sparse = ty.encoding.levels().last().is_some_and(|level| !level.is_full());
    match statement.body.fill() {
        Fill::Absent(fill) => ends_sparse && fill == ty.fill(),
        _ => ty.encoding.is_dense(),
    }
}

/// `statement` with each of these `definitions` inlined wherever it can be. `None` if that changes nothing, or passes a
/// limit.
pub fn substitute(statement: &Statement, definitions: &FxHashMap<TensorVar, LetDefinition>) -> Option<Statement> {
    fn visit(expr: &Expr, definitions: &FxHashMap<TensorVar, LetDefinition>) -> Expr {
        match expr {
            Expr::Read(access)
                if let Some(definition) = definitions.get(&access.tensor)
                    && definition.can_replace(access) =>
            {
                definition.at(access)
            }
            _ => expr.map_children(|child| visit(child, definitions)),
        }
    }
    let reads_one =
        statement.body.any(&mut |node| matches!(node, Expr::Read(access) if definitions.contains_key(&access.tensor)));
    let body = reads_one.then(|| visit(&statement.whole_body(), definitions))?;
    // Copies of copies double in size, so a long chain of them must stop well short of what a statement may hold.
    (body.node_count() <= MAX_NODES / 4 && is_within_limits(statement, &body)).then(|| statement.with_body(body))
}

/// Whether `expr` is a few additions, multiplications and comparisons, which cost less than storing its value.
pub fn is_cheap(expr: &Expr) -> bool {
    use Opcode::{Div, Exp, Log, Pow, Sqrt, Tanh};
    let is_slow = |node: &Expr| {
        matches!(
            node,
            Expr::Reduce(..) | Expr::Apply(Operator::Call(_) | Operator::Arith(Div | Exp | Log | Pow | Sqrt | Tanh), _)
        )
    };
    expr.node_count() <= 16 && !expr.any(&mut |node| is_slow(node))
}

/// Whether `expr` is cheap and loads at most one value that varies, so that reading it from a temporary would save
/// nothing.
pub fn is_as_cheap_as_a_load(expr: &Expr) -> bool {
    is_cheap(expr)
        && expr.node_count() <= 4
        && expr.accesses().iter().filter(|access| !access.subscripts.is_empty()).count() <= 1
}
