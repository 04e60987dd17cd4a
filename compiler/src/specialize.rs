//! What a plan may depend on. Code is made for a [`Key`], and is right for every call that has that key.

use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_dialects::{Attribute, Dim, Function, IndexWidth, OpData, Rewrite, Rewriter, TensorType, Type, Value};
use sparsec_runtime::Tensor;

use crate::Signature;

/// What is assumed of a dimension and of a sparse operand where there are no arguments to look at.
pub const DEFAULT_SIZE: u64 = 1024;
pub const DEFAULT_DENSITY: f64 = 0.01;

/// Calls in which no size is larger all count as one class, so that small inputs of any shape share their code.
const TINY_SIZE: u64 = 32;

/// A dense width up to this is compiled in, which makes its loops exact register tiles...
const MAX_EXACT_WIDTH: u64 = 128;
/// ...but only for a call with this many values, since each new width costs a compilation.
const EXACT_FROM_VALUES: u64 = 1 << 15;

/// What planning needs to know of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub entries: u64,
    pub position_width: Option<IndexWidth>,
    pub coordinate_width: Option<IndexWidth>,
}

impl Operand {
    pub fn of(tensor: &Tensor) -> Operand {
        let encoding = tensor.encoding();
        Operand {
            entries: tensor.values().len() as u64,
            position_width: encoding.position_width,
            coordinate_width: encoding.coordinate_width,
        }
    }

    /// What a tensor of this type and shape would be with this density.
    pub fn imagined(ty: &TensorType, shape: &[usize], density: f64) -> Operand {
        let points: f64 = shape.iter().map(|&size| size as f64).product();
        if ty.encoding.is_dense() {
            return Operand { entries: points as u64, position_width: None, coordinate_width: None };
        }
        let sparse_sizes = ty.encoding.levels().iter().filter(|level| !level.is_full()).map(|level| level.size(shape));
        let (entries, largest) = ((points * density) as u64, sparse_sizes.max().unwrap_or(0).saturating_sub(1) as u64);
        let has_positions = ty.encoding.levels().iter().any(|level| level.has_positions());
        Operand {
            entries,
            position_width: ty.encoding.position_width.or(has_positions.then(|| IndexWidth::default_for(entries))),
            coordinate_width: ty.encoding.coordinate_width.or(Some(ty.encoding.default_coordinate_width(largest))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Size {
    Exactly(u64),
    AtMost(u64),
}

/// The classes of a call's sizes and entry counts, which are powers of two, and its index widths.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    sizes: SmallVec<[Size; 8]>,
    operands: SmallVec<[Operand; 6]>,
}

impl Key {
    /// `is_width` says of each dimension whether its size may be compiled in.
    pub fn new(sizes: &[u64], is_width: &[bool], operands: impl IntoIterator<Item = Operand>) -> Key {
        let mut operands: SmallVec<[Operand; 6]> = operands.into_iter().collect();
        let is_large = operands.iter().any(|operand| operand.entries >= EXACT_FROM_VALUES);
        let is_tiny = !is_large && sizes.iter().all(|&size| size <= TINY_SIZE);
        for operand in &mut operands {
            operand.entries = match operand.coordinate_width {
                None => 0,
                Some(_) if is_tiny => 4 * TINY_SIZE,
                Some(_) => operand.entries.min(1 << 62).next_power_of_two(),
            };
        }
        let class = |(&size, &is_width): (&u64, &bool)| match size {
            // An empty range needs no plan, and would make some plans differ in what they store.
            0 => Size::Exactly(0),
            _ if is_tiny => Size::AtMost(TINY_SIZE),
            1..=MAX_EXACT_WIDTH if is_width && is_large => Size::Exactly(size),
            _ => Size::AtMost(size.next_power_of_two()),
        };
        Key { sizes: sizes.iter().zip(is_width).map(class).collect(), operands }
    }

    /// `function` with the key's widths and exact sizes in its types, and its classes as estimates for the planner.
    pub fn specialize(&self, function: &Function, signature: &Signature) -> Function {
        let mut pass = Specializer { rewriter: Rewriter::new(function), key: self, signature };
        pass.body();
        let figure =
            |name: &Arc<str>, figure: u64| Attribute::Call(name.clone(), vec![Attribute::Integer(figure as i64)]);
        let sizes =
            signature.dimensions.iter().zip(&self.sizes).filter_map(|(name, size)| {
                if let Size::AtMost(size) = size { Some(figure(name, *size)) } else { None }
            });
        let entries = signature
            .params
            .iter()
            .zip(&self.operands)
            .filter(|(_, operand)| operand.entries > 0)
            .map(|(param, operand)| figure(&param.name, operand.entries));
        let mut specialized = pass.rewriter.finish();
        specialized.attributes = function
            .attributes
            .clone()
            .with("sizes", Attribute::List(sizes.collect()))
            .with("entries", Attribute::List(entries.collect()));
        specialized
    }
}

/// Which dimensions are widths: those that only dense tensors have, and that one of rank 2 or more stores last.
pub fn widths(signature: &Signature) -> Vec<bool> {
    let types = || signature.params.iter().chain(&signature.results).map(|parameter| &parameter.ty);
    let is_width = |name: &Arc<str>| {
        let has_it = |ty: &TensorType| ty.shape.iter().any(|size| size.names().contains(&name));
        types().all(|ty| ty.encoding.is_dense() || !has_it(ty))
            && types().any(|ty| ty.rank() > 1 && ty.level_size(ty.encoding.depth() - 1) == Dim::Named(name.clone()))
    };
    signature.dimensions.iter().map(is_width).collect()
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
            Some((_, Size::Exactly(size))) => Dim::Fixed(*size),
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
        let size = op.attributes.get("size").and_then(Attribute::as_dim);
        let attributes = size.map_or_else(
            || op.attributes.clone(),
            |size| op.attributes.clone().with("size", Attribute::dim(&self.dim(&size))),
        );
        self.copy_with(op, attributes);
    }
}
