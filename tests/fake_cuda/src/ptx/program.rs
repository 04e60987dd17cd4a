//! The decoded form of a kernel, which the parser produces and the simulator runs.

/// An index into a thread's register file. Constants, parameters and special registers have slots too, so that all
/// operands are read alike.
pub(crate) type RegisterSlot = usize;

/// The special registers, which take the first slots. The parameters follow them.
pub(crate) const SPECIAL_REGISTERS: [&str; 5] = ["%tid.x", "%laneid", "%ntid.x", "%ctaid.x", "%nctaid.x"];

/// Shared variables lie this many bytes apart, so that an overrun of one cannot land in the next.
pub(crate) const SHARED_SPAN: usize = 1 << 20;

pub(crate) struct DecodedKernel {
    pub name: String,
    pub parameters: Vec<IsaType>,
    /// The limit on a block's size that `.maxntid` sets.
    pub max_threads: u64,
    pub shared: Vec<SharedVariable>,
    /// What each slot holds when a thread starts. A value never has bits above its register's width.
    pub slots: Vec<u64>,
    pub code: Vec<DecodedInstruction>,
    /// For each label, the index in `code` of the instruction that it marks.
    pub labels: Vec<usize>,
}

pub(crate) struct SharedVariable {
    pub address: usize,
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IsaTypeKind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
    BrainFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IsaType {
    pub kind: IsaTypeKind,
    pub bits: u32,
}

impl IsaType {
    pub const PREDICATE: IsaType = IsaType { kind: IsaTypeKind::Predicate, bits: 1 };
    pub const B32: IsaType = IsaType { kind: IsaTypeKind::Bits, bits: 32 };
    pub const U32: IsaType = IsaType { kind: IsaTypeKind::Unsigned, bits: 32 };
    pub const U64: IsaType = IsaType { kind: IsaTypeKind::Unsigned, bits: 64 };

    pub fn named(name: &str) -> Option<IsaType> {
        let (kind, bits) = match name {
            "pred" => (IsaTypeKind::Predicate, "1"),
            "bf16" => (IsaTypeKind::BrainFloat, "16"),
            "b8" | "b16" | "b32" | "b64" => (IsaTypeKind::Bits, &name[1..]),
            "u8" | "u16" | "u32" | "u64" => (IsaTypeKind::Unsigned, &name[1..]),
            "s8" | "s16" | "s32" | "s64" => (IsaTypeKind::Signed, &name[1..]),
            "f16" | "f32" | "f64" => (IsaTypeKind::Float, &name[1..]),
            _ => return None,
        };
        Some(IsaType { kind, bits: bits.parse().ok()? })
    }

    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self.kind, IsaTypeKind::Float | IsaTypeKind::BrainFloat)
    }

    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The integer that the low bits of `value` stand for.
    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        let spare = 64 - self.bits;
        match self.kind {
            IsaTypeKind::Signed => ((value << spare) as i64 >> spare).into(),
            _ => (value & self.mask()).into(),
        }
    }
}

pub(crate) struct DecodedInstruction {
    /// The slot of a predicate, and the value that it must have for the instruction to run.
    pub guard: Option<(RegisterSlot, bool)>,
    pub action: DecodedAction,
    pub line: usize,
}

pub(crate) enum DecodedAction {
    Compute {
        operation: AluOperation,
        ty: IsaType,
        to: RegisterSlot,
        from: [RegisterSlot; 3],
    },
    Convert {
        conversion: CvtTypes,
        to: TypedRegister,
        from: RegisterSlot,
    },
    Pack {
        bits: u32,
        to: RegisterSlot,
        from: Vec<RegisterSlot>,
    },
    Unpack {
        part: IsaType,
        to: Vec<RegisterSlot>,
        from: RegisterSlot,
    },
    Load {
        address: AddressOperand,
        ty: IsaType,
        non_coherent: bool,
        to: Vec<TypedRegister>,
    },
    Store {
        address: AddressOperand,
        ty: IsaType,
        from: Vec<RegisterSlot>,
    },
    Atomic {
        address: AddressOperand,
        operation: AluOperation,
        ty: IsaType,
        old: Option<RegisterSlot>,
        from: [RegisterSlot; 2],
    },
    Branch {
        label: usize,
    },
    Return,
    Collective(Collective),
}

/// An instruction at which a thread waits for other threads.
pub(crate) enum Collective {
    BlockBarrier {
        number: u64,
    },
    WarpBarrier {
        members: RegisterSlot,
    },
    /// `shfl.sync.bfly`: each lane reads `from` in the lane whose index is its own XOR `flip`.
    Butterfly {
        to: RegisterSlot,
        from: RegisterSlot,
        flip: RegisterSlot,
        limits: RegisterSlot,
        members: RegisterSlot,
    },
}

/// A register that may be wider than the instruction's type.
#[derive(Clone, Copy)]
pub(crate) struct TypedRegister {
    pub slot: RegisterSlot,
    pub ty: IsaType,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StateSpace {
    Global,
    Shared,
}

#[derive(Clone, Copy)]
pub(crate) struct AddressOperand {
    pub space: StateSpace,
    pub base: TypedRegister,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AluOperation {
    Move,
    Select,
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    /// `mul.wide` and `mad.wide`.
    WideMultiplyAdd,
    Divide,
    Remainder,
    Negate,
    Absolute,
    SquareRoot,
    Min {
        keeps_nan: bool,
    },
    Max {
        keeps_nan: bool,
    },
    And,
    Or,
    Xor,
    Not,
    ShiftLeft,
    ShiftRight,
    ReverseBits,
    LeadingZeros,
    CountOnes,
    /// `setp`, as its results when the first operand is less, equal and greater, and when either operand is NaN.
    Compare([bool; 4]),
    CompareAndSwap,
    Exchange,
}

/// The types of a `cvt`. A float is rounded to nearest if it becomes a float, and towards zero if it becomes an
/// integer.
#[derive(Clone, Copy)]
pub(crate) struct CvtTypes {
    pub to: IsaType,
    pub from: IsaType,
    pub saturates: bool,
}
