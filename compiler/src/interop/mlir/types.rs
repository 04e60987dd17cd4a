//! Elements and formats, as MLIR has them.
//!
//! Where it has no word for one, a function's signature holds the nearest that has the same entries, and an attribute
//! says what that stands for.

use sparsec_dialects::{Encoding, Level, LevelKind, MathFunction, Part, Scalar};

/// The attributes of an argument or a result.
pub const ELEMENT: &str = "sparsec.element";
pub const FORMAT: &str = "sparsec.format";
pub const STATIC: &str = "sparsec.static";

/// MLIR's arithmetic takes only integers that have no sign of their own.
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

/// An `index` is held as an `i64`.
pub fn element_named(text: &str) -> Option<Scalar> {
    let found = Scalar::ALL.iter().map(|&own| signless(own)).find(|&own| element_text(own) == text)?;
    Some(if found == Scalar::Index { Scalar::I64 } else { found })
}

pub fn function_name(function: MathFunction) -> String {
    let is_arith = function.scalar() == Scalar::I64 || function == MathFunction::Remainder;
    format!("{}.{}", if is_arith { "arith" } else { "math" }, function.name())
}

/// Whether it divides integers.
pub fn is_a_division(function: MathFunction) -> bool {
    use MathFunction::*;
    matches!(function, Quotient | FloorQuotient | CeilQuotient | UnsignedQuotient | SignedRemainder | UnsignedRemainder)
}

/// A symbol, in quotes unless it is a plain word.
pub fn symbol(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if name.bytes().all(is_plain) && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return format!("@{name}");
    }
    let spell = |byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("\\{byte:02X}") };
    format!("@\"{}\"", name.bytes().map(spell).collect::<String>())
}

/// The nearest format that MLIR's verifier accepts.
pub fn stand_in(encoding: &Encoding) -> Encoding {
    let loosened = |level: &Level| {
        if level.kind == LevelKind::Padded { Level { kind: LevelKind::Loose, ..*level } } else { *level }
    };
    let levels: Vec<Level> = encoding.levels().iter().map(loosened).collect();
    let is_accepted = |(number, level): (usize, &Level)| {
        let outer = &levels[..number];
        let has_its_part = match level.part {
            Part::Whole => true,
            Part::Quotient(size) => size > 1,
            Part::Remainder(_) => outer.iter().any(|own| own.dimension == level.dimension),
            Part::Diagonal(_) => false,
        };
        let is_alone_in_blocks = |own: &Level| own.part == Part::Whole || own.dimension == level.dimension;
        has_its_part
            && match level.kind {
                LevelKind::Singleton => encoding.has_runs(number - 1) && !outer[number - 1].is_full(),
                LevelKind::Structured(_) => {
                    level.part != Part::Whole && outer.iter().all(|own| own.is_full() && is_alone_in_blocks(own))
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

/// The attribute for a format that is its own stand-in.
pub fn encoding_text(encoding: &Encoding) -> String {
    let level = |level: &Level| match (level.kind, level.to_string()) {
        (LevelKind::Singleton, text) => {
            text.strip_suffix(')').map_or(format!("{text}(soa)"), |open| format!("{open}, soa)"))
        }
        (_, text) => text,
    };
    let dimensions = Vec::from_iter((0..encoding.rank()).map(|number| format!("d{number}"))).join(", ");
    let levels = Vec::from_iter(encoding.levels().iter().map(level)).join(", ");
    let widths = [("posWidth", encoding.position_width), ("crdWidth", encoding.coordinate_width)];
    let widths: String =
        widths.iter().filter_map(|(key, width)| Some(format!(", {key} = {}", (*width)?.bits()))).collect();
    format!("#sparse_tensor.encoding<{{ map = ({dimensions}) -> ({levels}){widths} }}>")
}
