//! The attributes that are one of a few words, such as the `lt` of a comparison. Each is an enum that knows its names.

use crate::Scalar;

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant,)*];

            pub fn from_name(name: &str) -> Option<$name> {
                match name { $($word => Some($name::$variant),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $word,)* }
            }
        }
    };
}

words! {
    /// What an `arith.compare` tests. If an operand is NaN, only `ne` is true.
    Predicate {
        Equal "eq",
        NotEqual "ne",
        Less "lt",
        LessOrEqual "le",
    }
}

impl Predicate {
    pub fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            Predicate::Equal => left == right,
            Predicate::NotEqual => left != right,
            Predicate::Less => left < right,
            Predicate::LessOrEqual => left <= right,
        }
    }
}

words! {
    /// How a `tensor.gather` turns an integer into a coordinate.
    GatherMode {
        /// A negative integer counts from the end. One that is out of range fails the call.
        Checked "checked",
        /// An integer out of range is moved to the nearer end.
        Clip "clip",
        /// The integer is taken modulo the size.
        Wrap "wrap",
        /// A negative integer counts from the end. One that is out of range becomes -1 or the size, where every entry
        /// is absent.
        Fill "fill",
    }
}

words! {
    /// A function that the runtime computes for a `loop.math`. A complex number is two operands, or two results.
    ///
    /// Object files refer to these functions by their positions in this list, so add any new function at the end.
    MathFunction {
        Pow "pow",
        Hypot "hypot",
        ComplexSqrt "complex_sqrt",
        ComplexExp "complex_exp",
        ComplexLog "complex_log",
        ComplexTanh "complex_tanh",
        ComplexPow "complex_pow",
        /// This function and all the following ones behave as MLIR's operations of the same names.
        Floor "floor",
        Ceil "ceil",
        Trunc "trunc",
        Round "round",
        RoundEven "roundeven",
        Sin "sin",
        Cos "cos",
        Tan "tan",
        Asin "asin",
        Acos "acos",
        Atan "atan",
        Sinh "sinh",
        Cosh "cosh",
        Asinh "asinh",
        Acosh "acosh",
        Atanh "atanh",
        Erf "erf",
        Erfc "erfc",
        Exp2 "exp2",
        Expm1 "expm1",
        Log2 "log2",
        Log10 "log10",
        Log1p "log1p",
        Cbrt "cbrt",
        Atan2 "atan2",
        CopySign "copysign",
        Remainder "remf",
        /// The functions from here to `Xor` work on `i64`s. A divisor of 0 gives 0, and a shift counts modulo 64.
        Quotient "divsi",
        FloorQuotient "floordivsi",
        CeilQuotient "ceildivsi",
        UnsignedQuotient "divui",
        SignedRemainder "remsi",
        UnsignedRemainder "remui",
        ShiftLeft "shli",
        ShiftRight "shrsi",
        UnsignedShiftRight "shrui",
        And "andi",
        Or "ori",
        Xor "xori",
    }
}

words! {
    /// The loop order in which a `tile.spgemm` multiplies two sparse matrices.
    Dataflow {
        /// Inner products: rows of the left factor stay in the unit, while every column of the right factor streams
        /// past.
        Inner "inner",
        /// Outer products: each column of the left factor multiplies a row of the right. The products are merged at the
        /// end.
        Outer "outer",
        /// Row by row: each row of the left factor selects rows of the right, which are scaled and merged straight
        /// away.
        Gustavson "gustavson",
    }
}

impl Dataflow {
    /// For the left factor and then the right, whether this dataflow reads it by columns rather than by rows.
    pub fn by_columns(self) -> [bool; 2] {
        [self == Dataflow::Outer, self == Dataflow::Inner]
    }
}

impl MathFunction {
    /// The type of the function's operands and results, and how many of each it has.
    fn signature(self) -> (Scalar, [usize; 2]) {
        use MathFunction::*;
        match self {
            Floor | Ceil | Trunc | Round | RoundEven | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh
            | Acosh | Atanh | Erf | Erfc | Exp2 | Expm1 | Log2 | Log10 | Log1p | Cbrt => (Scalar::F64, [1, 1]),
            Pow | Hypot | Atan2 | CopySign | Remainder => (Scalar::F64, [2, 1]),
            ComplexSqrt | ComplexExp | ComplexLog | ComplexTanh => (Scalar::F64, [2, 2]),
            ComplexPow => (Scalar::F64, [4, 2]),
            Quotient | FloorQuotient | CeilQuotient | UnsignedQuotient | SignedRemainder | UnsignedRemainder
            | ShiftLeft | ShiftRight | UnsignedShiftRight | And | Or | Xor => (Scalar::I64, [2, 1]),
        }
    }

    /// Whether an `arith.call` may name the function. The others arise only when other `arith` operations are expanded.
    pub fn is_callable(self) -> bool {
        use MathFunction::*;
        !matches!(self, Pow | Hypot | ComplexSqrt | ComplexExp | ComplexLog | ComplexTanh | ComplexPow)
    }

    /// Whether the function's expansion is accurate in `f32` arithmetic. The others are computed in `f64`.
    pub fn has_an_f32_form(self) -> bool {
        use MathFunction::*;
        matches!(self, Floor | Ceil | Trunc | Round | RoundEven | CopySign | Expm1 | Log1p | Erf)
    }

    pub fn scalar(self) -> Scalar {
        self.signature().0
    }

    /// The number of operands, and the number of results.
    pub fn arity(self) -> [usize; 2] {
        self.signature().1
    }
}
