//! Attributes as text. The grammar parses every attribute into an untyped [`AttributeSyntax`], and this module converts
//! that to and from the typed fields that the IR stores. Nothing outside `text/` sees an untyped attribute.
//!
//! To use a new Rust type for an attribute, implement [`AttributeValue`] for it here.

use std::fmt;
use std::sync::Arc;

use super::lexer::NameSyntax;
use crate::tile::{AffineForm, GridDimension};
use crate::{
    Assembly, ComplexPart, CoordinateSet, Dataflow, Diagnostic, Dim, GatherMode, Immediate, LARGEST_FACTOR,
    LARGEST_SPREAD, LoopRole, MAX_BLOCK, MachineName, MathFunction, NamedCount, Predicate, QuotedText, ReadAttribute,
    Reduction, Scalar, ScheduledLoop, Span, WorkspaceKind, WriteAttribute,
};

/// An attribute's value as it is written, before its key says what type it should have.
#[derive(Clone, Debug)]
pub(super) enum AttributeSyntax {
    Integer(i64),
    Float(f64),
    Word(Arc<str>),
    Text(Arc<str>),
    List(Vec<AttributeSyntax>),
    /// `name(arguments)`
    Call(Arc<str>, Vec<AttributeSyntax>),
    /// `2 * a + b + 3`. Each term is a weight, and the name that it multiplies if there is one.
    Sum(Vec<(i64, Option<Arc<str>>)>),
}

use crate::{ProductTile, ProductUnit, WAVE_SIZE};
use AttributeSyntax::{Call, Float, Integer, List, Sum, Text, Word};

impl AttributeSyntax {
    pub fn as_integer(&self) -> Option<i64> {
        if let Integer(value) = self { Some(*value) } else { None }
    }

    pub fn as_word(&self) -> Option<&str> {
        if let Word(word) = self { Some(word) } else { None }
    }

    fn as_call(&self) -> Option<(&str, &[AttributeSyntax])> {
        if let Call(name, arguments) = self { Some((name, arguments)) } else { None }
    }
}

impl fmt::Display for AttributeSyntax {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |items: &[AttributeSyntax]| Vec::from_iter(items.iter().map(ToString::to_string)).join(", ");
        match self {
            Integer(value) => write!(f, "{value}"),
            Float(value) => write!(f, "{value:?}"),
            Word(word) => f.write_str(word),
            Text(text) => write!(f, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            List(items) => write!(f, "[{}]", joined(items)),
            Call(name, arguments) => write!(f, "{name}({})", joined(arguments)),
            Sum(terms) => {
                let term = |term: &(i64, Option<Arc<str>>)| match term {
                    (weight, None) => weight.to_string(),
                    (1, Some(name)) => name.to_string(),
                    (weight, Some(name)) => format!("{weight} * {name}"),
                };
                f.write_str(&Vec::from_iter(terms.iter().map(term)).join(" + "))
            }
        }
    }
}

/// A Rust type that an attribute can have.
pub(super) trait AttributeValue: Sized {
    /// How a value of this type is written, for the help under an error: "expected {}".
    fn expected() -> String;

    /// Returns `None` if `syntax` is not a value of this type.
    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self>;

    fn to_syntax(&self) -> AttributeSyntax;
}

/// Converts the attributes written on one operation or function to their types.
pub(super) struct AttributeReader<'a, 's> {
    written: &'a [(NameSyntax<'s>, AttributeSyntax)],
    /// The name of the operation or function, as errors show it, and where that name is.
    owner: (&'a str, Span),
    error: Option<Diagnostic>,
}

impl<'a, 's> AttributeReader<'a, 's> {
    /// Checks that each of the `written` attributes is one of `keys` and is given once, and then converts them with
    /// `read`.
    pub fn read_all<T>(
        written: &'a [(NameSyntax<'s>, AttributeSyntax)],
        keys: &[&'static str],
        owner: (&'a str, Span),
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Result<T, Diagnostic> {
        for (position, (key, _)) in written.iter().enumerate() {
            if !keys.contains(&key.text) {
                let error = Diagnostic::new(key.span, format!("unknown attribute `{}`", key.text));
                return Err(error.suggest(key.text, "attributes", keys.iter().copied()));
            }
            if written[..position].iter().any(|(earlier, _)| earlier.text == key.text) {
                return Err(Diagnostic::new(key.span, format!("`{}` is given twice", key.text)));
            }
        }
        let mut reader = AttributeReader { written, owner, error: None };
        read(&mut reader).ok_or_else(|| reader.error.expect("a failed read records its error"))
    }
}

impl<T: AttributeValue> ReadAttribute<T> for AttributeReader<'_, '_> {
    fn read(&mut self, key: &'static str, default: Option<T>) -> Option<T> {
        let written = self.written.iter().find(|(name, _)| name.text == key);
        let value = written.map_or(default, |(_, syntax)| T::from_syntax(syntax));
        if value.is_none() {
            let (owner, owner_span) = self.owner;
            let error = match written {
                Some((name, syntax)) => {
                    Diagnostic::new(name.span, format!("`{owner}` has a malformed `{key}`: {syntax}"))
                }
                None => Diagnostic::new(owner_span, format!("`{owner}` needs the attribute `{key}`")),
            };
            self.error = Some(error.help(format!("expected {}", T::expected())));
        }
        value
    }
}

/// Collects attributes, and displays them as ` [key = value, ...]`, or as nothing if there are none.
#[derive(Default)]
pub(super) struct AttributeWriter(Vec<(&'static str, AttributeSyntax)>);

impl<T: AttributeValue> WriteAttribute<T> for AttributeWriter {
    fn write(&mut self, key: &'static str, value: &T) {
        self.0.push((key, value.to_syntax()));
    }
}

impl fmt::Display for AttributeWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (key, value)) in self.0.iter().enumerate() {
            write!(f, "{}{key} = {value}", if position > 0 { ", " } else { " [" })?;
        }
        if self.0.is_empty() { Ok(()) } else { f.write_str("]") }
    }
}

/// An attribute that may be left out. `None` is its default, and so is never printed.
impl<T: AttributeValue> AttributeValue for Option<T> {
    fn expected() -> String {
        T::expected()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        T::from_syntax(syntax).map(Some)
    }

    fn to_syntax(&self) -> AttributeSyntax {
        self.as_ref().expect("an absent attribute is not printed").to_syntax()
    }
}

fn list_from_syntax<T: AttributeValue>(syntax: &AttributeSyntax) -> Option<Vec<T>> {
    let List(items) = syntax else { return None };
    items.iter().map(T::from_syntax).collect()
}

fn list_to_syntax<T: AttributeValue>(items: &[T]) -> AttributeSyntax {
    List(items.iter().map(T::to_syntax).collect())
}

/// Implements [`AttributeValue`] from the description of a type's syntax and the bodies of its two conversions.
macro_rules! attribute_values {
    ($($(<$item:ident>)? for $ty:ty: $expected:expr, |$syntax:ident| $parse:expr, |$value:ident| $print:expr;)*) => {$(
        impl $(<$item: AttributeValue>)? AttributeValue for $ty {
            fn expected() -> String {
                $expected.into()
            }

            fn from_syntax($syntax: &AttributeSyntax) -> Option<Self> {
                $parse
            }

            fn to_syntax(&self) -> AttributeSyntax {
                let $value = self;
                $print
            }
        }
    )*};
}

attribute_values! {
    <T> for Vec<T>: format!("a list in which each item is {}", T::expected()),
        |syntax| list_from_syntax(syntax),
        |items| list_to_syntax(items);
    <T> for Arc<[T]>: Vec::<T>::expected(),
        |syntax| list_from_syntax(syntax).map(Arc::from),
        |items| list_to_syntax(items);
    for [i64; 2]: "a list of two integers",
        |syntax| list_from_syntax::<i64>(syntax)?.try_into().ok(),
        |items| list_to_syntax(items);
    for i64: "an integer",
        |syntax| syntax.as_integer(),
        |value| Integer(*value);
    for usize: "an integer that is not negative",
        |syntax| syntax.as_integer()?.try_into().ok(),
        |value| Integer(*value as i64);
    for bool: "0 or 1",
        |syntax| [false, true].get(usize::from_syntax(syntax)?).copied(),
        |value| Integer((*value).into());
    for ComplexPart: "0 for the real part or 1 for the imaginary part",
        |syntax| ComplexPart::BOTH.get(usize::from_syntax(syntax)?).copied(),
        |part| Integer(*part as i64);
    for Arc<str>: "a name",
        |syntax| syntax.as_word().map(Arc::from),
        |name| Word(name.clone());
    for QuotedText: "a string in quotes",
        |syntax| if let Text(text) = syntax { Some(QuotedText(text.clone())) } else { None },
        |text| Text(text.0.clone());
    for MachineName: "the name of a bundled machine, such as \"bow\"",
        |syntax| if let Text(name) | Word(name) = syntax { Some(MachineName(name.clone())) } else { None },
        |name| Text(name.0.clone());
    for Scalar: "the name of a type, such as f32",
        |syntax| Scalar::from_name(syntax.as_word()?),
        |scalar| Word(scalar.name().into());
    for Reduction: one_of(Reduction::NAMES),
        |syntax| Reduction::from_name(syntax.as_word()?),
        |reduction| Word(reduction.name().into());
    for Predicate: one_of(Predicate::ALL.iter().map(|predicate| predicate.name())),
        |syntax| Predicate::from_name(syntax.as_word()?),
        |predicate| Word(predicate.name().into());
    for GatherMode: one_of(GatherMode::ALL.iter().map(|mode| mode.name())),
        |syntax| GatherMode::from_name(syntax.as_word()?),
        |mode| Word(mode.name().into());
    for Dataflow: one_of(Dataflow::ALL.iter().map(|dataflow| dataflow.name())),
        |syntax| Dataflow::from_name(syntax.as_word()?),
        |dataflow| Word(dataflow.name().into());
    for MathFunction: "a known function, such as sin or hypot",
        |syntax| MathFunction::from_name(syntax.as_word()?),
        |function| Word(function.name().into());
}

/// Joins names as `a, b or c`.
fn one_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = Vec::from_iter(names);
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}

/// Parses `d3`, which names the parameter or variable at position 3.
fn variable_position(name: &str) -> Option<usize> {
    name.strip_prefix('d')?.parse().ok()
}

fn variable_name(position: usize) -> Arc<str> {
    format!("d{position}").into()
}

impl AttributeValue for Immediate {
    fn expected() -> String {
        "a number".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        match syntax {
            Integer(value) => Some(Immediate::Integer(*value)),
            Float(value) => Some(Immediate::Float(value.to_bits())),
            // The lexer takes `inf` and `NaN` for names.
            Word(word) => word.parse().ok().map(|value: f64| Immediate::Float(value.to_bits())),
            _ => None,
        }
    }

    fn to_syntax(&self) -> AttributeSyntax {
        match *self {
            Immediate::Integer(value) => Integer(value),
            Immediate::Float(bits) => Float(f64::from_bits(bits)),
        }
    }
}

impl AttributeValue for NamedCount {
    fn expected() -> String {
        "`NAME(NUMBER)`".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        let (name, &[Integer(count)]) = syntax.as_call()? else { return None };
        Some(NamedCount { name: name.into(), count })
    }

    fn to_syntax(&self) -> AttributeSyntax {
        Call(self.name.clone(), vec![Integer(self.count)])
    }
}

impl AttributeValue for crate::SizeRule {
    fn expected() -> String {
        "`equal(SIZE, SIZE, \"fault\")`".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        let ("equal", [left, right, Text(fault)]) = syntax.as_call()? else { return None };
        Some(Self { left: Dim::from_syntax(left)?, right: Dim::from_syntax(right)?, fault: fault.clone() })
    }

    fn to_syntax(&self) -> AttributeSyntax {
        Call("equal".into(), vec![self.left.to_syntax(), self.right.to_syntax(), Text(self.fault.clone())])
    }
}

/// The operators of a [`Dim`]'s formula, and their names in an attribute.
const DIM_OPERATORS: [(char, &str); 6] =
    [('+', "add"), ('-', "sub"), ('*', "mul"), ('/', "div"), ('<', "min"), ('>', "max")];

impl AttributeValue for Dim {
    fn expected() -> String {
        "a size, such as 8, N or `add(N, 1)`".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        match syntax {
            Integer(size) => u64::try_from(*size).ok().map(Dim::Fixed),
            Word(name) => Some(Dim::Named(name.clone())),
            Call(name, operands) if let [left, right] = &operands[..] => {
                let (operator, _) = DIM_OPERATORS.into_iter().find(|(_, known)| *known == &**name)?;
                Some(Dim::formula(operator, Dim::from_syntax(left)?, Dim::from_syntax(right)?))
            }
            _ => None,
        }
    }

    fn to_syntax(&self) -> AttributeSyntax {
        match self {
            Dim::Fixed(size) => Integer(*size as i64),
            Dim::Named(name) => Word(name.clone()),
            Dim::Formula(formula) => {
                let (operator, left, right) = &**formula;
                let (_, name) = DIM_OPERATORS.into_iter().find(|(known, _)| known == operator).expect("an operator");
                Call(name.into(), vec![left.to_syntax(), right.to_syntax()])
            }
        }
    }
}

impl AttributeValue for Assembly {
    fn expected() -> String {
        "a workspace kind such as hashed, list or bitmap2, or counted or collected".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        match syntax.as_word()? {
            "counted" => Some(Assembly::Counted),
            "collected" => Some(Assembly::Collected),
            word => WorkspaceKind::from_name(word).filter(|kind| !kind.is_shared()).map(Assembly::Workspace),
        }
    }

    fn to_syntax(&self) -> AttributeSyntax {
        Word(match self {
            Assembly::Counted => "counted".into(),
            Assembly::Collected => "collected".into(),
            Assembly::Workspace(kind) => kind.to_string().into(),
        })
    }
}

/// The numbers that stand for a tile in the text form: its fields, in order.
fn tile_sizes(ProductTile { rows, columns, depth_bytes, stages, unit }: ProductTile) -> Vec<u32> {
    let unit = match unit {
        ProductUnit::Warpgroup => vec![],
        ProductUnit::Warp { columns } => vec![columns],
        ProductUnit::Wave { columns } => vec![columns, WAVE_SIZE as u32],
    };
    [vec![rows, columns, depth_bytes, stages], unit].concat()
}

fn product_tile(sizes: &[u32]) -> Option<ProductTile> {
    let [rows, columns, depth_bytes, stages, ref unit @ ..] = *sizes else { return None };
    let unit = match *unit {
        [] => ProductUnit::Warpgroup,
        [columns] => ProductUnit::Warp { columns },
        [columns, threads] if i64::from(threads) == WAVE_SIZE => ProductUnit::Wave { columns },
        _ => return None,
    };
    Some(ProductTile { rows, columns, depth_bytes, stages, unit }).filter(|tile| tile.is_valid())
}

impl AttributeValue for ProductTile {
    fn expected() -> String {
        "the rows, columns, bytes of depth and stages of a tile, then any columns of a warp, and 64 for a wave".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        let sizes = Vec::<i64>::from_syntax(syntax)?.into_iter().map(|size| u32::try_from(size).ok());
        product_tile(&sizes.collect::<Option<Vec<_>>>()?)
    }

    fn to_syntax(&self) -> AttributeSyntax {
        Vec::from_iter(tile_sizes(*self).into_iter().map(i64::from)).to_syntax()
    }
}

impl AttributeValue for ScheduledLoop {
    fn expected() -> String {
        "a loop such as `serial(d0)`, `thread(d0, 16)` or `vector(d1, 8, 2)`".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        let (name, [index, factors @ ..]) = syntax.as_call()? else { return None };
        let largest = match name {
            "block" | "sweep" => MAX_BLOCK,
            "spread" => LARGEST_SPREAD,
            _ => LARGEST_FACTOR,
        };
        let factor = |syntax: &AttributeSyntax| {
            u32::try_from(syntax.as_integer()?).ok().filter(|factor| (1..=largest).contains(factor))
        };
        let role = match (name, factors.iter().map(factor).collect::<Option<Vec<_>>>()?.as_slice()) {
            ("thread", &[tasks]) => LoopRole::Thread { tasks },
            ("block", &[size]) => LoopRole::Block { size },
            ("sweep", sizes @ ([] | [_])) => LoopRole::Sweep { size: sizes.first().copied() },
            ("prefetch", &[distance]) => LoopRole::Prefetch { distance },
            ("readahead", &[distance]) => LoopRole::Readahead { distance },
            ("spread", &[threads]) => LoopRole::Spread { threads },
            ("filter", []) => LoopRole::Filter,
            ("stage", []) => LoopRole::Stage,
            ("join", []) => LoopRole::Join,
            ("balance", &[share]) => LoopRole::Balance { share },
            ("mma", sizes) => LoopRole::Mma(product_tile(sizes)?),
            ("serial", []) => LoopRole::SERIAL,
            ("unroll", &[unroll]) => LoopRole::Visit { lanes: 1, unroll },
            ("vector", &[lanes, unroll]) => LoopRole::Visit { lanes, unroll },
            _ => return None,
        };
        Some(ScheduledLoop { index: variable_position(index.as_word()?)?, role })
    }

    fn to_syntax(&self) -> AttributeSyntax {
        let (name, factors) = match self.role {
            LoopRole::Thread { tasks } => ("thread", vec![tasks]),
            LoopRole::Block { size } => ("block", vec![size]),
            LoopRole::Sweep { size } => ("sweep", Vec::from_iter(size)),
            LoopRole::Prefetch { distance } => ("prefetch", vec![distance]),
            LoopRole::Readahead { distance } => ("readahead", vec![distance]),
            LoopRole::Spread { threads } => ("spread", vec![threads]),
            LoopRole::Filter => ("filter", vec![]),
            LoopRole::Stage => ("stage", vec![]),
            LoopRole::Join => ("join", vec![]),
            LoopRole::Balance { share } => ("balance", vec![share]),
            LoopRole::Mma(tile) => ("mma", tile_sizes(tile)),
            LoopRole::Visit { lanes: 1, unroll: 1 } => ("serial", vec![]),
            LoopRole::Visit { lanes: 1, unroll } => ("unroll", vec![unroll]),
            LoopRole::Visit { lanes, unroll } => ("vector", vec![lanes, unroll]),
        };
        let factors = factors.into_iter().map(|factor| Integer(factor.into()));
        Call(name.into(), [Word(variable_name(self.index))].into_iter().chain(factors).collect())
    }
}

impl AttributeValue for Arc<CoordinateSet> {
    fn expected() -> String {
        "`all`, `stored(N)`, `when(N)`, or a `union(...)` or `intersection(...)` of such sets".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        set_from_syntax(syntax).map(Arc::new)
    }

    fn to_syntax(&self) -> AttributeSyntax {
        set_to_syntax(self)
    }
}

fn set_from_syntax(syntax: &AttributeSyntax) -> Option<CoordinateSet> {
    let Some((name, arguments)) = syntax.as_call() else {
        return (syntax.as_word() == Some("all")).then_some(CoordinateSet::All);
    };
    let parts = || arguments.iter().map(set_from_syntax).collect::<Option<_>>();
    match (name, arguments) {
        ("stored", [level]) => usize::from_syntax(level).map(CoordinateSet::Stored),
        ("when", [flag]) => usize::from_syntax(flag).map(CoordinateSet::When),
        ("union", [_, ..]) => parts().map(CoordinateSet::Union),
        ("intersection", [_, ..]) => parts().map(CoordinateSet::Intersection),
        _ => None,
    }
}

pub(super) fn set_to_syntax(set: &CoordinateSet) -> AttributeSyntax {
    match set {
        CoordinateSet::All => Word("all".into()),
        CoordinateSet::Stored(level) => Call("stored".into(), vec![level.to_syntax()]),
        CoordinateSet::When(flag) => Call("when".into(), vec![flag.to_syntax()]),
        CoordinateSet::Union(parts) => Call("union".into(), parts.iter().map(set_to_syntax).collect()),
        CoordinateSet::Intersection(parts) => Call("intersection".into(), parts.iter().map(set_to_syntax).collect()),
    }
}

impl AttributeValue for GridDimension {
    fn expected() -> String {
        "`parallel(N)` or `sequential(N)`, with N from 1 to 2^24".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        let (name @ ("parallel" | "sequential"), &[Integer(size)]) = syntax.as_call()? else { return None };
        let size = u64::try_from(size).ok().filter(|size| (1..=GridDimension::LARGEST).contains(size))?;
        Some(GridDimension { is_parallel: name == "parallel", size })
    }

    fn to_syntax(&self) -> AttributeSyntax {
        Call(if self.is_parallel { "parallel" } else { "sequential" }.into(), vec![Integer(self.size as i64)])
    }
}

impl AttributeValue for AffineForm {
    fn expected() -> String {
        "an affine form, such as `64 * d0 + d1 + 8`".into()
    }

    fn from_syntax(syntax: &AttributeSyntax) -> Option<Self> {
        let terms = match syntax {
            Integer(offset) => &vec![(*offset, None)],
            Word(name) => &vec![(1, Some(name.clone()))],
            Sum(terms) => terms,
            _ => return None,
        };
        terms.iter().try_fold(AffineForm::default(), |mut form, (weight, name)| {
            match name {
                Some(name) => form.terms.push((*weight, variable_position(name)?)),
                None => form.offset = form.offset.checked_add(*weight)?,
            }
            Some(form)
        })
    }

    fn to_syntax(&self) -> AttributeSyntax {
        let named = self.terms.iter().map(|&(weight, position)| (weight, Some(variable_name(position))));
        let has_constant = self.offset != 0 || self.terms.is_empty();
        Sum(named.chain(has_constant.then_some((self.offset, None))).collect())
    }
}
