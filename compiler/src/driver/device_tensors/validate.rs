//! Checks a sparse tensor's index arrays on the device. Generated code does no bounds checks, so memory safety rests on
//! this, as it does on the runtime's validation on the host.
//!
//! It covers the formats that other libraries have, which store one *list* of entries: a compressed level and any
//! singleton levels, with only dense levels above and below. It says only what kind of fault it has found. The host's
//! validation can then say where.

use std::ops::Range;

use sparsec_dialects::{Encoding, IndexWidth, LevelKind, NumberKind};
use sparsec_runtime::gpu::{DeviceArray, DeviceTensor};
use sparsec_runtime::one_range;
use sparsec_runtime::tensor::degrees::bound_on_degree;
use sparsec_runtime::tensor::validate::{check_layout, last_of_run};

use super::scans::{ListReport, most_repeats, scan_list};
use crate::Error;

/// Why some arrays are not a tensor as they stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexFault {
    /// Every index is in range, but entries are repeated or out of order.
    Disordered,
    /// An index is out of range, an array has the wrong length or type, or the format cannot be checked on the device.
    Malformed,
}

/// The levels of the format's list of entries, or `None` if it does not store exactly one.
fn list_levels(encoding: &Encoding) -> Option<Range<usize>> {
    let levels = encoding.levels();
    let first = levels.iter().position(|level| !level.is_full())?;
    let list = first..last_of_run(encoding, first) + 1;
    let is_a_list =
        levels[first].kind == LevelKind::Compressed && levels[list.end..].iter().all(|level| level.is_full());
    is_a_list.then_some(list)
}

/// Makes a sparse tensor over `arrays`, if they are valid and in order. They are in the order of a tensor's arrays,
/// except that a compressed first level, as in `coo`, has no positions. Indices may be signed.
///
/// It waits for the current stream once, and also finds the degree along the first level's dimension.
pub fn validate(
    shape: &[usize],
    encoding: &Encoding,
    mut arrays: Vec<DeviceArray>,
) -> Result<Result<DeviceTensor, IndexFault>, Error> {
    let (Some(list), [first, .., values]) = (list_levels(encoding), &arrays[..]) else {
        return Ok(Err(IndexFault::Malformed));
    };
    check_layout(shape, encoding, values.scalar())?;
    if list.start == 0 {
        arrays.insert(0, DeviceArray::constant(first.device(), &one_range(first.len())?)?);
    }
    if !have_fitting_lengths_and_types(shape, encoding, &list, &arrays) {
        return Ok(Err(IndexFault::Malformed));
    }
    let mut arrays = arrays.into_iter().map(DeviceArray::into_aligned).collect::<Result<Vec<_>, _>>()?;
    let report = scan(shape, encoding, &list, &arrays)?;
    if !(report.is_in_range && report.is_in_order) {
        return Ok(Err(if report.is_in_range { IndexFault::Disordered } else { IndexFault::Malformed }));
    }
    for array in &mut arrays[..=list.len()] {
        let width = IndexWidth::from_bits(8 * array.scalar().bytes() as u64).expect("it holds integers");
        *array = array.prefix_as(array.len(), width.scalar())?;
    }
    let count = arrays[1].len() as u64;
    // SAFETY: the lengths, the ranges and the order have been checked, and no index is negative. No coordinate can
    // occur more often than there are entries.
    let tensor = unsafe {
        let tensor = DeviceTensor::from_arrays(shape, encoding.clone(), arrays);
        with_degrees(tensor, &report, |_| count)
    };
    tensor.map(Ok)
}

fn have_fitting_lengths_and_types(
    shape: &[usize],
    encoding: &Encoding,
    list: &Range<usize>,
    arrays: &[DeviceArray],
) -> bool {
    let [positions, keys @ .., values] = arrays else { return false };
    let Some(first_key) = keys.first().filter(|_| keys.len() == list.len()) else { return false };
    let times_sizes = |count: usize, levels: Range<usize>| {
        encoding.levels()[levels].iter().try_fold(count, |count, level| count.checked_mul(level.size(shape)))
    };
    positions.len().checked_sub(1).is_some_and(|parents| times_sizes(1, 0..list.start) == Some(parents))
        && times_sizes(first_key.len(), list.end..encoding.depth()) == Some(values.len())
        && keys.iter().all(|key| (key.scalar(), key.len()) == (first_key.scalar(), first_key.len()))
        && [positions, first_key].iter().all(|array| array.scalar().kind() == NumberKind::Integer)
        && arrays.iter().all(|array| array.device() == values.device())
}

fn scan(
    shape: &[usize],
    encoding: &Encoding,
    list: &Range<usize>,
    arrays: &[DeviceArray],
) -> Result<ListReport, Error> {
    let sizes = encoding.levels()[list.clone()].iter().map(|level| level.size(shape));
    scan_list(&arrays[0], &Vec::from_iter(sizes.zip(&arrays[1..])), encoding.has_runs(0))
}

/// Gives `tensor` the degrees that follow from the `report` on its list, and from `repeats`.
///
/// # Safety
///
/// The report must be that of this tensor. For the index of any level of the list but level 0, `repeats` must bound how
/// often one coordinate occurs in it.
unsafe fn with_degrees(
    tensor: DeviceTensor,
    report: &ListReport,
    repeats: impl Fn(usize) -> u64,
) -> Result<DeviceTensor, Error> {
    let repeats = |level_index, _| if level_index == 0 { report.longest_run } else { repeats(level_index) };
    let degree = |dimension| {
        let bound = bound_on_degree((tensor.shape(), tensor.encoding()), dimension, |_| report.longest_range, repeats);
        bound.min(tensor.values().len() as u64)
    };
    let degrees = (0..tensor.shape().len()).map(degree).collect();
    // SAFETY: each degree is computed from upper bounds.
    Ok(unsafe { tensor.with_degrees(degrees) }.with_known_lengths()?)
}

/// Finds the degree of a valid `tensor` along every dimension. That takes a histogram of each array of coordinates, and
/// so costs more than validation. A tensor whose format is not one list is returned as it is.
pub(super) fn with_all_degrees(tensor: DeviceTensor) -> Result<DeviceTensor, Error> {
    let (shape, encoding) = (tensor.shape(), tensor.encoding());
    let Some(list) = list_levels(encoding) else { return Ok(tensor) };
    let (report, mut repeats) = (scan(shape, encoding, &list, tensor.arrays())?, vec![0; list.end]);
    for (level_index, coordinates) in list.zip(&tensor.arrays()[1..]).filter(|&(level_index, _)| level_index > 0) {
        repeats[level_index] = most_repeats(coordinates, encoding.levels()[level_index].size(shape))?;
    }
    // SAFETY: the report and the repeats have just been found from this tensor.
    unsafe { with_degrees(tensor, &report, |level_index| repeats[level_index]) }
}

#[cfg(test)]
mod tests {
    use sparsec_dialects::Scalar;
    use sparsec_runtime::gpu::Device;
    use sparsec_runtime::tensor::degrees::Degrees;
    use sparsec_runtime::{Buffer, LevelArrays, Tensor};

    use super::*;

    fn on_device(shape: &[usize], encoding: &Encoding, arrays: &[Buffer]) -> Result<DeviceTensor, IndexFault> {
        let arrays = arrays.iter().map(|array| DeviceArray::constant(Device::Interpreted, array).unwrap());
        validate(shape, encoding, arrays.collect()).unwrap()
    }

    /// Tries every change of one index, and compares with the host, which shares the values of arrays that are in
    /// order.
    #[test]
    fn the_device_and_the_host_agree_on_every_corruption() {
        /// A format, its parameters, a shape, two index arrays and the number of values.
        type Case<'a> = (&'a str, &'a [u32], &'a [usize], [&'a [i64]; 2], usize);
        let cases: [Case; 4] = [
            ("csr", &[], &[4, 3], [&[0, 0, 2, 2, 5], &[1, 2, 0, 1, 2]], 5),
            ("csc", &[], &[3, 2], [&[0, 1, 1], &[2]], 1),
            ("bsr", &[2, 2], &[4, 6], [&[0, 2, 3], &[0, 2, 2]], 12),
            ("coo", &[], &[3, 3], [&[0, 0, 2, 2], &[1, 2, 0, 1]], 4),
        ];
        let mut seen = Vec::new();
        for ((name, blocks, shape, indices, count), scalar) in
            cases.into_iter().zip([Scalar::I32, Scalar::I64].repeat(2))
        {
            let encoding = Encoding::sized(name, blocks, 2).unwrap();
            let places = (0..2).flat_map(|array| (0..indices[array].len()).map(move |place| (array, place)));
            for ((array, place), new) in places.flat_map(|place| [-1, 0, 1, 2, 3, 6].map(|new| (place, new))) {
                let mut changed = indices.map(<[i64]>::to_vec);
                changed[array][place] = new;
                let [outer, inner] =
                    changed.clone().map(|array| Buffer::from_vec(array).cast_wrapping(scalar).unwrap());
                let values = Buffer::from_vec(vec![1f32; count]);
                let found = on_device(shape, &encoding, &[outer.clone(), inner.clone(), values.clone()]);
                let on_host = if name == "coo" {
                    Tensor::coo(shape, vec![outer, inner], values.clone())
                } else {
                    let mut levels = vec![LevelArrays::default(); encoding.depth()];
                    levels[1] = LevelArrays { positions: Some(outer), coordinates: Some(inner) };
                    Tensor::from_parts(shape, &encoding, levels, values.clone())
                };
                let expected = match &on_host {
                    Ok(tensor) if tensor.values().as_ptr() == values.as_ptr() => None,
                    Ok(_) => Some(IndexFault::Disordered),
                    Err(_) => Some(IndexFault::Malformed),
                };
                assert_eq!(found.as_ref().err().copied(), expected, "{name} {changed:?}");
                assert!(found.iter().zip(&on_host).all(|(found, host)| {
                    found.download().is_ok_and(|found| found.values().len() == host.values().len())
                }));
                seen.push(expected);
            }
        }
        assert!(
            [None, Some(IndexFault::Disordered), Some(IndexFault::Malformed)].iter().all(|kind| seen.contains(kind))
        );
    }

    #[test]
    fn wrong_lengths_and_types_are_malformed() {
        let (csr, values) = (Encoding::built_in("csr", 2).unwrap(), Buffer::from_vec(vec![1f32]));
        let indices = |indices: &[i32]| Buffer::from_vec(indices.to_vec());
        assert!(on_device(&[1, 1], &csr, &[indices(&[0, 1]), indices(&[0]), values.clone()]).is_ok());
        for arrays in [
            vec![indices(&[]), indices(&[0]), values.clone()],
            vec![indices(&[0, 1, 1]), indices(&[0]), values.clone()],
            vec![indices(&[0, 0]), indices(&[]), values.clone()],
            vec![indices(&[0, 1]), Buffer::from_vec(vec![0f32]), values.clone()],
            vec![indices(&[0, 1]), values.clone()],
            vec![],
        ] {
            assert_eq!(on_device(&[1, 1], &csr, &arrays).err(), Some(IndexFault::Malformed));
        }
    }

    /// Row 0 has 300 entries, and 40 further rows have one each in column 7.
    #[test]
    fn degrees_are_bounded_tightly() {
        let (rows, columns): (Vec<i32>, Vec<i32>) =
            (0..300).map(|column| (0, column)).chain((1..41).map(|row| (row, 7))).unzip();
        let positions = Vec::from_iter([0].into_iter().chain(300..341));
        for (name, outer, longest_row) in [("csr", positions, 300), ("coo", rows, 512)] {
            let arrays =
                [Buffer::from_vec(outer), Buffer::from_vec(columns.clone()), Buffer::from_vec(vec![1f32; 340])];
            let tensor = on_device(&[41, 300], &Encoding::built_in(name, 2).unwrap(), &arrays).unwrap();
            assert_eq!([tensor.degree(0), tensor.degree(1)], [longest_row.min(340), 340]);
            assert_eq!(with_all_degrees(tensor).unwrap().degree(1), 41);
        }
    }
}
