//! The table of all passes, and the order in which each kind of target runs them. Passes are run by name, so `sparsec
//! opt --passes` can run any of them alone. `docs/extending.md` shows how to add one.

mod manager;

use sparsec_dialects::{Diagnostic, Dialect, Function};

pub use self::manager::{PassManager, PassObserver};
use crate::lower::tile::{expand_matmul, matrix_unit, round_sums};
use crate::lower::{expand_complex, expand_dots, expand_functions, gpu, insert_polls, levels, outline, sparsify};
use crate::opt::{
    cse, dce, factor_long_sums, fold, forward_stores, fuse_multiply_add, licm, merge_lane_reductions, segment_sums,
    transpose, unroll, vectorize,
};
use crate::planner;
use crate::target::Machine;
use crate::tensor::Program;
use crate::tensor::transforms::{drop_empty, inline, level_space};

/// A named step that turns each function of one stage into one or more functions.
pub struct Pass {
    pub name: &'static str,
    /// One line for `sparsec opt --help`.
    pub summary: &'static str,
    /// The stage that a function must be in before this pass.
    takes: Dialect,
    run: fn(&Function, &Machine) -> Result<Vec<Function>, Diagnostic>,
}

pub const PASSES: &[Pass] = &[
    Pass {
        name: "drop-empty",
        summary: "Remove what ranges over a size of 0",
        takes: Dialect::Tensor,
        run: |function, _| Ok(vec![drop_empty::run(function)?]),
    },
    Pass {
        name: "inline",
        summary: "Move each `let` that has one use into that use",
        takes: Dialect::Tensor,
        run: |function, _| Ok(vec![inline::single_use_lets(Program::read(function)?).write()]),
    },
    Pass {
        name: "level-space",
        summary: "Give each level of a block, a diagonal or a gather an index of its own",
        takes: Dialect::Tensor,
        run: |function, _| Ok(vec![level_space::run(function)?]),
    },
    Pass {
        name: "plan",
        summary: "Choose temporaries, conversions and loops",
        takes: Dialect::Tensor,
        run: |function, machine| Ok(vec![planner::run(function, machine)?.program.write()]),
    },
    Pass {
        name: "sparsify",
        summary: "Turn statements into loops over levels",
        takes: Dialect::Tensor,
        run: |function, _| Ok(vec![sparsify::run(function)?]),
    },
    Pass {
        name: "lower-levels",
        summary: "Turn tensors into buffers, and levels into loads and loops",
        takes: Dialect::Sparse,
        run: |function, _| Ok(vec![levels::run(function)?]),
    },
    Pass {
        name: "matrix-unit",
        summary: "Hand products of blocks to a matrix unit, where the function asks",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![matrix_unit::run(function)]),
    },
    Pass {
        name: "round-sums",
        summary: "Keep partial sums in f16, where the function asks",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![round_sums::run(function)]),
    },
    Pass {
        name: "expand-matmul",
        summary: "Write out what a matrix unit does, as loops",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![expand_matmul::run(function, machine)]),
    },
    Pass {
        name: "expand-complex",
        summary: "Turn complex numbers into their parts",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![expand_complex::run(function)]),
    },
    Pass {
        name: "expand-functions",
        summary: "Write out the functions and casts that the machine lacks",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![expand_functions::run(function, machine)]),
    },
    Pass {
        name: "expand-dots",
        summary: "Use the machine's dot product of bytes, or write it out",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![expand_dots::run(function, machine)]),
    },
    Pass {
        name: "outline",
        summary: "Move each parallel region, and each repeated nest, into a function",
        takes: Dialect::Loop,
        run: |function, _| Ok(outline::run(function)),
    },
    Pass {
        name: "transpose",
        summary: "Copy across rows by squares of vectors",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![transpose::run(function, machine)]),
    },
    Pass {
        name: "vectorize",
        summary: "Widen the loops that ask for lanes",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![vectorize::run(function, machine)]),
    },
    Pass {
        name: "unroll",
        summary: "Make register tiles: unroll loops and jam their copies",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![unroll::run(function, machine)]),
    },
    Pass {
        name: "fuse-multiply-add",
        summary: "Round a product and the sum that takes it once",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![fuse_multiply_add::run(function, machine)]),
    },
    Pass {
        name: "factor-long-sums",
        summary: "Add up each long sum in short runs, so that it stays accurate",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![factor_long_sums::run(function)]),
    },
    Pass {
        name: "merge-lane-reductions",
        summary: "Add up the lanes of several vectors together",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![merge_lane_reductions::run(function, machine)]),
    },
    Pass {
        name: "fold",
        summary: "Evaluate constants and simplify",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![fold::run(function)]),
    },
    Pass {
        name: "licm",
        summary: "Move pure operations out of the loops that they do not depend on",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![licm::run(function)]),
    },
    Pass {
        name: "cse",
        summary: "Merge equal pure operations",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![cse::run(function)]),
    },
    Pass {
        name: "forward-stores",
        summary: "Keep in a register what is stored and then loaded or overwritten",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![forward_stores::run(function)]),
    },
    Pass {
        name: "segment-sums",
        summary: "Keep the row that a scatter adds to in registers while it stays the same",
        takes: Dialect::Loop,
        run: |function, machine| Ok(vec![segment_sums::run(function, machine)]),
    },
    Pass {
        name: "dce",
        summary: "Remove what has no effect",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![dce::run(function)]),
    },
    Pass {
        name: "insert-polls",
        summary: "Let long loops be interrupted, where the function asks",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![insert_polls::run(function)]),
    },
    Pass {
        name: "tensor-cores",
        summary: "Write out each product of matrices for the tensor cores",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![gpu::tensor_cores::run(function)]),
    },
    Pass {
        name: "spread-tasks",
        summary: "Turn parallel regions into spread loops",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![gpu::spread_tasks::run(function)]),
    },
    Pass {
        name: "partial-sums",
        summary: "Split a reduction over a whole GPU into two launches",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![gpu::partial_sums::run(function)]),
    },
    Pass {
        name: "join-launches",
        summary: "Run two spread loops in one launch, where they ask",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![gpu::join_launches::run(function)]),
    },
    Pass {
        name: "stage-entries",
        summary: "Load the entries of a share into shared memory, where its loop asks",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![gpu::stage_entries::run(function)]),
    },
    Pass {
        name: "outline-kernels",
        summary: "Move each nest into a kernel, or a function for the host",
        takes: Dialect::Loop,
        run: |function, _| Ok(gpu::outline_kernels::run(function)),
    },
    Pass {
        name: "hoist-loads",
        summary: "Move a kernel's invariant loads out of their loops",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![gpu::hoist_loads::run(function)]),
    },
    Pass {
        name: "align",
        summary: "Mark the vectors that can be loaded and stored as one",
        takes: Dialect::Loop,
        run: |function, _| Ok(vec![gpu::align::run(function)]),
    },
];

/// The passes that a `tensor` function needs before it can be planned or sparsified.
pub const BEFORE_PLANNING: &[&str] = &["drop-empty", "level-space"];

/// Lowers a planned function from the `tensor` stage to the `sparse` stage.
pub const TENSOR_TO_SPARSE: &[&str] = &["sparsify"];

/// Lowers the `sparse` stage to scalar loops over buffers, in the `loop` stage.
pub const SPARSE_TO_LOOP: &[&str] = &["lower-levels", "expand-complex", "expand-functions", "fold", "dce"];

/// Applies the vector widths and the unroll factors that the schedule chose.
const VECTORIZE_AND_UNROLL: &[&str] = &["vectorize", "unroll"];

/// The optimisations that every target runs after vectorising and unrolling.
const COMMON_OPTIMISATIONS: &[&str] = &["fold", "fuse-multiply-add", "licm", "cse", "forward-stores", "dce"];

/// Lists of passes that run one after another. They are nested so that targets can share a list.
pub type PassOrder = &'static [&'static [&'static str]];

/// Lowers the `sparse` stage to the input of a CPU back end.
pub const CPU_LOWERING: PassOrder = &[
    SPARSE_TO_LOOP,
    &["outline", "transpose"],
    VECTORIZE_AND_UNROLL,
    &["expand-dots", "factor-long-sums"],
    COMMON_OPTIMISATIONS,
    &["merge-lane-reductions", "segment-sums", "insert-polls"],
];

/// Lowers the `sparse` stage to GPU kernels, and a host function that launches them.
pub const GPU_LOWERING: PassOrder = &[
    &["lower-levels", "expand-complex", "expand-functions", "tensor-cores"],
    &["fold", "licm", "stage-entries", "dce"],
    VECTORIZE_AND_UNROLL,
    COMMON_OPTIMISATIONS,
    &["spread-tasks", "partial-sums", "join-launches", "outline-kernels"],
    &["factor-long-sums", "fold", "licm", "cse", "hoist-loads", "dce", "align"],
];

/// Lowers a loop nest that a GPU plan leaves to the host's CPU. It expands functions again, because the CPU may lack
/// the GPU's instructions for `f16`.
pub const GPU_HOST_LOWERING: PassOrder = &[&["expand-functions", "fold", "dce", "outline"]];

/// Optimises the code that one tile of an accelerator runs. It follows [`SPARSE_TO_LOOP`].
pub const TILE_LOWERING: PassOrder = &[&["matrix-unit", "round-sums"], VECTORIZE_AND_UNROLL, COMMON_OPTIMISATIONS];

/// Lowers a tile's code so that the host's CPU can run it, after the simulator has added its counters and bounds
/// checks.
pub const SIMULATOR_LOWERING: PassOrder = &[
    &["expand-matmul", "expand-complex", "expand-functions", "fold", "dce"],
    &["vectorize", "unroll", "fold", "fuse-multiply-add", "licm", "cse", "dce"],
];

/// Runs `fold`, `licm`, `cse` and `dce` on a function of any stage.
pub fn simplify(function: &Function) -> Function {
    dce::run(&cse::run(&licm::run(&fold::run(function))))
}
