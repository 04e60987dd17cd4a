//! What a plan may depend on. Code is made for a [`Key`], and is right for every call that has that key.

mod specialize;

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use sparsec_dialects::{Dim, Encoding, IndexWidth, Level, LevelKind, Part, TensorType};
use sparsec_runtime::Tensor;
use sparsec_runtime::analysis::repack::Packing;
use sparsec_runtime::tensor::degrees::Degrees;

use crate::Signature;
use crate::planner::DEFAULT_SIZE;

/// Calls in which no size is larger all count as one class, so that small inputs of any shape share their code.
const TINY_SIZE: u64 = 32;

/// A dense width up to this is compiled in, which makes its loops exact register tiles...
pub const MAX_EXACT_WIDTH: u64 = 128;
/// ...but only in a large call, which has an operand with this many values, since each new width costs a compilation.
pub const LARGE_FROM_VALUES: u64 = 1 << 15;

/// What planning needs to know of an argument.
#[derive(Clone, Copy, Debug)]
pub struct OperandSummary {
    pub entries: u64,
    pub points: f64,
    pub position_width: Option<IndexWidth>,
    pub coordinate_width: Option<IndexWidth>,
    /// How inspection has repacked it.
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

    /// What a tensor of this type and shape would be with this density.
    pub fn imagined(ty: &TensorType, shape: &[usize], density: f64) -> OperandSummary {
        let dense = OperandSummary::new(shape, 0, &Encoding::dense(0));
        let points = dense.points;
        if ty.encoding.is_dense() {
            return OperandSummary { entries: points as u64, ..dense };
        }
        let density = match ty.encoding.levels().last() {
            Some(&Level { kind: LevelKind::Structured(kept), part: Part::Remainder(group), .. }) => {
                f64::from(kept) / f64::from(group)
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

/// An argument that is only imagined, with its entries spread evenly.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SizeClass {
    Exactly(u64),
    AtMost(u64),
}

/// How many entries an operand has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum EntryClass {
    Dense,
    AtMost(u64),
    /// The bits of an `f64`.
    Density(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OperandClass {
    pub count: EntryClass,
    pub position_width: Option<IndexWidth>,
    pub coordinate_width: Option<IndexWidth>,
    pub packing: Option<Packing>,
}

/// The order in which products are multiplied. A call takes each in turn until one serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ProductOrder {
    /// It fails if a regrouped step overflows or underflows.
    Cheapest,
    Written,
    /// The cheapest again, come what may, where there is no memory for the written one.
    Unchecked,
}

pub(crate) type LongSums = SmallVec<[u32; 4]>;

/// The classes of a call's sizes and densities, and its index widths. They are powers of two in a small call. In a large
/// one, where caches and density decide the plan, sizes go in four steps from one power to the next and densities in two.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub(crate) sizes: SmallVec<[SizeClass; 8]>,
    pub(crate) operands: SmallVec<[OperandClass; 6]>,
    /// Whether work on `static` operands is done ahead of the calls.
    pub(crate) is_prepared: bool,
    /// Whether a dense operand has been found to hold an infinity or NaN.
    pub(crate) has_infinities: bool,
    pub(crate) order: ProductOrder,
    /// The numbers of the sums that may be long.
    pub(crate) long_sums: LongSums,
}

impl Key {
    /// `is_width` says of each dimension whether its size may be compiled in, up to the `widest`. The call is large if
    /// an operand stores at least `large_from_values` values.
    pub fn new(
        sizes: &[u64],
        is_width: &[bool],
        widest: u64,
        large_from_values: u64,
        operands: &[OperandSummary],
        is_prepared: bool,
    ) -> Key {
        let is_large = operands.iter().any(|operand| operand.entries >= large_from_values);
        let is_tiny = !is_large && sizes.iter().all(|&size| size <= TINY_SIZE);
        let class =
            |&OperandSummary { entries, points, position_width, coordinate_width, packing }: &OperandSummary| {
                let count = match coordinate_width {
                    None => EntryClass::Dense,
                    Some(_) if is_tiny => EntryClass::AtMost(4 * TINY_SIZE),
                    // To the nearest number with one bit after the point.
                    Some(_) if is_large => {
                        EntryClass::Density(((entries as f64 / points.max(1.0)).to_bits() + (1 << 50)) >> 51 << 51)
                    }
                    Some(_) => EntryClass::AtMost(entries.next_power_of_two()),
                };
                OperandClass { count, position_width, coordinate_width, packing }
            };
        let size = |(&size, &is_width): (&u64, &bool)| match size {
            // An empty range needs no plan, and would make some plans differ in what they store.
            0 => SizeClass::Exactly(0),
            _ if is_tiny => SizeClass::AtMost(TINY_SIZE),
            _ if is_width && is_large && size <= widest => SizeClass::Exactly(size),
            _ if is_large => SizeClass::AtMost(size.next_multiple_of((size.next_power_of_two() / 8).max(1))),
            _ => SizeClass::AtMost(size.next_power_of_two()),
        };
        Key {
            sizes: sizes.iter().zip(is_width).map(size).collect(),
            operands: operands.iter().map(class).collect(),
            is_prepared,
            has_infinities: false,
            order: ProductOrder::Cheapest,
            long_sums: SmallVec::new(),
        }
    }

    /// A key for just these `sizes`.
    pub fn exact(sizes: &[u64], operands: &[OperandSummary]) -> Key {
        Key {
            sizes: sizes.iter().copied().map(SizeClass::Exactly).collect(),
            ..Key::new(sizes, &[], 0, LARGE_FROM_VALUES, operands, true)
        }
    }

    /// A key that leaves `signature` as it is declared, but for the sizes that are `set`, by the number of the dimension.
    pub fn declared(signature: &Signature, set: &[(usize, u64)]) -> Key {
        let mut sizes = smallvec![SizeClass::AtMost(DEFAULT_SIZE); signature.dimensions.len()];
        set.iter().for_each(|&(number, size)| sizes[number] = SizeClass::Exactly(size));
        let operands =
            Vec::from_iter(signature.params.iter().map(|param| OperandSummary::new(&[], 0, &param.ty.encoding)));
        Key { sizes, ..Key::exact(&[], &operands) }
    }

    /// The sizes that are compiled in, by the number of the dimension.
    pub(crate) fn exact_sizes(&self) -> impl Iterator<Item = (usize, u64)> {
        let exact = |(number, size): (usize, &SizeClass)| {
            if let SizeClass::Exactly(size) = size { Some((number, *size)) } else { None }
        };
        self.sizes.iter().enumerate().filter_map(exact)
    }

    /// The nearest key whose code is right for any sizes, and for values that are not finite.
    pub(crate) fn for_any_sizes(self) -> Key {
        let estimate =
            |&(SizeClass::Exactly(size) | SizeClass::AtMost(size)): &SizeClass| SizeClass::AtMost(size.max(TINY_SIZE));
        Key { sizes: self.sizes.iter().map(estimate).collect(), has_infinities: true, ..self }
    }
}

/// Which dimensions are widths: those that only dense tensors have, and that one of rank 2 or more stores last.
pub fn widths(signature: &Signature) -> Vec<bool> {
    let types = || signature.params.iter().chain(&signature.results).map(|parameter| &parameter.ty);
    let is_width = |name: &Arc<str>| {
        let has_it = |ty: &TensorType| ty.shape.iter().any(|size| size.names().contains(&name));
        types().all(|ty| ty.encoding.is_dense() || !has_it(ty))
            && types().any(|ty| ty.rank() > 1 && ty.level_size(ty.encoding.depth() - 1) == Dim::Named(name.clone()))
    };
    signature.dimensions.iter().map(is_width).collect()
}
