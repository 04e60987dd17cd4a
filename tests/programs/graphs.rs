//! The programs that work on graphs.

use std::collections::BTreeSet;

use crate::array::{Array, assert_close, random, with_real};
use crate::routes::Call;

/// A graph in several pieces, one that a search soon covers, and a real one.
fn graphs(real: &str) -> impl Iterator<Item = Array> {
    with_real([random([60, 60], 1), random([300, 300], 12)], real)
}

/// The length of the shortest path from `source` to each vertex.
fn distances(edges: &Array, source: usize) -> Vec<f64> {
    let (rows, mut distance) = (edges.rows(), vec![f64::INFINITY; edges.shape[0]]);
    distance[source] = 0.0;
    let mut waiting = std::collections::VecDeque::from([source]);
    while let Some(from) = waiting.pop_front() {
        for &(to, length) in &rows[from] {
            if distance[from] + length < distance[to] {
                distance[to] = distance[from] + length;
                waiting.push_back(to);
            }
        }
    }
    distance
}

/// The vertex with the most edges, from which a search goes somewhere.
fn hub(edges: &Array) -> usize {
    edges.rows().iter().enumerate().max_by_key(|(_, row)| row.len()).unwrap().0
}

#[test]
fn breadth_first_search_finds_each_level() {
    for edges in graphs("cora").map(|graph| graph.map(|_| 1.0)) {
        let source = hub(&edges);
        let levels =
            Vec::from_iter(distances(&edges, source).into_iter().map(|it| if it.is_finite() { it } else { -1.0 }));
        Call { file: "breadth_first", arguments: &[edges, Array::scalar(source as f64)], sizes: &[] }
            .check(|results| assert_eq!(results[0].values(), levels));
    }
}

#[test]
fn shortest_paths_are_shortest() {
    for edges in graphs("west0479").map(|graph| graph.map(f64::abs)) {
        let source = hub(&edges);
        let wanted = distances(&edges, source);
        Call { file: "shortest_paths", arguments: &[edges, Array::scalar(source as f64)], sizes: &[] }
            .check(|results| assert_close(&results[0].values(), &wanted));
    }
}

#[test]
fn components_are_labelled_by_their_least_vertices() {
    for edges in graphs("cora").map(|graph| graph.undirected()) {
        let (mut labels, mut number) = (vec![-1.0; edges.shape[0]], 0.0);
        while let Some(least) = labels.iter().position(|&label| label < 0.0) {
            let reached = labels.iter_mut().zip(distances(&edges, least)).filter(|(_, distance)| distance.is_finite());
            reached.for_each(|(label, _)| *label = least as f64);
            number += 1.0;
        }
        Call { file: "components", arguments: &[edges], sizes: &[] }
            .check(|results| assert_eq!([results[0].values(), results[1].values()], [labels.clone(), vec![number]]));
    }
}

#[test]
fn pagerank_takes_the_steps_of_power_iteration() {
    let (damping, tolerance) = (0.85, 1e-8);
    for links in graphs("cora").map(|graph| graph.map(|_| 1.0)) {
        let (rows, pages) = (links.rows(), links.shape[0]);
        let (mut rank, mut change, mut steps) = (vec![1.0 / pages as f64; pages], f64::INFINITY, 0.0);
        while change > tolerance {
            let dangling: f64 = rows.iter().zip(&rank).filter(|(row, _)| row.is_empty()).map(|(_, rank)| rank).sum();
            let mut next = vec![(1.0 - damping + damping * dangling) / pages as f64; pages];
            links.triples().for_each(|(from, to, _)| next[to] += damping * rank[from] / rows[from].len() as f64);
            change = next.iter().zip(&rank).map(|(new, old)| (new - old).abs()).sum();
            (rank, steps) = (next, steps + 1.0);
        }
        let arguments = &[links, Array::scalar(damping), Array::scalar(tolerance)];
        Call { file: "pagerank", arguments, sizes: &[] }.check(|results| {
            assert_close(&results[0].values(), &rank);
            assert_eq!(results[1].values(), [steps]);
        });
    }
}

#[test]
fn a_truss_keeps_the_edges_that_are_in_enough_triangles() {
    for edges in with_real([random([40, 40], 5)], "cora").map(|graph| graph.undirected()) {
        let (k, mut kept) = (4, edges.clone());
        loop {
            let neighbours =
                Vec::from_iter(kept.rows().iter().map(|row| BTreeSet::from_iter(row.iter().map(|it| it.0))));
            let before = kept.entries.len();
            kept.entries.retain(|at, _| neighbours[at[0]].intersection(&neighbours[at[1]]).count() >= k - 2);
            if kept.entries.len() == before {
                break;
            }
        }
        assert!((1..edges.entries.len()).contains(&kept.entries.len()));
        Call { file: "truss", arguments: &[edges, Array::scalar(k as f64)], sizes: &[] }
            .check(|results| assert_eq!(results[0], kept));
    }
}
