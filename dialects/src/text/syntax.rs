//! The syntax tree of the text form, in which names are not yet resolved and attributes have no types yet.

use super::attribute::AttributeSyntax;
use super::format::Format;
use super::lexer::NameSyntax;
use crate::tile::Space;
use crate::{Diagnostic, Dim, Reduction, Scalar, Span, TensorType, Type, WorkspaceKind, WorkspaceType};

pub struct FunctionSyntax<'s> {
    pub keyword: NameSyntax<'s>,
    pub name: NameSyntax<'s>,
    pub attributes: Vec<(NameSyntax<'s>, AttributeSyntax)>,
    pub body: RegionSyntax<'s>,
}

pub struct RegionSyntax<'s> {
    pub params: Vec<(NameSyntax<'s>, Type)>,
    pub ops: Vec<OpSyntax<'s>>,
}

pub struct OpSyntax<'s> {
    pub results: Vec<NameSyntax<'s>>,
    pub name: NameSyntax<'s>,
    pub operands: Vec<NameSyntax<'s>>,
    pub attributes: Vec<(NameSyntax<'s>, AttributeSyntax)>,
    pub types: Vec<Type>,
    pub regions: Vec<RegionSyntax<'s>>,
}

/// One of the items between a type's angle brackets. A bare word, such as the `f32` of `buffer<f32>`, parses as a size.
#[expect(clippy::large_enum_variant, reason = "it lives only while one type is parsed")]
pub enum TypeArgument<'s> {
    Size(Dim),
    Tensor(NameSyntax<'s>, Vec<Dim>, Option<Format>),
}

fn scalar(name: &str, span: Span) -> Result<Scalar, Diagnostic> {
    Scalar::from_name(name).ok_or_else(|| Diagnostic::new(span, format!("unknown type `{name}`")))
}

pub fn build_type(name: NameSyntax, arguments: &[TypeArgument], span: Span) -> Result<Type, Diagnostic> {
    use TypeArgument::*;
    let count = |count: u64| match count {
        1..=4096 => Ok(count as u32),
        _ => Err(Diagnostic::new(span, format!("the count {count} is not between 1 and 4096"))),
    };
    let malformed = || Diagnostic::new(span, format!("malformed type `{}`", name.text));
    Ok(match (name.text, arguments) {
        ("flag", []) => Type::Flag,
        (_, []) => Type::Scalar(scalar(name.text, span)?),
        ("vector", [Size(Dim::Named(lane)), Size(Dim::Fixed(lanes))]) => {
            Type::Vector(scalar(lane, span)?, count(*lanes)?)
        }
        ("workspace", [Size(Dim::Named(element)), Size(Dim::Fixed(rank)), Size(Dim::Named(kind)), options @ ..]) => {
            let element = scalar(element, span)?;
            let is_compensated =
                element.part().is_float() && matches!(options, [Size(Dim::Named(name))] if **name == *"compensated");
            let reduction = match options {
                [] => None,
                _ if is_compensated => Some(Reduction::Sum),
                [Size(Dim::Named(name))] => Some(Reduction::from_name(name).ok_or_else(malformed)?),
                _ => return Err(malformed()),
            };
            let kind = WorkspaceKind::from_name(kind).ok_or_else(malformed)?;
            Type::Workspace(WorkspaceType { element, rank: count(*rank)?, kind, reduction, is_compensated })
        }
        ("buffer", [Size(Dim::Named(element))]) => Type::Buffer(scalar(element, span)?),
        ("coord", [Size(size)]) => Type::Coordinate(size.clone()),
        (kind, [Tensor(element, shape, format)]) => {
            let encoding = format.as_ref().unwrap_or(&Format::DENSE).encoding(shape.len());
            let encoding = encoding.map_err(|message| Diagnostic::new(span, message))?;
            let tensor =
                TensorType { element: scalar(element.text, element.span)?, shape: shape.clone(), encoding }.into();
            match kind {
                "tensor" => Type::Tensor(tensor),
                "builder" => Type::Builder(tensor),
                _ => Type::Placed(Space::from_name(kind).ok_or_else(malformed)?, tensor),
            }
        }
        _ => return Err(malformed()),
    })
}

pub fn unescape(quoted: &str) -> String {
    let mut characters = quoted[1..quoted.len() - 1].chars();
    std::iter::from_fn(|| characters.next().and_then(|c| if c == '\\' { characters.next() } else { Some(c) })).collect()
}
