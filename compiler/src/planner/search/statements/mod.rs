//! The choices that come before any loop: which statements exist, and in what order their factors multiply. These
//! decide how the cost grows with the sizes, where a schedule mostly decides its constant factor.
//!
//! A statement meets them in this order:
//!
//! 1. `fusion` decides whether a `let` is inlined into its users or stored. `temporary` does so, and chooses its
//!    format. `assume_finite` spares some of its masks.
//! 2. `update_in_place` turns `y = d + ...` into additions onto `d`.
//! 3. `regroup` plans a product both as it is written and reassociated, and keeps one.
//! 4. `narrow_factors` stores the factors that a GPU's tensor cores could then read, and `byte_dots` those for a
//!    CPU's dot products.
//! 5. `merged_sums` marks the sums that may lose accuracy once they are merged and reordered.
//! 6. `extract_reductions` moves a reduction out into a temporary, where that is cheaper.

pub mod assume_finite;
mod byte_dots;
pub mod extract_reductions;
mod fusion;
mod merged_sums;
mod narrow_factors;
pub mod regroup;
pub mod temporary;
mod update_in_place;
