//! Every operation of every dialect. `verify/` holds their typing rules.

use std::fmt;

/// The dialects, from the highest stage down. `arith` serves every stage, and `sparse` borrows `loop`'s control flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    Tensor,
    Sparse,
    Loop,
    Arith,
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Dialect::Tensor => "tensor",
            Dialect::Sparse => "sparse",
            Dialect::Loop => "loop",
            Dialect::Arith => "arith",
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// A function of its operands that cannot fail: it may be merged, moved or dropped.
    Pure,
    /// It may be dropped if unused, but not moved. Operations with regions count as this; their bodies say the rest.
    Pinned,
    /// It must happen.
    Writes,
}

macro_rules! opcodes {
    ($($dialect:ident { $($(#[$doc:meta])* $opcode:ident $name:literal $effect:ident [$($key:ident)*];)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Opcode { $($($(#[$doc])* $opcode,)*)* }

        impl Opcode {
            pub const ALL: &[Opcode] = &[$($(Opcode::$opcode,)*)*];

            pub fn name(self) -> &'static str {
                match self { $($(Opcode::$opcode => $name,)*)* }
            }

            pub fn dialect(self) -> Dialect {
                match self { $($(Opcode::$opcode => Dialect::$dialect,)*)* }
            }

            /// The attributes that the operation may carry.
            pub fn keys(self) -> &'static [&'static str] {
                match self { $($(Opcode::$opcode => &[$(stringify!($key)),*],)*)* }
            }

            fn effect(self) -> Effect {
                match self { $($(Opcode::$opcode => Effect::$effect,)*)* }
            }
        }
    };
}

impl Opcode {
    pub fn from_name(name: &str) -> Option<Opcode> {
        Opcode::ALL.iter().copied().find(|opcode| opcode.name() == name)
    }

    /// Whether the operation may be merged with an equal one, or run where it would not have.
    pub fn is_pure(self) -> bool {
        self.effect() == Effect::Pure
    }

    /// Whether the operation must run even if nothing uses its results.
    pub fn has_side_effect(self) -> bool {
        self.effect() == Effect::Writes
    }
}

opcodes! {
    Arith {
        /// `value`, in every lane.
        Const "arith.const" Pure [value];
        Add "arith.add" Pure [];
        Sub "arith.sub" Pure [];
        Mul "arith.mul" Pure [];
        /// Floats divide as IEEE 754 says. An index that is not negative divides by a positive constant.
        Div "arith.div" Pure [];
        Neg "arith.neg" Pure [];
        /// `a * b + c`, rounded once.
        Fma "arith.fma" Pure [];
        Min "arith.min" Pure [];
        Max "arith.max" Pure [];
        /// Compares by `predicate`: `eq`, `ne`, `lt` or `le`.
        Compare "arith.compare" Pure [predicate];
        And "arith.and" Pure [];
        Or "arith.or" Pure [];
        /// `condition, if_true, if_false`; the condition is one `bool` for all lanes.
        Select "arith.select" Pure [];
        /// Converts a scalar: between integers, from an integer to a float, or between floats.
        Cast "arith.cast" Pure [];
    }
    Tensor {
        /// A tensor whose entry at the region's first parameters is what it yields, summed over the other
        /// parameters. `loops` is its plan. An operand lends its pattern to the result.
        Compute "tensor.compute" Pinned [loops];
        /// The sum of what the region yields, over its parameters. `loops` is its plan.
        Sum "tensor.sum" Pinned [loops];
        /// `tensor, coordinates...`: an entry, which may be absent.
        Read "tensor.read" Pinned [];
        /// An integer that `tensor.check` has passed, as a coordinate. A negative one counts from the end.
        Gather "tensor.gather" Pinned [];
        /// Fails, naming the `place`, unless every integer that the region yields is in `-size..size`.
        Check "tensor.check" Writes [size place];
        /// The `size` of a dimension.
        Size "tensor.size" Pure [size];
        /// `tensor, coordinates...`: 1 where the tensor stores an entry, absent elsewhere.
        Stored "tensor.stored" Pinned [];
        /// `tensor, coordinates...`: 1 where a dense tensor is not zero, absent elsewhere.
        Nonzero "tensor.nonzero" Pinned [];
    }
    Sparse {
        /// The `size` of a dimension.
        Extent "sparse.size" Pure [size];
        /// A tensor whose values are `zeroed` or yet to be stored: a dense one, or one with its operand's pattern.
        Empty "sparse.empty" Pinned [zeroed];
        /// `tensor, position`: a stored value.
        Get "sparse.get" Pinned [];
        /// `value, tensor, position`.
        Set "sparse.set" Writes [];
        /// `tensor, parent, coordinate`: a position in a dense `level`.
        Position "sparse.position" Pure [level];
        /// `tensor, parent, parent_end`: the range of positions in a sparse `level` under a run of parents.
        Children "sparse.children" Pinned [level];
        /// `tensor, begin, end, coordinate`: the first position in the range at or past the coordinate, else `end`.
        Seek "sparse.seek" Pinned [level];
        /// `tensor, begin, end, coordinate`: whether the range holds the coordinate, and its run of positions.
        Locate "sparse.locate" Pinned [level];
        /// `work, task`: the coordinate at which this of `tasks` equal shares begins. The work is a size, or a tensor,
        /// which is split along its first level by coordinates plus entries.
        Split "sparse.split" Pinned [tasks];
        /// `tensor, begin, end, carried...`: visits each coordinate in a range of `level`. The region takes
        /// `coordinate, position, run_end, carried...`.
        Iterate "sparse.iterate" Pinned [level unroll];
        /// `low, high, (tensor, begin, end)..., flags..., carried...`: visits the coordinates of `set` in `low..high`.
        /// The region takes `coordinate, (found, position, run_end)..., carried...`.
        Coiterate "sparse.coiterate" Pinned [levels flags set];
        /// A builder with no entries.
        Begin "sparse.begin" Pinned [];
        /// `builder, value, coordinates...`, in level order: appends an entry that sorts after all before it.
        Insert "sparse.insert" Pinned [];
        /// `builder`: the tensor.
        Finish "sparse.finish" Pinned [];
        /// A workspace with no entries.
        Workspace "sparse.workspace" Pinned [];
        /// `workspace, value, coordinates...`: adds an entry, in any order.
        Scatter "sparse.scatter" Pinned [];
        /// `workspace, carried...`: visits the entries in order, equal ones summed. The region takes
        /// `value, coordinates..., carried...`. The first result is the workspace, empty again.
        Drain "sparse.drain" Pinned [];
    }
    Loop {
        /// `low, high, carried...`; the region takes `index, carried...`. `lanes` and `unroll` ask the tuning
        /// passes for that shape, and promise that iterations share nothing but sums: carried ones, or a
        /// load, add and store with no loop between them.
        For "loop.for" Pinned [step lanes unroll];
        /// `carried...`. The first region yields `condition, values...`; the values go to the second region, which
        /// yields what is carried next, or become the results.
        While "loop.while" Pinned [];
        /// `condition`, with a region for each outcome.
        If "loop.if" Pinned [];
        /// Runs the region for each task in `0..tasks`, in any order and on any thread.
        Parallel "loop.parallel" Pinned [tasks];
        /// `arguments...`: a parallel loop whose body is the function `callee`, which takes `task, arguments...`.
        Launch "loop.launch" Writes [callee tasks];
        /// `buffer, index`, and for a vector an optional count of lanes to load, the rest being zero. Reads at
        /// `index + offset`.
        Load "loop.load" Pinned [offset];
        /// `value, buffer, index`, and for a vector an optional count of lanes to store.
        Store "loop.store" Writes [offset];
        /// A scalar in every lane.
        Splat "loop.splat" Pure [];
        /// `count, first, rest`: the first `count` lanes of one vector and the rest of another.
        Blend "loop.blend" Pure [];
        /// Adds the upper half of the lanes to the lower until one is left.
        SumLanes "loop.sum_lanes" Pure [];
        /// `sizes...`: a buffer for their product, plus `extra`, of elements. It lives until the call ends.
        Allocate "loop.allocate" Pinned [extra zeroed];
        /// `buffer, sizes...`: as `loop.allocate`, keeping the contents of the buffer that it replaces.
        Grow "loop.grow" Pinned [extra zeroed];
        /// `buffer, count`: sets the first `count` elements to zero.
        Clear "loop.clear" Writes [];
        /// `count, values, keys...`: sorts the first `count` elements of all the buffers by the keys, stably.
        Sort "loop.sort" Writes [];
        /// `condition, values...`: unless the condition holds, ends the call with `message`, each `{}` a value.
        Require "loop.require" Writes [message];
    }
}
