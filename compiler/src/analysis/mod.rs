//! Questions about loops of the `loop` stage that both the optimisations and the GPU lowering ask.

pub mod dependence;
pub mod span;
pub mod trip_count;
