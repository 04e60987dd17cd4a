//! What is left to do after SDDMM, which reads only the pattern of its sample.

use std::sync::OnceLock;

use sparsec_dialects::Scalar;
use sparsec_runtime::gpu::DeviceTensor;
use sparsec_runtime::gpu::cusparse::{flat_values, with_values};

use crate::backend::Backend;
use crate::{Error, Kernel, Settings};

/// A kernel of our own, which multiplies each product by the sample's value and rounds it once.
pub struct Weighting {
    source: String,
    reads_sample: bool,
    kernel: OnceLock<Result<Box<Kernel>, Error>>,
}

impl Weighting {
    /// `sample` is the type of its values, if they count. There is none where the products are already the result.
    pub fn new(products: Scalar, sample: Option<Scalar>, result: Scalar) -> Option<Weighting> {
        let (param, factor) = match sample {
            None if products == result => return None,
            None => (String::new(), String::new()),
            Some(element) => (format!(", s: {element}[N]"), format!(" * {products}(s)")),
        };
        let source = format!("kernel weigh(p: {products}[N]{param}) -> (out: {result}[N]) {{ out = p{factor} }}");
        Some(Weighting { source, reads_sample: sample.is_some(), kernel: OnceLock::new() })
    }

    pub fn apply(&self, products: &DeviceTensor, sample: &DeviceTensor) -> Result<DeviceTensor, Error> {
        let settings = || Settings { backend: Some(Backend::Cuda), ..Settings::default() };
        let kernel = self.kernel.get_or_init(|| Kernel::compile(&self.source, &settings()).map(Box::new));
        let arguments = [&flat_values(products), &flat_values(sample)];
        let results =
            kernel.as_ref().map_err(Error::clone)?.call_on_device(&arguments[..1 + usize::from(self.reads_sample)])?;
        let values = results.first().ok_or_else(|| Error::Backend("an element-wise kernel gave no result".into()))?;
        Ok(with_values(products, values)?)
    }
}
