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
        let plan = match &self.sections {
            Some(sections) => sections
                .explain(|number, section| section.emit_for_key(&call.sections[number].key, Stage::Explanation))?,
            None => self.emit_for_key(&call.key, Stage::Explanation)?,
        };
        Ok(self.explanation(&operands, &plan))
    }

    /// Describes the plan for these `arguments`, with the `static` ones prepared.
    pub fn explain_call(&self, arguments: &[&Tensor]) -> Result<String, Error> {
        if let Some(simulator) = self.simulator() {
            let Some(sections) = &self.sections else {
                return Ok(self.explanation("", &simulator.explain(self, arguments)?));
            };
            // A simulator's plan depends on the data, so each section is explained as it is first reached.
            let mut plans = vec![None; sections.kernels.len()];
            let (_, on_the_host) = self.run_each_section(arguments, &mut |number, section, arguments| {
                if plans[number].is_none() {
                    plans[number] = Some(simulator.explain(section, arguments)?);
                }
                simulator.run(section, arguments)
            })?;
            let plan = |number: usize, _: &Kernel| {
                let otherwise = if on_the_host.contains(&number) {
                    "it runs on the host\n"
                } else {
                    "these arguments never reach it\n"
                };
                Ok(plans[number].clone().unwrap_or(otherwise.into()))
            };
            return Ok(self.explanation("", &sections.explain(plan)?));
        }
        self.explain(&self.call_with(arguments)?)
    }

    /// The schedule for these `arguments`, with the `static` ones prepared.
    pub fn schedule_for(&self, arguments: &[&Tensor]) -> Result<String, Error> {
        self.emit(&self.call_with(arguments)?, Stage::Schedule)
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
            return Ok(self.explanation("", &self.emit_for_key(&key, Stage::Explanation)?));
        }
        if let Some(sections) =
            self.sections.as_ref().filter(|all| all.kernels.iter().any(|it| it.cache.latest().is_some()))
        {
            let latest = |_, section: &Kernel| match section.cache.latest() {
                Some(key) => section.emit_for_key(&key, Stage::Explanation),
                None => Ok("no call has reached it yet\n".into()),
            };
            return Ok(self.explanation("", &sections.explain(latest)?));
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
