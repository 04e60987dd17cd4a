//! Running a kernel with upstream's sparsifier: a second opinion that shares only the front end with ours.

use std::time::Duration;

use sparsec_dialects::{Attributes, Encoding, Function};
use sparsec_mlir_messages as messages;
use sparsec_mlir_messages::{Ran, Request};
use sparsec_runtime::Tensor;

use super::entry::{Entry, read_back};
use super::export::{export, size_arguments};
use super::helper::ask;
use super::import::parse;
use super::long_sums;
use crate::tensor::{Program, needed};
use crate::{Error, Kernel, Parameter, Settings};

/// A function as MLIR has it.
#[derive(Clone)]
pub struct Original {
    pub text: String,
    /// Why upstream cannot be trusted with this text.
    pub divergence: Option<String>,
    /// Each with the dimension whose size it is, if it is no parameter of the kernel.
    pub arguments: Vec<(messages::Type, Option<String>)>,
    pub results: Vec<messages::Type>,
}

pub struct UpstreamRun {
    pub results: Vec<Tensor<'static>>,
    pub compiling: Duration,
    /// The first, and then any repeats.
    pub calls: Vec<Duration>,
}

impl Kernel {
    /// Compiles for just these arguments and calls once, then for at least the number and the time of `repeats`.
    pub fn run_upstream(
        &self,
        arguments: &[&Tensor],
        repeats: Option<(usize, Duration)>,
    ) -> Result<UpstreamRun, Error> {
        let (sizes, function) = (self.check(arguments)?, self.specialized_for(arguments)?);
        let program = Program::read(&function)?;
        let widened = long_sums::widen(&program).map(|widened| widened.write());
        check_gathers(program, arguments)?;
        let run = |original: &Original| self.run_original(original, arguments, &sizes, repeats);
        let Some(original) = &self.original else { return run(&written(widened.as_ref().unwrap_or(&function))?) };
        let (function, why) = match (&widened, &original.divergence) {
            (Some(widened), _) => (widened, "a long sum would lose its digits"),
            (None, Some(why)) => (&self.function, why.as_str()),
            (None, None) => return run(original),
        };
        written(function).and_then(|written| run(&written)).map_err(|error| match error {
            Error::Upstream(fault) => {
                Error::Upstream(format!("{fault}; it had the function as sparsec writes it, because as given {why}"))
            }
            error => error,
        })
    }

    /// `sizes` are those of the signature's dimensions.
    fn run_original(
        &self,
        original: &Original,
        arguments: &[&Tensor],
        sizes: &[u64],
        repeats: Option<(usize, Duration)>,
    ) -> Result<UpstreamRun, Error> {
        let (mut entry, mut given) = (Entry::default(), self.signature().params.iter().zip(arguments));
        for (ty, dimension) in &original.arguments {
            match dimension {
                Some(name) => entry
                    .size(self.signature().dimensions.iter().position(|own| **own == **name).map_or(0, |at| sizes[at])),
                None => given.next().map_or(Ok(()), |(param, tensor)| entry.argument(param, tensor, ty))?,
            }
        }
        entry.call(original);
        let results = Vec::from_iter(self.signature().results.iter().map(|result| (result, result.shape(sizes))));
        let encodings = (results.iter().zip(&original.results).enumerate())
            .map(|(number, ((result, shape), ty))| entry.result(number, result, shape, ty))
            .collect::<Result<Vec<_>, _>>()?;
        let ran: Ran =
            ask(&Request::Run(entry.into_job(original, repeats)))?.map_err(|fault| refusal(&fault.message))?;
        let mut arrays = ran.results.into_iter();
        let read = |((result, shape), encoding): (&(&Parameter, smallvec::SmallVec<[usize; 4]>), Encoding)| {
            let made = read_back(result.ty.element, shape, &encoding, &mut arrays)
                .map_err(|error| Error::Upstream(format!("returned a malformed `{}`: {error}", result.name)))?;
            Ok(made
                .convert(made.element(), &result.ty.encoding)
                .map_err(|error| error.at(format_args!("the result `{}`", result.name)))?)
        };
        let results = results.iter().zip(encodings).map(read).collect::<Result<_, Error>>()?;
        Ok(UpstreamRun { results, compiling: ran.compiling, calls: ran.calls })
    }
}

/// `function` as it is exported.
fn written(function: &Function) -> Result<Original, Error> {
    let as_upstreams = |error| if let Error::Source(fault) = error { refusal(&fault.message) } else { error };
    let mut original = Original::of(&parse(&export(function)?, None).map_err(as_upstreams)?, &[]);
    for (argument, name) in original.arguments[function.params().len()..].iter_mut().zip(size_arguments(function)) {
        argument.1 = Some(name.to_string());
    }
    Ok(original)
}

fn refusal(message: &str) -> Error {
    Error::Upstream(format!("refused the kernel: {}", message.lines().next().unwrap_or_default()))
}

/// Upstream checks no index, so our own code does that first.
fn check_gathers(program: Program, arguments: &[&Tensor]) -> Result<(), Error> {
    let checks =
        Program { steps: needed(program.steps, &[]), results: Vec::new(), attributes: Attributes::NONE, ..program };
    if checks.steps.is_empty() {
        return Ok(());
    }
    Kernel::new(checks.write(), &Settings::default())?.call(arguments, None, &mut drop)
}
