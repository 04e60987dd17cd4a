//! Tests of making, validating, packing and converting tensors.

mod common;

use std::collections::BTreeMap;

use common::{assert_refused, dense, entries, named, spelled, stored};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec_dialects::{Encoding, IndexWidth, Scalar};
use sparsec_runtime::{Allocation, Buffer, Entries, ErrorKind, LevelArrays, Native, Result, Tensor};

fn csr<'a, T: Native>(positions: &'a [T], coordinates: &'a [T], values: &'a [f64]) -> Result<Tensor<'a>> {
    Tensor::from_parts(&[2, 3], &named("csr", 2), csr_levels(positions, coordinates), Buffer::borrowed(values))
}

fn csr_levels<'a, T: Native>(positions: &'a [T], coordinates: &'a [T]) -> Vec<LevelArrays<'a>> {
    let (positions, coordinates) = (Some(Buffer::borrowed(positions)), Some(Buffer::borrowed(coordinates)));
    vec![LevelArrays::default(), LevelArrays { positions, coordinates }]
}

fn arrays<'a>(tensor: &'a Tensor, level: usize) -> (&'a [u32], &'a [u32]) {
    let slice = |array: &'a Option<Buffer>| array.as_ref().map_or(&[][..], |array| array.as_slice().unwrap());
    (slice(&tensor.levels()[level].positions), slice(&tensor.levels()[level].coordinates))
}

fn with_widths(mut encoding: Encoding, positions: Option<IndexWidth>, coordinates: Option<IndexWidth>) -> Encoding {
    (encoding.position_width, encoding.coordinate_width) = (positions, coordinates);
    encoding
}

#[test]
fn allocations_are_aligned_and_fail_softly() {
    for bytes in [0, 1, 100, 5 << 20] {
        let memory = Allocation::zeroed(bytes).unwrap();
        assert_eq!((memory.as_ptr().addr() % 64, memory.bytes()), (0, bytes));
    }
    assert_eq!(Allocation::uninit(usize::MAX).unwrap_err().kind, ErrorKind::Memory);
    assert_refused(Allocation::zeroed(1 << 60), "1152921504606846976 bytes");
}

#[test]
fn owned_and_borrowed_tensors_mix_and_cross_threads() {
    fn shorten<'a>(tensor: &'a Tensor<'static>) -> &'a (impl Send + Sync + 'a) {
        let shorter: &Tensor<'a> = tensor;
        shorter
    }
    let values = [1.0, 2.0];
    let owned = Tensor::dense(&[2], Buffer::borrowed(&values)).unwrap().to_static().unwrap();
    shorten(&owned);
    assert_ne!(owned.values().as_ptr(), values.as_ptr().cast());
    assert_eq!(owned.to_static().unwrap().values().as_ptr(), owned.values().as_ptr());
    assert_eq!(dense(&owned), values);
}

#[test]
fn dense_tensors_check_their_shape() {
    let one = || Buffer::from_vec(vec![7.0]);
    assert_eq!(dense(&Tensor::dense(&[], one()).unwrap()), [7.0]);
    assert_refused(Tensor::dense(&[2, 3], one()), "expected 6 values, found 1");
    assert_refused(Tensor::dense(&[1; 17], one()), "rank 17");
    assert_refused(Tensor::dense(&[usize::MAX, 0], one()), "size 18446744073709551615");
    assert_refused(Tensor::dense(&[1 << 32, 1 << 32], Buffer::from_vec(Vec::<f32>::new())), "too many");
}

#[test]
fn canonical_parts_are_borrowed() {
    let (positions, coordinates, values) = ([0, 2, 3], [0, 2, 1], [1.0, 2.0, 3.0]);
    let tensor = csr::<i32>(&positions, &coordinates, &values).unwrap();
    assert_eq!(arrays(&tensor, 1).1.as_ptr().addr(), coordinates.as_ptr().addr());
    assert_eq!(tensor.values().as_ptr(), values.as_ptr().cast());
    assert_eq!(tensor.encoding().to_string(), "{ map = csr, posWidth = 32, crdWidth = 32 }");
    assert_eq!(dense(&tensor), [1.0, 0.0, 2.0, 0.0, 3.0, 0.0]);
}

#[test]
fn other_parts_are_made_canonical() {
    let tensor = csr::<i64>(&[0, 3, 4], &[2, 0, 2, 1], &[1.0, 2.0, 4.0, 0.0]).unwrap();
    assert_eq!(arrays(&tensor, 1), (&[0, 2, 3][..], &[0, 2, 1][..]));
    assert_eq!(tensor.values().as_slice::<f64>().unwrap(), [2.0, 5.0, 0.0]);

    let rows =
        LevelArrays { positions: Some(Buffer::borrowed(&[0u32, 2])), coordinates: Some(Buffer::borrowed(&[1u8, 1])) };
    let columns = LevelArrays { positions: None, coordinates: Some(Buffer::borrowed(&[0u32, 300])) };
    let mixed = Tensor::from_parts(&[2, 400], &named("coo", 2), vec![rows, columns], Buffer::borrowed(&[1.0, 2.0]));
    assert_eq!(stored(&mixed.unwrap()), BTreeMap::from([(vec![1, 0], 1.0), (vec![1, 300], 2.0)]));
}

#[test]
fn malformed_parts_are_refused() {
    let values = [1.0, 2.0];
    assert_refused(csr(&[0, 2], &[0, 1], &values), "level 1: expected 3 positions, found 2");
    assert_refused(csr(&[1, 1, 2], &[0, 1], &values), "start at 0, not 1");
    assert_refused(csr(&[0, 9, 2], &[0, 1], &values), "decrease from 9 to 2 at index 2");
    assert_refused(csr(&[0, 1, 3], &[0, 1], &values), "end at 3, but there are 2");
    assert_refused(csr(&[0, 1, 2], &[0, 3], &values), "coordinate 3 at index 1 is out of range");
    assert_refused(csr(&[0, 1, 2], &[0, -4], &values), "coordinate -4 at index 1 is negative");
    assert_refused(csr(&[0, 1, 1], &[0], &values), "expected 1 values, found 2");
    assert_refused(csr(&[0.0, 1.0, 2.0], &[0.0, 1.0], &values), "must be integers");
    let parts = |levels| Tensor::from_parts(&[2, 3], &named("csr", 2), levels, Buffer::borrowed(&values));
    assert_refused(parts(vec![]), "2 levels, found 0");
    assert_refused(parts(vec![LevelArrays::default(); 2]), "needs positions");
}

#[test]
fn validate_finds_what_unchecked_parts_hide() {
    let levels = csr_levels::<u32>(&[0, 2, 2], &[1, 1]);
    // SAFETY: the tensor goes only to `validate`, which trusts nothing.
    let tensor = unsafe { Tensor::from_parts_unchecked(&[2, 3], named("csr", 2), levels, Buffer::borrowed(&[1, 2])) };
    assert_refused(tensor.validate(), "level 1: the entry at position 1 is repeated");
}

#[test]
fn packing_lays_out_each_kind_of_level() {
    let list = entries([4, 3], &[([3, 1], 3.0), ([0, 2], 2.0), ([0, 0], 1.0)]);
    let pack = |name| list.pack(&named(name, 2)).unwrap();
    assert_eq!(arrays(&pack("csr"), 1), (&[0, 2, 2, 2, 3][..], &[0, 2, 1][..]));
    assert_eq!(arrays(&pack("csc"), 1), (&[0, 1, 2, 3][..], &[0, 3, 0][..]));
    assert_eq!(arrays(&pack("dcsr"), 0), (&[0, 2][..], &[0, 3][..]));
    assert_eq!(arrays(&pack("coo"), 0), (&[0, 3][..], &[0, 0, 3][..]));
    let rows = list.pack(&spelled("cd", &[0, 1])).unwrap();
    assert_eq!(rows.values().as_slice::<f64>().unwrap(), [1.0, 0.0, 2.0, 0.0, 3.0, 0.0]);
}

#[test]
fn duplicates_are_summed_without_loss() {
    let list = entries([2], &[([1], 1e16), ([0], 5.0), ([1], 1.0), ([1], -1e16), ([1], 1.0)]);
    assert_eq!(dense(&list.pack(&named("coo", 1)).unwrap()), [5.0, 2.0]);
    assert_eq!(dense(&entries([], &[([], 1.0), ([], 2.0)]).pack(&Encoding::dense(0)).unwrap()), [3.0]);
    for encoding in [named("csc", 2), named("dia", 2), Encoding::sized("bsr", &[2, 2], 2).unwrap()] {
        let (coordinates, values) = (vec![vec![5, 0, 5], vec![3, 0, 3]], Buffer::from_vec(vec![i32::MAX, 1, 1]));
        assert_refused(
            Entries { shape: vec![6, 4], coordinates, values }.pack(&encoding),
            "the entries at [5, 3], counting from 0, sum to 2147483648, which does not fit i32",
        );
    }
}

#[test]
fn a_singleton_under_a_unique_parent_needs_exactly_one_child() {
    let pack = |list: &[_]| entries([2, 3], list).pack(&spelled("ds", &[0, 1]));
    assert_eq!(arrays(&pack(&[([1, 0], 1.0), ([0, 2], 2.0)]).unwrap(), 1).1, [2, 0]);
    assert_refused(pack(&[([1, 0], 1.0)]), "parent 0 has no child");
    assert_refused(pack(&[([0, 0], 1.0), ([0, 2], 1.0)]), "parent 0 has more than one child, at 0 and 2");
}

#[test]
fn widths_are_judged_by_the_data() {
    let narrow = with_widths(named("coo", 1), Some(IndexWidth::U8), Some(IndexWidth::U8));
    assert_eq!(entries([700], &[([255], 1.0)]).pack(&narrow).unwrap().encoding(), &narrow);
    let far = entries([700], &[([650], 1.0)]);
    assert_refused(far.pack(&narrow), "coordinate 650");
    assert_refused(far.pack(&named("coo", 1)).unwrap().convert(Scalar::F64, &narrow), "coordinate 650");
    let many = entries([256], &(0..256).map(|at| ([at], 1.0)).collect::<Vec<_>>());
    assert_refused(many.pack(&narrow), "256 stored entries");
    assert_refused(many.pack(&named("coo", 1)).unwrap().convert(Scalar::F64, &narrow), "256 stored entries");
}

#[test]
fn huge_dimensions_cost_only_their_entries() {
    let size = 5_000_000_000;
    let tensor =
        entries([size; 2], &[([4_999_999_999, 7], 1.0), ([3, 4_999_999_998], 2.0)]).pack(&named("coo", 2)).unwrap();
    let converted = tensor.convert(Scalar::F32, &named("dcsc", 2)).unwrap();
    assert_eq!(converted.encoding().to_string(), "{ map = dcsc, posWidth = 32, crdWidth = 64 }");
    assert_eq!(stored(&converted), stored(&tensor));
    assert_eq!(tensor.convert(Scalar::F64, &Encoding::dense(2)).unwrap_err().kind, ErrorKind::Memory);
    assert_eq!(entries([1 << 60, 1], &[]).pack(&named("csr", 2)).unwrap_err().kind, ErrorKind::Memory);
    let empty = Tensor::dense(&[1 << 60, 0], Buffer::from_vec(Vec::<f64>::new())).unwrap();
    assert_eq!(empty.convert(Scalar::F64, &named("coo", 2)).unwrap().stored(), 0);
}

#[test]
fn only_dense_tensors_lose_their_zeros() {
    let matrix = Tensor::dense(&[2, 2], Buffer::borrowed(&[0.0, f64::NAN, -0.0, 1.0])).unwrap();
    assert_eq!(matrix.convert(Scalar::F32, &named("csr", 2)).unwrap().stored(), 2);
    let rows = matrix.convert(Scalar::F64, &spelled("cd", &[0, 1])).unwrap();
    assert_eq!(rows.convert(Scalar::F64, &named("csr", 2)).unwrap().stored(), 4);
}

#[test]
fn elements_convert_only_with_rounding() {
    let convert =
        |value, element| entries([3, 3], &[([2, 1], value)]).pack(&named("csc", 2))?.convert(element, &named("coo", 2));
    assert_eq!(convert(4.0, Scalar::I32).unwrap().values().as_slice::<i32>().unwrap(), [4]);
    assert_eq!(convert(0.1, Scalar::F32).unwrap().values().as_slice::<f32>().unwrap(), [0.1]);
    assert_eq!(convert(f64::INFINITY, Scalar::F32).unwrap().values().as_slice::<f32>().unwrap(), [f32::INFINITY]);
    assert_refused(convert(2.5, Scalar::I32), "2.5 at [2, 1]");
    assert_refused(convert(f64::NAN, Scalar::I64), "NaN");
    assert_refused(convert(3e10, Scalar::I32), "30000000000");
    assert_refused(convert(2f64.powi(63), Scalar::I64), "as i64");
    assert_refused(convert(1e300, Scalar::F32), "1e300");
    let wide = Tensor::dense(&[], Buffer::borrowed(&[1i64 << 31])).unwrap();
    assert_refused(wide.convert(Scalar::I32, &Encoding::dense(0)), "2147483648");
}

#[test]
fn conversion_shares_what_fits() {
    let tensor = csr::<u32>(&[0, 1, 2], &[2, 0], &[1.0, 2.0]).unwrap();
    let converted = tensor.convert(Scalar::F32, &named("csr", 2)).unwrap();
    assert_eq!(arrays(&converted, 1).1.as_ptr(), arrays(&tensor, 1).1.as_ptr());
    let widened = tensor.convert(Scalar::F64, &with_widths(named("csr", 2), None, Some(IndexWidth::U64))).unwrap();
    assert_eq!(widened.values().as_ptr(), tensor.values().as_ptr());
    assert_eq!(widened.levels()[1].coordinates.as_ref().unwrap().as_slice::<u64>().unwrap(), [2, 0]);
}

#[test]
fn dense_levels_reorder() {
    let values: Vec<i32> = (0..37 * 50).collect();
    let matrix = Tensor::dense(&[37, 50], Buffer::borrowed(&values)).unwrap();
    let by_columns = matrix.convert(Scalar::I32, &spelled("dd", &[1, 0])).unwrap();
    let expected: Vec<i32> = (0..50).flat_map(|column| (0..37).map(move |row| row * 50 + column)).collect();
    assert_eq!(by_columns.values().as_slice::<i32>().unwrap(), expected);
}

#[test]
fn thin_matrices_become_vectors() {
    let row = entries([1, 4], &[([0, 2], 5.0)]).pack(&named("csc", 2)).unwrap().reshaped_to_vector().unwrap();
    assert_eq!((row.encoding().name().as_deref(), dense(&row)), (Some("coo"), vec![0.0, 0.0, 5.0, 0.0]));
    let column = Tensor::dense(&[2, 1], Buffer::borrowed(&[1.0, 2.0])).unwrap().reshaped_to_vector().unwrap();
    assert_eq!((column.shape(), column.encoding().name().as_deref()), (&[2][..], Some("dense")));
    assert_refused(entries([2, 2], &[]).pack(&named("coo", 2)).unwrap().reshaped_to_vector(), "[2, 2]");
}

/// A random encoding that can hold every tensor of this rank. For that, a singleton level comes only under a nonunique
/// one.
fn any_encoding(rank: usize, generator: &mut Xoshiro256PlusPlus) -> Encoding {
    let mut kinds = String::new();
    while kinds.len() < rank {
        let choices = if kinds.ends_with(['C', 'S']) { &['d', 'c', 's', 's', 'S', 'S'][..] } else { &['d', 'c', 'C'] };
        kinds.push(*choices.choose(generator).unwrap());
    }
    let mut dimensions: Vec<usize> = (0..rank).collect();
    dimensions.shuffle(generator);
    let widths = [None, Some(IndexWidth::U16), Some(IndexWidth::U32), Some(IndexWidth::U64)];
    with_widths(spelled(&kinds, &dimensions), *widths.choose(generator).unwrap(), *widths.choose(generator).unwrap())
}

#[test]
fn every_encoding_holds_the_same_values() {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..3000 {
        let shape: Vec<usize> = (0..generator.random_range(0..5)).map(|_| generator.random_range(0..6)).collect();
        let mut expected = vec![0.0; shape.iter().product()];
        let (mut coordinates, mut values) = (vec![Vec::new(); shape.len()], Vec::new());
        for _ in 0..generator.random_range(0..=expected.len()) {
            let mut cell = 0;
            for (list, &size) in coordinates.iter_mut().zip(&shape) {
                let coordinate = generator.random_range(0..size);
                list.push(coordinate as u64);
                cell = cell * size + coordinate;
            }
            values.push(generator.random_range(-3..4));
            expected[cell] += f64::from(values[values.len() - 1]);
        }
        let [first, second] = [(); 2].map(|()| any_encoding(shape.len(), &mut generator));
        let packed =
            Entries { shape: shape.clone(), coordinates, values: Buffer::from_vec(values) }.pack(&first).unwrap();
        assert_eq!(dense(&packed), expected, "{shape:?} in {first}");

        let rebuilt = Tensor::from_parts(&shape, &first, packed.levels().to_vec(), packed.values().clone()).unwrap();
        assert_eq!(rebuilt.values().as_ptr(), packed.values().as_ptr(), "{shape:?} in {first}");

        let converted = packed.convert(Scalar::F32, &second).unwrap();
        assert_eq!(converted.encoding().levels(), second.levels());
        assert_eq!(dense(&converted), expected, "{shape:?} from {first} to {second}");
        let kept = stored(&converted);
        assert!(first.is_dense() || stored(&packed).keys().all(|at| kept.contains_key(at)), "{first} to {second}");
    }
}
