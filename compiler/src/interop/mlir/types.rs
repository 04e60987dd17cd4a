//! Translates element types, formats and function names between sparsec and MLIR, for both export and import.
//!
//! MLIR cannot express some of sparsec's types, such as unsigned integers and diagonal formats. An exported signature
//! then uses the nearest type that holds the same entries, and an attribute records the real type, so that importing
//! restores it:
//!
//! ```text
//! a: u8[M, N] dia    =>    %arg0: tensor<?x?xi8, #dcsr> {sparsec.element = "u8", sparsec.format = "dia"}
//! ```

use sparsec_dialects::{Encoding, Level, LevelKind, MathFunction, Number, Part, Scalar, Span, parse_format};
use sparsec_mlir_messages::ParsedType;

/// The attribute of an argument or a result that records its real element type.
pub const ELEMENT: &str = "sparsec.element";
/// The attribute of an argument or a result that records its real format.
pub const FORMAT: &str = "sparsec.format";
/// The attribute that marks an argument as `static`.
pub const STATIC: &str = "sparsec.static";

/// Maps an unsigned integer type to the signed type of the same width. MLIR's arithmetic takes only signless integers,
/// which are spelt like sparsec's signed ones.
pub fn signless(element: Scalar) -> Scalar {
    match element {
        Scalar::U8 => Scalar::I8,
        Scalar::U16 => Scalar::I16,
        Scalar::U32 => Scalar::I32,
        Scalar::U64 => Scalar::I64,
        other => other,
    }
}

pub fn element_text(element: Scalar) -> &'static str {
    match element {
        Scalar::Bool => "i1",
        Scalar::C64 => "complex<f32>",
        Scalar::C128 => "complex<f64>",
        other => signless(other).name(),
    }
}

/// The element type that MLIR spells as `text`. An `index` is imported as an `i64`.
pub fn element_named(text: &str) -> Option<Scalar> {
    let found = Scalar::ALL.iter().map(|&element| signless(element)).find(|&element| element_text(element) == text)?;
    Some(if found == Scalar::Index { Scalar::I64 } else { found })
}

pub fn function_name(function: MathFunction) -> String {
    let is_arith = function.scalar() == Scalar::I64 || function == MathFunction::Remainder;
    format!("{}.{}", if is_arith { "arith" } else { "math" }, function.name())
}

/// Whether `function` is an integer division or remainder, which MLIR leaves undefined for a divisor of 0.
pub fn is_a_division(function: MathFunction) -> bool {
    use MathFunction::*;
    matches!(function, Quotient | FloorQuotient | CeilQuotient | UnsignedQuotient | SignedRemainder | UnsignedRemainder)
}

/// Spells `name` as an MLIR symbol, with quotes and escapes unless it is a plain identifier.
pub fn symbol(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if name.bytes().all(is_plain) && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return format!("@{name}");
    }
    let spell = |byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("\\{byte:02X}") };
    format!("@\"{}\"", name.bytes().map(spell).collect::<String>())
}

/// The format nearest to `encoding` that MLIR's verifier accepts. A padded level becomes a loose one. If that is not
/// enough, the result is row-major for a dense format, and CSF for a sparse one.
pub fn nearest_mlir_format(encoding: &Encoding) -> Encoding {
    let loosen_padded = |level: &Level| {
        if level.kind == LevelKind::Padded { Level { kind: LevelKind::Loose, ..*level } } else { *level }
    };
    let levels: Vec<Level> = encoding.levels().iter().map(loosen_padded).collect();
    let is_accepted = |(depth, level): (usize, &Level)| {
        let outer = &levels[..depth];
        let is_part_accepted = match level.part {
            Part::Whole => true,
            Part::Quotient(size) => size > 1,
            Part::Remainder(_) => outer.iter().any(|other| other.dimension == level.dimension),
            Part::Diagonal(_) => false,
        };
        let is_alone_in_blocks = |other: &Level| other.part == Part::Whole || other.dimension == level.dimension;
        is_part_accepted
            && match level.kind {
                LevelKind::Singleton => encoding.has_runs(depth - 1) && !outer[depth - 1].is_full(),
                LevelKind::Structured(_) => {
                    level.part != Part::Whole && outer.iter().all(|other| other.is_full() && is_alone_in_blocks(other))
                }
                _ => true,
            }
    };
    let mut nearest = match levels.iter().enumerate().all(is_accepted) {
        true => Encoding::new(levels.clone()).expect("only the kinds differ"),
        false if encoding.is_dense() => return Encoding::dense(encoding.rank()),
        false => return Encoding::built_in("csf", encoding.rank()).expect("it has levels"),
    };
    (nearest.position_width, nearest.coordinate_width) = (encoding.position_width, encoding.coordinate_width);
    nearest
}

/// Spells `encoding` as a `#sparse_tensor.encoding` attribute. It must be a format that MLIR accepts (see
/// [`nearest_mlir_format`]).
pub fn encoding_text(encoding: &Encoding) -> String {
    let level = |level: &Level| match (level.kind, level.to_string()) {
        (LevelKind::Singleton, text) => {
            text.strip_suffix(')').map_or(format!("{text}(soa)"), |open| format!("{open}, soa)"))
        }
        (_, text) => text,
    };
    let dimensions = Vec::from_iter((0..encoding.rank()).map(|dimension| format!("d{dimension}"))).join(", ");
    let levels = Vec::from_iter(encoding.levels().iter().map(level)).join(", ");
    let widths = [("posWidth", encoding.position_width), ("crdWidth", encoding.coordinate_width)];
    let widths: String =
        widths.iter().filter_map(|(key, width)| Some(format!(", {key} = {}", (*width)?.bits()))).collect();
    format!("#sparse_tensor.encoding<{{ map = ({dimensions}) -> ({levels}){widths} }}>")
}

/// Parses the format of a tensor with `rank` dimensions. The error says why it cannot be imported.
pub fn parse_encoding(text: &str, rank: usize) -> Result<Encoding, String> {
    let format = parse_format(text, Span::new(0, text.len())).map_err(|diagnostic| diagnostic.message);
    let encoding = format.and_then(|format| format.encoding(rank));
    let encoding = encoding.and_then(|encoding| {
        if encoding.fill == Number::ZERO { Ok(encoding) } else { Err("its `implicitVal` is not 0".into()) }
    });
    encoding.map_err(|cause| format!("the encoding `{text}` cannot be imported: {cause}"))
}

/// The format of a value of the MLIR type `ty`. A type with no encoding attribute is dense and row-major.
pub fn encoding_of(ty: &ParsedType) -> Result<Encoding, String> {
    let rank = ty.shape.as_ref().map_or(0, Vec::len);
    ty.encoding.as_ref().map_or(Ok(Encoding::dense(rank)), |text| parse_encoding(text, rank))
}
