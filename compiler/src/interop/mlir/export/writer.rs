//! The writer that collects the lines of an exported function. It names each SSA value, reuses an operation that it has
//! already written, and moves loop-invariant operations out of regions.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{Dim, Encoding, Number, Scalar, TensorType};

use crate::interop::mlir::types::{element_text, encoding_text};
use crate::tensor::{Access, IndexVar, TensorVar};

/// An SSA value in the exported text.
#[derive(Clone)]
pub struct SsaValue {
    pub name: String,
    /// Whether the value is defined at the top level of the function, outside every region.
    pub is_invariant: bool,
}

impl SsaValue {
    pub fn invariant(name: String) -> SsaValue {
        SsaValue { name, is_invariant: true }
    }

    pub fn varying(name: impl Into<String>) -> SsaValue {
        SsaValue { name: name.into(), is_invariant: false }
    }
}

impl fmt::Display for SsaValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Default)]
struct BlockText {
    text: String,
    /// The result of each reusable operation in this block, by the operation's text.
    known: FxHashMap<String, SsaValue>,
}

#[derive(Default)]
pub struct MlirWriter {
    function: BlockText,
    /// The regions that are being written, outermost first.
    regions: Vec<BlockText>,
    /// How many values have been numbered so far.
    value_count: usize,
    /// Each alias such as `#csr`, with the text of the encoding that it abbreviates.
    aliases: Vec<(String, String)>,
    /// The SSA value of each tensor that has been defined so far.
    pub tensors: FxHashMap<TensorVar, SsaValue>,
    /// The sizes that are arguments of the function, by name.
    pub sizes: FxHashMap<Arc<str>, SsaValue>,
    /// For each other size, a parameter and an axis from which `tensor.dim` can read it.
    pub axes: FxHashMap<Dim, (TensorVar, usize)>,
    /// The loops of the `linalg.generic` that is being written.
    pub loops: Vec<IndexVar>,
    /// The inputs of the `linalg.generic` that is being written, in order of first use.
    pub operands: Vec<Access>,
    /// Whether any tensor of the function is sparse.
    pub has_sparse_tensors: bool,
    /// The vectors 0, 1, 2, ... that have been written, by size. See [`MlirWriter::ramp`].
    ramps: FxHashMap<Dim, TensorVar>,
    /// Inside a region of `sparse_tensor.unary` or `binary`: each sparse operand that is present there, with its value.
    pub present: Vec<(Access, SsaValue)>,
}

impl MlirWriter {
    /// The definitions of the aliases.
    pub fn aliases(&self) -> String {
        self.aliases.iter().map(|(name, text)| format!("{name} = {text}\n")).collect()
    }

    /// Returns the body of the function, and starts another that has the same aliases.
    pub fn take_body(&mut self) -> String {
        let next = MlirWriter { aliases: std::mem::take(&mut self.aliases), ..MlirWriter::default() };
        std::mem::replace(self, next).function.text
    }

    /// Appends `text` to the innermost block, indented.
    pub fn line(&mut self, text: String) {
        let block = self.regions.last_mut().unwrap_or(&mut self.function);
        block.text.extend(text.lines().map(|line| format!("  {line}\n")));
    }

    /// Writes an operation that has no side effects. If all its `operands` are invariant, it goes to the top level of
    /// the function. Upstream requires that: an `absent` region may yield only such a value, and the other semiring
    /// regions may not use a value from the block around them.
    pub fn op(&mut self, text: String, operands: &[&SsaValue]) -> SsaValue {
        if !operands.iter().all(|operand| operand.is_invariant) {
            return self.op_in_place(text);
        }
        let regions = std::mem::take(&mut self.regions);
        let value = self.op_in_place(text);
        self.regions = regions;
        value
    }

    /// Writes an operation in the innermost block, or reuses an identical one from that block.
    pub fn op_in_place(&mut self, text: String) -> SsaValue {
        if let Some(known) = self.regions.last().unwrap_or(&self.function).known.get(&text) {
            return known.clone();
        }
        let value = self.new_op(text.clone());
        self.regions.last_mut().unwrap_or(&mut self.function).known.insert(text, value.clone());
        value
    }

    /// Writes an operation in the innermost block, even if an identical one is already there.
    pub fn new_op(&mut self, text: String) -> SsaValue {
        let value = SsaValue { name: format!("%{}", self.value_count), is_invariant: self.regions.is_empty() };
        self.value_count += 1;
        self.line(format!("{value} = {text}"));
        value
    }

    /// Runs `write` inside a new region. Returns the region's lines and the result of `write`.
    pub fn region<T>(&mut self, write: impl FnOnce(&mut MlirWriter) -> T) -> (String, T) {
        self.regions.push(BlockText::default());
        let result = write(self);
        (self.regions.pop().expect("it was opened").text, result)
    }

    pub fn tensor_type(&mut self, ty: &TensorType) -> String {
        let size = |size: &Dim| if let Dim::Fixed(size) = size { format!("{size}x") } else { "?x".into() };
        let (shape, element): (String, _) = (ty.shape.iter().map(size).collect(), element_text(ty.element));
        match ty.encoding.is_row_major() {
            true => format!("tensor<{shape}{element}>"),
            false => format!("tensor<{shape}{element}, {}>", self.alias(&ty.encoding)),
        }
    }

    /// The alias that abbreviates `encoding`, which is defined on first use.
    fn alias(&mut self, encoding: &Encoding) -> String {
        let text = encoding_text(encoding);
        if let Some((name, _)) = self.aliases.iter().find(|(_, aliased)| *aliased == text) {
            return name.clone();
        }
        let known = encoding.name().unwrap_or_else(|| "format".into());
        let mut name = format!("#{}", known.split('<').next().unwrap_or_default());
        if self.aliases.iter().any(|(taken, _)| *taken == name) {
            name += &self.aliases.len().to_string();
        }
        self.aliases.push((name.clone(), text));
        name
    }

    /// The position of `index` among the loops of the current `linalg.generic`: the `n` of its `dn`.
    pub fn loop_position(&self, index: &IndexVar) -> usize {
        self.loops.iter().position(|other| other == index).expect("a loop has it")
    }

    pub fn index(&mut self, value: i64) -> SsaValue {
        self.literal(Number::integer(value.into()), Scalar::Index)
    }

    pub fn size(&mut self, size: &Dim) -> SsaValue {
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
                    '<' => "arith.minsi",
                    '>' => "arith.maxsi",
                    _ => "arith.floordivsi",
                };
                let [left, right] = [&formula.1, &formula.2].map(|operand| self.size(operand));
                self.single_type_op(name, &[&left, &right], Scalar::Index)
            }
        }
    }

    /// Returns the dense vector 0, 1, 2, ... of this size, writing it on first use. The vector is copied after it is
    /// computed. Otherwise upstream would fuse it into its reader, and bring back the `linalg.index` that it is meant
    /// to avoid.
    pub fn ramp(&mut self, size: &Dim) -> TensorVar {
        if let Some(ramp) = self.ramps.get(size) {
            return ramp.clone();
        }
        let ramp = TensorVar::new("ramp", TensorType::dense(Scalar::Index, vec![size.clone()]));
        let regions = std::mem::take(&mut self.regions);
        let (empty, ty) = (self.empty(&ramp.ty), self.tensor_type(&ramp.ty));
        let counted = self.new_op(format!(
            "linalg.generic {{indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = [\"parallel\"]}} \
             outs({empty} : {ty}) {{\n^bb0(%out: index):\n  %at = linalg.index 0 : index\n  linalg.yield %at : index\n}} -> {ty}"
        ));
        let value = self.copy(&counted, &ty);
        self.regions = regions;
        self.tensors.insert(ramp.clone(), value);
        self.ramps.insert(size.clone(), ramp.clone());
        ramp
    }

    /// Copies a dense `tensor` of the MLIR type `ty`. This serves as a barrier, because upstream fuses nothing across
    /// it.
    pub fn copy(&mut self, tensor: &SsaValue, ty: &str) -> SsaValue {
        self.new_op(format!("bufferization.alloc_tensor() copy({tensor}) : {ty}"))
    }

    /// Allocates a tensor with `tensor.empty`.
    pub fn empty(&mut self, ty: &TensorType) -> SsaValue {
        let dynamic = ty.shape.iter().filter(|size| !matches!(size, Dim::Fixed(_)));
        let (sizes, ty) = (Vec::from_iter(dynamic.map(|size| self.size(size).name)).join(", "), self.tensor_type(ty));
        self.new_op(format!("tensor.empty({sizes}) : {ty}"))
    }
}
