//! How values flow through the `loop` dialect's control flow: from operands and yields to region parameters and
//! results. Data-flow analyses and the rewriter use this, so that they need not know each operation's layout.

use smallvec::{SmallVec, smallvec};

use super::{ForOp, Function, IfOp, OpData, Opcode, Value, WhileOp};

/// The SSA values that together make one variable of a loop or a branch, such as one loop-carried value.
pub struct Channel {
    /// The operands and yields that give the variable a value.
    pub sources: SmallVec<[Value; 2]>,
    /// The region parameters and results that receive it.
    pub receivers: SmallVec<[Value; 2]>,
}

/// How many operands of a `loop.for` come before its loop-carried values.
const LOOP_BOUNDS: usize = 2;

impl Function {
    /// The region parameter that the operand at `position` initialises, or `None` if `op` itself uses that operand.
    pub fn operand_receiver(&self, op: &OpData, position: usize) -> Option<Value> {
        match op.opcode {
            Opcode::For => {
                position.checked_sub(LOOP_BOUNDS).map(|carried| self[op.cast::<ForOp>().body].params[1 + carried])
            }
            Opcode::While => Some(self[op.cast::<WhileOp>().header].params[position]),
            _ => None,
        }
    }

    /// A value that receives the yield at `position` of a region of `op`, or `None` if `op` itself uses that yield.
    pub fn yield_receiver(&self, op: &OpData, region_index: usize, position: usize) -> Option<Value> {
        match (op.opcode, region_index) {
            (Opcode::For | Opcode::If, _) => Some(op.results[position]),
            (Opcode::While, 0) => position.checked_sub(1).map(|passed| op.results[passed]),
            (Opcode::While, _) => Some(self[op.cast::<WhileOp>().header].params[position]),
            _ => None,
        }
    }

    /// The values that `op` itself uses, rather than passes on: a loop's bounds or condition, or else all the operands.
    pub fn controls<'a>(&'a self, op: &'a OpData) -> &'a [Value] {
        match op.opcode {
            Opcode::For => &op.operands[..LOOP_BOUNDS],
            Opcode::While => &self[op.cast::<WhileOp>().header].yields[..1],
            _ => &op.operands,
        }
    }

    /// The variables of a loop or a branch. Any other operation has none.
    pub fn channels(&self, op: &OpData) -> Vec<Channel> {
        let results = op.results.iter().copied().enumerate();
        if let Some(ForOp { carried, body, .. }) = op.dyn_cast() {
            let channel = |(n, result): (usize, Value)| Channel {
                sources: smallvec![carried[n], self[body].yields[n]],
                receivers: smallvec![self[body].params[1 + n], result],
            };
            results.map(channel).collect()
        } else if let Some(IfOp { then, otherwise, .. }) = op.dyn_cast() {
            let channel = |(n, result): (usize, Value)| Channel {
                sources: smallvec![self[then].yields[n], self[otherwise].yields[n]],
                receivers: smallvec![result],
            };
            results.map(channel).collect()
        } else if let Some(WhileOp { carried, header, body, .. }) = op.dyn_cast() {
            let out_of_header = results.map(|(n, result)| Channel {
                sources: smallvec![self[header].yields[1 + n]],
                receivers: smallvec![self[body].params[n], result],
            });
            let into_header = carried.iter().enumerate().map(|(n, &initial)| Channel {
                sources: smallvec![initial, self[body].yields[n]],
                receivers: smallvec![self[header].params[n]],
            });
            out_of_header.chain(into_header).collect()
        } else {
            Vec::new()
        }
    }
}
