//! The types of single values.

use std::fmt;

/// The type of one number: a tensor's element, a stored index or a value in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scalar {
    Bool,
    /// A size, position or coordinate in a register: 64 bits, signed.
    Index,
    U8,
    U16,
    U32,
    U64,
    I32,
    I64,
    F32,
    F64,
}

impl Scalar {
    const ALL: [Scalar; 10] = {
        use Scalar::*;
        [Bool, Index, U8, U16, U32, U64, I32, I64, F32, F64]
    };

    pub fn from_name(name: &str) -> Option<Scalar> {
        Self::ALL.into_iter().find(|scalar| scalar.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Scalar::Bool => "bool",
            Scalar::Index => "index",
            Scalar::U8 => "u8",
            Scalar::U16 => "u16",
            Scalar::U32 => "u32",
            Scalar::U64 => "u64",
            Scalar::I32 => "i32",
            Scalar::I64 => "i64",
            Scalar::F32 => "f32",
            Scalar::F64 => "f64",
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Scalar::Bool | Scalar::U8 => 1,
            Scalar::U16 => 2,
            Scalar::U32 | Scalar::I32 | Scalar::F32 => 4,
            Scalar::Index | Scalar::U64 | Scalar::I64 | Scalar::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Scalar::F32 | Scalar::F64)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Scalar::Index | Scalar::I32 | Scalar::I64)
    }

    /// Whether a tensor may hold values of this type.
    pub fn is_element(self) -> bool {
        matches!(self, Scalar::I32 | Scalar::I64 | Scalar::F32 | Scalar::F64)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How many bits a stored position or coordinate takes. Stored indices are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum IndexWidth {
    U8,
    U16,
    U32,
    U64,
}

impl IndexWidth {
    pub fn from_bits(bits: u64) -> Option<IndexWidth> {
        [Self::U8, Self::U16, Self::U32, Self::U64].into_iter().find(|width| u64::from(width.bits()) == bits)
    }

    /// The width used where a format fixes none: 32 bits if they hold `largest`, else 64.
    pub fn default_for(largest: u64) -> IndexWidth {
        if largest <= Self::U32.largest() { Self::U32 } else { Self::U64 }
    }

    pub fn scalar(self) -> Scalar {
        match self {
            IndexWidth::U8 => Scalar::U8,
            IndexWidth::U16 => Scalar::U16,
            IndexWidth::U32 => Scalar::U32,
            IndexWidth::U64 => Scalar::U64,
        }
    }

    pub fn bits(self) -> u32 {
        8 * self.scalar().bytes() as u32
    }

    pub fn largest(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }
}
