//! The sparsifier: lowers `tensor` statements, which are in index notation, to `sparse` loops over the levels of their
//! operands. It obeys each statement's schedule and tunes nothing. Every loop order gives the right result, so the
//! planner only has to look for a fast one.
//!
//! With all three matrices in CSR, and the loop over `i` outside the loop over `j`:
//!
//! ```text
//! y[i, j] = a[i, j] + b[i, j]
//! ```
//!
//! becomes, in outline:
//!
//! ```text
//! y = sparse.begin
//! loop.for i in 0..M {
//!     a_row = sparse.children a, (sparse.position a, i)     // a range of positions in level 1
//!     b_row = sparse.children b, (sparse.position b, i)
//!     sparse.coiterate (j, a_found, a_at, b_found, b_at) in union(a_row, b_row) {
//!         a_value = a_found ? sparse.get a, a_at : 0
//!         b_value = b_found ? sparse.get b, b_at : 0
//!         y = sparse.insert y, a_value + b_value, i, j
//!     }
//! }
//! sparse.finish y
//! ```
//!
//! # Cursors
//!
//! Each access, such as `a[i, j]`, has a *cursor* ([`scope::Cursor`]). The cursor records how many levels of the tensor
//! the enclosing loops have descended through, and the position that they have reached. A level is *resolved*, and the
//! cursor moves past it, in one of three ways:
//!
//! - A dense level is resolved by arithmetic, as soon as its subscript is known (`sparse.position`).
//! - A sparse level that is next for its cursor when the loop over its index begins is iterated by that loop.
//! - A sparse level whose subscript is known before the cursor gets there is searched (`sparse.locate`). This is why a
//!   loop order that disagrees with a format is slow, but not wrong.
//!
//! # Presence flags
//!
//! An expression is *present* at a point if it has an entry there. Elsewhere it is *absent*, and equals its fill value,
//! which is usually 0. A *presence flag* is a `bool` in the generated code that tells which: `a_found` above. In this
//! module a flag is an `Option<Value>`, where `None` means that presence is certain and needs no test. Flags come from
//! co-iteration, from searches, from subscripts that may be out of range, and from tests of values.
//!
//! Reading an absent operand gives its fill value, so most arithmetic ignores the flags. They are used to skip work,
//! and to decide whether a sparse result gets an entry.
//!
//! # Co-iteration without merge lattices
//!
//! TACO and MLIR build a merge lattice for each index. They emit a loop for each lattice point, with a case for each
//! point below it, and simplify the expression in each case. A sum of n sparse operands thus takes 2^n - 1 loops.
//!
//! Here each index gets one loop, with one copy of the body. The loops are given a *domain*: an expression that is
//! present wherever there is work to do, usually the statement's body. [`Expr::presence`] turns the domain into a set
//! of coordinates, in which products are intersections and sums are unions. For `a[i] * (b[i] + c[i])` the set is
//! `intersection(a, union(b, c))`. An operand that this loop does not iterate counts as every coordinate, or as none if
//! its flag is false. The loop is then one of these:
//!
//! | Sparse levels to iterate | Loop |
//! |---|---|
//! | None | `loop.for` |
//! | One, which contains the whole set | `sparse.iterate` |
//! | Any other case | `sparse.coiterate`, whose body gets a presence flag for each level |
//!
//! So the flags choose at run time what the cases of a lattice choose at compile time. A flag that the set implies,
//! such as that of `a` here, is dropped. The code grows linearly with the number of operands. The price is that there
//! is no simpler loop for when an operand has run out. [`super::levels`] turns `sparse.coiterate` into a merging
//! `while` loop.
//!
//! # Files
//!
//! | Subject | Files |
//! |---|---|
//! | Cursors and flags | [`scope`] holds them, [`cursor`] advances them, and [`value`] computes with them |
//! | Loops | [`schedule`] walks a schedule, [`iterate`] and [`filter`] emit one loop, [`split_range`] divides one, and [`tasks`] divides loops among threads |
//! | Subscripts other than plain indices | [`constraint`], [`gather`] |
//! | A result whose pattern is known | [`known_pattern`], [`accumulate`], [`partial_results`], [`recurrence`] |
//! | A result whose pattern is computed | [`assemble`], [`count`], [`entries`] |
//! | GPUs | [`balance`] gives threads equal shares of entries, [`collect`] builds a pattern, and [`product`] uses tensor cores |
//! | Memory and caches | [`reuse`], [`local`], [`sweep`], [`prefetch`] |

mod accumulate;
mod assemble;
mod balance;
mod collect;
mod constraint;
mod count;
mod cursor;
mod entries;
mod filter;
mod gather;
mod iterate;
mod known_pattern;
mod local;
mod partial_results;
mod prefetch;
mod product;
mod recurrence;
mod reuse;
mod schedule;
mod scope;
mod split_range;
mod sweep;
mod tasks;
mod value;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Builder, Diagnostic, Dim, Function, LARGEST_SPREAD, LoopRole, RangeCheckOp, SparseSizeOp, TensorType, Type, Value,
    Values,
};

use self::known_pattern::BlockPadding;
use self::reuse::Lifetimes;
use self::scope::{LoopScope, ShareTable};
use crate::tensor::{Expr, Fill, IndexVar, Indexed, Loop, Program, Statement, Step, TensorVar};

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let program = Program::read(function)?.map_statements(densify_mismatched_fill_value);
    program.check_is_in_level_space()?;
    let mut sparsifier = Sparsifier {
        builder: Builder::new(&program.name),
        tensors: FxHashMap::default(),
        locals: FxHashMap::default(),
        share_tables: FxHashMap::default(),
        is_for_gpu: function.attributes.is_for_gpu,
    };
    for param in &program.params {
        let value = sparsifier.builder.param(Type::Tensor(level_space_type(&param.ty)));
        sparsifier.define(param, value);
    }
    let lifetimes = Lifetimes::new(function, &program);
    let mut first = 0;
    while first < program.steps.len() {
        let end = first + sparsifier.emit_steps(&program, first, &lifetimes);
        (first..end).for_each(|step_index| sparsifier.release_dead_tensors(step_index, &lifetimes));
        first = end;
    }
    let results: Vec<Value> = (program.results.iter())
        .map(|result| sparsifier.return_value(result, lifetimes.inout_params.get(result).copied()))
        .collect();
    let mut lowered = sparsifier.builder.finish(&results);
    (lowered.attributes, lowered.location) =
        (crate::planner::without_guidance(program.attributes.clone()), program.location);
    Ok(lowered)
}

/// The type of a tensor in the `sparse` stage, where it has one dimension for each level. A blocked matrix has four.
fn level_space_type(ty: &Arc<TensorType>) -> Arc<TensorType> {
    if ty.encoding.is_plain() { ty.clone() } else { ty.level_space().into() }
}

/// Makes a statement's body present everywhere if skipping its absent entries would change the result. Skipping is
/// right only if the body's fill value is that of a sparse result, and is the identity of the statement's reduction, if
/// any.
fn densify_mismatched_fill_value(statement: Statement) -> Statement {
    let ty = &statement.result.ty;
    let whole_body = statement.whole_body();
    if !ty.encoding.is_dense() && matches!(whole_body.fill(), Fill::Absent(fill) if fill != ty.fill()) {
        let (pattern, is_range_checked) = (statement.pattern_source.clone(), statement.is_range_checked);
        return Statement {
            pattern_source: pattern,
            is_range_checked,
            ..statement.with_body(Expr::into_full(whole_body))
        };
    }
    match statement.accumulates() {
        true => {
            Statement { body: statement.body.absent_only_as(statement.reduction.identity(ty.element)), ..statement }
        }
        false => statement,
    }
}

/// The state of the pass that lasts for a whole function. What changes from loop to loop is in a [`LoopScope`].
struct Sparsifier {
    builder: Builder,
    /// The IR value of each tensor that has been defined so far.
    tensors: FxHashMap<TensorVar, Value>,
    /// The statement that computes each [`local`] temporary. It is emitted later, inside the loops of its reader.
    locals: FxHashMap<TensorVar, Statement>,
    /// The shares that have been worked out so far, by the owner of their pattern and their size.
    share_tables: FxHashMap<(TensorVar, u32), ShareTable>,
    is_for_gpu: bool,
}

/// A callback that emits the body of a loop. It takes the scope inside the loop and the current loop-carried values,
/// and returns their next values.
type EmitBody<'b, 'a> = &'b dyn Fn(&mut Sparsifier, &LoopScope<'a>, &[Value]) -> Values;

impl Sparsifier {
    /// Emits the step at `step_index`, with any others that share its loops. Returns how many steps that is.
    fn emit_steps(&mut self, program: &Program, step_index: usize, lifetimes: &Lifetimes) -> usize {
        let statement = match &program.steps[step_index] {
            Step::Compute(statement) => statement,
            Step::Check(check) => {
                self.check_gather(check);
                return 1;
            }
        };
        self.builder.location = statement.location;
        let sweep = self.find_sweep(&program.steps[step_index..]);
        for statement in [statement].iter().chain(sweep.iter().skip(1)) {
            self.check_subscript_overflow(&statement.body);
        }
        if local::is_local(statement, program) {
            self.locals.insert(statement.result.clone(), statement.clone());
            return 1;
        }
        if statement.is_range_checked {
            self.builder.effect(RangeCheckOp { is_start: true });
        }
        if !sweep.is_empty() {
            self.write_sweep(&sweep);
        } else if let Some(recurrence) = &statement.recurrence {
            self.write_recurrence(statement, recurrence, step_index, lifetimes);
        } else if statement.is_assembled() {
            self.assemble(statement);
        } else {
            let destination = self.choose_destination(statement, step_index, lifetimes);
            let is_returned = program.results.contains(&statement.result);
            let padding = if is_returned { BlockPadding::Initialised } else { BlockPadding::Unspecified };
            match statement.threaded_reduction() {
                Some((index, tasks)) => self.write_by_parts(statement, index, tasks, destination),
                None => self.write_result(statement, destination, padding),
            }
        }
        if statement.is_range_checked {
            self.builder.effect(RangeCheckOp { is_start: false });
        }
        sweep.len().max(1)
    }

    fn define(&mut self, tensor: &TensorVar, value: Value) {
        self.tensors.insert(tensor.clone(), self.builder.named(value, &tensor.name));
    }

    fn size(&mut self, size: &Dim) -> Value {
        self.builder.value(SparseSizeOp::new(size.clone()), Type::INDEX)
    }

    /// A schedule for loops that this pass adds itself, whose iterations must be independent. It visits `indices` in
    /// order. On a GPU the first index is spread over groups of threads, and the last over the 32 threads of a group.
    fn default_schedule(&self, indices: &[IndexVar]) -> Vec<Loop> {
        let mut loops = Loop::serial(indices);
        let spread = |depth: usize, threads| Loop { index: indices[depth].clone(), role: LoopRole::Spread { threads } };
        if self.is_for_gpu && indices.len() > 1 {
            loops.insert(indices.len() - 1, spread(indices.len() - 1, 32));
        }
        (self.is_for_gpu && !indices.is_empty()).then(|| spread(0, LARGEST_SPREAD)).into_iter().chain(loops).collect()
    }

    /// Whether `statement` may use what only a GPU's threads can do together. A local temporary rules that out, because
    /// its reader allocates, and so runs on the host.
    fn runs_on_the_gpu(&self, statement: &Statement) -> bool {
        let reads_a_local = statement.body.accesses().iter().any(|access| self.locals.contains_key(&access.tensor));
        self.is_for_gpu && !reads_a_local && !self.locals.contains_key(&statement.result)
    }

    /// Defines `result` as a copy of the dense tensor `source`, in `destination` or else in new memory.
    fn copy_dense(&mut self, source: &TensorVar, result: &TensorVar, destination: Option<Value>) {
        self.write_with_default_schedule(Statement::copy(source, result, self.builder.location), destination);
    }

    /// Emits an elementwise statement that this pass has made up, with its loops in the result's storage order.
    fn write_with_default_schedule(&mut self, statement: Statement, destination: Option<Value>) {
        let loops = self.default_schedule(&statement.target().indices());
        self.write_result(&Statement { loops, ..statement }, destination, BlockPadding::Initialised);
    }

    /// The value that the function returns for `result`. The final version of a dense `inout` must be in the memory of
    /// its parameter, `inout_param`, and is copied there if it was computed elsewhere.
    fn return_value(&mut self, result: &TensorVar, inout_param: Option<&TensorVar>) -> Value {
        let value = self.tensors[inout_param.unwrap_or(result)];
        if value != self.tensors[result] {
            self.copy_dense(result, &TensorVar::new(&result.name, result.ty.clone()), Some(value));
        }
        value
    }
}
