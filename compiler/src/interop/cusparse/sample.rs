//! What is left to do after SDDMM, which reads only the pattern of its sample.

use sparsec_dialects::Scalar;
use sparsec_runtime::gpu::DeviceTensor;
use sparsec_runtime::gpu::cusparse::{flat_values, with_values};

use crate::Error;

/// Compiles the `.sparse` text that it is given for the GPU, and calls it.
pub type RunKernel<'a> = &'a dyn Fn(&str, &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error>;

/// A kernel of our own, which multiplies each product by the sample's value and rounds it once.
pub struct Weighting {
    source: String,
    reads_sample: bool,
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
        Some(Weighting { source, reads_sample: sample.is_some() })
    }

    pub fn apply(&self, products: &DeviceTensor, sample: &DeviceTensor, run: RunKernel) -> Result<DeviceTensor, Error> {
        let arguments = [&flat_values(products), &flat_values(sample)];
        let results = run(&self.source, &arguments[..1 + usize::from(self.reads_sample)])?;
        let values = results.first().ok_or_else(|| Error::Bug("an element-wise kernel gave no result".into()))?;
        Ok(with_values(products, values)?)
    }
}
