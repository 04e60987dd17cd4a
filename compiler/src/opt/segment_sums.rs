//! Keeps the row that a scatter adds to in registers, for as long as it stays the same. Sorted ids, such as the bags of
//! an embedding or the rows of an edge list, then cost one load and one store for each *segment* of equal ids.
//!
//! ```text
//! for n {                          for n, carrying `held` and `row` {
//!   at = ids[n]                      at = ids[n]
//!   y[at..] = y[at..] + x[n..]       if at != held { y[held..] = row;  row = y[at..] }
//! }                                  row = row + x[n..];  held = at
//!                                  }
//!                                  y[held..] = row
//! ```
//!
//! The additions keep their order, and the ids may be in any.

use sparsec_dialects::{
    Builder, ForOp, Function, IfOp, LoadOp, MemoryAccess, OpData, Opcode, Predicate, Region, Rewrite, Rewriter,
    StoreOp, Type, Value, Values,
};

use crate::target::Machine;

/// With fewer vectors in a row, a mispredicted end of a segment costs more than the segment saves.
const LEAST_VECTORS: usize = 2;

/// The position of a row before the first. A real one may be slightly negative, since an offset is added to it.
const NONE_HELD: i64 = i64::MIN;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass =
        SegmentKeeper { rewriter: Rewriter::new(function), most_vectors: machine.vectors().registers as usize / 2 };
    pass.body();
    pass.rewriter.finish()
}

/// The vectors that each iteration of a loop loads, changes and stores again.
struct UpdatedRow {
    buffer: Value,
    position: Value,
    ty: Type,
    offsets: Vec<i64>,
}

/// Whether `value` is computed from something that `body` loads.
fn depends_on_a_load(function: &Function, value: Value, body: Region) -> bool {
    let mut gathered = Vec::new();
    function.walk(body, &mut |op| {
        if op.opcode == Opcode::Load || op.operands.iter().any(|operand| gathered.contains(operand)) {
            gathered.extend(op.results.iter().copied());
        }
    });
    gathered.contains(&value)
}

impl UpdatedRow {
    /// Returns `None` unless the loop writes only one row of whole vectors, at a gathered position, and reads nothing
    /// else of that buffer.
    fn of(function: &Function, body: Region) -> Option<UpdatedRow> {
        let (mut accesses, mut is_simple) = (Vec::new(), true);
        function.walk(body, &mut |op| match op.opcode {
            Opcode::Load | Opcode::Store => {
                accesses.push((op.opcode, op.cast::<MemoryAccess>(), function.ty(op.accessed_value())))
            }
            opcode => is_simple &= opcode.is_pure() || matches!(opcode, Opcode::Prefetch | Opcode::If),
        });
        let &(_, MemoryAccess { buffer, index: position, .. }, ty) =
            accesses.iter().find(|access| access.0 == Opcode::Store)?;
        accesses.retain(|(opcode, access, _)| *opcode == Opcode::Store || access.buffer == buffer);
        let is_in_the_row = |(_, access, accessed): &(Opcode, MemoryAccess, &Type)| {
            (access.buffer, access.index, *accessed) == (buffer, position, ty)
                && access.active_lanes.is_none()
                && access.part.is_none()
                && access.offset % i64::from(ty.lanes()) == 0
        };
        let offsets_of =
            |wanted| Vec::from_iter(accesses.iter().filter(|access| access.0 == wanted).map(|access| access.1.offset));
        let offsets = offsets_of(Opcode::Store);
        let fits = is_simple
            && ty.lanes() > 1
            && accesses.iter().all(is_in_the_row)
            && offsets == offsets_of(Opcode::Load)
            && offsets.is_sorted_by(|a, b| a < b)
            && depends_on_a_load(function, position, body);
        fits.then(|| UpdatedRow { buffer, position, ty: ty.clone(), offsets })
    }
}

struct SegmentKeeper<'a> {
    rewriter: Rewriter<'a>,
    most_vectors: usize,
}

impl<'a> Rewrite<'a> for SegmentKeeper<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.rewriter.source;
        let Some(source @ ForOp { carried: [], .. }) = op.dyn_cast() else { return self.copy(op) };
        let is_one_update = |row: &UpdatedRow| {
            (LEAST_VECTORS..=self.most_vectors).contains(&row.offsets.len()) && updates_together(old, source.body, row)
        };
        let Some(row) = UpdatedRow::of(old, source.body).filter(is_one_update) else { return self.copy(op) };
        let (bounds, builder) = (self.rewriter.get_each([source.lower, source.upper]), &mut self.rewriter.builder);
        let mut initial: Values = row.offsets.iter().map(|_| builder.constant(0, row.ty.clone())).collect();
        initial.push(builder.index(NONE_HELD));
        let (index, mut held) = builder.open_for(&initial);
        self.rewriter.set(old[source.body].params[0], index);
        self.emit_updates(source.body, &row, &mut held);
        let last = self.rewriter.builder.close_for(bounds, &initial, source.attributes(), &held);
        let buffer = self.rewriter.get(row.buffer);
        write_back(&mut self.rewriter.builder, buffer, &row, &last);
    }
}

/// Whether all the stores to `row` stand directly in `region`, or in the first arm of a branch there that has no
/// results, and its loads stand with them.
fn updates_together(function: &Function, region: Region, row: &UpdatedRow) -> bool {
    let ops = || function[region].ops.iter().map(|&op| &function[op]);
    let accesses = ops().filter(|op| is_access_to(op, row)).count();
    accesses == 2 * row.offsets.len()
        || accesses == 0
            && ops()
                .filter_map(|op| op.dyn_cast::<IfOp>().filter(|_| op.results.is_empty()))
                .any(|branch| function[branch.otherwise].ops.is_empty() && updates_together(function, branch.then, row))
}

fn is_access_to(op: &OpData, row: &UpdatedRow) -> bool {
    matches!(op.opcode, Opcode::Load | Opcode::Store) && op.cast::<MemoryAccess>().buffer == row.buffer
}

/// Stores the `held` vectors at the position that follows them, if there is one.
fn write_back(builder: &mut Builder, buffer: Value, row: &UpdatedRow, held: &[Value]) {
    let position = held[row.offsets.len()];
    let is_held = builder.compare_with(Predicate::NotEqual, position, NONE_HELD);
    builder.only_if(is_held, |builder| {
        for (&offset, &vector) in row.offsets.iter().zip(held) {
            builder.effect(StoreOp { offset, ..StoreOp::new(vector, buffer, position) });
        }
    });
}

impl<'a> SegmentKeeper<'a> {
    /// Copies `region`, with `held` in place of the memory of `row`. That is its vectors, and then its position.
    fn emit_updates(&mut self, region: Region, row: &UpdatedRow, held: &mut Values) {
        let (old, count, mut is_current) = (self.rewriter.source, row.offsets.len(), false);
        for op in old[region].ops.iter().map(|&op| &old[op]) {
            if let Some(IfOp { condition, then, .. }) = op.dyn_cast()
                && updates_together(old, then, row)
            {
                let before = held.clone();
                self.rewriter.builder.open();
                self.emit_updates(then, row, held);
                let condition = self.rewriter.get(condition);
                *held = self.rewriter.builder.close_if(condition, held, &before);
                continue;
            }
            if !is_access_to(op, row) {
                self.copy(op);
                continue;
            }
            if !std::mem::replace(&mut is_current, true) {
                let ([buffer, position], builder) =
                    (self.rewriter.get_each([row.buffer, row.position]), &mut self.rewriter.builder);
                let has_moved = builder.compare(Predicate::NotEqual, position, held[count]);
                *held = builder.when(has_moved, &held[..count], |builder| {
                    write_back(builder, buffer, row, held);
                    let load =
                        |&offset| builder.value(LoadOp { offset, ..LoadOp::new(buffer, position) }, row.ty.clone());
                    row.offsets.iter().map(load).collect()
                });
                held.push(position);
            }
            let offset = op.cast::<MemoryAccess>().offset;
            let vector = row.offsets.iter().position(|&known| known == offset).expect("it is in the row");
            match op.dyn_cast::<StoreOp>() {
                Some(store) => held[vector] = self.rewriter.get(store.value),
                None => self.rewriter.set(op.results[0], held[vector]),
            }
        }
    }
}
