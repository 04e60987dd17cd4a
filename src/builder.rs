//! Kernels written with Rust's operators. The builder writes `.sparse` text, so both ways of writing a kernel mean the
//! same and get the same messages. Each name and type is parsed alone first, so none can turn into other code.

use std::ops::{Add, Div, Mul, Neg, Sub};

use sparsec_compiler::front;

use crate::{Error, ErrorKind, Kernel, Options, Result};

/// An expression that is used twice is written twice, so a loop can make one that doubles without end.
const MAX_TEXT: usize = 1 << 16;

/// An expression in a [`KernelBuilder`]: a whole array, or one element in index notation.
///
/// `+ - * /` work on expressions, references to them and `f64`s. A `&str` converts to the index of that name. A
/// mistake is reported when the kernel is compiled.
#[derive(Clone, Debug)]
pub struct Expr(Result<String>);

fn source_error<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Source, message))
}

fn list(items: impl IntoIterator<Item = impl Into<Expr>>) -> Result<String> {
    Ok(items.into_iter().map(|item| item.into().0).collect::<Result<Vec<_>>>()?.join(", "))
}

impl Expr {
    fn write(write: impl FnOnce() -> Result<String>) -> Expr {
        Expr(write().and_then(|text| match text.len() <= MAX_TEXT {
            true => Ok(text),
            false => source_error(format!("an expression is longer than the limit of {MAX_TEXT} bytes; name its parts with `KernelBuilder::define`")),
        }))
    }

    fn text(&self) -> Result<&str> {
        self.0.as_deref().map_err(Error::clone)
    }

    fn binary(&self, symbol: &str, right: Expr) -> Expr {
        Expr::write(|| Ok(format!("({} {symbol} {})", self.text()?, right.text()?)))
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

    /// `take(self, ids)`: the rows with these numbers.
    pub fn take(&self, ids: impl Into<Expr>) -> Expr {
        Expr::write(|| Ok(format!("take({}, {})", self.text()?, ids.into().text()?)))
    }

    /// `sum(self)`: the sum of all elements.
    pub fn sum(&self) -> Expr {
        Expr::write(|| Ok(format!("sum({})", self.text()?)))
    }

    /// `sum(self, axis=axis)`
    pub fn sum_axis(&self, axis: isize) -> Expr {
        Expr::write(|| Ok(format!("sum({}, axis={axis})", self.text()?)))
    }

    /// `sum[indices](self)`
    pub fn sum_over(&self, indices: &[&str]) -> Expr {
        Expr::write(|| Ok(format!("sum[{}]({})", list(indices.iter().copied())?, self.text()?)))
    }

    /// `self[subscripts]`: an element of a named tensor. A subscript is an index, or an element of an integer tensor.
    pub fn at(&self, subscripts: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::write(|| match self.text()? {
            name if front::is_name(name) => Ok(format!("{name}[{}]", list(subscripts)?)),
            other => source_error(format!(
                "only a named tensor takes subscripts, not `{other}`; name it with `KernelBuilder::define`"
            )),
        })
    }
}

impl From<&str> for Expr {
    fn from(name: &str) -> Expr {
        Expr::write(|| {
            if front::is_name(name) { Ok(name.into()) } else { source_error(format!("{name:?} is not a name")) }
        })
    }
}

impl From<f64> for Expr {
    fn from(number: f64) -> Expr {
        Expr(Ok(match number {
            _ if number.is_nan() => "(0.0 / 0.0)".into(),
            _ if number.is_infinite() => format!("({} / 0.0)", number.signum()),
            _ => format!("{number:?}"),
        }))
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $symbol:literal),*) => {$(
        operators!(@one $trait $method $symbol Expr);
        operators!(@one $trait $method $symbol &Expr);
    )*};
    (@one $trait:ident $method:ident $symbol:literal $operand:ty) => {
        impl<Right: Into<Expr>> $trait<Right> for $operand {
            type Output = Expr;
            fn $method(self, right: Right) -> Expr {
                self.binary($symbol, right.into())
            }
        }

        impl $trait<$operand> for f64 {
            type Output = Expr;
            fn $method(self, right: $operand) -> Expr {
                Expr::from(self).binary($symbol, right.into())
            }
        }
    };
}
operators!(Add add "+", Sub sub "-", Mul mul "*", Div div "/");

impl Neg for &Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        Expr::write(|| Ok(format!("(-{})", self.text()?)))
    }
}

impl Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        -&self
    }
}

/// Builds a [`Kernel`] from [`Expr`]s. Types are written as in a signature.
///
/// ```
/// let mut kernel = sparsec::KernelBuilder::new("sddmm");
/// let s = kernel.input("s", "f32[M, N] csr");
/// let a = kernel.input("a", "f32[M, K]");
/// let b = kernel.input("b", "f32[K, N]");
/// kernel.output("out", "f32[M, N] csr", s * a.matmul(b));
/// assert_eq!(kernel.compile()?.results()[0].to_string(), "out: f32[M, N] csr");
/// # Ok::<(), sparsec::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct KernelBuilder {
    name: Expr,
    params: Vec<Expr>,
    results: Vec<Expr>,
    statements: Vec<Expr>,
}

fn declaration(name: &str, ty: &str) -> Expr {
    Expr::write(|| {
        front::check_type_syntax(ty).map_err(|diagnostic| Error::compiler(diagnostic.into(), ty))?;
        // A comment in the type must not swallow what follows it.
        Ok(format!("{}: {ty}{}", Expr::from(name).text()?, if ty.contains("//") { "\n" } else { "" }))
    })
}

impl KernelBuilder {
    /// Starts a kernel with no parameters.
    pub fn new(name: &str) -> KernelBuilder {
        KernelBuilder { name: name.into(), params: Vec::new(), results: Vec::new(), statements: Vec::new() }
    }

    /// Adds a parameter, and returns it as a whole array.
    pub fn input(&mut self, name: &str, ty: &str) -> Expr {
        self.params.push(declaration(name, ty));
        name.into()
    }

    /// `let name = value`
    pub fn define(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        self.assign("let ", name.into(), value.into());
        name.into()
    }

    /// `let name[indices] = value`
    pub fn define_at(&mut self, name: &str, indices: &[&str], value: impl Into<Expr>) -> Expr {
        self.assign("let ", Expr::from(name).at(indices.iter().copied()), value.into());
        name.into()
    }

    /// Adds a result, as `name = value`.
    pub fn output(&mut self, name: &str, ty: &str, value: impl Into<Expr>) -> Expr {
        self.results.push(declaration(name, ty));
        self.assign("", name.into(), value.into());
        name.into()
    }

    /// Adds a result, as `name[indices] = value`. Any other index in `value` is summed.
    pub fn output_at(&mut self, name: &str, ty: &str, indices: &[&str], value: impl Into<Expr>) -> Expr {
        self.results.push(declaration(name, ty));
        self.assign("", Expr::from(name).at(indices.iter().copied()), value.into());
        name.into()
    }

    fn assign(&mut self, keyword: &str, target: Expr, value: Expr) {
        self.statements.push(Expr::write(|| Ok(format!("    {keyword}{} = {}\n", target.text()?, value.text()?))));
    }

    /// The kernel as `.sparse` text.
    pub fn source(&self) -> Result<String> {
        let body: String = self.statements.iter().map(Expr::text).collect::<Result<_>>()?;
        Ok(format!(
            "kernel {}({}) -> ({}) {{\n{body}}}\n",
            self.name.text()?,
            list(&self.params)?,
            list(&self.results)?
        ))
    }

    /// Checks the kernel, for the fastest target present and all cores.
    pub fn compile(&self) -> Result<Kernel> {
        self.compile_with(&Options::new())
    }

    /// Checks the kernel.
    pub fn compile_with(&self, options: &Options) -> Result<Kernel> {
        Kernel::compile_with(&self.source()?, options)
    }
}
