//! Tensor types and sizes as an object file's manifest stores them.
//!
//! Users keep object files, while the compiler's own types may change in any release. So element types and formats are
//! stored as text, in the spelling of the `.sparse` language, which is stable.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sparsec_dialects::{Dim, Scalar, SizeRule, Span, TensorType, parse_format};

#[derive(Serialize, Deserialize)]
pub struct StoredType {
    element: String,
    /// Each size is a list of tokens in postfix order, so that a long formula does not make deeply nested JSON.
    shape: Vec<Vec<PostfixToken>>,
    format: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PostfixToken {
    Number(u64),
    Name(Arc<str>),
    Operator(char),
}

fn to_postfix(size: &Dim) -> Vec<PostfixToken> {
    match size {
        Dim::Fixed(size) => vec![PostfixToken::Number(*size)],
        Dim::Named(name) => vec![PostfixToken::Name(name.clone())],
        Dim::Formula(formula) => to_postfix(&formula.1)
            .into_iter()
            .chain(to_postfix(&formula.2))
            .chain([PostfixToken::Operator(formula.0)])
            .collect(),
    }
}

fn from_postfix(tokens: Vec<PostfixToken>) -> Option<Dim> {
    let mut stack = Vec::new();
    for token in tokens {
        let size = match token {
            PostfixToken::Number(size) => Dim::Fixed(size),
            PostfixToken::Name(name) => Dim::Named(name),
            PostfixToken::Operator(operator) => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                Dim::formula(operator, left, right)
            }
        };
        stack.push(size);
    }
    stack.pop()
}

/// Serialises a [`Dim`] in postfix order, for use with `#[serde(with = "stored_size")]`.
pub mod stored_size {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use sparsec_dialects::Dim;

    pub fn serialize<S: Serializer>(size: &Dim, serializer: S) -> Result<S::Ok, S::Error> {
        super::to_postfix(size).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Dim, D::Error> {
        super::from_postfix(Vec::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("a size is malformed"))
    }
}

#[derive(Serialize, Deserialize)]
pub struct StoredRule(#[serde(with = "stored_size")] Dim, #[serde(with = "stored_size")] Dim, Arc<str>);

impl From<SizeRule> for StoredRule {
    fn from(SizeRule { left, right, fault }: SizeRule) -> StoredRule {
        StoredRule(left, right, fault)
    }
}

impl From<StoredRule> for SizeRule {
    fn from(StoredRule(left, right, fault): StoredRule) -> SizeRule {
        SizeRule { left, right, fault }
    }
}

impl StoredType {
    pub fn new(ty: &TensorType) -> StoredType {
        StoredType {
            element: ty.element.name().into(),
            shape: ty.shape.iter().map(to_postfix).collect(),
            format: ty.encoding.to_string(),
        }
    }

    pub fn parse(self) -> Result<TensorType, String> {
        let format = parse_format(&self.format, Span::new(0, self.format.len())).map_err(|fault| fault.message)?;
        Ok(TensorType {
            element: Scalar::from_name(&self.element).ok_or("an element type is unknown")?,
            encoding: format.encoding(self.shape.len())?,
            shape: self.shape.into_iter().map(from_postfix).collect::<Option<_>>().ok_or("a size is malformed")?,
        })
    }
}
