//! Divides a kernel into smaller kernels that the workers of a cluster can run on slices of the arguments. [`cluster`]
//! finds the ways to divide it, and this file makes a [`Kernel`] for each.

use super::Kernel;
use crate::Error;
use crate::interop::cluster::{self, ClusterSplit};
use crate::tensor::Program;

impl Kernel {
    /// Every cluster split of this kernel. A tile program has none, nor has a kernel with sections, or with rules that
    /// the sizes of a part could break.
    pub fn splits(&self) -> Result<Vec<ClusterSplit<Kernel>>, Error> {
        if self.is_a_tile_program() || self.has_sections() || !self.signature().size_rules.is_empty() {
            return Ok(Vec::new());
        }
        let splits = cluster::splits(&Program::read(&self.function)?, self.signature(), self.simulator().is_some());
        let compile = |ClusterSplit { kernel: function, index, operands, results, step }| {
            Ok(ClusterSplit { kernel: self.with_same_settings(function)?, index, operands, results, step })
        };
        splits.into_iter().map(compile).collect()
    }
}
