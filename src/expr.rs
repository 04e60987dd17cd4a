//! The expressions of a [`KernelBuilder`](crate::KernelBuilder). Each holds its `.sparse` text, or the first error that
//! was made in building it. So operators need not return a `Result`, and mistakes surface at compilation.

use std::ops::{Add, Div, Mul, Neg, Not, Sub};

use sparsec_compiler::frontend;

use crate::{Element, Error, ErrorKind, Reason, Result};

/// The limit on an expression's text, in bytes. Using an expression twice copies its text twice, so a loop in the
/// user's program could otherwise double the text until memory runs out.
const MAX_TEXT_BYTES: usize = 1 << 16;

/// An expression in a [`KernelBuilder`](crate::KernelBuilder): a whole array, or one element in index notation.
///
/// `+ - * /` work on expressions, references to them, `f64`s and `i64`s, and `!` is logical negation. A `&str` converts
/// to the index or dimension of that name. A mistake is reported when the kernel is compiled.
#[derive(Clone, Debug)]
pub struct Expr(Result<String>);

/// What [`Expr::take_with`] does with an index out of range, as in `jax.numpy.take`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TakeMode {
    /// Takes the first or the last row, whichever is nearer.
    Clip,
    /// Takes the index modulo the number of rows.
    Wrap,
    /// Gives NaN for floats, the smallest value for signed integers, the largest for unsigned ones, and true for
    /// `bool`.
    Fill,
}

pub(crate) fn source_error<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Source, message))
}

pub(crate) fn comma_separated(items: impl IntoIterator<Item = impl Into<Expr>>) -> Result<String> {
    Ok(items.into_iter().map(|item| item.into().0).collect::<Result<Vec<_>>>()?.join(", "))
}

pub(crate) fn names(indices: impl IntoIterator<Item = impl AsRef<str>>) -> impl Iterator<Item = Expr> {
    indices.into_iter().map(|index| index.as_ref().into())
}

impl Expr {
    /// An expression with the text that `write` returns. It holds an error if `write` fails, or the text is too long.
    pub(crate) fn write(write: impl FnOnce() -> Result<String>) -> Expr {
        Expr(write().and_then(|text| match text.len() <= MAX_TEXT_BYTES {
            true => Ok(text),
            false => {
                let message = format!(
                    "an expression is longer than the limit of {MAX_TEXT_BYTES} bytes; \
                     name its parts with `KernelBuilder::define`"
                );
                Err(Error::new(ErrorKind::Source, message).because(Reason::Limit))
            }
        }))
    }

    pub(crate) fn text(&self) -> Result<&str> {
        self.0.as_deref().map_err(Error::clone)
    }

    fn binary(&self, symbol: &str, right: Expr) -> Expr {
        Expr::write(|| Ok(format!("({} {symbol} {})", self.text()?, right.text()?)))
    }

    /// Calls any function of the language with positional arguments, as in `Expr::call("atan2", [y, x])`.
    pub fn call(function: &str, arguments: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::write(|| Ok(format!("{}({})", Expr::from(function).text()?, comma_separated(arguments)?)))
    }

    /// Like [`Expr::call`], with `options` after the arguments. They must not come from a user's string.
    pub(crate) fn call_with(
        function: &str,
        arguments: impl IntoIterator<Item = impl Into<Expr>>,
        options: &str,
    ) -> Expr {
        Expr::write(|| Ok(format!("{function}({}, {options})", comma_separated(arguments)?)))
    }

    /// `self @ right`
    pub fn matmul(&self, right: impl Into<Expr>) -> Expr {
        self.binary("@", right.into())
    }

    /// `self.T`: the dimensions reversed.
    pub fn t(&self) -> Expr {
        Expr::write(|| Ok(format!("({}).T", self.text()?)))
    }

    /// `self.mT`: the last two dimensions swapped.
    pub fn mt(&self) -> Expr {
        Expr::write(|| Ok(format!("({}).mT", self.text()?)))
    }

    /// `take(self, ids)`: gathers the rows whose indices are in `ids`.
    pub fn take(&self, ids: impl Into<Expr>) -> Expr {
        Expr::write(|| Ok(format!("take({}, {})", self.text()?, ids.into().text()?)))
    }

    /// `take(self, ids, mode=mode)`: gathers rows, and `mode` says what an index out of range gives.
    pub fn take_with(&self, ids: impl Into<Expr>, mode: TakeMode) -> Expr {
        Expr::call_with("take", [self.clone(), ids.into()], &format!("mode={mode:?}").to_lowercase())
    }

    /// `where(self, then, otherwise)`
    pub fn select(&self, then: impl Into<Expr>, otherwise: impl Into<Expr>) -> Expr {
        Expr::call("where", [self.clone(), then.into(), otherwise.into()])
    }

    /// A cast, such as `f32(self)`.
    pub fn cast(&self, element: Element) -> Expr {
        Expr::call(&element.to_string(), [self])
    }

    /// `einsum("subscripts", operands...)`
    pub fn einsum(subscripts: &str, operands: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::write(|| match subscripts.chars().all(|letter| letter.is_alphabetic() || ",->. ".contains(letter)) {
            true => Ok(format!("einsum(\"{subscripts}\", {})", comma_separated(operands)?)),
            false => source_error(format!("{subscripts:?} are not the subscripts of an einsum")),
        })
    }

    /// `sum(self)`: the sum of all elements.
    pub fn sum(&self) -> Expr {
        Expr::write(|| Ok(format!("sum({})", self.text()?)))
    }

    /// `self[subscripts]`: an element of a named tensor. A subscript is an affine expression of indices, such as `2 * i
    /// + 1`, or an element of an integer tensor.
    pub fn at(&self, subscripts: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::write(|| match self.text()? {
            name if frontend::is_name(name) => Ok(format!("{name}[{}]", comma_separated(subscripts)?)),
            other => source_error(format!(
                "only a named tensor takes subscripts, not `{other}`; name it with `KernelBuilder::define`"
            )),
        })
    }
}

/// Defines the methods of [`Expr`] that differ only in a name or a symbol. `pairs` are the functions of two arguments.
macro_rules! methods {
    (
        functions: $($function:ident)*;
        pairs: $($pair:ident)*;
        along_an_axis: $($along:ident $along_name:literal)*;
        operators: $($operator:ident $symbol:literal)*;
        reductions: $($reduction:ident $name:literal)*;
    ) => {
        impl Expr {
            $(#[doc = concat!("`", stringify!($function), "(self)`")]
            pub fn $function(&self) -> Expr {
                Expr::call(stringify!($function), [self])
            })*

            $(#[doc = concat!("`", stringify!($pair), "(self, right)`")]
            pub fn $pair(&self, right: impl Into<Expr>) -> Expr {
                Expr::call(stringify!($pair), [self.clone(), right.into()])
            })*

            $(#[doc = concat!("`", $along_name, "(self, axis=axis)`")]
            pub fn $along(&self, axis: isize) -> Expr {
                Expr::call_with($along_name, [self], &format!("axis={axis}"))
            })*

            $(#[doc = concat!("`self ", $symbol, " right`")]
            pub fn $operator(&self, right: impl Into<Expr>) -> Expr {
                self.binary($symbol, right.into())
            })*

            $(#[doc = concat!("`", $name, "[indices](self)`")]
            pub fn $reduction(&self, indices: impl IntoIterator<Item = impl AsRef<str>>) -> Expr {
                Expr::write(|| Ok(format!("{}[{}]({})", $name, comma_separated(names(indices))?, self.text()?)))
            })*
        }
    };
}
methods! {
    functions: abs sqrt exp log tanh conj stored count diag drop_zeros softmax nonzero cumsum argmax argmin any all;
    pairs: min max pow keep tril triu kron top_k;
    along_an_axis: sum_axis "sum" cumsum_axis "cumsum" argmax_axis "argmax" argmin_axis "argmin";
    operators: lt "<" le "<=" gt ">" ge ">=" eq "==" ne "!=" and "&&" or "||";
    reductions: sum_over "sum" prod_over "prod" min_over "min" max_over "max" any_over "any" all_over "all" count_over "count"
        argmax_over "argmax" argmin_over "argmin";
}

impl From<&str> for Expr {
    fn from(name: &str) -> Expr {
        Expr::write(|| {
            if frontend::is_name(name) { Ok(name.into()) } else { source_error(format!("{name:?} is not a name")) }
        })
    }
}

impl From<f64> for Expr {
    fn from(number: f64) -> Expr {
        Expr(Ok(match number {
            _ if number.is_nan() => "(0.0 / 0.0)".into(),
            _ if number.is_infinite() => if number < 0.0 { "(-inf)" } else { "inf" }.into(),
            _ => format!("{number:?}"),
        }))
    }
}

impl From<i64> for Expr {
    fn from(number: i64) -> Expr {
        Expr(Ok(number.to_string()))
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $symbol:literal),*) => {$(
        operators!(@operand $trait $method $symbol Expr);
        operators!(@operand $trait $method $symbol &Expr);
    )*};
    (@operand $trait:ident $method:ident $symbol:literal $operand:ty) => {
        impl<Right: Into<Expr>> $trait<Right> for $operand {
            type Output = Expr;
            fn $method(self, right: Right) -> Expr {
                self.binary($symbol, right.into())
            }
        }

        operators!(@number $trait $method $symbol $operand, f64);
        operators!(@number $trait $method $symbol $operand, i64);
    };
    (@number $trait:ident $method:ident $symbol:literal $operand:ty, $number:ty) => {
        impl $trait<$operand> for $number {
            type Output = Expr;
            fn $method(self, right: $operand) -> Expr {
                Expr::from(self).binary($symbol, right.into())
            }
        }
    };
}
operators!(Add add "+", Sub sub "-", Mul mul "*", Div div "/");

macro_rules! prefixes {
    ($($trait:ident $method:ident $symbol:literal $operand:ty),*) => {$(
        impl $trait for $operand {
            type Output = Expr;
            fn $method(self) -> Expr {
                Expr::write(|| Ok(format!("({}{})", $symbol, self.text()?)))
            }
        }
    )*};
}
prefixes!(Neg neg "-" Expr, Neg neg "-" &Expr, Not not "!" Expr, Not not "!" &Expr);
