//! PageRank by power iteration: one kernel, called repeatedly, writes into two of the caller's buffers in turn.
//!
//!     cargo run --example pagerank

use sparsec::{Kernel, Output, Result, Tensor};

const SOURCE: &str = "
kernel step(links: f64[N, N] csr, rank: f64[N], damping: f64) -> (next: f64[N]) {
    next[i] = (1 - damping) / N + damping * links[i, j] * rank[j]
}";

/// Returns the rank of each page, given links as `(from, to)` pairs. Each page must link to at least one other.
fn pagerank(pages: usize, links: &[(usize, usize)]) -> Result<Vec<f64>> {
    let mut degrees = vec![0.0; pages];
    links.iter().for_each(|&(from, _)| degrees[from] += 1.0);
    let shares = links.iter().map(|&(from, to)| ([to, from], 1.0 / degrees[from]));
    let (links, damping) = (Tensor::from_entries(&[pages, pages], "csr", shares)?, Tensor::scalar(0.85));

    let step = Kernel::compile(SOURCE)?;
    let (mut rank, mut next) = (vec![1.0 / pages as f64; pages], vec![0.0; pages]);
    for _ in 0..100 {
        step.call_into(&[&links, &Tensor::dense(&[pages], &rank)?, &damping], [Output::new(&mut next)])?;
        std::mem::swap(&mut rank, &mut next);
    }
    Ok(rank)
}

fn main() -> Result<()> {
    println!("{:.3?}", pagerank(4, &[(0, 1), (0, 2), (1, 2), (2, 0), (3, 2)])?);
    Ok(())
}

#[test]
fn the_ranks_are_the_fixed_point() -> Result<()> {
    // Nothing links to page 2, so it keeps 0.15 / 3; then x = 0.05 + 0.85 (y + 0.05) and y = 0.05 + 0.85 x.
    let x = 0.135 / (1.0 - 0.85 * 0.85);
    let ranks = pagerank(3, &[(0, 1), (1, 0), (2, 0)])?;
    assert!(ranks.iter().zip([x, 0.05 + 0.85 * x, 0.05]).all(|(rank, exact)| (rank - exact).abs() < 1e-6), "{ranks:?}");
    Ok(())
}
