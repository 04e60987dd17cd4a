//! Adds single entries to a builder or a workspace. Both ways of building a sparse result use this: appending
//! ([`super::assemble`]) and counting ([`super::count`]).

use std::ops::Range;

use sparsec_dialects::{
    Assembly, Builder, LoopRole, OpKind, Opcode, SparseWorkspaceOp, Type, Value, Values, WorkspaceKind, WorkspaceType,
};

use super::Sparsifier;
use super::scope::LoopScope;
use crate::tensor::{Expr, Loop, Statement};

impl Sparsifier {
    /// Creates an empty workspace for these `levels` of the statement's result. Its kind is the one that the statement
    /// asks for, or a list if the statement asked for counting and its loops do not allow that.
    pub fn create_workspace(&mut self, statement: &Statement, levels: Range<usize>) -> Value {
        let kind = match statement.assembly {
            Assembly::Workspace(kind) => kind,
            Assembly::Counted | Assembly::Collected => WorkspaceKind::List,
        };
        let ty = Type::Workspace(WorkspaceType {
            element: statement.result.ty.element,
            rank: levels.len() as u32,
            kind,
            reduction: statement.accumulates().then_some(statement.reduction),
            is_compensated: statement.accumulates_a_long_sum(),
        });
        let sizes: Values = levels.map(|level| self.size(&statement.result.ty.level_size(level))).collect();
        self.builder.value(SparseWorkspaceOp::new(&sizes), ty)
    }

    /// Evaluates `body` and, if it is present, adds an entry to `container`, which is a builder or a workspace.
    /// `opcode` is that of `sparse.insert`, `sparse.scatter`, `sparse.count` or `sparse.place`.
    ///
    /// `carried` is `[container]` if the loops carry the container, and otherwise empty. Returns its next value
    /// likewise.
    pub fn add_entry(
        &mut self,
        kind: OpKind,
        carried: &[Value],
        container: Value,
        body: &Expr,
        coordinates: &[Value],
        scope: &LoopScope,
    ) -> Values {
        let (entry, opcode) = (self.evaluate(body, scope), kind.opcode());
        let value = (opcode != Opcode::SparseCount).then_some(entry.value);
        let operands = [&[container], value.as_slice(), coordinates].concat();
        let has_result = matches!(opcode, Opcode::SparseInsert | Opcode::SparseScatter);
        let result_type = has_result.then(|| self.builder.ty(container).clone());
        let add = |builder: &mut Builder| {
            builder.append(kind, &operands, &[], result_type.as_slice())[..carried.len()].into()
        };
        // If the scope's flags decide presence, the loops have already skipped every point at which the body is absent.
        match entry.present.filter(|_| !scope.decides_presence(body)) {
            Some(present) => self.builder.when(present, carried, add),
            None => add(&mut self.builder),
        }
    }

    /// The current entry's coordinates in these `levels` of the result.
    pub fn result_coordinates(&mut self, statement: &Statement, levels: Range<usize>, scope: &LoopScope) -> Values {
        let (target, bound) = (statement.target(), scope.bound_indices());
        let levels = target.levels().take(levels.end).skip(levels.start);
        levels.filter_map(|(level, subscript)| self.level_coordinate(level.part, subscript, &bound, scope)).collect()
    }
}

/// Returns `loops` without threads or unrolling, because entries must be added one after another. Vectors can still
/// test which entries to add.
pub fn serial_schedule(loops: &[Loop]) -> Vec<Loop> {
    let make_serial = |item: &Loop| match item.role {
        LoopRole::Thread { .. } | LoopRole::Spread { .. } => None,
        LoopRole::Visit { lanes, .. } => {
            Some(Loop { index: item.index.clone(), role: LoopRole::Visit { lanes, unroll: 1 } })
        }
        _ => Some(item.clone()),
    };
    loops.iter().filter_map(make_serial).collect()
}
