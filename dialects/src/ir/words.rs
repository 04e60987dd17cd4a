//! Attributes that are one of a few words.

use crate::{Attribute, Attributes};

macro_rules! words {
    ($(#[$doc:meta])* $name:ident in $key:literal $(or $default:ident)? { $($(#[$own:meta])* $variant:ident $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$own])* $variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant,)*];
            const DEFAULT: Option<$name> = [$(Some($name::$default),)? None][0];

            pub fn from_name(name: &str) -> Option<$name> {
                match name { $($word => Some($name::$variant),)* _ => None }
            }

            /// `None` where the attribute is malformed, or is missing and has no default.
            pub fn of(attributes: &Attributes) -> Option<$name> {
                attributes.get($key).map_or(Self::DEFAULT, |word| Self::from_name(word.as_word()?))
            }

            pub fn to_attributes(self) -> Attributes {
                let word = Attribute::word(match self { $($name::$variant => $word,)* });
                if Some(self) == Self::DEFAULT { Attributes::NONE } else { Attributes::of($key, word) }
            }
        }
    };
}

words! {
    /// What an `arith.compare` tests. Only `ne` holds of NaN.
    Predicate in "predicate" {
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
    /// How a `tensor.gather` makes a coordinate of an integer.
    GatherMode in "mode" or Checked {
        /// A negative one counts from the end, and none is out of range.
        Checked "checked",
        Clip "clip",
        Wrap "wrap",
        /// As `Checked`, but one out of range becomes -1 or the size.
        Fill "fill",
    }
}

words! {
    /// What a `loop.math` has the runtime work out. A complex number is two operands, or two results.
    MathFunction in "function" {
        Pow "pow",
        Hypot "hypot",
        ComplexSqrt "complex_sqrt",
        ComplexExp "complex_exp",
        ComplexLog "complex_log",
        ComplexTanh "complex_tanh",
        ComplexPow "complex_pow",
    }
}

impl MathFunction {
    /// How many operands and results it has.
    pub fn arity(self) -> [usize; 2] {
        match self {
            MathFunction::Pow | MathFunction::Hypot => [2, 1],
            MathFunction::ComplexPow => [4, 2],
            _ => [2, 2],
        }
    }
}
