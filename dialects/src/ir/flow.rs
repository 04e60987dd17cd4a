//! How values flow through the structured control flow of the `loop` dialect.

use smallvec::{SmallVec, smallvec};

use super::{Function, OpData, Opcode, Value};

/// Values that all stand for one variable of a loop or a branch.
pub struct Channel {
    /// The operands and yields that feed it.
    pub sources: SmallVec<[Value; 2]>,
    /// The parameters and results that receive it.
    pub receivers: SmallVec<[Value; 2]>,
}

impl Function {
    /// The parameter that operand `number` of `op` starts; `None` where the operation itself uses the operand.
    pub fn operand_receiver(&self, op: &OpData, number: usize) -> Option<Value> {
        match op.opcode {
            Opcode::For => number.checked_sub(2).map(|carried| self[op.regions[0]].params[1 + carried]),
            Opcode::While => Some(self[op.regions[0]].params[number]),
            _ => None,
        }
    }

    /// A value that receives yield `number` of a region of `op`; `None` where the operation itself uses the yield.
    pub fn yield_receiver(&self, op: &OpData, region: usize, number: usize) -> Option<Value> {
        match (op.opcode, region) {
            (Opcode::For | Opcode::If, _) => Some(op.results[number]),
            (Opcode::While, 0) => number.checked_sub(1).map(|passed| op.results[passed]),
            (Opcode::While, _) => Some(self[op.regions[0]].params[number]),
            _ => None,
        }
    }

    /// The values that `op` itself uses: for a loop or a branch, those that decide what runs.
    pub fn controls<'a>(&'a self, op: &'a OpData) -> &'a [Value] {
        match op.opcode {
            Opcode::For => &op.operands[..2],
            Opcode::While => &self[op.regions[0]].yields[..1],
            _ => &op.operands,
        }
    }

    /// The variables of a loop or a branch.
    pub fn channels(&self, op: &OpData) -> Vec<Channel> {
        let region = |number: usize| &self[op.regions[number]];
        let results = op.results.iter().copied().enumerate();
        match op.opcode {
            Opcode::For => results
                .map(|(n, result)| Channel {
                    sources: smallvec![op.operands[2 + n], region(0).yields[n]],
                    receivers: smallvec![region(0).params[1 + n], result],
                })
                .collect(),
            Opcode::If => results
                .map(|(n, result)| Channel {
                    sources: smallvec![region(0).yields[n], region(1).yields[n]],
                    receivers: smallvec![result],
                })
                .collect(),
            Opcode::While => {
                let passed = results.map(|(n, result)| Channel {
                    sources: smallvec![region(0).yields[1 + n]],
                    receivers: smallvec![region(1).params[n], result],
                });
                let carried = op.operands.iter().enumerate().map(|(n, &initial)| Channel {
                    sources: smallvec![initial, region(1).yields[n]],
                    receivers: smallvec![region(0).params[n]],
                });
                passed.chain(carried).collect()
            }
            _ => Vec::new(),
        }
    }
}
