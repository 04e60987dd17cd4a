//! What is known at one point of a loop nest.

use sparsec_dialects::{Builder, CoordinateSet, ForAttributes, Level, Part, Reduction, Value};

use super::prefetch::Lookahead;
use crate::tensor::{Access, Constraint, Expr, IndexVar, Leaf, Subscript};

/// How far an access has got.
#[derive(Clone)]
pub struct Cursor<'a> {
    pub access: &'a Access,
    /// The next level. All those above it are resolved.
    pub level: usize,
    /// The run of positions in the level above.
    pub position: Value,
    pub run_end: Value,
    /// Whether the levels above hold the entry; `None` where that is certain.
    pub found: Option<Value>,
    /// Whether the position can be read even if it is not the entry's, where that is easier to predict than `found`.
    pub readable: Option<Value>,
    /// Once every level is resolved: the entry, or what it stands for if it was not found.
    pub value: Option<Value>,
}

impl<'a> Cursor<'a> {
    pub fn next(&self) -> Option<(&'a Level, &'a Subscript)> {
        self.access.levels().nth(self.level)
    }

    /// The part of `index` that the next level holds, if a loop can step through it.
    pub fn iterates(&self, index: &IndexVar) -> Option<Part> {
        self.next().filter(|(level, subscript)| !level.is_full() && subscript.is(index)).map(|(level, _)| level.part)
    }

    pub fn descend(&mut self, position: Value, run_end: Value, found: Option<Value>) {
        (self.level, self.position, self.run_end, self.found) = (self.level + 1, position, run_end, found);
        self.readable = None;
    }
}

/// A condition that is worked out in the outermost loop that can.
#[derive(Clone)]
pub struct Test<'a> {
    pub expr: &'a Expr,
    pub is_decided: bool,
    /// Whether it holds; `None` where that is certain, or is not yet known.
    pub holds: Option<Value>,
}

/// An equation that the bounds of a loop have left one solution to, with its index in `range`.
#[derive(Clone, PartialEq)]
pub struct Solved {
    pub equation: Constraint,
    pub index: IndexVar,
    pub range: Option<[Value; 2]>,
}

#[derive(Clone, Default)]
pub struct Scope<'a> {
    pub coordinates: Vec<(IndexVar, Value)>,
    /// The coordinates that an outer loop has confined an index to. The last for each index holds.
    pub ranges: Vec<(IndexVar, [Value; 2])>,
    /// The block of each size that an outer loop has confined an index to, by its number.
    pub blocks: Vec<(IndexVar, u32, Value)>,
    pub lookaheads: Vec<Lookahead>,
    pub readaheads: Vec<(IndexVar, u32)>,
    /// What the first loop over each index is to ask of a GPU.
    pub requests: Vec<(IndexVar, ForAttributes)>,
    /// That of the loops inside, if they carry a total.
    pub reduction: Option<Reduction>,
    pub cursors: Vec<Cursor<'a>>,
    pub tests: Vec<Test<'a>>,
    /// The constraints that the bounds of the loops guarantee.
    pub ensured: Vec<Constraint>,
    pub solved: Vec<Solved>,
    /// An access that is followed only for its position.
    pub unread: Option<&'a Access>,
}

impl<'a> Scope<'a> {
    pub fn new(builder: &mut Builder, accesses: Vec<&'a Access>) -> Scope<'a> {
        let (position, run_end) = (builder.index(0), builder.index(1));
        let cursor = |access| Cursor { access, level: 0, position, run_end, found: None, readable: None, value: None };
        Scope { cursors: accesses.into_iter().map(cursor).collect(), ..Scope::default() }
    }

    /// The scope at the top of the loops over `body`, with a cursor for one `more` access.
    pub fn over(builder: &mut Builder, body: &'a Expr, more: Option<&'a Access>) -> Scope<'a> {
        let mut accesses = body.accesses();
        accesses.extend(more.filter(|more| !accesses.contains(more)));
        // Any other test of a value costs as much as the value, and so waits for it.
        let is_cheap =
            |test: &Expr| matches!(test.children(), [] | [Expr::Read(_)]) && test.children().iter().all(Expr::is_full);
        let tests = body.distinct(|node| (node.is_test() && is_cheap(node)).then_some(node));
        Scope {
            tests: tests.into_iter().map(|expr| Test { expr, is_decided: false, holds: None }).collect(),
            ..Scope::new(builder, accesses)
        }
    }

    pub fn cursor(&self, access: &Access) -> &Cursor<'a> {
        &self.cursors[self.number(Leaf::Access(access)).expect("every access has a cursor")]
    }

    /// The number of a leaf's flag, if it has one. Those of the cursors come first.
    pub fn number(&self, leaf: Leaf) -> Option<usize> {
        match leaf {
            Leaf::Access(access) => self.cursors.iter().position(|cursor| cursor.access == access),
            Leaf::Test(expr) => {
                self.tests.iter().position(|test| test.expr == expr).map(|number| self.cursors.len() + number)
            }
        }
    }

    pub fn flag(&self, number: usize) -> Option<Value> {
        self.cursors.get(number).map_or_else(|| self.tests[number - self.cursors.len()].holds, |cursor| cursor.found)
    }

    pub fn bound(&self) -> Vec<IndexVar> {
        self.coordinates.iter().map(|(index, _)| index.clone()).collect()
    }

    pub fn coordinate(&self, index: &IndexVar) -> Option<Value> {
        self.coordinates.iter().find(|(own, _)| own == index).map(|(_, coordinate)| *coordinate)
    }

    pub fn block(&self, index: &IndexVar, size: u32) -> Option<Value> {
        self.blocks.iter().find(|(own, own_size, _)| (own, *own_size) == (index, size)).map(|(.., number)| *number)
    }

    /// The size of blocks that an access stores `index` in, and that no loop has entered. Those that a sparse level picks
    /// come first, and then the largest.
    pub fn next_block(&self, index: &IndexVar) -> Option<u32> {
        let is_picked = |size| self.cursors.iter().any(|cursor| cursor.iterates(index) == Some(Part::Quotient(size)));
        let sizes = self.cursors.iter().filter_map(|cursor| cursor.access.block(index));
        sizes.filter(|&size| self.block(index, size).is_none()).max_by_key(|&size| (is_picked(size), size))
    }

    pub fn range(&self, index: &IndexVar) -> Option<[Value; 2]> {
        self.ranges.iter().rev().find(|(own, _)| own == index).map(|(_, range)| *range)
    }

    /// Whether nothing that is yet to be resolved can make `expr` absent.
    pub fn decides(&self, expr: &Expr) -> bool {
        let mut decides = true;
        expr.presence(&mut |leaf| {
            decides &= match leaf {
                Leaf::Access(access) => access
                    .levels()
                    .skip(self.cursor(access).level)
                    .all(|(level, own)| level.is_full() && !matches!(own, Subscript::Affine(_))),
                Leaf::Test(expr) => self.tests.iter().any(|test| test.expr == expr && test.is_decided),
            }
        });
        decides
    }

    /// The condition for `expr` to be present anywhere in the loops further in, over the flags.
    pub fn possible(&self, expr: &Expr) -> CoordinateSet {
        expr.presence(&mut |leaf| {
            self.number(leaf)
                .filter(|&number| self.flag(number).is_some())
                .map_or(CoordinateSet::All, CoordinateSet::When)
        })
    }

    /// Drops the flags that must be true where `expr` is possible.
    pub fn assume(&mut self, expr: &Expr) {
        let condition = self.possible(expr);
        let flags = self
            .cursors
            .iter_mut()
            .map(|cursor| &mut cursor.found)
            .chain(self.tests.iter_mut().map(|test| &mut test.holds));
        for (number, flag) in flags.enumerate() {
            flag.take_if(|_| condition.is_within(&CoordinateSet::When(number)));
        }
    }
}
