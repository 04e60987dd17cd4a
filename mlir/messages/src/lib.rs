//! What `sparsec` and `sparsec-mlir` say to each other. Internal and unstable.
//!
//! `sparsec-mlir VERSION` reads one [`Request`] from standard input, and writes one [`Reply`] to standard output.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use postcard::{from_bytes as decode, to_stdvec as encode};

/// Both programs must have the same.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The function that [`Request::Run`] calls.
pub const ENTRY: &str = "sparsec.entry";

#[derive(Debug, Deserialize, Serialize)]
pub enum Request {
    Parse(String),
    Run(Job),
}

pub type Reply<T> = Result<T, Fault>;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Fault {
    pub message: String,
    pub place: Option<Place>,
}

/// A line and a column in bytes, both from 1.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Place(pub usize, pub usize);

/// A verified function with a body.
#[derive(Debug, Deserialize, Serialize)]
pub struct Function {
    /// The function as it was given, with no aliases.
    pub text: String,
    /// The same, with each named operation of `linalg`, and all arithmetic on whole tensors, as a `linalg.generic`.
    pub operation: Operation,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Operation {
    pub name: String,
    pub place: Option<Place>,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    pub attributes: Vec<(String, Attribute)>,
    /// The blocks of each.
    pub regions: Vec<Vec<Block>>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Block {
    pub arguments: Vec<Value>,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Value {
    /// No other value has it.
    pub id: u64,
    pub ty: Type,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Type {
    pub text: String,
    /// For anything but a ranked tensor, the whole text again.
    pub element: String,
    /// That of a ranked tensor.
    pub shape: Option<Vec<Option<u64>>>,
    pub encoding: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Attribute {
    Integer(i64),
    Float(f64),
    /// A string, or else the attribute as MLIR prints it.
    Text(String),
    /// An array, or the elements of a dense tensor. A splat has one.
    List(Vec<Attribute>),
    Dictionary(Vec<(String, Attribute)>),
    /// An affine map whose results are all linear.
    Map {
        dimensions: usize,
        results: Vec<Linear>,
    },
}

/// `offset`, plus each dimension times its weight.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Linear {
    pub weights: Vec<i64>,
    pub offset: i64,
}

/// A module whose [`ENTRY`] takes and returns only memrefs.
#[derive(Debug, Deserialize, Serialize)]
pub struct Job {
    pub text: String,
    pub arguments: Vec<Array>,
    /// The rank of each result, and the bytes of its elements.
    pub results: Vec<(usize, usize)>,
    /// After the first call, make at least this many more, and go on for this long.
    pub repeats: Option<(usize, Duration)>,
}

/// Elements in row-major order.
#[derive(Debug, Deserialize, Serialize)]
pub struct Array {
    pub shape: Vec<usize>,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Ran {
    pub results: Vec<Array>,
    pub compiling: Duration,
    pub calls: Vec<Duration>,
}

impl Operation {
    pub fn attribute(&self, key: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|own| own.0 == key).map(|own| &own.1)
    }
}

impl Linear {
    /// The number of the dimension that it is, if it is nothing more.
    pub fn only_dimension(&self) -> Option<usize> {
        let number = self.weights.iter().position(|&weight| weight == 1)?;
        (self.offset == 0 && self.weights.iter().filter(|&&weight| weight != 0).count() == 1).then_some(number)
    }
}

impl Attribute {
    pub fn as_integer(&self) -> Option<i64> {
        if let Attribute::Integer(value) = self { Some(*value) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Attribute::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> &[Attribute] {
        if let Attribute::List(items) = self { items } else { &[] }
    }

    /// An entry of a dictionary.
    pub fn get(&self, key: &str) -> Option<&Attribute> {
        let Attribute::Dictionary(entries) = self else { return None };
        entries.iter().find(|own| own.0 == key).map(|own| &own.1)
    }
}
