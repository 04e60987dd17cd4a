//! Running a kernel with upstream's sparsifier: a second opinion that shares only the front end with ours.

use std::time::Duration;

use sparsec_dialects::{Encoding, Function};
use sparsec_mlir_messages::{Ran, Request};
use sparsec_runtime::Tensor;

use super::entry::{Entry, read_back};
use super::export::{export, size_arguments};
use super::helper::ask;
use super::import::parse;
use super::long_sums;
use super::original::Original;
use crate::tensor::Program;
use crate::{Error, Parameter, Signature};

pub struct UpstreamRun {
    pub results: Vec<Tensor<'static>>,
    pub compiling: Duration,
    /// The first, and then any repeats.
    pub calls: Vec<Duration>,
}

/// One call, whose arguments and gather indices have been checked.
pub struct UpstreamCall<'a> {
    pub signature: &'a Signature,
    /// The size of each of the signature's dimensions.
    pub sizes: &'a [u64],
    pub arguments: &'a [&'a Tensor<'a>],
    /// The least number of further calls to time, and the least time to spend on them.
    pub repeats: Option<(usize, Duration)>,
}

impl UpstreamCall<'_> {
    /// `specialized` is the `declared` function for just these arguments. `original` is what that was imported from.
    pub fn run(
        &self,
        declared: &Function,
        specialized: &Function,
        original: Option<&Original>,
    ) -> Result<UpstreamRun, Error> {
        let widened = long_sums::widen(&Program::read(specialized)?).map(|widened| widened.write());
        let run = |original: &Original| self.run_original(original);
        let Some(original) = original else { return run(&written(widened.as_ref().unwrap_or(specialized))?) };
        let (function, why) = match (&widened, &original.divergence) {
            (Some(widened), _) => (widened, "a long sum would lose its digits"),
            (None, Some(why)) => (declared, why.as_str()),
            (None, None) => return run(original),
        };
        written(function).and_then(|written| run(&written)).map_err(|error| match error {
            Error::Upstream(fault) => {
                Error::Upstream(format!("{fault}; it had the function as sparsec writes it, because as given {why}"))
            }
            error => error,
        })
    }

    fn run_original(&self, original: &Original) -> Result<UpstreamRun, Error> {
        let &UpstreamCall { signature, sizes, arguments, repeats } = self;
        let (mut entry, mut given) = (Entry::default(), signature.params.iter().zip(arguments));
        for (ty, dimension) in &original.arguments {
            match dimension {
                Some(name) => {
                    entry.size(signature.dimensions.iter().position(|own| **own == **name).map_or(0, |at| sizes[at]))
                }
                None => given.next().map_or(Ok(()), |(param, tensor)| entry.argument(param, tensor, ty))?,
            }
        }
        entry.call(original);
        let results = Vec::from_iter(signature.results.iter().map(|result| (result, result.shape(sizes))));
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
