//! A [`Key`] holds all the facts about a call that a plan may depend on. Code is compiled for a key, and is correct for
//! every call that has that key.
//!
//! Sizes and densities are rounded into *classes*, so that similar calls share their code. A class only guides the
//! planner's estimates: the real size is passed at run time, unless its class is `SizeClass::Exactly`. Calls fall into
//! three groups:
//!
//! - A *tiny* call has no size above 32. All tiny calls have the same classes.
//! - A *large* call has an operand with at least [`LARGE_FROM_VALUES`] values. Caches and density decide its plan, so
//!   its classes are fine: four sizes and two densities from each power of two to the next.
//! - In any other call, sizes and numbers of entries are rounded up to a power of two.

mod specialize;

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use sparsec_dialects::{Dim, Encoding, IndexWidth, Level, LevelKind, Part, TensorType};
use sparsec_runtime::Tensor;
use sparsec_runtime::analysis::repack::Packing;
use sparsec_runtime::tensor::degrees::Degrees;

use crate::KernelSignature;
use crate::tensor::estimates::DEFAULT_SIZE;

/// The largest size of a dimension in a tiny call. Tiny calls of any shape share their code.
const TINY_SIZE: u64 = 32;

/// The largest dense width (see [`dense_widths`]) that is compiled into CPU code as a constant. Register tiles can then
/// fit the width exactly. A row of this many `f32`s fills half of the largest set of registers.
pub const MAX_EXACT_WIDTH: u64 = 256;
/// The `f32`s in the widest vector, which is a cache line.
const WIDEST_LANES: u64 = 16;
/// A call is large if an operand stores at least this many values. Only a large call has its dense widths compiled in,
/// because each new width costs a compilation.
pub const LARGE_FROM_VALUES: u64 = 1 << 15;

/// The facts about one argument that go into a key.
#[derive(Clone, Copy, Debug)]
pub struct OperandSummary {
    /// The number of stored entries.
    pub entries: u64,
    /// The product of the sizes of all dimensions.
    pub points: f64,
    pub position_width: Option<IndexWidth>,
    pub coordinate_width: Option<IndexWidth>,
    /// The format that a `static` operand has been repacked into, or `None` if it is read as given.
    pub packing: Option<Packing>,
}

impl OperandSummary {
    pub fn of(tensor: &Tensor) -> OperandSummary {
        OperandSummary::new(tensor.shape(), tensor.occupied() as u64, tensor.encoding())
    }

    pub(crate) fn new(shape: &[usize], entries: u64, encoding: &Encoding) -> OperandSummary {
        let (position_width, coordinate_width) = (encoding.position_width, encoding.coordinate_width);
        OperandSummary {
            entries,
            points: shape.iter().map(|&size| size as f64).product(),
            position_width,
            coordinate_width,
            packing: None,
        }
    }

    /// The summary that a tensor of this type, shape and density would have, for planning without data. A dense or N:M
    /// format fixes its density, and ignores `density`.
    pub fn with_density(ty: &TensorType, shape: &[usize], density: f64) -> OperandSummary {
        let dense = OperandSummary::new(shape, 0, &Encoding::dense(0));
        let points = dense.points;
        if ty.encoding.is_dense() {
            return OperandSummary { entries: points as u64, ..dense };
        }
        let density = match ty.encoding.levels().last() {
            Some(&Level { kind: LevelKind::Structured(stored), part: Part::Remainder(group), .. }) => {
                f64::from(stored) / f64::from(group)
            }
            _ => density,
        };
        let sparse_sizes = ty.encoding.levels().iter().filter(|level| !level.is_full()).map(|level| level.size(shape));
        let (entries, largest) = ((points * density) as u64, sparse_sizes.max().unwrap_or(0).saturating_sub(1) as u64);
        let has_positions = ty.encoding.levels().iter().any(|level| level.has_positions());
        OperandSummary {
            entries,
            position_width: ty.encoding.position_width.or(has_positions.then(|| IndexWidth::default_for(entries))),
            coordinate_width: ty.encoding.coordinate_width.or(Some(ty.encoding.default_coordinate_width(largest))),
            ..dense
        }
    }
}

/// Takes the place of an argument whose data is not available, when deciding which sums are long. Its entries are
/// assumed to be spread evenly along every dimension.
pub(crate) struct EvenlySpread {
    pub entries: u64,
    pub shape: SmallVec<[usize; 4]>,
}

impl Degrees for EvenlySpread {
    fn value_count(&self) -> u64 {
        self.entries
    }

    fn degree(&self, axis: usize) -> u64 {
        self.entries.div_ceil(self.shape[axis].max(1) as u64)
    }

    fn repeats(&self) -> u64 {
        1
    }
}

/// What a key records of a dimension's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SizeClass {
    /// The size is compiled in as a constant.
    Exactly(u64),
    /// The size is passed at run time, and the planner assumes this value.
    AtMost(u64),
}

/// What a key records of the number of entries in an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum EntryClass {
    Dense,
    AtMost(u64),
    /// The rounded fraction of points that are stored. It is held as the bits of an `f64`, so that it can be hashed.
    Density(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OperandClass {
    pub count: EntryClass,
    pub position_width: Option<IndexWidth>,
    pub coordinate_width: Option<IndexWidth>,
    pub packing: Option<Packing>,
}

/// Whether a plan may *regroup* products, which is to multiply them in another order than written. That can be much
/// cheaper, but can overflow or underflow where the written order would not. A call tries the variants in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ProductOrder {
    /// Products may be regrouped, and the code fails if a regrouped step overflows or underflows.
    Cheapest,
    /// Nothing is regrouped. This is the fallback when `Cheapest` fails.
    Written,
    /// Products may be regrouped, with no checks. This is the fallback when `Written` runs out of memory.
    Unchecked,
}

/// The sums that may have so many terms that they need slower, more accurate code. Each is an index into the list from
/// [`long_sums::bounds`](crate::tensor::long_sums::bounds).
pub(crate) type LongSums = SmallVec<[u32; 4]>;

/// What a key records of the degrees of the arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DegreeClasses {
    pub long_sums: LongSums,
    /// The parameters that have a long row, each with a bound on the length of its rows. A row is long if it could hold
    /// up a GPU, or make a product of matrices far larger than their densities suggest.
    pub longest_rows: SmallVec<[(usize, u64); 1]>,
    /// The same for columns.
    pub longest_columns: SmallVec<[(usize, u64); 1]>,
}

/// A row with at most this many entries never holds up a GPU, so its length is left out of the key.
pub(crate) const SHORT_ROW: u64 = 256;

/// When the work that depends only on `static` operands is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StaticWork {
    /// In every call, as if no parameter were `static`.
    InEachCall,
    /// Once, in the setup function of a prepared kernel.
    InSetup,
}

impl StaticWork {
    /// The choice for a call that has the operands of a `prepared` kernel, or `None` if it is a plain call.
    pub fn of<T>(prepared: Option<&T>) -> StaticWork {
        if prepared.is_some() { StaticWork::InSetup } else { StaticWork::InEachCall }
    }
}

/// The facts about a call that its code is compiled for, and cached under.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub(crate) sizes: SmallVec<[SizeClass; 8]>,
    pub(crate) operands: SmallVec<[OperandClass; 12]>,
    pub(crate) static_work: StaticWork,
    /// Whether an operand may hold an infinity or NaN. The plan then must not put zeros in place of absent entries, by
    /// padding or by leaving out a mask, because zero times such a value is NaN.
    pub(crate) has_infinities: bool,
    pub(crate) order: ProductOrder,
    pub(crate) degrees: DegreeClasses,
}

impl Key {
    /// The key of a call. `is_width` says of each dimension whether it is a dense width. In a large call, a width up to
    /// `widest` is compiled in. The call is large if an operand stores at least `large_from_values` values.
    pub(crate) fn new(
        sizes: &[u64],
        is_width: &[bool],
        widest: u64,
        large_from_values: u64,
        operands: &[OperandSummary],
        static_work: StaticWork,
    ) -> Key {
        let is_large = operands.iter().any(|operand| operand.entries >= large_from_values);
        let is_tiny = !is_large && sizes.iter().all(|&size| size <= TINY_SIZE);
        let class =
            |&OperandSummary { entries, points, position_width, coordinate_width, packing }: &OperandSummary| {
                let count = match coordinate_width {
                    None => EntryClass::Dense,
                    Some(_) if is_tiny => EntryClass::AtMost(4 * TINY_SIZE),
                    // Round the density to 1 or 1.5 times a power of two, by keeping one bit of its mantissa.
                    Some(_) if is_large => {
                        EntryClass::Density(((entries as f64 / points.max(1.0)).to_bits() + (1 << 50)) >> 51 << 51)
                    }
                    Some(_) => EntryClass::AtMost(entries.next_power_of_two()),
                };
                OperandClass { count, position_width, coordinate_width, packing }
            };
        let size = |(&size, &is_width): (&u64, &bool)| match size {
            // A size of 0 is always compiled in. Its loops need no plan, and plans for other sizes could disagree on
            // which entries the result then stores.
            0 => SizeClass::Exactly(0),
            _ if is_tiny => SizeClass::AtMost(TINY_SIZE),
            _ if is_width && is_large && size <= widest => SizeClass::Exactly(size),
            _ if is_large => {
                // The bound is a whole number of vectors only if the width is, since otherwise rows start within cache
                // lines.
                let bound = size.next_multiple_of((size.next_power_of_two() / 8).max(1));
                SizeClass::AtMost(bound - u64::from(is_width && bound > size && !size.is_multiple_of(WIDEST_LANES)))
            }
            _ => SizeClass::AtMost(size.next_power_of_two()),
        };
        Key {
            sizes: sizes.iter().zip(is_width).map(size).collect(),
            operands: operands.iter().map(class).collect(),
            static_work,
            has_infinities: false,
            order: ProductOrder::Cheapest,
            degrees: DegreeClasses::default(),
        }
    }

    /// A key in which all of the `sizes` are compiled in.
    pub fn exact(sizes: &[u64], operands: &[OperandSummary]) -> Key {
        Key {
            sizes: sizes.iter().copied().map(SizeClass::Exactly).collect(),
            ..Key::new(sizes, &[], 0, LARGE_FROM_VALUES, operands, StaticWork::InSetup)
        }
    }

    /// A key that leaves the types in `signature` as they are declared, except that it compiles in the
    /// `explicit_sizes`. Each of those is the index of a dimension and its size.
    pub fn declared(signature: &KernelSignature, explicit_sizes: &[(usize, u64)]) -> Key {
        let mut sizes = smallvec![SizeClass::AtMost(DEFAULT_SIZE); signature.dimensions.len()];
        explicit_sizes.iter().for_each(|&(dimension, size)| sizes[dimension] = SizeClass::Exactly(size));
        let operands =
            Vec::from_iter(signature.params.iter().map(|param| OperandSummary::new(&[], 0, &param.ty.encoding)));
        Key { sizes, ..Key::exact(&[], &operands) }
    }

    /// The index and the size of each dimension that is compiled in.
    pub(crate) fn exact_sizes(&self) -> impl Iterator<Item = (usize, u64)> {
        let exact = |(dimension, size): (usize, &SizeClass)| {
            if let SizeClass::Exactly(size) = size { Some((dimension, *size)) } else { None }
        };
        self.sizes.iter().enumerate().filter_map(exact)
    }

    /// Whether a user's or a tuned schedule applies. A fallback for unusual values or an empty tensor has other
    /// statements than those that the schedule was written for.
    pub(crate) fn takes_a_schedule(&self) -> bool {
        !self.has_infinities && self.order == ProductOrder::Cheapest && !self.sizes.contains(&SizeClass::Exactly(0))
    }

    /// This key with no size compiled in, and with no need for finite values. Its code is correct for any sizes.
    pub(crate) fn for_any_sizes(self) -> Key {
        let estimate =
            |&(SizeClass::Exactly(size) | SizeClass::AtMost(size)): &SizeClass| SizeClass::AtMost(size.max(TINY_SIZE));
        Key { sizes: self.sizes.iter().map(estimate).collect(), has_infinities: true, ..self }
    }
}

/// Says of each dimension in `signature` whether it is a *dense width*, such as `N` in `a: [M, K] csr` times `x: [K,
/// N]`. No sparse tensor has such a dimension, and it is the last level of a dense tensor of rank 2 or more.
pub fn dense_widths(signature: &KernelSignature) -> Vec<bool> {
    let types = || signature.params.iter().chain(&signature.results).map(|parameter| &parameter.ty);
    let is_width = |name: &Arc<str>| {
        let has_dimension = |ty: &TensorType| ty.shape.iter().any(|size| size.names().contains(&name));
        types().all(|ty| ty.encoding.is_dense() || !has_dimension(ty))
            && types().any(|ty| ty.rank() > 1 && ty.level_size(ty.encoding.depth() - 1) == Dim::Named(name.clone()))
    };
    signature.dimensions.iter().map(is_width).collect()
}
