//! Finishes an SDDMM. cuSPARSE reads only the pattern of the sample `s`, and ignores its values. So to compute `s * (a
//! @ b)`, a small generated kernel multiplies the library's output by those values afterwards.

use sparsec_dialects::Scalar;
use sparsec_runtime::gpu::DeviceTensor;
use sparsec_runtime::gpu::cusparse::{flat_values, with_values};

use crate::Error;

/// A callback that compiles `.sparse` text for the GPU, and calls the kernel on the given tensors.
pub type RunKernel<'a> = &'a dyn Fn(&str, &[&DeviceTensor]) -> Result<Vec<DeviceTensor>, Error>;

/// An element-wise kernel that multiplies each of cuSPARSE's products by the sample's value, and converts it to the
/// result's element type. Doing both in one step rounds to that type only once.
pub struct SampleWeighting {
    source: String,
    reads_sample: bool,
}

impl SampleWeighting {
    /// The arguments are element types. `sample` is `None` if the statement uses only the sample's pattern. Returns
    /// `None` if cuSPARSE's products are already the result.
    pub fn new(products: Scalar, sample: Option<Scalar>, result: Scalar) -> Option<SampleWeighting> {
        let (param, factor) = match sample {
            None if products == result => return None,
            None => (String::new(), String::new()),
            Some(element) => (format!(", s: {element}[N]"), format!(" * {products}(s)")),
        };
        let source = format!("kernel weigh(p: {products}[N]{param}) -> (out: {result}[N]) {{ out = p{factor} }}");
        Some(SampleWeighting { source, reads_sample: sample.is_some() })
    }

    pub fn apply(&self, products: &DeviceTensor, sample: &DeviceTensor, run: RunKernel) -> Result<DeviceTensor, Error> {
        let arguments = [&flat_values(products), &flat_values(sample)];
        let results = run(&self.source, &arguments[..1 + usize::from(self.reads_sample)])?;
        let values = results.first().ok_or_else(|| Error::Bug("an element-wise kernel gave no result".into()))?;
        Ok(with_values(products, values)?)
    }
}
