//! From `NAME=SOURCE` to a kernel's arguments.

use std::path::Path;

use sparsec_compiler::{DEFAULT_DENSITY, DEFAULT_SIZE, Error, ExpectedCall, Kernel, OperandSummary, Parameter};
use sparsec_dialects::{Level, LevelKind, Part, closest};
use sparsec_runtime::io::files;
use sparsec_runtime::tensor::nm::Ratio;
use sparsec_runtime::{Tensor, random};

use super::cli::KernelOptions;
use super::failure::{Failure, Outcome};
use super::source::Source;
use super::tensor_options::Reading;

/// Random integers that index nothing are below this.
const INTEGER_BOUND: u64 = 100;

enum Argument {
    Missing,
    Random { density: f64 },
    Given(Box<Tensor<'static>>),
}

/// The arguments as far as the command line gives them.
pub struct Arguments<'a> {
    source: &'a Source,
    kernel: &'a Kernel,
    given: Vec<Argument>,
}

/// The number of the parameter or result called `name`.
pub fn find(name: &str, kind: &str, among: &[Parameter]) -> Outcome<usize> {
    among.iter().position(|own| *own.name == *name).ok_or_else(|| {
        let names = || among.iter().map(|own| &*own.name);
        let hint = closest(name, names()).map_or_else(
            || format!("it has [{}]", names().collect::<Vec<_>>().join(", ")),
            |near| format!("did you mean `{near}`?"),
        );
        Failure::usage(format!("the kernel has no {kind} `{name}`; {hint}"))
    })
}

impl<'a> Arguments<'a> {
    /// Reads the files. Unless parameters `may_be_missing`, each needs a source.
    pub fn read(
        source: &'a Source,
        kernel: &'a Kernel,
        options: &KernelOptions,
        may_be_missing: bool,
    ) -> Outcome<Arguments<'a>> {
        let params = &kernel.signature().params;
        let mut texts = vec![None; params.len()];
        for (name, text) in options.sources.iter().filter(|own| !kernel.takes_as_a_size(&own.0)) {
            if texts[find(name, "parameter", params)?].replace(text.as_str()).is_some() {
                return Err(Failure::usage(format!("`{name}` is given twice")));
            }
        }
        if let Some((Parameter { name, ty, .. }, _)) =
            params.iter().zip(&texts).find(|(_, text)| text.is_none() && !may_be_missing)
        {
            return Err(Failure::usage(format!(
                "the parameter `{name}: {ty}` has no value; add `{name}=FILE` or `{name}=random`"
            )));
        }
        let argument = |(param, text): (&Parameter, Option<&str>)| {
            text.map_or(Ok(Argument::Missing), |text| read_one(source, param, text, &options.reading))
        };
        Ok(Arguments { source, kernel, given: params.iter().zip(texts).map(argument).collect::<Outcome<_>>()? })
    }

    fn pairs(&self) -> impl Iterator<Item = (&'a Parameter, &Argument)> {
        self.kernel.signature().params.iter().zip(&self.given)
    }

    fn sizes(&self, default: Option<u64>) -> Outcome<Vec<u64>> {
        let mut sizes = self.kernel.sizes();
        for (param, argument) in self.pairs() {
            if let Argument::Given(tensor) = argument {
                sizes.bind(param, tensor.shape()).map_err(|error| self.source.failure(error))?;
            }
        }
        Ok(sizes.finish(default).map_err(|error| self.source.failure(error))?.to_vec())
    }

    /// What to plan for, with defaults for whatever is not given.
    pub fn expected(&self) -> Outcome<ExpectedCall> {
        let sizes = self.sizes(Some(DEFAULT_SIZE))?;
        let operand = |(param, argument): (&Parameter, &Argument)| match argument {
            Argument::Missing => OperandSummary::imagined(&param.ty, &param.shape(&sizes), DEFAULT_DENSITY),
            Argument::Random { density } => OperandSummary::imagined(&param.ty, &param.shape(&sizes), *density),
            Argument::Given(tensor) => OperandSummary::of(tensor),
        };
        let operands = self.pairs().map(operand).collect();
        let known =
            |number: usize| if let Argument::Given(tensor) = &self.given[number] { Some(&**tensor) } else { None };
        self.kernel.expect(sizes, operands, known).map_err(|error| self.source.failure(error))
    }

    /// `default` is the size of a dimension that nothing fixes. A missing argument is random.
    pub fn tensors(&self, seed: u64, default: Option<u64>) -> Outcome<Vec<Tensor<'static>>> {
        let sizes = self.sizes(default)?;
        let tensor = |(number, (param, argument)): (usize, (&Parameter, &Argument))| match argument {
            Argument::Given(tensor) => Ok(Tensor::clone(tensor)),
            Argument::Missing | Argument::Random { .. } => {
                let density = if let Argument::Random { density } = argument { *density } else { usual_density(param) };
                let bound = self
                    .kernel
                    .gathered_dimensions(number)
                    .iter()
                    .map(|size| self.kernel.signature().resolve(size, &sizes))
                    .min();
                // No two parameters, under any two small seeds, share a stream.
                let seed = seed.wrapping_add((number as u64) << 48);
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

fn usual_density(param: &Parameter) -> f64 {
    if param.ty.encoding.is_dense() { 1.0 } else { DEFAULT_DENSITY }
}

fn read_one(source: &Source, param: &Parameter, text: &str, reading: &Reading) -> Outcome<Argument> {
    if text == "random" {
        return Ok(Argument::Random { density: usual_density(param) });
    }
    if let Some(density) = text.strip_prefix("random:") {
        let parsed = density.parse().ok().filter(|density| (0.0..=1.0).contains(density));
        return Ok(Argument::Random {
            density: parsed.ok_or_else(|| {
                Failure::usage(format!("the density `{density}` of `{}` is not a number from 0 to 1", param.name))
            })?,
        });
    }
    let tensor = match (files::parse_scalar(text), text.split_once(".npy,")) {
        (Some(scalar), _) => scalar,
        _ if text.parse::<f64>().is_ok() => {
            return Err(Failure::fault(format!("the value {text} of `{}` is too large for f64", param.name)));
        }
        (_, Some((stem, metadata))) if !Path::new(text).exists() => {
            let ratio = match param.ty.encoding.levels().last() {
                Some(&Level { kind: LevelKind::Structured(kept), part: Part::Remainder(group), .. }) => {
                    Ratio::new(kept as usize, group as usize)?
                }
                _ => Ratio::TWO_OF_FOUR,
            };
            let (values, metadata) = (files::read(format!("{stem}.npy").as_ref())?, files::read(metadata.as_ref())?);
            ratio.unpack(&values, &metadata).map_err(|error| error.at(text))?
        }
        _ => reading.read(Path::new(text))?,
    };
    match param.convert(&tensor).map_err(Error::from) {
        Ok(converted) => Ok(Argument::Given(converted.into())),
        Err(Error::Runtime(error)) => Err(error.at(text).into()),
        Err(Error::Arguments(message)) => Err(Failure::fault(format!("{text}: {message}"))),
        Err(other) => Err(source.failure(other)),
    }
}
