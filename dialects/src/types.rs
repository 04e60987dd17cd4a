//! The types of SSA values. Which of them a function may use depends on its stage, and the verifier checks that.

use std::fmt;
use std::sync::Arc;

use crate::tile::Space;
use crate::{Dim, Encoding, Number, Scalar, WorkspaceType};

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

    /// The fill value: the value of an absent entry, in the element type.
    pub fn fill(&self) -> Number {
        self.encoding.fill.cast(self.element)
    }

    /// Whether this tensor can be the pattern source of `other`, which would then share its positions and coordinates.
    /// The levels down to the last sparse one must match, though they may store different dimensions.
    pub fn can_share_pattern_with(&self, other: &TensorType) -> bool {
        let (ours, theirs) = (&self.encoding, &other.encoding);
        let layout = |tensor: &TensorType, level: usize| {
            (tensor.encoding.levels()[level].kind, tensor.encoding.has_runs(level), tensor.level_size(level))
        };
        ours.pattern_depth() == theirs.pattern_depth()
            && (ours.position_width, ours.coordinate_width) == (theirs.position_width, theirs.coordinate_width)
            && (0..ours.pattern_depth()).all(|level| layout(self, level) == layout(other, level))
    }

    pub fn level_size(&self, level: usize) -> Dim {
        self.encoding.levels()[level].dim(&self.shape)
    }

    /// The shape, or `None` unless every size is a number.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|size| if let Dim::Fixed(size) = size { Some(*size as usize) } else { None }).collect()
    }

    /// The shape of a tensor in a tile program, where the verifier requires every size to be a number.
    #[track_caller]
    pub fn expect_fixed_shape(&self) -> Vec<usize> {
        self.fixed_shape().expect("every size in a tile program is a number")
    }

    /// The type of the same arrays, seen as a tensor that has one dimension for each level.
    pub fn level_space(&self) -> TensorType {
        let shape = (0..self.encoding.depth()).map(|level| self.level_size(level)).collect();
        TensorType { element: self.element, shape, encoding: self.encoding.level_space() }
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
    Workspace(WorkspaceType),
    /// A tensor in a memory of a tiled machine, or a window of one. The sizes of a buffer or a window are upper bounds.
    Placed(Space, Arc<TensorType>),
    /// A counter on a tile, to which each transfer adds its size when it completes.
    Flag,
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

    pub fn as_placed(&self) -> Option<(Space, &Arc<TensorType>)> {
        if let Type::Placed(space, tensor) = self { Some((*space, tensor)) } else { None }
    }

    /// The tensor type inside a `tensor` or a `builder`. Use this for an operand or a result that the verifier requires
    /// to be one. It panics for any other type.
    #[track_caller]
    pub fn expect_tensor(&self) -> &Arc<TensorType> {
        let (Type::Tensor(tensor) | Type::Builder(tensor)) = self else { panic!("`{self}` is not a tensor") };
        tensor
    }

    /// The tensor type inside a [`Type::Placed`]. Use this for an operand or a result that the verifier requires to be
    /// in a tiled machine's memory. It panics for any other type.
    #[track_caller]
    pub fn expect_placed(&self) -> &Arc<TensorType> {
        let Type::Placed(_, tensor) = self else { panic!("`{self}` is not in a machine's memory") };
        tensor
    }

    /// The type of the numbers that a value of this type holds.
    pub fn element(&self) -> Scalar {
        match self {
            Type::Scalar(scalar) | Type::Vector(scalar, _) | Type::Buffer(scalar) => *scalar,
            Type::Workspace(workspace) => workspace.element,
            Type::Coordinate(_) | Type::Flag => Scalar::Index,
            Type::Tensor(tensor) | Type::Builder(tensor) | Type::Placed(_, tensor) => tensor.element,
        }
    }

    /// A scalar or a vector of `element`, with as many lanes as this type has.
    pub fn with_element(&self, element: Scalar) -> Type {
        if let Type::Vector(_, lanes) = self { Type::Vector(element, *lanes) } else { element.into() }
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

/// Prints as in a kernel's signature: `f32[M, N] csr`.
impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.shape.iter().map(Dim::to_string).collect();
        write!(f, "{}[{}]", self.element, sizes.join(", "))?;
        if self.encoding != Encoding::dense(self.rank()) {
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
            Type::Workspace(workspace) => write!(f, "workspace<{workspace}>"),
            Type::Placed(space, tensor) => write!(f, "{}<{tensor}>", space.name()),
            Type::Flag => f.write_str("flag"),
        }
    }
}
