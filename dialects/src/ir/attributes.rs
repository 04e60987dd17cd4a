//! The attributes of a function, and the small types that attributes are made of.
//!
//! Attributes are stored typed, so a pass never meets a missing or malformed one. `text/attribute.rs` converts them to
//! and from text.

use std::ops::Deref;
use std::sync::Arc;

use super::table::{ReadAttribute, WriteAttribute};
use crate::{Number, NumberKind, Scalar, SizeRule, WARP_SIZE, WAVE_SIZE};

/// A constant as the IR holds it. Unlike a [`Number`], it tells `2` from `2.0`, and `0.0` from `-0.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Immediate {
    /// An integer or a `bool`. A `u64` is held as the `i64` with the same bits.
    Integer(i64),
    /// The bits of an `f64`, so that constants can be compared and hashed.
    Float(u64),
}

impl Immediate {
    /// `number`, as a constant of type `ty`.
    pub fn new(number: Number, ty: Scalar) -> Immediate {
        match number.as_integer() {
            Some(value) if ty.kind() < NumberKind::Float => Immediate::Integer(value as i64),
            _ => Immediate::Float(number.to_f64().to_bits()),
        }
    }

    pub fn as_integer(self) -> Option<i64> {
        if let Immediate::Integer(value) = self { Some(value) } else { None }
    }

    pub fn as_float(self) -> Option<f64> {
        if let Immediate::Float(bits) = self { Some(f64::from_bits(bits)) } else { None }
    }

    pub fn to_number(self) -> Number {
        match self {
            Immediate::Integer(value) => Number::integer(value.into()),
            Immediate::Float(bits) => Number::float(f64::from_bits(bits)),
        }
    }
}

/// One part of a complex number. As an integer, it is the part's position in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ComplexPart {
    Real = 0,
    Imaginary = 1,
}

impl ComplexPart {
    pub const BOTH: [ComplexPart; 2] = [ComplexPart::Real, ComplexPart::Imaginary];
}

/// Free text, which the text form puts in quotes. An attribute of type `Arc<str>` is a bare name instead.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QuotedText(pub Arc<str>);

impl From<&str> for QuotedText {
    fn from(text: &str) -> QuotedText {
        QuotedText(text.into())
    }
}

impl Deref for QuotedText {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// The name of a simulated machine, which the text form accepts with or without quotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineName(pub Arc<str>);

/// A figure for a named dimension or parameter, written `M(1024)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedCount {
    pub name: Arc<str>,
    pub count: i64,
}

/// Declares the struct, with each field's key in the text form. A field prints unless it has its type's default.
macro_rules! function_attributes {
    ($($(#[$doc:meta])* $key:literal $field:ident: $ty:ty,)*) => {
        /// What a function says about itself to later passes. A list of parameters holds their positions.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct FunctionAttributes { $($(#[$doc])* pub $field: $ty,)* }

        impl FunctionAttributes {
            pub(crate) const KEYS: &[&str] = &[$($key),*];

            /// The attributes from `reader`, or `None` if the reader has recorded an error.
            pub(crate) fn read<R>(reader: &mut R) -> Option<FunctionAttributes> where $(R: ReadAttribute<$ty>,)* {
                Some(FunctionAttributes {
                    $($field: ReadAttribute::<$ty>::read(reader, $key, Some(<$ty>::default()))?,)*
                })
            }

            /// Gives `writer` each attribute that differs from its default, in the order of the fields.
            pub(crate) fn write<W>(&self, writer: &mut W) where $(W: WriteAttribute<$ty>,)* {
                $(if self.$field != <$ty>::default() {
                    WriteAttribute::<$ty>::write(writer, $key, &self.$field);
                })*
            }
        }
    };
}

function_attributes! {
    /// Makes the function a tile program, for this simulated machine.
    "machine" machine: Option<MachineName>,
    /// Says that the function may run for long, so that it must poll for interrupts. No loop over a single index has
    /// more than this many iterations.
    "longest_loop" longest_loop: Option<i64>,
    /// How many of a `loop` function's last parameters are buffers for dense results.
    "destinations" destination_count: usize,
    /// Makes the function a GPU kernel, with this many threads in a block. Its first parameter is the thread's number.
    "block" gpu_block_size: Option<i64>,
    /// Named integers that the caller passes as it does the sizes of dimensions, although no tensor has them in its
    /// shape.
    "offsets" offsets: Vec<Arc<str>>,
    /// The parameters that are the same in every call.
    "static" static_params: Vec<usize>,
    /// The parameters that are the same in every iteration of the loop that calls the function.
    "invariant" invariant_params: Vec<usize>,
    /// The conditions on the sizes that each call must check.
    "size_rules" size_rules: Vec<SizeRule>,
    /// The parameters that the function updates. In a function on tensors, their new values are its last results.
    "inout" inout_params: Vec<usize>,
    /// Changes to the description of `machine`, each `key=value`.
    "set" machine_settings: Vec<QuotedText>,
    /// An upper bound on each named dimension, for the planner.
    "sizes" size_bounds: Vec<NamedCount>,
    /// An estimate of each sparse parameter's entries, for the planner.
    "entries" entry_estimates: Vec<NamedCount>,
    /// A bound on the entries in one row of a sparse parameter, for the planner. It is given only for long rows.
    "longest_rows" longest_rows: Vec<NamedCount>,
    /// The same for a column.
    "longest_columns" longest_columns: Vec<NamedCount>,
    /// The parameters in which a row is usually as long as the row before it.
    "regular" regular_params: Vec<usize>,
    /// The names of the optimisations that the planner must leave out.
    "disable" disabled_optimisations: Vec<QuotedText>,
    /// The loops that the planner must give to some statements, one line of a schedule for each.
    "schedule" outlines: Vec<QuotedText>,
    /// Asks the planner also to list other loops that tuning could time.
    "alternatives" lists_alternatives: bool,
    /// A seed for noise on the planner's estimates, so that tests meet the plans that would otherwise lose.
    "shuffle" shuffle_seed: Option<i64>,
    /// Says that sizes may be far above their estimates, so that an index array of open width needs 64 bits.
    "wide" needs_wide_indices: bool,
    /// The parameters that the plan assumes to hold no infinity or NaN. Each call checks this.
    "finite" finite_params: Vec<usize>,
    /// The parameters that a call copies, if that makes their rows start on cache lines.
    "aligned" aligned_params: Vec<usize>,
    /// Says that the function was planned for a GPU, so the loops that later passes add must ask for threads too.
    "gpu" is_for_gpu: bool,
    /// Says that the GPU's warps have [`WAVE_SIZE`](crate::WAVE_SIZE) threads, as AMD's do.
    "waves" has_waves: bool,
    /// Asks for a tile's dense products to run on a matrix unit with this side.
    "matrix_unit" matrix_unit_side: Option<i64>,
    /// Asks for a tile's partial sums to be rounded to this type. Only `f16` has an effect.
    "partials" partial_sum_type: Option<Scalar>,
}

impl FunctionAttributes {
    /// The parameters that stay the same for many calls: the `static` ones and the invariant ones.
    pub fn unchanging_params(&self) -> Vec<usize> {
        Vec::from_iter(std::collections::BTreeSet::from_iter(
            self.static_params.iter().chain(&self.invariant_params).copied(),
        ))
    }

    /// How many threads of a GPU run in lockstep, and so can shuffle values among themselves.
    pub fn warp_size(&self) -> i64 {
        if self.has_waves { WAVE_SIZE } else { WARP_SIZE }
    }
}
