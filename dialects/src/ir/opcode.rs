//! Every operation of every dialect. `verify/` holds their typing rules.

use std::fmt;

/// The dialects, from the highest stage down. `arith` serves every stage, and `sparse` and `tile` borrow `loop`'s
/// control flow. The `gpu` operations count as `loop`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    Tile,
    Tensor,
    Sparse,
    Loop,
    Arith,
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Dialect::Tile => "tile",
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
        /// Floats divide as IEEE 754 says. An index is divided as if it had no sign, by one that is positive.
        Div "arith.div" Pure [];
        Neg "arith.neg" Pure [];
        /// `a * b + c`, rounded once.
        Fma "arith.fma" Pure [];
        /// NaN if either operand is.
        Min "arith.min" Pure [];
        Max "arith.max" Pure [];
        /// That of a complex number is real.
        Abs "arith.abs" Pure [];
        Sqrt "arith.sqrt" Pure [];
        Exp "arith.exp" Pure [];
        Log "arith.log" Pure [];
        Tanh "arith.tanh" Pure [];
        Pow "arith.pow" Pure [];
        Conj "arith.conj" Pure [];
        /// Unlike a product, it keeps an infinity in one part out of the other.
        TimesI "arith.times_i" Pure [];
        /// A rarer `function` of scalars, which becomes a `loop.math`.
        Call "arith.call" Pure [function];
        /// Compares by `predicate`: `eq`, `ne`, `lt` or `le`.
        Compare "arith.compare" Pure [predicate];
        /// On `bool`s, or on the bits of integers.
        And "arith.and" Pure [];
        Or "arith.or" Pure [];
        Not "arith.not" Pure [];
        /// Shifts in zeros, by fewer bits than the type has.
        ShiftLeft "arith.shift_left" Pure [];
        ShiftRight "arith.shift_right" Pure [];
        TrailingZeros "arith.trailing_zeros" Pure [];
        /// `condition, if_true, if_false`. One `bool` may stand for all lanes.
        Select "arith.select" Pure [];
        /// Converts a number, as [`crate::Number::cast`] does.
        Cast "arith.cast" Pure [];
        /// A float as the integer with its bits, or the reverse.
        Bitcast "arith.bitcast" Pure [];
    }
    Tensor {
        /// A tensor whose entry at the region's first parameters is what it yields, reduced `by` over the other
        /// parameters. `loops`, `assembly`, `streams` and `local` are its plan. An operand lends a sparse result its pattern, and gives a
        /// dense one the values that its reduction starts from. `long`, `sole`, `single` and `merged` are as for `tensor.reduce`. One that is
        /// `range_checked` runs under a `loop.range_check`.
        Compute "tensor.compute" Pinned [loops by assembly streams local long sole single merged range_checked];
        /// What the region yields, reduced `by` over its parameters. `loops` is its plan. `long` lists, by number, those that
        /// a long sum goes over, `sole` any that is its only one, `single` those of which only one value has a term, and `merged` those whose sums were
        /// written apart.
        Reduce "tensor.reduce" Pinned [loops by long sole single merged];
        /// `tensor, subscripts...`: an entry, which may be absent. It is absent at an `index` that is out of range.
        Read "tensor.read" Pinned [];
        /// An integer as a coordinate in a dimension of this `size`. Unless the `mode` is `fill`, `tensor.check` must
        /// have passed it.
        Gather "tensor.gather" Pinned [size mode];
        /// Fails, naming the `place`, unless every integer that the region yields suits a gather of this `size` and `mode`.
        Check "tensor.check" Writes [size place mode];
        /// The `size` of a dimension.
        Size "tensor.size" Pure [size];
        /// `offset`, plus the operands times their `weights`.
        Affine "tensor.affine" Pure [weights offset];
        /// True where an index is in `0..size`, and absent elsewhere. If it `pads`, it is absent only in the padding of
        /// the statement's result.
        Within "tensor.within" Pinned [size pads];
        /// True where the operand is present, and absent elsewhere.
        Stored "tensor.stored" Pinned [];
        /// The operand, standing for `value` where it is absent.
        Otherwise "tensor.otherwise" Pinned [value];
        /// The operand, absent where it equals `value`.
        Without "tensor.without" Pinned [value];
        /// The operand, with what its absent entries stand for made present.
        Everywhere "tensor.everywhere" Pinned [];
    }
    Sparse {
        /// The `size` of a dimension.
        Extent "sparse.size" Pure [size];
        /// A tensor whose values are all `fill`, or yet to be stored: a dense one, or one with its operand's pattern. A dense one
        /// may hold only what lies under the first position of its first `local` levels.
        Empty "sparse.empty" Pinned [fill local];
        /// Frees a workspace or the values of a tensor, and its other arrays if the `pattern` is its own.
        Release "sparse.release" Writes [pattern];
        /// `tensor, position`: a stored value.
        Get "sparse.get" Pinned [];
        /// `value, tensor, position`. `streams` is as for `loop.store`.
        Set "sparse.set" Writes [streams];
        /// `value, tensor, position`: as `gpu.atomic`, for a stored value.
        Combine "sparse.combine" Writes [by];
        /// `a, b, m, k, n, row, column`: as `gpu.product`, of two tensors.
        SparseProduct "sparse.product" Pinned [transposed];
        /// `tensor, position`: as `loop.prefetch`, for a stored value.
        Expect "sparse.prefetch" Writes [];
        /// `tensor`: how many positions a sparse `level` has.
        Length "sparse.length" Pinned [level];
        /// `tensor, position`: the coordinate there in a sparse `level`.
        Coordinate "sparse.coordinate" Pinned [level];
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
        /// It prefetches the level's arrays `readahead` positions on.
        Iterate "sparse.iterate" Pinned [level unroll readahead ways by shares joins long];
        /// `low, high, (tensor, begin, end)..., flags..., carried...`: visits the coordinates of `set` in `low..high`.
        /// The region takes `coordinate, (found, position, run_end)..., carried...`.
        Coiterate "sparse.coiterate" Pinned [levels flags set long];
        /// A builder with no entries. For a piece in `sparse.assemble`, the operand is how many coordinates it spans.
        Begin "sparse.begin" Pinned [];
        /// `builder, value, coordinates...`, in level order: appends an entry that sorts after all before it.
        Insert "sparse.insert" Pinned [];
        /// `builder, coordinates...`: counts an entry that is to come under these dense levels.
        Count "sparse.count" Writes [];
        /// `builder`: makes room for the entries counted.
        Reserve "sparse.reserve" Pinned [];
        /// `builder, value, coordinates...`: puts a counted entry after those that share its dense levels.
        Place "sparse.place" Writes [];
        /// `builder`: the tensor.
        Finish "sparse.finish" Pinned [];
        /// Runs the region for each task in `0..tasks`, on any thread, and joins the pieces that they yield with their
        /// spans. In a piece, the coordinates of a dense first level start from 0.
        Assemble "sparse.assemble" Pinned [tasks];
        /// `sizes...`: a workspace with no entries.
        Workspace "sparse.workspace" Pinned [];
        /// `workspace, value, coordinates...`: adds an entry, in any order. A bitmap is changed in place.
        Scatter "sparse.scatter" Writes [];
        /// `workspace, carried...`: visits the entries in order, equal ones combined. The region takes
        /// `value, coordinates..., carried...`. The first result is the workspace, empty again.
        Drain "sparse.drain" Pinned [];
    }
    Loop {
        /// `low, high, carried...`; the region takes `index, carried...`. `lanes` and `unroll` ask the tuning
        /// passes for that shape, and promise that iterations share nothing but sums: carried ones, or a
        /// load, add and store with no loop between them.
        /// `ways` asks for that many threads of a GPU, and promises that iterations share nothing but what atomics reach and
        /// what is carried, which is reduced `by`. `shares` and `joins` are as in a plan. `long` says that each float
        /// that it carries is a sum that must stay accurate however many terms it has, unless the loop's range is no longer
        /// than that number.
        For "loop.for" Pinned [step lanes unroll ways by shares joins long];
        /// `carried...`. The first region yields `condition, values...`; the values go to the second region, which
        /// yields what is carried next, or become the results. `long` is as for `loop.for`.
        While "loop.while" Pinned [long];
        /// `condition`, with a region for each outcome. If it is `likely`, the code is laid out for the first.
        If "loop.if" Pinned [likely];
        /// Runs the region for each task in `0..tasks`, in any order and on any thread. What a task allocates ends with
        /// it. For each result it yields `buffer, begin, end`, and the result is those ranges, joined in task order.
        Parallel "loop.parallel" Pinned [tasks];
        /// `arguments...`: a parallel loop whose body is the function `callee`, which takes `task, arguments...`.
        Launch "loop.launch" Writes [callee tasks];
        /// `buffer, index`, and for a vector an optional count of lanes to load, the rest being zero. Reads at
        /// `index + offset`: the whole element, or one `part` of each complex one. An `aligned` vector lies at a multiple of its size.
        Load "loop.load" Pinned [offset part aligned];
        /// `buffer, index`: the eight bytes of a `buffer<u8>` from `8 * index` on, as an index with the first lowest.
        LoadWord "loop.load_word" Pinned [];
        /// `value, buffer, index`, and for a vector an optional count of lanes to store. One that `streams` may go past
        /// the caches.
        Store "loop.store" Writes [offset part streams aligned];
        /// `buffer, index`: a hint that `index + offset` will soon be loaded. It may lie outside the buffer.
        Prefetch "loop.prefetch" Writes [offset];
        /// A scalar in every lane.
        Splat "loop.splat" Pure [];
        /// `count, first, rest`: the first `count` lanes of one vector and the rest of another.
        Blend "loop.blend" Pure [];
        /// The lanes of the lower, or the upper, halves of two vectors, taken from each in turn.
        ZipLow "loop.zip_low" Pure [];
        ZipHigh "loop.zip_high" Pure [];
        /// Adds the upper half of the lanes to the lower until one is left.
        SumLanes "loop.sum_lanes" Pure [];
        /// `sizes...`: a buffer for their product, plus `extra`, of elements. It lives until it is freed or the call ends.
        Allocate "loop.allocate" Pinned [extra zeroed];
        /// `buffer, sizes...`: as `loop.allocate`, keeping the contents of the buffer that it replaces.
        Grow "loop.grow" Pinned [extra zeroed];
        Free "loop.free" Writes [];
        /// With `on = 1`, starts to check for floats that overflow or underflow. Without, stops, and fails the call if any has.
        RangeCheck "loop.range_check" Writes [on];
        /// Has the runtime work out a `function` of `f64`s or `i64`s.
        Math "loop.math" Pinned [function];
        /// `buffer, count`: sets the first `count` elements to zero.
        Clear "loop.clear" Writes [];
        /// `count, values, keys...`: sorts the first `count` elements of all the buffers by the keys, stably.
        Sort "loop.sort" Writes [];
        /// `condition, values...`: unless the condition holds, ends the call with `message`, each `{}` a value.
        Require "loop.require" Writes [message];
        /// Ends the call if it has been interrupted. It costs a few loads, and may miss what has only just happened.
        Poll "loop.poll" Writes [];
        /// `rows, columns, depth`, and then `buffer, start, row_stride, column_stride` for each of the matrices a, b and c:
        /// adds a times b to c, in `f32`. A matrix unit does it, whose `side` bounds the rows and the depth.
        Matmul "loop.matmul" Writes [side];
        /// `threads, arguments...`: runs the function `callee` on that many threads of a GPU, rounded up to whole blocks. It
        /// takes `thread, arguments...`, and its attribute `block` is the threads in a block.
        GpuLaunch "gpu.launch" Writes [callee];
        /// `arguments...`: runs the function `callee` on the host's processor, with copies of the buffers.
        GpuHost "gpu.host" Writes [callee];
        /// A buffer of this `size` that the threads of a block share.
        GpuShared "gpu.shared" Pinned [size];
        /// Waits for the others in an aligned group of this many `threads`: part of a warp, or the whole block.
        GpuBarrier "gpu.barrier" Writes [threads];
        /// `value`: that of the thread whose number differs by the bits in `xor`, in an aligned group of this many `threads`.
        GpuShuffle "gpu.shuffle" Pinned [xor threads];
        /// `value, buffer, index`: combines the element with the value, `by` a reduction, in one indivisible step. `part` is as
        /// for `loop.store`.
        GpuAtomic "gpu.atomic" Writes [by part];
        /// `a, b, m, k, n, row, column`: an element of the product of a 2:4 argument and a dense matrix, which may be stored
        /// `transposed`. The row and the column are the indices of two whole loops, around it.
        GpuProduct "gpu.product" Pinned [transposed];
        /// `values`: the 2:4 argument that has these values, in the order in which warps take it.
        GpuFragments "gpu.fragments" Pinned [];
        /// `a, b, metadata, sums`: a warp's `mma.sp` on this `element` type, with each lane's registers.
        GpuMma "gpu.mma_sp" Pinned [element];
    }
    Tile {
        /// `tensor`: the host converts it to the result's format, and puts it in the result's space.
        Put "tile.put" Pinned [];
        /// A tensor for tiles to write. A dense one may start `zeroed`.
        TileEmpty "tile.empty" Pinned [zeroed];
        /// `tensor`: the host takes it back, and converts it to the result's format.
        Fetch "tile.fetch" Pinned [];
        /// `tensors...`: the host runs the `loop` function `callee` on them, to check them. With a `size`, the first holds
        /// indices for a dimension of that size.
        Host "tile.host" Writes [callee size];
        /// `matrix`: the host deals its blocks into buckets of this `capacity`. The matrix is cut into parts of this `size`,
        /// each of which owns `each` buckets, and overflows into those of the next parts. The results are a tensor with the
        /// bucket as its first dimension, and the most parts that any block has passed on by.
        Buckets "tile.buckets" Pinned [size each capacity];
        /// `matrix`: the host gives each entry a column of its own, in order. The second result holds their old columns.
        Number "tile.number" Pinned [];
        /// Runs the region on a tile for each point of the `parallel` `dimensions`, and there for each point of the
        /// `sequential` ones in turn. The region takes the point's coordinates.
        Grid "tile.grid" Writes [dimensions];
        /// A buffer of the tile's, or one that the tiles of a core share, or several `copies`. Every step gets the same.
        TileAllocate "tile.allocate" Pinned [copies];
        /// A counter of granules that starts at 0, or several `copies`. Every step gets the same.
        Flag "tile.flag" Pinned [copies];
        /// `copies, number`: one of them, counting round and round.
        Pick "tile.pick" Pinned [];
        /// `number`: that one of the `values`.
        Table "tile.table" Pinned [values];
        /// `matrix, row`: how many entries come before that row.
        Before "tile.before" Pinned [];
        /// `tensor, numbers...`: the part of it that lies in a box. `from` and `size` are affine in the numbers.
        Window "tile.window" Pinned [from size];
        /// `buffer`: the same buffer of each tile along a `dimension` of the grid, stacked.
        Across "tile.across" Pinned [dimension];
        /// `buffer`: how many granules it holds, or is being sent.
        Granules "tile.granules" Pinned [];
        /// `from, to, flag`: starts a copy, which adds its granules to the flag when it is done.
        Start "tile.start" Writes [];
        /// `table, offsets, to, flag`: starts to copy a row for each offset, but for one that it `skips`. It overwrites,
        /// or `adds`.
        StreamIn "tile.gather" Writes [adds skips];
        /// `from, offsets, table, flag`: the same, from the tile to the table.
        StreamOut "tile.scatter" Writes [adds skips];
        /// `flag, granules`: waits until the flag has counted that many, and takes them off it.
        Wait "tile.wait" Writes [];
        /// Waits for every tile of the grid, and does all the copies of their regions at once.
        Exchange "tile.exchange" Writes [];
        /// `from, to`, in an exchange. It may have to rearrange what it moves, in `pieces` of this many elements.
        Copy "tile.copy" Writes [pieces];
        /// Waits for every tile of the core.
        Barrier "tile.barrier" Writes [];
        /// `numbers..., inputs..., output`: runs the `loop` function `callee`. The output gets a `shape` that is affine in
        /// the numbers. With none, it is updated.
        TileCompute "tile.compute" Writes [callee shape];
        /// `left, right, product`: a Flexagon unit multiplies two matrices in this `dataflow`, computing in this `element` type.
        /// It goes by their levels, whichever dimensions those are.
        Spgemm "tile.spgemm" Writes [dataflow element];
    }
}
