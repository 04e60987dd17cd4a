//! What a kernel would do with some arguments, in words.

use sparsec_runtime::Tensor;
use sparsec_runtime::analysis::repack::Packing;

use super::Route;
use crate::{DEFAULT_DENSITY, DEFAULT_SIZE, Error, ExpectedCall, Kernel, OperandSummary, Parameter, Stage};

impl Kernel {
    pub fn describe_target(&self) -> String {
        if let Some(simulator) = self.simulator() {
            return simulator.describe();
        }
        let Some(cpu) = self.machine().as_cpu().filter(|_| self.route() != Route::Upstream) else {
            return self.backend().name().into();
        };
        let threads = if cpu.threads == 1 { "1 thread".into() } else { format!("up to {} threads", cpu.threads) };
        format!("{}, {}-bit vectors, {threads}", self.backend().name(), 8 * cpu.vectors.widest_bytes)
    }

    fn explanation(&self, operands: &str, plan: &str) -> String {
        format!("kernel {}, for {}\n{operands}\n{plan}", self.name(), self.describe_target())
    }

    pub fn explain(&self, ExpectedCall { key, given, read, .. }: &ExpectedCall) -> Result<String, Error> {
        let operands = self.signature().params.iter().zip(given).zip(read);
        let operands: String = operands.map(|((param, given), read)| describe(param, given, read)).collect();
        Ok(self.explanation(&operands, &self.emit(key, Stage::Explanation)?))
    }

    pub fn explain_call(&self, arguments: &[&Tensor]) -> Result<String, Error> {
        if let Some(simulator) = self.simulator() {
            return Ok(self.explanation("", &simulator.explain(self, arguments)?));
        }
        let operands = arguments.iter().map(|argument| OperandSummary::of(argument)).collect();
        self.explain(&self.expect(self.check(arguments)?.to_vec(), operands, |number| Some(arguments[number]))?)
    }

    /// The newest plan that a call has needed, or before any call, one for the default sizes.
    pub fn explain_latest(&self) -> Result<String, Error> {
        if self.simulator().is_some() {
            return Err(Error::Arguments("a simulator's plan is for one call, so it needs the arguments".into()));
        }
        if let Some(key) = self.cache.latest() {
            return Ok(self.explanation("", &self.emit(&key, Stage::Explanation)?));
        }
        let sizes = self.sizes().finish(Some(DEFAULT_SIZE))?;
        let imagined = |param: &Parameter| OperandSummary::imagined(&param.ty, &param.shape(&sizes), DEFAULT_DENSITY);
        self.explain(&self.expect(sizes.to_vec(), self.signature().params.iter().map(imagined).collect(), |_| None)?)
    }
}

fn describe(param: &Parameter, given: &OperandSummary, read: &OperandSummary) -> String {
    let density = match param.ty.encoding.is_dense() {
        true => String::new(),
        false => format!(", density {:.2e}", given.entries as f64 / given.points.max(1.0)),
    };
    let packing = match read.packing {
        None => String::new(),
        Some(Packing::SortedRows) => "; repacked once, with its rows sorted by length".into(),
        Some(packing) => format!("; repacked once as {}", packing.encoding()),
    };
    format!("  {}: {}, {} values{density}{packing}\n", param.name, param.ty, given.entries)
}
