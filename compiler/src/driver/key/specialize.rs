//! Specialises a kernel's function for one [`Key`], so that the planner finds all that it may depend on in the IR.
//!
//! Index widths and exact sizes go into the types. The other sizes, and the numbers of entries, become estimates in the
//! function's attributes. For a large call in which `N` is 16:
//!
//! ```text
//! before:  a: f32[M, K] csr, x: f32[K, N]
//! after:   a: f32[M, K] { map = csr, posWidth = 32, crdWidth = 32 }, x: f32[K, 16]
//!          with bounds for M and K, and an estimate of the entries of `a`
//! ```

use std::sync::Arc;

use sparsec_dialects::{
    Diagnostic, Dim, Function, MAX_SIZE, NamedCount, OpData, Rewrite, Rewriter, TensorType, Type, Value,
};

use super::{DegreeClasses, EntryClass, Key, SizeClass, StaticWork};
use crate::KernelSignature;
use crate::tensor::long_sums;
use crate::tensor::transforms::repack;

impl Key {
    /// Returns `function` with the key's index widths and exact sizes in its types, and the key's classes as estimates
    /// for the planner. The long sums are marked, and each repacked operand is read in its new format.
    pub fn specialize(&self, function: &Function, signature: &KernelSignature) -> Result<Function, Diagnostic> {
        let DegreeClasses { long_sums, longest_rows, longest_columns } = &self.degrees;
        let marked = (!long_sums.is_empty()).then(|| long_sums::mark(function, long_sums)).transpose()?;
        let function = marked.as_ref().unwrap_or(function);
        let mut pass = Specializer { rewriter: Rewriter::new(function), key: self, signature };
        pass.body();
        let named_count =
            |name: &Arc<str>, count: u64| NamedCount { name: name.clone(), count: count.min(MAX_SIZE) as i64 };
        let sizes = signature.dimensions.iter().zip(&self.sizes).filter_map(|(name, size)| {
            if let SizeClass::AtMost(size) = size { Some(named_count(name, *size)) } else { None }
        });
        let bounds: Vec<u64> =
            self.sizes.iter().map(|&(SizeClass::Exactly(size) | SizeClass::AtMost(size))| size).collect();
        let entries = signature.params.iter().zip(&self.operands).filter_map(|(param, operand)| {
            let points = || param.shape(&bounds).iter().map(|&size| size as f64).product::<f64>();
            match operand.count {
                EntryClass::Dense => None,
                EntryClass::AtMost(entries) => Some(named_count(&param.name, entries)),
                EntryClass::Density(bits) => {
                    Some(named_count(&param.name, (f64::from_bits(bits) * points()).ceil() as u64))
                }
            }
        });
        let mut specialized = pass.rewriter.finish();
        if self.static_work == StaticWork::InEachCall {
            specialized.attributes.static_params.clear();
        }
        specialized.attributes.size_rules.clear();
        specialized.attributes.size_bounds = sizes.collect();
        specialized.attributes.entry_estimates = entries.collect();
        [specialized.attributes.longest_rows, specialized.attributes.longest_columns] = [longest_rows, longest_columns]
            .map(|all| all.iter().map(|&(param, length)| named_count(&signature.params[param].name, length)).collect());
        let mut packings =
            self.operands.iter().enumerate().filter_map(|(param_index, operand)| Some((param_index, operand.packing?)));
        packings.try_fold(specialized, |function, (param_index, packing)| repack::run(&function, param_index, packing))
    }
}

struct Specializer<'a> {
    rewriter: Rewriter<'a>,
    key: &'a Key,
    signature: &'a KernelSignature,
}

impl Specializer<'_> {
    /// Returns `size`, with a constant in place of each named dimension whose exact size is in the key.
    fn dim(&self, size: &Dim) -> Dim {
        if let Dim::Formula(formula) = size {
            return Dim::formula(formula.0, self.dim(&formula.1), self.dim(&formula.2));
        }
        let mut classes = self.signature.dimensions.iter().zip(&self.key.sizes);
        match classes.find(|(name, _)| matches!(size, Dim::Named(dimension) if dimension == *name)) {
            Some((_, SizeClass::Exactly(size))) => Dim::Fixed(*size),
            _ => size.clone(),
        }
    }
}

impl<'a> Rewrite<'a> for Specializer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        let function = self.rewriter.source;
        vec![match function.ty(old) {
            Type::Coordinate(size) => Type::Coordinate(self.dim(size)),
            Type::Tensor(declared) => {
                let mut ty = TensorType {
                    shape: declared.shape.iter().map(|size| self.dim(size)).collect(),
                    ..TensorType::clone(declared)
                };
                if let Some(param_index) = function.params().iter().position(|&param| param == old) {
                    let operand = self.key.operands[param_index];
                    (ty.encoding.position_width, ty.encoding.coordinate_width) =
                        (operand.position_width, operand.coordinate_width);
                }
                Type::Tensor(ty.into())
            }
            other => other.clone(),
        }]
    }

    fn op(&mut self, op: &'a OpData) {
        let mut kind = op.kind.clone();
        if let Some(size) = kind.dimension_size_mut() {
            *size = self.dim(size);
        }
        self.copy_with(op, kind);
    }
}
