//! Tests of the pattern statistics that `sparsec info` prints, and of the pictures that `sparsec spy` draws.

mod common;

use std::collections::BTreeSet;

use common::{entries, named, stored};
use sparsec_dialects::{Encoding, Scalar};
use sparsec_runtime::analysis::{PatternStatistics, SymmetryKind};
use sparsec_runtime::io::picture::{PanelSize, Picture, Shading};
use sparsec_runtime::{Buffer, Complex, Native, Tensor, random};

fn statistics(tensor: &Tensor) -> PatternStatistics {
    PatternStatistics::of(tensor).unwrap().unwrap()
}

fn sized(name: &str, sizes: [u32; 2]) -> Encoding {
    Encoding::sized(name, &sizes, 2).unwrap()
}

#[test]
fn each_format_takes_the_bytes_that_are_said() {
    let matrices = ["dense", "csr", "csc", "dia"].map(|name| (vec![37, 50], named(name, 2), 0.3));
    let others = [
        (vec![9, 8], sized("nm", [2, 4]), 1.0),
        (vec![5, 900_000], named("coo", 2), 1e-6),
        (vec![30], named("coo", 1), 0.3),
        (vec![5, 4, 6, 3], named("csf", 4), 0.05),
        (vec![3, 9, 7], named("csr", 3), 0.1),
    ];
    for (shape, encoding, density) in matrices.into_iter().chain(others) {
        let tensor = random(&shape, Scalar::F32, &encoding, density, 0, 1).unwrap();
        let listed = tensor.convert(Scalar::F32, &named("coo", shape.len())).unwrap();
        for (format, bytes) in statistics(&tensor).formats {
            assert_eq!(listed.convert(Scalar::F32, &format).unwrap().bytes() as f64, bytes, "{encoding} as {format}");
        }
    }
}

#[test]
fn the_suggestion_follows_the_pattern() {
    for (encoding, density) in [
        (named("dense", 2), 1.0),
        (named("csr", 2), 0.05),
        (named("dcsr", 2), 1e-4),
        (named("dia", 2), 0.0),
        (sized("bsr", [3, 3]), 0.1),
        (sized("bsr", [16, 16]), 0.1),
        (sized("nm", [2, 4]), 1.0),
    ] {
        let band = || entries([240, 240], &Vec::from_iter((0..239).map(|at| ([at + 1, at], 1.0)))).pack(&encoding);
        let tensor = if density == 0.0 { band() } else { random(&[240, 240], Scalar::F64, &encoding, density, 0, 1) };
        assert_eq!(statistics(&tensor.unwrap().convert(Scalar::F64, &named("coo", 2)).unwrap()).suggestion.0, encoding);
    }
}

#[test]
fn each_symmetry_is_found() {
    fn of<T: Native>(values: [T; 4]) -> Option<SymmetryKind> {
        statistics(&Tensor::dense(&[2, 2], Buffer::borrowed(&values)).unwrap()).structure.unwrap().symmetry
    }
    assert_eq!(of([1, 2, 2, 0]), Some(SymmetryKind::Symmetric));
    assert_eq!(of([0, 2, -2, 0]), Some(SymmetryKind::Skew));
    assert_eq!(of([1, 2, -2, 0]), Some(SymmetryKind::Pattern));
    assert_eq!(of([1, 2, 0, 3]), None);
    assert_eq!(of([0.0, 1.0, -1.0, 0.0].map(|im| Complex::new(1.0, im))), Some(SymmetryKind::Hermitian));
    let huge = entries([1 << 50; 2], &[([3, 1 << 49], 1.0), ([1 << 49, 3], 1.0)]).pack(&named("coo", 2)).unwrap();
    assert_eq!(statistics(&huge).structure.unwrap().symmetry, Some(SymmetryKind::Symmetric));
}

#[test]
fn the_statistics_do_not_depend_on_the_format() {
    // These cover long rows, short rows, too many rows to list, and too many columns for an array over them.
    for (shape, density) in [([4, 90], 0.5), ([30, 30], 0.1), ([300, 20], 0.005), ([6, 200_000], 2e-5)] {
        let coo = random(&shape, Scalar::F64, &named("coo", 2), density, 0, 1).unwrap();
        let cells = Vec::from_iter(stored(&coo).into_keys().map(|at| [at[0], at[1]]));
        let count_distinct =
            |key: &dyn Fn([u64; 2]) -> [u64; 2]| BTreeSet::from_iter(cells.iter().map(|&cell| key(cell))).len();
        let lengths =
            Vec::from_iter((0..shape[0] as u64).map(|row| cells.iter().filter(|cell| cell[0] == row).count()));
        for format in ["coo", "csr", "csc", "dcsr", "dcsc", "ell"] {
            let found = statistics(&coo.convert(Scalar::F64, &named(format, 2)).unwrap()).structure.unwrap();
            let case = format!("{shape:?} in {format}");
            assert_eq!(Some(&found.shortest_row), lengths.iter().min(), "{case}");
            assert_eq!(Some(&found.longest_row), lengths.iter().max(), "{case}");
            assert_eq!(found.empty_rows as usize, lengths.iter().filter(|&&length| length == 0).count(), "{case}");
            assert_eq!(found.diagonals, count_distinct(&|[row, column]| [column.wrapping_sub(row), 0]), "{case}");
            for (side, count) in found.blocks {
                assert_eq!(count, count_distinct(&|cell| cell.map(|at| at / u64::from(side))), "{case}");
            }
        }
    }
}

#[test]
fn a_lone_entry_shows_at_any_size() {
    let mut picture = Picture::new(Shading::Pattern, PanelSize::Pixels(64));
    picture
        .add("<a & b>\x1b", &entries([1 << 60; 2], &[([0, (1 << 60) - 1], 0.0)]).pack(&named("coo", 2)).unwrap())
        .unwrap();
    let svg = picture.svg();
    assert!(svg.contains(">&lt;a &amp; b&gt;?<") && svg.contains(r#"d="M63 0h1""#), "{svg}");

    let mut bytes = Vec::new();
    picture.write_png(&mut bytes).unwrap();
    let mut decoder = png::Decoder::new(std::io::Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    let width = reader.next_frame(&mut pixels).unwrap().width as usize;
    let blue = pixels.chunks(3).enumerate().filter(|(_, pixel)| pixel[2] > pixel[0]).map(|(at, _)| at % width);
    assert_eq!(Vec::from_iter(blue), [16 + 63]);
}
