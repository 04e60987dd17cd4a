//! A plan as data: the `loops` attribute of `tensor.compute` and `tensor.reduce`.
//!
//! Those operations nest, so their lists together make a tree of loops. Every list that [`ScheduledLoop::check`]
//! accepts gives the same result; a plan changes only the cost.

use crate::{Attribute, Attributes, MAX_BLOCK, WorkspaceKind};

/// The most lanes, copies or tasks that one loop may ask for.
pub const LARGEST_FACTOR: u32 = 4096;

/// The most threads, or groups of threads, that one loop may ask of a GPU.
pub const LARGEST_SPREAD: u32 = 1 << 22;

/// How a sparse result takes the entries that its loops do not reach in storage order: the `assembly` attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assembly {
    Workspace(WorkspaceKind),
    /// The loops run twice: to count the entries under each parent, and then to put each in its place. It is a
    /// request, since it takes distinct entries that are in order under each parent.
    Counted,
    /// The same, where the entries under each parent pass through a workspace in both runs.
    CountedIn(WorkspaceKind),
}

impl Assembly {
    /// It suits any sizes.
    pub const DEFAULT: Assembly = Assembly::Workspace(WorkspaceKind::Hashed);

    pub fn of(attributes: &Attributes) -> Option<Assembly> {
        match attributes.get("assembly").map(Attribute::as_word) {
            None => Some(Assembly::DEFAULT),
            Some(Some("counted")) => Some(Assembly::Counted),
            Some(Some(word)) if let Some(rest) = word.strip_prefix("counted_") => {
                WorkspaceKind::from_name(rest).map(Assembly::CountedIn)
            }
            Some(word) => WorkspaceKind::from_name(word?).map(Assembly::Workspace),
        }
    }

    pub fn to_attributes(self) -> Attributes {
        match self {
            Assembly::DEFAULT => Attributes::NONE,
            Assembly::Counted => Attributes::of("assembly", Attribute::word("counted")),
            Assembly::CountedIn(holding) => Attributes::of("assembly", Attribute::word(&format!("counted_{holding}"))),
            Assembly::Workspace(holding) => Attributes::of("assembly", Attribute::word(&holding.to_string())),
        }
    }
}

/// One loop, over the region parameter number `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduledLoop {
    pub index: usize,
    pub role: LoopRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopRole {
    /// Splits the coordinates into this many ranges of equal work, for threads. A later loop visits each range.
    Thread { tasks: u32 },
    /// Splits the coordinates at each multiple of this size. A later loop visits each block.
    Block { size: u32 },
    /// Has the loop that visits the index ask for what it will read at scattered places, this many steps ahead.
    Prefetch { distance: u32 },
    /// Has it ask for the coordinates and values that it steps through, this many positions ahead.
    Readahead { distance: u32 },
    /// Has a GPU deal the steps of the first loop over the index to this many threads, or groups of threads.
    Spread { ways: u32 },
    /// Has the threads of one step keep in shared memory the rows that they all read.
    Share,
    /// Has the steps run in the launch of the statement before, each after its step for the same coordinate. It promises that
    /// each reads only what that step wrote.
    Join,
    /// Has tensor cores do this sum, of a 2:4 matrix times a dense one.
    Mma,
    /// Visits the coordinates, `unroll` vectors of `lanes` at a time; with both 1, it is a plain serial loop.
    Visit { lanes: u32, unroll: u32 },
}

impl LoopRole {
    pub const SERIAL: LoopRole = LoopRole::Visit { lanes: 1, unroll: 1 };

    /// Whether it only says something of a later loop, and is no loop itself.
    pub fn is_a_hint(self) -> bool {
        !matches!(self, LoopRole::Thread { .. } | LoopRole::Block { .. } | LoopRole::Visit { .. })
    }
}

impl ScheduledLoop {
    /// Serial loops over `count` indices, in order: the plan of an operation that has none.
    pub fn serial(count: usize) -> Vec<ScheduledLoop> {
        (0..count).map(|index| ScheduledLoop { index, role: LoopRole::SERIAL }).collect()
    }

    pub fn to_attribute(loops: &[ScheduledLoop]) -> Attribute {
        let call = |planned: &ScheduledLoop| {
            let (name, factors) = match planned.role {
                LoopRole::Thread { tasks } => ("thread", vec![tasks]),
                LoopRole::Block { size } => ("block", vec![size]),
                LoopRole::Prefetch { distance } => ("prefetch", vec![distance]),
                LoopRole::Readahead { distance } => ("readahead", vec![distance]),
                LoopRole::Spread { ways } => ("spread", vec![ways]),
                LoopRole::Share => ("share", vec![]),
                LoopRole::Join => ("join", vec![]),
                LoopRole::Mma => ("mma", vec![]),
                LoopRole::Visit { lanes: 1, unroll: 1 } => ("serial", vec![]),
                LoopRole::Visit { lanes: 1, unroll } => ("unroll", vec![unroll]),
                LoopRole::Visit { lanes, unroll } => ("vector", vec![lanes, unroll]),
            };
            let index = Attribute::word(&format!("d{}", planned.index));
            let factors = factors.into_iter().map(|factor| Attribute::Integer(factor.into()));
            Attribute::Call(name.into(), [index].into_iter().chain(factors).collect())
        };
        Attribute::List(loops.iter().map(call).collect())
    }

    pub fn from_attribute(attribute: &Attribute) -> Option<Vec<ScheduledLoop>> {
        let parse = |item: &Attribute| {
            let Attribute::Call(name, arguments) = item else { return None };
            let (index, factors) = arguments.split_first()?;
            let index = index.as_word()?.strip_prefix('d')?.parse().ok()?;
            let largest = match &**name {
                "block" => MAX_BLOCK,
                "spread" => LARGEST_SPREAD,
                _ => LARGEST_FACTOR,
            };
            let factor =
                |item: &Attribute| u32::try_from(item.as_integer()?).ok().filter(|n| (1..=largest).contains(n));
            let role = match (&**name, factors.iter().map(factor).collect::<Option<Vec<_>>>()?.as_slice()) {
                ("thread", &[tasks]) => LoopRole::Thread { tasks },
                ("block", &[size]) => LoopRole::Block { size },
                ("prefetch", &[distance]) => LoopRole::Prefetch { distance },
                ("readahead", &[distance]) => LoopRole::Readahead { distance },
                ("spread", &[ways]) => LoopRole::Spread { ways },
                ("share", []) => LoopRole::Share,
                ("join", []) => LoopRole::Join,
                ("mma", []) => LoopRole::Mma,
                ("serial", []) => LoopRole::SERIAL,
                ("unroll", &[unroll]) => LoopRole::Visit { lanes: 1, unroll },
                ("vector", &[lanes, unroll]) => LoopRole::Visit { lanes, unroll },
                _ => return None,
            };
            Some(ScheduledLoop { index, role })
        };
        attribute.as_list()?.iter().map(parse).collect()
    }

    /// Checks that `loops` visits each of `count` indices once, and splits only those that it has yet to visit.
    /// Threads may split only the first `independent` indices, and only in the outermost loops.
    pub fn check(loops: &[ScheduledLoop], count: usize, independent: usize) -> Result<(), String> {
        let tasks = |each: &ScheduledLoop| if let LoopRole::Thread { tasks } = each.role { Some(tasks) } else { None };
        if loops.iter().filter_map(tasks).fold(1, u32::saturating_mul) > LARGEST_FACTOR {
            return Err(format!("there are more than {LARGEST_FACTOR} tasks"));
        }
        let (mut visited, leading) = (vec![false; count], loops.iter().map_while(tasks).count());
        for (depth, &ScheduledLoop { index, role }) in loops.iter().enumerate() {
            match (visited.get(index), role) {
                (None, _) => return Err(format!("there is no index d{index}")),
                (Some(true), _) => return Err(format!("d{index} has a loop inside the one that visits it")),
                (_, LoopRole::Thread { .. }) if depth >= leading || index >= independent => {
                    return Err("threads may split only an index of the result, in the outermost loops".into());
                }
                (_, LoopRole::Thread { .. }) if loops[..depth].iter().any(|outer| outer.index == index) => {
                    return Err(format!("threads split d{index} twice"));
                }
                (_, LoopRole::Visit { .. }) => visited[index] = true,
                _ => {}
            }
        }
        visited.iter().position(|done| !done).map_or(Ok(()), |index| Err(format!("no loop visits d{index}")))
    }
}
