//! Lowers the `sparse` dialect to `loop`: tensors become their arrays, and level operations loads and loops.
//!
//! The function gets the flat signature that [`crate::abi`] describes.

mod assembly;
mod iteration;
mod storage;
mod workspace;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Attributes, Builder, Diagnostic, Dim, Function, OpData, Opcode, Rewrite, Rewriter, Scalar, TensorType, Type, Value,
    Values,
};

use self::storage::Storage;
use crate::abi;

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let mut lowering =
        Lowering { rewriter: Rewriter::new(function), sizes: FxHashMap::default(), destinations: FxHashMap::default() };
    let tensor_type = |&value: &Value| function.ty(value).as_tensor().expect("verified");
    for name in abi::dimensions(function.params().iter().chain(function.results()).map(tensor_type)) {
        let size = lowering.builder().param(Type::INDEX);
        let size = lowering.builder().named(size, &name);
        lowering.sizes.insert(name, size);
    }
    for &param in function.params() {
        lowering.copy_params(&[param]);
        lowering.name_arrays(param);
    }
    let (dense, sparse): (Vec<Value>, Vec<Value>) =
        function.results().iter().partition(|result| tensor_type(result).encoding.is_dense());
    for result in dense {
        let destination = lowering.builder().param(Type::Buffer(function.ty(result).element()));
        let is_made_once = function[function.body]
            .ops
            .iter()
            .any(|&op| function[op].opcode == Opcode::Empty && function[op].results[0] == result);
        if lowering.destinations.insert(result, destination).is_some() || !is_made_once {
            return Err(Diagnostic::new(
                function.location,
                "each dense result must be a tensor of its own, made in the function",
            ));
        }
    }
    lowering.ops(function.body);
    let results = lowering.rewriter.all(&sparse);
    let mut lowered = lowering.rewriter.finish_with(&results);
    lowered.attributes = Attributes::NONE.with_integer("destinations", lowering.destinations.len() as i64, 0);
    Ok(lowered)
}

struct Lowering<'a> {
    rewriter: Rewriter<'a>,
    sizes: FxHashMap<Arc<str>, Value>,
    /// The caller's buffer for each dense result.
    destinations: FxHashMap<Value, Value>,
}

impl<'a> Rewrite<'a> for Lowering<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        let buffers =
            |tensor: &TensorType| abi::arrays(tensor).map(|array| Type::Buffer(array.element)).collect::<Vec<_>>();
        match self.rewriter.old.ty(old) {
            Type::Tensor(tensor) => buffers(tensor),
            Type::Builder(tensor) => [buffers(tensor), vec![Type::INDEX; assembly::counters(tensor)]].concat(),
            Type::Workspace(element, rank) => workspace::types(*element, *rank),
            other => vec![other.clone()],
        }
    }

    fn op(&mut self, op: &'a OpData) {
        let results = match op.opcode {
            Opcode::Extent => {
                [self.size(&op.attributes.get("size").and_then(|size| size.as_dim()).expect("verified"))][..].into()
            }
            Opcode::Empty => self.empty(op),
            Opcode::Get | Opcode::Set => self.move_value(op),
            Opcode::Position | Opcode::Children | Opcode::Seek | Opcode::Locate => self.level_query(op),
            Opcode::Split => self.split(op),
            Opcode::Iterate => self.iterate(op),
            Opcode::Coiterate => self.coiterate(op),
            Opcode::Begin => self.begin(op),
            Opcode::Insert => self.insert(op),
            Opcode::Finish => self.finish(op),
            Opcode::Workspace => self.workspace(op),
            Opcode::Scatter => self.scatter(op),
            Opcode::Drain => self.drain(op),
            _ => return self.copy(op),
        };
        self.distribute(&op.results, &results);
    }
}

impl<'a> Lowering<'a> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.rewriter.new
    }

    fn size(&mut self, size: &Dim) -> Value {
        match size {
            Dim::Fixed(size) => self.builder().index(*size as i64),
            Dim::Named(name) => self.sizes[name],
            _ => todo!(),
        }
    }

    fn tensor_type(&self, old: Value) -> &'a TensorType {
        let (Type::Tensor(tensor) | Type::Builder(tensor)) = self.rewriter.old.ty(old) else {
            unreachable!("verified")
        };
        tensor
    }

    fn level_sizes(&mut self, tensor: &TensorType) -> Vec<Value> {
        (0..tensor.rank()).map(|level| self.size(&tensor.level_size(level))).collect()
    }

    /// The arrays that stand for a tensor or a builder.
    fn storage(&mut self, old: Value) -> Storage<'a> {
        let tensor = self.tensor_type(old);
        Storage::new(tensor, self.level_sizes(tensor), self.rewriter.parts(old))
    }

    fn name_arrays(&mut self, old: Value) {
        let Some(name) = &self.rewriter.old[old].name else { return };
        for (array, part) in abi::arrays(self.tensor_type(old)).zip(self.rewriter.all(&[old])) {
            self.builder().named(part, &format!("{name}{}", array.kind.suffix()));
        }
    }

    fn empty(&mut self, op: &OpData) -> Values {
        let tensor = self.tensor_type(op.results[0]);
        let mut arrays = self.rewriter.all(&op.operands);
        arrays.pop();
        let factors = match op.operands.first() {
            Some(&lender) => vec![self.storage(lender).count(&mut self.rewriter.new, tensor.rank())],
            None => self.level_sizes(tensor),
        };
        let builder = &mut self.rewriter.new;
        arrays.push(match self.destinations.get(&op.results[0]) {
            Some(&destination) => {
                if op.attributes.integer("zeroed") == Some(1) {
                    let one = builder.index(1);
                    let count = factors.into_iter().fold(one, |count, size| builder.mul(count, size));
                    builder.effect(Opcode::Clear, &[destination, count], Attributes::NONE);
                }
                destination
            }
            None => builder.value(Opcode::Allocate, &factors, op.attributes.clone(), Type::Buffer(tensor.element)),
        });
        arrays
    }

    /// A tensor's values are the last of its arrays.
    fn move_value(&mut self, op: &OpData) -> Values {
        let operands = self.rewriter.all(&op.operands);
        let [.., values, position] = operands[..] else { unreachable!("verified") };
        if op.opcode == Opcode::Get {
            return [self.builder().load(values, position)][..].into();
        }
        self.builder().store(operands[0], values, position);
        Values::new()
    }
}

/// A stored position or coordinate, as an index.
fn load_index(builder: &mut Builder, buffer: Value, at: Value) -> Value {
    let stored = builder.load(buffer, at);
    builder.cast(stored, Scalar::Index)
}

fn store_index(builder: &mut Builder, index: Value, buffer: Value, at: Value) {
    let stored = builder.cast(index, builder.ty(buffer).element());
    builder.store(stored, buffer, at);
}
