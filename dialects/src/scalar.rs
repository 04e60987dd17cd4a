//! The types of single numbers, and the widths of stored positions and coordinates.

use std::fmt;

/// The families of numbers, in order of promotion: each can represent the values of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NumberKind {
    Bool,
    Integer,
    Float,
    Complex,
}

macro_rules! scalars {
    ($($(#[$doc:meta])* $scalar:ident $name:literal $kind:ident $bytes:literal;)*) => {
        /// The type of one number: a tensor's element, a stored index or a value in a register.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Scalar { $($(#[$doc])* $scalar,)* }

        impl Scalar {
            pub const ALL: &[Scalar] = &[$(Scalar::$scalar,)*];

            pub fn name(self) -> &'static str {
                match self { $(Scalar::$scalar => $name,)* }
            }

            pub fn kind(self) -> NumberKind {
                match self { $(Scalar::$scalar => NumberKind::$kind,)* }
            }

            pub fn bytes(self) -> usize {
                match self { $(Scalar::$scalar => $bytes,)* }
            }
        }
    };
}

scalars! {
    /// In memory, a byte that is 0 or 1.
    Bool "bool" Bool 1;
    /// A size, position or coordinate in a register: 64 bits, signed.
    Index "index" Integer 8;
    U8 "u8" Integer 1;
    U16 "u16" Integer 2;
    U32 "u32" Integer 4;
    U64 "u64" Integer 8;
    I8 "i8" Integer 1;
    I16 "i16" Integer 2;
    I32 "i32" Integer 4;
    I64 "i64" Integer 8;
    F16 "f16" Float 2;
    BF16 "bf16" Float 2;
    F32 "f32" Float 4;
    F64 "f64" Float 8;
    /// The real part, then the imaginary one.
    C64 "c64" Complex 8;
    C128 "c128" Complex 16;
}

impl Scalar {
    pub fn from_name(name: &str) -> Option<Scalar> {
        Self::ALL.iter().copied().find(|scalar| scalar.name() == name)
    }

    /// Whether this is a float that machines compute in: `f32` or `f64`.
    pub fn is_float(self) -> bool {
        matches!(self, Scalar::F32 | Scalar::F64)
    }

    pub fn is_half(self) -> bool {
        matches!(self, Scalar::F16 | Scalar::BF16)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Scalar::Index | Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64)
    }

    /// Whether a tensor may hold values of this type.
    pub fn is_element(self) -> bool {
        self != Scalar::Index
    }

    /// The type in which arithmetic on this type is done. Types of 8 and 16 bits are only for storage, and widen to 32.
    pub fn widened(self) -> Scalar {
        match (self.kind(), self.bytes()) {
            (NumberKind::Integer, ..4) => Scalar::I32,
            (NumberKind::Float, ..4) => Scalar::F32,
            _ => self,
        }
    }

    /// The type of each part of a complex number. For any other type, the type itself.
    pub fn part(self) -> Scalar {
        match self {
            Scalar::C64 => Scalar::F32,
            Scalar::C128 => Scalar::F64,
            real => real,
        }
    }

    /// The least and the greatest value of a `bool` or an integer.
    pub fn limits(self) -> [i128; 2] {
        let bits = if self == Scalar::Bool { 1 } else { 8 * self.bytes().min(8) };
        let least = if self.is_signed_integer() { -1 << (bits - 1) } else { 0 };
        [least, least + (1 << bits) - 1]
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
