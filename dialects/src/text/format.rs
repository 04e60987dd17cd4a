//! Formats as users write them: a built-in name, or the body of MLIR's `#sparse_tensor.encoding`.

use super::syntax::Name;
use crate::{Attribute, Diagnostic, Encoding, IndexWidth, Level, LevelKind, Span};

/// An encoding whose rank may still be open, as that of `csr` is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format {
    map: Map,
    position_width: Option<IndexWidth>,
    coordinate_width: Option<IndexWidth>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Map {
    BuiltIn(&'static str),
    Levels(Encoding),
}

pub(super) enum Setting<'s> {
    Map(Vec<Name<'s>>, Vec<LevelSyntax<'s>>),
    Value(Attribute),
}

pub(super) struct LevelSyntax<'s> {
    pub dimension: Name<'s>,
    /// `floordiv` or `mod`.
    pub operator: Option<Name<'s>>,
    pub kind: Name<'s>,
    pub properties: Vec<Name<'s>>,
}

impl Format {
    pub const DENSE: Format = Format { map: Map::BuiltIn("dense"), position_width: None, coordinate_width: None };

    pub fn built_in(name: &str, span: Span) -> Result<Format, Diagnostic> {
        match Encoding::BUILT_IN.into_iter().find(|known| *known == name) {
            Some(name) => Ok(Format { map: Map::BuiltIn(name), ..Format::DENSE }),
            None if matches!(name, "bsr" | "nm" | "dia" | "ell") => {
                Err(Diagnostic::unsupported(span, format!("the format `{name}`")))
            }
            None => Err(Diagnostic::new(span, format!("unknown format `{name}`")).suggest(
                name,
                "built-in formats",
                Encoding::BUILT_IN,
            )),
        }
    }

    pub fn encoding(&self, rank: usize) -> Result<Encoding, String> {
        let mut encoding = match &self.map {
            Map::BuiltIn(name) => Encoding::built_in(name, rank)?,
            Map::Levels(encoding) if encoding.rank() == rank => encoding.clone(),
            Map::Levels(encoding) => {
                return Err(format!("the format is for tensors of rank {}, not {rank}", encoding.rank()));
            }
        };
        let levels = encoding.levels();
        let (positions, coordinates) =
            (levels.iter().any(Level::has_positions), levels.iter().any(Level::has_coordinates));
        encoding.position_width = self.position_width.filter(|_| positions);
        encoding.coordinate_width = self.coordinate_width.filter(|_| coordinates);
        Ok(encoding)
    }

    pub(super) fn from_settings(settings: &[(Name, Setting, Span)], whole: Span) -> Result<Format, Diagnostic> {
        const KEYS: [&str; 5] = ["map", "posWidth", "crdWidth", "implicitVal", "explicitVal"];
        let mut format = Format::DENSE;
        for (number, (key, setting, span)) in settings.iter().enumerate() {
            if settings[..number].iter().any(|(earlier, ..)| earlier.text == key.text) {
                return Err(Diagnostic::new(key.span, format!("`{}` is given twice", key.text)));
            }
            match (key.text, setting) {
                ("map", Setting::Map(dimensions, levels)) => format.map = Map::Levels(map(dimensions, levels, *span)?),
                ("map", Setting::Value(Attribute::Word(name))) => format.map = Format::built_in(name, *span)?.map,
                ("posWidth", Setting::Value(bits)) => format.position_width = width(bits, *span)?,
                ("crdWidth", Setting::Value(bits)) => format.coordinate_width = width(bits, *span)?,
                ("implicitVal", Setting::Value(value))
                    if value.as_integer() == Some(0) || value.as_float() == Some(0.0) => {}
                ("implicitVal", Setting::Value(_)) => {
                    return Err(Diagnostic::unsupported(*span, "a non-zero `implicitVal`"));
                }
                // A promise about the values, which are stored and read all the same.
                ("explicitVal", Setting::Value(_)) => {}
                (known, _) if KEYS.contains(&known) => {
                    return Err(Diagnostic::new(*span, format!("malformed `{known}`")));
                }
                (unknown, _) => {
                    return Err(
                        Diagnostic::new(key.span, format!("unknown key `{unknown}`")).suggest(unknown, "keys", KEYS)
                    );
                }
            }
        }
        match settings.iter().any(|(key, ..)| key.text == "map") {
            true => Ok(format),
            false => Err(Diagnostic::new(whole, "the format has no `map`")
                .help("add one, such as `map = (i, j) -> (i : dense, j : compressed)`")),
        }
    }
}

/// As in MLIR, a width of 0 is the same as none.
fn width(bits: &Attribute, span: Span) -> Result<Option<IndexWidth>, Diagnostic> {
    match bits.as_integer().map(|bits| (bits, IndexWidth::from_bits(bits as u64))) {
        Some((0, _)) => Ok(None),
        Some((_, Some(width))) => Ok(Some(width)),
        _ => Err(Diagnostic::new(span, format!("`{bits}` is not a width")).help("use 8, 16, 32 or 64")),
    }
}

fn map(dimensions: &[Name], levels: &[LevelSyntax], span: Span) -> Result<Encoding, Diagnostic> {
    let levels: Vec<Level> = levels.iter().map(|syntax| level(dimensions, syntax)).collect::<Result<_, _>>()?;
    if levels.len() != dimensions.len() {
        let message = format!("the map has {} dimensions but {} levels", dimensions.len(), levels.len());
        return Err(Diagnostic::new(span, message).help("give each dimension one level"));
    }
    Encoding::new(levels).map_err(|message| Diagnostic::new(span, message))
}

fn level(dimensions: &[Name], syntax: &LevelSyntax) -> Result<Level, Diagnostic> {
    let unknown = |name: Name, kind: &str, kinds: &str, known: &[&str]| {
        Diagnostic::new(name.span, format!("unknown {kind} `{}`", name.text)).suggest(
            name.text,
            kinds,
            known.iter().copied(),
        )
    };
    let names: Vec<&str> = dimensions.iter().map(|name| name.text).collect();
    let dimension = names.iter().position(|name| *name == syntax.dimension.text);
    let dimension = dimension.ok_or_else(|| unknown(syntax.dimension, "dimension", "dimensions", &names))?;
    if let Some(operator) = syntax.operator {
        return Err(match operator.text {
            "floordiv" | "mod" => Diagnostic::unsupported(operator.span, "a block map"),
            _ => unknown(operator, "operator", "operators", &["floordiv", "mod"]),
        });
    }
    let kind = match syntax.kind.text {
        "dense" | "batch" => LevelKind::Dense,
        "compressed" => LevelKind::Compressed,
        "singleton" => LevelKind::Singleton,
        "loose_compressed" | "structured" => {
            return Err(Diagnostic::unsupported(syntax.kind.span, format!("the level `{}`", syntax.kind.text)));
        }
        _ => return Err(unknown(syntax.kind, "level", "levels", &["dense", "batch", "compressed", "singleton"])),
    };
    let mut level = Level::new(dimension, kind);
    for &property in &syntax.properties {
        match property.text {
            "nonunique" => level.unique = false,
            "nonordered" => level.ordered = false,
            // Each level has its own array of coordinates in any case.
            "soa" => {}
            _ => return Err(unknown(property, "property", "properties", &["nonunique", "nonordered", "soa"])),
        }
    }
    Ok(level)
}
