//! Tests of seeded random tensors.

mod common;

use common::{assert_refused, dense, named, spelled, stored};
use sparsec_dialects::Scalar;
use sparsec_runtime::{ErrorKind, random};

#[test]
fn the_count_is_exact_and_the_encoding_changes_nothing() {
    for (density, count) in [(0.0, 0), (0.001, 6), (0.04, 240), (0.5, 3000), (1.0, 6000)] {
        let make = |encoding, seed| random(&[60, 100], Scalar::F32, &encoding, density, 0, seed).unwrap();
        let csr = make(named("csr", 2), 7);
        assert_eq!(csr.stored(), count);
        assert!(dense(&csr).iter().all(|value| (-1.0..1.0).contains(value)));
        for encoding in [named("dense", 2), named("dcsc", 2), named("coo", 2), spelled("dd", &[1, 0])] {
            assert_eq!(dense(&make(encoding, 7)), dense(&csr));
        }
        assert!(count == 0 || dense(&make(named("csr", 2), 8)) != dense(&csr));
    }
}

#[test]
fn every_cell_is_as_likely() {
    for (density, seeds) in [(0.02, 10_000), (0.5, 400)] {
        let mut hits = [0; 100];
        for seed in 0..seeds {
            let tensor = random(&[10, 10], Scalar::F64, &named("coo", 2), density, 0, seed).unwrap();
            stored(&tensor).keys().for_each(|at| hits[(at[0] * 10 + at[1]) as usize] += 1);
        }
        assert!(hits.iter().all(|hits| (140..260).contains(hits)), "{hits:?}");
    }
}

#[test]
fn integers_cover_their_range() {
    let mut values = dense(&random(&[200], Scalar::I32, &named("dense", 1), 1.0, 3, 0).unwrap());
    values.sort_by(f64::total_cmp);
    values.dedup();
    assert_eq!(values, [0.0, 1.0, 2.0]);
    assert_refused(random(&[1], Scalar::I64, &named("dense", 1), 1.0, 0, 0), "0..0");
}

#[test]
fn huge_shapes_cost_only_their_entries() {
    let make = |density| random(&[10_000_000_000; 3], Scalar::F64, &named("csf", 3), density, 0, 1);
    assert_eq!(stored(&make(1e-28).unwrap()).len(), 100);
    assert_eq!(make(0.5).unwrap_err().kind, ErrorKind::Memory);
    assert_refused(make(f64::NAN), "density NaN");
    assert_refused(make(1.5), "density 1.5");
}
