//! Writes the text of `sparsec explain`: the target and the operands, followed by the planner's description of the
//! plan.

use sparsec_runtime::Tensor;
use sparsec_runtime::analysis::repack::Packing;

use super::CallRoute;
use crate::{DEFAULT_DENSITY, DEFAULT_SIZE, Error, ExpectedCall, Kernel, OperandSummary, Parameter, Stage};

impl Kernel {
    /// The target in a few words, such as "llvm, 256-bit vectors, up to 8 threads".
    pub fn describe_target(&self) -> String {
        if let Some(simulator) = self.simulator() {
            return simulator.describe();
        }
        let Some(cpu) = self.machine().as_cpu().filter(|_| self.route() != CallRoute::Upstream) else {
            return self.backend().name().into();
        };
        let threads = if cpu.threads == 1 { "1 thread".into() } else { format!("up to {} threads", cpu.threads) };
        format!("{}, {}-bit vectors, {threads}", self.backend().name(), 8 * cpu.vectors.widest_bytes)
    }

    fn explanation(&self, operands: &str, plan: &str) -> String {
        format!("kernel {}, for {}\n{operands}\n{plan}", self.name(), self.describe_target())
    }

    /// Describes the plan for an expected call, whose arguments need not exist.
    pub fn explain(&self, call: &ExpectedCall) -> Result<String, Error> {
        let operands = self.signature().params.iter().zip(&call.as_given).zip(&call.as_read);
        let operands: String =
            operands.map(|((param, as_given), as_read)| describe_operand(param, as_given, as_read)).collect();
        let is_tuned = self.schedule.is_none()
            && self.tuned_schedule(&call.key, &self.specialize_with(&call.key, &Default::default())?).is_some();
        let operands = operands + if is_tuned { "  with the schedule that tuning found\n" } else { "" };
        Ok(self.explanation(&operands, &self.emit(&call.key, Stage::Explanation)?))
    }

    /// Describes the plan for these `arguments`, with the `static` ones prepared.
    pub fn explain_call(&self, arguments: &[&Tensor]) -> Result<String, Error> {
        if let Some(simulator) = self.simulator() {
            return Ok(self.explanation("", &simulator.explain(self, arguments)?));
        }
        self.explain(&self.call_with(arguments)?)
    }

    /// The schedule for these `arguments`, with the `static` ones prepared.
    pub fn schedule_for(&self, arguments: &[&Tensor]) -> Result<String, Error> {
        self.emit(&self.call_with(arguments)?.key, Stage::Schedule)
    }

    pub(super) fn call_with(&self, arguments: &[&Tensor]) -> Result<ExpectedCall, Error> {
        let operands = arguments.iter().map(|argument| OperandSummary::of(argument)).collect();
        self.expected_call(self.check(arguments)?.to_vec(), operands, |param_index| Some(arguments[param_index]))
    }

    /// Describes the plan for the key that was cached last. Before any call, describes a plan for the default sizes and
    /// density.
    pub fn explain_latest(&self) -> Result<String, Error> {
        if self.simulator().is_some() {
            return Err(Error::arguments("a simulator's plan is for one call, so it needs the arguments"));
        }
        if let Some(key) = self.cache.latest() {
            return Ok(self.explanation("", &self.emit(&key, Stage::Explanation)?));
        }
        let sizes = self.sizes().finish(Some(DEFAULT_SIZE))?;
        let default_operand =
            |param: &Parameter| OperandSummary::with_density(&param.ty, &param.shape(&sizes), DEFAULT_DENSITY);
        let operands = self.signature().params.iter().map(default_operand).collect();
        self.explain(&self.expected_call(sizes.to_vec(), operands, |_| None)?)
    }
}

/// One line about an operand: its type, its number of values, its density, and any repacking.
fn describe_operand(param: &Parameter, as_given: &OperandSummary, as_read: &OperandSummary) -> String {
    let density = match param.ty.encoding.is_dense() {
        true => String::new(),
        false => format!(", density {:.2e}", as_given.entries as f64 / as_given.points.max(1.0)),
    };
    let packing = match as_read.packing {
        None => String::new(),
        Some(Packing::SortedRows) => "; repacked once, with its rows sorted by length".into(),
        Some(packing) => format!("; repacked once as {}", packing.encoding()),
    };
    format!("  {}: {}, {} values{density}{packing}\n", param.name, param.ty, as_given.entries)
}
