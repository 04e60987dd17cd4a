//! What all the stages of the partitioner need to know about the kernel and the machine.

use std::cell::RefCell;

use rustc_hash::FxHashSet;
use sparsec_compiler::Error;
use sparsec_compiler::driver::pipeline::CompilePipeline;
use sparsec_compiler::planner::Guidance;
use sparsec_compiler::tensor::estimates::Estimates;
use sparsec_compiler::tensor::{Program, TensorVar};
use sparsec_dialects::Function;

use super::patterns::{self, Patterns, SparsePattern};
use crate::simulator::MachineDescription;

use sparsec_runtime as runtime;

pub struct PartitionContext<'a> {
    pub machine: &'a MachineDescription,
    /// The host's pass pipeline. Its observer is also shown the passes that compile the bodies.
    pub pipeline: &'a CompilePipeline,
    pub guidance: Guidance,
    pub patterns: Patterns,
    /// The sparse parameters that are not `static`, whose pattern may differ from one run to the next.
    pub dynamic_params: FxHashSet<TensorVar>,
    function_names: RefCell<FxHashSet<String>>,
}

impl<'a> PartitionContext<'a> {
    pub fn new(
        function: &Function,
        program: &Program,
        arguments: &[&runtime::Tensor],
        machine: &'a MachineDescription,
        pipeline: &'a CompilePipeline,
    ) -> Result<PartitionContext<'a>, Error> {
        let statics = &function.attributes.static_params;
        let is_dynamic =
            |(position, param): &(usize, &TensorVar)| !statics.contains(position) && !param.ty.encoding.is_dense();
        Ok(PartitionContext {
            machine,
            pipeline,
            guidance: Guidance::of(function)?,
            patterns: patterns::find(program, arguments, pipeline)?,
            dynamic_params: program
                .params
                .iter()
                .enumerate()
                .filter(is_dynamic)
                .map(|(_, param)| param.clone())
                .collect(),
            function_names: RefCell::new([program.name.clone()].into_iter().collect()),
        })
    }

    /// Reserves an unused function name: `wanted` itself, or else `wanted.1`, `wanted.2` and so on.
    pub fn fresh_name(&self, wanted: &str) -> String {
        let mut alternatives = (1..).map(|suffix| format!("{wanted}.{suffix}"));
        let mut name = wanted.to_string();
        while !self.function_names.borrow_mut().insert(name.clone()) {
            name = alternatives.next().expect("there is no end of numbers");
        }
        name
    }

    /// The estimated bytes of a whole tensor on the machine. Each stored block takes 4 bytes for each coordinate.
    pub fn bytes(&self, tensor: &TensorVar) -> f64 {
        let element_bytes = tensor.ty.element.bytes() as f64;
        let sparse_bytes = |pattern: &SparsePattern| {
            pattern.entries() * element_bytes + 4.0 * pattern.blocks() as f64 * tensor.ty.rank() as f64
        };
        self.patterns
            .get(tensor)
            .map_or_else(|| Estimates::default().points(&tensor.ty.shape) * element_bytes, sparse_bytes)
    }
}
