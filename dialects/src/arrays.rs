//! The arrays that store a tensor, in the order in which a `loop` function takes them. For CSR they are the positions,
//! the coordinates and the values. The compiler and the runtime both follow this order, so it is their calling
//! convention.

use crate::{IndexWidth, Scalar, TensorType, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayKind {
    /// The positions of the level at this depth.
    Positions(usize),
    /// The coordinates of the level at this depth.
    Coordinates(usize),
    Values,
}

#[derive(Clone, Copy, Debug)]
pub struct StorageArray {
    pub kind: ArrayKind,
    pub element: Scalar,
}

impl StorageArray {
    pub fn buffer(&self) -> Type {
        buffer(self.element)
    }
}

/// The type of an array of `element`s. A `bool` is kept in a byte.
pub fn buffer(element: Scalar) -> Type {
    Type::Buffer(if element == Scalar::Bool { Scalar::U8 } else { element })
}

impl ArrayKind {
    /// What to add to a tensor's name to name this array.
    pub fn suffix(self) -> String {
        match self {
            ArrayKind::Positions(level) => format!("_pos{level}"),
            ArrayKind::Coordinates(level) => format!("_crd{level}"),
            ArrayKind::Values => String::new(),
        }
    }
}

/// The arrays of a tensor, in order. Indices whose width the format leaves open get 64 bits.
pub fn arrays(tensor: &TensorType) -> impl Iterator<Item = StorageArray> {
    let encoding = &tensor.encoding;
    let array =
        |kind, width: Option<IndexWidth>| StorageArray { kind, element: width.unwrap_or(IndexWidth::U64).scalar() };
    let of_levels = encoding.levels().iter().enumerate().flat_map(move |(depth, level)| {
        let positions = level.has_positions().then(|| array(ArrayKind::Positions(depth), encoding.position_width));
        positions
            .into_iter()
            .chain(level.has_coordinates().then(|| array(ArrayKind::Coordinates(depth), encoding.coordinate_width)))
    });
    of_levels.chain([StorageArray { kind: ArrayKind::Values, element: tensor.element }])
}
