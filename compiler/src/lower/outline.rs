//! Outlines the body of each `loop.parallel` into a separate function, because the runtime's thread pool needs a
//! function to call. A `loop.launch` passes it the values that the body captured.
//!
//! ```text
//! func @f(p, x) {                        func @f(p, x) {
//!   parallel [tasks = 4] (task) {          launch p, x [tasks = 4, callee = f.task0]
//!     p[task] = x                        }
//!   }                                    func @f.task0(task, p, x) {
//! }                                        p[task] = x
//!                                        }
//! ```

use cranelift_entity::EntitySet;
use sparsec_dialects::{Function, LaunchOp, OpData, Opcode, ParallelOp, Region, Rewrite, Rewriter, Value};

use super::insert_polls;

/// Returns the rewritten `function`, followed by the functions that were outlined from it.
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
        let old = self.rewriter.source;
        let name = format!("{}.task{}", old.name, self.launches);
        self.launches += 1;

        // A captured constant is copied into the task and not passed to it, so that later passes can still fold it.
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
        let yields = task.all(&old[body].yields);
        let mut task = task.finish_with(&yields);
        (task.name, task.attributes) = (name.clone(), insert_polls::inherited_attributes(old));
        self.tasks.extend(run(&task));

        let arguments = self.rewriter.all(&arguments);
        let joined = self.rewriter.builder.op(LaunchOp::new(&arguments, tasks, name.into()), &old.types(&op.results));
        self.rewriter.set_each(&op.results, &joined);
    }
}

/// The values that `region` uses and does not define, in order of definition.
pub(super) fn captures(function: &Function, region: Region) -> Vec<Value> {
    let mut seen = EntitySet::new();
    seen.extend(function[region].params.iter().copied());
    function.walk(region, &mut |op| {
        seen.extend(op.regions.iter().flat_map(|&inner| &function[inner].params).chain(&op.results).copied())
    });
    let mut captures = Vec::new();
    function.walk_uses(region, &mut |value| captures.extend(seen.insert(value).then_some(value)));
    captures.sort();
    captures
}
