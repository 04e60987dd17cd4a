//! Making tensors from the arrays that other libraries use, and reading those arrays back.

use std::borrow::Cow;

use sparsec::{Complex, Element, ErrorKind, Level, Number, Result, Tensor, bf16};

use crate::errors::assert_fails;

fn dense(tensor: Result<Tensor>) -> Vec<i32> {
    tensor.unwrap().to_format("dense").unwrap().values().unwrap().to_vec()
}

fn array<T: Number>(shape: &[usize], values: &[T]) -> Tensor<'static> {
    Tensor::dense(shape, values.to_vec()).unwrap()
}

#[test]
fn triplets_and_columns_are_borrowed_where_sorted() {
    let values = [5, 6, 7];
    let coo = Tensor::coo(&[2, 3], [&[0i8, 1, 1], &[2, 0, 1]], &values).unwrap();
    let csc = Tensor::csc([3, 2], &[0usize, 1, 3], &[2i16, 0, 1], &values).unwrap();
    assert!([&coo, &csc].iter().all(|tensor| tensor.values::<i32>().unwrap().as_ptr() == values.as_ptr()));
    assert_eq!((dense(Ok(coo)), dense(Ok(csc))), (vec![0, 0, 5, 6, 7, 0], vec![0, 6, 0, 7, 5, 0]));
    assert_eq!(dense(Tensor::coo(&[2, 2], [&[1, 0, 1], &[0, 1, 0]], &values)), [0, 6, 12, 0]);
    assert_fails(
        Tensor::coo(&[2, 2], [&[1, 0, 2], &[0, 1, 0]], &values),
        ErrorKind::Data,
        &["coordinate 2 at index 2"],
    );
    assert_fails(Tensor::coo(&[2, 2], [&[1, 0, 1]], &values), ErrorKind::Data, &["2 levels, found 1"]);
}

#[test]
fn blocks_may_pass_the_edge() {
    let expected = [0, 0, 1, 0, 0, 3, 5, 6, 0];
    let bsr = Tensor::bsr([3, 3], [2, 2], &[0, 1, 2], &[1, 0], &[1, 2, 3, 4, 5, 6, 7, 8]).unwrap();
    assert_eq!((bsr.format(), bsr.nnz()), ("bsr<2, 2>".into(), 4));
    assert_eq!(bsr.entries::<i32>().unwrap().map(|(_, value)| value).collect::<Vec<_>>(), [1, 3, 5, 6]);
    assert_eq!(dense(Ok(bsr)), expected);
    assert_eq!(dense(Tensor::block_coo([3, 3], [2, 2], &[1, 0], &[0, 1], &[5, 6, 7, 8, 1, 2, 3, 4])), expected);
    assert_fails(Tensor::bsr([2, 2], [2, 2], &[0, 1], &[1], &[0; 4]), ErrorKind::Data, &["coordinate 1", "floordiv 2"]);
    assert_fails(Tensor::bsr([2, 2], [0, 2], &[0], &[0], &[0]), ErrorKind::Data, &["block", "not 0"]);
}

#[test]
fn loose_and_structured_levels_come_from_their_arrays() {
    let rows = Level::compressed(&[1, 2, 0, 1], &[0, 1]);
    assert_eq!(dense(Tensor::from_levels(&[2, 2], "ell", [Level::dense(), rows], &[5, 6])), [0, 6, 5, 0]);
    let groups = [Level::dense(), Level::singleton(&[3, 1])];
    assert_eq!(dense(Tensor::from_levels(&[4], "nm<2, 4>", groups, &[5, 6])), [0, 6, 0, 5]);
}

#[test]
fn bcoo_has_batches_dense_dimensions_and_padding() {
    let data = array(&[2, 2, 2], &[1, 2, 3, 4, 5, 6, 7, 8]);
    let bcoo = |indices: &Tensor| Tensor::bcoo(&[2, 3, 2], &data, indices);
    assert_eq!(dense(bcoo(&array(&[2, 2, 1], &[2, 0, 1, 3]))), [3, 4, 0, 0, 1, 2, 0, 0, 5, 6, 0, 0]);
    assert_eq!(dense(bcoo(&array(&[1, 2, 1], &[1u8, 1]))), [0, 0, 4, 6, 0, 0, 0, 0, 12, 14, 0, 0]);
    assert_eq!(dense(Tensor::bcoo(&[2, 2], &data, &array(&[2, 2, 0], &[0; 0]))), [4, 6, 12, 14]);
    assert_fails(bcoo(&array(&[3, 2, 1], &[0; 6])), ErrorKind::Data, &["`indices`", "[3, 2, 1]", "[2, 2, 1]"]);
    assert_fails(bcoo(&array(&[2, 1, 1], &[0; 2])), ErrorKind::Data, &["`data`", "[2, 1, 2]"]);
    assert_fails(bcoo(&array(&[2, 2, 1], &[0.0; 4])), ErrorKind::Data, &["integers", "f64"]);

    let data = array(&[3], &[5, 6, 0]);
    let matrix = Tensor::bcoo(&[2, 2], &data, &array(&[3, 2], &[0, 1, 1, 0, 2, 2])).unwrap();
    assert_eq!((matrix.format(), matrix.nnz()), ("coo".into(), 2));
    assert_eq!(matrix.values::<i32>().unwrap().as_ptr(), data.values().unwrap().as_ptr());
}

#[test]
fn bcsr_has_batches_and_padding() {
    let (data, indices) = (array(&[2, 2], &[1, 2, 3, 4]), array(&[2, 2], &[1, 2, 0, 1]));
    let bcsr = |indptr: &[i32]| Tensor::bcsr(&[2, 2, 2], &data, &indices, &array(&[2, 3], indptr));
    assert_eq!(bcsr(&[0, 1, 2, 0, 0, 1]).unwrap().format(), "csr");
    assert_eq!(dense(bcsr(&[0, 1, 2, 0, 0, 1])), [0, 1, 0, 0, 0, 0, 3, 0]);
    assert_fails(bcsr(&[0, 1, 2, 0, 1, 3]), ErrorKind::Data, &["row 1 of batch 1", "1..3"]);
}

#[test]
fn indices_are_read_in_any_type_that_holds_them() {
    let tensor = Tensor::csr([1, 300], &[0u8, 2], &[7u16, 200], &[true, false]).unwrap();
    assert_eq!((tensor.position_bits(), tensor.coordinate_bits()), (Some(8), Some(16)));
    assert!(matches!(tensor.coordinates::<i16>(1), Ok(Cow::Borrowed([7, 200]))));
    assert_eq!(*tensor.positions::<usize>(1).unwrap(), [0, 2]);
    assert_fails(tensor.coordinates::<i8>(1), ErrorKind::Data, &["200", "i8"]);
    assert_fails(tensor.positions::<u8>(0), ErrorKind::Arguments, &["no positions in level 0"]);
    let empty = Tensor::csr([1, 1], &[0u32, 0], Vec::<u32>::new(), Vec::<f32>::new()).unwrap();
    assert!(empty.coordinates::<i32>(1).unwrap().is_empty());
}

#[test]
fn values_keep_their_own_type() {
    let complex = Tensor::scalar(bf16::from_f32(1.5)).to_element(Element::C64).unwrap();
    assert_eq!(complex.values::<Complex<f32>>().unwrap(), [Complex::new(1.5, 0.0)]);
    assert_fails(complex.values::<u64>(), ErrorKind::Arguments, &["c64", "u64"]);
}

#[test]
fn duplicates_never_wrap() {
    let words = ["[0, 1]", "sum to 270", "u8"];
    assert_fails(Tensor::coo(&[1, 2], [&[0, 0], &[1, 1]], &[200u8, 70]), ErrorKind::Data, &words);
    assert_fails(Tensor::csc([1, 2], &[0, 0, 2], &[0, 0], &[200u8, 70]), ErrorKind::Data, &words);
    assert_fails(Tensor::from_entries(&[1, 2], "ell", [([0, 1], 200u8), ([0, 1], 70)]), ErrorKind::Data, &words);
}
