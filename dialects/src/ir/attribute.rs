//! Constant data attached to operations and functions.

use std::fmt;
use std::sync::Arc;

use crate::Dim;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Integer(i64),
    /// The bits of an `f64`, so that attributes can be compared and hashed.
    Float(u64),
    Word(Arc<str>),
    Text(Arc<str>),
    List(Vec<Attribute>),
    /// `name(arguments)`: a record.
    Call(Arc<str>, Vec<Attribute>),
    /// `2 * a + b + 3`: numbers, each times a name or alone.
    Sum(Vec<(i64, Option<Arc<str>>)>),
}

impl Attribute {
    pub fn float(value: f64) -> Attribute {
        Attribute::Float(value.to_bits())
    }

    pub fn word(word: &str) -> Attribute {
        Attribute::Word(word.into())
    }

    pub fn integers(numbers: impl IntoIterator<Item = u64>) -> Attribute {
        Attribute::List(numbers.into_iter().map(|number| Attribute::Integer(number as i64)).collect())
    }

    pub fn dim(size: &Dim) -> Attribute {
        match size {
            Dim::Fixed(size) => Attribute::Integer(*size as i64),
            Dim::Named(name) => Attribute::Word(name.clone()),
            Dim::Formula(formula) => {
                let (_, name) = Dim::OPERATORS.into_iter().find(|(own, _)| *own == formula.0).expect("an operator");
                Attribute::Call(name.into(), vec![Attribute::dim(&formula.1), Attribute::dim(&formula.2)])
            }
        }
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let Attribute::Integer(value) = self { Some(*value) } else { None }
    }

    /// A float, which may be written `inf` or `NaN`.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Attribute::Float(bits) => Some(f64::from_bits(*bits)),
            Attribute::Word(word) => word.parse().ok(),
            _ => None,
        }
    }

    pub fn as_word(&self) -> Option<&str> {
        if let Attribute::Word(word) = self { Some(word) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Attribute::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Attribute]> {
        if let Attribute::List(items) = self { Some(items) } else { None }
    }

    pub fn as_integers(&self) -> Option<Vec<i64>> {
        self.as_list()?.iter().map(Attribute::as_integer).collect()
    }

    pub fn as_dim(&self) -> Option<Dim> {
        match self {
            Attribute::Integer(size) => u64::try_from(*size).ok().map(Dim::Fixed),
            Attribute::Word(name) => Some(Dim::Named(name.clone())),
            Attribute::Call(name, operands) if operands.len() == 2 => {
                let (operator, _) = Dim::OPERATORS.into_iter().find(|(_, own)| *own == &**name)?;
                Some(Dim::formula(operator, operands[0].as_dim()?, operands[1].as_dim()?))
            }
            _ => None,
        }
    }
}

/// Named attributes, in the order in which they print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attributes(Vec<(&'static str, Attribute)>);

impl Attributes {
    pub const NONE: Attributes = Attributes(Vec::new());

    pub fn of(key: &'static str, value: Attribute) -> Attributes {
        Attributes(vec![(key, value)])
    }

    pub fn with(self, key: &'static str, value: Attribute) -> Attributes {
        let mut attributes = self.without(key);
        attributes.0.push((key, value));
        attributes
    }

    pub fn and(self, others: Attributes) -> Attributes {
        others.0.into_iter().fold(self, |attributes, (key, value)| attributes.with(key, value))
    }

    /// Sets an integer, or leaves it out where it equals its `default`.
    pub fn with_integer(self, key: &'static str, value: i64, default: i64) -> Attributes {
        if value == default { self.without(key) } else { self.with(key, Attribute::Integer(value)) }
    }

    /// With a list of `numbers`, unless there are none.
    pub fn with_numbers(self, key: &'static str, numbers: impl IntoIterator<Item = usize>) -> Attributes {
        let numbers: Vec<Attribute> = numbers.into_iter().map(|number| Attribute::Integer(number as i64)).collect();
        if numbers.is_empty() { self.without(key) } else { self.with(key, Attribute::List(numbers)) }
    }

    /// The list under `key`, or none. An item that is no natural number comes out too large to number anything.
    pub fn numbers(&self, key: &str) -> Vec<usize> {
        let numbers = self.get(key).and_then(Attribute::as_list).unwrap_or_default();
        numbers.iter().map(|number| number.as_integer().unwrap_or(-1) as usize).collect()
    }

    pub fn without(mut self, key: &str) -> Attributes {
        self.0.retain(|(name, _)| *name != key);
        self
    }

    pub fn get(&self, key: &str) -> Option<&Attribute> {
        self.0.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn integer(&self, key: &str) -> Option<i64> {
        self.get(key)?.as_integer()
    }

    /// A loop's `step`, `lanes` or `unroll`, each of which defaults to 1.
    pub fn factor(&self, key: &str) -> i64 {
        self.integer(key).unwrap_or(1)
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(key, _)| *key)
    }
}

fn write_list(f: &mut fmt::Formatter<'_>, items: &[Attribute]) -> fmt::Result {
    items.iter().enumerate().try_for_each(|(number, item)| write!(f, "{}{item}", if number > 0 { ", " } else { "" }))
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Attribute::Integer(value) => write!(f, "{value}"),
            Attribute::Float(bits) => write!(f, "{:?}", f64::from_bits(*bits)),
            Attribute::Word(word) => f.write_str(word),
            Attribute::Text(text) => write!(f, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            Attribute::List(items) => {
                f.write_str("[")?;
                write_list(f, items)?;
                f.write_str("]")
            }
            Attribute::Call(name, arguments) => {
                write!(f, "{name}(")?;
                write_list(f, arguments)?;
                f.write_str(")")
            }
            Attribute::Sum(terms) => {
                let term = |term: &(i64, Option<Arc<str>>)| match term {
                    (weight, None) => weight.to_string(),
                    (1, Some(name)) => name.to_string(),
                    (weight, Some(name)) => format!("{weight} * {name}"),
                };
                f.write_str(&terms.iter().map(term).collect::<Vec<_>>().join(" + "))
            }
        }
    }
}

/// Prints ` [key = value, ...]`, or nothing where there are none.
impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, (key, value)) in self.0.iter().enumerate() {
            write!(f, "{}{key} = {value}", if number > 0 { ", " } else { " [" })?;
        }
        if self.0.is_empty() { Ok(()) } else { f.write_str("]") }
    }
}
