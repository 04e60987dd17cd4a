//! Lowers the operations on a tensor's values: allocation, release, loads and stores. The values are always the last of
//! the tensor's arrays, and are indexed by position in the last level, so none of this depends on the kinds of level.

use smallvec::smallvec;
use sparsec_dialects::{
    FreeOp, GpuAtomicOp, GpuProductOp, Immediate, LARGEST_SPREAD, OpData, OpView, PrefetchOp, SparseCombineOp,
    SparseEmptyOp, SparseGetOp, SparsePrefetchOp, SparseProductOp, SparseReleaseOp, SparseSetOp, StoreOp, Type, Value,
    Values,
};

use super::LevelLowering;
use super::memory::{allocate_filled, fill_all, load_value};
use sparsec_dialects::arrays::buffer;
use sparsec_dialects::{AllocateOp, LeftFactor, Rewrite, SparseScratchOp};

impl<'a> LevelLowering<'a> {
    /// Returns the index arrays of the pattern source, if any, and a buffer for the values. For a dense result of the
    /// function, that is the buffer that the caller passed.
    pub(super) fn lower_empty(&mut self, op: &OpData) -> Values {
        let tensor = self.tensor_type(op.results[0]);
        let SparseEmptyOp { pattern_source, initial_value, local_levels } = op.cast();
        let mut arrays = self.rewriter.all(pattern_source.as_slice());
        arrays.pop();
        // The number of values is the product of these.
        let factors = match pattern_source {
            Some(source) => {
                let depth = tensor.encoding.pattern_depth();
                let entries = self.lowered_tensor(source).parent_count(&mut self.rewriter.builder, depth);
                [vec![entries], self.level_sizes(tensor).split_off(depth)].concat()
            }
            None => self.level_sizes(tensor).split_off(local_levels),
        };
        let (initial_value, loop_attributes) =
            (initial_value.map(Immediate::to_number), self.gpu_spread(LARGEST_SPREAD));
        let builder = &mut self.rewriter.builder;
        arrays.push(match self.destinations.get(&op.results[0]) {
            Some(&destination) => {
                if let Some(value) = initial_value {
                    fill_all(builder, destination, &factors, tensor.element, value, loop_attributes);
                }
                destination
            }
            None => allocate_filled(builder, &factors, tensor.element, initial_value, loop_attributes),
        });
        arrays
    }

    pub(super) fn lower_release(&mut self, op: &OpData) -> Values {
        let SparseReleaseOp { storage, frees_pattern } = op.cast();
        let parts = self.rewriter.all(&[storage]);
        let keeps_pattern = self.rewriter.source.ty(storage).as_tensor().is_some() && !frees_pattern;
        for &part in &parts[if keeps_pattern { parts.len() - 1 } else { 0 }..] {
            if matches!(self.builder().ty(part), Type::Buffer(_)) {
                self.builder().effect(FreeOp::new(part));
            }
        }
        Values::new()
    }

    /// Lowers `sparse.get`, `sparse.set`, `sparse.combine` and `sparse.prefetch`.
    pub(super) fn lower_value_access(&mut self, op: &OpData) -> Values {
        let types = self.rewriter.source.types(&op.results);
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

    pub(super) fn lower_scratch(&mut self, op: &OpData) -> Values {
        let (tensor, count) = (self.tensor_type(op.results[0]), self.rewriter.get(op.cast::<SparseScratchOp>().count));
        let sizes = [vec![count], self.level_sizes(tensor)].concat();
        smallvec![self.builder().value(AllocateOp::new(&sizes), buffer(tensor.element))]
    }

    /// Lowers a `sparse.product` to a `gpu.product` of the arrays of its tensors.
    pub(super) fn lower_product(&mut self, op: &'a OpData) -> Values {
        let source: SparseProductOp = op.cast();
        let factor = LeftFactor::of(self.tensor_type(source.left)).expect("the verifier has checked it");
        let block_width = if let LeftFactor::Blocks([_, width]) = factor { Some(width.into()) } else { None };
        let arrays = self.rewriter.all(&[source.left]);
        let [left_matrix, right_matrix, rows, depth, columns] = self.rewriter.get_each([
            source.left_matrix,
            source.right_matrix,
            source.rows,
            source.depth,
            source.columns,
        ]);
        let product = GpuProductOp {
            left: self.values_array(source.left),
            right: self.values_array(source.right),
            left_matrix,
            right_matrix,
            rows,
            depth,
            columns,
            block_indices: if block_width.is_some() { &arrays[..2] } else { &[] },
            tile: source.tile,
            gpu_threads: source.gpu_threads,
            is_left_transposed: source.is_left_transposed,
            is_right_transposed: source.is_right_transposed,
            is_result_transposed: source.is_result_transposed,
            is_two_of_four: factor == LeftFactor::TwoOfFour,
            block_width,
            epilogue: self.copy_region(op, 0),
        };
        self.builder().op(product, &[])
    }
}
