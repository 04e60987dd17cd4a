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
//!
//! Bodies with the same code share one function. A serial loop nest that a function repeats, as an unrolled solver
//! does, is outlined too, as a single task. So a long program compiles in the time of its distinct statements.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{
    Function, LaunchOp, OpData, OpKind, Opcode, ParallelOp, Region, Rewrite, Rewriter, Type, Value, Values,
};

use super::insert_polls;

/// A serial nest is outlined if it comes this often. Below that, a call's overhead is not worth the compile time saved.
const REPEATS: usize = 3;

/// Returns the rewritten `function`, followed by the functions that were outlined from it.
pub fn run(function: &Function) -> Vec<Function> {
    let (rewriter, repeated) = (Rewriter::new(function), repeated_nests(function));
    let mut pass = Outliner { rewriter, repeated, tasks: Vec::new(), names: FxHashMap::default() };
    pass.body();
    [vec![pass.rewriter.finish()], pass.tasks].concat()
}

struct Outliner<'a> {
    rewriter: Rewriter<'a>,
    /// The bodies of the serial nests to outline.
    repeated: FxHashSet<Region>,
    tasks: Vec<Function>,
    /// The name of each task so far.
    names: FxHashMap<TaskCode, String>,
}

/// All of a task but its names and locations: its operations, each with its operands and the types of its results, and
/// its regions, each with the types of its parameters, its length and what it yields.
#[derive(PartialEq, Eq, Hash)]
struct TaskCode(Vec<(OpKind, Values, Vec<Type>)>, Vec<(Vec<Type>, usize, Values)>);

impl TaskCode {
    fn of(task: &Function) -> TaskCode {
        let (mut ops, mut regions) = (Vec::new(), vec![task.body]);
        task.walk(task.body, &mut |op| {
            ops.push((op.kind.clone(), op.operands.clone(), task.types(&op.results).to_vec()));
            regions.extend(&op.regions);
        });
        let outline = |region: Region| {
            (task.types(&task[region].params).to_vec(), task[region].ops.len(), task[region].yields.clone())
        };
        TaskCode(ops, regions.into_iter().map(outline).collect())
    }
}

/// The function for one task of `op`, which is a `loop.parallel` or a serial nest, and the values to pass to it.
fn make_task(function: &Function, op: &OpData) -> (Function, Vec<Value>) {
    let (mut task, body) = (Rewriter::new(function), op.regions[0]);
    if op.opcode == Opcode::Parallel {
        task.copy_params(&function[body].params);
    } else {
        task.builder.param(Type::INDEX);
    }
    // A captured constant is copied into the task and not passed to it, so that later passes can still fold it.
    let (mut arguments, mut seen) = (Vec::new(), EntitySet::new());
    for value in op.operands.iter().copied().chain(captures(function, body)).filter(|&value| seen.insert(value)) {
        match function.defined_by(value, Opcode::Const) {
            Some(constant) => task.copy(constant),
            None => arguments.push(value),
        }
    }
    task.copy_params(&arguments);
    if op.opcode != Opcode::Parallel {
        task.copy(op);
        return (task.finish_with(&[]), arguments);
    }
    task.ops(body);
    let yields = task.all(&function[body].yields);
    (task.finish_with(&yields), arguments)
}

/// The bodies of the outermost loops of `function` that have no results, and whose code comes at least [`REPEATS`]
/// times.
fn repeated_nests(function: &Function) -> FxHashSet<Region> {
    let ops = function[function.body].ops.iter().map(|&op| &function[op]);
    let nests = Vec::from_iter(ops.filter(|op| op.opcode == Opcode::For && op.results.is_empty()));
    let mut by_code = FxHashMap::<TaskCode, Vec<Region>>::default();
    for nest in nests.iter().filter(|_| nests.len() >= REPEATS) {
        by_code.entry(TaskCode::of(&make_task(function, nest).0)).or_default().push(nest.regions[0]);
    }
    by_code.into_values().filter(|bodies| bodies.len() >= REPEATS).flatten().collect()
}

impl<'a> Rewrite<'a> for Outliner<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let tasks = match op.dyn_cast() {
            Some(ParallelOp { tasks, .. }) => tasks,
            None if op.regions.first().is_some_and(|body| self.repeated.contains(body)) => 1,
            None => return self.copy(op),
        };
        let (old, number) = (self.rewriter.source, self.names.len());
        let (mut task, arguments) = make_task(old, op);
        let name = self.names.entry(TaskCode::of(&task)).or_insert_with(|| {
            (task.name, task.attributes) =
                (format!("{}.task{number}", old.name), insert_polls::inherited_attributes(old));
            self.tasks.extend(run(&task));
            task.name
        });
        let arguments = self.rewriter.all(&arguments);
        let launch = LaunchOp::new(&arguments, tasks, name.as_str().into());
        let joined = self.rewriter.builder.op(launch, &old.types(&op.results));
        self.rewriter.set_each(&op.results, &joined);
    }
}

/// The values that `region` uses and does not define, in order of first use.
pub(super) fn captures(function: &Function, region: Region) -> Vec<Value> {
    let mut seen = EntitySet::new();
    seen.extend(function[region].params.iter().copied());
    function.walk(region, &mut |op| {
        seen.extend(op.regions.iter().flat_map(|&inner| &function[inner].params).chain(&op.results).copied())
    });
    let mut captures = Vec::new();
    function.walk_uses(region, &mut |value| captures.extend(seen.insert(value).then_some(value)));
    captures
}
