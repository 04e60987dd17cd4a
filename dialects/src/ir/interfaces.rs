//! Views and queries that span several operations, like MLIR's interfaces. They let a pass treat, say, loads and stores
//! alike without knowing where each keeps its operands.

use super::ops::*;
use super::{ComplexPart, Function, OpClass, OpData, Regions, Value, Values};
use crate::{Dim, Reduction, Type};

/// A `loop.load`, `loop.load_word`, `loop.store`, `loop.prefetch` or `gpu.atomic`.
///
/// The fields are those of [`StoreOp`] and [`GpuAtomicOp`]. One that the operation lacks has its default value, and is
/// ignored when the operation is built.
#[derive(Clone, Copy, Debug)]
pub struct MemoryAccess {
    pub opcode: Opcode,
    /// The value that a store or an atomic writes.
    pub stored: Option<Value>,
    pub buffer: Value,
    pub index: Value,
    pub active_lanes: Option<Value>,
    pub offset: i64,
    pub part: Option<ComplexPart>,
    pub is_aligned: bool,
    pub is_streaming: bool,
    pub reduction: Reduction,
}

impl MemoryAccess {
    /// The same access, with each operand replaced by `replacement(operand)`.
    pub fn map_operands(self, replacement: impl Fn(Value) -> Value) -> MemoryAccess {
        MemoryAccess {
            stored: self.stored.map(&replacement),
            buffer: replacement(self.buffer),
            index: replacement(self.index),
            active_lanes: self.active_lanes.map(&replacement),
            ..self
        }
    }

    /// The opcode and the attributes, without the operands.
    pub fn kind(self) -> OpKind {
        let MemoryAccess { offset, part, is_aligned, is_streaming, reduction, .. } = self;
        match self.opcode {
            Opcode::Load => OpKind::Load { part, offset, is_aligned },
            Opcode::LoadWord => OpKind::LoadWord {},
            Opcode::Store => OpKind::Store { is_streaming, part, offset, is_aligned },
            Opcode::Prefetch => OpKind::Prefetch { offset },
            Opcode::GpuAtomic => OpKind::GpuAtomic { reduction, part },
            other => unreachable!("`{}` does not access memory", other.name()),
        }
    }
}

impl OpClass<'_> for MemoryAccess {
    #[inline]
    fn from_op(op: &OpData) -> Option<MemoryAccess> {
        let plain = |buffer, index| MemoryAccess {
            opcode: op.opcode,
            stored: None,
            buffer,
            index,
            active_lanes: None,
            offset: 0,
            part: None,
            is_aligned: false,
            is_streaming: false,
            reduction: Reduction::Sum,
        };
        Some(match op.opcode {
            Opcode::Load => {
                let LoadOp { buffer, index, active_lanes, part, offset, is_aligned } = op.dyn_cast()?;
                MemoryAccess { active_lanes, part, offset, is_aligned, ..plain(buffer, index) }
            }
            Opcode::LoadWord => {
                let LoadWordOp { buffer, index } = op.dyn_cast()?;
                plain(buffer, index)
            }
            Opcode::Store => {
                let StoreOp { value, buffer, index, active_lanes, is_streaming, part, offset, is_aligned } =
                    op.dyn_cast()?;
                let stored = Some(value);
                MemoryAccess { stored, active_lanes, is_streaming, part, offset, is_aligned, ..plain(buffer, index) }
            }
            Opcode::Prefetch => {
                let PrefetchOp { buffer, index, offset } = op.dyn_cast()?;
                MemoryAccess { offset, ..plain(buffer, index) }
            }
            Opcode::GpuAtomic => {
                let GpuAtomicOp { value, buffer, index, reduction, part } = op.dyn_cast()?;
                MemoryAccess { stored: Some(value), reduction, part, ..plain(buffer, index) }
            }
            _ => return None,
        })
    }

    fn into_parts(self) -> (OpKind, Values, Regions) {
        let operands = self.stored.into_iter().chain([self.buffer, self.index]).chain(self.active_lanes).collect();
        (self.kind(), operands, Regions::new())
    }
}

/// A `loop.allocate` or a `loop.grow`.
#[derive(Clone, Copy, Debug)]
pub struct BufferAllocation<'a> {
    /// The buffer that a `loop.grow` reallocates.
    pub replaced: Option<Value>,
    pub sizes: &'a [Value],
    pub extra: i64,
    pub is_zeroed: bool,
}

impl BufferAllocation<'_> {
    /// The opcode and the attributes, without the operands.
    pub fn kind(self) -> OpKind {
        let BufferAllocation { extra, is_zeroed, .. } = self;
        if self.replaced.is_some() { OpKind::Grow { extra, is_zeroed } } else { OpKind::Allocate { extra, is_zeroed } }
    }
}

impl<'a> OpClass<'a> for BufferAllocation<'a> {
    fn from_op(op: &'a OpData) -> Option<BufferAllocation<'a>> {
        if let Some(GrowOp { buffer, sizes, extra, is_zeroed }) = op.dyn_cast() {
            return Some(BufferAllocation { replaced: Some(buffer), sizes, extra, is_zeroed });
        }
        let AllocateOp { sizes, extra, is_zeroed } = op.dyn_cast()?;
        Some(BufferAllocation { replaced: None, sizes, extra, is_zeroed })
    }

    fn into_parts(self) -> (OpKind, Values, Regions) {
        (self.kind(), self.replaced.iter().chain(self.sizes).copied().collect(), Regions::new())
    }
}

/// The arguments of a `tile.compute`, told apart by their types.
pub struct TileComputeArguments<'a> {
    pub indices: &'a [Value],
    pub inputs: &'a [Value],
    pub output: Value,
}

impl<'a> TileComputeOp<'a> {
    pub fn split_arguments(&self, function: &Function) -> TileComputeArguments<'a> {
        let (&output, others) = self.arguments.split_last().expect("the verifier requires an output");
        let index_count = others.iter().take_while(|&&argument| *function.ty(argument) == Type::INDEX).count();
        let (indices, inputs) = others.split_at(index_count);
        TileComputeArguments { indices, inputs, output }
    }
}

impl OpData {
    /// The value that a [`MemoryAccess`] loads or stores, whose type says how many bytes move. A prefetch moves
    /// nothing, and gives its buffer.
    pub fn accessed_value(&self) -> Value {
        *self.results.first().unwrap_or(&self.operands[0])
    }
}

/// The attribute that is the size of a dimension, borrowed from `$kind` as `$kind` itself is.
macro_rules! dimension_size {
    ($kind:expr) => {
        match $kind {
            OpKind::TensorGather { size, .. }
            | OpKind::TensorCheck { size, .. }
            | OpKind::TensorSize { size }
            | OpKind::TensorWithin { size, .. }
            | OpKind::SparseSize { size }
            | OpKind::TileHost { size: Some(size), .. } => Some(size),
            _ => None,
        }
    };
}

impl OpKind {
    /// The size of the dimension that the operation refers to, if it refers to one.
    pub fn dimension_size(&self) -> Option<&Dim> {
        dimension_size!(self)
    }

    pub fn dimension_size_mut(&mut self) -> Option<&mut Dim> {
        dimension_size!(self)
    }

    /// The name of the function that the operation runs, if it runs one.
    pub fn callee(&self) -> Option<&str> {
        match self {
            OpKind::Launch { callee, .. }
            | OpKind::GpuLaunch { callee }
            | OpKind::GpuHost { callee }
            | OpKind::TileHost { callee, .. }
            | OpKind::TileCompute { callee, .. } => Some(callee),
            _ => None,
        }
    }

    /// The size of the aligned group of GPU threads that run the operation together, or `None` if each runs it alone.
    pub fn group_size(&self) -> Option<i64> {
        match *self {
            OpKind::GpuBarrier { group_size } | OpKind::GpuShuffle { group_size, .. } => Some(group_size),
            OpKind::GpuLoadMatrices { .. } | OpKind::GpuMma { .. } => Some(crate::WARP_SIZE),
            OpKind::GpuWaveMma { .. } => Some(crate::WAVE_SIZE),
            OpKind::GpuWarpgroupMma { .. } => Some(4 * crate::WARP_SIZE),
            _ => None,
        }
    }

    /// How many copies a `tile.allocate` or a `tile.flag` makes; 1 for any other operation.
    pub fn tile_copies(&self) -> i64 {
        match *self {
            OpKind::TileAllocate { copies } | OpKind::TileFlag { copies } => copies,
            _ => 1,
        }
    }

    /// Whether every attribute has its default value.
    pub fn has_default_attributes(&self) -> bool {
        OpKind::with_defaults(self.opcode()).as_ref() == Some(self)
    }
}
