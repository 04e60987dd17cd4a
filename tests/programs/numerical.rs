//! The programs that solve, assemble, cluster and search.

use crate::array::{Array, assert_close, random, with_real};
use crate::routes::Call;

fn dot(row: &[(usize, f64)], dense: &[f64]) -> f64 {
    row.iter().map(|&(column, value)| value * dense[column]).sum()
}

fn densified(row: &[(usize, f64)], width: usize) -> Vec<f64> {
    let mut dense = vec![0.0; width];
    row.iter().for_each(|&(column, value)| dense[column] = value);
    dense
}

fn norm(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value * value).sum::<f64>().sqrt()
}

#[test]
fn conjugate_gradients_leave_a_small_residual() {
    let graph = random([200, 200], 3).undirected();
    let diagonal = graph.rows().into_iter().enumerate().map(|(vertex, row)| (vertex, vertex, row.len() as f64 + 0.1));
    let laplacian = Array::matrix([200, 200], graph.map(|value| -value).triples().chain(diagonal));
    // Without the preconditioner, each of these takes more steps than its limit.
    for (a, limit) in with_real([laplacian], "bcsstk13").zip([25.0, 800.0]) {
        let (rows, tolerance) = (a.rows(), 1e-8);
        let solution = Vec::from_iter((0..rows.len()).map(|row| (row % 7) as f64 - 2.0));
        let b = Vec::from_iter(rows.iter().map(|row| dot(row, &solution)));
        let arguments = &[a, Array::dense(&[b.len()], b.clone()), Array::scalar(tolerance), Array::scalar(limit)];
        Call { file: "conjugate_gradients", arguments, sizes: &[] }.check(|results| {
            let (x, steps) = (results[0].values(), results[1].values()[0]);
            let residual = norm(rows.iter().zip(&b).map(|(row, b)| b - dot(row, &x)));
            assert!(residual <= 2.0 * tolerance * norm(b.clone()) && steps < limit, "{residual} after {steps} steps");
        });
    }
}

#[test]
fn assembly_adds_up_the_elements() {
    for mesh in with_real([random([50, 50], 3)], "west0479") {
        // Each entry is an element with two vertices.
        let (elements, vertices) = (mesh.entries.len(), mesh.shape[0]);
        let nodes = Array::dense(&[elements, 2], mesh.triples().flat_map(|(i, j, _)| [i as f64, j as f64]));
        let local = Array::dense(&[elements, 2, 2], (0..4 * elements).map(|at| (at % 9) as f64 - 4.0));
        let mut wanted = Array::matrix([vertices; 2], []);
        for (at, value) in &local.entries {
            let point = [at[1], at[2]].map(|corner| nodes.entries[&vec![at[0], corner]] as usize);
            *wanted.entries.entry(point.into()).or_default() += value;
        }
        Call { file: "assembly", arguments: &[nodes, local], sizes: &[("N", vertices)] }
            .check(|results| assert_eq!(results[0], wanted));
    }
}

#[test]
fn k_means_takes_the_steps_of_lloyds_algorithm() {
    let (clusters, steps) = (4, 5);
    for x in with_real([random([80, 12], 4)], "lp_e226") {
        let (rows, width) = (x.rows(), x.shape[1]);
        let (mut centres, mut nearest) =
            (Vec::from_iter(rows[..clusters].iter().map(|row| densified(row, width))), vec![]);
        for _ in 0..steps {
            let nearest_to = |row: &Vec<_>| {
                let score = |centre: &[f64]| centre.iter().map(|it| it * it).sum::<f64>() - 2.0 * dot(row, centre);
                (0..clusters).min_by(|&a, &b| score(&centres[a]).total_cmp(&score(&centres[b]))).unwrap()
            };
            nearest = rows.iter().map(nearest_to).collect();
            for (cluster, centre) in centres.iter_mut().enumerate().filter(|(cluster, _)| nearest.contains(cluster)) {
                let members = nearest.iter().filter(|&&other| other == cluster).count() as f64;
                centre.fill(0.0);
                let entries = x.triples().filter(|(row, ..)| nearest[*row] == cluster);
                entries.for_each(|(_, column, value)| centre[column] += value / members);
            }
        }
        Call { file: "k_means", arguments: &[x, Array::scalar(steps.into())], sizes: &[("K", clusters)] }.check(
            |results| {
                assert_close(&results[0].values(), &centres.concat());
                assert_eq!(results[1].values(), Vec::from_iter(nearest.iter().map(|&cluster| cluster as f64)));
            },
        );
    }
}

#[test]
fn the_nearest_neighbours_are_the_most_similar() {
    let (count, asked) = (5, 30);
    for documents in with_real([random([90, 40], 3)], "lp_e226") {
        let (rows, width) = (documents.rows(), documents.shape[1]);
        let queries = Array::matrix([asked, width], documents.triples().filter(|(row, ..)| *row < asked));
        let length = |row: &[(usize, f64)]| norm(row.iter().map(|entry| entry.1)).max(1e-100);
        let cosines_with = |query: &Vec<_>| {
            let dense = densified(query, width);
            Vec::from_iter(rows.iter().map(|row| dot(row, &dense) / length(row) / length(query)))
        };
        let cosines = Vec::from_iter(queries.rows().iter().map(cosines_with));
        Call { file: "neighbours", arguments: &[queries, documents], sizes: &[("K", count)] }.check(|results| {
            assert_eq!([&results[0].shape, &results[1].shape], [&[asked, count]; 2]);
            let (similarity, nearest) = (results[0].values(), results[1].values());
            for ((similarity, nearest), cosines) in similarity.chunks(count).zip(nearest.chunks(count)).zip(&cosines) {
                let mut sorted = cosines.clone();
                sorted.sort_by(|a, b| b.total_cmp(a));
                assert_close(similarity, &sorted[..count]);
                // Rounding may order equally similar rows either way.
                assert_close(similarity, &Vec::from_iter(nearest.iter().map(|&row| cosines[row as usize])));
                assert!((1..count).all(|place| !nearest[..place].contains(&nearest[place])), "{nearest:?}");
            }
        });
    }
}
