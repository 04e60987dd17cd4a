//! Tests of inspecting and repacking a matrix. Each packing is compared with what the general conversion gives.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::{assert_refused, entries, named, spelled, stored};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Generator;
use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, Number, Scalar};
use sparsec_runtime::analysis::repack::{Inspection, Packing, Repacked};
use sparsec_runtime::{Buffer, Tensor};

type Cells = BTreeSet<[u64; 2]>;

fn cells(shape: [usize; 2], mut is_entry: impl FnMut(u64, u64) -> bool) -> Cells {
    let all = (0..shape[0] as u64).flat_map(|row| (0..shape[1] as u64).map(move |column| [row, column]));
    all.filter(|&[row, column]| is_entry(row, column)).collect()
}

/// A matrix with entries at these cells, whose values count up from 1.
fn matrix(shape: [usize; 2], cells: &Cells, encoding: &Encoding) -> Tensor<'static> {
    let list: Vec<_> = cells.iter().zip(1..).map(|(&at, value)| (at, f64::from(value))).collect();
    entries(shape, &list).pack(encoding).unwrap()
}

fn inspect(tensor: &Tensor) -> Inspection {
    Inspection::of(tensor).unwrap().unwrap()
}

fn offered(tensor: &Tensor) -> Vec<Packing> {
    inspect(tensor).packings().into_iter().map(|(packing, ..)| packing).collect()
}

fn formats() -> Vec<Encoding> {
    let mut formats = ["csr", "csc", "coo", "dcsr", "dcsc", "ell"].map(|name| named(name, 2)).to_vec();
    formats.push(spelled("Cs", &[1, 0]));
    formats.push(Encoding::new([Level::new(1, LevelKind::Dense), Level::new(0, LevelKind::Padded)]).unwrap());
    formats.push(Encoding::new([Level::new(0, LevelKind::Loose), Level::new(1, LevelKind::Compressed)]).unwrap());
    formats
}

/// The entries that a packed matrix represents, without its holes and at the original's coordinates.
fn represented_entries(repacked: &Repacked, packing: Packing) -> BTreeMap<Vec<u64>, f64> {
    let mut entries = stored(&repacked.tensor);
    if packing.has_holes() {
        entries.retain(|_, value| *value != 0.0);
    }
    assert_eq!(repacked.rows.is_some(), packing == Packing::SortedRows);
    let Some(rows) = &repacked.rows else { return entries };
    let rows = rows.values().as_slice::<u32>().unwrap();
    entries.into_iter().map(|(at, value)| (vec![rows[at[0] as usize].into(), at[1]], value)).collect()
}

/// Checks every packing of a matrix of `f64`, both with the original values and after replacing them.
fn check_packings(tensor: &Tensor) {
    let inspection = inspect(tensor);
    let others = Buffer::from_vec((1..=tensor.values().len()).map(|position| -(position as f64)).collect());
    for (packing, length, encoding) in inspection.packings() {
        let repacked = inspection.repack(packing).unwrap();
        let case = format!("{packing:?} of {:?} in {}", tensor.shape(), tensor.encoding());
        assert_eq!((repacked.tensor.values().len() as u64, repacked.tensor.encoding()), (length, &encoding), "{case}");
        assert_eq!(encoding.without_widths(), packing.encoding(), "{case}");
        assert_eq!(represented_entries(&repacked, packing), stored(tensor), "{case}");
        if packing != Packing::SortedRows {
            assert!(repacked.tensor.has_pattern_of(&tensor.convert(Scalar::F64, &encoding).unwrap()), "{case}");
        }
        let updated = repacked.with_values(&others).unwrap().unwrap();
        assert_eq!(
            represented_entries(&updated, packing),
            stored(&tensor.with_values(others.clone()).unwrap()),
            "{case}"
        );
    }
}

/// The side of the cheapest square blocks that are at least three quarters full. A visit costs as much as four values.
fn nearly_full_side(cells: &Cells) -> Option<usize> {
    let count = |side: usize| Cells::from_iter(cells.iter().map(|cell| cell.map(|at| at / side as u64))).len();
    let sides = [2, 3, 4, 8, 16].into_iter().filter(|&side| 3 * count(side) * side * side <= 4 * cells.len());
    sides.min_by_key(|&side| count(side) * (side * side + 4))
}

/// The packings that suit a matrix that is not `csr`, computed by brute force from their definitions.
fn expected(shape: [usize; 2], cells: &Cells) -> Vec<Packing> {
    let [rows, columns] = shape.map(|size| size as u64);
    let mut packings = vec![Packing::Rows];
    let length = |row| cells.range([row, 0]..[row + 1, 0]).count();
    if cells.len() < 64 * shape[0] && 4 * (1..rows).filter(|&row| length(row) != length(row - 1)).count() > shape[0] - 1
    {
        packings.push(Packing::SortedRows);
    }
    let are_full = |&(height, width): &(u64, u64)| {
        let blocks: Cells = cells.iter().map(|[row, column]| [row / height * height, column / width * width]).collect();
        let area = |[row, column]: &[u64; 2]| height.min(rows - row) * width.min(columns - column);
        blocks.iter().map(area).sum::<u64>() == cells.len() as u64
    };
    let sides = [32, 16, 8, 4, 2, 1];
    let largest = sides.into_iter().flat_map(|height| sides.map(|width| (height, width))).find(are_full);
    if let Some((height, width)) = largest.filter(|&sides| sides != (1, 1)) {
        packings.push(Packing::Blocks { height: height as u32, width: width as u32 });
    } else if let Some(side) = nearly_full_side(cells) {
        packings.push(Packing::PaddedBlocks { side: side as u32 });
    }
    let diagonals: BTreeSet<u64> = cells.iter().map(|[row, column]| column + rows - row).collect();
    if 10 * diagonals.len() * shape[1] <= 13 * cells.len() {
        let inside = self::cells(shape, |row, column| diagonals.contains(&(column + rows - row)));
        packings.push(Packing::Diagonals { has_holes: inside != *cells });
    }
    packings
}

#[test]
fn random_patterns_get_the_packings_that_suit_them() {
    let mut generator = Generator::seed_from_u64(1);
    let mut seen = std::collections::HashSet::new();
    for round in 0..120 {
        let shape = [generator.random_range(1..50), generator.random_range(1..50)];
        let (height, width) = (1 << generator.random_range(0..4), 1 << generator.random_range(0..4));
        let chosen = cells([50, 100], |_, _| generator.random_bool(0.4));
        let cells = cells(shape, |row, column| match round % 4 {
            0 => chosen.contains(&[row, column]),
            1 => chosen.contains(&[row / height, column / width]),
            2 => row.abs_diff(column) < 6 && chosen.contains(&[0, column + 50 - row]),
            _ => row.abs_diff(column) < 3 && generator.random_bool(0.95),
        });
        if 4 * cells.len() < shape[0] {
            continue;
        }
        let expected = expected(shape, &cells);
        for encoding in formats() {
            let tensor = matrix(shape, &cells, &encoding);
            assert_eq!(offered(&tensor), expected, "round {round} in {encoding}");
            check_packings(&tensor);
        }
        seen.extend(expected);
    }
    let diagonals = [true, false].map(|has_holes| Packing::Diagonals { has_holes });
    assert!(diagonals.iter().all(|packing| seen.contains(packing)) && seen.contains(&Packing::SortedRows));
    assert!(seen.len() > 12, "few sizes of block were met: {seen:?}");
}

#[test]
fn every_element_type_and_index_width_is_repacked() {
    use Scalar::*;
    let shape = [20, 20];
    let cells = cells(shape, |row, column| row.abs_diff(column) < 2 && (row != column || row % 3 != 0));
    let widths = [IndexWidth::U8, IndexWidth::U16, IndexWidth::U32, IndexWidth::U64];
    let elements = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128];
    for (element_index, element) in elements.into_iter().enumerate() {
        for mut encoding in formats() {
            (encoding.position_width, encoding.coordinate_width) =
                (Some(widths[element_index / 4]), Some(widths[element_index % 4]));
            let mut tensor = matrix(shape, &cells, &encoding);
            if element == Bool {
                tensor = tensor.with_values(Buffer::from_vec(vec![1.0; tensor.values().len()])).unwrap();
            }
            let tensor = tensor.convert(element, &encoding).unwrap();
            let inspection = inspect(&tensor);
            assert!(offered(&tensor).contains(&Packing::Diagonals { has_holes: true }));
            for (packing, ..) in inspection.packings() {
                let repacked = inspection.repack(packing).unwrap();
                assert_eq!(repacked.tensor.element(), element);
                assert_eq!(
                    represented_entries(&repacked, packing),
                    stored(&tensor),
                    "{packing:?} of {element} in {encoding}"
                );
            }
        }
    }
}

#[test]
fn only_plain_sparse_matrices_with_enough_entries_are_inspected() {
    let is_inspected = |tensor: Tensor| Inspection::of(&tensor).unwrap().is_some();
    let (one, mut filled) = (Cells::from([[1, 1]]), named("csr", 2));
    filled.fill = Number::float(1.0);
    for encoding in [Encoding::dense(2), named("dia", 2), Encoding::sized("bsr", &[2, 2], 2).unwrap(), filled] {
        assert!(!is_inspected(matrix([4, 4], &one, &encoding)), "{encoding}");
    }
    for encoding in formats() {
        assert!(is_inspected(matrix([4, 4], &one, &encoding)), "{encoding}");
        assert!(!is_inspected(matrix([5, 4], &one, &encoding)), "{encoding}");
        assert!(!is_inspected(matrix([4, 4], &Cells::new(), &encoding)), "{encoding}");
        assert!(!is_inspected(matrix([0, 0], &Cells::new(), &encoding)), "{encoding}");
    }
    assert!(!is_inspected(matrix([1 << 60, 4], &one, &named("coo", 2))));
    assert!(!is_inspected(entries([2], &[([1], 1.0)]).pack(&named("coo", 1)).unwrap()));
    assert!(!is_inspected(entries([2; 3], &[([1; 3], 1.0)]).pack(&named("coo", 3)).unwrap()));
}

#[test]
fn dense_and_singleton_last_levels_are_repacked() {
    for dimensions in [[0, 1], [1, 0]] {
        for kinds in ["cd", "ds", "cs"] {
            check_packings(&matrix([3, 3], &Cells::from([[0, 2], [1, 0], [2, 1]]), &spelled(kinds, &dimensions)));
        }
    }
}

#[test]
fn coordinates_are_the_narrowest_that_hold_the_columns() {
    for (columns, width) in [(1 << 16, IndexWidth::U16), ((1 << 16) + 1, IndexWidth::U32), (1 << 60, IndexWidth::U64)] {
        let cells = Cells::from([[0, 0], [0, 1], [1, columns as u64 - 2], [1, columns as u64 - 1], [2, 4], [2, 5]]);
        for name in ["coo", "dcsc"] {
            let tensor = matrix([3, columns], &cells, &named(name, 2));
            assert_eq!(inspect(&tensor).packings()[0].2.coordinate_width, Some(width));
            check_packings(&tensor);
        }
        let csr = matrix([3, columns], &cells, &named("csr", 2));
        assert_eq!(offered(&csr).contains(&Packing::Rows), width == IndexWidth::U16);
    }
    let narrow = inspect(&matrix([2, 2], &Cells::from([[1, 1]]), &named("csr", 2))).repack(Packing::Rows).unwrap();
    assert_refused(inspect(&narrow.tensor).repack(Packing::Rows), "does not suit");
}

#[test]
fn rows_are_sorted_stably_within_windows() {
    let length = |row: u32| if row % 500 == 7 { 400 - row / 1000 * 20 } else { row * row % 7 };
    let cells = (0..9000).flat_map(|row| (0..length(row)).map(move |column| [row.into(), column.into()])).collect();
    let tensor = matrix([9000, 400], &cells, &named("csr", 2));
    let mut expected: Vec<u32> = (0..9000).collect();
    expected.sort_by_key(|&row| (row / 4096, length(row)));
    let repacked = inspect(&tensor).repack(Packing::SortedRows).unwrap();
    assert_eq!(repacked.rows.as_ref().unwrap().values().as_slice::<u32>().unwrap(), expected);
    assert_eq!(represented_entries(&repacked, Packing::SortedRows), stored(&tensor));

    let long = self::cells([8, 80], |row, column| column < 70 + row);
    assert!(!offered(&matrix([8, 80], &long, &named("csr", 2))).contains(&Packing::SortedRows));
}

#[test]
fn a_zero_entry_is_never_taken_for_a_hole() {
    for encoding in formats() {
        for (has_holes, zero) in [(true, 0.0), (true, -0.0), (false, 0.0)] {
            let band = cells([20, 20], |row, column| row.abs_diff(column) < 2 && !(has_holes && row + column == 10));
            let (tensor, packing) = (matrix([20, 20], &band, &encoding), Packing::Diagonals { has_holes });
            let mut values = tensor.values().as_slice::<f64>().unwrap().to_vec();
            values[0] = zero;
            let zeroed = tensor.with_values(Buffer::borrowed(&values)).unwrap();
            let updated = inspect(&tensor).repack(packing).unwrap().with_values(zeroed.values()).unwrap();
            assert_eq!((updated.is_none(), !offered(&zeroed).contains(&packing)), (has_holes, has_holes), "{encoding}");
            check_packings(&zeroed);
        }
    }
}

#[test]
fn nearly_full_blocks_are_padded_unless_an_entry_is_zero() {
    for side in [2, 3, 4, 8, 16] {
        // The last blocks cross both edges, the second row of blocks is empty, and every other block has a hole.
        let shape = [12 * side as usize - 1, 15 * side as usize - 1];
        let cells = cells(shape, |row, column| {
            let is_a_hole = row / side % 2 == 0 && [row % side, column % side] == [1, 0];
            row / side != 1 && (row / side + column / side) % 3 == 1 && !is_a_hole
        });
        let packing = Packing::PaddedBlocks { side: side as u32 };
        for encoding in formats() {
            let tensor = matrix(shape, &cells, &encoding);
            assert!(offered(&tensor).contains(&packing), "{side} in {encoding}: {:?}", offered(&tensor));
            check_packings(&tensor);

            let mut values = tensor.values().as_slice::<f64>().unwrap().to_vec();
            *values.iter_mut().find(|value| **value == 1.0).unwrap() = 0.0;
            let zeroed = tensor.with_values(Buffer::borrowed(&values)).unwrap();
            assert!(!offered(&zeroed).contains(&packing), "{side} in {encoding}");
            assert!(inspect(&tensor).repack(packing).unwrap().with_values(zeroed.values()).unwrap().is_none());
        }
    }
}

#[test]
fn new_values_are_checked_and_share_the_index_arrays() {
    let tensor = matrix([4, 4], &Cells::from([[0, 1], [0, 2], [3, 0]]), &named("ell", 2));
    let repacked = inspect(&tensor).repack(Packing::Rows).unwrap();
    let (few, narrow) = (Buffer::from_vec(vec![1.0f64; 3]), Buffer::from_vec(vec![1.0f32; 8]));
    for (values, words) in [(few, "expected 8 values, found 3"), (narrow, "expected f64 values, found f32")] {
        assert_refused(repacked.with_values(&values), words);
        assert_refused(tensor.with_values(values), words);
    }
    let updated = repacked.with_values(tensor.values()).unwrap().unwrap();
    let address = |repacked: &Repacked| repacked.tensor.levels()[1].coordinates.as_ref().unwrap().as_ptr();
    assert_eq!(address(&updated), address(&repacked));
}

#[test]
fn patterns_are_equal_in_shape_levels_and_arrays() {
    let (cells, csr) = (Cells::from([[0, 0], [1, 1]]), named("csr", 2));
    let tensor = matrix([2, 2], &cells, &csr);
    assert!(tensor.has_pattern_of(&tensor.convert(Scalar::F32, &csr).unwrap()));
    assert!(tensor.has_pattern_of(&matrix([2, 2], &cells, &csr)));
    for other in [
        matrix([2, 3], &cells, &csr),
        matrix([2, 2], &cells, &named("csc", 2)),
        matrix([2, 2], &Cells::from([[0, 1], [1, 1]]), &csr),
        matrix([2, 2], &Cells::from([[0, 0], [0, 1]]), &csr),
    ] {
        assert!(!tensor.has_pattern_of(&other));
    }
}
