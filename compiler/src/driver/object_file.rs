//! A kernel as an object file and a header, for a program that has no JIT.
//!
//! The code is planned for one class of arguments, and has to be right for all. So where that plan has conditions, such as
//! a width that is compiled in, a general plan goes with it, and then one that takes every sum to be long and multiplies in
//! the written order. Each may keep an array as long as a dimension, so where that could be far longer than the operands,
//! the last plan is for such sizes. Ahead of all come any that `empty_sums` need.

use sparsec_dialects::{Function, IndexWidth, Module};
use sparsec_runtime::exec::object::{Action, Manifest, ObjectPlan, Packed, REVISION, Setup, c_encoding};

use super::key::{ProductOrder, SizeClass};
use super::pipeline::PlannedFunctions;
use crate::backend::{Export, Object, TargetCpu};
use crate::interop::object::{empty_sums, fingerprint, header};
use crate::tensor::Program;
use crate::{Error, ExpectedCall, Kernel, Key, OperandSummary, Parameter, Signature};

/// No plan for a dimension of this size walks all of it.
const VAST_SIZE: u64 = 1 << 31;
/// An array as long as this costs little in any call.
const ALWAYS_MODEST: u64 = 1 << 20;

pub struct ObjectFile {
    kernel: Kernel,
    cpu: TargetCpu,
    symbol: String,
}

impl ObjectFile {
    /// The exported functions are named after `symbol`, or else after the kernel.
    pub fn new(mut kernel: Kernel, cpu: TargetCpu, symbol: Option<&str>) -> Result<ObjectFile, Error> {
        let symbol = symbol.unwrap_or(kernel.name()).to_string();
        let is_in_a_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
        if !symbol.starts_with(|first: char| !first.is_ascii_digit()) || !symbol.chars().all(is_in_a_name) {
            let symbol = symbol.escape_debug();
            return Err(Error::Arguments(format!(
                "`{symbol}` cannot name a function in C; give `--symbol` ASCII letters, digits and `_`, with no digit first"
            )));
        }
        if ["sparsec", "SPARSEC"].contains(&symbol.split('_').next().unwrap_or_default()) {
            return Err(Error::Arguments(format!(
                "`{symbol}` is reserved for the library; give `--symbol` another name"
            )));
        }
        kernel.pipeline.machine = cpu.machine(kernel.backend(), kernel.machine().parallelism());
        let declared = kernel.signature().params.iter().chain(&kernel.signature().results).map(|own| &own.ty.encoding);
        let widest = declared.map(|own| own.position_width.max(own.coordinate_width)).max().flatten();
        kernel.guidance.is_wide = widest == Some(IndexWidth::U64);
        Ok(ObjectFile { kernel, cpu, symbol })
    }

    /// The kernel, which now plans for the object's processor.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    pub fn header(&self) -> String {
        header::write(&self.symbol, self.kernel.signature())
    }

    /// The object, tuned for these calls.
    pub fn bytes(&self, ExpectedCall { key, sizes, given, read }: &ExpectedCall) -> Result<Vec<u8>, Error> {
        let (signature, mut modules) = (self.kernel.signature(), Vec::new());
        let from_c = |(param, given): (&Parameter, &OperandSummary)| {
            let encoding = c_encoding(&param.ty.encoding);
            let (position_width, coordinate_width) = (encoding.position_width, encoding.coordinate_width);
            OperandSummary { position_width, coordinate_width, packing: None, ..*given }
        };
        let plain: Vec<OperandSummary> = signature.params.iter().zip(given).map(from_c).collect();
        let read = Vec::from_iter(read.iter().zip(&plain).map(|(&read, &plain)| read.packing.map_or(plain, |_| read)));
        let (modest, mut vast) = (modest_sizes(signature, sizes), sizes.to_vec());
        modest.iter().for_each(|&(number, _)| vast[number] = VAST_SIZE);
        let spread = |(param, own): (&Parameter, &OperandSummary)| OperandSummary {
            points: param.shape(&vast).iter().map(|&size| size as f64).product(),
            ..*own
        };
        let spread = Vec::from_iter(signature.params.iter().zip(&plain).map(spread));
        let usual =
            |sizes: &[u64], operands: &[OperandSummary]| self.kernel.key(sizes, operands, key.long_sums.clone(), true);
        let for_any_data = |key: Key| Key {
            long_sums: (0..self.kernel.sums.len() as u32).collect(),
            order: ProductOrder::Written,
            ..key.for_any_sizes()
        };
        let (for_any_call, mut plans) = (for_any_data(usual(&vast, &spread)), Vec::new());
        for empty in empty_sums::combinations(Program::read(&self.kernel.function)?, signature) {
            let mut key = for_any_call.clone();
            empty.into_iter().for_each(|number| key.sizes[number] = SizeClass::Exactly(0));
            plans.push(self.plan(&key, &spread, &mut modules)?);
        }
        let mut tuned = vec![self.plan(&usual(sizes, &read), &read, &mut modules)?];
        if tuned[0].is_specialized() {
            tuned.push(self.plan(&usual(sizes, &plain).for_any_sizes(), &plain, &mut modules)?);
        }
        if tuned.last().is_some_and(ObjectPlan::depends_on_the_data) {
            tuned.push(self.plan(&for_any_data(usual(sizes, &plain)), &plain, &mut modules)?);
        }
        plans.extend(tuned.into_iter().map(|plan| ObjectPlan { modest: modest.clone(), ..plan }));
        if !modest.is_empty() {
            plans.push(self.plan(&for_any_call, &spread, &mut modules)?);
        }
        let fingerprint = &fingerprint::of(&self.symbol, signature);
        let export = |&action: &Action| {
            let (name, arguments) = (action.function_name(&self.symbol), action.arguments(signature).len());
            [fingerprint.full_name(&name), name].map(|name| Export { name, action, arguments })
        };
        let manifest = Manifest {
            revision: REVISION,
            symbol: self.symbol.clone(),
            instructions: self.cpu.instructions,
            threads: self.kernel.machine().parallelism() as usize,
            signature: signature.clone(),
            plans,
            messages: Vec::new(),
        };
        let exports = Action::all(signature).iter().flat_map(export).collect();
        self.kernel.backend().write(Object { modules, manifest, exports, fingerprint, cpu: &self.cpu })
    }

    /// The plan for `key`, which was made of these `operands`. Its code is added to `modules`.
    fn plan(&self, key: &Key, operands: &[OperandSummary], modules: &mut Vec<Module>) -> Result<ObjectPlan, Error> {
        let (pipeline, declared) = (&self.kernel.pipeline, self.kernel.signature());
        let PlannedFunctions { call, setup } = pipeline.planned(self.kernel.specialized(key)?)?;
        // What the plan would have `aligned` is left to the caller, who has chosen the memory.
        let finite = call.attributes.finite_params.clone();
        let is_range_checked =
            [&call].into_iter().chain(&setup).any(|own| Program::read(own).is_ok_and(|own| own.is_range_checked()));
        let mut lower = |mut function: Function, signature: &Signature| {
            // Nothing interrupts a call from C.
            function.attributes.longest_loop = None;
            let (module, layout) = pipeline.lower(function, signature)?;
            modules.push(module);
            Ok::<_, Error>(layout)
        };
        let call = lower(call, declared)?;
        let setup = setup.map(|function| {
            let signature = Signature::of(&function);
            lower(function, &signature).map(|layout| Setup { signature, layout })
        });
        let packed = operands.iter().enumerate().filter_map(|(param, own)| {
            Some(Packed::new(param, own.packing?, [own.position_width, own.coordinate_width]))
        });
        let short = (0..).zip(&self.kernel.sums).filter(|(number, _)| !key.long_sums.contains(number));
        Ok(ObjectPlan {
            sizes: key.exact_sizes().collect(),
            modest: Vec::new(),
            finite,
            is_range_checked,
            short: short.map(|(_, terms)| terms.clone()).collect(),
            packed: packed.collect(),
            call,
            setup: setup.transpose()?,
        })
    }
}

/// The size up to which a plan for `sizes` suits each dimension that no dense level spans, and so no array bounds.
fn modest_sizes(signature: &Signature, sizes: &[u64]) -> Vec<(usize, u64)> {
    let types = signature.params.iter().chain(&signature.results).map(|own| &own.ty);
    let spanned = Vec::from_iter(types.flat_map(|ty| {
        let levels = ty.encoding.levels().iter().enumerate().filter(|(_, level)| level.is_full());
        levels.map(|(number, _)| ty.level_size(number))
    }));
    let is_free = |name| !spanned.iter().any(|size| size.names().contains(&name));
    let free = signature.dimensions.iter().enumerate().filter(|(_, name)| is_free(name));
    let limits = free.map(|(number, _)| (number, sizes[number].saturating_mul(4).max(ALWAYS_MODEST)));
    limits.filter(|&(_, limit)| limit < VAST_SIZE).collect()
}
