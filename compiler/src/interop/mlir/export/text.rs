//! Lines of MLIR, with each value named and written once.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{Dim, Encoding, Number, Scalar, TensorType};

use crate::interop::mlir::types::{element_text, encoding_text};
use crate::tensor::{Access, IndexVar, TensorVar};

#[derive(Clone)]
pub struct Ssa {
    pub name: String,
    /// Whether it is defined in the function itself, outside any region.
    pub is_invariant: bool,
}

impl Ssa {
    pub fn invariant(name: String) -> Ssa {
        Ssa { name, is_invariant: true }
    }

    pub fn varying(name: impl Into<String>) -> Ssa {
        Ssa { name: name.into(), is_invariant: false }
    }
}

impl fmt::Display for Ssa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Default)]
struct Block {
    text: String,
    known: FxHashMap<String, Ssa>,
}

#[derive(Default)]
pub struct Writer {
    function: Block,
    /// The regions that are open, from the outside in.
    regions: Vec<Block>,
    count: usize,
    /// The alias of each encoding, with its text.
    aliases: Vec<(String, String)>,
    pub tensors: FxHashMap<TensorVar, Ssa>,
    /// The sizes that are arguments, and where the others can be asked for.
    pub sizes: FxHashMap<Arc<str>, Ssa>,
    pub axes: FxHashMap<Dim, (TensorVar, usize)>,
    /// The loops and the operands of the `linalg.generic` that is open.
    pub loops: Vec<IndexVar>,
    pub operands: Vec<Access>,
    /// Whether any tensor of the function is sparse.
    pub has_sparse_tensors: bool,
    ramps: FxHashMap<Dim, TensorVar>,
    /// In a region of `sparse_tensor`, the value of each sparse operand that is present.
    pub present: Vec<(Access, Ssa)>,
}

impl Writer {
    /// The aliases, and the body of the function.
    pub fn finish(self) -> (String, String) {
        (self.aliases.iter().map(|(name, text)| format!("{name} = {text}\n")).collect(), self.function.text)
    }

    /// Adds to the innermost block.
    pub fn line(&mut self, text: String) {
        let block = self.regions.last_mut().unwrap_or(&mut self.function);
        block.text.extend(text.lines().map(|line| format!("  {line}\n")));
    }

    /// An operation with no effects. It leaves the regions unless it has an operand from one: upstream's `absent` region
    /// takes no other value, and its other regions take none from the block around them.
    pub fn op(&mut self, text: String, operands: &[&Ssa]) -> Ssa {
        if !operands.iter().all(|operand| operand.is_invariant) {
            return self.pinned(text);
        }
        let regions = std::mem::take(&mut self.regions);
        let value = self.pinned(text);
        self.regions = regions;
        value
    }

    /// An operation that stays in the innermost block.
    pub fn pinned(&mut self, text: String) -> Ssa {
        if let Some(known) = self.regions.last().unwrap_or(&self.function).known.get(&text) {
            return known.clone();
        }
        let value = self.fresh(text.clone());
        self.regions.last_mut().unwrap_or(&mut self.function).known.insert(text, value.clone());
        value
    }

    /// An operation that is never merged with an equal one.
    pub fn fresh(&mut self, text: String) -> Ssa {
        let value = Ssa { name: format!("%{}", self.count), is_invariant: self.regions.is_empty() };
        self.count += 1;
        self.line(format!("{value} = {text}"));
        value
    }

    /// The lines that `write` adds to a new region, and what it gives.
    pub fn region<T>(&mut self, write: impl FnOnce(&mut Writer) -> T) -> (String, T) {
        self.regions.push(Block::default());
        let made = write(self);
        (self.regions.pop().expect("it was opened").text, made)
    }

    pub fn tensor_type(&mut self, ty: &TensorType) -> String {
        let size = |size: &Dim| if let Dim::Fixed(size) = size { format!("{size}x") } else { "?x".into() };
        let (shape, element): (String, _) = (ty.shape.iter().map(size).collect(), element_text(ty.element));
        match ty.encoding.is_row_major() {
            true => format!("tensor<{shape}{element}>"),
            false => format!("tensor<{shape}{element}, {}>", self.alias(&ty.encoding)),
        }
    }

    fn alias(&mut self, encoding: &Encoding) -> String {
        let text = encoding_text(encoding);
        if let Some((name, _)) = self.aliases.iter().find(|own| own.1 == text) {
            return name.clone();
        }
        let known = encoding.name().unwrap_or_else(|| "format".into());
        let mut name = format!("#{}", known.split('<').next().unwrap_or_default());
        if self.aliases.iter().any(|own| own.0 == name) {
            name += &self.aliases.len().to_string();
        }
        self.aliases.push((name.clone(), text));
        name
    }

    pub fn loop_number(&self, index: &IndexVar) -> usize {
        self.loops.iter().position(|own| own == index).expect("a loop has it")
    }

    pub fn index(&mut self, value: i64) -> Ssa {
        self.literal(Number::integer(value.into()), Scalar::Index)
    }

    pub fn size(&mut self, size: &Dim) -> Ssa {
        match size {
            Dim::Fixed(size) => self.index(*size as i64),
            Dim::Named(name) if let Some(argument) = self.sizes.get(name) => argument.clone(),
            Dim::Named(_) => {
                let (tensor, axis) = self.axes[size].clone();
                let (axis, ty) = (self.index(axis as i64), self.tensor_type(&tensor.ty));
                self.op(format!("tensor.dim {}, {axis} : {ty}", self.tensors[&tensor]), &[])
            }
            Dim::Formula(formula) => {
                let name = match formula.0 {
                    '+' => "arith.addi",
                    '-' => "arith.subi",
                    '*' => "arith.muli",
                    _ => "arith.floordivsi",
                };
                let [left, right] = [&formula.1, &formula.2].map(|own| self.size(own));
                self.uniform(name, &[&left, &right], Scalar::Index)
            }
        }
    }

    /// The tensor 0, 1, 2, ... of this size. It is a copy, or upstream would fuse it into its reader as a `linalg.index`.
    pub fn ramp(&mut self, size: &Dim) -> TensorVar {
        if let Some(ramp) = self.ramps.get(size) {
            return ramp.clone();
        }
        let ramp = TensorVar::new("ramp", TensorType::dense(Scalar::Index, vec![size.clone()]));
        let regions = std::mem::take(&mut self.regions);
        let (empty, ty) = (self.empty(&ramp.ty), self.tensor_type(&ramp.ty));
        let counted = self.fresh(format!(
            "linalg.generic {{indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = [\"parallel\"]}} \
             outs({empty} : {ty}) {{\n^bb0(%out: index):\n  %at = linalg.index 0 : index\n  linalg.yield %at : index\n}} -> {ty}"
        ));
        let value = self.copy(&counted, &ty);
        self.regions = regions;
        self.tensors.insert(ramp.clone(), value);
        self.ramps.insert(size.clone(), ramp.clone());
        ramp
    }

    /// A copy of a dense `tensor` of the type `ty`. Upstream fuses nothing across it.
    pub fn copy(&mut self, tensor: &Ssa, ty: &str) -> Ssa {
        self.fresh(format!("bufferization.alloc_tensor() copy({tensor}) : {ty}"))
    }

    /// A new tensor with no values.
    pub fn empty(&mut self, ty: &TensorType) -> Ssa {
        let open = ty.shape.iter().filter(|size| !matches!(size, Dim::Fixed(_)));
        let (sizes, ty) = (Vec::from_iter(open.map(|size| self.size(size).name)).join(", "), self.tensor_type(ty));
        self.fresh(format!("tensor.empty({sizes}) : {ty}"))
    }
}
