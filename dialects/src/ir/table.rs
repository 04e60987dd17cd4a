//! The macro that turns the table in `ops.rs` into Rust types, so that each operation is declared only once.
//!
//! An entry has its parts in the order of the text form: (operands), [attributes] and {regions}.
//!
//! ```text
//! /// What the operation does.
//! Prefetch(PrefetchOp) "loop.prefetch" Writes (buffer: Value, index: Value) [
//!     /// What the attribute means.
//!     "offset" offset: i64 = 0, in -MAX_OFFSET..=MAX_OFFSET;
//! ] {}
//! ```
//!
//! That entry generates:
//!
//! - `Opcode::Prefetch`, which names the operation and knows its text name, dialect and [`Effect`].
//! - `OpKind::Prefetch { offset }`, which is how a function stores the opcode with its attributes.
//! - `PrefetchOp { buffer, index, offset }`, the *view*. Passes get one from [`OpData::cast`], [`OpData::dyn_cast`] or
//!   [`OpData::view`], and hand one to the builder to create the operation.
//! - `PrefetchOp::new(buffer, index)`, which takes every field that has no default.
//! - The code that parses and prints `[offset = 8]`, and that checks its range for the verifier.
//!
//! An operand is a `Value`, an `Option<Value>`, a `&'a [Value]` or another [`OperandGroup`]. A slice takes all the
//! operands that remain, unless its length follows in brackets. An attribute is its key in the text form, its field,
//! its type and optionally a default and a range. An attribute that has its default is not printed. Attribute types
//! must be cheap to clone, because a view holds copies. `[...] as Name` also generates a struct of the attributes
//! alone.

use std::ops::RangeInclusive;

use super::{OpData, OpKind, Regions, Value, Values};

/// What running an operation may do besides giving its results. It decides what `cse`, `licm` and `dce` may do to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// The results depend only on the operands, and it cannot fail. It may be merged, moved or removed.
    Pure,
    /// It may be removed if its results are unused, but not moved. An operation with regions is usually `Pinned`, and
    /// the operations inside decide whether it is needed.
    Pinned,
    /// It writes memory or may fail, so it must run even if its results are unused.
    Writes,
}

/// A view of an operation, with named operands, attributes and regions. Compare MLIR's op classes and interfaces.
pub trait OpClass<'a>: Sized {
    /// Views `op`. Returns `None` if it is another operation, or lacks an operand or a region, which the verifier
    /// rejects.
    fn from_op(op: &'a OpData) -> Option<Self>;

    /// The parts from which the builder creates the operation.
    fn into_parts(self) -> (OpKind, Values, Regions);
}

/// The type of a view's field that stands for some consecutive operands.
pub(super) trait OperandGroup<'a>: Sized {
    /// Removes the group from the front of `operands`. Returns `None` if there are too few.
    fn take(operands: &mut &'a [Value]) -> Option<Self>;

    fn append_to(&self, operands: &mut Values);
}

impl OperandGroup<'_> for Value {
    fn take(operands: &mut &[Value]) -> Option<Value> {
        operands.split_off_first().copied()
    }

    fn append_to(&self, operands: &mut Values) {
        operands.push(*self);
    }
}

impl OperandGroup<'_> for Option<Value> {
    fn take(operands: &mut &[Value]) -> Option<Option<Value>> {
        Some(Value::take(operands))
    }

    fn append_to(&self, operands: &mut Values) {
        operands.extend(*self);
    }
}

impl<'a> OperandGroup<'a> for &'a [Value] {
    fn take(operands: &mut &'a [Value]) -> Option<&'a [Value]> {
        Some(std::mem::take(operands))
    }

    fn append_to(&self, operands: &mut Values) {
        operands.extend_from_slice(self);
    }
}

/// Supplies attributes of type `T`. The parser implements this, so the IR needs to know nothing of the text form.
pub(crate) trait ReadAttribute<T> {
    /// The attribute `key`, or `default` if it is not given. `None` means that the reader has recorded an error.
    fn read(&mut self, key: &'static str, default: Option<T>) -> Option<T>;
}

/// Receives the attributes of type `T` that differ from their defaults. The printer implements this.
pub(crate) trait WriteAttribute<T> {
    fn write(&mut self, key: &'static str, value: &T);
}

/// The integer in an attribute, if there is one and it lies outside `range`.
pub(super) fn outside(value: impl Into<Option<i64>>, range: RangeInclusive<i64>) -> Option<i64> {
    value.into().filter(|value| !range.contains(value))
}

/// Generates `new` from a list of fields. Those with no default become its parameters, in order.
macro_rules! constructor {
    ([$($params:tt)*] [$($fields:tt)*] $field:ident: $ty:ty = $default:expr; $($more:tt)*) => {
        $crate::ir::table::constructor! { [$($params)*] [$($fields)* $field: $default,] $($more)* }
    };
    ([$($params:tt)*] [$($fields:tt)*] $field:ident: $ty:ty; $($more:tt)*) => {
        $crate::ir::table::constructor! { [$($params)* $field: $ty,] [$($fields)* $field,] $($more)* }
    };
    ([$($params:tt)*] [$($fields:tt)*]) => {
        /// The operation, with its default in every field that has one.
        #[allow(clippy::too_many_arguments, clippy::new_without_default)]
        pub fn new($($params)*) -> Self {
            Self { $($fields)* }
        }
    };
}

/// Generates the struct that `[...] as Name` asks for, and nothing for an entry without it.
macro_rules! attribute_struct {
    ([] $($unused:tt)*) => {};
    ([$name:ident] $opcode:ident $view:ident $($(#[$doc:meta])* $field:ident: $ty:ty = $default:expr;)*) => {
        #[doc = concat!("The attributes of a [`", stringify!($view), "`], apart from its operands and regions.")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: $ty,)* }

        impl Default for $name {
            fn default() -> $name {
                $name { $($field: $default,)* }
            }
        }

        impl $name {
            pub fn kind(self) -> OpKind {
                OpKind::$opcode { $($field: self.$field,)* }
            }
        }

        impl $view<'_> {
            pub fn attributes(&self) -> $name {
                $name { $($field: self.$field,)* }
            }
        }
    };
}

macro_rules! operations {
    ($($dialect:ident { $(
        $(#[$doc:meta])*
        $opcode:ident($view:ident $(<$lifetime:lifetime>)?) $name:literal $effect:ident
        ($($operand:ident: $operand_ty:ty $([$length:expr])? $(= $operand_default:expr)?),* $(,)?)
        [$(
            $(#[$field_doc:meta])*
            $key:literal $field:ident: $field_ty:ty $(= $default:expr)? $(, in $range:expr)?;
        )*] $(as $attributes:ident)?
        {$($region:ident),*}
    )* })*) => {
        /// Which operation an [`OpData`] is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Opcode { $($($(#[$doc])* $opcode,)*)* }

        /// An opcode with its attributes: all that is constant about an operation.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum OpKind { $($($opcode { $($field: $field_ty,)* },)*)* }

        /// The view of any operation, to `match` on.
        #[derive(Clone, Debug)]
        pub enum OpView<'a> { $($($opcode($view $(<$lifetime>)?),)*)* }

        impl Opcode {
            pub const ALL: &[Opcode] = &[$($(Opcode::$opcode,)*)*];

            /// The name in the text form.
            pub fn name(self) -> &'static str {
                match self { $($(Opcode::$opcode => $name,)*)* }
            }

            pub fn dialect(self) -> Dialect {
                match self { $($(Opcode::$opcode => Dialect::$dialect,)*)* }
            }

            /// The keys of the operation's attributes in the text form.
            pub(crate) fn keys(self) -> &'static [&'static str] {
                match self { $($(Opcode::$opcode => &[$($key),*],)*)* }
            }

            fn effect(self) -> Effect {
                match self { $($(Opcode::$opcode => Effect::$effect,)*)* }
            }
        }

        impl OpKind {
            pub fn opcode(&self) -> Opcode {
                match self { $($(OpKind::$opcode { .. } => Opcode::$opcode,)*)* }
            }

            /// `opcode` with the default of each attribute, or `None` if it has an attribute with no default.
            pub fn with_defaults(opcode: Opcode) -> Option<OpKind> {
                Some(match opcode { $($(
                    Opcode::$opcode => OpKind::$opcode { $($field: None$(.or(Some($default)))??,)* },
                )*)* })
            }

            /// `opcode` with its attributes from `reader`, or `None` if the reader has recorded an error.
            pub(crate) fn read<R>(opcode: Opcode, reader: &mut R) -> Option<OpKind>
            where $($($(R: ReadAttribute<$field_ty>,)*)*)*
            {
                Some(match opcode { $($(
                    Opcode::$opcode => OpKind::$opcode { $(
                        $field: ReadAttribute::<$field_ty>::read(reader, $key, None$(.or(Some($default)))?)?,
                    )* },
                )*)* })
            }

            /// Gives `writer` each attribute that differs from its default, in the order of the table.
            pub(crate) fn write<W>(&self, writer: &mut W)
            where $($($(W: WriteAttribute<$field_ty>,)*)*)*
            {
                match self { $($(
                    OpKind::$opcode { $($field,)* } => { $(
                        if Some($field) != None::<$field_ty>$(.or(Some($default)))?.as_ref() {
                            WriteAttribute::<$field_ty>::write(writer, $key, $field);
                        }
                    )* }
                )*)* }
            }

            /// The key, value and allowed range of the first attribute that is outside the range in the table.
            #[allow(unused_variables)]
            pub(crate) fn first_out_of_range(&self) -> Option<(&'static str, i64, RangeInclusive<i64>)> {
                match self { $($(
                    OpKind::$opcode { $($field,)* } => { $($(
                        if let Some(value) = outside(*$field, $range) {
                            return Some(($key, value, $range));
                        }
                    )?)* }
                )*)* }
                None
            }
        }

        impl<'a> OpView<'a> {
            /// Views `op`, which must have passed the verifier.
            #[inline]
            pub(super) fn of(op: &'a OpData) -> OpView<'a> {
                match op.opcode { $($(Opcode::$opcode => OpView::$opcode(op.cast()),)*)* }
            }
        }

        $($(
            $(#[$doc])*
            #[derive(Clone, Debug)]
            pub struct $view $(<$lifetime>)? {
                $(pub $operand: $operand_ty,)*
                $($(#[$field_doc])* pub $field: $field_ty,)*
                $(pub $region: Region,)*
            }

            impl $(<$lifetime>)? $view $(<$lifetime>)? {
                constructor! {
                    [] []
                    $($operand: $operand_ty $(= $operand_default)?;)*
                    $($field: $field_ty $(= $default)?;)*
                    $($region: Region;)*
                }

                /// The opcode and the attributes, without the operands and regions.
                pub fn kind(self) -> OpKind {
                    OpKind::$opcode { $($field: self.$field,)* }
                }
            }

            #[allow(unused_mut, unused_variables, clippy::clone_on_copy)]
            impl<'a> OpClass<'a> for $view $(<$lifetime>)? {
                #[inline]
                fn from_op(op: &'a OpData) -> Option<Self> {
                    let OpKind::$opcode { $($field,)* } = &op.kind else { return None };
                    let (mut operands, mut regions) = (&op.operands[..], op.regions.iter());
                    Some($view {
                        $($operand: OperandGroup::take(&mut operands$(.split_off(..$length)?)?)?,)*
                        $($field: $field.clone(),)*
                        $($region: *regions.next()?,)*
                    })
                }

                fn into_parts(self) -> (OpKind, Values, Regions) {
                    let (mut operands, regions) = (Values::new(), Regions::from_slice(&[$(self.$region),*]));
                    $(self.$operand.append_to(&mut operands);)*
                    (self.kind(), operands, regions)
                }
            }

            attribute_struct! {
                [$($attributes)?] $opcode $view $($(#[$field_doc])* $field: $field_ty $(= $default)?;)*
            }
        )*)*
    };
}

pub(super) use {attribute_struct, constructor, operations};
