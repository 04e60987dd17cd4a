//! Emits a `balance` loop, which gives each group of a GPU's threads an equal share of a matrix's rows and entries.
//!
//! A share may begin or end inside a row. If each row ends in a reduction, the parts of such a *cut* row go to a
//! scratch tensor, and a second launch combines them in order. So the result needs no atomics, and is repeatable.
//!
//! ```text
//! y[i] = f(sum[j](a[i, j]))       for each share {
//!                                     for i in the share's rows {
//!                                         total = the sum over the entries of a[i] that are in the share
//!                                         if i is cut { part[share, i is its last row] = total } else { y[i] = f(total) }
//!                                     }
//!                                 }
//!                                 for each share in which a cut row i ends { y[i] = f(the sum of the row's parts) }
//! ```

use std::sync::Arc;

use smallvec::smallvec;
use sparsec_dialects::{
    Dim, Encoding, ForAttributes, LARGEST_SPREAD, LoopRole, Number, Opcode, Predicate, Reduction, Scalar,
    SparseBoundaryOp, SparseGetOp, SparsePositionOp, SparseReleaseOp, SparseScratchOp, SparseSetOp, SparseSharesOp,
    TensorType, Type, Value, Values,
};

use super::scope::{CurrentShare, FlaggedValue, LoopScope, ShareTable};
use super::{EmitBody, Sparsifier};
use crate::tensor::Indexed;
use crate::tensor::{Access, Balancing, Expr, IndexVar, Loop, Statement};

/// The threads that finish one cut row: across its elements, or if it has only one, across its parts.
const THREADS_PER_CUT_ROW: u32 = 32;
const THREADS_PER_CUT_ELEMENT: i64 = 4;

/// The results of a `sparse.boundary`.
struct Boundary {
    row: Value,
    position: Value,
    /// The share that has the row's first entry.
    first_share: Value,
    /// Whether the row has entries on both sides of the boundary.
    is_cut: Value,
}

/// Where the parts of cut rows are kept. Share `s` has part `2 * s`, for a row that ends in it, and part `2 * s + 1`,
/// for a row that goes on after it.
pub struct CutRows<'s> {
    balancing: &'s Balancing,
    sum: &'s Expr,
    table: ShareTable,
    parts: Value,
    /// The result's indices other than the row, which are the dimensions of one part.
    others: Vec<IndexVar>,
}

type WriteElement<'w> = &'w dyn Fn(&mut Sparsifier, &LoopScope);

impl Sparsifier {
    fn scratch(&mut self, count: Value, element: Scalar, shape: Vec<Dim>) -> Value {
        let ty = TensorType { element, encoding: Encoding::dense(shape.len()), shape };
        self.builder.value(SparseScratchOp::new(count), Type::Tensor(Arc::new(ty)))
    }

    /// The position of these `coordinates` in the tensor with this `number` of a `sparse.scratch`.
    fn scratch_position(&mut self, scratch: Value, number: Value, coordinates: &[Value]) -> Value {
        coordinates.iter().enumerate().fold(number, |parent, (level, &coordinate)| {
            self.builder.value(SparsePositionOp::new(scratch, parent, coordinate, level), Type::INDEX)
        })
    }

    /// The positions of the three numbers of a boundary in its table.
    fn boundary_positions(&mut self, boundaries: Value, share: Value) -> [Value; 3] {
        [0, 1, 2].map(|field| {
            let field = self.builder.index(field);
            self.scratch_position(boundaries, share, &[field])
        })
    }

    /// The shares that `loops` ask for, or `None` if they have no `balance` of the matrix's rows. Emits the loop that
    /// finds their boundaries, unless an earlier statement has done so for the same pattern.
    pub fn requested_shares(&mut self, loops: &[Loop], balancing: &Balancing) -> Option<ShareTable> {
        let mut requests = loops.iter().filter(|item| matches!(item.role, LoopRole::Balance { .. }));
        let (Loop { index, role: LoopRole::Balance { share: size } }, None) = (requests.next()?, requests.next())
        else {
            return None;
        };
        let key = (balancing.matrix.tensor.pattern_owner().clone(), *size);
        (*index == balancing.rows && self.is_for_gpu).then_some(())?;
        if let Some(&table) = self.share_tables.get(&key) {
            return Some(table);
        }
        let (matrix, size) = (self.tensors[&balancing.matrix.tensor], i64::from(*size));
        let count = self.builder.value(SparseSharesOp::new(matrix, size), Type::INDEX);
        let range = [self.builder.index(0), self.builder.offset(count, 1)];
        let boundaries = self.scratch(range[1], Scalar::I64, vec![Dim::Fixed(3)]);
        let (share, _) = self.builder.open_for(&[]);
        let fields =
            self.builder.op(SparseBoundaryOp::new(matrix, share, size), &[Type::INDEX, Type::INDEX, Type::INDEX]);
        for (field, position) in fields.into_iter().zip(self.boundary_positions(boundaries, share)) {
            let stored = self.builder.cast(field, Scalar::I64);
            self.builder.effect(SparseSetOp::new(stored, boundaries, position));
        }
        self.builder.close_for(range, &[], ForAttributes::with_gpu_threads(LARGEST_SPREAD.into()), &[]);
        Some(*self.share_tables.entry(key).or_insert(ShareTable { count, boundaries }))
    }

    /// Loads the boundaries at which `share` begins and ends.
    fn boundaries_of(&mut self, table: ShareTable, share: Value) -> [Boundary; 2] {
        [share, self.builder.offset(share, 1)].map(|share| {
            let [row, position, first_share] = self.boundary_positions(table.boundaries, share).map(|position| {
                let stored = self.builder.value(SparseGetOp::new(table.boundaries, position), Scalar::I64.into());
                self.builder.cast(stored, Scalar::Index)
            });
            Boundary { row, position, first_share, is_cut: self.builder.compare(Predicate::Less, first_share, share) }
        })
    }

    /// Emits the loop over the shares in `scope`. Inside it, `index` is confined to a share's rows, and the matrix to
    /// its entries. If the statement cannot be balanced, there is no loop.
    pub fn iterate_shares<'a>(
        &mut self,
        index: &IndexVar,
        size: u32,
        scope: &LoopScope<'a>,
        carried: &[Value],
        inner: EmitBody<'_, 'a>,
    ) -> Values {
        let Some((balancing, table)) = scope.shares.filter(|(balancing, _)| balancing.rows == *index) else {
            return inner(self, scope, carried);
        };
        let (requested, mut scope) = (scope.gpu_attributes(index), scope.clone());
        scope.gpu_requests.retain(|(requested, _)| requested != index);
        let (zero, (share, _)) = (self.builder.index(0), self.builder.open_for(&[]));
        let [first, next] = self.boundaries_of(table, share);
        let after_next = self.builder.offset(next.row, 1);
        scope.ranges.push((index.clone(), [first.row, self.builder.select(next.is_cut, after_next, next.row)]));
        for cursor in scope.cursors.iter_mut().filter(|cursor| cursor.access.shares_pattern_with(&balancing.matrix)) {
            cursor.share = Some([first.position, next.position]);
        }
        let number = self.builder.named(share, "share");
        scope.current_share =
            Some(CurrentShare { number, first_row: first.row, is_first_row_cut: first.is_cut, next_row: next.row });
        inner(self, &scope, &[]);
        let staged_entries = scope.stages_entries.then_some(size.into());
        let attributes =
            ForAttributes { staged_entries, gpu_threads: requested.gpu_threads, ..ForAttributes::default() };
        self.builder.close_for([zero, table.count], &[], attributes, &[])
    }

    /// Allocates the parts of the cut rows. Returns `None` if the rows end in no reduction, and so need none.
    pub fn allocate_cut_rows<'s>(
        &mut self,
        statement: &Statement,
        balancing: &'s Balancing,
        table: ShareTable,
    ) -> Option<CutRows<'s>> {
        let sum = balancing.sum.as_ref()?;
        let others = Vec::from_iter(statement.target().indices().into_iter().filter(|index| *index != balancing.rows));
        let count = self.builder.by_constant(Opcode::Mul, table.count, 2);
        let parts = self.scratch(count, sum.element(), others.iter().map(|index| index.size.clone()).collect());
        Some(CutRows { balancing, sum, table, parts, others })
    }

    /// The position of the current element in the part with this `number`.
    fn part_position(&mut self, cut_rows: &CutRows, number: Value, scope: &LoopScope) -> Value {
        let coordinates: Values = cut_rows.others.iter().filter_map(|index| scope.coordinate(index)).collect();
        self.scratch_position(cut_rows.parts, number, &coordinates)
    }

    /// Reduces the current row's entries in the current share. Stores the total as a part if the row is cut, and
    /// otherwise calls `write`.
    pub fn write_unless_cut(&mut self, cut_rows: &CutRows, scope: &LoopScope, write: WriteElement) {
        let (total, share) = (self.evaluate(cut_rows.sum, scope), scope.current_share.expect("the loop is balanced"));
        let (row, builder) = (scope.coordinate(&cut_rows.balancing.rows).expect("it is bound"), &mut self.builder);
        let [is_first, goes_on] =
            [share.first_row, share.next_row].map(|edge| builder.compare(Predicate::Equal, row, edge));
        let has_begun = builder.and(is_first, share.is_first_row_cut);
        let is_cut = builder.arith(Opcode::Or, &[has_begun, goes_on]);

        builder.open();
        let [ending, continuing] = [0, 1].map(|part| builder.index(part));
        let part = builder.select(goes_on, continuing, ending);
        let number = builder.multiply_add(share.number, 2, part);
        let position = self.part_position(cut_rows, number, scope);
        self.builder.effect(SparseSetOp::new(total.value, cut_rows.parts, position));
        let if_cut = self.builder.close(&[]);

        self.builder.open();
        write(self, &LoopScope { known_total: Some((cut_rows.sum, total)), ..scope.clone() });
        let if_whole = self.builder.close(&[]);
        self.builder.branch(is_cut, if_cut, if_whole);
    }

    /// Emits the loop that combines the parts of each cut row, and calls `write` for its elements. `body` and `target`
    /// are the statement's.
    pub fn finish_cut_rows(&mut self, cut_rows: &CutRows, body: &Expr, target: &Access, write: WriteElement) {
        let (surroundings, everywhere) = (body.without(cut_rows.sum), Expr::Literal(Number::ONE, Scalar::Bool));
        let mut loops = Loop::serial(&cut_rows.others);
        if let Some(last) = cut_rows.others.last() {
            loops.insert(
                loops.len() - 1,
                Loop { index: last.clone(), role: LoopRole::Spread { threads: THREADS_PER_CUT_ROW } },
            );
        }
        let (second, (share, _)) = (self.builder.index(1), self.builder.open_for(&[]));
        let [first, next] = self.boundaries_of(cut_rows.table, share);
        let ends_here = self.builder.compare(Predicate::NotEqual, first.row, next.row);
        let is_due = self.builder.and(first.is_cut, ends_here);
        self.builder.open();
        let scope = LoopScope {
            write_only: Some(target),
            ..LoopScope::for_body(&mut self.builder, &surroundings, Some(target))
        };
        self.enter_point([(&cut_rows.balancing.rows, first.row)], &everywhere, scope, &[], &|this, scope, _| {
            this.emit_loops(&loops, &everywhere, scope, &[], &|this, scope, _| {
                let value = this.combine_parts(cut_rows, [first.first_share, share], scope);
                let total = FlaggedValue { value, present: None, fill: cut_rows.sum.fill() };
                write(this, &LoopScope { known_total: Some((cut_rows.sum, total)), ..scope.clone() });
                smallvec![]
            })
        });
        self.builder.close_if(is_due, &[], &[]);
        let attributes = ForAttributes::with_gpu_threads(LARGEST_SPREAD.into());
        self.builder.close_for([second, cut_rows.table.count], &[], attributes, &[]);
        self.builder.effect(SparseReleaseOp::new(cut_rows.parts));
    }

    /// The total of the current element of a row that begins in the first of `shares`, and ends in the second.
    fn combine_parts(&mut self, cut_rows: &CutRows, shares: [Value; 2], scope: &LoopScope) -> Value {
        let Expr::Reduce(reduction, ..) = *cut_rows.sum else { unreachable!("it is a reduction") };
        let element = cut_rows.sum.element();
        let load_part = |this: &mut Self, share: Value, part: i64| {
            let part = this.builder.index(part);
            let number = this.builder.multiply_add(share, 2, part);
            let position = this.part_position(cut_rows, number, scope);
            this.builder.value(SparseGetOp::new(cut_rows.parts, position), element.into())
        };
        let last = load_part(self, shares[1], 0);
        let (share, total) = self.builder.open_for(&[last]);
        let part = load_part(self, share, 1);
        let next = self.builder.arith(Opcode::combining(reduction), &[total[0], part]);
        let is_long =
            reduction == Reduction::Sum && element.part().is_float() && cut_rows.balancing.entries.sum_facts.is_long;
        let attributes = ForAttributes {
            reduction,
            gpu_threads: cut_rows.others.is_empty().then_some(THREADS_PER_CUT_ELEMENT),
            long_sum_threshold: is_long.then_some(1),
            ..ForAttributes::default()
        };
        self.builder.close_for(shares, &[last], attributes, &[next])[0]
    }
}
