//! Moves the body of each `loop.parallel` into a function, which a `loop.launch` hands to the threads.

use cranelift_entity::EntitySet;
use sparsec_dialects::{Function, LaunchOp, OpData, Opcode, ParallelOp, Region, Rewrite, Rewriter, Value};

use super::insert_polls;

/// Returns `function` first, then its tasks.
pub fn run(function: &Function) -> Vec<Function> {
    let mut pass = Outliner { rewriter: Rewriter::new(function), tasks: Vec::new(), launches: 0 };
    pass.body();
    [vec![pass.rewriter.finish()], pass.tasks].concat()
}

struct Outliner<'a> {
    rewriter: Rewriter<'a>,
    tasks: Vec<Function>,
    launches: usize,
}

impl<'a> Rewrite<'a> for Outliner<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some(ParallelOp { tasks, body }) = op.dyn_cast() else { return self.copy(op) };
        let old = self.rewriter.old;
        let name = format!("{}.task{}", old.name, self.launches);
        self.launches += 1;

        // Constants are made again in the task, so that they stay constants.
        let mut task = Rewriter::new(old);
        task.copy_params(&old[body].params);
        let mut arguments = Vec::new();
        for value in captures(old, body) {
            match old.defined_by(value, Opcode::Const) {
                Some(constant) => task.copy(constant),
                None => arguments.push(value),
            }
        }
        task.copy_params(&arguments);
        task.ops(body);
        let pieces = task.all(&old[body].yields);
        let mut task = task.finish_with(&pieces);
        (task.name, task.attributes) = (name.clone(), insert_polls::inherited(old));
        self.tasks.extend(run(&task));

        let arguments = self.rewriter.all(&arguments);
        let joined = self.rewriter.new.op(LaunchOp::new(&arguments, tasks, name.into()), &old.types(&op.results));
        self.rewriter.set_each(&op.results, &joined);
    }
}

/// The values that `region` uses and does not define, in order of definition.
pub(super) fn captures(function: &Function, region: Region) -> Vec<Value> {
    let mut own = EntitySet::new();
    own.extend(function[region].params.iter().copied());
    function.walk(region, &mut |op| {
        own.extend(op.regions.iter().flat_map(|&inner| &function[inner].params).chain(&op.results).copied())
    });
    let mut captures = Vec::new();
    function.walk_uses(region, &mut |value| captures.extend(own.insert(value).then_some(value)));
    captures.sort();
    captures
}
