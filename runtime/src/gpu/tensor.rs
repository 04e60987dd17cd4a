//! A tensor whose arrays are on a device, so that calls can pass results to each other without copying them to the
//! host.

use std::sync::{Arc, OnceLock};

use sparsec_dialects::{Encoding, IndexWidth, Level, NumberKind, Reason, Scalar};

use super::{Device, DeviceArray, fragments};
use crate::tensor::degrees::Degrees;
use crate::tensor::validate::check_layout;
use crate::{Error, ErrorKind, LevelArrays, Result, Tensor, dense_size};

/// A tensor on a device.
///
/// Invariant: its arrays are those of a valid [`Tensor`], in the order of [`Tensor::arrays`], and never change. Each
/// [is aligned](DeviceArray::is_aligned).
#[derive(Clone)]
pub struct DeviceTensor {
    shape: Vec<usize>,
    encoding: Encoding,
    arrays: Vec<DeviceArray>,
    occupied: usize,
    /// Bounds that tell whether a sum is long. For a sparse tensor, the most entries that share a coordinate in each
    /// dimension; for dense integers, the most that refer to one element. It is empty if they have not been
    /// counted, as in a kernel's result with a new pattern.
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

    /// A dense tensor over `values`, which are copied only if they are not aligned.
    pub fn dense(shape: &[usize], encoding: Encoding, values: DeviceArray) -> Result<DeviceTensor> {
        check_layout(shape, &encoding, values.scalar())?;
        if !encoding.is_dense() || dense_size(shape, &encoding)? != values.len() {
            return Err(Error::data(format!("{} values make no dense {shape:?} {encoding}", values.len())));
        }
        // SAFETY: a dense tensor has no indices, and the number of values has been checked.
        Ok(unsafe { DeviceTensor::from_arrays(shape, encoding, vec![values.into_aligned()?]) })
    }

    /// Wraps arrays that are already on a device, without checking them. The index widths of `encoding` are replaced by
    /// those of the arrays.
    ///
    /// # Safety
    ///
    /// Once the work that has been started on their device is done, `arrays` must meet this type's invariant.
    pub unsafe fn from_arrays(shape: &[usize], mut encoding: Encoding, arrays: Vec<DeviceArray>) -> DeviceTensor {
        let mut widths = arrays.iter().map(|array| IndexWidth::from_bits(8 * array.scalar().bytes() as u64));
        let (mut position_width, mut coordinate_width) = (None, None);
        for level in encoding.levels() {
            position_width = if level.has_positions() { widths.next().flatten() } else { position_width };
            coordinate_width = if level.has_coordinates() { widths.next().flatten() } else { coordinate_width };
        }
        (encoding.position_width, encoding.coordinate_width) = (position_width, coordinate_width);
        let occupied = arrays.last().map_or(0, DeviceArray::len);
        let arrays = arrays.into_iter().map(DeviceArray::freeze).collect();
        DeviceTensor { shape: shape.into(), encoding, arrays, occupied, degrees: Vec::new(), fragments: Arc::default() }
    }

    /// The same pattern in other `arrays`, which may have other types.
    ///
    /// # Safety
    ///
    /// As for [`DeviceTensor::from_arrays`]. The index arrays must hold the same numbers as this tensor's.
    pub unsafe fn with_arrays(&self, arrays: Vec<DeviceArray>) -> DeviceTensor {
        // SAFETY: the caller vouches for the arrays.
        let tensor = unsafe { DeviceTensor::from_arrays(&self.shape, self.encoding.clone(), arrays) };
        // The degrees of dense integers describe their values, and not their pattern.
        let degrees = if self.encoding.is_dense() { Vec::new() } else { self.degrees.clone() };
        DeviceTensor { degrees, occupied: self.occupied, ..tensor }
    }

    /// Notes the last element of each positions array, which is the number of coordinates, so that no call need wait
    /// for the device to read it.
    pub fn with_known_lengths(mut self) -> Result<DeviceTensor> {
        let mut array_index = 0;
        for level in self.encoding.levels() {
            if level.has_positions() {
                let length = self.arrays[array_index + 1].len() as u64;
                self.arrays[array_index].note_last_index(length)?;
            }
            array_index += usize::from(level.has_positions()) + usize::from(level.has_coordinates());
        }
        Ok(self)
    }

    /// Records a bound on the degree of a sparse tensor along each dimension.
    ///
    /// # Safety
    ///
    /// No bound may be too low, since plans rely on them.
    pub unsafe fn with_degrees(self, degrees: Vec<u64>) -> DeviceTensor {
        DeviceTensor { degrees, ..self }
    }

    pub fn has_degrees(&self) -> bool {
        !self.degrees.is_empty()
    }

    /// Takes over the degrees of `source`, if this tensor shares its index arrays, level for level.
    pub fn inherit_degrees(&mut self, source: &DeviceTensor) {
        let (levels, source_levels) = (self.encoding.levels(), source.encoding.levels());
        let pairs = || levels.iter().zip(source_levels);
        let shares_indices = !self.index_arrays().is_empty()
            && (levels.len(), self.arrays.len()) == (source_levels.len(), source.arrays.len())
            && self.index_arrays().iter().zip(source.index_arrays()).all(|(ours, theirs)| ours.is_same_as(theirs));
        if !shares_indices || !source.has_degrees() {
            return;
        }
        // The dimensions may be permuted, as when `csr` is transposed into `csc`.
        let mut source_dimensions = vec![0; self.shape.len()];
        pairs().for_each(|(ours, theirs)| source_dimensions[ours.dimension] = theirs.dimension);
        let is_alike = |(ours, theirs): (&Level, &Level)| {
            Level { dimension: source_dimensions[ours.dimension], ..*ours } == *theirs
                && self.shape[ours.dimension] == source.shape[theirs.dimension]
        };
        if self.shape.len() == source.shape.len() && pairs().all(is_alike) {
            self.degrees = source_dimensions.iter().map(|&dimension| source.degree(dimension)).collect();
        }
    }

    /// Makes the tensor safe for work on the current stream to use. See [`DeviceArray::acquire`].
    pub fn acquire(&self) -> Result<()> {
        self.arrays.iter().try_for_each(DeviceArray::acquire)
    }

    /// Whether another library owns any of the arrays.
    pub fn is_borrowed(&self) -> bool {
        self.arrays.iter().any(DeviceArray::is_borrowed)
    }

    /// The tensor with each borrowed array replaced by a copy.
    pub fn into_owned(mut self) -> Result<DeviceTensor> {
        for array in self.arrays.iter_mut().filter(|array| array.is_borrowed()) {
            *array = array.copied()?;
        }
        Ok(self)
    }

    /// Copies the tensor to the host, and validates it, so that a fault on the device cannot cause an out-of-bounds
    /// access on the host.
    pub fn download(&self) -> Result<Tensor<'static>> {
        let mut arrays = self.arrays.iter().map(|array| array.read(0..array.len()));
        let mut next = |is_there: bool| is_there.then(|| arrays.next().expect("it has every array")).transpose();
        let level = |level: &Level| {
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
        let fragments = self.fragments.get().expect("it has been set");
        fragments.acquire().map(|()| fragments)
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

    pub fn into_arrays(self) -> Vec<DeviceArray> {
        self.arrays
    }

    /// All the arrays but the values.
    pub fn index_arrays(&self) -> &[DeviceArray] {
        &self.arrays[..self.arrays.len() - 1]
    }

    pub fn values(&self) -> &DeviceArray {
        self.arrays.last().expect("it has values")
    }

    /// Roughly how many values a loop over the tensor visits. See [`Tensor::occupied`].
    pub fn occupied(&self) -> usize {
        self.occupied
    }
}
