//! Executes `tile.compute`, which calls a body on a tile's buffers. [`run`] only reads the tile, so that the bodies of
//! many tiles can run in parallel. [`ComputeResult::apply`] then stores the result.

use sparsec_dialects::{Op, TensorType, TileComputeArguments, TileComputeOp};
use sparsec_runtime::{Buffer, BufferMut, Error, LevelArrays, Result, Tensor};

use super::Tile;
use crate::simulator::body::{BodyCall, BodyOutput, BodyRunner};
use crate::simulator::value::ViewRoot;

/// The new contents of the output buffer, with the body's cycles and the bytes that it allocated.
pub struct ComputeResult {
    contents: Tensor<'static>,
    cycles: u64,
    scratch: u64,
}

pub fn run(tile: &Tile, id: Op, bodies: &dyn BodyRunner) -> Result<ComputeResult> {
    sparsec_runtime::system::interrupt::check()?;
    let op: TileComputeOp = tile.layout.function[id].cast();
    let TileComputeArguments { indices, inputs: views, output } = op.split_arguments(tile.layout.function);
    let numbers = tile.numbers(indices);
    let (mut inputs, mut lookups) = (Vec::new(), 0);
    for view in views.iter().map(|&value| tile.view(value)) {
        let ViewRoot::Buffer(buffer) = view.root else {
            return Err(Error::data("only an exchange can reach another tile's buffer"));
        };
        let contents = tile.contents(buffer, view.bounds.as_ref())?;
        lookups += if tile.memory.holds_buckets(buffer) { contents.shape()[0] as u64 } else { 0 };
        let open = &tile.layout.buffers[buffer].ty.encoding;
        inputs.extend(contents.with_widths(&open.with_settled_widths())?.arrays().cloned());
    }
    let (output, callee) = (tile.buffer(output), &*op.callee);
    let (ty, map) = (&tile.layout.buffers[output].ty, op.output_shape.as_deref());
    let old = map.is_none().then(|| tile.memory.read(output)).transpose()?;
    let shape: Vec<usize> = match old {
        Some(old) => old.shape().into(),
        None => map.into_iter().flatten().map(|form| form.evaluate(&numbers).max(0) as usize).collect(),
    };
    tile.memory.check_writable(output, &shape)?;
    let zeroed = || BufferMut::zeroed(shape.iter().fold(ty.element.bytes(), |bytes, &size| bytes.saturating_mul(size)));
    let mut bytes = ty
        .encoding
        .is_dense()
        .then(|| old.map_or_else(zeroed, |old| BufferMut::copy_of(old.values().as_bytes())))
        .transpose()?;
    let call = BodyCall {
        callee,
        numbers: &numbers,
        inputs: &inputs,
        output: bytes.as_deref_mut(),
        room: Some(tile.memory.free_bytes()),
    };
    let in_body = |error: Error| error.at(format_args!("in `@{callee}`"));
    let BodyOutput { arrays, cycles, scratch } = bodies.run(call).map_err(in_body)?;
    let contents = match bytes {
        Some(bytes) => Tensor::dense(&shape, bytes.freeze_as(ty.element))?,
        None => assemble(ty, &shape, arrays).map_err(|error| in_body(error.at("the result")))?,
    };
    let lookup_cycles =
        lookups.saturating_mul(tile.layout.machine.exchange().map_or(0, |exchange| exchange.lookup_cycles));
    Ok(ComputeResult { contents, cycles: cycles.saturating_add(lookup_cycles.min(u32::MAX.into())), scratch })
}

impl ComputeResult {
    /// Writes the result to the output buffer of `op`, and charges the tile for the time and the memory.
    pub fn apply(self, tile: &mut Tile, op: Op) -> Result<()> {
        let function = tile.layout.function;
        let output = tile.buffer(function[op].cast::<TileComputeOp>().split_arguments(function).output);
        let bytes = self.contents.bytes();
        tile.memory.note_scratch(self.scratch);
        tile.work(op, self.cycles);
        tile.memory.write(output, self.contents, bytes as u64)
    }
}

/// Builds a sparse tensor from the `arrays` that a body yields. Each array may be longer than its contents, and is cut
/// to size.
fn assemble(ty: &TensorType, shape: &[usize], arrays: Vec<Buffer<'static>>) -> Result<Tensor<'static>> {
    let (mut arrays, mut count, mut levels) = (arrays.into_iter(), 1usize, Vec::new());
    let mut next = |length: usize| match arrays.next().expect("the callee returns each array of the output") {
        array if array.len() >= length => Ok(array.slice(0..length)),
        array => Err(Error::data(format!("an array of {} elements needs {length}", array.len()))),
    };
    for level in ty.encoding.levels() {
        let positions = level.has_positions().then(|| next(count.saturating_add(1))).transpose()?;
        count = positions
            .as_ref()
            .and_then(Buffer::last_index)
            .map_or(count.saturating_mul(level.size(shape)), |last| last as usize);
        levels.push(LevelArrays { positions, coordinates: level.has_coordinates().then(|| next(count)).transpose()? });
    }
    Tensor::from_parts(shape, &ty.encoding, levels, BufferMut::copy_of(next(count)?.as_bytes())?.freeze_as(ty.element))
}
