//! Conversions to and from sprs, faer and ndarray.

use faer::sparse::{SparseColMat, SparseColMatRef, SparseRowMatRef, SymbolicSparseColMatRef};
use faer::{Mat, MatRef};
use ndarray::{Array2, ArrayView1, ArrayView2, array, s};
use sparsec::{ErrorKind, Result, Tensor};
use sprs::{CsMat, CsMatView, CsMatViewI};

use crate::errors::assert_fails;

const DENSE: [f64; 6] = [0.0, 1.0, 0.0, 2.0, 0.0, 3.0];

fn matrix(format: &str) -> Tensor<'static> {
    Tensor::dense(&[2, 3], &DENSE).unwrap().to_format(format).unwrap()
}

fn dense(tensor: Result<Tensor>) -> Vec<f64> {
    tensor.unwrap().to_format("dense").unwrap().values().unwrap().to_vec()
}

fn address(tensor: &Tensor) -> *const f64 {
    tensor.values().unwrap().as_ptr()
}

#[test]
fn sprs_matrices_are_borrowed_both_ways() {
    for format in ["csr", "csc"] {
        let tensor = matrix(format);
        let view = CsMatViewI::<f64, i32, u32>::try_from(&tensor).unwrap();
        assert_eq!((view.get(1, 2), view.data().as_ptr()), (Some(&3.0), address(&tensor)));
        let back = Tensor::try_from(&view).unwrap();
        assert_eq!((back.format(), address(&back)), (format.into(), address(&tensor)));
        assert_fails(CsMatView::<f64>::try_from(&tensor), ErrorKind::Arguments, &["crdWidth = 64"]);
    }
    let owned = CsMat::<f64>::try_from(&matrix("coo")).unwrap();
    assert_eq!(dense(Tensor::try_from(&owned)), DENSE);
    assert_eq!(dense(Tensor::try_from(&owned.slice_outer(1..2))), DENSE[3..]);
    assert_fails(CsMat::<f64>::try_from(&matrix("{ map = csr, implicitVal = 1 }")), ErrorKind::Arguments, &["not 1"]);
}

#[test]
fn faer_matrices_are_borrowed_where_compact() {
    let (csc, csr) = (matrix("csc"), matrix("csr"));
    let columns = SparseColMatRef::<u32, f64>::try_from(&csc).unwrap();
    let rows = SparseRowMatRef::<u32, f64>::try_from(&csr).unwrap();
    assert_eq!((columns.get(1, 0), rows.get(1, 0)), (Some(&2.0), Some(&2.0)));
    assert_eq!(address(&columns.try_into().unwrap()), address(&csc));
    assert_eq!((address(&rows.try_into().unwrap()), dense(rows.try_into())), (address(&csr), DENSE.to_vec()));
    assert_fails(SparseColMatRef::<u32, f64>::try_from(&csr), ErrorKind::Arguments, &["csc, not csr"]);
    assert_eq!(dense(SparseColMat::<usize, f64>::try_from(&csr).unwrap().as_ref().try_into()), DENSE);

    let roomy = SymbolicSparseColMatRef::<u32>::new_checked(2, 2, &[0, 2, 3], Some(&[1, 1]), &[1, 9, 0]);
    assert_eq!(dense(SparseColMatRef::new(roomy, &[5.0, 9.0, 6.0]).try_into()), [0.0, 6.0, 5.0, 0.0]);
    let tall = Tensor::from_entries(&[3_000_000_000, 1], "csc", [([0, 0], 1.0)]).unwrap();
    assert_fails(SparseColMatRef::<u32, f64>::try_from(&tall), ErrorKind::Arguments, &["2^31"]);

    let by_columns = Tensor::try_from(Mat::<f64>::try_from(&csr).unwrap().as_ref()).unwrap();
    let view = MatRef::<f64>::try_from(&by_columns).unwrap();
    assert_eq!((view[(1, 0)], view.as_ptr()), (2.0, address(&by_columns)));
    assert_eq!(dense(Ok(by_columns)), DENSE);
}

#[test]
fn ndarray_views_are_borrowed_in_either_order() {
    let array = array![[0.0, 1.0, 0.0], [2.0, 0.0, 3.0]];
    for view in [array.view(), array.t()] {
        let tensor = Tensor::try_from(view).unwrap();
        let back = ArrayView2::<f64>::try_from(&tensor).unwrap();
        assert_eq!((back, back.as_ptr()), (view, array.as_ptr()));
        assert_fails(ArrayView1::<f64>::try_from(&tensor), ErrorKind::Arguments, &["ndarray refuses"]);
    }
    assert_eq!(dense(array.slice(s![.., ..;2]).try_into()), [0.0, 0.0, 2.0, 3.0]);
    assert_eq!(Array2::<f64>::try_from(&matrix("csc")).unwrap(), array);
    assert_fails(ArrayView2::<f64>::try_from(&matrix("csr")), ErrorKind::Arguments, &["not csr"]);
}
