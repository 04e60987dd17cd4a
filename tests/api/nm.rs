//! Packing N:M metadata, and multiplying with it.

use std::process::Command;

use sparsec::{DimensionNumbers, Element, ErrorKind, Options, Side, Target, Tensor, nm_pack, nm_spmm, nm_spmm_with};

use crate::errors::assert_fails;

const PAIRS: [[usize; 2]; 6] = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];

/// A 2:4 mask whose groups keep each of `PAIRS` in turn.
fn mask(shape: &[usize]) -> Tensor<'static> {
    let flags = (0..shape.iter().product()).map(|at: usize| PAIRS[at / 4 % 6].contains(&(at % 4)));
    Tensor::dense(shape, flags.collect::<Vec<_>>()).unwrap()
}

fn small(at: usize) -> i8 {
    (at * 5 % 7) as i8 - 3
}

fn operand(shape: &[usize], element: Element) -> Tensor<'static> {
    Tensor::dense(shape, (0..shape.iter().product()).map(small).collect::<Vec<_>>())
        .unwrap()
        .to_element(element)
        .unwrap()
}

/// The element at offset `at` of the dense tensor that an `operand`'s values and a `mask` stand for.
fn expanded(at: usize) -> i8 {
    PAIRS[at / 4 % 6].iter().position(|&kept| kept == at % 4).map_or(0, |slot| small(at / 4 * 2 + slot))
}

#[test]
fn metadata_lists_the_kept_positions_lowest_first() {
    let metadata = nm_pack(&mask(&[1, 32]), 2, 4).unwrap();
    assert_eq!((metadata.shape(), metadata.values::<u16>().unwrap()), (&[1, 2][..], &[0x9c84, 0x84ed][..]));
    let tensor = Tensor::nm(&operand(&[1, 16], Element::I8), &metadata, 2, 4).unwrap();
    assert_eq!(tensor.format(), "nm<2, 4>");
    assert_eq!(tensor.to_format("dense").unwrap().values::<i8>().unwrap(), (0..32).map(expanded).collect::<Vec<_>>());
    // Five groups of 1:8 take 15 bits.
    let diagonal = Tensor::dense(&[40], (0..40).map(|at| at % 9 == 0).collect::<Vec<_>>()).unwrap();
    assert_eq!(nm_pack(&diagonal, 1, 8).unwrap().values::<u16>().unwrap(), [0o43210]);
}

#[test]
fn a_wrong_mask_is_an_error() {
    assert_fails(nm_pack(&mask(&[2, 12]), 2, 4), ErrorKind::Data, &["multiple of 16", "[2, 12]"]);
    let mut flags = mask(&[2, 16]).values::<bool>().unwrap().to_vec();
    flags[20] = true;
    assert_fails(nm_pack(&Tensor::dense(&[2, 16], flags).unwrap(), 2, 4), ErrorKind::Data, &["[1, 4] keeps 3", "2:4"]);
    assert_fails(nm_pack(&operand(&[16], Element::I8), 2, 4), ErrorKind::Data, &["bool", "i8"]);
    for (n, m) in [(0, 4), (5, 4), (2, 6), (1, 1), (1, 0), (8, 8), (usize::MAX, 1 << 63)] {
        assert_fails(nm_pack(&mask(&[16]), n, m), ErrorKind::Data, &["no metadata"]);
    }
}

#[test]
fn a_wrong_product_is_an_error() {
    let metadata = nm_pack(&mask(&[2, 3, 16]), 2, 4).unwrap();
    let product = |rhs: &[usize], metadata: &Tensor, contracting, batch: &[[usize; 2]]| {
        let (lhs, rhs) = (operand(&[2, 3, 8], Element::F16), operand(rhs, Element::F16));
        nm_spmm(&lhs, &rhs, metadata, DimensionNumbers::new(contracting).batch(batch), Side::Left, Element::F32)
    };
    let (rhs, batch, kind) = ([2, 16, 5], [[0, 0]], ErrorKind::Arguments);
    assert_fails(product(&rhs, &metadata, [1, 1], &batch), kind, &["must be its last, 2, not 1"]);
    assert_fails(product(&[2, 24, 5], &metadata, [2, 1], &batch), kind, &["2:4", "8:24"]);
    assert_fails(product(&[4, 16, 5], &metadata, [2, 1], &batch), kind, &["batch", "2 in `lhs` and 4 in `rhs`"]);
    assert_fails(product(&rhs, &metadata, [2, 0], &batch), kind, &["dimension 0 of `rhs` twice"]);
    assert_fails(product(&rhs, &metadata, [2, 7], &batch), kind, &["no dimension 7"]);
    assert_fails(product(&rhs, &metadata, [2, 1], &[]), kind, &["exactly one more"]);
    let words =
        |shape: &[usize]| Tensor::dense(shape, vec![0x4444u16, 0x4444, 0x4444, 0x4444, 0x4744, 0x4444]).unwrap();
    assert_fails(product(&rhs, &words(&[3, 2, 1]), [2, 1], &batch), ErrorKind::Data, &["[3, 2, 1]", "[2, 3, 1]"]);
    assert_fails(product(&rhs, &words(&[2, 3, 1]), [2, 1], &batch), ErrorKind::Data, &["[1, 1, 0]", "pair (3, 1)"]);

    let typed = |input, output| {
        let (lhs, rhs) = (operand(&[3, 8], input), operand(&[16, 5], input));
        nm_spmm(&lhs, &rhs, &metadata, DimensionNumbers::default(), Side::Left, output)
    };
    assert_fails(typed(Element::F32, Element::F32), kind, &["`lhs`", "not f32"]);
    assert_fails(typed(Element::I8, Element::I32), kind, &["output", "not i32"]);
}

#[test]
fn a_product_takes_the_sparse_side_left_or_right() {
    let metadata = nm_pack(&mask(&[2, 3, 16]), 2, 4).unwrap();
    // The dense operand is `[k, batch, column]`. Every sum is exact in bf16.
    let sum = |batch: usize, row: usize, column: usize| -> f32 {
        (0..16).map(|k| f32::from(expanded((batch * 3 + row) * 16 + k) * small((k * 2 + batch) * 5 + column))).sum()
    };
    use Element::{BF16, F16, F32, I8, I16};
    for (input, output) in [(I8, F32), (I16, BF16), (F16, F32), (BF16, BF16)] {
        let (sparse, dense) = (operand(&[2, 3, 8], input), operand(&[16, 2, 5], input));
        let check = |lhs, rhs, numbers, side, shape: [usize; 3], expected: &dyn Fn(usize) -> f32| {
            let product = nm_spmm(lhs, rhs, &metadata, numbers, side, output).unwrap();
            assert_eq!((product.shape(), product.element()), (&shape[..], output));
            let expected: Vec<f32> = (0..30).map(expected).collect();
            assert_eq!(product.to_element(F32).unwrap().values::<f32>().unwrap(), expected, "{input} {side:?}");
        };
        let numbers = DimensionNumbers::new([2, 0]).batch(&[[0, 1]]);
        check(&sparse, &dense, numbers, Side::Left, [2, 3, 5], &|at| sum(at / 15, at / 5 % 3, at % 5));
        let numbers = DimensionNumbers::new([0, 2]).batch(&[[1, 0]]);
        check(&dense, &sparse, numbers, Side::Right, [2, 5, 3], &|at| sum(at / 15, at % 3, at / 3 % 5));
    }
}

#[test]
fn a_product_takes_options() {
    let metadata = nm_pack(&mask(&[3, 16]), 2, 4).unwrap();
    let (lhs, rhs, numbers) = (operand(&[3, 8], Element::I8), operand(&[16, 5], Element::I8), Default::default());
    let product = |options: Options| nm_spmm_with(&lhs, &rhs, &metadata, numbers, Side::Left, Element::F32, &options);
    let usual = product(Options::new()).unwrap();
    // This uses more distinct options than `nm_spmm_with` caches kernels for.
    for threads in 1..=20 {
        let interpreted = product(Options::new().target(Target::Interpreter).threads(threads)).unwrap();
        assert_eq!(interpreted.values::<f32>().unwrap(), usual.values::<f32>().unwrap());
    }
    assert!(product(Options::new().threads(0)).is_err());
}

#[test]
fn the_command_binds_values_and_metadata() {
    let folder = tempfile::tempdir().unwrap();
    operand(&[2, 8], Element::F16).write(folder.path().join("values.npy")).unwrap();
    nm_pack(&mask(&[2, 16]), 2, 4).unwrap().write(folder.path().join("meta.npy")).unwrap();
    let kernel = "kernel k(w: f32[M, K] nm<2, 4>) -> (y: f32[M, K]) { y = w }";
    std::fs::write(folder.path().join("k.sparse"), kernel).unwrap();
    let arguments = ["run", "k.sparse", "w=values.npy,meta.npy", "-o", "y=y.npy"];
    let output = Command::new(env!("CARGO_BIN_EXE_sparsec")).current_dir(&folder).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let expected: Vec<f32> = (0..32).map(|at| expanded(at).into()).collect();
    assert_eq!(Tensor::read(folder.path().join("y.npy")).unwrap().values::<f32>().unwrap(), expected);
}
