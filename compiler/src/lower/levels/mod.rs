//! Lowers the `sparse` dialect to `loop`. Each tensor becomes its arrays, and each operation on a level becomes loads,
//! arithmetic and loops. This pass hides the kinds of level from the sparsifier, which needs only a few properties of
//! each, such as whether it is dense, and from later passes, which see only buffers.
//!
//! With `a` in CSR:
//!
//! ```text
//! begin, end = sparse.children a, i, i + 1 [level = 1]     begin = a_pos1[i]; end = a_pos1[i + 1]
//! sparse.iterate a, begin, end [level = 1] (j, at) {       for at in begin..end {
//!                                                              j = a_crd1[at]
//!     x = sparse.get a, at                                     x = a[at]
//! }                                                        }
//! ```
//!
//! The function gets the flat signature that [`sparsec_runtime::exec::call::CallLayout`] describes: the sizes, the
//! arrays of each argument, and a buffer for each dense result. It returns the arrays of its sparse results.
//!
//! # What a level provides
//!
//! A level maps each *parent*, a position in the level above, to a range of positions, its *children*. Each child has a
//! coordinate. So a kind of level is defined by its arrays, and by where each parent's children begin and end:
//!
//! | Kind | Arrays | The children of parent `p` |
//! |---|---|---|
//! | `Dense` | None | `p * size..(p + 1) * size`, one for each coordinate |
//! | `Compressed` | Positions, coordinates | `positions[p]..positions[p + 1]` |
//! | `Singleton` | Coordinates | `p..p + 1` |
//! | `Structured(n)` | Coordinates | `p * n..(p + 1) * n` |
//! | `Loose`, `Padded` | Positions, coordinates | `positions[2 * p]..positions[2 * p + 1]` |
//!
//! That table is [`LoweredTensor::first_child`] and [`LoweredTensor::children`]. Iteration, co-iteration, searching and
//! the division of work among threads are built on those two, and are the same for every kind. They rely on three
//! rules:
//!
//! - The coordinates under a parent are sorted.
//! - `first_child` never decreases from one parent to the next.
//! - `first_child` of one past the last parent is the length of the level.
//!
//! `docs/extending.md` has the steps to add a kind of level.
//!
//! # Files
//!
//! [`iteration`] and [`intersection`] lower the loops and searches, and [`values`] the allocation, loads and stores of
//! a tensor's values. A sparse result is built by [`assembly`], [`counting`], [`collect`] and [`pieces`], with the help
//! of a [`workspace`] and a [`prefix_sum`]. [`shares`] cuts a matrix into equal parts for a GPU.

mod assembly;
mod collect;
mod counting;
mod intersection;
mod iteration;
mod memory;
mod pieces;
mod prefix_sum;
mod shares;
mod storage;
mod values;
mod workspace;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use sparsec_dialects::arrays::{arrays, buffer};
use sparsec_dialects::{
    Builder, Diagnostic, Dim, ForAttributes, Function, FunctionAttributes, OpData, Opcode, Predicate, Rewrite,
    Rewriter, SparseSizeOp, TensorType, Type, Value,
};

use self::storage::LoweredTensor;
pub use self::storage::lower_bound;
use super::insert_polls;

/// How many threads of a GPU collect the pattern of one short row together, and of one long row.
pub const THREADS_PER_SHORT_ROW: u32 = workspace::shared_table::THREADS as u32;
pub const THREADS_PER_LONG_ROW: u32 = workspace::shared_window::THREADS as u32;

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let mut lowering = LevelLowering {
        rewriter: Rewriter::new(function),
        sizes: FxHashMap::default(),
        destinations: FxHashMap::default(),
        assembled_name: "",
    };
    let tensor_type = |&value: &Value| function.ty(value).expect_tensor();
    for name in function.dimensions() {
        let size = lowering.builder().param(Type::INDEX);
        let size = lowering.builder().named(size, &name);
        lowering.sizes.insert(name, size);
    }
    for &param in function.params() {
        lowering.copy_params(&[param]);
        lowering.name_arrays(param);
    }
    // A dense `inout` is updated in its parameter. Every other dense result gets a new parameter, its destination.
    let (dense_results, sparse_results): (Vec<Value>, Vec<Value>) =
        function.results().iter().partition(|result| tensor_type(result).encoding.is_dense());
    let updated: Vec<Value> = (function.attributes.inout_params.iter())
        .map(|&param_index| function.params()[param_index])
        .filter(|param| dense_results.contains(param))
        .collect();
    let lowered_index = |&param: &Value| {
        lowering
            .rewriter
            .builder
            .function()
            .params()
            .iter()
            .position(|&lowered| lowered == lowering.rewriter.get(param))
    };
    let inout_params = updated.iter().filter_map(lowered_index).collect();
    for result in dense_results.into_iter().filter(|result| !updated.contains(result)) {
        let destination = lowering.builder().param(buffer(function.ty(result).element()));
        let is_allocated_here = function[function.body]
            .ops
            .iter()
            .any(|&op| function[op].opcode == Opcode::SparseEmpty && function[op].results[0] == result);
        if lowering.destinations.insert(result, destination).is_some() || !is_allocated_here {
            return Err(Diagnostic::new(
                function.location,
                "each dense result must be a tensor of its own, made in the function",
            ));
        }
    }
    lowering.ops(function.body);
    let results = lowering.rewriter.all(&sparse_results);
    let mut lowered = lowering.rewriter.finish_with(&results);
    let destination_count = lowering.destinations.len();
    lowered.attributes =
        FunctionAttributes { destination_count, inout_params, ..insert_polls::inherited_attributes(function) };
    Ok(lowered)
}

struct LevelLowering<'a> {
    rewriter: Rewriter<'a>,
    /// The parameter that holds the size of each named dimension.
    sizes: FxHashMap<Arc<str>, Value>,
    /// Maps each dense result of the source function, other than an `inout`, to the buffer that the caller passes for
    /// it.
    destinations: FxHashMap<Value, Value>,
    /// The name of the tensor being assembled, from the latest `sparse.begin`. Error messages use it.
    assembled_name: &'a str,
}

impl<'a> Rewrite<'a> for LevelLowering<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, source: Value) -> Vec<Type> {
        let buffers = |tensor: &TensorType| arrays(tensor).map(|array| array.buffer()).collect::<Vec<_>>();
        match self.rewriter.source.ty(source) {
            Type::Tensor(tensor) => buffers(tensor),
            Type::Builder(tensor) => [buffers(tensor), vec![Type::INDEX; assembly::counter_count(tensor)]].concat(),
            Type::Workspace(ty) => workspace::part_types(ty),
            other => vec![other.clone()],
        }
    }

    fn op(&mut self, op: &'a OpData) {
        let results = match op.opcode {
            Opcode::SparseSize => smallvec![self.size(&op.cast::<SparseSizeOp>().size)],
            Opcode::SparseEmpty => self.lower_empty(op),
            Opcode::SparseGet | Opcode::SparseSet | Opcode::SparseCombine | Opcode::SparsePrefetch => {
                self.lower_value_access(op)
            }
            Opcode::SparseProduct => self.lower_product(op),
            Opcode::SparseLength
            | Opcode::SparseCoordinate
            | Opcode::SparsePosition
            | Opcode::SparseChildren
            | Opcode::SparseSeek
            | Opcode::SparseLocate => self.lower_level_query(op),
            Opcode::SparseSplit => self.lower_split(op),
            Opcode::SparseShares => self.lower_shares(op),
            Opcode::SparseBoundary => self.lower_boundary(op),
            Opcode::SparseScratch => self.lower_scratch(op),
            Opcode::SparseCollect => self.lower_collect(op),
            Opcode::SparseIterate => self.lower_iterate(op),
            Opcode::SparseCoiterate => self.lower_coiterate(op),
            Opcode::SparseBegin => self.lower_begin(op),
            Opcode::SparseInsert => self.lower_insert(op),
            Opcode::SparseFinish => self.lower_finish(op),
            Opcode::SparseCount => self.lower_count(op),
            Opcode::SparsePrefetchPlace => self.lower_prefetch_place(op),
            Opcode::SparseReserve => self.lower_reserve(op),
            Opcode::SparsePlace => self.lower_place(op),
            Opcode::SparseAssemble => self.lower_assemble(op),
            Opcode::SparseRelease => self.lower_release(op),
            Opcode::SparseWorkspace => self.lower_workspace(op),
            Opcode::SparseScatter => self.lower_scatter(op),
            Opcode::SparseDrain => self.lower_drain(op),
            _ => return self.copy(op),
        };
        self.distribute(&op.results, &results);
    }
}

impl<'a> LevelLowering<'a> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.rewriter.builder
    }

    fn size(&mut self, size: &Dim) -> Value {
        match size {
            Dim::Fixed(size) => self.builder().index(*size as i64),
            Dim::Named(name) => self.sizes[name],
            Dim::Formula(formula) => {
                let operands = [self.size(&formula.1), self.size(&formula.2)];
                match formula.0 {
                    '+' => self.builder().arith(Opcode::Add, &operands),
                    '-' => self.builder().arith(Opcode::Sub, &operands),
                    '*' => self.builder().arith(Opcode::Mul, &operands),
                    '<' => self.builder().arith(Opcode::Min, &operands),
                    '>' => self.builder().arith(Opcode::Max, &operands),
                    _ => floor_divide(self.builder(), operands),
                }
            }
        }
    }

    fn tensor_type(&self, source: Value) -> &'a TensorType {
        self.rewriter.source.ty(source).expect_tensor()
    }

    fn level_sizes(&mut self, tensor: &TensorType) -> Vec<Value> {
        (0..tensor.rank()).map(|level| self.size(&tensor.level_size(level))).collect()
    }

    /// What a tensor or a builder of the source function has been lowered to.
    fn lowered_tensor(&mut self, source: Value) -> LoweredTensor<'a> {
        let tensor = self.tensor_type(source);
        LoweredTensor::new(tensor, self.level_sizes(tensor), self.rewriter.parts(source), self.assembled_name)
    }

    /// Names the arrays of a tensor after it, as `a_pos1` and `a_crd1`, so that the printed IR is readable.
    fn name_arrays(&mut self, source: Value) {
        let Some(name) = &self.rewriter.source[source].name else { return };
        for (array, part) in arrays(self.tensor_type(source)).zip(self.rewriter.all(&[source])) {
            self.builder().named(part, &format!("{name}{}", array.kind.suffix()));
        }
    }

    fn is_for_gpu(&self) -> bool {
        self.rewriter.source.attributes.is_for_gpu
    }

    /// The attributes for a loop whose iterations are independent. If the function is for a GPU, they ask for this many
    /// `threads`.
    fn gpu_spread(&self, threads: u32) -> ForAttributes {
        ForAttributes { gpu_threads: self.is_for_gpu().then_some(threads.into()), ..ForAttributes::default() }
    }
}

/// Signed division that rounds down, built from `arith.div`, which is unsigned. A divisor of 0 is treated as 1.
fn floor_divide(builder: &mut Builder, [dividend, divisor]: [Value; 2]) -> Value {
    let has_negative_divisor = builder.compare_with(Predicate::Less, divisor, 0);
    let [dividend, divisor] = [dividend, divisor].map(|value| {
        let negated = builder.by_constant(Opcode::Mul, value, -1);
        builder.select(has_negative_divisor, negated, value)
    });
    // For a negative `n`, `floor(n / d)` is `-1 - (-1 - n) / d`, in which the dividend is not negative.
    let (is_negative, minus_one) = (builder.compare_with(Predicate::Less, dividend, 0), builder.index(-1));
    let mirror_if_negative = |builder: &mut Builder, value: Value| {
        let mirrored = builder.sub(minus_one, value);
        builder.select(is_negative, mirrored, value)
    };
    let operands = [mirror_if_negative(builder, dividend), builder.by_constant(Opcode::Max, divisor, 1)];
    let quotient = builder.arith(Opcode::Div, &operands);
    mirror_if_negative(builder, quotient)
}
