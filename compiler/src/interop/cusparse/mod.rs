//! A kernel that is one product, as a call of NVIDIA's cuSPARSE.

mod product;
mod sample;
mod term;

use std::fmt;

use sparsec_dialects::{Diagnostic, Function, Number, Scalar, Span, TensorType};
use sparsec_runtime::ErrorKind;
use sparsec_runtime::gpu::DeviceTensor;
use sparsec_runtime::gpu::cusparse::{self, Factor, Matrix, Output, Routine};

use self::sample::{RunKernel, Weighting};
use crate::Error;
use crate::tensor::{Program, Step};

pub struct LibraryCall {
    operation: Operation,
    routine: Routine,
    alpha: Scale,
    factors: [Operand; 2],
    result: TensorType,
    /// Whether the result holds the transpose of the factors' product.
    is_transposed: bool,
    description: String,
    location: Span,
}

enum Operation {
    /// The first factor is sparse. The product may be added to a multiple of a dense tensor.
    Multiply(Option<(Scale, Operand)>),
    Sddmm(Operand, Option<Weighting>),
    Spgemm,
}

/// A parameter, by its number, or its transpose.
#[derive(Clone, Copy)]
struct Operand {
    param: usize,
    is_transposed: bool,
}

/// A product of literals, and of scalar parameters by their numbers.
#[derive(Default)]
struct Scale {
    literals: Vec<Number>,
    params: Vec<usize>,
}

impl LibraryCall {
    /// `function` is a checked kernel of the `tensor` stage. No GPU is needed.
    pub fn find(function: &Function) -> Result<LibraryCall, Error> {
        let program = Program::read(function)?;
        let location = |step: &Step| match step {
            Step::Compute(statement) => statement.location,
            Step::Check(check) => check.location,
        };
        let found = match &program.steps[..] {
            steps if let Some(check) = steps.iter().find(|step| matches!(step, Step::Check(_))) => {
                Err((location(check), "it has no gather or scatter".into()))
            }
            [Step::Compute(statement)] if program.results == [statement.result.clone()] => {
                product::find(&program, statement).map_err(|reason| (statement.location, reason))
            }
            steps => {
                Err((steps.get(1).map_or(program.location, location), "it runs one statement, with one result".into()))
            }
        };
        found.map_err(|(location, reason)| refusal(location, &reason))
    }

    /// The `arguments` fit the kernel's signature. The work has been started when it returns.
    pub fn call(&self, arguments: &[&DeviceTensor], run: RunKernel) -> Result<Vec<DeviceTensor>, Error> {
        let made = self.product(arguments).map_err(|error| match error.kind {
            ErrorKind::Data => refusal(self.location, &error.message),
            _ => error.into(),
        })?;
        let made = match &self.operation {
            Operation::Sddmm(sample, Some(weighting)) => {
                weighting.apply(&made, argument(arguments, sample.param)?, run)?
            }
            _ => made,
        };
        Ok(vec![cusparse::with_widths(made, &self.result.encoding)?])
    }

    fn product(&self, arguments: &[&DeviceTensor]) -> sparsec_runtime::Result<DeviceTensor> {
        let matrix = |operand: &Operand| Matrix::new(argument(arguments, operand.param)?, operand.is_transposed);
        let factor = |scale: &Scale| scale.evaluate(arguments, self.routine.compute);
        let (alpha, a, b) = (factor(&self.alpha)?, matrix(&self.factors[0])?, matrix(&self.factors[1])?);
        let output =
            Output { element: self.result.element, encoding: &self.result.encoding, is_transposed: self.is_transposed };
        match &self.operation {
            Operation::Multiply(None) => cusparse::multiply(alpha, a, b, None, output),
            Operation::Multiply(Some((beta, c))) => {
                cusparse::multiply(alpha, a, b, Some((factor(beta)?, matrix(c)?)), output)
            }
            Operation::Sddmm(sample, _) => {
                cusparse::sddmm(alpha, a, b, matrix(sample)?, Output { element: self.routine.compute, ..output })
            }
            Operation::Spgemm => cusparse::spgemm(alpha, a, b, output),
        }
    }
}

/// One line, which names the function, its algorithm and its operands.
impl fmt::Display for LibraryCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl Scale {
    fn evaluate(&self, arguments: &[&DeviceTensor], compute: Scalar) -> sparsec_runtime::Result<Factor> {
        let literals = self.literals.iter().fold(Factor::ONE, |all, &number| all.times(number.into(), compute));
        self.params.iter().try_fold(literals, |all, &param| match argument(arguments, param)? {
            scalar if scalar.shape().is_empty() => Ok(all.times(scalar.values().read(0..1)?.value(0), compute)),
            other => Err(sparsec_runtime::Error::data(format!("the shape {:?} is not a scalar's", other.shape()))),
        })
    }
}

fn argument<'a>(arguments: &[&'a DeviceTensor], param: usize) -> sparsec_runtime::Result<&'a DeviceTensor> {
    arguments.get(param).copied().ok_or_else(|| sparsec_runtime::Error::data("an argument is missing"))
}

fn refusal(location: Span, reason: &str) -> Error {
    Diagnostic::new(location, format!("cuSPARSE cannot run this kernel: {reason}"))
        .help("`--target cuda` compiles any kernel for the GPU")
        .into()
}
