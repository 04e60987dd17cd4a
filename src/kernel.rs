use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use sparsec_compiler as compiler;
use sparsec_runtime as runtime;

use crate::{Element, Error, ErrorKind, Options, Output, Prepared, Profile, Result, Target, Tensor};

/// A checked kernel, ready to be called with any shapes and data that fit its signature.
///
/// Machine code is made on the first call, and again only when arguments of a very different size or density call for
/// another plan. A kernel can be called from many threads at once. Clones share its code, which is freed with the last.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) compiled: Arc<compiler::Kernel>,
    pub(crate) source: Arc<str>,
}

impl Kernel {
    /// Parses and checks the one kernel in `source`, for the fastest target present and all cores.
    pub fn compile(source: &str) -> Result<Kernel> {
        Kernel::compile_with(source, &Options::new())
    }

    /// Parses and checks a kernel in `source`.
    pub fn compile_with(source: &str, options: &Options) -> Result<Kernel> {
        let kernel =
            compiler::Kernel::compile(source, &options.settings()?).map_err(|error| Error::compiler(error, source))?;
        Ok(Kernel { compiled: kernel.into(), source: source.into() })
    }

    /// Reads a function of an MLIR module. This needs the program `sparsec-mlir`.
    pub fn from_mlir(source: &str, options: &Options) -> Result<Kernel> {
        let kernel =
            compiler::Kernel::import(source, &options.settings()?).map_err(|error| Error::compiler(error, source))?;
        Ok(Kernel { compiled: kernel.into(), source: source.into() })
    }

    /// The kernel as the text of an MLIR module.
    pub fn to_mlir(&self) -> Result<String> {
        self.compiled.to_mlir().map_err(|error| self.error(error))
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        self.compiled.name()
    }

    /// What runs the kernel: never [`Target::Cpu`], but what that stood for.
    pub fn target(&self) -> Target {
        Target::of(&self.compiled)
    }

    /// The parameters, in order.
    pub fn parameters(&self) -> Vec<Parameter> {
        let compiler::Signature { params, updated, .. } = self.compiled.signature();
        let wrap = |(number, own): (_, &compiler::Parameter)| Parameter {
            inner: own.clone(),
            is_inout: updated.contains(&number),
        };
        params.iter().enumerate().map(wrap).collect()
    }

    /// The declared results in order, and then each `inout` parameter.
    pub fn results(&self) -> Vec<Parameter> {
        let signature = self.compiled.signature();
        let wrap = |(number, own): (_, &compiler::Parameter)| Parameter {
            inner: own.clone(),
            is_inout: signature.updated_by(number).is_some(),
        };
        signature.results.iter().enumerate().map(wrap).collect()
    }

    /// Checks the shapes of the arguments, and returns that of each result.
    pub fn result_shapes(&self, shapes: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        self.compiled.result_shapes(shapes).map_err(|error| self.error(error))
    }

    /// The plan for these arguments, once prepared, and why it was chosen. The text is for people, and may change.
    pub fn explain(&self, arguments: &[&Tensor]) -> Result<String> {
        self.compiled.explain_call(&unwrap(arguments)).map_err(|error| self.error(error))
    }

    /// The same for the newest plan that a call has needed. Before any call it is for the command's default sizes.
    pub fn explain_latest(&self) -> Result<String> {
        self.compiled.explain_latest().map_err(|error| self.error(error))
    }

    /// Makes the machine code for arguments like these, keeps the `static` ones, and does all the work that depends on
    /// those alone. Calls of the kernel itself treat `static` operands like any others.
    pub fn prepare(&self, arguments: &[&Tensor]) -> Result<Prepared> {
        let prepared = compiler::Prepared::new(self.compiled.clone(), &unwrap(arguments));
        Ok(Prepared { kernel: self.clone(), prepared: prepared.map_err(|error| self.error(error))? })
    }

    /// Calls a kernel that has one result. Each argument must have its parameter's element type and format.
    ///
    /// An `inout` parameter is an ordinary argument, which is left alone. Its new value is a result.
    pub fn call(&self, arguments: &[&Tensor]) -> Result<Tensor<'static>> {
        self.caller(None).one(arguments)
    }

    /// Calls a kernel, and returns all its results in order.
    pub fn call_all(&self, arguments: &[&Tensor]) -> Result<Vec<Tensor<'static>>> {
        self.caller(None).all(arguments, None)
    }

    /// Calls a kernel, writing its dense results into `outputs`, one for each in order. Returns the sparse results.
    ///
    /// Wrong arguments, and a gather index out of range, are found before anything is written. A later error, such as a
    /// sparse result that does not fit its format or memory, may leave `outputs` partly written.
    pub fn call_into<'o>(
        &self,
        arguments: &[&Tensor],
        outputs: impl IntoIterator<Item = Output<'o>>,
    ) -> Result<Vec<Tensor<'static>>> {
        self.caller(None).writing(arguments, outputs)
    }

    /// As [`Kernel::call_all`] for a simulator's target, with what the run took. Each call makes its tile program afresh.
    pub fn simulate(&self, arguments: &[&Tensor]) -> Result<(Vec<Tensor<'static>>, Profile)> {
        let simulation =
            sparsec_accelerators::profile(&self.compiled, &unwrap(arguments)).map_err(|error| self.error(error))?;
        Ok((simulation.results.into_iter().map(Tensor).collect(), Profile(simulation.profile)))
    }

    pub(crate) fn error(&self, error: compiler::Error) -> Error {
        Error::compiler(error, &self.source)
    }

    pub(crate) fn caller<'k>(&'k self, prepared: Option<&'k compiler::Prepared>) -> Caller<'k> {
        Caller { kernel: self, prepared }
    }
}

/// The ways to call a kernel, prepared or not.
pub(crate) struct Caller<'k> {
    kernel: &'k Kernel,
    prepared: Option<&'k compiler::Prepared>,
}

impl Caller<'_> {
    pub fn one(self, arguments: &[&Tensor]) -> Result<Tensor<'static>> {
        let count = self.kernel.compiled.signature().results.len();
        if count != 1 {
            return Err(Error::new(
                ErrorKind::Arguments,
                format!("`{}` has {count} results, so it needs `call_all`", self.kernel.name()),
            ));
        }
        let mut only = None;
        self.run(arguments, None, &mut |result| only = Some(Tensor(result)))?;
        Ok(only.expect("the kernel has a result"))
    }

    pub fn all(
        self,
        arguments: &[&Tensor],
        destinations: Option<&mut [compiler::Destination]>,
    ) -> Result<Vec<Tensor<'static>>> {
        let mut results = Vec::new();
        self.run(arguments, destinations, &mut |result| results.push(Tensor(result))).map(|()| results)
    }

    pub fn writing<'o>(
        self,
        arguments: &[&Tensor],
        outputs: impl IntoIterator<Item = Output<'o>>,
    ) -> Result<Vec<Tensor<'static>>> {
        self.all(arguments, Some(&mut outputs.into_iter().map(|output| output.0).collect::<SmallVec<[_; 4]>>()))
    }

    fn run(
        &self,
        arguments: &[&Tensor],
        destinations: Option<&mut [compiler::Destination]>,
        deliver: &mut dyn FnMut(runtime::Tensor<'static>),
    ) -> Result<()> {
        match self.prepared {
            Some(prepared) => prepared.call(&unwrap(arguments), destinations, deliver),
            None => self.kernel.compiled.call(&unwrap(arguments), destinations, deliver),
        }
        .map_err(|error| self.kernel.error(error))
    }
}

fn unwrap<'t>(arguments: &[&'t Tensor<'t>]) -> SmallVec<[&'t runtime::Tensor<'t>; 8]> {
    arguments.iter().map(|argument| &argument.0).collect()
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({}, {:?} -> {:?}, {:?})", self.name(), self.parameters(), self.results(), self.target())
    }
}

/// A parameter or a result of a [`Kernel`]. It prints as it is declared: `s: f32[M, N] csr`.
#[derive(Clone)]
pub struct Parameter {
    inner: compiler::Parameter,
    is_inout: bool,
}

impl Parameter {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.inner.name
    }

    /// The type of its values.
    pub fn element(&self) -> Element {
        Element::of(self.inner.ty.element)
    }

    /// The number of its dimensions.
    pub fn rank(&self) -> usize {
        self.inner.ty.rank()
    }

    /// Its format, as [`Tensor::format`] gives it.
    pub fn format(&self) -> String {
        self.inner.ty.encoding.without_widths().to_string()
    }

    /// Whether it is `static`, and so is left out of the calls of a [`Prepared`].
    pub fn is_static(&self) -> bool {
        self.inner.is_static
    }

    /// Whether it is `inout`, and so is both a parameter and a result.
    pub fn is_inout(&self) -> bool {
        self.is_inout
    }

    /// `tensor` in this parameter's element type and format, sharing every array that already fits. An N x 1 or
    /// 1 x N matrix becomes a vector where one is wanted.
    pub fn convert<'a>(&self, tensor: &Tensor<'a>) -> Result<Tensor<'a>> {
        self.inner.convert(&tensor.0).map(Tensor).map_err(Error::runtime)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keywords = [("static ", self.is_static()), ("inout ", self.is_inout)];
        let keywords: String = keywords.iter().filter(|own| own.1).map(|own| own.0).collect();
        write!(f, "{keywords}{}: {}", self.inner.name, self.inner.ty)
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
