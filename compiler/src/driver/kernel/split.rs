//! Dividing a kernel into smaller kernels, for the workers of a cluster.

use super::Kernel;
use crate::Error;
use crate::interop::cluster::{self, ClusterSplit};
use crate::tensor::Program;

impl Kernel {
    pub fn splits(&self) -> Result<Vec<ClusterSplit<Kernel>>, Error> {
        if self.is_a_tile_program() {
            return Ok(Vec::new());
        }
        let splits = cluster::splits(&Program::read(&self.function)?, self.signature(), self.simulator().is_some());
        let compile = |ClusterSplit { kernel: function, index, operands, results, step }| {
            Ok(ClusterSplit { kernel: self.sibling(function)?, index, operands, results, step })
        };
        splits.into_iter().map(compile).collect()
    }
}
