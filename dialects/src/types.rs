//! The types of SSA values.

use std::fmt;
use std::sync::Arc;

use crate::{Encoding, Scalar};

/// The size of a dimension. Two sizes are known to be equal only if they are written alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    Fixed(u64),
    Named(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub element: Scalar,
    pub shape: Vec<Dim>,
    pub encoding: Encoding,
}

impl TensorType {
    pub fn dense(element: Scalar, shape: Vec<Dim>) -> TensorType {
        TensorType { element, encoding: Encoding::dense(shape.len()), shape }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Whether `other` can be made of this tensor's positions and coordinates, whichever dimensions they describe.
    pub fn can_lend_pattern_to(&self, other: &TensorType) -> bool {
        let (ours, theirs) = (&self.encoding, &other.encoding);
        let layout = |tensor: &TensorType, level: usize| {
            (tensor.encoding.levels()[level].kind, tensor.encoding.has_runs(level), tensor.level_size(level).clone())
        };
        ours.rank() == theirs.rank()
            && (ours.position_width, ours.coordinate_width) == (theirs.position_width, theirs.coordinate_width)
            && (0..ours.rank()).all(|level| layout(self, level) == layout(other, level))
    }

    /// The size of the dimension that `level` stores.
    pub fn level_size(&self, level: usize) -> &Dim {
        &self.shape[self.encoding.levels()[level].dimension]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Scalar(Scalar),
    Vector(Scalar, u32),
    /// The address of an array.
    Buffer(Scalar),
    /// A coordinate that lies within a dimension of this size.
    Coordinate(Dim),
    Tensor(Arc<TensorType>),
    /// A sparse tensor that is being assembled from entries in storage order.
    Builder(Arc<TensorType>),
    /// Entries in any order, each a value and this many coordinates.
    Workspace(Scalar, u32),
}

impl Type {
    pub const BOOL: Type = Type::Scalar(Scalar::Bool);
    pub const INDEX: Type = Type::Scalar(Scalar::Index);

    pub fn as_scalar(&self) -> Option<Scalar> {
        match self {
            Type::Scalar(scalar) => Some(*scalar),
            _ => None,
        }
    }

    pub fn as_tensor(&self) -> Option<&Arc<TensorType>> {
        match self {
            Type::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The type of the numbers that a value of this type holds.
    pub fn element(&self) -> Scalar {
        match self {
            Type::Scalar(scalar) | Type::Vector(scalar, _) | Type::Buffer(scalar) | Type::Workspace(scalar, _) => {
                *scalar
            }
            Type::Coordinate(_) => Scalar::Index,
            Type::Tensor(tensor) | Type::Builder(tensor) => tensor.element,
        }
    }

    pub fn lanes(&self) -> u32 {
        match self {
            Type::Vector(_, lanes) => *lanes,
            _ => 1,
        }
    }

    /// Whether this is a scalar or a vector.
    pub fn is_numeric(&self) -> bool {
        matches!(self, Type::Scalar(_) | Type::Vector(..))
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Type {
        Type::Scalar(scalar)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => write!(f, "{size}"),
            Dim::Named(name) => f.write_str(name),
        }
    }
}

/// Prints as in a kernel's signature: `f32[M, N] csr`.
impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.shape.iter().map(Dim::to_string).collect();
        write!(f, "{}[{}]", self.element, sizes.join(", "))?;
        if !self.encoding.is_row_major() {
            write!(f, " {}", self.encoding)?;
        }
        Ok(())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Scalar(scalar) => write!(f, "{scalar}"),
            Type::Vector(scalar, lanes) => write!(f, "vector<{scalar}, {lanes}>"),
            Type::Buffer(scalar) => write!(f, "buffer<{scalar}>"),
            Type::Coordinate(size) => write!(f, "coord<{size}>"),
            Type::Tensor(tensor) => write!(f, "tensor<{tensor}>"),
            Type::Builder(tensor) => write!(f, "builder<{tensor}>"),
            Type::Workspace(scalar, rank) => write!(f, "workspace<{scalar}, {rank}>"),
        }
    }
}
