//! The `cusparse` target, which runs a kernel as one call to NVIDIA's cuSPARSE library instead of generating code. It
//! gives users the vendor's routines, and a baseline for the code that sparsec generates.
//!
//! The library has only a few fixed operations, so the kernel must be a single statement that matches one of them:
//!
//! ```text
//! y[i] = 2 * sum[j](a[i, j] * x[j]) + z[i]        SpMV, with alpha = 2 and beta = 1
//! c[i, k] = sum[j](a[i, j] * b[j, k])             SpMM if b is dense, SpGEMM if b is sparse
//! c[i, j] = s[i, j] * sum[k](a[i, k] * b[k, j])   SDDMM, where the sparse s is called the sample
//! ```
//!
//! Any other kernel is refused. Throughout this module, the explanation for a refusal is a clause in which "it" means
//! cuSPARSE, and which completes the message "cuSPARSE cannot run this kernel: ...".

mod product;
mod sample;
mod term;

use std::fmt;

use sparsec_dialects::{Diagnostic, Function, Number, Reason, Scalar, Span, TensorType};
use sparsec_runtime::ErrorKind;
use sparsec_runtime::gpu::cusparse::{self, CusparseMatrix, CusparseOutput, CusparseScalar, Routine};
use sparsec_runtime::gpu::{DeviceArray, DeviceTensor};

use self::sample::{RunKernel, SampleWeighting};
use crate::Error;
use crate::tensor::{Program, Step};

/// A kernel that has been matched to a cuSPARSE routine, which computes `alpha * factors[0] @ factors[1]`.
pub struct LibraryCall {
    operation: LibraryOperation,
    routine: Routine,
    alpha: ScaleFactor,
    factors: [MatrixOperand; 2],
    result: TensorType,
    /// Whether the result holds the transpose of the factors' product.
    is_transposed: bool,
    description: String,
    location: Span,
}

enum LibraryOperation {
    /// SpMV or SpMM: the first factor is sparse and the second is dense. With `Some((beta, c))`, the product is added
    /// to `beta * c`, where `c` is dense.
    Multiply(Option<(ScaleFactor, MatrixOperand)>),
    /// A product of dense factors, computed only at the entries of a sparse sample. The weighting, if there is one,
    /// then multiplies by the sample's values or converts to the result's type.
    Sddmm(MatrixOperand, Option<SampleWeighting>),
    /// A product of two sparse matrices.
    Spgemm,
}

/// A parameter of the kernel, given by its position, or the transpose of that parameter.
#[derive(Clone, Copy)]
struct MatrixOperand {
    param: usize,
    is_transposed: bool,
}

/// A scalar factor such as `alpha`: the product of some literals and some scalar parameters, given by their positions.
#[derive(Default)]
struct ScaleFactor {
    literals: Vec<Number>,
    params: Vec<usize>,
}

impl LibraryCall {
    /// Matches `function`, a verified kernel of the `tensor` stage, to a routine. This needs no GPU.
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
                product::find(&program, statement).map_err(|obstacle| (statement.location, obstacle))
            }
            steps => {
                Err((steps.get(1).map_or(program.location, location), "it runs one statement, with one result".into()))
            }
        };
        found.map_err(|(location, obstacle)| refusal(location, &obstacle, Reason::Unsupported))
    }

    /// Starts the work on the GPU, and may return before it ends. The caller has checked `arguments` against the
    /// kernel's signature. `run` runs the element-wise kernel that may follow an SDDMM. A dense result may be
    /// written to `destination`.
    pub fn call(
        &self,
        arguments: &[&DeviceTensor],
        destination: Option<&DeviceArray>,
        run: RunKernel,
    ) -> Result<Vec<DeviceTensor>, Error> {
        let product = self.product(arguments, destination).map_err(|error| match error.kind {
            ErrorKind::Data => refusal(self.location, &error.message, error.reason),
            _ => error.into(),
        })?;
        let product = match &self.operation {
            LibraryOperation::Sddmm(sample, Some(weighting)) => {
                weighting.apply(&product, argument(arguments, sample.param)?, run)?
            }
            _ => product,
        };
        Ok(vec![cusparse::with_widths(product, &self.result.encoding)?])
    }

    fn product(
        &self,
        arguments: &[&DeviceTensor],
        destination: Option<&DeviceArray>,
    ) -> sparsec_runtime::Result<DeviceTensor> {
        let matrix =
            |operand: &MatrixOperand| CusparseMatrix::new(argument(arguments, operand.param)?, operand.is_transposed);
        let factor = |scale: &ScaleFactor| scale.evaluate(arguments, self.routine.compute);
        let (alpha, a, b) = (factor(&self.alpha)?, matrix(&self.factors[0])?, matrix(&self.factors[1])?);
        let output = CusparseOutput {
            element: self.result.element,
            encoding: &self.result.encoding,
            is_transposed: self.is_transposed,
            destination,
        };
        match &self.operation {
            LibraryOperation::Multiply(None) => cusparse::multiply(alpha, a, b, None, output),
            LibraryOperation::Multiply(Some((beta, c))) => {
                cusparse::multiply(alpha, a, b, Some((factor(beta)?, matrix(c)?)), output)
            }
            LibraryOperation::Sddmm(sample, _) => cusparse::sddmm(
                alpha,
                a,
                b,
                matrix(sample)?,
                CusparseOutput { element: self.routine.compute, ..output },
            ),
            LibraryOperation::Spgemm => cusparse::spgemm(alpha, a, b, output),
        }
    }
}

/// Prints one line, which names the cuSPARSE function, its algorithm and its operands.
impl fmt::Display for LibraryCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl ScaleFactor {
    fn evaluate(&self, arguments: &[&DeviceTensor], compute: Scalar) -> sparsec_runtime::Result<CusparseScalar> {
        let literals =
            self.literals.iter().fold(CusparseScalar::ONE, |factor, &number| factor.times(number.into(), compute));
        self.params.iter().try_fold(literals, |factor, &param| match argument(arguments, param)? {
            scalar if scalar.shape().is_empty() => Ok(factor.times(scalar.values().read(0..1)?.value(0), compute)),
            other => Err(sparsec_runtime::Error::data(format!("the shape {:?} is not a scalar's", other.shape()))),
        })
    }
}

fn argument<'a>(arguments: &[&'a DeviceTensor], param: usize) -> sparsec_runtime::Result<&'a DeviceTensor> {
    arguments.get(param).copied().ok_or_else(|| sparsec_runtime::Error::data("an argument is missing"))
}

fn refusal(location: Span, obstacle: &str, reason: Reason) -> Error {
    Diagnostic::new(location, format!("cuSPARSE cannot run this kernel: {obstacle}"))
        .because(reason)
        .help("`--target cuda` compiles any kernel for the GPU")
        .into()
}
