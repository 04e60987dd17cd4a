//! Turns the `NAME=SOURCE` words of a command line into a kernel's arguments. A source is a file, a number or `random`.
//!
//! Files are read first, because their shapes fix the sizes of the dimensions. Random tensors are generated afterwards,
//! and only if the command needs real tensors.

use std::path::Path;

use sparsec_compiler::{DEFAULT_DENSITY, DEFAULT_SIZE, Error, ExpectedCall, Kernel, OperandSummary, Parameter};
use sparsec_dialects::{Level, LevelKind, Part, closest};
use sparsec_runtime::io::files;
use sparsec_runtime::tensor::nm::NmRatio;
use sparsec_runtime::{Tensor, random};

use super::cli::KernelOptions;
use super::error::{CommandError, CommandResult};
use super::source::SourceFile;
use super::tensor_options::ReadingOptions;

/// The exclusive upper bound on random integers, unless they are gather indices, which the gathered dimension bounds.
const INTEGER_BOUND: u64 = 100;

/// Whether a command accepts a parameter that has no `NAME=SOURCE`.
#[derive(Clone, Copy, PartialEq)]
pub enum MissingArguments {
    Allowed,
    Refused,
}

/// What the command line gives for one parameter.
enum ArgumentSource {
    Missing,
    Random { density: f64 },
    Given(Box<Tensor<'static>>),
}

/// The arguments that the command line gives for a kernel. Some may be missing, or random and not yet generated.
pub struct CommandArguments<'a> {
    source: &'a SourceFile,
    kernel: &'a Kernel,
    /// One for each parameter, in order.
    sources: Vec<ArgumentSource>,
}

/// Returns the position of `name` among the `declared` parameters or results. `kind` is "parameter" or "result", for
/// the error message.
pub fn find_by_name(name: &str, kind: &str, declared: &[Parameter]) -> CommandResult<usize> {
    declared.iter().position(|param| *param.name == *name).ok_or_else(|| {
        let names = || declared.iter().map(|param| &*param.name);
        let hint = closest(name, names()).map_or_else(
            || format!("it has [{}]", names().collect::<Vec<_>>().join(", ")),
            |similar| format!("did you mean `{similar}`?"),
        );
        CommandError::usage(format!("the kernel has no {kind} `{name}`; {hint}"))
    })
}

impl<'a> CommandArguments<'a> {
    /// Parses the `NAME=SOURCE` words in `options`, and reads the files that they name.
    pub fn read(
        source: &'a SourceFile,
        kernel: &'a Kernel,
        options: &KernelOptions,
        missing: MissingArguments,
    ) -> CommandResult<CommandArguments<'a>> {
        let params = &kernel.signature().params;
        let mut source_texts = vec![None; params.len()];
        for (name, text) in options.sources.iter().filter(|(name, _)| !kernel.takes_as_a_size(name)) {
            if source_texts[find_by_name(name, "parameter", params)?].replace(text.as_str()).is_some() {
                return Err(CommandError::usage(format!("`{name}` is given twice")));
            }
        }
        if let Some((Parameter { name, ty, .. }, _)) =
            params.iter().zip(&source_texts).find(|(_, text)| text.is_none() && missing == MissingArguments::Refused)
        {
            return Err(CommandError::usage(format!(
                "the parameter `{name}: {ty}` has no value; add `{name}=FILE` or `{name}=random`"
            )));
        }
        let argument = |(param, text): (&Parameter, Option<&str>)| {
            text.map_or(Ok(ArgumentSource::Missing), |text| read_argument(source, param, text, &options.reading))
        };
        Ok(CommandArguments {
            source,
            kernel,
            sources: params.iter().zip(source_texts).map(argument).collect::<CommandResult<_>>()?,
        })
    }

    fn pairs(&self) -> impl Iterator<Item = (&'a Parameter, &ArgumentSource)> {
        self.kernel.signature().params.iter().zip(&self.sources)
    }

    /// The size of each named dimension, from `--dim` and the given tensors. Any other gets `default`, or is an error.
    fn sizes(&self, default: Option<u64>) -> CommandResult<Vec<u64>> {
        let mut sizes = self.kernel.sizes();
        for (param, argument) in self.pairs() {
            if let ArgumentSource::Given(tensor) = argument {
                sizes.bind(param, tensor.shape()).map_err(|error| self.source.error(error))?;
            }
        }
        Ok(sizes.finish(default).map_err(|error| self.source.error(error))?.to_vec())
    }

    /// Describes the call to plan for, without generating any tensor. Sizes and densities that are not given get
    /// defaults.
    pub fn expected(&self) -> CommandResult<ExpectedCall> {
        let sizes = self.sizes(Some(DEFAULT_SIZE))?;
        let operand = |(param, argument): (&Parameter, &ArgumentSource)| match argument {
            ArgumentSource::Missing => OperandSummary::with_density(&param.ty, &param.shape(&sizes), DEFAULT_DENSITY),
            ArgumentSource::Random { density } => {
                OperandSummary::with_density(&param.ty, &param.shape(&sizes), *density)
            }
            ArgumentSource::Given(tensor) => OperandSummary::of(tensor),
        };
        let operands = self.pairs().map(operand).collect();
        let given_tensor = |param_index: usize| {
            if let ArgumentSource::Given(tensor) = &self.sources[param_index] { Some(&**tensor) } else { None }
        };
        self.kernel.expected_call(sizes, operands, given_tensor).map_err(|error| self.source.error(error))
    }

    /// Returns a tensor for each parameter, and generates those that are random or missing. `default` is the size of
    /// any dimension that nothing else fixes.
    pub fn tensors(&self, seed: u64, default: Option<u64>) -> CommandResult<Vec<Tensor<'static>>> {
        let sizes = self.sizes(default)?;
        let tensor = |(param_index, (param, argument)): (usize, (&Parameter, &ArgumentSource))| match argument {
            ArgumentSource::Given(tensor) => Ok(Tensor::clone(tensor)),
            ArgumentSource::Missing | ArgumentSource::Random { .. } => {
                let density =
                    if let ArgumentSource::Random { density } = argument { *density } else { default_density(param) };
                let bound = self
                    .kernel
                    .gathered_dimensions(param_index)
                    .iter()
                    .map(|size| self.kernel.signature().resolve(size, &sizes))
                    .min();
                // The parameter's index goes into the high bits, so that no two parameters share a random stream, even
                // under different small seeds.
                let seed = seed.wrapping_add((param_index as u64) << 48);
                let tensor = random(
                    &param.shape(&sizes),
                    param.ty.element,
                    &param.ty.encoding,
                    density,
                    bound.unwrap_or(INTEGER_BOUND),
                    seed,
                );
                Ok(tensor.map_err(|error| error.at(format_args!("`{}`", param.name)))?)
            }
        };
        self.pairs().enumerate().map(tensor).collect()
    }
}

fn default_density(param: &Parameter) -> f64 {
    if param.ty.encoding.is_dense() { 1.0 } else { DEFAULT_DENSITY }
}

/// Parses `text`, the source of one parameter. A file or a number is converted to the parameter's type.
fn read_argument(
    source: &SourceFile,
    param: &Parameter,
    text: &str,
    reading: &ReadingOptions,
) -> CommandResult<ArgumentSource> {
    if text == "random" {
        return Ok(ArgumentSource::Random { density: default_density(param) });
    }
    if let Some(density) = text.strip_prefix("random:") {
        let parsed = density.parse().ok().filter(|density| (0.0..=1.0).contains(density));
        return Ok(ArgumentSource::Random {
            density: parsed.ok_or_else(|| {
                CommandError::usage(format!("the density `{density}` of `{}` is not a number from 0 to 1", param.name))
            })?,
        });
    }
    let tensor = match (files::parse_scalar(text), text.split_once(".npy,")) {
        (Some(scalar), _) => scalar,
        _ if text.parse::<f64>().is_ok() => {
            return Err(CommandError::new(format!("the value {text} of `{}` is too large for f64", param.name)));
        }
        // `VALUES.npy,METADATA.npy`: an N:M operand in two files.
        (_, Some((stem, metadata))) if !Path::new(text).exists() => {
            let ratio = match param.ty.encoding.levels().last() {
                Some(&Level { kind: LevelKind::Structured(kept), part: Part::Remainder(group), .. }) => {
                    NmRatio::new(kept as usize, group as usize)?
                }
                _ => NmRatio::TWO_OF_FOUR,
            };
            let (values, metadata) = (files::read(format!("{stem}.npy").as_ref())?, files::read(metadata.as_ref())?);
            ratio.unpack(&values, &metadata).map_err(|error| error.at(text))?
        }
        _ => reading.read(Path::new(text))?,
    };
    match param.convert(&tensor).map_err(Error::from) {
        Ok(converted) => Ok(ArgumentSource::Given(converted.into())),
        Err(Error::Runtime(error)) => Err(error.at(text).into()),
        Err(other) => Err(source.error(other)),
    }
}
