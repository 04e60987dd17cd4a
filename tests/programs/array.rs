//! The tests' own form of an argument or a result, and the matrices that the programs run on.

use std::collections::BTreeMap;
use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sparsec::{Element, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub entries: BTreeMap<Vec<usize>, f64>,
}

impl Array {
    pub fn scalar(value: f64) -> Array {
        Array { shape: Vec::new(), entries: [(Vec::new(), value)].into() }
    }

    /// `values` are in row-major order.
    pub fn dense(shape: &[usize], values: impl IntoIterator<Item = f64>) -> Array {
        let point = |flat: usize| {
            let coordinate = |axis: usize| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis];
            Vec::from_iter((0..shape.len()).map(coordinate))
        };
        Array {
            shape: shape.into(),
            entries: values.into_iter().enumerate().map(|(flat, value)| (point(flat), value)).collect(),
        }
    }

    pub fn matrix(shape: [usize; 2], entries: impl IntoIterator<Item = (usize, usize, f64)>) -> Array {
        Array { shape: shape.into(), entries: entries.into_iter().map(|(i, j, value)| (vec![i, j], value)).collect() }
    }

    pub fn of(tensor: &Tensor) -> Array {
        let entries = tensor.to_element(Element::F64).unwrap().entries().unwrap().collect();
        Array { shape: tensor.shape().into(), entries }
    }

    pub fn values(&self) -> Vec<f64> {
        self.entries.values().copied().collect()
    }

    /// The row, the column and the value of each entry of a matrix.
    pub fn triples(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        self.entries.iter().map(|(at, &value)| (at[0], at[1], value))
    }

    /// The column and the value of each entry of a matrix, by row.
    pub fn rows(&self) -> Vec<Vec<(usize, f64)>> {
        let mut rows = vec![Vec::new(); self.shape[0]];
        self.triples().for_each(|(row, column, value)| rows[row].push((column, value)));
        rows
    }

    pub fn map(&self, map: impl Fn(f64) -> f64) -> Array {
        Array { entries: self.entries.iter().map(|(at, &value)| (at.clone(), map(value))).collect(), ..self.clone() }
    }

    /// The graph with no loops that has each of this matrix's edges in both directions.
    pub fn undirected(&self) -> Array {
        let edges = self.triples().filter(|(i, j, _)| i != j).flat_map(|(i, j, _)| [(i, j, 1.0), (j, i, 1.0)]);
        Array::matrix([self.shape[0]; 2], edges)
    }
}

/// A matrix with about `per_row` entries in each row, whose values lie between 0.5 and 1.5.
pub fn random(shape: [usize; 2], per_row: usize) -> Array {
    let mut random = Xoshiro256PlusPlus::seed_from_u64((shape[0] * per_row) as u64);
    let entry = |_| (random.random_range(0..shape[0]), random.random_range(0..shape[1]), random.random_range(0.5..1.5));
    Array::matrix(shape, (0..shape[0] * per_row).map(entry))
}

/// `generated`, and then the matrix called `name` if the folder of real matrices exists.
pub fn with_real(generated: impl IntoIterator<Item = Array>, name: &str) -> impl Iterator<Item = Array> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/matrices");
    let real = folder.is_dir().then(|| Array::of(&Tensor::read(folder.join(format!("{name}.mtx"))).unwrap()));
    generated.into_iter().chain(real)
}

#[track_caller]
pub fn assert_close(found: &[f64], wanted: &[f64]) {
    assert_eq!(found.len(), wanted.len());
    for (at, (&found, &wanted)) in found.iter().zip(wanted).enumerate() {
        let is_close =
            found == wanted || (wanted.is_finite() && (found - wanted).abs() <= 1e-9 * (1e-3 + wanted.abs()));
        assert!(is_close, "element {at} is {found}, and not {wanted}");
    }
}
