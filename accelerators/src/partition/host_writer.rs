//! Writes the host's side of a tile program. It tracks where each tensor is, so that a tensor is put on the machine
//! only once in each format, and is fetched back only when the host needs it.

use rustc_hash::FxHashMap;
use sparsec_compiler::tensor::TensorVar;
use sparsec_dialects::tile::Space;
use sparsec_dialects::{Builder, Encoding, TensorType, TileEmptyOp, TileFetchOp, TilePutOp, Type, Value};

use super::mapping::TensorWindow;

pub struct HostWriter {
    pub builder: Builder,
    /// Where the machine keeps whole tensors: spread over the tiles, or in HBM.
    pub space: Space,
    on_host: FxHashMap<TensorVar, Value>,
    /// The tensors on the machine that a grid has written.
    written: FxHashMap<TensorVar, Value>,
    /// The tensors that the host has put on the machine, in each format.
    placed: FxHashMap<(TensorVar, Encoding), Value>,
}

impl HostWriter {
    pub fn new(name: &str, space: Space) -> HostWriter {
        HostWriter {
            builder: Builder::new(name),
            space,
            on_host: FxHashMap::default(),
            written: FxHashMap::default(),
            placed: FxHashMap::default(),
        }
    }

    /// Records that `value` is `tensor` in the host's memory.
    pub fn define(&mut self, tensor: &TensorVar, value: Value) {
        self.on_host.insert(tensor.clone(), self.builder.named(value, &tensor.name));
    }

    /// Returns `tensor` in the host's memory, after fetching it from the machine if need be.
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

    /// Returns `tensor` on the machine, in this format. A tensor that a grid wrote is reused if a dense format is asked
    /// for. Otherwise it goes through the host, which converts it.
    pub fn place(&mut self, tensor: &TensorVar, encoding: &Encoding) -> Value {
        let key = (tensor.clone(), encoding.clone());
        if let Some(&known) = self.written.get(tensor).filter(|_| encoding.is_dense()).or(self.placed.get(&key)) {
            return known;
        }
        let (value, ty) = (self.tensor(tensor), self.placed_type(tensor, encoding));
        let placed = self.builder.value(TilePutOp::new(value), ty);
        *self.placed.entry(key).or_insert(self.builder.named(placed, &tensor.name))
    }

    /// Returns the tensor on the machine from which tiles copy `window`.
    pub fn source(&mut self, window: &TensorWindow) -> Value {
        self.place(&window.tensor, &window.encoding)
    }

    /// Reserves uninitialised room on the machine, for tiles to write `result` into.
    pub fn reserve(&mut self, result: &TensorVar, encoding: &Encoding) -> Value {
        let reserved = self.builder.value(TileEmptyOp::new(), self.placed_type(result, encoding));
        self.record_written(result, reserved)
    }

    /// Returns the dense tensor on the machine into which tiles scatter `result`. Either an earlier grid has
    /// initialised it, or it is the tensor `initial`, updated in place.
    pub fn scatter_destination(&mut self, result: &TensorVar, initial: Option<&TensorVar>) -> Value {
        if let Some(&initialized) = self.written.get(result) {
            return initialized;
        }
        let initial = self.tensor(initial.expect("only an update in place is not filled first"));
        let ty = self.placed_type(result, &Encoding::dense(result.ty.rank()));
        let scatter_destination = self.builder.value(TilePutOp::new(initial), ty);
        self.record_written(result, scatter_destination)
    }

    fn record_written(&mut self, result: &TensorVar, value: Value) -> Value {
        self.written.insert(result.clone(), self.builder.named(value, &result.name));
        value
    }
}
