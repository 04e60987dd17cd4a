//! Tests of the less common formats (blocks, diagonals, loose and padded levels, N:M groups), and of fill values.

mod common;

use std::collections::BTreeMap;

use common::{assert_refused, dense, entries, named, stored};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Generator;
use sparsec_dialects::{Encoding, Level, LevelKind, Number, Part, Scalar};
use sparsec_runtime::{Buffer, Entries, LevelArrays, Result, Tensor, random};

fn sized(name: &str, sizes: [u32; 2], rank: usize) -> Encoding {
    Encoding::sized(name, &sizes, rank).unwrap()
}

fn with_fill_value(mut encoding: Encoding, fill: f64) -> Encoding {
    encoding.fill = Number::float(fill);
    encoding
}

/// A level's positions and coordinates.
fn arrays(tensor: &Tensor, level: usize) -> [Vec<u64>; 2] {
    let LevelArrays { positions, coordinates } = &tensor.levels()[level];
    [positions, coordinates]
        .map(|array| array.iter().flat_map(|array| (0..array.len()).map(|index| array.index(index))).collect())
}

fn raw_values<'t>(tensor: &'t Tensor) -> &'t [f64] {
    tensor.values().as_slice().unwrap()
}

fn loose(positions: &[u32], coordinates: &[u32], values: &[f64]) -> Result<Tensor<'static>> {
    let encoding = Encoding::new([Level::new(0, LevelKind::Dense), Level::new(1, LevelKind::Loose)]).unwrap();
    let [positions, coordinates] = [positions, coordinates].map(|array| Some(Buffer::from_vec(array.to_vec())));
    let levels = vec![LevelArrays::default(), LevelArrays { positions, coordinates }];
    Tensor::from_parts(&[2, 3], &encoding, levels, Buffer::from_vec(values.to_vec()))
}

#[test]
fn a_ragged_block_stores_only_what_lies_inside() {
    let tensor = entries([3, 3], &[([2, 1], 7.0), ([0, 2], 5.0)]).pack(&sized("bsr", [2, 2], 2)).unwrap();
    assert_eq!(arrays(&tensor, 1), [vec![0, 1, 2], vec![1, 0]]);
    assert_eq!(raw_values(&tensor), [5.0, 0.0, 0.0, 0.0, 0.0, 7.0, 0.0, 0.0]);
    let expected = [(vec![0, 2], 5.0), (vec![1, 2], 0.0), (vec![2, 0], 0.0), (vec![2, 1], 7.0)];
    assert_eq!((stored(&tensor), tensor.stored()), (BTreeMap::from(expected), 4));
}

#[test]
fn diagonals_and_padded_rows_are_laid_out_as_documented() {
    let list = entries([3, 3], &[([0, 1], 1.0), ([0, 2], 2.0), ([2, 0], 3.0)]);
    let dia = list.pack(&named("dia", 2)).unwrap();
    assert_eq!((arrays(&dia, 0), dia.stored()), ([vec![0, 3], vec![1, 4, 5]], 4));
    assert_eq!(raw_values(&dia), [3.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 2.0]);
    let ell = list.pack(&named("ell", 2)).unwrap();
    assert_eq!((arrays(&ell, 1), ell.stored()), ([vec![0, 2, 2, 2, 4, 5, 6], vec![1, 2, 0, 0, 0, 0]], 3));
    assert_refused(entries([1 << 62, 1], &[]).pack(&named("dia", 2)), "larger than the limit");
}

#[test]
fn groups_are_filled_low_and_lose_zeros_high() {
    let pack = |list: &[_]| entries([13], list).pack(&sized("nm", [2, 4], 1));
    let tensor = pack(&[([3], 1.0), ([5], 0.0), ([6], 0.0), ([7], 2.0), ([8], 3.0)]).unwrap();
    assert_eq!(arrays(&tensor, 1)[1], [0, 3, 1, 3, 0, 1, 0, 1]);
    assert_eq!((raw_values(&tensor), tensor.stored()), (&[0.0, 1.0, 0.0, 2.0, 3.0, 0.0, 0.0, 0.0][..], 7));
    assert_eq!(tensor.encoding().to_string(), "{ map = nm<2, 4>, crdWidth = 8 }");
    assert_refused(pack(&[([4], 1.0), ([5], 1.0), ([7], 1.0)]), "starts at [4] has 3 non-zeros, but 2:4");
}

#[test]
fn loose_ranges_come_in_any_order_and_gaps_hold_anything() {
    let with_gap = loose(&[0, 1, 2, 3], &[2, 0, 1], &[5.0, f64::NAN, 7.0]).unwrap();
    assert_eq!((arrays(&with_gap, 1), with_gap.stored()), ([vec![0, 1, 2, 3, 3], vec![2, 0, 1]], 2));
    assert_eq!(dense(&with_gap.convert(Scalar::I8, with_gap.encoding()).unwrap()), [0.0, 0.0, 5.0, 0.0, 7.0, 0.0]);
    let reversed = loose(&[2, 3, 0, 1], &[2, 0, 1], &[5.0, 9.0, 7.0]).unwrap();
    assert_eq!((arrays(&reversed, 1), raw_values(&reversed)), ([vec![0, 1, 1, 2, 2], vec![1, 2]], &[7.0, 5.0][..]));
    assert_refused(loose(&[0, 2, 1, 2], &[0, 1], &[1.0; 2]), "parents 0 and 1 both have position 1");
    assert_refused(loose(&[0, 1, 1, 9], &[0, 1], &[1.0; 2]), "parent 1 has 1..9");
    assert_refused(loose(&[0, 2], &[0, 1], &[1.0; 2]), "each of 2 parents, found 1");
}

#[test]
fn fills_stand_for_absent_entries() {
    let inf = f64::INFINITY;
    let values = [inf, 0.0, inf, inf];
    let matrix = Tensor::dense(&[2, 2], Buffer::borrowed(&values)).unwrap();
    let csr = matrix.convert(Scalar::F64, &with_fill_value(named("csr", 2), inf)).unwrap();
    assert_eq!((raw_values(&csr), dense(&csr)), (&[0.0][..], values.to_vec()));
    assert_eq!(
        raw_values(&csr.convert(Scalar::F64, &with_fill_value(sized("bsr", [1, 2], 2), 9.0)).unwrap()),
        [9.0, 0.0]
    );
    let plain = csr.convert(Scalar::F64, &named("csr", 2)).unwrap();
    assert_eq!(dense(&plain), [0.0; 4]);
    assert_eq!(
        raw_values(&plain.convert(Scalar::F64, &with_fill_value(Encoding::dense(2), 3.0)).unwrap()),
        [3.0, 0.0, 3.0, 3.0]
    );
    assert_refused(csr.convert(Scalar::I32, &Encoding::dense(2)), "implicitVal = inf cannot be represented as i32");
    let gaps = Tensor::dense(&[2], Buffer::borrowed(&[f64::NAN, 0.0])).unwrap();
    assert_eq!(raw_values(&gaps.convert(Scalar::F64, &with_fill_value(named("coo", 1), f64::NAN)).unwrap()), [0.0]);
}

#[test]
fn random_takes_whole_blocks_and_fills_every_group() {
    let make = |encoding| random(&[8, 16], Scalar::F32, &encoding, 0.25, 0, 1).unwrap();
    let blocks = stored(&make(sized("bsr", [2, 4], 2)));
    assert_eq!((blocks.len(), blocks.values().filter(|&&value| value != 0.0).count()), (32, 32));
    let groups = make(sized("nm", [2, 4], 2));
    assert_eq!(stored(&groups).values().filter(|&&value| value != 0.0).count(), 64);
    assert!((0..4).all(|position| arrays(&groups, 2)[1].contains(&position)));
}

/// A random encoding, from among those that can hold every tensor of this rank.
fn any_encoding(rank: usize, generator: &mut Generator) -> Encoding {
    use LevelKind::*;
    let mut parts = Vec::new();
    for dimension in 0..rank {
        let block = generator.random_range(1..4);
        match generator.random_range(0..4) {
            0 => parts.extend([(dimension, Part::Quotient(block)), (dimension, Part::Remainder(block))]),
            1 if parts.contains(&(0, Part::Whole)) => parts.push((dimension, Part::Diagonal(0))),
            _ => parts.push((dimension, Part::Whole)),
        }
    }
    parts.shuffle(generator);
    let mut levels: Vec<Level> = Vec::new();
    for &(dimension, part) in &parts {
        let kind = match (levels.last(), part) {
            (Some(above), _) if !above.unique => Singleton,
            (_, Part::Remainder(block)) if levels.len() + 1 == parts.len() && generator.random() => Structured(block),
            _ => *[Dense, Dense, Compressed, Loose, Padded].choose(generator).unwrap(),
        };
        let unique = matches!(kind, Dense | Structured(_)) || generator.random_bool(0.7);
        levels.push(Level { part, unique, ..Level::new(dimension, kind) });
    }
    Encoding::new(levels).unwrap()
}

#[test]
fn every_map_and_kind_of_level_holds_the_same_values() {
    let mut generator = Generator::seed_from_u64(2);
    for seed in 0..6000 {
        let shape: Vec<usize> = (0..generator.random_range(1..4)).map(|_| generator.random_range(0..6)).collect();
        let coo = random(&shape, Scalar::F64, &named("coo", shape.len()), generator.random(), 0, seed).unwrap();
        let Entries { coordinates, values, .. } = coo.entries().unwrap();
        let mut expected = vec![0.0; shape.iter().product()];
        for (entry, &value) in values.as_slice::<f64>().unwrap().iter().enumerate() {
            expected[coordinates.iter().zip(&shape).fold(0, |cell, (at, size)| cell * size + at[entry] as usize)] =
                value;
        }
        let [first, second] = [(); 2].map(|()| any_encoding(shape.len(), &mut generator));
        let case = format!("{shape:?} from {first} to {second}");
        let packed = coo.convert(Scalar::F64, &first).unwrap();
        assert_eq!(dense(&packed), expected, "{case}");
        assert_eq!(packed.stored(), stored(&packed).len(), "{case}");

        // Fill the padding with NaN, which shows in the result if anything reads it.
        let mut spoiled = vec![f64::NAN; packed.values().len()];
        packed.for_each_position(|position| spoiled[position] = raw_values(&packed)[position]);
        let rebuilt = Tensor::from_parts(&shape, &first, packed.levels().to_vec(), Buffer::borrowed(&spoiled)).unwrap();
        assert_eq!(rebuilt.values().as_ptr(), spoiled.as_ptr().cast(), "{case}");
        let converted = rebuilt.convert(Scalar::F64, &second).unwrap();
        assert_eq!(dense(&converted), expected, "{case}");
        let kept = stored(&converted);
        assert!(first.is_dense() || stored(&packed).keys().all(|at| kept.contains_key(at)), "{case}");

        let appended = coo.convert(Scalar::F64, &first.appendable()).unwrap();
        assert_eq!(stored(&appended.convert(Scalar::F64, &first).unwrap()), stored(&packed), "{case}");
        if let Ok(drawn) = random(&shape, Scalar::BF16, &first, 0.5, 0, seed) {
            drawn.validate().unwrap();
        }
    }
}
