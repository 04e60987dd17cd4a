//! Solves `a x = b` by conjugate gradients: one kernel runs a whole iteration, and updates the vectors in place.
//!
//!     cargo run --example conjugate_gradient

use sparsec::{Kernel, Output, Result, Tensor};

/// `r` is the residual, `p` the search direction, and `rr` the squared norm of `r`.
const SOURCE: &str = "
kernel step(a: f64[N, N] csr, inout x: f64[N], inout r: f64[N], inout p: f64[N], inout rr: f64) {
    let ap = a @ p
    let alpha = rr / sum(p * ap)
    x += alpha * p
    r -= alpha * ap
    let next = sum(r * r)
    p = r + next / rr * p
    rr = next
}";

/// `a` must be symmetric and positive definite. Returns `None` if the residual's norm does not fall to `tolerance`
/// times that of `b`.
fn solve(a: &Tensor, b: &[f64], tolerance: f64) -> Result<Option<Vec<f64>>> {
    let step = Kernel::compile(SOURCE)?;
    let shape = [b.len()];
    let (mut x, mut r, mut p) = (vec![0.0; b.len()], b.to_vec(), b.to_vec());
    let mut rr = [b.iter().map(|b| b * b).sum::<f64>()];
    let goal = tolerance * tolerance * rr[0];
    for _ in 0..=10 * b.len() {
        if rr[0] <= goal {
            return Ok(Some(x));
        }
        // An `inout` parameter that is passed as an `Output::updating` is left out of the arguments.
        let [x, r, p] = [&mut x, &mut r, &mut p].map(|vector| Output::updating(&shape, vector));
        step.call_into(&[a], [x, r, p, Output::updating(&[], &mut rr)])?;
    }
    Ok(None)
}

/// The 1-D Laplacian (second difference matrix) on `size` points: 2 on the diagonal and -1 beside it.
fn laplacian(size: usize) -> Result<Tensor<'static>> {
    let diagonal = (0..size).map(|i| ([i, i], 2.0));
    let beside = (1..size).flat_map(|i| [([i, i - 1], -1.0), ([i - 1, i], -1.0)]);
    Tensor::from_entries(&[size, size], "csr", diagonal.chain(beside))
}

fn main() -> Result<()> {
    match solve(&laplacian(8)?, &[1.0; 8], 1e-10)? {
        Some(x) => println!("{x:.3?}"),
        None => println!("no convergence"),
    }
    Ok(())
}

#[test]
fn a_uniform_load_gives_a_parabola() -> Result<()> {
    // The second difference of i (101 - i) / 2 is -1, and it is 0 at i = 0 and i = 101, just beyond the ends.
    let x = solve(&laplacian(100)?, &[1.0; 100], 1e-12)?.expect("the Laplacian is positive definite");
    assert!((1..=100).all(|i| (x[i - 1] - (i * (101 - i)) as f64 / 2.0).abs() < 1e-6), "{x:?}");
    Ok(())
}
