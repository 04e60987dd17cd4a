//! The element types, and the language's rule for combining two of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ElementKind {
    Bool,
    Integer,
    Float,
    Complex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Element {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    Bf16,
    F16,
    F32,
    F64,
    C64,
    C128,
}

use Element::*;

impl Element {
    pub const ALL: [Element; 15] = [Bool, U8, I8, U16, I16, U32, I32, U64, I64, Bf16, F16, F32, F64, C64, C128];
    pub const INTEGERS: [Element; 8] = [U8, I8, U16, I16, U32, I32, U64, I64];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn kind(self) -> ElementKind {
        match self {
            Bool => ElementKind::Bool,
            Bf16 | F16 | F32 | F64 => ElementKind::Float,
            C64 | C128 => ElementKind::Complex,
            _ => ElementKind::Integer,
        }
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Bool | U8 | U16 | U32 | U64)
    }

    /// The number of bits in an integer, or in a float's significand.
    pub fn precision(self) -> i32 {
        match self {
            Bool => 1,
            U8 | I8 | Bf16 => 8,
            F16 => 11,
            U16 | I16 => 16,
            F32 | C64 => 24,
            U32 | I32 => 32,
            F64 | C128 => 53,
            U64 | I64 => 64,
        }
    }

    /// The least and the greatest value of an integer type.
    pub fn limits(self) -> (i128, i128) {
        let count = 1 << self.precision();
        if self.is_unsigned() { (0, count - 1) } else { (-count / 2, count / 2 - 1) }
    }

    /// The type that a statement with operands of both types computes in.
    pub fn join(self, other: Element) -> Element {
        let widened = |element| match element {
            U8 | I8 | U16 | I16 => I32,
            Bf16 | F16 => F32,
            wide => wide,
        };
        let (left, right) = (widened(self), widened(other));
        match (left.min(right), left.max(right)) {
            (U32, I32) | (I32, U64) => I64,
            (_, wider) => wider,
        }
    }
}
