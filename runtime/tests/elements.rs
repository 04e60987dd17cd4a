//! Tests of every element type: conversion, the sums of duplicates, and round trips through text and files.

mod common;

use std::fs;

use common::{assert_refused, named};
use sparsec_dialects::{Encoding, Scalar};
use sparsec_runtime::io::files;
use sparsec_runtime::{Buffer, Complex, ElementValue, Entries, Native, Result, Tensor, bf16, f16, random};

fn cast<S: Native, T: Native>(value: S) -> Result<T> {
    let tensor = Tensor::dense(&[], Buffer::from_vec(vec![value]))?.convert(T::SCALAR, &Encoding::dense(0))?;
    Ok(tensor.values().as_slice().unwrap()[0])
}

fn values(tensor: &Tensor) -> Vec<ElementValue> {
    let dense = tensor.convert(tensor.element(), &Encoding::dense(tensor.shape().len())).unwrap();
    (0..dense.values().len()).map(|position| dense.values().value(position)).collect()
}

fn read(name: &str, text: &str) -> Result<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), text).unwrap();
    Ok(values(&files::read(&folder.path().join(name))?).iter().map(ElementValue::to_string).collect())
}

#[test]
fn narrow_floats_round_once() {
    // If it were first rounded to a wider float, each of these values would land on a tie and then wrongly round down.
    let nudge = 2f64.powi(-40);
    assert_eq!(cast(1.0 + 2f64.powi(-11) + nudge), Ok(f16::from_bits(0x3c01)));
    assert_eq!(cast(1.0 + 2f64.powi(-8) + nudge), Ok(bf16::from_bits(0x3f81)));
    assert_eq!(cast((1u64 << 60) + (1 << 52) + 1), Ok(bf16::from_f32(2f32.powi(60) + 2f32.powi(53))));
    assert_eq!(cast(-(1i64 << 60) - (1 << 36) - 1), Ok(-2f32.powi(60) - 2f32.powi(37)));
}

#[test]
fn only_rounding_may_be_lost() {
    assert_eq!(cast(Complex::new(3.0, 0.0)), Ok(3u8));
    assert_eq!(cast(true), Ok(Complex::new(1f32, 0.0)));
    assert_eq!(cast(2f64.powi(63)), Ok(1u64 << 63));
    assert_refused(cast::<_, f16>(65520.0), "65520.0 at [] cannot be represented as f16");
    assert_refused(cast::<_, f64>(Complex::new(1.0, -2.0)), "1.0-2.0j");
    assert_refused(cast::<_, bool>(2), "2 at [] cannot be represented as bool");
    assert_refused(cast::<_, u64>(-1i8), "-1");
    assert_refused(cast::<_, u64>(2f64.powi(64)), "as u64");
}

fn sum<T: Native>(values: Vec<T>) -> Result<String> {
    let list = Entries { shape: vec![1], coordinates: vec![vec![0; values.len()]], values: Buffer::from_vec(values) };
    Ok(list.into_tensor(&named("coo", 1))?.values().value(0).to_string())
}

#[test]
fn duplicates_keep_their_type_or_are_refused() {
    assert_eq!(sum(vec![true, true]).unwrap(), "1");
    assert_eq!(sum(vec![100i8, 100, -90]).unwrap(), "110");
    assert_refused(sum(vec![200u8, 70]), "sum to 270, which does not fit u8");
    assert_refused(sum(vec![f16::MAX; 2]), "sum to 131008.0, which does not fit f16");
    assert_eq!(sum(vec![Complex::new(1f32, 2.0), Complex::new(3.0, 4.0)]).unwrap(), "4.0+6.0j");
    assert_eq!(sum(vec![-0.0, -0.0]).unwrap(), "-0.0");
    assert_eq!(sum(vec![0.1, f64::INFINITY, 0.2]).unwrap(), "inf");
}

#[test]
fn many_duplicates_are_rounded_once() {
    const MANY: usize = 1 << 15;
    assert_eq!(sum(vec![f16::ONE; MANY]).unwrap(), "32768.0");
    assert_eq!(sum(vec![bf16::ONE; MANY]).unwrap(), "32768.0");
    let (single, double) = (f64::from(0.1f32) * MANY as f64, 0.1 * MANY as f64);
    assert_eq!(sum(vec![0.1f32; MANY]).unwrap(), format!("{single}"));
    assert_eq!(sum(vec![0.1f64; MANY]).unwrap(), format!("{double}"));
    assert_eq!(sum(vec![Complex::new(0.1f32, -0.1); MANY]).unwrap(), format!("{single}-{single}j"));
    assert_eq!(sum(vec![Complex::new(0.1f64, -0.1); MANY]).unwrap(), format!("{double}-{double}j"));
}

#[test]
fn every_element_survives_every_file() {
    let folder = tempfile::tempdir().unwrap();
    for &element in Scalar::ALL.iter().filter(|scalar| scalar.is_element()) {
        for format in ["dense", "csc", "ell", "dia"] {
            let tensor = random(&[5, 7], element, &named(format, 2), 0.6, u64::MAX, 1).unwrap();
            assert!(values(&tensor).iter().any(|value| value.to_complex().norm() > 0.0));
            for name in ["a.npy", "a.npz", "a.mtx", "a.tns"] {
                let path = folder.path().join(name);
                files::stage(&path, &tensor).unwrap().commit().unwrap();
                let (back, case) = (files::read(&path).unwrap(), format!("{element} {format} {name}"));
                let is_widened = element == Scalar::BF16 || (element, name) == (Scalar::F16, "a.npz");
                let expected_element = if is_widened { Scalar::F32 } else { element };
                assert!(!name.starts_with("a.np") || back.element() == expected_element, "{case}");
                assert!(format == "dense" || name == "a.npy" || back.stored() == tensor.stored(), "{case}");
                assert_eq!(values(&back.convert(element, back.encoding()).unwrap()), values(&tensor), "{case}");
            }
        }
    }
}

#[test]
fn text_is_read_as_it_is_spelled() {
    let mtx = |kind: &str, body: &str| read("a.mtx", &format!("%%MatrixMarket matrix {kind}\n{body}"));
    let hermitian = ["0.0+0.0j", "1.0-2.0j", "1.0+2.0j", "0.0+0.0j"];
    assert_eq!(mtx("coordinate complex hermitian", "2 2 1\n2 1 1 2").unwrap(), hermitian);
    assert_eq!(mtx("array complex hermitian", "2 2\n0 0\n1 2\n0 0").unwrap()[1..3], hermitian[1..3]);
    assert_eq!(mtx("coordinate real general", "1 2 3\n1 1 True\n1 1 True\n1 2 False").unwrap(), ["1", "0"]);
    assert_eq!(mtx("array integer general", "1 1\n18446744073709551615").unwrap(), ["18446744073709551615"]);
    assert_eq!(read("a.tns", "1 3\n2 (1e-2-2j)\n3 4j").unwrap(), ["3.0+0.0j", "0.01-2.0j", "0.0+4.0j"]);
    assert_refused(mtx("coordinate complex general", "1 1 1\n1 1 5"), "a real and an imaginary part");
    assert_refused(read("a.tns", "1 1 2j\n-1 1 3j"), "line 2: coordinate `-1`");

    let scalar = |text| files::parse_scalar(text).map(|tensor| format!("{} {}", tensor.element(), values(&tensor)[0]));
    let texts = ["True", "-7", "18446744073709551615", "-0", "1e3", "1+2j"];
    let expected = ["bool 1", "i64 -7", "u64 18446744073709551615", "f64 -0.0", "f64 1000.0", "c128 1.0+2.0j"];
    assert_eq!(texts.map(|text| scalar(text).unwrap()), expected);
    assert!(scalar("j").is_none() && scalar("a.npy").is_none() && scalar("").is_none());
}
