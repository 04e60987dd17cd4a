//! Memory and tensors on a GPU: a real one, through the `cuda` driver, or one that the interpreter stands in for.

mod array;
pub mod cuda;
pub mod cusparse;
pub mod fragments;
mod tensor;

pub use self::array::{Cells, DeviceArray};
pub use self::tensor::DeviceTensor;
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The first GPU that the driver shows.
    Cuda,
    Interpreted,
}

impl Device {
    /// Waits for all that has been started on it.
    pub fn synchronize(self) -> Result<()> {
        match self {
            Device::Cuda => cuda::CudaDevice::get()?.synchronize(),
            Device::Interpreted => Ok(()),
        }
    }
}
