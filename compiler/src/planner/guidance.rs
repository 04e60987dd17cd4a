//! What a caller may tell the planner: optimisations to leave out, and to choose at random.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use sparsec_dialects::{Attribute, Attributes, Diagnostic, Function};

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
    Fusion "fusion" "Compute a `let` where it is used";
    Temporaries "temporaries" "Move a sum into a temporary, as in `a @ (b @ x)`";
    Regrouping "regrouping" "Multiply in another order than is written, where that saves less than 100 times";
    Reordering "reordering" "Try other loop orders than those in which the operands are stored";
    InPlace "in-place" "Add to a dense tensor where it lies";
    DenseTiles "dense-tiles" "Compute a product densely, and then sample it, where its mask is nearly dense";
    Padding "padding" "Fill a nearly dense factor with zeros, and use dense tiles";
    Vectors "vectors" "Use vector instructions";
    RegisterTiles "register-tiles" "Unroll loops, so that rows and entries share loads";
    CacheTiles "cache-tiles" "Walk operands in blocks that fit a cache";
    Packing "packing" "Copy a dense operand into panels, or to aligned memory";
    Retiling "retiling" "Copy a sparse operand into tiles with narrow coordinates";
    Bitmaps "bitmaps" "Use dense workspaces in place of hash tables and sorting";
    Prefetch "prefetch" "Ask early for scattered reads";
    StreamingStores "streaming-stores" "Write large results past the caches";
    Threads "threads" "Share loops among threads";
    SharedMemory "shared-memory" "Keep the rows that a GPU's threads all read in shared memory";
    TensorCores "tensor-cores" "Multiply a 2:4 matrix on a GPU's sparse tensor cores";
    Inspection "inspection" "Look for blocks, diagonals and uneven rows in a `static` operand";
}

impl Optimisation {
    pub fn named(name: &str) -> Option<Optimisation> {
        Optimisation::ALL.iter().copied().find(|own| own.name() == name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Guidance {
    pub disabled: Vec<Optimisation>,
    /// A seed for noise on every estimate, so that tests meet the plans that would otherwise lose.
    pub shuffle: Option<u64>,
    /// Whether sizes may be far above their estimates, so that an index of open width needs 64 bits.
    pub is_wide: bool,
}

impl Guidance {
    /// Reads the attributes `disable = ["vectors", ...]`, `shuffle = SEED` and `wide = 1`.
    pub fn of(function: &Function) -> Result<Guidance, Diagnostic> {
        let read = |list: &Attribute| list.as_list()?.iter().map(|name| Optimisation::named(name.as_text()?)).collect();
        let disabled = function.attributes.get("disable").map_or(Some(Vec::new()), read);
        let malformed =
            || Diagnostic::new(function.location, "`disable` must list the names of optimisations, in quotes");
        Ok(Guidance {
            disabled: disabled.ok_or_else(malformed)?,
            shuffle: function.attributes.integer("shuffle").map(|seed| seed as u64),
            is_wide: function.attributes.integer("wide") == Some(1),
        })
    }

    pub fn to_attributes(&self) -> Attributes {
        let names: Vec<Attribute> = self.disabled.iter().map(|own| Attribute::Text(own.name().into())).collect();
        let disabled =
            if names.is_empty() { Attributes::NONE } else { Attributes::of("disable", Attribute::List(names)) };
        let numbers =
            self.shuffle.map(|seed| ("shuffle", seed as i64)).into_iter().chain(self.is_wide.then_some(("wide", 1)));
        numbers.fold(disabled, |all, (key, number)| all.with(key, Attribute::Integer(number)))
    }

    pub fn allows(&self, optimisation: Optimisation) -> bool {
        !self.disabled.contains(&optimisation)
    }

    /// A factor from 1 to 256 when shuffling, and otherwise 1.
    pub fn noise(&mut self) -> f64 {
        let Some(state) = &mut self.shuffle else { return 1.0 };
        *state = FxBuildHasher.hash_one((*state, 1u8));
        (f64::from((*state >> 32) as u8) / 32.0).exp2()
    }

    /// Whether to do what `pays`. When shuffling, it is a toss of a coin.
    pub fn dares(&mut self, pays: bool) -> bool {
        if self.shuffle.is_some() { self.noise() >= 16.0 } else { pays }
    }
}

/// `attributes`, without those that only the planner reads.
pub fn without_guidance(attributes: Attributes) -> Attributes {
    ["sizes", "entries", "regular", "disable", "shuffle", "wide"].into_iter().fold(attributes, Attributes::without)
}
