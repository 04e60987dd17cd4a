//! Lowers the `sparse` dialect to `loop`: tensors become their arrays, and level operations loads and loops.
//!
//! The function gets the flat signature that [`sparsec_runtime::exec::call::Layout`] describes.

mod assembly;
mod counting;
mod iteration;
mod memory;
mod pieces;
mod storage;
mod workspace;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use sparsec_dialects::arrays::{arrays, buffer};
use sparsec_dialects::{
    Builder, Diagnostic, Dim, ForAttributes, FreeOp, Function, FunctionAttributes, GpuAtomicOp, GpuProductOp,
    Immediate, LARGEST_SPREAD, OpData, OpView, Opcode, Predicate, PrefetchOp, Rewrite, Rewriter, SparseCombineOp,
    SparseCoordinateOp, SparseEmptyOp, SparseGetOp, SparseLengthOp, SparsePrefetchOp, SparseProductOp, SparseReleaseOp,
    SparseSetOp, SparseSizeOp, StoreOp, TensorType, Type, Value, Values,
};

use self::memory::{allocate_filled, fill_all, load_value};
use self::storage::Storage;
use super::insert_polls;

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let mut lowering = Lowering {
        rewriter: Rewriter::new(function),
        sizes: FxHashMap::default(),
        destinations: FxHashMap::default(),
        assembled: "",
    };
    let tensor_type = |&value: &Value| function.ty(value).expect_tensor();
    for name in function.dimensions() {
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
    let updated: Vec<Value> = (function.attributes.inout_params.iter())
        .map(|&number| function.params()[number])
        .filter(|param| dense.contains(param))
        .collect();
    let slot = |&param: &Value| {
        lowering.rewriter.new.function().params().iter().position(|&own| own == lowering.rewriter.get(param))
    };
    let inout_params = updated.iter().filter_map(slot).collect();
    for result in dense.into_iter().filter(|result| !updated.contains(result)) {
        let destination = lowering.builder().param(buffer(function.ty(result).element()));
        let is_made_once = function[function.body]
            .ops
            .iter()
            .any(|&op| function[op].opcode == Opcode::SparseEmpty && function[op].results[0] == result);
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
    let destination_count = lowering.destinations.len();
    lowered.attributes = FunctionAttributes { destination_count, inout_params, ..insert_polls::inherited(function) };
    Ok(lowered)
}

struct Lowering<'a> {
    rewriter: Rewriter<'a>,
    sizes: FxHashMap<Arc<str>, Value>,
    /// The caller's buffer for each dense result.
    destinations: FxHashMap<Value, Value>,
    /// The name of the builder that was begun last.
    assembled: &'a str,
}

impl<'a> Rewrite<'a> for Lowering<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        let buffers = |tensor: &TensorType| arrays(tensor).map(|array| array.buffer()).collect::<Vec<_>>();
        match self.rewriter.old.ty(old) {
            Type::Tensor(tensor) => buffers(tensor),
            Type::Builder(tensor) => [buffers(tensor), vec![Type::INDEX; assembly::counters(tensor)]].concat(),
            Type::Workspace(ty) => workspace::types(ty),
            other => vec![other.clone()],
        }
    }

    fn op(&mut self, op: &'a OpData) {
        let results = match op.opcode {
            Opcode::SparseSize => smallvec![self.size(&op.cast::<SparseSizeOp>().size)],
            Opcode::SparseEmpty => self.empty(op),
            Opcode::SparseGet | Opcode::SparseSet | Opcode::SparseCombine | Opcode::SparsePrefetch => {
                self.move_value(op)
            }
            Opcode::SparseProduct => self.product(op),
            Opcode::SparseLength | Opcode::SparseCoordinate => self.peek(op),
            Opcode::SparsePosition | Opcode::SparseChildren | Opcode::SparseSeek | Opcode::SparseLocate => {
                self.level_query(op)
            }
            Opcode::SparseSplit => self.split(op),
            Opcode::SparseIterate => self.iterate(op),
            Opcode::SparseCoiterate => self.coiterate(op),
            Opcode::SparseBegin => self.begin(op),
            Opcode::SparseInsert => self.insert(op),
            Opcode::SparseFinish => self.finish(op),
            Opcode::SparseCount => self.count(op),
            Opcode::SparseReserve => self.reserve(op),
            Opcode::SparsePlace => self.place(op),
            Opcode::SparseAssemble => self.assemble(op),
            Opcode::SparseRelease => self.release(op),
            Opcode::SparseWorkspace => self.workspace(op),
            Opcode::SparseScatter => self.scatter(op),
            Opcode::SparseDrain => self.drain(op),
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
            Dim::Formula(formula) => {
                let operands = [self.size(&formula.1), self.size(&formula.2)];
                match formula.0 {
                    '+' => self.builder().arith(Opcode::Add, &operands),
                    '-' => self.builder().arith(Opcode::Sub, &operands),
                    '*' => self.builder().arith(Opcode::Mul, &operands),
                    _ => floor_divide(self.builder(), operands),
                }
            }
        }
    }

    fn tensor_type(&self, old: Value) -> &'a TensorType {
        self.rewriter.old.ty(old).expect_tensor()
    }

    fn level_sizes(&mut self, tensor: &TensorType) -> Vec<Value> {
        (0..tensor.rank()).map(|level| self.size(&tensor.level_size(level))).collect()
    }

    /// The arrays that stand for a tensor or a builder.
    fn storage(&mut self, old: Value) -> Storage<'a> {
        let tensor = self.tensor_type(old);
        Storage::new(tensor, self.level_sizes(tensor), self.rewriter.parts(old), self.assembled)
    }

    fn name_arrays(&mut self, old: Value) {
        let Some(name) = &self.rewriter.old[old].name else { return };
        for (array, part) in arrays(self.tensor_type(old)).zip(self.rewriter.all(&[old])) {
            self.builder().named(part, &format!("{name}{}", array.kind.suffix()));
        }
    }

    fn empty(&mut self, op: &OpData) -> Values {
        let tensor = self.tensor_type(op.results[0]);
        let SparseEmptyOp { pattern_source, initial_value, local_levels } = op.cast();
        let mut arrays = self.rewriter.all(pattern_source.as_slice());
        arrays.pop();
        let factors = match pattern_source {
            Some(source) => vec![self.storage(source).count(&mut self.rewriter.new, tensor.rank())],
            None => self.level_sizes(tensor).split_off(local_levels),
        };
        let (fill, spread) = (initial_value.map(Immediate::to_number), self.spread(LARGEST_SPREAD));
        let builder = &mut self.rewriter.new;
        arrays.push(match self.destinations.get(&op.results[0]) {
            Some(&destination) => {
                if let Some(fill) = fill {
                    fill_all(builder, destination, &factors, tensor.element, fill, spread);
                }
                destination
            }
            None => allocate_filled(builder, &factors, tensor.element, fill, spread),
        });
        arrays
    }

    fn release(&mut self, op: &OpData) -> Values {
        let SparseReleaseOp { storage, frees_pattern } = op.cast();
        let parts = self.rewriter.all(&[storage]);
        let keeps_pattern = self.rewriter.old.ty(storage).as_tensor().is_some() && !frees_pattern;
        for &part in &parts[if keeps_pattern { parts.len() - 1 } else { 0 }..] {
            if matches!(self.builder().ty(part), Type::Buffer(_)) {
                self.builder().effect(FreeOp::new(part));
            }
        }
        Values::new()
    }

    /// A tensor's values are the last of its arrays.
    fn move_value(&mut self, op: &OpData) -> Values {
        let types = self.rewriter.old.types(&op.results);
        match op.view() {
            OpView::SparseGet(SparseGetOp { tensor, position }) => {
                let (values, position) = (self.values_array(tensor), self.rewriter.get(position));
                smallvec![load_value(self.builder(), values, position, types[0].element())]
            }
            OpView::SparsePrefetch(SparsePrefetchOp { tensor, position }) => {
                let prefetch = PrefetchOp::new(self.values_array(tensor), self.rewriter.get(position));
                self.builder().op(prefetch, &types)
            }
            OpView::SparseSet(SparseSetOp { value, tensor, position, is_streaming }) => {
                let [value, buffer, index] = self.store_operands(value, tensor, position);
                self.builder().op(StoreOp { is_streaming, ..StoreOp::new(value, buffer, index) }, &types)
            }
            _ => {
                let SparseCombineOp { value, tensor, position, reduction } = op.cast();
                let [value, buffer, index] = self.store_operands(value, tensor, position);
                self.builder().op(GpuAtomicOp { reduction, ..GpuAtomicOp::new(value, buffer, index) }, &types)
            }
        }
    }

    /// The buffer that holds the values of the source function's `tensor`.
    fn values_array(&self, tensor: Value) -> Value {
        *self.rewriter.parts(tensor).last().expect("a tensor's last array holds its values")
    }

    /// The value, buffer and index with which to write `value` at `position` of `tensor`. A `bool` becomes a byte.
    fn store_operands(&mut self, value: Value, tensor: Value, position: Value) -> [Value; 3] {
        let (buffer, [value, index]) = (self.values_array(tensor), self.rewriter.get_each([value, position]));
        let builder = self.builder();
        [builder.cast(value, builder.ty(buffer).element()), buffer, index]
    }

    /// Lowers a `sparse.product` to a `gpu.product` of the values arrays of its tensors.
    fn product(&mut self, op: &OpData) -> Values {
        let SparseProductOp { left, right, rows, depth, columns, row, column, is_right_transposed } = op.cast();
        let [left, right] = [left, right].map(|tensor| self.values_array(tensor));
        let [rows, depth, columns, row, column] = self.rewriter.get_each([rows, depth, columns, row, column]);
        let product = GpuProductOp { left, right, rows, depth, columns, row, column, is_right_transposed };
        self.rewriter.new.op(product, &self.rewriter.old.types(&op.results))
    }

    fn is_for_a_gpu(&self) -> bool {
        self.rewriter.old.attributes.is_for_gpu
    }

    /// What a loop over independent elements asks of a GPU, if the function is for one.
    fn spread(&self, ways: u32) -> ForAttributes {
        ForAttributes { gpu_threads: self.is_for_a_gpu().then_some(ways.into()), ..ForAttributes::default() }
    }

    fn peek(&mut self, op: &OpData) -> Values {
        if let Some(SparseCoordinateOp { tensor, position, level }) = op.dyn_cast() {
            let (storage, position) = (self.storage(tensor), self.rewriter.get(position));
            return smallvec![storage.coordinate(self.builder(), level, position)];
        }
        let SparseLengthOp { tensor, level } = op.cast();
        smallvec![self.storage(tensor).count(self.builder(), level + 1)]
    }
}

fn floor_divide(builder: &mut Builder, [dividend, divisor]: [Value; 2]) -> Value {
    let is_flipped = builder.compare_with(Predicate::Less, divisor, 0);
    let [dividend, divisor] = [dividend, divisor].map(|value| {
        let negated = builder.by_constant(Opcode::Mul, value, -1);
        builder.select(is_flipped, negated, value)
    });
    // A negative number rounds down as its mirror image about -1/2 does.
    let (is_negative, minus_one) = (builder.compare_with(Predicate::Less, dividend, 0), builder.index(-1));
    let mirrored = |builder: &mut Builder, value: Value| {
        let image = builder.sub(minus_one, value);
        builder.select(is_negative, image, value)
    };
    let operands = [mirrored(builder, dividend), builder.by_constant(Opcode::Max, divisor, 1)];
    let quotient = builder.arith(Opcode::Div, &operands);
    mirrored(builder, quotient)
}
