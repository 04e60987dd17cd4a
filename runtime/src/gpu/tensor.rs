//! A tensor whose arrays are on a device, so that calls can pass results to each other without copying them to the
//! host.

use std::sync::{Arc, OnceLock};

use sparsec_dialects::{Encoding, NumberKind, Reason, Scalar};

use super::{Device, DeviceArray, fragments};
use crate::tensor::degrees::Degrees;
use crate::{Error, ErrorKind, LevelArrays, Result, Tensor};

/// A tensor on a device.
///
/// Invariant: its arrays are those of a valid [`Tensor`], in the order of [`Tensor::arrays`], and never change.
#[derive(Clone)]
pub struct DeviceTensor {
    shape: Vec<usize>,
    encoding: Encoding,
    arrays: Vec<DeviceArray>,
    occupied: usize,
    /// Bounds that tell whether a sum is long. For a sparse tensor, the most entries that share a coordinate in each
    /// dimension; for dense integers, the most that refer to one element. They are counted on the host before an
    /// upload, so a kernel's result has none.
    degrees: Vec<u64>,
    /// A 2:4 matrix rearranged for the tensor cores, once that has been done.
    fragments: Arc<OnceLock<DeviceArray>>,
}

impl Degrees for DeviceTensor {
    fn value_count(&self) -> u64 {
        self.values().len() as u64
    }

    fn degree(&self, axis: usize) -> u64 {
        self.degrees.get(axis).copied().unwrap_or(self.value_count())
    }

    fn repeats(&self) -> u64 {
        self.degree(0)
    }
}

impl DeviceTensor {
    /// Copies a tensor to the device. A 2:4 matrix is also rearranged for the tensor cores.
    pub fn upload(device: Device, tensor: &Tensor) -> Result<DeviceTensor> {
        let arrays = tensor.arrays().map(|array| DeviceArray::constant(device, array)).collect::<Result<_>>()?;
        let (shape, encoding) = (tensor.shape().into(), tensor.encoding().clone());
        let degrees = match encoding.is_dense() {
            true => Vec::from_iter((tensor.element().kind() == NumberKind::Integer).then(|| tensor.repeats())),
            false => (0..encoding.rank()).map(|axis| tensor.degree(axis)).collect(),
        };
        let uploaded =
            DeviceTensor { shape, encoding, arrays, occupied: tensor.occupied(), degrees, fragments: Arc::default() };
        if fragments::is_supported(tensor.element(), tensor.encoding()) {
            _ = uploaded.fragments.set(DeviceArray::constant(device, &fragments::rearrange(tensor)?)?);
        }
        Ok(uploaded)
    }

    /// Wraps arrays that are already on a device, without checking them.
    ///
    /// # Safety
    ///
    /// Once the work that has been started on their device is done, `arrays` must meet this type's invariant.
    pub unsafe fn from_arrays(shape: &[usize], encoding: Encoding, arrays: Vec<DeviceArray>) -> DeviceTensor {
        let occupied = arrays.last().map_or(0, DeviceArray::len);
        let arrays = arrays.into_iter().map(DeviceArray::freeze).collect();
        DeviceTensor { shape: shape.into(), encoding, arrays, occupied, degrees: Vec::new(), fragments: Arc::default() }
    }

    /// Copies the tensor to the host, and validates it, so that a fault on the device cannot cause an out-of-bounds
    /// access on the host.
    pub fn download(&self) -> Result<Tensor<'static>> {
        let mut arrays = self.arrays.iter().map(|array| array.read(0..array.len()));
        let mut next = |is_there: bool| is_there.then(|| arrays.next().expect("it has every array")).transpose();
        let level = |level: &sparsec_dialects::Level| {
            Ok(LevelArrays { positions: next(level.has_positions())?, coordinates: next(level.has_coordinates())? })
        };
        let levels = self.encoding.levels().iter().map(level).collect::<Result<Vec<_>>>()?;
        let tensor = Tensor::assemble(&self.shape, self.encoding.clone(), levels, next(true)?.expect("it is there"));
        // A device tensor that breaks its invariant was produced by a faulty kernel, and not by the user.
        let blame = |error: Error| match error.kind {
            ErrorKind::Data => error.because(Reason::Bug),
            _ => error,
        };
        tensor.validate().map(|()| tensor).map_err(|error| blame(error).at("a tensor from the GPU"))
    }

    /// The matrix in the layout that the [`fragments`] module describes, built on first use. The matrix must be of a
    /// type that the tensor cores support.
    pub fn fragments(&self) -> Result<&DeviceArray> {
        if self.fragments.get().is_none() {
            _ = self.fragments.set(DeviceArray::constant(self.device(), &fragments::rearrange(&self.download()?)?)?);
        }
        Ok(self.fragments.get().expect("it has been set"))
    }

    pub fn device(&self) -> Device {
        self.values().device()
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn element(&self) -> Scalar {
        self.values().scalar()
    }

    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    pub fn arrays(&self) -> &[DeviceArray] {
        &self.arrays
    }

    pub fn values(&self) -> &DeviceArray {
        self.arrays.last().expect("it has values")
    }

    /// Roughly how many values a loop over the tensor visits. See [`Tensor::occupied`].
    pub fn occupied(&self) -> usize {
        self.occupied
    }
}
