//! The optimisations that can be turned off by name, with `--disable` or a schedule's `without` line.

use std::str::FromStr;

macro_rules! optimisations {
    ($($variant:ident $name:literal $summary:literal;)*) => {
        /// Something that the planner can be told not to do. None changes what a kernel means.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Optimisation { $($variant,)* }

        impl Optimisation {
            pub const ALL: &[Optimisation] = &[$(Optimisation::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Optimisation::$variant => $name,)* }
            }

            pub fn summary(self) -> &'static str {
                match self { $(Optimisation::$variant => $summary,)* }
            }
        }
    };
}

optimisations! {
    Cse "cse" "Compute once what the program writes several times";
    Demand "demand" "Compute a `let` only at the entries of the mask that it is read under";
    SplitFill "split-fill" "Treat a sparse operand plus something dense as separate terms, as in `(a - mean) @ q`";
    InvertGathers "invert-gathers" "Gather columns of a sparse matrix by going through its entries, and group gathers and scatters";
    Fusion "fusion" "Compute a `let` where it is used";
    Sweeps "sweeps" "Run statements over the same rows together, a block at a time";
    Temporaries "temporaries" "Move a sum into a temporary, as in `a @ (b @ x)`";
    Regrouping "regrouping" "Multiply in another order than is written, where that saves less than 100 times";
    Reordering "reordering" "Try other loop orders than those in which the operands are stored";
    InPlace "in-place" "Add to a dense tensor where it lies";
    DenseTiles "dense-tiles" "Compute a product densely, and then sample it, where its mask is nearly dense";
    Padding "padding" "Multiply by zeros for absent entries, where each call finds the other factor finite";
    ByteDots "byte-dots" "Pack 8-bit factors four to a word, for the processor's dot products";
    Vectors "vectors" "Use vector instructions";
    RegisterTiles "register-tiles" "Unroll loops, so that rows and entries share loads";
    CacheTiles "cache-tiles" "Walk operands in blocks that fit a cache";
    Packing "packing" "Copy a dense operand into panels, or to aligned memory";
    Retiling "retiling" "Copy a sparse operand into tiles with narrow coordinates";
    Bitmaps "bitmaps" "Use dense workspaces in place of hash tables and sorting, and bit masks to skip empty rows";
    Prefetch "prefetch" "Ask early for scattered reads";
    StreamingStores "streaming-stores" "Write large results past the caches";
    Threads "threads" "Share loops among threads";
    SharedMemory "shared-memory" "Load a share of a matrix's entries into a GPU's shared memory";
    Balancing "balancing" "Give a GPU's threads equal shares of entries, and not whole rows";
    TensorCores "tensor-cores" "Multiply 16-bit floats and bytes on a GPU's tensor cores";
    Inspection "inspection" "Look for blocks, diagonals and uneven rows in a `static` operand";
}

impl FromStr for Optimisation {
    type Err = String;

    fn from_str(name: &str) -> Result<Optimisation, String> {
        let all = || Optimisation::ALL.iter().copied();
        all().find(|optimisation| optimisation.name() == name).ok_or_else(|| {
            format!("there is no optimisation `{name}`; there are {}", Vec::from_iter(all().map(Self::name)).join(", "))
        })
    }
}
