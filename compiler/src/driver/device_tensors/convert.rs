//! Converts device tensors. The result is always what the host's conversion would give. The common conversions run on
//! the device as ordinary kernels, and the rest go by way of the host, as does any that fails, to get its error.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use sparsec_dialects::{Encoding, IndexWidth, Number, NumberKind, Scalar};
use sparsec_runtime::gpu::{Device, DeviceArray, DeviceTensor};

use super::validate::with_all_degrees;
use crate::backend::Backend;
use crate::{CompileSettings, Error, Kernel, Parameter};

/// The most conversion kernels that are kept. One more empties the cache.
const MAX_KERNELS: usize = 256;

/// Calls the kernel in `source` on `tensor`.
fn call(source: String, tensor: &DeviceTensor) -> Result<Vec<DeviceTensor>, Error> {
    type ConversionKernels = FxHashMap<(String, Device), Arc<Kernel>>;
    static KERNELS: LazyLock<Mutex<ConversionKernels>> = LazyLock::new(Mutex::default);
    let (key, mut kernels) = ((source, tensor.device()), KERNELS.lock().unwrap_or_else(PoisonError::into_inner));
    let kernel = match kernels.get(&key) {
        Some(kernel) => kernel.clone(),
        None => {
            let backend = Some(match key.1 {
                Device::Cuda => Backend::Cuda,
                Device::Rocm => Backend::Rocm,
                Device::Interpreted => Backend::CudaInterpreter,
            });
            let kernel = Kernel::compile(&key.0, &CompileSettings { backend, ..CompileSettings::default() })?;
            if kernels.len() >= MAX_KERNELS {
                kernels.clear();
            }
            kernels.entry(key).or_insert(Arc::new(kernel)).clone()
        }
    };
    drop(kernels);
    kernel.call_on_device(&[tensor])
}

fn as_vector(array: &DeviceArray) -> Result<DeviceTensor, Error> {
    Ok(DeviceTensor::dense(&[array.len()], Encoding::dense(1), array.clone())?)
}

/// Whether `condition`, an expression in `x[i]`, holds for any element of `array`. Waits for the current stream.
fn holds_for_any(array: &DeviceArray, condition: &str) -> Result<bool, Error> {
    let source = format!("kernel test(x: {}[N]) -> (y: i32) {{ y = i32(any[i]({condition})) }}", array.scalar());
    Ok(call(source, &as_vector(array)?)?[0].values().read(0..1)?.as_slice::<i32>() != Some(&[0]))
}

/// Whether any stored value of `tensor`, padding included, is zero. Waits for the current stream.
pub fn has_zero(tensor: &DeviceTensor) -> Result<bool, Error> {
    holds_for_any(tensor.values(), if tensor.element() == Scalar::Bool { "!x[i]" } else { "x[i] == 0" })
}

/// `array` cast to `to` by the language's rules, under which a number that does not fit wraps or overflows.
fn cast(array: &DeviceArray, to: Scalar) -> Result<DeviceArray, Error> {
    if array.scalar() == to {
        return Ok(array.clone());
    }
    let source = format!("kernel cast(x: {}[N]) -> (y: {to}[N]) {{ y[i] = {to}(x[i]) }}", array.scalar());
    Ok(call(source, &as_vector(array)?)?[0].values().clone())
}

/// Whether it can be shown on the device that casting `values` to `to` changes none by more than rounding. It waits for
/// the current stream unless the types settle that.
fn is_cast_safe(values: &DeviceArray, to: Scalar) -> Result<bool, Error> {
    let (from, is_real) = (values.scalar(), |ty: Scalar| ty.kind() == NumberKind::Float);
    let changes = match (from.kind() == NumberKind::Integer, to.kind() == NumberKind::Integer) {
        _ if from == to || from == Scalar::Bool => return Ok(true),
        (true, true) => {
            let ([from_least, from_most], [least, most]) = (from.limits(), to.limits());
            let below = (from_least < least).then(|| format!("x[i] < {least}"));
            let above = (from_most > most).then(|| format!("x[i] > {most}"));
            Vec::from_iter(below.into_iter().chain(above)).join(" || ")
        }
        (true, false) if to == Scalar::F16 => "abs(f16(x[i])) == inf".into(),
        (true, false) if is_real(to) => String::new(),
        (false, false) if is_real(from) && is_real(to) => match to.bytes() > from.bytes() {
            true => String::new(),
            false => format!("abs({to}(x[i])) == inf && abs(x[i]) != inf"),
        },
        _ => return Ok(false),
    };
    Ok(changes.is_empty() || !holds_for_any(values, &changes)?)
}

/// The same tensor with all its positions and coordinates in `width`, which must be able to hold them.
fn with_fitting_index_width(tensor: &DeviceTensor, width: IndexWidth) -> Result<DeviceTensor, Error> {
    let indices = tensor.index_arrays().iter().map(|array| cast(array, width.scalar()));
    let arrays = indices.chain([Ok(tensor.values().clone())]).collect::<Result<_, _>>()?;
    // SAFETY: no index changes, since the width can hold them all.
    Ok(unsafe { tensor.with_arrays(arrays) })
}

/// Whether every position and coordinate that `tensor` could have would fit a signed integer of this `width`.
fn indices_fit(tensor: &DeviceTensor, width: IndexWidth) -> bool {
    let level_sizes = tensor.encoding().levels().iter().map(|level| level.size(tensor.shape()));
    level_sizes.chain(tensor.arrays().iter().map(DeviceArray::len)).all(|bound| bound as u64 <= width.largest() / 2)
}

/// The same tensor with index arrays that other libraries can take as signed integers: all of `width` if they fit, and
/// otherwise all of 64 bits.
pub fn with_index_width(tensor: &DeviceTensor, width: IndexWidth) -> Result<DeviceTensor, Error> {
    with_fitting_index_width(tensor, if indices_fit(tensor, width) { width } else { IndexWidth::U64 })
}

/// The conversion on the device, or `None` if the host must do it.
fn try_convert(tensor: &DeviceTensor, element: Scalar, to: &Encoding) -> Result<Option<DeviceTensor>, Error> {
    let from = tensor.encoding();
    let has_same_levels = from.levels() == to.levels();
    let keeps_widths = [(to.position_width, from.position_width), (to.coordinate_width, from.coordinate_width)]
        .iter()
        .all(|(fixed, actual)| fixed.is_none() || has_same_levels && fixed == actual);
    // An assignment keeps every entry, whereas a conversion from dense to sparse drops the zeros.
    let is_an_assignment =
        from.is_plain() && to.is_plain() && (to.is_dense() || !from.is_dense() && to.can_be_appended_to());
    let is_possible = (from.rank(), from.fill, Number::ZERO) == (to.rank(), to.fill, to.fill)
        && keeps_widths
        && (has_same_levels || is_an_assignment);
    if !is_possible || !is_cast_safe(tensor.values(), element)? {
        return Ok(None);
    }
    let mut tensor = tensor.clone();
    if element != tensor.element() {
        let arrays = tensor.index_arrays().iter().cloned().chain([cast(tensor.values(), element)?]).collect();
        // SAFETY: only the values change, and there are as many as before.
        tensor = unsafe { tensor.with_arrays(arrays) };
    }
    if has_same_levels {
        return Ok(Some(tensor));
    }
    let sizes = Vec::from_iter((0..to.rank()).map(|axis| format!("N{axis}"))).join(", ");
    let from = from.without_widths();
    let source = format!("kernel convert(x: {element}[{sizes}] {from}) -> (y: {element}[{sizes}] {to}) {{ y = x }}");
    Ok(call(source, &tensor)?.pop())
}

/// The same tensor in another element type and format, as [`sparsec_runtime::Tensor::convert`] gives it.
pub fn convert(tensor: &DeviceTensor, element: Scalar, encoding: &Encoding) -> Result<DeviceTensor, Error> {
    match try_convert(tensor, element, encoding)? {
        Some(converted) => Ok(converted),
        None => Ok(DeviceTensor::upload(tensor.device(), &tensor.download()?.convert(element, encoding)?)?),
    }
}

/// Converts an argument to fit `param`, as [`Parameter::convert`] does.
pub fn convert_argument(tensor: &DeviceTensor, param: &Parameter) -> Result<DeviceTensor, Error> {
    let is_a_flat_matrix = tensor.encoding().is_dense()
        && tensor.encoding().is_plain()
        && matches!((param.ty.rank(), tensor.shape()), (1, [_, 1] | [1, _]));
    let tensor = if is_a_flat_matrix { &as_vector(tensor.values())? } else { tensor };
    match try_convert(tensor, param.ty.element, &param.ty.encoding)? {
        Some(converted) => Ok(converted),
        None => Ok(DeviceTensor::upload(tensor.device(), &param.convert(&tensor.download()?)?)?),
    }
}

/// Converts `tensor` into one that is to be used in many calls. It owns its arrays, knows its degrees, and has 32-bit
/// indices in place of 64-bit ones if they fit and `encoding` allows it, since kernels then load less.
pub fn for_many_calls(tensor: &DeviceTensor, element: Scalar, encoding: &Encoding) -> Result<DeviceTensor, Error> {
    let mut converted = convert(tensor, element, encoding)?;
    // Validation of a borrowed tensor finds only the degree of its rows.
    let needs_degrees = converted.is_borrowed() || tensor.is_borrowed() || !converted.has_degrees();
    let is_narrowed = *encoding == encoding.without_widths()
        && converted.index_arrays().iter().any(|array| array.scalar() == Scalar::U64)
        && indices_fit(&converted, IndexWidth::U32);
    if is_narrowed {
        converted = with_fitting_index_width(&converted, IndexWidth::U32)?;
    }
    let owned = converted.into_owned()?;
    if needs_degrees || is_narrowed { with_all_degrees(owned) } else { Ok(owned) }
}

#[cfg(test)]
mod tests {
    use sparsec_runtime::{Buffer, Tensor, column_major};

    use super::*;

    fn upload(tensor: &Tensor) -> DeviceTensor {
        DeviceTensor::upload(Device::Interpreted, tensor).unwrap()
    }

    #[test]
    fn casts_agree_with_the_host() {
        use Scalar::*;
        let (dense, mut on_the_device) = (Encoding::dense(1), 0);
        for number in [1.0, -3.0, 300.0, 70000.0, 1e300, f64::INFINITY] {
            for (from, to) in [
                (F64, F32),
                (F32, F16),
                (F16, F64),
                (I64, I8),
                (I32, U32),
                (U64, I16),
                (I64, F16),
                (I32, F32),
                (Bool, F32),
                (F32, I32),
            ] {
                let values = match from.kind() == NumberKind::Float {
                    true => Buffer::from_vec(vec![0.0, number]),
                    false => Buffer::from_vec(vec![0, number as i64]),
                };
                let source = Tensor::dense(&[2], values).unwrap();
                let Ok(source) = source.convert(from, &dense) else { continue };
                on_the_device += usize::from(try_convert(&upload(&source), to, &dense).unwrap().is_some());
                match (convert(&upload(&source), to, &dense), source.convert(to, &dense)) {
                    (Ok(found), Ok(expected)) => assert!(found.download().unwrap().is_identical_to(&expected)),
                    (found, expected) => assert!(found.is_err() && expected.is_err(), "{number}, {from} to {to}"),
                }
            }
        }
        assert!(on_the_device >= 25, "{on_the_device}");
    }

    #[test]
    fn formats_agree_with_the_host() {
        let formats = ["dense", "csr", "csc", "coo"].map(|name| Encoding::built_in(name, 2).unwrap());
        let formats = [&formats[..], &[column_major(2).unwrap(), Encoding::sized("bsr", &[2, 2], 2).unwrap()]].concat();
        // One of the entries is a stored zero.
        let coordinates = vec![Buffer::from_vec(vec![0u32, 0, 2]), Buffer::from_vec(vec![1u32, 3, 0])];
        let entries = Tensor::coo(&[3, 4], coordinates, Buffer::from_vec(vec![5f32, 0.0, 7.0])).unwrap();
        for (from, to) in formats.iter().flat_map(|from| formats.iter().map(move |to| (from, to))) {
            let source = entries.convert(Scalar::F32, from).unwrap();
            let found = convert(&upload(&source), Scalar::F64, to).unwrap().download().unwrap();
            let expected = source.convert(Scalar::F64, found.encoding()).unwrap();
            assert!(found.encoding().levels() == to.levels() && found.is_identical_to(&expected), "{from} to {to}");
        }
    }
}
