//! Signatures and layouts as an object file holds them. Types and formats go by their names in the language, which
//! never change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sparsec_dialects::{Dim, Scalar, Span, TensorType, parse_format};

use super::{CallLayout, Parameter, Signature};

#[derive(Serialize, Deserialize)]
pub struct StoredSignature {
    params: Vec<(Arc<str>, StoredType)>,
    results: Vec<(Arc<str>, StoredType)>,
    updated: Vec<usize>,
    statics: Vec<usize>,
    dimensions: Arc<[Arc<str>]>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredLayout {
    dimensions: Vec<usize>,
    results: Vec<StoredType>,
}

#[derive(Serialize, Deserialize)]
struct StoredType {
    element: String,
    /// Each size in postfix order, so that a long formula does not nest deeply.
    shape: Vec<Vec<Token>>,
    format: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Token {
    Number(u64),
    Name(Arc<str>),
    Operator(char),
}

fn postfix(size: &Dim) -> Vec<Token> {
    match size {
        Dim::Fixed(size) => vec![Token::Number(*size)],
        Dim::Named(name) => vec![Token::Name(name.clone())],
        Dim::Formula(formula) => {
            postfix(&formula.1).into_iter().chain(postfix(&formula.2)).chain([Token::Operator(formula.0)]).collect()
        }
    }
}

fn from_postfix(tokens: Vec<Token>) -> Option<Dim> {
    let mut stack = Vec::new();
    for token in tokens {
        let size = match token {
            Token::Number(size) => Dim::Fixed(size),
            Token::Name(name) => Dim::Named(name),
            Token::Operator(operator) => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                Dim::formula(operator, left, right)
            }
        };
        stack.push(size);
    }
    stack.pop()
}

/// For `#[serde(with)]` on a size.
pub mod stored_size {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use sparsec_dialects::Dim;

    pub fn serialize<S: Serializer>(size: &Dim, serializer: S) -> Result<S::Ok, S::Error> {
        super::postfix(size).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Dim, D::Error> {
        super::from_postfix(Vec::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("a size is malformed"))
    }
}

impl StoredType {
    fn new(ty: &TensorType) -> StoredType {
        StoredType {
            element: ty.element.name().into(),
            shape: ty.shape.iter().map(postfix).collect(),
            format: ty.encoding.to_string(),
        }
    }

    fn read(self) -> Result<TensorType, String> {
        let format = parse_format(&self.format, Span::new(0, self.format.len())).map_err(|fault| fault.message)?;
        Ok(TensorType {
            element: Scalar::from_name(&self.element).ok_or("an element type is unknown")?,
            encoding: format.encoding(self.shape.len())?,
            shape: self.shape.into_iter().map(from_postfix).collect::<Option<_>>().ok_or("a size is malformed")?,
        })
    }
}

impl From<Signature> for StoredSignature {
    fn from(Signature { params, results, updated, statics, dimensions }: Signature) -> StoredSignature {
        let stored = |own: Parameter| (own.name, StoredType::new(&own.ty));
        let [params, results] = [params, results].map(|all| all.into_iter().map(stored).collect());
        StoredSignature { params, results, updated, statics, dimensions }
    }
}

impl TryFrom<StoredSignature> for Signature {
    type Error = String;

    fn try_from(stored: StoredSignature) -> Result<Signature, String> {
        let read = |all: Vec<(_, StoredType)>| -> Result<_, String> {
            all.into_iter().map(|(name, ty)| Ok((name, ty.read()?.into()))).collect()
        };
        let tensors = [read(stored.params)?, read(stored.results)?];
        Ok(Signature::new(tensors, stored.updated, stored.statics, stored.dimensions))
    }
}

impl From<CallLayout> for StoredLayout {
    fn from(layout: CallLayout) -> StoredLayout {
        StoredLayout { dimensions: layout.dimensions, results: layout.results.iter().map(StoredType::new).collect() }
    }
}

impl TryFrom<StoredLayout> for CallLayout {
    type Error = String;

    fn try_from(stored: StoredLayout) -> Result<CallLayout, String> {
        Ok(CallLayout::new(
            stored.dimensions,
            stored.results.into_iter().map(StoredType::read).collect::<Result<_, _>>()?,
        ))
    }
}
