//! Emits a statement whose sparse result a GPU builds in two phases: first the pattern, and then the values.
//!
//! ```text
//! y[i, j] = sum[k](a[i, k] * b[k, j])       y = sparse.collect (set, i) {
//!                                               for k in a[i], for j in b[k] { sparse.scatter set, j }
//!                                           }
//!                                           for i, for k in a[i], for j in b[k] {
//!                                               sparse.combine a * b, y, (sparse.locate y[i], j)
//!                                           }
//! ```
//!
//! The second phase is an ordinary statement with a known pattern, so it follows the whole schedule. The first takes
//! only the order of the loops within a row, and fits them to the threads that collect one row together.
//! If the loops do not go row by row, as in a transposition, the entries are first thrown into a bucket for each row.

use smallvec::smallvec;
use sparsec_dialects::{
    Immediate, LoopRole, OpKind, Opcode, Reduction, Region, SparseCollectOp, SparseReleaseOp, Type, Value, Values,
    WorkspaceKind, WorkspaceType,
};

use super::scope::LoopScope;
use super::{EmitBody, Sparsifier};
use crate::lower::levels::{THREADS_PER_LONG_ROW, THREADS_PER_SHORT_ROW};
use crate::tensor::{Access, Expr, IndexVar, Loop, Statement, TensorVar};

/// `expr` with serial loops in each of its reductions.
fn with_serial_reductions(expr: &Expr) -> Expr {
    match expr.map_children(with_serial_reductions) {
        Expr::Reduce(reduction, loops, body) => Expr::Reduce(reduction, Loop::serial(&Loop::indices(&loops)), body),
        other => other,
    }
}

/// Loops over `indices` for a group of `threads`. The innermost loop gets `inner_threads` of them, and the outermost
/// gets the rest.
fn loops_for_group(indices: &[IndexVar], threads: u32, inner_threads: u32) -> Vec<Loop> {
    let spread = |index: &IndexVar, threads| Loop { index: index.clone(), role: LoopRole::Spread { threads } };
    let (mut loops, last) = (Loop::serial(indices), indices.len() - 1);
    let inner_threads = if last == 0 { 1 } else { inner_threads.min(threads) };
    if inner_threads > 1 {
        loops.insert(last, spread(&indices[last], inner_threads));
    }
    loops.insert(0, spread(&indices[0], threads / inner_threads));
    loops
}

/// The loops and the body that give the pattern of one row of a result.
struct PatternLoops {
    /// The indices of the dense levels, which select the row.
    row: Vec<IndexVar>,
    /// The index of the compressed level.
    column: IndexVar,
    /// The indices that the loops within a row visit, in order.
    inner: Vec<IndexVar>,
    /// The threads that the schedule gives the innermost loop.
    inner_threads: u32,
    body: Expr,
    /// Whether the body's operands can be searched for a range of columns.
    is_sorted: bool,
}

impl PatternLoops {
    fn of(statement: &Statement) -> PatternLoops {
        let (mut row, mut inner) = (statement.level_indices(), Loop::indices(&statement.loops));
        let column = row.pop().expect("the result has a compressed level");
        inner.retain(|index| !row.contains(index));
        let inner_threads = statement.loops.iter().rev().find_map(|item| match item.role {
            LoopRole::Spread { threads } if inner.last() == Some(&item.index) => Some(1 << threads.ilog2()),
            _ => None,
        });
        PatternLoops {
            row,
            column,
            inner,
            inner_threads: inner_threads.unwrap_or(1),
            body: with_serial_reductions(&statement.body),
            is_sorted: true,
        }
    }

    /// The rows of `buckets`, which has the entries of `statement`.
    fn of_buckets(statement: &Statement, buckets: &TensorVar) -> PatternLoops {
        let (pattern, body) = (PatternLoops::of(statement), Expr::Read(Access::new(buckets, &statement.indices)));
        PatternLoops { inner: vec![pattern.column.clone()], body, is_sorted: false, ..pattern }
    }
}

impl Sparsifier {
    /// Emits `statement`, which [`Statement::can_be_collected`].
    pub fn collect(&mut self, statement: &Statement) {
        let buckets = (!statement.can_be_counted_by_parents()).then(|| self.bucket_by_parents(statement));
        let pattern = buckets
            .as_ref()
            .map_or_else(|| PatternLoops::of(statement), |buckets| PatternLoops::of_buckets(statement, buckets));
        let element = statement.result.ty.element;
        let terms = self.count_terms(&pattern);
        let [by_warp, by_block] = [WorkspaceKind::SharedTable, WorkspaceKind::SharedWindow]
            .map(|kind| self.scatter_row(&pattern, WorkspaceType::shared(kind, element)));
        let initial_value =
            statement.accumulates().then(|| Immediate::new(statement.reduction.identity(element), element));
        let collect = SparseCollectOp { initial_value, terms, by_warp, by_block };
        let tensor = self.builder.value(collect, Type::Tensor(statement.result.ty.clone()));
        if let Some(buckets) = &buckets {
            self.builder.effect(SparseReleaseOp::new(self.tensors[buckets]));
        }
        self.define(&statement.result, tensor);
        self.emit_writing_loops(statement, LoopScope::default(), 0);
    }

    /// Adds the row's coordinates to the parameters of the open region, and emits `loops` around `body` for that row.
    fn emit_row<'a>(
        &mut self,
        pattern: &PatternLoops,
        loops: &[Loop],
        scope: LoopScope<'a>,
        carried: &[Value],
        body: EmitBody<'_, 'a>,
    ) -> Values {
        let point = Vec::from_iter(pattern.row.iter().map(|index| (index, self.builder.param(Type::INDEX))));
        self.enter_point(point, &pattern.body, scope, carried, &|this, scope, carried| {
            this.emit_loops(loops, &pattern.body, scope, carried, body)
        })
    }

    /// The region that counts the points that the loops of a row visit. The innermost loop is serial, so that `fold`
    /// can replace it by its length.
    fn count_terms(&mut self, pattern: &PatternLoops) -> Region {
        self.builder.open();
        let scope = LoopScope {
            reduction: Some(Reduction::Sum),
            ..LoopScope::for_body(&mut self.builder, &pattern.body, None)
        };
        let (loops, zero) = (loops_for_group(&pattern.inner, THREADS_PER_SHORT_ROW, 1), self.builder.index(0));
        let count = self
            .emit_row(pattern, &loops, scope, &[zero], &|this, _, count| smallvec![this.builder.offset(count[0], 1)]);
        self.builder.close(&count)
    }

    /// The region that scatters the coordinates of a row to a workspace of type `ty`.
    fn scatter_row(&mut self, pattern: &PatternLoops, ty: WorkspaceType) -> Region {
        self.builder.open();
        let set = self.builder.param(Type::Workspace(ty));
        let (mut scope, mut threads) =
            (LoopScope::for_body(&mut self.builder, &pattern.body, None), THREADS_PER_SHORT_ROW);
        if ty.kind == WorkspaceKind::SharedWindow {
            let window = [(); 2].map(|()| self.builder.param(Type::INDEX));
            scope.ranges.extend(pattern.is_sorted.then(|| (pattern.column.clone(), window)));
            threads = THREADS_PER_LONG_ROW;
        }
        let loops = loops_for_group(&pattern.inner, threads, pattern.inner_threads);
        self.emit_row(pattern, &loops, scope, &[], &|this, scope, _| {
            let column = scope.coordinate(&pattern.column).expect("the loops visit it");
            this.add_entry(OpKind::plain(Opcode::SparseScatter), &[], set, &pattern.body, &[column], scope)
        });
        self.builder.close(&[])
    }
}
