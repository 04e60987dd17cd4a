//! Emits statements that take turns on each block of rows, as `tensor/sweep.rs` describes.

use sparsec_dialects::{Dim, Opcode, ParallelOp, SparseReleaseOp, TensorType, Value};

use super::Sparsifier;
use super::known_pattern::BlockPadding;
use super::scope::LoopScope;
use crate::tensor::{Access, Expr, IndexVar, Statement, Step, SumFacts, TensorVar};

/// `statement` with no threads, since the sweep has those. A scalar result is replaced by one with an element for each
/// `block`.
fn for_one_block(statement: &Statement, block: &IndexVar) -> Statement {
    let loops = Vec::from_iter(statement.loops.iter().filter(|item| item.role.tasks().is_none()).cloned());
    if !statement.indices.is_empty() {
        return Statement { loops, ..statement.clone() };
    }
    let ty = TensorType::dense(statement.result.ty.element, vec![block.size.clone()]);
    let result = TensorVar::new(&format!("{}_parts", statement.result.name), ty);
    Statement { result, indices: vec![block.clone()], loops, ..statement.clone() }
}

impl Sparsifier {
    /// The statements at the start of `steps` that ask for one sweep, and can have it. Empty unless there are several.
    pub fn find_sweep<'s>(&self, steps: &'s [Step]) -> Vec<&'s Statement> {
        let (mut members, size) = (Vec::new(), steps[0].as_statement().and_then(Statement::sweep_size));
        for statement in steps.iter().map_while(Step::as_statement) {
            let reads_a_local =
                || statement.body.accesses().iter().any(|access| self.locals.contains_key(&access.tensor));
            let asks = size.is_some() && (members.is_empty() || statement.continues_a_sweep()) && !self.is_for_gpu;
            if !asks || !statement.can_sweep_after(&members) || reads_a_local() {
                break;
            }
            members.push(statement);
        }
        if members.len() > 1 { members } else { Vec::new() }
    }

    /// Emits `members`, which come from [`Sparsifier::find_sweep`], into new memory.
    pub fn write_sweep(&mut self, members: &[&Statement]) {
        let indices = Vec::from_iter(members.iter().filter_map(|member| member.sweep_index()));
        let size = members[0].sweep_size().expect("it asks for a sweep");
        let rounded_up = Dim::formula('+', indices[0].size.clone(), Dim::Fixed(u64::from(size) - 1));
        let block = IndexVar::new("block", Dim::formula('/', rounded_up, Dim::Fixed(size.into())));
        let in_blocks = Vec::from_iter(members.iter().map(|member| for_one_block(member, &block)));
        for statement in &in_blocks {
            self.allocate_result(statement, BlockPadding::Initialised);
        }

        let tasks = members.iter().flat_map(|member| &member.loops).filter_map(|item| item.role.tasks()).max();
        let rows = match tasks {
            Some(tasks) => self.open_sweeping_task(members, tasks),
            None => self.index_bounds(indices[0], &LoopScope::default()),
        };
        let (blocks, row_count) = (rows.map(|row| self.block_count(row, size)), self.size(&indices[0].size));
        let (number, _) = self.builder.open_for(&[]);
        let start = self.builder.by_constant(Opcode::Mul, number, size.into());
        let end = self.builder.offset(start, size.into());
        let range = [start, self.builder.arith(Opcode::Min, &[end, row_count])];
        for (statement, &index) in in_blocks.iter().zip(&indices) {
            self.builder.location = statement.location;
            let (coordinates, ranges) = (vec![(block.clone(), number)], vec![(index.clone(), range)]);
            self.emit_writing_loops(statement, LoopScope { coordinates, ranges, ..LoopScope::default() }, 0);
        }
        self.builder.close_for(blocks, &[], Default::default(), &[]);
        if let Some(tasks) = tasks {
            let body = self.builder.close(&[]);
            self.builder.effect(ParallelOp::new(tasks.into(), body));
        }

        for (member, parts) in members.iter().zip(&in_blocks).filter(|(member, _)| member.indices.is_empty()) {
            let is_long = member.reduced_indices().iter().any(|index| index.sum_facts.is_long);
            let blocks = [block.with_sum_facts(SumFacts { is_long, ..SumFacts::default() })];
            let total = Expr::reduce(member.reduction, &blocks, Expr::Read(Access::new(&parts.result, &blocks)));
            self.write_result(&member.with_body(total), None, BlockPadding::Initialised);
            let storage = self.tensors.remove(&parts.result).expect("it has been allocated");
            self.builder.effect(SparseReleaseOp::new(storage));
        }
    }

    /// Opens one of this many `tasks`, and returns its range of rows. The ranges follow a sparse operand, if there is
    /// one.
    fn open_sweeping_task(&mut self, members: &[&Statement], tasks: u32) -> [Value; 2] {
        let is_sparse = |member: &&&Statement| member.body.accesses().iter().any(|access| !access.is_dense());
        let (leader, task) = (members.iter().find(is_sparse).unwrap_or(&members[0]), self.open_task());
        let operands = LoopScope::for_body(&mut self.builder, &leader.body, None);
        self.task_range(leader.sweep_index().expect("it can sweep"), task, tasks, &[], &operands)
    }
}
