//! The messages that `sparsec` and `sparsec-mlir` exchange. This crate is internal and unstable.
//!
//! `sparsec-mlir` links MLIR and `sparsec` does not, so MLIR's IR is passed between them as plain data: the `Parsed*`
//! types here. The command `sparsec-mlir VERSION` reads one [`Request`] from standard input, and writes one [`Reply`]
//! to standard output. The encoding is positional, so the order of fields and variants is part of the protocol.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use postcard::{from_bytes as decode, to_stdvec as encode};

/// The version of the protocol. `sparsec-mlir` refuses a caller with any other version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The name of the function that [`Request::Run`] calls.
pub const ENTRY: &str = "sparsec.entry";

#[derive(Debug, Deserialize, Serialize)]
pub enum Request {
    /// Parse and verify a module's text. The reply holds a `Vec<ParsedFunction>`.
    Parse(String),
    /// Compile a module with MLIR's sparsifier, and call it. The reply holds a [`RunReply`].
    Run(RunRequest),
}

pub type Reply<T> = Result<T, MlirError>;

/// The first error that MLIR reported.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct MlirError {
    pub message: String,
    pub place: Option<LineColumn>,
}

/// A line and a column in the module's text. Both count from 1, and the column counts bytes.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct LineColumn(pub usize, pub usize);

/// A verified function with a body.
#[derive(Debug, Deserialize, Serialize)]
pub struct ParsedFunction {
    /// The function's text, printed without aliases so that it stands alone.
    pub text: String,
    /// The function's IR, in which named `linalg` operations and arithmetic on whole tensors have been rewritten as
    /// `linalg.generic`.
    pub operation: ParsedOp,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct ParsedOp {
    pub name: String,
    pub place: Option<LineColumn>,
    pub operands: Vec<ParsedValue>,
    pub results: Vec<ParsedValue>,
    pub attributes: Vec<(String, ParsedAttribute)>,
    /// The blocks of each region.
    pub regions: Vec<Vec<ParsedBasicBlock>>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct ParsedBasicBlock {
    pub arguments: Vec<ParsedValue>,
    pub operations: Vec<ParsedOp>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ParsedValue {
    /// Identifies the SSA value: its definition and all its uses have the same id, and no other value does.
    pub id: u64,
    pub ty: ParsedType,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ParsedType {
    /// The whole type, as MLIR prints it.
    pub text: String,
    /// The element type of a ranked tensor. For any other type, this is the same as `text`.
    pub element: String,
    /// The shape of a ranked tensor, with `None` for each dynamic size. It is `None` for any other type.
    pub shape: Option<Vec<Option<u64>>>,
    /// The encoding attribute of a tensor, as MLIR prints it.
    pub encoding: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum ParsedAttribute {
    Integer(i64),
    Float(f64),
    /// A string attribute. An attribute that fits no other variant is also given as text, as MLIR prints it.
    Text(String),
    /// An array, or the elements of a constant tensor in row-major order. A splat has only one element.
    List(Vec<ParsedAttribute>),
    Dictionary(Vec<(String, ParsedAttribute)>),
    /// An affine map whose results are all linear.
    Map {
        dimensions: usize,
        results: Vec<MapResult>,
    },
}

/// One result of an affine map: `offset + weights[0] * d0 + weights[1] * d1 + ...`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct MapResult {
    pub weights: Vec<i64>,
    pub offset: i64,
}

/// A module to compile, and the arguments for its function [`ENTRY`], which takes and returns only dense arrays.
#[derive(Debug, Deserialize, Serialize)]
pub struct RunRequest {
    pub text: String,
    pub arguments: Vec<MemrefData>,
    pub results: Vec<ResultLayout>,
    /// For timing: after the first call, make at least this many more, and keep calling for at least this long.
    pub repeats: Option<(usize, Duration)>,
}

/// What is needed to read a memref that [`ENTRY`] returns.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct ResultLayout {
    pub rank: usize,
    pub element_bytes: usize,
}

/// A dense array, with its elements in row-major order.
#[derive(Debug, Deserialize, Serialize)]
pub struct MemrefData {
    pub shape: Vec<usize>,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct RunReply {
    /// The results of the first call.
    pub results: Vec<MemrefData>,
    /// How long it took to compile the module.
    pub compiling: Duration,
    /// How long each call took.
    pub calls: Vec<Duration>,
}

impl ParsedOp {
    pub fn attribute(&self, key: &str) -> Option<&ParsedAttribute> {
        self.attributes.iter().find(|(name, _)| name == key).map(|(_, attribute)| attribute)
    }
}

impl MapResult {
    /// Returns `n` if this result is exactly the map's dimension `dn`.
    pub fn only_dimension(&self) -> Option<usize> {
        let dimension = self.weights.iter().position(|&weight| weight == 1)?;
        (self.offset == 0 && self.weights.iter().filter(|&&weight| weight != 0).count() == 1).then_some(dimension)
    }
}

impl ParsedAttribute {
    pub fn as_integer(&self) -> Option<i64> {
        if let ParsedAttribute::Integer(value) = self { Some(*value) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let ParsedAttribute::Text(text) = self { Some(text) } else { None }
    }

    /// The items of a list. Any other attribute has none.
    pub fn as_list(&self) -> &[ParsedAttribute] {
        if let ParsedAttribute::List(items) = self { items } else { &[] }
    }

    /// Looks up `key`, if this attribute is a dictionary.
    pub fn get(&self, key: &str) -> Option<&ParsedAttribute> {
        let ParsedAttribute::Dictionary(entries) = self else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, attribute)| attribute)
    }
}
