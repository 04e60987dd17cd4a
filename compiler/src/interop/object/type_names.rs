//! Names the C struct for each tensor type, such as `sparsec_csr_f64`. Users' programs spell these names out, and
//! fingerprints hash them, so no name may ever change.

use sparsec_dialects::{IndexWidth, Level, LevelKind, Number, Part, Scalar, TensorType};
use sparsec_runtime::exec::object::c_encoding;

/// The formats whose short name is used in a struct's name. Any other format is spelt out level by level. This list
/// must not grow, because adding a format would rename its structs.
const NAMED_FORMATS: [&str; 11] = ["dense", "csr", "csc", "dcsr", "dcsc", "coo", "csf", "bsr", "nm", "dia", "ell"];

/// The C type of an element. C has no portable 16-bit float, so those are passed as their bits.
pub fn element_type(element: Scalar) -> String {
    match element {
        Scalar::Bool => "bool".into(),
        Scalar::F16 | Scalar::BF16 => "uint16_t".into(),
        Scalar::F32 => "float".into(),
        Scalar::F64 => "double".into(),
        Scalar::C64 | Scalar::C128 => format!("sparsec_{element}"),
        _ => format!("{}int{}_t", if element.is_signed_integer() { "" } else { "u" }, 8 * element.bytes()),
    }
}

/// The C type of a tensor. Two tensors get the same name exactly when their structs mean the same, in any kernel.
pub fn type_name(ty: &TensorType) -> String {
    if ty.rank() == 0 {
        return element_type(ty.element);
    }
    let format = match ty
        .encoding
        .name()
        .filter(|name| name.split('<').next().is_some_and(|name| NAMED_FORMATS.contains(&name)))
    {
        Some(name) => {
            let name = name.replace(", ", "x").replace(['<', '>'], "");
            if ty.rank() == 2 && !ty.encoding.is_dense() { name } else { format!("{name}_{}d", ty.rank()) }
        }
        None => Vec::from_iter(ty.encoding.levels().iter().map(level_name)).join("_"),
    };
    let (actual, default) = (c_encoding(&ty.encoding), c_encoding(&ty.encoding.without_widths()));
    let width = |noun, actual: Option<IndexWidth>, default| {
        actual.filter(|_| actual != default).map(|actual| format!("_{noun}{}", actual.bits())).unwrap_or_default()
    };
    let positions = width("pos", actual.position_width, default.position_width);
    let coordinates = width("crd", actual.coordinate_width, default.coordinate_width);
    let fill = match ty.fill() {
        fill if fill == Number::ZERO || ty.encoding.is_dense() => String::new(),
        fill => format!("_fill_{}", fill.to_f64()).replace('-', "minus").replace('.', "point").to_lowercase(),
    };
    format!("sparsec_{format}{positions}{coordinates}{fill}_{}", ty.element)
}

fn level_name(level: &Level) -> String {
    let kind = match level.kind {
        LevelKind::Dense => "dense".into(),
        LevelKind::Compressed => "compressed".into(),
        LevelKind::Singleton => "singleton".into(),
        LevelKind::Loose => "loose".into(),
        LevelKind::Padded => "padded".into(),
        LevelKind::Structured(kept) => format!("keep{kept}of"),
    };
    let part = match level.part {
        Part::Whole => String::new(),
        Part::Quotient(block) => format!("div{block}"),
        Part::Remainder(block) => format!("mod{block}"),
        Part::Diagonal(other) => format!("from{other}"),
    };
    format!("{kind}{}{part}{}", level.dimension, if level.unique { "" } else { "n" })
}
