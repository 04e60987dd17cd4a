//! The cost of each way to put a sparse result together from terms that come out of order. `schedule/assembly.rs`
//! chooses the way.

use sparsec_dialects::{Assembly, WorkspaceKind};

/// The cycles to add one term to the result, whose first `ordered_levels` levels the loops visit in order. With none, a
/// single workspace holds the whole result, which makes a hash table or a list slower.
pub fn cycles_per_term(assembly: Assembly, ordered_levels: usize) -> f64 {
    match assembly {
        Assembly::Counted | Assembly::Collected => 12.0,
        Assembly::Workspace(WorkspaceKind::Bytemap(_)) => 2.0,
        Assembly::Workspace(WorkspaceKind::Bitmap(_)) => 5.0,
        Assembly::Workspace(_) if ordered_levels == 0 => 60.0,
        Assembly::Workspace(_) => 30.0,
    }
}

/// The cycles to find one entry in the workspace when that is drained, beyond the cost of appending the entry.
pub fn drain_cycles_per_entry(assembly: Assembly) -> f64 {
    if matches!(assembly, Assembly::Workspace(WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_))) {
        7.0
    } else {
        0.0
    }
}
