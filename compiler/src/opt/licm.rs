//! Moves each pure operation out of the loops that it does not depend on, and merges it with an equal one.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use sparsec_dialects::{Attributes, Function, OpData, Opcode, Region, Rewrite, Rewriter, Type, Value, Values};

pub fn run(function: &Function) -> Function {
    let mut pass =
        Hoister { rewriter: Rewriter::new(function), open: vec![Open::default()], depths: SecondaryMap::new() };
    pass.body();
    pass.rewriter.finish()
}

/// A region that is being copied.
#[derive(Default)]
struct Open {
    repeats: bool,
    /// The pure operations in it so far.
    known: FxHashMap<(Opcode, Values, Attributes, Type), Value>,
}

struct Hoister<'a> {
    rewriter: Rewriter<'a>,
    open: Vec<Open>,
    /// For each old value, the number among `open` of the region that defines what stands for it.
    depths: SecondaryMap<Value, usize>,
}

impl<'a> Rewrite<'a> for Hoister<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let (old, current) = (self.rewriter.old, self.open.len() - 1);
        if !op.opcode.is_pure() {
            op.results.iter().for_each(|&result| self.depths[result] = current);
            op.regions
                .iter()
                .flat_map(|&region| &old[region].params)
                .for_each(|&param| self.depths[param] = current + 1);
            return self.copy(op);
        }
        let earliest = op.operands.iter().map(|&operand| self.depths[operand]).max().unwrap_or(0);
        let key = (op.opcode, self.rewriter.all(&op.operands), op.attributes.clone(), old.ty(op.results[0]).clone());
        let known = (earliest..=current).find_map(|depth| Some((depth, *self.open[depth].known.get(&key)?)));
        let (depth, value) = known.unwrap_or_else(|| {
            // Leaving a branch saves nothing unless it also leaves a loop.
            let first_loop =
                (earliest..current).find(|&depth| self.open[depth + 1].repeats || op.opcode == Opcode::Const);
            let depth = first_loop.unwrap_or(current);
            let value = self
                .rewriter
                .new
                .at_depth(depth + 1, |builder| builder.value(key.0, &key.1, key.2.clone(), key.3.clone()));
            self.open[depth].known.insert(key, value);
            (depth, value)
        });
        self.depths[op.results[0]] = depth;
        self.rewriter.set(op.results[0], value);
    }

    fn copy_region(&mut self, op: &'a OpData, number: usize) -> Region {
        let region = &self.rewriter.old[op.regions[number]];
        self.open.push(Open { repeats: op.opcode != Opcode::If, ..Open::default() });
        self.rewriter.new.open();
        self.copy_params(&region.params);
        self.ops(op.regions[number]);
        self.open.pop();
        let yields = self.rewriter.all(&region.yields);
        self.rewriter.new.close(&yields)
    }
}
