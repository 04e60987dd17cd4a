//! The types of a kernel's parameters and results.

use sparsec_dialects::{Diagnostic, Dim, Encoding, Format, MAX_RANK, MAX_SIZE, Scalar, Span, TensorType};

use super::ast::{self, ExprKind, File, FormatUse, Name};

const ELEMENTS: [&str; 4] = ["f32", "f64", "i32", "i64"];
const LATER_ELEMENTS: [&str; 11] = ["f16", "bf16", "i16", "i8", "u64", "u32", "u16", "u8", "bool", "c64", "c128"];

pub fn is_element_name(name: &str) -> bool {
    ELEMENTS.contains(&name) || LATER_ELEMENTS.contains(&name)
}

pub fn element(name: Name) -> Result<Scalar, Diagnostic> {
    match Scalar::from_name(name.text).filter(|scalar| scalar.is_element()) {
        Some(element) => Ok(element),
        None if is_element_name(name.text) => {
            Err(Diagnostic::unsupported(name.span, format!("the element type `{}`", name.text)))
        }
        None => Err(Diagnostic::new(name.span, format!("unknown element type `{}`", name.text)).suggest(
            name.text,
            "element types",
            ELEMENTS,
        )),
    }
}

pub fn tensor_type(ty: &ast::Type, file: &File) -> Result<TensorType, Diagnostic> {
    check_rank(ty.shape.len(), ty.span)?;
    let element = element(ty.element)?;
    let shape: Vec<Dim> = ty.shape.iter().map(dimension).collect::<Result<_, _>>()?;
    let Some(used) = &ty.format else { return Ok(TensorType::dense(element, shape)) };
    let (FormatUse::Named(Name { span, .. }, _) | FormatUse::Written(_, span)) = used;
    let encoding =
        format(used, &file.formats)?.encoding(shape.len()).map_err(|message| Diagnostic::new(*span, message))?;
    Ok(TensorType { element, shape, encoding })
}

pub fn check_rank(rank: usize, span: Span) -> Result<(), Diagnostic> {
    match rank <= MAX_RANK {
        true => Ok(()),
        false => Err(Diagnostic::new(span, format!("{rank} dimensions are more than the limit of {MAX_RANK}"))),
    }
}

fn dimension(size: &ast::Expr) -> Result<Dim, Diagnostic> {
    match (&size.kind, size.as_integer().map(u64::try_from)) {
        (ExprKind::Name(name), _) => Ok(Dim::Named((*name).into())),
        (_, Some(Ok(size @ ..=MAX_SIZE))) => Ok(Dim::Fixed(size)),
        (ExprKind::Binary(..), _) => Err(Diagnostic::unsupported(size.span, "arithmetic on dimensions")),
        _ => {
            Err(Diagnostic::new(size.span, "this is not a size").help("write a name, or a whole number from 0 to 2^62"))
        }
    }
}

/// A declared format hides a built-in one of the same name, so that a new built-in breaks no kernel.
fn format(used: &FormatUse, declared: &[(Name, FormatUse)]) -> Result<Format, Diagnostic> {
    let (name, has_sizes) = match used {
        FormatUse::Written(format, _) => return Ok(format.clone()),
        FormatUse::Named(name, has_sizes) => (name, *has_sizes),
    };
    let format = match declared.iter().find(|(own, _)| own.text == name.text) {
        Some((_, body)) => format(body, &[])?,
        None => Format::built_in(name.text, &[], name.span).map_err(|error| match error.help {
            Some(_) => {
                error.suggest(name.text, "formats", declared.iter().map(|(own, _)| own.text).chain(Encoding::BUILT_IN))
            }
            None => error,
        })?,
    };
    if has_sizes {
        Err(Diagnostic::new(name.span, format!("the format `{}` takes no sizes", name.text)))
    } else {
        Ok(format)
    }
}
