//! Memory and tensors on a GPU, and the drivers that reach one.
//!
//! A [`Device`] is either a real GPU, used through NVIDIA's driver ([`cuda`]) or AMD's ([`hip`]), or host memory on
//! which the GPU interpreter runs kernels, so that GPU code can be checked on any machine.

mod array;
pub mod cuda;
pub mod cusparse;
pub mod fragments;
pub mod hip;
mod tensor;

pub use self::array::{DeviceArray, TrackedBytes};
pub use self::tensor::DeviceTensor;
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    /// The first GPU that NVIDIA's driver shows.
    Cuda,
    /// The GPU that AMD's HIP runtime has current.
    Rocm,
    /// Host memory, for the GPU interpreter.
    Interpreted,
}

impl Device {
    /// Waits for all the work that has been started on the device.
    pub fn synchronize(self) -> Result<()> {
        match self {
            Device::Cuda => cuda::CudaDevice::get()?.synchronize(),
            Device::Rocm => hip::synchronize(),
            Device::Interpreted => Ok(()),
        }
    }
}
