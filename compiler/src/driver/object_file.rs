//! Compiles a kernel ahead of time into an object file and a C header, for a program that has no JIT.
//!
//! The code is tuned for one expected call, but must be correct for every call, and nothing can be compiled later. So
//! the object holds several plans, and a call takes the first whose conditions it meets:
//!
//! 1. Plans for calls in which a summed dimension has size 0, if [`empty_sums`] finds that they are needed.
//! 2. The tuned plan.
//! 3. A general plan, if the tuned one has conditions such as a width that is compiled in.
//! 4. A plan that treats every sum as long and multiplies in the written order, if the plan before it depends on the
//!    data.
//! 5. A plan for huge dimensions. Plans 2 to 4 may allocate an array as long as a dimension, so this one is added if a
//!    dimension could be far larger than the operands.
//!
//! A kernel with sections has such plans for each.

use sparsec_dialects::{Function, IndexWidth, Module};
use sparsec_runtime::exec::object::{
    Manifest, ObjectAction, ObjectLoopSetup, ObjectPlan, ObjectSection, ObjectSetup, PackedOperand, REVISION,
    c_encoding,
};

use super::key::{DegreeClasses, ProductOrder, SizeClass, StaticWork};
use super::pipeline::PlannedFunctions;
use crate::backend::{ExportedFunction, ObjectContents, TargetCpu};
use crate::interop::object::{empty_sums, fingerprint, header};
use crate::tensor::Program;
use crate::{Error, ExpectedCall, Kernel, KernelSignature, Key, OperandSummary, Parameter};

/// A size so large that a plan for it never loops over the whole dimension.
const HUGE_SIZE: u64 = 1 << 31;
/// A size so small that any call can afford an array of this many elements.
const MIN_SIZE_LIMIT: u64 = 1 << 20;

pub struct ObjectFile {
    kernel: Kernel,
    cpu: TargetCpu,
    symbol: String,
}

impl ObjectFile {
    /// Targets `kernel` at `cpu`. The exported functions are named after `symbol`, or after the kernel if that is
    /// `None`.
    pub fn new(mut kernel: Kernel, cpu: TargetCpu, symbol: Option<&str>) -> Result<ObjectFile, Error> {
        let symbol = symbol.unwrap_or(kernel.name()).to_string();
        let is_in_a_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
        if !symbol.starts_with(|first: char| !first.is_ascii_digit()) || !symbol.chars().all(is_in_a_name) {
            let symbol = symbol.escape_debug();
            return Err(Error::arguments(format!(
                "`{symbol}` cannot name a function in C; give `--symbol` ASCII letters, digits and `_`, with no digit first"
            )));
        }
        if ["sparsec", "SPARSEC"].contains(&symbol.split('_').next().unwrap_or_default()) {
            return Err(Error::arguments(format!(
                "`{symbol}` is reserved for the library; give `--symbol` another name"
            )));
        }
        let machine = cpu.machine(kernel.backend(), kernel.machine().parallelism());
        let declared =
            kernel.signature().params.iter().chain(&kernel.signature().results).map(|parameter| &parameter.ty.encoding);
        let widest = declared.map(|encoding| encoding.position_width.max(encoding.coordinate_width)).max().flatten();
        let retarget = |part: &mut Kernel| {
            (part.pipeline.machine, part.guidance.needs_wide_indices) =
                (machine.clone(), widest == Some(IndexWidth::U64));
        };
        retarget(&mut kernel);
        kernel.sections.iter_mut().flat_map(|all| &mut all.kernels).for_each(retarget);
        Ok(ObjectFile { kernel, cpu, symbol })
    }

    /// The kernel, with the object's CPU as its target.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    pub fn header(&self) -> String {
        header::write(&self.symbol, self.kernel.signature())
    }

    /// Compiles the object file, tuned for the expected `call`.
    pub fn bytes(&self, call: &ExpectedCall) -> Result<Vec<u8>, Error> {
        let (signature, mut modules) = (self.kernel.signature(), Vec::new());
        let (mut plans, mut sections) = (Vec::new(), Vec::new());
        match &self.kernel.sections {
            None => plans = plans_of(&self.kernel, call, &mut modules)?,
            Some(all) => {
                for (section, call) in all.kernels.iter().zip(&call.sections) {
                    sections.push(ObjectSection {
                        signature: section.signature().clone(),
                        plans: plans_of(section, call, &mut modules)?,
                    });
                }
            }
        }
        let fingerprint = &fingerprint::of(&self.symbol, signature);
        let export = |&action: &ObjectAction| {
            let (name, arguments) = (action.function_name(&self.symbol), action.arguments(signature).len());
            [fingerprint.full_name(&name), name].map(|name| ExportedFunction {
                name,
                action,
                argument_count: arguments,
            })
        };
        let manifest = Manifest {
            revision: REVISION,
            symbol: self.symbol.clone(),
            instructions: self.cpu.instructions,
            threads: self.kernel.machine().parallelism() as usize,
            signature: signature.clone(),
            plans,
            flow: self.kernel.sections.as_ref().map(|all| all.flow.clone()),
            sections,
            messages: Vec::new(),
        };
        let exports = ObjectAction::all(signature).iter().flat_map(export).collect();
        self.kernel.backend().write_object(ObjectContents { modules, manifest, exports, fingerprint, cpu: &self.cpu })
    }
}

/// Plans and lowers `kernel` for the expected `call`, and for any other. Appends the lowered functions to `modules`.
fn plans_of(kernel: &Kernel, call: &ExpectedCall, modules: &mut Vec<Module>) -> Result<Vec<ObjectPlan>, Error> {
    let (key, sizes) = (&call.key, &call.sizes);
    let signature = kernel.signature();
    // Operands that come from C have the index widths of the C interface.
    let with_c_widths = |(param, operand): (&Parameter, &OperandSummary)| {
        let encoding = c_encoding(&param.ty.encoding);
        let (position_width, coordinate_width) = (encoding.position_width, encoding.coordinate_width);
        OperandSummary { position_width, coordinate_width, packing: None, ..*operand }
    };
    let unpacked: Vec<OperandSummary> = signature.params.iter().zip(&call.as_given).map(with_c_widths).collect();
    let as_read = Vec::from_iter(
        call.as_read.iter().zip(&unpacked).map(|(&as_read, &unpacked)| as_read.packing.map_or(unpacked, |_| as_read)),
    );
    let (size_limits, mut huge_sizes) = (sparse_size_limits(signature, sizes), sizes.to_vec());
    size_limits.iter().for_each(|&(dimension, _)| huge_sizes[dimension] = HUGE_SIZE);
    let at_huge_sizes = |(param, operand): (&Parameter, &OperandSummary)| OperandSummary {
        points: param.shape(&huge_sizes).iter().map(|&size| size as f64).product(),
        ..*operand
    };
    let huge_operands = Vec::from_iter(signature.params.iter().zip(&unpacked).map(at_huge_sizes));
    let key_for = |sizes: &[u64], operands: &[OperandSummary]| {
        kernel.key(sizes, operands, key.degrees.clone(), StaticWork::InSetup)
    };
    let for_any_data = |key: Key| Key {
        degrees: DegreeClasses { long_sums: (0..kernel.sum_bounds.len() as u32).collect(), ..DegreeClasses::default() },
        order: ProductOrder::Written,
        ..key.for_any_sizes()
    };
    let (for_any_call, mut plans) = (for_any_data(key_for(&huge_sizes, &huge_operands)), Vec::new());
    for empty in empty_sums::combinations(Program::read(&kernel.function)?, signature) {
        let mut key = for_any_call.clone();
        empty.into_iter().for_each(|dimension| key.sizes[dimension] = SizeClass::Exactly(0));
        plans.push(plan(kernel, &key, &huge_operands, modules)?);
    }
    let mut tuned = vec![plan(kernel, &key_for(sizes, &as_read), &as_read, modules)?];
    if tuned[0].is_specialized() {
        tuned.push(plan(kernel, &key_for(sizes, &unpacked).for_any_sizes(), &unpacked, modules)?);
    }
    if tuned.last().is_some_and(ObjectPlan::depends_on_the_data) {
        tuned.push(plan(kernel, &for_any_data(key_for(sizes, &unpacked)), &unpacked, modules)?);
    }
    plans.extend(tuned.into_iter().map(|plan| ObjectPlan { size_limits: size_limits.clone(), ..plan }));
    if !size_limits.is_empty() {
        plans.push(plan(kernel, &for_any_call, &huge_operands, modules)?);
    }
    Ok(plans)
}

/// Plans and lowers the kernel for `key`, which was derived from these `operands`. Appends the lowered functions to
/// `modules`, and returns the plan's entry for the manifest.
fn plan(
    kernel: &Kernel,
    key: &Key,
    operands: &[OperandSummary],
    modules: &mut Vec<Module>,
) -> Result<ObjectPlan, Error> {
    let (pipeline, declared) = (&kernel.pipeline, kernel.signature());
    let planned = pipeline.plan_functions(kernel.specialize_as_given(key)?)?;
    let is_range_checked =
        planned.all().any(|function| Program::read(function).is_ok_and(|program| program.is_range_checked()));
    let PlannedFunctions { call, setup, loop_setup } = planned;
    // The plan's `aligned_params` are ignored. A C caller chooses its memory, and so is left to align it.
    let finite = call.attributes.finite_params.clone();
    let mut lower = |mut function: Function, signature: &KernelSignature| {
        // A call from C cannot be interrupted, so it needs no polls.
        function.attributes.longest_loop = None;
        let (module, layout) = pipeline.lower(function, signature)?;
        modules.push(module);
        Ok::<_, Error>(layout)
    };
    let call = lower(call, declared)?;
    let mut lower_setup = |function| {
        let signature = KernelSignature::of(&function);
        lower(function, &signature).map(|layout| ObjectSetup { signature, layout })
    };
    let setup = setup.map(&mut lower_setup);
    let loop_setup =
        loop_setup.map(|(function, arguments)| lower_setup(function).map(|setup| ObjectLoopSetup { setup, arguments }));
    let packed = operands.iter().enumerate().filter_map(|(param, operand)| {
        Some(PackedOperand::new(param, operand.packing?, [operand.position_width, operand.coordinate_width]))
    });
    let short = (0..).zip(&kernel.sum_bounds).filter(|(sum_index, _)| !key.degrees.long_sums.contains(sum_index));
    Ok(ObjectPlan {
        sizes: key.exact_sizes().collect(),
        size_limits: Vec::new(),
        finite_params: finite,
        is_range_checked,
        short_sums: short.map(|(_, terms)| terms.clone()).collect(),
        packed: packed.collect(),
        call,
        setup: setup.transpose()?,
        loop_setup: loop_setup.transpose()?,
    })
}

/// Finds the dimensions that no dense level spans, which can be far larger than any argument's arrays. Returns the
/// index of each, and the largest size that a plan for `sizes` still suits. A dimension whose limit would be huge
/// anyway is left out.
fn sparse_size_limits(signature: &KernelSignature, sizes: &[u64]) -> Vec<(usize, u64)> {
    let types = signature.params.iter().chain(&signature.results).map(|parameter| &parameter.ty);
    let spanned = Vec::from_iter(types.flat_map(|ty| {
        let levels = ty.encoding.levels().iter().enumerate().filter(|(_, level)| level.is_full());
        levels.map(|(level_index, _)| ty.level_size(level_index))
    }));
    let is_unspanned = |name| !spanned.iter().any(|size| size.names().contains(&name));
    let unspanned = signature.dimensions.iter().enumerate().filter(|(_, name)| is_unspanned(name));
    let limits = unspanned.map(|(dimension, _)| (dimension, sizes[dimension].saturating_mul(4).max(MIN_SIZE_LIMIT)));
    limits.filter(|&(_, limit)| limit < HUGE_SIZE).collect()
}
