//! Kernels written with Rust's operators. The builder writes `.sparse` text, so both ways of writing a kernel mean the
//! same and get the same messages. Each name and type is parsed alone first, so none can turn into other code.

use sparsec_compiler::frontend;

use crate::expr::{list, names};
use crate::{Error, Expr, Kernel, Options, Result};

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
        frontend::check_type_syntax(ty).map_err(|diagnostic| Error::compiler(diagnostic.into(), ty))?;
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

    /// Adds a `static` parameter.
    pub fn static_input(&mut self, name: &str, ty: &str) -> Expr {
        self.params.push(Expr::write(|| Ok(format!("static {}", declaration(name, ty).text()?))));
        name.into()
    }

    /// Adds an `inout` parameter, which statements can assign to.
    pub fn inout(&mut self, name: &str, ty: &str) -> Expr {
        self.params.push(Expr::write(|| Ok(format!("inout {}", declaration(name, ty).text()?))));
        name.into()
    }

    /// Adds a result, which later statements assign to.
    pub fn result(&mut self, name: &str, ty: &str) -> Expr {
        self.results.push(declaration(name, ty));
        name.into()
    }

    /// `let name = value`
    pub fn define(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        self.statement("let ", name.into(), "=", value.into());
        name.into()
    }

    /// `let name[indices] = value`
    pub fn define_at(
        &mut self,
        name: &str,
        indices: impl IntoIterator<Item = impl AsRef<str>>,
        value: impl Into<Expr>,
    ) -> Expr {
        self.statement("let ", Expr::from(name).at(names(indices)), "=", value.into());
        name.into()
    }

    /// Adds a result, as `name = value`.
    pub fn output(&mut self, name: &str, ty: &str, value: impl Into<Expr>) -> Expr {
        let result = self.result(name, ty);
        self.assign(&result, value);
        result
    }

    /// Adds a result, as `name[indices] = value`. Any other index in `value` is summed.
    pub fn output_at(
        &mut self,
        name: &str,
        ty: &str,
        indices: impl IntoIterator<Item = impl AsRef<str>>,
        value: impl Into<Expr>,
    ) -> Expr {
        let result = self.result(name, ty);
        self.assign(result.at(names(indices)), value);
        result
    }

    /// `target = value`, where `target` is a result or an `inout`, whole or [`at`](Expr::at) some subscripts.
    pub fn assign(&mut self, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.statement("", target.into(), "=", value.into());
    }

    /// `target += value`
    pub fn add_assign(&mut self, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.statement("", target.into(), "+=", value.into());
    }

    /// `target -= value`
    pub fn sub_assign(&mut self, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.statement("", target.into(), "-=", value.into());
    }

    fn statement(&mut self, keyword: &str, target: Expr, symbol: &str, value: Expr) {
        let line = || Ok(format!("    {keyword}{} {symbol} {}\n", target.text()?, value.text()?));
        self.statements.push(Expr::write(line));
    }

    /// The kernel as `.sparse` text.
    pub fn source(&self) -> Result<String> {
        let body: String = self.statements.iter().map(Expr::text).collect::<Result<_>>()?;
        let results = if self.results.is_empty() { String::new() } else { format!(" -> ({})", list(&self.results)?) };
        Ok(format!("kernel {}({}){results} {{\n{body}}}\n", self.name.text()?, list(&self.params)?))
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
