//! The types of workspaces. A workspace is scratch storage for a sparse result whose entries are computed out of order.
//! `sparse.scatter` adds entries to it, and `sparse.drain` gives them back sorted, with duplicates combined.

use std::fmt;

use crate::{Reduction, Scalar};

/// How a workspace holds its entries until they are drained in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkspaceKind {
    /// A list of every term, which is sorted when it is drained.
    List,
    /// A list of distinct entries, with a hash table to find the entry that a term belongs to.
    Hashed,
    /// A dense array of values, with this many tiers of bitmaps. The lowest tier marks the values in use, and each
    /// higher tier marks the nonzero words of the tier below.
    Bitmap(u32),
    /// Like `Bitmap`, but the top tier has a byte for each bit, which is quicker to set and slower to scan.
    Bytemap(u32),
    /// A small hash table of coordinates, with no values, that a GPU's warp fills together.
    SharedTable,
    /// A bitmap of a range of coordinates, with no values, that a GPU's block fills together.
    SharedWindow,
}

impl WorkspaceKind {
    pub const MAX_TIERS: u32 = 4;

    /// Whether the workspace is in a GPU's shared memory. Only a `sparse.collect` makes and drains such a one.
    pub fn is_shared(self) -> bool {
        matches!(self, WorkspaceKind::SharedTable | WorkspaceKind::SharedWindow)
    }

    pub fn from_name(name: &str) -> Option<WorkspaceKind> {
        let dense =
            (1..=Self::MAX_TIERS).flat_map(|tiers| [WorkspaceKind::Bitmap(tiers), WorkspaceKind::Bytemap(tiers)]);
        let all = [WorkspaceKind::List, WorkspaceKind::Hashed, WorkspaceKind::SharedTable, WorkspaceKind::SharedWindow];
        all.into_iter().chain(dense).find(|kind| kind.to_string() == name)
    }
}

impl fmt::Display for WorkspaceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            WorkspaceKind::List => f.write_str("list"),
            WorkspaceKind::Hashed => f.write_str("hashed"),
            WorkspaceKind::Bitmap(tiers) => write!(f, "bitmap{tiers}"),
            WorkspaceKind::Bytemap(tiers) => write!(f, "bytemap{tiers}"),
            WorkspaceKind::SharedTable => f.write_str("shared_table"),
            WorkspaceKind::SharedWindow => f.write_str("shared_window"),
        }
    }
}

/// The type of a workspace, each of whose entries is a value and `rank` coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkspaceType {
    pub element: Scalar,
    pub rank: u32,
    pub kind: WorkspaceKind,
    /// How entries with the same coordinates are combined. `None` promises that there are no such entries.
    pub reduction: Option<Reduction>,
    /// Whether the reduction is a compensated sum of floats, which also keeps the rounding error of each addition.
    pub is_compensated: bool,
}

impl WorkspaceType {
    /// The type of a workspace that a `sparse.collect` passes to a region.
    pub fn shared(kind: WorkspaceKind, element: Scalar) -> WorkspaceType {
        WorkspaceType { element, rank: 1, kind, reduction: None, is_compensated: false }
    }
}

impl fmt::Display for WorkspaceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, {}", self.element, self.rank, self.kind)?;
        let name = |reduction: Reduction| if self.is_compensated { "compensated" } else { reduction.name() };
        self.reduction.map_or(Ok(()), |reduction| write!(f, ", {}", name(reduction)))
    }
}
