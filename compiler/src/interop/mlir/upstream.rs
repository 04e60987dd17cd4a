//! Runs a kernel with upstream's sparsifier (`--target mlir`). That shares only the front end with sparsec's compiler,
//! so it gives an independent check of results, and a baseline for speed.

use std::time::Duration;

use sparsec_dialects::{Encoding, Function, Reason};
use sparsec_mlir_messages::{Request, RunReply};
use sparsec_runtime::Tensor;

use super::entry::{EntryBuilder, read_back};
use super::export::{export, size_arguments};
use super::helper::send_request;
use super::import::parse;
use super::long_sums;
use super::original::OriginalFunction;
use crate::tensor::Program;
use crate::{Error, KernelSignature, Parameter};

/// The results and the timings of an [`UpstreamCall`].
pub struct UpstreamRun {
    pub results: Vec<Tensor<'static>>,
    /// How long MLIR took to compile the function.
    pub compiling: Duration,
    /// How long each call took: the first call, then any repeats.
    pub calls: Vec<Duration>,
}

/// One call of a kernel. The caller has already checked the arguments and the gather indices, because upstream checks
/// nothing.
pub struct UpstreamCall<'a> {
    pub signature: &'a KernelSignature,
    /// The size of each of the signature's dimensions.
    pub sizes: &'a [u64],
    pub arguments: &'a [&'a Tensor<'a>],
    /// For timing: after the first call, make at least this many more, and keep calling for at least this long.
    pub repeats: Option<(usize, Duration)>,
}

impl UpstreamCall<'_> {
    /// Compiles and calls the kernel. `declared` is the kernel as it was written, and `specialized` is the same kernel
    /// specialised for these arguments.
    ///
    /// If the kernel was imported from MLIR, `original` is that function. It runs unchanged unless upstream would get
    /// it wrong. In every other case, the kernel is exported first.
    pub fn run(
        &self,
        declared: &Function,
        specialized: &Function,
        original: Option<&OriginalFunction>,
    ) -> Result<UpstreamRun, Error> {
        let widened = long_sums::widen(&Program::read(specialized)?).map(|widened| widened.write());
        let run = |original: &OriginalFunction| self.run_original(original);
        let Some(original) = original else { return run(&export_and_parse(widened.as_ref().unwrap_or(specialized))?) };
        let (function, why) = match (&widened, &original.divergence) {
            (Some(widened), _) => (widened, "a long sum would lose its digits"),
            (None, Some(why)) => (declared, why.as_str()),
            (None, None) => return run(original),
        };
        export_and_parse(function).and_then(|exported| run(&exported)).map_err(|error| match error {
            Error::Upstream { reason, message: fault } => Error::Upstream {
                reason,
                message: format!("{fault}; it had the function as sparsec writes it, because as given {why}"),
            },
            error => error,
        })
    }

    fn run_original(&self, original: &OriginalFunction) -> Result<UpstreamRun, Error> {
        let &UpstreamCall { signature, sizes, arguments, repeats } = self;
        let (mut entry, mut tensors) = (EntryBuilder::default(), signature.params.iter().zip(arguments));
        for (ty, dimension) in &original.arguments {
            match dimension {
                Some(name) => entry.pass_size(
                    signature
                        .dimensions
                        .iter()
                        .position(|dimension| **dimension == **name)
                        .map_or(0, |position| sizes[position]),
                ),
                None => tensors.next().map_or(Ok(()), |(param, tensor)| entry.pass_tensor(param, tensor, ty))?,
            }
        }
        entry.call(original);
        let results = Vec::from_iter(signature.results.iter().map(|result| (result, result.shape(sizes))));
        let encodings = (results.iter().zip(&original.results).enumerate())
            .map(|(result_index, ((result, shape), ty))| entry.return_result(result_index, result, shape, ty))
            .collect::<Result<Vec<_>, _>>()?;
        let reply: RunReply =
            send_request(&Request::Run(entry.into_job(original, repeats)))?.map_err(|fault| refusal(&fault.message))?;
        let mut arrays = reply.results.into_iter();
        let read = |((result, shape), encoding): (&(&Parameter, smallvec::SmallVec<[usize; 4]>), Encoding)| {
            let tensor =
                read_back(result.ty.element, shape, &encoding, &mut arrays).map_err(|error| Error::Upstream {
                    reason: Reason::External,
                    message: format!("returned a malformed `{}`: {error}", result.name),
                })?;
            Ok(tensor
                .convert(tensor.element(), &result.ty.encoding)
                .map_err(|error| error.at(format_args!("the result `{}`", result.name)))?)
        };
        let results = results.iter().zip(encodings).map(read).collect::<Result<_, Error>>()?;
        Ok(UpstreamRun { results, compiling: reply.compiling, calls: reply.calls })
    }
}

/// Exports `function`, and parses the text again to obtain its MLIR signature.
fn export_and_parse(function: &Function) -> Result<OriginalFunction, Error> {
    let blame_upstream = |error| if let Error::Source(fault) = error { refusal(&fault.message) } else { error };
    let mut original = OriginalFunction::of(&parse(&export(function)?, None).map_err(blame_upstream)?, &[]);
    for (argument, name) in original.arguments[function.params().len()..].iter_mut().zip(size_arguments(function)) {
        argument.1 = Some(name.to_string());
    }
    Ok(original)
}

fn refusal(message: &str) -> Error {
    Error::Upstream {
        reason: Reason::Unsupported,
        message: format!("refused the kernel: {}", message.lines().next().unwrap_or_default()),
    }
}
