//! Formats as users write them: a built-in name, or the body of MLIR's `#sparse_tensor.encoding`.

use super::attribute::{AttributeSyntax, AttributeValue};
use super::lexer::NameSyntax;
use crate::{Diagnostic, Encoding, Immediate, IndexWidth, Level, LevelKind, MAX_BLOCK, Number, Part, Span};

/// A storage format as it is written. Unlike an [`Encoding`], it need not have a rank yet: `csr` suits any rank from 2
/// up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format {
    map: FormatMap,
    position_width: Option<IndexWidth>,
    coordinate_width: Option<IndexWidth>,
    fill: Number,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum FormatMap {
    BuiltIn(&'static str, Vec<u32>),
    Levels(Encoding),
}

/// The value of one key in a format's braces.
pub(super) enum FormatSetting<'s> {
    Map(Vec<NameSyntax<'s>>, Vec<LevelSyntax<'s>>),
    Named(Format),
    Value(AttributeSyntax),
}

/// What follows the dimension in a level's expression, such as `floordiv 4` or `- i`.
pub(super) enum LevelOperator<'s> {
    /// `floordiv` or `mod`, and its divisor.
    Block(NameSyntax<'s>, i64),
    Minus(NameSyntax<'s>),
}

pub(super) struct LevelSyntax<'s> {
    pub dimension: NameSyntax<'s>,
    pub operation: Option<LevelOperator<'s>>,
    pub kind: NameSyntax<'s>,
    pub sizes: Vec<i64>,
    pub properties: Vec<NameSyntax<'s>>,
}

impl Format {
    pub const DENSE: Format = Format {
        map: FormatMap::BuiltIn("dense", Vec::new()),
        position_width: None,
        coordinate_width: None,
        fill: Number::ZERO,
    };

    pub fn built_in(name: &str, sizes: &[i64], span: Span) -> Result<Format, Diagnostic> {
        let name = Encoding::BUILT_IN.into_iter().find(|known| *known == name).ok_or_else(|| {
            Diagnostic::new(span, format!("unknown format `{name}`")).suggest(
                name,
                "built-in formats",
                Encoding::BUILT_IN,
            )
        })?;
        let sizes: Vec<u32> = sizes.iter().map(|&size| block(size, span)).collect::<Result<_, _>>()?;
        Encoding::sized(name, &sizes, 2).map_err(|message| Diagnostic::new(span, message))?;
        Ok(Format { map: FormatMap::BuiltIn(name, sizes), ..Format::DENSE })
    }

    pub fn encoding(&self, rank: usize) -> Result<Encoding, String> {
        let mut encoding = match &self.map {
            FormatMap::BuiltIn(name, sizes) => Encoding::sized(name, sizes, rank)?,
            FormatMap::Levels(encoding) if encoding.rank() == rank => encoding.clone(),
            FormatMap::Levels(encoding) => {
                return Err(format!("the format is for tensors of rank {}, not {rank}", encoding.rank()));
            }
        };
        let levels = encoding.levels();
        let (positions, coordinates) =
            (levels.iter().any(Level::has_positions), levels.iter().any(Level::has_coordinates));
        encoding.position_width = self.position_width.filter(|_| positions);
        encoding.coordinate_width = self.coordinate_width.filter(|_| coordinates);
        encoding.fill = self.fill;
        Ok(encoding)
    }

    pub(super) fn from_settings(
        settings: &[(NameSyntax, FormatSetting, Span)],
        whole: Span,
    ) -> Result<Format, Diagnostic> {
        const KEYS: [&str; 5] = ["map", "posWidth", "crdWidth", "implicitVal", "explicitVal"];
        let mut format = Format::DENSE;
        for (position, (key, setting, span)) in settings.iter().enumerate() {
            if settings[..position].iter().any(|(earlier, ..)| earlier.text == key.text) {
                return Err(Diagnostic::new(key.span, format!("`{}` is given twice", key.text)));
            }
            match (key.text, setting) {
                ("map", FormatSetting::Map(dimensions, levels)) => {
                    format.map = FormatMap::Levels(map(dimensions, levels, *span)?)
                }
                ("map", FormatSetting::Value(AttributeSyntax::Word(name))) => {
                    format.map = Format::built_in(name, &[], *span)?.map
                }
                ("map", FormatSetting::Named(named)) => format.map = named.map.clone(),
                ("posWidth", FormatSetting::Value(bits)) => format.position_width = width(bits, *span)?,
                ("crdWidth", FormatSetting::Value(bits)) => format.coordinate_width = width(bits, *span)?,
                ("implicitVal", FormatSetting::Value(value)) => format.fill = fill(value, *span)?,
                // MLIR uses this to promise that all stored values are equal. We store and read them regardless.
                ("explicitVal", FormatSetting::Value(_)) => {}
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
fn width(bits: &AttributeSyntax, span: Span) -> Result<Option<IndexWidth>, Diagnostic> {
    match bits.as_integer().map(|bits| (bits, IndexWidth::from_bits(bits as u64))) {
        Some((0, _)) => Ok(None),
        Some((_, Some(width))) => Ok(Some(width)),
        _ => Err(Diagnostic::new(span, format!("`{bits}` is not a width")).help("use 8, 16, 32 or 64")),
    }
}

fn fill(value: &AttributeSyntax, span: Span) -> Result<Number, Diagnostic> {
    let truth = value.as_word().and_then(|word| word.parse::<bool>().ok()).map(|truth| Number::integer(truth.into()));
    truth
        .or(Immediate::from_syntax(value).map(Immediate::to_number))
        .ok_or_else(|| Diagnostic::new(span, format!("`{value}` is not a number")))
}

fn block(size: i64, span: Span) -> Result<u32, Diagnostic> {
    let fitting = u32::try_from(size).ok().filter(|size| (1..=MAX_BLOCK).contains(size));
    fitting.ok_or_else(|| Diagnostic::new(span, format!("the size of a block must be from 1 to 2^30, not {size}")))
}

fn map(dimensions: &[NameSyntax], levels: &[LevelSyntax], span: Span) -> Result<Encoding, Diagnostic> {
    let levels: Vec<Level> = levels.iter().map(|syntax| level(dimensions, syntax)).collect::<Result<_, _>>()?;
    if let Some((_, name)) =
        dimensions.iter().enumerate().find(|&(dimension, _)| levels.iter().all(|level| level.dimension != dimension))
    {
        let error = Diagnostic::new(name.span, format!("the dimension `{}` has no level", name.text));
        let has_diagonals = levels.iter().any(|level| matches!(level.part, Part::Diagonal(_)));
        return Err(if has_diagonals {
            error.help("a diagonal `j - i` goes with a level `j`, not `i`")
        } else {
            error
        });
    }
    Encoding::new(levels).map_err(|message| Diagnostic::new(span, message))
}

fn level(dimensions: &[NameSyntax], syntax: &LevelSyntax) -> Result<Level, Diagnostic> {
    let unknown = |name: NameSyntax, kind: &str, kinds: &str, known: &[&str]| {
        Diagnostic::new(name.span, format!("unknown {kind} `{}`", name.text)).suggest(
            name.text,
            kinds,
            known.iter().copied(),
        )
    };
    let names: Vec<&str> = dimensions.iter().map(|name| name.text).collect();
    let dimension_of = |name: NameSyntax| {
        names
            .iter()
            .position(|known| *known == name.text)
            .ok_or_else(|| unknown(name, "dimension", "dimensions", &names))
    };
    let first = dimension_of(syntax.dimension)?;
    let (dimension, part) = match syntax.operation {
        None => (first, Part::Whole),
        Some(LevelOperator::Minus(second)) => (dimension_of(second)?, Part::Diagonal(first)),
        Some(LevelOperator::Block(operator, size)) => match operator.text {
            "floordiv" => (first, Part::Quotient(block(size, operator.span)?)),
            "mod" => (first, Part::Remainder(block(size, operator.span)?)),
            _ => return Err(unknown(operator, "operator", "operators", &["floordiv", "mod"])),
        },
    };
    const KINDS: [&str; 7] = ["dense", "batch", "compressed", "loose_compressed", "padded", "singleton", "structured"];
    let NameSyntax { text, span } = syntax.kind;
    let kind = match (text, &syntax.sizes[..], part) {
        ("dense" | "batch", [], _) => LevelKind::Dense,
        ("compressed", [], _) => LevelKind::Compressed,
        ("loose_compressed", [], _) => LevelKind::Loose,
        ("padded", [], _) => LevelKind::Padded,
        ("singleton", [], _) => LevelKind::Singleton,
        ("structured", &[kept], Part::Whole) => LevelKind::Structured(block(kept, span)?),
        ("structured", &[kept, group], Part::Remainder(size)) if group == size.into() => {
            LevelKind::Structured(block(kept, span)?)
        }
        ("structured", ..) => {
            return Err(Diagnostic::new(span, "a structured level keeps some of each group of a dimension")
                .help("write `j floordiv 4 : dense, j mod 4 : structured[2, 4]`"));
        }
        _ if KINDS.contains(&text) => return Err(Diagnostic::new(span, format!("the level `{text}` takes no sizes"))),
        _ => return Err(unknown(syntax.kind, "level", "levels", &KINDS)),
    };
    let mut level = Level { part, ..Level::new(dimension, kind) };
    for &property in &syntax.properties {
        match property.text {
            "nonunique" => level.unique = false,
            "nonordered" => level.ordered = false,
            // MLIR's "structure of arrays" is the only layout here: each level has a separate array of coordinates.
            "soa" => {}
            _ => return Err(unknown(property, "property", "properties", &["nonunique", "nonordered", "soa"])),
        }
    }
    Ok(level)
}
