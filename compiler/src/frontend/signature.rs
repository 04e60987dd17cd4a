//! Checks the type of a parameter or a result, such as `f32[M, N] csr`, and resolves it to a [`TensorType`]: an element
//! type, a shape and an encoding.

use sparsec_dialects::{Diagnostic, Dim, Encoding, Format, MAX_RANK, MAX_SIZE, Scalar, Span, TensorType};

use super::ast::{ExprKind, ExprSyntax, FileSyntax, FormatReference, Lexeme, ParamSyntax, TypeSyntax};
use super::typing;

/// Which side of a signature's `->` a type is on. Only a result's sizes can be formulas.
#[derive(Clone, Copy, PartialEq)]
pub enum SignatureSide {
    Param,
    Result,
}

pub fn tensor_type(ty: &TypeSyntax, side: SignatureSide, file: &FileSyntax) -> Result<TensorType, Diagnostic> {
    check_rank(ty.shape.len(), ty.span)?;
    let Lexeme { text, span } = ty.element;
    let element = typing::element_type_named(text).ok_or_else(|| {
        let names = Scalar::ALL.iter().filter(|scalar| scalar.is_element()).map(|scalar| scalar.name());
        Diagnostic::new(span, format!("unknown element type `{text}`")).suggest(text, "element types", names)
    })?;
    let shape: Vec<Dim> = ty.shape.iter().map(|size| dimension(size, side)).collect::<Result<_, _>>()?;
    let Some(used) = &ty.format else { return Ok(TensorType::dense(element, shape)) };
    let (FormatReference::Named(Lexeme { span, .. }, _) | FormatReference::Written(_, span)) = used;
    let encoding = resolve_format(used, &file.formats)?
        .encoding(shape.len())
        .map_err(|message| Diagnostic::new(*span, message))?;
    if !encoding.fill.fits(element) {
        return Err(Diagnostic::new(
            *span,
            format!("the format's `implicitVal` is {}, which `{element}` cannot hold", encoding.fill),
        ));
    }
    Ok(TensorType { element, shape, encoding })
}

pub fn result_type(result: &ParamSyntax, file: &FileSyntax) -> Result<TensorType, Diagnostic> {
    let ty = tensor_type(&result.ty, SignatureSide::Result, file)?;
    result
        .modifier
        .map_or(Ok(ty), |word| Err(Diagnostic::new(word.span, format!("a result cannot be `{}`", word.text))))
}

pub fn check_rank(rank: usize, span: Span) -> Result<(), Diagnostic> {
    match rank <= MAX_RANK {
        true => Ok(()),
        false => Err(Diagnostic::limit(span, format!("{rank} dimensions are more than the limit of {MAX_RANK}"))),
    }
}

pub fn dimension(size: &ExprSyntax, side: SignatureSide) -> Result<Dim, Diagnostic> {
    match (&size.kind, size.as_integer().map(u64::try_from)) {
        (ExprKind::Name(name), _) => Ok(Dim::Named((*name).into())),
        (_, Some(Ok(size @ ..=MAX_SIZE))) => Ok(Dim::Fixed(size)),
        (ExprKind::Call(Lexeme { text: name @ ("min" | "max"), .. }, operands), _)
            if let ([(None, left), (None, right)], SignatureSide::Result) = (&operands[..], side) =>
        {
            Ok(Dim::formula(if *name == "min" { '<' } else { '>' }, dimension(left, side)?, dimension(right, side)?))
        }
        (ExprKind::Binary(Lexeme { text: symbol @ ("+" | "-" | "*" | "/"), .. }, left, right), _) => {
            let operator = symbol.chars().next().expect("a symbol");
            match Dim::formula(operator, dimension(left, side)?, dimension(right, side)?) {
                Dim::Formula(_) if side == SignatureSide::Param => {
                    Err(Diagnostic::new(size.span, "only the size of a result can be a formula")
                        .help("give it a name of its own"))
                }
                size => Ok(size),
            }
        }
        _ => {
            Err(Diagnostic::new(size.span, "this is not a size").help("write a name, or a whole number from 0 to 2^62"))
        }
    }
}

/// Returns the format that `used` names or spells out. A `declared` format hides a built-in one of the same name, so
/// that adding a built-in format breaks no kernel.
fn resolve_format(used: &FormatReference, declared: &[(Lexeme, FormatReference)]) -> Result<Format, Diagnostic> {
    let (name, sizes) = match used {
        FormatReference::Written(format, _) => return Ok(format.clone()),
        FormatReference::Named(name, sizes) => (name, sizes),
    };
    let size =
        |size: &Lexeme| size.text.parse().map_err(|_| Diagnostic::new(size.span, "this is not the size of a block"));
    let sizes: Vec<i64> = sizes.iter().map(size).collect::<Result<_, _>>()?;
    match declared.iter().find(|(declared_name, _)| declared_name.text == name.text) {
        Some((_, body)) if sizes.is_empty() => resolve_format(body, &[]),
        Some(_) => Err(Diagnostic::new(name.span, format!("the format `{}` takes no sizes", name.text))),
        None => Format::built_in(name.text, &sizes, name.span).map_err(|error| match error.help {
            Some(_) => error.suggest(
                name.text,
                "formats",
                declared.iter().map(|(declared_name, _)| declared_name.text).chain(Encoding::BUILT_IN),
            ),
            None => error,
        }),
    }
}
