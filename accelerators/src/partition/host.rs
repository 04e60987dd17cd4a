//! Writing the host's side of a program: each tensor goes where tiles can reach it once, and comes back when it is needed.

use rustc_hash::FxHashMap;
use sparsec_compiler::tensor::TensorVar;
use sparsec_dialects::tile::Space;
use sparsec_dialects::{Builder, Encoding, TensorType, TileEmptyOp, TileFetchOp, TilePutOp, Type, Value};

use super::task::Window;

pub struct Host {
    pub builder: Builder,
    pub space: Space,
    on_host: FxHashMap<TensorVar, Value>,
    /// What tiles have written.
    written: FxHashMap<TensorVar, Value>,
    placed: FxHashMap<(TensorVar, Encoding), Value>,
}

impl Host {
    pub fn new(name: &str, space: Space) -> Host {
        Host {
            builder: Builder::new(name),
            space,
            on_host: FxHashMap::default(),
            written: FxHashMap::default(),
            placed: FxHashMap::default(),
        }
    }

    pub fn define(&mut self, tensor: &TensorVar, value: Value) {
        self.on_host.insert(tensor.clone(), self.builder.named(value, &tensor.name));
    }

    pub fn tensor(&mut self, tensor: &TensorVar) -> Value {
        if !self.on_host.contains_key(tensor) {
            let fetched = self.builder.value(TileFetchOp::new(self.written[tensor]), Type::Tensor(tensor.ty.clone()));
            self.define(tensor, fetched);
        }
        self.on_host[tensor]
    }

    fn placed_type(&self, tensor: &TensorVar, encoding: &Encoding) -> Type {
        Type::Placed(self.space, TensorType { encoding: encoding.clone(), ..TensorType::clone(&tensor.ty) }.into())
    }

    pub fn place(&mut self, tensor: &TensorVar, encoding: &Encoding) -> Value {
        let key = (tensor.clone(), encoding.clone());
        if let Some(&known) = self.written.get(tensor).filter(|_| encoding.is_dense()).or(self.placed.get(&key)) {
            return known;
        }
        let (value, ty) = (self.tensor(tensor), self.placed_type(tensor, encoding));
        let placed = self.builder.value(TilePutOp::new(value), ty);
        *self.placed.entry(key).or_insert(self.builder.named(placed, &tensor.name))
    }

    pub fn source(&mut self, window: &Window) -> Value {
        self.place(&window.tensor, &window.encoding)
    }

    /// Room for tiles to write `result`.
    pub fn blank(&mut self, result: &TensorVar, encoding: &Encoding) -> Value {
        let blank = self.builder.value(TileEmptyOp::new(), self.placed_type(result, encoding));
        self.let_tiles_write(result, blank)
    }

    /// A dense `result` for tiles to add to. An earlier grid has filled it, or else it takes the place of `start`.
    pub fn sums(&mut self, result: &TensorVar, start: Option<&TensorVar>) -> Value {
        if let Some(&filled) = self.written.get(result) {
            return filled;
        }
        let start = self.tensor(start.expect("only an update in place is not filled first"));
        let ty = self.placed_type(result, &Encoding::dense(result.ty.rank()));
        let sums = self.builder.value(TilePutOp::new(start), ty);
        self.let_tiles_write(result, sums)
    }

    fn let_tiles_write(&mut self, result: &TensorVar, value: Value) -> Value {
        self.written.insert(result.clone(), self.builder.named(value, &result.name));
        value
    }
}
