//! Builds kernels with Rust's operators instead of source text.
//!
//! The builder writes `.sparse` text and compiles that, so both ways of writing a kernel have the same meaning and the
//! same error messages. Each name and type is first parsed by itself, so that a caller's string cannot inject other
//! code.

use sparsec_compiler::frontend;

use crate::expr::{comma_separated, names, source_error};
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
    /// Each field holds pieces of source text, in an `Expr` because that can also carry an error until compilation.
    name: Expr,
    params: Vec<Expr>,
    results: Vec<Expr>,
    statements: Vec<Expr>,
    /// How many loops are around the next statement.
    depth: usize,
    /// The text of each kernel that this one calls, directly or not.
    callees: Vec<Result<String>>,
}

/// The text `name: ty`, as it appears in a signature.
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
        let (params, results, statements, depth, callees) = Default::default();
        KernelBuilder { name: name.into(), params, results, statements, depth, callees }
    }

    /// Adds a parameter, and returns an expression for the whole tensor.
    pub fn input(&mut self, name: &str, ty: &str) -> Expr {
        self.params.push(declaration(name, ty));
        name.into()
    }

    /// Adds a `static` parameter, which [`Kernel::prepare`] keeps between calls. Returns an expression for it.
    pub fn static_input(&mut self, name: &str, ty: &str) -> Expr {
        self.params.push(Expr::write(|| Ok(format!("static {}", declaration(name, ty).text()?))));
        name.into()
    }

    /// Adds an `inout` parameter, which statements can assign to. Returns an expression for it.
    pub fn inout(&mut self, name: &str, ty: &str) -> Expr {
        self.params.push(Expr::write(|| Ok(format!("inout {}", declaration(name, ty).text()?))));
        name.into()
    }

    /// Declares a result, and returns an expression for it. Give it a value with [`KernelBuilder::assign`].
    pub fn result(&mut self, name: &str, ty: &str) -> Expr {
        self.results.push(declaration(name, ty));
        name.into()
    }

    /// Adds the statement `let name = value`, and returns an expression for `name`.
    pub fn define(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        self.statement("let ", name.into(), "=", value.into());
        name.into()
    }

    /// Adds the statement `let name[indices] = value`, and returns an expression for the whole tensor `name`.
    pub fn define_at(
        &mut self,
        name: &str,
        indices: impl IntoIterator<Item = impl AsRef<str>>,
        value: impl Into<Expr>,
    ) -> Expr {
        self.statement("let ", Expr::from(name).at(names(indices)), "=", value.into());
        name.into()
    }

    /// Adds the statement `var name = value`, and returns an expression for the variable, which a loop can assign to.
    pub fn variable(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        self.statement("var ", name.into(), "=", value.into());
        name.into()
    }

    /// Adds the statement `var name: ty = value`, and returns an expression for the variable.
    pub fn typed_variable(&mut self, name: &str, ty: &str, value: impl Into<Expr>) -> Expr {
        self.statement("var ", declaration(name, ty), "=", value.into());
        name.into()
    }

    /// Adds the loop `while condition { ... }`, with the statements that `body` adds. The closure runs once, now.
    ///
    /// ```
    /// use sparsec::{KernelBuilder, Tensor};
    ///
    /// let mut kernel = KernelBuilder::new("halve");
    /// let x = kernel.inout("x", "f64[N]");
    /// kernel.while_loop(x.sum().gt(1), |kernel| kernel.assign(&x, &x / 2));
    /// let x = kernel.compile()?.call(&[&Tensor::dense(&[2], &[1.0, 6.0])?])?;
    /// assert_eq!(x.values::<f64>()?, [0.125, 0.75]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn while_loop(&mut self, condition: impl Into<Expr>, body: impl FnOnce(&mut KernelBuilder)) {
        self.block(Expr::write(|| Ok(format!("while {}", condition.into().text()?))), body);
    }

    /// Adds the loop `for counter in first..end { ... }`, with the statements that `body` adds. The closure runs once,
    /// now, and gets the counter, which is an `i64` scalar.
    ///
    /// ```
    /// use sparsec::{KernelBuilder, Tensor};
    ///
    /// let mut kernel = KernelBuilder::new("factorial");
    /// let n = kernel.input("n", "i64");
    /// let product = kernel.output("product", "i64", 1);
    /// kernel.for_loop("k", 1, n + 1, |kernel, k| kernel.assign(&product, &product * k));
    /// assert_eq!(kernel.compile()?.call(&[&Tensor::scalar(5i64)])?.values::<i64>()?, [120]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn for_loop(
        &mut self,
        counter: &str,
        first: impl Into<Expr>,
        end: impl Into<Expr>,
        body: impl FnOnce(&mut KernelBuilder, Expr),
    ) {
        let (counter, first, end) = (Expr::from(counter), first.into(), end.into());
        let head = Expr::write(|| Ok(format!("for {} in {} .. {}", counter.text()?, first.text()?, end.text()?)));
        self.block(head, |kernel| body(kernel, counter));
    }

    fn block(&mut self, head: Expr, body: impl FnOnce(&mut KernelBuilder)) {
        self.line(|| Ok(format!("{} {{", head.text()?)));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line(|| Ok("}".into()));
    }

    /// Adds the statement `scan index: target = value`, in which `value` sees the elements that are already assigned.
    ///
    /// ```
    /// use sparsec::{Expr, KernelBuilder, Tensor};
    ///
    /// let mut kernel = KernelBuilder::new("decay");
    /// let (x, y) = (kernel.input("x", "f64[N]"), kernel.result("y", "f64[N]"));
    /// kernel.scan("i", y.at(["i"]), x.at(["i"]) + y.at([Expr::from("i") - 1]) / 2);
    /// let y = kernel.compile()?.call(&[&Tensor::dense(&[3], &[4.0, 0.0, 2.0])?])?;
    /// assert_eq!(y.values::<f64>()?, [4.0, 2.0, 3.0]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn scan(&mut self, index: &str, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.scan_in_order(index, "", target.into(), value.into());
    }

    /// Adds the statement `scan index reversed: target = value`.
    pub fn scan_reversed(&mut self, index: &str, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.scan_in_order(index, " reversed", target.into(), value.into());
    }

    fn scan_in_order(&mut self, index: &str, order: &str, target: Expr, value: Expr) {
        let left = Expr::write(|| Ok(format!("{}{order}: {}", Expr::from(index).text()?, target.text()?)));
        self.statement("scan ", left, "=", value);
    }

    /// Returns a call of `callee`, which has one result. The compiler inlines it.
    ///
    /// ```
    /// let mut layer = sparsec::KernelBuilder::new("layer");
    /// let (a, x) = (layer.input("a", "f32[N, N] csr"), layer.input("x", "f32[N]"));
    /// layer.output("y", "f32[N]", a.matmul(x).max(0));
    ///
    /// let mut network = sparsec::KernelBuilder::new("network");
    /// let (a, x) = (network.input("a", "f32[V, V] csr"), network.input("x", "f32[V]"));
    /// let hidden = network.call(&layer, [&a, &x]);
    /// let out = network.call(&layer, [&a, &hidden]);
    /// network.output("out", "f32[V]", out);
    /// assert_eq!(network.compile()?.results()[0].to_string(), "out: f32[V]");
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn call(&mut self, callee: &KernelBuilder, arguments: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        for text in callee.callees.iter().cloned().chain([callee.own_source()]) {
            if !self.callees.iter().any(|known| known.as_ref().ok() == text.as_ref().ok()) {
                self.callees.push(text);
            }
        }
        Expr::write(|| match callee.name.text()? {
            name if frontend::is_reserved_function(name) => {
                source_error(format!("`{name}` is a built-in function, so a kernel of that name cannot be called"))
            }
            name => Ok(format!("{name}({})", comma_separated(arguments)?)),
        })
    }

    /// Adds the statement `let first, second, ... = call`, which names the results of a [call](KernelBuilder::call) or
    /// of [`Expr::top_k`].
    pub fn define_each<const N: usize>(&mut self, names: [&str; N], call: Expr) -> [Expr; N] {
        self.statement("let ", Expr::write(|| comma_separated(names)), "=", call);
        names.map(Expr::from)
    }

    /// Declares a result, and adds the statement `name = value`.
    pub fn output(&mut self, name: &str, ty: &str, value: impl Into<Expr>) -> Expr {
        let result = self.result(name, ty);
        self.assign(&result, value);
        result
    }

    /// Declares a result, and adds the statement `name[indices] = value`. Any other index in `value` is summed over.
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

    /// Adds the statement `target = value`. The target is a result, a variable or an `inout` parameter: whole, with
    /// subscripts from [`Expr::at`], or a [slice](Expr::slice).
    pub fn assign(&mut self, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.statement("", target.into(), "=", value.into());
    }

    /// Adds the statement `target += value`.
    pub fn add_assign(&mut self, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.statement("", target.into(), "+=", value.into());
    }

    /// Adds the statement `target -= value`.
    pub fn sub_assign(&mut self, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.statement("", target.into(), "-=", value.into());
    }

    /// Adds the statement `target min= value`.
    pub fn min_assign(&mut self, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.statement("", target.into(), "min=", value.into());
    }

    /// Adds the statement `target max= value`.
    pub fn max_assign(&mut self, target: impl Into<Expr>, value: impl Into<Expr>) {
        self.statement("", target.into(), "max=", value.into());
    }

    fn statement(&mut self, keyword: &str, target: Expr, symbol: &str, value: Expr) {
        self.line(|| Ok(format!("{keyword}{} {symbol} {}", target.text()?, value.text()?)));
    }

    fn line(&mut self, write: impl FnOnce() -> Result<String>) {
        self.statements.push(Expr::write(|| Ok(format!("{}{}\n", "    ".repeat(self.depth + 1), write()?))));
    }

    /// The kernel as `.sparse` text, after the kernels that it calls.
    pub fn source(&self) -> Result<String> {
        self.callees.iter().cloned().chain([self.own_source()]).collect()
    }

    fn own_source(&self) -> Result<String> {
        let body: String = self.statements.iter().map(Expr::text).collect::<Result<_>>()?;
        let results =
            if self.results.is_empty() { String::new() } else { format!(" -> ({})", comma_separated(&self.results)?) };
        Ok(format!("kernel {}({}){results} {{\n{body}}}\n", self.name.text()?, comma_separated(&self.params)?))
    }

    /// Compiles the kernel as [`Kernel::compile`] does, for the fastest CPU target present and all cores.
    pub fn compile(&self) -> Result<Kernel> {
        self.compile_with(&Options::new())
    }

    /// Compiles the kernel with `options`, as [`Kernel::compile_with`] does. [`Options::kernel`] may select one of the
    /// kernels that it calls instead.
    pub fn compile_with(&self, options: &Options) -> Result<Kernel> {
        let name = options.kernel.as_deref().unwrap_or(self.name.text()?);
        Kernel::compile_with(&self.source()?, &options.clone().kernel(name))
    }
}
