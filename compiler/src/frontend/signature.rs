//! The types of a kernel's parameters and results.

use sparsec_dialects::{Diagnostic, Dim, Encoding, Format, MAX_RANK, MAX_SIZE, Scalar, Span, TensorType};

use super::ast::{self, ExprKind, File, FormatUse, Name};
use super::typing;

pub fn tensor_type(ty: &ast::Type, is_result: bool, file: &File) -> Result<TensorType, Diagnostic> {
    check_rank(ty.shape.len(), ty.span)?;
    let Name { text, span } = ty.element;
    let element = typing::cast(text).ok_or_else(|| {
        let names = Scalar::ALL.iter().filter(|scalar| scalar.is_element()).map(|scalar| scalar.name());
        Diagnostic::new(span, format!("unknown element type `{text}`")).suggest(text, "element types", names)
    })?;
    let shape: Vec<Dim> = ty.shape.iter().map(|size| dimension(size, is_result)).collect::<Result<_, _>>()?;
    let Some(used) = &ty.format else { return Ok(TensorType::dense(element, shape)) };
    let (FormatUse::Named(Name { span, .. }, _) | FormatUse::Written(_, span)) = used;
    let encoding =
        format(used, &file.formats)?.encoding(shape.len()).map_err(|message| Diagnostic::new(*span, message))?;
    if !encoding.fill.fits(element) {
        return Err(Diagnostic::new(
            *span,
            format!("the format's `implicitVal` is {}, which `{element}` cannot hold", encoding.fill),
        ));
    }
    Ok(TensorType { element, shape, encoding })
}

pub fn check_rank(rank: usize, span: Span) -> Result<(), Diagnostic> {
    match rank <= MAX_RANK {
        true => Ok(()),
        false => Err(Diagnostic::new(span, format!("{rank} dimensions are more than the limit of {MAX_RANK}"))),
    }
}

fn dimension(size: &ast::Expr, is_result: bool) -> Result<Dim, Diagnostic> {
    match (&size.kind, size.as_integer().map(u64::try_from)) {
        (ExprKind::Name(name), _) => Ok(Dim::Named((*name).into())),
        (_, Some(Ok(size @ ..=MAX_SIZE))) => Ok(Dim::Fixed(size)),
        (ExprKind::Binary(Name { text: symbol @ ("+" | "-" | "*" | "/"), .. }, left, right), _) => {
            let operator = symbol.chars().next().expect("a symbol");
            match Dim::formula(operator, dimension(left, is_result)?, dimension(right, is_result)?) {
                Dim::Formula(_) if !is_result => {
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

/// A declared format hides a built-in one of the same name, so that a new built-in breaks no kernel.
fn format(used: &FormatUse, declared: &[(Name, FormatUse)]) -> Result<Format, Diagnostic> {
    let (name, sizes) = match used {
        FormatUse::Written(format, _) => return Ok(format.clone()),
        FormatUse::Named(name, sizes) => (name, sizes),
    };
    let size =
        |size: &Name| size.text.parse().map_err(|_| Diagnostic::new(size.span, "this is not the size of a block"));
    let sizes: Vec<i64> = sizes.iter().map(size).collect::<Result<_, _>>()?;
    match declared.iter().find(|(own, _)| own.text == name.text) {
        Some((_, body)) if sizes.is_empty() => format(body, &[]),
        Some(_) => Err(Diagnostic::new(name.span, format!("the format `{}` takes no sizes", name.text))),
        None => Format::built_in(name.text, &sizes, name.span).map_err(|error| match error.help {
            Some(_) => {
                error.suggest(name.text, "formats", declared.iter().map(|(own, _)| own.text).chain(Encoding::BUILT_IN))
            }
            None => error,
        }),
    }
}
