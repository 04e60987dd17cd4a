//! Compares magnitude pruning with a simple version that sorts all the candidates.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec::{Complex, ErrorKind, Pruning, Tensor};

fn dense(tensor: &Tensor) -> Vec<f64> {
    tensor.to_format("dense").unwrap().values().unwrap().to_vec()
}

#[test]
fn half_of_25_keeps_the_12_largest() {
    let rows = [
        [0.1257, 0.1839, 0.1565, 0.5638, 0.1385],
        [-0.6040, -0.0577, 0.0542, -0.1277, -0.1356],
        [-0.1255, -0.4487, 0.2926, -0.4057, -0.5863],
        [0.4124, 0.1301, -0.2613, -0.1388, -0.4322],
        [-0.0492, 0.6213, -0.6681, 0.3652, -0.3116],
    ];
    let pruned = Tensor::dense(&[5, 5], rows.as_flattened()).unwrap().prune(Pruning::elements(0.5)).unwrap().tensor;
    let kept = [[0, 3], [1, 0], [2, 1], [2, 2], [2, 3], [2, 4], [3, 0], [3, 4], [4, 1], [4, 2], [4, 3], [4, 4]];
    assert_eq!(Vec::from_iter(pruned.entries::<f64>().unwrap()), kept.map(|at| (at.to_vec(), rows[at[0]][at[1]])));
}

/// Prunes `values` by sorting. Each of `groups` is a list of candidates, and each candidate lists its elements'
/// offsets. The `count` candidates of each group that have the largest norms are kept.
fn expected(values: &[f64], groups: Vec<Vec<Vec<usize>>>, count: usize) -> Vec<f64> {
    let mut kept = vec![0.0; values.len()];
    for mut candidates in groups {
        candidates.sort_by_key(|places| -places.iter().map(|&place| values[place].powi(2)).sum::<f64>() as i64);
        candidates.into_iter().take(count).flatten().for_each(|place| kept[place] = values[place]);
    }
    kept
}

#[test]
fn every_kind_agrees_with_a_sort_in_every_format() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(8);
    for _ in 0..400 {
        let [rows, columns, height, width, eighths] = [9, 13, 4, 4, 9].map(|most| random.random_range(1..most));
        // The values come from a small set, so that there are many ties and many zeros.
        let values: Vec<f64> =
            (0..rows * columns).map(|_| f64::from(random.random_range(-5..=3).max(-3) % 3)).collect();
        let values: Vec<f64> = values.iter().map(|&value| value * f64::from(random.random_range(1..4))).collect();
        let block = |[top, left]: [usize; 2], [height, width]: [usize; 2]| {
            let row = move |row| (left..columns.min(left + width)).map(move |column| row * columns + column);
            Vec::from_iter((top..rows.min(top + height)).flat_map(row))
        };
        let tiling = |[height, width]: [usize; 2]| {
            let corners =
                (0..rows).step_by(height).flat_map(|top| (0..columns).step_by(width).map(move |left| [top, left]));
            Vec::from_iter(corners.map(|corner| block(corner, [height, width])))
        };
        let by_share = |sides| expected(&values, vec![tiling(sides)], tiling(sides).len() * eighths / 8);
        let groups =
            tiling([1, width + height]).into_iter().map(|group| group.into_iter().map(|place| vec![place]).collect());
        for (pruning, expected) in [
            (Pruning::elements(eighths as f64 / 8.0), by_share([1, 1])),
            (Pruning::blocks(eighths as f64 / 8.0, [height, width]), by_share([height, width])),
            (Pruning::nm(height, width + height), expected(&values, groups.collect(), height)),
        ] {
            for format in ["dense", "csr", "dcsc", "coo", "bsr<2, 3>"] {
                let pruned = Tensor::dense(&[rows, columns], &values[..])
                    .unwrap()
                    .to_format(format)
                    .unwrap()
                    .prune(pruning)
                    .unwrap();
                assert_eq!(
                    dense(&pruned.tensor),
                    expected,
                    "{pruning:?} of {rows} x {columns} in {format}: {values:?}"
                );
                let [kept_norm, original_norm] =
                    [&expected, &values].map(|elements| elements.iter().map(|value| value * value).sum::<f64>().sqrt());
                assert!((pruned.norm_kept * original_norm - kept_norm).abs() < 1e-12);
            }
        }
    }
}

#[test]
fn other_ranks_types_and_sizes() {
    let cube = Tensor::dense(&[2, 1, 4], &[1.0, 4.0, 3.0, 2.0, -9.0, 0.0, 0.0, 0.0]).unwrap();
    assert_eq!(dense(&cube.prune(Pruning::nm(2, 4)).unwrap().tensor), [0.0, 4.0, 3.0, 0.0, -9.0, 0.0, 0.0, 0.0]);
    assert_eq!(dense(&cube.prune(Pruning::elements(0.25)).unwrap().tensor), [0.0, 4.0, 0.0, 0.0, -9.0, 0.0, 0.0, 0.0]);

    let complex = [Complex::new(3e300, 4e300), Complex::new(4.5e300, 0.0)];
    let pruned = Tensor::dense(&[2], &complex).unwrap().prune(Pruning::elements(0.5)).unwrap();
    assert_eq!(pruned.tensor.values::<Complex<f64>>().unwrap(), &complex[..1]);

    let hundred = Tensor::dense(&[100], Vec::from_iter(1..=100)).unwrap();
    assert_eq!(hundred.prune(Pruning::elements(0.29)).unwrap().tensor.nnz(), 29);

    let huge = Tensor::from_entries(&[1 << 40; 2], "coo", [([5, 1 << 39], 1.0)]).unwrap();
    assert_eq!(huge.prune(Pruning::elements(0.5)).unwrap().tensor.format(), "dcsr");
}

#[test]
fn faults_are_named() {
    let cube = Tensor::dense(&[1, 2, 1], &[1.0, f64::NAN]).unwrap();
    for (pruning, kind, words) in [
        (Pruning::elements(f64::NAN), ErrorKind::Arguments, "from 0 to 1"),
        (Pruning::blocks(0.5, [0, 2]), ErrorKind::Arguments, "[0, 2]"),
        (Pruning::nm(0, 4), ErrorKind::Arguments, "0:4"),
        (Pruning::blocks(0.5, [2, 2]), ErrorKind::Data, "only a matrix"),
        (Pruning::elements(0.5), ErrorKind::Data, "NaN at [0, 1, 0]"),
    ] {
        let error = cube.prune(pruning).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn ties_and_extremes_are_judged_exactly() {
    let blocks = |values: &[f64], density| {
        dense(
            &Tensor::dense(&[1, values.len()], values).unwrap().prune(Pruning::blocks(density, [1, 2])).unwrap().tensor,
        )
    };
    assert_eq!(blocks(&[3.0, 4.0, 5.0, 0.0, 6.0, 0.0], 0.67), [3.0, 4.0, 0.0, 0.0, 6.0, 0.0]);
    assert_eq!(blocks(&[1e200, 0.0, 1.0, 0.0], 1.0), [1e200, 0.0, 1.0, 0.0]);

    let close = [1i64 << 53, -(1 << 53) - 1];
    for pruning in [Pruning::elements(0.5), Pruning::nm(1, 2)] {
        assert_eq!(
            Tensor::dense(&[2], &close).unwrap().prune(pruning).unwrap().tensor.values::<i64>().unwrap(),
            &close[1..]
        );
    }
}
