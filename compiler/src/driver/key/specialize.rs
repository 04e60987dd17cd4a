//! A kernel's function, rewritten for one key.

use std::sync::Arc;

use sparsec_dialects::{
    Diagnostic, Dim, Function, MAX_SIZE, NamedCount, OpData, Rewrite, Rewriter, TensorType, Type, Value,
};

use super::{EntryClass, Key, SizeClass};
use crate::Signature;
use crate::tensor::long_sums;
use crate::tensor::transforms::repack;

impl Key {
    /// `function` with the key's widths and exact sizes in its types, and its classes as estimates for the planner.
    pub fn specialize(&self, function: &Function, signature: &Signature) -> Result<Function, Diagnostic> {
        let marked = (!self.long_sums.is_empty()).then(|| long_sums::mark(function, &self.long_sums)).transpose()?;
        let function = marked.as_ref().unwrap_or(function);
        let mut pass = Specializer { rewriter: Rewriter::new(function), key: self, signature };
        pass.body();
        let figure =
            |name: &Arc<str>, figure: u64| NamedCount { name: name.clone(), count: figure.min(MAX_SIZE) as i64 };
        let sizes = signature.dimensions.iter().zip(&self.sizes).filter_map(|(name, size)| {
            if let SizeClass::AtMost(size) = size { Some(figure(name, *size)) } else { None }
        });
        let bounds: Vec<u64> =
            self.sizes.iter().map(|&(SizeClass::Exactly(size) | SizeClass::AtMost(size))| size).collect();
        let entries = signature.params.iter().zip(&self.operands).filter_map(|(param, operand)| {
            let points = || param.shape(&bounds).iter().map(|&size| size as f64).product::<f64>();
            match operand.count {
                EntryClass::Dense => None,
                EntryClass::AtMost(entries) => Some(figure(&param.name, entries)),
                EntryClass::Density(bits) => Some(figure(&param.name, (f64::from_bits(bits) * points()).ceil() as u64)),
            }
        });
        let mut specialized = pass.rewriter.finish();
        if !self.is_prepared {
            specialized.attributes.static_params.clear();
        }
        specialized.attributes.size_bounds = sizes.collect();
        specialized.attributes.entry_estimates = entries.collect();
        let mut packings =
            self.operands.iter().enumerate().filter_map(|(number, operand)| Some((number, operand.packing?)));
        packings.try_fold(specialized, |function, (number, packing)| repack::run(&function, number, packing))
    }
}

struct Specializer<'a> {
    rewriter: Rewriter<'a>,
    key: &'a Key,
    signature: &'a Signature,
}

impl Specializer<'_> {
    fn dim(&self, size: &Dim) -> Dim {
        if let Dim::Formula(formula) = size {
            return Dim::formula(formula.0, self.dim(&formula.1), self.dim(&formula.2));
        }
        let mut classes = self.signature.dimensions.iter().zip(&self.key.sizes);
        match classes.find(|(name, _)| matches!(size, Dim::Named(own) if own == *name)) {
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
        let function = self.rewriter.old;
        vec![match function.ty(old) {
            Type::Coordinate(size) => Type::Coordinate(self.dim(size)),
            Type::Tensor(declared) => {
                let mut ty = TensorType {
                    shape: declared.shape.iter().map(|size| self.dim(size)).collect(),
                    ..TensorType::clone(declared)
                };
                if let Some(number) = function.params().iter().position(|&param| param == old) {
                    let operand = self.key.operands[number];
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
