//! What the sparsifier knows at one depth of a loop nest: the coordinates that the enclosing loops have bound, how far
//! each access has descended through its levels, and the presence flags. A loop clones the scope and adds to the copy,
//! so nothing has to be undone when the loop ends.

use std::rc::Rc;

use sparsec_dialects::{Builder, CoordinateSet, ForAttributes, Level, Part, Reduction, Value};

use crate::tensor::{Access, Balancing, Constraint, Expr, Fill, IndexVar, Leaf, Operator, Subscript};

/// How far an access has descended through the levels of its tensor, and the position that it has reached.
#[derive(Clone)]
pub struct Cursor<'a> {
    pub access: &'a Access,
    /// The next level to resolve. All the levels above it are resolved.
    pub level: usize,
    /// The position in the last resolved level, or 0 if no level is resolved yet.
    pub position: Value,
    /// The end of the run of positions that hold the current coordinate. It is `position + 1`, except in a level that
    /// repeats coordinates, as the rows of COO do.
    pub run_end: Value,
    /// The presence flag: whether the resolved levels store the current coordinates. `None` if they certainly do.
    pub found: Option<Value>,
    /// Set by co-iteration: whether `position` is in bounds, so that loading from it is safe even if `found` is false.
    /// A branch on this condition is much easier to predict than a branch on `found`.
    pub is_in_bounds: Option<Value>,
    /// The value, once every level is resolved and it has been loaded. It is the fill value if `found` is false.
    pub value: Option<Value>,
    /// The range of positions in the last level that the current share of a balanced loop holds.
    pub share: Option<[Value; 2]>,
    /// Whether the tensor's sparse levels are always searched, and never iterated.
    pub is_searched: bool,
}

impl<'a> Cursor<'a> {
    /// The next level to resolve and its subscript, or `None` if every level is resolved.
    pub fn next_level(&self) -> Option<(&'a Level, &'a Subscript)> {
        self.access.levels().nth(self.level)
    }

    /// If a loop over `index` can iterate the next level, which must be sparse: the part of `index` that the level
    /// stores.
    pub fn iterable_part(&self, index: &IndexVar) -> Option<Part> {
        let (level, subscript) = self.next_level()?;
        (!level.is_full() && !self.is_searched && subscript.is(index)).then_some(level.part)
    }

    /// Resolves the next level, at the positions `position..run_end`.
    pub fn descend(&mut self, position: Value, run_end: Value, found: Option<Value>) {
        (self.level, self.position, self.run_end, self.found) = (self.level + 1, position, run_end, found);
        self.is_in_bounds = None;
    }
}

/// A condition that can make an expression absent, such as `i < j`, or that an element of a dense mask is nonzero. It
/// is evaluated in the outermost loop that binds all its indices, so that inner loops can be skipped where it fails.
#[derive(Clone)]
pub struct HoistedTest<'a> {
    pub expr: &'a Expr,
    pub is_evaluated: bool,
    /// Whether it is the condition of a `where` outside all reductions.
    pub is_a_choice: bool,
    /// The presence flag: whether the condition holds. `None` if it certainly does, or has not been evaluated yet.
    pub holds: Option<Value>,
}

/// An equation in which `index` is the only unknown. The bounds of an outer loop guarantee that it has a solution
/// within `range`, so `index` can be computed and needs neither a loop nor a test.
#[derive(Clone, PartialEq)]
pub struct SolvableEquation {
    pub equation: Constraint,
    pub index: IndexVar,
    /// The range of `index` that the guarantee assumes. `None` is its whole dimension.
    pub range: Option<[Value; 2]>,
}

/// The current iteration of an enclosing loop over the blocks of an index.
#[derive(Clone)]
pub struct CurrentBlock {
    pub index: IndexVar,
    /// How many coordinates of `index` a block covers.
    pub size: u32,
    /// Which block it is: `index floordiv size`.
    pub coordinate: Value,
}

/// A schedule's request that the loop over `index` prefetch what it will read `distance` iterations later.
#[derive(Clone)]
pub struct Lookahead {
    pub index: IndexVar,
    pub distance: u32,
    /// `None` until that loop has been entered.
    pub shift: Option<CoordinateShift>,
}

/// How far the coordinate of a later iteration is from that of the current one.
#[derive(Clone, Copy)]
pub struct CoordinateShift {
    /// The later coordinate minus the current one.
    pub difference: Value,
    /// The part of the index that the loop's sparse level stores, or `None` if the loop is dense.
    pub sparse_part: Option<Part>,
}

/// The value of an expression at one point, with its presence flag.
#[derive(Clone, Copy)]
pub struct FlaggedValue {
    /// The value, which is the expression's fill value if it is absent.
    pub value: Value,
    /// Whether the expression is present. `None` if it certainly is.
    pub present: Option<Value>,
    pub fill: Fill,
}

/// Where each of a matrix's shares begins.
#[derive(Clone, Copy)]
pub struct ShareTable {
    pub count: Value,
    /// The results of `sparse.boundary` for each share, and for the end of the last.
    pub boundaries: Value,
}

/// The current iteration of a loop over shares.
#[derive(Clone, Copy)]
pub struct CurrentShare {
    pub number: Value,
    pub first_row: Value,
    /// Whether `first_row` has entries in an earlier share.
    pub is_first_row_cut: Value,
    /// The first row of the next share. This one visits it only if it has some of its entries.
    pub next_row: Value,
}

/// Whether `test` is the condition of a `where` in `expr`, outside all reductions.
fn chooses_by(expr: &Expr, test: &Expr) -> bool {
    match expr {
        Expr::Apply(Operator::WHERE, operands) if operands[0] == *test => true,
        Expr::Apply(_, operands) => operands.iter().any(|operand| chooses_by(operand, test)),
        _ => false,
    }
}

/// What is known at one depth of a loop nest. Every range is half-open: `[begin, end]` means `begin..end`.
#[derive(Clone, Default)]
pub struct LoopScope<'a> {
    /// The coordinate of each index that an enclosing loop has bound.
    pub coordinates: Vec<(IndexVar, Value)>,
    /// The ranges that tasks, blocks and constraints have confined indices to. For each index, the last one applies.
    pub ranges: Vec<(IndexVar, [Value; 2])>,
    pub blocks: Vec<CurrentBlock>,
    pub lookaheads: Vec<Lookahead>,
    /// The indices whose loops should prefetch the sparse level that they iterate, each with a distance in positions.
    pub readaheads: Vec<(IndexVar, u32)>,
    /// The index whose loop should skip the entries that lead to an empty row.
    pub filtered: Option<IndexVar>,
    /// Whether the loops only pass on the entries of one tensor, so that they need not find where a run ends.
    pub splits_runs: bool,
    /// The GPU attributes that the next loop over each index should get.
    pub gpu_requests: Vec<(IndexVar, ForAttributes)>,
    /// The reduction whose total the inner loops carry, if there is one and it can be divided among GPU threads.
    pub reduction: Option<Reduction>,
    /// What the loops compute, without the sides of choices that their ranges rule out. It is set only if there are
    /// such choices.
    pub body: Option<Rc<Expr>>,
    pub cursors: Vec<Cursor<'a>>,
    pub tests: Vec<HoistedTest<'a>>,
    /// The constraints that the loops' bounds guarantee, which therefore need no test.
    pub guaranteed: Vec<Constraint>,
    pub solvable: Vec<SolvableEquation>,
    /// The access to the statement's result. Its cursor gives the position to store to, and loads no value.
    pub write_only: Option<&'a Access>,
    /// The shares that a `balance` loop is to go over, and the one that it has reached.
    pub shares: Option<(&'a Balancing, ShareTable)>,
    /// Whether that loop should load its entries into shared memory.
    pub stages_entries: bool,
    pub current_share: Option<CurrentShare>,
    /// A reduction that has been computed in another way than by its own loops, with its total.
    pub known_total: Option<(&'a Expr, FlaggedValue)>,
}

impl<'a> LoopScope<'a> {
    /// A scope outside all loops, with a cursor at the root of each of `accesses`.
    pub fn new(builder: &mut Builder, accesses: Vec<&'a Access>) -> LoopScope<'a> {
        let (position, run_end) = (builder.index(0), builder.index(1));
        let cursor = |access| Cursor {
            access,
            level: 0,
            position,
            run_end,
            found: None,
            is_in_bounds: None,
            value: None,
            share: None,
            is_searched: false,
        };
        LoopScope { cursors: accesses.into_iter().map(cursor).collect(), ..LoopScope::default() }
    }

    /// The scope outside the loops that compute `body`. It has a cursor for each access in `body`, and for
    /// `extra_access`.
    pub fn for_body(builder: &mut Builder, body: &'a Expr, extra_access: Option<&'a Access>) -> LoopScope<'a> {
        let mut accesses = body.accesses();
        accesses.extend(extra_access.filter(|access| !accesses.contains(access)));
        // Only tests of coordinates, or of one dense element, are evaluated early. Testing a computed value would cost
        // as much as computing it, so such a test is made where the value is needed.
        let is_cheap =
            |test: &Expr| matches!(test.children(), [] | [Expr::Read(_)]) && test.children().iter().all(Expr::is_full);
        let tests = body.distinct(|node| (node.is_test() && is_cheap(node)).then_some(node));
        let test = |expr| HoistedTest { expr, is_evaluated: false, is_a_choice: chooses_by(body, expr), holds: None };
        let tests = Vec::from_iter(tests.into_iter().map(test));
        LoopScope {
            body: tests.iter().any(|test| test.is_a_choice).then(|| body.clone().into()),
            tests,
            ..LoopScope::new(builder, accesses)
        }
    }

    pub fn cursor(&self, access: &Access) -> &Cursor<'a> {
        &self.cursors[self.flag_id(Leaf::Access(access)).expect("every access has a cursor")]
    }

    /// Identifies the presence flag of an access or a test, or returns `None` if the scope does not track it. The
    /// cursors are numbered first, so a cursor's id is its place in `cursors`, and the tests follow.
    pub fn flag_id(&self, leaf: Leaf) -> Option<usize> {
        match leaf {
            Leaf::Access(access) => self.cursors.iter().position(|cursor| cursor.access == access),
            Leaf::Test(expr) => {
                self.tests.iter().position(|test| test.expr == expr).map(|test_id| self.cursors.len() + test_id)
            }
        }
    }

    /// The presence flag with this [`flag_id`](Self::flag_id). `None` means that nothing so far can make it false.
    pub fn flag(&self, flag_id: usize) -> Option<Value> {
        self.cursors.get(flag_id).map_or_else(|| self.tests[flag_id - self.cursors.len()].holds, |cursor| cursor.found)
    }

    /// The ids of the cursors whose next level a loop over this `part` of `index` iterates. Cursors that share index
    /// arrays need no merge, so only the first of them, their *leader*, is listed. Also returns, for every cursor that
    /// moves, its leader's place in that list.
    pub fn iterated_cursors(&self, index: &IndexVar, part: Part) -> (Vec<usize>, Vec<Option<usize>>) {
        let (mut iterated, mut leaders) = (Vec::<usize>::new(), vec![None; self.cursors.len()]);
        for (id, cursor) in
            self.cursors.iter().enumerate().filter(|(_, cursor)| cursor.iterable_part(index) == Some(part))
        {
            let leads = |&leader: &usize| {
                let leader = &self.cursors[leader];
                leader.level == cursor.level && leader.access.shares_levels_with(cursor.access, cursor.level + 1)
            };
            leaders[id] = Some(iterated.iter().position(leads).unwrap_or_else(|| {
                iterated.push(id);
                iterated.len() - 1
            }));
        }
        (iterated, leaders)
    }

    /// Moves each cursor to where its leader has just stepped. The arguments come from [`LoopScope::iterated_cursors`].
    pub fn follow_leaders(&mut self, iterated: &[usize], leaders: &[Option<usize>]) {
        for (id, place) in leaders.iter().enumerate() {
            if let Some(leader) = place.map(|place| iterated[place]).filter(|&leader| leader != id) {
                let Cursor { position, run_end, found, .. } = self.cursors[leader];
                self.cursors[id].descend(position, run_end, found);
            }
        }
    }

    /// What the hints so far ask of a GPU, for the next loop over `index`.
    pub fn gpu_attributes(&self, index: &IndexVar) -> ForAttributes {
        let mut attributes = ForAttributes::default();
        for (_, request) in self.gpu_requests.iter().filter(|(requested, _)| requested == index) {
            if request.reduction != Reduction::Sum {
                attributes.reduction = request.reduction;
            }
            attributes.gpu_threads = request.gpu_threads.or(attributes.gpu_threads);
            attributes.joins_previous |= request.joins_previous;
        }
        attributes
    }

    pub fn bound_indices(&self) -> Vec<IndexVar> {
        self.coordinates.iter().map(|(index, _)| index.clone()).collect()
    }

    /// The coordinate of `index`, or `None` if no enclosing loop has bound it.
    pub fn coordinate(&self, index: &IndexVar) -> Option<Value> {
        self.coordinates.iter().find(|(bound, _)| bound == index).map(|(_, coordinate)| *coordinate)
    }

    /// The value of `index floordiv size`, if an enclosing loop goes over the blocks of that size.
    pub fn block_coordinate(&self, index: &IndexVar, size: u32) -> Option<Value> {
        self.blocks.iter().find(|block| block.index == *index && block.size == size).map(|block| block.coordinate)
    }

    /// The size of the blocks of `index` to loop over next: a size in which some access stores `index`, and that no
    /// loop has entered. Blocks that a sparse level can iterate are preferred, and then the largest.
    pub fn next_block_size(&self, index: &IndexVar) -> Option<u32> {
        let is_iterable =
            |size| self.cursors.iter().any(|cursor| cursor.iterable_part(index) == Some(Part::Quotient(size)));
        let sizes = self.cursors.iter().filter_map(|cursor| cursor.access.block_size(index));
        sizes.filter(|&size| self.block_coordinate(index, size).is_none()).max_by_key(|&size| (is_iterable(size), size))
    }

    /// The range that `index` is confined to, or `None` if it ranges over its whole dimension.
    pub fn range(&self, index: &IndexVar) -> Option<[Value; 2]> {
        self.ranges.iter().rev().find(|(confined, _)| confined == index).map(|(_, range)| *range)
    }

    /// Whether the current flags decide if `expr` is present: no unresolved level or unevaluated test can make it
    /// absent.
    pub fn decides_presence(&self, expr: &Expr) -> bool {
        let mut decides = true;
        expr.presence(&mut |leaf| {
            decides &= match leaf {
                Leaf::Access(access) => access
                    .levels()
                    .skip(self.cursor(access).level)
                    .all(|(level, subscript)| level.is_full() && !matches!(subscript, Subscript::Affine(_))),
                Leaf::Test(expr) => self.tests.iter().any(|test| test.expr == expr && test.is_evaluated),
            }
        });
        decides
    }

    /// A condition on the current flags that must hold for `expr` to be present anywhere in the inner loops. Its leaves
    /// are `When(flag_id)`. It is `All` if the flags cannot rule `expr` out.
    pub fn presence_condition(&self, expr: &Expr) -> CoordinateSet {
        expr.presence(&mut |leaf| {
            self.flag_id(leaf)
                .filter(|&flag_id| self.flag(flag_id).is_some())
                .map_or(CoordinateSet::All, CoordinateSet::When)
        })
    }

    /// Records that the [`presence_condition`](Self::presence_condition) of `expr` holds, by dropping each flag that it
    /// implies. For `a * (b + c)` that is the flag of `a`.
    pub fn assume_present(&mut self, expr: &Expr) {
        let condition = self.presence_condition(expr);
        let flags = self
            .cursors
            .iter_mut()
            .map(|cursor| &mut cursor.found)
            .chain(self.tests.iter_mut().map(|test| &mut test.holds));
        for (flag_id, flag) in flags.enumerate() {
            flag.take_if(|_| condition.is_within(&CoordinateSet::When(flag_id)));
        }
    }
}
